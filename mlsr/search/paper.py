"""Algorithm 1 of Fong and Motani: the structure with the least mean, over groups, of each group's own error."""

from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from mlsr.control import PAPER_OPERATORS, Settings
from mlsr.errors import DataError, MlsrError
from mlsr.fitting.algebra import is_identifiable
from mlsr.fitting.sample import Sample, prepare
from mlsr.fitting.separate import (
    CAREFUL,
    QUICK,
    THOROUGH,
    information_by_group,
    least_squares,
    separate_estimate,
)
from mlsr.formula.spec import ModelSpec
from mlsr.parallel import Runner
from mlsr.search.budget import Deadline
from mlsr.search.guards import Box, Demands, meets, pole_notes
from mlsr.search.ranking import Candidate, Ranking
from mlsr.search.resolution import for_search
from mlsr.search.sweep import Sweep
from mlsr.structures.program import pack
from mlsr.structures.space import Space, exhaustive_space
from mlsr.structures.tree import Tree, columns, n_parameters, size

_BOUNDING_ROWS = 16
_SMALL_SPACE = 3000
_FIRST_BATCH = 48
_FINALISTS = 10
_TIE = 1e-6
_LARGE_TABLE = 20_000
_ROWS_IN_A_TASK = 2000


@dataclass(frozen=True, eq=False)
class _MeanError:
    """The paper's score. Given sums of squares from only some of each group's rows, it is a lower bound."""

    sizes: np.ndarray
    counted: np.ndarray
    harmonic: bool
    least: float
    bounding: bool = False

    def __call__(self, losses: np.ndarray, _: np.ndarray | None = None) -> np.ndarray:
        errors = np.maximum(losses / self.sizes, self.least)[:, self.counted]
        with np.errstate(divide="ignore", over="ignore"):
            mean = 1 / (1 / errors).mean(axis=1) if self.harmonic else errors.mean(axis=1)
        return mean if self.bounding else np.where(np.isfinite(losses).all(axis=1), mean, np.inf)


def _criterion(sample: Sample, most_parameters: int, settings: Settings) -> _MeanError:
    counted = sample.sizes > most_parameters
    if not counted.any():
        raise DataError(
            f"No group has more than {most_parameters} rows, so some structure would fit each one perfectly. "
            'Use method="mixed", which pools the groups.'
        )
    return _MeanError(sample.sizes, counted, settings.aggregate == "harmonic", sample.least_variance)


def _score_space(
    space: Space, numbers: np.ndarray, sample: Sample, settings: Settings, runner: Runner, deadline: Deadline
) -> np.ndarray:
    """Score structures in the order of their lower bounds, until no bound is under the best score."""
    criterion = _criterion(sample, space.programs.sizes[numbers].max(), settings)
    bounds = np.zeros(len(numbers))
    few = sample.thinned(sample.n_groups, _BOUNDING_ROWS * sample.n_groups)
    if settings.prune and few.n < 0.6 * sample.n:
        order = sample.by_response  # the order in which a thinned sample holds the groups
        bounding = replace(criterion, sizes=sample.sizes[order], counted=criterion.counted[order], bounding=True)
        effort = CAREFUL if len(numbers) < _SMALL_SPACE else QUICK
        bounds = Sweep(space.programs, few.rows, effort, settings.seed, bounding).scores(numbers, runner)
    sweep = Sweep(space.programs, sample.rows, CAREFUL, settings.seed, criterion)
    waiting, scores = np.argsort(bounds, kind="stable"), np.full(len(numbers), np.inf)
    batch = _FIRST_BATCH
    while len(waiting) and not (batch > _FIRST_BATCH and deadline.passed()):
        scores[waiting[:batch]] = sweep.scores(numbers[waiting[:batch]], runner)
        runner.advance(1 - len(waiting) / len(numbers), "fitting structures")
        waiting, batch = waiting[batch:], min(2 * batch, 512)
        if not (settings.positive or settings.increasing or settings.decreasing):  # else the best may be refused
            waiting = waiting[bounds[waiting] <= scores.min() * (1 + _TIE)]
    return scores


def _fit_part(shared: tuple[Sample, int], task: tuple[Tree, int, int]) -> tuple[np.ndarray, np.ndarray]:
    """Fit one structure thoroughly to a run of groups."""
    (sample, seed), (tree, first, last) = shared, task
    programs, rows = pack([tree], limits=False), sample.rows._replace(offsets=sample.rows.offsets[first : last + 1])
    theta, losses = least_squares(programs, sample.tamed._replace(offsets=rows.offsets), CAREFUL, seed)
    effort = THOROUGH if sample.n < _LARGE_TABLE else THOROUGH._replace(trials=4, descents=1)
    theta, losses = least_squares(programs, rows, effort, seed, theta)
    return theta[0], losses[0]


def _fit_all(trees: list[Tree], shared: tuple[Sample, int], runner: Runner) -> list[tuple[np.ndarray, ...]]:
    offsets = shared[0].rows.offsets
    cuts = np.unique([*np.searchsorted(offsets, np.arange(0, offsets[-1], _ROWS_IN_A_TASK)), len(offsets) - 1])
    runs = list(pairwise(cuts))
    parts = iter(runner.map(_fit_part, shared, [(tree, *run) for tree in trees for run in runs]))
    return [tuple(map(np.concatenate, zip(*(next(parts) for _ in runs), strict=True))) for _ in trees]


def _simplest_first(candidates: list[Candidate]) -> list[Candidate]:
    ranked = []
    while candidates:
        best = min(candidate.score for candidate in candidates)
        tied = [place for place, candidate in enumerate(candidates) if candidate.score <= best * (1 + _TIE)]
        place = min(tied, key=lambda place: (len(candidates[place].estimate.fixed), candidates[place].complexity))
        ranked.append(candidates.pop(place))
    return ranked


def search_paper(spec: ModelSpec, settings: Settings, runner: Runner) -> Ranking:
    """Rank the exhaustive space by the harmonic or arithmetic mean of the groups' mean squared errors."""
    if others := [name for name, role in zip(spec.names, spec.roles, strict=True) if role != "search"]:
        raise MlsrError(
            f'method="paper" has no linear terms, offsets or categorical predictors, such as {others[0]}. '
            'Leave it out, or use method="mixed".'
        )
    if spec.random or spec.times is not None or spec.censoring is not None or settings.reml:
        raise MlsrError(
            'method="paper" is least squares in each group, without terms such as (1 | g), serial=, censored= or '
            'reml=. Use method="mixed".'
        )
    if len(spec.levels) > 1:
        raise MlsrError('method="paper" has one level. Write | a:b for a group in each combination, or use "mixed".')
    deadline, demands, sample = Deadline(settings.time_limit), Demands.read(spec, settings), for_search(prepare(spec))
    space = exhaustive_space(len(spec.x), settings.operators or PAPER_OPERATORS, settings.head)
    wanted = (space.programs.sizes <= settings.most_parameters) & (space.sizes <= settings.max_size)
    if demands.required:
        wanted &= [demands.required <= columns(tree) for tree in space.trees]
    if not len(numbers := np.flatnonzero(wanted)):
        raise MlsrError("No structure holds all the required predictors. Raise head= or max_size=, or require fewer.")
    screened = sample.thinned(200, _LARGE_TABLE // 4) if settings.prune and sample.n > _LARGE_TABLE else sample
    scores = _score_space(space, numbers, screened, settings, runner, deadline)
    queue = [tree for tree, _ in spec.structures if demands.required <= columns(tree)]
    queue += [space.trees[numbers[place]] for place in np.argsort(scores, kind="stable") if scores[place] < np.inf]

    most = max([space.programs.sizes[numbers].max(), *(n_parameters(tree) for tree, _ in spec.structures)])
    criterion, box = _criterion(sample, most, settings), Box.around(sample)
    finalists: list[Candidate] = []
    shared = (sample, settings.seed)
    while queue and len(finalists) < _FINALISTS:
        trees, queue = queue[: _FINALISTS + 6], queue[_FINALISTS + 6 :]
        for tree, (theta, losses) in zip(trees, _fit_all(trees, shared, runner), strict=True):
            score = float(criterion(losses[None])[0])
            if score == np.inf or not is_identifiable(information_by_group(sample, tree, theta).sum(axis=0)):
                continue
            curves = np.vstack([theta, theta.mean(axis=0)])
            if meets(demands, tree, curves, box):
                estimate = separate_estimate(sample, tree, theta, losses, bool(spec.levels))
                finalists.append(Candidate(estimate, score, size(tree), pole_notes(tree, curves, box, spec.names)))
    if not finalists:
        raise MlsrError("No structure has the shape that was asked for. Relax it, or raise head=.")

    notes = deadline.notes
    if left_out := int((~criterion.counted).sum()):
        notes += (
            f"{left_out} of the groups have at most {most} rows, would fit perfectly, and are left out of the score.",
        )
    ranked = tuple(_simplest_first(finalists)[:_FINALISTS])
    return Ranking(ranked, f"{settings.aggregate} mean MSE" if spec.levels else "MSE", len(numbers), notes)
