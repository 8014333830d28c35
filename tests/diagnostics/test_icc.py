"""ICC(1), its intervals, and its local form."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy.stats import f_oneway, zscore

import mlsr
from mlsr.diagnostics.icc import icc_by_level, local_iccs
from mlsr.formula import build_spec


def textbook_icc(y, groups):
    sizes = np.unique(groups, return_counts=True)[1]
    ratio = f_oneway(*(y[groups == group] for group in np.unique(groups))).statistic
    return (ratio - 1) / (ratio - 1 + (len(y) - (sizes**2).sum() / len(y)) / (len(sizes) - 1))


def table_of(spec):
    return np.array([row[1:] for row in icc_by_level(spec)])


def test_sleepstudy_in_any_units():
    sleep = mlsr.datasets.load("sleepstudy")
    for reaction in sleep["Reaction"], sleep["Reaction"] * 1e-50, sleep["Reaction"] + 1e7:
        assert mlsr.icc("Reaction ~ 1 | Subject", sleep.assign(Reaction=reaction)) == pytest.approx(0.3948895731)


def test_unequal_groups_match_the_f_ratio():
    schools = mlsr.datasets.load("ScotsSec")
    expected = textbook_icc(schools["attain"].to_numpy(), schools["primary"].to_numpy())
    assert mlsr.icc("attain ~ 1 | primary", schools) == pytest.approx(expected)


def test_balanced_nested_levels_match_reml():
    # lmer(strength ~ 1 + (1 | batch/cask), Pastes) has the variances 1.6573, 8.4337 and 0.6780.
    found = table_of(build_spec("strength ~ 1 | batch/cask", mlsr.datasets.load("Pastes"), kind="linear"))
    assert found[:, 0] == pytest.approx(np.array([1.6573, 10.091]) / 10.769, abs=1e-4)


@pytest.mark.parametrize(("levels", "truth"), [("b", [2 / 3]), ("a/b", [1 / 3, 2 / 3])])
def test_intervals_cover_the_truth(levels, truth, monkeypatch):
    monkeypatch.setattr("mlsr.diagnostics.icc.PIVOT_DRAWS", 2000)
    rng = np.random.default_rng(0)
    inner = np.repeat(np.arange(40), rng.integers(2, 7, 40))
    outer = inner // 4 if len(truth) == 2 else inner
    spec = build_spec(f"y ~ 1 | {levels}", {"y": inner, "a": outer, "b": inner}, kind="linear")
    covered = []
    for _ in range(2000):
        y = rng.normal(size=40)[outer] + rng.normal(size=40)[inner] + rng.normal(size=len(inner))
        _, lower, upper = table_of(replace(spec, y=y)).T
        covered.append((lower < truth) & (truth < upper))
    assert np.mean(covered, axis=0) == pytest.approx(0.95, abs=0.02)


def test_each_region_gets_its_own_icc():
    rng = np.random.default_rng(1)
    groups, regions = rng.integers(4, size=150), rng.permutation(np.arange(150) // 15)
    y = groups + rng.normal(size=150)
    expected = [textbook_icc(y[regions == region], groups[regions == region]) for region in range(10)]
    assert local_iccs(y, groups, regions) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("y", "groups", "expected"),
    [
        pytest.param([1, 2, 4], [0, 0, 0], 1, id="one group"),
        pytest.param([1, 2, 4], [0, 1, 2], 0, id="no group repeats"),
        pytest.param([0.1] * 7, [0, 0, 0, 1, 1, 1, 1], 0, id="constant response"),
        pytest.param([-9, 9, 0, 0, 0], [0, 0, 1, 2, 3], -1, id="floor"),
    ],
)
def test_degenerate_regions(y, groups, expected):
    assert local_iccs(np.array(y, float), np.array(groups), np.zeros(len(y), int)) == [expected]


def test_counts_are_taken_as_rates():
    cancer = mlsr.datasets.load("Mmmec")
    rates = mlsr.icc("I(deaths / expected) ~ 1 | nation", cancer)
    assert mlsr.icc("deaths ~ offset(log(expected)) | nation", cancer, family="poisson") == pytest.approx(rates)


def test_a_level_is_needed():
    with pytest.raises(mlsr.MlsrError, match="needs a level"):
        mlsr.icc("y ~ 1", pd.DataFrame({"y": [1, 2, 3]}))


def test_crossed_levels_have_the_correlations_of_a_two_way_analysis_of_variance():
    rng = np.random.default_rng(0)
    y = rng.normal(0, 2, (9, 1)) + rng.normal(size=6) + rng.normal(size=(9, 6))
    a, b = np.indices(y.shape).reshape(2, -1)
    error = ((y - y.mean(axis=0) - y.mean(axis=1)[:, None] + y.mean()) ** 2).sum() / 40
    variances = np.array([y.mean(axis=0).var(ddof=1) - error / 9, y.mean(axis=1).var(ddof=1) - error / 6, error])
    found = icc_by_level(build_spec("y ~ 1 | a + b", {"y": y.ravel(), "a": a, "b": b}, kind="linear"))
    assert [row[0] for row in found] == ["b", "a"]
    assert [row[1] for row in found] == pytest.approx(variances[:2] / variances.sum())
    assert all(lower < value < upper for _, value, lower, upper in found)


def test_unbalanced_levels_that_are_crossed_and_nested_recover_their_shares():
    rng = np.random.default_rng(0)
    inner = rng.integers(3000, size=30_000)
    outer = inner // 6
    across = (outer + rng.integers(4, size=30_000)) % 500
    y = rng.normal(size=30_000)
    for codes, variance in (across, 3), (outer, 2), (inner, 4):
        y += np.sqrt(variance) * zscore(rng.normal(size=codes.max() + 1))[codes]
    table = {"y": y, "c": across, "o": outer, "i": inner}
    found = icc_by_level(build_spec("y ~ (1 | c) + (1 | o/i)", table, kind="linear"))
    assert [row[1] for row in found] == pytest.approx([0.3, 0.2, 0.6], abs=0.04)
