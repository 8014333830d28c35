"""Slopes of the response in each predictor, with standard errors by the delta method.

A predictor is a column of the table, however many terms read it: ``x`` in ``log(x)``, ``I(x**2)`` and ``x:sex``.
"""

import warnings
from collections.abc import Mapping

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
from mlsr.structures.tree import columns

# The differencing step, in standard errors: small enough for any curve, and far above rounding error.
STEP = 1e-4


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
    if usable.any():
        rows = _Rows(model, points, inputs, usable, scale)
        usable[usable] = np.isfinite(rows.mean(rows.x)[0] + sum(rows.slopes(list(names))))
    if not usable.any():
        raise DataError("No row is complete and has a finite slope. Give rows inside the equation's domain.")
    if left_out := np.count_nonzero(points.complete & ~usable):
        warnings.warn(f"The averages leave out {n_rows(left_out)} without a finite, estimable slope.", MlsrWarning, 4)
    rows = _Rows(model, points, inputs, usable, scale)
    estimate, gradient = rows.averages(list(names), uncertainty)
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


class _Rows:
    """Rows in cells: their innermost groups, or one cell for all. ``codes`` and ``theta`` are those of the cells."""

    def __init__(
        self, model: Model, points: Points, inputs: Mapping[Recipe, np.ndarray], kept: np.ndarray, scale: str
    ) -> None:
        self.model, self.scale, self.x = model, scale, points.x[:, kept]
        self.inputs = {leaf: values[kept] for leaf, values in inputs.items()}
        present, self.cells, self.sizes = np.unique(innermost(points.codes)[kept], False, True, True)
        self.codes = model.population(1) if present[0] < 0 else model.lineage(model.n_levels - 1, present)
        self.theta = model.working(model.departures(self.codes))
        self.recipes = {column: model.encoder.recipes[column] for column in sorted(columns(model.estimate.tree))}

    def slopes(self, predictors: list[Recipe]) -> list[np.ndarray]:
        """Return each predictor's slope in every row."""
        numbers = [predictor for predictor in predictors if _is_number(predictor)]
        found = dict(zip(numbers, self._derivatives(numbers, self.theta), strict=True))
        return [found[each] if each in found else self._contrast(each)[0] for each in predictors]

    def averages(self, predictors: list[Recipe], uncertainty: Uncertainty) -> tuple[np.ndarray, np.ndarray]:
        """Return the mean slopes, cell by cell, and their ``(p, n_cells * n_predictors)`` gradients."""
        n_cells, p = self.theta.shape
        estimate, gradient = np.empty((n_cells, len(predictors))), np.empty((p, n_cells, len(predictors)))
        places = [j for j, predictor in enumerate(predictors) if _is_number(predictor)]
        for j in sorted(set(range(len(predictors))) - set(places)):
            change, moves, estimable = self._contrast(predictors[j])
            change, moves = np.where(estimable, change, np.nan), np.where(estimable, moves, np.nan)
            estimate[:, [j]], gradient[:, :, j] = self._average([change]), self._average(moves).T
        if numbers := [predictors[j] for j in places]:
            estimate[:, places] = self._average(self._derivatives(numbers, self.theta))
            se = tables.working_errors(self.model, uncertainty, self.codes)[0]
            steps = STEP * se + 1e-9 * np.abs(self.theta) + 1e-300
            for k, axis in enumerate(np.eye(p)):
                up, down = (self._derivatives(numbers, self.theta + np.where(axis, d, 0)) for d in (steps, -steps))
                gradient[k][:, places] = self._average(up - down) / (2 * steps[:, [k]])
        return estimate.ravel(), gradient.reshape(p, estimate.size)

    def mean(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the curve in every row, and its ``(p, n)`` gradient."""
        eta, gradient = self.model.gradient(x, self.codes[:, self.cells])
        noise = self.model.noise
        return (eta, gradient) if self.scale == "link" else (noise.mean(eta), gradient * noise.mean_slope(eta))

    def _average(self, values: np.ndarray | list[np.ndarray]) -> np.ndarray:
        sums = np.array([np.bincount(self.cells, row) for row in values]).reshape(len(values), len(self.sizes))
        return (sums / self.sizes).T

    def _derivatives(self, numbers: list[Recipe], working: np.ndarray) -> np.ndarray:
        tree, theta = self.model.estimate.tree, self.model.estimate.natural(working)
        in_terms = program.slopes(tree, self.x, theta, self.cells)
        if self.scale == "response":
            in_terms *= self.model.noise.mean_slope(program.evaluate(tree, self.x, theta, self.cells))
        found = np.zeros((len(numbers), len(self.cells)))
        for row, number in zip(found, numbers, strict=True):
            for column, recipe in self.recipes.items():
                if number in leaves(recipe):
                    row += in_terms[column] * derivative(recipe, self.inputs.__getitem__, number)
        return found

    def _contrast(self, predictor: Recipe) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return each row's change from the reference category or from false, its gradient, and if it is estimable."""
        (on, on_known), (off, off_known) = self._with(predictor, True), self._with(predictor, False)
        (high, high_gradient), (low, low_gradient) = self.mean(on), self.mean(off)
        return high - low, high_gradient - low_gradient, on_known & off_known

    def _with(self, predictor: Recipe, state: bool) -> tuple[np.ndarray, np.ndarray]:
        x, estimable = self.x.copy(), np.ones(len(self.cells), bool)
        if predictor[0] != "is":
            x[[column for column, recipe in self.recipes.items() if recipe == predictor]] = state
            return x, estimable

        def read(leaf: Recipe) -> np.ndarray:
            if leaf[:2] == predictor[:2]:
                return np.array(float(leaf[2] == predictor[2] * state))
            return self.inputs.get(leaf, np.array(np.nan))

        for column, recipe in self.recipes.items():
            if any(leaf[:2] == predictor[:2] for leaf in leaves(recipe)):
                x[column] = compute(recipe, read)
        for each in self.model.encoder.dependences:
            estimable &= ~each.broken(compute(each.recipe, read), x)
        return x, estimable
