"""What the default search chooses beside the curve, on simulated data whose truth is known."""

import numpy as np
import pandas as pd
import pytest
import sympy

import mlsr
from mlsr import MlsrError

LINE, SATURATING = sympy.sympify("a + b*x"), sympy.sympify("a*x/(b + x)")


def table(law, seed=0, groups=16, rows=10, noise=0.3, even=False):
    """The law takes x, a treatment and a weight for each group, a factor within groups, and two random effects."""
    rng = np.random.default_rng(seed)
    g = np.repeat(np.arange(groups), rows)
    x = np.tile(np.linspace(0.5, 10, rows), groups) if even else rng.uniform(0.5, 10, len(g))
    data = pd.DataFrame({"g": g, "x": x, "arm": np.where(g % 2, "treated", "control")})
    data = data.assign(weight=rng.uniform(30, 130, groups)[g], side=rng.choice(["left", "right"], len(g)))
    truth = law(data, *rng.normal(size=(2, groups))[:, g])
    return data.assign(y=truth + noise * rng.normal(size=len(g)))


def line(d, u, v):
    return 8 + 2 * u + (1.5 + 0.3 * v) * d.x


def saturating(d, u, v):
    return (20 + 2 * u) * d.x / (2 + d.x)


def population(fit, **columns):
    return fit.predict(pd.DataFrame(columns), population=True).to_numpy()


@pytest.mark.parametrize(("law", "expected"), [(line, LINE), (saturating, SATURATING)])
@pytest.mark.parametrize("typo", [lambda y: 10 * y, lambda y: -999.0])
def test_one_typo_leaves_the_equation_and_is_named(law, expected, typo):
    data = table(law)
    data.loc[57, "y"] = typo(data.y[57])
    fit = mlsr.msr("y ~ sr(x) | g", data)
    assert (fit.expression, fit.family) == (expected, "student")
    assert "57" in str(fit.summary()["Remarks"])


def test_serial_correlation_is_modelled_and_buys_no_curve_unless_forbidden():
    data, errors = table(line, rows=30, noise=0, even=True), np.random.default_rng(1).normal(size=(16, 30))
    for t in range(1, 30):
        errors[:, t] = 0.7 * errors[:, t - 1] + 0.7 * errors[:, t]
    data["y"] += errors.ravel()
    fit = mlsr.msr("y ~ sr(x) | g", data)
    assert fit.expression == LINE
    assert fit.noise_params["rho"] ** (9.5 / 29) == pytest.approx(0.7, abs=0.15)
    assert "rho" not in mlsr.msr("y ~ sr(x) | g", data, serial=False, family="gaussian").noise_params


def test_random_effects_leave_a_row_of_each_pair_to_the_noise():
    fit = mlsr.msr("y ~ sr(x) | g", table(saturating, groups=400, rows=2))
    assert (fit.expression, fit.estimate.varying) == (SATURATING, [0])
    assert fit.sigma == pytest.approx(0.3, rel=0.15)


def test_a_rate_that_varies_is_log_normal_so_that_new_groups_decay_too():
    fit = mlsr.msr("y ~ sr(x) | g", table(lambda d, u, v: 9 - 7 * np.exp(-0.5 * np.exp(0.7 * v) * d.x), noise=0.05))
    assert 2 in fit.estimate.lognormal
    assert fit.simulate(50).max().max() < 10


def test_a_plateau_is_flat():
    fit = mlsr.msr("y ~ sr(x) | g", table(lambda d, u, v: 3 + u + np.minimum(d.x, 6 + 0.5 * v), noise=0.1))
    assert np.ptp(population(fit, x=[9.0, 30.0])) == 0


def test_a_cycle_on_a_trend_is_found_by_default():
    data = table(lambda d, u, v: 5 + u + 0.4 * d.x + 2 * np.sin(2 * np.pi * d.x / 2.5), groups=8, rows=40)
    fit, later = mlsr.msr("y ~ sr(x) | g", data), np.linspace(10, 15, 20)
    assert "2*pi" in fit.equation
    assert np.std(population(fit, x=later) - 0.4 * later - 2 * np.sin(2 * np.pi * later / 2.5)) < 0.2


def test_a_curve_stands_beside_many_plain_covariates():
    data, z = table(saturating, groups=20, rows=20), np.random.default_rng(2).normal(size=(400, 8))
    data = data[["g", "x"]].join(pd.DataFrame(z).add_prefix("z")).assign(y=data.y + z[:, :7].sum(axis=1))
    fit = mlsr.msr("y ~ sr(.) | g", data)
    assert len(fit.params) == 9 and list(fit.left_out.index) == ["z7"]
    assert (fit.bse > 0).all() and fit.params.iloc[2:].to_numpy() == pytest.approx(1, abs=0.06)


def test_a_factor_within_groups_acts_on_the_parameter_that_it_moves():
    data = table(lambda d, u, v: (20 + 2 * u) * d.x / (np.where(d.side == "left", 1, 3) + d.x), rows=14)
    fit = mlsr.msr("y ~ sr(x + side) | g", data)
    assert len(fit.params) == 3
    assert population(fit, x=[1, 3], side=["left", "right"]) == pytest.approx(fit.params["a"] / 2, rel=0.03)


def test_a_groups_size_acts_through_a_power():
    def clearing(d, u, v):
        return 10 * np.exp(0.1 * u - 0.3 * (d.weight / 70) ** 0.75 * np.exp(0.03 * v) * d.x)

    fit = mlsr.msr("y ~ sr(x + weight) | g", table(clearing, groups=40, noise=0.05))
    rates = -np.log(population(fit, x=1.0, weight=[30, 60, 120]) / population(fit, x=0.0, weight=[30, 60, 120]))
    assert np.log2(rates[1:] / rates[:-1]) == pytest.approx(0.75, abs=0.05)


def test_an_interaction_brings_its_main_effects_and_a_groups_trait_has_no_random_slope():
    fit = mlsr.msr("y ~ sr(x + arm) | g", table(lambda d, u, v: line(d, u, v) + (d.arm == "treated") * d.x))
    assert len(fit.params) == 4 and fit.estimate.varying == [0, 1]


def test_a_required_factor_stays_though_it_does_nothing():
    assert len(mlsr.msr("y ~ sr(x + arm) | g", table(saturating), require="arm").params) == 3


@pytest.mark.parametrize(("varying", "expected"), [("a", [0]), ([], []), (["x"], [1]), ({"g": ["a", "b"]}, [0, 1])])
def test_the_user_can_say_what_varies(varying, expected):
    fit = mlsr.msr("y ~ sr(x) | g", table(line), varying=varying, effort=0.3, operators=["+", "*"], textbook=False)
    assert (fit.expression, fit.estimate.varying) == (LINE, expected)


@pytest.mark.parametrize(
    ("varying", "message"),
    [("slope", "neither a parameter's letter nor a predictor"), ({"h": "a"}, "not after the bar")],
)
def test_varying_refuses_a_wrong_name(varying, message):
    with pytest.raises(MlsrError, match=message):
        mlsr.msr("y ~ sr(x) | g", table(line), varying=varying)


def test_a_measured_slope_of_one_keeps_its_coefficient():
    fit = mlsr.msr("y ~ sr(x) | g", table(lambda d, u, v: 3 + u + d.x, groups=50, rows=40, noise=2))
    assert fit.expression == LINE and fit.bse["b"] > 0


def test_a_named_curve_is_shown_in_its_usual_spelling_with_its_meanings():
    fit = mlsr.msr("y ~ sr(x) | g", table(lambda d, u, v: (9 + u) * np.exp(-(4 + 0.5 * v) * 0.6**d.x), noise=0.01))
    assert fit.equation == "a*exp(-exp((b - x)/c))"
    assert "Gompertz" in (text := " ".join(str(fit.summary()).split())) and "b is the point of inflection" in text


def test_the_summary_says_when_no_short_law_fits():
    knots = np.random.default_rng(3).normal(size=21)
    data = table(lambda d, u, v: u + np.interp(d.x, np.linspace(0, 10, 21), knots), rows=12, noise=0.1)
    assert "No short law" in str(mlsr.msr("y ~ sr(x) | g", data).summary())
    assert "No short law" not in str(mlsr.msr("y ~ sr(x) | g", table(saturating)).summary())


def test_every_finalist_is_at_the_optimum_that_a_fit_of_its_own_reaches():
    data = table(saturating)
    fit = mlsr.msr("y ~ sr(x) | g", data)
    assert [fit.select(i).llf for i in fit.candidates.index] == pytest.approx(fit.candidates.llf.tolist())
    assert fit.llf == pytest.approx(
        mlsr.nlme("y ~ a*x/(b + x) | g", data, varying="a", lognormal=["a"] * len(fit.estimate.lognormal)).llf, abs=0.02
    )


def test_nothing_is_tried_after_the_time_limit(monkeypatch):
    ticks = iter(np.arange(1e6))
    monkeypatch.setattr("mlsr.search.budget.time", type("Clock", (), {"time": staticmethod(lambda: next(ticks))}))
    fit = mlsr.msr("y ~ sr(x) | g", table(saturating), effort=1000, time_limit=150, n_jobs=1)
    assert "time limit" in str(fit.summary()) and next(ticks) < 400


def test_a_demand_on_the_shape_holds_beside_linear_terms_and_crossed_levels():
    data = table(saturating).assign(rater=np.arange(160) % 7)
    fit = mlsr.msr("y ~ side + sr(x) | g + rater", data, increasing="x", positive=True, effort=0.3)
    assert np.all(np.diff(population(fit, x=np.linspace(0.5, 10, 20), side="left")) >= 0)


def test_a_steep_start_is_signal_and_no_set_of_outliers():
    fit = mlsr.msr("y ~ sr(x) | g", table(lambda d, u, v: (9 + u) * (1 - np.exp(-3 * d.x)), rows=20, noise=0.002))
    assert fit.family == "gaussian" and fit.sigma == pytest.approx(0.002, rel=0.2)


def test_a_factor_that_scales_precise_curves_is_found():
    data = table(lambda d, u, v: saturating(d, u, v) * (1 + (d.arm == "treated")), noise=0.01)
    control, treated = population(mlsr.msr("y ~ sr(x + arm) | g", data), x=5.0, arm=["control", "treated"])
    assert treated / control == pytest.approx(2, rel=0.15)


def test_exact_data_give_their_law_and_no_chosen_noise():
    fit = mlsr.msr("y ~ sr(x + z) | g", two_columns(lambda x, z, a, b: a * x / z, noise=0))
    assert (fit.expression, fit.family) == (sympy.sympify("a*x/z"), "gaussian")


def two_columns(law, noise):
    rng, g = np.random.default_rng(0), np.repeat(np.arange(12), 25)
    (x, z), (a, b) = rng.uniform(1, 5, (2, len(g))), rng.uniform(1.5, 4, (2, 12))[:, g]
    return pd.DataFrame({"g": g, "x": x, "z": z, "y": law(x, z, a, b) + noise * rng.normal(size=len(g))})


@pytest.mark.parametrize(
    ("law", "most"), [(lambda x, z, a, b: (x + a) * (z - b), 2), (lambda x, z, a, b: np.hypot(x - a, z - b), 4)]
)
def test_a_precise_law_is_found_as_a_special_case_or_under_a_root(law, most):
    fit = mlsr.msr("y ~ sr(x + z) | g", two_columns(law, noise=1e-3))
    assert len(fit.params) <= most and fit.sigma == pytest.approx(1e-3, rel=0.2)


def test_a_wrong_round_exponent_is_set_free():
    fit = mlsr.msr("y ~ sr(x + z) | g", two_columns(lambda x, z, a, b: a * x**1.3 / z**1.8, noise=0.05))
    assert fit.predict({"x": [2, 4], "z": [2, 4]}, population=True).pct_change()[1] == pytest.approx(
        2**-0.5 - 1, abs=0.01
    )


def test_falling_data_that_must_rise_get_a_flat_curve():
    fit = mlsr.msr("y ~ sr(x) | g", table(lambda d, u, v: 30 - line(d, u, v)), increasing="x", effort=0.3)
    assert np.all(np.diff(population(fit, x=np.linspace(0.5, 10, 20))) >= 0)
