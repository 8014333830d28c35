"""Least squares in each group: many cheap starts, then Levenberg-Marquardt with the linear parameters solved."""

from typing import NamedTuple

import numpy as np

from mlsr.core.algebra import copy, solve
from mlsr.core.evaluator import ADD, SPOW, SUB
from mlsr.core.jit import helper, kernel, scalar
from mlsr.core.linearise import Machine, Programs, Rows, linearise, load
from mlsr.core.starts import draw_start

_RUGGED = 6


class Effort(NamedTuple):
    """Starts drawn for each nonlinear parameter, how many of the best are descended from, and how far."""

    trials: int
    descents: int
    iterations: int
    tolerance: float


class _Work(NamedTuple):
    """Scratch: three points with their expansions, the best starts with their losses, and that of ``draw_start``."""

    points: np.ndarray
    crosses: np.ndarray
    kept: np.ndarray
    losses: np.ndarray
    value: np.ndarray
    handles: np.ndarray


@helper
def _step(
    code: np.ndarray, cross: np.ndarray, damping: float, system: np.ndarray, start: np.ndarray, end: np.ndarray
) -> float:
    """Take a Marquardt step from ``start`` to ``end``; return its predicted gain.

    Linear parameters, which have 1 in ``code[:, 2]``, are never damped. Infinite damping moves them alone.
    """
    scalar()
    p = len(start)
    copy(cross, system)
    for k in range(p):
        if not code[k, 2]:
            system[k, k] = 0.0 if damping == np.inf else system[k, k] * (1 + damping)
    gain = solve(system, end)
    for k in range(p):
        end[k] += start[k]
    return gain


@helper
def descend(
    machine: Machine,
    rows: Rows,
    group: int,
    effort: Effort,
    points: np.ndarray,
    crosses: np.ndarray,
) -> float:
    """Improve ``points[0]`` and return its sum of squares. The other rows, and ``crosses``, are scratch."""
    scalar()
    code, p, tolerance = machine.code, points.shape[1], effort.tolerance
    copy(points[0], points[1])
    best, damping = np.inf, 1e-3
    for iteration in range(effort.iterations + 1):
        if iteration:
            gain = _step(code, crosses[0], damping, crosses[2], points[0], points[1])
            if not gain > tolerance * best * (0.1 if damping < 1 else 1e-3):
                break
        loss = np.inf
        for again in range(2):
            linearise(machine, rows, group, points[1], crosses[1])
            loss = crosses[1, p, p]
            if again or not loss < np.inf:
                break
            gain = _step(code, crosses[1], np.inf, crosses[2], points[1], points[2])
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


@helper
def solve_linear(machine: Machine, rows: Rows, group: int, points: np.ndarray, crosses: np.ndarray) -> float:
    """Put ``points[0]``, with its linear parameters solved, in ``points[1]``; return its sum of squares."""
    scalar()
    code, p = machine.code, points.shape[1]
    for k in range(p):
        if code[k, 2]:  # from zero, the loss and its gain cannot cancel to noise
            points[0, k] = 0.0
    linearise(machine, rows, group, points[0], crosses[0])
    return crosses[0, p, p] - _step(code, crosses[0], np.inf, crosses[2], points[0], points[1])


@helper
def _ruggedness(code: np.ndarray) -> int:
    """Return the factor on the effort. A pole that a parameter moves leaves an optimum between each two rows."""
    for slot in range(len(code)):
        base = code[slot, 1]
        if code[slot, 0] == SPOW and code[base, 3] and ADD <= code[base, 0] <= SUB:
            return _RUGGED
    return 1


@helper
def _keep(start: np.ndarray, loss: float, n_kept: int, kept: np.ndarray, losses: np.ndarray) -> int:
    """Insert a start among the best distinct ones, which stay sorted; return their count."""
    place = 0
    while place < n_kept and losses[place] < loss * (1 - 1e-9):
        place += 1
    if place == len(kept) or (place < n_kept and losses[place] <= loss * (1 + 1e-9)):
        return n_kept
    n_kept = min(n_kept + 1, len(kept))
    for other in range(n_kept - 1, place, -1):
        losses[other] = losses[other - 1]
        copy(kept[other - 1], kept[other])
    losses[place] = loss
    copy(start, kept[place])
    return n_kept


@helper
def _fit_group(
    machine: Machine, rows: Rows, group: int, effort: Effort, table: np.ndarray, work: _Work, theta: np.ndarray
) -> float:
    """Fit one program to one group, from and into ``theta[group, :p]``; return the least sum of squares."""
    scalar()
    code, points, kept, crosses = machine.code, work.points, work.kept, work.crosses
    p, ruggedness = points.shape[1], _ruggedness(machine.code)
    given, nonlinear, complete = theta[group, :p], 0, True
    for k in range(p):
        nonlinear += 1 - code[k, 2]
        complete &= given[k] == given[k]
    n_trials = min(effort.trials * nonlinear * ruggedness + 1, table.shape[1])
    n_kept = redrawn = 0
    for trial in range(n_trials):
        # Every other start varies one parameter of the best known, which finds narrow optima far sooner.
        vary = nonlinear > 1 and trial % 2 == 0 and trial > 0 and (complete or (2 * trial > n_trials and n_kept > 0))
        for k in range(p):
            if vary:
                points[0, k] = given[k] if complete else kept[0, k]
            elif trial == 1 and group > 0:
                points[0, k] = theta[group - 1, k]
            else:
                points[0, k] = given[k] if trial == 0 or (trial % 3 == 0 and not complete) else np.nan
        if vary:
            redrawn = (redrawn + 1) % p
            while code[redrawn, 2]:
                redrawn = (redrawn + 1) % p
            points[0, redrawn] *= 0.85 + 0.3 * table[0, trial, 1] if ruggedness > 1 and trial % 8 < 4 else np.nan
        if nonlinear:
            draw_start(machine, rows, group, table, trial, work.value, work.handles, points[0])
        loss = solve_linear(machine, rows, group, points, crosses)
        if abs(loss) < np.inf:
            n_kept = _keep(points[1], max(loss, 0.0), n_kept, kept, work.losses)
    best = np.inf
    for place in range(n_kept):
        copy(kept[place], points[0])
        loss = descend(machine, rows, group, effort, points, crosses) if p else work.losses[place]
        if loss < best:
            best = loss
            copy(points[0], given)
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
    scalar()
    value, handles = np.empty(len(scratch.values)), np.empty((len(scratch.values), 3), np.int64)
    kept_losses = np.empty(effort.descents * _RUGGED)
    for number in range(len(programs.sizes)):
        machine, p = load(programs, number, scratch), programs.sizes[number]
        kept = np.empty((effort.descents * _ruggedness(machine.code), p))
        work = _Work(np.empty((3, p)), np.empty((3, p + 1, p + 1)), kept, kept_losses, value, handles)
        for group in range(len(rows.offsets) - 1):
            losses[number, group] = _fit_group(machine, rows, group, effort, table, work, theta[number])


@kernel
def descend_each(
    programs: Programs,
    rows: Rows,
    effort: Effort,
    table: np.ndarray,
    trials: np.ndarray,
    scratch: Machine,
    theta: np.ndarray,
    losses: np.ndarray,
) -> None:
    """Descend from each start of one program, on the first group's rows.

    ``theta (n, p)`` brings the starts and takes where they lead, and ``losses (n,)`` the sums of squares. A start's
    NaNs are drawn as its entry of ``trials (n,)`` in ``table``. With no iterations, only the linear parameters move.
    """
    scalar()
    machine, p = load(programs, 0, scratch), theta.shape[1]
    value, handles = np.empty(len(machine.code)), np.empty((len(machine.code), 3), np.int64)
    points, crosses = np.empty((3, p)), np.empty((3, p + 1, p + 1))
    for number in range(len(theta)):
        copy(theta[number], points[0])
        draw_start(machine, rows, 0, table, trials[number], value, handles, points[0])
        loss = solve_linear(machine, rows, 0, points, crosses)
        copy(points[1], points[0])
        if effort.iterations and p and abs(loss) < np.inf:
            loss = descend(machine, rows, 0, effort, points, crosses)
        copy(points[0], theta[number])
        losses[number] = max(loss, 0.0) if abs(loss) < np.inf else np.inf
