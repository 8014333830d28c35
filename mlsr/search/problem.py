"""What the default search works on: the columns to search, and the models that it may choose among."""

import math
from collections.abc import Collection
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
from scipy.spatial import KDTree

from mlsr.control import ALL_OPERATORS, Settings
from mlsr.fitting.border import ADDITIVE, Linear
from mlsr.fitting.equation import Split, completed, linear_tree
from mlsr.fitting.linear import INTERCEPT, independent_columns, term_of, varies_within
from mlsr.fitting.mixed import CLOSE, Mixing, solve
from mlsr.fitting.sample import ROWS_FOR_OWN_VARIANCE, Sample, prepare
from mlsr.formula.spec import ModelSpec
from mlsr.model.families import FAMILIES
from mlsr.model.random import RandomTerm, terms_at
from mlsr.search.budget import Deadline
from mlsr.search.guards import Box, Demands, predictors_of
from mlsr.search.hypothesis import Effect, Hypothesis, Key, Scatter
from mlsr.search.resolution import for_search
from mlsr.search.terms import relevant_columns
from mlsr.search.varying import Told, read_varying
from mlsr.structures.tree import Tree, columns, n_parameters, substitute

NEIGHBOURS = 4
_CURVED_COLUMNS = 6
_MOST_VARYING = 6
_NEAR = 0.2  # of a column's range
_POWERS = (-1.0, 2.0)  # of the mean, that a standard deviation may follow
# Residuals must forget their past this many times in a typical group. A slower drift belongs to the group's curve.
_MEMORIES = 6.0
_ROWS_FOR_RELEVANCE = 20_000
_MOST_CROSSED = 100  # groups of a crossed level that a sample keeps


@dataclass(frozen=True, eq=False)
class Problem:
    """A search's data and rules.

    Attributes
    ----------
    sample
        The rows, in the order of the ``clock`` and with its times if there is one. The formula's ``linear_terms`` are
        its border, which no hypothesis holds.
    range, box
        What the columns span, and that with a margin.
    numbers, columns, origins
        The numeric predictors, and those that a curve may read, the most promising first. One that lies far from zero,
        such as a calendar year, is also offered from other origins, in further rows of ``x``: ``origins`` maps these
        to their column and origin.
    positive
        The columns whose zero may be a true one: they are never negative, and no logarithms.
    covariates, between
        Every predictor, as an effect on the whole equation; and for each column, the count of groups between which
        alone it differs, if so.
    scatters, clock
        The user's noise, then each departure from it that the search may add; the column for serial correlation.
    random_terms, random, pinned
        The formula's own ``random`` terms are in the coefficients of ``random_terms``, which are added to every
        hypothesis; the ``pinned`` have no fixed effect.
    told
        For each open level, what ``varying=`` says of it, if anything.
    """

    sample: Sample
    settings: Settings
    deadline: Deadline
    demands: Demands
    range: Box
    box: Box
    numbers: frozenset[int]
    positive: frozenset[int]
    columns: tuple[int, ...]
    origins: dict[int, tuple[int, float]]
    covariates: tuple[Effect, ...]
    between: dict[int, int]
    scatters: tuple[Scatter, ...]
    clock: int | None
    linear_terms: tuple[Tree, ...]
    random_terms: tuple[Tree, ...]
    random: tuple[RandomTerm, ...]
    pinned: tuple[int, ...]
    offsets: tuple[int, ...]
    told: tuple[Told | None, ...]
    _samples: dict[tuple[bool, bool], Sample] = field(default_factory=dict, init=False, repr=False)

    @property
    def operators(self) -> tuple[str, ...]:
        return self.settings.operators or ALL_OPERATORS

    @cached_property
    def indicators(self) -> frozenset[int]:
        """The columns that mark a factor's categories."""
        return frozenset().union(*(each.columns for each in self.covariates)) - self.numbers

    @cached_property
    def contrasts(self) -> frozenset[int]:
        """The indicators, and the numbers that take two values."""
        x = self.sample.rows.x
        return self.indicators | {column for column in self.numbers if len(np.unique(x[column])) == 2}

    @property
    def adds_terms(self) -> bool:
        """Whether a fit estimates anything beside its hypothesis and its nested levels."""
        return bool(self.linear_terms or self.random_terms or self.sample.crossed)

    @cached_property
    def most_varying(self) -> list[int]:
        """For each open level, the most parameters that may vary: a typical group keeps a row for its residuals."""
        sample, n_crossed = self.sample, len(self.sample.crossed)
        sizes = [
            np.median(sample.sizes) if level >= n_crossed else sample.n / sample.nesting.counts[level]
            for level in sample.open_levels
        ]
        return [min(max(math.ceil(size) - 1, 1), _MOST_VARYING) for size in sizes]

    @cached_property
    def neighbours(self) -> list[np.ndarray]:
        """Each row's nearest others ``(n, NEIGHBOURS)`` by the columns' ranks: in any group, and then in its own."""
        sample = self.sample
        x = sample.rows.x[list(self.columns) or [0]]
        # Ties are broken at random, since the rows' order can follow the response.
        points = np.argsort(np.lexsort((np.random.default_rng(0).random(x.shape), x))) / sample.n
        views = [points] + [np.vstack([points, 2.0 * len(points) * sample.codes])] * (sample.n_groups > 1)
        return [KDTree(view.T).query(view.T, range(2, NEIGHBOURS + 2))[1] % sample.n for view in views]

    def under(self, scatter: Scatter) -> Sample:
        """Return the sample with the family and the times that a kind of noise needs."""
        if (key := (scatter.heavy, scatter.serial)) not in self._samples:
            sample = self.sample
            self._samples[key] = replace(
                sample,
                family=FAMILIES["student"] if scatter.heavy else sample.family,
                times=sample.times if scatter.serial or self.clock is None else None,
            )
        return self._samples[key]

    def on(self, n_rows: int, least_groups: int) -> "Problem":
        """Pose the problem on about that many rows, in an order that does not depend on the groups' labels."""
        sample = self.sample
        n_groups = max(least_groups, round(n_rows * sample.n_groups / sample.n))
        size = (sample.n_groups, sample.n) if sample.n < 1.4 * n_rows else (n_groups, n_rows)
        return replace(self, sample=sample.thinned(*size).without_crossed(_MOST_CROSSED))

    def absorbing(self, offset: np.ndarray) -> "Problem":
        """Take all that the formula adds to a hypothesis as known, so that many hypotheses are cheap to try."""
        sample = replace(self.sample.without_crossed(0), linear=Linear.of([], [], self.sample.n))
        sample = sample.with_columns(np.vstack([sample.rows.x, offset]))
        last, boxes = (len(sample.rows.x) - 1,), [each.with_fixed(offset.max()) for each in (self.range, self.box)]
        return replace(
            self,
            sample=sample,
            range=boxes[0],
            box=boxes[1],
            linear_terms=(),
            random_terms=(),
            random=(),
            pinned=(),
            offsets=last,
        )

    def complete(self, tree: Tree) -> Tree:
        """Add the formula's random terms and the offset."""
        return completed(tree, self.random_terms, self.offsets)

    def with_linear_terms(self, tree: Tree, lognormal: tuple[int, ...]) -> Split:
        """Write all that the formula adds into a tree, and its shifted columns out."""
        tree = completed(self.in_predictors(tree), self.random_terms, ())
        hosts = (ADDITIVE,) * len(self.linear_terms)
        places = tuple(range(n_parameters(tree) + len(hosts)))
        return Split(
            completed(tree, self.linear_terms, self.offsets), tree, self.linear_terms, hosts, places, lognormal
        )

    def in_predictors(self, tree: Tree) -> Tree:
        """Write the shifted columns out."""
        return substitute(
            tree,
            {
                ("x", j): ("sub" if origin > 0 else "add", ("x", own), ("c", abs(origin)))
                for j, (own, origin) in self.origins.items()
            },
        )

    def sources(self, used: Collection[int]) -> frozenset[int]:
        """Trace some rows of ``x`` back to the user's columns."""
        return frozenset(self.origins[column][0] if column in self.origins else column for column in used)

    def may_vary(self, key: Key) -> bool:
        """Tell whether a parameter can differ between groups: a slope only if its covariate changes within them."""
        return not isinstance(key, tuple) or (
            key[0] == ADDITIVE and key[1][0] in ("x", "sub") and not columns(key[1]) <= self.between.keys()
        )

    def opening(self, hypothesis: Hypothesis, slopes: Collection[Key]) -> Hypothesis:
        """Let as many parameters vary as may: the curve's linear ones first, then its others, then some ``slopes``."""
        keys = sorted(hypothesis.own, key=hypothesis.nonlinear.__contains__)
        keys += [key for key in hypothesis.keys if key in slopes and key not in keys and self.may_vary(key)]
        return self.obeying(hypothesis.having(varying=tuple(frozenset(keys[:most]) for most in self.most_varying)))

    def obeying(self, hypothesis: Hypothesis) -> Hypothesis:
        """Let vary what the user said, at each level of which they said anything."""
        if not any(self.told):
            return hypothesis
        varying = [
            frozenset(filter(self.may_vary, told.keys_in(hypothesis, self.sources))) if told else own
            for told, own in zip(self.told, hypothesis.varying, strict=True)
        ]
        return hypothesis.having(varying=tuple(varying))

    def mixing(self, hypothesis: Hypothesis) -> Mixing:
        """Express what varies, the formula's own terms included, as the engine takes it."""
        keys, p = hypothesis.keys, len(hypothesis.keys)
        terms = [RandomTerm(level, tuple(p + k for k in own)) for level, own in self.random]
        for level, own in zip(self.sample.open_levels, hypothesis.varying, strict=True):
            # With few groups the likelihood has narrow spikes at singular covariances, which flatter by chance.
            correlated = hypothesis.correlated and self.sample.nesting.counts[level] >= 3 * len(own)
            terms += terms_at(level, sorted(map(keys.index, own)), correlated)
        variance, pinned = hypothesis.scatter.variance, tuple(p + k for k in self.pinned)
        return Mixing(variance=variance, written=tuple(terms), pinned=pinned)


def _origins(values: np.ndarray) -> list[float]:
    """List other origins for a column that is further from zero than it is wide.

    They are a round number, and the column's start unless that lies near the round number.
    """
    low, span = float(values.min()), float(np.ptp(values))
    if np.abs(values).min() <= span:
        return []
    unit = 10.0 ** round(math.log10(span))
    rounded = float(f"{math.floor(low / unit + 1e-9) * unit:.12g}")
    origins = [rounded] if low - rounded <= _NEAR * span and rounded else [rounded, low]
    return [origin for origin in origins if origin and float(f"{origin:.8g}") == origin]


def _clock(spec: ModelSpec, settings: Settings, numbers: list[int]) -> int | None:
    """Choose the column that most resembles a schedule: of those that never repeat in a group, the coarsest."""
    free = spec.times is None and spec.censoring is None and FAMILIES[spec.family].scaled and settings.choose_serial
    nested = [level for level in spec.levels if not level.crossed]
    codes = nested[-1].codes if nested else np.zeros(len(spec.y), int)
    if not free or len(codes) < 3 * (codes.max() + 1):
        return None
    counts = {}
    for column in numbers:
        values, places = np.unique(spec.x[column], return_inverse=True)
        if np.diff(np.sort(codes * len(values) + places)).all():
            counts[column] = len(values)
    return min(counts, key=counts.__getitem__, default=None)


def _scatters(spec: ModelSpec, sample: Sample, settings: Settings, clock: int | None) -> tuple[Scatter, ...]:
    given = Scatter(settings.variance or "common")
    found = [given]
    if settings.variance is None and sample.family.scaled:
        found += [Scatter("group")] * bool((sample.sizes >= 2 * ROWS_FOR_OWN_VARIANCE).sum() >= 2)
        found += [Scatter("power")] * bool(np.quantile(spec.y, 0.25) > 0)
    found += [given._replace(heavy=True)] * (spec.family == "gaussian" and settings.choose_family)
    return (*found, *[given._replace(serial=True)] * (clock is not None))


def _limited(sample: Sample, settings: Settings, clock: int | None) -> Sample:
    """Bound the noise that the search may add, so that it cannot do the curve's work."""
    y, floor, (least, most, serial) = sample.rows.y, sample.scales.least_mean, sample.scales.limits
    if settings.variance is None:
        # Where responses reach zero, a variance that went there with the mean would make those rows infinitely likely.
        floor, (least, most) = max(floor, float(y.min() if y.min() > 0 else np.quantile(y, 0.25))), _POWERS
    if clock is not None:
        serial = 1 / (1 + _MEMORIES / float(np.median(sample.sizes)))
    return replace(sample, scales=replace(sample.scales, least_mean=floor, limits=(least, most, serial)))


def _promising(sample: Sample, predictors: list[int], offsets: list[int]) -> list[int]:
    few = sample.thinned(min(sample.n_groups, 1000), _ROWS_FOR_RELEVANCE)
    x, y, root_weights, _ = few.working
    codes = few.codes if few.n_groups > 1 else None
    y = y - x[offsets].sum(axis=0)
    return relevant_columns(x, y, root_weights**2, codes, predictors, _CURVED_COLUMNS)


def _sample(spec: ModelSpec, settings: Settings, linear: list[int]) -> Sample:
    """Prepare the rows, with a guess at the linear terms' coefficients from the linear model with random intercepts."""
    terms = tuple(term_of(spec, column) for column in linear)
    border = Split(("c", 0.0), ("c", 0.0), terms, (ADDITIVE,) * len(terms), ()).linear(spec)
    sample = for_search(prepare(spec, border, sorted(set(range(len(spec.x))) - set(linear))))
    if settings.variance == "group":
        sample = replace(sample, classes=np.arange(sample.n_groups))
    if not linear:
        return sample
    few = replace(sample.thinned(min(sample.n_groups, 1000), _ROWS_FOR_RELEVANCE).without_crossed(0), times=None)
    slopes = independent_columns(few.rows.x, spec.with_role("search")[:_CURVED_COLUMNS], few.linear)
    line = completed(linear_tree([term_of(spec, column) for column in slopes]), (), spec.with_role("offset"))
    intercept = (RandomTerm(len(spec.levels) - 1, (0,)),) if spec.levels else ()
    start = np.append(
        few.working.y.mean() - few.rows.x[spec.with_role("offset")].mean(axis=1).sum(), np.zeros(len(slopes))
    )
    guess = solve(few, line, Mixing(written=intercept), start[None], CLOSE).linear
    return replace(sample, linear=sample.linear._replace(guess=np.nan_to_num(guess)))


def _distinct_numbers(spec: ModelSpec, demands: Demands) -> list[int]:
    found: dict[bytes, int] = {}
    for column in sorted(spec.with_role("search"), key=lambda column: column not in demands.required):
        if np.ptp(spec.x[column]) > 0:
            found.setdefault(spec.x[column].tobytes(), column)
    return sorted(found.values())


def pose(spec: ModelSpec, settings: Settings) -> Problem:
    """Decide which columns to search, and what else the search may choose among."""
    deadline, demands, offsets = Deadline(settings.time_limit), Demands.read(spec, settings), spec.with_role("offset")
    random = list(dict.fromkeys(column for term in spec.random for column in term.columns))
    linear = [column for column in spec.with_role("linear") if column not in random]
    numbers = _distinct_numbers(spec, demands)
    clock = _clock(spec, settings, numbers)
    sample = _sample(spec if clock is None else replace(spec, times=spec.x[clock]), settings, linear)
    sample = _limited(sample, settings, clock)
    x, chosen = sample.rows.x, numbers
    if len(numbers) > _CURVED_COLUMNS:
        chosen = list(dict.fromkeys([*sorted(demands.required & set(numbers)), *_promising(sample, numbers, offsets)]))
    shifts = [(column, origin) for column in chosen for origin in _origins(x[column])]
    if shifts:
        sample = sample.with_columns(np.vstack([x, *(x[column] - origin for column, origin in shifts)]))
    logarithms = {column for column in numbers if spec.encoder and spec.encoder.recipes[column][0].startswith("log")}
    blocks = [own for own in predictors_of(spec).values() if own[0] in numbers or spec.roles[own[0]] == "group"]
    return Problem(
        sample=sample,
        settings=settings,
        deadline=deadline,
        demands=demands,
        range=Box.around(sample),
        box=Box.around(sample, margin=0.1),
        numbers=frozenset(numbers),
        positive=frozenset(np.flatnonzero(sample.rows.x.min(axis=1) >= 0).tolist()) - logarithms,
        columns=tuple(chosen),
        origins=dict(enumerate(shifts, len(x))),
        covariates=tuple(Effect(ADDITIVE, tuple(term_of(spec, column) for column in own)) for own in blocks),
        between={
            column: len(level.labels)
            for level in reversed(spec.levels)
            for own in blocks
            for column in own
            if level.open and not varies_within(spec.x[column], level)
        },
        scatters=_scatters(spec, sample, settings, clock),
        clock=clock,
        linear_terms=tuple(term_of(spec, column) for column in linear),
        random_terms=tuple(term_of(spec, column) for column in random),
        random=tuple(RandomTerm(term.level, tuple(map(random.index, term.columns))) for term in spec.random),
        pinned=tuple(k for k, column in enumerate(random) if column == INTERCEPT or spec.roles[column] != "linear"),
        offsets=tuple(offsets),
        told=read_varying(spec, settings),
    )
