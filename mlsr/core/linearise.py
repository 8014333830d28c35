"""Each group's loss and its quadratic approximation, which every optimiser here works from."""

import math
from typing import NamedTuple

import numpy as np

from mlsr.core.elementary import exp, log
from mlsr.core.evaluator import BLOCK, WIDTH, backward, forward
from mlsr.core.jit import helper, kernel, scalar, summing, vector

GAUSSIAN, POISSON, NEGATIVE_BINOMIAL, BINOMIAL = range(4)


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
    fitted: np.ndarray


def scratch(code: np.ndarray, constants: np.ndarray, n_slots: int, n_rows: int) -> Machine:
    """Allocate a machine that can run programs of up to ``n_slots`` on ``n_rows``."""
    values, adjoints = np.ones((2, n_slots + 2, WIDTH))
    return Machine(code, constants, values, adjoints, np.zeros(2, np.int64), np.zeros(n_rows))


@kernel
def load(programs: Programs, number: int, scratch: Machine) -> Machine:
    """Put one of the programs in a machine."""
    low, high = programs.bounds[number], programs.bounds[number + 1]
    scratch.loaded[0] = -1
    code, constants = programs.code[low:high], programs.constants[low:high]
    return Machine(code, constants, scratch.values, scratch.adjoints, scratch.loaded, scratch.fitted)


@summing
def _cross_products(
    adjoints: np.ndarray, residual_slot: int, losses: np.ndarray, low: int, high: int, out: np.ndarray
) -> None:
    vector()
    p = len(out) - 1
    for j in range(p):
        first = adjoints[j, low:]
        for k in range(j, p + 1):
            second = adjoints[k if k < p else residual_slot, low:]
            total = 0.0
            for i in range(high - low):
                total += first[i] * second[i]
            out[j, k] += total
    total, own = 0.0, losses[low:]
    for i in range(high - low):
        total += own[i]
    out[p, p] += total


@helper
def _fill(row: np.ndarray, count: int, value: float) -> None:
    vector()
    for i in range(count):
        row[i] = value


@helper
def _gaussian(
    count: int,
    eta: np.ndarray,
    y: np.ndarray,
    weight: np.ndarray,
    fitted: np.ndarray,
    root: np.ndarray,
    residual: np.ndarray,
    loss: np.ndarray,
) -> None:
    """From the equation's values and the root weights, fill in each row's ``sqrt(W)``, ``sqrt(W) r`` and loss."""
    vector()
    for i in range(count):
        fitted[i], root[i] = eta[i], weight[i]
    for i in range(count):
        error = weight[i] * (y[i] - eta[i])
        residual[i], loss[i] = error, error * error


@helper
def _counts(
    family: int,
    size: float,
    count: int,
    eta: np.ndarray,
    y: np.ndarray,
    weight: np.ndarray,
    root: np.ndarray,
    residual: np.ndarray,
    loss: np.ndarray,
) -> None:
    """Do as ``_gaussian``. With ``t = 1 / size``, or 1 for the binomial, the families share a form; Poisson has 0."""
    vector()
    binomial = family == BINOMIAL
    t = 1.0 if binomial else (1 / size if family == NEGATIVE_BINOMIAL else 0.0)
    ceiling = 36.0 if binomial else np.inf  # beyond it a probability is 1, and exp would overflow
    for i in range(count):
        rate = exp(ceiling if eta[i] > ceiling else eta[i])
        spread, prior = 1 + t * rate, weight[i] * weight[i]
        own = weight[i] * math.sqrt(max(rate / (spread * spread if binomial else spread), 1e-30))
        score = y[i] - rate / spread if binomial else (y[i] - rate) / spread
        cumulant = rate if family == POISSON else (1.0 if binomial else y[i] + size) * log(spread)
        cumulant = eta[i] if eta[i] > ceiling else cumulant
        root[i], residual[i], loss[i] = own, prior * score / own, 2 * prior * (cumulant - y[i] * eta[i])


@helper
def linearise(
    machine: Machine, rows: Rows, first: int, last: int, theta: np.ndarray, family: int, size: float, out: np.ndarray
) -> None:
    """Expand the loss of groups ``first:last`` about their parameters ``theta (last - first, p)``.

    The upper triangle of ``out (last - first, p + 1, p + 1)`` gets ``[[J'WJ, J'Wr], [., loss]]``, with the working
    weights ``W`` and residuals ``r`` of the family, so that a step ``d`` gives about ``loss - 2 d'J'Wr + d'J'WJd``.
    The loss is -2 log-likelihood less its constants. ``machine.fitted`` gets a Gaussian model's means.
    """
    scalar()
    code, values, adjoints, offsets = machine.code, machine.values, machine.adjoints, rows.offsets
    p, root = theta.shape[1], len(code) - 1
    for g in range(last - first):
        for j in range(p + 1):
            for k in range(j, p + 1):
                out[g, j, k] = 0.0
    head = first
    for begin in range(offsets[first], offsets[last], BLOCK):
        count = min(BLOCK, offsets[last] - begin)
        while offsets[head + 1] <= begin:
            head += 1
        tail = head
        while tail < last and offsets[tail] < begin + count:
            low, high = max(offsets[tail] - begin, 0), min(offsets[tail + 1] - begin, count)
            for k in range(p):
                _fill(values[k, low:], (high - low + 7) & ~7, theta[tail - first, k])
            tail += 1
        fresh = machine.loaded[0] != begin or machine.loaded[1] != count
        machine.loaded[0], machine.loaded[1] = begin, count
        forward(code, machine.constants, rows.x, begin, count, fresh, values)

        eta, y, weight = values[root], rows.y[begin:], rows.root_weights[begin:]
        seed, loss, residual = adjoints[root], values[root + 1], adjoints[root + 1]
        if family == GAUSSIAN:
            _gaussian(count, eta, y, weight, machine.fitted[begin:], seed, residual, loss)
        else:
            _counts(family, size, count, eta, y, weight, seed, residual, loss)
        backward(code, count, values, adjoints)
        for g in range(head, tail):
            low, high = max(offsets[g] - begin, 0), min(offsets[g + 1] - begin, count)
            _cross_products(adjoints, root + 1, loss, low, high, out[g - first])
