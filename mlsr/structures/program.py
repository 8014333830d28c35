"""Trees as opcodes, and their evaluation."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from mlsr.core import evaluator
from mlsr.core.linearise import Programs, scratch
from mlsr.structures.operators import OPERATORS
from mlsr.structures.tree import LEAVES, Tree, columns, nodes


class Program(NamedTuple):
    """A tree's opcodes, as ``mlsr.core.evaluator`` describes them."""

    code: np.ndarray
    constants: np.ndarray
    n_parameters: int


def _scaling_or_added(tree: Tree) -> list[int]:
    op = tree[0]
    if op == "p":
        return [tree[1]]
    if op in ("add", "sub"):
        return _scaling_or_added(tree[1]) + _scaling_or_added(tree[2])
    if op == "mul":
        return max(_scaling_or_added(tree[1]), _scaling_or_added(tree[2]), key=len)
    return _scaling_or_added(tree[1]) if op in ("div", "neg") else []


def _uses(tree: Tree) -> list[int]:
    if tree[0] in LEAVES:
        return [tree[1]] if tree[0] == "p" else []
    return _uses(tree[1]) + _uses(tree[2]) if len(tree) == 3 else _uses(tree[1])


def _sides(tree: Tree) -> dict[int, set[int]]:
    """Map each parameter to the sides of products that it stands on: ``n`` and ``-n`` are those of one product.

    Inside a function or a divisor it stands on side 0, which is its own opposite.
    """
    sides: dict[int, set[int]] = defaultdict(set)
    waiting: list[tuple[Tree, tuple[int, ...]]] = [(tree, ())]
    n_products = 0
    while waiting:
        node, above = waiting.pop()
        if node[0] == "p":
            sides[node[1]].update(above)
        elif node[0] == "mul":
            n_products += 1
            waiting += [(node[1], (*above, n_products)), (node[2], (*above, -n_products))]
        elif node[0] == "div":
            waiting += [(node[1], above), (node[2], (0,))]
        elif node[0] not in LEAVES:
            waiting += [(child, above if node[0] in ("add", "sub", "neg") else (0,)) for child in node[1:]]
    return sides


def linear_parameters(tree: Tree) -> set[int]:
    """Return a set of parameters in which the tree is jointly linear, so that they can be solved for."""
    uses = _uses(tree)
    chosen = set(_scaling_or_added(tree))
    if len(set(uses)) < len(uses):
        counts, sides = Counter(uses), _sides(tree)
        chosen = {k for k in chosen if counts[k] == 1}
        taken = {side for k in chosen for side in sides[k]}
        for k in sorted(counts.keys() - chosen):
            if not any(-side in taken or -side in sides[k] for side in sides[k]):
                chosen.add(k)
                taken |= sides[k]
    return chosen


def _may_be_singular(tree: Tree) -> bool:
    """Tell whether a column stands in a divisor, a logarithm or the base of a power that may be negative."""
    for node in nodes(tree):
        match node:
            case ("pow", _, ("c", power)) if power > 0:
                pass
            case ("div", _, part) | ("log", part) | ("pow" | "spow", part, _) if columns(part):
                return True
    return False


def _assemble(tree: Tree, in_columns: bool, limits: bool) -> tuple[Program, dict[Tree, int]]:
    """Also return each subtree's slot. Derivatives are in the parameters or, with ``in_columns``, the columns."""
    p, linear = max(_uses(tree), default=-1) + 1, linear_parameters(tree)
    code: list[tuple[int, ...]] = [(evaluator.PARAMETER, 0, k in linear, not in_columns) for k in range(p)]
    slots: dict[Tree, int] = {("p", k): k for k in range(p)}
    numbers = {}
    limits = limits and _may_be_singular(tree)

    def emit(node: Tree) -> int:
        if (slot := slots.get(node)) is not None:
            return slot
        op = node[0]
        if op == "x":
            code.append((evaluator.COLUMN, node[1], limits, in_columns))
        elif op == "c":
            numbers[len(code)] = node[1]
            code.append((evaluator.CONSTANT, 0, False, False))
        else:
            square = op == "pow" and node[2] == ("c", 2)
            left = emit(node[1])
            right = left if square else emit(node[-1])
            if op in ("pow", "spow") and not square:
                code.append((evaluator.LOG_ABS, left, left, code[left][3]))
            code.append((OPERATORS["mul" if square else op].opcode, left, right, code[left][3] or code[right][3]))
        slots[node] = len(code) - 1
        return len(code) - 1

    emit(("add", tree, ("c", 0.0)) if tree[0] == "p" and tree[1] != p - 1 else tree)
    constants = np.zeros(len(code))
    for slot, number in numbers.items():
        constants[slot] = number
    return Program(np.array(code, np.int64), constants, p), slots


@lru_cache(maxsize=50_000)
def assemble(tree: Tree, limits: bool) -> Program:
    """Translate a tree into opcodes. With ``limits``, ``0 / 0`` and the like take their limit at a column's zero."""
    return _assemble(tree, False, limits)[0]


def pack(trees: Sequence[Tree], limits: bool = True) -> Programs:
    """Lay the opcodes of several trees end to end, for one call of a kernel.

    A search does without ``limits``: it need not pay for spellings that are undefined in some row.
    """
    programs = [assemble(tree, limits) for tree in trees]
    return Programs(
        np.concatenate([program.code for program in programs] or [np.zeros((0, 4), np.int64)]),
        np.concatenate([program.constants for program in programs] or [np.zeros(0)]),
        np.cumsum([0, *(len(program.code) for program in programs)]),
        np.array([program.n_parameters for program in programs], np.int64),
    )


def _run(
    program: Program, x: np.ndarray, theta: np.ndarray, group: np.ndarray, slots: Sequence[int], derive: bool
) -> np.ndarray:
    machine = scratch(program.code, program.constants, len(program.code))
    out = np.empty((1 + len(slots), len(group)))
    evaluator.evaluate_rows(
        program.code,
        program.constants,
        np.require(x, float, ["C", "W"]),
        np.require(np.asarray(theta)[:, : program.n_parameters], float, ["C", "W"]),
        np.require(group, np.int64, ["C", "W"]),
        np.array(slots, np.int64),
        derive,
        machine.values,
        machine.adjoints,
        out,
    )
    return out


def evaluate(tree: Tree, x: np.ndarray, theta: np.ndarray, group: np.ndarray, gradient: bool = False) -> Any:
    """Evaluate a tree, row by row.

    Parameters
    ----------
    x
        ``(d, n)`` columns.
    theta, group
        ``(n_groups, p)`` parameters, and ``(n,)`` the row of them that each point takes.
    gradient
        Whether to return the derivatives in the parameters too.

    Returns
    -------
    The values ``(n,)``, not finite where the equation is undefined; with ``gradient``, also ``(p, n)``.
    """
    program = assemble(tree, True)
    out = _run(program, x, theta, group, range(program.n_parameters if gradient else 0), gradient)
    return (out[0], out[1:]) if gradient else out[0]


def evaluate_parts(
    tree: Tree, parts: Sequence[Tree], x: np.ndarray, theta: np.ndarray, group: np.ndarray
) -> np.ndarray:
    """Return ``(1 + len(parts), n)``: the values of the tree, and then of some of its subtrees. It takes no limits."""
    program, slots = _assemble(tree, False, False)
    return _run(program, x, theta, group, [slots[part] for part in parts], False)


def slopes(tree: Tree, x: np.ndarray, theta: np.ndarray, group: np.ndarray) -> np.ndarray:
    """Return ``(d, n)``: the tree's exact derivative in each column. The arguments are those of ``evaluate``."""
    program, slots = _assemble(tree, True, True)
    used = [column for column in range(len(x)) if ("x", column) in slots]
    out = np.zeros((len(x), len(group)))
    out[used] = _run(program, x, theta, group, [slots["x", column] for column in used], True)[1:]
    return out
