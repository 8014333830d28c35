"""The groups that a table of parameters has a row for."""

import math
from typing import NamedTuple

import numpy as np
import pandas as pd

from mlsr.errors import MlsrError
from mlsr.inference.model import Model

MAX_COMBINATIONS = 1_000_000


class Groups(NamedTuple):
    """The labels of ``n`` groups, or combinations of groups, and their ``(n_levels, n)`` codes."""

    labels: pd.Index
    codes: np.ndarray

    def head(self, n: int) -> "Groups":
        """Keep the first ``n``."""
        return Groups(self.labels[:n], self.codes[:, :n])


def of_level(model: Model, level: int) -> Groups:
    """List a level's groups."""
    labels = model.encoder.levels[level].index.copy()
    return Groups(labels, model.lineage(level, np.arange(len(labels))))


def named(model: Model, level: str | None) -> Groups:
    """List a named level's groups. By default, list all that have a curve of their own.

    Those are the innermost groups, each combined with every group of the crossed levels; or the population, as ``all``.
    """
    if level is not None:
        return of_level(model, model.level_of(level))
    if not model.n_levels:
        return Groups(pd.Index(["all"]), model.population(1))
    last = model.n_levels - 1
    levels = [*(k for k in range(last) if model.crossed[k]), last]
    return of_level(model, last) if len(levels) == 1 else _combinations(model, levels)


def _combinations(model: Model, levels: list[int]) -> Groups:
    known = [model.encoder.levels[level] for level in levels]
    sizes = [len(each.values) for each in known]
    if math.prod(sizes) > MAX_COMBINATIONS:
        raise MlsrError(
            f"The crossed levels make {math.prod(sizes):,} combinations of groups, and a table holds at most "
            f"{MAX_COMBINATIONS:,}. Ask for one level, as in level={known[-1].name!r}."
        )
    positions = np.indices(sizes).reshape(len(sizes), -1)
    codes = model.lineage(levels[-1], positions[-1])
    codes[levels] = positions
    columns: dict[str, pd.Index] = {}
    # Levels such as a:b and a:c share a column, and combine only where they agree in it.
    possible = np.ones(codes.shape[1], bool)
    for each, own in zip(known, positions, strict=True):
        for place, name in enumerate(each.columns):
            values = each.index.get_level_values(place)[own]
            if name in columns:
                possible &= columns[name] == values
            columns[name] = values
    return Groups(pd.MultiIndex.from_arrays(list(columns.values()), names=list(columns))[possible], codes[:, possible])
