"""Slopes of the response in each predictor, with standard errors by the delta method.

A predictor is a column of the table, however many terms read it: ``x`` in ``log(x)``, ``I(x**2)`` and ``x:sex``.
"""

import warnings
from collections.abc import Callable, Mapping

import numpy as np
import pandas as pd

from mlsr.errors import DataError, MlsrWarning
from mlsr.formula.syntax import COMPARISONS
from mlsr.formula.table import n_rows
from mlsr.formula.transforms import LEAVES, Recipe, compute, derivative, leaves
from mlsr.inference import families, tables
from mlsr.inference.freedom import Freedom, estimation_error
from mlsr.inference.model import Model
from mlsr.inference.predict import Points
from mlsr.structures import program
from mlsr.structures.tree import columns

# The differencing step, in standard errors: small enough for any curve, and far above rounding error.
STEP = 1e-4


@np.errstate(all="ignore")
def average_slopes(
    model: Model, freedom: Freedom, points: Points, inputs: Mapping[Recipe, np.ndarray], scale: str, alpha: float
) -> pd.DataFrame:
    """Average each predictor's slope over the rows of each unit. All units have the same depth.

    ``inputs`` holds the values of the columns and indicators from which ``points.x`` was computed.
    """
    names, by_row = _row_slopes(model, points, inputs, model.family if scale == "response" else "gaussian")
    usable = points.complete & np.isfinite(by_row(model.theta)).all(axis=0)
    if not usable.any():
        raise DataError("No row is complete and has a finite slope. Give rows inside the equation's domain.")
    if left_out := np.count_nonzero(points.complete & ~usable):
        warnings.warn(f"The averages leave out {n_rows(left_out)} without a finite slope.", MlsrWarning, 4)
    present, cells, sizes = np.unique(points.units[usable], return_inverse=True, return_counts=True)

    def averages(theta: np.ndarray) -> np.ndarray:
        return np.array([np.bincount(cells, row[usable]) / sizes for row in by_row(theta)]).T.ravel()

    estimate = averages(model.theta)
    owners = np.repeat(present, len(names))
    steps = STEP * np.sqrt(np.einsum("upp->up", model.theta_covs)) + 1e-9 * np.abs(model.theta) + 1e-300
    gradient = np.empty((len(model.parameters), len(estimate)))
    for k, axis in enumerate(np.eye(len(model.parameters))):
        shift = np.where(axis, steps, 0)
        gradient[k] = (averages(model.theta + shift) - averages(model.theta - shift)) / (2 * steps[owners, k])

    index = pd.Index(names * len(present), name="term", dtype=str)
    if depth := model.depths[present[0]]:
        labels = tables.group_index(model, depth)[owners - model.units_at(depth)[0]]
        index = pd.MultiIndex.from_arrays([*map(labels.get_level_values, range(labels.nlevels)), index])
    return tables.wald(estimate, estimation_error(model, freedom, gradient, owners), alpha, index)


def _row_slopes(
    model: Model, points: Points, inputs: Mapping[Recipe, np.ndarray], family: str
) -> tuple[list[str], Callable[[np.ndarray], np.ndarray]]:
    """Name the predictors, and make the function from the units' parameters to their ``(n_predictors, n)`` slopes.

    A number has a derivative. A category has the change from the reference, and a term such as ``I(x > 2)`` the
    change from false to true.
    """
    tree, encoder = model.estimate.tree, model.encoder
    used = {column: encoder.recipes[column] for column in sorted(columns(tree))}
    names: dict[Recipe, str] = {}
    for column, recipe in used.items():
        if recipe[0] in COMPARISONS:
            names[recipe] = encoder.names[column]
        elif model.roles[column] != "offset":
            names.update({leaf: encoder.name_of(leaf) for leaf in leaves(recipe) if leaf[0] != "is" or leaf[2]})

    def in_category(factor: int, category: int) -> dict[int, np.ndarray]:
        def read(leaf: Recipe) -> np.ndarray:
            return np.array(float(leaf[2] == category)) if leaf[:2] == ("is", factor) else inputs[leaf]

        touched = [column for column in used if any(leaf[:2] == ("is", factor) for leaf in leaves(used[column]))]
        return {column: compute(used[column], read) for column in touched}

    def by_row(theta: np.ndarray) -> np.ndarray:
        def mean(changes: Mapping[int, np.ndarray | float]) -> np.ndarray:
            x = points.x.copy()
            for column, values in changes.items():
                x[column] = values
            return families.inverse_link(family, program.evaluate(tree, x, theta, points.units))

        fitted = mean({})
        in_terms = program.slopes(tree, points.x, theta, points.units) * families.mean_derivative(family, fitted)
        found = np.zeros((len(names), len(fitted)))
        for row, predictor in zip(found, names, strict=True):
            if predictor[0] == "is":
                row += mean(in_category(*predictor[1:])) - mean(in_category(predictor[1], 0))
            elif predictor[0] in LEAVES:
                for column, recipe in used.items():
                    if predictor in leaves(recipe):
                        row += in_terms[column] * derivative(recipe, inputs.__getitem__, predictor)
            else:
                own = [column for column, recipe in used.items() if recipe == predictor]
                row += mean(dict.fromkeys(own, 1.0)) - mean(dict.fromkeys(own, 0.0))
        return np.where(np.isfinite(fitted), found, np.nan)

    return list(names.values()), by_row
