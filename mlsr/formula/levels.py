"""The levels of a model: their groups in the fitted rows, and which of them are nested or crossed."""

import itertools
from dataclasses import dataclass

import numpy as np
import pandas as pd

from mlsr.errors import DataError
from mlsr.formula.labels import Labels, learn_labels
from mlsr.formula.parts import Grouping
from mlsr.formula.spec import Level


class RepeatedTimes(DataError):
    """No level has one row at each time."""


@dataclass(frozen=True, eq=False)
class _Partition:
    grouping: Grouping
    labels: Labels
    codes: np.ndarray

    @property
    def count(self) -> int:
        return len(self.labels.values)

    def inside(self, outer: "_Partition") -> bool:
        return not varies_within(outer.codes, self.codes)


def by_group(values: np.ndarray, codes: np.ndarray) -> np.ndarray:
    """Return the value of one row of each group."""
    found = np.empty(codes.max() + 1, dtype=values.dtype)
    found[codes] = values
    return found


def varies_within(values: np.ndarray, codes: np.ndarray) -> bool:
    """Tell whether two rows of some group differ in a column."""
    return not np.array_equal(by_group(values, codes)[codes], values)


def learn_levels(
    groupings: list[Grouping], kept: pd.DataFrame, left_out: pd.DataFrame, has_residual: bool, times: pd.Series | None
) -> tuple[tuple[Labels, ...], tuple[Level, ...]]:
    """Code the levels, and order them: the crossed ones, then one chain of nested ones from the outermost in.

    The chain ends in the level with the most groups, of those within which ``times`` never repeat.
    """
    found = [_Partition(each, *learn_labels(each.name, each.columns, kept, left_out)) for each in groupings]
    _check(found, has_residual)
    finest_first = sorted(found, key=lambda level: -level.count)
    usable = finest_first if times is None else _without_repeats(finest_first, times)
    chain = _chain(usable[0], finest_first) if usable else []
    ordered = [*(level for level in found if level not in chain), *chain]
    above = {inner: outer for outer, inner in itertools.pairwise(chain)}
    levels = []
    for level in ordered:
        parents = by_group(above[level].codes, level.codes) if level in above else np.zeros(level.count, np.int64)
        named = level.grouping
        levels.append(Level(named.name, level.labels.index, level.codes, parents, level not in chain, named.open))
    return tuple(level.labels for level in ordered), tuple(levels)


def _check(found: list[_Partition], has_residual: bool) -> None:
    for level in found:
        name = level.grouping.name
        if level.count == 1:
            raise DataError(
                f"The level {name!r} has only one group, {level.labels.values[0]!r}. Leave it out of the formula."
            )
        # Counts have no residual variance, so a level of single rows can carry their overdispersion.
        if level.count == len(level.codes) and (has_residual or (level.grouping.open and len(found) == 1)):
            raise DataError(
                f"The level {name!r} has as many groups as rows ({level.count}), so groups cannot be told from noise. "
                "Use a column whose labels repeat."
            )
    for one, other in itertools.combinations(found, 2):
        if one.count == other.count and one.inside(other):
            order = "Name the outer level first (outer/inner), or keep one."
            raise DataError(
                f"Each group of {one.grouping.name!r} holds only one of {other.grouping.name!r}, so the two levels "
                f"are the same. {order if one.grouping.key < other.grouping.key else 'Keep one.'}"
            )


def _without_repeats(levels: list[_Partition], times: pd.Series) -> list[_Partition]:
    """List the levels whose groups have no time twice; a table without levels is one series."""
    series = [level.codes for level in levels] or [np.zeros(len(times), np.int64)]
    repeats = [pd.DataFrame({"group": codes, "time": times.to_numpy()}).duplicated().to_numpy() for codes in series]
    if all(repeated.any() for repeated in repeats):
        row, where = int(repeats[0].argmax()), "the table, which has no groups"
        if levels:
            where = f"the group {levels[0].labels.values[series[0][row]]!r} of {levels[0].grouping.name!r}"
        raise RepeatedTimes(
            f"serial= needs each row of a group at its own time, but {times.name!r} is {times.iloc[row]:.12g} more "
            f"than once in {where}. Add the level that tells the series apart, or average the repeated rows."
        )
    return [level for level, repeated in zip(levels, repeats, strict=False) if not repeated.any()]


def _chain(innermost: _Partition, finest_first: list[_Partition]) -> list[_Partition]:
    """List a level and those that it is nested in, outermost first. Nesting that was written out comes first."""
    chain = [innermost]
    for level in finest_first:
        if level.count < chain[0].count and chain[0].inside(level):
            written = [
                outer
                for outer in finest_first
                if outer not in chain and any(outer.grouping.key < inner.grouping.key for inner in chain)
            ]
            if level in written or all(map(level.inside, written)):
                chain.insert(0, level)
    return chain
