"""Awkward files give the clean result or a message that names the cause, and predict changes no cell."""

import csv
import io
import sys

import numpy as np
import pandas as pd
import pyreadstat
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import mlsr

SLEEP = mlsr.datasets.load("sleepstudy")
TABLE = SLEEP.assign(z=np.resize([27, 31, 35, 40, 52, 63, 70], 180), f=np.resize(["low", "mid", "high"], 180))
FORMULA = "Reaction ~ Days + z + f | Subject"


@pytest.fixture
def fit(run, tmp_path):
    def command(table, *options, name="table.csv", formula=FORMULA, status=0):
        if table is not None:
            (tmp_path / name).write_text(table if isinstance(table, str) else table.to_csv(index=False))
        output = run("fit", formula, name, "--method", "rism", *options, status=status)
        return output.err if status else output.out

    return command


@pytest.mark.parametrize("spelling", ["{}%", "${}", "{},700.50"])
def test_dressed_numbers_in_a_linear_term(fit, spelling):
    assert f"line 2 has {spelling.format(27)!r}" in fit(TABLE.assign(z=TABLE.z.map(spelling.format)), status=2)


@pytest.mark.parametrize("units", ["ms,days,id,kg,kind", ",,,kg,"])
def test_a_row_of_units(fit, units):
    assert "row of units" in fit(TABLE.to_csv(index=False).replace("\n", f"\n{units}\n", 1), status=2)


@pytest.mark.parametrize(
    "last", ["53731.42,810,Total,8000,low", "53731.42,810,Yhteensä,8000,low", "298.5,4.5,Mean,45,low"]
)
def test_a_row_of_totals(fit, last):
    text = f"{TABLE.to_csv(index=False)}{last}\n"
    assert "line, 182, looks like a row of totals" in fit(text, status=2)
    assert fit(text, "--skip-footer", "1") == fit(TABLE)
    assert "181 rows" in fit(text, "--skip-footer", "0")


def test_an_incomplete_row_is_counted(fit):
    assert "180 rows; 2 dropped" in fit(f"{TABLE.to_csv(index=False)}NA,NA,NA,NA,NA\n53731.42,810,,,\n")


@pytest.mark.parametrize("mark", [".", "n/a"])
@pytest.mark.parametrize("name", ["Subject", "f"])
def test_a_label_that_may_mark_a_missing_value(fit, name, mark):
    table = TABLE.assign(**{name: TABLE[name].astype(object).mask(TABLE.index == 3, mark)})
    assert f"In line 5, {mark!r} (column {name!r})" in fit(table, status=2)
    assert fit(table, "--na", mark) == fit(TABLE.assign(**{name: TABLE[name].astype(object).mask(TABLE.index == 3)}))
    assert "180 rows" in fit(table, "--na")


def test_doubt_in_an_unused_column_stops_nothing(fit):
    assert fit(TABLE.assign(price="1,250", note="?", share=TABLE.z.map("{}%".format))) == fit(TABLE)


def test_a_column_taken_out_of_the_dot_may_be_named_again(fit):
    assert "log(z)" in fit(TABLE, formula="Reaction ~ . - z + log(z) | Subject")


@pytest.mark.parametrize(
    ("formula", "options"),
    [("Reaction ~ Days | Subject", {"weights": "z"}), ("cbind(k, z - k) ~ Days | Subject", {"family": "binomial"})],
)
def test_new_rows_bring_their_weights_or_trials(run, formula, options):
    table = TABLE.assign(k=(TABLE.Reaction // 20).astype(int), z=TABLE.z + 0.0)
    model = mlsr.rism(formula, table, **options)
    model.save("model.json")
    table.to_csv("new.csv", sep=";", decimal=",")
    output = run("predict", "model.json", "new.csv", "--interval", "prediction").out
    found = pd.read_csv(io.StringIO(output), sep=";", decimal=",")
    np.testing.assert_allclose(found.upper, model.predict(table, interval="prediction").upper)


def test_a_missing_code_with_a_decimal_comma(fit):
    table = TABLE.assign(Reaction=TABLE.Reaction.mask(TABLE.index == 5))
    assert fit(table.fillna(-999).to_csv(sep=";", decimal=",", float_format="%.4f"), "--na", "-999") == fit(table)


WRITERS = {
    "xlsx": lambda table, name: table.to_excel(name, index=False),
    "dta": lambda table, name: table.to_stata(name, write_index=False),
    "sav": pyreadstat.write_sav,
    "PARQUET": lambda table, name: table.set_index("Subject").to_parquet(name),
}


@pytest.mark.parametrize("suffix", WRITERS)
def test_other_formats_give_the_same_fit_and_predictions(fit, run, suffix):
    table, name = TABLE.assign(z=TABLE.z.mask(TABLE.index == 7), zip="02134"), f"table.{suffix}"
    WRITERS[suffix](table, name)
    assert fit(None, "--save", "model.json", name=name) == fit(table)
    found = pd.read_csv(io.StringIO(run("predict", "model.json", name).out), dtype={"zip": str, "Subject": str})
    np.testing.assert_allclose(found.fit, mlsr.load("model.json").predict(table))
    assert (found.zip[0], found.Subject[0]) == ("02134", "308")


@pytest.mark.parametrize("suffix", WRITERS)
def test_a_damaged_file_is_named(fit, suffix):
    assert f"table.{suffix} cannot be read as" in fit(TABLE, name=f"table.{suffix}", status=2)


def test_a_missing_reader_names_the_extra(fit, monkeypatch):
    monkeypatch.setitem(sys.modules, "pyreadstat", None)
    assert "pip install 'mlsr[files]'" in fit("", name="table.sav", status=2)


def test_sheets_and_titles(fit, run):
    with pd.ExcelWriter("book.xlsx") as book:
        TABLE[:90].to_excel(book, sheet_name="half", index=False)
        pd.DataFrame({"Trial 4": []}).to_excel(book, sheet_name="all", index=False)
        TABLE.to_excel(book, sheet_name="all", index=False, startrow=2)
    assert "'half', 'all'" in run("fit", FORMULA, "book.xlsx", "--method", "rism").err
    assert "--skip" in fit(None, "--sheet", "all", name="book.xlsx", status=2)
    assert fit(None, "--sheet", "all", "--skip", "1", name="book.xlsx") == fit(TABLE)


@pytest.mark.parametrize("suffix", ["dta", "sav"])
def test_value_labels_keep_the_order_of_their_codes(fit, suffix):
    coded, name = TABLE.assign(f=np.resize([1, 2, 3], 180)), f"table.{suffix}"
    labels = {"f": {1: "low", 2: "mid", 3: "high"}, "z": {70: "refused"}}
    if suffix == "dta":
        coded.to_stata(name, write_index=False, value_labels=labels)
    else:
        pyreadstat.write_sav(coded, name, variable_value_labels=labels)
    assert "row 7 has 'refused'" in fit(None, name=name, status=2)
    table = TABLE.assign(f=pd.Categorical(TABLE.f, ["low", "mid", "high"]), z=TABLE.z.mask(TABLE.z == 70))
    assert fit(None, "--na", "refused", name=name).strip() == mlsr.rism(FORMULA, table).summary().as_text().strip()
    assert fit(None, "--codes", name=name) == fit(coded)


def test_long_labels_in_parquet(fit):
    table = TABLE.assign(Subject=(TABLE.Subject + 2**62).astype("Int64").mask(TABLE.index == 0))
    table.to_parquet("table.parquet")
    fit(None, "--coef", "coef.csv", name="table.parquet")
    assert list(pd.read_csv("coef.csv").Subject) == sorted(set(SLEEP.Subject + 2**62))


def test_what_predict_writes_can_be_predicted_again(run, tmp_path):
    table = TABLE.assign(f=np.resize(["-1", "=a", "NA"], 180))
    model = mlsr.rism(FORMULA, table)
    model.save("model.json")
    table.assign(Days=table.Days + 0.5).to_csv("new.csv", sep=";", decimal=",")
    run("predict", "model.json", "new.csv", "-o", "once.csv")
    twice = run("predict", "model.json", "once.csv").out
    found = pd.read_csv(io.StringIO(twice), sep=";", decimal=",", keep_default_na=False)
    assert list(found.f[:3]) == ["-1", "'=a", "NA"] and found.Days[0] == 0.5 and found.fit.equals(found.predicted_fit)
    np.testing.assert_allclose(found.predicted_fit, model.predict(table.assign(Days=table.Days + 0.5)))


@pytest.mark.parametrize(
    ("text", "options", "start"),
    [
        ("Days;note\n2,50;a, b\n", [], "Days;note;fit\n2,50;a, b;277,57"),
        ("Days;note\n2;a\n", [], "Days;note;fit\n2;a;272,33"),
        ("Days;note\n2.50;a\n", [], "Days;note;fit\n2.50;a;277.57"),
        ("Days\tnote\n2,500\ta\n", ["--decimal", ","], "Days;note;fit\n2,500;a;277,57"),
        ("Days\ta;b\n2.50\ta\n", [], '"Days","a;b","fit"\n2.50,a,277.57'),
        ('Days,a,b\n2.50, "x, y", z\n', [], 'Days,a,b,fit\n2.50,"x, y", z,277.57'),
    ],
)
def test_predictions_are_written_in_the_convention_of_the_file(run, tmp_path, text, options, start):
    mlsr.rism("Reaction ~ Days | Subject", SLEEP).save("model.json")
    (tmp_path / "new.csv").write_text(text)
    run("predict", "model.json", "new.csv", "--population", "-o", "once.csv", *options)
    assert (tmp_path / "once.csv").read_text().startswith(start)
    assert run("predict", "model.json", "once.csv", "--population").out.count(start[-6:]) == 2


def test_a_label_is_found_however_its_accent_is_stored(run):
    model = mlsr.rism("Reaction ~ Days | Subject", SLEEP.assign(Subject=SLEEP.Subject.map("Z\u00fc{}".format)))
    model.save("model.json")
    SLEEP.assign(Subject=SLEEP.Subject.map("Zu\u0308{}".format)).to_csv("new.csv")
    found = pd.read_csv(io.StringIO(run("predict", "model.json", "new.csv", "--new-groups", "population").out))
    np.testing.assert_allclose(found.fit, model.fittedvalues)


AWKWARD = st.one_of(
    st.sampled_from(["02134", "1234567890123456789", "NA", "-1", "1.10", "1,250", "1e5", "TRUE", " a ", ".", '"', ""]),
    st.text("01-+=@'\",;. \t\r\nae\0é"),
    st.text(st.characters(codec="utf-8")),
)


@settings(max_examples=100, derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
@given(
    rows=st.lists(st.tuples(AWKWARD, AWKWARD, AWKWARD), min_size=1, max_size=5),
    separator=st.sampled_from(",;\t"),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
)
def test_predict_passes_every_cell_through(run, tmp_path, rows, separator, quoting):
    if not (tmp_path / "model.json").exists():
        mlsr.rism("Reaction ~ Days | Subject", SLEEP).save("model.json")
    given = [["a", "Subject", " b", "Days", "c"], *([a, "308", b, "1.50", c] for a, b, c in rows)]
    with open("new.csv", "w", encoding="utf-8", newline="") as file:
        csv.writer(file, delimiter=separator, quoting=quoting).writerows(given)
    run("predict", "model.json", "new.csv", "-o", "out.csv")
    with open("out.csv", encoding="utf-8", newline="") as file:
        found = list(csv.reader(file, delimiter=";" if separator == ";" else ","))
    for before, after in zip(given, found, strict=True):
        for cell, written in zip(before, after[:-1], strict=True):
            may_be_formula = len(cell) > 1 and cell[0] in "=+-@" and not cell[1:].replace(".", "", 1).isdecimal()
            assert written == cell or (may_be_formula and written == f"'{cell}")
