"""``compare`` and ``cross_validate``."""

import numpy as np
import pandas as pd
import pytest

import mlsr
from mlsr.datasets import load

SLEEP = load("sleepstudy")
LINE = "Reaction ~ a + b*Days | Subject"
QUICK = {"effort": 0.05, "operators": ["+", "*"], "textbook": False}


def test_compare_tabulates_fits_of_the_same_rows_in_any_order():
    slopes = mlsr.rism("Reaction ~ Days | Subject", SLEEP)
    shuffled = SLEEP.sample(frac=1, random_state=0).reset_index(drop=True)
    table = mlsr.compare(slopes, mlsr.rism("Reaction ~ Days | Subject", shuffled, slopes=False), own=slopes)
    assert list(table.index) == ["rism 1", "rism 2", "own"]
    # anova(lmer(Reaction ~ Days + (Days | Subject)), lmer(Reaction ~ Days + (1 | Subject)))
    assert table["aic"].tolist() == pytest.approx([1763.9, 1802.1, 1763.9], abs=0.05)
    assert table["df"].tolist() == [6, 4, 6]
    assert table["delta_bic"].min() == 0


@pytest.mark.parametrize(
    ("formula", "rows", "options", "message"),
    [
        ("deaths ~ uvb | nation", slice(2, None), {}, "different rows"),
        ("deaths ~ uvb | nation", slice(None, -1), {}, "different rows"),
        ("sqrt(deaths) ~ uvb | nation", slice(1, None), {}, "responses differ"),
        ("deaths ~ uvb | nation", slice(1, None), {"family": "poisson"}, "different scales"),
        ("deaths ~ uvb | nation", slice(1, None), {"weights": "expected"}, "weights differ"),
    ],
)
def test_compare_refuses_unlike_fits(formula, rows, options, message):
    cancer = load("Mmmec")
    first = mlsr.rism("deaths ~ uvb | nation", cancer.iloc[1:])
    with pytest.raises(mlsr.MlsrError, match=message):
        mlsr.compare(first, mlsr.rism(formula, cancer.iloc[rows], **options))


def test_errors_equal_a_loop_written_by_hand():
    data = SLEEP.assign(fold=np.arange(180) % 4 - 1)
    errors = {"msr": [], "rism": [], "single level": []}
    for fold in range(3):
        train, test = data[data["fold"] != fold], data[data["fold"] == fold]
        fit = mlsr.msr("Reaction ~ sr(Days) | Subject", train, **QUICK)
        for name, own in zip(errors, (fit, fit.rism, mlsr.msr("Reaction ~ sr(Days)", train, **QUICK)), strict=True):
            errors[name] += list(own.predict(test) - test["Reaction"])
    # The dot must take in neither the folds nor, for the single level, the subjects' numbers.
    table = mlsr.cross_validate("Reaction ~ sr(.) | Subject", data, folds="fold", **QUICK)
    expected = np.sqrt((pd.DataFrame(errors) ** 2).mean())
    assert table["rmse"].to_dict() == pytest.approx(expected.to_dict())
    assert table["nrmse"].to_numpy() == pytest.approx(expected.to_numpy() / data["Reaction"].std())
    assert set(table["n_rows"]) == {135}


def test_groups_help_only_where_they_are_known():
    by_rows, by_groups = (mlsr.cross_validate(LINE, SLEEP, model="nlme", by=by)["rmse"] for by in ("rows", "groups"))
    assert by_rows["nlme"] < 0.7 * by_rows["single level"]
    assert by_groups["nlme"] == pytest.approx(by_groups["single level"], rel=1e-3)


def test_the_result_does_not_depend_on_row_order_or_on_how_it_runs():
    expected = mlsr.cross_validate(LINE, SLEEP, model="nlme", per_fold=True, n_jobs=1)
    assert set(expected["n_rows"]) == {36}
    found = mlsr.cross_validate(LINE, SLEEP, model="nlme", per_fold=True, n_jobs=2)
    pd.testing.assert_frame_equal(found, expected, check_exact=True)
    pd.testing.assert_frame_equal(mlsr.cross_validate(LINE, SLEEP[::-1], model="nlme", per_fold=True), expected)


@pytest.mark.parametrize("family", ["poisson", "negative_binomial"])
def test_a_new_region_borrows_from_its_nation(family):
    formula = "deaths ~ a + b*uvb + offset(log(expected)) | nation/region"
    options = {"model": "nlme", "varying": "a", "family": family, "by": "groups", "folds": 3}
    regions, nations = (
        mlsr.cross_validate(formula, load("Mmmec"), level=level, **options)["deviance"] for level in (None, "nation")
    )
    assert regions["nlme"] < 0.6 * min(nations["nlme"], regions["single level"])


def test_binomial_errors_are_of_shares_weighted_by_trials():
    herds = load("cbpp")
    counts = mlsr.cross_validate(
        "cbind(incidence, size - incidence) ~ sr(period) | herd", herds, family="binomial", folds=2, **QUICK
    )
    shares = mlsr.cross_validate(
        "I(incidence / size) ~ sr(period) | herd", herds, weights=herds["size"], family="binomial", folds=2, **QUICK
    )
    pd.testing.assert_frame_equal(counts, shares)
    assert counts["rmse"].between(0.05, 0.25).all()


def test_group_level_predictors_reach_every_model():
    data = SLEEP.assign(arm=np.where(SLEEP["Subject"] % 2, "odd", "even"))
    data["Reaction"] += 500 * (data["arm"] == "odd")
    table = mlsr.cross_validate("Reaction ~ sr(Days + arm) | Subject", data, by="groups", folds=2, **QUICK)
    assert table["nrmse"].max() < 0.4


def test_the_level_is_chosen_again_in_each_fold():
    table = mlsr.cross_validate("Reaction ~ sr(Days) | auto()", SLEEP, folds=2, **QUICK)
    assert table.loc["msr", "rmse"] < 0.8 * table.loc["single level", "rmse"]


def test_missing_rows_and_unseen_categories_are_scored_for_no_model():
    data = SLEEP.assign(shift=["rare", *np.resize(["day", "night", "night"], 179)]).set_axis([0] * 180)
    data["Days"] = data["Days"].mask(np.arange(180) == 7)
    with pytest.warns(mlsr.MlsrWarning, match="No model is scored on 1 row"):
        table = mlsr.cross_validate("Reaction ~ shift + sr(Days) | Subject", data, folds=2, **QUICK)
    assert table[["n_rows", "n_undefined"]].to_numpy().tolist() == [[178, 1]] * 3


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"folds": 1}, "2 or more"),
        ({"folds": [0, 1]}, "each of the 180 rows"),
        ({"folds": [0] * 180}, "two different labels"),
        ({"by": "group"}, "by must be one of"),
        ({"level": "Subject"}, "needs by='groups'"),
        ({"by": "groups", "level": "Days"}, "level must be one of"),
        ({"efort": 1}, "Did you mean 'effort'"),
        ({"model": "nlme", "effort": 1}, "effort"),
    ],
)
def test_bad_options_are_refused(options, message):
    formula = LINE if options.get("model") else "Reaction ~ sr(Days) | Subject"
    with pytest.raises(mlsr.MlsrError, match=message):
        mlsr.cross_validate(formula, SLEEP, **options)


def test_reml_likelihoods_compare_only_with_the_same_fixed_effects(trial):
    def fit(right, reml=True, table=trial):
        return mlsr.rism(f"rated ~ {right}", table, reml=reml)

    first = fit("t + arm + (1 | subject)")
    table = mlsr.compare(first, fit("arm + t + (t | subject) + (1 | rater)"))
    assert table.level.tolist() == ["subject", "rater + subject"]
    with pytest.raises(mlsr.MlsrError, match="only one was fitted by REML"):
        mlsr.compare(first, fit("t + arm + (1 | subject)", reml=False))
    for other in fit("t + (1 | subject)"), fit("t + arm + (1 | subject)", table=trial.assign(t=60 * trial.t)):
        with pytest.raises(mlsr.MlsrError, match="different fixed effects"):
            mlsr.compare(first, other)


def test_densities_compare_with_densities_and_counts_with_counts(trial, trial_fit):
    amounts = {name: mlsr.rism("amount ~ t + (1 | subject)", trial, family=name) for name in ("gaussian", "student")}
    assert mlsr.compare(gamma=trial_fit("gamma"), **amounts).aic.idxmin() == "gamma"
    wide = mlsr.rism("count ~ t | subject", trial, family="negative_binomial")
    assert mlsr.compare(wide=wide, inflated=trial_fit("inflated")).aic.idxmin() == "inflated"
    with pytest.raises(mlsr.MlsrError, match="not censored alike"):
        mlsr.compare(trial_fit("censored"), mlsr.rism("bounded ~ t + (1 | subject)", trial))


@pytest.mark.parametrize(
    ("model", "formula", "options"),
    [
        ("rism", "rated ~ t + (t | subject) + (1 | rater)", {"reml": True}),
        ("rism", "drift ~ t + (1 | subject)", {"serial": "t"}),
        ("rism", "wild ~ t | subject", {"family": "student", "slopes": False}),
        ("rism", "amount ~ t | subject", {"family": "gamma"}),
        ("rism", "count ~ t + (1 | subject)", {"family": "poisson", "zero_inflated": True}),
        ("rism", "bounded ~ t + (1 | subject)", {"censored": "side"}),
        (
            "nlme",
            "noisy ~ A*exp(-k*t) | subject",
            {"lognormal": ["k"], "effects": {"A": "arm"}, "variance": "combined"},
        ),
    ],
)
def test_every_option_reaches_the_folds(trial, model, formula, options):
    folds, response = np.arange(120) % 3, formula.split()[0]
    errors = []
    for fold in range(3):
        test = trial[folds == fold]
        error = getattr(mlsr, model)(formula, trial[folds != fold], **options).predict(test) - test[response]
        errors += list(error.mask(("censored" in options) & (error * test.side > 0), 0))
    table = mlsr.cross_validate(formula, trial, model=model, folds=folds, **options)
    assert table.rmse[model] == pytest.approx(np.sqrt(np.mean(np.square(errors))))
    assert table.rmse[model] < 1.05 * table.rmse["single level"]


def test_a_crossed_levels_groups_can_be_held_out(trial):
    formula = "rated ~ t + (t | subject) + (1 | rater)"
    rows, raters = (
        mlsr.cross_validate(formula, trial, model="rism", folds=3, **how).rmse
        for how in ({}, {"by": "groups", "level": "rater"})
    )
    assert rows.rism < raters.rism < raters["single level"]
