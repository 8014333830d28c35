"""Specs made of another's rows: one for each group, or a resample."""

from dataclasses import replace
from typing import Any

import numpy as np

from mlsr.formula.spec import Level, ModelSpec


def split(spec: ModelSpec) -> list[ModelSpec]:
    """Make a single-level spec of each innermost group's rows."""
    codes, encoder = spec.levels[-1].codes, replace(spec.encoder, levels=())
    return [
        _take(spec, rows, levels=(), random=(), encoder=encoder, n_dropped=0)
        for rows in np.split(np.argsort(codes, kind="stable"), np.cumsum(np.bincount(codes))[:-1])
    ]


def resample(spec: ModelSpec, rng: np.random.Generator) -> ModelSpec:
    """Draw the outermost nested groups with replacement, or rows if there are none.

    A group drawn twice becomes two groups. A crossed level keeps its groups, less those left without rows.
    """
    outer = next((level.codes for level in spec.levels if not level.crossed), np.arange(len(spec.y)))
    sizes = np.bincount(outer)
    drawn = rng.integers(len(sizes), size=len(sizes))
    copies = np.repeat(np.arange(len(drawn)), sizes[drawn])
    within = np.arange(len(copies)) - (np.cumsum(sizes[drawn]) - sizes[drawn])[copies]
    rows = np.argsort(outer, kind="stable")[(np.cumsum(sizes) - sizes)[drawn][copies] + within]
    levels: list[Level] = []
    for level in spec.levels:
        copy = 0 if level.crossed else copies
        _, first, codes = np.unique(copy * len(level.labels) + level.codes[rows], True, True)
        parents = levels[-1].codes[first] if levels and not levels[-1].crossed else np.zeros(len(first), np.int64)
        levels.append(replace(level, labels=level.labels[level.codes[rows[first]]], codes=codes, parents=parents))
    return _take(spec, rows, levels=tuple(levels))


def _take(spec: ModelSpec, rows: np.ndarray, **changes: Any) -> ModelSpec:
    fields = {name: getattr(spec, name) for name in ("y", "weights", "positions", "index", "times", "censoring")}
    by_row = {name: values[rows] for name, values in fields.items() if values is not None}
    sources = tuple(values[rows] for values in spec.sources)
    return replace(spec, x=np.ascontiguousarray(spec.x[:, rows]), sources=sources, **by_row, **changes)
