"""A structure's neighbours: one part added, multiplied in, wrapped in a function, replaced or removed."""

from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from itertools import chain

from mlsr.structures.normal import ANY, FREE, Form, Undefined, combine, normal_form
from mlsr.structures.operators import OPERATORS
from mlsr.structures.spelling import write
from mlsr.structures.tree import LEAVES, Tree

_ONE: Tree = ("c", 1.0)
_SYMBOLS = {name: row.spellings[0] for name, row in OPERATORS.items() if row.spellings} | {"spow": "**", "neg": "-"}


def _times(left: Tree, right: Tree) -> Tree:
    return ("mul", left, right)


def _shapes_of(x: Tree) -> list[Tree]:
    """Functions of one column, to add or to multiply by."""
    rate = ("exp", _times(FREE, x))
    shapes = [x, ("pow", x, ("c", 2.0)), rate, ("div", _ONE, ("add", FREE, x)), ("div", x, ("add", FREE, x))]
    shapes += [("sub", _ONE, rate), ("div", _ONE, x), ("sin", _times(FREE, x)), ("cos", _times(FREE, x))]
    return shapes + ([("pow", x, FREE), ("log", x), ("sqrt", x)] if x[2] else [])


def _wrapped(part: Tree) -> Iterator[Tree]:
    scaled = _times(FREE, part)
    yield from (scaled, ("add", FREE, part), ("add", _ONE, part), ("add", _ONE, scaled), ("div", _ONE, part))
    yield from (("pow", part, FREE), ("pow", part, ("c", 2.0)), ("sqrt", part), ("log", part), ("exp", scaled))
    yield from (("log", ("add", _ONE, scaled)), ("sub", _ONE, ("exp", scaled)), ("div", _ONE, ("add", _ONE, scaled)))
    yield from (("div", _ONE, ("add", _ONE, ("div", FREE, part))), ("sin", scaled), ("cos", scaled))


def _simpler(part: Tree) -> Iterator[Tree]:
    if part == FREE:
        yield from (("c", number) for number in (1.0, -1.0, 0.0))
    elif part[0] not in LEAVES:
        yield from part[1:]
        yield FREE
        if part[0] in ("pow", "spow") and part[2] == FREE:
            yield from (("pow", part[1], ("c", number)) for number in (2.0, 0.5, -2.0, -0.5, 3.0))
            yield ("log", part[1])


def _replacements(part: Tree, leaves: tuple[Tree, ...], outer: bool) -> Iterator[Tree]:
    """What a part may become. ``outer`` parts, the whole and its terms, get the richest choice."""
    if part[0] == "x":
        yield from leaves
    if part[0] not in ("c", "p"):
        yield from _wrapped(part)
    if part[0] == "c" and not outer:
        yield FREE
    for x in leaves:
        yield from (_times(part, x), ("div", part, x), ("add", part, _times(FREE, x)))
        if part[0] != "c":
            yield from (("add", part, x), ("sub", part, x))
        if outer or part[0] in ("add", "sub") or part == FREE:
            for shape in _shapes_of(x):
                yield _times(part, shape)
                if part != FREE or outer:
                    yield ("add", part, _times(FREE, shape))
        if outer:
            yield from (_times(part, ("add", FREE, x)), _times(part, ("exp", ("div", FREE, x))))
            yield ("div", part, ("add", _ONE, _times(FREE, ("pow", x, ("c", 2.0)))))


@lru_cache(maxsize=4096)
def _edits(tree: Tree, leaves: tuple[Tree, ...], operators: tuple[str, ...], outer: bool) -> tuple[Form, ...]:
    found: dict[Form, None] = {}
    for whole in chain(_simpler(tree), _replacements(tree, leaves, outer) if leaves else ()):
        with suppress(Undefined):
            if not _operators_in(whole) & ({"sin", "cos"} - set(operators)):
                found[normal_form(whole)] = None
    if tree[0] not in LEAVES:
        children = [normal_form(child) for child in tree[1:]]
        for place, child in enumerate(tree[1:]):
            for edited in _edits(child, leaves, operators, outer and tree[0] in ("add", "sub")):
                with suppress(Undefined):
                    found[combine(tree[0], *[*children[:place], edited, *children[place + 1 :]])] = None
    return tuple(filter(_has_no_stray_number, found))


@lru_cache(maxsize=100_000)
def _operators_in(tree: Tree) -> frozenset[str]:
    if tree[0] in LEAVES:
        return frozenset()
    symbol = "*" if tree[0] == "pow" and tree[2] == ("c", 2.0) else _SYMBOLS[tree[0]]
    return frozenset({symbol}).union(*map(_operators_in, tree[1:]))


def uses_only(tree: Tree, operators: tuple[str, ...]) -> bool:
    """Tell whether a tree is written with the operators. A square counts as a product."""
    return _operators_in(tree).issubset(operators)


@lru_cache(maxsize=100_000)
def _has_no_stray_number(form: Form) -> bool:
    """Moves such as ``x + x`` leave numbers behind, which stand in for a parameter without paying for one."""
    return all(
        abs(coefficient) in (1, ANY)
        and all(
            abs(power) <= 3 and (atom[0] in ("x", "s") or all(map(_has_no_stray_number, atom[1:])))
            for atom, power in factors
        )
        for coefficient, factors in form
    )


def neighbours(form: Form, leaves: tuple[Tree, ...], operators: tuple[str, ...]) -> tuple[Form, ...]:
    """List the forms one move away, over marked columns ``("x", j, is_positive)``; with none, the simpler forms."""
    return _edits(write(form), leaves, operators, True)
