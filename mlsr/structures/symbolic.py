"""Trees as a person would write them: plain powers where the data allow, and SymPy expressions."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from mlsr.structures.operators import OPERATORS
from mlsr.structures.tree import LEAVES, Tree


def with_plain_powers(tree: Tree, values_of: Callable[[Tree], np.ndarray]) -> Tree:
    """Replace each signed power by the ordinary one where its base is never negative.

    Parameters
    ----------
    tree
        The equation.
    values_of
        Gives a subtree's values at every point that matters.
    """
    if tree[0] in LEAVES:
        return tree
    children = [with_plain_powers(child, values_of) for child in tree[1:]]
    if tree[0] == "spow":
        base = values_of(children[0])
        # At a base of zero the two powers agree only for a positive exponent.
        if np.all(base > 0) or (np.all(base >= 0) and np.all(values_of(children[1])[base == 0] > 0)):
            return ("pow", *children)
    return (tree[0], *children)


def to_sympy(tree: Tree, columns: Sequence[Any], parameters: Sequence[str]) -> Any:
    """Convert a tree to SymPy.

    Parameters
    ----------
    tree
        The equation.
    columns
        A SymPy expression for each column.
    parameters
        A name for each parameter.

    Returns
    -------
    sympy.Expr
        Its symbols carry no assumptions, so that ``Symbol(name)`` and ``subs({name: value})`` find them.
    """
    import sympy

    def convert(node: Tree) -> Any:
        match node:
            case ("x", column):
                return columns[column]
            case ("p", parameter):
                return sympy.Symbol(parameters[parameter])
            case ("c", value):
                return sympy.Integer(int(value)) if is_whole(value) else sympy.Float(repr(float(value)))
        return OPERATORS[node[0]].symbolic(sympy, *map(convert, node[1:]))

    return convert(tree)


def is_whole(value: float) -> bool:
    """Tell whether a constant is best written without a decimal point."""
    return float(value).is_integer() and abs(value) < 1e15
