"""Cheap scores on samples, which decide the structures that get a full fit."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.spatial import KDTree

from mlsr.control import PAPER_OPERATORS
from mlsr.fitting.mixed import ROUGH, Mixing, new_state, run, staged
from mlsr.fitting.sample import Sample
from mlsr.fitting.separate import CAREFUL, QUICK, pooled
from mlsr.fitting.shapes import as_noise
from mlsr.parallel import Runner
from mlsr.search.problem import EXHAUSTIVE_COLUMNS, Problem
from mlsr.search.score import Entry
from mlsr.search.starts import pooled_starts, separate_starts
from mlsr.search.sweep import Sweep
from mlsr.structures.length import describe
from mlsr.structures.program import pack
from mlsr.structures.space import Space, exhaustive_space
from mlsr.structures.tree import Tree, substitute
from mlsr.structures.unit_free import unit_free_space

_STARTS = QUICK._replace(trials=8, descents=2, iterations=15)
_ROWS_IN_A_TASK = 4000
_FEW_GROUPS = 5
_NEIGHBOURS = 4
_SURVIVORS = (50, 12)
_SMALL_SPACE = 2500
_UNIT_FREE = ((500, 2500), (1200, 9000), (1200, 9000))  # where each sweep ends, for one, two and three columns


@dataclass(frozen=True, eq=False)
class _LogError:
    """The deviance with a variance for each group, and a rough charge for each group's parameters."""

    sizes: np.ndarray
    least: float

    def __call__(self, losses: np.ndarray, n_parameters: np.ndarray) -> np.ndarray:
        return np.log(np.maximum(losses / self.sizes, self.least)) @ self.sizes + 3 * len(self.sizes) * n_parameters


def _sweep(problem: Problem, space: Space, chosen: list[int], runner: Runner) -> list[Tree]:
    """Return the best of a space in the ``chosen`` columns, by least squares on two growing samples."""
    numbers, typical = np.arange(len(space.trees)), float(np.median(problem.sample.sizes))
    stages = [(48, 16, CAREFUL if len(numbers) < _SMALL_SPACE and len(chosen) < 3 else QUICK), (160, 32, CAREFUL)]
    for (n_rows, each, effort), survivors in zip(stages, _SURVIVORS, strict=True):
        rows = problem.sample.thinned(round(n_rows / min(typical, each)), n_rows).tamed
        y = rows.y - rows.x[list(problem.offsets)].sum(axis=0)
        rows = (pooled(rows) if typical < 5 else rows)._replace(x=rows.x[chosen], y=y)
        criterion = _LogError(np.diff(rows.offsets), problem.sample.least_variance)
        scores = Sweep(space.programs, rows, effort, problem.settings.seed, criterion).scores(numbers, runner)
        order = np.argsort(scores + space.sizes[numbers], kind="stable")
        numbers = numbers[order[np.isfinite(scores[order])]]
        # Larger structures that contain the truth would crowd it out, so each count of parameters has a quota.
        counts, quota = space.programs.sizes[numbers], survivors * problem.settings.effort + 2
        places = np.cumsum(counts[:, None] == np.arange(counts.max(initial=0) + 1), axis=0)[
            np.arange(len(counts)), counts
        ]
        numbers = numbers[places <= quota * np.minimum(counts + 0.5, 2) / 2]
    renamed = {("x", place): ("x", column) for place, column in enumerate(chosen)}
    return [substitute(space.trees[number], renamed) for number in numbers]


def sweep_spaces(problem: Problem, linear: Entry, further: bool, runner: Runner) -> tuple[list[list[Tree]], int]:
    """Return the best of each space, and how many structures the spaces hold.

    They are the paper's space and the shortest unit-free structures or, going ``further``, the next shortest.
    """
    settings, chosen = problem.settings, list(problem.columns[:EXHAUSTIVE_COLUMNS])
    problem = problem.absorbing(linear.tree, linear.solution)
    positive = tuple(column in problem.positive for column in chosen)
    cuts = [int(cut * settings.effort) + 20 for cut in _UNIT_FREE[len(chosen) - 1]]
    spaces = [unit_free_space(positive, problem.operators, *(cuts if further else (0, cuts[0])))]
    if not further:
        spaces.insert(0, exhaustive_space(len(chosen), settings.operators or PAPER_OPERATORS, settings.head))
    found = [_sweep(problem, space, chosen, runner) for space in spaces if space.trees]
    return found, sum(len(space.trees) for space in spaces)


def lacks_fit(problem: Problem, entry: Entry) -> bool:
    """Tell whether rows with like predictors have like residuals, so that a better structure is still to be found."""
    sample, solution = problem.sample, entry.solution
    fitted = solution.fitted(sample)
    residuals = (sample.rows.y - fitted) * sample.rows.root_weights / np.sqrt(solution.variances)[sample.codes]
    if sample.is_exact(solution.variances) or not sample.family.scaled or sample.n < 10 * _NEIGHBOURS:
        return False
    x = sample.rows.x[list(problem.columns[:EXHAUSTIVE_COLUMNS])]
    points = (np.argsort(np.argsort(x, kind="stable")) / sample.n).T
    near = KDTree(points).query(points, range(2, _NEIGHBOURS + 2))[1]
    ranks = np.argsort(np.argsort(residuals)) / (sample.n - 1) - 0.5
    return bool(12 * (ranks[:, None] * ranks[near]).sum() / np.sqrt(2 * near.size) > 3.5)


def screening_sample(problem: Problem, sample: Sample, best: Entry) -> tuple[Sample, str]:
    """Choose some of a problem's rows, as ``sample`` holds them, and a variance model to screen with.

    The noisier the data, the more rows it takes.
    """
    solution, fitted = best.solution, best.solution.fitted(problem.sample)
    y, root = sample.family.working(sample.rows.y, sample.rows.root_weights)
    shares = sample.sizes * sample.group_means((root * (y - fitted)) ** 2) / (sample.spreads + sample.least_variance)
    unexplained = np.quantile(shares, 0.3) if np.isfinite(shares).all() else 1.0
    n_rows = int(np.clip(3000 * unexplained, 108, 480))
    variance = solution.mixing.variance
    if variance not in ("common", "group"):  # the best fit's weights stand in for each candidate's own
        noise = as_noise(sample, variance, solution.variances, solution.shapes)
        weights = 1 / noise.scale(fitted, noise.sigma[0])
        rows = sample.rows._replace(root_weights=root * weights / np.exp(np.log(weights).mean()))
        sample, variance = replace(sample, rows=rows), "common"
    n_groups = max(6, round(n_rows / min(np.median(sample.sizes), 9 if sample.n_groups > _FEW_GROUPS else 16)))
    return (sample if sample.n < 1.3 * n_rows else sample.thinned(n_groups, n_rows)), variance


@dataclass(frozen=True, eq=False)
class _Screen:
    sample: Sample
    variance: str
    grouped: bool
    seed: int


def _screen_some(screen: _Screen, trees: Sequence[Tree]) -> tuple[np.ndarray, np.ndarray]:
    """Screen structures that have equally many parameters."""
    sample, programs = screen.sample, pack(trees, limits=False)
    apart = 1 < sample.n_groups <= _FEW_GROUPS and np.median(sample.sizes) >= 12
    starts = (separate_starts if apart else pooled_starts)(sample, programs, QUICK if apart else _STARTS, screen.seed)
    q = starts.shape[2] if screen.grouped else 0
    mixing = Mixing(tuple(range(q)), sample.n_groups > 1.5 * q + 2, screen.variance)
    state = new_state(sample, mixing, starts)
    run(sample, programs, mixing, staged(ROUGH, starts), state)
    return state.deviance, state.fixed


def screen(
    problem: Problem, sample: Sample, variance: str, trees: Sequence[Tree], runner: Runner
) -> tuple[np.ndarray, list[np.ndarray]]:
    """Return each structure's rough deviance with every parameter varying, and its fixed effects."""
    whole = [problem.complete(tree) for tree in trees]
    shared = _Screen(sample, variance, problem.grouped, problem.settings.seed)
    step, counts = max(1, _ROWS_IN_A_TASK // sample.n), np.array([describe(tree, 1).n_parameters for tree in trees])
    alike = [np.flatnonzero(counts == count) for count in np.unique(counts)[::-1]]
    tasks = [places[first : first + step] for places in alike for first in range(0, len(places), step)]
    parts = runner.map(_screen_some, shared, [[whole[place] for place in task] for task in tasks])
    back = np.argsort(np.concatenate(tasks))
    starts = [fixed for part in parts for fixed in part[1]]
    return np.concatenate([part[0] for part in parts])[back], [starts[place] for place in back]
