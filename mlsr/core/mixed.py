"""Nonlinear mixed effects: alternate between the linearised model's variances and the modes.

The deviance returned is Laplace's approximation at the modes, with the Gauss-Newton curvature.
"""

import math
from typing import NamedTuple

import numpy as np

from mlsr.core.algebra import bilinear, copy
from mlsr.core.elementary import exp, log
from mlsr.core.jit import helper, kernel, scalar, vector
from mlsr.core.linearise import NEGATIVE_BINOMIAL, Machine, Programs, Rows, linearise, load
from mlsr.core.marginal import Nesting, Passes, expected_loss
from mlsr.core.variances import (
    COLD,
    HELD,
    Model,
    Schedule,
    Work,
    data_deviance,
    solve_linearised,
    start_variances,
)

LARGEST_LOG_SIZE = 14.0
_SURPRISE = 20.0
_RETREATS = 4
_PROBE = 0.05


class State(NamedTuple):
    """Starting values on the way in and estimates on the way out, with one leading axis over programs.

    ``fixed (p,)``; ``factors (n_levels, q, q)``, the ``Lambda`` of each level; ``modes (n_nodes, p)``;
    ``variances (n_groups,)``; ``shape``. ``deviance``, ``converged``, the expansions ``crosses`` and the ``H`` of
    each level in ``moments`` are only written.
    """

    fixed: np.ndarray
    factors: np.ndarray
    modes: np.ndarray
    variances: np.ndarray
    shape: np.ndarray
    deviance: np.ndarray
    converged: np.ndarray
    crosses: np.ndarray
    moments: np.ndarray


class _Job(NamedTuple):
    """What stays fixed during a fit. ``rows`` are the ``prior`` rows, reweighted from ``means`` under a power."""

    prior: Rows
    rows: Rows
    means: np.ndarray
    nesting: Nesting
    model: Model
    schedule: Schedule


@helper
def _reweight(model: Model, shape: float, prior: Rows, means: np.ndarray, weights: np.ndarray) -> float:
    """Set the weights for a shape; return the part of the deviance that depends on the shape alone."""
    vector()
    n, total = len(weights), 0.0
    if model.power:
        for i in range(n):
            weights[i] = log(max(abs(means[i]), model.least_mean))
        for i in range(n):
            total += weights[i]
        for i in range(n):
            weights[i] = prior.root_weights[i] * exp(shape * (total / n - weights[i]))
        return 0.0
    size = math.exp(shape)
    base = math.lgamma(size)
    for i in range(n):
        if prior.y[i] > 0:
            total -= 2 * prior.root_weights[i] ** 2 * (math.lgamma(prior.y[i] + size) - base - prior.y[i] * shape)
    return total


@helper
def _advance(machine: Machine, rows: Rows, family: int, size: float, work: Work) -> None:
    """Move each group's modes along its step, as far as its expansion holds."""
    scalar()
    variances, modes, steps, relaxation, crosses = (
        work.variances[0],
        work.modes,
        work.steps,
        work.relaxation,
        work.crosses,
    )
    n_groups, p = modes.shape[1], modes.shape[2]
    for g in range(n_groups):
        # Gauss-Newton overshoots where residuals are large; Aitken's rule damps the swing.
        before = bilinear(crosses[0, g], steps[1, g], steps[1, g])
        swing = bilinear(crosses[0, g], steps[0, g], steps[1, g]) / before if before > 0 else 0.0
        relaxation[g] = min(max(relaxation[g] / (1 - swing), 0.1), 1.0) if swing < 1 else 1.0
        for k in range(p):
            modes[1, g, k] = modes[0, g, k] + relaxation[g] * steps[0, g, k]
    linearise(machine, rows, 0, n_groups, modes[1], family, size, crosses[1])
    for g in range(n_groups):
        curvature, t = bilinear(crosses[0, g], steps[0, g], steps[0, g]), relaxation[g]
        slope = expected_loss(crosses[0, g], steps[0, g]) - crosses[0, g, p, p] - curvature
        for attempt in range(9):
            excess = crosses[1, g, p, p] - (crosses[0, g, p, p] + t * slope + t * t * curvature)
            if excess <= 0.9 * t * (2 - t) * curvature + 0.02 * variances[g]:
                break
            t = 0.35 * t if attempt < 8 else 0.0
            for k in range(p):
                modes[1, g, k] = modes[0, g, k] + t * steps[0, g, k]
            linearise(machine, rows, g, g + 1, modes[1, g : g + 1], family, size, crosses[1, g : g + 1])
    copy(modes[1], modes[0])
    copy(steps[0], steps[1])
    copy(crosses[1], crosses[0])


@helper
def _stiffen(crosses: np.ndarray, expected: np.ndarray, variances: np.ndarray, stiffness: np.ndarray) -> bool:
    """Tell whether the last step ran into a pole or an undefined region; if so, mark its groups for shorter ones."""
    p, failed = crosses.shape[1] - 1, False
    for g in range(len(crosses)):
        if not crosses[g, p, p] <= expected[g] + _SURPRISE * variances[g]:
            stiffness[g] *= 40
            failed = True
    return failed


@helper
def _expand(machine: Machine, job: _Job, shape: float, work: Work) -> float:
    """Expand the loss at the modes under a shape; return the part of the deviance that depends on the shape alone."""
    model, constant = job.model, 0.0
    if model.power or model.family == NEGATIVE_BINOMIAL:
        constant = _reweight(model, shape, job.prior, job.means, job.rows.root_weights)
    linearise(machine, job.rows, 0, len(work.relaxation), work.modes[0], model.family, math.exp(shape), work.crosses[0])
    return constant


@helper
def _solve(job: _Job, n_steps: int, work: Work, passes: Passes) -> tuple[float, float, float]:
    return solve_linearised(job.model, job.nesting, job.rows.offsets, job.schedule, n_steps, work, passes)


@helper
def _step_shape(machine: Machine, job: _Job, shape: float, work: Work, passes: Passes) -> tuple[float, float]:
    """Take a Newton step from three values of the deviance; return the new shape and about how much it gains."""
    below = above = here = 0.0
    for offset in (-_PROBE, _PROBE, 0.0):
        constant = _expand(machine, job, shape + offset, work)
        below, above, here = above, here, _solve(job, 0, work, passes)[0] + constant
    reach, lowest, highest = (0.3, -1.0, 2.0) if job.model.power else (1.5, -7.0, LARGEST_LOG_SIZE)
    change = _PROBE / 2 * (below - above) / max(below + above - 2 * here, 1e-12)
    change = min(max(change, -reach), reach) if change == change else 0.0
    moved = min(max(shape + change, lowest), highest)
    return moved, abs((moved - shape) * (below - above)) / (2 * _PROBE)


@helper
def _present_deviance(job: _Job, work: Work, passes: Passes) -> float:
    """Return the data's part of the deviance at the modes of the last expansion."""
    scalar()
    p = len(work.fixed)
    for g in range(len(passes.losses)):
        passes.losses[g] = work.crosses[0, g, p, p]
    return data_deviance(job.model.family, passes.losses, work.variances[0], job.rows.offsets)


@helper
def _adopt(work: Work, passes: Passes, all_modes: np.ndarray) -> float:
    """Take up the fixed effects and all levels' modes; return the groups' squared steps in standard errors."""
    scalar()
    for k in range(len(work.fixed)):
        for node in range(len(all_modes)):
            all_modes[node, k] = work.fixed[k] + passes.shifts[node, k]
        work.fixed[k] += passes.shifts[len(all_modes), k]
    movement = 0.0
    for g in range(len(work.relaxation)):
        movement += bilinear(work.crosses[0, g], work.steps[0, g], work.steps[0, g]) / work.variances[0, g]
    return movement


@helper
def _close(
    machine: Machine, job: _Job, shape: float, penalty: float, work: Work, passes: Passes, all_modes: np.ndarray
) -> tuple[float, bool]:
    """Return Laplace's deviance at the adopted modes, whose ``sum u'u`` is ``penalty``, and whether they could stand.

    A group whose last step ran into a pole or an undefined region goes back, and takes it under a stiffer expansion.
    """
    scalar()
    modes, crosses, stiffness = work.modes, work.crosses, work.relaxation
    n_groups, p = len(stiffness), len(work.fixed)
    copy(modes[0], modes[1])
    copy(crosses[0], crosses[1])
    for g in range(n_groups):
        stiffness[g] = 1.0
    stood = True
    for retreats in range(_RETREATS + 1):
        copy(all_modes[len(all_modes) - n_groups :], modes[0])
        linearise(machine, job.rows, 0, n_groups, modes[0], job.model.family, math.exp(shape), crosses[0])
        if retreats == _RETREATS or not _stiffen(crosses[0], passes.losses, work.variances[0], stiffness):
            break
        stood = False
        copy(modes[1], modes[0])
        for g in range(n_groups):
            for j in range(p + 1):
                for k in range(j, p + 1):
                    crosses[0, g, j, k] = crosses[1, g, j, k] * (stiffness[g] if k < p else 1.0)
        deviance, penalty, _ = _solve(job, 0, work, passes)
        if not deviance < np.inf:
            return np.inf, False
        _adopt(work, passes, all_modes)
    constant = 0.0
    if job.model.power or job.model.family == NEGATIVE_BINOMIAL:
        copy(machine.fitted[: len(job.means)], job.means)
        constant = _expand(machine, job, shape, work)
    deviance = _present_deviance(job, work, passes) + penalty + constant
    return deviance + _solve(job, 0, work, passes)[2], stood


@helper
def _alternate(
    machine: Machine, job: _Job, shape: float, work: Work, passes: Passes, all_modes: np.ndarray
) -> tuple[float, float, bool]:
    """Fit one program; return the shape, the deviance and whether the alternation settled."""
    scalar()
    model, schedule, q, n_groups = job.model, job.schedule, len(work.free), len(work.relaxation)
    shaped, held = model.power or model.family == NEGATIVE_BINOMIAL, schedule.start == HELD
    n_linear = 0
    for k in range(q):
        n_linear += machine.code[k, 2]
    staged = schedule.staged if 0 < n_linear < q else 0
    linearise(machine, job.prior, 0, n_groups, work.modes[0], model.family, math.exp(shape), work.crosses[0])
    previous, penalty, converged = np.inf, 0.0, False
    for iteration in range(schedule.iterations):
        for k in range(q):
            work.free[k] = 1.0 if iteration >= staged else machine.code[k, 2]
        constant = shape_gain = 0.0
        if shaped:
            copy(machine.fitted[: len(job.means)], job.means)
            if iteration and not held:
                shape, shape_gain = _step_shape(machine, job, shape, work, passes)
            constant = _expand(machine, job, shape, work)
        if iteration == 0 and schedule.start == COLD:
            _present_deviance(job, work, passes)
            start_variances(model, job.rows.offsets, work, passes)
        deviance, penalty, _ = _solve(job, 0 if held else schedule.steps, work, passes)
        if not deviance < np.inf:
            return shape, np.inf, False
        gain, previous = abs(previous - deviance - constant), deviance + constant
        # With all else held, only weights that follow the means can still change the deviance.
        unrest = gain + shape_gain if not held else (gain * gain if model.power and iteration else 0.0)
        converged = _adopt(work, passes, all_modes) + unrest < schedule.tolerance and iteration >= staged
        if converged or iteration == schedule.iterations - 1:
            break
        _advance(machine, job.rows, model.family, math.exp(shape), work)
    deviance, stood = _close(machine, job, shape, penalty, work, passes, all_modes)
    return shape, deviance if abs(deviance) < np.inf else np.inf, converged and stood


@kernel
def fit_mixed(
    programs: Programs,
    q: int,
    prior: Rows,
    nesting: Nesting,
    model: Model,
    schedule: Schedule,
    scratch: Machine,
    state: State,
) -> None:
    """Fit programs of ``p`` parameters, of which the first ``q`` vary. Deviances leave out the data's constants."""
    scalar()
    n, n_groups, n_nodes, n_levels = len(prior.y), len(prior.offsets) - 1, len(nesting.parents), len(nesting.counts)
    p, n_reweighted = state.fixed.shape[1], n if model.power else 0
    rows = Rows(prior.x, prior.y, np.empty(n) if model.power else prior.root_weights, prior.offsets)
    job = _Job(prior, rows, np.empty(n_reweighted), nesting, model, schedule)
    work = Work(
        np.empty(p),
        np.empty((2, n_levels, q, q)),
        np.empty((5, n_groups)),
        np.empty((2, n_groups, p)),
        np.empty((3, n_groups, p + 1, p + 1)),
        np.empty((2, n_groups, p)),
        np.empty(n_groups),
        np.empty(q),
        np.empty((2, n_levels, q, q)),
    )
    passes = Passes(
        np.empty((n_nodes + 1, p + 1, p + 1)),
        np.empty((n_nodes + 1, p)),
        np.zeros((n_nodes + 1, q, q)),
        np.empty(n_nodes + 1),
        np.empty((2, n_levels, q, q)),
        np.empty(n_groups),
        np.empty((4, q, q)),
        np.empty((2, q)),
    )
    for number in range(len(programs.sizes)):
        copy(state.fixed[number], work.fixed)
        copy(state.factors[number], work.factors[0])
        copy(state.variances[number], work.variances[0])
        copy(state.modes[number, n_nodes - n_groups :], work.modes[0])
        for g in range(n_groups):
            work.relaxation[g] = 1.0
            for k in range(p):
                work.steps[1, g, k] = 0.0
        machine = load(programs, number, scratch)
        result = _alternate(machine, job, state.shape[number], work, passes, state.modes[number])
        state.shape[number], state.deviance[number], state.converged[number] = result
        copy(work.fixed, state.fixed[number])
        copy(work.factors[0], state.factors[number])
        copy(work.variances[0], state.variances[number])
        copy(passes.moments[0], state.moments[number])
        for g in range(n_groups):
            for j in range(p + 1):
                for k in range(j, p + 1):
                    state.crosses[number, g, j, k] = state.crosses[number, g, k, j] = work.crosses[0, g, j, k]
