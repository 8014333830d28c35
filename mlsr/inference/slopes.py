"""Slopes of the response in each predictor, with standard errors by the delta method.

A predictor is a column of the table, however many terms read it: ``x`` in ``log(x)``, ``I(x**2)`` and ``x:sex``.
"""

import warnings
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping

import numpy as np
import pandas as pd

from mlsr.errors import DataError, MlsrWarning
from mlsr.fitting.estimate import Uncertainty
from mlsr.formula.syntax import COMPARISONS
from mlsr.formula.table import n_rows
from mlsr.formula.transforms import LEAVES, Recipe, compute, derivative, leaves
from mlsr.inference import tables, variance
from mlsr.inference.model import Model, innermost
from mlsr.inference.predict import Points
from mlsr.structures import program
from mlsr.structures.tree import Tree, columns, parameters, renumber

# The differencing step, in standard errors: small enough for any curve, and far above rounding error.
STEP = 1e-4
# That for the bend of a link, whose scale is 1.
LINK_STEP = 1e-5
ZERO = ("c", 0.0)


@np.errstate(all="ignore")
def average_slopes(
    model: Model,
    uncertainty: Uncertainty,
    points: Points,
    inputs: Mapping[Recipe, np.ndarray],
    scale: str,
    alpha: float,
) -> pd.DataFrame:
    """Average each predictor's slope over the rows of each innermost group, or over all rows if they have no groups.

    ``inputs`` holds the values of the columns and indicators from which ``points.x`` was computed. A group's curve has
    none of the effects of crossed levels.
    """
    names = _predictors(model)
    usable = points.complete & points.estimable
    while usable.any():
        rows = _Rows(model, points, inputs, usable, scale)
        estimate, gradient, finite = rows.averages(list(names), uncertainty)
        if finite.all():
            break
        usable[usable] = finite
    else:
        raise DataError("No row is complete and has a finite slope. Give rows inside the equation's domain.")
    if left_out := np.count_nonzero(points.complete & ~usable):
        warnings.warn(f"The averages leave out {n_rows(left_out)} without a finite, estimable slope.", MlsrWarning, 4)
    codes = np.repeat(rows.codes, len(names), axis=1)
    error = variance.of_estimates(model, uncertainty, gradient, codes)
    if scale == "response":
        error = variance.Variance(error.value + model.zero_share_variance * estimate**2, error.slopes)

    index = pd.Index(list(names.values()) * rows.codes.shape[1], name="term", dtype=str)
    if (rows.codes >= 0).any():
        labels = model.encoder.levels[-1].index[codes[-1]]
        index = pd.MultiIndex.from_arrays([*map(labels.get_level_values, range(labels.nlevels)), index])
    return tables.wald(estimate, error, alpha, index)


def _predictors(model: Model) -> dict[Recipe, str]:
    """Name the numbers, the categories but for the reference, and the terms such as ``I(x > 2)``."""
    encoder, names = model.encoder, {}
    for column in sorted(columns(model.estimate.tree)):
        recipe = encoder.recipes[column]
        if recipe[0] in COMPARISONS:
            names[recipe] = encoder.names[column]
        elif model.roles[column] != "offset":
            names.update({leaf: encoder.name_of(leaf) for leaf in leaves(recipe) if leaf[0] != "is" or leaf[2]})
    return names


def _is_number(predictor: Recipe) -> bool:
    return predictor[0] in LEAVES and predictor[0] != "is"


def _without(tree: Tree, zeros: Collection[int]) -> Tree:
    """Drop the products of a parameter and a column of zeros, which is nearly all that a large factor adds."""
    if tree[0] in ("x", "p", "c"):
        return tree
    if tree[0] == "mul" and tree[1][0] == "p" and tree[2][0] == "x":
        return ZERO if tree[2][1] in zeros else tree
    if tree[0] == "add":
        return _plus(_without(tree[1], zeros), _without(tree[2], zeros))
    return (tree[0], *[_without(child, zeros) for child in tree[1:]])


def _terms_with(tree: Tree, wanted: set[int]) -> Tree:
    """Keep the terms of a sum that read some columns."""
    if tree[0] == "add":
        return _plus(_terms_with(tree[1], wanted), _terms_with(tree[2], wanted))
    return tree if columns(tree) & wanted else ZERO


def _plus(left: Tree, right: Tree) -> Tree:
    return right if left is ZERO else left if right is ZERO else ("add", left, right)


class _Rows:
    """Rows in cells: their innermost groups, or one cell for all. ``codes`` and ``theta`` are those of the cells."""

    def __init__(
        self, model: Model, points: Points, inputs: Mapping[Recipe, np.ndarray], kept: np.ndarray, scale: str
    ) -> None:
        self.model, self.scale, self.x = model, scale, points.x.compress(kept, axis=1)
        self.inputs = {leaf: values[kept] for leaf, values in inputs.items()}
        present, self.cells, self.sizes = np.unique(innermost(points.codes)[kept], False, True, True)
        self.codes = model.population(1) if present[0] < 0 else model.lineage(model.n_levels - 1, present)
        self.theta = model.working(model.departures(self.codes))
        self.natural, self.recipes = model.estimate.natural(self.theta), model.encoder.recipes
        # The columns of the equation that each leaf, or each comparison, goes into.
        self.readers: dict[Recipe, list[int]] = defaultdict(list)
        for column in sorted(columns(model.estimate.tree)):
            for part in {self.recipes[column], *leaves(self.recipes[column])}:
                self.readers[part].append(column)

    def averages(self, predictors: list[Recipe], uncertainty: Uncertainty) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the mean slopes, cell by cell, and their ``(p, n_cells * n_predictors)`` gradients.

        Also mark the rows in which the curve and all slopes are finite.
        """
        n_cells, p = self.theta.shape
        estimate, gradient = np.empty((n_cells, len(predictors))), np.zeros((p, n_cells, len(predictors)))
        eta, moves = self._equation(self.model.estimate.tree, self.x)
        finite = np.isfinite(self._mean(eta))
        if places := [j for j, predictor in enumerate(predictors) if _is_number(predictor)]:
            slopes, gradient[:, :, places] = self._slopes([predictors[j] for j in places], eta, moves, uncertainty)
            estimate[:, places] = self._average(slopes)
            finite &= np.isfinite(slopes).all(axis=0)
        for j, change, moves, estimable in self._contrasts(predictors):
            estimate[:, [j]] = self._average([np.where(estimable, change, np.nan)])
            gradient[list(moves), :, j] = self._average(list(moves.values())).T
            gradient[:, self.cells[~estimable], j] = np.nan
            finite &= np.isfinite(change)
        return estimate.ravel(), gradient.reshape(p, estimate.size), finite

    def _mean(self, eta: np.ndarray) -> np.ndarray:
        return eta if self.scale == "link" else self.model.noise.mean(eta)

    def _mean_slope(self, eta: np.ndarray) -> np.ndarray:
        return np.ones(len(eta)) if self.scale == "link" else self.model.noise.mean_slope(eta)

    def _average(self, values: np.ndarray | list[np.ndarray]) -> np.ndarray:
        sums = np.array([np.bincount(self.cells, row) for row in values]).reshape(len(values), len(self.sizes))
        return (sums / self.sizes).T

    def _equation(self, tree: Tree, x: np.ndarray) -> tuple[np.ndarray, dict[int, np.ndarray]]:
        """Return a tree's value in every row, and its derivative in each working parameter that it holds."""
        tree, held = renumber(tree)
        eta, jacobian = program.evaluate(tree, x, self.natural[:, list(held)], self.cells, True)
        moves = dict(zip(held, jacobian, strict=True))
        for k in moves.keys() & self.model.estimate.lognormal:
            moves[k] *= self.natural[self.cells, k]
        return eta, moves

    def _slopes(
        self, numbers: list[Recipe], eta: np.ndarray, moves: dict[int, np.ndarray], uncertainty: Uncertainty
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return ``(n_numbers, n)`` slopes, and the ``(p, n_cells, n_numbers)`` gradients of their means.

        A slope is the link's times the equation's. Only the parameters of the terms that read a number move the latter.
        """
        part = _terms_with(self.model.estimate.tree, {column for each in numbers for column in self.readers[each]})
        inner, outer = self._derivatives(part, numbers, self.theta), self._mean_slope(eta)
        bent = inner * (self._mean_slope(eta + LINK_STEP) - self._mean_slope(eta - LINK_STEP)) / (2 * LINK_STEP)
        gradient = np.array([self._average(bent * moves[k]) for k in sorted(moves)])
        se = tables.working_errors(self.model, uncertainty, self.codes)[0]
        steps = STEP * se + 1e-9 * np.abs(self.theta) + 1e-300
        for k in parameters(part):
            step = np.where(np.arange(len(moves)) == k, steps, 0)
            up, down = (self._derivatives(part, numbers, self.theta + each) for each in (step, -step))
            gradient[k] += self._average((up - down) * outer) / (2 * steps[:, [k]])
        return inner * outer, gradient.reshape(len(moves), len(self.sizes), len(numbers))

    def _derivatives(self, tree: Tree, numbers: list[Recipe], working: np.ndarray) -> np.ndarray:
        in_terms = program.slopes(tree, self.x, self.model.estimate.natural(working), self.cells)
        found = np.zeros((len(numbers), len(self.cells)))
        for row, number in zip(found, numbers, strict=True):
            for column in self.readers[number]:
                row += in_terms[column] * derivative(self.recipes[column], self.inputs.__getitem__, number)
        return found

    def _contrasts(self, predictors: list[Recipe]) -> Iterator[tuple[int, np.ndarray, dict, np.ndarray]]:
        """Yield each category's or comparison's position, its change in each row, the gradient, and if it is estimable.

        The change is from the reference category, or from false.
        """
        by_factor: dict[Recipe, list[int]] = defaultdict(list)
        for j, predictor in enumerate(predictors):
            if not _is_number(predictor):
                by_factor[predictor[:2] if predictor[0] == "is" else predictor].append(j)
        for places in by_factor.values():
            states = self._states([predictors[j] for j in places])
            low, low_moves, low_known = next(states)
            for j, (high, moves, known) in zip(places, states, strict=True):
                changes = {k: moves.get(k, 0) - low_moves.get(k, 0) for k in moves | low_moves}
                yield j, high - low, changes, known & low_known

    def _states(self, choices: list[Recipe]) -> Iterator[tuple[np.ndarray, dict[int, np.ndarray], np.ndarray]]:
        """Yield the curve, its gradient and where it is estimable: for the reference or false, then for each choice."""
        x, factor = self.x.copy(), choices[0][:2] if choices[0][0] == "is" else None
        zeros, reference = set[int](), (*factor, 0) if factor else ()
        stale = {column for part, own in self.readers.items() if part[:2] == factor for column in own}

        def read(leaf: Recipe) -> np.ndarray:
            return np.array(float(leaf == choice)) if leaf[:2] == factor else self.inputs.get(leaf, np.array(np.nan))

        for choice in (reference, *choices):
            # From one category to the next, only the columns that read either of them change.
            own = self.readers[choice if factor else choices[0]]
            for column in stale.union(own):
                x[column] = compute(self.recipes[column], read) if factor else bool(choice)
                (zeros.discard if x[column].any() else zeros.add)(column)
            stale, estimable = set(own), np.ones(len(self.cells), bool)
            for each in self.model.encoder.dependences if factor else ():
                estimable &= ~each.broken(compute(each.recipe, read), x)
            eta, moves = self._equation(_without(self.model.estimate.tree, zeros), x)
            outer = self._mean_slope(eta)
            yield self._mean(eta), {k: move * outer for k, move in moves.items()}, estimable
