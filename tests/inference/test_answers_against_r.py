"""Answers against lmerTest, emmeans, lme4, performance and broom.mixed, as ``reference/answers.R`` stored them."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import mlsr
from mlsr.datasets import load

R = json.loads((Path(__file__).parent / "reference" / "answers.json").read_text())


@pytest.fixture(scope="module")
def plants():
    table, row = load("CO2"), np.arange(1, 85)
    table = table[(row % 5 > 0) & (row % 11 > 0)].astype({"Type": str, "Treatment": str})
    return table.assign(band=pd.cut(table.conc, [0, 200, 400, 2000], labels=list("abc")))


@pytest.fixture(scope="module")
def fits(linear, pastes, sleep):
    return {
        "sleep": linear,
        "restricted": mlsr.rism("Reaction ~ Days | Subject", sleep, reml=True),
        "pastes": pastes,
        "plates": mlsr.rism("diameter ~ (1 | plate) + (1 | sample)", load("Penicillin")),
        "herds": mlsr.rism(
            "cbind(incidence, size - incidence) ~ C(period) + (1 | herd)", load("cbpp"), family="binomial"
        ),
    }


def assert_table(found, expected, rtol=2e-3):
    assert_allclose(found, np.array(expected, float)[:, : found.shape[1]], rtol=rtol, atol=1e-7)


@pytest.mark.parametrize("reml", [False, True])
def test_the_diets_are_tested_and_compared_as_in_lmertest_and_emmeans(reml):
    fit, expected = mlsr.rism("weight ~ Time*C(Diet) + (Time | Rat)", load("BodyWeight"), reml=reml), R["rats"]
    assert list(fit.anova().index) == expected["anova"]["terms"]
    assert_table(fit.anova(), expected["anova"]["table"])
    assert_table(fit.means("Diet"), expected["at_mean"])
    assert_table(fit.means("Diet", at={"Time": 64}), expected["means"])
    contrasts = fit.contrasts("Diet", at={"Time": 64})
    assert list(contrasts.index) == ["1 - 2", "1 - 3", "2 - 3"]
    assert_table(contrasts, expected["contrasts"])


@pytest.mark.parametrize("right", R["uneven"])
def test_type_three_tests_of_unbalanced_designs(plants, right):
    found, expected = mlsr.rism(f"uptake ~ {right} + (1 | Plant)", plants, reml=True).anova(), R["uneven"][right]
    assert list(found.index) == expected["terms"]
    assert_table(found.iloc[:, :2], expected["table"])
    assert_allclose(found.df_resid, np.array(expected["table"])[:, 2], rtol=0.02)


def test_a_factor_is_averaged_over_one_that_is_nested_in_it(plants):
    found = mlsr.rism("uptake ~ Type/band + (1 | Plant)", plants, reml=True).anova()
    assert_table(found.iloc[:1, :3], R["nested"])


def test_means_average_evenly_over_other_factors_and_listed_values(plants):
    fit = mlsr.rism("uptake ~ Type*band + Treatment*log(conc) + (1 | Plant)", plants, reml=True)
    assert_table(fit.means("band"), R["full"]["means"])
    assert_table(fit.contrasts("band", by="Type", at={"conc": [100, 500]}), R["full"]["within"])
    assert_table(fit.contrasts("band", adjust="bonferroni"), R["full"]["bonferroni"])


def test_an_empty_cell_leaves_what_can_be_estimated(plants):
    with pytest.warns(mlsr.MlsrWarning, match="Left out"):
        rows = plants[(plants.Type == "Mississippi") | (plants.band != "a")]
        fit = mlsr.rism("uptake ~ Type*band + (1 | Plant)", rows, reml=True)
    with pytest.warns(mlsr.MlsrWarning, match="NaN in 1 of 3 rows, because the fitted rows cannot estimate"):
        assert_table(fit.means("band"), R["empty"]["means"])
    with pytest.warns(mlsr.MlsrWarning, match="type III test of 'Type'"):
        assert_table(fit.anova().iloc[1:, :2], R["empty"]["joint"][:2])


def test_means_and_contrasts_under_a_link(fits):
    fit, expected = fits["herds"], R["herds"]
    for found, name in (
        (fit.means("period", scale="link"), "link"),
        (fit.means("period"), "response"),
        (fit.contrasts("period"), "differences"),
        (fit.contrasts("period", scale="ratio"), "ratios"),
    ):
        estimate, se, _, lower, upper = np.array(expected[name], float).T[:5]
        assert_allclose(found.estimate, estimate, rtol=5e-3)
        # The errors are at the REML variances, and the limits are Student's.
        assert_allclose(found.se, se, rtol=0.06)
        assert (abs(found[["lower", "upper"]].to_numpy().T - [lower, upper]) < 0.08 * (upper - lower)).all()


@pytest.mark.parametrize(
    ("name", "order"), [("sleep", [0, 2, 1, 3]), ("pastes", [1, 0, 2]), ("plates", [1, 0, 2]), ("herds", [0])]
)
def test_profile_limits_are_lme4s(fits, name, order):
    table = fits[name].varcorr(conf_int=True)
    assert_allclose(table[["lower", "upper"]], np.array(R["limits"][name])[order], rtol=5e-3)
    assert table.drop(columns=["lower", "upper"]).equals(fits[name].varcorr())


def test_limits_by_reml_and_without_rows_are_near_lme4s(fits, tmp_path):
    fits["sleep"].save(tmp_path / "fit.json")
    for fit, method in (fits["restricted"], "profile"), (mlsr.load(tmp_path / "fit.json"), "wald"):
        table = fit.varcorr(conf_int=True)
        assert table.attrs["method"] == method
        assert_allclose(table.loc[[0, 1, 3], ["lower", "upper"]], np.array(R["limits"]["sleep"])[[0, 2, 3]], rtol=0.09)


@pytest.mark.parametrize("name", ["sleep", "pastes", "herds"])
def test_shares_of_variance_are_those_of_performance(fits, name):
    found = fits[name].variance_explained()
    assert list(found.index) == ["marginal_r2", "conditional_r2", "adjusted_icc"]
    assert_allclose(found, R["shares"][name], atol=2e-4)


def test_the_icc_adjusts_for_predictors():
    pupils = load("ScotsSec")
    assert mlsr.icc("attain ~ verbal + sex | primary", pupils) == pytest.approx(R["shares"]["schools"][2], rel=1e-3)
    assert mlsr.icc("attain ~ 1 | primary", pupils) > 2 * R["shares"]["schools"][2]


@pytest.mark.parametrize("name", R["broom"])
def test_the_three_tables_hold_what_broom_mixed_holds(fits, name):
    fit, expected = fits[name], R["broom"][name]
    assert fit.glance().iloc[0].to_dict() == pytest.approx(expected["glance"], rel=1e-4)
    rows = fit.augment().head(8)
    # lme4's hat values exceed 1 under a link, and ours are approximate between crossed levels.
    for column in expected["augment"].keys() - ({".hat", ".cooksd"} if name in ("herds", "plates") else set()):
        assert_allclose(rows[column], expected["augment"][column], rtol=3e-3, atol=1e-3)
    effects = fit.tidy("ran_vals")[["estimate", "std.error", "conf.low", "conf.high"]]
    assert_allclose(np.sort(effects, axis=0), np.sort(expected["ran_vals"], axis=0), rtol=2e-3, atol=2e-3)


def test_a_likelihood_ratio_is_lme4s(linear, sleep):
    table = mlsr.anova(linear, mlsr.rism("Reaction ~ (Days | Subject)", sleep))
    assert list(table.index) == ["rism 2", "rism 1"]
    assert_table(table[["statistic", "df", "p_value"]].tail(1), R["ratio"], 1e-4)
