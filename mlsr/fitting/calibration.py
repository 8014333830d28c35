"""Effects for new groups, from their rows, with all that was estimated held as it is."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from mlsr.core.linearise import Rows
from mlsr.errors import DataError
from mlsr.fitting.algebra import square_root
from mlsr.fitting.border import ADDITIVE, Linear
from mlsr.fitting.chart import MODES
from mlsr.fitting.estimate import Estimate, Uncertainty
from mlsr.fitting.mixed import Mixing, Solution, condition, remix
from mlsr.fitting.sample import Sample, Scales, nest
from mlsr.fitting.shapes import from_noise
from mlsr.fitting.state import factors_of
from mlsr.fitting.uncertainty import crossed_errors
from mlsr.formula.spec import Level
from mlsr.model.random import RandomTerm
from mlsr.structures.program import evaluate
from mlsr.structures.tree import Tree, map_leaves


@dataclass(frozen=True, eq=False)
class _NewRows:
    """Rows sorted by innermost group and time. ``codes (n_levels, n)`` number new groups after the known."""

    codes: np.ndarray
    x: np.ndarray
    y: np.ndarray
    weights: np.ndarray
    times: np.ndarray | None
    censoring: np.ndarray | None

    def take(self, rows: np.ndarray) -> "_NewRows":
        parts = (self.codes, self.x, self.y, self.weights, self.times, self.censoring)
        return _NewRows(*(None if part is None else part[..., rows] for part in parts))  # type: ignore[arg-type]


def _clusters(new: np.ndarray) -> list[np.ndarray]:
    """Split rows into sets that share no new group, given their codes among the new groups, negative if known."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    (levels, rows), n = np.nonzero(new >= 0), new.shape[1]
    size = n + new.size
    graph = coo_array((np.ones(len(rows)), (rows, n + levels * n + new[levels, rows])), shape=(size, size))
    labels = np.unique(connected_components(graph, directed=False)[1][:n], return_inverse=True)[1]
    return np.split(np.argsort(labels, kind="stable"), np.cumsum(np.bincount(labels))[:-1])


def _of_departures(estimate: Estimate, n_columns: int) -> Tree:
    """Rewrite the equation in the new effects alone. Further columns hold what is known of each varying parameter."""
    values = estimate.natural(estimate.fixed)

    def rewrite(leaf: Tree) -> Tree:
        if leaf[0] != "p" or leaf[1] not in estimate.varying:
            return ("c", float(values[leaf[1]])) if leaf[0] == "p" else leaf
        slot = estimate.varying.index(leaf[1])
        working = ("add", ("x", n_columns + slot), ("p", slot))
        return ("exp", working) if leaf[1] in estimate.lognormal else working

    return map_leaves(estimate.tree, rewrite)


def _pose(estimate: Estimate, rows: _NewRows, new: np.ndarray, known: np.ndarray) -> tuple[Sample, Solution]:
    """Make every level's new groups a crossed level, over innermost groups that only carry the noise."""
    noise, q = estimate.noise, len(estimate.varying)
    groups, sizes = np.unique(rows.codes[-1], return_counts=True)
    offsets, counts = np.concatenate([[0], np.cumsum(sizes)]), np.maximum(new.max(axis=1) + 1, 1)
    sample = Sample(
        rows=Rows(np.vstack([np.nan_to_num(rows.x), known.T]), rows.y, np.sqrt(rows.weights), offsets),
        nesting=nest(counts.tolist(), [np.zeros(len(groups), int)]),
        family=noise.family,
        scales=Scales(0.0, 0.0, 1.0, noise.floor, noise.gap),
        identities=groups,
        linear=Linear.of([], [], len(rows.y)),
        crossed=tuple(new),
        times=None if noise.correlation is None else rows.times,
        censoring=rows.censoring if rows.censoring is not None and rows.censoring.any() else None,
        zero_inflated=noise.zero_share is not None,
        classes=np.arange(len(groups)),
    )
    terms = tuple(RandomTerm(level, tuple(map(estimate.varying.index, own))) for level, own in estimate.terms)
    variances, shapes = from_noise(sample, noise)
    return sample, Solution(
        tree=_of_departures(estimate, len(rows.x)),
        mixing=Mixing(variance=noise.variance, written=terms, pinned=tuple(range(q))),
        fixed=np.zeros(q),
        linear=np.zeros(0),
        crossed=tuple(np.zeros((count, q)) for count in counts),
        factors=np.concatenate([factors_of(estimate, estimate.covariances), np.zeros((1, q, q))]),
        modes=np.zeros((len(groups), q)),
        variances=variances[groups],
        shapes=shapes,
    )


def _inherited(errors: Uncertainty, levels: Sequence[Level], codes: np.ndarray, new: np.ndarray) -> np.ndarray:
    """Return ``(n, q, s + q)``: the shared error in the known effects, then the deepest known nested group's own."""
    (_, q, s), n = errors.group_loadings[0].shape, codes.shape[1]
    found = np.zeros((n, q, s + q))
    for place in range(len(levels) - 1, -1, -1):
        rows = new[place] < 0
        if not levels[place].crossed:
            rows &= (new[place + 1 :] >= 0).all(axis=0)
            found[rows, :, s:] = square_root(errors.group_covs[place][codes[place, rows]])
        found[rows, :, :s] += errors.group_loadings[place][codes[place, rows]]
    return found


def _calibrate_cluster(
    estimate: Estimate, errors: Uncertainty, levels: Sequence[Level], rows: _NewRows, new: np.ndarray
) -> None:
    """Fill in the effects and errors of one set of rows' new groups."""
    groups = [np.unique(codes[own >= 0]) for codes, own in zip(rows.codes, new, strict=True)]
    new = np.where(new < 0, -1, [np.searchsorted(*pair) for pair in zip(groups, rows.codes, strict=True)])

    def working() -> np.ndarray:
        theta = np.tile(estimate.fixed, (len(rows.y), 1))
        theta[:, estimate.varying] += sum(own[codes] for own, codes in zip(estimate.effects, rows.codes, strict=True))
        return theta

    sample, solution = _pose(estimate, rows, new, working()[:, estimate.varying])
    solution = remix(sample, solution, MODES._replace(iterations=100))
    if not solution.deviance < np.inf:
        raise DataError("The equation is undefined at some of the rows to calibrate on. Leave those rows out.")
    for effects, own, found in zip(estimate.effects, groups, solution.crossed, strict=True):
        effects[own] = found[: len(own)]

    # Each inherited error moves the rows as a linear term would, and the new effects take up a share of that.
    theta, inherited = estimate.natural(working()), _inherited(errors, levels, rows.codes, new)
    gradient = evaluate(estimate.tree, np.nan_to_num(rows.x), theta, np.arange(len(theta)), gradient=True)[1].T
    gradient[:, estimate.lognormal] *= theta[:, estimate.lognormal]
    moves, s = np.einsum("nq,nqs->ns", gradient[:, estimate.varying], inherited), errors.loadings.shape[1]
    moves[:, :s] += gradient @ errors.loadings
    sample = replace(sample, linear=Linear.of(list(moves.T), [ADDITIVE] * moves.shape[1], len(theta)))
    variances, shapes = from_noise(sample, errors.noise)
    solution.factors[:-1] = factors_of(estimate, errors.covariances)
    solution = replace(solution, linear=sample.linear.guess, variances=variances[sample.identities], shapes=shapes)
    work = condition(sample, solution, reml=False)
    block, n_random = work.linearised.trailing, work.data.border.firsts[-1]
    covariance = block.system[:n_random, :n_random]
    loadings = -covariance @ block.information[:n_random, n_random : n_random + moves.shape[1]]
    root = np.hstack([loadings, square_root(covariance)])
    nested = np.pad(inherited, ((0, 0), (0, 0), (0, n_random)))
    for place, own in enumerate(groups):
        present = np.flatnonzero(new[place] >= 0)
        found = crossed_errors(work, root, place, sample.nesting.counts[place])[0][new[place, present]]
        if not levels[place].crossed:
            nested[present] += found
            found = nested[present]
            for other in np.flatnonzero([level.crossed for level in levels]):
                found[:, :, :s] -= (
                    errors.group_loadings[other][rows.codes[other, present]] * (new[other, present] < 0)[:, None, None]
                )
        errors.group_loadings[place][own[new[place, present]]] = found[:, :, :s]
        errors.group_covs[place][own[new[place, present]]] = found[:, :, s:] @ found[:, :, s:].swapaxes(1, 2)


@np.errstate(all="ignore")
def calibrate(
    estimate: Estimate,
    errors: Uncertainty,
    levels: Sequence[Level],
    x: np.ndarray,
    y: np.ndarray,
    weights: np.ndarray,
    times: np.ndarray | None,
    censoring: np.ndarray | None,
) -> tuple[Estimate, Uncertainty]:
    """Append new groups to an estimate and its errors.

    ``levels`` hold the new rows' codes, and list the new groups after the fitted ones. Each row has a new group.
    """
    codes = np.array([level.codes for level in levels])
    order = np.lexsort((y if times is None else times, codes[-1]))
    rows = _NewRows(codes, x, y, weights, times, censoring).take(order)
    new = rows.codes - np.array([len(own) for own in estimate.effects])[:, None]

    def grown(arrays: Sequence[np.ndarray]) -> tuple[np.ndarray, ...]:
        sizes = (len(level.parents) - len(own) for level, own in zip(levels, arrays, strict=True))
        return tuple(
            np.concatenate([own, np.zeros((size, *own.shape[1:]))]) for own, size in zip(arrays, sizes, strict=True)
        )

    added = len(levels[-1].parents) - len(estimate.effects[-1])
    estimated, restricted = (
        replace(noise, sigma=np.append(noise.sigma, np.full(added, np.sqrt(np.mean(noise.sigma**2)))))
        for noise in (estimate.noise, errors.noise)
    )
    estimate = replace(estimate, effects=grown(estimate.effects), noise=estimated)
    errors = replace(
        errors,
        group_loadings=grown(errors.group_loadings),
        group_covs=grown(errors.group_covs),
        noise=restricted,
        group_df=None if errors.group_df is None else np.append(errors.group_df, np.full(added, errors.group_df.sum())),
    )
    for cluster in _clusters(new) if estimate.varying else ():
        _calibrate_cluster(estimate, errors, levels, rows.take(cluster), new[:, cluster])
    return estimate, errors
