"""The one path from a function of the parameters to its estimate and its interval."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import ndtr, ndtri, stdtr, stdtrit

from mlsr.fitting.estimate import Uncertainty
from mlsr.inference import variance
from mlsr.inference.intervals import check_alpha
from mlsr.inference.model import Model
from mlsr.inference.variance import Variance

Reach = Callable[[np.ndarray], np.ndarray]

# The normal scores at which the finalists' distributions are tabulated to be mixed, in units of the interval's own.
_MIXED_AT = np.linspace(-2, 2, 17)


@dataclass(frozen=True)
class Quantity:
    """The estimates of ``n`` quantities, with their errors.

    Attributes
    ----------
    value, error
        ``(n,)``; the variances are by the delta method.
    reach
        From ``(m, n)`` signed multiples of the standard error to the limits that they stand for. By default those lie
        on a straight line; a quantity that is bounded or skewed bends it.
    """

    value: np.ndarray
    error: Variance
    reach: Reach | None = None

    @np.errstate(all="ignore")
    def at(self, multiples: np.ndarray) -> np.ndarray:
        """Return the limits at ``(m, n)`` multiples of the standard error."""
        straight = self.value + multiples * self.error.se
        if self.reach is None:
            return straight
        return np.where(np.isfinite(straight) & (self.error.value > 0), self.reach(multiples), straight)

    @np.errstate(all="ignore")
    def kept_positive(self, positive: np.ndarray | bool) -> "Quantity":
        """Take the limits of the ``positive`` ones on the log scale."""
        value, se = self.value, self.error.se
        logged = positive & (value > 0)
        return Quantity(value, self.error, lambda t: np.where(logged, value * np.exp(t * se / value), value + t * se))

    def replaced(self, chosen: np.ndarray, values: np.ndarray) -> "Quantity":
        """Give the ``chosen`` ones other values, which have no error."""
        error = Variance(np.where(chosen, 0, self.error.value), np.where(chosen, 0, self.error.slopes))
        return Quantity(np.where(chosen, values, self.value), error, self.reach)

    def blanked(self, lost: np.ndarray) -> "Quantity":
        """Make the ``lost`` ones NaN."""
        factor = np.where(lost, np.nan, 1.0)
        return Quantity(self.value * factor, self.error.times(factor), self.reach)


def measure(
    model: Model, uncertainty: Uncertainty, value: np.ndarray, gradient: np.ndarray, codes: np.ndarray | None = None
) -> Quantity:
    """Give errors to ``(n,)`` values with ``(p, n)`` gradients in some groups' parameters, or the population's."""
    codes = model.population(len(value)) if codes is None else codes
    return Quantity(value, variance.of_estimates(model, uncertainty, gradient, codes))


def with_extra_zeros(model: Model, quantity: Quantity, size: np.ndarray | float = 1.0) -> Quantity:
    """Add the error that an estimated share of extra zeros leaves in a mean of some size, or in its logarithm."""
    error = Variance(quantity.error.value + model.zero_share_variance * size**2, quantity.error.slopes)
    return Quantity(quantity.value, error)


@np.errstate(all="ignore")
def as_response(model: Model, link: Quantity) -> Quantity:
    """Carry values of the equation, and their limits, to the response's scale."""
    noise, link = model.noise, with_extra_zeros(model, link)
    error = link.error.times(noise.mean_slope(link.value) ** 2)
    return Quantity(noise.mean(link.value), error, lambda multiples: noise.mean(link.at(multiples)))


@np.errstate(all="ignore")
def p_values(quantity: Quantity) -> np.ndarray:
    """Return two-sided p-values against zero."""
    se = quantity.error.se
    return 2 * stdtr(quantity.error.df, -np.abs(quantity.value) / np.where(se > 0, se, np.nan))


@np.errstate(all="ignore")
def tabulate(
    quantity: Quantity,
    index: pd.Index,
    alpha: float,
    *,
    rivals: Sequence[tuple[float, Quantity]] = (),
    critical: np.ndarray | None = None,
) -> pd.DataFrame:
    """Tabulate ``estimate``, ``se``, ``df``, ``lower`` and ``upper``.

    Parameters
    ----------
    rivals
        The same quantities under other equations, each with its share of belief; the rest is this one's. The limits
        widen to the quantiles of the mixture, and the error to the mixture's root mean square about the estimate.
    critical
        The multiples of the standard error, where they are not Student's.
    """
    check_alpha(alpha)
    critical = quantity.error.critical(alpha) if critical is None else critical
    se, (lower, upper) = quantity.error.se, quantity.at(np.outer([-1, 1], critical))
    if rivals:
        mixed = [(1 - sum(weight for weight, _ in rivals), quantity), *rivals]
        low, high = _mixed_limits(mixed, alpha)
        lower, upper = np.minimum(lower, low), np.maximum(upper, high)
        squares = np.array([each.error.value + (each.value - quantity.value) ** 2 for _, each in mixed])
        weights = np.array([[weight] for weight, _ in mixed]) * np.isfinite(squares)
        se = np.maximum(se, np.sqrt((weights * np.where(weights > 0, squares, 0)).sum(axis=0) / weights.sum(axis=0)))
    df = np.where(np.isnan(se), np.nan, quantity.error.df)
    return pd.DataFrame({"estimate": quantity.value, "se": se, "df": df, "lower": lower, "upper": upper}, index)


def _mixed_limits(mixed: list[tuple[float, Quantity]], alpha: float) -> np.ndarray:
    """Return ``(2, n)`` quantiles of a mixture of confidence distributions. One that is undefined has no share."""
    scores = -ndtri(alpha / 2) * _MIXED_AT
    multiples = [stdtrit(np.nan_to_num(each.error.df, nan=np.inf), ndtr(scores)[:, None]) for _, each in mixed]
    tables = np.array([each.at(own) for (_, each), own in zip(mixed, multiples, strict=True)])
    shares = np.array([[weight] for weight, _ in mixed]) * ~np.isnan(tables).any(axis=1)
    shares /= shares.sum(axis=0)

    def below(value: np.ndarray) -> np.ndarray:
        """Interpolate each finalist's normal score at ``(n,)`` values, and mix the probabilities."""
        count = (tables <= value).sum(axis=1)
        place = np.clip(count - 1, 0, len(scores) - 2)
        left, right = (np.take_along_axis(tables, (place + step)[:, None], 1)[:, 0] for step in (0, 1))
        score = scores[place] + (scores[1] - scores[0]) * np.nan_to_num((value - left) / (right - left), nan=1.0)
        return (shares * np.select([count == 0, count == len(scores)], [0, 1], ndtr(score))).sum(axis=0)

    knots, rows = np.sort(tables.reshape(-1, tables.shape[2]), axis=0), np.arange(tables.shape[2])
    limits = []
    for probability in alpha / 2, 1 - alpha / 2:
        # First the two knots that hold the quantile, which may be infinite, and then the place between them.
        first, last = np.full(len(rows), -1), (~np.isnan(knots)).sum(axis=0) - 1
        while (last - first > 1).any():
            middle = (first + last + 1) // 2
            enough = below(knots[middle, rows]) >= probability
            first, last = np.where(enough, first, middle), np.where(enough, middle, last)
        low, high = knots[np.maximum(first, 0), rows], knots[last, rows]
        for _ in range(12):
            value = (low + high) / 2
            enough = below(value) >= probability
            low, high = np.where(enough, low, value), np.where(enough, value, high)
        limits.append(low if probability < 0.5 else high)
    return np.array(limits)
