"""R's algebra of model terms: what ``a*b``, ``(a + b)^2`` and ``- 1`` expand to, and how factors are coded in them."""

import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass

from mlsr.errors import FormulaError
from mlsr.formula.syntax import Node

MAX_COLUMNS = 2_000
# Crossing sums that share variables makes a term several times. Past this, it is refused before it is tried.
_MOST_REPEATS = 12

# The summands of a right-hand side, each with whether it is added.
Terms = list[tuple[bool, Node]]
# The variables of a main effect or an interaction.
Term = tuple[Node, ...]
# One column: each of its variables, with the category or the degree that it takes from it.
Product = tuple[tuple[Node, int], ...]


@dataclass(frozen=True)
class Expansion:
    """The terms of a linear model: main effects first, then interactions by their order."""

    terms: tuple[Term, ...]
    intercept: bool


def expand(summands: Terms) -> Expansion:
    """Carry out the operators of linear terms."""
    reader = _Reader()
    found = sorted(reader.total(summands, True), key=len)
    variables = list(reader.variables)
    return Expansion(tuple(tuple(variables[place] for place in sorted(term)) for term in found), reader.intercept)


def products(model: Expansion, width: Callable[[Node], int], is_factor: Callable[[Node], bool]) -> list[Product]:
    """List a model's columns as R's ``model.matrix`` does, without the intercept.

    A factor loses its first category in a term if the rest of that term is part of an earlier one. Without an
    intercept, the first factor that would lose it keeps it. ``width`` counts a variable's categories or columns.
    """
    found: list[Product] = []
    has_constant = model.intercept
    for place, term in enumerate(model.terms):
        choices = []
        for node in term:
            rest = set(term) - {node}
            contrasted = is_factor(node) and (not rest or any(map(rest.issubset, model.terms[:place])))
            if contrasted and not has_constant:
                contrasted, has_constant = False, True
            # A lone category stays, to be named as aliased.
            choices.append([(node, choice) for choice in range(contrasted and width(node) > 1, width(node))])
        _check_size(len(found) + math.prod(map(len, choices)))
        found += [product[::-1] for product in itertools.product(*choices[::-1])]
    return found


def _check_size(count: int) -> None:
    if count > MAX_COLUMNS:
        raise FormulaError(
            f"The linear terms would make more than {MAX_COLUMNS:,} columns, the limit. Use fewer interactions; a "
            "column with many labels belongs after |, as a level."
        )


_Numbered = list[tuple[int, ...]]


def _spelt(terms: _Numbered) -> str:
    return f"({' + '.join(':'.join(f'v{place}' for place in term) for term in terms)})"


def _operate(left: _Numbered, operator: str, right: _Numbered) -> _Numbered:
    """Have formulaic cross or nest two sums of terms. It evaluates what it is given, so it sees only aliases."""
    from formulaic import Formula

    _check_size(len(left) * len(right) // _MOST_REPEATS)
    found = Formula(f"0 + {_spelt(left)} {operator} {_spelt(right)}", _ordering="none")
    _check_size(len(found))
    return [tuple(sorted(int(factor.expr[1:]) for factor in term.factors)) for term in found]


class _Reader:
    """Reads terms as their variables, which it numbers in order of appearance."""

    def __init__(self) -> None:
        self.variables: dict[Node, int] = {}
        self.intercept = True

    def total(self, summands: Terms, adding: bool) -> _Numbered:
        found: _Numbered = []
        for added, node in summands:
            terms = self.read(node, added == adding)
            found = list(dict.fromkeys(found + terms)) if added else [term for term in found if term not in terms]
            _check_size(len(found))
        return found

    def read(self, node: Node, adding: bool) -> _Numbered:
        if node.kind in ("name", "call"):
            return [(self.variables.setdefault(node, len(self.variables)),)]
        if node.kind == "number" and float(node.value) in (0, 1):
            self.intercept = adding == bool(float(node.value))
            return []
        if node.kind in ("+", "-", "neg"):
            last = len(node.children) - 1
            return self.total([(node.kind == "+" or k < last, child) for k, child in enumerate(node.children)], adding)
        if node.kind == "**":
            return self._power(node, adding)
        if node.kind not in ("*", ":", "/", "%in%") or any(child.kind == "number" for child in node.children):
            raise FormulaError(f"{node.text!r} is not a term. Arithmetic goes inside I(), as in I(x^2).")
        left, right = (self.read(child, adding) for child in node.children)
        if not left or not right:
            raise FormulaError(f"One side of {node.text} cancels to nothing. Write each term out.")
        if node.kind == "%in%":  # formulaic's would add the terms on the right, and R's does not
            return _operate(left, ":", [tuple({place for term in right for place in term})])
        return _operate(left, node.kind, right)

    def _power(self, node: Node, adding: bool) -> _Numbered:
        base, order = self.read(node.children[0], adding), node.children[1]
        # R reads x^2 as x, which nobody who writes it means.
        if len(base) < 2 or order.kind != "number" or not float(order.value).is_integer() or float(order.value) < 1:
            raise FormulaError(
                f"Among terms, a power crosses a sum with itself, as in (a + b)^2. Arithmetic goes inside I(): write "
                f"I({node.text})."
            )
        found = base
        for _ in range(min(int(float(order.value)), len({place for term in base for place in term})) - 1):
            found = _operate(base, ":", found)
        return found
