"""The linear mixed model of a specification: its columns, and which of their coefficients vary."""

from collections.abc import Sequence

import numpy as np

from mlsr.fitting.algebra import inverse, is_identifiable
from mlsr.fitting.border import Linear
from mlsr.fitting.equation import ONE, completed, linear_tree, near_zero
from mlsr.formula.spec import Level, ModelSpec
from mlsr.model.random import RandomTerm, varying_in
from mlsr.structures.tree import Tree

INTERCEPT = -1


def varies_within(values: np.ndarray, level: Level) -> bool:
    """Tell whether a column takes two values in some group."""
    of_group = np.empty(len(level.labels))
    of_group[level.codes] = values
    return not np.array_equal(of_group[level.codes], values)


def independent_columns(x: np.ndarray, columns: Sequence[int], linear: Linear) -> list[int]:
    """Leave out each column that is a linear function of a constant, the linear terms and the columns before it."""
    if not columns:
        return []
    centred = x[list(columns)] - x[list(columns)].mean(axis=1, keepdims=True)
    products, kept = centred @ centred.T, list[int]()
    left = products
    if len(linear.hosts):
        from scipy.sparse import csr_array

        design = csr_array((linear.values, linear.columns, linear.starts), shape=(x.shape[1], len(linear.hosts)))
        sums, overlaps = design.sum(axis=0), centred @ design
        left = (
            products
            - overlaps @ inverse((design.T @ design).toarray() - np.outer(sums, sums) / x.shape[1]) @ overlaps.T
        )
    for place, column in enumerate(columns):
        own = np.ptp(x[column]) > 0 and left[place, place] > 1e-10 * products[place, place]
        if own and is_identifiable(left[np.ix_([*kept, place], [*kept, place])]):
            kept.append(place)
    return [columns[place] for place in kept]


def term_of(spec: ModelSpec, column: int) -> Tree:
    """Spell a column, or the intercept, as what a coefficient multiplies.

    Moving a column's origin changes a model in which its random slope is not correlated with the intercept.
    """
    unlinked = any(column in term.columns and INTERCEPT not in term.columns for term in spec.random)
    return ONE if column == INTERCEPT else ("x", column) if unlinked else near_zero(spec, column)


def _fixed_columns(spec: ModelSpec) -> list[int]:
    """List the numeric predictors, and then the other columns. A comparator's predictors can be aliased."""
    predictors = sorted(spec.with_role("search") + spec.with_role("group"))
    linear = spec.with_role("linear")
    if spec.intercept:
        given = Linear.of(
            [spec.x[column] for column in linear if predictors], [0] * len(linear) * bool(predictors), len(spec.y)
        )
        predictors = independent_columns(spec.x, predictors + spec.with_role("effect"), given)
    factors = [column for column in predictors if spec.roles[column] == "search" and spec.is_indicator(column)]
    return [column for column in predictors if column not in factors] + sorted(factors + linear)


def linear_model(spec: ModelSpec, slopes: bool) -> tuple[Tree, tuple[RandomTerm, ...], tuple[int, ...]]:
    """Return the equation, its random terms, and the parameters without a fixed effect.

    An open level has an intercept and, with ``slopes``, those of the predictors that vary within its groups, or within
    the innermost's if it is nested.
    """
    fixed = [INTERCEPT] * spec.intercept + _fixed_columns(spec)
    sloped = [column for column in fixed if slopes and column != INTERCEPT and spec.roles[column] == "search"]
    nested = [level for level in spec.levels if level.open and not level.crossed]
    wanted = [(term.level, term.columns) for term in spec.random]
    for place, level in enumerate(spec.levels):
        if level.open:
            own = [column for column in sloped if varies_within(spec.x[column], level if level.crossed else nested[-1])]
            wanted.append((place, tuple([INTERCEPT] * (spec.intercept or not own) + own)))
    columns = list(dict.fromkeys([*fixed, *(column for _, own in wanted for column in own)]))
    terms: list[RandomTerm] = []
    for place, together in wanted:
        taken = varying_in(terms, place)
        if chosen := tuple(k for k in map(columns.index, together) if k not in taken):
            terms.append(RandomTerm(place, chosen))
    tree = completed(linear_tree([term_of(spec, column) for column in columns], False), (), spec.with_role("offset"))
    return tree, tuple(terms), tuple(range(len(fixed), len(columns)))
