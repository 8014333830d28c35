"""The intraclass correlation ICC(1), by analysis of variance, for unequal, nested and crossed groups."""

from dataclasses import replace

import numpy as np

from mlsr import fitting
from mlsr.errors import DataError, FormulaError
from mlsr.formula.spec import ModelSpec
from mlsr.model.families import FAMILIES

PIVOT_DRAWS = 40_000


def icc_by_level(spec: ModelSpec, alpha: float = 0.05) -> list[tuple[str, float, float, float]]:
    """List ``(name, value, lower, upper)`` for each level.

    The value is the correlation of two rows in the same group of that level, so that an inner level includes the
    levels above it, and a crossed level none. It is not clipped at 0. The interval is Searle's F interval for one
    level, and its generalisation by pivotal quantities for several.
    """
    y = observed_response(spec)
    freedom, mean_squares, expectation = _anova(y, spec)
    values = _correlations(np.linalg.solve(expectation, mean_squares), spec)
    tails = np.array([alpha / 2, 1 - alpha / 2])
    if len(spec.levels) == 1:
        from scipy.special import fdtri

        pivots = np.stack([mean_squares[0] / fdtri(*freedom, tails[::-1]), np.full(2, mean_squares[1])])
        limits = _correlations(np.linalg.solve(expectation, pivots), spec)
    else:
        draws = np.random.default_rng(0).chisquare(freedom[:, None], (len(freedom), PIVOT_DRAWS))
        pivots = (mean_squares * freedom)[:, None] / draws
        limits = np.quantile(_correlations(np.linalg.solve(expectation, pivots), spec), tails, axis=1).T
    return [
        (level.name, float(value), float(lower), float(upper))
        for level, value, (lower, upper) in zip(spec.levels, values, limits, strict=True)
    ]


def adjusted_icc(spec: ModelSpec) -> float:
    """Return the innermost level's correlation in what the predictors leave, by REML with random intercepts.

    Without predictors it is the last of ``icc_by_level``.
    """
    plain, offsets = icc_by_level(spec)[-1][1], spec.with_role("offset")
    if set(spec.roles) <= {"offset", "random"}:
        return plain
    x, levels = spec.x.copy(), tuple(replace(level, open=True) for level in spec.levels)
    x[offsets] = 0
    rows = replace(spec, y=observed_response(spec), x=x, weights=np.ones(len(spec.y)), family="gaussian")
    estimate = fitting.fit_linear(replace(rows, levels=levels, random=(), intercept=True), slopes=False, reml=True)
    variances = [*(covariance[0, 0] for covariance in estimate.covariances), estimate.noise.pooled_sigma**2]
    return float(_correlations(np.array(variances), spec)[-1])


def observed_response(spec: ModelSpec) -> np.ndarray:
    """Return the response net of any offset, standardised: what ICC and MLICC describe."""
    if not spec.levels:
        raise FormulaError(f"An intraclass correlation needs a level: write '{spec.response} ~ ... | group'.")
    offset = spec.x[spec.with_role("offset")].sum(axis=0)
    move = FAMILIES[spec.family].link.move
    y = spec.y if move is None else move(spec.y, offset.mean() - offset)
    if np.ptp(y) == 0:
        raise DataError(f"{spec.response} is constant, so it has no intraclass correlation.")
    return (y - y.mean()) / np.ptp(y)


def local_iccs(y: np.ndarray, groups: np.ndarray, regions: np.ndarray) -> np.ndarray:
    """Compute ICC(1) inside each region, for ``(n,)`` arrays; regions are numbered from 0 without gaps.

    A region with one group counts as 1. One with no two rows of the same group, or with a constant response, holds
    no evidence and counts as 0. No value is below -1.
    """
    n_groups = int(groups.max()) + 1
    keys, cells, cell_rows = np.unique(regions * n_groups + groups, return_inverse=True, return_counts=True)
    cell_region = keys // n_groups
    rows, present = np.bincount(regions), np.bincount(cell_region)
    # Measured from one of its own rows, a region with a constant response has sums of squares of exactly 0.
    origin = np.empty(len(rows))
    origin[regions] = y
    y = y - origin[regions]
    cell_means = np.bincount(cells, y) / cell_rows
    region_means = np.bincount(regions, y) / rows
    with np.errstate(divide="ignore", invalid="ignore"):
        between = np.bincount(cell_region, cell_rows * (cell_means - region_means[cell_region]) ** 2) / (present - 1)
        within = np.bincount(regions, (y - cell_means[cells]) ** 2) / (rows - present)
        typical_size = (rows - np.bincount(cell_region, cell_rows**2) / rows) / (present - 1)
        values = (between - within) / (between + (typical_size - 1) * within)
    return np.where(present == 1, 1.0, np.clip(np.nan_to_num(values), -1.0, 1.0))


def _anova(y: np.ndarray, spec: ModelSpec) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return each stratum's degrees of freedom and mean square, and their expectation per unit of each variance."""
    strata = [np.zeros(len(y), np.int64), *(level.codes for level in spec.levels), np.arange(len(y))]
    # Each stratum's sums are its own less those of the stratum above; the residual's are whatever is left.
    contrasts = np.eye(len(strata))[1:]
    for k, level in enumerate(spec.levels):
        contrasts[k, 0 if level.crossed or spec.levels[k - 1].crossed else k] -= 1
    contrasts[-1, 0] = -1
    contrasts[-1] -= contrasts[:-1].sum(axis=0)
    counts = [np.bincount(codes) for codes in strata]
    freedom = contrasts @ [len(count) for count in counts]
    if len(counts[-2]) == len(y):
        raise DataError(f"Every group of {spec.levels[-1].name} has one row; an intraclass correlation needs more.")
    if freedom[-1] <= 0:
        raise DataError(
            "The crossed levels have as many groups as there are rows; an intraclass correlation needs more."
        )
    for level, own in zip(spec.levels, freedom, strict=False):
        if own == 0:
            raise DataError(f"{level.name} does not divide the rows any further; leave that level out.")
    sizes = [count[codes] for count, codes in zip(counts, strata, strict=True)]
    means = [np.bincount(codes, y)[codes] / size for codes, size in zip(strata, sizes, strict=True)]
    parts = contrasts @ means
    # Crossed strata overlap unless the design is balanced. Nested ones never do, and so lose nothing to rounding.
    crossed = [level.crossed for level in spec.levels]
    squares = (parts**2).sum(axis=1)
    if any(crossed):
        squares[-1] = ((y - means[0]) ** 2).sum() - squares[:-1].sum()

    def shared(outer: int, inner: int) -> np.ndarray:
        """Count, for each row, the rows that share its groups in two strata."""
        if outer == inner or not any(crossed[k - 1] for k in (outer, inner) if 0 < k <= len(crossed)):
            return np.minimum(sizes[outer], sizes[inner])
        _, cells, cell_sizes = np.unique(strata[outer] * len(y) + strata[inner], False, True, True)
        return cell_sizes[cells]

    # Henderson's first method: E[sum of squared stratum means] gains sum(shared / outer size) per unit variance.
    every = range(len(strata))
    gains = np.array([[(shared(outer, inner) / sizes[outer]).sum() for inner in every[1:]] for outer in every])
    return freedom, squares / freedom, contrasts @ gains / freedom[:, None]


def _correlations(variances: np.ndarray, spec: ModelSpec) -> np.ndarray:
    n_crossed = sum(level.crossed for level in spec.levels)
    shared = np.concatenate([variances[:n_crossed], np.cumsum(variances[n_crossed:-1], axis=0)])
    return shared / variances.sum(axis=0)
