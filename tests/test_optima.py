"""The optimiser for a given equation: it finds the best optimum, names it naturally, and follows a start."""

import numpy as np
import pandas as pd
import pytest
import sympy
from numpy.testing import assert_allclose
from scipy.optimize import curve_fit

import mlsr
from mlsr.core.linearise import Rows
from mlsr.fitting.mirrors import reflections
from mlsr.fitting.mixed import Mixing
from mlsr.fitting.optima import best_optimum
from mlsr.fitting.polish import is_stationary, polish
from mlsr.fitting.sample import prepare
from mlsr.formula import build_spec

pytestmark = pytest.mark.filterwarnings("ignore::mlsr.MlsrWarning")

FUNCTIONS = {"exp": np.exp, "sin": np.sin, "tanh": np.tanh, "max": np.maximum, "pi": np.pi}
HOURS = np.array([0.1, 0.25, 0.5, 0.75, 1, 1.5, 2, 3, 4, 6, 8, 12, 16, 24, 36])
ABSORPTION = "100*ka/(V*(ka - ke))*(exp(-ke*x) - exp(-ka*x))"
CYCLE = "c + a*sin(2*pi*x/T + f)"
# Each truth is the natural one among its mirrors.
CURVES = {
    "two peaks": (
        "a*exp(-((x - m)/s)**2) + b*exp(-((x - n)/t)**2)",
        np.linspace(1500, 1700, 150),
        {"a": 2, "m": 1530, "s": 3, "b": 4, "n": 1640, "t": 12},
    ),
    "needle in many rows": ("c + a*exp(-((x - m)/s)**2)", np.arange(3000.0), {"c": 1, "a": 3, "m": 2111, "s": 4}),
    "fast cycle": (CYCLE, np.arange(200.0), {"c": 3, "a": 2, "T": 3.7, "f": -2}),
    "rational": (
        "(a + b*x + c*x**2)/(1 + d*x + e*x**2)",
        np.linspace(0, 10, 60),
        {"a": -1, "b": 2, "c": 1, "d": -0.4, "e": 0.2},
    ),
    "two breakpoints": (
        "a + b*max(x - k, 0) + c*max(x - l, 0)",
        np.arange(1950.0, 2020),
        {"a": 1, "b": 0.5, "k": 1968.4, "c": -0.8, "l": 2003.6},
    ),
    "falling step": ("a + b*tanh((x - m)/s)", np.linspace(300, 400, 50), {"a": 1, "b": -2, "m": 331, "s": 6}),
    "two exponentials": ("a*exp(-k*x) + b*exp(-l*x)", HOURS, {"a": 8, "k": 2, "b": 2, "l": 0.1}),
    "absorption": (ABSORPTION, HOURS, {"ka": 1.5, "V": 30, "ke": 0.1}),
    "absorption by clearance": ("100*ka/(V*ka - C)*(exp(-C/V*x) - exp(-ka*x))", HOURS, {"ka": 1.5, "V": 30, "C": 3}),
}


def values(equation, x, parameters):
    return eval(equation, {**FUNCTIONS, "x": x, **parameters})


def one_curve(equation, x, truth):
    mean = values(equation, x, truth)
    return pd.DataFrame({"x": x, "y": mean + 0.03 * mean.std() * np.random.default_rng(0).normal(size=len(x))})


def many_curves(equation, x, truth, spreads, noise):
    rng, g = np.random.default_rng(1), np.repeat(range(14), len(x))
    own = {name: mean + spreads.get(name, 0) * rng.normal(size=14)[g] for name, mean in truth.items()}
    x = np.tile(x, 14)
    return pd.DataFrame({"g": g, "x": x, "y": values(equation, x, own) + noise * rng.normal(size=len(g))})


def optimum(formula, table, varying=(), **start):
    spec = build_spec(formula, table, kind="nlme")
    tree, names = spec.structures[0]
    given = np.array([start.get(name, np.nan) for name in names])
    found = best_optimum(prepare(spec), tree, Mixing(tuple(map(names.index, varying))), 0, given, None)
    return [each and dict(zip(names, each.fixed, strict=True)) for each in found]


@pytest.mark.parametrize(("equation", "x", "truth"), CURVES.values(), ids=CURVES)
@pytest.mark.parametrize("seed", range(2))
def test_without_starts_it_ends_where_scipy_does_from_the_truth(equation, x, truth, seed):
    table = one_curve(equation, x, truth)
    expected, _ = curve_fit(
        lambda x, *theta: values(equation, x, dict(zip(truth, theta, strict=True))), x, table.y, list(truth.values())
    )
    assert_allclose(mlsr.nlme(f"y ~ {equation}", table, seed=seed).params[list(truth)], expected, rtol=1e-4)


@pytest.mark.parametrize(
    ("equation", "x", "truth", "spreads", "noise"),
    [
        (ABSORPTION, HOURS, {"ka": 1.5, "V": 30, "ke": 0.1}, {"ka": 0.3, "V": 5}, 0.1),
        (ABSORPTION, HOURS, {"ka": 0.1, "V": 3, "ke": 1.5}, {"ka": 0.02, "V": 0.4}, 0.05),
        ("a*exp(-((x - m)/s)**2)", np.linspace(0, 100, 50), {"a": 3, "m": 50, "s": 4}, {"m": 15}, 0.2),
        ("c + a*sin(w*x)", np.linspace(0, 50, 60), {"c": 1, "a": 3, "w": 1}, {"w": 0.12}, 0.4),
    ],
    ids=["absorption", "flip-flop", "scattered peaks", "scattered periods"],
)
def test_a_mixed_model_finds_the_branch_that_made_the_data(equation, x, truth, spreads, noise):
    table = many_curves(equation, x, truth, spreads, noise)
    fit = mlsr.nlme(f"y ~ {equation} | g", table, varying=list(spreads))
    assert_allclose(fit.params[list(truth)], list(truth.values()), rtol=0.2)
    assert fit.resid.std() < 1.1 * noise


@pytest.mark.parametrize("start", [{"ka": 0.1}, {"V": 2}, {"ka": 0.2, "V": 1, "ke": 1}])
def test_a_start_names_the_branch_and_a_better_one_is_pointed_out(start):
    truth = {"ka": 1.5, "V": 30, "ke": 0.1}
    led, better = optimum(f"y ~ {ABSORPTION}", one_curve(ABSORPTION, HOURS, truth), **start)
    assert led == pytest.approx({"ka": 0.1, "V": 2, "ke": 1.5}, rel=0.1)
    assert better is None  # with one curve, the mirror is as good

    table = many_curves(ABSORPTION, HOURS, truth, {"ka": 0.3, "V": 5}, 0.1)
    led, better = optimum(f"y ~ {ABSORPTION} | g", table, ["ka", "V"], **start)
    assert led["ka"] < 0.2
    assert better == pytest.approx(truth, rel=0.2)


def test_a_start_keeps_its_own_cycle():
    x = np.arange(200.0)
    table = {"x": x, "y": 2 * np.sin(2 * np.pi * x / 30) + np.sin(2 * np.pi * x / 7)}
    led, better = optimum(f"y ~ {CYCLE}", pd.DataFrame(table), T=7.05)
    assert (led["T"], better["T"]) == pytest.approx((7, 30), rel=0.01)


def test_a_start_on_a_plateau_leads_to_no_optimum_and_so_gives_the_best():
    equation, truth = "A/(1 + exp((m - x)/s))", {"A": 200, "m": 700, "s": 150}
    led, better = optimum(f"y ~ {equation}", one_curve(equation, np.linspace(100, 1600, 20), truth), A=1, m=1, s=1)
    assert led == pytest.approx(truth, rel=0.05)
    assert better is None


def test_polishing_recovers_what_normal_equations_lose():
    x, truth = np.linspace(0, 1.15, 24), {"a": 1.5, "k": 5, "b": 0.9, "l": 3, "c": 0.1, "m": 1}
    equation = "a*exp(-k*x) + b*exp(-l*x) + c*exp(-m*x)"
    found, _ = optimum(f"y ~ {equation}", pd.DataFrame({"x": x, "y": values(equation, x, truth)}))
    assert found == pytest.approx(truth, rel=1e-8)


def test_only_a_minimum_counts_as_reached():
    x = np.linspace(1, 2, 10)
    tree, rows = ("exp", ("mul", ("p", 0), ("x", 0))), Rows(x[None], x**2, np.ones(10), np.array([0, 10]))
    theta, reached = polish(tree, rows, np.zeros(1))
    assert reached
    assert not is_stationary(tree, rows, 1.001 * theta)


def test_covariates_on_parameters_start_from_the_curve_without_them():
    rng = np.random.default_rng(0)
    x, z = rng.uniform(1900, 2000, 200), rng.integers(2, size=200)
    y = (5 + z) / (1 + np.exp((1940 + 20 * z - x) / 6)) + 0.05 * rng.normal(size=200)
    found, _ = optimum("y ~ (A + B*z)/(1 + exp((m + n*z - x)/s))", pd.DataFrame({"x": x, "y": y, "z": z}))
    assert found == pytest.approx({"A": 5, "B": 1, "m": 1940, "n": 20, "s": 6}, rel=0.05)


def test_a_mirror_of_a_rate_with_several_parameters_is_proposed():
    spec = build_spec("y ~ exp(-C/V*x) - exp(-k*x)", pd.DataFrame({"x": HOURS, "y": HOURS}), kind="nlme")
    clearance, volume, rate = reflections(spec.structures[0][0], spec.x, np.array([3, 30, 1.5])).T
    assert (np.isclose(clearance / volume, 1.5) & np.isclose(rate, 0.1)).any()


def test_an_offered_corner_wins_the_search_and_its_expression_predicts():
    table = many_curves("a*x - a*max(x - k, 0)", np.linspace(0, 10, 20), {"a": 2, "k": 6}, {"a": 0.3, "k": 0.5}, 0.1)
    fit = mlsr.msr("y ~ sr(x) | g", table, structures=["a*pmin(x, k)", "a*tanh(b*x)", "a + b*abs(x - k)"], effort=0.2)
    assert fit.equation == "a*min(x, k)"
    own = fit.coef().loc[table.g]
    assert_allclose(
        sympy.lambdify(["x", "a", "k"], fit.expression)(table.x, own.a.values, own.k.values), fit.predict(table)
    )


@pytest.mark.parametrize("seed", range(8))
def test_a_breakpoint_is_as_good_as_the_best_on_a_fine_grid(seed):
    x = np.arange(20.0)
    y = np.maximum(x - 8, 0) + np.random.default_rng(seed).normal(size=20)
    grid = [np.polyfit(np.maximum(x - k, 0), y, 1, full=True)[1][0] for k in np.arange(100, 1500) / 100]
    found, _ = optimum("y ~ a + b*max(x - k, 0)", pd.DataFrame({"x": x, "y": y}))
    assert np.sum((y - values("a + b*max(x - k, 0)", x, found)) ** 2) <= min(grid) * (1 + 1e-6)
