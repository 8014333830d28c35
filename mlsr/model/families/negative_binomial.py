"""Overdispersed counts."""

import math
from typing import Any

import numpy as np
from scipy.special import betainc, rel_entr

from mlsr.core import likelihoods
from mlsr.model.families.base import Shape
from mlsr.model.families.poisson import Poisson


class NegativeBinomial(Poisson):
    """The variance is ``mean + mean**2 / size``."""

    name, code = "negative_binomial", likelihoods.NEGATIVE_BINOMIAL
    shape = Shape("size", math.exp(2), math.exp(-7), math.exp(14))
    shape_meaning = "The variance is mean + mean**2/size"
    wider = None

    def variance(self, mean: np.ndarray, scale: np.ndarray, shape: float, weights: np.ndarray) -> np.ndarray:
        return (mean + mean**2 / shape) / weights

    def distribution(self, mean: np.ndarray, scale: np.ndarray, shape: float, weights: np.ndarray) -> Any:
        from scipy import stats

        return stats.nbinom(shape, shape / (shape + mean))

    def cdf(self, y: np.ndarray, mean: np.ndarray, scale: np.ndarray, shape: float, weights: np.ndarray) -> np.ndarray:
        return np.where(y < 0, 0.0, betainc(shape, y + 1, shape / (shape + mean)))

    def deviance(
        self, y: np.ndarray, mean: np.ndarray, scale: np.ndarray, shape: float, weights: np.ndarray
    ) -> np.ndarray:
        return 2 * weights * (rel_entr(y, mean) - (y + shape) * np.log1p((y - mean) / (mean + shape)))
