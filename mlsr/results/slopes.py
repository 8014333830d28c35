"""Slopes of the response in each predictor, with standard errors by the delta method."""

import warnings

import numpy as np
import pandas as pd

from mlsr.errors import DataError, MlsrWarning
from mlsr.formula.table import n_rows
from mlsr.results import families, tables
from mlsr.results.freedom import Freedom, estimation_error
from mlsr.results.model import Model
from mlsr.structures import program
from mlsr.structures.tree import columns

# The differencing step, in standard errors: small enough for any curve, and far above rounding error.
STEP = 1e-4


@np.errstate(invalid="ignore", over="ignore")
def average_slopes(
    model: Model, freedom: Freedom, x: np.ndarray, units: np.ndarray, scale: str, alpha: float
) -> pd.DataFrame:
    """Average each predictor's slope over the rows of each unit. All units have the same depth."""
    used = [column for column in sorted(columns(model.estimate.tree)) if model.roles[column] != "offset"]
    usable = np.isfinite(_slopes(model, x, model.theta, units, used, scale)).all(axis=0)
    if not usable.any():
        raise DataError("No row is complete and has a finite slope. Give rows inside the equation's domain.")
    if not usable.all():
        warnings.warn(f"The averages leave out {n_rows((~usable).sum())} without a finite slope.", MlsrWarning, 4)
    x, units = x[:, usable], units[usable]
    present, cells, sizes = np.unique(units, return_inverse=True, return_counts=True)

    def averages(theta: np.ndarray) -> np.ndarray:
        by_row = _slopes(model, x, theta, units, used, scale)
        return np.array([np.bincount(cells, row) / sizes for row in by_row]).T.ravel()

    estimate = averages(model.theta)
    owners = np.repeat(present, len(used))
    steps = STEP * np.sqrt(np.einsum("upp->up", model.theta_covs)) + 1e-9 * np.abs(model.theta) + 1e-300
    gradient = np.empty((len(model.parameters), len(estimate)))
    for k, axis in enumerate(np.eye(len(model.parameters))):
        gradient[k] = (averages(model.theta + steps * axis) - averages(model.theta - steps * axis)) / (
            2 * steps[owners, k]
        )

    index = pd.Index([model.encoder.names[column] for column in used] * len(present), name="term", dtype=str)
    if depth := model.depths[present[0]]:
        labels = tables.group_index(model, depth)[owners - model.units_at(depth)[0]]
        index = pd.MultiIndex.from_arrays([*map(labels.get_level_values, range(labels.nlevels)), index])
    return tables.wald(estimate, estimation_error(model, freedom, gradient, owners), alpha, index)


def _slopes(
    model: Model, x: np.ndarray, theta: np.ndarray, units: np.ndarray, used: list[int], scale: str
) -> np.ndarray:
    """Return ``(len(used), n)``: derivatives, and for a category the change from the reference category."""
    tree, recipes = model.estimate.tree, model.encoder.recipes
    family = model.family if scale == "response" else "gaussian"

    def mean(points: np.ndarray) -> np.ndarray:
        return families.inverse_link(family, program.evaluate(tree, points, theta, units))

    fitted = mean(x)
    found = program.slopes(tree, x, theta, units)[used] * families.mean_derivative(family, fitted)
    for row, column in enumerate(used):
        if recipes[column][0] == "is":
            changed = x.copy()
            changed[[other for other in used if recipes[other][:2] == recipes[column][:2]]] = 0
            reference = mean(changed)
            changed[column] = 1
            found[row] = mean(changed) - reference
    return np.where(np.isfinite(fitted), found, np.nan)
