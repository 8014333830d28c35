"""The one score: -2 log of a hypothesis's evidence, times its prior probability.

The evidence is Laplace's approximation: the deviance, plus an Occam term for each quantity estimated. The prior is a
mixture of the linear models, the named curves, and the grammar of ``mlsr.structures.prior``. Its constants are in
``mlsr.search.beliefs``.
"""

import math
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from mlsr.core.likelihoods import SPREAD
from mlsr.fitting.algebra import inverse, is_identifiable
from mlsr.fitting.border import ADDITIVE
from mlsr.fitting.equation import summands
from mlsr.fitting.mixed import Solution, is_singular
from mlsr.fitting.shapes import count_noise
from mlsr.model.random import RandomTerm
from mlsr.search.beliefs import (
    COMPUTED,
    DESIGNED,
    EXACT_LAW,
    LINEAR,
    NAMED,
    NUISANCE,
    NUISANCE_PER_ROW,
    OTHER,
    READABLE,
    TRUSTED,
    WILD,
    WILD_PER_ROW,
    surprise,
)
from mlsr.search.guards import has_spike, lacks_a_cycle, meets, singularity
from mlsr.search.hypothesis import Effect, Hypothesis
from mlsr.search.leaning import coincidences, fanning
from mlsr.search.problem import Problem
from mlsr.structures.prior import HALF, length, occam
from mlsr.structures.tree import columns, nodes, size

_CURVES_PROBED = 12


@dataclass(frozen=True, eq=False)
class Entry:
    """A hypothesis, fitted and scored on a problem's sample.

    Its ``clarity`` is the response's variance within groups over the residual variance, and at least 1.
    Its score grows by ``tempered`` with each degree of ``temperature``.
    """

    hypothesis: Hypothesis
    solution: Solution
    score: float = math.inf
    clarity: float = 1.0
    temperature: float = 1.0
    tempered: float = 0.0

    def at(self, temperature: float) -> "Entry":
        """Score the same fit at another temperature."""
        return replace(
            self, score=self.score + (temperature - self.temperature) * self.tempered, temperature=temperature
        )

    def beats(self, other: "Entry") -> bool:
        """Tell whether this refinement of another entry is better, at the other's temperature."""
        return self.at(other.temperature).score < other.score

    @cached_property
    def covariance(self) -> np.ndarray:
        """Roughly, that of the fixed effects."""
        return inverse(np.nan_to_num(self.solution.marginal))


def curves_of(solution: Solution, most: int | None = None) -> np.ndarray:
    """Stack the parameters of the population and of the groups, or of ``most`` groups with extreme ones."""
    modes = solution.modes
    if most is not None and len(modes) > most:
        modes = modes[np.unique([modes.argmin(axis=0), modes.argmax(axis=0)])]
    return np.vstack([solution.fixed, modes]) if solution.mixing.varying else solution.fixed[None]


def curve_length(problem: Problem, hypothesis: Hypothesis) -> float:
    """Return -2 log of the prior probability of a curve's shape."""
    n_columns = max(len(problem.columns), 1)
    if hypothesis.is_line:
        return surprise(LINEAR)
    if hypothesis.name is not None:
        return surprise(NAMED * hypothesis.name.share / n_columns)
    return surprise(OTHER) + length(hypothesis.curve, n_columns, problem.positive)


def _priors(problem: Problem, hypothesis: Hypothesis, clarity: float) -> Iterator[tuple[float, float]]:
    """Yield each way to describe a curve: its length, and by how much that grows with each degree of temperature."""

    def tempered(shape: float, effects: Iterable[Effect]) -> float:
        within = problem.numbers - problem.between.keys()
        bending = [each for each in effects if each.columns <= within and each not in problem.covariates]
        shape += sum(_naming(problem, hypothesis, each) + 2 * HALF for each in bending)
        return shape * max(shape / READABLE, 1)

    yield (own := curve_length(problem, hypothesis)), tempered(own, hypothesis.effects)
    if (parent := hypothesis.parent) is not None and not hypothesis.is_line:
        # A likelier equation's parameter, like any coefficient, is fixed or tied only in an exact law.
        absorbed = [each for each in parent.effects if each.columns <= columns(hypothesis.curve)]
        fewer = len(parent.own) + sum(len(each.terms) for each in absorbed) - len(hypothesis.own)
        own, each_fixed = curve_length(problem, parent), HALF + 2 / (clarity * EXACT_LAW**2)
        naming = sum(_naming(problem, parent, each) for each in absorbed) - 2 * math.lgamma(len(absorbed) + 1)
        yield own + naming + max(fewer, 1) * each_fixed, tempered(own, [*absorbed, *hypothesis.effects])


def _naming(problem: Problem, hypothesis: Hypothesis, effect: Effect) -> float:
    n_factors = sum(node[0] == "x" for node in nodes(effect.terms[0]))
    host = 0 if effect.host == ADDITIVE else 2 * math.log(len(hypothesis.own) or 1)
    return n_factors * (HALF + 2 * math.log(len(problem.covariates))) + host


def effect_cost(problem: Problem, hypothesis: Hypothesis, effect: Effect, squares: np.ndarray | float = 0.0) -> float:
    """Charge for naming a covariate and its host, and for coefficients whose squared t values are ``squares``.

    Their prior holds the information of one row, or of one group, and has heavy tails.
    """
    naming = _naming(problem, hypothesis, effect)
    sample, varies = problem.sample, any(effect.keys[0] in own for own in hypothesis.varying)
    units = min(
        max(problem.between.get(column, sample.n) for column in effect.columns), sample.n_groups if varies else sample.n
    )
    if effect.columns <= problem.contrasts:
        naming, units = naming - HALF, min(units, DESIGNED)
    return naming + sum(occam(units + square) for square in np.broadcast_to(squares, len(effect.terms)))


def _covariates_cost(problem: Problem, entry: Entry) -> float:
    hypothesis, first = entry.hypothesis, len(entry.hypothesis.own)
    # A column that a line reads without a coefficient has to be named too.
    frozen = len(columns(hypothesis.curve)) * hypothesis.is_line
    cost = frozen * (HALF + 2 * math.log(len(problem.covariates) or 1))
    for effect in hypothesis.effects:
        places = slice(first, first := first + len(effect.terms))
        squares = entry.solution.fixed[places] ** 2 / np.maximum(entry.covariance.diagonal()[places], 1e-300)
        cost += effect_cost(problem, hypothesis, effect, squares)
    # A host's covariates come in any order. One that already acts elsewhere is less likely to act again.
    hosts = Counter([ADDITIVE] * frozen + [effect.host for effect in hypothesis.effects])
    repeats = len(hypothesis.effects) - len({effect.columns for effect in hypothesis.effects})
    return cost + HALF * repeats - 2 * sum(math.lgamma(count + 1) for count in hosts.values())


def _curve_occam(solution: Solution, p: int, signal: float) -> float:
    """Charge for the curve's parameters, which by their prior move it as far as the response spreads."""
    if not p:
        return 0.0
    scales = np.sqrt(solution.information.diagonal()[:p])
    given, left = (each[:p, :p] / scales / scales[:, None] for each in (solution.information, solution.marginal))
    shares = np.linalg.eigvals(np.linalg.solve(given, np.nan_to_num(left).clip(-1, 1))).real
    return sum(occam(signal * share / p) for share in shares.clip(0, 1))


def _variation_cost(problem: Problem, hypothesis: Hypothesis, solution: Solution) -> float:
    """Charge for each variance and correlation of the random effects, and for the noise that the search added."""
    sample, given, scatter, cost = problem.under(hypothesis.scatter), problem.scatters[0], hypothesis.scatter, 0.0
    for level, own in solution.mixing.written:
        n_groups, q = int(sample.nesting.counts[level]), len(own)
        # A correlation's prior is uniform but halved on its boundary; its standard error is 1 / sqrt(n_groups).
        cost += q * (HALF + occam(n_groups)) + q * (q - 1) / 2 * occam(2 / math.pi * n_groups)
        cost += HALF * (q > 1 and is_singular(sample, solution, RandomTerm(level, own)))
    cost += surprise(NUISANCE) * sum(own != theirs for own, theirs in zip(scatter, given, strict=True))
    cost += NUISANCE_PER_ROW * sample.n * (scatter.heavy or scatter.variance != given.variance)
    by_group = count_noise(sample, "group") - count_noise(sample, "common") if scatter.variance == "group" else 0
    shapes = count_noise(sample, scatter.variance) - by_group
    return cost + by_group * occam(sample.n / sample.n_groups) + shapes * occam(sample.n)


def is_sound(problem: Problem, hypothesis: Hypothesis, solution: Solution) -> bool:
    """Tell whether a fit is within the user's limits, its parameters are identifiable and its noise makes sense."""
    p, sample, settings = len(solution.fixed), problem.sample, problem.settings
    count = len(hypothesis.own if settings.max_parameters is None else hypothesis.keys)
    if count > settings.most_parameters or size(hypothesis.curve) > settings.max_size:
        return False
    if not (solution.deviance < np.inf and np.isfinite(solution.marginal).all() and np.isfinite(solution.modes).all()):
        return False
    if solution.aliased or p + len(solution.linear) > max(sample.n - 2, 1):
        return False
    chose_power = hypothesis.scatter.variance == "power" != problem.scatters[0].variance
    if chose_power and solution.shapes[SPREAD] <= 0:
        return False
    estimated = [k for k in range(p) if k not in solution.mixing.pinned]
    has_required = problem.demands.required <= problem.sources(hypothesis.columns)
    return has_required and is_identifiable(solution.information[estimated][:, estimated])


def weigh(problem: Problem, hypothesis: Hypothesis, solution: Solution) -> Entry:
    """Score a fit as if its curves behaved well and leant on no unit. That is a lower bound, and quick."""
    entry, sample = Entry(hypothesis, solution), problem.sample
    if not is_sound(problem, hypothesis, solution):
        return entry
    signal = max(float((sample.spreads / solution.variances).sum()), sample.n)
    clarity = signal / sample.n
    temperature = 1 + sample.n * math.log(clarity) / TRUSTED / (1 + clarity / COMPUTED)
    evidence = solution.deviance + _curve_occam(solution, len(hypothesis.own), signal)
    evidence += _variation_cost(problem, hypothesis, solution) + fanning(problem, hypothesis, solution.mixing)
    own, tempered = min(_priors(problem, hypothesis, clarity), key=lambda pair: pair[0] + (temperature - 1) * pair[1])
    score = evidence + _covariates_cost(problem, entry) + own + (temperature - 1) * tempered
    return replace(entry, score=score, clarity=clarity, temperature=temperature, tempered=tempered)


def judge(problem: Problem, entry: Entry, every_group: bool = False, lenient: bool = False) -> Entry:
    """Complete the score that ``weigh`` began. If ``lenient``, only the population's curve must meet the demands."""
    if entry.score == math.inf:
        return entry
    tree, few = entry.hypothesis.tree, curves_of(entry.solution, _CURVES_PROBED)
    curves = curves_of(entry.solution) if every_group else few
    if not meets(problem.demands, entry.solution.tree, curves[: 1 if lenient else None], problem.range):
        return replace(entry, score=math.inf)
    curved = not entry.hypothesis.is_line
    wild = curved and (singularity(tree, curves, problem.box) is not None or has_spike(tree, few, problem.range))
    wild |= problem.settings.operators is None and lacks_a_cycle(tree, entry.solution.fixed, problem.range)
    score = (
        entry.score
        + wild * (WILD + WILD_PER_ROW * problem.sample.n)
        + coincidences(problem, entry.hypothesis, entry.solution)
    )
    return replace(entry, score=score)


def ranked(entries: list[Entry]) -> list[Entry]:
    """Sort sound entries, best first, keeping the best of each equation and of each family in whatever spelling."""
    kept: list[Entry] = []
    for entry in sorted(entries, key=lambda entry: entry.score):
        if entry.score < math.inf and not any(_is_same(entry, other) for other in kept):
            kept.append(entry)
    return kept


def _is_same(first: Entry, second: Entry) -> bool:
    one, other = first.hypothesis, second.hypothesis
    alike = len(one.keys) == len(other.keys) and abs(first.solution.deviance - second.solution.deviance) < 0.02
    return alike or set(summands(one.printed)) == set(summands(other.printed))
