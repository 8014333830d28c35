"""Estimates, errors and tables, against R (reference/inference.R) and against closed forms."""

import json
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import mlsr
from mlsr.datasets import load


@pytest.fixture(scope="module")
def from_r():
    return json.loads((Path(__file__).parent / "reference" / "inference.json").read_text())


def test_corrected_errors_are_those_of_reml_in_balanced_designs(linear, pastes, sleep, from_r):
    intercepts = mlsr.rism("Reaction ~ Days | Subject", sleep, slopes=False)
    for fit, name in [(linear, "slopes"), (intercepts, "intercepts"), (pastes, "pastes")]:
        assert_allclose(fit.bse, from_r[name]["reml"], rtol=1e-3)
        assert_allclose(np.sqrt(np.diag(fit.cov_params(corrected=False))), from_r[name]["ml"], rtol=1e-3)
    assert list(linear.tidy("fixed").df) == pytest.approx([17, 17], rel=1e-3)
    assert intercepts.tidy("fixed").df[1] == pytest.approx(180 - 18 - 1, abs=2)
    assert list(pastes.tidy("fixed").df) == pytest.approx([9], rel=1e-3)


def test_random_effects_and_criteria_match_lme4(linear, pastes, from_r):
    assert_allclose(linear.ranef(), from_r["sleep"]["ranef"], atol=0.02)
    assert_allclose(linear.varcorr().sdcor, from_r["sleep"]["sdcor"], rtol=5e-3)
    assert_allclose([linear.llf, linear.aic, linear.bic], from_r["sleep"]["criteria"], atol=0.01)
    restricted = mlsr.rism(linear.formula, load("sleepstudy"), reml=True)
    assert_allclose(restricted.augment()[".hat"][:10], from_r["sleep"]["hat"], rtol=2e-3)
    by_level = pastes.ranef()
    assert list(by_level) == ["batch", "cask"]
    assert_allclose(by_level["batch"].Intercept, from_r["pastes"]["batch"], atol=5e-3)
    total = by_level["cask"].add(by_level["batch"], level="batch") + pastes.fixef()
    assert_allclose(total, pastes.coef())


def test_binomial_residuals_match_lme4(herds, from_r):
    assert_allclose(herds.resid_pearson[:8], from_r["cbpp"]["pearson"], atol=0.01)
    assert_allclose(herds.resid_deviance[:8], from_r["cbpp"]["deviance"], atol=0.01)


def test_a_single_level_matches_lm_and_nls(sleep, from_r):
    fit, days = mlsr.nlme("Reaction ~ a + b*Days", sleep), {"Days": [0, 4.5, 12]}
    assert_allclose(np.transpose([fit.params, fit.bse, fit.tvalues, fit.pvalues]), from_r["line"]["table"], rtol=1e-5)
    assert_allclose(fit.predict(days, interval="confidence"), from_r["line"]["confidence"], rtol=1e-6)
    assert_allclose(fit.predict(days, interval="prediction", alpha=0.1), from_r["line"]["prediction"], rtol=1e-6)
    growth = mlsr.nlme("circumference ~ A/(1 + exp((m - age)/s))", load("Orange"))
    assert_allclose(growth.bse, from_r["growth"], rtol=1e-3)


def test_cooks_distance_matches_lm(sleep, from_r):
    fit = mlsr.nlme("Reaction ~ a + b*Days", sleep)
    assert_allclose(fit.augment()[".cooksd"][:5], from_r["line"]["cook"], rtol=1e-5)


def test_unpooled_errors_are_each_groups_own_regression(sleep):
    fit = mlsr.msr("Reaction ~ sr(Days) | Subject", sleep, method="paper", operators=["+", "*"], max_size=5)
    rows = sleep[sleep.Subject == sleep.Subject.iloc[0]]
    own = stats.linregress(rows.Days, rows.Reaction)
    label = rows.Subject.iloc[0]
    assert_allclose(sorted(fit.coef_se().loc[label]), [own.stderr, own.intercept_stderr], rtol=1e-6)
    lower, upper = fit.coef_int()
    assert_allclose((upper - lower).loc[label], 2 * stats.t.ppf(0.975, 8) * fit.coef_se().loc[label])


def test_a_group_level_predictor_has_the_groups_degrees_of_freedom(sleep):
    table = sleep.assign(z=sleep.groupby("Subject", observed=True).ngroup() % 5)
    fit = mlsr.rism("Reaction ~ Days + z | Subject", table, slopes=False)
    df = fit.tidy("fixed").set_index("term").df
    assert df["b_z"] == 16
    assert df["b_Days"] > 150


def test_intervals_do_not_depend_on_the_predictors_origin(sleep):
    years = sleep.assign(Days=sleep.Days + 2000)
    bands = [
        mlsr.rism("Reaction ~ Days | Subject", table, slopes=False).predict(table, interval="confidence")
        for table in (sleep, years)
    ]
    assert_allclose(*bands, rtol=1e-4)


def test_every_accessor_agrees_with_the_others(each):
    fit, table = each
    fixed = fit.tidy("fixed").set_index("term")
    assert list(fixed.index) == list(fit.params.index)
    assert list(fit.coef().columns) == list(fit.parameters)
    assert_allclose(fit.bse**2, np.diag(fit.cov_params()))
    margin = stats.t.ppf(0.975, fixed.df) * fit.bse
    logged = fixed.index.isin([fit.parameters[k] for k in fit.estimate.lognormal])
    upper = np.where(logged, fit.params * np.exp(margin / fit.params), fit.params + margin)
    assert_allclose(fit.conf_int().upper, upper, rtol=1e-4)
    assert_allclose(fit.pvalues, 2 * stats.t.sf(abs(fit.params / fit.bse), fixed.df))
    assert (fit.coef_se() > 0).all(axis=None)
    assert fit.glance().loc[0, ["nobs", "logLik", "AIC"]].tolist() == [len(table), fit.llf, fit.aic]
    added = [".fitted", ".resid", ".fixed", ".mu"]
    exact = table.side == 0 if fit.model.noise.censored else table.index
    assert_allclose(fit.augment(table).loc[exact, added], fit.augment().loc[exact, added], atol=1e-9)
    assert list(fit.augment(table).columns) == [*table.columns, *added]


def test_tidy_has_brooms_terms(linear, pastes):
    terms = ["Intercept", "b_Days", "sd__Intercept", "sd__b_Days", "cor__Intercept.b_Days", "sd__Observation"]
    assert list(linear.tidy().term) == terms
    values = pastes.tidy(["ran_vals", "ran_coefs"])
    assert values.groupby(["effect", "group"]).size().tolist() == [10, 30, 10, 30]
    assert values.query("group == 'cask'").level.iloc[0] == ("A", "a")
    with pytest.raises(mlsr.MlsrError, match="effects must be one of"):
        linear.tidy("random")


def test_changing_a_returned_table_leaves_the_fit_alone(sleep):
    fit = mlsr.rism("Reaction ~ Days | Subject", sleep)
    before = str(fit.summary())
    for table in (fit.coef(), fit.fixef(), fit.cov_params(), fit.cov_params(corrected=False)):
        table.iloc[:] = 0.0
    assert str(fit.summary()) == before


def test_slopes_of_a_line_are_its_coefficients(linear):
    assert_allclose(linear.slopes().loc["Days"], linear.tidy("fixed").loc[1, "estimate":].astype(float), rtol=1e-5)
    by_group = linear.slopes(by_group=True).xs("Days", level="term")
    assert_allclose(by_group.estimate, linear.coef().b_Days)
    assert_allclose(by_group["std.error"], linear.coef_se().b_Days, rtol=1e-5)


def test_slopes_of_a_curve_follow_the_delta_method(orange):
    age = orange.expression.free_symbols - {s for s in orange.expression.free_symbols if s.name in orange.parameters}
    slope, point = orange.expression.diff(*age), {**orange.fixef(), "age": 500}
    gradient = np.array([float(slope.diff(name).subs(point)) for name in orange.parameters])
    found = orange.slopes({"age": [500]}).loc["age"]
    assert found.estimate == pytest.approx(float(slope.subs(point)))
    assert found["std.error"] == pytest.approx(np.sqrt(gradient @ orange.cov_params() @ gradient), rel=1e-5)


def test_slopes_follow_the_link_and_treat_categories_as_contrasts(melanoma, searched):
    rate = melanoma.fixef().b_uvb
    assert melanoma.slopes(scale="link").estimate.to_dict() == {"uvb": pytest.approx(rate)}
    assert melanoma.slopes().estimate["uvb"] == pytest.approx(rate * melanoma.predict(population=True).mean())
    means = [
        searched.predict(load("CO2").assign(Type=kind), population=True).mean() for kind in ("Quebec", "Mississippi")
    ]
    assert abs(searched.slopes().filter(like="Type", axis=0).estimate.item()) == pytest.approx(means[0] - means[1])


@pytest.mark.parametrize(
    "terms",
    [
        "log(conc) + Type",
        "conc + I(conc**2)",
        "Type*scale(conc)",
        "Type:sqrt(conc) + offset(log10(conc))",
        "I(abs(sin(conc/300))/log1p(conc) - exp(-conc/100)*cos(conc/50)) + I(log2(conc)**(conc/1000))",
        "cube_root(conc)",
    ],
)
def test_slopes_are_in_the_tables_own_columns(terms):
    table = load("CO2")
    fit = mlsr.rism(f"uptake ~ {terms} | Plant", table, slopes=False, context={"cube_root": np.cbrt})

    def mean(**changes):
        return fit.predict(table.assign(**changes), population=True).mean()

    expected = {"conc": (mean(conc=table.conc + 1e-3) - mean(conc=table.conc - 1e-3)) / 2e-3}
    if "Type" in terms:
        expected["Type[T.Quebec]"] = mean(Type="Quebec") - mean(Type="Mississippi")
    for found in (fit.slopes(), fit.slopes(table)):
        assert found.estimate.to_dict() == pytest.approx(expected, rel=1e-5)


def test_slopes_of_transforms_survive_saving_and_a_threshold_is_a_contrast(sleep, tmp_path):
    fit = mlsr.rism("Reaction ~ scale(Days) + I(Days > 2) | Subject", sleep, slopes=False)
    assert_allclose(fit.slopes().estimate, fit.fixef().iloc[1:] / [sleep.Days.std(), 1])
    assert_allclose(fit.slopes()["std.error"], fit.bse.iloc[1:] / [sleep.Days.std(), 1], rtol=1e-5)
    fit.save(tmp_path / "fit.json", rows=True)
    assert mlsr.load(tmp_path / "fit.json").slopes().equals(fit.slopes())


def test_maketables_reads_a_fit(linear, orange):
    maketables = pytest.importorskip("maketables")
    text = maketables.ETable([linear, orange], model_stats=["N", "r2", "aic"]).df.to_string()
    assert all(part in text for part in ("251.405", "6.825", "Reaction", "circumference", "0.825", "1,763.94"))
    plugin = maketables.extractors.PluginExtractor()
    assert_allclose(plugin.coef_table(linear)[["b", "se", "p"]].T, [linear.params, linear.bse, linear.pvalues])
    assert plugin.depvar(linear) == "Reaction"
    assert [plugin.stat(linear, key) for key in plugin.default_stat_keys(linear)][:3] == [180, 18, linear.llf]


def test_errors_and_degrees_of_freedom_are_lmertests(sleep, from_r):
    uneven = sleep[(np.arange(180) % 7 > 0) & (sleep.Days < 4 + np.arange(180) // 10)]
    fit = mlsr.rism("Reaction ~ Days + (Days | Subject)", uneven, reml=True)
    columns = ["estimate", "std.error", "df", "statistic"]
    assert_allclose(fit.tidy("fixed")[columns], from_r["uneven"], rtol=2e-3)


def test_crossed_effects_and_predictions_match_lme4(from_r):
    table, expected = load("ScotsSec"), from_r["schools"]
    fit = mlsr.rism("attain ~ verbal + (1 | primary) + (1 | second)", table, reml=True)
    assert_allclose(fit.tidy("fixed")[["estimate", "std.error", "df", "statistic"]], expected["fixed"], rtol=5e-3)
    assert_allclose(fit.ranef("second").Intercept, expected["second"], atol=1e-3)
    assert_allclose(fit.coef("primary").Intercept[:8], expected["primary"], atol=1e-3)
    new = {"verbal": 5, "primary": [1, 1, 999, 999], "second": [2, 99, 2, 99]}
    assert_allclose(fit.predict(new, new_groups="population"), expected["new"], atol=1e-3)
    assert fit.coef().shape == (148 * 19, 2)
