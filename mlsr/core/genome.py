"""Equations as integer arrays, which the kernels can tidy, tell apart and translate into opcodes.

A genome follows the prior's grammar. Node 0 is a sum of terms. A ``TERM`` is a coefficient times its children, each a
``VARIABLE`` or a function of the sum of its own terms: a ``BRACKET``, ``EXPONENTIAL``, ``LOGARITHM``, ``SINE`` or
``COSINE``. Each row of ``nodes`` is ``(kind, parent, column, number)``. The number is a term's sign, or twice a
factor's exponent; ``FREE`` makes it a parameter. A tidy genome keeps its form in any units, and has no redundant
parameter.
"""

import math
from typing import NamedTuple

import numpy as np

from mlsr.core import evaluator
from mlsr.core.jit import helper, scalar

UNUSED, TERM, VARIABLE, BRACKET, EXPONENTIAL, LOGARITHM, SINE, COSINE = range(8)
KIND, PARENT, COLUMN, NUMBER = range(4)
FREE, PLAIN = 0, 2
MOST_NODES = 28
MOST_SLOTS = 8 * MOST_NODES
_MOST_POWER = 8  # in halves


class Genome(NamedTuple):
    """``nodes (MOST_NODES + 1, 4)``; ``values (MOST_NODES + 1, n_groups)`` of the parameters, NaN where unknown.

    The last row takes what does not fit, and then spoils the genome. ``order`` is as ``walk`` left it.
    """

    nodes: np.ndarray
    values: np.ndarray
    order: np.ndarray


@helper
def attach(genome: Genome, kind: int, parent: int, column: int, number: int) -> int:
    """Add a node whose value is unknown; return its row."""
    scalar()
    nodes, row = genome.nodes, 1
    while row < MOST_NODES and nodes[row, KIND] != UNUSED:
        row += 1
    nodes[row, KIND], nodes[row, PARENT], nodes[row, COLUMN], nodes[row, NUMBER] = kind, parent, column, number
    assign(genome, row, np.nan)
    return row


@helper
def assign(genome: Genome, node: int, value: float) -> None:
    """Give a node one value in all groups."""
    scalar()
    for g in range(genome.values.shape[1]):
        genome.values[node, g] = value


@helper
def is_child(nodes: np.ndarray, node: int, parent: int) -> bool:
    """Tell whether a row is in use, under that parent."""
    return bool(nodes[node, PARENT] == parent and nodes[node, KIND] != UNUSED)


@helper
def count_children(nodes: np.ndarray, parent: int) -> int:
    """Count a sum's terms, or a term's factors."""
    scalar()
    count = 0
    for node in range(1, MOST_NODES):
        count += is_child(nodes, node, parent)
    return count


@helper
def adopt(nodes: np.ndarray, old: int, new: int) -> None:
    """Move one node's children to another."""
    scalar()
    for node in range(1, MOST_NODES):
        if is_child(nodes, node, old):
            nodes[node, PARENT] = new


@helper
def walk(genome: Genome) -> int:
    """List the nodes in ``order``, parents first, and free the rows of those cut off; return the count."""
    scalar()
    nodes, order, count, place, reached = genome.nodes, genome.order, 1, 0, 1
    order[0] = 0
    while place < count:
        for node in range(1, MOST_NODES if nodes[order[place], KIND] != VARIABLE else 0):
            if is_child(nodes, node, order[place]):
                order[count], count, reached = node, count + 1, reached | 1 << node
        place += 1
    for node in range(MOST_NODES):
        nodes[node, KIND] *= reached >> node & 1
    return count


@helper
def _merge_siblings(genome: Genome, node: int) -> bool:
    """Join a node with a like one under its parent: powers of a column, exponentials, or constant terms."""
    scalar()
    nodes, kind = genome.nodes, genome.nodes[node, KIND]
    for other in range(1, MOST_NODES):
        if other == node or nodes[other, KIND] != kind or nodes[other, PARENT] != nodes[node, PARENT]:
            continue
        if kind == VARIABLE and nodes[other, COLUMN] == nodes[node, COLUMN]:
            if nodes[other, NUMBER] != FREE and nodes[node, NUMBER] != FREE:
                nodes[other, NUMBER] += nodes[node, NUMBER]
                nodes[other, KIND] *= nodes[other, NUMBER] != 0
        elif kind == EXPONENTIAL:
            adopt(nodes, node, other)
        elif kind != TERM or count_children(nodes, other):
            continue
        nodes[node, KIND] = UNUSED
        return True
    return False


@helper
def _tidy_bracket(genome: Genome, node: int) -> bool:
    """Open a needless bracket, or else see that one term has no coefficient; tell whether the nodes changed."""
    scalar()
    nodes, values = genome.nodes, genome.values
    term, power, first, anchored = nodes[node, PARENT], nodes[node, NUMBER], 0, False
    for child in range(MOST_NODES - 1, 0, -1):
        if is_child(nodes, child, node):
            first, anchored = child, anchored or nodes[child, NUMBER] != FREE
    if count_children(nodes, node) == 1:
        for factor in range(1, MOST_NODES):
            if is_child(nodes, factor, first) and nodes[factor, KIND] != EXPONENTIAL:
                nodes[factor, NUMBER] = nodes[factor, NUMBER] * power // 2
        adopt(nodes, first, term)
        nodes[node, KIND] = UNUSED
        return True
    if power == PLAIN and count_children(nodes, term) == 1:
        for child in range(1, MOST_NODES):
            if is_child(nodes, child, node):
                nodes[child, NUMBER], nodes[child, PARENT] = FREE, nodes[term, PARENT]
                assign(genome, child, np.nan)
        nodes[term, KIND] = UNUSED
        return True
    if not anchored:
        nodes[first, NUMBER] = -1 if values[first, 0] < 0 else 1
        for g in range(values.shape[1]):
            scale = abs(values[first, g])
            values[term, g] *= scale ** (power / 2 if power != FREE else values[node, g])
            for child in range(1, MOST_NODES):
                if is_child(nodes, child, node):
                    values[child, g] /= scale
    return False


@helper
def _tidy_node(genome: Genome, node: int) -> bool:
    """Make one repair, if one is due."""
    scalar()
    nodes = genome.nodes
    kind, parent = nodes[node, KIND], nodes[node, PARENT]
    if kind == VARIABLE:
        return _merge_siblings(genome, node)
    children, n_factors = count_children(nodes, node), 0
    if kind == TERM:
        if nodes[node, NUMBER] != FREE and (parent == 0 or nodes[parent, KIND] not in (BRACKET, LOGARITHM)):
            assign(genome, node, nodes[node, NUMBER])
            nodes[node, NUMBER] = FREE
        if children == 0 and nodes[parent, KIND] == EXPONENTIAL:
            nodes[node, KIND] = UNUSED
            return True
        return children == 0 and _merge_siblings(genome, node)
    for child in range(1, MOST_NODES):
        n_factors += count_children(nodes, child) if is_child(nodes, child, node) else 0
    if n_factors == 0:
        nodes[node, KIND] = UNUSED
        return True
    if kind == EXPONENTIAL:
        nodes[node, NUMBER] = PLAIN
        return _merge_siblings(genome, node)
    return kind == BRACKET and _tidy_bracket(genome, node)


@helper
def tidy(genome: Genome) -> int:
    """Remove what is redundant; return the count of nodes, or 0 if the genome is spoilt or reads no column."""
    scalar()
    nodes, count, changed = genome.nodes, 0, True
    while changed and nodes[MOST_NODES, KIND] == UNUSED:
        count, changed = walk(genome), False
        for place in range(count - 1, 0, -1):
            changed = changed or _tidy_node(genome, genome.order[place])
    for place in range(count):
        changed |= abs(nodes[genome.order[place], NUMBER]) > _MOST_POWER
    return 0 if changed or count < 3 else count


@helper
def fingerprint(genome: Genome, count: int, sums: np.ndarray) -> float:
    """Return a number in [0, 1) that does not depend on the order of terms or factors. ``sums`` is scratch."""
    scalar()
    nodes, own = genome.nodes, 0.0
    for node in range(MOST_NODES):
        sums[node] = 0.0
    for place in range(count - 1, -1, -1):
        node = genome.order[place]
        label = nodes[node, KIND] + 8 * (nodes[node, NUMBER] + 16 + 32 * nodes[node, COLUMN])
        own = round(2.0**36 * (math.sqrt(label + math.pi * sums[node]) * 977 % 1)) / 2.0**36  # so sums are exact
        sums[nodes[node, PARENT] if place else MOST_NODES] += own
    return own % 1


class Opcodes(NamedTuple):
    """A program being written, with its ``length`` so far; each node's slot, and the node behind each parameter."""

    code: np.ndarray
    constants: np.ndarray
    length: np.ndarray
    slots: np.ndarray
    owners: np.ndarray


@helper
def _emit(out: Opcodes, op: int, left: int, right: int) -> int:
    code, slot = out.code, out.length[0]
    active = op == evaluator.PARAMETER or (op > evaluator.CONSTANT and code[left, 3] + code[right, 3] > 0)
    code[slot, 0], code[slot, 1], code[slot, 2], code[slot, 3] = op, left, right, active
    out.length[0] += 1
    return int(slot)


@helper
def _raised(out: Opcodes, base: int, halves: int) -> int:
    scalar()
    result = _emit(out, evaluator.SQRT, base, base) if halves % 2 else base
    for _ in range((halves - 1) // 2):
        result = _emit(out, evaluator.MUL, result, base)
    return result


@helper
def translate(genome: Genome, count: int, out: Opcodes) -> int:
    """Write a tidy genome's opcodes; return its count of parameters."""
    scalar()
    nodes, slots, p = genome.nodes, out.slots, 0
    out.length[0] = 0
    for place in range(count):
        node = genome.order[place]
        slots[node] = -1
        if nodes[node, NUMBER] == FREE:
            out.owners[p], p = node, p + 1
            _emit(out, evaluator.PARAMETER, 0, int(nodes[node, KIND] == TERM and nodes[node, PARENT] == 0))
    for place in range(count):
        node = genome.order[place]
        if nodes[node, KIND] == TERM and nodes[node, NUMBER] != FREE:
            slots[node] = _emit(out, evaluator.CONSTANT, 0, 0)
            out.constants[slots[node]] = nodes[node, NUMBER]
    for k in range(p):
        if nodes[out.owners[k], KIND] == TERM:
            slots[out.owners[k]] = k
    k = p
    for place in range(count - 1, 0, -1):
        node = genome.order[place]
        kind, parent, number, own = nodes[node, KIND], nodes[node, PARENT], nodes[node, NUMBER], slots[node]
        k -= number == FREE
        if kind == TERM:
            slots[parent] = own if slots[parent] < 0 else _emit(out, evaluator.ADD, slots[parent], own)
            continue
        if kind == VARIABLE:
            own = _emit(out, evaluator.COLUMN, nodes[node, COLUMN], 0)
        elif kind > BRACKET:
            own = _emit(out, (evaluator.EXP, evaluator.LOG, evaluator.SIN, evaluator.COS)[kind - EXPONENTIAL], own, own)
        if number == FREE:
            _emit(out, evaluator.LOG_ABS, own, own)
        own = _emit(out, evaluator.POW, own, k) if number == FREE else _raised(out, own, abs(number))
        slots[parent] = _emit(out, evaluator.DIV if number < 0 else evaluator.MUL, slots[parent], own)
    return p
