"""Mixed fits of a hypothesis: from scratch, from a related fit, and from a smaller sample."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from mlsr.core.linearise import Rows
from mlsr.core.mixed import Schedule
from mlsr.fitting.chart import MODES
from mlsr.fitting.mixed import CLOSE, Solution, remix, solve, staged, transfer
from mlsr.fitting.separate import CAREFUL, QUICK, least_squares
from mlsr.fitting.shapes import shapes_of
from mlsr.search.hypothesis import Hypothesis, Key
from mlsr.search.problem import Problem
from mlsr.search.score import Entry, weigh
from mlsr.structures.program import pack

SPARE_ROWS = 3  # beyond its parameters, that a group needs to be fitted apart


class Proposal(NamedTuple):
    """A hypothesis, with starting values for some keys on their working scale.

    It is started from one curve through all groups if ``together``, and from each group's own if ``apart``.
    One that is ``vouched`` for gets a mixed fit, however its start looks.
    """

    hypothesis: Hypothesis
    start: dict[Key, float]
    together: bool = True
    apart: bool = False
    vouched: bool = False


def through_all(proposal: Proposal, rows: Rows, seed: int) -> tuple[Proposal, float]:
    """Complete a proposal's start by least squares on one group of rows; also return the sum of squares."""
    hypothesis, curve = proposal.hypothesis, proposal.hypothesis.name
    programs, start = pack([hypothesis.tree]), [proposal.start.get(key, np.nan) for key in hypothesis.keys]
    theta, loss = least_squares(programs, rows, CAREFUL, seed, np.array([start]))
    if curve is not None and curve.larger is not None:
        pair = [min(set(hypothesis.nonlinear) & curve.positive - {curve.larger}), curve.larger]
        if theta[0, 0, pair[0]] > theta[0, 0, pair[1]]:
            theta[..., pair] = theta[..., pair[::-1]]
            theta, loss = least_squares(programs, rows, CAREFUL._replace(trials=0), seed, theta)
    return proposal._replace(start=dict(zip(hypothesis.keys, theta[0, 0].tolist(), strict=True))), float(loss[0, 0])


def _own_curves(problem: Problem, hypothesis: Hypothesis, start: np.ndarray, thorough: bool) -> np.ndarray:
    """Fit each group apart, or give it the largest group's curve if it has too few rows."""
    sample, programs, seed = problem.sample, pack([hypothesis.tree]), problem.settings.seed
    rows = sample.tamed._replace(y=sample.tamed.y - sample.rows.x[list(problem.offsets)].sum(axis=0))
    theta = start[None]
    for turn in range(2 if thorough else 1):  # each pass also starts near the last one's result
        theta = least_squares(programs, rows, CAREFUL if thorough else QUICK, seed + turn, theta)[0]
    return np.where(sample.sizes[:, None] <= len(start), theta[0, sample.sizes.argmax()], theta[0])


def _weighed(problem: Problem, hypothesis: Hypothesis, solution: Solution) -> Entry:
    """Score a fit. An exact one has no noise to choose, and returns to the user's."""
    if hypothesis.scatter != problem.scatters[0] and problem.sample.is_exact(solution.variances):
        return refit(problem, Entry(hypothesis, solution), hypothesis.having(scatter=problem.scatters[0]))
    return weigh(problem, hypothesis, solution)


def begin(problem: Problem, proposal: Proposal, schedule: Schedule) -> Entry:
    """Fit a proposal by each of its routes, and keep the best. To start ``together``, its start must be complete."""
    hypothesis, sample = proposal.hypothesis, problem.under(proposal.hypothesis.scatter)
    start = np.array([proposal.start.get(key, np.nan) for key in hypothesis.keys])

    def fitted(own: Hypothesis, theta: np.ndarray) -> Entry:
        theta, tree = np.pad(theta, ((0, 0), (0, len(problem.random_terms)))), problem.complete(own.tree)
        return _weighed(problem, own, solve(sample, tree, problem.mixing(own), theta, staged(schedule, theta)))

    large = any(hypothesis.varying) and np.median(sample.sizes) >= len(start) + SPARE_ROWS
    if large and not proposal.together:
        return fitted(hypothesis, _own_curves(problem, hypothesis, start, thorough=True))
    # A corner that moves too early strands groups on its flat side, so it stays common until the rest has settled.
    common = hypothesis.having(varying=tuple(own - hypothesis.corners for own in hypothesis.varying))
    entries = [fitted(common if schedule is CLOSE else hypothesis, start[None])]
    if entries[0].hypothesis != hypothesis and entries[0].solution.deviance < np.inf:
        freed = refit(problem, entries[0], hypothesis)
        entries = [freed, *entries] if problem.obeying(common) == common else [freed]
    astray = not entries[0].solution.converged
    if large and (proposal.apart or astray):
        entries.append(fitted(hypothesis, _own_curves(problem, hypothesis, start, thorough=False)))
    # Where the rows say little about the shape, random effects on it can lead the fit astray.
    linear = tuple(own.difference(hypothesis.nonlinear) for own in hypothesis.varying)
    if astray and (stiff := problem.obeying(hypothesis.having(varying=linear))) != hypothesis:
        entries.append(fitted(stiff, start[None]))
    return min(entries, key=lambda entry: entry.score)


def _converted(problem: Problem, entry: Entry, hypothesis: Hypothesis, negated: Collection[int]) -> Solution:
    """Express a fit in another hypothesis's parameters, with zero for those that it lacks."""
    old, solution = entry.hypothesis, entry.solution
    places = [old.keys.index(key) if key in old.keys else -1 for key in hypothesis.keys]
    places += range(len(old.keys), len(solution.fixed))

    def taken(values: np.ndarray) -> np.ndarray:
        return np.where(np.array(places) >= 0, values[..., places], 0.0)

    values, crossed = taken(np.vstack([solution.fixed, solution.modes])), [taken(own) for own in solution.crossed]
    for k, key in enumerate(hypothesis.own):
        if key in negated or (key in old.lognormal) != (key in hypothesis.lognormal):
            natural = (np.exp(values[:, k]) if key in old.lognormal else values[:, k]) * (-1 if key in negated else 1)
            values[:, k] = np.log(natural) if key in hypothesis.lognormal else natural
            hosted = [place for place, other in enumerate(hypothesis.keys) if other in hypothesis.hosted_by(key)]
            values[:, hosted] = 0.0
            for own in crossed:
                own[:, k] = 0.0
    before, after = (shapes_of(problem.under(each.scatter), each.scatter.variance) for each in (old, hypothesis))
    shapes = np.where(
        (before[1].least == after[1].least) & (before[1].most == after[1].most), solution.shapes, after[0]
    )
    return replace(solution, fixed=values[0], modes=values[1:], crossed=tuple(crossed), shapes=shapes)


def refit(
    problem: Problem,
    entry: Entry,
    hypothesis: Hypothesis,
    negated: Collection[int] = (),
    start: Mapping[Key, float] | None = None,
) -> Entry:
    """Fit a hypothesis from the groups' modes under a related one, in which some parameters had the other sign.

    A new parameter starts at zero, or at its ``start``.
    """
    if not hypothesis.keys:
        return Entry(hypothesis, entry.solution)
    known, tree = _converted(problem, entry, hypothesis, negated), problem.complete(hypothesis.tree)
    for key, value in (start or {}).items():
        known.fixed[hypothesis.keys.index(key)] = known.modes[:, hypothesis.keys.index(key)] = value
    solution = solve(problem.under(hypothesis.scatter), tree, problem.mixing(hypothesis), known, CLOSE)
    return _weighed(problem, hypothesis, solution)


def restated(problem: Problem, entry: Entry, hypothesis: Hypothesis) -> Solution:
    """Express a fit in a hypothesis that differs only in the scale of parameters that do not vary."""
    start = replace(_converted(problem, entry, hypothesis, ()), tree=problem.complete(hypothesis.tree))
    return remix(problem.under(hypothesis.scatter), start, MODES._replace(iterations=3, tolerance=1e-3, moments=True))


def start_from(entry: Entry) -> dict[Key, float]:
    """Return an entry's fixed effects by key."""
    return dict(zip(entry.hypothesis.keys, entry.solution.fixed.tolist(), strict=False))


def carry_over(problem: Problem, source: Problem, entry: Entry) -> Entry:
    """Refit an entry from a smaller sample on the problem's."""
    hypothesis, scatter = entry.hypothesis, entry.hypothesis.scatter
    found = weigh(problem, hypothesis, transfer(source.under(scatter), entry.solution, problem.under(scatter)))
    # New groups that differ widely may not be reached from the population's curve.
    worse = np.median(found.solution.variances) > 2 * np.median(entry.solution.variances)
    if found.score == np.inf or worse or (scatter.variance == "group" and hypothesis.nonlinear):
        rival = begin(problem, Proposal(hypothesis, start_from(entry), False, True), CLOSE)
        return min(found, rival, key=lambda each: each.score)
    return found
