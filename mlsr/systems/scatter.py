"""The likelihood of an equation's errors, row by row, with or without the assumption that they are normal.

A line fits as well either way round if its errors are taken as normal. If they are not normal, only the true
direction leaves errors that are independent of the input; the other mixes two noises, which brings them nearer to
the normal, the shape that is longest to describe.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from mlsr.search.terms_fit import spread
from mlsr.structures.prior import occam

# A value that holds this share of the rows is a point mass, which no density describes. For the same reason no
# component is narrower than this share of the errors' spread.
ATOM = 0.1
MAX_STEPS = 100
TOLERANCE = 0.02


@dataclass(frozen=True)
class Scatter:
    """An equation's errors.

    Attributes
    ----------
    y, errors
        ``(n,)`` the variable, and its residuals times the root of the user's weights.
    misfit
        -log likelihood, with normal errors and any random effects.
    damping
        The root of any further weights under which that was measured.
    """

    y: np.ndarray
    errors: np.ndarray
    misfit: float
    damping: np.ndarray | float = 1.0

    @cached_property
    def is_continuous(self) -> bool:
        """Whether the variable can have a density."""
        return bool(np.unique(self.y, return_counts=True)[1].max() < ATOM * len(self.y))

    def losses(self, any_shape: bool) -> np.ndarray:
        """Share the misfit among the rows. With ``any_shape``, the errors are a mixture of normals."""
        rest = self.misfit / len(self.y) - self._normal.mean()
        return rest + (self._mixed if any_shape else self._normal)

    @cached_property
    def _normal(self) -> np.ndarray:
        squares = (self.errors * self.damping) ** 2
        return 0.5 * (squares / squares.mean() + np.log(2 * np.pi * squares.mean())) - np.log(self.damping)

    @cached_property
    def _mixed(self) -> np.ndarray:
        scale = spread(self.errors)
        return mixture_losses((self.errors - np.median(self.errors)) / scale) + np.log(scale)


def mixture_losses(values: np.ndarray) -> np.ndarray:
    """Return each value's -log density under the best mixture of normals, with its share of the mixture's charge.

    The values have a median of 0 and a spread of 1. A component has three parameters, each learnt from all rows.
    """
    n, best = len(values), _fit_mixture(values, np.ones((1, len(values))))
    # Components that start side by side find skew and short tails; those that start within each other, long tails.
    orders = [each.argsort().argsort() for each in (values, np.abs(values))]
    for count in range(2, n):
        fits = [_fit_mixture(values, np.eye(count)[:, order * count // n]) for order in orders]
        larger = min(fits, key=np.sum) + 3 * (count - 1) * occam(n) / 2 / n
        if larger.sum() >= best.sum():
            break
        best = larger
    return best


def _fit_mixture(values: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """Run the EM algorithm from each component's share ``(k, n)`` of each value, and return the -log densities."""
    last = np.inf
    for _ in range(MAX_STEPS):
        counts = shares.sum(axis=1, keepdims=True) + 1e-300
        squares = (values - shares @ values[:, None] / counts) ** 2
        variances = np.maximum((shares * squares).sum(axis=1, keepdims=True) / counts, ATOM**2)
        logs = np.log(counts / len(values)) - 0.5 * (squares / variances + np.log(2 * np.pi * variances))
        shares = np.exp(logs - (top := logs.max(axis=0)))
        densities = shares.sum(axis=0)
        shares /= densities
        losses = -top - np.log(densities)
        if last - losses.sum() < TOLERANCE:
            break
        last = losses.sum()
    return np.asarray(losses)
