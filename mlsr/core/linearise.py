"""Programs and rows as the kernels take them, and the quadratic approximation of a sum of squares."""

from typing import NamedTuple

import numpy as np

from mlsr.core.evaluator import BLOCK, WIDTH, backward, forward
from mlsr.core.jit import helper, kernel, scalar, summing, vector


class Programs(NamedTuple):
    """Programs laid end to end: number ``k`` is ``code[bounds[k]:bounds[k + 1]]``, with ``sizes[k]`` parameters."""

    code: np.ndarray
    constants: np.ndarray
    bounds: np.ndarray
    sizes: np.ndarray


class Rows(NamedTuple):
    """Rows sorted by group: group ``g`` is ``offsets[g]:offsets[g + 1]`` of ``x (d, n)``, ``y`` and the weights."""

    x: np.ndarray
    y: np.ndarray
    root_weights: np.ndarray
    offsets: np.ndarray


class Machine(NamedTuple):
    """One program with its scratch; ``loaded`` tells which rows the slots without parameters hold."""

    code: np.ndarray
    constants: np.ndarray
    values: np.ndarray
    adjoints: np.ndarray
    loaded: np.ndarray


def scratch(code: np.ndarray, constants: np.ndarray, n_slots: int) -> Machine:
    """Allocate a machine that can run programs of up to ``n_slots``."""
    values, adjoints = np.ones((2, n_slots + 2, WIDTH))
    return Machine(code, constants, values, adjoints, np.zeros(2, np.int64))


@kernel
def load(programs: Programs, number: int, scratch: Machine) -> Machine:
    """Put one of the programs in a machine."""
    low, high = programs.bounds[number], programs.bounds[number + 1]
    scratch.loaded[0] = -1
    code, constants = programs.code[low:high], programs.constants[low:high]
    return Machine(code, constants, scratch.values, scratch.adjoints, scratch.loaded)


@summing
def _cross_products(adjoints: np.ndarray, residual_slot: int, count: int, out: np.ndarray) -> None:
    vector()
    p = len(out) - 1
    for j in range(p + 1):
        first = adjoints[j if j < p else residual_slot]
        for k in range(j, p + 1):
            total, second = 0.0, adjoints[k if k < p else residual_slot]
            for i in range(count):
                total += first[i] * second[i]
            out[j, k] += total


@helper
def fill(row: np.ndarray, count: int, value: float) -> None:
    """Set the first entries of a row."""
    vector()
    for i in range(count):
        row[i] = value


@helper
def run_block(machine: Machine, x: np.ndarray, begin: int, count: int) -> None:
    """Evaluate a block of rows whose parameters are in place."""
    fresh = machine.loaded[0] != begin or machine.loaded[1] != count
    machine.loaded[0], machine.loaded[1] = begin, count
    forward(machine.code, machine.constants, x, begin, count, fresh, machine.values)


@helper
def _weigh(
    count: int, eta: np.ndarray, y: np.ndarray, weight: np.ndarray, root: np.ndarray, residual: np.ndarray
) -> None:
    vector()
    for i in range(count):
        root[i] = weight[i]
    for i in range(count):
        residual[i] = weight[i] * (y[i] - eta[i])


@helper
def linearise(machine: Machine, rows: Rows, group: int, theta: np.ndarray, out: np.ndarray) -> None:
    """Expand a group's weighted sum of squares about its parameters ``theta (p,)``.

    The upper triangle of ``out (p + 1, p + 1)`` gets ``[[J'WJ, J'Wr], [., r'Wr]]``.
    """
    scalar()
    values, adjoints, end = machine.values, machine.adjoints, rows.offsets[group + 1]
    p, result = len(theta), len(machine.code) - 1
    for j in range(p + 1):
        for k in range(j, p + 1):
            out[j, k] = 0.0
    for begin in range(rows.offsets[group], end, BLOCK):
        count = min(BLOCK, end - begin)
        for k in range(p):
            fill(values[k], (count + 7) & ~7, theta[k])
        run_block(machine, rows.x, begin, count)
        _weigh(count, values[result], rows.y[begin:], rows.root_weights[begin:], adjoints[result], adjoints[result + 1])
        backward(machine.code, count, values, adjoints)
        _cross_products(adjoints, result + 1, count, out)
