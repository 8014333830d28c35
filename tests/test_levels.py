"""MLICC and the table of candidate levels."""

import numpy as np
import pandas as pd
import pytest

import mlsr


@pytest.fixture
def crossing():
    """Three groups with the same mean and different slopes, which ICC cannot tell apart."""
    rng = np.random.default_rng(0)
    group, x = np.repeat([0, 1, 2], 100), rng.uniform(-1, 1, 300)
    labels = np.array(["ash", "elm", "oak"])[group]
    y = (group - 1) * x + rng.normal(0, 0.05, 300)
    return pd.DataFrame({"y": y, "x": x, "site": labels, "decoy": rng.permutation(labels)})


def test_mlicc_sees_what_icc_misses(crossing):
    assert abs(mlsr.icc("y ~ 1 | site", crossing)) < 0.05
    assert mlsr.mlicc("y ~ x | site", crossing) > 0.8
    assert abs(mlsr.mlicc("y ~ x | decoy", crossing)) < 0.15


def test_row_order_and_units_change_nothing(crossing):
    tied = crossing.assign(x=(crossing["x"] * 2).round())
    changed = tied.sort_values("y").assign(x=lambda table: table["x"] * 1024, y=lambda table: table["y"] * 1e-6)
    assert mlsr.mlicc("y ~ x | site", changed) == pytest.approx(mlsr.mlicc("y ~ x | site", tied))


def test_tied_predictors_do_not_gather_a_group_into_one_region(crossing):
    noise = crossing.assign(x=np.arange(300) % 2, y=np.random.default_rng(1).normal(size=300))
    assert abs(mlsr.mlicc("y ~ x | site", noise)) < 0.1


def test_one_region_gives_the_icc(crossing):
    few = crossing.iloc[::11]
    assert mlsr.mlicc("y ~ x | site", few) == pytest.approx(mlsr.icc("y ~ 1 | site", few))
    assert mlsr.mlicc("y ~ 1 | site", crossing) == pytest.approx(mlsr.icc("y ~ 1 | site", crossing))


def test_candidates_are_ranked_beside_chance(crossing):
    table = mlsr.select_level("y ~ .", crossing.assign(id=[f"row {n}" for n in range(300)], same="a"))
    assert list(table.index) == ["site", "decoy", "x", "id", "same"]
    assert table.loc["site", "mlicc"] == mlsr.mlicc("y ~ x | site", crossing)
    assert table.loc["site", "icc"] == mlsr.icc("y ~ 1 | site", crossing)
    assert abs(table.loc["site", "mlicc_shuffled"]) < 0.05
    assert table["n_groups"].tolist() == [3, 3, 300, 300, 1]
    assert "as many groups as rows" in table.loc["id", "note"]


def test_a_nearly_unique_column_scores_nothing(crossing):
    assert abs(mlsr.mlicc("y ~ x | id", crossing.assign(id=np.maximum(np.arange(300), 1)))) < 0.1


@pytest.mark.parametrize(
    ("formula", "expected"), [("y ~ x", ["site", "decoy"]), ("y ~ sr(.) | auto(decoy)", ["decoy"])]
)
def test_which_columns_are_candidates(crossing, formula, expected):
    assert list(mlsr.select_level(formula, crossing).index) == expected


def test_threads_change_nothing(crossing):
    one, two = (mlsr.select_level("y ~ .", crossing, n_jobs=n_jobs) for n_jobs in (1, 2))
    pd.testing.assert_frame_equal(one, two, check_exact=True)


@pytest.mark.parametrize(
    ("formula", "message"), [("y ~ x | site", "chooses the level"), ("y ~ xx", "no column 'xx'"), ("y ~ log(x)", "log")]
)
def test_a_fault_of_the_formula_is_an_error_and_not_a_note(crossing, formula, message):
    with pytest.raises(mlsr.MlsrError, match=message):
        mlsr.select_level(formula, crossing)
