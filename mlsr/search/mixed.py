"""The default search: explore structures on a sample, settle the finalists, and rank them on all rows."""

from dataclasses import replace

import numpy as np

from mlsr.control import Settings
from mlsr.errors import MlsrError
from mlsr.fitting.sample import Sample
from mlsr.fitting.state import as_estimate
from mlsr.formula.spec import ModelSpec
from mlsr.parallel import Runner
from mlsr.search.budget import Deadline
from mlsr.search.exploration import Exploration
from mlsr.search.guards import pole_notes
from mlsr.search.problem import Problem, pose
from mlsr.search.ranking import Candidate, Ranking
from mlsr.search.refinement import carry_over, refine
from mlsr.search.score import Entry, charge_for_losers, curves_of, distinct
from mlsr.structures.length import describe
from mlsr.structures.program import linear_parameters
from mlsr.structures.textbook import curves_in
from mlsr.structures.tree import Tree, columns, n_parameters, size, substitute

_EXPLORED = (40, 1500)  # groups and rows
_SETTLED = (400, 10_000)
_FINALISTS = 5
_WITHIN_REACH = 25.0
_FINALISTS_ON_LARGE_TABLES = 4


def _settle(shared: tuple[Problem, Sample], task: tuple[Entry, bool]) -> Entry:
    (problem, source), (entry, refining) = shared, task
    entry = carry_over(problem, source, entry, final=not refining)
    return refine(problem, entry) if refining else entry


def _candidate(shared: tuple[Problem, tuple[str, ...], bool], entry: Entry) -> Candidate:
    """Write an entry in the user's predictors, with a minus sign where a rate or a shift is negative in every group."""
    problem, names, has_levels = shared
    solution, whole = entry.solution, problem.in_predictors(entry.solution.tree)
    notes = pole_notes(entry.behaviour, names, whole, curves_of(solution), problem.probe)  # type: ignore[arg-type]
    signs = np.ones(len(solution.fixed))
    if entry.tree not in problem.known and solution.tree == problem.complete(entry.tree):
        inner = sorted(set(range(n_parameters(entry.tree))) - linear_parameters(entry.tree))
        signs[inner] = np.where((solution.modes[:, inner] < 0).all(axis=0), -1, 1)
        if whole[0] == "mul" and whole[1] == ("p", 0) and whole[2][0] == "sub" and (solution.modes[:, 0] < 0).all():
            whole, signs[0] = ("mul", ("neg", whole[1]), ("sub", whole[2][2], whole[2][1])), -1
    parts = problem.with_linear_terms(whole)
    flipped = substitute(parts.whole, {("p", k): ("neg", ("p", k)) for k in np.flatnonzero(signs < 0).tolist()})
    estimate = as_estimate(problem.sample, solution, replace(parts, whole=flipped), has_levels)
    own = signs[estimate.varying]
    estimate = replace(
        estimate,
        fixed=estimate.fixed * np.append(signs, np.ones(len(solution.linear))),
        covariances=tuple(cov * np.outer(own, own) for cov in estimate.covariances),
        effects=tuple(effects * own for effects in estimate.effects),
    )
    return Candidate(estimate, entry.score, size(parts.whole), notes)


def _finalists(exploration: Exploration, offered: list[Entry], count: int) -> dict[Tree, Entry]:
    """The leaders overall, by count of parameters and among named curves; the user's own; and the linear models."""
    problem = exploration.problem
    linear = [entry for entry in exploration.linear if n_parameters(entry.tree) <= problem.settings.max_parameters]
    linear = linear[:1] + sorted(linear, key=lambda entry: entry.score)[:2]
    entries, chosen = exploration.entries, dict[Tree, Entry]()
    known = [entry for entry in entries if entry.tree in problem.known]
    by_count = {n_parameters(entry.tree): entry for entry in reversed(entries[: 4 * count])}
    for entry in [*entries[:count], *by_count.values(), *known[: count // 2], *offered, *linear]:
        if entry.solution.deviance < np.inf and problem.has_required(entry.tree):
            chosen.setdefault(entry.tree, entry)
    return chosen


def _ranked(problem: Problem, entries: list[Entry]) -> list[Entry]:
    return distinct(charge_for_losers(problem, [entry for entry in entries if entry.score < np.inf]))


def search_mixed(spec: ModelSpec, settings: Settings, runner: Runner) -> Ranking:
    """Rank structures, with their random effects and variance models, by marginal likelihood and length."""
    deadline = Deadline(settings.time_limit)
    whole = pose(spec, settings)
    offered = [tree for tree, _ in spec.structures]
    curves = [tree for column in (*whole.columns, *whole.origins) if settings.textbook for tree in curves_in(column)]
    whole = replace(whole, known=frozenset(offered + curves))
    settled = whole if whole.is_about(*_SETTLED) else whole.on(*_SETTLED)
    explored = settled.on(*_EXPLORED) if np.median(whole.sample.sizes) >= 6 else settled.on(200, _EXPLORED[1])

    found: dict[Tree, Entry] = {}
    n_structures = 0
    for view in explored.views():
        exploration = Exploration(view, runner, deadline)
        exploration.fit_linear_models()
        offered_entries = exploration.fit([] if n_structures else offered)
        if view.columns and not deadline.passed(0.7):
            exploration.try_seeds([tree for tree in curves if columns(tree) <= set(view.columns)])
            exploration.grow()
            exploration.respell()
        found = _finalists(exploration, offered_entries, 2 if deadline.reached else _FINALISTS) | found
        n_structures += exploration.n_structures
    finalists = list(found.values())
    runner.advance(0.7, "settling the finalists")
    # Settling gains little, so those far behind are only carried over, as runners-up. The linear models were fitted
    # before the variance model was known, and must have their chance under it.
    reach = min((entry.score for entry in finalists), default=np.inf) + _WITHIN_REACH + 0.05 * explored.sample.n
    constrained = bool(whole.group_level or whole.demands.monotone or whole.demands.positive)
    tasks = [(entry, constrained or entry.score <= reach or describe(entry.tree, 1).linear) for entry in finalists]
    entries = _ranked(settled, runner.map(_settle, (settled, explored.sample), tasks))
    if settled is not whole:
        runner.advance(0.8, "fitting all rows")
        entries = _ranked(
            whole,
            runner.map(_settle, (whole, settled.sample), [(e, False) for e in entries[:_FINALISTS_ON_LARGE_TABLES]]),
        )
    if not entries:
        raise MlsrError(
            "No equation meets all that was asked. Relax require=, increasing=, decreasing= or positive=, or raise "
            "max_parameters=."
        )
    candidates = runner.map(_candidate, (whole, spec.names, bool(spec.levels)), entries)
    return Ranking(tuple(candidates), "score", n_structures, deadline.notes)
