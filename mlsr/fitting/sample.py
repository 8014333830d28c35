"""A specification's rows as the kernels take them, and smaller samples of those rows."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from mlsr.core.layout import Border, Nesting
from mlsr.core.linearise import Rows
from mlsr.fitting.border import ADDITIVE, Linear, lay_out
from mlsr.formula.spec import ModelSpec
from mlsr.model.families import FAMILIES, Family
from mlsr.model.noise import FREE_LIMITS

ROWS_FOR_OWN_VARIANCE = 8
_TAIL = 4.0


@dataclass(frozen=True)
class Scales:
    """The sizes that all samples of one table share.

    ``rounding`` is the variance of the rounding error in a residual, and ``least_variance`` the residual variance at
    which a fit counts as exact. A variance that follows the mean is measured at ``typical_mean``, and stops falling at
    ``least_mean``. A serial correlation is estimated at the short distance ``gap``, so that it can vanish between any
    two rows, and is reported at the ``typical_gap``. It can be negative if it is ``signed``. The ``limits``
    are as in ``Noise``.
    """

    rounding: float
    least_variance: float
    typical_mean: float
    least_mean: float
    gap: float = 1.0
    typical_gap: float = 1.0
    signed: bool = False
    limits: tuple[float, float, float] = FREE_LIMITS


@dataclass(frozen=True, eq=False)
class Sample:
    """Rows sorted by innermost group, and within it by ``times``, or else by their values alone.

    ``crossed`` holds each row's group at each crossed level, or -1 for none. ``open_levels`` are those at which the
    equation's parameters vary. Samples of one table know their innermost groups by the same ``identities``.
    ``classes``, if given, tell which groups share a variance by group.
    """

    rows: Rows
    nesting: Nesting
    family: Family
    scales: Scales
    identities: np.ndarray
    linear: Linear
    open_levels: tuple[int, ...] = ()
    crossed: tuple[np.ndarray, ...] = ()
    times: np.ndarray | None = None
    censoring: np.ndarray | None = None
    zero_inflated: bool = False
    classes: np.ndarray | None = None
    _borders: dict[tuple[int, ...], Border] = field(default_factory=dict, init=False, repr=False)

    @property
    def n(self) -> int:
        return len(self.rows.y)

    @property
    def n_groups(self) -> int:
        return len(self.rows.offsets) - 1

    @property
    def least_variance(self) -> float:
        return self.scales.least_variance

    @property
    def is_normal(self) -> bool:
        """Whether each residual is seen, and is normal."""
        return self.family.name == "gaussian" and self.censoring is None

    @cached_property
    def sizes(self) -> np.ndarray:
        return np.diff(self.rows.offsets)

    @cached_property
    def longest(self) -> int:
        return int(self.sizes.max())

    @cached_property
    def codes(self) -> np.ndarray:
        return np.repeat(np.arange(self.n_groups), self.sizes)

    @cached_property
    def gaps(self) -> np.ndarray:
        """Each row's distance from the one before it in its group, in units of ``scales.gap``; empty without times."""
        if self.times is None:
            return np.zeros(0)
        gaps = np.diff(self.times, prepend=0.0) / self.scales.gap
        gaps[self.rows.offsets[:-1]] = np.inf
        return gaps

    def border(self, widths: tuple[int, ...]) -> Border:
        """Lay out the border for so many varying parameters at each crossed level."""
        if widths not in self._borders:
            serial = self.times is not None
            self._borders[widths] = lay_out(self.codes, self.nesting, self.crossed, widths, self.linear, serial)
        return self._borders[widths]

    def group_means(self, values: np.ndarray) -> np.ndarray:
        """Average over each group's rows."""
        return np.add.reduceat(values, self.rows.offsets[:-1], axis=-1) / self.sizes

    @cached_property
    def constant(self) -> float:
        """The part of the deviance that no parameter touches."""
        return self.family.constant(self.rows.y, self.rows.root_weights**2)

    @cached_property
    def working(self) -> Rows:
        """The response on the link scale, less the linear terms' guess, for least squares to start from."""
        y, root_weights = self.family.working(self.rows.y, self.rows.root_weights)
        if self.linear.guess.any():
            y = y - self.linear.sum_for(ADDITIVE, self.linear.guess)
        return self.rows._replace(y=y, root_weights=root_weights)

    @cached_property
    def first_variance(self) -> float:
        """Where a residual variance starts: that of the response itself."""
        spread = np.mean((self.rows.root_weights * (self.rows.y - self.rows.y.mean())) ** 2)
        return max(float(spread), self.least_variance) if self.family.scaled else 1.0

    @cached_property
    def tamed(self) -> Rows:
        """``working``, with less weight on rows far out in their group's tails: near a pole they hide all else."""
        _, y, root_weights, _ = rows = self.working
        distances = np.abs(y - self._group_medians(y)[self.codes])
        reach = _TAIL * self._group_medians(distances)[self.codes]
        return rows._replace(root_weights=root_weights / np.maximum(distances / np.where(reach > 0, reach, np.inf), 1))

    def _group_medians(self, values: np.ndarray) -> np.ndarray:
        return values[np.lexsort((values, self.codes))][self.rows.offsets[:-1] + self.sizes // 2]

    @cached_property
    def spreads(self) -> np.ndarray:
        """Each group's weighted sum of squares about its mean, on the link scale."""
        _, y, root_weights, _ = self.working
        return self.sizes * self.group_means((root_weights * (y - self.group_means(y)[self.codes])) ** 2)

    @cached_property
    def variance_classes(self) -> np.ndarray:
        """For a variance by group: a group too small to estimate its own shares that of the nearest in scale."""
        if self.classes is not None:
            return self.classes
        enough = min(ROWS_FOR_OWN_VARIANCE, max(np.median(self.sizes), 3), self.sizes.max())
        scale = np.log(self.group_means(self.rows.y**2) + self.least_variance)
        large = np.flatnonzero(self.sizes >= enough)
        large = large[np.argsort(scale[large], kind="stable")]
        nearest = large[np.searchsorted((scale[large][1:] + scale[large][:-1]) / 2, scale)]
        return np.where(self.sizes >= enough, np.arange(self.n_groups), nearest)

    @cached_property
    def by_response(self) -> np.ndarray:
        """The groups in the order of their mean responses, which does not depend on their labels."""
        return np.lexsort((self.sizes, self.group_means(self.rows.y)))

    def thinned(self, n_groups: int, n_rows: int) -> "Sample":
        """Take at most ``n_groups`` groups, spread over the response's range, and about ``n_rows`` of their rows."""
        groups = self.by_response
        if n_groups < self.n_groups:
            groups = groups[self.sizes[groups] >= min(np.median(self.sizes), np.sort(self.sizes)[-n_groups])]
            groups = groups[((np.arange(n_groups) + 0.5) * len(groups) / n_groups).astype(int)]
        return self.of_groups(groups, n_rows)

    def of_groups(self, groups: np.ndarray, n_rows: int) -> "Sample":
        """Take some groups in the order given, and about ``n_rows`` of their rows."""
        sizes = self.sizes[groups]
        ordered = np.sort(sizes)  # small groups are kept whole, and the large ones share what is left
        cap = ((n_rows - np.cumsum(ordered) + ordered) // np.arange(len(ordered), 0, -1)).max()
        kept = np.minimum(sizes, max(cap, 1))
        offsets = np.concatenate([[0], np.cumsum(kept)])
        owner = np.repeat(np.arange(len(groups)), kept)
        phase = (0.5 + 0.618 * owner) % 1
        within = (np.arange(offsets[-1]) - offsets[owner] + phase) * (sizes / kept)[owner]
        chosen = self.rows.offsets[groups][owner] + within.astype(int)
        x, y, root_weights, _ = self.rows
        crossed = [np.unique(codes[chosen], return_inverse=True)[1] for codes in self.crossed]
        return replace(
            self,
            rows=Rows(np.take(x, chosen, axis=1), y[chosen], root_weights[chosen], offsets),
            nesting=nest([codes.max() + 1 for codes in crossed], self._parents_of(groups)),
            identities=self.identities[groups],
            linear=self.linear.take(chosen),
            crossed=tuple(
                codes if (own >= 0).all() else own[chosen] for codes, own in zip(crossed, self.crossed, strict=True)
            ),
            times=None if self.times is None else self.times[chosen],
            censoring=None if self.censoring is None else self.censoring[chosen],
            classes=None if self.classes is None else np.unique(self.classes[groups], return_inverse=True)[1],
        )

    def _parents_of(self, groups: np.ndarray) -> list[np.ndarray]:
        nodes, parents = groups + len(self.nesting.parents) - self.n_groups, []
        for _ in self.nesting.counts[len(self.crossed) :]:
            nodes, positions = np.unique(self.nesting.parents[nodes], return_inverse=True)
            parents.append(positions)
        return parents[::-1]

    def without_crossed(self, most: int) -> "Sample":
        """Leave each crossed level of more than ``most`` groups to the residuals."""
        counts = self.nesting.counts.copy()
        wide = np.flatnonzero(counts[: len(self.crossed)] > most)
        counts[wide] = 1
        crossed = tuple(np.full(self.n, -1) if level in wide else codes for level, codes in enumerate(self.crossed))
        return replace(self, crossed=crossed, nesting=self.nesting._replace(counts=counts)) if len(wide) else self

    def is_exact(self, variances: np.ndarray) -> bool:
        """Tell whether a fit with these residual variances has reached the least."""
        return bool(np.median(variances) < 2 * self.least_variance)

    def with_columns(self, x: np.ndarray) -> "Sample":
        """Swap the predictors for others on the same rows."""
        return replace(self, rows=self.rows._replace(x=np.ascontiguousarray(x)))


def nest(crossed_counts: Sequence[int], parents: Sequence[np.ndarray]) -> Nesting:
    """Number the nested levels' groups together, given each group's position in the level above."""
    counts = np.array([len(level) for level in parents], np.int64)
    firsts = [counts.sum(), *(np.cumsum(counts) - counts)]
    joined = np.concatenate([level + first for level, first in zip(parents, firsts, strict=False)])
    levels = len(crossed_counts) + np.repeat(np.arange(len(counts)), counts)
    return Nesting(joined.astype(np.int64), levels, np.array([*crossed_counts, *counts], np.int64))


def _sorted_rows(codes: np.ndarray, columns: list[np.ndarray]) -> np.ndarray:
    """Sort by group, then by the first column, with ties settled by all columns. One key sorts ten times faster."""
    key = codes.astype(float)
    for place, column in enumerate(columns):
        weight = 1e-4 / (len(columns) * np.sqrt(place + 1.5)) if place else 0.99
        key += (column - column.min()) * (weight / (np.ptp(column) or 1.0))
    return np.argsort(key)


def _scales(family: Family, rows: Rows, times: np.ndarray | None) -> Scales:
    sizes = np.abs(rows.y)
    largest = float((sizes * rows.root_weights).max()) if family.scaled else 1.0
    rounding = (np.finfo(float).eps * (largest or 1.0)) ** 2
    least_mean = min(1e-3 * float(sizes.mean()), 0.1 * float(sizes.min(where=sizes > 0, initial=np.inf))) or 1.0
    scales = Scales(rounding, rounding, float(np.exp(np.log(np.maximum(sizes, least_mean)).mean())), least_mean)
    if times is None or not len(gaps := np.delete(np.diff(times), rows.offsets[1:-1] - 1)):
        return scales
    signed = bool((gaps == np.round(gaps)).all() and np.median(gaps) < 4 and (gaps == 1).any())
    typical = 1.0 if signed else float(np.median(gaps))
    return replace(scales, gap=max(float(gaps.min()), 1e-5 * typical), typical_gap=typical, signed=signed)


def prepare(spec: ModelSpec, linear: Linear | None = None, needed: Sequence[int] | None = None) -> Sample:
    """Sort a specification's rows for the kernels. Groups keep the order of their labels.

    ``linear`` is in the specification's order. Of ``x``, only the ``needed`` rows are filled in; by default all.
    """
    n, needed = len(spec.y), range(len(spec.x)) if needed is None else needed
    linear = linear or Linear.of([], [], n)
    nested, crossed = ([level for level in spec.levels if level.crossed == kind] for kind in (False, True))
    codes = nested[-1].codes if nested else np.zeros(n, np.int64)
    if spec.times is None:
        order = _sorted_rows(codes, [*(spec.x[column] for column in needed), spec.y, spec.weights])
    else:
        order = np.lexsort((spec.times, codes))
    x = np.zeros(spec.x.shape)
    for column in needed:
        x[column] = spec.x[column][order]
    offsets = np.concatenate([[0], np.cumsum(np.bincount(codes))])
    rows = Rows(x, spec.y[order].astype(float), np.sqrt(spec.weights[order]), offsets)
    family, times = FAMILIES[spec.family], None if spec.times is None else spec.times[order].astype(float)
    return Sample(
        rows=rows,
        nesting=nest(
            [len(level.parents) for level in crossed], [level.parents for level in nested] or [np.zeros(1, int)]
        ),
        family=family,
        scales=_scales(family, rows, times),
        identities=np.arange(len(offsets) - 1),
        linear=linear.take(order),
        open_levels=tuple(place for place, level in enumerate(spec.levels) if level.open),
        crossed=tuple(level.codes[order] for level in crossed),
        times=times,
        censoring=spec.censoring[order].astype(float) if spec.censoring is not None and spec.censoring.any() else None,
        zero_inflated=spec.zero_inflated,
    )
