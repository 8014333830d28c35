"""For one curve: the noise, what varies, the covariates, and the parameters that turn out to be plain numbers."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import combinations, islice
from operator import attrgetter

import numpy as np

from mlsr.fitting.algebra import inverse
from mlsr.fitting.mixed import CLOSE
from mlsr.fitting.quadrature import correction, count_nodes
from mlsr.search.covariates import additions, is_needed
from mlsr.search.fits import Proposal, begin, refit
from mlsr.search.hypothesis import Effect, Hypothesis, Key, Scatter
from mlsr.search.problem import Problem
from mlsr.search.score import Entry, judge
from mlsr.structures.folding import fold
from mlsr.structures.tree import LEAVES, Tree, nodes

Moves = Callable[[Problem, Entry], Iterable[Hypothesis]]

_REACH = 5.0  # standard errors, beyond which a simpler hypothesis is not worth a fit
_COINCIDENCE = 0.005  # a coefficient this near to a multiple of a half is hardly so by chance
_RELIABLE = 0.9  # the share of the groups' spread that is real, beyond which a variance is surely needed
_LAPLACE_ERROR = 0.1  # in deviance, the most by which Laplace's approximation errs for one row
_score = attrgetter("score")
_TRIES = 3  # of one kind of move, before it is given up


def _natural(entry: Entry, key: Key) -> tuple[np.ndarray, float]:
    """Return a parameter's values in the population and the groups, and its error in a group that fixes it well."""
    k, solution = entry.hypothesis.keys.index(key), entry.solution
    values = np.append(solution.fixed[k], solution.modes[:, k])
    error = math.sqrt(max(inverse(solution.information)[k, k], 0.0) * len(solution.variances) ** (np.ptp(values) > 0))
    return (np.exp(values), error * np.exp(values[0])) if key in entry.hypothesis.lognormal else (values, error)


def _distance(values: np.ndarray, target: np.ndarray | float, error: float) -> float:
    return float(np.median(np.abs(values - target)) / max(error, 1e-7 * np.abs(values).max(), 1e-300))


def _numbers(problem: Problem, entry: Entry) -> Iterator[Hypothesis]:
    """Replace a parameter by 0, 1 or another; an exponent or a precise one by a multiple of a half. Nearest first."""
    hypothesis, found = entry.hypothesis, []
    if hypothesis.name is not None and not hypothesis.name.name:
        return
    exponents = {node[2][1] for node in nodes(hypothesis.curve) if node[0] in ("pow", "spow") and node[2][0] == "p"}
    free = [key for key in hypothesis.keys if problem.may_vary(key) and not hypothesis.hosted_by(key)]
    own = {key: natural for key in free if np.isfinite(2 * (natural := _natural(entry, key))[0]).all()}
    for key, (values, error) in own.items():
        middle = float(np.median(values))
        exact = key in exponents or _REACH * error < _COINCIDENCE
        for number in {round(2 * middle) / 2} if exact else {0.0, math.copysign(1.0, middle) * (_REACH * error < 1)}:
            if key in hypothesis.own:
                simpler = hypothesis.respelt({key: ("c", number)})
            elif number and (effect := Effect(key[0], key[1:])) in hypothesis.effects:
                curve: Tree = fold(("add", hypothesis.curve, ("mul", ("c", number), key[1])))
                rest = tuple(each for each in hypothesis.effects if each != effect)
                simpler = hypothesis.having(curve=curve, name=None, effects=rest)
            else:
                continue
            found.append((_distance(values, number, error), simpler))
    for first, second in combinations([key for key in own if key in hypothesis.own], 2):
        first, second = sorted((first, second), key=lambda key: abs(own[key][0][0]))
        (values, error), (others, their_error) = own[first], own[second]
        multiple = float(np.round(others[0] / values[0])) if values[0] else 0.0
        error = abs(multiple) * error + their_error
        if np.ptp(others) > _REACH**2 * error:
            tied = hypothesis.respelt({second: ("mul", ("c", multiple), ("p", first))})
            found.append((_distance(others, multiple * values, error), tied))
    yield from (simpler for distance, simpler in sorted(found, key=lambda pair: pair[0]) if distance < _REACH)


def _free_exponent(problem: Problem, entry: Entry) -> Entry:
    """Estimate each of a curve's fixed exponents in turn, and keep that where it pays."""
    for node in dict.fromkeys(nodes(entry.hypothesis.curve) if entry.hypothesis.name is None else ()):
        if (node[0] == "sqrt" or (node[0] == "pow" and node[2][0] == "c")) and not problem.deadline.passed():
            key = max(entry.hypothesis.own, default=-1) + 1
            curve = _replaced(entry.hypothesis.curve, node, ("pow", node[1], ("p", key)))
            if curve != entry.hypothesis.curve:
                freer = entry.hypothesis.having(curve=curve)
                rival = refit(problem, entry, freer, start={key: 0.5 if node[0] == "sqrt" else node[2][1]})
                entry = min(entry, judge(problem, rival) if rival.score < entry.score else rival, key=_score)
    return entry


def _replaced(tree: Tree, old: Tree, new: Tree) -> Tree:
    if tree == old:
        return new
    return tree if tree[0] in LEAVES else (tree[0], *(_replaced(child, old, new) for child in tree[1:]))


def _fewer_covariates(problem: Problem, entry: Entry) -> Iterator[Hypothesis]:
    hypothesis = entry.hypothesis
    squares = dict(zip(hypothesis.keys, entry.solution.fixed**2 / entry.covariance.diagonal(), strict=False))
    support = {effect: np.nanmean([squares[key] for key in effect.keys]) for effect in hypothesis.effects}
    varying = frozenset().union(*hypothesis.varying)
    for effect in sorted(support, key=lambda effect: (effect.keys[0] in varying, support[effect])):
        if not (support[effect] > _REACH**2 or is_needed(hypothesis, effect)):
            yield hypothesis.having(effects=tuple(each for each in hypothesis.effects if each != effect))


def _with_varying(hypothesis: Hypothesis, place: int, keys: frozenset[Key]) -> Hypothesis:
    return hypothesis.having(varying=(*hypothesis.varying[:place], keys, *hypothesis.varying[place + 1 :]))


def _reliabilities(problem: Problem, entry: Entry) -> dict[tuple[int, Key], float]:
    """For each place among the open levels and each key that varies there: the share of its own spread that is real."""
    hypothesis, solution, found = entry.hypothesis, entry.solution, {}
    for place, level in enumerate(problem.sample.open_levels):
        factor, n_groups = solution.factors[level], problem.sample.nesting.counts[level]
        for key in (key for key in hypothesis.keys if key in hypothesis.varying[place] and not problem.told[place]):
            k = solution.mixing.varying.index(hypothesis.keys.index(key))
            others = np.delete(factor, k, axis=0)
            others = others / np.maximum(np.linalg.norm(others, axis=1, keepdims=True), 1e-300)
            own = factor[k] - others.T @ np.linalg.lstsq(others.T, factor[k], rcond=1e-10)[0]
            found[place, key] = float(own @ own * solution.moments[level][k, k] / n_groups)
    return found


def _less_variation(problem: Problem, entry: Entry) -> Iterator[Hypothesis]:
    hypothesis, shares = entry.hypothesis, _reliabilities(problem, entry)
    # Serial correlation is for what the random effects leave, and may not take their place.
    needed = 1 - _RELIABLE if hypothesis.scatter.serial else _RELIABLE
    for place, key in sorted(shares, key=shares.__getitem__):
        if shares[place, key] < needed or entry.score == math.inf:
            yield _with_varying(hypothesis, place, hypothesis.varying[place] - {key})


def _other_variation(problem: Problem, entry: Entry) -> Iterator[Hypothesis]:
    """Let another parameter vary; in place of the weakest, where a level has as many as it may."""
    hypothesis, shares = entry.hypothesis, _reliabilities(problem, entry)
    for place, (own, most) in enumerate(zip(hypothesis.varying, problem.most_varying, strict=True)):
        if not problem.told[place]:
            by_need = sorted((key for key in hypothesis.keys if key in own), key=lambda key: -shares[place, key])
            for key in (key for key in hypothesis.keys if key not in own and problem.may_vary(key)):
                yield _with_varying(hypothesis, place, frozenset([key, *by_need[: most - 1]]))


def _correlations(problem: Problem, entry: Entry) -> Iterator[Hypothesis]:
    other = entry.hypothesis.having(correlated=not entry.hypothesis.correlated)
    if problem.mixing(other) != entry.solution.mixing:
        yield other


def _lognormal_scales(problem: Problem, entry: Entry) -> Iterator[Hypothesis]:
    """Let the curve's positive linear parameters vary on the log scale."""
    hypothesis = entry.hypothesis
    scales = set(hypothesis.own).intersection(frozenset().union(*hypothesis.varying)) - {*hypothesis.nonlinear}
    scales = {key for key in scales if _natural(entry, key)[0].min() > 0}
    if scales - hypothesis.lognormal and hypothesis.nonlinear:
        yield hypothesis.having(lognormal=hypothesis.lognormal | scales)


def _improve(problem: Problem, entry: Entry, moves: Moves, tried: set[Hypothesis]) -> Entry:
    """Make moves of one kind for as long as one of the first few pays."""
    while entry.solution.deviance < math.inf:
        fresh = (each for each in map(problem.obeying, moves(problem, entry)) if each not in tried)
        best = entry
        for hypothesis in islice(fresh, _TRIES + (moves is additions)):
            if problem.deadline.passed():
                return best
            tried.add(hypothesis)
            rival = refit(problem, entry, hypothesis)
            sound = rival.score < math.inf
            rival = judge(problem, rival) if rival.beats(best) else rival
            # With fewer parameters varying, the groups' curves may yet take the demanded shape.
            if rival.beats(best) or (moves is _less_variation and best.score == math.inf and sound):
                best = rival
                if moves is not additions:
                    break
        if best is entry:
            break
        entry = best
    return entry


def _apply(problem: Problem, entry: Entry, kinds: Iterable[Moves]) -> Entry:
    tried = {entry.hypothesis}
    for moves in kinds:
        entry = _improve(problem, entry, moves, tried)
    return entry


def simplify(problem: Problem, entry: Entry) -> Entry:
    """Rid an entry of the parameters that it does not need, and estimate the exponents that it has wrong."""
    return _free_exponent(problem, _apply(problem, entry, (_fewer_covariates, _numbers)))


def _integrated(problem: Problem, entry: Entry) -> float:
    """Return the score with the error of Laplace's approximation taken out, which differs between kinds of noise."""
    sample = problem.under(entry.hypothesis.scatter)
    rough = entry.score < math.inf and count_nodes(sample, entry.solution)
    return entry.score + (correction(sample, entry.solution) if rough else 0.0)


def _switched(problem: Problem, entry: Entry, kind: Scatter) -> Entry:
    """Refit with one departure from the user's noise switched on or off; return the entry itself if that loses."""
    parts = zip(problem.scatters[0], entry.hypothesis.scatter, kind, strict=True)
    scatter = Scatter._make(now if new == old else old if now == new else new for old, now, new in parts)
    rival = judge(problem, refit(problem, entry, entry.hypothesis.having(scatter=scatter)), lenient=True)
    if kind.heavy and scatter.heavy and rival.score < entry.score:
        # An outlier's group may still cling to it, so start afresh from the typical group's curve too.
        start = dict(zip(rival.hypothesis.keys, np.median(entry.solution.group_modes, axis=0).tolist(), strict=False))
        afresh = judge(problem, begin(problem, Proposal(rival.hypothesis, start), CLOSE), lenient=True)
        rival = min(rival, afresh, key=_score)
    close = not kind.serial and abs(rival.score - entry.score) < _LAPLACE_ERROR * problem.sample.n
    return min(entry, rival, key=lambda each: _integrated(problem, each) if close else each.score)


def choose_noise(problem: Problem, entry: Entry, kinds: Sequence[Scatter] | None = None) -> Entry:
    """Switch departures from the user's noise, or some ``kinds`` of them, on or off: first the one that pays most."""
    kinds = problem.scatters[1:] if kinds is None else kinds
    while kinds and entry.solution.deviance < math.inf:
        rivals = {kind: _switched(problem, entry, kind) for kind in kinds if not problem.deadline.passed()}
        if not (gains := {kind: rival.score for kind, rival in rivals.items() if rival is not entry}):
            break
        best = min(gains, key=gains.__getitem__)
        entry, kinds = rivals[best], [kind for kind in kinds if kind != best]
    return entry


def refine(problem: Problem, entry: Entry) -> Entry:
    """Settle all that an entry leaves open."""
    variation = (_other_variation, _correlations, _less_variation, _correlations)
    covariates = (additions, _fewer_covariates, additions)
    return _apply(problem, entry, (*covariates, _lognormal_scales, *variation, *covariates, _less_variation, _numbers))
