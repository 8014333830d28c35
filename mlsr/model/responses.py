"""The distribution of some rows' responses about their curves."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from mlsr.model.families import Family

LARGEST_COUNT = 2.0**52


@dataclass(frozen=True)
class Responses:
    """A family's distribution for each of ``n`` rows, mixed with a share of extra zeros.

    ``centre`` is the equation on the response's scale, and ``scale`` a row's scale at a weight of 1.
    """

    family: Family
    centre: np.ndarray
    scale: np.ndarray
    shape: float
    weights: np.ndarray
    zero_share: float

    @property
    def mean(self) -> np.ndarray:
        """The means, extra zeros included."""
        return (1 - self.zero_share) * self.centre

    @property
    def variance(self) -> np.ndarray:
        """The variances; in a scaled family the squared scales, since Student's t may have no variance."""
        if self.family.scaled:
            return self.scale**2 / self.weights
        extra = self.zero_share * self.centre**2 / self.weights
        return (1 - self.zero_share) * (self.family.variance(*self._arguments) + extra)

    @property
    def information(self) -> np.ndarray:
        """The information in each row on its equation's value; with extra zeros, that in its mean and variance."""
        if not self.zero_share:
            return self.family.information(*self._arguments)
        slope, variance = (1 - self.zero_share) * self.family.link.slope(self.centre), self.variance
        return np.divide(slope**2, variance, out=np.zeros(len(slope)), where=variance > 0)

    def cdf(self, y: np.ndarray) -> np.ndarray:
        """Return the probability of a response of at most ``y``."""
        own = self.family.cdf(y, *self._arguments)
        return self.zero_share * (y >= 0) + (1 - self.zero_share) * own if self.zero_share else own

    def below(self, y: np.ndarray) -> np.ndarray:
        """Return the probability of a response of less than ``y``."""
        return self.cdf(y - self.family.discrete / self.family.steps(self.weights))

    def quantile(self, probability: np.ndarray) -> np.ndarray:
        """Invert ``cdf``."""
        rest = (probability - self.zero_share) / (1 - self.zero_share)
        found = self.family.distribution(*self._arguments).ppf(rest) / self.family.steps(self.weights)
        return np.where(rest > 0, found, 0.0) if self.zero_share else found

    def deviance(self, y: np.ndarray) -> np.ndarray:
        """Return twice the log-likelihood that each row loses against a perfect fit."""
        own = np.maximum(self.family.deviance(y, *self._arguments), 0)
        if not self.zero_share:
            return own
        return np.where(y == 0, -2 * self.weights * np.log(self.cdf(np.zeros(len(y)))), own)

    def draw(self, rng: np.random.Generator) -> np.ndarray:
        """Draw independent responses; NaN where the equation is undefined."""
        defined = np.abs(self.centre) < (LARGEST_COUNT if self.family.discrete else np.inf)
        centre, scale = np.where(defined, self.centre, 0.5), np.where(defined, self.scale, 1.0)
        law = self.family.distribution(centre, scale, self.shape, self.weights)
        values = law.rvs(len(centre), rng) / self.family.steps(self.weights)
        if self.zero_share:
            values *= rng.random(len(values)) >= self.zero_share
        return np.where(defined, values, np.nan)

    @property
    def _arguments(self) -> tuple[Any, Any, float, Any]:
        return self.centre, self.scale, self.shape, self.weights
