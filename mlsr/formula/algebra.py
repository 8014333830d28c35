"""Linear terms such as ``a*b`` expanded and coded by formulaic.

Formulaic evaluates what it is given, so it sees only the aliases v0, v1, ... and never the user's text or rows.
"""

import math
import re
from collections.abc import Callable
from functools import lru_cache

import pandas as pd

from mlsr.errors import FormulaError
from mlsr.formula.parts import Terms
from mlsr.formula.syntax import Node

MAX_COLUMNS = 500

# For each column, its factors: the variable, and the category that it indicates if it has any.
Product = tuple[tuple[Node, int | None], ...]


def expand(terms: Terms, n_categories: Callable[[Node], int]) -> list[Product]:
    """List the treatment-coded columns of linear terms, without the intercept.

    ``n_categories`` counts a variable's categories, and gives 0 for a numeric one.
    """
    aliases: dict[Node, int] = {}
    written = [("+" if added else "-", *_alias(term, aliases)) for added, term in terms]
    _check_size(sum(count for _, _, count in written))
    text = " ".join(["1", *(f"{sign} {term}" for sign, term, _ in written)])
    variables = list(aliases)
    coded = _code(text, tuple(n_categories(node) for node in variables))
    return [tuple((variables[alias], category) for alias, category in product) for product in coded]


def _check_size(count: int) -> None:
    if count > MAX_COLUMNS:
        raise FormulaError(
            f"The linear terms would make more than {MAX_COLUMNS} columns, the limit. Use fewer interactions; a "
            "column with many labels belongs after |, as a level."
        )


def _alias(node: Node, aliases: dict[Node, int]) -> tuple[str, int]:
    """Rewrite a term in aliases, and bound the number of terms that it expands to."""
    if node.kind in ("name", "call"):
        return f"v{aliases.setdefault(node, len(aliases))}", 1
    if node.kind not in ("+", "-", "*", ":", "/") or any(child.kind == "number" for child in node.children):
        raise FormulaError(f"{node.text!r} is not a term. Arithmetic goes inside I(), as in I(x**2).")
    (left, on_left), (right, on_right) = (_alias(child, aliases) for child in node.children)
    count = {":": on_left * on_right, "*": on_left * on_right + on_left + on_right}.get(node.kind, on_left + on_right)
    return f"({left} {node.kind} {right})", count


@lru_cache(maxsize=64)
def _code(text: str, counts: tuple[int, ...]) -> list[list[tuple[int, int | None]]]:
    from formulaic import Formula
    from formulaic.errors import FormulaicError

    try:
        formula = Formula(text)
    except (FormulaicError, TypeError) as error:
        raise FormulaError("The linear terms cancel inside an interaction. Write each term out.") from error
    used = [[counts[int(factor.expr[1:])] for factor in term.factors if factor.expr != "1"] for term in formula]
    _check_size(sum(math.prod(max(count, 1) for count in term) for term in used) - 1)
    # Coding an interaction visits every subset of its categorical factors.
    _check_size(max(2 ** sum(count > 0 for count in term) for term in used))
    row = {f"v{alias}": pd.Categorical([0], range(count)) if count else [1.0] for alias, count in enumerate(counts)}
    names = formula.get_model_matrix(pd.DataFrame(row), context={}, output="numpy").model_spec.column_names
    factors = [re.findall(r"v(\d+)(?:\[(?:T\.)?(\d+)\])?", name) for name in names if name != "Intercept"]
    return [[(int(alias), int(category) if category else None) for alias, category in found] for found in factors]
