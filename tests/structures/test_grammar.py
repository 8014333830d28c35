"""The prior, the named curves, folding and interval arithmetic."""

import math

import numpy as np
import pytest

from mlsr.control import DEFAULT_OPERATORS
from mlsr.fitting.algebra import is_identifiable
from mlsr.structures.curves import CURVES
from mlsr.structures.folding import fold
from mlsr.structures.intervals import singular_cells
from mlsr.structures.prior import length
from mlsr.structures.program import evaluate
from mlsr.structures.space import exhaustive_space
from mlsr.structures.tree import n_parameters, nodes, renumber

X, Z, A, B, C = ("x", 0), ("x", 1), ("p", 0), ("p", 1), ("p", 2)


def random_tree(rng, depth):
    if depth == 0 or rng.random() < 0.15:
        return [X, Z, A, B, ("c", 1.0), ("c", -1.0), ("c", 0.0)][
            rng.choice(7, p=[0.25, 0.2, 0.2, 0.2, 0.05, 0.05, 0.05])
        ]
    op = rng.choice(["add", "sub", "mul", "div", "neg", "exp", "sqrt", "pow", "log", "min", "sin"])
    if op == "pow":
        return ("pow", random_tree(rng, depth - 1), ("c", float(rng.choice([-2, -1, 0.5, 1, 2, 3]))))
    count = 1 if op in ("neg", "exp", "sqrt", "log", "sin") else 2
    return (str(op), *(random_tree(rng, depth - 1) for _ in range(count)))


def values(tree, x, theta):
    tree, keys = renumber(tree)
    return evaluate(tree, x, np.array([[theta[k] for k in keys]]), np.zeros(x.shape[1], int))


@np.errstate(all="ignore")
def test_folding_keeps_values_and_leaves_no_double_sign():
    rng = np.random.default_rng(0)
    x = rng.uniform(0.3, 2, (2, 8))
    for _ in range(1500):
        tree = random_tree(rng, 4)
        before = values(tree, x, [0.7, 1.3])
        if all(np.isfinite(values(part, x, [0.7, 1.3])).all() for part in nodes(tree)) and np.abs(before).max() < 1e6:
            assert values(fold(tree), x, [0.7, 1.3]) == pytest.approx(before, rel=1e-6, abs=1e-7), tree
            assert not any(node[0] == "neg" and node[1][0] == "neg" for node in nodes(fold(tree)))


@np.errstate(all="ignore")
def test_a_box_that_is_not_marked_holds_no_undefined_point():
    rng, cleared = np.random.default_rng(1), 0
    for _ in range(1500):
        tree, keys = renumber(fold(random_tree(rng, 3)))
        theta, low = rng.normal(size=(1, len(keys))), rng.uniform(-2, 2, (2, 1))
        x = low + rng.random((2, 200))
        defined = np.isfinite(evaluate(tree, x, theta, np.zeros(200, int)))
        by_zero = any(node[0] == "div" and node[2] == ("c", 0.0) for node in nodes(tree))
        if defined.any() and not by_zero and not singular_cells(tree, low, low + 1, theta).any():
            cleared += 1
            assert defined.all(), tree
    assert cleared > 500


def test_a_squared_pole_is_found_though_it_changes_no_sign():
    tree = ("div", A, ("pow", ("sub", X, B), ("c", 2.0)))
    marked = singular_cells(tree, np.array([[0.0, 1.0]]), np.array([[1.0, 2.0]]), np.array([[1.0, 1.234], [1.0, 3.0]]))
    assert marked.tolist() == [[False, True], [False, False]]


def test_the_prior_does_not_depend_on_spelling_and_grows_with_the_equation():
    saturating = ("div", ("mul", A, X), ("add", B, X))
    assert length(saturating, 1, {0}) == length(("mul", X, ("div", A, ("sub", X, B))), 1, {0})
    assert length(("mul", A, X), 1) < length(saturating, 1) < length(("add", saturating, ("mul", C, Z)), 1)
    assert length(saturating, 4) - length(saturating, 1) == pytest.approx(4 * math.log(4))


def test_the_probabilities_of_many_equations_add_up_to_less_than_one():
    def unit_free(tree):
        return tree[0] == "mul" and tree[1][0] == "p"

    lengths = [length(tree, 2) for tree in exhaustive_space(2, DEFAULT_OPERATORS, 3).trees if unit_free(tree)]
    assert len(lengths) > 50 and 0.02 < np.exp(-np.array(lengths) / 2).sum() < 1


@pytest.mark.parametrize("curve", CURVES, ids=lambda curve: curve.name)
def test_a_named_curve_explains_each_parameter_and_identifies_it(curve):
    x, theta = np.linspace(0.3, 3, 40)[None], np.array([[0.7, 0.9, 1.2, 1.6, 2.1]])
    jacobian = evaluate(curve.tree, x, theta, np.zeros(40, int), gradient=True)[1]
    assert n_parameters(curve.tree) == len(curve.meanings)
    assert is_identifiable(jacobian @ jacobian.T)


def test_the_curves_know_whether_they_need_a_zero():
    needing = {curve.name for curve in CURVES if curve.needs_a_zero}
    assert {"power law", "Michaelis-Menten", "first-order absorption"} <= needing
    assert not {"logistic", "Gompertz", "quadratic", "linear plateau", "cycle"} & needing
    assert sum(curve.share for curve in CURVES) == pytest.approx(1)
