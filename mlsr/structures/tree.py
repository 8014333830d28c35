"""Expression trees, as nested tuples that hash, pickle and go to JSON unaided.

A leaf is ``("x", column)``, ``("p", parameter)`` or ``("c", number)``. Any other node is
``(operator, *children)``. ``pow`` is the ordinary power, and ``spow`` is ``sign(u) * |u|**w``.
Parameters are numbered from 0 without gaps, and one may appear several times.
"""

from collections.abc import Callable, Iterable, Iterator
from functools import reduce
from typing import Any

from mlsr.structures.operators import OPERATORS

Tree = tuple[Any, ...]

LEAVES = ("x", "p", "c")
BINARY = tuple(name for name, operator in OPERATORS.items() if operator.arity == 2)
UNARY = tuple(name for name, operator in OPERATORS.items() if operator.arity == 1)
# Parameters' names. No e, i, l or o, which read as constants or digits, and no x, y or z, which read as variables.
LETTERS = "abcdfghkmnpqrstuvw"
_LONGEST_CHAIN = 16


def nodes(tree: Tree) -> Iterator[Tree]:
    """Yield every subtree, parents first and left to right."""
    waiting = [tree]
    while waiting:
        node = waiting.pop()
        yield node
        if node[0] not in LEAVES:
            waiting.extend(node[:0:-1])


def size(tree: Tree) -> int:
    """Count the nodes."""
    return 1 if tree[0] in LEAVES else 1 + size(tree[1]) + (size(tree[2]) if len(tree) == 3 else 0)


def columns(tree: Tree) -> set[int]:
    """Return the columns that the tree reads."""
    return {node[1] for node in nodes(tree) if node[0] == "x"}


def parameters(tree: Tree) -> list[int]:
    """List the parameters in order of first appearance."""
    return list(dict.fromkeys(node[1] for node in nodes(tree) if node[0] == "p"))


def n_parameters(tree: Tree) -> int:
    """Count the distinct parameters."""
    return len(parameters(tree))


def map_leaves(tree: Tree, change: Callable[[Tree], Tree]) -> Tree:
    """Replace each leaf by ``change(leaf)``, from left to right."""
    if tree[0] in LEAVES:
        return change(tree)
    return (tree[0], *[map_leaves(child, change) for child in tree[1:]])


def substitute(tree: Tree, replacements: dict[Tree, Tree]) -> Tree:
    """Replace the leaves that are keys of ``replacements``."""
    return map_leaves(tree, lambda leaf: replacements.get(leaf, leaf))


def renumber(tree: Tree) -> tuple[Tree, tuple[int, ...]]:
    """Number the parameters in order of appearance; also return the number that each had before."""
    seen: dict[int, int] = {}
    result = map_leaves(tree, lambda leaf: ("p", seen.setdefault(leaf[1], len(seen))) if leaf[0] == "p" else leaf)
    return result, tuple(seen)


def total(terms: Iterable[Tree]) -> Tree:
    """Add up one or more trees: from left to right, and many in runs, so that the depth grows as their logarithm."""
    parts = list(terms)
    if len(parts) > _LONGEST_CHAIN:
        return total(total(parts[first : first + _LONGEST_CHAIN]) for first in range(0, len(parts), _LONGEST_CHAIN))
    return reduce(lambda left, right: ("add", left, right), parts)
