import json
import re
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest

import mlsr
from mlsr import bench
from mlsr.bench import commands, crossed, laws, methods


def printed(capsys, line):
    assert bench.main(line.split()) == 0
    return capsys.readouterr().out


def test_tables_2_and_3(capsys):
    text = printed(capsys, "synthetic --runs 1 --setups 2var-default --cases S19 --methods msr msr-u distilsr rism")
    assert "| 2var-default | 1 | 100 | 100 | 0 | 0 |" in text
    assert "| set-up | msr | distilsr | rism |\n| --- | --- | --- | --- |\n| 2var-default | 100 | 0 | 0 |" in text
    assert "quoted from the paper" in text
    assert "Hardware: " in text


def test_a_law_is_recovered():
    (table,) = bench.run("textbook", runs=1, cases=["michaelis-menten"])
    assert table.frame.loc["all", ["runs", "right, %"]].tolist() == [1, 100]


def test_a_miss_is_listed(monkeypatch, capsys):
    monkeypatch.setattr(mlsr, "msr", lambda formula, table, **_: mlsr.rism("y ~ x | g", table))
    text = printed(capsys, "unlisted --runs 1 --cases ricker")
    assert "| all |  | 1 | 0 |" in text
    assert "- Missed ricker, seed 0: `" in text


def test_coverage_is_the_same_on_an_executor():
    (serial,) = bench.run("coverage", runs=4, cases=["line"])
    with ThreadPoolExecutor(2) as pool:
        (threaded,) = bench.run("coverage", runs=4, cases=["line"], executor=pool)
    pd.testing.assert_frame_equal(serial.frame.iloc[:, :-1], threaded.frame.iloc[:, :-1])
    assert float(serial.frame.loc["line", "new rows in known groups, %"].split()[0]) == pytest.approx(95, abs=4)


def test_figure_3_falls_as_the_level_is_shuffled(tmp_path):
    (table,) = bench.run("figure3", runs=2, cases=["S19"], output=tmp_path / "figure.png")
    assert table.frame.loc[0, "mean MLICC"] > 0.3 > 0.15 > table.frame.loc[100, "mean MLICC"]
    assert (tmp_path / "figure.png").read_bytes().startswith(b"\x89PNG")


def test_table_4_ranks_each_column_once():
    table, _ = bench.run("table4", cases=["S19"])
    assert sorted(table.frame["synthetic, MLICC"]) == ["1.00 (0.00)", "2.00 (0.00)", "3.00 (0.00)"]


def test_a_folder_of_real_sets(tmp_path):
    table = laws.simulate(laws.LINEAR, np.random.default_rng(0), groups=6, noise=0.3).table
    table["fold"] = np.arange(len(table)) % 3 - 1
    table.to_csv(tmp_path / "lines.csv", index=False)
    (tmp_path / "baselines.json").write_text(json.dumps({"lines": {"formula": "y ~ sr(x) | g"}}))
    errors, _ = bench.run("real", folder=tmp_path, methods=["rism"])
    fits = {fold: mlsr.rism("y ~ x | g", table[table.fold != fold]) for fold in (0, 1)}
    residuals = pd.concat([fit.predict(table[table.fold == fold]) for fold, fit in fits.items()]) - table.y
    assert errors.frame.loc["lines", "rism"] == pytest.approx(np.sqrt((residuals**2).mean()) / table.y.std())


def test_table_5_on_a_bundled_set(capsys):
    text = printed(capsys, "table5 --runs 2 --cases scotssec --methods rism")
    assert float(re.search(r"\| scotssec \| ([\d.]+) \(", text)[1]) == pytest.approx(0.68, abs=0.04)


def test_timing_has_a_cell_for_each_call():
    (table,) = bench.run("timing", cases=["tiny-groups"], calls=["rism", "nlme"], size=0.01)
    assert table.frame.columns.tolist() == ["tiny-groups: 30 groups of 3, 2 predictors"]
    assert table.frame.notna().to_numpy().tolist() == [[True], [True]]


def test_a_scale_case_runs_in_its_own_process():
    (table,) = bench.run("scale", cases=["kmeans"], size=0.05)
    values = table.frame.set_index("measure").value
    assert values["rows"] == 150
    assert values["ratio of within-cluster sums of squares"] == pytest.approx(1, abs=0.25)


def test_a_crossed_fit_is_measured(tmp_path):
    mlsr.datasets.load("Penicillin").to_csv(file := tmp_path / "rows.csv", index=False)
    fitting, errors, llf, peak = crossed.measure(file, "diameter ~ (1 | plate) + (1 | sample)", "gaussian", 1)
    assert llf == pytest.approx(-166.094, abs=1e-3)  # lmer(..., Penicillin, REML = FALSE)
    assert min(fitting, errors) > 0
    assert 10 < peak < 100_000


def test_the_crossed_benchmark_names_what_it_needs(capsys, monkeypatch):
    monkeypatch.setenv("PATH", "")
    assert bench.main(["crossed"]) == 2
    assert "R with its lme4 package" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("textbook --cases logistc", "Choose from: logistic"),
        ("null --runs 0", "runs must be positive"),
        ("null --seed -1", "seed must be 0 or more"),
        ("scale --size nan", "size must be positive"),
        ("synthetic --methods rism:0.5", "take a budget"),
        ("synthetic --methods eggp", "`peers` extra"),
        ("synthetic --setups 2var-size --cases S1", "S1 to S10 are in the 3var"),
        ("table5 --cases lev", "1029_LEV.csv: name the folder"),
        ("crossed --cases insteval", "Choose from: InstEval"),
        ("real", "baselines.json: name the folder"),
    ],
)
def test_bad_options_are_named(line, message, capsys, monkeypatch):
    monkeypatch.setattr(methods, "find_spec", lambda _: None)
    assert bench.main(line.split()) == 2
    assert message in capsys.readouterr().err


@pytest.mark.parametrize("name", [*commands.BENCHMARKS, "hierarchy"])
def test_help(name, capsys):
    with pytest.raises(SystemExit, match="0"):
        bench.main([name, "--help"])
    assert "usage:" in capsys.readouterr().out
