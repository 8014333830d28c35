"""Mixed effects: alternate between the linearised model's variances and the modes.

The deviance returned is Laplace's approximation at the modes, with the Gauss-Newton curvature.
"""

import math
from typing import NamedTuple

import numpy as np

from mlsr.core.algebra import bilinear, clear, copy
from mlsr.core.expansion import expand
from mlsr.core.jit import helper, kernel, scalar
from mlsr.core.likelihoods import SPREAD, shape_constant
from mlsr.core.linearise import Machine, Programs, load
from mlsr.core.variances import (
    Deviance,
    Model,
    best_variances,
    data_deviance,
    expected_change,
    solve_linearised,
    start_factors,
    take_moments,
)
from mlsr.core.workspace import Work

COLD, WARM, JOINT, HELD = range(4)

_SURPRISE = 20.0
_RETREATS = 4
_PROBE = 0.05


class Schedule(NamedTuple):
    """Where to start and when to stop.

    ``COLD`` starts from the modes alone, and ``WARM`` from the whole state. ``JOINT`` finds only the modes and the
    fixed effects, and ``HELD`` only the modes. There are at most ``iterations`` linearisations, each with at most
    ``steps`` for the variances; with none, the loss is only expanded. In the first ``staged``, only linear parameters
    vary: groups that all start from one curve then stay in its basin. Without ``moments`` the posterior is not found,
    and with ``detailed`` it holds every group's covariance.
    """

    start: int
    iterations: int
    steps: int
    tolerance: float
    staged: int = 0
    moments: bool = True
    detailed: bool = False


class Limits(NamedTuple):
    """The ``least`` and ``most`` of each shape, equal if it is not estimated; the variance of ``rounding`` errors."""

    least: np.ndarray
    most: np.ndarray
    rounding: float


class State(NamedTuple):
    """Starting values on the way in and estimates on the way out, with one leading axis over programs.

    ``fixed (p,)``; the border's ``coefficients (m,)``; ``factors (n_levels, q, q)``, the ``Lambda`` of each level;
    ``modes (n_nodes, p)``; ``variances (n_groups,)``; ``shapes (4,)``. The ``deviance``, whether it ``converged``, and
    the groups' ``losses`` are only written.
    """

    fixed: np.ndarray
    coefficients: np.ndarray
    factors: np.ndarray
    modes: np.ndarray
    variances: np.ndarray
    shapes: np.ndarray
    deviance: np.ndarray
    converged: np.ndarray
    losses: np.ndarray


@helper
def _expand(machine: Machine, signed: bool, work: Work) -> float:
    """Expand the loss at the present point; return the part of the deviance that depends on the shapes alone."""
    data, variances = work.data, work.linearised.components.variances
    expand(machine, data, variances, 0, len(variances), signed, work.present)
    return shape_constant(data.likelihood, data.shapes, data.rows.y, data.rows.root_weights)


@helper
def _solve(model: Model, schedule: Schedule, n_steps: int, work: Work) -> Deviance:
    border, held = work.data.border, schedule.start == HELD
    return solve_linearised(model, border, work.present, held, n_steps, schedule.tolerance, work.linearised)


@helper
def _try_steps(machine: Machine, first: int, last: int, damping: float, shared: float, work: Work) -> float:
    """Expand the loss of some groups along their steps; return by how much it exceeds what could be accepted."""
    scalar()
    present, trial, steps, variances = (
        work.present,
        work.trial,
        work.linearised.steps,
        work.linearised.components.variances,
    )
    p, excess = present.modes.shape[1], 0.0
    for g in range(first, last):
        for k in range(p):
            trial.modes[g, k] = present.modes[g, k] + damping * work.relaxation[g] * steps.modes[g, k]
    expand(machine, work.data, variances, first, last, False, trial)
    for g in range(first, last):
        own = damping * work.relaxation[g]
        slope, curvature = expected_change(present.crosses, steps, g, own, shared)
        allowed = 0.9 * curvature * (2 / max(own, shared * (steps.squares[g] > 0), 1e-9) - 1)
        surplus = trial.crosses[g, p, p] - (present.crosses[g, p, p] + slope + curvature) - allowed
        steps.losses[g] = surplus / variances[g] - 0.02
        excess += steps.losses[g]
    return excess


@helper
def _advance(machine: Machine, work: Work) -> None:
    """Move the border and each group's modes along their steps, as far as the expansion holds."""
    scalar()
    present, trial, relaxation, steps = work.present, work.trial, work.relaxation, work.linearised.steps
    n_groups, m, shared, damping = len(relaxation), len(present.coefficients), 0.0, 1.0
    for g in range(n_groups):
        # Gauss-Newton overshoots where residuals are large; Aitken's rule damps the swing.
        before = bilinear(present.crosses[g], work.last_steps[g], work.last_steps[g])
        swing = bilinear(present.crosses[g], steps.modes[g], work.last_steps[g]) / before if before > 0 else 0.0
        relaxation[g] = min(max(relaxation[g] / (1 - swing), 0.1), 1.0) if swing < 1 else 1.0
        shared += relaxation[g] / n_groups
    for attempt in range(9):
        for column in range(m):
            trial.coefficients[column] = present.coefficients[column] + shared * work.linearised.trailing.step[column]
        if _try_steps(machine, 0, n_groups, damping, shared, work) <= 0 or m == 0 or attempt == 8:
            break
        shared, damping = 0.35 * shared, 0.35 * damping
    for g in range(n_groups):
        for attempt in range(1, 10):
            if steps.losses[g] <= 0:
                break
            _try_steps(machine, g, g + 1, damping * 0.35**attempt * (attempt < 9), shared, work)
    copy(trial.modes, present.modes)
    copy(trial.coefficients, present.coefficients)
    copy(trial.crosses, present.crosses)
    copy(steps.modes, work.last_steps)


@helper
def _deviance_in_shapes(model: Model, schedule: Schedule, constant: float, work: Work) -> float:
    """Solve the present expansion; a sum of squares is taken at the best common multiple of all variances."""
    scalar()
    deviance, variances, n = _solve(model, schedule, 0, work), work.linearised.components.variances, model.offsets[-1]
    if not model.quadratic:
        return deviance.total + constant
    squares = deviance.penalty
    for g in range(len(variances)):
        squares += work.linearised.steps.losses[g] / variances[g]
    return deviance.total + constant + n * math.log(squares / n) - squares


@helper
def _step_noise(
    machine: Machine, model: Model, limits: Limits, schedule: Schedule, constant: float, probing: bool, work: Work
) -> float:
    """Move what the linearised model cannot; return about how much that gains.

    If ``probing``, each shape takes a Newton step, from three values of the deviance. The variances of a loss that
    is not quadratic go to where the present scatter puts them.
    """
    scalar()
    linearised, shapes, gain, is_present = work.linearised, work.data.shapes, 0.0, True
    rescaled = work.data.likelihood.scaled and not model.quadratic
    if rescaled:
        best_variances(model, work.present.scatters, linearised, linearised.scoring.aimed_variances)
    for which in range(len(shapes) * probing):
        start, least, most = shapes[which], limits.least[which], limits.most[which]
        if least == most:
            continue
        middle = min(max(start, least + _PROBE), most - _PROBE)
        here = below = above = 0.0
        for offset in (0.0, -_PROBE, _PROBE):
            shapes[which] = middle + offset
            if not (is_present and shapes[which] == start):
                constant = _expand(machine, False, work)
            here, below, above, is_present = below, above, _deviance_in_shapes(model, schedule, constant, work), False
        reach = 0.3 if which == SPREAD else 1.5
        change = middle - start + _PROBE / 2 * (below - above) / max(below + above - 2 * here, 1e-12)
        shapes[which] = min(max(start + min(max(change, -reach), reach), least), most) if change == change else start
        gain += abs((shapes[which] - start) * (below - above)) / (2 * _PROBE)
    if rescaled:
        copy(linearised.scoring.aimed_variances, linearised.components.variances)
    return gain


@helper
def _start(machine: Machine, model: Model, work: Work) -> None:
    """Start the variances from the losses, of which one that is not quadratic depends on them in turn."""
    scalar()
    linearised, p = work.linearised, len(work.linearised.fixed)
    clear(linearised.posterior.degrees)
    for _ in range(0 if not work.data.likelihood.scaled else (1 if model.quadratic else 3)):
        for g in range(len(work.relaxation) * model.quadratic):
            work.present.scatters[g] = work.present.crosses[g, p, p]
        best_variances(model, work.present.scatters, linearised, linearised.components.variances)
        if not model.quadratic:
            _expand(machine, False, work)
    start_factors(model, work.present, linearised)


@helper
def _adopt(limits: Limits, model: Model, work: Work, all_modes: np.ndarray) -> float:
    """Take up the fixed effects and all nodes' modes; return the squared steps in standard errors, less rounding."""
    scalar()
    fixed, shifts, variances = (
        work.linearised.fixed,
        work.linearised.messages.shifts,
        work.linearised.components.variances,
    )
    for k in range(len(fixed)):
        for node in range(len(all_modes)):
            all_modes[node, k] = fixed[k] + shifts[node, k]
        fixed[k] += shifts[len(all_modes), k]
    movement = 0.0
    for g in range(len(variances)):
        movement += expected_change(work.present.crosses, work.linearised.steps, g, 1.0, 1.0)[1] / variances[g]
        movement -= (model.offsets[g + 1] - model.offsets[g]) * math.sqrt(limits.rounding / variances[g])
    return movement


@helper
def _close(
    machine: Machine, model: Model, limits: Limits, schedule: Schedule, penalty: float, work: Work, modes: np.ndarray
) -> tuple[float, bool]:
    """Return Laplace's deviance at the adopted modes, whose ``sum u'u`` is ``penalty``, and whether they could stand.

    A group whose last step ran into a pole or an undefined region goes back, and takes it under a stiffer expansion.
    """
    scalar()
    present, before, stiffness, linearised = work.present, work.trial, work.relaxation, work.linearised
    n_groups, p, losses, variances = (
        len(stiffness),
        len(linearised.fixed),
        linearised.steps.losses,
        linearised.components.variances,
    )
    copy(present.modes, before.modes)
    copy(present.coefficients, before.coefficients)
    for g in range(n_groups):
        stiffness[g] = 1.0
    constant, stood = 0.0, True
    for retreats in range(_RETREATS + 1):
        copy(modes[len(modes) - n_groups :], present.modes)
        for column in range(len(present.coefficients)):
            present.coefficients[column] += linearised.trailing.step[column]
        constant, failed = _expand(machine, True, work), False
        for g in range(n_groups):
            if not present.crosses[g, p, p] <= losses[g] + _SURPRISE * variances[g]:
                stiffness[g], failed = 40 * stiffness[g], True
        if retreats == _RETREATS or not failed:
            break
        stood = False
        copy(before.modes, present.modes)
        copy(before.coefficients, present.coefficients)
        _expand(machine, False, work)
        for g in range(n_groups):
            for j in range(p):
                for k in range(j, p):
                    present.crosses[g, j, k] *= stiffness[g]
        deviance = _solve(model, schedule, 0, work)
        if not deviance.total < np.inf:
            return np.inf, False
        penalty = deviance.penalty
        _adopt(limits, model, work, modes)
    for g in range(n_groups):
        losses[g] = present.crosses[g, p, p]
    total = data_deviance(model, losses, variances) + penalty + constant
    total += _solve(model, schedule, 0, work).log_determinant
    if schedule.moments:
        take_moments(model, work.data.border, present, schedule.detailed, linearised)
    return total, stood


@helper
def _alternate(
    machine: Machine, model: Model, limits: Limits, schedule: Schedule, work: Work, modes: np.ndarray
) -> tuple[float, bool]:
    """Fit one program; return the deviance and whether the alternation settled."""
    scalar()
    free, estimating = work.linearised.scoring.free, schedule.start <= WARM
    noisy, n_linear = work.data.likelihood.scaled and not model.quadratic, 0
    for which in range(len(work.data.shapes)):
        noisy |= limits.least[which] < limits.most[which]
    for k in range(len(free)):
        n_linear += machine.code[k, 2]
    staged = schedule.staged if 0 < n_linear < len(free) else 0
    constant = _expand(machine, False, work)
    if schedule.iterations == 0:
        return constant, False
    previous, penalty, converged, probing = np.inf, 0.0, False, True
    for iteration in range(schedule.iterations):
        for k in range(len(free)):
            free[k] = 1.0 if iteration >= staged else machine.code[k, 2]
        unrest = 0.0
        if iteration == 0 and schedule.start == COLD:
            _start(machine, model, work)
        elif iteration and estimating and noisy:
            unrest = _step_noise(machine, model, limits, schedule, constant, probing, work)
            probing = not probing or unrest > schedule.tolerance  # settled shapes rest every other turn
            constant = _expand(machine, False, work)
        deviance = _solve(model, schedule, schedule.steps * estimating, work)
        if not deviance.total < np.inf:
            return np.inf, False
        unrest += abs(previous - deviance.total - constant) if estimating else 0.0
        previous, penalty = deviance.total + constant, deviance.penalty
        converged = _adopt(limits, model, work, modes) + unrest < schedule.tolerance and iteration >= staged
        if converged or iteration == schedule.iterations - 1:
            break
        _advance(machine, work)
    total, stood = _close(machine, model, limits, schedule, penalty, work, modes)
    return total if abs(total) < np.inf else np.inf, converged and stood


@kernel
def fit_mixed(
    programs: Programs, model: Model, limits: Limits, schedule: Schedule, scratch: Machine, work: Work, state: State
) -> None:
    """Fit programs of ``p`` parameters, of which the first ``q`` vary. Deviances leave out the data's constants.

    ``work`` is left as the last program's fit left it.
    """
    scalar()
    present, linearised, n_groups = work.present, work.linearised, len(work.relaxation)
    for number in range(len(programs.sizes)):
        modes = state.modes[number]
        copy(state.fixed[number], linearised.fixed)
        copy(state.coefficients[number], present.coefficients)
        copy(state.factors[number], linearised.components.factors)
        copy(state.variances[number], linearised.components.variances)
        copy(state.shapes[number], work.data.shapes)
        copy(modes[len(modes) - n_groups :], present.modes)
        clear(work.last_steps)
        for g in range(n_groups):
            work.relaxation[g] = 1.0
        machine = load(programs, number, scratch)
        state.deviance[number], state.converged[number] = _alternate(machine, model, limits, schedule, work, modes)
        copy(linearised.fixed, state.fixed[number])
        copy(present.coefficients, state.coefficients[number])
        copy(linearised.components.factors, state.factors[number])
        copy(linearised.components.variances, state.variances[number])
        copy(work.data.shapes, state.shapes[number])
        for g in range(n_groups):
            state.losses[number, g] = present.crosses[g, -1, -1]
