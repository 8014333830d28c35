"""The one evaluator: an opcode interpreter over blocks of rows, with exact derivatives by reverse accumulation.

A program is ``code (n_slots, 4)`` and ``constants (n_slots,)``. Slot ``s`` holds the value of
``code[s] = (opcode, left slot, right slot, active)``; an active slot is one that derivatives flow through.
The first ``p`` slots are the parameters, and the last is the result. A power's slot comes straight after
a ``LOG_ABS`` of its base, which is thus computed once if the base has no parameter.

Infinities pass through the arithmetic, so ``1 / (1 + exp(-b * log(x)))`` needs no help at ``x = 0``. Where they
leave ``0 / 0`` or the like, and a column is zero, the row takes its limit from above. A program asks for that
with a 1 as the right slot of all its columns.
"""

import math

import numpy as np

from mlsr.core.elementary import exp, log
from mlsr.core.jit import helper, kernel, scalar, vector

PARAMETER, COLUMN, CONSTANT, ADD, SUB, MUL, DIV, POW, SPOW, NEG, EXP, LOG, SQRT, SIN, COS, LOG_ABS = range(16)
TANH, ARCTAN, ABS, MIN, MAX = range(16, 21)
BLOCK = 256
WIDTH = BLOCK + 8  # keeps the slots from sharing cache sets, and gives limits room to work in
_APPROACH = 10.0 ** np.array([-96, -72, -54, -40, -32, -26, -22, -20, *range(-19, 5)])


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
def _near_zero(code: np.ndarray, row: int, rung: int, closing: bool, values: np.ndarray) -> None:
    """Put a row's leaves in the first 8 lanes, with its zero columns moved to successive rungs of ``_APPROACH``.

    When ``closing``, they rise tenfold from one rung, and unevenly, so that a limit that depends on the path shows.
    """
    scalar()
    n_zeros = 0
    for slot in range(len(code)):
        if code[slot, 0] <= COLUMN:
            moved = code[slot, 0] == COLUMN and values[slot, row] == 0
            for lane in range(8):
                near = (
                    _APPROACH[rung] * (1.0, 10.0 * (1 + n_zeros), 100.0)[min(lane, 2)]
                    if closing
                    else _APPROACH[rung + lane]
                )
                values[slot, lane] = near if moved else values[slot, row]
            n_zeros += moved


@helper
def _is_accurate(code: np.ndarray, lane: int, values: np.ndarray) -> bool:
    """Tell whether no slot has come near overflow or underflow, or lost half of its digits to cancellation."""
    scalar()
    for slot in range(len(code)):
        op, size = code[slot, 0], abs(values[slot, lane])
        if op > CONSTANT:
            operand = abs(values[code[slot, 1], lane])
            vanished = size < 1e-100 and (size > 0 or op == EXP or (POW <= op <= SPOW and operand > 0))
            if vanished or not size < 1e100 or (op <= SUB and size < 1e-8 * operand):
                return False
    return True


@helper
def _copy_lanes(n_slots: int, source: int, target: int, values: np.ndarray) -> None:
    scalar()
    for slot in range(n_slots):
        for lane in range(8):
            values[slot, target + lane] = values[slot, source + lane]


@helper
def _next_attempt(
    code: np.ndarray, count: int, row: int, rung: int, closing: bool, values: np.ndarray
) -> tuple[int, int, bool]:
    """Judge the last attempt at a limit, and set up the next; its row is ``count`` if none is left.

    An undefined row's zero columns move to the least rung that can be computed accurately, and stay there if a closing
    attempt shows that the result has settled. Meanwhile the rows of the first 8 lanes are kept beyond ``BLOCK``.
    """
    vector()
    result, place = values[len(code) - 1], row if row >= 8 else BLOCK + row
    if row < 0:
        undefined = False
        for i in range(count):
            undefined |= result[i] != result[i]
        if not undefined:
            return count, 0, False
        _copy_lanes(len(code), 0, BLOCK, values)
    elif not closing:
        lane = 0
        while lane < 8 and not _is_accurate(code, lane, values):
            lane += 1
        if rung + lane < len(_APPROACH):
            _near_zero(code, place, rung + lane, lane < 8, values)
            return row, rung + lane, lane < 8
    elif abs(result[0] - result[1]) <= max(0.99 * abs(result[1] - result[2]), 1e-7 * abs(result[0])):
        for slot in range(len(code)):
            values[slot, place] = values[slot, 0]
    for later in range(row + 1, count):
        place = later if later >= 8 else BLOCK + later
        for slot in range(len(code) if result[place] != result[place] else 0):
            if code[slot, 0] == COLUMN and values[slot, place] == 0:
                _near_zero(code, place, 0, False, values)
                return later, 0, False
    _copy_lanes(len(code), BLOCK, 0, values)
    return count, 0, False


@helper
def forward(
    code: np.ndarray, constants: np.ndarray, x: np.ndarray, begin: int, count: int, fresh: bool, values: np.ndarray
) -> None:
    """Fill ``values (n_slots, WIDTH)`` for ``count`` rows of ``x (d, n)``, given the parameters' slots.

    Unless ``fresh``, the inactive slots are taken to hold these rows already. After the pass over the rows, each
    further pass is one attempt at one row's limit.
    """
    vector()
    width, limits, row, rung, closing = count, False, -1, 0, False
    while row < count:
        lanes = (width + 7) & ~7
        for slot in range(len(code)):
            op, out = code[slot, 0], values[slot]
            if op == COLUMN and row < 0 and (fresh or code[slot, 2] or code[slot, 3]):
                column, limits = x[code[slot, 1], begin:], code[slot, 2] != 0
                for i in range(count if limits else 0):
                    fresh |= out[i] != column[i]  # an earlier limit moved it
                for i in range(count):
                    out[i] = column[i]
            if op <= COLUMN or not (fresh or code[slot, 3]):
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
                for i in range(width):
                    out[i] = apply(op, u[i], v[i])
        if not limits:
            return
        row, rung, closing = _next_attempt(code, count, row, rung, closing, values)
        width, fresh = 8, True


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
