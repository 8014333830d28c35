"""Each group's loss and its quadratic approximation, which every optimiser here works from."""

import math
from typing import NamedTuple

import numpy as np

from mlsr.core.elementary import exp, log
from mlsr.core.evaluator import BLOCK, WIDTH, backward, forward
from mlsr.core.jit import helper, summing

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
    values, adjoints = np.ones((2, n_slots + 1, WIDTH))
    return Machine(code, constants, values, adjoints, np.zeros(2, np.int64), np.zeros(n_rows))


@summing
def _cross_products(adjoints: np.ndarray, residual_slot: int, low: int, high: int, out: np.ndarray) -> None:
    p = len(out) - 1
    for j in range(p):
        first = adjoints[j, low:]
        for k in range(j, p + 1):
            second = adjoints[k if k < p else residual_slot, low:]
            total = 0.0
            for i in range(high - low):
                total += first[i] * second[i]
            out[j, k] += total


@summing
def _total(row: np.ndarray, count: int) -> float:
    total = 0.0
    for i in range(count):
        total += row[i]
    return total


@helper
def linearise(
    machine: Machine, rows: Rows, first: int, last: int, theta: np.ndarray, family: int, size: float, out: np.ndarray
) -> None:
    """Expand the loss of groups ``first:last`` about their parameters ``theta (last - first, p)``.

    The upper triangle of ``out (last - first, p + 1, p + 1)`` gets ``[[J'WJ, J'Wr], [., loss]]``, with the working
    weights ``W`` and residuals ``r`` of the family, so that a step ``d`` gives about ``loss - 2 d'J'Wr + d'J'WJd``.
    The loss is -2 log-likelihood less its constants. ``machine.fitted`` gets the equation's values.
    """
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
                segment, value = values[k, low:], theta[tail - first, k]
                for i in range((high - low + 7) & ~7):
                    segment[i] = value
            tail += 1
        fresh = machine.loaded[0] != begin or machine.loaded[1] != count
        machine.loaded[0], machine.loaded[1] = begin, count
        forward(code, machine.constants, rows.x, begin, count, fresh, values)

        eta, y, weight, fitted = values[root], rows.y[begin:], rows.root_weights[begin:], machine.fitted[begin:]
        seed, loss, residual = adjoints[root], values[root + 1], adjoints[root + 1]
        for i in range(count):
            fitted[i] = eta[i]
        if family == GAUSSIAN:
            for i in range(count):
                seed[i] = weight[i]
            backward(code, count, values, adjoints)
            for i in range(count):
                error = weight[i] * (y[i] - eta[i])
                residual[i], loss[i] = error, error * error
        else:
            # With t = 1 / size, or 1 for the binomial, the three families share one form; Poisson is t -> 0.
            t = 1.0 if family == BINOMIAL else (1 / size if family == NEGATIVE_BINOMIAL else 0.0)
            ceiling = 36.0 if family == BINOMIAL else np.inf  # beyond it a probability is 1, and exp would overflow
            for i in range(count):
                rate = exp(ceiling if eta[i] > ceiling else eta[i])
                spread = 1 + t * rate
                information = rate / (spread * spread if family == BINOMIAL else spread)
                seed[i] = weight[i] * math.sqrt(max(information, 1e-30))
            backward(code, count, values, adjoints)
            for i in range(count):
                rate = exp(ceiling if eta[i] > ceiling else eta[i])
                spread, prior = 1 + t * rate, weight[i] * weight[i]
                trials = 1.0 if family == BINOMIAL else y[i] + size
                score = y[i] - rate / spread if family == BINOMIAL else (y[i] - rate) / spread
                residual[i] = prior * score / seed[i]
                cumulant = eta[i] if eta[i] > ceiling else (rate if family == POISSON else trials * log(spread))
                loss[i] = 2 * prior * (cumulant - y[i] * eta[i])
        for g in range(head, tail):
            low, high = max(offsets[g] - begin, 0), min(offsets[g + 1] - begin, count)
            _cross_products(adjoints, root + 1, low, high, out[g - first])
            out[g - first, p, p] += _total(loss[low:], high - low)
