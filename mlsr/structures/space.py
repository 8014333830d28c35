"""The paper's exhaustive space: every K-expression with a given head length, each family once."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, lru_cache
from itertools import product
from typing import Any

import numpy as np

from mlsr.control import ALL_OPERATORS
from mlsr.core.linearise import Programs
from mlsr.errors import MlsrError
from mlsr.structures.normal import FREE, Form, Undefined, combine, normal_form
from mlsr.structures.operators import SPELLINGS
from mlsr.structures.program import pack
from mlsr.structures.spelling import as_tree
from mlsr.structures.tree import BINARY, Tree, size

# What ``operators=`` may name. There, as in the paper, a power is signed.
SEARCHED = {name: "spow" if name == "**" else SPELLINGS[name].name for name in ALL_OPERATORS}
LARGEST_SPACE = 600_000

Shape = tuple[Any, ...]  # a node's children; a leaf has none


@dataclass(frozen=True, eq=False)
class Space:
    """Structures, simplest first, with their opcodes and their counts of nodes."""

    trees: tuple[Tree, ...]
    programs: Programs
    sizes: np.ndarray


def _by_arity(operators: tuple[str, ...]) -> dict[int, list[str]]:
    names = [SEARCHED[operator] for operator in operators]
    return {arity: chosen for arity in (1, 2) if (chosen := [op for op in names if 1 + (op in BINARY) == arity])}


def raw_size(n_columns: int, operators: tuple[str, ...], head: int) -> int:
    """Count the trees before any is removed."""
    ways = {0: n_columns + 1} | {arity: len(names) for arity, names in _by_arity(operators).items()}
    open_slots = {1: 1}  # how many partial trees wait for each number of nodes
    for _ in range(head):
        following = {0: open_slots.pop(0, 0)}
        for (waiting, number), (arity, choices) in product(open_slots.items(), ways.items()):
            following[waiting - 1 + arity] = following.get(waiting - 1 + arity, 0) + number * choices
        open_slots = following
    return sum(number * ways[0] ** waiting for waiting, number in open_slots.items())


def _shapes(arities: tuple[int, ...], head: int) -> Iterator[Shape]:
    """Read each head breadth first; every node after the head is a leaf."""
    for gene in product((0, *arities), repeat=head):
        firsts, used = [], 1
        for position, arity in enumerate(gene):
            firsts.append(used)
            used += arity if position < used else 0
        built: list[Shape] = [()] * used
        for position in reversed(range(min(head, used))):
            built[position] = tuple(built[firsts[position] : firsts[position] + gene[position]])
        yield built[0]


def raw_trees(n_columns: int, operators: tuple[str, ...], head: int) -> Iterator[Tree]:
    """Yield every tree of the space, with ``FREE`` for each parameter."""
    by_arity = _by_arity(operators)

    def fill(shape: Shape) -> list[Tree]:
        if not shape:
            return [FREE, *(("x", column) for column in range(n_columns))]
        return list(product(by_arity[len(shape)], *map(fill, shape)))

    for shape in dict.fromkeys(_shapes(tuple(by_arity), head)):
        yield from fill(shape)


@lru_cache(maxsize=8)
def exhaustive_space(n_columns: int, operators: tuple[str, ...], head: int) -> Space:
    """Enumerate the structures in columns ``0..n_columns``, without equivalent or over-parameterised ones."""
    if (raw := raw_size(n_columns, operators, head)) > LARGEST_SPACE:
        raise MlsrError(
            f"{n_columns} predictors, {len(operators)} operators and head={head} make {raw:,} structures, and the "
            f'limit is {LARGEST_SPACE:,}. Lower head=, name fewer operators or predictors, or use method="mixed" '
            "with its defaults."
        )
    by_arity = _by_arity(operators)

    @cache
    def fill(shape: Shape) -> dict[Form, None]:
        if not shape:
            return dict.fromkeys(normal_form(leaf) for leaf in raw_trees(n_columns, (), 0))
        forms: dict[Form, None] = {}
        for op, children in product(by_arity[len(shape)], product(*map(fill, shape))):
            with suppress(Undefined):
                forms[combine(op, *children)] = None
        return forms

    shapes = dict.fromkeys(_shapes(tuple(by_arity), head))
    return space_of(sorted({as_tree(form): None for shape in shapes for form in fill(shape)}, key=size))


def space_of(trees: Iterable[Tree]) -> Space:
    """Compile some trees."""
    listed = tuple(trees)
    return Space(listed, pack(listed, limits=False), np.array([size(tree) for tree in listed]))
