"""Effects for new groups, from their rows, with all that was estimated held as it is."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from mlsr.core.linearise import Rows
from mlsr.core.workspace import Work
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

# Their blocks of the information are dense.
_MOVES_AT_ONCE, _CLUSTERS_AT_ONCE = 512, 16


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


def _pose(estimate: Estimate, rows: _NewRows, new: np.ndarray) -> tuple[Sample, Solution]:
    """Make every level's new groups a crossed level, over innermost groups that only carry the noise."""
    noise, q = estimate.noise, len(estimate.varying)
    known = _working(estimate, rows.codes, new < 0)[:, estimate.varying]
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


def _inherited(errors: Uncertainty, levels: Sequence[Level], codes: np.ndarray, new: np.ndarray) -> tuple[Any, Any]:
    """Return the errors in the rows' known effects: those of all levels, and those of the nested ones alone.

    Both are sparse, ``(n * q, s + k)``. After the shared errors come the known groups' own, all independent.
    """
    from scipy import sparse

    (_, q, s), n = errors.group_loadings[0].shape, codes.shape[1]
    shared, own = np.zeros((len(levels), n, q, s)), []
    for place, level in enumerate(levels):
        rows = np.flatnonzero((new[place] < 0) & (level.crossed | (new[place + 1 :] >= 0).all(axis=0)))
        groups, positions = np.unique(codes[place, rows], return_inverse=True)
        shared[place, rows] = errors.group_loadings[place][codes[place, rows]]
        roots = square_root(errors.group_covs[place][groups])[positions]
        blocks = roots, positions, np.searchsorted(rows, np.arange(n + 1))
        own.append(sparse.bsr_array(blocks, shape=(n * q, len(groups) * q), blocksize=(q, q)).tocsr())

    def of_levels(counted: list[bool]) -> Any:
        parts = [part * float(count) for part, count in zip(own, counted, strict=True)]
        return sparse.hstack([sparse.csr_array(shared[counted].sum(axis=0).reshape(n * q, s)), *parts], format="csr")

    return of_levels([True] * len(levels)), of_levels([not level.crossed for level in levels])


def _taken_up(sample: Sample, solution: Solution, moves: Any) -> tuple[Work, np.ndarray]:
    """Return the new effects' errors: their loadings on some that move the rows by sparse ``moves``, then on their own.

    Each of the former acts as a linear term would, and the new effects take up a share of it.
    """
    loadings = []
    for first in range(0, max(moves.shape[1], 1), _MOVES_AT_ONCE):
        part = moves[:, first : first + _MOVES_AT_ONCE]
        count, starts, columns = part.shape[1], part.indptr.astype(np.int64), part.indices.astype(np.int64)
        linear = Linear(starts, columns, part.data, np.full(count, ADDITIVE), np.zeros(count))
        work = condition(replace(sample, linear=linear), replace(solution, linear=linear.guess), reml=False)
        block, n_random = work.linearised.trailing, work.data.border.firsts[-1]
        covariance = block.system[:n_random, :n_random]
        loadings.append(-covariance @ block.information[:n_random, n_random : n_random + count])
    return work, np.hstack([*loadings, square_root(covariance)])


def _renumbered(rows: _NewRows, new: np.ndarray) -> tuple[list[np.ndarray], np.ndarray]:
    """List each level's new groups among some rows, and give the rows' places in those lists, or -1."""
    groups = [np.unique(codes[own >= 0]) for codes, own in zip(rows.codes, new, strict=True)]
    return groups, np.where(new < 0, -1, [np.searchsorted(*pair) for pair in zip(groups, rows.codes, strict=True)])


def _working(estimate: Estimate, codes: np.ndarray, counted: np.ndarray) -> np.ndarray:
    """Return ``(n, p)`` working parameters, with the effects of the ``(n_levels, n)`` counted groups."""
    theta = np.tile(estimate.fixed, (codes.shape[1], 1))
    for effects, own, rows in zip(estimate.effects, codes, counted, strict=True):
        theta[:, estimate.varying] += effects[own] * rows[:, None]
    return theta


def _fill_effects(estimate: Estimate, rows: _NewRows, new: np.ndarray) -> None:
    """Fill in the effects of some rows' new groups."""
    groups, new = _renumbered(rows, new)
    solution = remix(*_pose(estimate, rows, new), MODES._replace(iterations=100))
    if not solution.deviance < np.inf:
        raise DataError("The equation is undefined at some of the rows to calibrate on. Leave those rows out.")
    for effects, own, found in zip(estimate.effects, groups, solution.crossed, strict=True):
        effects[own] = found[: len(own)]


def _fill_errors(
    estimate: Estimate, errors: Uncertainty, levels: Sequence[Level], rows: _NewRows, new: np.ndarray
) -> None:
    """Fill in the errors of some rows' new groups, given their effects."""
    from scipy.sparse import csr_array

    groups, new = _renumbered(rows, new)
    sample, solution = _pose(estimate, rows, new)
    for effects, own, modes in zip(estimate.effects, groups, solution.crossed, strict=True):
        modes[: len(own)] = effects[own]
    theta = estimate.natural(_working(estimate, rows.codes, rows.codes >= 0))
    n, q, s = len(rows.y), len(estimate.varying), errors.loadings.shape[1]
    gradient = evaluate(estimate.tree, np.nan_to_num(rows.x), theta, np.arange(n), gradient=True)[1].T
    gradient[:, estimate.lognormal] *= theta[:, estimate.lognormal]
    inherited, nested = _inherited(errors, levels, rows.codes, new)
    slopes = csr_array((gradient[:, estimate.varying].ravel(), np.arange(n * q), q * np.arange(n + 1)))
    of_fixed = csr_array(gradient @ errors.loadings)
    of_fixed.resize(n, inherited.shape[1])
    variances, shapes = from_noise(sample, errors.noise)
    solution.factors[:-1] = factors_of(estimate, errors.covariances)
    solution = replace(solution, variances=variances[sample.identities], shapes=shapes)
    work, root = _taken_up(sample, solution, (of_fixed + slopes @ inherited).sorted_indices())
    totals: list[np.ndarray] = []
    for place, own in enumerate(groups):
        totals.append(total := crossed_errors(work, root, place, sample.nesting.counts[place])[0][: len(own)])
        if len(own) and not levels[place].crossed:
            # A nested group's error includes that of the group above it, whether known or new.
            firsts = np.unique(new[place], return_index=True)[1][-len(own) :]
            above = np.full(len(own), -1) if not place or levels[place - 1].crossed else new[place - 1, firsts]
            known = nested[(q * firsts[:, None] + np.arange(q)).ravel()].toarray().reshape(len(own), q, -1)
            total[above < 0, :, : known.shape[2]] += known[above < 0]
            total[above >= 0] += totals[place - 1][above[above >= 0]]
        errors.group_loadings[place][own] = total[:, :, :s]
        errors.group_covs[place][own] = total[:, :, s:] @ total[:, :, s:].swapaxes(1, 2)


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
    clusters = _clusters(new) if estimate.varying else []
    for cluster in clusters:
        _fill_effects(estimate, rows.take(cluster), new[:, cluster])
    # The errors take no iteration, so one cluster cannot disturb another's.
    for first in range(0, len(clusters), _CLUSTERS_AT_ONCE):
        chosen = np.sort(np.concatenate(clusters[first : first + _CLUSTERS_AT_ONCE]))
        _fill_errors(estimate, errors, levels, rows.take(chosen), new[:, chosen])
    return estimate, errors
