"""``| auto()`` ends on the level that fits, or on none."""

import numpy as np
import pandas as pd
import pytest

import mlsr

QUICK = {"effort": 0.05, "operators": ["+", "*"], "textbook": False}


def table(slopes):
    rng = np.random.default_rng(0)
    group, x = np.repeat(np.arange(4), 30), rng.uniform(-1, 1, 120)
    site = np.array(list("abcd"))[group]
    y = np.array(slopes)[group] * x + rng.normal(0, 0.1, 120)
    return pd.DataFrame({"y": y, "x": x, "the site": site, "decoy": rng.permutation(site), "id": np.arange(120)})


def verdict(fit):
    return next(note for note in fit.notes if "auto()" in note)


@pytest.mark.parametrize("method", ["mixed", "paper"])
def test_the_true_level_wins(method):
    data = table([-1, 0.5, 1, 2])
    fit = mlsr.msr("y ~ sr(x) | auto()", data, method=method, **QUICK)
    assert fit.formula == "y ~ sr(x) | `the site`"
    assert "chose the level the site" in verdict(fit)
    assert fit.llf == mlsr.msr(fit.formula, data, method=method, **QUICK).llf


def test_a_rounded_predictor_leads_on_mlicc_and_loses_the_fit():
    data = table([2, 2, 2, 2]).drop(columns="id")
    data["z"] = np.random.default_rng(1).integers(8, size=120)
    data["y"] += data["z"]
    assert mlsr.select_level("y ~ .", data).index[0] == "z"
    fit = mlsr.msr("y ~ sr(.) | auto()", data, **QUICK)
    assert "|" not in fit.formula
    assert "no level that clearly beats" in verdict(fit)


def test_a_level_coded_as_numbers_beats_the_equation_that_spells_it_out():
    data = table([1.7, 1.7, 3.1, 3.1]).assign(code=np.repeat([0, 1], 60))[["y", "x", "code"]]
    fit = mlsr.msr("y ~ sr(.) | auto()", data, **QUICK)
    assert fit.formula == "y ~ sr(.) | code"
    assert "chose the level code" in verdict(fit)


def test_without_a_usable_column_the_fit_has_a_single_level():
    fit = mlsr.msr("y ~ sr(x) | auto(id)", table([1, 1, 1, 1]), **QUICK)
    assert "no column that could serve" in verdict(fit)


def test_candidates_compete_on_shared_rows_and_the_winner_gets_its_own_back():
    data = table([-1, 0.5, 1, 2])
    data.loc[::6, "decoy"] = None
    data["sparse"] = data["the site"].where(data.index % 10 == 0)
    fit = mlsr.msr("y ~ sr(x) | auto()", data, weights=np.linspace(1, 2, 120), variance="group", **QUICK)
    assert "same 100 rows" in verdict(fit)
    assert (fit.nobs, fit.formula) == (120, "y ~ sr(x) | `the site`")
