"""Where the categories of factors act in an equation, for naming and for printing their coefficients together."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

from mlsr.fitting.equation import summands
from mlsr.formula import Encoder
from mlsr.formula.transforms import Recipe
from mlsr.structures.tree import LEAVES, Tree, nodes


@dataclass(frozen=True)
class FactorTerm:
    """The coefficients of one factor, or one interaction with factors, that are added up in one place.

    Attributes
    ----------
    coefficients
        Each one's parameter, and its row of ``x``.
    host
        The parameter that they change, if there is one.
    additive
        Whether they add to the whole equation instead.
    """

    coefficients: tuple[tuple[int, int], ...]
    host: int | None
    additive: bool


def multiplied(recipe: Recipe) -> list[Recipe]:
    """List the parts of a product."""
    return [*multiplied(recipe[1]), *multiplied(recipe[2])] if recipe[0] == "*" else [recipe]


def coefficient_of(node: Tree) -> tuple[int, int] | None:
    """Return the parameter and the column, if the node is their product."""
    match node:
        case ("mul", ("p", parameter), ("x", column)) | ("mul", ("x", column), ("p", parameter)):
            return parameter, column
    return None


def factor_terms(tree: Tree, encoder: Encoder) -> list[FactorTerm]:
    """Find the terms. One whose parameters also stand elsewhere is none, unless it is only repeated there."""
    uses = Counter(node[1] for node in nodes(tree) if node[0] == "p")
    places, inside, homes = list(_sums(tree, encoder, None, uses)), Counter[int](), defaultdict(set)
    terms: dict[tuple[tuple[int, int], ...], FactorTerm] = {}
    for term in places:
        terms.setdefault(term.coefficients, term)
        for parameter, _ in term.coefficients:
            inside[parameter] += 1
            homes[parameter].add(term.coefficients)
    return [term for own, term in terms.items() if all(uses[k] == inside[k] and len(homes[k]) == 1 for k, _ in own)]


def _sums(tree: Tree, encoder: Encoder, scaled: int | None, uses: Counter[int] | None = None) -> Iterator[FactorTerm]:
    """Yield the terms in a sum and below it. If the sum is in ``a*exp(...)``, ``scaled`` is that parameter.

    The outermost sum is given each parameter's count of ``uses``.
    """
    parts, by_kind = summands(tree), defaultdict(list)
    for part in parts:
        found = coefficient_of(part)
        pieces = multiplied(encoder.recipes[found[1]]) if found else []
        if found and any(own[0] == "is" for own in pieces):
            # Terms that come again elsewhere travel with a parameter that does too.
            top = uses is not None and (uses[found[0]] == 1 or not any(each[0] == "p" for each in parts))
            by_kind[tuple(own[:2] if own[0] == "is" else own for own in pieces), top].append(found)
        elif part[0] not in LEAVES:
            yield from _below(part, encoder)
    host = next((part[1] for part in parts if part[0] == "p"), scaled)
    yield from (FactorTerm(tuple(own), None if top else host, top) for (_, top), own in by_kind.items())


def _below(node: Tree, encoder: Encoder) -> Iterator[FactorTerm]:
    match node:
        case ("mul", other, ("exp", inner)) if (scaled := _scaled(other)) is not None:
            yield from _sums(other, encoder, None)
            yield from _sums(inner, encoder, scaled)
        case _:
            for child in node[1:]:
                yield from _sums(child, encoder, None)


def _scaled(node: Tree) -> int | None:
    """Return the parameter that a product starts with."""
    return _scaled(node[1]) if node[0] == "mul" else node[1] if node[0] == "p" else None
