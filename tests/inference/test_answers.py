"""Answers against closed forms and slow twins, on every kind of fit, and their refusals."""

import warnings

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, optimize, stats

import mlsr
from mlsr.datasets import load
from mlsr.inference import tukey
from mlsr.inference.forecast import Finalist

COLUMNS = ["estimate", "se", "df", "lower", "upper"]
DOSE = {"Dose": 4.5}


@pytest.fixture(scope="module")
def drug():
    formula = "conc ~ Dose*ka/(V*(ka - ke))*(exp(-ke*Time) - exp(-ka*Time)) | Subject"
    return mlsr.nlme(formula, load("Theoph"), lognormal=["ka", "ke", "V"], varying=["ka", "V"])


@pytest.fixture(scope="module")
def doses():
    rng, subject = np.random.default_rng(5), np.repeat(np.arange(18), 6)
    table = pd.DataFrame(
        {"g": subject, "f": np.array(list("ABC"))[subject % 3], "x": np.tile([0.5, 1, 2, 4, 8, 16], 18)}
    )
    top = 10 + 2.0 * (table.f == "B") + rng.normal(size=18)[subject]
    return table.assign(y=top * table.x / (3 + table.x) + rng.normal(0, 0.4, 108), B=1.0 * (table.f == "B"))


@pytest.fixture(scope="module")
def emax(doses):
    return mlsr.nlme("y ~ a*x/(b + x) | g", doses, varying="a")


@pytest.fixture(scope="module")
def arms(doses):
    return mlsr.nlme("y ~ a*x/(b + x) | g", doses, varying="a", effects={"a": "f", "b": "f"}, lognormal="b")


def wald(fit, names):
    value = fit.params[names]
    return value @ np.linalg.solve(fit.cov_params().loc[names, names], value) / len(names)


# Every kind of fit


def test_every_fit_answers_consistently_with_its_predictions(each):
    fit, table = each
    assert 0 <= fit.variance_explained().marginal_r2 <= fit.variance_explained().conditional_r2 < 1
    assert fit.shrinkage().shrinkage.between(0, 1).all()
    limits = fit.varcorr(conf_int=True).dropna(subset="sdcor")
    assert ((limits.lower <= limits.sdcor + 1e-3) & (limits.sdcor <= limits.upper + 1e-3)).all()
    derived = fit.derive(list(fit.params.index))
    assert_allclose(
        derived[["estimate", "se", "lower", "upper"]], pd.concat([fit.params, fit.bse, fit.conf_int()], axis=1)
    )
    tests = fit.anova()
    assert tests.p_value.between(0, 1).all()
    if not (numbers := [name for name in fit.overview.means if name in tests.index]):
        return
    name, row = numbers[0], table.iloc[0]
    at = {other: row[other] for other in fit.model.encoder.inputs() if other != name}
    places = np.linspace(*table[name].quantile([0.2, 0.8]), 41)
    curve = fit.predict({**at, name: places}, population=True)
    assert_allclose(fit.means(name, at={**at, name: places}).estimate, curve)
    assert_allclose(fit.contrasts(name, at={**at, name: places[[0, -1]]}).estimate, curve.iloc[0] - curve.iloc[-1])
    area = fit.area(name, places[0], places[-1], at=at).iloc[0]
    assert area.estimate == pytest.approx(integrate.simpson(curve, x=places), rel=1e-5)
    assert area.lower < area.estimate < area.upper
    place = fit.solve(name, curve[20], at=at).iloc[0]
    assert place.lower < place.estimate == pytest.approx(places[20])
    assert fit.peak(name, at=at, within=places[[0, -1]]).estimate["height"] == pytest.approx(curve.max())


def test_a_saved_fit_gives_the_same_answers(arms, tmp_path):
    arms.save(tmp_path / "fit.json")
    loaded, at = mlsr.load(tmp_path / "fit.json"), {"f": ["A", "C"]}
    for ask in (
        lambda fit: fit.anova(),
        lambda fit: fit.contrasts("f"),
        lambda fit: fit.derive("a/b", at=at, by_group=True),
        lambda fit: fit.solve("x", 5, at=at),
        lambda fit: fit.area("x", 0, 16, at=at),
        lambda fit: fit.peak("x", at=at, within=(0, 16)),
        lambda fit: fit.variance_explained(),
        lambda fit: fit.shrinkage(),
    ):
        assert ask(loaded).equals(ask(arms))


# Terms


def test_a_term_covers_its_coefficients_in_every_parameter(arms):
    test = arms.anova().loc["f"]
    assert (test.df, test.statistic) == (4, pytest.approx(wald(arms, ["a_f_B", "a_f_C", "b_f_B", "b_f_C"])))


@pytest.mark.parametrize(
    ("equation", "names"),
    [("(a + d*B)*x/(b + x)", ["d"]), ("a*exp(d*B)*x/(b + x)", ["d"]), ("(a + B*d)*x/(b*exp(-c*B) + x)", ["d", "c"])],
)
def test_an_indicator_is_tested_wherever_it_acts_in_the_curve(doses, equation, names):
    fit = mlsr.nlme(f"y ~ {equation} | g", doses, varying="a")
    assert fit.anova().loc["B", ["statistic", "df"]].tolist() == [pytest.approx(wald(fit, names)), len(names)]


def test_a_factor_inside_the_search_is_one_term(searched):
    table = searched.anova()
    assert set(table.index) == {"conc", "Type", "Treatment"}
    assert (table.p_value < 0.05).all()


def test_a_predictor_without_a_coefficient_is_tested_by_the_curves_rise(emax, doses):
    rise = emax.contrasts("x", at={"x": [0.5, 16]}).iloc[0]
    assert emax.anova().statistic["x"] == pytest.approx((rise.estimate / rise.se) ** 2)
    flat = doses.assign(y=10 + np.random.default_rng(1).normal(size=108))
    assert mlsr.nlme("y ~ a*x/(b + x)", flat).anova().p_value["x"] > 0.05


@pytest.mark.parametrize(("count", "df"), [(3, 1.0), (4, 7.5), (30, 400.0)])
def test_the_studentized_range_is_scipys(count, df):
    t = np.array([0.5, 2.0, 4.0])
    assert_allclose(tukey.p_values(t, count, np.full(3, df)), stats.studentized_range.sf(t * 2**0.5, count, df), 1e-4)
    critical = tukey.critical(0.05, count, df + np.arange(20) ** 2)[0]
    assert stats.studentized_range.sf(critical * 2**0.5, count, df) == pytest.approx(0.05, rel=1e-4)


# Functions of the parameters


def test_a_half_lifes_limits_follow_from_its_rates(drug, trial_fit):
    for fit, name in (drug, "ke"), (trial_fit("combined"), "k"):
        found = fit.derive(f"log(2)/{name}").iloc[0]
        assert_allclose(found[["upper", "lower"]], np.log(2) / fit.conf_int().loc[name])
        assert "p_value" not in found
    own = drug.derive("log(2)/ka", by_group=True)
    assert_allclose(
        own[["estimate", "upper", "lower"]].T, [np.log(2) / each.ka for each in (drug.coef(), *drug.coef_int())]
    )


def test_a_rate_that_may_be_zero_leaves_a_half_life_unbounded_and_positive(doses):
    fit = mlsr.nlme("y ~ a*exp(-k*x)", doses.assign(y=10 - 0.005 * doses.x + np.random.default_rng(1).normal(size=108)))
    assert fit.conf_int().lower["k"] < 0 < fit.params["k"]
    found = fit.derive(["log(2)/k", "1/k^2", "k^2"])
    assert found.lower.tolist() == pytest.approx([np.log(2) / (top := fit.conf_int().upper["k"]), top**-2, 0], abs=1e-9)
    assert found.upper.tolist() == pytest.approx([np.inf, np.inf, top**2])


def test_a_linear_function_has_the_contrasts_test(linear):
    expected = linear.contrasts("Days", at={"Days": [7, 0]})
    assert_allclose(linear.derive("b_Days*Days", at={"Days": 7}), expected, rtol=1e-6)


def test_a_parameter_takes_its_effects_from_at_or_from_its_group(arms, doses):
    assert_allclose(arms.derive("b", at={"f": "B"}), arms.derive("b*exp(b_f_B)"))
    coef, arm = arms.coef(), doses.groupby("g").f.first()
    own = coef.a + coef.a_f_B * (arm == "B") + coef.a_f_C * (arm == "C")
    assert_allclose(arms.derive("a", by_group=True).estimate, own)


@pytest.mark.parametrize("by_group", [False, True])
def test_area_and_peak_have_their_closed_forms(drug, by_group):
    options = {"at": None if by_group else DOSE, "by_group": by_group}
    exact = drug.derive({"place": "log(ka/ke)/(ka - ke)", "height": "Dose/V*(ka/ke)^(ke/(ke - ka))"}, **options)
    found = drug.peak("Time", **options)
    assert found.index.equals(exact.index)
    assert_allclose(found[COLUMNS[:3]], exact[COLUMNS[:3]], rtol=1e-3)
    assert_allclose(drug.area("Time", 0, np.inf, **options), drug.derive("Dose/(V*ke)", **options), rtol=1e-6)


def test_a_peak_at_a_corner_has_the_breakpoints_error(doses):
    table = doses.assign(y=10 - np.abs(doses.x - 5) + np.random.default_rng(2).normal(size=108))
    fit = mlsr.nlme("y ~ h - s*abs(x - m)", table)
    assert_allclose(fit.peak("x")[["estimate", "se"]], fit.derive(["m", "h"])[["estimate", "se"]], rtol=1e-3)


def test_a_decay_peaks_at_zero_and_a_rise_nowhere(trial_fit, emax, orange):
    decay = trial_fit("lognormal")
    found = decay.peak("t")
    assert found.loc["place", ["estimate", "se", "lower", "upper"]].tolist() == [0, 0, 0, 0]
    assert found.estimate["height"] == pytest.approx(decay.params["A"])
    for fit, name in (emax, "x"), (orange, "age"):
        with pytest.raises(mlsr.MlsrError, match="no peak"):
            fit.peak(name)


def test_a_lines_crossing_has_fiellers_limits(linear):
    found = linear.solve("Days", response=300).iloc[0]
    (a, b), cov, t = linear.params, linear.cov_params().to_numpy(), stats.t.isf(0.025, found.df)
    square = np.polymul([b, a - 300], [b, a - 300]) - t**2 * np.array([cov[1, 1], 2 * cov[0, 1], cov[0, 0]])
    assert_allclose(found[["lower", "upper"]], sorted(np.roots(square)), rtol=1e-4)
    assert_allclose(found[COLUMNS[:3]], linear.derive("(300 - Intercept)/b_Days").iloc[0][COLUMNS[:3]], rtol=1e-5)


def test_solve_says_when_a_response_is_reached_twice_or_never(drug, emax):
    with pytest.warns(mlsr.MlsrWarning, match="conc = 5 is reached twice"):
        both = drug.solve("Time", 5, at=DOSE)
    assert_allclose(drug.predict({**DOSE, "Time": both.estimate.to_numpy()}, population=True), [5, 5])
    assert_allclose(drug.solve("Time", 5, at=DOSE, within=(2, 24)), both.tail(1), rtol=1e-4)
    with pytest.warns(mlsr.MlsrWarning, match="twice or more, but outside the data too"):
        assert len(drug.solve("Time", 1, at=DOSE)) == 1
    with pytest.warns(mlsr.MlsrWarning, match="never reached in 8 of the 12 curves"):
        assert drug.solve("Time", 9, by_group=True, within=(3, 24)).estimate.isna().sum() == 8
    # The hyperbola's other branch does reach it, at a negative dose.
    with pytest.raises(mlsr.MlsrError, match="y = 20 is never reached"):
        emax.solve("x", 20)
    with pytest.warns(mlsr.MlsrWarning, match="outside the data"):
        assert emax.solve("x", 0.99 * emax.params["a"]).iloc[0][["estimate", "upper"]].tolist() == [
            pytest.approx(99 * emax.params["b"]),
            np.inf,
        ]


def test_a_pole_is_no_crossing_no_peak_and_has_no_area(doses):
    table = doses.assign(y=2 / (doses.x - 6) + np.random.default_rng(2).normal(0, 0.05, 108))
    fit = mlsr.nlme("y ~ a/(x - b)", table, start={"a": 2, "b": 6})
    for ask, message in (
        (lambda: fit.solve("x", 0), "never reached"),
        (lambda: fit.peak("x"), "no peak"),
        (lambda: fit.area("x", 1, 10), "infinite or undefined"),
        (lambda: fit.area("x", 7, np.inf), "infinite or undefined"),
    ):
        with pytest.raises(mlsr.MlsrError, match=message):
            ask()


def test_limits_allow_for_the_other_finalists(doses):
    first, other = (mlsr.nlme(f"y ~ {curve} | g", doses, varying="a") for curve in ("a*x/(b + x)", "a*(1 - exp(-x/b))"))
    alone = [fit.area("x", 16, 40).iloc[0] for fit in (first, other)]
    narrow = first.solve("x", 8.5).iloc[0]
    first.finalists = tuple(
        Finalist(weight, fit.model, fit.uncertainty) for weight, fit in ((0.7, first), (0.3, other))
    )

    def below(area):
        return np.dot(
            [0.7, 0.3], [stats.t.cdf(np.log(area / own.estimate) * own.estimate / own.se, own.df) for own in alone]
        )

    mixed = first.area("x", 16, 40).iloc[0]
    assert mixed[["estimate", "upper"]].tolist() == alone[0][["estimate", "upper"]].tolist()
    assert mixed.lower == pytest.approx(optimize.brentq(lambda area: below(area) - 0.025, 1, 1e3), rel=1e-3)
    assert mixed.se > alone[0].se
    assert first.solve("x", 8.5).upper.item() > narrow.upper
    # The other finalist levels off below this response.
    with pytest.warns(mlsr.MlsrWarning, match="outside the data"):
        assert first.solve("x", 9.5).upper.item() == np.inf


# Variances


def test_shrinkage_and_cv(drug):
    table, sd = drug.shrinkage().loc["Subject"], drug.varcorr().sdcor[:2].to_numpy()
    assert list(table.index) == ["log(ka)", "log(V)"]
    assert_allclose(table.cv_percent, 100 * stats.lognorm(sd).std() / stats.lognorm(sd).mean())
    rng, g = np.random.default_rng(0), np.repeat(np.arange(400), 2)
    fit = mlsr.rism("y ~ (1 | g)", {"g": g, "y": rng.normal(size=400)[g] + rng.normal(0, 2, 800)}, reml=True)
    between, within = fit.varcorr().vcov
    assert fit.shrinkage().shrinkage.item() == pytest.approx(1 - np.sqrt(between / (between + within / 2)), rel=1e-3)


def test_a_variance_at_zero_has_the_profiles_upper_limit(trial_fit, trial):
    fit, t = trial_fit("serial"), trial.t[:10].to_numpy()
    design, y = np.column_stack([np.ones(10), t]), trial.drift.to_numpy().reshape(12, 10)

    def deviance(free, sd):
        cov = sd**2 + free[0] ** 2 * abs(free[1]) ** abs(np.subtract.outer(t, t))
        whitened = np.linalg.solve(cov, design)
        residuals = y - design @ np.linalg.solve(design.T @ whitened, whitened.T @ y.mean(axis=0))
        return 12 * np.linalg.slogdet(2 * np.pi * cov)[1] + np.sum(residuals.T * np.linalg.solve(cov, residuals.T))

    lower, upper = fit.varcorr(conf_int=True).loc[0, ["lower", "upper"]]
    profiled = optimize.minimize(deviance, [0.4, 0.5], (upper,), "Nelder-Mead").fun
    assert (lower, profiled + 2 * fit.llf) == (0, pytest.approx(stats.chi2.isf(0.05, 1), abs=0.03))


def test_calibration_leaves_the_variances_limits_and_shrinkage(linear):
    other = linear.calibrate({"Subject": 1, "Days": [0, 5], "Reaction": [250, 300]})
    assert other.varcorr(conf_int=True).equals(linear.varcorr(conf_int=True))
    assert other.shrinkage().equals(linear.shrinkage())
    assert other.area("Days", 0, 9, by_group=True).index[-1] == 1


# Likelihood ratios


def test_a_variance_on_its_boundary_has_a_mixture_of_chi_squares(linear, sleep):
    fits = [mlsr.rism(f"Reaction ~ Days {terms}", sleep) for terms in ("", "+ (1 | Subject)", "+ (Days || Subject)")]
    table = mlsr.anova(*fits, full=linear).iloc[1:]
    assert table[["df", "n_bounded"]].to_numpy().tolist() == [[1, 1], [1, 1], [1, 0]]
    assert_allclose(table.p_value, stats.chi2.sf(table.statistic, 1) * [0.5, 0.5, 1])
    shuffled = mlsr.rism("Reaction ~ Days + (1 | Subject)", sleep.sample(frac=1, random_state=0, ignore_index=True))
    test = mlsr.anova(shuffled, linear).iloc[1]
    assert test.p_value == pytest.approx(stats.chi2.sf(test.statistic, [1, 2]).mean(), rel=1e-9, abs=0)


def test_curves_are_nested_by_what_they_can_be_and_not_by_their_names(emax, arms, doses, trial_fit, trial):
    hill = mlsr.nlme("y ~ top/(1 + (half/x)^n) | g", doses, varying="top")
    assert mlsr.anova(hill, emax).df.iloc[1] == 1
    assert mlsr.anova(emax, arms).iloc[1][["df", "n_bounded"]].tolist() == [4, 0]
    for name, response, bounded in ("serial", "drift", 1), ("student", "wild", 2):
        plain = mlsr.rism(f"{response} ~ t + (1 | subject)", trial)
        assert mlsr.anova(plain, trial_fit(name)).n_bounded.iloc[1] == bounded


@pytest.mark.parametrize(
    ("small", "large", "options", "message"),
    [
        ("x + (1 | g)", "log(x) + f + (1 | g)", {}, "give the smaller's equation"),
        ("x + (1 | g)", "x + f + (0 + x | g)", {}, "lacks some of the smaller's random effects"),
        ("x + (x | g)", "x*f + (x || g)", {}, "or their correlations"),
        ("x + (1 | g)", "log(x) + (1 | g)", {}, "equally many parameters"),
        ("x + (1 | g)", "x + f + (1 | g)", {"reml": True}, "different fixed effects"),
    ],
)
def test_models_that_a_likelihood_ratio_cannot_compare_are_refused(doses, small, large, options, message):
    with pytest.raises(mlsr.MlsrError, match=message):
        mlsr.anova(*(mlsr.rism(f"y ~ {right}", doses, **options) for right in (small, large)))


def test_other_rows_scales_and_curves_are_refused(emax, doses):
    for other, message in (
        (mlsr.nlme("y ~ c + a*x/(b + x) | g", doses[1:], varying="a"), "different rows"),
        (mlsr.nlme("y ~ c + a*x/(b + x) | g", doses, varying="a", lognormal="a"), "different scales"),
        (mlsr.nlme("y ~ c + a*(1 - exp(-x/b)) | g", doses, varying="a"), "not nested"),
    ):
        with pytest.raises(mlsr.MlsrError, match=message):
            mlsr.anova(emax, other)
    with pytest.raises(mlsr.MlsrError, match=r"use fit.anova\(\)"):
        mlsr.anova(emax)


# Refusals


@pytest.mark.parametrize(
    ("ask", "message"),
    [
        (lambda fit: fit.derive("log(2)/bb"), "no parameter 'bb'. Did you mean 'b'"),
        (lambda fit: fit.derive("open(b)"), r"cannot call open\(\)"),
        (lambda fit: fit.derive("b.real()"), r"cannot call b.real\(\)"),
        (lambda fit: fit.derive("log(b, 2)"), "takes one argument"),
        (lambda fit: fit.derive("b > 2"), "is not arithmetic"),
        (lambda fit: fit.derive("log(2)"), "holds no parameter"),
        (lambda fit: fit.derive("log(-b)"), "undefined at the estimates"),
        (lambda fit: fit.derive("b*x"), "depends on 'x'. Give a value"),
        (lambda fit: fit.derive(3), "must be a name"),
        (lambda fit: fit.derive("b", alpha=5), "alpha must lie"),
        (lambda fit: fit.solve("x", 5), r"depends on 'f'. Give a value for each, as in at=\{'f': 'A'\}"),
        (lambda fit: fit.solve("x", "5", at={"f": "A"}), "one finite number"),
        (lambda fit: fit.solve("X", 5), "no predictor 'X'"),
        (lambda fit: fit.solve("f", 5), "is a factor"),
        (lambda fit: fit.peak("x", at={"f": "D"}), "no category 'D'"),
        (lambda fit: fit.peak("x", at={"f": "A", "x": 1}), "cannot hold it still"),
        (lambda fit: fit.peak("x", at={"f": "A"}, within=(3, 1)), "within= takes"),
        (lambda fit: fit.area("x", 5, 0, at={"f": "A"}), "greater end"),
        (lambda fit: fit.means("g"), "gives the groups"),
        (lambda fit: fit.means("x"), "is a number in this fit"),
        (lambda fit: fit.means("f", at={"x": None}), "finite numbers"),
        (lambda fit: fit.means("f", at=[1]), "takes a dict"),
        (lambda fit: fit.contrasts("f", at={"f": "A"}), "0 contrasts"),
        (lambda fit: fit.contrasts("f", by="f"), "only others in by="),
        (lambda fit: fit.contrasts("f", scale="ratio"), "needs a log or logit link"),
        (lambda fit: fit.varcorr(conf_int="yes"), "True or False"),
    ],
)
def test_bad_input_gets_a_clear_error(arms, ask, message):
    with warnings.catch_warnings(action="error"), pytest.raises(mlsr.MlsrError, match=message):
        ask(arms)
