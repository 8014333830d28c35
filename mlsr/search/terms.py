"""Wide tables: sums of terms with solved coefficients, and which columns matter."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from mlsr.blas import one_blas_thread
from mlsr.control import DEFAULT_OPERATORS
from mlsr.search.terms_fit import Regression, Solution, spread
from mlsr.search.terms_growth import Growth
from mlsr.search.terms_library import Library, build_library, column_cost, columns_of, sum_tree
from mlsr.search.terms_scan import SHORTLIST, Scan
from mlsr.structures.tree import Tree

MAX_ROWS = 6000
MAX_GROUPS = 250
MIN_ROWS = 2000
# A row further than this many interquartile ranges from the median counts as if it were at that distance.
TAIL = 3.0
RELEVANCE_TERMS = 10
# The spread of log weights beyond which a search was deaf to the quieter rows, and is repeated.
UNEVEN = 0.7


@dataclass(frozen=True)
class TermSum:
    """An intercept plus products of simple functions of columns, each with a coefficient.

    Attributes
    ----------
    tree
        Parameter 0 is the intercept, and the others are the terms' coefficients.
    columns
        The columns that it reads, in ascending order.
    score
        The description length in nats, up to a constant; lower is better.
    """

    tree: Tree
    columns: tuple[int, ...]
    score: float


@one_blas_thread()
def grow_terms(
    x: np.ndarray,
    y: np.ndarray,
    weights: np.ndarray,
    group: np.ndarray | None,
    columns: Sequence[int],
    *,
    max_terms: int = 6,
    operators: Sequence[str] = DEFAULT_OPERATORS,
) -> list[TermSum]:
    """Grow sums of columns, their products and ratios, and their logarithms, roots and exponentials.

    Parameters
    ----------
    x
        ``(d, n)`` predictors.
    y, weights, group
        ``(n,)`` response, precisions, and group codes or None. Coefficients may differ between groups.
    columns
        The rows of ``x`` to choose from.
    max_terms
        The most terms in a sum, beside the intercept.
    operators
        Division, ``log``, ``sqrt`` and ``exp`` are used only if listed.

    Returns
    -------
    list of TermSum
        The best sum found of each size, from the intercept alone to the sum with the best score.
    """
    rows = sample_rows(weights, group)
    library = build_library(x[:, rows], columns, operators)
    codes = None if group is None else group[rows]
    regression = Regression(library, y[rows], weights[rows] * tail_weights(y[rows]), codes, column_cost(len(columns)))
    return [
        TermSum(sum_tree(((), *solution.terms)), columns_of(solution.terms), float(solution.score))
        for solution in Growth(regression, max_terms).run()
    ]


@one_blas_thread()
def relevant_columns(
    x: np.ndarray, y: np.ndarray, weights: np.ndarray, group: np.ndarray | None, columns: Sequence[int], limit: int
) -> list[int]:
    """Find the columns on which the response depends, in any smooth way, alone or in pairs.

    Parameters
    ----------
    x, y, weights, group, columns
        As in `grow_terms`. An effect is found even if it averages zero over the groups.
    limit
        The most columns to return.

    Returns
    -------
    list of int
        The most important first. A column with no evidence for it is left out, so the list may be empty.
    """
    rows = sample_rows(weights, group)
    x, response, precision, naming = x[:, rows], y[rows], weights[rows], column_cost(len(columns))
    codes = None if group is None else group[rows]
    if len(columns) > SHORTLIST:
        columns = _narrowed(x, response, precision, codes, columns, limit)
    library = build_library(x, columns, ranks=True)
    chosen: list[int] = []
    # A strong column can use up every term, so the rest get another turn at what it leaves.
    while len(chosen) < limit:
        rest = library.restrict([column for column in columns if column not in chosen])
        regression, best, crowded = _evened_search(rest, response, precision, codes, naming)
        chosen += _by_importance(regression, best)
        if not crowded or not best.terms:
            break
        response = best.residual / regression.root
    return chosen[:limit]


def _narrowed(
    x: np.ndarray, y: np.ndarray, weights: np.ndarray, group: np.ndarray | None, columns: Sequence[int], limit: int
) -> list[int]:
    """Shortlist the columns of a very wide table: scan it, fit the best, and scan again for what they leave."""
    scan, kept, pool = Scan(x[list(columns)]), set[int](), set[int]()
    while True:
        library = build_library(x, sorted(pool), ranks=True)
        regression, best, _ = _evened_search(library, y, weights, group, column_cost(len(columns)))
        if pool and kept.issuperset(columns_of(best.terms)):
            return sorted(pool)
        kept.update(columns_of(best.terms))
        pool = kept.union(columns[row] for row in scan.shortlist(regression, best))
        if len(kept) >= limit:
            return sorted(pool)


def _evened_search(
    library: Library, y: np.ndarray, weights: np.ndarray, group: np.ndarray | None, naming: float
) -> tuple[Regression, Solution, bool]:
    """Grow a sum, and tell whether it ran out of terms.

    Chance columns thrive on uneven errors, so each term must hold its place once the errors are evened out.
    """
    weights = weights * tail_weights(_within_groups(y, group) * weights**0.5)
    for _ in range(2):
        best = Growth(Regression(library, y, weights, group, naming), RELEVANCE_TERMS).run(exchange=False)[-1]
        evening = _even_weights(best.residual, group)
        weights = weights * evening
        if np.std(np.log(evening)) < UNEVEN:
            break
    regression = Regression(library, y, weights, group, naming)
    pruned = Growth(regression, RELEVANCE_TERMS).prune(regression.solve(best.terms, best))
    return regression, pruned, len(best.terms) >= RELEVANCE_TERMS - 2


def sample_rows(weights: np.ndarray, group: np.ndarray | None, limit: int = MAX_ROWS, seed: int = 0) -> np.ndarray:
    """Choose at most ``limit`` rows of positive weight, with the rows of each group adjacent."""
    rng = np.random.default_rng(seed)
    rows = np.flatnonzero(weights > 0)
    if group is not None:
        # Time goes with the number of groups, so many groups are thinned before their rows are.
        order = rng.permutation(np.unique(group[rows]))
        enough = np.searchsorted(np.cumsum(np.bincount(group[rows])[order]), MIN_ROWS) + 1
        rows = rows[np.isin(group[rows], order[: max(MAX_GROUPS, int(enough))])]
    if len(rows) > limit:
        rows = np.sort(rng.choice(rows, limit, replace=False))
    return rows if group is None else rows[np.argsort(group[rows], kind="stable")]


def tail_weights(y: np.ndarray) -> np.ndarray:
    """Return weights that keep the few huge values of a ratio from deciding a fit."""
    return np.maximum(np.abs(y - np.median(y)) / (TAIL * spread(y)), 1.0) ** -2


def _within_groups(y: np.ndarray, group: np.ndarray | None) -> np.ndarray:
    if group is None:
        return y - np.median(y)
    return y - (np.bincount(group, y) / np.maximum(np.bincount(group), 1))[group]


def _even_weights(deviation: np.ndarray, group: np.ndarray | None) -> np.ndarray:
    """Weigh groups on different scales alike, and tame the tails. Small groups are drawn to the typical scale."""
    if group is None:
        return tail_weights(deviation)
    distance = np.abs(deviation)
    typical = np.median(distance) or 1.0
    scale = ((np.bincount(group, distance) + 10 * typical) / (np.bincount(group) + 10))[group] / typical
    return tail_weights(deviation / scale) / scale**2


def _by_importance(regression: Regression, solution: Solution) -> list[int]:
    def score_without(column: int) -> float:
        return regression.solve(tuple(term for term in solution.terms if column not in dict(term)), solution).score

    return sorted(columns_of(solution.terms), key=score_without, reverse=True)
