"""Normal residuals."""

from typing import Any

import numpy as np

from mlsr.core import likelihoods
from mlsr.model.families.base import IDENTITY, Family


class Gaussian(Family):
    """The response is the equation plus a normal residual."""

    name, code, link = "gaussian", likelihoods.GAUSSIAN, IDENTITY
    scaled = True

    def constant(self, y: np.ndarray, weights: np.ndarray) -> float:
        return float(len(y) * np.log(2 * np.pi) - np.log(weights).sum())

    def variance(self, mean: np.ndarray, scale: np.ndarray, shape: float, weights: np.ndarray) -> np.ndarray:
        return scale**2 / weights

    def distribution(self, mean: np.ndarray, scale: np.ndarray, shape: float, weights: np.ndarray) -> Any:
        from scipy import stats

        return stats.norm(mean, scale / np.sqrt(weights))
