"""Limits for a curve, and for a new row."""

from numbers import Real

import numpy as np
from scipy.special import ndtri

from mlsr.errors import MlsrError
from mlsr.fitting.estimate import Uncertainty
from mlsr.inference import variance
from mlsr.inference.mixture import Mixture
from mlsr.inference.model import Model, chunks, innermost

# The error in the fixed effects bends with the curve as a new group's effects do, up to as much again as theirs.
MOST_BENT = 2.0


def check_alpha(alpha: object) -> None:
    """Refuse an error rate that gives no interval."""
    if not isinstance(alpha, Real) or not 0 < float(alpha) < 1:
        raise MlsrError(f"alpha must lie between 0 and 1, such as 0.05 for 95% intervals; got {alpha!r}.")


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
    check_alpha(alpha)
    if weights is not None and scale == "link" and not model.noise.family.scaled:
        raise MlsrError(
            f"A {model.noise.name} row has no value on the link scale. Use interval='confidence', or scale='response'."
        )
    pieces = []
    for rows in chunks(x.shape[1], len(model.parameters) + len(uncertainty.residual_slopes)):
        curve = _Curve(model, uncertainty, x[:, rows], codes[:, rows], fresh[:, rows])
        pieces.append(curve.confidence(alpha, scale) if weights is None else curve.prediction(alpha, weights[rows]))
    return np.hstack(pieces)


class _Curve:
    """The equation's value in some rows, with its error."""

    def __init__(
        self, model: Model, uncertainty: Uncertainty, x: np.ndarray, codes: np.ndarray, fresh: np.ndarray
    ) -> None:
        self.model, self.uncertainty, self.x, self.codes = model, uncertainty, x, codes
        self.eta, gradient = model.gradient(x, codes)
        between = variance.of_effects(model, uncertainty, gradient, fresh)
        self.error = variance.of_estimates(model, uncertainty, gradient, codes) + between
        self.varying = gradient[model.estimate.varying]
        # The covariance of the varying parameters with the equation's value, in a new group.
        self.pull = np.zeros_like(self.varying)
        for covariance, rows in zip(uncertainty.covariances, fresh, strict=True):
            self.pull += covariance @ np.where(rows, self.varying, 0)
        self.pull *= np.fmin(self.error.value / between.value, MOST_BENT)

    def confidence(self, alpha: float, scale: str) -> np.ndarray:
        """Return the curve and its limits."""
        if scale == "link":
            return np.array([self.eta, *self._limits(self.error, alpha)])
        error = variance.Variance(self.error.value + self.model.zero_share_variance, self.error.slopes)
        return self.model.noise.mean(np.array([self.eta, *self._limits(error, alpha)]))

    def prediction(self, alpha: float, weights: np.ndarray) -> np.ndarray:
        """Return the mean and the limits for a new row: its own distribution, mixed over the curve's."""
        noise, groups = self.uncertainty.noise, innermost(self.codes)
        rows = noise.at(self.eta, groups, weights)
        if noise.family.scaled:
            total = self.error + variance.of_residuals(self.uncertainty, rows.variance, self.codes)
        else:
            on_link = rows.variance / noise.family.link.slope(noise.family.link.inverse(self.eta)) ** 2
            total = variance.Variance(self.error.value + np.nan_to_num(on_link, posinf=0.0), self.error.slopes)
        if noise.family.normal and not noise.follows_mean:
            return np.array([self.eta, *self._limits(total, alpha)])
        # The variances are estimates, so both sources of scatter widen as Student's quantile does over the normal one.
        score = -ndtri(alpha / 2)
        critical = total.critical(alpha)
        if noise.family.scaled:
            weights = weights * (score / critical) ** 2
        else:  # the family's own scatter cannot be widened, so the curve's takes its share too
            critical = np.sqrt(score**2 + (critical**2 - score**2) * np.nan_to_num(total.value / self.error.value))
        limits = [
            Mixture(noise, self.eta, np.abs(limit - self.eta) / score, groups, weights).quantile(probability)
            for limit, probability in zip(self._reach(self.error.se, critical), (alpha / 2, 1 - alpha / 2), strict=True)
        ]
        return np.array([self.model.noise.mean(self.eta), *limits])

    def _limits(self, error: variance.Variance, alpha: float) -> np.ndarray:
        return self._reach(error.se, error.critical(alpha))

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
