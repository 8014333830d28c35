import io
import re
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import mlsr
from mlsr.cli import main

LINEAR = ["fit", "Reaction ~ Days | Subject", "sleep.csv", "--method", "rism"]
SLEEP = mlsr.datasets.load("sleepstudy")


def test_fit_save_plot_and_predict(run, tmp_path):
    outputs = ["--save", "model.json", "--plot", "fit.png", "--coef", "coef.csv"]
    summary = run("fit", "Reaction ~ sr(Days) | Subject", "sleep.csv", "--effort", "0.2", *outputs).out
    fit = mlsr.msr("Reaction ~ sr(Days) | Subject", SLEEP, effort=0.2)
    assert summary.strip() == fit.summary().as_text().strip()
    assert (tmp_path / "fit.png").read_bytes().startswith(b"\x89PNG")
    pd.testing.assert_frame_equal(pd.read_csv("coef.csv", index_col="Subject"), fit.coef())
    table = pd.read_csv(io.StringIO(run("predict", "model.json", "sleepstudy", "--interval", "prediction").out))
    pd.testing.assert_frame_equal(table, SLEEP.join(fit.predict(SLEEP, interval="prediction")))


def test_a_forecast_uses_the_rows_that_were_saved(run):
    new = pd.DataFrame({"Subject": [308, 309], "Days": [9.5, 12]})
    new.to_csv("new.csv", index=False)
    fit = mlsr.rism("Reaction ~ Days | Subject", SLEEP, serial="Days")
    run(*LINEAR, "--serial", "Days", "--save", "rows.json", "--with-rows")
    table = pd.read_csv(io.StringIO(run("predict", "rows.json", "new.csv", "--forecast", "--alpha", "0.2").out))
    pd.testing.assert_frame_equal(table, new.join(fit.forecast(new, alpha=0.2)))
    fit.save("bare.json")
    bare = run("predict", "bare.json", "new.csv", "--forecast")
    assert "--with-rows" in bare.err
    assert bare.out == run("predict", "bare.json", "new.csv", "--interval", "prediction", "--no-finalists").out
    assert "Leave out --scale" in run("predict", "bare.json", "new.csv", "--forecast", "--scale", "link", status=2).err
    assert "--save FILE" in run(*LINEAR, "--with-rows", status=2).err


def test_own_equation_and_family(run):
    formula = "cbind(incidence, size - incidence) ~ a + b*period | herd"
    options = ["--method", "nlme", "--family", "binomial", "--varying", "a", "--start", "b=-1", "--format", "latex"]
    assert "\\begin{tabular}" in run("fit", formula, "CBPP", *options, "--save", "model.json").out
    assert mlsr.load("model.json").llf == pytest.approx(-93.285, abs=0.1)


@pytest.mark.parametrize(
    ("options", "keywords"),
    [
        ("rism", {}),
        ("rism --reml --serial Days --variance group", {"reml": True, "serial": "Days", "variance": "group"}),
        ("rism --censored c --zero-inflated --no-serial", {"censored": "c", "zero_inflated": True, "serial": False}),
        ("nlme --varying", {"varying": []}),
        ("nlme --varying a b --lognormal a,b", {"varying": ["a", "b"], "lognormal": ["a", "b"]}),
        ("nlme --varying school=a,b --varying child=a", {"varying": {"school": ["a", "b"], "child": ["a"]}}),
        ("nlme --effects 'A=Diet + weight' --effects b=sex", {"effects": {"A": "Diet + weight", "b": "sex"}}),
    ],
)
def test_options_become_keywords(run, monkeypatch, options, keywords):
    fit, calls = mlsr.rism("Reaction ~ Days | Subject", SLEEP), []
    monkeypatch.setattr(mlsr, options[:4], lambda formula, table, **given: calls.append(given) or fit)
    run(*LINEAR[:-1], *shlex.split(options))
    assert calls == [keywords]


def test_a_plot_that_fails_leaves_the_earlier_one(run, tmp_path, monkeypatch):
    def disk_full(_):
        raise OSError(28, "No space left on device")

    (tmp_path / "fit.svg").write_text("earlier")
    monkeypatch.setattr("os.fsync", disk_full)
    assert "Cannot write fit.svg" in run(*LINEAR, "--plot", "fit.svg", status=2).err
    assert (tmp_path / "fit.svg").read_text() == "earlier"


def test_a_spreadsheet_export_gives_the_same_fit(run):
    clean = run(*LINEAR).out
    SLEEP.to_csv("sleep.csv", sep=";", decimal=",", encoding="utf-8-sig", lineterminator="\r\n")
    assert run(*LINEAR).out == clean


def test_labels_stay_apart_from_fit_to_prediction(run, tmp_path):
    SLEEP.assign(Subject=SLEEP.Subject.astype(str).replace({"308": "007", "309": "7"})).to_csv("sleep.csv", index=False)
    run(*LINEAR, "--save", "model.json")
    (tmp_path / "new.csv").write_text("Subject,Days\n7,0\n")
    run("predict", "model.json", "new.csv", "-o", "out.csv")
    expected = mlsr.rism("Reaction ~ Days | Subject", SLEEP).fittedvalues[10]
    assert pd.read_csv("out.csv").fit[0] == pytest.approx(expected)
    (tmp_path / "new.csv").write_text("Subject,Days\n07,0\n")
    assert "--new-groups population" in run("predict", "model.json", "new.csv", status=2).err


def test_a_new_text_label_does_not_hide_the_known_numeric_ones(run, tmp_path):
    run(*LINEAR, "--save", "model.json")
    (tmp_path / "new.csv").write_text("Subject,Days\n308,0\n308.0,0\nnew,0\n")
    found = pd.read_csv(io.StringIO(run("predict", "model.json", "new.csv", "--new-groups", "population").out))
    fit = mlsr.rism("Reaction ~ Days | Subject", SLEEP)
    np.testing.assert_allclose(found.fit, [fit.fittedvalues[0], fit.fittedvalues[0], fit.fixef().iloc[0]])


def test_labels_that_differ_only_in_case_get_a_warning(run):
    SLEEP.assign(Subject=SLEEP.Subject.astype(str).replace({"308": "Al", "309": "AL"})).to_csv("sleep.csv", index=False)
    assert run(*LINEAR).err == "mlsr: warning: 'Al' and 'AL' count as different labels of 'Subject'.\n"


def test_levels(run, tmp_path):
    printed = run("levels", "Reaction ~ .", "sleepstudy", "--plot", "levels.svg").out
    assert printed.index("Subject") < printed.index("Days")
    assert "<svg" in (tmp_path / "levels.svg").read_text()


def test_hierarchy(run, tmp_path):
    table = pd.DataFrame(np.random.default_rng(0).uniform(1, 2, (200, 3)), columns=["a", "b", "c"])
    table.to_csv("stimuli.csv", index=False)
    table = table.assign(u=table.a * table.b, v=table.a * table.b + table.c)
    table.to_csv("system.csv", index=False)
    run("hierarchy", "system.csv", "--stimuli", "a,b", "c", "--save", "system.json", "--dot", "system.dot")
    assert (tmp_path / "system.dot").read_text().count("->") == 4
    predicted = pd.read_csv(io.StringIO(run("predict", "system.json", "stimuli.csv").out))
    np.testing.assert_allclose(predicted.v, table.v, rtol=1e-6)
    assert "Tiers: v; then u" in run("hierarchy", "system.csv", "--stimuli", "a,b,c", "--tier", "v", "--tier", "u").out


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([*LINEAR, "--save", "./sleep.csv"], "would overwrite an input"),
        ([*LINEAR, "--coef", "link.csv"], "would overwrite an input"),
        (["predict", "sleep.csv", "sleepstudy", "-o", "sleep.csv"], "would overwrite an input"),
        ([*LINEAR, "--save", "a", "--coef", "a"], "Two outputs"),
        ([*LINEAR, "--save", "nowhere/a.json"], "folder that exists"),
        ([*LINEAR, "--plot", "a.doc"], ".png"),
        ([*LINEAR, "--effort", "2"], "does not apply"),
        ([*LINEAR, "--family", "cauchy"], "family must be one of"),
        ([*LINEAR, "--coef", "coef.xlsx"], "writes CSV"),
        ([*LINEAR, "--lognormal", "a"], "does not apply"),
        ([*LINEAR, "--sheet", "first"], "does not apply"),
        ([*LINEAR, "--variance", "large"], "--variance"),
        ([*LINEAR[:-1], "nlme", "--varying", "a", "Subject=b"], "LEVEL=a,b"),
        ([*LINEAR[:-1], "nlme", "--effects", "a"], "NAME=TERMS"),
        ([*LINEAR, "--seed", "x"], "--seed"),
        (["fit", "Reaction ~ sr(Day) | Subject", "sleep.csv"], "Did you mean Days?"),
        ([*LINEAR, "--skip", "1"], "pass --skip"),
        (["fit", "y ~ sr(x)", "absent.csv"], "no file 'absent.csv'"),
        (["predict", "absent.json", "sleep.csv"], "absent.json"),
    ],
)
def test_errors_are_one_line(run, tmp_path, arguments, message):
    (tmp_path / "link.csv").hardlink_to("sleep.csv")
    output = run(*arguments, status=2)
    assert output.out == "" and output.err.startswith("mlsr: error: ") and output.err.count("\n") == 1
    assert message in output.err
    pd.testing.assert_frame_equal(pd.read_csv("sleep.csv"), SLEEP)


def test_the_manuals_commands_run(run, tmp_path):
    page = (Path(__file__).parents[2] / "vignettes" / "command-line.md").read_text(encoding="utf-8")
    lines = "".join(re.findall(r"```sh\n(.*?)```", page, re.DOTALL)).splitlines()
    assert len(lines) > 4
    for program, *arguments in map(shlex.split, lines):
        if program == "printf":
            (tmp_path / arguments[-1]).write_text(arguments[0].replace("\\n", "\n"))
        else:
            assert run(*arguments).out


def test_bench_gets_its_own_arguments(monkeypatch):
    monkeypatch.setattr("mlsr.bench.main", lambda arguments: len(arguments))
    assert main(["bench", "table2", "--help", "x"]) == 3


def test_as_a_module_on_the_standard_input():
    command = [sys.executable, "-m", "mlsr", *LINEAR[:2], "-", *LINEAR[3:]]
    done = subprocess.run(command, input=SLEEP.to_csv(index=False), capture_output=True, encoding="utf-8", check=True)
    assert "251.4" in done.stdout
