"""The variances of the linearised mixed model: where they start, and the steps to their optimum."""

import math
from typing import NamedTuple

import numpy as np

from mlsr.core.algebra import copy
from mlsr.core.jit import helper, scalar
from mlsr.core.linearise import GAUSSIAN
from mlsr.core.marginal import Nesting, Passes, centre, downward, expected_loss, scoring_step, upward

COLD, WARM, HELD = range(3)


class Model(NamedTuple):
    """The response's distribution.

    ``classes (n_groups,)`` tells which groups share a residual variance, which stays above ``least_variance``.
    With ``power``, a row's standard deviation is proportional to ``max(|mean|, least_mean)**shape``, scaled to
    a geometric mean of 1. In the negative binomial, ``shape`` is the log of the size.
    """

    family: int
    classes: np.ndarray
    power: bool
    least_variance: float
    least_mean: float
    correlated: bool


class Schedule(NamedTuple):
    """Where to start and when to stop.

    ``COLD`` starts from the modes alone, and ``WARM`` from the whole state. ``HELD`` finds only the modes.
    There are at most ``iterations`` linearisations, each with at most ``steps`` for the variances. In the first
    ``staged``, only linear parameters vary: groups that all start from one curve then stay in its basin.
    """

    start: int
    iterations: int
    steps: int
    tolerance: float
    staged: int = 0


class Work(NamedTuple):
    """One program's fit in progress. Where there is a leading axis, row 0 is current and the others are scratch.

    ``fixed (p,)``; ``factors (2, n_levels, q, q)``; ``variances (5, n_groups)``; the ``modes (2, n_groups, p)`` at
    which ``crosses (3, n_groups, p + 1, p + 1)`` expand the loss; the ``steps (2, n_groups, p)`` to the next modes,
    and the ``relaxation (n_groups,)`` that shortens them. Only parameters with 1 in ``free (q,)`` may vary yet.
    """

    fixed: np.ndarray
    factors: np.ndarray
    variances: np.ndarray
    modes: np.ndarray
    crosses: np.ndarray
    steps: np.ndarray
    relaxation: np.ndarray
    free: np.ndarray
    moments: np.ndarray


@helper
def data_deviance(family: int, losses: np.ndarray, variances: np.ndarray, offsets: np.ndarray) -> float:
    scalar()
    total, previous, logged = 0.0, 1.0, 0.0
    for g in range(len(losses)):
        if variances[g] != previous:
            previous, logged = variances[g], math.log(variances[g])
        loss = 0.0 if family == GAUSSIAN and losses[g] < 0 else losses[g]
        total += loss / variances[g] + (offsets[g + 1] - offsets[g]) * logged
    return total


@helper
def _best_variances(
    model: Model, offsets: np.ndarray, passes: Passes, n_nodes: int, sums: np.ndarray, out: np.ndarray
) -> None:
    """Divide each class's sum of squares by its residual degrees of freedom."""
    scalar()
    n_groups, outer = len(out), 0.0
    for node in range(n_nodes - n_groups):
        outer += passes.degrees[node] / offsets[n_groups]
    for g in range(n_groups):
        sums[0, g] = sums[1, g] = 0.0
    for g in range(n_groups):
        sums[0, model.classes[g]] += max(passes.losses[g], 0.0)
        sums[1, model.classes[g]] += (offsets[g + 1] - offsets[g]) * (1 - outer) - passes.degrees[
            n_nodes - n_groups + g
        ]
    for g in range(n_groups):
        out[g] = max(sums[0, model.classes[g]] / max(sums[1, model.classes[g]], 1e-3), model.least_variance)


@helper
def start_variances(model: Model, offsets: np.ndarray, work: Work, passes: Passes) -> None:
    """Start from the losses, and let each parameter vary as its modes do and enough to explain the losses too."""
    scalar()
    crosses, modes, variances, factors, free = (
        work.crosses[0],
        work.modes[0],
        work.variances[0],
        work.factors[0],
        work.free,
    )
    n_groups, n = len(modes), offsets[-1]
    for node in range(len(passes.degrees)):
        passes.degrees[node] = 0.0
    if model.family == GAUSSIAN:
        _best_variances(model, offsets, passes, len(passes.degrees) - 1, work.variances[3:], variances)
    for i in range(factors.size):
        factors.flat[i] = 0.0
    for k in range(factors.shape[1]):
        information, mean, square = 0.0, 0.0, 0.0
        for g in range(n_groups):
            information += crosses[g, k, k] / variances[g]
            mean += modes[g, k] / n_groups
        for g in range(n_groups):
            square += (modes[g, k] - mean) ** 2 / n_groups
        for level in range(len(factors)):
            factors[level, k, k] = free[k] * math.sqrt(square + n / information) if information > 0 else 0.0


@helper
def solve_linearised(
    model: Model, nesting: Nesting, offsets: np.ndarray, schedule: Schedule, n_steps: int, work: Work, passes: Passes
) -> tuple[float, float, float]:
    """Take up to ``n_steps`` for the variances, and set the steps from the present modes to the new ones.

    Return the deviance, with its parts ``sum u'u`` and ``log|V|``.
    """
    scalar()
    fixed, factors, variances, moments, free = work.fixed, work.factors, work.variances, work.moments, work.free
    modes, steps, crosses, roots = work.modes[0], work.steps[0], work.crosses[0], work.crosses[2]
    n_nodes, n_groups, p, q = len(nesting.parents), len(modes), len(fixed), len(free)
    centre(crosses, modes, fixed, q, roots)
    best, length, taken = np.inf, 1.0, 0
    while True:
        log_determinant = upward(roots, variances[0], factors[0], nesting, passes)
        penalty = downward(factors[0], nesting, n_groups, schedule.start == HELD, passes)
        for g in range(n_groups):
            for k in range(p):
                steps[g, k] = passes.shifts[n_nodes - n_groups + g, k] - (modes[g, k] - fixed[k])
            passes.losses[g] = expected_loss(crosses[g], steps[g])
        deviance = data_deviance(model.family, passes.losses, variances[0], offsets) + penalty + log_determinant
        if length == 0 or (taken == 0 and not deviance < np.inf):
            return deviance, penalty, log_determinant
        if deviance <= best:
            if taken >= n_steps or best - deviance < 0.1 * schedule.tolerance * min(length, 1.0):
                return deviance, penalty, log_determinant
            if taken:
                length = min(1.6 * length, 1.0 if taken < 4 else 8.0)
            best = deviance
            copy(factors[0], factors[1])
            for i in range(moments.size):
                moments.flat[i] = passes.moments.flat[i] * free[i // q % q] * free[i % q]
            copy(variances[0], variances[1])
            copy(variances[0], variances[2])
            if model.family == GAUSSIAN:
                _best_variances(model, offsets, passes, n_nodes, variances[3:], variances[2])
        else:
            hopeless = length < 1e-3 or deviance - best < 0.01 * schedule.tolerance
            length = 0.0 if hopeless else 0.3 * length
        taken += 1
        if length == 0:
            copy(factors[1], factors[0])
            copy(variances[1], variances[0])
            continue
        for level in range(factors.shape[1]):
            scoring_step(
                factors[1, level],
                moments[0, level],
                moments[1, level],
                nesting.counts[level],
                length,
                model.correlated,
                passes.squares,
                factors[0, level],
            )
        for g in range(n_groups):
            variances[0, g] = (
                variances[2, g] if length >= 1 else variances[1, g] * (variances[2, g] / variances[1, g]) ** length
            )
