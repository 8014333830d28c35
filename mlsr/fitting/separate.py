"""Least squares in each group apart."""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from mlsr.core.least_squares import Effort, fit_groups
from mlsr.core.linearise import Machine, Programs, Rows, scratch
from mlsr.core.starts import draw_table
from mlsr.fitting.estimate import Estimate
from mlsr.fitting.sample import Sample
from mlsr.structures.program import evaluate
from mlsr.structures.tree import Tree

QUICK = Effort(trials=6, descents=1, iterations=12, tolerance=1e-3)
CAREFUL = Effort(trials=16, descents=2, iterations=30, tolerance=1e-5)
THOROUGH = Effort(trials=60, descents=6, iterations=100, tolerance=1e-11)

Starts = Sequence[np.ndarray] | np.ndarray | None

_table = lru_cache(maxsize=8)(draw_table)


def machine_for(programs: Programs, n_rows: int) -> Machine:
    """Allocate scratch for the longest of some programs."""
    return scratch(programs.code, programs.constants, int(np.diff(programs.bounds).max()), n_rows)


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
    fit_groups(programs, rows, effort, _table(seed, 512), machine_for(programs, len(rows.y)), theta, losses)
    return theta, losses


def inverse(information: np.ndarray) -> np.ndarray:
    """Invert stacked information matrices whatever their units, leaving out directions that carry none."""
    scale = np.sqrt(np.einsum("...kk->...k", information))
    scale = np.where(scale > 0, scale, 1.0)
    outer = scale[..., :, None] * scale[..., None, :]
    return np.linalg.pinv(information / outer, rcond=1e-14, hermitian=True) / outer


def is_identifiable(information: np.ndarray) -> bool:
    """Tell whether no parameter's effect can be mimicked by the others."""
    scale = np.sqrt(np.diag(information))
    if not (np.isfinite(information).all() and (scale > 0).all()):
        return False
    return bool(np.linalg.eigvalsh(information / scale / scale[:, None]).min(initial=1.0) > 1e-11)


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
    covs = inverse(information_by_group(sample, tree, theta)) * variances[:, None, None]
    covs[sizes < p] = np.nan
    # A group that is fitted exactly by count has no likelihood of its own; it takes the others' variance.
    likeliest = np.maximum(np.where(enough, losses / sizes, variances), sample.least_variance)
    deviance = sample.constant + (sizes * np.log(likeliest) + losses / likeliest).sum()
    determined = theta[sizes >= p]
    centred = determined - determined.mean(axis=0)
    between = centred.T @ centred / max(len(determined) - 1, 1)
    return Estimate(
        tree=tree,
        pooling="none",
        fixed=determined.mean(axis=0),
        fixed_cov=between / len(determined) if len(theta) > 1 else covs[0],
        varying=np.full(p, grouped),
        correlated=True,
        covariances=(between,) if grouped else (),
        coefficients=(theta,) if grouped else (),
        coefficient_covs=(covs,) if grouped else (),
        variance="group" if grouped else "common",
        sigma=np.sqrt(variances),
        power=0.0,
        power_floor=sample.least_mean,
        dispersion=np.inf,
        llf=float(-deviance / 2),
        n_estimated=int(theta.size + enough.sum()),
        converged=True,
        singular=False,
    )
