"""The transforms that a formula may call, and recipes: how to compute one column from a table.

A recipe is a nested tuple: ``("column", name)``, ``("number", value)``, ``("is", factor, category)``,
``("within", centre)`` or ``("between", centre)`` for a part of one of the encoder's ``centres``,
``("user", name, function, *arguments)`` for a function from ``context=``, or ``(operation, *arguments)``.
What a transform learns from the fitted rows, such as a mean, is written into the recipe as a number.
"""

import math
from collections.abc import Callable, Iterator, Mapping
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from mlsr.errors import DataError, FormulaError
from mlsr.formula.syntax import COMPARISONS, Node
from mlsr.structures.operators import OPERATORS, SPELLINGS

Recipe = tuple[Any, ...]
CENTRING = ("within", "between")
LEAVES = ("column", "is", *CENTRING)


class Operation(NamedTuple):
    """What a recipe needs of an operation, as in ``mlsr.structures.operators.Operator``."""

    arity: int
    function: Callable[..., Any]
    partials: Callable[..., tuple[Any, ...]]
    symbolic: Callable[..., Any]


def _comparison(sign: str, test: np.ufunc) -> Operation:
    return Operation(
        2,
        lambda u, v: np.where(np.isnan(u) | np.isnan(v), np.nan, test(u, v)),
        lambda u, v: (0.0, 0.0),
        lambda s, u, v: s.Piecewise((1, s.Rel(u, v, sign)), (0, True)),
    )


_TESTS = (np.less, np.less_equal, np.greater, np.greater_equal, np.equal, np.not_equal)
# The operators of equations under each of their spellings, and those that apply to columns alone.
IN_EQUATIONS = {**SPELLINGS, "neg": OPERATORS["neg"]}
OPERATIONS = {
    **{name: Operation(row.arity, row.function, row.partials, row.symbolic) for name, row in IN_EQUATIONS.items()},
    "log2": Operation(1, np.log2, lambda u: (1 / u / math.log(2),), lambda s, u: s.log(u, 2)),
    "log10": Operation(1, np.log10, lambda u: (1 / u / math.log(10),), lambda s, u: s.log(u, 10)),
    "log1p": Operation(1, np.log1p, lambda u: (1 / (1 + u),), lambda s, u: s.log(1 + u)),
    **{sign: _comparison(sign, test) for sign, test in zip(COMPARISONS, _TESTS, strict=True)},
}
BINARY = tuple(name for name, row in OPERATIONS.items() if row.arity == 2)
FUNCTIONS = tuple(name for name in OPERATIONS if name.isidentifier() and name != "neg")
CATEGORICAL = ("C", "factor", "as.factor")
TRANSFORMS = (*FUNCTIONS, "center", "scale", *CENTRING, "poly", "I", *CATEGORICAL)
_SELF_STARTING = {
    "SSasymp": "Asym + (R0 - Asym)*exp(-exp(lrc)*x)",
    "SSasympOff": "Asym*(1 - exp(-exp(lrc)*(x - c0)))",
    "SSasympOrig": "Asym*(1 - exp(-exp(lrc)*x))",
    "SSbiexp": "A1*exp(-exp(lrc1)*x) + A2*exp(-exp(lrc2)*x)",
    "SSfol": "Dose*exp(lKe + lKa - lCl)*(exp(-exp(lKe)*x) - exp(-exp(lKa)*x))/(exp(lKa) - exp(lKe))",
    "SSfpl": "A + (B - A)/(1 + exp((xmid - x)/scal))",
    "SSgompertz": "Asym*exp(-b2*b3**x)",
    "SSlogis": "Asym/(1 + exp((xmid - x)/scal))",
    "SSmicmen": "Vm*x/(K + x)",
    "SSweibull": "Asym - Drop*exp(-exp(lrc)*x**pwr)",
}


def check_calls(node: Node, context: Mapping[str, Any], also: tuple[str, ...] = ()) -> None:
    """Refuse any call of a function that is neither listed nor in ``context``."""
    for piece in node.walk():
        if piece.kind == "call" and not (piece.calls(*TRANSFORMS, *also) or callable(context.get(piece.value))):
            if piece.value in _SELF_STARTING:
                raise FormulaError(
                    f"{piece.value}() is R's. Write its equation out, as in '{_SELF_STARTING[piece.value]}'; "
                    "no starting values are needed."
                )
            raise FormulaError(
                f"{piece.value}() is not a transform that a formula can call; those are {', '.join(TRANSFORMS)}. "
                "Write powers as I(x^2), or compute the column first."
            )


def check_arguments(call: Node) -> None:
    """Refuse a call with keywords or the wrong number of arguments; ``min`` and ``max`` take two or more."""
    several = call.value in BINARY
    right_number = len(call.children) > 1 if several else len(call.children) == 1
    if not right_number or any(child.kind == "keyword" for child in call.children):
        count = "two or more arguments, which it compares row by row" if several else "one argument"
        raise FormulaError(f"{call.value}() takes {count}, without a keyword; got {call.text}.")


def constant(name: str, frame: pd.DataFrame, context: Mapping[str, Any]) -> float | None:
    """Return the number that a name stands for, unless a column has that name."""
    value = context.get(name, math.pi if name == "pi" else None)
    return float(value) if isinstance(value, Real) and name not in frame.columns else None


def leaves(recipe: Recipe) -> Iterator[Recipe]:
    """Yield the columns and indicators that a recipe reads."""
    if recipe[0] in LEAVES:
        yield recipe
    elif recipe[0] != "number":
        for argument in recipe[3 if recipe[0] == "user" else 1 :]:
            yield from leaves(argument)


def compute(recipe: Recipe, read: Callable[[Recipe], np.ndarray]) -> Any:
    """Follow a recipe, with ``read`` giving the values of its leaves."""
    if recipe[0] == "number":
        return np.float64(recipe[1])
    if recipe[0] in LEAVES:
        return read(recipe)
    if recipe[0] == "user":
        arguments = [compute(argument, read) for argument in recipe[3:]]
        try:
            return np.asarray(recipe[2](*arguments), dtype=float).reshape(np.broadcast(*arguments).shape)
        except Exception as error:
            raise DataError(f"{recipe[1]}() from context= must give one number for each row: {error}") from error
    with np.errstate(all="ignore"):
        return OPERATIONS[recipe[0]].function(*[compute(argument, read) for argument in recipe[1:]])


@np.errstate(all="ignore")
def derivative(recipe: Recipe, read: Callable[[Recipe], np.ndarray], leaf: Recipe) -> Any:
    """Differentiate a recipe in one of the columns that it reads. A function from ``context=`` is differenced."""
    if recipe == leaf:
        return 1.0
    if recipe[0] == "user":
        step = 1e-6 * np.where(read(leaf) == 0, 1, np.abs(read(leaf)))

        def at(shift: np.ndarray) -> Any:
            return compute(recipe, lambda other: read(other) + shift * (other == leaf))

        return (at(step) - at(-step)) / (2 * step)
    partials = OPERATIONS[recipe[0]].partials(*(compute(argument, read) for argument in recipe[1:]))
    pairs = zip(partials, recipe[1:], strict=True)
    return sum(partial * derivative(argument, read, leaf) for partial, argument in pairs if leaf in leaves(argument))


def symbolic(recipe: Recipe, name_of: Callable[[Recipe], str]) -> Any:
    """Write a recipe in SymPy, with ``name_of`` naming the symbol of each leaf."""
    import sympy
    from sympy.utilities.lambdify import implemented_function

    if recipe[0] == "number":
        whole = float(recipe[1]).is_integer() and abs(recipe[1]) < 1e4
        return sympy.Integer(int(recipe[1])) if whole else sympy.Float(recipe[1])
    if recipe[0] in LEAVES:
        return sympy.Symbol(name_of(recipe))
    if recipe[0] == "user":
        return implemented_function(recipe[1], recipe[2])(*[symbolic(part, name_of) for part in recipe[3:]])
    return OPERATIONS[recipe[0]].symbolic(sympy, *[symbolic(part, name_of) for part in recipe[1:]])
