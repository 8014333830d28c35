"""The one evaluator: an opcode interpreter over blocks of rows, with exact derivatives by reverse accumulation.

A program is ``code (n_slots, 4)`` and ``constants (n_slots,)``. Slot ``s`` holds the value of
``code[s] = (opcode, left slot, right slot, active)``; an active slot is one that derivatives flow through.
The first ``p`` slots are the parameters, and the last is the result. A power's slot comes straight after
a ``LOG_ABS`` of its base, which is thus computed once if the base has no parameter.
"""

import math

import numpy as np

from mlsr.core.elementary import exp, log
from mlsr.core.jit import helper, kernel, vector

PARAMETER, COLUMN, CONSTANT, ADD, SUB, MUL, DIV, POW, SPOW, NEG, EXP, LOG, SQRT, SIN, COS, LOG_ABS = range(16)
TANH, ARCTAN, ABS, MIN, MAX = range(16, 21)
BLOCK = 256
WIDTH = BLOCK + 8  # keeps the slots from sharing cache sets


@helper
def apply(op: int, u: float, v: float) -> float:
    """Compute one of the operators from ``SIN`` on, which are too rare to deserve a vectorised loop each."""
    if op <= COS:
        return math.sin(u) if op == SIN else math.cos(u)
    if op <= ARCTAN:
        return math.tanh(u) if op == TANH else math.atan(u)
    if op == ABS:
        return abs(u)
    return u if u != u or (u <= v if op == MIN else u >= v) else v


@helper
def _slope(op: int, u: float, out: float) -> float:
    """Return the derivative of ``out = apply(op, u, v)`` in ``u``. At a tie, ``MIN`` and ``MAX`` follow ``u``."""
    if op <= COS:
        return math.cos(u) if op == SIN else -math.sin(u)
    if op <= ARCTAN:
        return 1 - out * out if op == TANH else 1 / (1 + u * u)
    if op == ABS:
        return 1.0 if u > 0 else (-1.0 if u < 0 else 0.0)
    return 1.0 if out == u else 0.0


@helper
def forward(
    code: np.ndarray, constants: np.ndarray, x: np.ndarray, begin: int, count: int, fresh: bool, values: np.ndarray
) -> None:
    """Fill ``values (n_slots, WIDTH)`` for ``count`` rows of ``x (d, n)``, given the parameters' slots.

    Unless ``fresh``, the inactive slots are taken to hold these rows already.
    """
    vector()
    lanes = (count + 7) & ~7
    for slot in range(len(code)):
        op = code[slot, 0]
        if op == PARAMETER or not (fresh or code[slot, 3]):
            continue
        out = values[slot]
        if op == COLUMN:
            column = x[code[slot, 1], begin:]
            for i in range(count):
                out[i] = column[i]
            continue
        u, v = values[code[slot, 1]], values[code[slot, 2]]
        if op == MUL:
            for i in range(lanes):
                out[i] = u[i] * v[i]
        elif op == ADD or op == SUB:  # noqa: SIM109
            sign = 1.0 if op == ADD else -1.0
            for i in range(lanes):
                out[i] = u[i] + sign * v[i]
        elif op == DIV:
            for i in range(lanes):
                out[i] = u[i] / v[i]
        elif op == POW or op == SPOW:  # noqa: SIM109
            logs, signed = values[slot - 1], op == SPOW
            for i in range(lanes):
                magnitude = exp(v[i] * logs[i])
                half = 0.5 * v[i]
                parity = 1.0 if half == np.floor(half) else (-1.0 if v[i] == np.floor(v[i]) else np.nan)
                value = magnitude * (-1.0 if signed else parity) if u[i] < 0 else magnitude
                value = 1.0 if (u[i] == 0) & (v[i] == 0) else value
                out[i] = 0 * value if signed & (u[i] == 0) else value
        elif op == EXP:
            for i in range(lanes):
                out[i] = exp(u[i])
        elif op == LOG or op == LOG_ABS:  # noqa: SIM109
            for i in range(lanes):
                out[i] = log(u[i] if op == LOG else abs(u[i]))
        elif op == SQRT:
            for i in range(lanes):
                out[i] = math.sqrt(u[i])
        elif op == NEG:
            for i in range(lanes):
                out[i] = -u[i]
        elif op == CONSTANT:
            for i in range(lanes):
                out[i] = constants[slot]
        else:
            for i in range(count):
                out[i] = apply(op, u[i], v[i])


@helper
def _add_product(target: np.ndarray, sign: float, first: np.ndarray, second: np.ndarray, lanes: int) -> None:
    # 0 * inf arises at points such as x = 0 in x**a, where the derivative's limit is 0.
    for i in range(lanes):
        term = sign * first[i] * second[i]
        target[i] += term if abs(term) < np.inf else 0.0


@helper
def backward(code: np.ndarray, count: int, values: np.ndarray, adjoints: np.ndarray) -> None:
    """Fill ``adjoints (n_slots + 2, WIDTH)``: the result's derivative in each active slot, times the result's row.

    The caller sets the result's row. The very last row is scratch.
    """
    vector()
    lanes, last = (count + 7) & ~7, len(code) - 1
    for slot in range(last):
        if code[slot, 3]:
            row = adjoints[slot]
            for i in range(lanes):
                row[i] = 0.0
    scratch = adjoints[last + 2]
    for slot in range(last, -1, -1):
        op, left, right = code[slot, 0], code[slot, 1], code[slot, 2]
        if op <= CONSTANT or op == LOG_ABS or not code[slot, 3]:
            continue
        own, out, u, v = adjoints[slot], values[slot], values[left], values[right]
        to_left, to_right = adjoints[left], adjoints[right]
        if op == MUL:
            if code[left, 3]:
                _add_product(to_left, 1.0, own, v, lanes)
            if code[right, 3]:
                _add_product(to_right, 1.0, own, u, lanes)
        elif op <= SUB or op == NEG:
            if code[left, 3]:
                sign = -1.0 if op == NEG else 1.0
                for i in range(lanes):
                    to_left[i] += sign * own[i]
            if op != NEG and code[right, 3]:
                sign = -1.0 if op == SUB else 1.0
                for i in range(lanes):
                    to_right[i] += sign * own[i]
        elif op == EXP:
            _add_product(to_left, 1.0, own, out, lanes)
        elif op == POW or op == SPOW:  # noqa: SIM109
            if code[left, 3]:
                for i in range(lanes):
                    scratch[i] = v[i] * out[i] / u[i]
                _add_product(to_left, 1.0, own, scratch, lanes)
            if code[right, 3]:
                for i in range(lanes):
                    scratch[i] = own[i] * out[i]
                _add_product(to_right, 1.0, scratch, values[slot - 1], lanes)
        else:
            if op >= SIN:
                for i in range(count):
                    scratch[i] = _slope(op, u[i], out[i])
            else:
                divisor = v if op == DIV else (u if op == LOG else out)
                numerator = 0.5 if op == SQRT else 1.0
                for i in range(lanes):
                    scratch[i] = numerator / divisor[i]
            if code[left, 3]:
                _add_product(to_left, 1.0, own, scratch, lanes)
            if op == DIV and code[right, 3]:
                for i in range(lanes):
                    scratch[i] *= out[i]
                _add_product(to_right, -1.0, own, scratch, lanes)
            elif op >= MIN and code[right, 3]:
                for i in range(count):
                    to_right[i] += own[i] * (1 - scratch[i])


@kernel
def evaluate_rows(
    code: np.ndarray,
    constants: np.ndarray,
    x: np.ndarray,
    theta: np.ndarray,
    group: np.ndarray,
    slots: np.ndarray,
    derive: bool,
    values: np.ndarray,
    adjoints: np.ndarray,
    out: np.ndarray,
) -> None:
    """Evaluate at ``x (d, n)``, with row ``i``'s parameters in ``theta[group[i]]``.

    ``out (1 + len(slots), n)`` gets the result, then for each of ``slots`` its value or, with ``derive``,
    the result's derivative in it. ``values`` and ``adjoints`` are scratch.
    """
    last = len(code) - 1
    for begin in range(0, len(group), BLOCK):
        count = min(BLOCK, len(group) - begin)
        for k in range(theta.shape[1]):
            for i in range(count):
                values[k, i] = theta[group[begin + i], k]
        forward(code, constants, x, begin, count, True, values)
        if derive:
            for i in range(count):
                adjoints[last, i] = 1.0
            backward(code, count, values, adjoints)
        for row in range(len(out)):
            source = values[last] if row == 0 else (adjoints if derive else values)[slots[row - 1]]
            target = out[row, begin:]
            for i in range(count):
                target[i] = source[i]
