"""Least squares in each group apart."""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from mlsr.core.least_squares import Effort, fit_groups
from mlsr.core.linearise import Machine, Programs, Rows, scratch
from mlsr.core.starts import draw_table
from mlsr.fitting.algebra import inverse, square_root
from mlsr.fitting.estimate import Estimate, Uncertainty
from mlsr.fitting.sample import Sample, prepare
from mlsr.formula.spec import ModelSpec
from mlsr.model.noise import Noise
from mlsr.model.random import terms_at
from mlsr.structures.program import evaluate
from mlsr.structures.tree import Tree

QUICK = Effort(trials=6, descents=1, iterations=12, tolerance=1e-3)
CAREFUL = Effort(trials=16, descents=2, iterations=30, tolerance=1e-5)
THOROUGH = Effort(trials=60, descents=6, iterations=100, tolerance=1e-11)

Starts = Sequence[np.ndarray] | np.ndarray | None

draws = lru_cache(maxsize=8)(draw_table)


def machine_for(programs: Programs) -> Machine:
    """Allocate scratch for the longest of some programs."""
    return scratch(programs.code, programs.constants, int((programs.bounds[1:] - programs.bounds[:-1]).max()))


def take(programs: Programs, numbers: np.ndarray) -> Programs:
    """Pick programs by number."""
    lengths = np.diff(programs.bounds)[numbers]
    bounds = np.concatenate([[0], np.cumsum(lengths)])
    slots = np.arange(bounds[-1]) + np.repeat(programs.bounds[numbers] - bounds[:-1], lengths)
    return Programs(programs.code[slots], programs.constants[slots], bounds, programs.sizes[numbers])


def pooled(rows: Rows) -> Rows:
    """View all rows as one group."""
    return rows._replace(offsets=rows.offsets[[0, -1]])


def least_squares(
    programs: Programs, rows: Rows, effort: Effort, seed: int, starts: Starts = None
) -> tuple[np.ndarray, np.ndarray]:
    """Return estimates ``(n_programs, n_groups, max p)`` and sums of squares ``(n_programs, n_groups)``.

    Each program's ``starts`` are ``(p,)`` or ``(n_groups, p)``, with NaN where there is none.
    """
    theta = np.full((len(programs.sizes), len(rows.offsets) - 1, programs.sizes.max()), np.nan)
    for number, start in enumerate(() if starts is None else starts):
        theta[number, :, : start.shape[-1]] = start
    losses = np.empty(theta.shape[:2])
    fit_groups(programs, rows, effort, draws(seed, 512), machine_for(programs), theta, losses)
    return theta, losses


def information_by_group(sample: Sample, tree: Tree, theta: np.ndarray) -> np.ndarray:
    """Return ``J'WJ (n_groups, p, p)`` at each group's parameters."""
    jacobian = evaluate(tree, sample.rows.x, theta, sample.codes, gradient=True)[1] * sample.rows.root_weights
    return np.moveaxis(sample.group_means(jacobian[:, None] * jacobian) * sample.sizes, -1, 0)


def separate_estimate(sample: Sample, tree: Tree, theta: np.ndarray, losses: np.ndarray, grouped: bool) -> Estimate:
    """Wrap each group's estimates ``(n_groups, p)`` and sum of squares, with a residual variance for each group."""
    p, sizes = theta.shape[1], sample.sizes
    enough = sizes > p
    degrees = np.where(enough, sizes - p, max((sizes - p)[enough].sum(), 1))
    variances = np.maximum(np.where(enough, losses, losses[enough].sum()) / degrees, sample.least_variance)
    # A group that is fitted exactly by count has no likelihood of its own; it takes the others' variance.
    likeliest = np.maximum(np.where(enough, losses / sizes, variances), sample.least_variance)
    deviance = sample.constant + (sizes * np.log(likeliest) + losses / likeliest).sum()
    determined = theta[sizes >= p]
    centred = determined - determined.mean(axis=0)
    return Estimate(
        tree=tree,
        pooling="none",
        fixed=determined.mean(axis=0),
        lognormal=(),
        pinned=(),
        terms=terms_at(0, range(p), True) if grouped else (),
        covariances=(centred.T @ centred / max(len(determined) - 1, 1),) if grouped else (),
        effects=(theta - determined.mean(axis=0),) if grouped else (),
        noise=Noise(sample.family.name, "group" if grouped else "common", np.sqrt(variances)),
        llf=float(-deviance / 2),
        n_estimated=int(theta.size + enough.sum()),
        reml=False,
        converged=True,
        singular=(),
    )


def separate_uncertainty(spec: ModelSpec, estimate: Estimate) -> Uncertainty:
    """Give each group the errors of a regression of its own, and the fixed effects those of a mean of the groups."""
    sample, p, grouped = prepare(spec), len(estimate.fixed), bool(spec.levels)
    theta, sizes = estimate.fixed + (estimate.effects[0] if grouped else np.zeros((1, p))), sample.sizes
    covs = inverse(information_by_group(sample, estimate.tree, theta)) * estimate.noise.sigma[:, None, None] ** 2
    covs[sizes < p] = np.nan
    fixed_cov = estimate.covariances[0] / np.sum(sizes >= p) if grouped else covs[0]
    left, loadings = max(np.maximum(sizes - p, 0).sum(), 1.0), square_root(fixed_cov)
    # The two coordinates are the logarithms of the variances between and within the groups.
    between, within = np.diag(np.sqrt([2 / max(len(sizes) - 1, 1), 2 / left]))
    return Uncertainty(
        plain_cov=fixed_cov,
        loadings=loadings,
        group_loadings=(np.tile(-loadings, (len(sizes), 1, 1)),) if grouped else (),
        group_covs=(covs,) if grouped else (),
        covariances=estimate.covariances,
        noise=estimate.noise,
        fixed_slopes=np.multiply.outer(between if grouped else within, fixed_cov),
        covariance_slopes=tuple(np.multiply.outer(between, covariance) for covariance in estimate.covariances),
        residual_slopes=within,
        group_df=np.where(sizes > p, sizes - p, left) if grouped else None,
    )
