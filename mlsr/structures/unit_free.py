"""The shortest structures that keep their form in any units, built up from a few shapes.

Growth by single moves can miss a short law when none of its neighbours fits. So these are all tried: products
and sums of powers of the columns and of functions of a scaled column, such as ``a * x1 * exp(b / x2)``.
"""

from functools import lru_cache
from itertools import combinations, permutations, product
from typing import NamedTuple

from mlsr.structures.growth import uses_only
from mlsr.structures.length import describe
from mlsr.structures.normal import FREE
from mlsr.structures.space import Space, space_of
from mlsr.structures.spelling import numbered
from mlsr.structures.tree import Tree, columns

_ONE: Tree = ("c", 1.0)
_TWO: Tree = ("c", 2.0)
_MOST_PARAMETERS = 3


class _Piece(NamedTuple):
    length: float
    n_parameters: int
    columns: frozenset[int]
    tree: Tree


def _piece(tree: Tree) -> _Piece:
    own = describe(tree, 1)
    return _Piece(own.length, own.n_parameters, frozenset(columns(tree)), tree)


def _powers(x: Tree) -> list[Tree]:
    square = ("pow", x, _TWO)
    positive = [("div", _ONE, x), ("sqrt", x), ("pow", x, FREE), ("log", x), ("div", _ONE, square)]
    return [x, square, *(positive if x[2] else ())]


def _arguments(leaves: list[Tree]) -> list[Tree]:
    """Quantities without a unit: a parameter times a power, a shifted column or a product; or a sum of two."""
    inner = [power for x in leaves for power in _powers(x)[:5]]
    inner += [shifted for x in leaves for shifted in (("add", FREE, x), ("pow", ("add", FREE, x), _TWO))]
    inner += [("pow", ("add", FREE, ("log", x)), _TWO) for x in leaves if x[2]]
    inner += [("mul", *two) for two in combinations(leaves, 2)]
    inner += [("div", *two) for two in permutations(leaves, 2) if two[1][2]]
    simple = [("mul", FREE, power) for x in leaves for power in _powers(x)[:3]]
    return [("mul", FREE, part) for part in inner] + [("add", *two) for two in combinations(simple, 2)]


def _functions(u: Tree) -> list[Tree]:
    more, rise = ("add", _ONE, u), ("sub", _ONE, ("exp", u))
    below = [more, ("pow", more, _TWO), ("sqrt", more), ("add", _ONE, ("exp", u))]
    above = [("exp", u), more, rise, ("log", more), ("sqrt", more), ("pow", more, FREE), ("pow", rise, FREE)]
    return [*above, ("pow", rise, _TWO), ("sin", u), ("cos", u), *(("div", _ONE, part) for part in below)]


def _of_sums(leaves: list[Tree]) -> list[Tree]:
    """Roots, logs and reciprocals of a sum in which one term needs no coefficient."""
    plain = [power for x in leaves for power in _powers(x)[:2]] + [("mul", *two) for two in combinations(leaves, 2)]
    sums = [("add", FREE, part) for part in plain]
    sums += [("add", first, ("mul", FREE, second)) for first, second in combinations(plain, 2)]
    return [(op, part) for part in sums for op in ("log", "sqrt")] + [("div", _ONE, part) for part in sums]


def _joined(op: str, lefts: list[_Piece], rights: list[_Piece], ordered: bool = False) -> list[_Piece]:
    return [
        _Piece(a.length + b.length + 1, a.n_parameters + b.n_parameters, a.columns | b.columns, (op, a.tree, b.tree))
        for a, b in product(lefts, rights)
        if a.n_parameters + b.n_parameters <= _MOST_PARAMETERS and not (ordered and max(a.columns) >= min(b.columns))
    ]


@lru_cache(maxsize=16)
def unit_free_space(positive: tuple[bool, ...], operators: tuple[str, ...], first: int, last: int) -> Space:
    """Take places ``first:last`` among the structures of up to three parameters, shortest first.

    ``positive`` tells which of the columns are never negative.
    """
    leaves = [("x", column, sign) for column, sign in enumerate(positive)]

    def allowed(trees: list[Tree]) -> list[_Piece]:
        return sorted(_piece(tree) for tree in trees if uses_only(tree, operators))

    scale = [_piece(FREE)]
    powers = allowed([power for x in leaves for power in _powers(x)])
    functions = allowed([function for u in _arguments(leaves) for function in _functions(u)] + _of_sums(leaves))
    monomials = _joined("mul", scale, powers)
    monomials += _joined("mul", monomials, powers, ordered=True)
    curves = _joined("mul", scale, functions) + _joined("mul", sorted(monomials)[:60], functions)
    few = sorted(monomials)[:40]
    brief = [piece for piece in functions if piece.n_parameters == 1][: 20 * len(leaves)]
    brief += [_piece(("div", x, ("add", FREE, x))) for x in leaves if "/" in operators]
    laws = monomials + curves + _joined("mul", _joined("mul", scale, brief), brief, ordered=len(leaves) > 1)
    laws += _joined("add", scale + few[: 4 * len(leaves)], sorted(monomials + curves)[:200])
    laws += _joined("add", _joined("add", scale, few), few) + _joined("add", few, few)
    return space_of(numbered(law.tree) for law in sorted(laws, key=lambda law: law.length)[first:last])
