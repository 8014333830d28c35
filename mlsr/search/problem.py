"""What the default search works on: the columns to search, and the models that it may choose among."""

import math
from dataclasses import dataclass, replace

import numpy as np

from mlsr.control import DEFAULT_OPERATORS, Settings
from mlsr.fitting.border import ADDITIVE, Linear
from mlsr.fitting.equation import Split, completed, linear_tree
from mlsr.fitting.linear import INTERCEPT, independent_columns, term_of, varies_within
from mlsr.fitting.mixed import CLOSE, Mixing, Solution, solve
from mlsr.fitting.sample import ROWS_FOR_OWN_VARIANCE, Sample, prepare
from mlsr.formula.spec import ModelSpec
from mlsr.model.random import RandomTerm
from mlsr.search.guards import Demands, Probe
from mlsr.search.resolution import for_search
from mlsr.search.terms import relevant_columns
from mlsr.structures.program import evaluate
from mlsr.structures.tree import Tree, columns, n_parameters, substitute

EXHAUSTIVE_COLUMNS = 3
GROWTH_COLUMNS = 6
_ROWS_FOR_A_POWER = 50
_ROWS_FOR_RELEVANCE = 20_000
_MOST_CROSSED = 100  # groups of a crossed level that a sample keeps


@dataclass(frozen=True, eq=False)
class Problem:
    """A search's data and rules.

    ``sample`` may hold more columns than the specification: a predictor that lies far from zero, such as a
    calendar year, is also offered less a round number. ``origins`` maps such a column to its predictor and that
    number. ``columns`` are those to build structures from, the most promising first.

    The ``linear_terms`` are the sample's border, and no structure holds them. The formula's own ``random`` terms are in
    the coefficients of ``random_terms``, which are added to every structure; the ``pinned`` have no fixed effect.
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
    linear_terms: tuple[Tree, ...]
    random_terms: tuple[Tree, ...]
    random: tuple[RandomTerm, ...]
    pinned: tuple[int, ...]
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
        return replace(self, sample=self.sample.thinned(*size).without_crossed(_MOST_CROSSED))

    def absorbing(self, tree: Tree, solution: Solution) -> "Problem":
        """Turn all that a fit adds to its structure into an offset, so that other structures are cheap to try."""
        sample = self.sample
        if not (self.linear_terms or self.random_terms or sample.crossed):
            return self
        offset = solution.fitted(sample) - evaluate(tree, sample.rows.x, solution.group_modes, sample.codes)
        bare = replace(sample.without_crossed(0), linear=Linear.of([], [], sample.n))
        bare = bare.with_columns(np.vstack([sample.rows.x, np.nan_to_num(offset)]))
        return replace(
            self, sample=bare, linear_terms=(), random_terms=(), random=(), pinned=(), offsets=(len(sample.rows.x),)
        )

    def views(self) -> list["Problem"]:
        """List the sets of columns to explore apart: as they are, less the group-level ones, and shifted."""
        shifts = {own: column for column, (own, _) in self.origins.items()}
        within = tuple(c for c in self.columns if c not in self.group_level or c in self.demands.required)
        plain = [self.columns, within or self.columns]
        shifted = [tuple(shifts.get(column, column) for column in chosen) for chosen in plain]
        return [replace(self, columns=chosen) for chosen in dict.fromkeys(plain + shifted)]

    def complete(self, tree: Tree) -> Tree:
        """Add the formula's random terms and the offset."""
        return completed(tree, self.random_terms, self.offsets)

    def with_linear_terms(self, tree: Tree) -> Split:
        """Write the linear terms into a completed tree, before its offset."""
        has_offset = self.offsets and tree[0] == "add" and tree[2] == ("x", self.offsets[0])
        whole = (
            completed(tree[1], self.linear_terms, self.offsets)
            if has_offset
            else completed(tree, self.linear_terms, ())
        )
        hosts = (ADDITIVE,) * len(self.linear_terms)
        return Split(whole, tree, self.linear_terms, hosts, tuple(range(n_parameters(tree) + len(hosts))))

    def in_predictors(self, tree: Tree) -> Tree:
        """Write the shifted columns out."""
        shifts = {("x", j): ("sub", ("x", own), ("c", origin)) for j, (own, origin) in self.origins.items()}
        return substitute(tree, shifts) if shifts else tree

    def has_required(self, tree: Tree) -> bool:
        return not self.demands.required or self.demands.required <= columns(self.in_predictors(tree))

    def all_varying(self, tree: Tree, variance: str) -> Mixing:
        p = n_parameters(tree)
        written = tuple(RandomTerm(level, tuple(p + k for k in own)) for level, own in self.random)
        free = tuple(range(p)) if self.grouped else ()
        return Mixing(free, can_correlate(self.sample, len(free)), variance, written, tuple(p + k for k in self.pinned))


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
    if settings.variance is not None or not sample.family.scaled:
        return (settings.variance or "common",)
    by_group = (sample.sizes >= ROWS_FOR_OWN_VARIANCE).sum() >= 2
    return (
        "common",
        *["group"] * bool(by_group),
        *["power"] * bool(spec.y.min() >= 0 and sample.n >= _ROWS_FOR_A_POWER),
    )


def _promising(sample: Sample, predictors: list[int], offsets: list[int]) -> list[int]:
    few = sample.thinned(min(sample.n_groups, 1000), _ROWS_FOR_RELEVANCE)
    x, y, root_weights, _ = few.working
    codes = few.codes if few.n_groups > 1 else None
    y = y - x[offsets].sum(axis=0)
    return relevant_columns(x, y, root_weights**2, codes, predictors, GROWTH_COLUMNS)


def _sample(spec: ModelSpec, settings: Settings, linear: list[int]) -> Sample:
    """Prepare the rows, with a guess at the linear terms' coefficients from the linear model with random intercepts."""
    terms = tuple(term_of(spec, column) for column in linear)
    border = Split(("c", 0.0), ("c", 0.0), terms, (ADDITIVE,) * len(terms), ()).linear(spec)
    sample = for_search(prepare(spec, border, sorted(set(range(len(spec.x))) - set(linear))))
    if settings.variance == "group":
        sample = replace(sample, classes=np.arange(sample.n_groups))
    if not linear:
        return sample
    few = sample.thinned(min(sample.n_groups, 1000), _ROWS_FOR_RELEVANCE).without_crossed(0)
    slopes = independent_columns(few.rows.x, spec.with_role("search")[:GROWTH_COLUMNS], few.linear)
    line = completed(linear_tree([term_of(spec, column) for column in slopes]), (), spec.with_role("offset"))
    intercept = (RandomTerm(len(spec.levels) - 1, (0,)),) if spec.levels else ()
    start = np.append(
        few.working.y.mean() - few.rows.x[spec.with_role("offset")].mean(axis=1).sum(), np.zeros(len(slopes))
    )
    guess = solve(few, line, Mixing(written=intercept), start[None], CLOSE).linear
    return replace(sample, linear=sample.linear._replace(guess=np.nan_to_num(guess)))


def pose(spec: ModelSpec, settings: Settings) -> Problem:
    """Decide which columns to search, and what else the search may choose among."""
    demands, offsets = Demands.read(spec, settings), spec.with_role("offset")
    random = list(dict.fromkeys(column for term in spec.random for column in term.columns))
    linear = [column for column in spec.with_role("linear") if column not in random]
    sample = _sample(spec, settings, linear)
    x = sample.rows.x
    distinct: list[int] = []
    for column in sorted(spec.with_role("search"), key=lambda column: column not in demands.required):
        if np.ptp(x[column]) > 0 and not any(np.array_equal(x[column], x[other]) for other in distinct):
            distinct.append(column)
    chosen = sorted(distinct)
    if len(distinct) > EXHAUSTIVE_COLUMNS:
        chosen = list(dict.fromkeys([*sorted(demands.required), *_promising(sample, chosen, offsets)]))
        if len(distinct) <= GROWTH_COLUMNS:
            chosen += [column for column in distinct if column not in chosen]
    shifts = [(column, origin) for column in chosen if (origin := _round_origin(x[column])) is not None]
    origins = dict(enumerate(shifts, len(x)))
    probe = Probe.around(sample, spec.with_role("search"), shifts)
    if shifts:
        sample = sample.with_columns(np.vstack([x, *(x[column] - origin for column, origin in shifts)]))
    innermost = [level for level in spec.levels if level.open][-1:]
    constant_within = [column for column in distinct for level in innermost if not varies_within(spec.x[column], level)]
    return Problem(
        sample=sample,
        settings=settings,
        demands=demands,
        probe=probe,
        grouped=bool(innermost),
        n_predictors=max(len(distinct), 1),
        columns=tuple(chosen),
        origins=origins,
        positive=frozenset(np.flatnonzero(sample.rows.x.min(axis=1) >= 0).tolist()),
        linear_terms=tuple(term_of(spec, column) for column in linear),
        random_terms=tuple(term_of(spec, column) for column in random),
        random=tuple(RandomTerm(term.level, tuple(map(random.index, term.columns))) for term in spec.random),
        pinned=tuple(k for k, column in enumerate(random) if column == INTERCEPT or spec.roles[column] != "linear"),
        offsets=tuple(offsets),
        group_level=(*spec.with_role("group"), *constant_within),
        variances=_variance_models(spec, sample, settings),
    )
