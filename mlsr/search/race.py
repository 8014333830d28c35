"""From many proposals to a few entries: one curve through all groups, a rough mixed fit, and then a close one."""

import math
from collections.abc import Sequence

import numpy as np

from mlsr.core.linearise import Rows
from mlsr.fitting.mixed import CLOSE, ROUGH
from mlsr.parallel import Runner
from mlsr.search.beliefs import COMPUTED
from mlsr.search.fits import SPARE_ROWS, Proposal, begin, start_from, through_all
from mlsr.search.hypothesis import Scatter
from mlsr.search.naming import recognise, respell
from mlsr.search.problem import Problem
from mlsr.search.refinement import simplify
from mlsr.search.residuals import Residuals
from mlsr.search.score import Entry, curve_length, judge
from mlsr.structures.prior import occam
from mlsr.structures.tree import columns

_SCREENED = (300, 8)  # rows, and the fewest groups
_ROWS_FOR_A_START = 96
_SCREENS, _PROMOTED = 26, 6


def _guess(problem: Problem, rows: Rows, proposal: Proposal) -> tuple[Proposal, float]:
    """Start a proposal by one curve through some rows, and guess its score from that."""
    if problem.deadline.passed():
        return proposal, math.inf
    started, loss = through_all(proposal, rows, problem.settings.seed)
    hypothesis, n = proposal.hypothesis, len(rows.y)
    # The rows may be means, which a curve can pass through.
    misfit = max(n, 3 * SPARE_ROWS) * math.log(loss + 1e-3 * float(np.var(rows.y * rows.root_weights)) * n + 1e-300)
    return started, misfit + len(hypothesis.keys) * occam(n) + curve_length(problem, hypothesis) / 2


def _shortlist(residuals: Residuals, proposals: Sequence[Proposal]) -> list[Proposal]:
    """Keep the proposals that deserve a mixed fit, with their starts.

    Most are judged by one curve through all groups. Where the groups may be wholly unlike, the clearest one decides.
    """
    problem, together = residuals.problem, residuals.together(_ROWS_FOR_A_START, 0)
    count = math.ceil(_SCREENS * problem.settings.effort)
    kept = [each for each in proposals if each.vouched or not each.together]
    rest = [each for each in proposals if each.together and not each.vouched]
    if unlike := [each for each in rest if each.apart]:
        rows = residuals.clearest(1, _ROWS_FOR_A_START, 0)
        guesses = np.array([_guess(problem, rows, each)[1] for each in (*unlike, *kept)])
        best = np.argsort(guesses[: len(unlike)], kind="stable")[:count]
        kept += [unlike[k] for k in best if guesses[k] < guesses.min() + len(rows.y)]
    started = sorted((_guess(problem, together, each) for each in rest if not each.apart), key=lambda pair: pair[1])
    kept = [_guess(problem, together, each)[0] if each.together else each for each in kept]
    return kept + [each for each, guess in started[:count] if guess < math.inf]


def _screen(problem: Problem, proposal: Proposal) -> Entry | None:
    if problem.deadline.passed():
        return None
    return begin(problem, proposal._replace(hypothesis=proposal.hypothesis.having(scatter=problem.scatters[0])), ROUGH)


def _promote(shared: tuple[Problem, Scatter], proposal: Proposal) -> Entry | None:
    problem, scatter = shared
    if problem.deadline.passed():
        return None
    hypothesis = proposal.hypothesis.having(scatter=scatter)
    entry = begin(
        problem, proposal._replace(hypothesis=hypothesis, apart=bool(hypothesis.nonlinear) or proposal.apart), CLOSE
    )
    return judge(problem, respell(problem, entry) if entry.score < math.inf else entry, lenient=True)


def _by_residuals(problem: Problem, entry: Entry) -> float:
    """Guess a score from the residual variances, as if each group had parameters of its own."""
    sample, hypothesis = problem.sample, entry.hypothesis
    parameters = len(hypothesis.keys) * sample.n_groups * occam(sample.n)
    return curve_length(problem, hypothesis) + parameters - sample.n * math.log(entry.clarity)


def race(residuals: Residuals, proposals: Sequence[Proposal], scatter: Scatter, runner: Runner) -> list[Entry]:
    """Give a close fit, under some noise, to the user's own proposals and to the best others.

    A sample holds a share of the evidence but the whole of each charge. So the best are taken both by its score, and
    by that with the deviance scaled up to all rows.
    """
    problem = residuals.problem
    small = residuals.bare.on(*_SCREENED)
    proposals = _shortlist(residuals, proposals)
    # These fits are too small to gain from threads.
    entries = [_screen(small, proposal) for proposal in proposals]
    fitted = {place: entry for place, entry in enumerate(entries) if entry and entry.score < math.inf}
    chosen = [place for place in fitted if (name := proposals[place].hypothesis.name) and not name.name]
    judged: dict[int, float] = {}
    for scale in (0.0, max(problem.sample.n / small.sample.n, 3) - 1):
        count = math.ceil(_PROMOTED * problem.settings.effort**0.5)
        merits = {place: entry.score + scale * entry.solution.deviance for place, entry in fitted.items()}
        for place in sorted(merits, key=merits.__getitem__)[: 3 * count]:
            if place not in judged:
                judged[place] = judge(small, fitted[place], lenient=True).score - fitted[place].score
        chosen += sorted(judged, key=lambda place: merits[place] + judged[place])[:count]
    # Where rows are precise, a rough fit of the right law can be far from settled. Its residuals still tell.
    unsettled = {
        place: _by_residuals(small, entry)
        for place, entry in fitted.items()
        if entry.clarity > COMPUTED and not entry.solution.converged
    }
    chosen += sorted(unsettled, key=unsettled.__getitem__)[: _PROMOTED // 2]
    promoted = [proposals[place]._replace(start=start_from(fitted[place])) for place in dict.fromkeys(chosen)]
    return [entry for entry in runner.map(_promote, (problem, scatter), promoted) if entry]


def polish(problem: Problem, entry: Entry) -> Entry:
    """Simplify an entry, and if it is then a named curve in another spelling, fit it in the usual one."""
    entry = simplify(problem, entry)
    hypothesis = entry.hypothesis
    if hypothesis.name is not None or not problem.settings.textbook or not (found := recognise(problem, entry)):
        return entry
    curve, theta = found
    named = hypothesis.having(
        curve=curve.at(min(columns(hypothesis.curve))), name=curve, parent=None, lognormal=curve.positive
    )
    named = problem.opening(named, frozenset().union(*hypothesis.varying))
    start = start_from(entry) | dict(enumerate(theta.tolist()))
    rival = judge(problem, begin(problem, Proposal(named, start, True, True), CLOSE), lenient=True)
    as_close = np.mean(np.log(rival.solution.variances / entry.solution.variances)) < 0.1
    return rival if rival.score < entry.score or (as_close and rival.score < math.inf) else entry
