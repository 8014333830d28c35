"""A specification's rows as the kernels take them, and smaller samples of those rows."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.special import gammaln

from mlsr.core import linearise
from mlsr.core.linearise import Rows
from mlsr.core.marginal import Nesting
from mlsr.formula.spec import ModelSpec

ROWS_FOR_OWN_VARIANCE = 8
_TAIL = 4.0
_RESOLUTION = 1e-6


@dataclass(frozen=True, eq=False)
class Sample:
    """Rows sorted by innermost group, in an order that depends on their values alone.

    ``least_variance`` is the residual variance below which a fit counts as exact, and ``least_mean`` the mean
    below which a variance that follows the mean stops falling. Samples of one table share both, and know
    their groups by the same ``identities``.
    """

    rows: Rows
    nesting: Nesting
    family: str
    least_variance: float
    least_mean: float
    identities: np.ndarray

    @property
    def n(self) -> int:
        return len(self.rows.y)

    @property
    def n_groups(self) -> int:
        return len(self.rows.offsets) - 1

    @property
    def family_code(self) -> int:
        return getattr(linearise, self.family.upper())

    @cached_property
    def sizes(self) -> np.ndarray:
        return np.diff(self.rows.offsets)

    @cached_property
    def codes(self) -> np.ndarray:
        return np.repeat(np.arange(self.n_groups), self.sizes)

    def group_means(self, values: np.ndarray) -> np.ndarray:
        """Average over each group's rows."""
        return np.add.reduceat(values, self.rows.offsets[:-1], axis=-1) / self.sizes

    def varies_within(self, column: int) -> bool:
        """Tell whether a column takes two values in some group."""
        x, starts = self.rows.x[column], self.rows.offsets[:-1]
        return bool((np.maximum.reduceat(x, starts) > np.minimum.reduceat(x, starts)).any())

    @cached_property
    def constant(self) -> float:
        """The part of the deviance that no parameter touches."""
        y, weights = self.rows.y, self.rows.root_weights**2
        if self.family == "gaussian":
            return float(self.n * np.log(2 * np.pi) - np.log(weights).sum())
        if self.family == "binomial":
            return float(-2 * (gammaln(weights + 1) - gammaln(weights * y + 1) - gammaln(weights * (1 - y) + 1)).sum())
        return float(2 * weights @ gammaln(y + 1))

    @cached_property
    def working(self) -> Rows:
        """The response on the link scale, with its approximate precision, for least squares to start from."""
        y, root = self.rows.y, self.rows.root_weights
        if self.family == "gaussian":
            return self.rows
        if self.family == "binomial":
            share = (root**2 * y + 0.5) / (root**2 + 1)
            return self.rows._replace(y=np.log(share / (1 - share)), root_weights=root * np.sqrt(share * (1 - share)))
        return self.rows._replace(y=np.log(y + 0.5), root_weights=root * np.sqrt((y + 0.5) / (1 + 0.1 * y)))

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
        rows = Rows(np.take(x, chosen, axis=1), y[chosen], root_weights[chosen], offsets)
        return replace(
            self, rows=rows, nesting=_nest(_parents_of(self.nesting, groups)), identities=self.identities[groups]
        )

    def is_exact(self, variances: np.ndarray) -> bool:
        """Tell whether a fit with these residual variances has reached the resolution."""
        return bool(np.median(variances) < 2 * self.least_variance)

    def with_columns(self, x: np.ndarray) -> "Sample":
        """Swap the predictors for others on the same rows."""
        return replace(self, rows=self.rows._replace(x=np.ascontiguousarray(x)))


def _nest(parents: list[np.ndarray]) -> Nesting:
    """Number all levels' groups together, given each group's position in the level above."""
    counts = np.array([len(level) for level in parents], np.int64)
    firsts = [counts.sum(), *(np.cumsum(counts) - counts)]
    joined = np.concatenate([level + first for level, first in zip(parents, firsts, strict=False)])
    return Nesting(joined.astype(np.int64), np.repeat(np.arange(len(counts)), counts), counts)


def _parents_of(nesting: Nesting, groups: np.ndarray) -> list[np.ndarray]:
    nodes, parents = groups + nesting.counts[:-1].sum(), []
    for _ in nesting.counts:
        nodes, positions = np.unique(nesting.parents[nodes], return_inverse=True)
        parents.append(positions)
    return parents[::-1]


def _sorted_rows(codes: np.ndarray, columns: list[np.ndarray]) -> np.ndarray:
    """Sort by group, then by the first column, with ties settled by all columns. One key sorts ten times faster."""
    key = codes.astype(float)
    for place, column in enumerate(columns):
        weight = 1e-4 / (len(columns) * np.sqrt(place + 1.5)) if place else 0.99
        key += (column - column.min()) * (weight / (np.ptp(column) or 1.0))
    return np.argsort(key)


def prepare(spec: ModelSpec) -> Sample:
    """Sort a specification's rows for the kernels. Groups keep the order of their labels."""
    codes = spec.levels[-1].codes if spec.levels else np.zeros(len(spec.y), np.int64)
    order = _sorted_rows(codes, [*spec.x, spec.y, spec.weights])
    offsets = np.concatenate([[0], np.cumsum(np.bincount(codes))])
    rows = Rows(
        np.take(spec.x, order, axis=1).astype(float), spec.y[order].astype(float), np.sqrt(spec.weights[order]), offsets
    )
    nesting = _nest([level.parents for level in spec.levels] or [np.zeros(1, np.int64)])
    sample = Sample(rows, nesting, spec.family, 0.0, 1e-3 * float(np.abs(rows.y).mean()), np.arange(len(offsets) - 1))

    # One resolution for every grouping keeps exact fits comparable, unless some groups are on a far finer scale.
    y, root_weights = rows.y, rows.root_weights
    magnitude = float(np.median(np.abs(y) * root_weights)) or float(np.abs(y).max()) or 1.0
    typical = float(np.median(np.abs(y - np.median(y)) * root_weights)) or magnitude
    spreads = sample.group_means(np.abs(y - sample.group_means(y)[sample.codes]) * root_weights)
    if len(spreads := spreads[spreads > 1e-12 * magnitude]):
        typical = min(typical, 30 * float(np.quantile(spreads, 0.1, method="lower")))
    return replace(sample, least_variance=max(_RESOLUTION * typical, 1e-13 * magnitude) ** 2)
