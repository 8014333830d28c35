"""The factors that terms are products of, and what each costs under the grammar of equations.

Costs are in nats, half the grammar's units. A sum first names its columns, and then each term and factor adds its
own cost. That leaves out the choice among the named columns, and the credit for the terms' orders, which offsets it.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, reduce

import numpy as np

from mlsr.control import DEFAULT_OPERATORS
from mlsr.structures.prior import HALF, length
from mlsr.structures.tree import Tree, total

Factor = tuple[int, str]  # a column, and the shape in which it enters
Term = tuple[Factor, ...]  # sorted; the empty term is the intercept

BARE_TERM = length(("p", 0), 1) / 2
# Polynomials in a column's ranks. They follow any smooth effect, but no equation can be written with them.
RANK_SHAPES = ("rank1", "rank2", "rank3", "rank4", "rank5", "rank6")
# Beyond this, exp(x) with no rate is a spike on a few rows.
LARGEST_EXPONENT = 12.0
# A product of a few factors, squared, must not overflow.
LARGEST_FACTOR = 1e30


@dataclass(frozen=True)
class Library:
    """Factors, with their values ``(n_factors, n)``, in ``units`` that keep products from overflowing."""

    factors: tuple[Factor, ...]
    values: np.ndarray
    units: np.ndarray
    columns: np.ndarray
    costs: np.ndarray

    def restrict(self, columns: Sequence[int]) -> "Library":
        """Keep the factors of some columns."""
        kept = np.flatnonzero(np.isin(self.columns, columns))
        arrays = self.values, self.units, self.columns, self.costs
        return Library(tuple(self.factors[i] for i in kept), *(array[kept] for array in arrays))

    def with_shapes(self, *shapes: str) -> np.ndarray:
        """Return the positions of the factors that have one of these shapes."""
        return np.array([i for i, factor in enumerate(self.factors) if factor[1] in shapes], dtype=int)


def build_library(
    x: np.ndarray, columns: Sequence[int], operators: Sequence[str] = DEFAULT_OPERATORS, ranks: bool = False
) -> Library:
    """Collect the factors that are defined in every row of ``x`` ``(d, n)``, leaving out constant columns."""
    found: dict[Factor, np.ndarray] = {}
    units = []
    for column in sorted(columns):
        if np.ptp(x[column]) > 0:
            for shape, values in _shapes(x[column], operators, ranks).items():
                sizes = np.sort(np.abs(values[values != 0]))
                if len(sizes) and sizes[-1] / LARGEST_FACTOR < (unit := sizes[len(sizes) // 2]):
                    found[int(column), shape] = values / unit
                    units.append(unit)
    return Library(
        tuple(found),
        np.array(list(found.values())).reshape(len(found), x.shape[1]),
        np.array(units),
        np.array([column for column, _ in found], dtype=int),
        np.array([shape_cost(shape) for _, shape in found]),
    )


def _shapes(values: np.ndarray, operators: Sequence[str], ranks: bool) -> dict[str, np.ndarray]:
    shapes = {"plain": values}
    levels = np.unique(values)
    if ranks:
        shapes.update(zip(RANK_SHAPES[: len(levels) - 1], rank_polynomials(values), strict=False))
    if "/" in operators and np.abs(levels).min() > 1e-300:
        shapes["inverse"] = 1 / values
    if len(levels) > 2:
        if "log" in operators and levels[0] > 0:
            shapes["log"] = np.log(values)
        if "sqrt" in operators and levels[0] >= 0:
            shapes["sqrt"] = np.sqrt(values)
        if "exp" in operators and np.abs(levels).max() < LARGEST_EXPONENT:
            shapes.update(exp=np.exp(values), decay=np.exp(-values))
    return shapes


def rank_polynomials(values: np.ndarray) -> np.ndarray:
    """Return a row for each of ``RANK_SHAPES``: the Legendre polynomials of the values' mid-ranks."""
    _, position, counts = np.unique(values, return_inverse=True, return_counts=True)
    share = (np.cumsum(counts) - counts / 2) / len(values)
    return np.asarray(np.polynomial.legendre.legvander(2 * share - 1, len(RANK_SHAPES))[position, 1:].T)


def column_cost(n_columns: int) -> float:
    """Return the cost of going on with a list of columns, and of naming one."""
    return HALF / 2 + float(np.log(max(n_columns, 1)))


@cache
def shape_cost(shape: str) -> float:
    """Return what a factor adds to the cost of a term. A rank stands for a curve that will be charged later."""
    return length(sum_tree([((0, "plain" if shape in RANK_SHAPES else shape),)]), 1, [0]) / 2 - BARE_TERM


def term_cost(term: Term) -> float:
    """Return the cost of a term whose columns have been named."""
    return BARE_TERM + sum(shape_cost(shape) for _, shape in term)


def multiply(term: Term, factor: Factor) -> Term:
    """Multiply a term by a factor, cancelling a column against its inverse."""
    opposite = (factor[0], {"plain": "inverse", "inverse": "plain"}.get(factor[1], ""))
    factors = list(term)
    if opposite in factors:
        factors.remove(opposite)
    else:
        factors.append(factor)
    return tuple(sorted(factors))


def columns_of(terms: Sequence[Term]) -> tuple[int, ...]:
    """List the columns that some terms read, in ascending order."""
    return tuple(sorted({column for term in terms for column, _ in term}))


def sum_tree(terms: Sequence[Term]) -> Tree:
    """Write a sum of terms, with parameter ``k`` as the coefficient of term ``k``."""
    return total(reduce(_attach, sorted(Counter(term).items(), key=_divides), ("p", k)) for k, term in enumerate(terms))


def _divides(power: tuple[Factor, int]) -> bool:
    return power[0][1] == "inverse"


def _attach(tree: Tree, power: tuple[Factor, int]) -> Tree:
    (column, shape), exponent = power
    leaf = ("x", column)
    base = {"plain": leaf, "inverse": leaf, "decay": ("exp", ("neg", leaf))}.get(shape, (shape, leaf))
    return (
        "div" if shape == "inverse" else "mul",
        tree,
        base if exponent == 1 else ("pow", base, ("c", float(exponent))),
    )
