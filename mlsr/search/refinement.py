"""For one structure: which parameters vary, the variance model, and what group-level predictors explain."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import combinations

import numpy as np

from mlsr.fitting.laplace import maximise
from mlsr.fitting.mixed import CLOSE, Mixing, Solution, remix, solve, transfer
from mlsr.fitting.sample import Sample
from mlsr.fitting.separate import CAREFUL
from mlsr.search.problem import Problem, can_correlate
from mlsr.search.score import Entry, is_sound, judge, least_score
from mlsr.search.starts import solve_from_scratch, try_other_basins
from mlsr.structures.tree import Tree, n_parameters, substitute


def promote(problem: Problem, task: tuple[Tree, str, np.ndarray | None]) -> Entry:
    """Fit a structure with all parameters varying, from optional starts, under the first variance model and another."""
    tree, variance, start = task
    hard = problem.sample.n_groups <= 6 and n_parameters(tree) <= 2
    effort = CAREFUL._replace(trials=40, descents=4) if hard else CAREFUL
    first = variance if variance == "group" else problem.variances[0]
    mixing, whole = problem.all_varying(tree, first), problem.complete(tree)
    solution = solve_from_scratch(problem.sample, whole, mixing, effort, problem.settings.seed, start)
    if tree in problem.known and n_parameters(tree) > 3:
        solution = try_other_basins(problem.sample, solution, problem.settings.seed)
    return with_variances(problem, (solution, tree, (problem.variances[0], variance)))


def inherit(problem: Problem, task: tuple[Tree, Solution]) -> Entry:
    """Fit a structure from the groups' modes in one that has a parameter more, leaving out each in turn."""
    tree, parent = task
    mixing, whole = problem.all_varying(tree, parent.mixing.variance), problem.complete(tree)
    starts = [np.delete(parent.group_modes, k, axis=1) for k in range(n_parameters(tree) + 1)]
    solutions = [solve(problem.sample, whole, mixing, start, CLOSE) for start in starts]
    return judge(problem, tree, min(solutions, key=lambda solution: solution.deviance), settled=False)


def with_variances(problem: Problem, task: tuple[Solution, Tree, tuple[str, ...]]) -> Entry:
    """Score a solution under the best of its own variance model and some others."""
    solution, tree, variances = task
    others = [variance for variance in dict.fromkeys(variances) if variance != solution.mixing.variance]
    rivals = [remix(problem.sample, solution, variance=variance) for variance in others if solution.deviance < np.inf]
    sound = [each for each in (solution, *rivals) if is_sound(problem, each)]
    best = min(sound, key=lambda each: least_score(problem, tree, each, False), default=solution)
    return judge(problem, tree, best, settled=False)


def _best(problem: Problem, current: Entry, rivals: list[Solution]) -> Entry:
    """Return the best of an entry and its rivals, probing only those whose likelihood gives them a chance."""
    for bound, place in sorted(
        (least_score(problem, current.tree, rival, True), place)
        for place, rival in enumerate(rivals)
        if is_sound(problem, rival)
    ):
        if bound < current.score:
            entry = judge(problem, current.tree, rivals[place], settled=True)
            current = entry if entry.score < current.score else current
    return current


def _simpler_mixings(problem: Problem, mixing: Mixing) -> Iterator[Mixing]:
    for k in mixing.free:
        yield replace(mixing, free=tuple(other for other in mixing.free if other != k))
    if len(mixing.free) > 1 and can_correlate(problem.sample, len(mixing.free)):
        yield replace(mixing, correlated=not mixing.correlated)


def _choose_mixing(problem: Problem, entry: Entry) -> Entry:
    """Make parameters common one by one, or drop the correlations, while that pays."""
    tried = {entry.solution.mixing}
    while True:
        mixings = [mixing for mixing in _simpler_mixings(problem, entry.solution.mixing) if mixing not in tried]
        tried.update(mixings)
        rivals = [solve(problem.sample, entry.solution.tree, mixing, entry.solution, CLOSE) for mixing in mixings]
        better = _best(problem, entry, rivals)
        if better is entry and entry.score == np.inf and (sound := [r for r in rivals if is_sound(problem, r)]):
            # With fewer parameters varying, the groups' curves may yet take the demanded shape.
            better = replace(entry, solution=min(sound, key=lambda rival: rival.deviance))
        if better is entry:
            return entry
        entry = better


def _choose_variance(problem: Problem, entry: Entry) -> Entry:
    others = [variance for variance in problem.variances if variance != entry.solution.mixing.variance]
    return _best(problem, entry, [remix(problem.sample, entry.solution, variance=variance) for variance in others])


def _explain_parameters(problem: Problem, entry: Entry) -> Entry:
    """Add to a parameter a multiple of a group-level predictor, or of a product of two that it has, while that pays."""
    included: dict[int, list[Tree]] = {k: [] for k in entry.solution.mixing.free}
    while True:
        solution, p, best, chosen = entry.solution, len(entry.solution.fixed), entry, None
        if p - len(problem.random_terms) >= problem.settings.max_parameters:
            return entry
        modes, *crossed = (np.pad(each, ((0, 0), (0, 1))) for each in (solution.modes, *solution.crossed))
        start = replace(solution, fixed=np.append(solution.fixed, 0), modes=modes, crossed=tuple(crossed))
        for k, terms in included.items():
            plain = [term for term in terms if term[0] == "x"]
            offered = [("x", column) for column in problem.group_level] + [
                ("mul", *two) for two in combinations(plain, 2)
            ]
            for term in (term for term in offered if term not in terms):
                tree = substitute(solution.tree, {("p", k): ("add", ("p", k), ("mul", ("p", p), term))})
                rival = solve(problem.sample, tree, solution.mixing, start, CLOSE)
                if (contender := _best(problem, entry, [rival])).score < best.score:
                    best, chosen = contender, (terms, term)
        if chosen is None:
            return entry
        entry = best
        chosen[0].append(chosen[1])


def carry_over(problem: Problem, source: Sample, entry: Entry, final: bool) -> Entry:
    """Refit an entry from a smaller sample on the problem's."""
    solution, sample = entry.solution, problem.sample
    refitted = transfer(source, solution, sample)
    # New groups that differ widely may not be reached from the population curve.
    wide = solution.mixing.variance == "group" and source.n_groups < sample.n_groups
    if refitted.deviance == np.inf or wide:
        rival = solve_from_scratch(
            sample, solution.tree, solution.mixing, CAREFUL, problem.settings.seed, solution.fixed
        )
        refitted = min(refitted, rival, key=lambda each: each.deviance)
    return conclude(problem, entry.tree, refitted) if final else judge(problem, entry.tree, refitted, settled=True)


def conclude(problem: Problem, tree: Tree, solution: Solution) -> Entry:
    """Give the final verdict. A demanded shape must hold at the exact optimum, which is what the user will get."""
    if (problem.demands.positive or problem.demands.monotone) and is_sound(problem, solution):
        solution = maximise(problem.sample, solution)
    return judge(problem, tree, solution, settled=True, final=True)


def refine(problem: Problem, entry: Entry) -> Entry:
    """Settle an entry's variance model, random effects and group-level predictors."""
    entry = _choose_mixing(problem, _choose_variance(problem, entry))
    if problem.group_level and entry.score < np.inf and (explained := _explain_parameters(problem, entry)) is not entry:
        entry = _choose_mixing(problem, explained)
    return conclude(problem, entry.tree, _choose_variance(problem, entry).solution)
