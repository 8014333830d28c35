"""Predictions and limits that allow for the search: those of the finalists' mixture."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from mlsr.fitting.estimate import Uncertainty
from mlsr.inference import intervals, serial
from mlsr.inference.intervals import Curve, Limit
from mlsr.inference.model import Model, chunks
from mlsr.inference.serial import History
from mlsr.structures.tree import columns

# A smaller share of belief hardly moves a 95% limit.
NEGLIGIBLE = 0.01
# On the normal score of a limit's probability.
TOLERANCE = 1e-4
MAX_STEPS = 60


class Finalist(NamedTuple):
    """An equation with its share of belief. Those of one fit have the same columns and groups."""

    weight: float
    model: Model
    uncertainty: Uncertainty


def normalised(finalists: Sequence[Finalist]) -> tuple[Finalist, ...]:
    """Make the weights add up to 1."""
    total = sum(each.weight for each in finalists)
    return tuple(each._replace(weight=each.weight / total) for each in finalists)


def columns_of(finalists: Sequence[Finalist]) -> set[int]:
    """Return the rows of ``x`` that any finalist reads, in its equation or as its times."""
    times = {each.model.encoder.serial_row for each in finalists}
    return {row for row in times if row is not None}.union(*(columns(each.model.estimate.tree) for each in finalists))


@np.errstate(all="ignore")
def band(
    finalists: Sequence[Finalist],
    x: np.ndarray,
    codes: np.ndarray,
    fresh: np.ndarray,
    weights: np.ndarray | None,
    alpha: float,
    scale: str,
) -> np.ndarray:
    """Return ``(3, n)``: the first finalist's curve, and limits of the mixture, widened if need be to hold that curve.

    The arguments are those of ``intervals.band``. A finalist drops out at a row where it is undefined.
    """
    _, model, uncertainty = finalists[0]
    if len(finalists) == 1:
        return intervals.band(model, uncertainty, x, codes, fresh, weights, alpha, scale)
    intervals.check_band(model, weights, alpha, scale)
    shares, pieces = np.array([each.weight for each in finalists]), []
    for rows in chunks(x.shape[1], _width(finalists)):
        curves = [Curve(*each[1:], x[:, rows], codes[:, rows], fresh[:, rows]) for each in finalists]
        if weights is None:
            limits = [curve.confidence(alpha, scale, model.noise) for curve in curves]
            found = _enclose(curves[0].eta, shares, limits, alpha, None)
            pieces.append(found if scale == "link" else model.noise.mean(found))
        else:
            limits, steps = [curve.prediction(alpha, weights[rows]) for curve in curves], _steps(model, weights[rows])
            pieces.append(_enclose(model.noise.mean(curves[0].eta), shares, limits, alpha, steps))
    return np.hstack(pieces)


@np.errstate(all="ignore")
def forecast(
    finalists: Sequence[Finalist],
    history: History | None,
    x: np.ndarray,
    codes: np.ndarray,
    times: np.ndarray | None,
    weights: np.ndarray,
    alpha: float,
) -> np.ndarray:
    """Return ``(3, n)``: the mean of new rows over the finalists, and their limits.

    Where a finalist's residuals are serially correlated, it takes in those of the neighbouring rows of the ``history``.
    ``times`` are the new rows' values of the user's ``serial=`` column.
    """
    intervals.check_alpha(alpha)
    shares, pieces = np.array([each.weight for each in finalists]), []
    indexed = [serial.Neighbours.of(each.model, history) for each in finalists]
    for rows in chunks(x.shape[1], _width(finalists)):
        means, limits, own, when = [], [], (x[:, rows], codes[:, rows]), None if times is None else times[rows]
        for (_, model, uncertainty), neighbours in zip(finalists, indexed, strict=True):
            carried = neighbours.carry(*own, when, weights[rows]) if neighbours else None
            curve = Curve(model, uncertainty, *own, codes[:, rows] < 0, carried)
            means.append(model.noise.mean(curve.eta + curve.shift))
            limits.append(curve.prediction(alpha, weights[rows]))
        mean = (_among(shares, np.isfinite(means)) * np.nan_to_num(means, posinf=0.0, neginf=0.0)).sum(axis=0)
        pieces.append(_enclose(mean, shares, limits, alpha, _steps(finalists[0].model, weights[rows])))
    return np.hstack(pieces)


def _width(finalists: Sequence[Finalist]) -> int:
    return sum(len(model.parameters) + len(errors.residual_slopes) for _, model, errors in finalists)


def _steps(model: Model, weights: np.ndarray) -> np.ndarray | None:
    return model.noise.family.steps(weights) if model.noise.family.discrete else None


def _among(shares: np.ndarray, present: np.ndarray) -> np.ndarray:
    """Share each row's belief among the ``(k, n)`` finalists that are present there; NaN if none is."""
    kept = shares[:, None] * present
    return kept / kept.sum(axis=0)


def _enclose(
    centre: np.ndarray, shares: np.ndarray, limits: Sequence[Sequence[Limit]], alpha: float, steps: np.ndarray | None
) -> np.ndarray:
    """Put the mixture's limits round a centre. A discrete response's hold its nearest possible value."""
    lower, upper = (
        quantile(shares, side, probability, steps)
        for side, probability in zip(zip(*limits, strict=True), (alpha / 2, 1 - alpha / 2), strict=True)
    )
    held = centre if steps is None else np.rint(centre * steps) / steps
    return np.array([centre, np.minimum(lower, held), np.maximum(upper, held)])


@np.errstate(all="ignore")
def quantile(shares: np.ndarray, limits: Sequence[Limit], probability: float, steps: np.ndarray | None) -> np.ndarray:
    """Return a mixture's quantile, which lies between the least and the greatest of its parts' own ``limits``.

    A discrete response moves in ``steps`` to a unit.
    """
    own = np.array([limit.value for limit in limits])
    present = np.isfinite(own)
    weights, own = _among(shares, present), np.where(present, own, np.nan)
    low, high = np.fmin.reduce(own), np.fmax.reduce(own)
    rows = np.flatnonzero(low < high)

    def cdf(y: np.ndarray, rows: np.ndarray) -> np.ndarray:
        parts = np.array([limit.cdf(y, rows) for limit in limits])
        return np.where(present[:, rows], weights[:, rows] * parts, 0).sum(axis=0)

    if steps is not None:
        low, high = np.rint(low * steps) - 1, np.rint(high * steps)
        while len(rows := rows[high[rows] - low[rows] > 1]):
            middle = (low[rows] + high[rows]) // 2
            enough = cdf(middle / steps[rows], rows) >= probability
            high[rows[enough]], low[rows[~enough]] = middle[enough], middle[~enough]
        return high / steps
    # Secant steps on the normal score, from the heaviest part's limit, and bisection if one leaves the bracket.
    origin = own[weights.argmax(axis=0), np.arange(len(low))]
    unit = np.fmin.reduce(np.where(own == origin, np.nan, np.abs(own - origin)))
    before, miss, at = origin.copy(), np.full(len(low), np.nan), origin.copy()
    for _ in range(MAX_STEPS):
        if not len(rows):
            break
        now = at[rows]
        gap = ndtri(np.clip(cdf(now, rows), 1e-300, 1 - 1e-16)) - ndtri(probability)
        low[rows], high[rows] = np.where(gap < 0, now, low[rows]), np.where(gap > 0, now, high[rows])
        onward = now - gap * (now - before[rows]) / (gap - miss[rows])
        inside, far = (low[rows] < onward) & (onward < high[rows]), np.abs(gap) > TOLERANCE
        at[rows] = np.where(
            inside, onward, np.where(far, _middle(low[rows], high[rows], origin[rows], unit[rows]), now)
        )
        before[rows], miss[rows] = now, gap
        rows = rows[far & (low[rows] < high[rows])]
    return at


def _middle(low: np.ndarray, high: np.ndarray, origin: np.ndarray, unit: np.ndarray) -> np.ndarray:
    """Halve a bracket, in orders of magnitude if it is vast: beyond the data a finalist can run off to any size."""
    return origin + unit * np.sinh((np.arcsinh((low - origin) / unit) + np.arcsinh((high - origin) / unit)) / 2)
