"""Normal residuals."""

from typing import Any

import numpy as np
from scipy.special import ndtr

from mlsr.core import likelihoods
from mlsr.model.families.base import IDENTITY, Family


class Gaussian(Family):
    """The response is the equation plus a normal residual."""

    name, code, link = "gaussian", likelihoods.GAUSSIAN, IDENTITY
    scaled = normal = True
    wider: str | None = "student"

    def constant(self, y: np.ndarray, weights: np.ndarray) -> float:
        return float(len(y) * np.log(2 * np.pi) - np.log(weights).sum())

    def variance(self, mean: np.ndarray, scale: np.ndarray, shape: float, weights: np.ndarray) -> np.ndarray:
        return scale**2 / weights

    def distribution(self, mean: np.ndarray, scale: np.ndarray, shape: float, weights: np.ndarray) -> Any:
        from scipy import stats

        return stats.norm(mean, scale / np.sqrt(weights))

    def cdf(self, y: np.ndarray, mean: np.ndarray, scale: np.ndarray, shape: float, weights: np.ndarray) -> np.ndarray:
        return ndtr((y - mean) / scale * np.sqrt(weights))

    def unit_deviance(self, y: np.ndarray, mean: np.ndarray) -> np.ndarray:
        return (y - mean) ** 2

    def deviance(
        self, y: np.ndarray, mean: np.ndarray, scale: np.ndarray, shape: float, weights: np.ndarray
    ) -> np.ndarray:
        return weights * ((y - mean) / scale) ** 2
