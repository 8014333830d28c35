"""Areas under curves, by Gauss-Legendre quadrature on panels that are halved until they agree."""

import numpy as np

from mlsr.inference.curves import Curves
from mlsr.inference.model import chunks
from mlsr.inference.quantity import Quantity, with_extra_zeros

_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(6)
_TOLERANCE = 1e-7
_ROUNDS, _MOST_PANELS = 44, 4096
# The panels shrink towards the start, where a fast absorption would otherwise slip between the nodes.
_EDGES = np.concatenate([[0], 8.0 ** np.arange(-5, -1), np.linspace(0, 1, 9)[1:]])


@np.errstate(all="ignore")
def under(curves: Curves, start: float, end: float, unit: float, never_negative: bool) -> Quantity:
    """Integrate the mean response; NaN where the integral diverges. Half of an endless range's nodes lie in a ``unit``.

    The limits are on the log scale if the response is ``never_negative``.
    """
    noise = curves.model.noise

    def nodes(low: np.ndarray, high: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the places and the weights of some panels of the unit interval, as columns."""
        half = (high - low)[:, None] / 2
        shares, weights = (low[:, None] + half * (1 + _NODES)).reshape(-1, 1), (half * _WEIGHTS).reshape(-1, 1)
        if np.isfinite(end):
            return start + (end - start) * shares, (end - start) * weights
        return start + unit * shares / (1 - shares), unit * weights / (1 - shares) ** 2

    def sums(low: np.ndarray, high: np.ndarray) -> np.ndarray:
        places, weights = nodes(low, high)
        return (weights * noise.mean(curves.link(places))).reshape(len(low), -1, len(curves)).sum(axis=1)

    low, high, done = _EDGES[:-1], _EDGES[1:], []
    whole = sums(low, high)
    size = np.abs(whole).sum(axis=0)
    for _ in range(_ROUNDS):
        middle = (low + high) / 2
        left, right = sums(low, middle), sums(middle, high)
        misses = np.abs(left + right - whole) / size
        size = np.where(np.isinf(misses).any(axis=0), np.nan, size)
        rough = (misses > _TOLERANCE).any(axis=1)
        done.append((low[~rough], high[~rough]))
        low, high = np.append(low[rough], middle[rough]), np.append(middle[rough], high[rough])
        whole = np.vstack([left[rough], right[rough]])
        if not 0 < len(low) <= _MOST_PANELS:
            break
    places, weights = nodes(*map(np.concatenate, zip(*done, (low, high), strict=True)))
    value, gradient = np.zeros(len(curves)), np.zeros((len(curves.model.parameters), len(curves)))
    for part in chunks(len(places), gradient.size):
        eta, slopes = curves.gradient(places[part])
        mean = noise.mean(eta)
        value += (weights[part] * mean).sum(axis=0)
        slopes *= weights[part] * noise.mean_slope(eta)
        # Far out, a curve that has rounded to zero can have the slope 0 times infinity.
        gradient += np.where(np.isnan(slopes) & (mean == 0), 0, slopes).sum(axis=1)
    lost = (misses > 1e3 * _TOLERANCE).any(axis=0) | ~np.isfinite(value + size)
    return (
        with_extra_zeros(curves.model, curves.measure(value, gradient), value)
        .kept_positive(never_negative)
        .blanked(lost)
    )
