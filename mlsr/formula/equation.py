"""An equation that the user wrote, as a tree over columns and parameters."""

import math
import warnings
from collections.abc import Callable, Collection

from mlsr.errors import FormulaError, MlsrWarning
from mlsr.formula.parts import Parts
from mlsr.formula.syntax import Node, quote
from mlsr.formula.table import nearest
from mlsr.formula.transforms import Learner, constant
from mlsr.structures.tree import UNARY, Tree

_OPERATORS = {"+": "add", "-": "sub", "*": "mul", "/": "div", "**": "pow", "neg": "neg"}
_LOG_BASES = {"log2": 2, "log10": 10}


def equation_of(parts: Parts) -> Node:
    """Return the right-hand side of an ``nlme`` formula, without its offsets."""
    if parts.searched is not None:
        raise FormulaError("nlme() fits an equation that you write, such as 'y ~ a + b*x | g'. Give sr() to msr().")
    if not parts.offsets:
        return parts.right
    if not parts.terms:
        raise FormulaError("The equation has only an offset. Add a parameter, as in 'y ~ a + offset(x) | g'.")
    (added, node), *others = parts.terms
    node = node if added else Node("neg", children=(node,), text=f"-({node.text})")
    for added, term in others:
        sign = "+" if added else "-"
        node = Node(sign, children=(node, term), text=f"{node.text} {sign} {term.text}")
    return node


def read_equation(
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

    def convert(piece: Node, inside_data: bool) -> Tree:
        operator = piece.value if piece.calls(*UNARY, *_LOG_BASES, "I") else _OPERATORS.get(piece.kind)
        if piece.kind == "name" and piece.value in parameters:
            return ("p", parameters.index(piece.value))
        only_data = not set(piece.names()) & set(parameters)
        if only_data:
            recipe = learner.recipe(piece)
            if recipe[0] == "number":
                return ("c", recipe[1])
            if (position := position_of(piece, operator is None)) is not None:
                return ("x", position)
            if not inside_data:
                learner.values(recipe, piece.label)
        if operator is None or (piece.kind == "call" and len(piece.children) != 1):
            raise FormulaError(
                f"{piece.text} cannot hold a parameter. An equation is made of + - * / **, and exp, log, sqrt, sin "
                "and cos of one argument."
            )
        children = [convert(child, only_data) for child in piece.children]
        if operator in _LOG_BASES:
            return ("div", ("log", *children), ("c", math.log(_LOG_BASES[operator])))
        return children[0] if operator == "I" else (operator, *children)

    return convert(node, False), tuple(parameters)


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
