"""For one structure: which parameters vary, the variance model, and what group-level predictors explain."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import combinations

import numpy as np

from mlsr.fitting.mixed import CLOSE, Mixing, Solution, remix, solve, solve_from_scratch
from mlsr.fitting.separate import CAREFUL
from mlsr.search.problem import Entry, Problem, estimation_cost, is_sound, judge
from mlsr.structures.tree import Tree, n_parameters, substitute

_NAMING_A_PREDICTOR = 2.0


def promote(problem: Problem, task: tuple[Tree, str, np.ndarray | None]) -> Entry:
    """Fit a structure with every parameter varying, under a variance model, from optional starting values."""
    tree, variance, start = task
    hard = problem.sample.n_groups <= 6 and n_parameters(tree) <= 2
    effort = CAREFUL._replace(trials=40, descents=4) if hard else CAREFUL
    mixing, whole = problem.all_varying(tree, variance), problem.complete(tree)
    solution = solve_from_scratch(problem.sample, whole, mixing, effort, problem.settings.seed, start)
    return judge(problem, tree, problem.length(tree), solution, settled=False)


def with_variance(problem: Problem, task: tuple[Entry, str]) -> Entry:
    """Refit an entry under another variance model."""
    entry, variance = task
    if entry.solution.mixing.variance == variance:
        return entry
    return judge(problem, entry.tree, entry.length, remix(problem.sample, entry.solution, variance=variance), False)


def _best(problem: Problem, current: Entry, rivals: list[Solution], tree: Tree = (), extra: float = 0.0) -> Entry:
    """Return the best of an entry and its rivals, probing only those whose likelihood gives them a chance."""
    length = current.length + extra
    for bound, place in sorted(
        (rival.deviance + length + estimation_cost(problem, rival, True), place)
        for place, rival in enumerate(rivals)
        if is_sound(problem, rival)
    ):
        if bound < current.score:
            entry = judge(problem, tree or current.tree, length, rivals[place], settled=True)
            current = entry if entry.score < current.score else current
    return current


def _simpler_mixings(mixing: Mixing) -> Iterator[Mixing]:
    for k in mixing.varying:
        yield replace(mixing, varying=tuple(other for other in mixing.varying if other != k))
    if len(mixing.varying) > 1:
        yield replace(mixing, correlated=not mixing.correlated)


def _choose_mixing(problem: Problem, entry: Entry) -> Entry:
    """Make parameters common one by one, or drop the correlations, while that pays."""
    tried = {entry.solution.mixing}
    while True:
        mixings = [mixing for mixing in _simpler_mixings(entry.solution.mixing) if mixing not in tried]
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
    included: dict[int, list[Tree]] = {k: [] for k in entry.solution.mixing.varying}
    while True:
        solution, p, best, chosen = entry.solution, len(entry.solution.fixed), entry, None
        start = replace(solution, fixed=np.append(solution.fixed, 0), modes=np.pad(solution.modes, ((0, 0), (0, 1))))
        for k, terms in included.items():
            plain = [term for term in terms if term[0] == "x"]
            offered = [("x", column) for column in problem.group_level] + [("mul", *two) for two in combinations(plain, 2)]
            for term in (term for term in offered if term not in terms):
                tree = substitute(solution.tree, {("p", k): ("add", ("p", k), ("mul", ("p", p), term))})
                rival = solve(problem.sample, tree, solution.mixing, start, CLOSE)
                extra = _NAMING_A_PREDICTOR + problem.group_cost - problem.parameter_cost
                if (contender := _best(problem, entry, [rival], extra=extra)).score < best.score:
                    best, chosen = contender, (terms, term)
        if chosen is None:
            return entry
        entry = best
        chosen[0].append(chosen[1])


def carry_over(problem: Problem, entry: Entry, final: bool = True) -> Entry:
    """Refit an entry from another sample on this problem's."""
    solution, sample = entry.solution, problem.sample
    refitted = solve(sample, solution.tree, solution.mixing, solution.fixed[None], CLOSE)
    # Groups that differ widely may not be reached from the population curve.
    if not refitted.converged or sample.n_groups <= 6:
        rival = solve_from_scratch(sample, solution.tree, solution.mixing, CAREFUL, problem.settings.seed, solution.fixed)
        refitted = min(refitted, rival, key=lambda each: each.deviance)
    return judge(problem, entry.tree, entry.length, refitted, settled=True, final=final)


def refine(problem: Problem, entry: Entry) -> Entry:
    """Settle an entry's variance model, random effects and group-level predictors."""
    entry = judge(problem, entry.tree, entry.length, entry.solution, settled=True)
    entry = _choose_mixing(problem, _choose_variance(problem, entry))
    if problem.group_level and entry.score < np.inf and (explained := _explain_parameters(problem, entry)) is not entry:
        entry = _choose_mixing(problem, explained)
    entry = _choose_variance(problem, entry)
    return judge(problem, entry.tree, entry.length, entry.solution, settled=True, final=True)
