"""Limits for a curve, and for a new row."""

from collections.abc import Callable
from numbers import Real
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri, stdtr

from mlsr.errors import MlsrError
from mlsr.fitting.estimate import Uncertainty
from mlsr.inference import variance
from mlsr.inference.mixture import Mixture
from mlsr.inference.model import Model, chunks, innermost
from mlsr.inference.serial import Carried
from mlsr.model.noise import Noise

# The error in the fixed effects bends with the curve as a new group's effects do, up to as much again as theirs.
MOST_BENT = 2.0


def check_alpha(alpha: object) -> None:
    """Refuse an error rate that gives no interval."""
    if not isinstance(alpha, Real) or not 0 < float(alpha) < 1:
        raise MlsrError(f"alpha must lie between 0 and 1, such as 0.05 for 95% intervals; got {alpha!r}.")


def check_band(model: Model, weights: np.ndarray | None, alpha: float, scale: str) -> None:
    """Refuse limits that do not exist."""
    check_alpha(alpha)
    if weights is not None and scale == "link" and not model.noise.family.scaled:
        raise MlsrError(
            f"A {model.noise.name} row has no value on the link scale. Use interval='confidence', or scale='response'."
        )


class Limit(NamedTuple):
    """Some rows' lower or upper limits, and ``cdf(y, positions)``: the distribution that they are cut from."""

    value: np.ndarray
    cdf: Callable[[np.ndarray, np.ndarray], np.ndarray]


@np.errstate(all="ignore")
def band(
    model: Model,
    uncertainty: Uncertainty,
    x: np.ndarray,
    codes: np.ndarray,
    fresh: np.ndarray,
    weights: np.ndarray | None,
    alpha: float,
    scale: str,
) -> np.ndarray:
    """Return ``(3, n)``: the curve, and its lower and upper limits.

    Parameters
    ----------
    fresh
        ``(n_levels, n)``: where a row belongs to a new group, whose own effects are part of the uncertainty. At its
        other unknown levels the limits are for the population's curve itself.
    weights
        The weights of new rows, for limits on those; None for limits on the curve.
    """
    check_band(model, weights, alpha, scale)
    pieces = []
    for rows in chunks(x.shape[1], len(model.parameters) + len(uncertainty.residual_slopes)):
        curve = Curve(model, uncertainty, x[:, rows], codes[:, rows], fresh[:, rows])
        if weights is None:
            found = np.array([curve.eta, *(limit.value for limit in curve.confidence(alpha, scale, model.noise))])
            pieces.append(found if scale == "link" else model.noise.mean(found))
        else:
            limits = (limit.value for limit in curve.prediction(alpha, weights[rows]))
            pieces.append(np.array([model.noise.mean(curve.eta), *limits]))
    return np.hstack(pieces)


class Curve:
    """The equation's value in some rows, with its error. New rows may have part of their residuals ``carried`` in."""

    def __init__(
        self,
        model: Model,
        uncertainty: Uncertainty,
        x: np.ndarray,
        codes: np.ndarray,
        fresh: np.ndarray,
        carried: Carried | None = None,
    ) -> None:
        self.model, self.uncertainty, self.x, self.codes = model, uncertainty, x, codes
        self.eta, gradient = model.gradient(x, codes)
        self.shift: np.ndarray | float = carried.shift if carried else 0.0
        self.left: np.ndarray | float = carried.left if carried else 1.0
        between = variance.of_effects(model, uncertainty, gradient, fresh)
        # An error in the curve is in the neighbours' residuals too, with the other sign.
        net = gradient - carried.gradient if carried else gradient
        self.error = variance.of_estimates(model, uncertainty, net, codes) + between
        if carried:
            unshared = carried.unshared(model, uncertainty, gradient, codes)
            self.error = variance.Variance(np.maximum(self.error.value + unshared, 0), self.error.slopes)
        self.varying = gradient[model.estimate.varying]
        # The covariance of the varying parameters with the equation's value, in a new group.
        self.pull = np.zeros_like(self.varying)
        for covariance, rows in zip(uncertainty.covariances, fresh, strict=True):
            self.pull += covariance @ np.where(rows, self.varying, 0)
        self.pull *= np.fmin(self.error.value / between.value, MOST_BENT)

    def confidence(self, alpha: float, scale: str, noise: Noise) -> list[Limit]:
        """Return the curve's limits on the link scale. Those for the response's are for ``noise.mean`` to convert."""
        if scale == "link":
            return self._limits(self.error, alpha, 0.0)
        error = variance.Variance(self.error.value + self.model.zero_share_variance, self.error.slopes)
        return self._limits(error, alpha, np.log(self.model.noise.kept_share / noise.kept_share))

    def prediction(self, alpha: float, weights: np.ndarray) -> list[Limit]:
        """Return the limits for a new row: its own distribution, mixed over the curve's."""
        noise, groups, weights = self.uncertainty.noise, innermost(self.codes), weights / self.left
        rows, centre = noise.at(self.eta, groups, weights), self.eta + self.shift
        if noise.family.scaled:
            total = self.error + variance.of_residuals(self.uncertainty, rows.variance, self.codes)
        else:
            on_link = rows.variance / noise.family.link.slope(noise.family.link.inverse(self.eta)) ** 2
            total = variance.Variance(self.error.value + np.nan_to_num(on_link, posinf=0.0), self.error.slopes)
        if noise.family.normal and not noise.follows_mean:
            return self._limits(total, alpha, self.shift)
        # The variances are estimates, so both sources of scatter widen as Student's quantile does over the normal one.
        score = -ndtri(alpha / 2)
        critical = total.critical(alpha)
        if noise.family.scaled:
            # The scale follows the curve, and not the residual that is carried in.
            weights = weights * (score / critical * noise.at(centre, groups, weights).scale / rows.scale) ** 2
        else:  # the family's own scatter cannot be widened, so the curve's takes its share too
            critical = np.sqrt(score**2 + (critical**2 - score**2) * np.nan_to_num(total.value / self.error.value))
        lower, upper = (
            Mixture(noise, centre, np.abs(limit - self.eta) / score, groups, weights)
            for limit in self._reach(self.error.se, critical)
        )
        return [Limit(lower.quantile(alpha / 2), lower.cdf), Limit(upper.quantile(1 - alpha / 2), upper.cdf)]

    def _limits(self, error: variance.Variance, alpha: float, shift: np.ndarray | float) -> list[Limit]:
        centre, critical, df = self.eta + shift, error.critical(alpha), error.df
        df = np.where(df > variance.LARGEST_DF, np.inf, df)

        def of_student(limit: np.ndarray) -> Limit:
            unit = np.maximum(np.abs(limit - centre) / critical, np.finfo(float).tiny)
            return Limit(limit, lambda y, rows: stdtr(df[rows], (y - centre[rows]) / unit[rows]))

        return [of_student(limit + shift) for limit in self._reach(error.se, critical)]

    def _reach(self, se: np.ndarray, critical: np.ndarray) -> np.ndarray:
        """Return ``eta -+ critical * se``, with the share of a new group's effects taken along the true curve.

        Those effects are normal in the parameters, so a curved equation makes the response skewed. The likeliest
        effects that reach the linear limit lie along ``pull``; the equation is evaluated there.
        """
        limits = self.eta + np.outer([-1, 1], critical * se)
        rows = np.flatnonzero(self.pull.any(axis=0) & np.isfinite(limits[0]))
        if len(rows):
            departures = self.model.departures(self.codes[:, rows])
            for limit, side in zip(limits, (-1, 1), strict=True):
                step = side * self.pull[:, rows] * (critical / se)[rows]
                curved = self.model.link_at(self.x[:, rows], departures + step.T) - self.eta[rows]
                straight = (step * self.varying[:, rows]).sum(axis=0)
                # Past a pole or a turning point the move says nothing, and the linear limit stands.
                limit[rows] += np.where(np.isfinite(curved) & (curved * straight > 0), curved - straight, 0)
        return limits
