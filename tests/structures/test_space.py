import numpy as np
import pytest

from mlsr import MlsrError
from mlsr.control import ALL_OPERATORS, DEFAULT_OPERATORS, PAPER_OPERATORS
from mlsr.core.linearise import Rows
from mlsr.fitting.algebra import is_identifiable
from mlsr.fitting.separate import THOROUGH, least_squares
from mlsr.structures.growth import neighbours, uses_only
from mlsr.structures.length import describe
from mlsr.structures.normal import FREE, Undefined, normal_form
from mlsr.structures.program import evaluate, evaluate_parts, linear_parameters, pack
from mlsr.structures.space import exhaustive_space, raw_size, raw_trees
from mlsr.structures.spelling import anonymous, as_tree, numbered
from mlsr.structures.textbook import CURVES, curves_in, name_of
from mlsr.structures.tree import n_parameters, nodes
from mlsr.structures.unit_free import unit_free_space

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


@pytest.mark.parametrize(("n_columns", "operators", "head"), [(3, PAPER_OPERATORS, 3), (1, ALL_OPERATORS, 3)])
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


def test_random_walks_of_growth_keep_to_structures_that_compile():
    rng = np.random.default_rng(4)
    for _ in range(15):
        form = normal_form(FREE)
        for _ in range(4):
            moves = neighbours(form, (X, ("x", 1, False)), DEFAULT_OPERATORS)
            assert pack([as_tree(move) for move in moves]).sizes.max() <= n_parameters(as_tree(form)) + 3
            form = moves[rng.integers(len(moves))]


def test_growth_reaches_products_and_compositions():
    moves = neighbours(normal_form(("mul", FREE, X)), (X, Z), DEFAULT_OPERATORS)
    assert normal_form(("mul", ("mul", FREE, X), ("exp", ("mul", FREE, Z)))) in moves
    assert normal_form(("mul", FREE, ("log", ("add", ("c", 1.0), ("mul", FREE, X))))) in moves


def test_the_unit_free_space_keeps_to_the_operators():
    operators = ("+", "-", "*", "exp")
    trees = unit_free_space((True, False), operators, 0, 300).trees
    assert len(trees) > 100
    assert all(uses_only(tree, operators) and n_parameters(tree) <= 3 for tree in trees)


def test_textbook_curves_hold_in_any_units_and_keep_their_names():
    assert [name_of(tree) for tree in curves_in(3)] == list(CURVES)
    assert {describe(CURVES[name], 1).coincidences for name in ("logistic", "Michaelis-Menten", "power")} == {0}
    assert describe(("add", X, ("exp", Z)), 2).coincidences == 3
    assert describe(anonymous(CURVES["Gompertz"]), 1) == describe(CURVES["Gompertz"], 1)


def test_a_repeated_parameter_can_still_be_linear():
    assert linear_parameters(CURVES["asymptotic"]) == {0, 1}
    assert linear_parameters(CURVES["first-order absorption"]) == {0}
