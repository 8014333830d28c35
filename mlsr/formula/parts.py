"""A formula's syntax tree, cut into response, terms, offsets and levels."""

import re
from collections.abc import Collection
from dataclasses import dataclass

from mlsr.errors import FormulaError
from mlsr.formula.syntax import NAME, Node, check_text, parse, quote, summands
from mlsr.formula.transforms import TRANSFORMS

Terms = list[tuple[bool, Node]]


@dataclass(frozen=True)
class Parts:
    """The pieces of ``response ~ terms + sr(searched) + offset(...) | levels``.

    Terms come with whether they are added. ``searched`` is None without ``sr()``. ``levels`` lists the columns of
    each level, outermost first. ``auto`` is None without ``auto()``, and else the columns named in it.
    """

    response: Node
    right: Node
    terms: Terms
    searched: Terms | None
    offsets: list[Node]
    levels: list[tuple[str, ...]]
    auto: list[str] | None


def split(formula: str, columns: Collection[str] = ()) -> Parts:
    """Parse a formula; the table's ``columns`` serve to point out missing backticks."""
    check_text(formula)
    _check_backticks(formula, columns)
    top = parse(formula)
    if top.kind != "~" or sum(node.kind == "~" for node in top.walk()) > 1:
        raise FormulaError("A formula has one ~, with the response on its left, as in 'y ~ sr(x) | group'.")
    response, right = top.children
    grouping = None
    if right.kind == "|":
        right, grouping = right.children
    for node in right.walk():
        if node.kind == "|":
            raise FormulaError(
                f"Name the level once, at the end, as in '{response.text} ~ sr(x) | {node.children[1].text}', and not "
                f"as ({node.text}). Which parameters vary is chosen in the fit. Nested levels are written a/b; "
                "crossed levels are not supported."
            )
    terms, searched, offsets = _sort_terms(right)
    if grouping is not None and grouping.calls("auto"):
        return Parts(response, right, terms, searched, offsets, [], _auto_columns(grouping))
    levels = [] if grouping is None else _levels(grouping)
    named = [name for level in levels for name in level]
    if len(set(named)) < len(named):
        raise FormulaError("A column is named twice after |. Write a/b for b nested in a.")
    return Parts(response, right, terms, searched, offsets, levels, None)


def _check_backticks(formula: str, columns: Collection[str]) -> None:
    bare = re.sub(r"`[^`]*`", "`", formula)
    for column in columns:
        if column not in bare or NAME.fullmatch(column):
            continue
        # A name such as "log(x)" also reads as a term, and that reading stands.
        readable = all(word in columns or word in TRANSFORMS for word in NAME.findall(column))
        if not readable and re.search(rf"(?<![\w.]){re.escape(column.strip())}(?![\w.])", bare):
            raise FormulaError(f"The column {column!r} needs backticks in a formula: write {quote(column)}.")


def _sort_terms(right: Node) -> tuple[Terms, Terms | None, list[Node]]:
    terms: Terms = []
    searched, offsets = None, []
    for added, term in summands(right):
        inner = term
        if added and term.calls("sr", "offset"):
            if len(term.children) != 1:
                raise FormulaError(f"{term.text} takes one argument: join terms with +, as in {term.value}(x1 + x2).")
            inner = term.children[0]
            if term.value == "offset":
                offsets.append(inner)
            elif searched is None:
                searched = summands(inner)
            else:
                raise FormulaError("A formula has one sr(). Put all the predictors in it: sr(x1 + x2).")
        else:
            terms.append((added, term))
        for node in inner.walk():
            if node.calls("sr", "offset"):
                raise FormulaError(f"{node.text} must be a term of its own, added to the others with +.")
    return terms, searched, offsets


def _levels(node: Node) -> list[tuple[str, ...]]:
    if node.kind == "/":
        return _levels(node.children[0]) + _levels(node.children[1])
    if node.kind in ("+", "*"):
        left, right = (child.text for child in node.children)
        raise FormulaError(
            f"Crossed levels ({node.text}) are not supported. Write {left}/{right} if one is nested in the other, "
            f"{left}:{right} for one group for each combination, or enter one as a linear term with C()."
        )
    if any(piece.kind not in ("name", ":") for piece in node.walk()):
        raise FormulaError(f"After | comes a column, a:b, a/b or auto(), not {node.text!r}.")
    return [tuple(node.names())]


def _auto_columns(call: Node) -> list[str]:
    if any(piece.kind not in ("name", "+") for child in call.children for piece in child.walk()):
        raise FormulaError(f"auto() takes nothing, or columns joined by +, as in auto(a + b); got {call.text}.")
    return call.names()
