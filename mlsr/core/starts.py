"""Starting values on the scale of the data, whatever its units."""

import math

import numpy as np

from mlsr.core.evaluator import (
    ABS,
    ADD,
    COLUMN,
    CONSTANT,
    COS,
    DIV,
    EXP,
    LOG,
    LOG_ABS,
    MIN,
    MUL,
    NEG,
    PARAMETER,
    POW,
    SIN,
    SPOW,
    SQRT,
    SUB,
    apply,
)
from mlsr.core.jit import helper, scalar
from mlsr.core.linearise import Machine, Rows

_MASK_BITS = 62
_TURNS = 5  # a wave's angle is up to this much larger, since it may come round several times


def draw_table(seed: int, trials: int) -> np.ndarray:
    """Return the random numbers of ``trials`` starts: uniforms, signs, and factors near 1, each ``(trials, 64)``.

    All structures share them, so a result depends on neither the order of work nor the thread count.
    """
    uniform, side, spread, reach = np.random.default_rng(seed).random((trials, 4, 64)).transpose(1, 0, 2)
    sign = np.where(side < 0.55, 1.0, -1.0)
    sign[0], sign[1:2] = 1.0, -1.0
    width = np.array([1.8, 1.8, 1.2, 1.2, 0.3, 0.02])[(6 * reach).astype(int)]
    return np.stack([uniform, sign, np.exp(width * (2 * spread - 1))])


@helper
def _rescale(slot: int, ratio: float, value: np.ndarray, handles: np.ndarray, theta: np.ndarray) -> bool:
    """Multiply a slot's value by ``ratio`` through the parameters that scale it; tell whether it has any."""
    scalar()
    if not (handles[slot, 0] | handles[slot, 1]):
        return False
    if 0 < abs(ratio) < np.inf:
        for k in range(min(len(theta), _MASK_BITS)):
            power = (handles[slot, 0] >> k & 1) - (handles[slot, 1] >> k & 1)
            if power:
                change = ratio if power > 0 else 1 / ratio
                theta[k] = theta[k] + math.log(abs(change)) if handles[k, 2] else theta[k] * change
        value[slot] *= ratio
    return True


@helper
def _is_breakpoint(code: np.ndarray, slot: int) -> bool:
    """Tell whether the equation has a corner where this sum is zero, as ``max(b * (x - k), 0)`` has."""
    scalar()
    for later in range(slot + 1, len(code)):
        op = code[later, 0]
        if op > CONSTANT and (code[later, 1] == slot or code[later, 2] == slot):
            if op >= ABS:
                return bool(op == ABS or CONSTANT in (code[code[later, 1], 0], code[code[later, 2], 0]))
            if op == MUL or op == DIV or op == NEG:  # noqa: SIM109
                slot = later
    return False


@helper
def _meet(
    code: np.ndarray, x: np.ndarray, slot: int, row: int, value: np.ndarray, handles: np.ndarray, theta: np.ndarray
) -> None:
    """Make a slot's two sides equal, or a sum's opposite. A column is met near ``row``, so that corners fall apart."""
    scalar()
    sign = -1.0 if code[slot, 0] == ADD else 1.0
    for side in range(2):
        moved, other = code[slot, 2 - side], code[slot, 1 + side]
        target = 0.9 * x[code[other, 1], row] + 0.1 * value[other] if code[other, 0] == COLUMN else value[other]
        if _rescale(moved, sign * target / value[moved], value, handles, theta):
            return


@helper
def _match_log(
    code: np.ndarray, slot: int, factor: float, value: np.ndarray, handles: np.ndarray, theta: np.ndarray
) -> bool:
    """In a sum such as ``log(x) - log(e)``, move the parameter until the sides nearly cancel; tell if it is one."""
    scalar()
    for side in range(2):
        moved, other = code[slot, 2 - side], code[slot, 1 + side]
        inner = code[moved, 1]
        if code[moved, 0] == LOG and not code[other, 3] and abs(value[other]) < 50:
            bare = code[inner, 0] == PARAMETER or (code[inner, 0] == EXP and code[code[inner, 1], 0] == PARAMETER)
            wanted = factor * math.exp(value[other] if code[slot, 0] == SUB else -value[other])
            if bare and _rescale(inner, wanted / value[inner], value, handles, theta):
                value[moved] = math.log(wanted)
                return True
    return False


@helper
def draw_start(
    machine: Machine,
    rows: Rows,
    group: int,
    table: np.ndarray,
    trial: int,
    value: np.ndarray,
    handles: np.ndarray,
    theta: np.ndarray,
) -> None:
    """Fill the NaNs of ``theta (p,)`` so that, at one random row, the equation is in balance.

    There the two sides of each sum are of like size, each function's argument is of order 1, and the result is
    ``y``. Corners lie within the data.

    ``value (n_slots,)`` and ``handles (n_slots, 3)`` are scratch: each slot's value, bit masks of the
    parameters that multiply and that divide it, and whether it is a parameter on the log scale.
    """
    scalar()
    code = machine.code
    first, n_rows = rows.offsets[group], rows.offsets[group + 1] - rows.offsets[group]
    row, has_corners = first + int(table[0, trial, 0] * n_rows), False
    for slot in range(len(code)):
        has_corners |= code[slot, 0] >= ABS
    for slot in range(len(code)):
        op, left, right = code[slot, 0], code[slot, 1], code[slot, 2]
        factor, up, down = table[2, trial, slot & 63], 0, 0
        if op == PARAMETER:
            if theta[slot] != theta[slot]:
                theta[slot] = table[1, trial, slot & 63] * factor
                up = 1 << slot if slot < _MASK_BITS else 0
            result = theta[slot]
        elif op == COLUMN:
            result = rows.x[left, row]
        elif op == CONSTANT:
            result = machine.constants[slot]
        elif op >= MIN or (has_corners and op <= SUB and _is_breakpoint(code, slot)):
            _meet(code, rows.x, slot, first + int(table[0, trial, slot & 63] * n_rows), value, handles, theta)
            result = max(abs(value[left]), abs(value[right]))  # its size away from the corner
        elif (
            op <= SUB
            and LOG in (code[left, 0], code[right, 0])
            and _match_log(code, slot, factor, value, handles, theta)
        ):
            result = 1.0  # its size in other rows
        elif op == ABS:
            result = abs(value[left])
        elif op == ADD or op == SUB:  # noqa: SIM109
            ratio = factor * abs(value[left] / value[right])
            if not _rescale(right, ratio, value, handles, theta):
                _rescale(left, 1 / ratio, value, handles, theta)
            elif handles[left, 0] | handles[left, 1]:
                up, down = handles[left, 0] | handles[right, 0], handles[left, 1] | handles[right, 1]
            result = value[left] + value[right] if op == ADD else value[left] - value[right]
        elif op == MUL or op == DIV:  # noqa: SIM109
            if left == right:
                _rescale(left, factor / abs(value[left]), value, handles, theta)
            else:
                up, down = handles[left, 0], handles[left, 1]
                if not (up | down):
                    up, down = handles[right, int(op == DIV)], handles[right, int(op == MUL)]
            result = value[left] * value[right] if op == MUL else value[left] / value[right]
        elif op == NEG:
            result, up, down = -value[left], handles[left, 0], handles[left, 1]
        elif op == EXP and code[left, 0] == PARAMETER:
            result, up, handles[left, 2] = math.exp(theta[left]), handles[left, 0], 1
        elif op == LOG_ABS:
            result = 0.0
        else:
            positive = op == POW or LOG <= op <= SQRT
            if op == SIN or op == COS:  # noqa: SIM109
                factor *= 1 + _TURNS * table[0, trial, slot & 63]
            _rescale(left, factor / (value[left] if positive else abs(value[left])), value, handles, theta)
            u = value[left]
            if op == POW or op == SPOW:  # noqa: SIM109
                _rescale(right, table[2, trial, (slot - 1) & 63] / abs(value[right]), value, handles, theta)
                result = math.copysign(abs(u) ** value[right], u)
            elif op > LOG_ABS:
                result = apply(op, u, u)
            else:
                result = math.exp(u) if op == EXP else (math.log(u) if op == LOG else math.sqrt(abs(u)))
        value[slot], handles[slot, 0], handles[slot, 1], handles[slot, 2] = result, up, down, 0
    _rescale(len(code) - 1, rows.y[row] / value[len(code) - 1], value, handles, theta)
