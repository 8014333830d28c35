"""Formulas that leave the level open, with ``| auto()``."""

from typing import Any

from mlsr.errors import FormulaError
from mlsr.formula.algebra import Terms
from mlsr.formula.build import reserved_columns
from mlsr.formula.parts import centring_columns, split
from mlsr.formula.syntax import Node, quote, variable
from mlsr.formula.table import as_frame, column, kind_of, mostly_numbers
from mlsr.formula.transforms import CENTRING


def auto_candidates(formula: str, data: Any, weights: Any = None, censored: str | None = None) -> list[str] | None:
    """List the columns that ``| auto()`` offers as the level; None if the formula has no ``auto()``.

    They are those named in it, or else all but the response, the offsets, the weights, the censoring and the
    levels of random terms. Whether a candidate has a usable number of groups is left to the caller.
    """
    frame = as_frame(data)
    parts = split(formula, frame.columns)
    if parts.auto is None:
        return None
    taken = reserved_columns(parts, weights, censored)
    for name in parts.auto:
        column(frame, name)
        if name in taken:
            raise FormulaError(
                f"{name!r} is the response, an offset, the weights, the censoring or already a level, so it cannot be "
                "in auto()."
            )
    return parts.auto or [name for name in frame.columns if name not in taken]


def with_level(formula: str, level: str | None, data: Any = None) -> str:
    """Rewrite a formula with a column as its level, or with none; that column is no longer a predictor.

    Given the ``data``, text columns leave ``sr()`` as well: under ``auto()`` they are candidates, not predictors.
    """
    frame = None if data is None else as_frame(data)
    parts = split(formula, () if frame is None else frame.columns)
    text = [] if frame is None else [name for name in frame.columns if kind_of(column(frame, name)) != "number"]

    def rewrite(terms: Terms, leaving: list[str]) -> str:
        kept = [(added, term) for added, term in terms if not added or not _predictors(term) & {level, *leaving}]
        if frame is not None and any(term.kind == "dot" for _, term in kept):
            # The dot skips text, but refuses labels such as 1, 2, 3a as a spoilt numeric column.
            spoilt = [variable(name) for name in text if name != level and mostly_numbers(frame[name])]
            kept += [(False, node) for node in spoilt if (False, node) not in kept]
        return " ".join(f"{'+' if added else '-'} {term.spelt}" for added, term in kept).removeprefix("+ ")

    pieces = [rewrite(parts.terms, [])]
    if parts.searched is not None:
        pieces.append(f"sr({rewrite(parts.searched, text) or 1})")
    pieces += [f"offset({node.text})" for node in parts.offsets]
    pieces += [term.spelt for term in parts.random]
    right = " + ".join(filter(None, pieces)) or "1"
    return f"{parts.response.text} ~ {right}" + ("" if level is None else f" | {quote(level)}")


def _predictors(node: Node) -> set[str]:
    """Name the columns that a term reads, other than to find the groups in which it centres."""
    if node.kind == "name":
        return {node.value}
    return set().union(*map(_predictors, node.children[:1] if node.calls(*CENTRING) else node.children))


def label_columns(formula: str) -> list[str]:
    """List the columns that a formula names as groups, whose values are labels however they look."""
    parts = split(formula)
    return list(dict.fromkeys([*(parts.auto or ()), *parts.level_columns(), *centring_columns(parts.right)]))
