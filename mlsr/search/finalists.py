"""The search's last stage: refine the best entries, take them to their optimum on all rows, and rank them."""

import math
from collections.abc import Iterator
from dataclasses import replace

from mlsr.errors import MlsrError
from mlsr.fitting.laplace import maximise
from mlsr.fitting.mixed import CLOSE
from mlsr.fitting.state import as_estimate
from mlsr.formula.spec import ModelSpec
from mlsr.parallel import Runner
from mlsr.search.fits import Proposal, begin, carry_over, refit, restated, start_from
from mlsr.search.guards import pole_notes
from mlsr.search.hypothesis import Scatter
from mlsr.search.naming import as_special_case, curve_notes
from mlsr.search.problem import Problem
from mlsr.search.ranking import Candidate, Ranking
from mlsr.search.refinement import choose_noise, refine
from mlsr.search.residuals import Residuals
from mlsr.search.score import Entry, curves_of, judge, ranked, weigh
from mlsr.structures.normal import Form, normal_form
from mlsr.structures.spelling import anonymous
from mlsr.structures.tree import size

_FINALISTS = 5
_SETTLED = (10_000, 400)  # rows, and the fewest groups
_ON_LARGE_TABLES = 3
_WITHIN_REACH = 30.0  # in tempered deviance: what refinement could still gain on the leader


def _is_offered(entry: Entry) -> bool:
    return entry.hypothesis.name is not None and not entry.hypothesis.name.name


def _under(shared: tuple[Problem, Scatter], entry: Entry) -> Entry:
    """Take up the leader's noise."""
    problem, scatter = shared
    if entry.hypothesis.scatter == scatter or problem.deadline.passed():
        return entry
    rival = judge(problem, refit(problem, entry, entry.hypothesis.having(scatter=scatter)), lenient=True)
    return rival if rival.score < math.inf else entry


def _refined(problem: Problem, entry: Entry) -> Entry:
    """Serial correlation can stand in for a curve's shape, so each finalist chooses it for itself."""
    entry = choose_noise(problem, entry, [kind for kind in problem.scatters if kind.serial])
    return refine(problem, judge(problem, weigh(problem, entry.hypothesis, entry.solution)))


def _carried(shared: tuple[Problem, Problem], entry: Entry) -> Entry:
    return judge(shared[0], carry_over(*shared, entry))


def _finished(problem: Problem, entry: Entry) -> Entry:
    """Take an entry to its optimum, with only the parameters that vary or have covariates on the log scale."""
    hypothesis = entry.hypothesis
    varying = frozenset().union(*hypothesis.varying)
    plain = hypothesis.having(
        lognormal=frozenset(k for k in hypothesis.lognormal if k in varying or hypothesis.hosted_by(k))
    )
    solution = entry.solution if plain == hypothesis else restated(problem, entry, plain)
    if not (problem.deadline.passed() and problem.sample.n > _SETTLED[0]):
        solution = maximise(problem.under(hypothesis.scatter), replace(solution, finished=False), quick=True)
    return judge(problem, weigh(problem, plain, solution), every_group=True)


def _candidate(problem: Problem, spec: ModelSpec, entry: Entry) -> Candidate:
    hypothesis, solution = entry.hypothesis, entry.solution
    lognormal = tuple(sorted(map(hypothesis.keys.index, hypothesis.lognormal)))
    parts = problem.with_linear_terms(hypothesis.printed, lognormal)
    estimate = as_estimate(problem.under(hypothesis.scatter), solution, parts, bool(spec.levels))
    poles = pole_notes(problem.in_predictors(hypothesis.tree), curves_of(solution), problem.range, spec.names)
    serial = problem.clock if hypothesis.scatter.serial else None
    return Candidate(estimate, entry.score, size(parts.whole), (*curve_notes(problem, entry), *poles), serial)


def _shortlist(entries: list[Entry], count: int) -> list[Entry]:
    return entries[:count] + [entry for entry in entries[count:] if _is_offered(entry)]


def _settle(problem: Problem, entries: list[Entry], runner: Runner) -> list[Entry]:
    """Refine the entries that could still win, and let the best choose its noise again."""
    near = [each for each in entries if each.score < entries[0].score + _WITHIN_REACH * entries[0].temperature]
    near = (
        entries
        if problem.demands.on_shape or (len(problem.covariates) > 1 and not Residuals(problem, entries[0]).is_precise)
        else near
    )
    settled = ranked(runner.map(_refined, problem, near) + entries[len(near) :])
    if not settled or problem.demands.on_shape:
        return settled
    settled = ranked([as_special_case(problem, each, settled[0]) for each in settled])
    best = choose_noise(problem, settled[0])
    if best.hypothesis.scatter == settled[0].hypothesis.scatter:
        return settled
    return ranked([best, *runner.map(_under, (problem, best.hypothesis.scatter), settled[1:])])


def _on_all_rows(whole: Problem, problem: Problem, entries: list[Entry], runner: Runner) -> list[Entry]:
    """Carry entries from a sample to all rows, and settle them again on as many of these as is affordable."""
    if problem.sample.n < (settled := whole.on(*_SETTLED)).sample.n < whole.sample.n and entries:
        entries = ranked(runner.map(_carried, (settled, problem), _shortlist(entries, _FINALISTS)))
        entries, problem = _settle(settled, entries[:_ON_LARGE_TABLES], runner) if entries else [], settled
    if whole.deadline.passed():
        entries = entries[:1]
        if entries and whole.sample.n > _SETTLED[0]:  # other noise would take several times as long to fit
            entries = [refit(problem, entries[0], entries[0].hypothesis.having(scatter=problem.scatters[0]))]
    entries = ranked(runner.map(_carried, (whole, problem), entries))
    grew = problem.sample.n < whole.sample.n == settled.sample.n
    return _settle(whole, entries, runner) if grew and entries else entries


def _second_opinions(problem: Problem, leader: Entry) -> Iterator[Entry]:
    """Fit the leader again, where the way to it may have misled."""
    hypothesis = leader.hypothesis
    # Unfinished fits of many small groups are biased, and most so against a normal scale.
    if (normal := hypothesis.with_normal_scales()) != hypothesis:
        yield refit(problem, leader, normal)
    # A group that an earlier model left on a corner's flat side stays there through every refit.
    if hypothesis.corners & frozenset().union(*hypothesis.varying) and not problem.deadline.passed():
        yield begin(problem, Proposal(hypothesis, start_from(leader)), CLOSE)


def _finish(whole: Problem, entries: list[Entry], runner: Runner) -> list[Entry]:
    """Finish the entries that a reader would want to see, and rank their families at the best one's temperature."""
    if not entries:
        return []
    reach = entries[0].score + _WITHIN_REACH * entries[0].temperature
    entries = [
        each
        for place, each in enumerate(entries)
        if place < _ON_LARGE_TABLES or each.score < reach or each.hypothesis.is_line or _is_offered(each)
    ]
    entries += _second_opinions(whole, entries[0])
    finished = ranked(runner.map(_finished, whole, [each for each in entries if each.score < math.inf]))
    if finished and not finished[0].solution.converged and not whole.deadline.passed():
        finished = ranked([_finished(whole, finished[0]), *finished[1:]])
    families: dict[Form, Entry] = {}
    for each in ranked([each.at(finished[0].temperature) for each in finished]):
        families.setdefault(normal_form(anonymous(each.hypothesis.printed, whole.positive)), each)
    return list(families.values())


def conclude(
    spec: ModelSpec, whole: Problem, problem: Problem, entries: list[Entry], line: Entry, runner: Runner
) -> Ranking:
    """Make finalists of the entries that were found on ``problem``, a sample of the ``whole``, and of the ``line``."""
    runner.advance(0.7, "settling the finalists")
    if entries:
        shared = (problem, entries[0].hypothesis.scatter)
        if (rival := _under(shared, line)) is not line:
            line = min(line, refine(problem, rival), key=lambda each: each.score)
        entries = ranked([*runner.map(_under, shared, _shortlist(entries, 2 * _FINALISTS)), line])
        entries = _settle(problem, _shortlist(entries, _FINALISTS), runner)
    entries = ranked([*entries, line])
    lacks_fit = bool(entries and Residuals(problem, entries[0]).pattern)
    runner.advance(0.8, "fitting all rows")
    if not (finished := _finish(whole, _on_all_rows(whole, problem, entries, runner), runner)):
        raise MlsrError(
            "No equation meets all that was asked. Relax require=, increasing=, decreasing= or positive=, or raise "
            "max_parameters=."
        )
    notes = whole.deadline.notes
    if lacks_fit:
        notes += (
            "No short law was found that fits within the noise: neighbouring rows have like residuals. "
            "This is the best short one.",
        )
    candidates = tuple(_candidate(whole, spec, entry) for entry in finished)
    return Ranking(candidates, "score", 0, notes, finished[0].temperature)
