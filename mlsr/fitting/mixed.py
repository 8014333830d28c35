"""Calls to the mixed-effects kernel, for many structures at once or for one."""

from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from typing import Any

import numpy as np

from mlsr.core.likelihoods import SPREAD
from mlsr.core.linearise import Programs
from mlsr.core.mixed import COLD, HELD, WARM, Schedule, State, fit_mixed
from mlsr.core.variances import Model
from mlsr.core.workspace import Work, allocate
from mlsr.fitting.border import ADDITIVE
from mlsr.fitting.sample import Sample
from mlsr.fitting.separate import machine_for
from mlsr.fitting.shapes import likelihood_of, shapes_of
from mlsr.model.random import RandomTerm, terms_at, varying_in
from mlsr.structures.program import evaluate, pack
from mlsr.structures.tree import Tree, substitute

ROUGH = Schedule(COLD, iterations=7, steps=4, tolerance=0.5, moments=False)
CLOSE = Schedule(COLD, iterations=25, steps=10, tolerance=0.02)
EXACT = Schedule(WARM, iterations=40, steps=100, tolerance=1e-6)

_SINGULAR = 1e-6


@dataclass(frozen=True)
class Mixing:
    """What a model estimates beside its fixed effects, and how.

    The ``free`` parameters vary at every open level, ``correlated`` or not; the ``written`` terms vary as they say.
    ``pinned`` parameters keep their fixed effects.
    """

    free: tuple[int, ...] = ()
    correlated: bool = True
    variance: str = "common"
    written: tuple[RandomTerm, ...] = ()
    pinned: tuple[int, ...] = ()
    reml: bool = False

    @cached_property
    def varying(self) -> tuple[int, ...]:
        """The parameters that vary at some level, in ascending order."""
        return tuple(sorted({*self.free, *varying_in(self.written)}))

    def terms(self, open_levels: tuple[int, ...]) -> tuple[RandomTerm, ...]:
        """List all random terms, level by level."""
        found = [term for level in open_levels for term in terms_at(level, self.free, self.correlated)]
        return tuple(sorted([*found, *self.written], key=lambda term: term.level))


@dataclass(frozen=True, eq=False)
class Solution:
    """A structure's mixed model on one sample, as ``mlsr.core.mixed.State`` describes it, with all constants.

    The border's coefficients are split into ``linear`` ones, and effects ``(n_groups, p)`` for each ``crossed`` level.
    ``information (p, p)`` sums the groups' ``J'J`` over their variances, ``marginal (p, p)`` is what the nested levels'
    random effects leave of that, and ``moments`` holds each level's ``H``. ``aliased`` says that the linear terms can
    stand in for a parameter. A ``finished`` solution has been through ``maximise``, or its like.
    """

    tree: Tree
    mixing: Mixing
    fixed: np.ndarray
    linear: np.ndarray
    crossed: tuple[np.ndarray, ...]
    factors: np.ndarray
    modes: np.ndarray
    variances: np.ndarray
    shapes: np.ndarray
    deviance: float = np.inf
    converged: bool = False
    information: np.ndarray = field(default_factory=lambda: np.zeros((0, 0)))
    marginal: np.ndarray = field(default_factory=lambda: np.zeros((0, 0)))
    moments: np.ndarray = field(default_factory=lambda: np.zeros((0, 0, 0)))
    aliased: bool = False
    finished: bool = False

    @property
    def group_modes(self) -> np.ndarray:
        """``(n_groups, p)`` for the innermost level."""
        return self.modes[-len(self.variances) :]

    def fitted(self, sample: Sample) -> np.ndarray:
        """Return the equation's value in each row, the border included."""
        theta, owners = self.group_modes, sample.codes
        hosts = set(sample.linear.hosts.tolist())
        if sample.crossed or hosts - {ADDITIVE}:
            theta, owners = theta[owners], np.arange(sample.n)
            for codes, effects in zip(sample.crossed, self.crossed, strict=True):
                theta += effects[codes] * (codes >= 0)[:, None]
            for host in hosts - {ADDITIVE}:
                theta[:, host] += sample.linear.sum_for(host, self.linear)
        values = evaluate(self.tree, sample.rows.x, theta, owners)
        return values + sample.linear.sum_for(ADDITIVE, self.linear) if hosts else values


@dataclass(frozen=True, eq=False)
class Arrangement:
    """A mixing as the kernel takes it, with the varying parameters first.

    ``order`` lists the parameters in the kernel's order, and ``back`` gives each one's place there. ``crossed`` lists
    those that vary at each crossed level. ``terms`` and ``pinned`` are as in the kernel's ``Model``.
    """

    order: np.ndarray
    back: np.ndarray
    crossed: tuple[list[int], ...]
    terms: np.ndarray
    pinned: np.ndarray

    @cached_property
    def upper(self) -> tuple[np.ndarray, np.ndarray]:
        """Index the kernel's upper triangle as a whole matrix, in the parameters' own order."""
        return np.minimum.outer(self.back, self.back), np.maximum.outer(self.back, self.back)


def arrange(sample: Sample, mixing: Mixing, p: int) -> Arrangement:
    """Put a mixing of ``p`` parameters in the kernel's order."""
    return _arrange(mixing, p, sample.open_levels, len(sample.nesting.counts), len(sample.crossed))


@lru_cache(maxsize=1024)
def _arrange(mixing: Mixing, p: int, open_levels: tuple[int, ...], n_levels: int, n_crossed: int) -> Arrangement:
    order = np.array([*mixing.varying, *(k for k in range(p) if k not in mixing.varying)], np.int64)
    back, terms, numbers = (
        np.argsort(order),
        mixing.terms(open_levels),
        np.zeros((n_levels, len(mixing.varying)), np.int64),
    )
    for level, parameters in terms:
        numbers[level, back[list(parameters)]] = numbers[level].max() + 1
    crossed = tuple(varying_in(terms, level) for level in range(n_crossed))
    return Arrangement(order, back, crossed, numbers, np.isin(order, mixing.pinned))


def new_state(sample: Sample, mixing: Mixing, starts: np.ndarray) -> State:
    """Make a state from the groups' starting values ``(n_programs, n_groups or 1, p)``, in the kernel's order."""
    (count, _, p), q, counts = starts.shape, len(mixing.varying), sample.nesting.counts
    arrangement = arrange(sample, mixing, p)
    modes = np.zeros((count, len(sample.nesting.parents), p))
    modes[:, -sample.n_groups :] = starts
    n_random = sum(len(own) * int(groups) for own, groups in zip(arrangement.crossed, counts, strict=False))
    coefficients = np.zeros((count, n_random + len(sample.linear.guess)))
    coefficients[:, n_random:] = sample.linear.guess
    return State(
        fixed=np.where(arrangement.pinned, 0.0, starts.sum(axis=1) / starts.shape[1]),
        coefficients=coefficients,
        factors=np.zeros((count, len(counts), q, q)),
        modes=modes,
        variances=np.full((count, sample.n_groups), sample.first_variance),
        shapes=shapes_of(sample, mixing.variance)[0][None].repeat(count, axis=0),
        deviance=np.zeros(count),
        converged=np.zeros(count, bool),
        losses=np.zeros((count, sample.n_groups)),
    )


def run(sample: Sample, programs: Programs, mixing: Mixing, schedule: Schedule, state: State) -> Work:
    """Fit programs as ``fit_mixed`` does, and add the data's constants to the deviances."""
    p, by_group = state.fixed.shape[1], mixing.variance == "group"
    arrangement, likelihood = arrange(sample, mixing, p), likelihood_of(sample, mixing.variance)
    border = sample.border(tuple(map(len, arrangement.crossed)))
    if state.coefficients.size:
        crossed = [np.tile(own, count) for own, count in zip(arrangement.crossed, sample.nesting.counts, strict=False)]
        targets = np.concatenate([*crossed, sample.linear.hosts]).astype(np.int64)
        border = border._replace(targets=np.append(arrangement.back, p)[targets])
    model = Model(
        offsets=sample.rows.offsets,
        nesting=sample.nesting,
        terms=arrangement.terms,
        pinned=arrangement.pinned,
        classes=sample.variance_classes if by_group else np.zeros(sample.n_groups, np.int64),
        by_group=by_group,
        least_variance=sample.least_variance,
        quadratic=likelihood.quadratic,
        reml=mixing.reml,
    )
    work = allocate(sample.rows, likelihood, border, model, sample.longest, schedule.detailed)
    fit_mixed(programs, model, shapes_of(sample, mixing.variance)[1], schedule, machine_for(programs), work, state)
    state.deviance[:] += sample.constant
    return work


@lru_cache(maxsize=4096)
def _program(tree: Tree, order: tuple[int, ...], count: int) -> Programs:
    moved = {("p", old): ("p", new) for new, old in enumerate(order) if old != new}
    return pack([substitute(tree, moved) if moved else tree] * count)


def stage(
    sample: Sample, tree: Tree, mixing: Mixing, start: np.ndarray | Solution, warm: bool, count: int = 1
) -> tuple[Programs, State]:
    """Put ``count`` copies of a structure and its start in the kernel's order; if ``warm``, with its variances."""
    theta = start.group_modes if isinstance(start, Solution) else start
    arrangement = arrange(sample, mixing, theta.shape[1])
    state = new_state(sample, mixing, theta[None, :, arrangement.order].repeat(count, axis=0))
    if isinstance(start, Solution):
        state.fixed[:] = start.fixed[arrangement.order]
        if state.coefficients.size:
            effects = [each[:, own].ravel() for each, own in zip(start.crossed, arrangement.crossed, strict=True)]
            state.coefficients[:] = np.concatenate([*effects, start.linear])
        spread = (start.shapes if start.mixing.variance == mixing.variance else state.shapes[0])[SPREAD]
        state.shapes[:], state.shapes[:, SPREAD] = start.shapes, spread
        state.variances[:] = start.variances
        if warm:
            state.factors[:] = start.factors
    return _program(tree, tuple(arrangement.order.tolist()), count), state


def solve_with_work(
    sample: Sample, tree: Tree, mixing: Mixing, start: np.ndarray | Solution, schedule: Schedule
) -> tuple[Solution, Work]:
    """Do as ``solve``, and also return what the kernel worked on, in its own order of parameters."""
    programs, state = stage(sample, tree, mixing, start, schedule.start != COLD)
    work, p = run(sample, programs, mixing, schedule, state), state.fixed.shape[1]
    arrangement, firsts = arrange(sample, mixing, p), work.data.border.firsts
    back, crossed = arrangement.back, []
    for level, own in enumerate(arrangement.crossed):
        crossed.append(np.zeros((sample.nesting.counts[level], p)))
        crossed[-1][:, own] = state.coefficients[0, firsts[level] : firsts[level + 1]].reshape(len(crossed[-1]), -1)
    idle = work.linearised.trailing.idle[state.coefficients.shape[1] :]
    solution = Solution(
        tree=tree,
        mixing=mixing,
        fixed=state.fixed[0, back],
        linear=state.coefficients[0, firsts[-1] :],
        crossed=tuple(crossed),
        factors=state.factors[0],
        modes=state.modes[0][:, back],
        variances=state.variances[0],
        shapes=state.shapes[0],
        deviance=float(state.deviance[0]),
        converged=bool(state.converged[0]),
        information=np.einsum("gjk,g->jk", work.present.crosses, 1 / state.variances[0])[arrangement.upper],
        marginal=work.linearised.trailing.information[-p - 1 :, -p - 1 :][arrangement.upper],
        moments=work.linearised.posterior.information,
        aliased=bool(len(sample.linear.hosts) and (idle > arrangement.pinned).any()),
    )
    return solution, work


def solve(sample: Sample, tree: Tree, mixing: Mixing, start: np.ndarray | Solution, schedule: Schedule) -> Solution:
    """Fit one structure, from the groups' starting values ``(n_groups or 1, p)`` or from an earlier solution.

    A schedule that is not cold needs a solution in which the same parameters vary.
    """
    return solve_with_work(sample, tree, mixing, start, schedule)[0]


def remix(sample: Sample, solution: Solution, schedule: Schedule = CLOSE, **changes: Any) -> Solution:
    """Fit the same structure under another ``Mixing``, or by another schedule."""
    mixing = replace(solution.mixing, **changes) if changes else solution.mixing
    return solve(sample, solution.tree, mixing, solution, schedule)


def condition(sample: Sample, solution: Solution, reml: bool, detailed: bool = True) -> Work:
    """Find the covariances at a solution, with the fixed effects uncertain if ``reml``, and else known."""
    schedule = Schedule(HELD, iterations=1, steps=0, tolerance=np.inf, detailed=detailed)
    return solve_with_work(sample, solution.tree, replace(solution.mixing, reml=reml), solution, schedule)[1]


def staged(schedule: Schedule, starts: np.ndarray) -> Schedule:
    """Let the linear parameters vary first, if all groups start from one curve."""
    return schedule._replace(staged=(schedule.iterations // 8 + 1) * (starts.shape[-2] == 1))


def transfer(source: Sample, solution: Solution, sample: Sample) -> Solution:
    """Refit a solution on a larger sample of the same table: first the groups' modes, then everything."""
    order = np.argsort(sample.identities)
    known = order[np.searchsorted(sample.identities[order], source.identities)]
    start = replace(
        solution,
        crossed=tuple(np.zeros((count, len(solution.fixed))) for count in sample.nesting.counts[: len(sample.crossed)]),
        modes=np.tile(solution.fixed, (sample.n_groups, 1)),
        variances=np.full(sample.n_groups, np.median(solution.variances)),
    )
    start.modes[known], start.variances[known] = solution.group_modes, solution.variances
    modes = remix(sample, start, Schedule(HELD, 6, 0, 0.5 * sample.n_groups, moments=False))
    if modes.deviance == np.inf:
        return solve(sample, solution.tree, solution.mixing, solution.fixed[None], CLOSE)
    return remix(sample, modes, CLOSE._replace(start=WARM))


def is_singular(sample: Sample, solution: Solution, term: RandomTerm) -> bool:
    """Tell whether, in some direction, next to nothing of the groups' spread is real."""
    places = np.searchsorted(solution.mixing.varying, term.parameters)
    factor, information = (each[term.level][np.ix_(places, places)] for each in (solution.factors, solution.moments))
    reliabilities = np.linalg.eigvalsh(np.nan_to_num(factor.T @ information @ factor))
    return bool(reliabilities.min() < _SINGULAR * sample.nesting.counts[term.level])
