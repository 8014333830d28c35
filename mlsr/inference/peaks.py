"""The place and the height of curves' tops."""

import numpy as np

from mlsr.inference.curves import Axis, Curves
from mlsr.inference.quantity import Quantity, as_response

_ZOOMS, _POINTS = 12, 9
# Differences are taken over this share of the grid's spacing.
_STEP = 0.01


@np.errstate(all="ignore")
def _climb(values: np.ndarray, axis: Axis) -> tuple[np.ndarray, np.ndarray]:
    """Return each curve's highest point of the grid in the range, followed uphill beyond it, and whether it falls."""
    first, last = np.flatnonzero(axis.covers(axis.grid))[[0, -1]]
    best = first + np.nan_to_num(values[first : last + 1], nan=-np.inf).argmax(axis=0)
    top, changes = values[best, np.arange(len(best))], np.diff(values, axis=0)
    # A curve that has rounded to its asymptote still rises.
    slack = 1e-12 * np.abs(top)
    rises, falls = values[last] >= top - slack, values[first] >= top - slack
    onward = last + np.logical_and.accumulate(changes[last:] >= -slack).sum(axis=0)
    back = first - np.logical_and.accumulate(changes[:first][::-1] <= slack).sum(axis=0)
    best = np.select([rises, falls], [onward, back], best)
    return best, (best > 0) & (best < len(values) - 1)


@np.errstate(all="ignore")
def top(curves: Curves, axis: Axis, never_negative: bool) -> tuple[Quantity, Quantity]:
    """Return the place and the height of each curve's top; both are NaN at a pole.

    A curve that only rises or falls has its top at an end of the axis, without an error in the place. If that end is
    infinite, the height is the one at the end of the range.
    """
    grid, rows = axis.grid, np.arange(len(curves))
    values = curves.link(grid[:, None])
    best, inner = _climb(values, axis)
    low, high = grid[np.maximum(best - 1, 0)], grid[np.minimum(best + 1, len(grid) - 1)]
    step = _STEP * (high - low) / 2
    for _ in range(_ZOOMS):
        places = np.linspace(low, high, _POINTS)
        own = np.nan_to_num(curves.link(places), nan=-np.inf).argmax(axis=0)
        low, high = places[np.maximum(own - 1, 0), rows], places[np.minimum(own + 1, _POINTS - 1), rows]
    place, end = (low + high) / 2, np.where(best == 0, *axis.ends)
    inner |= np.isfinite(end) & (np.abs(place - end) > 2 * step) & (curves.link(place[None])[0] > values[best, rows])
    place = np.where(inner, place, np.where(np.isfinite(end), end, end.clip(axis.low, axis.high)))

    # The top moves so that the slopes on its two sides stay opposed, which holds at a corner too.
    eta, slopes = curves.gradient(place + np.outer([0, -1.5, -1, -0.5, 0.5, 1, 1.5], step * inner))
    before, after = (eta[3] - eta[1]) / step, (eta[6] - eta[4]) / step
    moves = np.where(inner, (slopes[:, 5] - slopes[:, 2]) / (before - after), 0)
    lifts = (slopes[:, 2] + slopes[:, 5] + np.nan_to_num(before + after) * moves) / 2
    near = np.where(axis.covers(grid)[:, None] & np.isfinite(values), values, np.nan)
    pole = ~(eta[0] - eta[[3, 4]].min(axis=0) <= 10 * (np.fmax.reduce(near) - np.fmin.reduce(near)))

    where, height = curves.measure(place, moves).kept_positive(axis.low >= 0), curves.measure(eta[0], lifts)
    if curves.model.noise.family.scaled:
        height = height.kept_positive(never_negative)
    else:
        height = as_response(curves.model, height)
    return where.replaced(~inner, end).blanked(pole), height.blanked(pole)
