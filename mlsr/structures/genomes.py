"""From a kernel's genome to a tree."""

from functools import reduce

import numpy as np

from mlsr.core.genome import BRACKET, COSINE, EXPONENTIAL, FREE, KIND, LOGARITHM, PARENT, SINE, TERM, UNUSED, VARIABLE
from mlsr.structures.folding import fold
from mlsr.structures.tree import Tree, renumber, total

_FUNCTIONS = {EXPONENTIAL: "exp", LOGARITHM: "log", SINE: "sin", COSINE: "cos"}


def as_tree(nodes: np.ndarray, values: np.ndarray) -> tuple[Tree, np.ndarray]:
    """Spell a genome; also return its parameters ``(p,)``, given the nodes' ``values`` in one group."""
    rows = nodes.tolist()

    def children(parent: int) -> list[int]:
        return [node for node, row in enumerate(rows[:-1]) if row[PARENT] == parent and row[KIND] != UNUSED]

    def shape(node: int) -> tuple[object, ...]:
        kind, _, column, number = rows[node]
        return kind, column, sorted(map(shape, children(node))), number

    def spell(node: int) -> Tree:
        kind, _, column, number = rows[node]
        parts = [spell(child) for child in sorted(children(node), key=shape)]
        if kind == TERM:
            return reduce(lambda u, v: ("mul", u, v), parts, ("p", node) if number == FREE else ("c", float(number)))
        base = ("x", column) if kind == VARIABLE else total(parts)
        base = base if kind in (VARIABLE, BRACKET) else (_FUNCTIONS[kind], base)
        return ("pow", base, ("p", node) if number == FREE else ("c", number / 2))

    tree, owners = renumber(fold(spell(0)))
    return tree, values[list(owners)]
