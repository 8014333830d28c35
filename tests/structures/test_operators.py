"""The table of operators against the evaluator and SymPy, and very long sums."""

from functools import reduce

import numpy as np
import pytest
import sympy
from numpy.testing import assert_allclose

from mlsr.control import DEFAULT_OPERATORS
from mlsr.core.linearise import Rows
from mlsr.fitting.separate import THOROUGH, least_squares
from mlsr.report.equation import as_latex, as_text
from mlsr.structures.normal import normal_form
from mlsr.structures.operators import OPERATORS, SPELLINGS, uses_only
from mlsr.structures.program import evaluate, linear_parameters, pack
from mlsr.structures.spelling import anonymous, as_tree
from mlsr.structures.symbolic import to_sympy
from mlsr.structures.tree import n_parameters, total

X, ZERO = ("x", 0), ("c", 0.0)
A, B, C, D, E = (("p", k) for k in range(5))
CORNERS = {
    "plateau": (("add", A, ("mul", B, ("min", X, C))), [3.0, 0.5, 2007.3]),
    "vee": (("add", A, ("mul", B, ("abs", ("sub", X, C)))), [3.0, 0.5, 2007.3]),
    "two hinges": (
        total([A, ("mul", B, ("max", ("sub", X, C), ZERO)), ("mul", D, ("max", ZERO, ("sub", E, X)))]),
        [3.0, 0.5, 2012.3, -2.0, 1996.4],
    ),
}


@pytest.mark.parametrize("operator", OPERATORS.values(), ids=OPERATORS)
def test_each_row_agrees_with_the_evaluator_and_sympy(operator):
    theta = np.random.default_rng(0).uniform(-2, 2, (60, operator.arity))
    tree, names = (operator.name, *(A, B)[: operator.arity]), ["u", "v"][: operator.arity]
    values, jacobian = evaluate(tree, np.zeros((0, 60)), theta, np.arange(60), gradient=True)
    with np.errstate(all="ignore"):
        assert_allclose(values, operator.function(*theta.T), rtol=1e-12)
        assert_allclose(values, sympy.lambdify(names, to_sympy(tree, [], names))(*theta.T), rtol=1e-12)
        for ours, listed in zip(jacobian, operator.partials(*theta.T), strict=True):
            assert_allclose(ours[np.isfinite(values)], (listed + 0 * values)[np.isfinite(values)], rtol=1e-12)


def test_spellings():
    assert [SPELLINGS[each].name for each in ("atan", "pmin", "pmax", "**")] == ["arctan", "min", "max", "pow"]
    tree = ("mul", ("abs", A), ("min", X, ("arctan", ("add", X, B))))
    assert as_text(tree, ["x"], "ab") == "abs(a)*min(x, arctan(x + b))"
    assert as_latex(("max", ("abs", A), B), [], "ab") == r"\max\left(\left|a\right|, b\right)"


@pytest.mark.parametrize(
    ("tree", "latex"),
    [
        (("mul", ("c", 1e-6), A), r"10^{-6}\,a"),
        (("add", A, ("c", -2.5e-7)), r"a - 2.5 \times 10^{-7}"),
        (("pow", ("c", 1e20), A), r"\left(10^{20}\right)^{a}"),
        (("mul", A, ("c", 3e-9)), r"a \cdot 3 \times 10^{-9}"),
    ],
)
def test_powers_of_ten_are_mathematics(tree, latex):
    assert as_latex(tree, [], "a") == latex


@pytest.mark.parametrize(("tree", "truth"), CORNERS.values(), ids=CORNERS)
def test_a_corner_is_found_in_data_far_from_zero(tree, truth):
    x = np.linspace(1990, 2020, 61)[None]
    y = evaluate(tree, x, np.array([truth]), np.zeros(61, int))
    for seed in range(3):
        theta, _ = least_squares(pack([tree]), Rows(x, y, np.ones(61), np.array([0, 61])), THOROUGH, seed)
        assert_allclose(theta[0, 0], truth, rtol=1e-5)


@pytest.mark.parametrize("tree", [*(tree for tree, _ in CORNERS.values()), ("mul", A, ("tanh", ("mul", B, X)))])
def test_offered_structures_survive_the_normal_form_and_growth(tree):
    form = normal_form(anonymous(tree))
    assert n_parameters(as_tree(form)) == n_parameters(tree)
    assert normal_form(anonymous(as_tree(form))) == form
    assert not uses_only(tree, DEFAULT_OPERATORS)


def test_a_sum_of_thousands_of_terms():
    terms = [("mul", ("p", k), ("x", k)) if k % 3 else ("neg", ("mul", ("p", k), ("x", k))) for k in range(2000)]
    tree, names = total(terms), [f"n{k}" for k in range(2000)]
    flat = reduce(lambda left, right: ("add", left, right), terms[:100])
    assert as_text(total(terms[:100]), names, names) == as_text(flat, names, names)
    assert "(" not in as_text(tree, names, names)
    assert linear_parameters(("add", tree, ("mul", X, tree))) == set(range(2000))
    assert not linear_parameters(("mul", tree, tree))
    x, theta = np.random.default_rng(0).normal(size=(2, 2000, 5))
    signs = np.where(np.arange(2000) % 3, 1, -1)
    assert_allclose(evaluate(tree, x, theta.T, np.arange(5)), signs @ (x * theta))
