"""One normalised grammar over equations, which gives each its prior probability.

An equation is a sum of terms, a term is a coefficient times factors, and a factor is a base raised to a power. Every
choice halves the probability: whether a list goes on, and each step down a list of alternatives. So the grammar has
no constants, only two orders of preference. Coefficients are free in it; ``mlsr.search.score`` charges for them.
"""

import math
from collections import Counter
from collections.abc import Collection
from functools import lru_cache

from mlsr.structures.normal import ANY, PARAMETER, Form, Undefined, normal_form
from mlsr.structures.spelling import anonymous
from mlsr.structures.tree import Tree

HALF = 2 * math.log(2)  # a probability of one half, in units of deviance

_BASES = ("x", "sum", "exp", "log", "sin", "cos", "min", "max", "abs", "tanh", "arctan")
_POWERS = (1.0, -1.0, 2.0, ANY, 0.5, -2.0, -0.5, 3.0, -3.0, 1.5, -1.5, 4.0, -4.0)


def _choice(value: object, ranked: tuple[object, ...]) -> float:
    return HALF * (1 + (ranked.index(value) if value in ranked else len(ranked)))


def _orders(items: Form) -> float:
    """Credit the orders in which the grammar could have drawn the same unordered items."""
    return 2 * (math.lgamma(len(items) + 1) - sum(math.lgamma(count + 1) for count in Counter(items).values()))


def _base(form: Form, n_columns: int) -> float:
    if len(form) == 1 and form[0][0] == 1 and len(form[0][1]) == 1 and form[0][1][0][1] == 1:
        return _factor(form[0][1][0][0], 1, n_columns) - HALF
    return _choice("sum", _BASES) + _sum(form, n_columns)


def _factor(atom: Form, power: float, n_columns: int) -> float:
    kind = atom[0]
    if kind == "sqrt":
        return _base(atom[1], n_columns) + _choice(power / 2, _POWERS)
    if kind in ("pow", "spow"):
        number = len(atom[2]) == 1 and not atom[2][0][1]
        exponent = _choice(atom[2][0][0], _POWERS) if number else _choice(ANY, _POWERS) + _sum(atom[2], n_columns)
        return (HALF if atom[1] == PARAMETER else _base(atom[1], n_columns)) + exponent + HALF * (kind == "spow")
    if kind == "s":  # a coefficient that is used again
        return 0.0
    inner = 2 * math.log(n_columns) if kind == "x" else sum(_sum(form, n_columns) for form in atom[1:])
    return _choice(kind, _BASES) + inner + (0.0 if kind == "exp" else _choice(power, _POWERS))


@lru_cache(maxsize=50_000)
def _sum(form: Form, n_columns: int) -> float:
    total = -_orders(tuple(factors for _, factors in form))
    for _, factors in form:
        total += HALF * (2 + len(factors)) - _orders(factors)
        total += sum(_factor(atom, power, n_columns) for atom, power in factors)
    return total


def length(tree: Tree, n_columns: int, positive: Collection[int] = ()) -> float:
    """Return -2 log of an equation's probability under the grammar; infinity if it is undefined everywhere.

    Parameters
    ----------
    tree
        The equation, in any spelling.
    n_columns
        How many columns it could have read.
    positive
        The columns that are never negative.
    """
    try:
        return _sum(normal_form(anonymous(tree, positive)), n_columns)
    except Undefined:
        return math.inf


def occam(information: float) -> float:
    """Return what a coefficient costs in deviance, given its prior variance over the variance of its estimate."""
    return math.log1p(information)
