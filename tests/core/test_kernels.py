"""Each kernel against a slow, obvious NumPy twin."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import least_squares as scipy_least_squares

from mlsr.fitting.sample import prepare
from mlsr.fitting.separate import THOROUGH, least_squares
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
