"""What the default search looks for, and the score that it minimises.

The score is a description length in units of deviance: -2 log marginal likelihood, plus a charge for the
structure's symbols, for each estimated quantity, and for bad behaviour in and near the predictors' range.
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from mlsr.control import DEFAULT_OPERATORS, Settings
from mlsr.fitting.mixed import Mixing, Solution
from mlsr.fitting.partial import completed, count_variances, independent_columns
from mlsr.fitting.sample import ROWS_FOR_OWN_VARIANCE, Sample
from mlsr.fitting.separate import is_identifiable
from mlsr.fitting.uncertainty import reliabilities
from mlsr.formula.spec import ModelSpec
from mlsr.search.guards import Behaviour, Demands, Probe, examine
from mlsr.search.terms import relevant_columns
from mlsr.structures.length import describe
from mlsr.structures.program import evaluate, linear_parameters
from mlsr.structures.tree import Tree, columns, n_parameters, substitute

EXHAUSTIVE_COLUMNS = 3
GROWTH_COLUMNS = 6
_READABLE_LENGTH = 29.0
_SHARE_PER_SYMBOL = 0.02
_LEAST_COINCIDENCE_COST = 4.0
_PRECISE, _VERY_PRECISE = 8.5, 13.5
_ROWS_FOR_A_POWER = 50
_CURVES_PROBED = 24
_ROWS_FOR_RELEVANCE = 20_000


def _doubt(precision: float, needed: float) -> float:
    return min(max((needed - precision) / 2, 0.0), 1.0)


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
        return completed(tree, self.linear, self.offsets)

    def in_predictors(self, tree: Tree) -> Tree:
        """Write the shifted columns out."""
        shifts = {("x", j): ("sub", ("x", own), ("c", origin)) for j, (own, origin) in self.origins.items()}
        return substitute(tree, shifts) if shifts else tree

    def has_required(self, tree: Tree) -> bool:
        return not self.demands.required or self.demands.required <= columns(self.in_predictors(tree))

    def all_varying(self, tree: Tree, variance: str) -> Mixing:
        q = n_parameters(tree) if self.grouped else 0
        return Mixing(tuple(range(q)), can_correlate(self.sample, q), variance)

    def length(self, tree: Tree, precision: float = 0.0) -> float:
        """Charge for a structure's symbols; ``precision`` is the log of its fit's squared signal-to-noise ratio.

        A textbook curve, or one that the user offers, has a name, which is shorter than its symbols. Beyond a
        readable length, each symbol must also remove a share of the residual variance, however many rows there are.
        Leaning on the units costs more than the parameter that it saves, unless precise data vouch for it.
        """
        own = describe(tree, self.n_predictors)
        needed, least = (_PRECISE, 0.0) if own.size <= 7 or own.linear else (_VERY_PRECISE, _LEAST_COINCIDENCE_COST)
        coincidence = least + _doubt(precision, needed) * (self.parameter_cost + 6 - least)
        origin = 0.0
        if self.origins:  # a distant zero, such as the calendar's, is seldom the one that a curve depends on
            used = columns(tree)
            distant = not own.linear and any(column in used for column, _ in self.origins.values())
            origin = 0.5 * any(column in used for column in self.origins) + 8 * distant * _doubt(
                precision, _VERY_PRECISE
            )
        if tree in self.known:
            named = max(6 + own.n_parameters, 3.5 * own.n_parameters - 1.5) + math.log(self.n_predictors)
            return origin + min(own.length, named)
        excess = 0.0 if own.linear else max(own.length - _READABLE_LENGTH, 0.0)
        # One parameter is no reason to leave the line: in rough data it pays as two do.
        lone = (own.n_parameters < 2 and not own.linear) * _doubt(precision, _PRECISE) * (self.parameter_cost + 4)
        return origin + lone + own.length + coincidence * own.coincidences + _SHARE_PER_SYMBOL * self.sample.n * excess

    @cached_property
    def parameter_cost(self) -> float:
        return max(math.log(self.sample.n), 3.0)

    @cached_property
    def group_cost(self) -> float:
        """The charge for a quantity that is learnt from the groups rather than from the rows."""
        return max(math.log(self.sample.n_groups), 2.5)


@dataclass(frozen=True, eq=False)
class Entry:
    """A structure, without linear terms and offset, fitted and scored on a problem's sample."""

    tree: Tree
    solution: Solution
    score: float
    behaviour: Behaviour | None

    @property
    def has_pole(self) -> bool:
        return self.behaviour is not None and self.behaviour.pole is not None


def distinct(entries: list[Entry]) -> list[Entry]:
    """Rank entries, less respellings of one family that the normal form cannot see: they have the same likelihood."""
    kept: list[Entry] = []
    deviances: dict[int, list[float]] = {}
    for entry in sorted(entries, key=lambda entry: entry.score):
        alike = deviances.setdefault(len(entry.solution.fixed), [])
        if all(abs(entry.solution.deviance - deviance) > 0.02 for deviance in alike):
            alike.append(entry.solution.deviance)
            kept.append(entry)
    return kept


def can_correlate(sample: Sample, q: int) -> bool:
    """With too few groups the likelihood has narrow spikes at singular covariances, which flatter by chance."""
    return bool(sample.n_groups >= 3 * q)


def curves_of(solution: Solution, most: int | None = None) -> np.ndarray:
    """Stack the parameters of the population and of the groups, or of ``most`` groups with extreme ones."""
    modes = solution.modes
    if most is not None and len(modes) > most:
        ends = np.argsort(modes, axis=0)[[0, -1, 1, -2]].ravel()
        modes = modes[np.unique(ends[:most])]
    return np.vstack([solution.fixed, modes]) if solution.mixing.varying else solution.fixed[None]


def _estimation_cost(problem: Problem, solution: Solution, settled: bool) -> float:
    """Charge for what was estimated. Until it is ``settled`` which parameters vary, a covariance pays for its rank."""
    sample, mixing, q = problem.sample, solution.mixing, len(solution.mixing.varying)
    if settled:
        correlations = q * (q - 1) // 2 if mixing.correlated else 0
        further = (q - 1) * (3 + 10 / sample.n_groups) + correlations * (1 + 10 / sample.n_groups)
        if linear := describe(solution.tree, 1).linear:  # the model that the user would fit anyway wins near-ties
            further /= 3
        covariances = len(sample.nesting.counts) * (problem.group_cost + 1 + further) if q else 0.0
        # Groups seldom differ in shape or slope and yet agree in level or scale.
        levels = {0} if linear else linear_parameters(solution.tree)
        covariances += 3 * bool(q and levels and levels.isdisjoint(mixing.varying))
    else:
        ranks = (reliabilities(sample, solution) > 0.02).sum(axis=1)
        covariances = float(2 * (ranks * q - ranks * (ranks - 1) / 2 if mixing.correlated else ranks).sum())
    extra = max(count_variances(sample, mixing) - 1, 0)
    each = math.log(sample.n / sample.n_groups) + 2 if mixing.variance == "group" else problem.parameter_cost + 6
    count = len(solution.fixed) + q + min(extra, 1) + 1
    small_sample = 2 * count * (count + 1) / max(sample.n - count - 1, 1)  # as in the corrected AIC
    return len(solution.fixed) * problem.parameter_cost + covariances + extra * each + small_sample


def precision_of(problem: Problem, solution: Solution) -> float:
    """Return the log of the response's squared spread within groups, in units of the residual variance."""
    return math.log(float((problem.sample.spreads / solution.variances).sum()) + 1)


def least_score(problem: Problem, tree: Tree, solution: Solution, settled: bool) -> float:
    """Return the score of a solution whose curves behave well."""
    # Any parameter beyond the structure's and the linear terms' belongs to a group-level predictor.
    explaining = len(solution.fixed) - describe(tree, problem.n_predictors).n_parameters - len(problem.linear)
    length = problem.length(tree, precision_of(problem, solution))
    length += explaining * (2 + problem.group_cost - problem.parameter_cost)
    return solution.deviance + length + _estimation_cost(problem, solution, settled)


def _behaviour_cost(behaviour: Behaviour, n: int) -> float:
    if behaviour.pole is not None:  # the data show a pole plainly if it removes two fifths of the residual variance
        return 30 + 0.5 * n
    return min(10 * math.log(max(behaviour.swing / 4, 1)), 20) + min(10 * math.log(max(behaviour.flare / 1.5, 1)), 20)


def is_sound(problem: Problem, solution: Solution) -> bool:
    """Tell whether the likelihood is finite, the parameters are identifiable and the variance model makes sense."""
    p, sample = len(solution.fixed), problem.sample
    if not (solution.deviance < np.inf and np.isfinite(solution.moments).all() and np.isfinite(solution.factors).all()):
        return False
    if p > max(sample.n - 2, 1):
        return False
    if solution.mixing.variance != "common" and len(problem.variances) > 1 and sample.is_exact(solution.variances):
        return False
    if solution.mixing.variance == "power" and len(problem.variances) > 1:
        means = evaluate(solution.tree, sample.rows.x, solution.group_modes, sample.codes)
        if solution.shape <= 0 or means.min() <= sample.least_mean:
            return False
    return is_identifiable(solution.crosses[:, :p, :p].sum(axis=0))


def judge(problem: Problem, tree: Tree, solution: Solution, settled: bool, final: bool = False) -> Entry:
    """Score a solution. Only a ``final`` verdict probes every group's curve."""
    if not is_sound(problem, solution):
        return Entry(tree, solution, np.inf, None)
    curves = curves_of(solution, None if final else _CURVES_PROBED)
    behaviour = examine(problem.in_predictors(solution.tree), curves, problem.probe, problem.demands)
    score = least_score(problem, tree, solution, settled) + _behaviour_cost(behaviour, problem.sample.n)
    return Entry(tree, solution, score if behaviour.allowed else np.inf, behaviour)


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
        linear=tuple(independent_columns(sample, linear)),
        offsets=tuple(offsets),
        group_level=(*spec.with_role("group"), *constant_within),
        variances=_variance_models(spec, sample, settings),
    )
