"""Interval arithmetic, which proves that an equation has no singularity in a box."""

import numpy as np

from mlsr.structures.operators import OPERATORS
from mlsr.structures.tree import Tree, columns

Interval = tuple[np.ndarray, np.ndarray]

_RISING = ("exp", "log", "sqrt", "tanh", "arctan", "min", "max", "add")


def _hull(*values: np.ndarray) -> Interval:
    stacked = np.array(np.broadcast_arrays(*values))
    return np.fmin.reduce(stacked), np.fmax.reduce(stacked)


def _is_at_risk(tree: Tree, first: Interval, last: Interval) -> np.ndarray:
    """Mark where an operator's argument may reach a pole, a cusp, or the edge of its domain."""
    if tree[0] == "div":
        return (last[0] <= 0) & (last[1] >= 0) & bool(columns(tree[2]))
    touches = (first[0] <= 0) & (first[1] >= 0)
    if tree[0] == "pow" and tree[2][0] == "c" and tree[2][1] % 1 == 0:
        return touches & (tree[2][1] < 0)
    if tree[0] in ("pow", "spow"):
        return touches & ((first[0] < 0) | (last[0] < 0)) | (first[0] < 0) & (tree[0] == "pow")
    return first[0] < 0 if tree[0] == "sqrt" else (first[0] <= 0) & (tree[0] == "log")


def singular_cells(tree: Tree, low: np.ndarray, high: np.ndarray, theta: np.ndarray) -> np.ndarray:
    """Mark ``(n_curves, n_cells)`` where curves ``theta (n_curves, p)`` may be singular in cells ``(d, n_cells)``.

    An unmarked cell surely holds no singularity. A marked one surely does if each column occurs once in the part that
    is at risk; otherwise smaller cells decide.
    """
    marked = np.zeros((len(theta), low.shape[1]), bool)

    def enclose(node: Tree) -> Interval:
        op = node[0]
        if op == "x":
            return low[node[1]], high[node[1]]
        if op in ("p", "c"):
            value = theta[:, node[1], None] if op == "p" else np.array(node[1])
            return value, value
        arguments, function = [enclose(child) for child in node[1:]], OPERATORS[op].function
        first, last = arguments[0], arguments[-1]
        if op in ("div", "pow", "spow", "sqrt", "log"):
            marked[:] |= _is_at_risk(node, first, last)
        if op in _RISING:
            return function(*(each[0] for each in arguments)), function(*(each[1] for each in arguments))
        if op in ("sin", "cos"):
            middle, reach = function((first[0] + first[1]) / 2), (first[1] - first[0]) / 2
            return np.maximum(middle - reach, -1), np.minimum(middle + reach, 1)
        ends = (*first, np.clip(0.0, *first)) if op in ("pow", "abs") else first
        return _hull(*(function(*(u, v)[: len(arguments)]) for u in ends for v in last))

    with np.errstate(all="ignore"):
        enclose(tree)
    return marked
