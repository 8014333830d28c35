"""Crossed levels, log-normal parameters and each kind of noise, from the fit to its answers."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import linalg, stats

import mlsr


def test_errors_of_crossed_groups_are_those_of_hendersons_equations(trial):
    fit = mlsr.rism("rated ~ t + (1 | subject) + (1 | rater)", trial, reml=True)
    variances = fit.varcorr().set_index("grp").vcov

    def design(table):
        return np.c_[
            np.ones(len(table)),
            table.t,
            np.equal.outer(table.subject.to_numpy(), np.arange(12)),
            np.equal.outer(table.rater.to_numpy(), [f"r{k}" for k in range(6)]),
        ]

    prior = np.repeat([0, 1 / variances.subject, 1 / variances.rater], [2, 12, 6])
    covariance = np.linalg.inv(design(trial).T @ design(trial) / variances.Residual + np.diag(prior))
    new = pd.DataFrame({"t": 3.0, "subject": [4, 4, 99, 99], "rater": ["r1", "new", "r1", "new"]})
    expected = np.diag(design(new) @ covariance @ design(new).T)
    expected = expected + variances.subject * (new.subject == 99) + variances.rater * (new.rater == "new")
    # So close to the centre, every t quantile is within a few percent of the normal one.
    band = fit.predict(new, new_groups="population", interval="confidence", alpha=0.99)
    ratios = (band.upper - band["fit"]) / stats.norm.ppf(0.505) / np.sqrt(expected)
    assert ratios.between(1, 1.06).all()
    # Crossed groups' errors are tied only through their levels' means, so sums of them are approximate.
    hat = np.diag(design(trial) @ covariance @ design(trial).T) / variances.Residual
    assert_allclose(fit.augment()[".hat"], hat, rtol=0.25)
    for level, place in ("subject", 2), ("rater", 14):
        own = covariance[0, 0] + 2 * covariance[0, place:] + np.diag(covariance)[place:]
        found = fit.coef_se(level).Intercept
        assert_allclose(found**2, own[: len(found)], rtol=1e-4)


def test_each_crossed_level_shows_what_varies_there(trial_fit):
    fit = trial_fit("crossed")
    effects = fit.ranef()
    assert {name: list(own) for name, own in effects.items()} == {
        "rater": ["Intercept"],
        "subject": ["Intercept", "b_t"],
    }
    assert_allclose(fit.coef("rater").Intercept, fit.fixef().Intercept + effects["rater"].Intercept)
    assert_allclose(fit.coef().loc["r1", 4], fit.coef("subject").loc[4] + fit.coef("rater").loc["r1"] - fit.fixef())
    assert fit.varcorr().grp.tolist() == ["rater", "subject", "subject", "subject", "Residual"]
    assert_allclose(fit.slopes(by_group=True).estimate, fit.coef("subject").b_t)
    assert {"rater", "subject"} <= set(fit.augment())


def test_too_many_combinations_need_a_level(trial_fit, monkeypatch):
    monkeypatch.setattr("mlsr.inference.groups.MAX_COMBINATIONS", 50)
    with pytest.raises(mlsr.MlsrError, match=r"72 combinations.*level='subject'"):
        trial_fit("crossed").coef()


def test_crossed_levels_that_share_a_column_combine_where_they_agree(trial, at_coef):
    fit = mlsr.rism("rated ~ t + (1 | arm:subject) + (1 | arm:rater)", trial)
    assert len(fit.coef()) == 12 * 6
    assert_allclose(at_coef(fit, trial), fit.predict())


def test_simulation_draws_every_crossed_level(trial):
    fit = mlsr.rism("rated ~ t + (1 | subject) + (1 | rater)", trial)
    subjects, raters = (np.equal.outer(*[trial[name].to_numpy()] * 2) for name in ("subject", "rater"))
    found, variances = np.cov(fit.simulate(1500)), fit.varcorr().set_index("grp").vcov
    assert found[subjects & ~raters].mean() == pytest.approx(variances.subject, rel=0.08)
    assert found[raters & ~subjects].mean() == pytest.approx(variances.rater, rel=0.08)


def test_a_slope_without_a_fixed_effect_is_in_coef_and_in_no_test(trial_fit):
    fit = trial_fit("restricted")
    assert list(fit.fixef().index) == list(fit.cov_params()) == ["Intercept", "b_arm_B"]
    assert fit.coef().b_t.equals(fit.ranef().b_t)
    assert fit.varcorr().var2.isna().all()
    assert fit.df_resid == 118


def test_a_lognormal_parameter_is_its_logarithm_in_other_units(trial_fit, trial):
    fit = trial_fit("lognormal")
    twin = mlsr.nlme("level ~ A*exp(-exp(k)*t) | subject", trial, variance="proportional")
    assert_allclose(fit.conf_int().loc["k"], np.exp(twin.conf_int().loc["k"]), rtol=2e-3)
    assert fit.bse.k == pytest.approx(fit.fixef().k * twin.bse.k, rel=2e-3)
    assert_allclose(fit.coef_int()[0].k, np.exp(twin.coef_int()[0].k), rtol=2e-3)
    assert_allclose(fit.ranef()["log(k)"], twin.ranef().k, atol=2e-3)
    assert fit.varcorr().var1[1] == "log(k)"
    assert_allclose(fit.slopes()["std.error"], twin.slopes()["std.error"], rtol=5e-3)


def test_limits_for_a_new_patient_are_positive_and_those_of_simulated_ones(trial_fit, trial):
    fit = trial_fit("lognormal")
    band = fit.predict(population=True, interval="prediction")
    assert (band.lower > 0).all()
    draws = fit.simulate(500)
    for beyond in draws.lt(band.lower, axis=0), draws.gt(band.upper, axis=0):
        assert beyond.mean(axis=1).groupby(trial.t).mean().between(0.002, 0.03).all()


def test_effects_are_named_for_their_parameter(trial):
    fit = mlsr.nlme("level ~ A*exp(-k*t) | subject", trial, effects={"k": "arm", "A": "arm"}, lognormal=["k"])
    assert set(fit.parameters) == {"A", "k", "A_arm_B", "k_arm_B"}
    assert fit.fixef().A_arm_B == pytest.approx(4, abs=2)
    assert abs(fit.fixef().k_arm_B) < 0.6


def test_serial_residuals_are_whitened_by_the_cholesky_factor(trial):
    table = trial.sample(frac=1, random_state=0)
    fit = mlsr.rism("drift ~ t + (1 | subject)", table, serial="t")
    correlation = fit.noise_params.rho ** np.abs(np.subtract.outer(*[trial.t[:10].to_numpy()] * 2))
    pearson = fit.resid_pearson.sort_index().to_numpy().reshape(12, 10)
    expected = linalg.solve_triangular(np.linalg.cholesky(correlation), pearson.T, lower=True).T
    assert_allclose(fit.residuals("normalized").sort_index(), expected.ravel(), atol=1e-9)
    assert_allclose(fit.facts.quantiles[[0, -1]], [expected.min(), expected.max()])
    noise = fit.simulate(500, conditional=True).sub(fit.fittedvalues, axis=0).sort_index().to_numpy() / fit.sigma
    assert_allclose(np.cov(np.hstack(noise.reshape(12, 10, -1))), correlation, atol=0.06)


def test_extra_zeros_lower_the_prediction(trial_fit):
    fit = trial_fit("inflated")
    share = fit.noise_params.zero_share
    assert_allclose(fit.predict(), (1 - share) * np.exp(fit.predict(scale="link")))
    assert (fit.predict(interval="prediction").lower == 0).all()
    assert fit.simulate(100, conditional=True).mean(axis=None) == pytest.approx(fit.fittedvalues.mean(), rel=0.03)


def test_a_censored_rows_residual_is_the_median_beyond_its_bound(trial_fit, trial):
    fit = trial_fit("censored")
    bound = (trial.bounded - fit.fittedvalues) / fit.sigma
    below, above = stats.truncnorm.median(-np.inf, bound), stats.truncnorm.median(bound, np.inf)
    assert_allclose(fit.resid_pearson, np.choose(trial.side + 1, [below, bound, above]), atol=1e-7)
    assert fit.augment(trial)[".resid"].isna().tolist() == (trial.side != 0).tolist()


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("lognormal", {"proportion": 0.1}),
        ("combined", {"sigma": 0.2, "proportion": 0.08}),
        ("serial", {"sigma": 0.4, "rho": 0.5}),
        ("gamma", {"shape": 8}),
        ("inflated", {"zero_share": 0.3}),
    ],
)
def test_noise_parameters_are_near_those_that_made_the_data(trial_fit, name, expected):
    assert trial_fit(name).noise_params.to_dict() == pytest.approx(expected, rel=0.45)


def test_students_parameters_are_those_that_scipy_fits():
    y = np.random.default_rng(0).standard_t(3, 200)
    df, _, scale = stats.t.fit(y)
    found = mlsr.rism("y ~ 1", {"y": y}, family="student").noise_params
    assert found.to_dict() == pytest.approx({"sigma": scale, "degrees_of_freedom": df}, rel=0.01)


def test_each_group_has_its_own_sigma_under_a_variance_by_group(trial):
    fit = mlsr.rism("wild ~ t | subject", trial, variance="group")
    assert fit.noise_params["sigma[4]"] == pytest.approx((fit.resid / fit.resid_pearson)[40])


def test_a_tiny_groups_error_is_not_kept(trial):
    table = trial.groupby("subject").head(10).query("subject > 2 or t <= subject / 2")
    facts = mlsr.rism("rated ~ t + (1 | subject)", table).facts
    assert facts.group_sizes[:3].tolist() == [1, 2, 3]
    assert np.isnan(facts.group_rmse).tolist() == np.isnan(facts.group_r_squared).tolist() == [True] * 2 + [False] * 10


def test_a_factor_of_hundreds_of_levels_is_named_predicted_and_summarised():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"f": [f"L{k}" for k in np.arange(1500) % 300], "g": rng.integers(10, size=1500)})
    table["y"] = rng.normal(0, 3, 10)[table.g] + rng.normal(size=1500)
    fit = mlsr.rism("y ~ f + (1 | g)", table)
    assert set(fit.parameters) == {"Intercept", *(f"b_f_L{k}" for k in range(1, 300))}
    own = fit.fixef().reindex("b_f_" + table.f, fill_value=0).to_numpy()
    assert_allclose(fit.predict(table), own + fit.coef().Intercept[table.g].to_numpy())
    assert len(fit.summary(max_groups=None)["Fixed effects"].rows) == 300
    assert fit.mlicc > 0.5
