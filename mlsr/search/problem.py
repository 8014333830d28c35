"""What the default search works on: the columns to search, and the models that it may choose among."""

import math
from dataclasses import dataclass, replace

import numpy as np

from mlsr.control import DEFAULT_OPERATORS, Settings
from mlsr.fitting.mixed import Mixing
from mlsr.fitting.partial import completed, independent_columns, near_zero
from mlsr.fitting.sample import ROWS_FOR_OWN_VARIANCE, Sample
from mlsr.formula.spec import ModelSpec
from mlsr.search.guards import Demands, Probe
from mlsr.search.terms import relevant_columns
from mlsr.structures.tree import Tree, columns, n_parameters, substitute

EXHAUSTIVE_COLUMNS = 3
GROWTH_COLUMNS = 6
_ROWS_FOR_A_POWER = 50
_ROWS_FOR_RELEVANCE = 20_000


@dataclass(frozen=True, eq=False)
class Problem:
    """A search's data and rules.

    ``sample`` may hold more columns than the specification: a predictor that lies far from zero, such as a
    calendar year, is also offered less a round number. ``origins`` maps such a column to its predictor and that
    number. ``columns`` are those to build structures from, the most promising first.
    """

    sample: Sample
    settings: Settings
    demands: Demands
    probe: Probe
    grouped: bool
    n_predictors: int
    columns: tuple[int, ...]
    origins: dict[int, tuple[int, float]]
    positive: frozenset[int]
    linear: tuple[int, ...]
    linear_terms: tuple[Tree, ...]
    offsets: tuple[int, ...]
    group_level: tuple[int, ...]
    variances: tuple[str, ...]
    known: frozenset[Tree] = frozenset()

    @property
    def operators(self) -> tuple[str, ...]:
        return self.settings.operators or DEFAULT_OPERATORS

    def is_about(self, n_groups: int, n_rows: int) -> bool:
        """Tell whether a sample of that size would save little."""
        return self.sample.n < 1.4 * n_rows and self.sample.n_groups < 1.4 * n_groups

    def on(self, n_groups: int, n_rows: int) -> "Problem":
        """Pose the problem on a sample of about that size, whose order does not depend on the groups' labels."""
        size = (self.sample.n_groups, self.sample.n) if self.is_about(n_groups, n_rows) else (n_groups, n_rows)
        return replace(self, sample=self.sample.thinned(*size))

    def views(self) -> list["Problem"]:
        """List the sets of columns to explore apart: as they are, less the group-level ones, and shifted."""
        shifts = {own: column for column, (own, _) in self.origins.items()}
        within = tuple(c for c in self.columns if c not in self.group_level or c in self.demands.required)
        plain = [self.columns, within or self.columns]
        shifted = [tuple(shifts.get(column, column) for column in chosen) for chosen in plain]
        return [replace(self, columns=chosen) for chosen in dict.fromkeys(plain + shifted)]

    def complete(self, tree: Tree) -> Tree:
        """Add the linear terms and the offset."""
        return completed(tree, self.linear_terms, self.offsets)

    def in_predictors(self, tree: Tree) -> Tree:
        """Write the shifted columns out."""
        shifts = {("x", j): ("sub", ("x", own), ("c", origin)) for j, (own, origin) in self.origins.items()}
        return substitute(tree, shifts) if shifts else tree

    def has_required(self, tree: Tree) -> bool:
        return not self.demands.required or self.demands.required <= columns(self.in_predictors(tree))

    def all_varying(self, tree: Tree, variance: str) -> Mixing:
        q = n_parameters(tree) if self.grouped else 0
        return Mixing(tuple(range(q)), can_correlate(self.sample, q), variance)


def can_correlate(sample: Sample, q: int) -> bool:
    """With too few groups the likelihood has narrow spikes at singular covariances, which flatter by chance."""
    return bool(sample.n_groups >= 3 * q)


def _round_origin(values: np.ndarray) -> float | None:
    low, span = float(values.min()), float(np.ptp(values))
    if low <= span:
        return None
    unit = 10.0 ** round(math.log10(span))
    return float(f"{math.floor(low / unit + 1e-9) * unit:.12g}") or None


def _variance_models(spec: ModelSpec, sample: Sample, settings: Settings) -> tuple[str, ...]:
    if settings.variance is not None or spec.family != "gaussian":
        return (settings.variance or "common",)
    by_group = (sample.sizes >= ROWS_FOR_OWN_VARIANCE).sum() >= 2
    return (
        "common",
        *["group"] * bool(by_group),
        *["power"] * bool(spec.y.min() >= 0 and sample.n >= _ROWS_FOR_A_POWER),
    )


def _promising(sample: Sample, predictors: list[int], linear: list[int], offsets: list[int]) -> list[int]:
    few = sample.thinned(min(sample.n_groups, 1000), _ROWS_FOR_RELEVANCE)
    x, y, root_weights, _ = few.working
    codes = few.codes if few.n_groups > 1 else None
    y = y - x[offsets].sum(axis=0)
    found = relevant_columns(x, y, root_weights**2, codes, predictors + linear, GROWTH_COLUMNS + len(linear))
    return [column for column in found if column in predictors][:GROWTH_COLUMNS]


def pose(spec: ModelSpec, sample: Sample, settings: Settings) -> Problem:
    """Decide which columns to search, and what else the search may choose among."""
    demands, linear, offsets = Demands.read(spec, settings), spec.with_role("linear"), spec.with_role("offset")
    x = sample.rows.x
    distinct: list[int] = []
    for column in sorted(spec.with_role("search"), key=lambda column: column not in demands.required):
        if np.ptp(x[column]) > 0 and not any(np.array_equal(x[column], x[other]) for other in distinct):
            distinct.append(column)
    chosen = sorted(distinct)
    if len(distinct) > EXHAUSTIVE_COLUMNS:
        chosen = list(dict.fromkeys([*sorted(demands.required), *_promising(sample, chosen, linear, offsets)]))
        if len(distinct) <= GROWTH_COLUMNS:
            chosen += [column for column in distinct if column not in chosen]
    shifts = [(column, origin) for column in chosen if (origin := _round_origin(x[column])) is not None]
    origins = dict(enumerate(shifts, len(x)))
    probe = Probe.around(sample, spec.with_role("search"), shifts)
    if shifts:
        sample = sample.with_columns(np.vstack([x, *(x[column] - origin for column, origin in shifts)]))
    linear = independent_columns(sample, linear)
    constant_within = [column for column in distinct if spec.levels and not sample.varies_within(column)]
    return Problem(
        sample=sample,
        settings=settings,
        demands=demands,
        probe=probe,
        grouped=bool(spec.levels),
        n_predictors=max(len(distinct), 1),
        columns=tuple(chosen),
        origins=origins,
        positive=frozenset(np.flatnonzero(sample.rows.x.min(axis=1) >= 0).tolist()),
        linear=tuple(linear),
        linear_terms=tuple(near_zero(sample, column) for column in linear),
        offsets=tuple(offsets),
        group_level=(*spec.with_role("group"), *constant_within),
        variances=_variance_models(spec, sample, settings),
    )
