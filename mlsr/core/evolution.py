"""Evolution of genomes under least squares in a few groups, keeping the best few of each size."""

import math
from typing import NamedTuple

import numpy as np

from mlsr.core.algebra import copy
from mlsr.core.evaluator import COS, SIN
from mlsr.core.genome import KIND, MOST_NODES, MOST_SLOTS, UNUSED, Genome, Opcodes, fingerprint, tidy, translate, walk
from mlsr.core.jit import helper, kernel, scalar
from mlsr.core.least_squares import Effort, descend, solve_linear
from mlsr.core.linearise import Machine, Rows
from mlsr.core.mutation import Source, draw, mutate
from mlsr.core.starts import draw_start

_RIVALS, _STARTS = 4, 3
_DESCENT = Effort(trials=0, descents=1, iterations=12, tolerance=1e-3)
_SAME = 2e-3  # in the logarithm of an error: two spellings of one family


class Archive(NamedTuple):
    """For each size, a few genomes' ``nodes`` and ``values``, and the logarithms of their ``errors``.

    Those are the mean over the groups and then the first group's; infinite for an empty place. ``tried`` marks the
    fingerprints of all genomes fitted so far.
    """

    nodes: np.ndarray
    values: np.ndarray
    errors: np.ndarray
    tried: np.ndarray


class _Work(NamedTuple):
    rows: Rows
    table: np.ndarray
    value: np.ndarray
    handles: np.ndarray
    best: np.ndarray


@helper
def _choose(source: Source, archive: Archive, genome: Genome) -> None:
    """Copy the winner of a tournament, in which size has a random price."""
    scalar()
    n_sizes, n_places = len(archive.errors), archive.errors.shape[1]
    price, best, size, place, entered = draw(source, 100) / 100, np.inf, 0, 0, 0
    for _ in range(n_sizes * n_places):
        rival, seat = draw(source, n_sizes), draw(source, n_places)
        merit = archive.errors[rival, seat, 0] + price * rival
        entered += merit < np.inf
        if merit < best:
            best, size, place = merit, rival, seat
        if entered == _RIVALS:
            break
    copy(archive.nodes[size, place], genome.nodes)
    copy(archive.values[size, place], genome.values)


@helper
def _fit_group(
    source: Source,
    machine: Machine,
    values: np.ndarray,
    owners: np.ndarray,
    group: int,
    work: _Work,
    points: np.ndarray,
    crosses: np.ndarray,
) -> float:
    """Descend from the best of a few starts, which keep the known values or borrow the first group's."""
    scalar()
    p, least, unknown = points.shape[1], np.inf, False
    for k in range(p):
        unknown |= values[owners[k], 0] != values[owners[k], 0] and not machine.code[k, 2]
    waves = False  # in which another group's frequency is no guide
    for slot in range(len(machine.code)):
        waves |= machine.code[slot, 0] == SIN or machine.code[slot, 0] == COS
    for trial in range(2 + _STARTS * waves if group else (_STARTS * (1 + waves) if unknown else 1)):
        for k in range(p):
            own = values[owners[k], group]
            points[0, k] = values[owners[k], 0] if group and (trial or own != own) else own
            points[0, k] = np.nan if group and trial > 1 else points[0, k]
        if not group or trial > 1:
            row = draw(source, work.table.shape[1])
            draw_start(machine, work.rows, group, work.table, row, work.value, work.handles, points[0])
        loss = solve_linear(machine, work.rows, group, points, crosses)
        if -np.inf < loss < least:
            least = loss
            copy(points[1], work.best[:p])
    if least == np.inf:
        return np.inf
    copy(work.best[:p], points[0])
    least = descend(machine, work.rows, group, _DESCENT, points, crosses)
    for k in range(p):
        values[owners[k], group] = points[0, k]
    return least


@helper
def _admit(archive: Archive, size: int, genome: Genome, error: float, first_error: float) -> None:
    """Replace the worst of a size, unless a genome that is no larger has the same error."""
    scalar()
    errors, worst = archive.errors, 0
    for place in range(errors.shape[1]):
        worst = place if errors[size, place, 0] > errors[size, worst, 0] else worst
    if not error < errors[size, worst, 0]:
        return
    for other in range(len(errors)):
        for place in range(errors.shape[1]):
            if abs(errors[other, place, 0] - error) < _SAME:
                if other <= size:
                    return
                errors[other, place, 0] = errors[other, place, 1] = np.inf
    errors[size, worst, 0], errors[size, worst, 1] = error, first_error
    copy(genome.nodes, archive.nodes[size, worst])
    copy(genome.values, archive.values[size, worst])


@helper
def _bar(archive: Archive, size: int) -> float:
    """Return the first group's error beyond which a genome of that size is not worth fitting to the others."""
    scalar()
    bar = np.inf
    for smaller in range(size + 1):
        worst = -np.inf
        for place in range(archive.errors.shape[1]):
            worst = max(worst, archive.errors[smaller, place, 1])
        bar = min(bar, worst)
    return bar


@kernel
def evolve(
    rows: Rows,
    least_variance: float,
    most_parameters: int,
    n_fits: int,
    table: np.ndarray,
    scratch: Machine,
    source: Source,
    archive: Archive,
) -> None:
    """Fit ``n_fits`` mutants of the archive's genomes to each group's rows, and keep the best.

    A genome's size is its nodes and twice its parameters. Its error is the groups' mean log of the mean squared
    residual, which is at least ``least_variance``. ``table`` holds the draws of ``draw_start``.
    """
    scalar()
    donor, n_groups, most = source.donor, len(rows.offsets) - 1, most_parameters
    child = Genome(np.empty_like(donor.nodes), np.empty_like(donor.values), np.empty_like(donor.order))
    slots, owners = np.empty(MOST_NODES, np.int64), np.empty(MOST_NODES, np.int64)
    out = Opcodes(scratch.code, scratch.constants, np.zeros(1, np.int64), slots, owners)
    work = _Work(rows, table, np.empty(MOST_SLOTS), np.empty((MOST_SLOTS, 3), np.int64), np.empty(most))
    all_points, all_crosses, fitted = np.empty(3 * most), np.empty(3 * (most + 1) ** 2), 0
    for _ in range(20 * n_fits):
        _choose(source, archive, child)
        _choose(source, archive, donor)
        mutate(source, child)
        while draw(source, 3) == 0 and child.nodes[MOST_NODES, KIND] == UNUSED:
            walk(child)
            mutate(source, child)
        count = tidy(child)
        if not count:
            continue
        key = int(fingerprint(child, count, work.value) * len(archive.tried))
        if archive.tried[key]:
            continue
        p = translate(child, count, out)
        size, length = count + 2 * p, out.length[0]
        if p > most or size >= len(archive.errors):
            continue
        archive.tried[key] = True
        scratch.loaded[0] = -1
        machine = Machine(out.code[:length], out.constants[:length], scratch.values, scratch.adjoints, scratch.loaded)
        points, crosses = all_points[: 3 * p].reshape(3, p), all_crosses[: 3 * (p + 1) ** 2].reshape(3, p + 1, p + 1)
        error = first_error = 0.0
        for group in range(n_groups):
            n = rows.offsets[group + 1] - rows.offsets[group]
            loss = _fit_group(source, machine, child.values, owners, group, work, points, crosses)
            error += math.log(max(loss / n, least_variance)) * n / rows.offsets[-1]
            if group == 0:
                first_error = math.log(max(loss / n, least_variance))
                error = error if first_error < _bar(archive, size) + math.log(2) else np.inf
            if not error < np.inf:
                break
        _admit(archive, size, child, error, first_error)
        fitted += 1
        if fitted == n_fits:
            return
