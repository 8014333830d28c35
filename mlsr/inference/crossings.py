"""Where curves reach a value. The limits are where their confidence bands do, which for a line are Fieller's."""

from typing import NamedTuple

import numpy as np

from mlsr.inference.curves import Axis, Curves
from mlsr.inference.quantity import Quantity, with_extra_zeros

_HALVINGS, _LIMIT_HALVINGS = 44, 5
# Distances from a crossing, in its standard errors, at which the band is first looked at.
_DISTANCES = np.array([0, 1, 1.5, 2, 2.5, 3, 4, 6, 9, 15, 30, 100, 1e3, 1e5])


class Crossings(NamedTuple):
    """For each crossing, in order: its curve, its place, and 1 if the curve rises there or -1 if it falls."""

    owners: np.ndarray
    places: np.ndarray
    directions: np.ndarray

    def take(self, chosen: np.ndarray) -> "Crossings":
        """Keep some."""
        return Crossings(*(own[chosen] for own in self))


def _excess(curves: Curves, places: np.ndarray, target: np.ndarray) -> np.ndarray:
    return curves.model.noise.mean(curves.link(places)) - target[curves.rows]


@np.errstate(all="ignore")
def find(curves: Curves, axis: Axis, target: np.ndarray) -> Crossings:
    """Find where curves reach their case's mean response: in the axis's range, and next to it on either side."""
    excess, grid = _excess(curves, axis.grid[:, None], target), axis.grid
    signs, inside = np.sign(excess), axis.covers(grid[:-1]) & axis.covers(grid[1:])
    # Far out, a curve can round to its asymptote, so only within the range does touching count.
    crossed = signs[:-1] * signs[1:] < 0
    crossed |= inside[:, None] & (signs[:-1] == 0) & (np.abs(signs[1:]) == 1)
    crossed[-1] |= inside[-1] & (signs[-1] == 0) & (np.abs(signs[-2]) == 1)
    above, below = grid[1:] > axis.high, grid[:-1] < axis.low
    crossed[above] &= np.cumsum(crossed[above], axis=0) == 1
    crossed[below] &= np.cumsum(crossed[below][::-1], axis=0)[::-1] == 1
    owners, cells = np.nonzero(crossed.T)
    low, high, rise = grid[cells], grid[cells + 1], excess[cells + 1, owners] - excess[cells, owners]
    if not len(owners):
        return Crossings(owners, low, rise)
    own = curves.take(owners)
    for _ in range(_HALVINGS):
        middle = (low + high) / 2
        past = _excess(own, middle[None], target)[0] * np.sign(rise) >= 0
        low, high = np.where(past, low, middle), np.where(past, middle, high)
    # The sign also changes at a pole or a step, but there the curve comes no closer.
    gap = np.abs(np.diff(_excess(own, np.array([low, high]), target), axis=0)[0])
    return Crossings(owners, low, np.sign(rise)).take(gap < 0.01 * np.abs(rise))


@np.errstate(all="ignore")
def assess(curves: Curves, axis: Axis, target: np.ndarray, found: Crossings) -> Quantity:
    """Give errors to crossings, of which each curve has one."""
    model, places = curves.model, found.places
    step = 1e-6 * np.where(places == 0, axis.high - axis.low, np.minimum(np.abs(places), axis.high - axis.low))
    near = np.array([places - step, places, places + step]).clip(*axis.ends)
    eta, gradient = curves.gradient(near)
    slope, level = (eta[2] - eta[0]) / (near[2] - near[0]), eta[1]
    error = with_extra_zeros(model, curves.measure(level, gradient[:, 1])).error.times(slope**-2)

    def score(multiples: np.ndarray, distances: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Go to one side; return the places, and how many of its standard errors the curve is past the level."""
        moves = np.sign(multiples) * distances * error.se
        # Zero is approached on the log scale, since a curve through the origin has no error there.
        shrinks = (moves < 0) & (axis.ends[0] == 0) & (places > 0)
        at = np.where(shrinks, places * np.exp(np.maximum(moves / places, -50)), places + moves).clip(*axis.ends)
        link = with_extra_zeros(model, curves.measure(*curves.gradient(at.reshape(-1, len(curves)))))
        past = (link.value.reshape(at.shape) - level) / link.error.se.reshape(at.shape)
        return at, past * found.directions * np.sign(multiples)

    def reach(multiples: np.ndarray) -> np.ndarray:
        wanted, sides = np.abs(multiples), np.array([[-1.0], [1.0]])
        first = score(sides, _DISTANCES[:, None, None])[1]
        first = np.where(multiples > 0, first[:, [1]], first[:, [0]])
        # A curve that turns and crosses back has left this crossing behind.
        open_way = np.logical_and.accumulate(first[1:] > 0)
        passed = (first[1:] >= wanted) & open_way
        place = passed.argmax(axis=0)
        low, high = _DISTANCES[place], _DISTANCES[place + 1]
        under, over = (np.take_along_axis(first, place[None] + k, 0)[0] for k in (0, 1))
        for _ in range(_LIMIT_HALVINGS if len(multiples) == 2 else 1):
            middle = (low + high) / 2
            here = score(multiples, middle)[1]
            enough = here >= wanted
            low, under = np.where(enough, low, middle), np.where(enough, under, here)
            high, over = np.where(enough, middle, high), np.where(enough, here, over)
        at = score(multiples, low + (high - low) * np.nan_to_num((wanted - under) / (over - under)).clip(0, 1))[0]
        return np.where(passed.any(axis=0), at, np.where(multiples > 0, axis.ends[1], axis.ends[0]))

    return Quantity(places, error, reach)


@np.errstate(all="ignore")
def counterparts(curves: Curves, axis: Axis, target: np.ndarray, chosen: Crossings) -> Quantity:
    """Assess the nearest like crossing of another equation's curves, for each of the chosen equation's.

    A curve without one has it at the end of the axis: the far end, if it has yet to cross at the chosen place.
    """
    found, own = find(curves, axis, target), curves.take(chosen.owners)
    first, last = (np.searchsorted(found.owners, chosen.owners, side) for side in ("left", "right"))
    places = np.full(len(own), np.inf)
    for offset in range((last - first).max()):
        other = found.take(np.minimum(first + offset, len(found.owners) - 1))
        like = (first + offset < last) & (other.directions == chosen.directions)
        nearer = np.abs(other.places - chosen.places) < np.abs(places - chosen.places)
        places = np.where(like & nearer, other.places, places)
    reached = np.isfinite(places)
    quantity = assess(own, axis, target, chosen._replace(places=np.where(reached, places, chosen.places)))
    past = _excess(own, chosen.places[None], target)[0] * chosen.directions
    ends = np.select([past > 0, past <= 0], axis.ends, np.nan)
    return quantity.replaced(~reached, ends)
