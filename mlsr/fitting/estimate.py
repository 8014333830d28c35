"""The one fitted state: what fitting a structure yields, and how uncertain that is."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from mlsr.model.noise import Noise
from mlsr.model.random import RandomTerm, varying_in
from mlsr.structures.tree import Tree


@dataclass(frozen=True)
class Estimate:
    """One structure with its ``p`` parameters estimated, of which ``q`` vary at some level.

    Every array is on the *working scale*: the parameter's logarithm if it is log-normal, and else its own. A row's
    working parameters are ``fixed`` plus the ``effects`` of its group at each level.

    Attributes
    ----------
    tree
        The whole equation on the link scale, linear terms and offset included. It takes the parameters in their own
        units: see ``natural``.
    pooling
        ``partial`` for a mixed model, ``none`` for least squares in each group. Without pooling, ``fixed`` and
        ``covariances`` are the mean and the covariance of the groups' estimates.
    fixed
        ``(p,)``: the fixed effects.
    lognormal, pinned
        The parameters that are estimated as logarithms; those that have random effects alone, so that their fixed
        effect is 0 by definition.
    terms
        Which parameters vary at which level, and which of their correlations were estimated.
    covariances, effects
        For each level, in the specification's order: the ``(q, q)`` covariance of the random effects, and each group's
        ``(n_groups, q)``, in the order of the labels. Both are zero for a parameter that does not vary there.
    noise
        The distribution of the responses about their curves.
    llf, n_estimated, reml
        The log-likelihood with all constants; the count of parameters that AIC and BIC charge for; and whether the
        likelihood and the variances are the restricted ones.
    converged
        Whether the optimiser met its tolerance.
    singular
        The terms whose covariance lost rank.
    """

    tree: Tree
    pooling: str
    fixed: np.ndarray
    lognormal: tuple[int, ...]
    pinned: tuple[int, ...]
    terms: tuple[RandomTerm, ...]
    covariances: tuple[np.ndarray, ...]
    effects: tuple[np.ndarray, ...]
    noise: Noise
    llf: float
    n_estimated: int
    reml: bool
    converged: bool
    singular: tuple[RandomTerm, ...]

    @cached_property
    def varying(self) -> list[int]:
        """The ``q`` parameters that vary at some level, in ascending order."""
        return varying_in(self.terms)

    def natural(self, working: np.ndarray) -> np.ndarray:
        """Turn working parameters ``(..., p)`` into those that the tree takes."""
        values = np.array(working, float)
        values[..., self.lognormal] = np.exp(values[..., self.lognormal])
        return values


@dataclass(frozen=True)
class Uncertainty:
    """The errors of an estimate, on its working scale, at the REML estimates of the variances.

    The errors that groups share are linear in ``s`` independent standard normal variables. At one row, the error of a
    function with gradient ``g (p,)``, of which ``v (q,)`` belongs to the varying parameters, has the variance
    ``|g @ loadings + sum(v @ group_loadings)|**2 + sum(v @ group_covs @ v)``. The sums run over the row's known group
    at each crossed level, and its deepest known group among the nested levels.

    The variance parameters are likewise given ``k`` coordinates whose errors are independent and standard normal. A
    variance ``w`` with slopes ``dw (k,)`` in those has Satterthwaite's ``2 * w**2 / sum(dw**2)`` degrees of freedom.

    Attributes
    ----------
    plain_cov
        ``(p, p)``: the fixed effects' covariance at the estimate's own variances.
    loadings
        ``(p, s)``: the fixed effects' errors.
    group_loadings, group_covs
        For each level, ``(n_groups, q, s)`` and ``(n_groups, q, q)``: the shared error, and the covariance of the rest,
        in each group's departure from the fixed effects. At a nested level that includes the levels above.
    covariances, noise
        As in ``Estimate``, by REML.
    fixed_slopes, covariance_slopes, residual_slopes
        The slopes of the fixed effects' covariance ``(k, p, p)``, of each level's covariance ``(k, q, q)``, and of the
        logarithm of the residual variance ``(k,)``.
    group_df
        Under a variance by group, the degrees of freedom of each innermost group's own; otherwise None.
    """

    plain_cov: np.ndarray
    loadings: np.ndarray
    group_loadings: tuple[np.ndarray, ...]
    group_covs: tuple[np.ndarray, ...]
    covariances: tuple[np.ndarray, ...]
    noise: Noise
    fixed_slopes: np.ndarray
    covariance_slopes: tuple[np.ndarray, ...]
    residual_slopes: np.ndarray
    group_df: np.ndarray | None

    @cached_property
    def fixed_cov(self) -> np.ndarray:
        """``(p, p)``: the fixed effects' covariance."""
        return self.loadings @ self.loadings.T
