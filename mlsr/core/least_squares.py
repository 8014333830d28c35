"""Least squares in each group: many cheap starts, then Levenberg-Marquardt with the linear parameters solved."""

from typing import NamedTuple

import numpy as np

from mlsr.core.algebra import copy, solve
from mlsr.core.evaluator import ADD, SPOW, SUB
from mlsr.core.jit import helper, kernel
from mlsr.core.linearise import GAUSSIAN, Machine, Programs, Rows, linearise
from mlsr.core.starts import draw_start

_RUGGED = 6


class Effort(NamedTuple):
    """Starts drawn for each nonlinear parameter, how many of the best are descended from, and how far."""

    trials: int
    descents: int
    iterations: int
    tolerance: float


@helper
def _step(
    machine: Machine, cross: np.ndarray, damping: float, system: np.ndarray, start: np.ndarray, end: np.ndarray
) -> float:
    """Take a Marquardt step from ``start`` to ``end``; return its predicted gain.

    Linear parameters, which have 1 in ``code[:, 2]``, are never damped. Infinite damping moves them alone.
    """
    p = len(start)
    copy(cross, system)
    for k in range(p):
        if not machine.code[k, 2]:
            system[k, k] = 0.0 if damping == np.inf else system[k, k] * (1 + damping)
    gain = solve(system, end)
    for k in range(p):
        end[k] += start[k]
    return gain


@helper
def _descend(
    machine: Machine,
    rows: Rows,
    group: int,
    iterations: int,
    tolerance: float,
    points: np.ndarray,
    crosses: np.ndarray,
) -> float:
    """Improve ``points[0]`` and return its sum of squares. The other rows, and ``crosses``, are scratch."""
    p = points.shape[1]
    copy(points[0], points[1])
    best, damping = np.inf, 1e-3
    for iteration in range(iterations + 1):
        if iteration:
            gain = _step(machine, crosses[0], damping, crosses[2], points[0], points[1])
            if not gain > tolerance * best * (0.1 if damping < 1 else 1e-3):
                break
        loss = np.inf
        for again in range(2):
            linearise(machine, rows, group, group + 1, points[1:2], GAUSSIAN, 0.0, crosses[1:2])
            loss = crosses[1, p, p]
            if again or not loss < np.inf:
                break
            gain = _step(machine, crosses[1], np.inf, crosses[2], points[1], points[2])
            if not (loss - gain < best and (gain > 0.2 * loss or loss >= best)):
                break
            copy(points[2], points[1])
        if loss < best:
            settled = best - loss < tolerance * loss
            best, damping = loss, damping * 0.15
            copy(points[1], points[0])
            copy(crosses[1], crosses[0])
            if settled:
                break
        elif iteration == 0 or best < 1e-26 * crosses[0, 0, 0] * points[0, 0] ** 2:
            break
        else:
            damping = damping * 30 if damping < 0.1 else damping * 6
    return best


@kernel
def fit_groups(
    programs: Programs,
    rows: Rows,
    effort: Effort,
    table: np.ndarray,
    scratch: Machine,
    theta: np.ndarray,
    losses: np.ndarray,
) -> None:
    """Minimise each program's weighted sum of squares in each group.

    ``theta (n_programs, n_groups, max p)`` brings starting values, NaN where there is none, and takes the
    estimates. ``losses (n_programs, n_groups)`` takes the minima, infinite where the equation is undefined.
    The starts are those given, the previous group's estimate, and draws from ``table``.
    """
    value = np.empty(len(scratch.values))
    handles = np.empty((len(scratch.values), 3), np.int64)
    kept_losses = np.empty(effort.descents * _RUGGED)
    for number in range(len(programs.sizes)):
        low, high, p = programs.bounds[number], programs.bounds[number + 1], programs.sizes[number]
        code = programs.code[low:high]
        machine = Machine(
            code, programs.constants[low:high], scratch.values, scratch.adjoints, scratch.loaded, scratch.fitted
        )
        machine.loaded[0] = -1
        nonlinear = 0
        for k in range(p):
            nonlinear += 1 - code[k, 2]
        ruggedness = 1
        for slot in range(len(code)):
            base = code[slot, 1]
            if code[slot, 0] == SPOW and code[base, 3] and ADD <= code[base, 0] <= SUB:
                ruggedness = _RUGGED  # a pole that a parameter moves has an optimum between each two rows
        descents = effort.descents * ruggedness
        points, kept, crosses = np.empty((3, p)), np.empty((descents, p)), np.empty((3, p + 1, p + 1))
        for group in range(len(rows.offsets) - 1):
            given = theta[number, group, :p]
            n_kept = 0
            n_trials = min(effort.trials * nonlinear * ruggedness + 1, table.shape[1])
            complete, leader, redrawn = True, 0, 0
            for k in range(p):
                complete &= given[k] == given[k]
            for trial in range(n_trials):
                # Every other start varies one parameter of the best known, which finds narrow optima far sooner.
                vary = (
                    nonlinear > 1 and trial % 2 == 0 and trial > 0 and (complete or (2 * trial > n_trials and n_kept))
                )
                for k in range(p):
                    if vary:
                        points[0, k] = given[k] if complete else kept[leader, k]
                    elif trial == 1 and group > 0:
                        points[0, k] = theta[number, group - 1, k]
                    else:
                        points[0, k] = given[k] if trial == 0 or (trial % 3 == 0 and not complete) else np.nan
                if vary:
                    redrawn = (redrawn + 1) % p
                    while code[redrawn, 2]:
                        redrawn = (redrawn + 1) % p
                    hop = ruggedness > 1 and trial % 8 < 4
                    points[0, redrawn] *= 0.85 + 0.3 * table[0, trial, 1] if hop else np.nan
                if nonlinear:
                    draw_start(machine, rows, group, table, trial, value, handles, points[0])
                for k in range(p):
                    if code[k, 2]:  # solved next; from zero, the loss and its gain cannot cancel to noise
                        points[0, k] = 0.0
                linearise(machine, rows, group, group + 1, points[:1], GAUSSIAN, 0.0, crosses[:1])
                loss = crosses[0, p, p] - _step(machine, crosses[0], np.inf, crosses[2], points[0], points[1])
                if not abs(loss) < np.inf:
                    continue
                place = n_kept
                for other in range(n_kept):
                    if abs(kept_losses[other] - loss) <= 1e-9 * loss:
                        place = -1
                        break
                    if n_kept == descents and (place == n_kept or kept_losses[other] > kept_losses[place]):
                        place = other
                if place == n_kept or (place >= 0 and loss < kept_losses[place]):
                    n_kept = max(n_kept, place + 1)
                    leader = place if n_kept == 1 or loss < kept_losses[leader] else leader
                    kept_losses[place] = loss
                    copy(points[1], kept[place])
            best = np.inf
            for place in range(n_kept):
                copy(kept[place], points[0])
                loss = kept_losses[place]
                if p:
                    loss = _descend(machine, rows, group, effort.iterations, effort.tolerance, points, crosses)
                if loss < best:
                    best = loss
                    copy(points[0], given)
            losses[number, group] = best
