"""The rows to predict, and the values of their curves."""

import warnings
from collections.abc import Iterable
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from mlsr.errors import DataError, MlsrWarning
from mlsr.formula import Encoder, ModelSpec
from mlsr.formula.response import check_weights, read_weights
from mlsr.formula.table import listing, n_rows
from mlsr.inference.model import Model, own_codes
from mlsr.structures.tree import columns


@dataclass(frozen=True)
class Points:
    """Rows to predict: their index, columns and codes; which have no missing value, and which are estimable."""

    index: pd.Index
    x: np.ndarray
    codes: np.ndarray
    complete: np.ndarray
    estimable: np.ndarray


def new_points(model: Model, frame: pd.DataFrame, groups: str, optional: Iterable[int] = ()) -> Points:
    """Encode a table; ``groups`` is as in ``Encoder.encode``. It may lack the ``optional`` rows of ``x``."""
    needed = columns(model.estimate.tree)
    rows = model.encoder.encode(frame, groups=groups, needed=needed)
    model.encoder.encode_available(frame, rows.x, set(optional) - needed)
    codes = np.array(rows.codes, np.int64).reshape(model.n_levels, len(frame))
    return Points(rows.index, rows.x, codes, rows.complete, rows.estimable)


def fitted_points(model: Model, spec: ModelSpec, groups: str) -> Points:
    """Present the fitted rows as ``new_points`` would."""
    codes = model.population(len(spec.y)) if groups == "ignore" else own_codes(spec)
    every = np.ones(len(spec.y), bool)
    return Points(spec.index, spec.x, codes, every, every)


def answerable(encoder: Encoder, complete: np.ndarray, estimable: np.ndarray) -> np.ndarray:
    """Mark the rows that are complete and estimable, with a warning of those that are only the first."""
    if count := np.count_nonzero(complete & ~estimable):
        cause = f"the fitted rows cannot estimate {listing(encoder.aliased)}"
        warnings.warn(f"The result is NaN in {n_rows(count)}, because {cause}.", MlsrWarning, 3)
    return complete & estimable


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


def new_times(model: Model, frame: pd.DataFrame) -> np.ndarray | None:
    """Return a table's values of the user's ``serial=`` column, if there is one and the table has it."""
    response = model.encoder.response
    return response.encode_extras(frame)[0] if response.serial in frame.columns else None


def values(model: Model, x: np.ndarray, codes: np.ndarray, scale: str) -> np.ndarray:
    """Return ``(n,)`` values of the rows' curves."""
    eta = model.link(x, codes)
    return eta if scale == "link" else model.noise.mean(eta)
