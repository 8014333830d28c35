"""The arrays that fitting one structure yields."""

from dataclasses import dataclass

import numpy as np

from mlsr.structures.tree import Tree


@dataclass(frozen=True)
class Estimate:
    """One structure with its ``p`` parameters estimated, in the user's units.

    Attributes
    ----------
    tree
        The whole equation on the link scale, linear terms and offset included.
    pooling
        ``partial`` for a mixed model, ``none`` for least squares in each group. Without pooling, ``fixed`` and
        ``covariances`` are the mean and the covariance of the groups' estimates.
    fixed, fixed_cov
        ``(p,)`` and ``(p, p)``: the fixed effects and their plain maximum-likelihood covariance.
    varying
        ``(p,)`` booleans: the parameters that differ between groups, at every level.
    correlated
        Whether the random effects' correlations were estimated.
    covariances
        For each level, outermost first, the ``(p, p)`` covariance of its random effects; zero where common.
    coefficients, coefficient_covs
        For each level, each group's whole parameters ``(n_groups, p)``, in the order of the level's labels,
        and their error covariance ``(n_groups, p, p)``, which includes the fixed effects' error.
    variance, sigma, power, power_floor
        The variance model (``common``, ``group`` or ``power``). A Gaussian row's residual standard deviation is
        ``sigma[group] * max(|mean|, power_floor)**power / sqrt(weight)``. ``sigma`` has one entry for each
        innermost group (one in all for a single level), and is 1 in the other families.
    dispersion
        The negative binomial's size: the variance is ``mean + mean**2 / dispersion``. Otherwise infinite.
    llf, n_estimated
        The log-likelihood with all constants, and the count of parameters that AIC and BIC charge for.
    converged, singular
        Whether the optimiser met its tolerance; whether a random-effects covariance lost rank.
    """

    tree: Tree
    pooling: str
    fixed: np.ndarray
    fixed_cov: np.ndarray
    varying: np.ndarray
    correlated: bool
    covariances: tuple[np.ndarray, ...]
    coefficients: tuple[np.ndarray, ...]
    coefficient_covs: tuple[np.ndarray, ...]
    variance: str
    sigma: np.ndarray
    power: float
    power_floor: float
    dispersion: float
    llf: float
    n_estimated: int
    converged: bool
    singular: bool
