"""Shares of successes."""

from typing import Any

import numpy as np
from scipy.special import betainc, gammaln, rel_entr

from mlsr.core import likelihoods
from mlsr.model.families.base import LOGIT, Family


class Binomial(Family):
    """The response is the share of successes, and its weight is the number of trials."""

    name, code, link = "binomial", likelihoods.BINOMIAL, LOGIT
    discrete = trials = True

    def working(self, y: np.ndarray, root_weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        share = (root_weights**2 * y + 0.5) / (root_weights**2 + 1)
        return np.log(share / (1 - share)), root_weights * np.sqrt(share * (1 - share))

    def constant(self, y: np.ndarray, weights: np.ndarray) -> float:
        return float(-2 * (gammaln(weights + 1) - gammaln(weights * y + 1) - gammaln(weights * (1 - y) + 1)).sum())

    def variance(self, mean: np.ndarray, scale: np.ndarray, shape: float, weights: np.ndarray) -> np.ndarray:
        return mean * (1 - mean) / weights

    def distribution(self, mean: np.ndarray, scale: np.ndarray, shape: float, weights: np.ndarray) -> Any:
        from scipy import stats

        return stats.binom(self.steps(weights).astype(np.int64), mean)

    def cdf(self, y: np.ndarray, mean: np.ndarray, scale: np.ndarray, shape: float, weights: np.ndarray) -> np.ndarray:
        trials = self.steps(weights)
        successes = np.rint(y * trials)
        inside = betainc(trials - successes, successes + 1, 1 - mean)
        return np.where(successes < 0, 0.0, np.where(successes >= trials, 1.0, inside))

    def unit_deviance(self, y: np.ndarray, mean: np.ndarray) -> np.ndarray:
        return 2 * (rel_entr(y, mean) + rel_entr(1 - y, 1 - mean))
