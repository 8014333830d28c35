"""The statsmodels result is the same model as the linear fit, at the same optimum."""

import pickle

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from statsmodels.regression.mixed_linear_model import MixedLM, MixedLMResultsWrapper

import mlsr

SLEEP = mlsr.datasets.load("sleepstudy")


def assert_same_model(fit, table):
    result = fit.statsmodels
    assert type(result) is MixedLMResultsWrapper
    assert result.reml == fit.estimate.reml
    assert result.llf == pytest.approx(fit.llf, abs=1e-3)
    assert result.resid.index.equals(fit.resid.index)
    assert result.resid.to_numpy() == pytest.approx(fit.resid.to_numpy(), abs=1e-3 * fit.sigma)
    assert result.predict(table).to_numpy() == pytest.approx(fit.predict(table, population=True), abs=1e-3 * fit.sigma)
    # statsmodels puts factors first.
    assert np.sort(result.fe_params) == pytest.approx(np.sort(fit.fixef()), rel=1e-3, abs=1e-6)
    assert np.sort(result.bse_fe) == pytest.approx(np.sort(np.diag(fit.cov_params(corrected=False)) ** 0.5), rel=0.1)
    assert "Mixed Linear Model" in str(result.summary())


@pytest.mark.parametrize(("factor", "shift"), [(1, 0), (1000, 0), (1, 2000), (1e-6, 0), (1e6, 0)])
@pytest.mark.parametrize(
    ("name", "y", "x", "group", "lme4"),
    [("sleepstudy", "Reaction", "Days", "Subject", -875.970), ("ScotsSec", "attain", "verbal", "primary", -7421.697)],
)
def test_the_likelihood_is_that_of_lme4_in_any_units(name, y, x, group, lme4, factor, shift):
    data = mlsr.datasets.load(name)
    data[x] = data[x] * factor + shift
    fit = mlsr.rism(f"{y} ~ {x} | {group}", data)
    assert fit.statsmodels.llf == pytest.approx(lme4, abs=0.02)
    assert_same_model(fit, data)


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
    table = pd.DataFrame({"y": years + np.tile(noise, 8) + spread * group, "x": years, "g": group})
    fit = mlsr.rism("y ~ x | g", table)
    assert fit.singular
    assert_same_model(fit, table)


@pytest.mark.parametrize(
    ("formula", "name", "slopes"),
    [
        ("strength ~ 1 | batch/cask", "Pastes", True),
        ("strength ~ 1 | batch:cask", "Pastes", True),
        ("deaths ~ uvb | nation/region", "Mmmec", False),
        ("uptake ~ Type + log(conc) | Plant", "CO2", False),
        ("uptake ~ Treatment + sr(conc + Type) | Plant", "CO2", True),
        ("uptake ~ Type*Treatment*log(conc) + (1 | Plant)", "CO2", True),
        ("uptake ~ 0 + Type + Type:poly(conc, 2) + I(conc > 300) + (1 | Plant)", "CO2", True),
        ("log(uptake) ~ scale(conc) + (1 | Plant) + (1 | conc)", "CO2", True),
        ("Reaction ~ Days + (Days || Subject)", "sleepstudy", True),
        ("Reaction ~ 1 + (0 + Days | Subject)", "sleepstudy", True),
        ("deaths ~ uvb + (uvb | nation) + (1 | region)", "Mmmec", True),
        ("deaths ~ uvb + (1 | nation) + (uvb || region)", "Mmmec", True),
        ("attain ~ verbal + (sex | second)", "ScotsSec", True),
        ("attain ~ verbal*sex + (1 | primary) + (1 | second)", "ScotsSec", True),
    ],
)
def test_other_designs(formula, name, slopes):
    table = mlsr.datasets.load(name).sample(frac=1, random_state=0)
    assert_same_model(mlsr.rism(formula, table, slopes=slopes), table)


def test_reml_is_that_of_lme4():
    fit = mlsr.rism("Reaction ~ Days + (Days | Subject)", SLEEP, reml=True)
    assert_same_model(fit, SLEEP)
    assert (fit.statsmodels.llf, fit.statsmodels.bse_fe["Days"]) == pytest.approx((-871.814, 1.546), abs=1e-3)


@pytest.mark.parametrize(
    "name", ["days awake", 'it\'s "x" \\', "1/0", "print('run')", "class", "I", "C", "Intercept", "é"]
)
def test_awkward_names_are_never_run(name, capsys):
    table = SLEEP.rename(columns={"Days": name, "Reaction": "time (ms)", "Subject": "who?"})
    table["a b"] = np.where(SLEEP.index % 3, "') + print('run') + ('", "x\ny")
    assert_same_model(mlsr.rism(f"`time (ms)` ~ `{name}`*`a b` + (`{name}` || `who?`)", table), table)
    assert not capsys.readouterr().out


def test_a_pickled_fit_makes_its_result_again(linear):
    llf, content = linear.statsmodels.llf, pickle.dumps(linear)
    assert b"statsmodels" not in content
    assert pickle.loads(content).statsmodels.llf == llf


def test_an_unseen_category_is_not_the_reference():
    table = mlsr.datasets.load("CO2")
    new = table[:2].assign(Type=["Quebec", "Texas"])
    with pytest.raises(Exception, match="Texas"):
        mlsr.rism("uptake ~ Type + (1 | Plant)", table).statsmodels.predict(new)
    assert mlsr.rism("uptake ~ Type:conc + (1 | Plant)", table).statsmodels.predict(new).isna().tolist() == [0, 1]


def test_an_offset_a_repeated_index_and_a_computed_column():
    table = SLEEP.set_axis(SLEEP.index % 7).assign(base=np.arange(180) / 10)
    fit = mlsr.rism("Reaction ~ within(Days, Subject) + offset(base) + (Days || Subject)", table)
    assert fit.statsmodels.resid.droplevel(1).index.equals(table.index)
    assert fit.statsmodels.resid.to_numpy() == pytest.approx(fit.resid.to_numpy(), abs=0.01)


def test_a_worse_point_is_refused(monkeypatch):
    fit, run = mlsr.rism("attain ~ verbal | primary", mlsr.datasets.load("ScotsSec")), MixedLM.fit
    monkeypatch.setattr(MixedLM, "fit", lambda model, start, **options: run(model, None, **options))
    with pytest.raises(mlsr.MlsrError, match="does not reproduce"):
        _ = fit.statsmodels


@pytest.mark.parametrize(
    ("name", "reason"),
    [("crossed", "crossed"), ("serial", "serial"), ("censored", "censoring"), ("student", "student")],
)
def test_the_newer_models_are_refused(trial_fit, name, reason):
    with pytest.raises(mlsr.MlsrError, match=reason):
        _ = trial_fit(name).statsmodels


def test_too_many_crossed_groups_are_refused(trial, monkeypatch):
    monkeypatch.setattr("mlsr.diagnostics.mixedlm.MAX_COLUMNS", 17)
    with pytest.raises(mlsr.MlsrError, match="too large"):
        _ = mlsr.rism("rated ~ t + (1 | subject) + (1 | rater)", trial).statsmodels


@pytest.mark.parametrize(
    ("formula", "options", "reason"),
    [
        ("deaths ~ uvb | nation", {"weights": "expected"}, "no weights"),
        ("deaths ~ uvb | nation", {"family": "poisson"}, "Gaussian"),
        ("deaths ~ uvb | nation", {"variance": "group"}, "one residual variance"),
        ("deaths ~ uvb | nation/region", {}, "inner level"),
        ("deaths ~ uvb", {}, "needs a level"),
    ],
)
def test_what_mixedlm_cannot_express_is_refused(formula, options, reason):
    fit = mlsr.rism(formula, mlsr.datasets.load("Mmmec"), **options)
    with pytest.raises(mlsr.MlsrError, match=reason):
        _ = fit.statsmodels
