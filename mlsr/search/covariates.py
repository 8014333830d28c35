"""Covariates that a fit might gain, on the whole equation or on one parameter, ordered by their score tests."""

from collections.abc import Iterator
from itertools import combinations_with_replacement, product

import numpy as np

from mlsr.fitting.algebra import inverse, square_root
from mlsr.fitting.border import ADDITIVE
from mlsr.fitting.equation import summands
from mlsr.search.hypothesis import Effect, Hypothesis
from mlsr.search.problem import Problem
from mlsr.search.residuals import Residuals
from mlsr.search.score import Entry, effect_cost
from mlsr.structures.program import evaluate
from mlsr.structures.tree import columns, nodes

_MOST_HOSTED = 20  # covariates; beyond that only factors and the promising columns act on parameters


def is_needed(hypothesis: Hypothesis, effect: Effect) -> bool:
    """Tell whether an effect is the main effect of an interaction or a square, or of a polynomial's coefficient."""
    return effect.host == ADDITIVE and any(
        effect.columns <= other.columns and not hypothesis.nonlinear
        if other.host != ADDITIVE
        else effect.terms[0][0] in ("x", "sub") and effect.columns <= other.columns
        for other in hypothesis.effects
        if other != effect
    )


def _interaction(first: Effect, second: Effect) -> Effect:
    if first == second:
        return Effect(ADDITIVE, (("pow", first.terms[0], ("c", 2.0)),))
    return Effect(ADDITIVE, tuple(("mul", *pair) for pair in product(first.terms, second.terms)))


def _options(problem: Problem, entry: Entry) -> Iterator[tuple[Effect, ...]]:
    """List what could be added: an effect, followed by any main effects that it brings."""
    hypothesis, x = entry.hypothesis, problem.sample.rows.x
    others = [each for each in problem.covariates if not each.columns & problem.sources(columns(hypothesis.curve))]
    yield from ((each,) for each in others)
    if len(others) > _MOST_HOSTED:
        others = [
            each for each in others if each.columns <= {*problem.columns, *hypothesis.columns, *problem.indicators}
        ]
    for first, second in combinations_with_replacement(others, 2):
        square = first == second and not hypothesis.is_line and len(np.unique(x[min(first.columns)])) > 2
        if (first != second or square) and (first in hypothesis.effects or second in hypothesis.effects):
            yield _interaction(first, second), first, second
    for k, each in product(hypothesis.own if not hypothesis.is_line else (), others):
        if ("p", k) not in summands(hypothesis.curve) or list(nodes(hypothesis.curve)).count(("p", k)) > 1:
            yield each._replace(host=k), *[each] * (not hypothesis.nonlinear)
        column, modes = min(each.columns), entry.solution.modes[:, hypothesis.keys.index(k)]
        size = column in problem.between and x[column].min() > 0 and len(np.unique(x[column])) > 2
        if size and hypothesis.nonlinear and (k in hypothesis.lognormal or modes.min() > 0):
            typical = ("c", float(f"{np.median(x[column]):.1g}"))
            yield (Effect(k, (("log", ("div", ("x", column), typical)),)),)


def _statistics(problem: Problem, entry: Entry, effects: list[Effect]) -> np.ndarray:
    """Return each effect's score statistic, with all levels' random effects taken as the innermost's."""
    sample, solution, hypothesis, residuals = (
        problem.sample,
        entry.solution,
        entry.hypothesis,
        Residuals(problem, entry),
    )
    x, theta = sample.rows.x, solution.group_modes
    jacobian = np.nan_to_num(evaluate(solution.tree, x, theta, sample.codes, gradient=True)[1]) * residuals.roots
    added = []
    for host, term in (key for effect in effects for key in effect.keys):
        slope = residuals.roots if host == ADDITIVE else jacobian[hypothesis.keys.index(host)]
        if term[0] == "log" and host not in hypothesis.lognormal:
            slope = slope * theta[sample.codes, hypothesis.keys.index(host)]
        added.append(slope * (x[term[1]] if term[0] == "x" else evaluate(term, x, theta, sample.codes)))
    design, p = np.vstack([jacobian, *added]), len(jacobian)
    loadings = (
        square_root((solution.factors @ solution.factors.mT).sum(axis=0)).T @ jacobian[list(solution.mixing.varying)]
    )
    sums = lambda left, right: np.add.reduceat(left * right, sample.rows.offsets[:-1], axis=-1)  # noqa: E731
    q = len(loadings)
    inner = np.moveaxis(sums(loadings[:, None], loadings), -1, 0) + np.eye(q)
    overlaps = np.array([sums(design, own) for own in loadings]).reshape(q, len(design), sample.n_groups).T
    taken = overlaps @ inverse(inner) if q else overlaps
    across = design @ design[:p].T - np.einsum("gcq,gpq->cp", taken, overlaps[:, :p])
    own = (design**2).sum(axis=1) - (taken * overlaps).sum(axis=(0, 2))
    left = (own - ((across @ inverse(across[:p])) * across).sum(axis=1))[p:]
    # From the population's curve, since in precise data the least error in a mode would swamp the score.
    errors = residuals.standardised + (jacobian * (theta - solution.fixed)[sample.codes].T).sum(axis=0)
    scores = design @ errors - np.einsum("gcq,qg->c", taken, sums(loadings, errors))
    scores = (scores - across @ inverse(across[:p]) @ scores[:p])[p:]
    squares = np.where(left > 1e-9 * own[p:], scores**2 / left, 0.0)
    return np.add.reduceat(squares, np.cumsum([0, *(len(effect.terms) for effect in effects[:-1])]))


def additions(problem: Problem, entry: Entry) -> list[Hypothesis]:
    """List the hypotheses with one more covariate whose score test earns half of its cost, the most promising first."""
    hypothesis = entry.hypothesis
    options = [option for option in _options(problem, entry) if option[0] not in hypothesis.effects]
    if not options:
        return []
    statistics = _statistics(problem, entry, [option[0] for option in options])
    costs = np.array([effect_cost(problem, hypothesis, option[0]) for option in options])
    found = []
    for place in np.argsort(costs - statistics, kind="stable"):
        if not statistics[place] > costs[place] / 2:
            continue
        new, *mains = options[place]
        lognormal = hypothesis.lognormal | ({new.host} if new.terms[0][0] == "log" else set())
        grown = hypothesis.having(effects=tuple(dict.fromkeys([*hypothesis.effects, *mains, new])), lognormal=lognormal)
        found.append(grown)
        # A covariate that acts elsewhere may act here instead.
        rivals = [each for each in hypothesis.effects if each.columns == new.columns and not is_needed(grown, each)]
        if rivals:
            found.append(grown.having(effects=tuple(each for each in grown.effects if each not in rivals)))
    return found
