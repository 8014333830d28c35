"""Predictions and their intervals, and simulated responses."""

import warnings
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from mlsr.errors import DataError, MlsrError, MlsrWarning
from mlsr.fitting.uncertainty import square_root
from mlsr.formula import ModelSpec
from mlsr.formula.response import check_weights, read_weights
from mlsr.formula.table import n_rows
from mlsr.inference import families
from mlsr.inference.freedom import Freedom, Uncertainty, estimation_error
from mlsr.inference.model import Model, own_units
from mlsr.structures.program import evaluate
from mlsr.structures.tree import columns


@dataclass(frozen=True)
class Points:
    """Rows to predict: their index, ``(d, n)`` columns, units, and which of them have no missing value."""

    index: pd.Index
    x: np.ndarray
    units: np.ndarray
    complete: np.ndarray


def check_alpha(alpha: object) -> None:
    """Refuse an error rate that gives no interval."""
    if not isinstance(alpha, Real) or not 0 < float(alpha) < 1:
        raise MlsrError(f"alpha must lie between 0 and 1, such as 0.05 for 95% intervals; got {alpha!r}.")


def new_points(model: Model, frame: pd.DataFrame, groups: str) -> Points:
    """Encode a table; ``groups`` is as in ``Encoder.encode``."""
    rows = model.encoder.encode(frame, groups=groups, needed=columns(model.estimate.tree))
    return Points(rows.index, rows.x, model.locate(rows.codes, len(frame)), rows.complete & rows.estimable)


def fitted_points(model: Model, spec: ModelSpec, groups: str) -> Points:
    """Present the fitted rows as ``new_points`` would."""
    units = np.zeros(len(spec.y), np.int64) if groups == "ignore" else own_units(model, spec)
    return Points(spec.index, spec.x, units, np.ones(len(spec.y), bool))


def blank_undefined(values: np.ndarray, complete: np.ndarray) -> np.ndarray:
    """Put NaN in incomplete rows and in those where the equation is undefined, with a warning of the latter."""
    defined = np.isfinite(np.atleast_2d(values)[0])
    if count := np.count_nonzero(complete & ~defined):
        warnings.warn(f"The equation is undefined in {n_rows(count)}; the result there is NaN.", MlsrWarning, 3)
    return np.where(complete & defined, values, np.nan)


def new_weights(model: Model, frame: pd.DataFrame, weights: Any, weighted: bool) -> np.ndarray:
    """Return the weights or trials of new rows: those given, else those that the table holds, else ones."""
    response = model.encoder.response
    if weights is None and response.weights in frame.columns:
        weights = response.weights
    found = read_weights(np.full(len(frame), weights) if isinstance(weights, Real) else weights, frame)
    if found is not None:
        return check_weights(found)
    if len(response.recipes) == 2:
        try:
            return model.encoder.encode_response(frame)[1]
        except DataError as error:
            raise DataError(f"A prediction interval needs each row's trials: pass weights=. {error}") from error
    if weighted:
        message = "The fit has weights and the new rows have none, so the intervals are for a weight of 1."
        warnings.warn(f"{message} Pass weights= for another.", MlsrWarning, 3)
    return np.ones(len(frame))


def values(model: Model, x: np.ndarray, units: np.ndarray, scale: str) -> np.ndarray:
    """Return ``(n,)`` values of the units' curves."""
    eta = model.link(x, units)
    return eta if scale == "link" else families.inverse_link(model.family, eta)


@np.errstate(invalid="ignore", over="ignore", divide="ignore")
def with_interval(
    model: Model,
    freedom: Freedom,
    x: np.ndarray,
    units: np.ndarray,
    weights: np.ndarray,
    interval: str,
    of_population: bool,
    alpha: float,
    scale: str,
) -> np.ndarray:
    """Return ``(3, n)``: the curve, and its lower and upper limits.

    A row above the innermost level belongs to a new group, whose own effects are part of the uncertainty. The one
    exception is a confidence interval ``of_population``, which is for the population's curve itself.
    """
    check_alpha(alpha)
    family, for_rows = model.family, interval == "prediction"
    if for_rows and family != "gaussian" and scale == "link":
        raise MlsrError(
            f"A {family} row has no value on the link scale. Use interval='confidence', or scale='response'."
        )
    eta, jacobian = model.link(x, units, gradient=True)
    error = estimation_error(model, freedom, jacobian, units)
    parts, pull = error.parts.copy(), np.zeros_like(jacobian)
    if for_rows or not of_population:
        for level, covariance in enumerate(model.estimate.covariances):
            step = freedom.inflation[level] * covariance @ jacobian * (model.depths[units] <= level)
            parts[level] += np.maximum((step * jacobian).sum(axis=0), 0)
            pull += step
    if for_rows and family == "gaussian":
        parts[-1] += model.residual_variance(eta, units, weights) * freedom.inflation[-1]
    total = Uncertainty(parts, error.dfs)
    critical = total.critical(alpha)
    limits = [_limit(model, x, units, eta, jacobian, pull, total.se, side * critical) for side in (-1, 1)]
    if for_rows and family != "gaussian":
        from scipy.special import ndtri

        spreads = [np.abs((limit - eta) / ndtri(alpha / 2)) for limit in limits]
        quantiles = [
            families.quantile(family, probability, eta, spread, weights, model.estimate.dispersion)
            for probability, spread in zip((alpha / 2, 1 - alpha / 2), spreads, strict=True)
        ]
        return np.array([families.inverse_link(family, eta), *quantiles])
    band = np.array([eta, *limits])
    return band if scale == "link" else families.inverse_link(family, band)


def _limit(
    model: Model,
    x: np.ndarray,
    units: np.ndarray,
    eta: np.ndarray,
    jacobian: np.ndarray,
    pull: np.ndarray,
    se: np.ndarray,
    critical: np.ndarray,
) -> np.ndarray:
    """Return ``eta + critical * se``, with the share of a new group's effects taken along the true curve.

    Those effects are normal in the parameters, so a curved equation makes the response skewed. The likeliest effects
    that reach the linear limit lie along ``pull``; the equation is evaluated there.
    """
    limit = eta + critical * se
    rows = np.flatnonzero(pull.any(axis=0) & np.isfinite(limit))
    if len(rows):
        step = pull[:, rows] * (critical / se)[rows]
        moved = evaluate(model.estimate.tree, x[:, rows], model.theta[units[rows]] + step.T, np.arange(len(rows)))
        curved, straight = moved - eta[rows], (step * jacobian[:, rows]).sum(axis=0)
        # Past a pole or a turning point the move says nothing, and the linear limit stands.
        limit[rows] += np.where(np.isfinite(curved) & (curved * straight > 0), curved - straight, 0)
    return limit


def simulate(model: Model, spec: ModelSpec, conditional: bool, rng: np.random.Generator) -> np.ndarray:
    """Draw one response for each fitted row, with fresh group effects unless ``conditional``."""
    units, estimate = own_units(model, spec), model.estimate
    if conditional or not spec.levels:
        eta = model.link(spec.x, units)
    else:
        theta = estimate.fixed[None]
        for level, covariance in zip(spec.levels, estimate.covariances, strict=True):
            scores = rng.standard_normal((len(level.parents), len(covariance)))
            theta = theta[level.parents] + scores @ square_root(covariance).T
        eta = evaluate(estimate.tree, spec.x, theta, spec.levels[-1].codes)
    mean = families.inverse_link(model.family, eta)
    if model.family != "gaussian":
        return families.draw(model.family, mean, spec.weights, estimate.dispersion, rng)
    return mean + np.sqrt(model.residual_variance(mean, units, spec.weights)) * rng.standard_normal(len(mean))
