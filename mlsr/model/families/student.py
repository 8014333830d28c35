"""Residuals with heavy tails."""

from typing import Any

import numpy as np

from mlsr.core import likelihoods
from mlsr.model.families.base import IDENTITY, Shape
from mlsr.model.families.gaussian import Gaussian


class Student(Gaussian):
    """The response is the equation plus a multiple of Student's t, with estimated degrees of freedom.

    Below one degree of freedom the likelihood grows without bound on any curve through a few rows.
    """

    name, code, link = "student", likelihoods.STUDENT, IDENTITY
    shape = Shape("degrees of freedom", 6.0, 1.0, 1e4)
    quadrature = True

    def variance(self, mean: np.ndarray, scale: np.ndarray, shape: float, weights: np.ndarray) -> np.ndarray:
        return scale**2 / weights * (shape / (shape - 2) if shape > 2 else np.inf)

    def distribution(self, mean: np.ndarray, scale: np.ndarray, shape: float, weights: np.ndarray) -> Any:
        from scipy import stats

        return stats.t(shape, mean, scale / np.sqrt(weights))
