"""Positive responses with a constant coefficient of variation."""

from typing import Any

import numpy as np
from scipy.special import gammainc

from mlsr.core import likelihoods
from mlsr.model.families.base import LOG, Family, Shape, refuse


class Gamma(Family):
    """The variance is ``mean**2 / shape``. A weight multiplies the shape."""

    name, code, link = "gamma", likelihoods.GAMMA, LOG
    shape = Shape("shape", 5.0, 1e-3, 1e12)
    shape_meaning = "The variance is mean**2/shape"

    def check(self, y: np.ndarray, name: str) -> None:
        refuse(y <= 0, y, f"The gamma response {name} must be positive", "Drop those rows, or use family='gaussian'.")

    def working(self, y: np.ndarray, root_weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return np.log(y), root_weights

    def constant(self, y: np.ndarray, weights: np.ndarray) -> float:
        return float(2 * np.log(y).sum())

    def variance(self, mean: np.ndarray, scale: np.ndarray, shape: float, weights: np.ndarray) -> np.ndarray:
        return mean**2 / (shape * weights)

    def distribution(self, mean: np.ndarray, scale: np.ndarray, shape: float, weights: np.ndarray) -> Any:
        from scipy import stats

        return stats.gamma(shape * weights, scale=mean / (shape * weights))

    def cdf(self, y: np.ndarray, mean: np.ndarray, scale: np.ndarray, shape: float, weights: np.ndarray) -> np.ndarray:
        return gammainc(shape * weights, shape * weights * y / mean)

    def unit_deviance(self, y: np.ndarray, mean: np.ndarray) -> np.ndarray:
        return 2 * (y / mean - 1 - np.log(y / mean))

    def deviance(
        self, y: np.ndarray, mean: np.ndarray, scale: np.ndarray, shape: float, weights: np.ndarray
    ) -> np.ndarray:
        return shape * weights * self.unit_deviance(y, mean)
