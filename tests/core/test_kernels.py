"""Each kernel against a slow, obvious NumPy twin."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import least_squares as scipy_least_squares
from scipy.optimize import minimize
from scipy.stats import binom, multivariate_normal, nbinom, poisson

from mlsr.core.variances import HELD, Schedule
from mlsr.fitting.mixed import CLOSE, Mixing, solve
from mlsr.fitting.sample import prepare
from mlsr.fitting.separate import THOROUGH, least_squares
from mlsr.fitting.uncertainty import error_covariances
from mlsr.formula import build_spec
from mlsr.structures.program import evaluate, pack, slopes
from mlsr.structures.tree import BINARY, UNARY, n_parameters, renumber

TWINS = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "div": np.divide,
    "pow": np.power,
    "spow": lambda u, w: np.sign(u) * np.abs(u) ** w,
    "neg": np.negative,
    **{name: getattr(np, name) for name in ("exp", "log", "sqrt", "sin", "cos", "abs", "tanh", "arctan")},
    "min": np.minimum,
    "max": np.maximum,
}
X, A, B = ("x", 0), ("p", 0), ("p", 1)
LINE = ("add", A, ("mul", B, X))


def twin(tree, x, theta):
    if tree[0] in "xpc":
        return np.full(x.shape[1], 1.0) * {"x": x, "p": theta, "c": {tree[1]: tree[1]}}[tree[0]][tree[1]]
    with np.errstate(all="ignore"):
        return TWINS[tree[0]](*(twin(child, x, theta) for child in tree[1:]))


trees = st.recursive(
    st.sampled_from([X, ("x", 1), A, B, ("p", 2), ("c", 2.0), ("c", -3.0)]),
    lambda inner: st.tuples(st.sampled_from(UNARY), inner) | st.tuples(st.sampled_from(BINARY), inner, inner),
    max_leaves=5,
).map(lambda tree: renumber(tree)[0])


@settings(max_examples=400, derandomize=True, deadline=None)
@given(trees)
def test_values_and_derivatives_match_numpy(tree):
    rng = np.random.default_rng(0)
    x, theta, group = rng.uniform(-1, 2, (2, 300)), rng.uniform(-1, 2, (7, 3)), rng.integers(7, size=300)
    values, jacobian = evaluate(tree, x, theta, group, gradient=True)
    expected = twin(tree, x, theta[group].T)
    agree = np.isclose(values, expected, rtol=1e-9, atol=1e-12, equal_nan=True) | (np.abs(expected) > 1e3)
    assert agree.mean() > 0.97  # a few points are ill-conditioned

    step = 1e-6
    moved = [
        (twin(tree, x, (theta[group] + step * e).T), twin(tree, x, (theta[group] - step * e).T)) for e in np.eye(3)
    ]
    moved = moved[: n_parameters(tree)]
    moved += [tuple(twin(tree, x + s * e[:, None], theta[group].T) for s in (step, -step)) for e in np.eye(2)]
    for exact, (up, down) in zip([*jacobian, *slopes(tree, x, theta, group)], moved, strict=True):
        with np.errstate(all="ignore"):
            numeric = (up - down) / (2 * step)
        smooth = (np.abs(numeric) < 100) & (np.abs(expected) < 100)
        assert np.isclose(exact, numeric, rtol=1e-4, atol=1e-5)[smooth].sum() >= 0.97 * smooth.sum()


def test_exp_and_log_are_accurate_over_the_whole_range():
    def run(op, x):
        return evaluate((op, X), np.array([x]), np.zeros((1, 0)), np.zeros(len(x), int))

    x = np.linspace(-700, 700, 20_001)
    np.testing.assert_allclose(run("exp", x), np.exp(x), rtol=1e-15)
    x = np.concatenate([10.0 ** np.linspace(-320, 308, 20_001), 1 + np.linspace(-1e-3, 1e-3, 101)])
    np.testing.assert_allclose(run("log", x), np.log(x), rtol=1e-15)
    np.testing.assert_equal(run("exp", [np.nan, np.inf, -np.inf, 800, -800]), [np.nan, np.inf, 0, np.inf, 0])
    np.testing.assert_equal(run("log", [np.nan, np.inf, 0, -1, -np.inf]), [np.nan, np.inf, -np.inf, np.nan, np.nan])


def test_a_power_of_zero_has_the_limits_as_derivatives():
    values, jacobian = evaluate(("mul", A, ("pow", X, B)), np.zeros((1, 1)), np.array([[2.0, 1.5]]), [0], True)
    assert values.tolist() == [0] and jacobian.tolist() == [[0], [0]]


def table(seed, sizes, inner=1):
    rng = np.random.default_rng(seed)
    outer = np.repeat(np.arange(len(sizes)), sizes)
    columns = {"g": outer, "h": rng.integers(inner, size=len(outer)), "x": rng.uniform(0, 3, len(outer))}
    return rng, columns | {"w": rng.uniform(0.5, 2, len(outer))}


@pytest.mark.parametrize("scale", [1e-4, 1.0, 1e5])
def test_least_squares_matches_scipy_started_at_the_truth(scale):
    rng, data = table(1, [8, 30, 600])
    truth = np.array([[2, -1.0], [5, -0.3], [-1, 0.8]])
    data["y"] = truth[data["g"], 0] * np.exp(truth[data["g"], 1] * data["x"]) + rng.normal(0, 0.05, 638)
    rows = prepare(build_spec("y ~ sr(x) | g", data | {"x": data["x"] * scale}, weights="w")).rows
    theta, losses = least_squares(pack([("mul", A, ("exp", ("mul", B, X)))]), rows, THOROUGH, 0)
    for g, start in enumerate(truth):
        x, y, w = (data[name][data["g"] == g] for name in "xyw")
        best = scipy_least_squares(lambda t, x=x, y=y, w=w: np.sqrt(w) * (y - t[0] * np.exp(t[1] * x)), start)
        assert losses[0, g] == pytest.approx(2 * best.cost, rel=1e-6)
        assert theta[0, g] * [1, scale] == pytest.approx(best.x, rel=1e-4)


@pytest.mark.parametrize("mixing", [Mixing((0, 1)), Mixing((1,)), Mixing((0, 1), False, "group")])
@pytest.mark.parametrize("level", ["g", "g/h"])
def test_marginal_likelihood_modes_and_covariances_match_dense_algebra(mixing, level):
    rng, data = table(2, [1, 2, 25, 30, 40, 28, 35], inner=3)
    effects = rng.normal(size=(7, 2))[data["g"]] + 0.6 * rng.normal(size=(7, 3, 2))[data["g"], data["h"]]
    data["y"] = 1 + effects[:, 0] + (2 + effects[:, 1]) * data["x"] + rng.normal(0, 0.5, len(effects))
    sample = prepare(build_spec(f"y ~ sr(x) | {level}", data, weights="w"))
    solution = solve(sample, LINE, mixing, np.zeros((1, 2)), CLOSE)

    # Each node's coefficients are a linear map of the fixed effects and of all standard normal effects.
    n_nodes, q = len(sample.nesting.parents), len(mixing.varying)
    maps = np.zeros((n_nodes + 1, 2, 2 + n_nodes * q))
    maps[-1, :, :2] = np.eye(2)
    for node, (parent, depth) in enumerate(zip(sample.nesting.parents, sample.nesting.levels, strict=True)):
        maps[node] = maps[parent]
        maps[node, list(mixing.varying), 2 + node * q : 2 + (node + 1) * q] = solution.factors[depth]
    x, y, root_weights, _ = sample.rows
    design = np.einsum(
        "ik,ikm->im", np.column_stack([np.ones(sample.n), x[0]]), maps[n_nodes - sample.n_groups + sample.codes]
    )
    noise = solution.variances[sample.codes] / root_weights**2
    marginal = multivariate_normal(design[:, :2] @ solution.fixed, design[:, 2:] @ design[:, 2:].T + np.diag(noise))
    assert solution.deviance == pytest.approx(-2 * marginal.logpdf(y), abs=1e-7)
    covariance = np.linalg.inv(design.T / noise @ design + np.diag([0, 0] + [1] * (n_nodes * q)))
    np.testing.assert_allclose(solution.modes, maps[:-1] @ covariance @ (design.T / noise @ y), atol=1e-8)
    fixed_cov, by_level = error_covariances(sample, solution)
    expected = maps @ covariance @ maps.transpose(0, 2, 1)
    np.testing.assert_allclose(np.concatenate([*by_level, [fixed_cov]]), expected, atol=1e-9)


@pytest.mark.parametrize("family", ["poisson", "negative_binomial", "binomial"])
def test_laplace_matches_modes_found_by_scipy(family):
    rng, data = table(3, [12] * 8)
    eta = rng.normal(2, 1, 8)[data["g"]] * np.exp(-0.5 * data["x"])
    counts = rng.poisson(np.exp(eta) * rng.gamma(4, 1 / 4, 96))
    data["y"], data["w"] = (rng.binomial(9, 1 / (1 + np.exp(-eta))) / 9, 9.0) if family == "binomial" else (counts, 1.0)
    sample = prepare(build_spec("y ~ sr(x) | g", data | {"w": np.full(96, data["w"])}, family=family, weights="w"))
    tree = ("mul", A, ("exp", ("mul", B, X)))
    solution = solve(sample, tree, Mixing((0,)), np.array([[1.0, -0.5]]), CLOSE)
    solution = solve(sample, tree, solution.mixing, solution, Schedule(HELD, 50, 0, 1e-12))

    (a, b), spread, size, deviance = solution.fixed, solution.factors[0, 0, 0], np.exp(solution.shape), 0.0
    assert abs(spread) > 0.05
    for g in range(8):
        shape, y = np.exp(b * data["x"][data["g"] == g]), data["y"][data["g"] == g]

        def parts(u, shape=shape, y=y):
            mean = np.exp((a + spread * u) * shape)
            if family == "binomial":
                return binom.logpmf(np.round(9 * y), 9, mean / (1 + mean)), 9 * mean / (1 + mean) ** 2
            if family == "poisson":
                return poisson.logpmf(y, mean), mean
            return nbinom.logpmf(y, size, size / (size + mean)), mean / (1 + mean / size)

        mode = minimize(lambda u, parts=parts: u[0] ** 2 - 2 * parts(u[0])[0].sum(), [0.0], tol=1e-10)
        deviance += mode.fun + np.log1p(spread**2 * parts(mode.x[0])[1] @ shape**2)
    assert solution.deviance == pytest.approx(deviance, abs=1e-4)
