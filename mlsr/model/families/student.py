"""Residuals with heavy tails."""

from typing import Any

import numpy as np
from scipy.special import stdtr

from mlsr.core import likelihoods
from mlsr.model.families.base import IDENTITY, Shape
from mlsr.model.families.gaussian import Gaussian


class Student(Gaussian):
    """The response is the equation plus a multiple of Student's t, with estimated degrees of freedom.

    Below one degree of freedom the likelihood grows without bound on any curve through a few rows.
    """

    name, code, link = "student", likelihoods.STUDENT, IDENTITY
    shape = Shape("degrees of freedom", 6.0, 1.0, 1e4)
    shape_meaning = "A residual is its scale times Student's t"
    quadrature = True
    normal, wider = False, None

    def variance(self, mean: np.ndarray, scale: np.ndarray, shape: float, weights: np.ndarray) -> np.ndarray:
        return scale**2 / weights * (shape / (shape - 2) if shape > 2 else np.inf)

    def distribution(self, mean: np.ndarray, scale: np.ndarray, shape: float, weights: np.ndarray) -> Any:
        from scipy import stats

        return stats.t(shape, mean, scale / np.sqrt(weights))

    def cdf(self, y: np.ndarray, mean: np.ndarray, scale: np.ndarray, shape: float, weights: np.ndarray) -> np.ndarray:
        return stdtr(shape, (y - mean) / scale * np.sqrt(weights))

    def deviance(
        self, y: np.ndarray, mean: np.ndarray, scale: np.ndarray, shape: float, weights: np.ndarray
    ) -> np.ndarray:
        return (shape + 1) * np.log1p(weights * ((y - mean) / scale) ** 2 / shape)

    def information(self, mean: np.ndarray, scale: np.ndarray, shape: float, weights: np.ndarray) -> np.ndarray:
        return (shape + 1) / (shape + 3) * weights / scale**2
