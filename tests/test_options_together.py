"""The noise's keywords beside the calls that choose or split the groups."""

import numpy as np
import pytest

import mlsr
from mlsr.datasets import load


def test_auto_chooses_a_level_that_tells_the_series_apart():
    table = load("sleepstudy").assign(half=lambda rows: rows.index // 90)
    table.loc[5, "Days"] = np.nan
    options = {"serial": "Days", "effort": 0.02, "variance": "common"}
    fit = mlsr.msr("Reaction ~ sr(Days) | auto()", table, **options)
    assert fit.formula.endswith("| Subject") and fit.nobs == 179 and fit.noise_params["rho"] > 0.2
    scores = mlsr.cross_validate("Reaction ~ sr(Days) | auto()", table, folds=2, **options)
    assert scores.rmse["msr"] < scores.rmse["single level"]
    with pytest.raises(mlsr.DataError, match="repeats within every level"):
        mlsr.msr("Reaction ~ sr(Days) | auto(half)", table, **options)


@pytest.mark.parametrize(
    ("right", "options", "message"),
    [
        ("sr(Days) | Subject", {"serial": "Days"}, "has no serial="),
        ("sr(Days) | Subject + rater", {}, "no crossed levels"),
        ("sr(Days) + (1 | rater) | Subject", {}, "no crossed levels"),
    ],
)
def test_sr_list_refuses_what_it_would_ignore(right, options, message):
    table = load("sleepstudy").assign(rater=lambda rows: rows.index % 3)
    with pytest.raises(mlsr.MlsrError, match=message):
        mlsr.sr_list(f"Reaction ~ {right}", table, **options)


def test_a_summary_says_that_the_groups_parameters_lack_their_effects():
    table = load("sleepstudy").assign(late=lambda rows: rows.index >= 90)
    fit = mlsr.nlme("Reaction ~ a + b*Days | Subject", table, effects={"a": "late"})
    assert "leave out the terms of effects=" in " ".join(str(fit.summary()).split())
