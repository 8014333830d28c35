"""Nonlinear mixed effects: alternate between the linearised model's variances and the modes.

The deviance returned is Laplace's approximation at the modes, with the Gauss-Newton curvature.
"""

import math
from typing import NamedTuple

import numpy as np

from mlsr.core.algebra import bilinear, copy
from mlsr.core.elementary import exp, log
from mlsr.core.jit import helper, kernel, scalar, vector
from mlsr.core.linearise import GAUSSIAN, NEGATIVE_BINOMIAL, Machine, Programs, Rows, linearise, load
from mlsr.core.marginal import Nesting, Passes, expected_loss
from mlsr.core.variances import (
    COLD,
    HELD,
    Model,
    Schedule,
    best_variances,
    data_deviance,
    solve_linearised,
    start_factors,
)

LARGEST_LOG_SIZE = 14.0
_SURPRISE = 20.0
_RETREATS = 4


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
def _advance(
    machine: Machine,
    rows: Rows,
    family: int,
    size: float,
    variances: np.ndarray,
    modes: np.ndarray,
    steps: np.ndarray,
    relaxation: np.ndarray,
    crosses: np.ndarray,
) -> None:
    """Move each group's ``modes[0]`` along ``steps[0]``, as far as its expansion ``crosses[0]`` holds.

    ``steps[1]`` are the previous steps.
    """
    scalar()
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


@kernel
def fit_mixed(
    programs: Programs,
    n_varying: np.ndarray,
    prior: Rows,
    nesting: Nesting,
    model: Model,
    schedule: Schedule,
    scratch: Machine,
    state: State,
) -> None:
    """Fit each program, whose first ``n_varying`` parameters vary. The deviance leaves out constants of the data."""
    scalar()
    n, n_groups, n_nodes, n_levels = len(prior.y), len(prior.offsets) - 1, len(nesting.parents), len(nesting.counts)
    shaped, held = model.power or model.family == NEGATIVE_BINOMIAL, schedule.start == HELD
    weights, means = np.empty(n if shaped else 0), np.empty(n if model.power else 0)
    rows = Rows(prior.x, prior.y, weights if shaped else prior.root_weights, prior.offsets)
    variances, relaxation, stiffness = np.empty((5, n_groups)), np.empty(n_groups), np.empty(n_groups)
    probes = np.empty(3)
    for number in range(len(programs.sizes)):
        machine, p, q = load(programs, number, scratch), programs.sizes[number], n_varying[number]
        fixed, modes, steps = np.empty(p), np.empty((2, n_groups, p)), np.empty((3, n_groups, p))
        factors, moments = np.empty((2, n_levels, q, q)), np.empty((2, n_levels, q, q))
        crosses = np.empty((3, n_groups, p + 1, p + 1))
        passes = Passes(
            np.empty((n_nodes + 1, p + 1, p + 1)),
            np.empty((n_nodes + 1, p)),
            np.empty((n_nodes + 1, q, q)),
            np.empty(n_nodes + 1),
            np.empty((2, n_levels, q, q)),
            np.empty(n_groups),
            np.empty((4, q, q)),
            np.empty((2, q)),
        )
        for k in range(p):
            fixed[k] = state.fixed[number, k]
            for g in range(n_groups):
                modes[0, g, k], steps[1, g, k] = state.modes[number, n_nodes - n_groups + g, k], 0.0
        for j in range(q):
            for k in range(q):
                passes.spreads[n_nodes, j, k] = 0.0
                for level in range(n_levels):
                    factors[0, level, j, k] = state.factors[number, level, j, k]
        for g in range(n_groups):
            variances[0, g], relaxation[g], stiffness[g] = state.variances[number, g], 1.0, 1.0
        if shaped:
            copy(prior.root_weights, weights)

        shape = state.shape[number]
        deviance, previous, penalty, constant, change = np.inf, np.inf, 0.0, 0.0, 0.0
        converged = closing = False
        iteration = retreats = n_linear = 0
        free = np.empty(q)
        for k in range(q):
            n_linear += machine.code[k, 2]
        staged = schedule.staged if 0 < n_linear < q else 0
        while True:
            for k in range(q):
                free[k] = 1.0 if iteration >= staged else machine.code[k, 2]
            retreating = False
            if iteration == 0 or closing:
                linearise(machine, rows, 0, n_groups, modes[0], model.family, math.exp(shape), crosses[0])
            if closing and retreats < _RETREATS and _stiffen(crosses[0], passes.losses, variances[0], stiffness):
                retreating, closing, retreats = True, False, retreats + 1
                copy(modes[1], modes[0])
                for g in range(n_groups):
                    for j in range(p + 1):
                        for k in range(j, p + 1):
                            crosses[0, g, j, k] = crosses[1, g, j, k] * (stiffness[g] if k < p else 1.0)
            elif model.power:
                copy(machine.fitted, means)
            # A shape is updated by Newton's method on three values; the last one probed is the current one.
            first_probe = 0 if shaped and iteration > 0 and not (held or closing or retreating) else 2
            for probe in range(first_probe, 4 if first_probe == 0 else 3):
                if probe == 3:
                    bend = probes[0] + probes[1] - 2 * probes[2]
                    reach = 0.3 if model.power else 1.5
                    change = 0.025 * (probes[0] - probes[1]) / max(bend, 1e-12)
                    change = min(max(change, -reach), reach) if change == change else 0.0
                    lowest, highest = (-1.0, 2.0) if model.power else (-7.0, LARGEST_LOG_SIZE)
                    change = min(max(shape + change, lowest), highest) - shape
                    shape += change
                    change = abs(change * (probes[0] - probes[1])) * 10
                if shaped and not retreating:
                    tried = shape + (-0.05 if probe == 0 else (0.05 if probe == 1 else 0.0))
                    constant = _reweight(model, tried, prior, means, weights)
                    linearise(machine, rows, 0, n_groups, modes[0], model.family, math.exp(tried), crosses[0])
                for g in range(n_groups):
                    passes.losses[g] = crosses[0, g, p, p]
                exact = data_deviance(model.family, passes.losses, variances[0], rows.offsets) + penalty + constant
                if iteration == 0 and schedule.start == COLD:
                    for node in range(n_nodes):
                        passes.degrees[node] = 0.0
                    if model.family == GAUSSIAN:
                        best_variances(model, rows.offsets, passes, n_nodes, variances[3:], variances[0])
                    start_factors(crosses[0], modes[0], variances[0], n, free, factors[0])
                probing = first_probe == 0 and probe < 3
                deviance, modes_penalty, log_determinant = solve_linearised(
                    model,
                    nesting,
                    rows.offsets,
                    schedule,
                    0 if probing or held or closing or retreating else schedule.steps,
                    free,
                    crosses[0],
                    modes[0],
                    fixed,
                    factors,
                    variances,
                    moments,
                    crosses[2],
                    passes,
                    steps[0],
                )
                deviance = exact + log_determinant if closing else deviance + constant
                if probing:
                    probes[probe] = deviance
                else:
                    penalty = modes_penalty
            if closing or not deviance < np.inf:
                break
            for k in range(p):
                for node in range(n_nodes):
                    state.modes[number, node, k] = fixed[k] + passes.shifts[node, k]
                fixed[k] += passes.shifts[n_nodes, k]
            movement = 0.0
            for g in range(n_groups):
                movement += bilinear(crosses[0, g], steps[0, g], steps[0, g]) / variances[0, g]
            iteration += 1
            gain = abs(previous - deviance)
            unrest = gain * gain * model.power if held and iteration > 1 else (0.0 if held else gain + change)
            converged = movement + unrest < schedule.tolerance and not retreating and iteration > staged
            closing = converged or retreating or iteration >= schedule.iterations
            previous = deviance
            if closing:
                if not retreating:
                    copy(modes[0], modes[1])
                    copy(crosses[0], crosses[1])
                for g in range(n_groups):
                    for k in range(p):
                        modes[0, g, k] = state.modes[number, n_nodes - n_groups + g, k]
            else:
                _advance(machine, rows, model.family, math.exp(shape), variances[0], modes, steps, relaxation, crosses)

        state.shape[number], state.converged[number] = shape, converged
        state.deviance[number] = deviance if abs(deviance) < np.inf else np.inf
        for k in range(p):
            state.fixed[number, k] = fixed[k]
        for level in range(n_levels):
            for j in range(q):
                for k in range(q):
                    state.factors[number, level, j, k] = factors[0, level, j, k]
                    state.moments[number, level, j, k] = passes.moments[0, level, j, k]
        for g in range(n_groups):
            state.variances[number, g] = variances[0, g]
            for j in range(p + 1):
                for k in range(j, p + 1):
                    state.crosses[number, g, j, k] = state.crosses[number, g, k, j] = crosses[0, g, j, k]
