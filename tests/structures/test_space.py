import numpy as np
import pytest

from mlsr import MlsrError
from mlsr.control import DEFAULT_OPERATORS, PAPER_OPERATORS
from mlsr.core.linearise import Rows
from mlsr.fitting.algebra import is_identifiable
from mlsr.fitting.separate import THOROUGH, least_squares
from mlsr.structures.curves import CURVES
from mlsr.structures.normal import FREE, Undefined, normal_form
from mlsr.structures.program import evaluate, evaluate_parts, linear_parameters, pack
from mlsr.structures.space import exhaustive_space, raw_size, raw_trees
from mlsr.structures.spelling import as_tree, numbered
from mlsr.structures.tree import n_parameters, nodes

N = 24
POINTS = np.random.default_rng(0).uniform(0.4, 2, (3, N)) * np.random.default_rng(1).choice([-1, 1], (3, N))
X, Z = ("x", 0, True), ("x", 1, True)


def member(tree, rng):
    return evaluate(tree, POINTS, rng.uniform(0.5, 1.6, (1, n_parameters(tree))), np.zeros(N, int))


def contains(tree, target):
    """Whether some parameters make the tree equal the target."""
    if not n_parameters(tree):
        return np.allclose(member(tree, np.random.default_rng(0)), target, rtol=1e-9, atol=1e-12)
    rows = Rows(POINTS, target, 1 / (np.abs(target) + 1), np.array([0, N]))
    return any(least_squares(pack([tree]), rows, THOROUGH, seed)[1][0, 0] < 1e-12 for seed in range(60))


@pytest.mark.parametrize(
    ("n_columns", "operators", "head"), [(3, PAPER_OPERATORS, 3), (1, (*DEFAULT_OPERATORS, "sin", "cos"), 3)]
)
def test_each_raw_structure_has_an_equal_in_the_reduced_space(n_columns, operators, head):
    space, rng, lost = set(exhaustive_space(n_columns, operators, head).trees), np.random.default_rng(2), []
    raw = list(raw_trees(n_columns, operators, head))
    assert len(raw) == raw_size(n_columns, operators, head) > 3 * len(space)
    for tree in raw:
        plain, theta = numbered(tree), rng.uniform(0.5, 1.6, (1, 4))
        target, *parts = evaluate_parts(plain, list(nodes(plain)), POINTS, theta, np.zeros(N, int))
        if not np.isfinite(parts).all():
            continue
        reduced = as_tree(normal_form(tree))
        if reduced not in space or n_parameters(reduced) > n_parameters(plain) or not contains(reduced, target):
            lost.append(tree)
    assert not lost


def test_no_reduced_structure_has_a_redundant_parameter():
    theta, group = np.random.default_rng(3).uniform(0.5, 1.6, (1, 2)), np.zeros(N, int)
    jacobians = {
        tree: evaluate(tree, POINTS, theta, group, True)[1] for tree in exhaustive_space(3, PAPER_OPERATORS, 3).trees
    }
    flat = [tree for tree, jacobian in jacobians.items() if not is_identifiable(jacobian @ jacobian.T)]
    assert {(tree[0], tree[2]) for tree in flat} == {("spow", ("c", 0.0))}  # sign(u), which has no slope


def test_a_space_too_large_is_refused_with_its_size():
    with pytest.raises(MlsrError, match=r"make [\d,]+ structures.*Lower head="):
        exhaustive_space(3, PAPER_OPERATORS, 7)


@pytest.mark.parametrize(
    ("left", "right"),
    [
        (("sub", X, FREE), ("add", FREE, X)),
        (("div", ("mul", X, FREE), ("mul", Z, FREE)), ("mul", FREE, ("div", X, Z))),
        (("mul", FREE, ("add", X, FREE)), ("add", FREE, ("mul", FREE, X))),
        (("mul", X, ("pow", X, FREE)), ("pow", X, FREE)),
        (("mul", FREE, ("exp", ("add", FREE, X))), ("mul", FREE, ("exp", X))),
        (("div", ("mul", FREE, X), ("add", FREE, ("mul", FREE, X))), ("div", ("mul", FREE, X), ("add", FREE, X))),
    ],
)
def test_equivalent_structures_share_a_form(left, right):
    assert normal_form(left) == normal_form(right)


def test_division_by_zero_is_undefined():
    with pytest.raises(Undefined):
        normal_form(("div", X, ("sub", Z, Z)))


def test_a_repeated_parameter_can_still_be_linear():
    curves = {curve.name.partition(" (")[0]: curve.tree for curve in CURVES}
    assert linear_parameters(curves["asymptotic"]) == {0, 1}
    assert linear_parameters(curves["first-order absorption"]) == {0}
