"""The statsmodels result is the same model as the linear fit, at the same optimum."""

import pickle

import numpy as np
import pytest
import statsmodels.formula.api as smf

import mlsr

SLEEP = mlsr.datasets.load("sleepstudy")


def assert_same_model(fit):
    result = fit.statsmodels
    assert result.llf == pytest.approx(fit.llf, abs=1e-3)
    assert result.aic == pytest.approx(fit.aic, abs=2e-3)
    assert result.fe_params.to_numpy() == pytest.approx(fit.fixef().to_numpy(), rel=1e-3)
    assert result.fittedvalues.to_numpy() == pytest.approx(fit.fittedvalues.to_numpy(), abs=1e-3 * fit.sigma)
    assert result.bse_fe.to_numpy() == pytest.approx(np.sqrt(np.diag(fit.cov_params(corrected=False))), rel=0.1)
    assert "Mixed Linear Model" in str(result.summary())


@pytest.mark.parametrize(("factor", "shift"), [(1, 0), (1000, 0), (1, 2000), (1e-6, 0)])
@pytest.mark.parametrize(
    ("name", "y", "x", "group", "lme4"),
    [("sleepstudy", "Reaction", "Days", "Subject", -875.970), ("ScotsSec", "attain", "verbal", "primary", -7421.697)],
)
def test_the_likelihood_is_that_of_lme4_in_any_units(name, y, x, group, lme4, factor, shift):
    data = mlsr.datasets.load(name)
    fit = mlsr.rism(f"{y} ~ {x} | {group}", data.assign(**{x: data[x] * factor + shift}))
    assert fit.statsmodels.llf == pytest.approx(lme4, abs=0.02)
    assert_same_model(fit)


def test_it_equals_a_plain_fit_where_that_converges():
    ours = pickle.loads(pickle.dumps(mlsr.rism("Reaction ~ Days | Subject", SLEEP).statsmodels))
    plain = smf.mixedlm("Reaction ~ Days", SLEEP, groups="Subject", re_formula="Days").fit(reml=False, method="powell")
    for name in "params", "bse", "cov_re":
        assert np.asarray(getattr(ours, name)) == pytest.approx(np.asarray(getattr(plain, name)), rel=5e-3)
    for name in "random_effects", "random_effects_cov":
        assert getattr(ours, name)[308].to_numpy() == pytest.approx(getattr(plain, name)[308].to_numpy(), rel=5e-3)


@pytest.mark.parametrize("spread", [0, 3])
def test_singular_fits_in_awkward_units(spread):
    rng = np.random.default_rng(0)
    noise, years, group = rng.normal(size=10), np.tile(np.arange(2000, 2010), 8), np.repeat(np.arange(8), 10)
    fit = mlsr.rism("y ~ x | g", {"y": years + np.tile(noise, 8) + spread * group, "x": years, "g": group})
    assert fit.singular
    assert_same_model(fit)


@pytest.mark.parametrize(
    ("formula", "name", "slopes"),
    [
        ("strength ~ 1 | batch/cask", "Pastes", True),
        ("strength ~ 1 | batch:cask", "Pastes", True),
        ("deaths ~ uvb | nation/region", "Mmmec", False),
        ("uptake ~ Type + log(conc) | Plant", "CO2", False),
        ("uptake ~ Treatment + sr(conc + Type) | Plant", "CO2", True),
    ],
)
def test_other_designs(formula, name, slopes):
    assert_same_model(mlsr.rism(formula, mlsr.datasets.load(name), slopes=slopes))


@pytest.mark.parametrize(
    ("formula", "options", "reason"),
    [
        ("deaths ~ uvb | nation", {"weights": "expected"}, "no weights"),
        ("deaths ~ uvb | nation", {"family": "poisson"}, "Gaussian"),
        ("deaths ~ uvb | nation/region", {}, "inner level"),
        ("deaths ~ uvb", {}, "needs a level"),
    ],
)
def test_what_mixedlm_cannot_express_is_refused(formula, options, reason):
    fit = mlsr.rism(formula, mlsr.datasets.load("Mmmec"), **options)
    with pytest.raises(mlsr.MlsrError, match=reason):
        _ = fit.statsmodels
