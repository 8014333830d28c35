"""The sparse design of crossed levels and linear terms, laid out as ``mlsr.core.layout`` describes."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from mlsr.core.layout import Border, Nesting
from mlsr.errors import DataError

MAX_CROSSED_EFFECTS = 8000
ADDITIVE = -1


class Linear(NamedTuple):
    """Linear terms, row by row: row ``i`` has ``values`` in the ``columns`` at ``starts[i]:starts[i + 1]``.

    Each column adds to the parameter ``hosts[column]``, or to the equation if that is ``ADDITIVE``. Fits start its
    coefficient at ``guess[column]``.
    """

    starts: np.ndarray
    columns: np.ndarray
    values: np.ndarray
    hosts: np.ndarray
    guess: np.ndarray

    @classmethod
    def of(cls, columns: Sequence[np.ndarray], hosts: Sequence[int], n_rows: int) -> "Linear":
        """Collect the entries of dense columns that are not zero."""
        rows = [np.flatnonzero(column != 0) for column in columns]
        values = _joined([column[own] for column, own in zip(columns, rows, strict=True)], float)
        numbers = np.repeat(np.arange(len(rows)), [len(own) for own in rows])
        owners = _joined(rows, np.int64)
        order = np.argsort(owners, kind="stable")
        return cls(_starts(owners, n_rows), numbers[order], values[order], np.array(hosts, int), np.zeros(len(rows)))

    @property
    def rows(self) -> np.ndarray:
        """Each entry's row."""
        return np.repeat(np.arange(len(self.starts) - 1), np.diff(self.starts))

    def take(self, rows: np.ndarray) -> "Linear":
        """Pick rows by number."""
        if not len(self.hosts):
            return self._replace(starts=np.zeros(len(rows) + 1, np.int64))
        lengths = np.diff(self.starts)[rows]
        starts = np.concatenate([[0], np.cumsum(lengths)])
        entries = np.arange(starts[-1]) + np.repeat(self.starts[rows] - starts[:-1], lengths)
        return self._replace(starts=starts, columns=self.columns[entries], values=self.values[entries])

    def sum_for(self, host: int, coefficients: np.ndarray) -> np.ndarray:
        """Return what the terms add to one host in each row."""
        own = np.where(self.hosts == host, coefficients, 0.0)
        return np.bincount(self.rows, self.values * own[self.columns], len(self.starts) - 1)


def _joined(parts: Sequence[np.ndarray], dtype: type) -> np.ndarray:
    return np.concatenate([np.zeros(0, dtype), *parts], dtype=dtype)


def _starts(owners: np.ndarray, count: int) -> np.ndarray:
    return np.concatenate([[0], np.cumsum(np.bincount(owners, minlength=count))])


def lay_out(
    codes: np.ndarray,
    nesting: Nesting,
    crossed: Sequence[np.ndarray],
    widths: Sequence[int],
    linear: Linear,
    serial: bool,
) -> Border:
    """Lay out the border, without its targets.

    Parameters
    ----------
    codes, crossed
        Each row's innermost group, ascending; and its group at each crossed level, or -1 for none.
    widths
        How many parameters vary at each crossed level.
    """
    firsts = np.cumsum([0, *(nesting.counts[: len(widths)] * widths)], dtype=np.int64)
    if firsts[-1] > MAX_CROSSED_EFFECTS:
        raise DataError(
            f"The crossed levels, without the largest, have {firsts[-1]:,} random effects; the limit is "
            f"{MAX_CROSSED_EFFECTS:,}. Let fewer parameters vary there, or merge groups."
        )
    m, n_nodes, nothing = int(firsts[-1]) + len(linear.hosts), len(nesting.parents), np.zeros(0, np.int64)
    if not m:
        return Border(nothing, firsts, nothing, nothing, np.zeros(0), *[nothing] * 5)
    rows, columns = [], []
    for first, width, groups in zip(firsts, widths, crossed, strict=False):
        own = np.flatnonzero(groups >= 0)
        rows.append(np.repeat(own, width))
        columns.append((first + width * groups[own, None] + np.arange(width)).ravel())
    sources, column = (
        _joined([*rows, linear.rows], np.int64),
        _joined([*columns, firsts[-1] + linear.columns], np.int64),
    )
    values = np.append(np.ones(len(sources) - len(linear.values)), linear.values)
    entries, owners = np.arange(len(sources)), sources
    if serial:
        echoed = np.flatnonzero(np.append(codes[1:] == codes[:-1], False)[sources])
        entries, owners = np.append(entries, echoed), np.append(owners, sources[echoed] + 1)
    order = np.argsort(owners, kind="stable")
    entries, owners = entries[order], owners[order]

    # A link's key is its node and its column, so that sorting the keys puts the links in order.
    leaf_keys, leaf_links = np.unique(
        (n_nodes - codes[-1] - 1 + codes[owners]) * m + column[entries], return_inverse=True
    )
    keys = [leaf_keys]
    for _ in range(len(nesting.counts) - len(widths) - 1):
        keys.insert(0, np.unique(nesting.parents[keys[0] // m] * m + keys[0] % m))
    below, root = np.concatenate(keys), n_nodes * m + np.arange(m)
    every = np.append(below, root)
    return Border(
        targets=nothing,
        firsts=firsts,
        starts=_starts(owners, len(codes)),
        columns=column[entries],
        values=values[entries],
        sources=sources[entries],
        links=len(below) - len(leaf_keys) + leaf_links,
        bounds=_starts(every // m, n_nodes + 1),
        link_columns=every % m,
        lifts=np.searchsorted(every, nesting.parents[below // m] * m + below % m),
    )
