"""A formula's syntax tree, cut into response, terms, offsets, random terms and levels."""

import re
from collections.abc import Collection
from dataclasses import dataclass, replace

from mlsr.errors import FormulaError
from mlsr.formula.algebra import Terms
from mlsr.formula.syntax import BARS, NAME, Node, check_text, parse, quote, summands
from mlsr.formula.transforms import CATEGORICAL, CENTRING, TRANSFORMS


@dataclass(frozen=True)
class Grouping:
    """A level as the formula names it: ``b`` in ``a/b`` has the columns a and b. It is open after the trailing bar."""

    name: str
    columns: tuple[str, ...]
    open: bool = False

    @property
    def key(self) -> frozenset[str]:
        """What all spellings of one level share."""
        return frozenset(self.columns)


@dataclass(frozen=True)
class Parts:
    """The pieces of ``response ~ terms + sr(searched) + offset(...) + (random | terms) | grouping``.

    Terms come with whether they are added. ``searched`` is None without ``sr()``. ``levels`` lists each level once,
    in the order of writing. ``auto`` is None without ``auto()``, and else the columns named in it.
    """

    response: Node
    right: Node
    terms: Terms
    searched: Terms | None
    offsets: list[Node]
    random: list[Node]
    grouping: Node | None
    levels: list[Grouping]
    auto: list[str] | None

    def level_columns(self) -> list[str]:
        """List the columns that identify the levels' groups."""
        return list(dict.fromkeys(name for level in self.levels for name in level.columns))


def split(formula: str, columns: Collection[str] = ()) -> Parts:
    """Parse a formula; the table's ``columns`` serve to point out missing backticks."""
    check_text(formula)
    check_backticks(formula, columns)
    top = parse(formula)
    if top.kind != "~" or sum(node.kind == "~" for node in top.walk()) > 1:
        raise FormulaError("A formula has one ~, with the response on its left, as in 'y ~ sr(x) | group'.")
    response, right = top.children
    grouping = None
    if right.kind == "|" and not right.bracketed:
        right, grouping = right.children
    terms, searched, offsets, random = _sort_terms(right)
    levels = [level for term in random for level in groupings(term.children[1])]
    auto = _auto_columns(grouping) if grouping is not None and grouping.calls("auto") else None
    if grouping is not None and auto is None:
        levels += [replace(level, open=True) for level in groupings(grouping)]
    return Parts(response, right, terms, searched, offsets, random, grouping, _merged(levels), auto)


def check_backticks(formula: str, columns: Collection[str]) -> None:
    """Point out a column that the text names without the backticks that it needs."""
    bare = re.sub(r"`[^`]*`", "`", formula)
    for column in columns:
        if column not in bare or NAME.fullmatch(column):
            continue
        # A name such as "log(x)" also reads as a term, and that reading stands.
        readable = all(word in columns or word in TRANSFORMS for word in NAME.findall(column))
        if not readable and re.search(rf"(?<![\w.]){re.escape(column.strip())}(?![\w.])", bare):
            raise FormulaError(f"The column {column!r} needs backticks in a formula: write {quote(column)}.")


def _sort_terms(right: Node) -> tuple[Terms, Terms | None, list[Node], list[Node]]:
    terms: Terms = []
    searched, offsets, random = None, [], []
    for added, term in summands(right):
        inner = term
        if added and term.kind in BARS and term.bracketed:
            random.append(term)
            inner = term.children[0]
        elif added and term.calls("sr", "offset"):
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
            if node.kind in BARS:
                raise FormulaError(
                    f"The bar in {node.text!r} is out of place. A random term stands in brackets and is added to the "
                    "others, as in 'y ~ x + (x | g)'. One more | can end the formula, as in 'y ~ sr(x) | a + b'."
                )
    return terms, searched, offsets, random


def groupings(node: Node) -> list[Grouping]:
    """List the levels of what follows a bar."""
    if node.calls(*CATEGORICAL) and len(node.children) == 1:
        return groupings(node.children[0])
    if node.kind == "name":
        return [Grouping(node.value, (node.value,))]
    if node.kind not in ("+", "/", ":"):
        raise FormulaError(
            "After | comes a column, a:b (each combination), a/b (nested), a + b (crossed) or, at the end of the "
            f"formula, auto(); not {node.text!r}."
        )
    left, right = map(groupings, node.children)
    if node.kind == "+":
        return left + right
    outer = tuple(dict.fromkeys(name for level in left for name in level.columns))
    if any(set(outer) & level.key for level in right):
        raise FormulaError("A column is named twice after |. Write a/b for b nested in a.")
    if node.kind == "/":
        return left + [Grouping(level.name, outer + level.columns) for level in right]
    if len(left) + len(right) > 2:
        raise FormulaError(f"After |, a colon joins single columns. Write each level of {node.text} out, with +.")
    return [Grouping(":".join(outer + right[0].columns), outer + right[0].columns)]


def _merged(levels: list[Grouping]) -> list[Grouping]:
    """Keep each level once, and spell out an inner one whose short name another level has too."""
    first: dict[frozenset[str], Grouping] = {}
    for level in levels:
        earlier = first.get(level.key, level)
        first[level.key] = replace(earlier, open=earlier.open or level.open)
    names = [level.name for level in first.values()]
    return [
        replace(level, name=":".join(level.columns)) if names.count(level.name) > 1 else level
        for level in first.values()
    ]


def centring_columns(node: Node) -> list[str]:
    """List the columns that give the groups of ``within()`` and ``between()`` in a piece of a formula."""
    calls = [piece for piece in node.walk() if piece.calls(*CENTRING)]
    return [name for call in calls for groups in call.children[1:] for name in groups.names()]


def _auto_columns(call: Node) -> list[str]:
    if any(piece.kind not in ("name", "+") for child in call.children for piece in child.walk()):
        raise FormulaError(f"auto() takes nothing, or columns joined by +, as in auto(a + b); got {call.text}.")
    return call.names()
