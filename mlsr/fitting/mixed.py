"""Calls to the mixed-effects kernel, for many structures at once or for one."""

from dataclasses import dataclass, replace

import numpy as np

from mlsr.core.least_squares import Effort
from mlsr.core.linearise import Programs
from mlsr.core.mixed import State, fit_mixed
from mlsr.core.variances import COLD, HELD, WARM, Model, Schedule
from mlsr.fitting.sample import Sample
from mlsr.fitting.separate import QUICK, Starts, least_squares, machine_for, pooled
from mlsr.structures.program import linear_parameters, pack
from mlsr.structures.tree import Tree, substitute

ROUGH = Schedule(COLD, iterations=7, steps=4, tolerance=0.5)
CLOSE = Schedule(COLD, iterations=25, steps=10, tolerance=0.02)
EXACT = Schedule(WARM, iterations=40, steps=100, tolerance=1e-6)

_ROWS_FOR_A_START = 64
_OTHER_BASINS = 4


@dataclass(frozen=True)
class Mixing:
    """Which parameters vary, whether their effects are correlated, and the residual variance's model."""

    varying: tuple[int, ...]
    correlated: bool = True
    variance: str = "common"


@dataclass(frozen=True, eq=False)
class Solution:
    """A structure's mixed model on one sample, as ``mlsr.core.mixed.State`` describes it, with all constants."""

    tree: Tree
    mixing: Mixing
    fixed: np.ndarray
    factors: np.ndarray
    modes: np.ndarray
    variances: np.ndarray
    shape: float
    deviance: float
    converged: bool
    crosses: np.ndarray
    moments: np.ndarray

    @property
    def group_modes(self) -> np.ndarray:
        """``(n_groups, p)`` for the innermost level."""
        return self.modes[-len(self.variances) :]


def new_state(sample: Sample, starts: np.ndarray, q: int) -> State:
    """Make a state from the groups' starting values ``(n_programs, n_groups or 1, p)``."""
    count, p, n_levels = len(starts), starts.shape[2], len(sample.nesting.counts)
    modes = np.zeros((count, len(sample.nesting.parents), p))
    modes[:, -sample.n_groups :] = starts
    return State(
        fixed=starts.mean(axis=1),
        factors=np.zeros((count, n_levels, q, q)),
        modes=modes,
        variances=np.ones((count, sample.n_groups)),
        shape=np.full(count, 2.0 if sample.family == "negative_binomial" else 0.0),
        deviance=np.zeros(count),
        converged=np.zeros(count, bool),
        crosses=np.zeros((count, sample.n_groups, p + 1, p + 1)),
        moments=np.zeros((count, n_levels, q, q)),
    )


def run(sample: Sample, programs: Programs, mixing: Mixing, schedule: Schedule, state: State) -> None:
    """Fit programs as ``fit_mixed`` does, and add the data's constants to the deviances."""
    classes = sample.variance_classes if mixing.variance == "group" else np.zeros(sample.n_groups, np.int64)
    power = mixing.variance == "power"
    model = Model(sample.family_code, classes, power, sample.least_variance, sample.least_mean, mixing.correlated)
    machine = machine_for(programs, sample.n)
    fit_mixed(programs, state.factors.shape[-1], sample.rows, sample.nesting, model, schedule, machine, state)
    state.deviance[:] += sample.constant


def solve(sample: Sample, tree: Tree, mixing: Mixing, start: np.ndarray | Solution, schedule: Schedule) -> Solution:
    """Fit one structure, from the groups' starting values ``(n_groups or 1, p)`` or from an earlier solution.

    A schedule that is not cold needs a solution in which the same parameters vary.
    """
    theta = start.group_modes if isinstance(start, Solution) else start
    p, q = theta.shape[1], len(mixing.varying)
    order = [*mixing.varying, *(k for k in range(p) if k not in mixing.varying)]
    back = np.argsort(order).astype(int)
    state = new_state(sample, theta[None][:, :, order], q)
    if isinstance(start, Solution):
        state.fixed[0] = start.fixed[order]
        if start.mixing.variance == mixing.variance:
            state.shape[0] = start.shape
        if schedule.start != COLD:
            state.factors[0], state.variances[0] = start.factors, start.variances
    moved = {("p", old): ("p", new) for new, old in enumerate(order) if old != new}
    run(sample, pack([substitute(tree, moved) if moved else tree]), mixing, schedule, state)
    with_residual = np.append(back, p)
    return Solution(
        tree,
        mixing,
        state.fixed[0, back],
        state.factors[0],
        state.modes[0][:, back],
        state.variances[0],
        float(state.shape[0]),
        float(state.deviance[0]),
        bool(state.converged[0]),
        state.crosses[0][:, with_residual[:, None], with_residual],
        state.moments[0],
    )


def remix(sample: Sample, solution: Solution, schedule: Schedule = CLOSE, **changes: object) -> Solution:
    """Fit the same structure under another ``Mixing``."""
    return solve(sample, solution.tree, replace(solution.mixing, **changes), solution, schedule)  # type: ignore[arg-type]


def pooled_starts(sample: Sample, programs: Programs, effort: Effort, seed: int, starts: Starts = None) -> np.ndarray:
    """Return ``(n_programs, 1, p)``: one curve through the rows of all groups."""
    rows = sample.working if sample.n <= 4 * _ROWS_FOR_A_START else sample.thinned(32, 4 * _ROWS_FOR_A_START).working
    return least_squares(programs, pooled(rows), effort, seed, starts)[0]


def separate_starts(sample: Sample, programs: Programs, effort: Effort, seed: int, starts: Starts = None) -> np.ndarray:
    """Return ``(n_programs, n_groups, p)``: each group's own curve, or the largest group's if it has too few rows."""
    theta = least_squares(programs, sample.tamed, effort, seed, starts)[0]
    few = sample.sizes <= programs.sizes[:, None]
    return np.where(few[:, :, None], theta[:, [sample.sizes.argmax()]], theta)


def solve_from_scratch(
    sample: Sample, tree: Tree, mixing: Mixing, effort: Effort, seed: int, start: np.ndarray | None = None
) -> Solution:
    """Fit one structure from a pooled curve and, where groups are large, from their own curves; keep the best.

    The first route suits small groups, and the second groups that differ too much to start from one curve.
    """
    programs, given = pack([tree]), None if start is None else [start]
    routes = [pooled_starts(sample, programs, effort, seed, given)[0]]
    if start is not None and np.isfinite(start).all():
        routes.append(start[None])
    nonlinear = not programs.code[: programs.sizes[0], 2].all()
    if not nonlinear:
        routes = routes[:1]
    if (
        (nonlinear or mixing.variance == "group")
        and mixing.varying
        and np.median(sample.sizes) >= programs.sizes[0] + 3
    ):
        share = max(1.0, sample.n_groups / 6)  # many groups start one another
        each = effort._replace(trials=int(effort.trials / share), descents=max(1, int(effort.descents / share)))
        own = separate_starts(sample, programs, each, seed, [routes[-1][0]])
        for again in range(1, 3 if share == 1 else 1):  # each pass also starts near the last one's result
            own = separate_starts(sample, programs, each, seed + again, own)
        routes.append(own[0])
    solutions = [solve(sample, tree, mixing, theta, staged(CLOSE, theta)) for theta in routes]
    return min(solutions, key=lambda solution: solution.deviance)


def try_other_basins(sample: Sample, solution: Solution, seed: int) -> Solution:
    """Restart from other curves: the best single one through all groups need not lead to the best mixed model."""
    programs = pack([solution.tree])
    for other in range(_OTHER_BASINS * (len(linear_parameters(solution.tree)) < len(solution.fixed))):
        start = pooled_starts(sample, programs, QUICK._replace(trials=2 + 2 * other), seed + 3 + other)[0]
        rival = solve(sample, solution.tree, solution.mixing, start, staged(CLOSE, start))
        if rival.deviance < solution.deviance - 0.5:
            solution = rival
    return solution


def staged(schedule: Schedule, starts: np.ndarray) -> Schedule:
    """Let the linear parameters vary first, if all groups start from one curve."""
    return schedule._replace(staged=(schedule.iterations // 8 + 1) * (starts.shape[-2] == 1))


def transfer(source: Sample, solution: Solution, sample: Sample) -> Solution:
    """Refit a solution on a larger sample of the same table: first the groups' modes, then everything."""
    order = np.argsort(sample.identities)
    known = order[np.searchsorted(sample.identities[order], source.identities)]
    start = replace(
        solution,
        modes=np.tile(solution.fixed, (sample.n_groups, 1)),
        variances=np.full(sample.n_groups, np.median(solution.variances)),
    )
    start.modes[known], start.variances[known] = solution.group_modes, solution.variances
    modes = solve(sample, solution.tree, solution.mixing, start, Schedule(HELD, 6, 0, 0.5 * sample.n_groups))
    if modes.deviance == np.inf:
        return solve(sample, solution.tree, solution.mixing, solution.fixed[None], CLOSE)
    return solve(sample, solution.tree, solution.mixing, modes, CLOSE._replace(start=WARM))
