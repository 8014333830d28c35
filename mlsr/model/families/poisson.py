"""Counts whose variance is their mean."""

from typing import Any

import numpy as np
from scipy.special import gammaincc, gammaln, kl_div

from mlsr.core import likelihoods
from mlsr.model.families.base import LOG, Family, refuse


class Poisson(Family):
    """A weight multiplies a row's log-likelihood."""

    name, code, link = "poisson", likelihoods.POISSON, LOG
    discrete = counts = True
    wider: str | None = "negative_binomial"

    def check(self, y: np.ndarray, name: str) -> None:
        subject = f"The {self.name} response {name} is a count, and"
        remedy = "For a rate, model the count with offset(log(exposure)); otherwise use family='gaussian'."
        refuse(y < 0, y, f"{subject} cannot be negative", remedy)
        refuse(np.abs(y - np.round(y)) > 1e-7, y, f"{subject} must be a whole number, not fractional", remedy)

    def working(self, y: np.ndarray, root_weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return np.log(y + 0.5), root_weights * np.sqrt((y + 0.5) / (1 + 0.1 * y))

    def constant(self, y: np.ndarray, weights: np.ndarray) -> float:
        return float(2 * weights @ gammaln(y + 1))

    def variance(self, mean: np.ndarray, scale: np.ndarray, shape: float, weights: np.ndarray) -> np.ndarray:
        return mean / weights

    def distribution(self, mean: np.ndarray, scale: np.ndarray, shape: float, weights: np.ndarray) -> Any:
        from scipy import stats

        return stats.poisson(mean)

    def cdf(self, y: np.ndarray, mean: np.ndarray, scale: np.ndarray, shape: float, weights: np.ndarray) -> np.ndarray:
        return np.where(y < 0, 0.0, gammaincc(y + 1, mean))

    def unit_deviance(self, y: np.ndarray, mean: np.ndarray) -> np.ndarray:
        return 2 * kl_div(y, mean)
