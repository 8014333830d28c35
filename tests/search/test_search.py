"""Both searches, on simulated data whose truth is known."""

import multiprocessing
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
import sympy

import mlsr
from mlsr.bench import laws
from mlsr.bench.recovery import Equation, Verdict, judge


def simulate(law, seed=0, groups=15, rows=12, noise=0.05, low=0.3, high=4.0):
    rng = np.random.default_rng(seed)
    g = np.repeat(np.arange(groups), rows)
    x, z = rng.uniform(low, high, (2, len(g)))
    a, b = (1 + 0.2 * rng.normal(size=(2, groups)))[:, g]
    return pd.DataFrame({"g": g, "x": x, "z": z, "y": law(x, z, a, b) + noise * rng.normal(size=len(g))})


def saturating(x, z, a, b):
    return 5 * a * x / (b + x)


def names(fit):
    return {symbol.name for symbol in fit.expression.free_symbols} - set(fit.coef())


@pytest.mark.parametrize(
    "name", ["logistic", "hill", "biexponential", "nelson-siegel", "ricker", "competitive-inhibition"]
)
def test_a_law_is_recovered(name):
    simulation = laws.simulate((laws.TEXTBOOK | laws.UNLISTED)[name], laws.generator(name, 0))
    fit = mlsr.msr(simulation.formula, simulation.table, textbook=name in laws.TEXTBOOK)
    assert judge(Equation.of(fit), simulation) is Verdict.EXACT


def test_linear_data_give_the_linear_model_without_the_irrelevant_predictor():
    fit = mlsr.msr("y ~ sr(x + z) | g", simulate(lambda x, z, a, b: 3 * a + 2 * b * x, noise=0.5))
    assert fit.expression == sympy.sympify("a + b*x")
    assert fit.estimate.varying == [0, 1]


def test_noise_gives_a_constant_that_is_common_to_all_groups():
    fit = mlsr.msr("y ~ sr(x + z) | g", simulate(lambda x, z, a, b: 2.0, noise=1))
    assert fit.expression == sympy.Symbol("a")
    assert not fit.estimate.varying


def test_only_the_parameters_that_differ_vary():
    fit = mlsr.msr("y ~ sr(x) | g", simulate(lambda x, z, a, b: saturating(x, z, a, 1.7)))
    assert fit.estimate.varying == [0]


@pytest.mark.parametrize("variance", ["common", "group", "power"])
def test_the_variance_model_is_chosen(variance):
    data = simulate(lambda x, z, a, b: a * np.exp(b * x), groups=8, rows=40, noise=0)
    spread = {"common": 0.2, "group": 0.05 * 2.0**data.g, "power": 0.05 * data.y}[variance]
    data["y"] += spread * np.random.default_rng(1).normal(size=len(data))
    assert mlsr.msr("y ~ sr(x) | g", data).estimate.noise.variance == variance


def test_groups_on_wholly_different_scales_are_each_fitted():
    data = simulate(saturating, groups=4, rows=40)
    data["y"] *= 1000.0**data.g
    errors = mlsr.msr("y ~ sr(x) | g", data).resid.groupby(data.g).std() / 1000.0 ** np.arange(4)
    assert errors.between(0.03, 0.07).all()


@pytest.mark.parametrize("name", ["Orange", "Loblolly", "sleepstudy", "CO2"])
@pytest.mark.parametrize("change", [{"y": 1e-6}, {"x": 1000}, {"shift": 2000}])
def test_a_change_of_units_leaves_the_held_out_error(name, change):
    y, x, g = {
        "Orange": ("circumference", "age", "Tree"),
        "Loblolly": ("height", "age", "Seed"),
        "sleepstudy": ("Reaction", "Days", "Subject"),
        "CO2": ("uptake", "conc", "Plant"),
    }[name]
    data = mlsr.datasets.load(name)[[y, x, g]].set_axis(list("yxg"), axis=1)
    held = np.arange(len(data)) % 5 == 2

    def error(table):
        fit = mlsr.msr("y ~ sr(x) | g", table[~held])
        return np.sqrt(np.mean((fit.predict(table[held]) - table.y[held]) ** 2)) / table.y.std()

    changed = data.assign(y=data.y * change.get("y", 1), x=data.x * change.get("x", 1) + change.get("shift", 0))
    assert error(changed) == pytest.approx(error(data), rel=0.05)


def test_big_groups_do_not_buy_their_curve_at_a_small_ones_expense():
    rng = np.random.default_rng(2)
    g = np.repeat([0, 1, 2], [100, 600, 600])
    x, z = rng.uniform(0.3, 4, (2, len(g)))
    signal = np.where(g == 0, 3 + x + 0.6 * z, 1000.0 * g * (5 * x / (1 + x)))
    data = pd.DataFrame({"g": g, "x": x, "z": z, "y": signal + np.where(g, 600.0 * g, 0.8) * rng.normal(size=len(g))})
    fit = mlsr.msr("y ~ sr(x + z) | g", data)
    assert fit.resid[g == 0].std() < 1.05 * (data.y - signal)[g == 0].std()
    assert fit.estimate.noise.variance == "group"


def test_a_pole_is_kept_only_when_the_data_show_it_and_is_named():
    data = simulate(lambda x, z, a, b: a / (x - 2), groups=3, rows=60)
    fit = mlsr.msr("y ~ sr(x) | g", data[(data.x - 2).abs() > 0.05])
    assert "has a pole" in str(fit.summary())
    assert "pole" not in str(mlsr.msr("y ~ sr(x) | g", simulate(saturating)).summary())


def test_demands_on_the_shape_and_the_predictors_hold():
    data = simulate(lambda x, z, a, b: 4 * a * x * np.exp(-0.4 * b * x) - 0.5, noise=0.2, low=0.05)
    grid = pd.DataFrame(
        [(g, x, 2.0) for g in range(15) for x in np.linspace(data.x.min(), data.x.max(), 50)], columns=list("gxz")
    )
    curves = mlsr.msr("y ~ sr(x) | g", data, increasing="x").predict(grid).to_numpy().reshape(15, -1)
    assert (np.diff(curves) >= -1e-9).all() and np.ptp(curves[0]) > 1
    assert (mlsr.msr("y ~ sr(x) | g", data, positive=True).predict(grid) > 0).all()
    assert names(mlsr.msr("y ~ sr(x + z) | g", data, require="z")) == {"x", "z"}
    assert len(mlsr.msr("y ~ sr(x) | g", data, max_parameters=1).fixef()) == 1
    assert not mlsr.msr("y ~ sr(x) | g", data, operators=["+", "*"]).expression.has(sympy.exp, sympy.log)


def test_a_group_level_predictor_explains_a_parameter():
    data = simulate(saturating, groups=24)
    data["kind"] = np.where(data.g % 2, "treated", "control")
    data["y"] *= 1 + (data.g % 2)
    fit = mlsr.msr("y ~ sr(x + kind) | g", data)
    new = pd.DataFrame({"x": 3.0, "kind": ["control", "treated"]})
    control, treated = fit.predict(new, population=True)
    assert treated / control == pytest.approx(2, rel=0.2)


def test_three_relevant_predictors_are_found_among_twenty():
    data = simulate(lambda x, z, a, b: 0, groups=20, rows=40)
    wide = data.join(pd.DataFrame(np.random.default_rng(5).uniform(1, 3, (800, 18))).add_prefix("v"))
    wide["y"] += (1 + wide.g / 20) * wide.v3 * wide.v7 / wide.x
    assert names(mlsr.msr("y ~ sr(.) | g", wide)) == {"v3", "v7", "x"}


def test_a_large_table_is_screened_on_a_sample_and_finished_on_all_rows():
    fit = mlsr.msr("y ~ sr(x + z) | g", simulate(saturating, groups=1000, rows=30))
    assert fit.nobs == 30_000 and len(fit.coef()) == 1000
    assert fit.fixef().to_numpy() == pytest.approx([5, 1], rel=0.03)


def test_a_time_limit_returns_the_best_so_far_and_says_so():
    assert "time limit" in str(mlsr.msr("y ~ sr(x + z) | g", simulate(saturating), time_limit=1e-9).summary())


@pytest.mark.parametrize("aggregate", ["harmonic", "arithmetic"])
@pytest.mark.parametrize("noise", [0, 0.1, 2])
def test_pruning_does_not_change_the_papers_winner(aggregate, noise):
    data = simulate(lambda x, z, a, b: x ** (2 * a) * (z - 2 * b), groups=3, rows=40, noise=noise)
    pruned, whole = (
        mlsr.msr("y ~ sr(x + z) | g", data, method="paper", aggregate=aggregate, prune=p) for p in (True, False)
    )
    assert pruned.expression == whole.expression
    assert noise > 1 or pruned.resid.std() <= 1.1 * noise + 1e-6


def test_the_papers_ties_go_to_the_simpler_structure():
    data = simulate(lambda x, z, a, b: a * x / z, groups=3, rows=30, noise=0)
    assert mlsr.msr("y ~ sr(x + z) | g", data, method="paper").expression == sympy.sympify("a*x/z")


def outcome(method, **options):
    fit = mlsr.msr("y ~ sr(x + z) | g", simulate(saturating, rows=20), method=method, **options)
    return str(fit.expression), fit.coef().to_numpy().tolist(), fit.candidates.to_csv()


@pytest.mark.parametrize("method", ["mixed", "paper"])
def test_results_are_identical_on_any_threads_and_after_a_fork(method):
    expected = outcome(method, n_jobs=1)
    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(lambda n_jobs: outcome(method, n_jobs=n_jobs), [2, 3])) == [expected] * 2
    if "fork" in multiprocessing.get_all_start_methods():
        with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
            assert pool.submit(outcome, method, n_jobs=2).result(timeout=120) == expected


def test_a_rival_whose_parameter_runs_off_beyond_all_numbers_is_passed_over():
    law = laws.TEXTBOOK["michaelis-menten"].with_decoys(1)
    simulation = laws.simulate(law, laws.generator("decoy-beside-curve", 71), noise=0.1)
    assert names(mlsr.msr(simulation.formula, simulation.table)) == {"x"}
