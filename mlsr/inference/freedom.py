"""Degrees of freedom, and the small-sample correction of maximum-likelihood variances.

Errors come in strata: one for each level, outermost first, and last the residual one. A stratum with ``m`` units that
spends ``q`` of them on fixed effects has ``m - q`` degrees of freedom, and maximum likelihood shrinks its variance by
``(m - q) / m``. Undoing that gives the REML standard errors of a balanced design.
"""

from dataclasses import dataclass

import numpy as np

from mlsr.formula import Level, ModelSpec
from mlsr.inference import families
from mlsr.inference.model import Model, own_units

CHUNK_CELLS = 2**21
CONTAINED = 1e-6
# Past this, Student's quantiles are the normal ones to four digits.
LARGEST_DF = 1e4


@dataclass(frozen=True)
class Freedom:
    """The strata of a fit.

    Attributes
    ----------
    df, inflation
        ``(n_levels + 1,)``: each stratum's degrees of freedom, and the factor that corrects its variances.
    fixed_parts
        ``(n_levels + 1, p, p)``: each stratum's share of the fixed effects' covariance, corrected.
    group_df
        The residual degrees of freedom in each innermost group, or once for a single level.
    """

    df: np.ndarray
    inflation: np.ndarray
    fixed_parts: np.ndarray
    group_df: np.ndarray

    @property
    def fixed_cov(self) -> np.ndarray:
        """The corrected covariance of the fixed effects."""
        return self.fixed_parts.sum(axis=0)


@dataclass(frozen=True)
class Uncertainty:
    """The variance of ``n`` quantities, as ``(n_levels + 1, n)`` parts by stratum with their degrees of freedom."""

    parts: np.ndarray
    dfs: np.ndarray

    @property
    def se(self) -> np.ndarray:
        """The standard errors."""
        return np.sqrt(self.parts.sum(axis=0))

    @property
    def df(self) -> np.ndarray:
        """Satterthwaite's degrees of freedom, to one decimal."""
        with np.errstate(divide="ignore", invalid="ignore"):
            total = self.parts.sum(axis=0)
            combined = 1 / ((self.parts / total) ** 2 / self.dfs).sum(axis=0)
        return np.round(np.where(total > 0, combined, self.dfs[-1]), 1)

    def critical(self, alpha: float) -> np.ndarray:
        """Return the multiple of the standard error that gives a two-sided interval."""
        from scipy.special import stdtrit

        df = self.df
        distinct, positions = np.unique(np.where(df > LARGEST_DF, np.inf, df), return_inverse=True)
        return -stdtrit(distinct, alpha / 2)[positions]


def count_freedom(model: Model, spec: ModelSpec) -> Freedom:
    """Work out the strata from the fitted rows."""
    estimate = model.estimate
    codes = spec.levels[-1].codes if spec.levels else np.zeros(len(spec.y), np.int64)
    sizes = np.bincount(codes).astype(float)
    if estimate.pooling == "none":
        return _without_pooling(model, sizes)
    p, n_varying = len(estimate.fixed), max(int(estimate.varying.sum()), 1)
    df, inflation, covered = [], [], []
    between, above = np.zeros(p, bool), 0
    jacobian = np.nan_to_num(model.link(spec.x, np.zeros_like(codes), gradient=True)[1], posinf=0, neginf=0)
    for level in spec.levels:
        now = between | _contained(jacobian, estimate.varying, level)
        units, spent = len(level.labels) - above, np.ceil((now.sum() - between.sum()) / n_varying)
        df.append(max(units - spent, 1.0))
        inflation.append(units / df[-1])
        covered.append(_given_the_rest(estimate.fixed_cov, now))
        between, above = now, len(level.labels)
    if spec.family == "gaussian":
        left = sizes - np.bincount(codes, np.nan_to_num(leverage(model, spec)))
        df.append(max(np.round(left.sum()), 1.0) if spec.levels else max(len(spec.y) - p, 1.0))
        inflation.append(1 + (p - between.sum()) / df[-1])
    else:
        df.append(np.inf)
        inflation.append(1.0)
    parts = np.diff([np.zeros((p, p)), *covered, estimate.fixed_cov], axis=0) * np.reshape(inflation, (-1, 1, 1))
    group_df = np.full(len(sizes), df[-1])
    if spec.family == "gaussian" and estimate.variance == "group":
        # Groups too small for a variance of their own share one.
        classes = np.unique(estimate.sigma, return_inverse=True)[1]
        class_df, shares = np.maximum(np.bincount(classes, left), 1), np.bincount(classes, sizes) / sizes.sum()
        group_df = class_df[classes]
        # Meier's term for a mean whose weights are estimated.
        parts[-1] *= 1 + 4 * np.sum(shares * (1 - shares) / class_df)
    return Freedom(np.array(df), np.array(inflation), parts, group_df)


def _without_pooling(model: Model, sizes: np.ndarray) -> Freedom:
    """Each group is a regression of its own, whose variances are already unbiased."""
    p = len(model.parameters)
    left = max(np.maximum(sizes - p, 0).sum(), 1.0)
    df = np.array([*(max(len(parents) - 1, 1) for parents in model.parents), left], dtype=float)
    parts = np.zeros((len(df), p, p))
    parts[0] = model.estimate.fixed_cov
    return Freedom(df, np.ones(len(df)), parts, np.where(sizes > p, sizes - p, left))


def _contained(jacobian: np.ndarray, varying: np.ndarray, level: Level) -> np.ndarray:
    """Mark the parameters whose effect, inside every group of a level, the random effects could mimic.

    Only comparisons between groups can estimate these, as with a school's sector.
    """
    if varying.all() or not varying.any():
        return varying
    basis = np.linalg.qr(jacobian[varying].T)[0].T
    others = jacobian[~varying] - jacobian[~varying] @ basis.T @ basis

    def sums(left: np.ndarray, right: np.ndarray) -> np.ndarray:
        return np.array([[np.bincount(level.codes, u * v) for v in right] for u in left]).transpose(2, 0, 1)

    cross = sums(basis, others)
    mimicked = (cross * (np.linalg.pinv(sums(basis, basis), 1e-12, hermitian=True) @ cross)).sum(axis=(0, 1))
    found = varying.copy()
    found[~varying] = mimicked > (1 - CONTAINED) * (others**2).sum(axis=1)
    return found


def _given_the_rest(covariance: np.ndarray, chosen: np.ndarray) -> np.ndarray:
    """Return the covariance of the chosen parameters if the others were known. It does not depend on centring."""
    left = covariance.copy()
    for k in np.flatnonzero(~chosen):
        if left[k, k] > 1e-14 * covariance[k, k]:
            left -= np.outer(left[k], left[k] / left[k, k])
    return np.where(np.outer(chosen, chosen), left, 0)


def leverage(model: Model, spec: ModelSpec) -> np.ndarray:
    """Return the diagonal of the linearised hat matrix."""
    units = own_units(model, spec)
    eta, jacobian = model.link(spec.x, units, gradient=True)
    mean = families.inverse_link(spec.family, eta)
    return precision(model, mean, units, spec.weights) * unit_quadratic(jacobian, model.theta_covs, units)


def precision(model: Model, mean: np.ndarray, units: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return the information that each row holds on the equation's value."""
    variance = model.residual_variance(mean, units, weights)
    return np.divide(
        families.mean_derivative(model.family, mean) ** 2, variance, out=np.zeros(len(mean)), where=variance > 0
    )


def quadratic(jacobian: np.ndarray, covariance: np.ndarray) -> np.ndarray:
    """Return ``j' C j`` for each column ``j`` of a ``(p, n)`` array."""
    return np.maximum(np.einsum("pn,pn->n", covariance @ jacobian, jacobian), 0)


def unit_quadratic(jacobian: np.ndarray, covariances: np.ndarray, units: np.ndarray) -> np.ndarray:
    """Return ``j' C[unit] j`` for each column, a few at a time so that memory does not grow as ``n * p**2``."""
    out = np.empty(len(units))
    step = CHUNK_CELLS // max(len(jacobian), 1) ** 2 + 1
    for start in range(0, len(units), step):
        rows = slice(start, start + step)
        out[rows] = np.einsum("pn,npq,qn->n", jacobian[:, rows], covariances[units[rows]], jacobian[:, rows])
    return np.maximum(out, 0)


@np.errstate(invalid="ignore", over="ignore")
def estimation_error(model: Model, freedom: Freedom, jacobian: np.ndarray, units: np.ndarray) -> Uncertainty:
    """Return the error in functions of the units' parameters, given their ``(p, n)`` gradients."""
    depths = model.depths[units]
    dfs = np.repeat(freedom.df[:, None], len(units), axis=1)
    dfs[-1] = model.for_units(freedom.group_df, freedom.df[-1])[units]
    parts = np.array([quadratic(jacobian, part) for part in freedom.fixed_parts])
    for depth in range(1, model.n_levels + 1):
        rows = np.flatnonzero(depths == depth)
        gradient = jacobian[:, rows]
        error = unit_quadratic(gradient, model.theta_covs, units[rows])
        borrowed = np.zeros(len(rows))
        if model.estimate.pooling == "partial":
            # A group's error rests on the variance between groups as far as the group is shrunk to the population.
            between = parts[:-1, rows].sum(axis=0) + quadratic(gradient, np.sum(model.estimate.covariances[:depth], 0))
            prior = np.maximum(between + parts[-1, rows], np.finfo(float).tiny)
            borrowed = np.minimum(error / prior, 1) * between / prior
        parts[:, rows] = 0
        parts[depth - 1, rows] = error * borrowed * freedom.inflation[depth - 1]
        parts[-1, rows] = error * (1 - borrowed) * freedom.inflation[-1]
    return Uncertainty(parts, dfs)
