"""An equation that the user wrote, as a tree over columns and parameters."""

import math
import warnings
from collections.abc import Callable, Collection, Iterable, Mapping
from functools import reduce
from typing import Any

import numpy as np
import pandas as pd

from mlsr.errors import DataError, FormulaError, MlsrError, MlsrWarning
from mlsr.formula.algebra import Expansion, expand
from mlsr.formula.learner import Learner
from mlsr.formula.parts import Parts, check_backticks
from mlsr.formula.syntax import Node, check_text, parse, quote, summands
from mlsr.formula.table import kind_of, listing, mostly_numbers, nearest, spells_numbers
from mlsr.formula.terms import Coder, Column
from mlsr.formula.transforms import CATEGORICAL, CENTRING, IN_EQUATIONS, check_arguments, check_calls, compute, constant
from mlsr.structures.operators import SPELLINGS
from mlsr.structures.tree import Tree

_LOG_BASES = {"log2": 2, "log10": 10}


def equation_of(parts: Parts) -> Node:
    """Return the right-hand side of an ``nlme`` formula, without its offsets."""
    if parts.searched is not None:
        raise FormulaError("nlme() fits an equation that you write, such as 'y ~ a + b*x | g'. Give sr() to msr().")
    if parts.random:
        raise FormulaError(
            f"An equation has no terms such as ({parts.random[0].text}). End the formula with "
            f"'| {parts.random[0].children[1].text}', and name the parameters that vary in varying=."
        )
    if not parts.offsets:
        return parts.right
    if not parts.terms:
        raise FormulaError("The equation has only an offset. Add a parameter, as in 'y ~ a + offset(x) | g'.")
    (added, node), *others = parts.terms
    node = node if added else Node("neg", children=(node,), text=f"-({node.text})")
    for added, term in others:
        sign = "+" if added else "-"
        node = Node(sign, children=(node, term), text=f"{node.text} {sign} {term.spelt}")
    return node


def read_effects(effects: Any, columns: Collection[str], context: Mapping[str, Any]) -> dict[str, Expansion]:
    """Read the linear model that ``effects=`` gives each parameter."""
    if not isinstance(effects, Mapping) or not all(isinstance(text, str) for text in effects.values()):
        raise MlsrError("effects= takes a dict from parameters to their terms, such as {'A': 'Diet + weight'}.")
    found = {}
    for parameter, text in effects.items():
        check_text(text)
        check_backticks(text, columns)
        node = parse(text.strip().removeprefix("~"))
        if any(piece.kind in ("~", "|", "||", "dot") or piece.calls("sr", "offset") for piece in node.walk()):
            raise FormulaError(
                f"effects= takes named linear terms alone, such as 'Diet + weight'; got {text!r}. The parameters that "
                "vary between groups go in varying=."
            )
        check_calls(node, context)
        found[parameter] = expand(summands(node))
        if not found[parameter].intercept:
            raise FormulaError(f"{parameter} is itself the intercept of its effects. Leave 0 or - 1 out of {text!r}.")
    return found


def _check_numeric(node: Node, frame: pd.DataFrame) -> None:
    """Refuse a factor in an equation, where it has no value."""
    factor = node.calls(*CATEGORICAL)
    if node.kind == "name" and node.value in frame.columns:
        values = frame[node.value]
        factor = kind_of(values) in ("text", "category") and not (spells_numbers(values) or mostly_numbers(values))
    if factor:
        raise DataError(
            f"{node.text} holds text or categories, which cannot enter an equation. Let it act on a parameter, as in "
            f"effects={{'A': {node.text!r}}}."
        )
    for child in node.children[:1] if node.calls(*CENTRING) else node.children:
        _check_numeric(child, frame)


def _read_equation(
    node: Node, learner: Learner, columns: Collection[str], position_of: Callable[[Node, bool], int | None]
) -> tuple[Tree, tuple[str, ...]]:
    """Return an equation's tree and its parameters' names, which are the names that are not in ``columns``.

    ``position_of(piece, required)`` gives the row of ``x`` for a piece without parameters. It may give None unless
    ``required``, and the piece is then taken apart.
    """
    names = [name for name in node.names() if name not in columns]
    parameters = [name for name in names if constant(name, learner.frame, learner.context) is None]
    if not parameters:
        raise FormulaError(
            f"{node.text!r} has no parameter: every name in it is a column. Write them out, as in 'a + b*x'."
        )
    _check_spelling(node, parameters, columns)

    def convert(piece: Node) -> Tree:
        spelling = piece.value if piece.kind == "call" else piece.kind
        known = spelling in (*IN_EQUATIONS, *_LOG_BASES, "I") and not piece.calls("neg")
        if piece.kind == "name" and piece.value in parameters:
            return ("p", parameters.index(piece.value))
        if not set(piece.names()) & set(parameters):
            recipe = learner.recipe(piece)
            if recipe[0] == "number":
                return ("c", recipe[1])
            if (position := position_of(piece, not known)) is not None:
                return ("x", position)
            _check_domain(piece, learner)
        if not known:
            raise FormulaError(
                f"{piece.text} cannot hold a parameter. An equation is made of {' '.join(SPELLINGS)} "
                f"{' '.join(_LOG_BASES)}."
            )
        if piece.kind == "call":
            check_arguments(piece)
        children = [convert(child) for child in piece.children]
        if spelling in _LOG_BASES:
            return ("div", ("log", *children), ("c", math.log(_LOG_BASES[spelling])))
        if spelling == "I":
            return children[0]
        name = IN_EQUATIONS[spelling].name
        return (name, *children) if len(children) == 1 else reduce(lambda u, v: (name, u, v), children)

    return convert(node), tuple(parameters)


def _check_domain(piece: Node, learner: Learner) -> None:
    """Refuse an operation that is undefined for finite columns, as ``log(-1)`` is.

    An infinity such as ``log(0)`` passes, since the whole equation can still have a limit there.
    """
    recipe = learner.recipe(piece)
    undefined = np.isnan(compute(recipe, learner.read))
    for child in piece.children:
        undefined = undefined & np.isfinite(compute(learner.recipe(child), learner.read))
    learner.refuse(undefined, recipe, piece.label)


def _check_spelling(node: Node, parameters: list[str], columns: Collection[str]) -> None:
    """Point out a misspelt column, which would otherwise pass as a parameter."""
    used = node.names()
    unused = [name for name in columns if name not in used]
    reads_data = len(unused) < len(columns)
    for name in parameters:
        close = nearest(name, unused, 0.85 if reads_data else 0.7) if len(name) > 2 else None
        if close is None:
            continue
        message = f"{name!r} is not a column, so it would be a parameter. Did you mean {quote(close)}?"
        if not reads_data or quote(name) != name:
            raise FormulaError(message)
        warnings.warn(message, MlsrWarning, stacklevel=5)


def _position(piece: Node, columns: list[Column]) -> int | None:
    matches = (place for place, found in enumerate(columns) if found.role == "search" and found.node == piece)
    return next(matches, None)


def own_equation(
    equation: Node, coder: Coder, frame: pd.DataFrame, columns: list[Column]
) -> tuple[Tree, tuple[str, ...]]:
    """Read the equation of ``nlme``, adding its predictors to ``columns``."""

    def position_of(piece: Node, required: bool) -> int | None:
        if required and _position(piece, columns) is None:
            columns.append(coder.numeric(piece, "search"))
        return _position(piece, columns)

    _check_numeric(equation, coder.frame)
    return _read_equation(equation, coder, frame.columns, position_of)


def offered_equations(
    structures: Any, coder: Coder, frame: pd.DataFrame, columns: list[Column]
) -> list[tuple[Tree, tuple[str, ...]]]:
    """Read the equations of ``structures=``."""
    if structures is None:
        return []
    if isinstance(structures, Mapping):
        raise MlsrError("structures= takes a list of equations, such as ['A*x/(K + x)'], not a dict.")
    texts = [structures] if isinstance(structures, str) or not isinstance(structures, Iterable) else structures
    return [_offered(text, coder, frame, columns) for text in texts]


def _offered(text: str, coder: Coder, frame: pd.DataFrame, columns: list[Column]) -> tuple[Tree, tuple[str, ...]]:
    """Read one of ``structures=``, which can use only the predictors of ``sr()``."""
    node = parse(text)
    if node.kind in ("~", "|"):
        raise FormulaError(f"A structure is a right-hand side alone, such as 'a + b*x'; got {text!r}.")
    check_calls(node, coder.context)
    searched = [found for found in columns if found.role == "search"]
    allowed = {name for found in searched if found.node for name in found.node.names()}

    def refusal(name: str) -> FormulaError:
        return FormulaError(
            f"The structure {text!r} reads {name!r}, which is not among the predictors of sr(): "
            f"{listing(found.name for found in searched)}. Add it there, or give the parameter another name."
        )

    def position_of(piece: Node, required: bool) -> int | None:
        position = _position(piece, columns)
        if required and position is None:
            raise refusal(piece.label)
        return position

    for name in node.names():
        if name in frame.columns and name not in allowed:
            raise refusal(name)
    return _read_equation(node, coder, frame.columns, position_of)
