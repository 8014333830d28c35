"""Columns that others already span, and the new rows for which that leaves the prediction undetermined."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import linalg, sparse

from mlsr.formula.transforms import Recipe

# The share of a column's length that must be its own, as in lme4, and the share that rounding can account for.
TOLERANCE = 1e-7
ROUNDING = 1e-13
# Cross-products cannot resolve a smaller share than this, so it is measured on the rows.
RESOLUTION = 1e-4


@dataclass(frozen=True)
class Dependence:
    """How a column that was left out followed from the others in every fitted row.

    Attributes
    ----------
    recipe
        The column that was left out.
    constant, columns, coefficients
        It equalled ``constant + coefficients @ x[columns]``.
    tolerance
        The largest difference that counts as equal.
    """

    recipe: Recipe
    constant: float
    columns: tuple[int, ...]
    coefficients: tuple[float, ...]
    tolerance: float

    @np.errstate(invalid="ignore")
    def broken(self, values: np.ndarray, x: np.ndarray) -> np.ndarray:
        """Mark the rows of a new ``x`` where the column has other ``values``; a missing value breaks nothing."""
        terms = np.array(self.coefficients)[:, None] * x[list(self.columns)]
        slack = self.tolerance + 100 * ROUNDING * np.abs(terms).sum(axis=0)
        return np.abs(values - self.constant - terms.sum(axis=0)) > slack


class _Design:
    """Columns, after one of ones, centred if dense and scaled to at most 1. Indicators stay sparse."""

    def __init__(self, columns: Sequence[np.ndarray], intercept: bool) -> None:
        n = len(columns[0])
        columns = [np.full(n, float(intercept)), *columns]
        places = [np.flatnonzero(values) for values in columns]
        self.is_dense = np.array([4 * len(found) > n for found in places])
        self.shifts, self.scales, self.lengths = np.zeros((3, len(columns)))
        entries = []
        for k, values in enumerate(columns):
            values = (values if self.is_dense[k] else values[places[k]]).astype(float)
            if self.is_dense[k] and intercept and k:
                self.shifts[k] = values[0] + (values - values[0]).mean()
            self.scales[k] = np.abs(values - self.shifts[k]).max(initial=0) or 1
            self.lengths[k] = np.linalg.norm(values / self.scales[k])
            entries.append((values - self.shifts[k]) / self.scales[k])
        self.dense = np.array([entries[k] for k in np.flatnonzero(self.is_dense)]).reshape(-1, n)
        thin = np.flatnonzero(~self.is_dense)
        data = np.concatenate([np.empty(0), *(entries[k] for k in thin)])
        indices = np.concatenate([np.empty(0, int), *(places[k] for k in thin)])
        self.thin = sparse.csr_array((data, indices, np.cumsum([0, *(len(places[k]) for k in thin)])), (len(thin), n))

    def cross_products(self) -> np.ndarray:
        mixed = self.thin @ self.dense.T
        blocks = np.block([[(self.thin @ self.thin.T).toarray(), mixed], [mixed.T, self.dense @ self.dense.T]])
        order = np.argsort(np.argsort(self.is_dense, kind="stable"))
        return blocks[np.ix_(order, order)]

    def combine(self, weights: np.ndarray) -> np.ndarray:
        return weights[self.is_dense] @ self.dense + self.thin.T @ weights[~self.is_dense]

    def dependence(self, recipe: Recipe, k: int, weights: np.ndarray, floor: float) -> Dependence:
        """Restate in the columns' own units that ``weights``, with -1 for column ``k``, combine them to zero."""
        weights = np.where(np.abs(weights) > 1e3 * ROUNDING, weights, 0)
        tolerance = float(self.scales[k] * (2 * np.abs(self.combine(weights)).max() + floor))
        weights = weights * self.scales[k] / self.scales
        used = np.flatnonzero(weights[1:k])
        constant = float(weights[0] - weights @ self.shifts)
        return Dependence(recipe, constant, tuple(used.tolist()), tuple(weights[used + 1].tolist()), tolerance)


def dependences(columns: Sequence[np.ndarray], recipes: Sequence[Recipe], intercept: bool) -> dict[int, Dependence]:
    """Find each column that the intercept and the columns before it span, by a Cholesky factor that skips it.

    The keys, and each dependence's ``columns``, are places in ``columns``.
    """
    if not columns:
        return {}
    design = _Design(columns, intercept)
    gram = design.cross_products()
    lengths = np.sqrt(gram.diagonal())
    floors = TOLERANCE * lengths + ROUNDING * design.lengths
    factor, found = np.eye(len(gram)), {}
    for k in range(not intercept, len(gram)):
        rest = gram[k:, k] - factor[k:, :k] @ factor[k, :k]
        if rest[0] <= (RESOLUTION * lengths[k] + floors[k]) ** 2:
            weights = np.zeros(len(gram))
            if lengths[k]:
                weights[:k] = linalg.solve_triangular(factor[:k, :k], factor[k, :k], trans="T", lower=True)
            weights[k] = -1
            rest[0] = np.square(design.combine(weights)).sum()
            if rest[0] <= floors[k] ** 2:
                found[k - 1] = design.dependence(recipes[k - 1], k, weights, floors[k] / len(columns[0]) ** 0.5)
                factor[k, :k] = 0
                continue
        factor[k:, k] = rest / np.sqrt(rest[0])
    return found
