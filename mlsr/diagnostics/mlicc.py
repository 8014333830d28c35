"""The mean local intraclass correlation: Algorithm 2 of Fong and Motani."""

from collections.abc import Iterator

import numpy as np

from mlsr.core.kmeans import balanced_kmeans
from mlsr.diagnostics.icc import local_iccs, observed_response
from mlsr.formula.spec import ModelSpec

REGION_ROWS = 15
# On a small table the value depends on the k-means start, so several are averaged: up to this many rows in all.
MAX_STARTS = 20
CLUSTERED_ROWS = 20_000
SHUFFLES_PER_START = 2
# More columns, such as a large factor's, are projected at random on this many, which nearly keeps their distances.
MAX_DIMENSIONS = 50


def mlicc_of(spec: ModelSpec, seed: int = 0) -> float:
    """Return the mean ICC of the innermost level over ``n // 15`` balanced regions of the standardised predictors."""
    return float(np.mean([local_iccs(*start).mean() for start in _starts(spec, seed)]))


def mlicc_and_chance(spec: ModelSpec, seed: int = 0) -> tuple[float, float]:
    """Return MLICC, and its mean over shuffles of the group labels in the same regions."""
    rng = np.random.default_rng([seed, 1])
    observed, shuffled = [], []
    for y, groups, regions in _starts(spec, seed):
        observed.append(local_iccs(y, groups, regions).mean())
        shuffled += [local_iccs(y, rng.permutation(groups), regions).mean() for _ in range(SHUFFLES_PER_START)]
    return float(np.mean(observed)), float(np.mean(shuffled))


def _starts(spec: ModelSpec, seed: int) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """For each k-means start, yield the response, the group and the region of each row."""
    y, level = observed_response(spec), spec.levels[-1]
    used = [
        column
        for column, (name, role) in enumerate(zip(spec.names, spec.roles, strict=True))
        if role != "offset" and name != level.name and np.ptp(spec.x[column]) > 0
    ]
    # Sorting forgets the table's order; shuffling keeps the response and the group from deciding ties.
    canonical = np.lexsort((spec.y, level.codes, *spec.x))
    rng = np.random.default_rng(seed)
    for _ in range(np.clip(CLUSTERED_ROWS // len(y), 1, MAX_STARTS)):
        order = rng.permutation(canonical)
        regions = np.zeros(len(y), np.int64)
        if used and len(y) >= 2 * REGION_ROWS:
            points = spec.x.T[order[:, None], used]
            points -= points.mean(axis=0)
            points /= np.ptp(points, axis=0)
            points /= points.std(axis=0)
            if len(used) > MAX_DIMENSIONS:
                points = points @ rng.standard_normal((len(used), MAX_DIMENSIONS))
            regions = balanced_kmeans(points, len(y) // REGION_ROWS, rng)
        yield y[order], level.codes[order], regions
