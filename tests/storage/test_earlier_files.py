"""Files of each format give the answers that the release which wrote them gave. ``reference/write.py`` made both."""

import json
import runpy
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import mlsr

HERE = Path(__file__).parent / "reference"
SCRIPT = runpy.run_path(str(HERE / "write.py"))
TABLE = pd.read_csv(HERE / "table.csv")
CASES = sorted(f"{path.parent.name}/{path.name.split('.')[0]}" for path in HERE.glob("v*/*.answers.json"))


def test_every_case_has_its_file():
    assert {case.split("/")[1] for case in CASES} == set(SCRIPT["cases"](TABLE))


def both(case):
    fit, rows = mlsr.load(HERE / f"{case}.json"), SCRIPT["new_rows"](TABLE, case.split("/")[1])
    return fit, SCRIPT["answers"](fit, rows), json.loads((HERE / f"{case}.answers.json").read_text())


@pytest.mark.parametrize("case", CASES)
def test_estimates_errors_and_limits_are_carried_over(case):
    fit, found, stored = both(case)
    assert str(fit.summary())
    for name, expected in stored.items():
        if name.startswith("equation"):
            assert found[name] == expected
        elif name == "df":
            # Format 1 rounded them to one decimal.
            assert_allclose(found[name], expected, atol=0.051)
        elif name == "coef_se":
            # Under a variance by group, format 1 widened a common slope's error but not its share in a group's.
            assert_allclose(found[name], expected, rtol=0.25 if case == "v1/group" else 0.03)
        elif " " in name:
            assert_allclose(np.array(found[name])[:, 0], np.array(expected)[:, 0], rtol=1e-10)
            half_widths = np.diff(expected)[:, 1:] / 2
            step = "prediction" in name and fit.model.noise.family.discrete
            slack = share_of_width(case, name) * half_widths + step / (12 if fit.family == "binomial" else 1)
            assert np.all(np.abs(np.subtract(found[name], expected)) <= slack), name
        else:
            assert_allclose(found[name], expected, rtol=1e-10, atol=1e-14, err_msg=name)


def share_of_width(case, name):
    """How far a limit may have moved, as a share of the interval's half-width."""
    if case.startswith("v2"):
        return 1e-6
    if name.startswith("known"):
        return {"v1/singular": 0.1, "v1/group": 0.05}.get(case, 0.04)
    # Limits now follow a curve, and a variance that depends on the mean, more closely. Others differ by rounded df.
    return {"v1/paper": 0.07, "v1/power": 0.04, "v1/calibrated": 0.02}.get(case, 0.007)


@pytest.mark.parametrize("case", CASES)
def test_an_earlier_file_can_be_saved_again(case, tmp_path):
    fit = mlsr.load(HERE / f"{case}.json")
    fit.save(tmp_path / "again.json", rows=getattr(fit, "has_rows", False))
    assert mlsr.load(tmp_path / "again.json").summary() == fit.summary()


@pytest.mark.parametrize("name", ["nested", "negative_binomial", "searched", "paper", "calibrated"])
def test_the_rows_of_format_1_are_all_there(name):
    fit = mlsr.load(HERE / "v1" / f"{name}.json")
    assert_allclose(fit.fittedvalues, fit.predict(TABLE.loc[fit.resid.index]))
    assert np.sqrt(np.mean(fit.resid**2)) == pytest.approx(fit.facts.rmse)
    assert fit.simulate(2).shape == (fit.nobs, 2)
    assert np.isfinite(fit.augment()[".hat"]).all()
    assert fit.plot().axes
    if fit.kind == "msr":
        assert fit.select(1).llf == pytest.approx(fit.candidates.llf[1], abs=0.5)
        assert fit.rism.llf == pytest.approx(mlsr.rism(fit.formula, TABLE).llf)


def test_a_search_of_format_1_can_be_repeated():
    assert len(mlsr.load(HERE / "v1" / "paper.json").bootstrap(2, n_jobs=1)) >= 1


def test_a_fit_of_format_1_calibrates_as_a_new_one_does():
    rows = TABLE[TABLE["plot"] == 3].assign(plot=99)
    old, new = mlsr.load(HERE / "v1" / "nested.json"), mlsr.rism("y ~ x + z | site/plot", TABLE, slopes=False)
    found, expected = (fit.calibrate(rows).predict(rows, interval="prediction") for fit in (old, new))
    assert_allclose(found, expected, atol=0.03)
    assert old.statsmodels.llf == pytest.approx(old.llf, abs=1e-3)


def test_format_1_loses_the_errors_of_tiny_groups():
    facts = mlsr.load(HERE / "v1" / "slopes.json").facts
    assert np.flatnonzero(np.isnan(facts.group_rmse)).tolist() == [6]
