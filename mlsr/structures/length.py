"""How long a structure is to describe, in units of deviance, and how much it leans on the units of measurement."""

import math
from functools import lru_cache
from typing import Any, NamedTuple

from mlsr.structures.normal import FREE
from mlsr.structures.operators import OPERATORS
from mlsr.structures.tree import LEAVES, Tree

_COSTS = {"x": 2.0, "p": 4.0, "neg": 0.5, "add": 1.5, "sub": 1.5, "mul": 1.0, "div": 1.5, "spow": 4.0}
_FUNCTION_COST = 2.5
_NESTING_COST = 3.0
_FUNCTIONS = OPERATORS.keys() - {"add", "sub", "mul", "div", "neg"}
_TERM_COST = 1.0

Dimension = frozenset[tuple[Any, float]] | None  # powers of the columns' units; None where a parameter can absorb any


class Description(NamedTuple):
    """A structure's length, whether it is a linear model, its nodes and parameters, and its ``coincidences``.

    A coincidence is a place where the structure holds only in the present units: a sum of unlike quantities, a
    function of a quantity that has a unit, a result that no parameter scales, or a line through the origin.
    """

    length: float
    linear: bool
    size: int
    n_parameters: int
    coincidences: int


def _linear_terms(tree: Tree) -> int | None:
    if tree[0] in ("add", "sub"):
        left, right = _linear_terms(tree[1]), _linear_terms(tree[2])
        return None if left is None or right is None else left + right
    return 1 if tree[0] in ("p", "x") or (tree[0] == "mul" and (tree[1][0], tree[2][0]) == ("p", "x")) else None


def _power_product(left: Dimension, right: Dimension, power: float) -> Dimension:
    if left is None or right is None:
        return None
    powers = dict(left)
    for unit, own in right:
        powers[unit] = powers.get(unit, 0) + own * power
    return frozenset(entry for entry in powers.items() if entry[1])


class _Part(NamedTuple):
    cost: float
    size: int
    n_leaves: int
    n_free: int
    numbered: frozenset[int]
    dimension: Dimension
    coincidences: int
    has_function: bool
    intercept: bool = False
    open_log: bool = False


_NOTHING = _Part(0.0, 0, 0, 0, frozenset(), None, 0, False)


@lru_cache(maxsize=200_000)
def _walk(tree: Tree) -> _Part:
    op, none = tree[0], frozenset[Any]()
    if op in LEAVES:
        cost = _COSTS.get(op) or (1.5 if tree[1] == 1 else 3.0)
        dimension = None if op == "p" else (frozenset({(tree[1], 1.0)}) if op == "x" else none)
        numbered = frozenset({tree[1]}) if op == "p" and tree != FREE else none
        return _Part(cost, 1, op == "x", tree == FREE, numbered, dimension, 0, False, op == "p")
    first, second = _walk(tree[1]), _walk(tree[2]) if len(tree) == 3 else _NOTHING
    left, right = first.dimension, second.dimension
    fixed_power = op == "pow" and tree[2][0] == "c"
    function, nested = op in _FUNCTIONS and not fixed_power, first.has_function or second.has_function
    # A square or a cube costs what another function does, its exponent included.
    cost = -0.5 if fixed_power else _COSTS.get(op, _FUNCTION_COST) + _NESTING_COST * (function and nested)
    clash = False
    if op in ("min", "max") and ("c", 0) in tree[1:]:  # zero is zero in any unit
        dimension = right if tree[1] == ("c", 0) else left
    elif op in ("add", "sub", "min", "max"):
        dimension, clash = right if left is None else left, None not in (left, right) and left != right
    elif op in ("mul", "div"):
        dimension = _power_product(left, right, 1 if op == "mul" else -1)
    elif op in ("neg", "abs", "sqrt") or fixed_power:
        dimension = _power_product(none, left, tree[2][1] if fixed_power else (0.5 if op == "sqrt" else 1))
    elif op in ("pow", "spow"):
        dimension, clash = frozenset({(tree, 1.0)}) if left else none, bool(right) and tree[1][0] != "p"
    else:
        dimension, clash = none, bool(left) and op != "log"
    # A change of units adds a constant to log(x), which only an intercept in the same sum can absorb.
    summed, intercept = op in ("add", "sub"), op in ("add", "sub") and (first.intercept or second.intercept)
    open_log = first.open_log or second.open_log
    carried = summed or op == "neg" or (op == "mul" and tree[1][0] == "p")
    clash = clash or (open_log and not carried)
    open_log = bool(left) if op == "log" else open_log and carried and not intercept
    return _Part(
        cost + first.cost + second.cost,
        1 + first.size + second.size,
        first.n_leaves + second.n_leaves,
        first.n_free + second.n_free,
        first.numbered | second.numbered,
        dimension,
        clash + first.coincidences + second.coincidences,
        function or nested,
        intercept,
        open_log,
    )


@lru_cache(maxsize=100_000)
def describe(tree: Tree, n_columns: int) -> Description:
    """Measure a structure, anonymous or not, in some of ``n_columns`` predictors.

    The first parameter is free. A linear model pays only for naming its terms, which is what lets it win near-ties.
    """
    whole, terms = _walk(tree), _linear_terms(tree)
    p = whole.n_free + len(whole.numbered)
    symbols = whole.cost - _COSTS["p"] * (p > 0) if terms is None else _TERM_COST * (terms + p)
    length = symbols + whole.n_leaves * math.log(n_columns)
    coincidences = whole.coincidences + (whole.dimension is not None) + whole.open_log
    coincidences += terms is not None and not whole.intercept
    return Description(length, terms is not None, whole.size, p, coincidences)
