"""A known group's rows, calibrated under a new label, must give that group's own estimates back."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import mlsr
from mlsr.datasets import load


@pytest.mark.parametrize(
    ("name", "table", "level"),
    [("linear", "sleepstudy", "Subject"), ("orange", "Orange", "Tree"), ("herds", "cbpp", "herd")],
)
def test_a_copy_of_a_group_gets_its_estimates(request, name, table, level):
    fit, table = request.getfixturevalue(name), load(table)
    label = table[level].iloc[0]
    rows = table[table[level] == label].assign(**{level: "new"})
    calibrated = fit.calibrate(rows)
    assert_allclose(calibrated.coef().loc["new"], fit.coef().loc[label], rtol=1e-4)
    assert_allclose(calibrated.coef_se().loc["new"], fit.coef_se().loc[label], rtol=1e-3)
    assert_allclose(calibrated.predict(rows), fit.fittedvalues[rows.index], rtol=1e-4)
    assert calibrated.predict(table, interval="prediction").equals(fit.predict(table, interval="prediction"))
    assert "Groups calibrated after fitting: 1" in str(calibrated.summary())
    assert "new" not in fit.coef().index


def test_a_copy_of_an_outer_group_gets_its_estimates_at_both_levels(melanoma):
    table = load("Mmmec")
    calibrated = melanoma.calibrate(table[table.nation == "Denmark"].assign(nation="new"))
    for level in ("nation", "region"):
        assert_allclose(calibrated.coef(level).loc["new"], melanoma.coef(level).loc["Denmark"], atol=1e-3)
        assert_allclose(calibrated.coef_se(level).loc["new"], melanoma.coef_se(level).loc["Denmark"], rtol=1e-2)


def test_a_new_inner_group_is_shrunk_to_its_outer_group(pastes):
    calibrated = pastes.calibrate({"batch": "A", "cask": "new", "strength": [70.0]})
    _, cask, residual = pastes.varcorr().vcov
    outer = pastes.coef("batch").loc["A"].item()
    assert calibrated.coef().loc["A", "new"].item() == pytest.approx(outer + (70 - outer) * cask / (cask + residual))
    assert calibrated.coef("batch").equals(pastes.coef("batch"))


def test_calibration_works_twice_and_on_a_saved_model(orange, tmp_path):
    orange.save(tmp_path / "fit.json")
    fit = mlsr.load(tmp_path / "fit.json").calibrate({"Tree": ["p", "q"], "age": 1000, "circumference": [90, 170]})
    fit = fit.calibrate({"Tree": "r", "age": 1000, "circumference": 130})
    assert fit.coef().A[["p", "r", "q"]].is_monotonic_increasing
    assert fit.coef().m.nunique() == 1


@pytest.mark.parametrize("rows", [False, True])
def test_a_calibrated_fit_can_be_saved(orange, tmp_path, rows):
    new = {"Tree": "p", "age": 1000, "circumference": 90}
    fit = orange.calibrate(new)
    fit.save(tmp_path / "fit.json", rows=rows)
    loaded = mlsr.load(tmp_path / "fit.json")
    assert loaded.predict(new, interval="prediction").equals(fit.predict(new, interval="prediction"))
    assert str(loaded.summary()) == str(fit.summary())


def test_refusals(linear, single, sleep):
    with pytest.raises(mlsr.MlsrError, match="already has the group"):
        linear.calibrate(sleep[:3])
    with pytest.raises(mlsr.MlsrError, match="No row is complete"):
        linear.calibrate({"Subject": ["new"], "Days": [1], "Reaction": [None]})
    with pytest.raises(mlsr.MlsrError, match="no column 'Reaction'"):
        linear.calibrate({"Subject": "new", "Days": 1})
    with pytest.raises(mlsr.MlsrError, match="single level"):
        single.calibrate(sleep)


def test_a_row_whose_outcome_is_certain_adds_nothing(herds):
    rows = load("cbpp").head(2).assign(herd="new", period=[1.0, -1000.0], size=10, incidence=[3, 10])
    assert_allclose(herds.calibrate(rows).coef().iloc[-1], herds.calibrate(rows[:1]).coef().iloc[-1], rtol=1e-5)


@pytest.mark.parametrize("name", ["lognormal", "combined", "serial", "student", "gamma", "inflated", "censored"])
def test_a_copy_of_a_group_gets_its_estimates_under_every_noise(trial_fit, trial, name):
    fit, rows = trial_fit(name), trial[trial.subject == 3].assign(subject=99)
    calibrated = fit.calibrate(rows)
    assert_allclose(calibrated.coef().loc[99], fit.coef().loc[3], rtol=2e-3)
    assert_allclose(calibrated.coef_se().loc[99], fit.coef_se().loc[3], rtol=0.03)
    assert_allclose(*(calibrated.predict(rows.assign(subject=k), interval="prediction") for k in (99, 3)), rtol=0.08)


@pytest.mark.parametrize(("level", "label", "copy"), [("subject", 3, 99), ("rater", "r2", "new")])
def test_a_new_group_may_lie_across_known_ones(trial_fit, trial, level, label, copy):
    fit = trial_fit("crossed")
    calibrated = fit.calibrate(trial[trial[level] == label].assign(**{level: copy}))
    assert_allclose(calibrated.coef(level).loc[copy], fit.coef(level).loc[label], rtol=1e-4)
    assert calibrated.predict(trial).equals(fit.predict(trial))


def test_a_calibrated_group_keeps_the_mean_that_it_was_centred_on(trial):
    fit = mlsr.rism("rated ~ within(t, subject) + (1 | subject)", trial)
    rows = trial[trial.subject == 3].assign(subject=99)
    assert_allclose(fit.calibrate(rows).predict(rows[:2]), fit.fittedvalues[rows.index[:2]], rtol=1e-5)


def test_an_inner_group_cannot_lie_in_two_outer_ones(trial):
    fit = mlsr.rism("rated ~ t + (1 | site) + (1 | subject)", trial.assign(site=trial.subject // 3))
    with pytest.raises(mlsr.MlsrError, match="99 would lie in several"):
        fit.calibrate(trial[:2].assign(site=[0, 1], subject=99))


def _error_of_a_sum(table, terms, variances, row):
    """Henderson's standard error of the intercept plus one row's effects, at given variances."""
    blocks = [pd.get_dummies(table[term]).to_numpy(float) for term in terms]
    design = np.hstack([np.ones((len(table), 1)), *blocks])
    precisions = np.repeat([0, *(1 / variances[term] for term in terms)], [1, *(own.shape[1] for own in blocks)])
    information = design.T @ design / variances["Residual"] + np.diag(precisions)
    wanted = np.concatenate([[1], *(own[row] * used for own, used in zip(blocks, terms.values(), strict=True))])
    return np.sqrt(wanted @ np.linalg.solve(information, wanted))


@pytest.mark.parametrize("at_once", [7, 512])
@pytest.mark.parametrize("fresh", [["rater"], ["subject"], ["site", "subject"]])
def test_the_errors_of_many_known_groups_average_out_in_a_new_one(fresh, at_once, monkeypatch):
    monkeypatch.setattr("mlsr.fitting.calibration._MOVES_AT_ONCE", at_once)
    rng, (subject, rater) = np.random.default_rng(0), np.indices((60, 12)).reshape(2, -1)
    table = pd.DataFrame({"site": subject // 4, "subject": subject, "rater": rater})
    table["y"] = sum(rng.normal(size=60)[table[name]] for name in table) + rng.normal(size=len(table))
    fit = mlsr.rism("y ~ 1 + (1 | site) + (1 | subject) + (1 | rater)", table, reml=True)
    rows = table[table[fresh[0]] == 0].copy()
    rows[fresh] += 100
    terms = {name: (name == "rater") == (fresh == ["rater"]) for name in ("site", "subject", "rater")}
    expected = _error_of_a_sum(pd.concat([table, rows]), terms, fit.varcorr().set_index("grp").vcov, len(table))
    assert fit.calibrate(rows).coef_se(fresh[-1]).loc[100].item() == pytest.approx(expected, rel=0.03)


@pytest.mark.parametrize(("days", "message"), [([1, 1], "'Days' repeats"), ([1, 1.5], "whole units of 'Days'")])
def test_times_that_serial_correlation_cannot_take_are_named(sleep, days, message):
    table = sleep.assign(Reaction=sleep.Reaction + 100 * (-1) ** sleep.Days)
    fit = mlsr.rism("Reaction ~ Days + (1 | Subject)", table, serial="Days")
    with pytest.raises(mlsr.DataError, match=message):
        fit.calibrate({"Subject": "new", "Days": days, "Reaction": 300})


def test_groups_calibrated_together_are_as_if_alone(trial_fit, trial):
    fit, rows = trial_fit("crossed"), trial.assign(subject=trial.subject + 100)
    together, alone = fit.calibrate(rows), fit.calibrate(rows[rows.subject == 103])
    assert_allclose(together.coef("subject").loc[103], alone.coef("subject").loc[103])
    assert_allclose(together.coef_se("subject").loc[103], alone.coef_se("subject").loc[103])
