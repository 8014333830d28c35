"""The variance of any function of the parameters, with Satterthwaite's degrees of freedom.

Every standard error, test and interval comes from here. A function is given by its gradient in the working
parameters, and by the codes of the groups whose parameters it takes.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import stdtrit

from mlsr.fitting.estimate import Uncertainty
from mlsr.formula import ModelSpec
from mlsr.inference.model import Model, chunks, innermost, own_codes

# Past this, Student's quantiles are the normal ones to four digits.
LARGEST_DF = 1e4


@dataclass(frozen=True)
class Variance:
    """The estimated variances of ``n`` quantities, and how those estimates err.

    Attributes
    ----------
    value
        ``(n,)``.
    slopes
        ``(k + 1, n)``: their slopes in independent standard normal errors. The first ``k`` are the variance parameters'
        coordinates in ``Uncertainty``, and the last is the error in a group's own residual variance.
    """

    value: np.ndarray
    slopes: np.ndarray

    def __add__(self, other: "Variance") -> "Variance":
        return Variance(self.value + other.value, self.slopes + other.slopes)

    def times(self, factor: np.ndarray) -> "Variance":
        """Multiply by ``(n,)`` known factors."""
        return Variance(factor * self.value, factor * self.slopes)

    @property
    def se(self) -> np.ndarray:
        """The standard errors."""
        return np.sqrt(self.value)

    @property
    def df(self) -> np.ndarray:
        """Satterthwaite's degrees of freedom: at least 1, and to four digits, which lets rows share their quantiles."""
        with np.errstate(all="ignore"):
            df = np.maximum(2 / np.where(self.value == 0, 0, (self.slopes / self.value) ** 2).sum(axis=0), 1)
            unit = 10 ** np.maximum(3 - np.floor(np.log10(df)), 0)
        return np.rint(df * unit) / unit

    def critical(self, alpha: float) -> np.ndarray:
        """Return the multiple of the standard error that gives a two-sided interval."""
        df = self.df
        distinct, positions = np.unique(np.where(df > LARGEST_DF, np.inf, df), return_inverse=True)
        return -stdtrit(distinct, alpha / 2)[positions]


@np.errstate(all="ignore")
def of_estimates(model: Model, uncertainty: Uncertainty, gradient: np.ndarray, codes: np.ndarray) -> Variance:
    """Return the variance of the error in functions of known groups' parameters, given ``(p, n)`` gradients.

    For the population this is lmerTest's. A group's error rests on the variance between groups as far as the group is
    shrunk to the population, and on the residual variance for the rest.
    """
    prior = _quadratic(gradient, uncertainty.fixed_cov, uncertainty.fixed_slopes)
    known = codes >= 0
    if not known.any():
        return prior
    prior += of_effects(model, uncertainty, gradient, known)
    error = squared_error(model, uncertainty, gradient, codes)
    shrunk = np.minimum(error / prior.value, 1) if model.estimate.pooling == "partial" else ~known.any(axis=0)
    borrowed = prior.times(np.where(prior.value > 0, shrunk * error / prior.value, 0))
    own = of_residuals(uncertainty, error - borrowed.value, codes)
    return Variance(error, borrowed.slopes + own.slopes)


def of_effects(model: Model, uncertainty: Uncertainty, gradient: np.ndarray, chosen: np.ndarray) -> Variance:
    """Return the variance that a random group adds at each of the ``(n_levels, n)`` chosen levels."""
    n, varying = gradient.shape[1], gradient[model.estimate.varying]
    total = Variance(np.zeros(n), np.zeros((len(uncertainty.residual_slopes) + 1, n)))
    for rows, covariance, slopes in zip(chosen, uncertainty.covariances, uncertainty.covariance_slopes, strict=True):
        if rows.any():
            total += _quadratic(np.where(rows, varying, 0), covariance, slopes)
    return total


def of_residuals(uncertainty: Uncertainty, value: np.ndarray, codes: np.ndarray) -> Variance:
    """Describe ``(n,)`` variances that are multiples of their rows' residual variance."""
    slopes = np.outer(np.append(uncertainty.residual_slopes, 0), value)
    if uncertainty.group_df is not None:
        groups = innermost(codes)
        known = groups >= 0
        slopes[:, known] = 0
        slopes[-1, known] = value[known] * np.sqrt(2 / uncertainty.group_df[groups[known]])
    return Variance(value, slopes)


@np.errstate(invalid="ignore", over="ignore")
def squared_error(model: Model, uncertainty: Uncertainty, gradient: np.ndarray, codes: np.ndarray) -> np.ndarray:
    """Return the value of ``of_estimates`` alone, by the formula in ``Uncertainty``."""
    counted = _counted(model, codes)
    used, varying = gradient.any(axis=1), gradient[model.estimate.varying]
    loadings, out = uncertainty.loadings[used], np.zeros(gradient.shape[1])
    for rows in chunks(len(out), (loadings.shape[1] + len(varying)) * max(len(varying), 1)):
        shared = gradient[used, rows].T @ loadings
        for level, known in enumerate(counted[:, rows]):
            groups, own = codes[level, rows][known], varying[:, rows][:, known].T
            shared[known] += np.einsum("nq,nqs->ns", own, uncertainty.group_loadings[level][groups])
            out[rows][known] += np.einsum("nq,nqr,nr->n", own, uncertainty.group_covs[level][groups], own)
        out[rows] += np.einsum("ns,ns->n", shared, shared)
    return np.maximum(out, 0)


def covariance_with(model: Model, uncertainty: Uncertainty, gradient: np.ndarray, codes: np.ndarray) -> np.ndarray:
    """Return ``(p, n)``: the covariance of the error in each function with those in its groups' parameters."""
    varying, found = np.array(model.estimate.varying, int), np.zeros(gradient.shape)
    shared = gradient.T @ uncertainty.loadings
    levels = [(level, np.flatnonzero(known)) for level, known in enumerate(_counted(model, codes))]
    for level, rows in levels:
        own = gradient[varying][:, rows]
        shared[rows] += np.einsum("qn,nqs->ns", own, uncertainty.group_loadings[level][codes[level, rows]])
        found[np.ix_(varying, rows)] += np.einsum("nqr,rn->qn", uncertainty.group_covs[level][codes[level, rows]], own)
    for level, rows in levels:
        loadings = uncertainty.group_loadings[level][codes[level, rows]]
        found[np.ix_(varying, rows)] += np.einsum("nqs,ns->qn", loadings, shared[rows])
    return found + uncertainty.loadings @ shared.T


def _counted(model: Model, codes: np.ndarray) -> np.ndarray:
    """Mark each row's known groups at the crossed levels, and its deepest among the nested ones."""
    counted = codes >= 0
    for level in range(model.n_levels - 1):
        if not model.crossed[level]:
            counted[level] &= (codes[level + 1 :] < 0).all(axis=0)
    return counted


def of_fitted_curves(model: Model, uncertainty: Uncertainty, spec: ModelSpec, rows: np.ndarray) -> np.ndarray:
    """Return the squared error of the equation's value in some of the fitted rows, given their positions."""
    codes, pieces = own_codes(spec), [rows[part] for part in chunks(len(rows), len(model.parameters))]
    return np.concatenate(
        [
            squared_error(model, uncertainty, model.gradient(spec.x[:, own], codes[:, own])[1], codes[:, own])
            for own in pieces
        ]
    )


def _quadratic(gradient: np.ndarray, covariance: np.ndarray, slopes: np.ndarray) -> Variance:
    """Return ``g' C g`` for each column ``g``, given the ``(k, p, p)`` slopes of ``C``."""
    used = np.flatnonzero(gradient.any(axis=1))
    gradient, block = gradient[used], np.ix_(used, used)
    forms = [np.einsum("pn,pn->n", matrix[block] @ gradient, gradient) for matrix in (covariance, *slopes)]
    return Variance(np.maximum(forms[0], 0), np.array([*forms[1:], np.zeros(gradient.shape[1])]))
