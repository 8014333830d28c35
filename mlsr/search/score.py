"""The score that the default search minimises.

It is a description length in units of deviance: -2 log marginal likelihood, plus a charge for the structure's
symbols, for each estimated quantity, and for bad behaviour in and near the predictors' range.
"""

import math
from dataclasses import dataclass, replace

import numpy as np

from mlsr.core.likelihoods import SPREAD
from mlsr.fitting.algebra import is_identifiable
from mlsr.fitting.mixed import Solution, reliabilities
from mlsr.fitting.shapes import count_noise
from mlsr.search.guards import Behaviour, examine
from mlsr.search.problem import Problem
from mlsr.structures.length import describe
from mlsr.structures.program import linear_parameters
from mlsr.structures.tree import Tree, columns, nodes

_READABLE_LENGTH = 29.0
_SHARE_PER_SYMBOL = 0.02
_LEAST_COINCIDENCE_COST = 4.0
_PRECISE, _VERY_PRECISE = 8.5, 14.0
_ROWS_TO_VOUCH = 50
_CHANCE_LOSS = 4.0
_MOST_FOR_DIGITS = 4.0
_CURVES_PROBED = 24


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


def _doubt(precision: float, needed: float) -> float:
    return min(max((needed - precision) / 2, 0.0), 1.0)


def _digits(precision: float) -> float:
    """Return the further charge for a parameter that precise data fix to many digits."""
    return min(max(precision - _PRECISE, 0.0), _MOST_FOR_DIGITS)


def parameter_cost(problem: Problem) -> float:
    """Return the charge for a fixed effect."""
    return max(math.log(problem.sample.n), 3.0)


def _group_cost(problem: Problem) -> float:
    """Return the charge for a quantity that is learnt from the groups rather than from the rows."""
    return max(math.log(problem.sample.n_groups), 2.5)


def length(problem: Problem, tree: Tree, precision: float = 0.0) -> float:
    """Charge for a structure's symbols; ``precision`` is the log of its fit's squared signal-to-noise ratio.

    A textbook curve, or one that the user offers, has a name, which is shorter than its symbols. Beyond a
    readable length, each symbol must also remove a share of the residual variance, however many rows there are.
    Leaning on the units costs more than the parameter that it saves, unless precise data vouch for it;
    a structure as small as those of the paper's space needs less precision.
    """
    own = describe(tree, problem.n_predictors)
    small = own.size <= 7 and problem.sample.n >= _ROWS_TO_VOUCH and ("c", 1.0) not in nodes(tree)
    needed, least = (_PRECISE, 0.0) if small or own.linear else (_VERY_PRECISE, _LEAST_COINCIDENCE_COST)
    coincidence = least + _doubt(precision, needed) * (parameter_cost(problem) + 7 + _digits(precision) - least)
    origin = 0.0
    if problem.origins:  # a distant zero, such as the calendar's, is seldom the one that a curve depends on
        used = columns(tree)
        distant = not own.linear and any(column in used for column, _ in problem.origins.values())
        origin = 0.5 * any(column in used for column in problem.origins) + 8 * distant * _doubt(
            precision, _VERY_PRECISE
        )
    if tree in problem.known:
        named = max(6 + own.n_parameters, 3.5 * own.n_parameters - 1.5) + math.log(problem.n_predictors)
        return origin + min(own.length, named)
    excess = 0.0 if own.linear else max(own.length - _READABLE_LENGTH, 0.0)
    # One parameter is no reason to leave the line: in rough data it pays as two do.
    lone = (own.n_parameters < 2 and not own.linear) * _doubt(precision, _PRECISE) * (parameter_cost(problem) + 4)
    return origin + lone + own.length + coincidence * own.coincidences + _SHARE_PER_SYMBOL * problem.sample.n * excess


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


def charge_for_losers(problem: Problem, entries: list[Entry]) -> list[Entry]:
    """Charge an equation for each large group that it fits clearly worse than the linear model does.

    The likelihood lets big groups buy their curve at a smaller one's expense, so its loss counts as if it were
    all rows'. Only a variance by group shows such a loss.
    """
    by_group = [entry for entry in entries if entry.solution.mixing.variance == "group"]
    lines = [entry.solution.variances for entry in by_group if describe(entry.tree, 1).linear]
    sizes, charged = problem.sample.sizes, []
    large = sizes >= max(_ROWS_TO_VOUCH, problem.sample.n / 20)
    for entry in entries:
        if lines and entry in by_group and not describe(entry.tree, 1).linear:
            losses = np.maximum(sizes * np.log(entry.solution.variances / np.min(lines, axis=0)) - _CHANCE_LOSS, 0)
            entry = replace(entry, score=entry.score + float(losses[large] @ (problem.sample.n / sizes[large] - 1)))
        charged.append(entry)
    return charged


def curves_of(solution: Solution, most: int | None = None) -> np.ndarray:
    """Stack the parameters of the population and of the groups, or of ``most`` groups with extreme ones."""
    modes = solution.modes
    if most is not None and len(modes) > most:
        ends = np.argsort(modes, axis=0)[[0, -1, 1, -2]].ravel()
        modes = modes[np.unique(ends[:most])]
    return np.vstack([solution.fixed, modes]) if solution.mixing.varying else solution.fixed[None]


def _estimation_cost(problem: Problem, solution: Solution, settled: bool) -> float:
    """Charge for what was estimated. Until it is ``settled`` which parameters vary, a covariance pays for its rank."""
    sample, mixing, q = problem.sample, solution.mixing, len(solution.mixing.free)
    if settled:
        correlations = q * (q - 1) // 2 if mixing.correlated else 0
        further = (q - 1) * (3 + 10 / sample.n_groups) + correlations * (1 + 10 / sample.n_groups)
        if linear := describe(solution.tree, 1).linear:  # the model that the user would fit anyway wins near-ties
            spreads, slopes = (solution.factors**2).sum(axis=(0, 2))[:q], np.array(mixing.free, int)
            # The discount must not let in a predictor whose only claim is a chance spread of slopes about zero.
            doubtful = (slopes > 0) & (solution.fixed[slopes] ** 2 * sample.n_groups < 9 * spreads)
            further = further / 3 + 4 * doubtful.sum()
        covariances = len(sample.open_levels) * (_group_cost(problem) + 1 + further) if q else 0.0
        # Groups seldom differ in shape or slope and yet agree in level or scale.
        levels = {0} if linear else linear_parameters(solution.tree)
        covariances += 3 * bool(q and levels and levels.isdisjoint(mixing.free))
    else:
        ranks = (reliabilities(sample, solution) > 0.02).sum(axis=1)
        covariances = float(2 * (ranks * q - ranks * (ranks - 1) / 2 if mixing.correlated else ranks).sum())
    extra = count_noise(sample, mixing.variance) - count_noise(sample, "common")
    each = math.log(sample.n / sample.n_groups) + 2 if mixing.variance == "group" else parameter_cost(problem) + 6
    count = len(solution.fixed) + len(solution.linear) + q + min(extra, 1) + 1
    small_sample = 2 * count * (count + 1) / max(sample.n - count - 1, 1)  # as in the corrected AIC
    return len(solution.fixed) * parameter_cost(problem) + covariances + extra * each + small_sample


def precision_of(problem: Problem, solution: Solution) -> float:
    """Return the log of the response's squared spread within groups, in units of the residual variance."""
    return math.log(float((problem.sample.spreads / solution.variances).sum()) + 1)


def least_score(problem: Problem, tree: Tree, solution: Solution, settled: bool) -> float:
    """Return the score of a solution whose curves behave well."""
    # Any parameter beyond the structure's and the random terms' belongs to a group-level predictor.
    explaining = len(solution.fixed) - describe(tree, problem.n_predictors).n_parameters - len(problem.random_terms)
    precision = precision_of(problem, solution)
    symbols = length(problem, tree, precision)
    symbols += explaining * (2 + _group_cost(problem) - parameter_cost(problem))
    symbols += len(solution.fixed) * _digits(precision)
    return solution.deviance + symbols + _estimation_cost(problem, solution, settled)


def _behaviour_cost(behaviour: Behaviour, n: int) -> float:
    if behaviour.pole is not None:  # the data show a pole plainly if it removes two fifths of the residual variance
        return 30 + 0.5 * n
    return min(10 * math.log(max(behaviour.swing / 4, 1)), 20) + min(10 * math.log(max(behaviour.flare / 1.5, 1)), 20)


def is_sound(problem: Problem, solution: Solution) -> bool:
    """Tell whether the likelihood is finite, the parameters are identifiable and the variance model makes sense."""
    p, sample = len(solution.fixed), problem.sample
    if not (solution.deviance < np.inf and np.isfinite(solution.moments).all() and np.isfinite(solution.factors).all()):
        return False
    if solution.aliased or p + len(solution.linear) > max(sample.n - 2, 1):
        return False
    if solution.mixing.variance != "common" and len(problem.variances) > 1 and sample.is_exact(solution.variances):
        return False
    chose_power = solution.mixing.variance == "power" and len(problem.variances) > 1
    if chose_power and (solution.shapes[SPREAD] <= 0 or solution.fitted(sample).min() <= sample.scales.least_mean):
        return False
    estimated = [k for k in range(p) if k not in solution.mixing.pinned]
    return is_identifiable(solution.information[estimated][:, estimated])


def judge(problem: Problem, tree: Tree, solution: Solution, settled: bool, final: bool = False) -> Entry:
    """Score a solution. Only a ``final`` verdict probes every group's curve."""
    if not is_sound(problem, solution):
        return Entry(tree, solution, np.inf, None)
    curves = curves_of(solution, None if final else _CURVES_PROBED)
    behaviour = examine(problem.in_predictors(solution.tree), curves, problem.probe, problem.demands)
    score = least_score(problem, tree, solution, settled) + _behaviour_cost(behaviour, problem.sample.n)
    return Entry(tree, solution, score if behaviour.allowed else np.inf, behaviour)
