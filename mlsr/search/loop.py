"""The default search: rounds of proposals on a sample, until the residuals show that nothing is left to find."""

import math
from dataclasses import replace

from mlsr.control import Settings
from mlsr.fitting.linear import independent_columns
from mlsr.fitting.mixed import CLOSE
from mlsr.fitting.separate import pooled
from mlsr.formula.spec import ModelSpec
from mlsr.parallel import Runner
from mlsr.search.beliefs import COMPUTED
from mlsr.search.finalists import conclude
from mlsr.search.fits import Proposal, begin, through_all
from mlsr.search.hypothesis import CONSTANT, Hypothesis
from mlsr.search.naming import as_special_case
from mlsr.search.patience import patience
from mlsr.search.problem import Problem, pose
from mlsr.search.proposers import PROPOSERS, Scene
from mlsr.search.race import polish, race
from mlsr.search.ranking import Ranking
from mlsr.search.refinement import choose_noise, refine
from mlsr.search.residuals import Residuals
from mlsr.search.score import Entry, judge, ranked
from mlsr.structures.operators import uses_only
from mlsr.structures.tree import Tree

_EXPLORED = (1500, 40)  # rows, and the fewest groups
_POLISHED = 3
_MOST_ROUNDS = 40


def _linear_model(problem: Problem) -> Entry:
    """Fit the promising covariates with random slopes and refine that; or, failing the demands, as few as will do."""
    sample, given = problem.sample, problem.scatters[0]
    wanted = [each for each in problem.covariates if each.columns <= {*problem.columns, *problem.indicators}]
    independent = set(
        independent_columns(sample.rows.x, [c for each in wanted for c in sorted(each.columns)], sample.linear)
    )
    required = [each for each in problem.covariates if each.columns & problem.demands.required]
    rows = pooled(sample.working)
    rows = rows._replace(y=rows.y - rows.x[list(problem.offsets)].sum(axis=0))
    for effects in ([each for each in wanted if each.columns <= independent], required, []):
        line = Hypothesis(CONSTANT, effects=tuple(effects), scatter=given)
        entry = begin(problem, through_all(Proposal(problem.opening(line, line.keys), {}), rows, 0)[0], CLOSE)
        if entry.score < math.inf:
            entry = refine(problem, choose_noise(problem, judge(problem, entry)))
        if entry.score < math.inf:
            break
    return entry


def _proposals(scene: Scene, seen: set[Tree]) -> list[Proposal]:
    """Gather the new proposals that the operators allow. A named curve is ``seen`` only after a good fit."""
    problem = scene.problem
    fresh: dict[Tree, Proposal] = {}
    for each in (each for proposer in PROPOSERS for each in proposer(scene)):
        fresh.setdefault(each.hypothesis.printed, each)
    proposals = [
        each
        for tree, each in fresh.items()
        if tree not in seen
        and each.hypothesis.keys
        and (each.hypothesis.curve in scene.offered or uses_only(each.hypothesis.curve, problem.operators))
    ]
    seen.update(tree for tree, each in fresh.items() if each.hypothesis.name is None)
    scene.n_structures += len(proposals)
    return proposals


def explore(scene: Scene, line: Entry) -> list[Entry]:
    """Race the proposers' suggestions, round after round; return the entries, best first."""
    problem, runner = scene.problem, scene.runner
    entries, seen, idle = ranked([line]), {line.hypothesis.printed}, 0
    # Serial correlation, heavy tails and a variance that follows the mean are how a line would pay for a curve.
    scatter = line.hypothesis.scatter._replace(
        serial=False, heavy=line.hypothesis.scatter.heavy and scene.residuals.has_outliers
    )
    scatter = scatter if scatter.variance == "group" else scatter._replace(variance=problem.scatters[0].variance)
    while problem.columns and scene.round < _MOST_ROUNDS * problem.settings.effort and not problem.deadline.passed():
        proposals = _proposals(scene, seen)
        before = entries[0].score if entries else math.inf
        found = ranked(race(scene.residuals, proposals, scatter, runner))
        seen.update(each.hypothesis.printed for each in found if each.solution.converged)
        leaders = [each for each in found[:_POLISHED] if each.score < before + problem.sample.n / 2]
        leaders = ranked(runner.map(polish, problem, leaders)) + found[len(leaders) :]
        if leaders and (scene.round == 0 or leaders[0].score < before):
            leaders[0] = choose_noise(problem, leaders[0])
        entries = ranked(entries + leaders)
        entries = ranked([as_special_case(problem, each, entries[0]) for each in entries])
        if entries and entries[0] is not scene.residuals.entry:
            scene.residuals, scatter = Residuals(problem, entries[0]), entries[0].hypothesis.scatter
        gained = bool(entries) and entries[0].score < before - problem.sample.n / 10
        curved = scene.round == 0 and bool(entries) and not entries[0].hypothesis.is_line
        idle, scene.round = 0 if gained or curved else idle + 1, scene.round + 1
        runner.advance(0.7 * scene.round / (scene.round + 3), "trying equations")
        scene.hopeful = idle < patience(scene.residuals, max((each.clarity for each in entries), default=1.0))
        if not scene.hopeful and (not curved or scene.residuals.is_exact or entries[0].clarity > COMPUTED):
            break
    return entries


def search_mixed(spec: ModelSpec, settings: Settings, runner: Runner) -> Ranking:
    """Rank equations, with their covariates, random effects and noise, by evidence and prior probability."""
    whole = pose(spec, settings)
    problem = whole.on(*_EXPLORED)
    line = _linear_model(problem)
    offered = tuple(tree for tree, _ in spec.structures)
    scene = Scene(problem, runner, line.hypothesis, Residuals(problem, line), offered)
    entries = explore(scene, line)
    return replace(conclude(spec, whole, problem, entries, line, runner), n_structures=scene.n_structures + 1)
