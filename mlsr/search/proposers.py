"""Where curves come from. A proposer reads the leader's residuals and suggests; it never ranks."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace

import numpy as np

from mlsr.control import PAPER_OPERATORS
from mlsr.fitting.border import ADDITIVE
from mlsr.fitting.equation import summands
from mlsr.fitting.separate import CAREFUL, QUICK, pooled
from mlsr.parallel import Runner
from mlsr.search.beliefs import COMPUTED
from mlsr.search.fits import SPARE_ROWS, Proposal, start_from
from mlsr.search.hypothesis import CONSTANT, Effect, Hypothesis, Key
from mlsr.search.islands import Island, take_turn
from mlsr.search.powers import powers_for
from mlsr.search.problem import Problem
from mlsr.search.residuals import CLEAR, Residuals
from mlsr.search.sweep import Sweep
from mlsr.search.terms import grow_terms
from mlsr.structures.curves import CURVES, Curve
from mlsr.structures.folding import ZERO, fold
from mlsr.structures.space import LARGEST_SPACE, exhaustive_space, raw_size
from mlsr.structures.tree import Tree, columns, map_leaves, parameters, substitute, total

_SWEPT_COLUMNS = 3
_SWEEPS = ((48, 16, QUICK, 30), (160, 32, CAREFUL, 4))  # rows, rows of a group, effort, survivors a column
_ROWS_APART, _ROWS_TOGETHER = 32, 128
_TURNS = 4  # that an island lives
_FEW_GROUPS = 5
_CYCLE = next(curve for curve in CURVES if curve.name == "cycle")


@dataclass(eq=False)
class Scene:
    """What proposers see in one round: the leader's ``residuals``, and the linear model that was kept.

    The scene is ``hopeful`` while a law may still be found that no catalogue holds.
    """

    problem: Problem
    runner: Runner
    line: Hypothesis
    residuals: Residuals
    offered: tuple[Tree, ...]
    round: int = 0
    hopeful: bool = True
    n_structures: int = 0
    islands: list[Island] = field(default_factory=list)

    @property
    def large_groups(self) -> bool:
        """Whether a typical group can be fitted apart by any curve."""
        sample = self.problem.sample
        return bool(
            sample.n_groups > 1 and np.median(sample.sizes) >= self.problem.settings.most_parameters + SPARE_ROWS
        )

    def propose(
        self, curve: Tree, start: dict[Key, float] | None = None, name: Curve | None = None, apart: bool | None = None
    ) -> Proposal:
        """Put a curve beside the covariates that matter and that it does not read; its own plain terms join these."""
        problem, leader, start = self.problem, self.residuals.entry.hypothesis, dict(start or {})
        plain = {effect.terms[0]: effect for effect in problem.covariates}
        effects: list[Effect] = []
        if name is None:
            curve, moved = _without_plain_terms(curve, set(plain))
            effects = [plain[term] for term in moved]
        read = problem.sources(columns(curve))
        wanted = problem.sources(leader.columns) | self.line.columns | problem.demands.required
        effects += [each for each in problem.covariates if each.columns <= wanted - read and each not in effects]
        hypothesis = Hypothesis(curve, name, tuple(effects), name.positive if name else frozenset())
        slopes = frozenset().union(*self.line.varying, *leader.varying)
        few = self.large_groups and problem.sample.n_groups <= _FEW_GROUPS
        return Proposal(problem.opening(hypothesis, slopes), start, not apart, few if apart is None else apart)


def _without_plain_terms(curve: Tree, plain: set[Tree]) -> tuple[Tree, list[Tree]]:
    """Split off each summand that is a coefficient times a column which nothing else reads."""
    rest = summands(curve)
    moved: list[Tree] = []
    for part in list(rest):
        others = [other for other in rest if other is not part]
        if part[0] == "mul" and part[1][0] == "p" and part[2] in plain:
            elsewhere = total([ZERO, *others])
            if part[2][1] not in columns(elsewhere) and part[1][1] not in parameters(elsewhere):
                rest, moved = others, [*moved, part[2]]
    return total(rest or [ZERO]), moved


def _views(problem: Problem, column: int) -> list[int]:
    """List a column from its other origins, and then from its own."""
    return [row for row, (own, _) in problem.origins.items() if own == column] + [column]


def users_own(scene: Scene) -> Iterator[Proposal]:
    """The equations that the user offered."""
    for tree in scene.offered if scene.round == 0 else ():
        name = Curve("", "", len(scene.problem.columns) / len(scene.offered), tree, (), frozenset(), None)
        yield scene.propose(tree, name=name)._replace(apart=True, vouched=True)


def named_curves(scene: Scene) -> Iterator[Proposal]:
    """Each named curve in each column that has as many values as the curve has parameters.

    They get a second round, since a curved leader makes far better starts for them than the line does.
    """
    problem = scene.problem
    wanted = scene.round == 0 or (scene.round == 1 and scene.residuals.entry.clarity < COMPUTED)
    for column in problem.columns if wanted and problem.settings.textbook else ():
        n_values = len(np.unique(problem.sample.rows.x[column]))
        for curve in CURVES:
            if curve is not _CYCLE and n_values >= max(len(curve.meanings), 3):
                views = _views(problem, column)[: None if curve.needs_a_zero else 1]
                yield from (scene.propose(curve.at(view), name=curve) for view in views)


def cycles(scene: Scene) -> Iterator[Proposal]:
    """A sine wave, alone and on top of the leader, wherever the residuals' periodogram has a clear peak."""
    problem, entry, sample = scene.problem, scene.residuals.entry, scene.problem.sample
    errors = scene.residuals.standardised / (scene.residuals.standardised.std() or 1.0)
    for column in (_views(problem, own)[0] for own in problem.columns if problem.settings.textbook):
        x = sample.rows.x[column]
        most = min(len(np.unique(x)) - 1, sample.longest, 400) / 2
        if not len(counts := np.arange(1.5, most - 0.25, 0.2)):
            continue
        waves = errors * np.exp(2j * np.pi * np.outer(counts / np.ptp(x), x))
        in_step = 2 * np.abs(waves.sum(axis=1)) ** 2 / sample.n
        own = (np.abs(sample.group_means(waves)) ** 2 @ sample.sizes - sample.n_groups) / np.sqrt(sample.n_groups)
        power = np.maximum(in_step, own.clip(0) ** 2 * scene.large_groups)
        if power.max() > 2 * np.log(len(counts)) + CLEAR**2:
            period, phase = np.ptp(x) / counts[power.argmax()], np.angle(waves[power.argmax()].sum())
            start: dict[Key, float] = {2: period * (phase / (2 * np.pi) - 0.25), 3: np.log(period)}
            alone = scene.propose(_CYCLE.at(column), start, _CYCLE)._replace(apart=True, vouched=True)
            yield alone
            yield alone._replace(hypothesis=_added(problem, entry.hypothesis, alone.hypothesis))._replace(
                start=start
                | {key + 4 if key in entry.hypothesis.own else key: v for key, v in start_from(entry).items()}
            )


def _added(problem: Problem, leader: Hypothesis, cycle: Hypothesis) -> Hypothesis:
    """Add a cycle's wave to the leader, whose parameters' numbers move up by four."""
    effects = tuple(effect for effect in leader.effects if effect.host == ADDITIVE)
    if leader.curve == CONSTANT:
        return problem.opening(replace(cycle, effects=effects), frozenset().union(*leader.varying))
    moved = map_leaves(leader.curve, lambda leaf: ("p", leaf[1] + 4) if leaf[0] == "p" else leaf)
    lognormal = cycle.lognormal | {key + 4 for key in leader.lognormal}
    return problem.opening(Hypothesis(fold(("add", moved, cycle.curve[2])), None, effects, lognormal), ())


@dataclass(frozen=True, eq=False)
class _LogError:
    """The deviance with a variance for each group, and a rough charge for each group's parameters."""

    sizes: np.ndarray
    least: float

    def __call__(self, losses: np.ndarray, n_parameters: np.ndarray) -> np.ndarray:
        return np.log(np.maximum(losses / self.sizes, self.least)) @ self.sizes + 3 * len(self.sizes) * n_parameters


def papers_space(scene: Scene) -> Iterator[Proposal]:
    """The best of the paper's exhaustive space, which holds powers that the grammar reaches only by a detour."""
    problem, settings, sample = scene.problem, scene.problem.settings, scene.residuals.apart
    chosen, operators = list(problem.columns[:_SWEPT_COLUMNS]), settings.operators or PAPER_OPERATORS
    if scene.round or len(problem.columns) > _SWEPT_COLUMNS or raw_size(len(chosen), operators, 3) > LARGEST_SPACE:
        return
    space = exhaustive_space(len(chosen), operators, settings.head)
    numbers, typical = np.arange(len(space.trees)), float(np.median(sample.sizes))
    scene.n_structures += len(numbers)
    for n_rows, each, effort, survivors in _SWEEPS:
        rows = sample.thinned(round(n_rows / min(typical, each)), n_rows).tamed
        rows = (rows if scene.large_groups else pooled(rows))._replace(x=rows.x[chosen])
        effort = CAREFUL if len(chosen) < _SWEPT_COLUMNS else effort
        criterion = _LogError(np.diff(rows.offsets), sample.least_variance)
        scores = Sweep(space.programs, rows, effort, settings.seed, criterion).scores(numbers, scene.runner)
        order = np.argsort(scores + space.sizes[numbers], kind="stable")[: np.isfinite(scores).sum()]
        numbers = numbers[order[: survivors * len(chosen)]]
    renamed = {("x", place): ("x", column) for place, column in enumerate(chosen)}
    for number in numbers:
        yield scene.propose(substitute(space.trees[number], renamed), apart=scene.large_groups)


def sums_of_terms(scene: Scene) -> Iterator[Proposal]:
    """Sums of products of the columns, grown term by term, which suit many predictors."""
    problem, sample = scene.problem, scene.residuals.apart
    if scene.round == 0:
        x, y, roots, _ = sample.rows
        group, most = sample.codes if sample.n_groups > 1 else None, problem.settings.most_parameters - 1
        sums = grow_terms(x, y, roots**2, group, problem.columns, max_terms=most, operators=problem.operators)
        yield from (scene.propose(found.tree) for found in sums[1:][-2:])


def _settled(scene: Scene, side: int) -> Island:
    """Found one of a round's two islands: on groups apart if they are large, or on all groups together."""
    problem, residuals, number = scene.problem, scene.residuals, 2 * scene.round + side
    apart = scene.large_groups and (side == 0 or scene.round > 0)
    if apart:
        rows = residuals.clearest(2, 2 * _ROWS_APART, number // _TURNS + side)
    else:
        rows = residuals.together(_ROWS_APART * 2 if side == 0 else _ROWS_TOGETHER, number)
    views = [_views(problem, column) for column in problem.columns]
    shifted = scene.round // _TURNS % 2 if side == 0 else scene.round == 0
    used = [own[0] if shifted else own[-1] for own in views]
    return Island.settle(problem, rows, apart, used, number)


def evolution(scene: Scene) -> Iterator[Proposal]:
    """Equations evolved on two islands. For the second's place, powers of the response compete from time to time."""
    if not scene.hopeful:
        return
    islands, age = scene.islands, scene.round % _TURNS
    first = islands[0] if age else _settled(scene, 0)
    others = islands[1:] if scene.round and age != 1 else [_settled(scene, 1)]
    if age == 1:
        others += [_settled(scene, 1).transformed(power) for power in powers_for(others[0].rows.y)]
    first, *others = scene.runner.map(take_turn, scene.problem, [first, *others])
    scene.n_structures += sum(island.fits_in_a_turn for island in (first, *others))
    others.sort(key=lambda island: island.merit)
    scene.islands = [first, replace(others[0], work=first.work)]
    for island in (first, *others):
        for tree, start in island.harvest():
            yield scene.propose(tree, dict(enumerate(start.tolist())), apart=island.apart)


PROPOSERS: tuple[Callable[[Scene], Iterator[Proposal]], ...] = (
    users_own,
    named_curves,
    cycles,
    papers_space,
    sums_of_terms,
    evolution,
)
