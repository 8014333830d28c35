"""The transforms that a formula may call, and recipes: how to compute one column from a table.

A recipe is a nested tuple: ``("column", name)``, ``("number", value)``, ``("is", factor, category)``,
``("user", name, function, *arguments)`` for a function from ``context=``, or ``(operation, *arguments)``.
What a transform learns from the fitted rows, such as a mean, is written into the recipe as a number.
"""

import math
from collections.abc import Callable, Iterator, Mapping
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from mlsr.errors import DataError, FormulaError
from mlsr.formula.syntax import COMPARISONS, Node
from mlsr.formula.table import column, n_rows, numbers

Recipe = tuple[Any, ...]
LEAVES = ("column", "is")


def _comparison(test: np.ufunc) -> Callable[[Any, Any], np.ndarray]:
    return lambda left, right: np.where(np.isnan(left) | np.isnan(right), np.nan, test(left, right))


UNARY: dict[str, Callable[..., Any]] = {
    "neg": np.negative,
    **{name: getattr(np, name) for name in ("log", "log2", "log10", "log1p", "exp", "sqrt", "sin", "cos", "abs")},
}
_TESTS = (np.less, np.less_equal, np.greater, np.greater_equal, np.equal, np.not_equal)
BINARY: dict[str, Callable[..., Any]] = {
    "+": np.add,
    "-": np.subtract,
    "*": np.multiply,
    "/": np.divide,
    "**": np.power,
    **{name: _comparison(test) for name, test in zip(COMPARISONS, _TESTS, strict=True)},
}
_OPERATIONS = UNARY | BINARY
# Each operation's partial derivatives, one for each argument.
_PARTIALS: dict[str, Callable[..., tuple[Any, ...]]] = {
    "neg": lambda u: (-1.0,),
    "log": lambda u: (1 / u,),
    "log2": lambda u: (1 / u / math.log(2),),
    "log10": lambda u: (1 / u / math.log(10),),
    "log1p": lambda u: (1 / (1 + u),),
    "exp": lambda u: (np.exp(u),),
    "sqrt": lambda u: (0.5 / np.sqrt(u),),
    "sin": lambda u: (np.cos(u),),
    "cos": lambda u: (-np.sin(u),),
    "abs": lambda u: (np.sign(u),),
    "+": lambda u, v: (1.0, 1.0),
    "-": lambda u, v: (1.0, -1.0),
    "*": lambda u, v: (v, u),
    "/": lambda u, v: (1 / v, -u / v**2),
    "**": lambda u, v: (v * u ** (v - 1), u**v * np.log(u)),
    **dict.fromkeys(COMPARISONS, lambda u, v: (0.0, 0.0)),
}
CATEGORICAL = ("C", "factor")
TRANSFORMS = (*(name for name in UNARY if name != "neg"), "center", "scale", "I", *CATEGORICAL)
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
                "Write powers as I(x**2), or compute the column first."
            )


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
        return _OPERATIONS[recipe[0]](*[compute(argument, read) for argument in recipe[1:]])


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
    partials = _PARTIALS[recipe[0]](*(compute(argument, read) for argument in recipe[1:]))
    pairs = zip(partials, recipe[1:], strict=True)
    return sum(partial * derivative(argument, read, leaf) for partial, argument in pairs if leaf in leaves(argument))


class Learner:
    """Turns pieces of a formula into recipes, on the complete rows of a table."""

    def __init__(self, frame: pd.DataFrame, context: Mapping[str, Any]) -> None:
        self.frame = frame
        self.context = context

    def values(self, recipe: Recipe, label: str) -> np.ndarray:
        """Compute a recipe without indicators on these rows, all of which must come out finite."""
        found = np.broadcast_to(compute(recipe, lambda leaf: numbers(column(self.frame, leaf[1]))), len(self.frame))
        bad = ~np.isfinite(found)
        if bad.any():
            first = int(np.argmax(bad))
            names = dict.fromkeys(leaf[1] for leaf in leaves(recipe))
            where = " and ".join(f"{name} is {self.frame[name].iloc[first]}" for name in names)
            raise DataError(
                f"{label} is infinite or undefined in {n_rows(bad.sum())}{where and ', first where ' + where}. "
                "Drop or correct those rows, or change the term."
            )
        return found

    def recipe(self, node: Node) -> Recipe:
        """Read a piece of a formula as arithmetic."""
        if node.kind == "number":
            return self._number(float(node.value), node)
        if node.kind == "name":
            value = constant(node.value, self.frame, self.context)
            return ("column", node.value) if value is None else self._number(value, node)
        if node.kind == "call":
            return self._call(node)
        if node.kind == "string":
            raise FormulaError(
                f"The label {node.text} cannot enter arithmetic or a comparison. Make a 0/1 column first, such as "
                f"table['kind'] == {node.text}."
            )
        if node.kind not in _OPERATIONS:
            raise FormulaError(f"{node.text!r} is not arithmetic. Use columns, numbers, + - * / ** and transforms.")
        return self._operation(node.kind, node)

    def _number(self, value: float, node: Node) -> Recipe:
        if not math.isfinite(value):
            raise FormulaError(f"{node.text} is not a finite number.")
        return ("number", value)

    def _operation(self, name: str, node: Node) -> Recipe:
        arguments = [self.recipe(child) for child in node.children]
        if all(argument[0] == "number" for argument in arguments):
            return self._number(float(compute((name, *arguments), np.asarray)), node)
        return (name, *arguments)

    def _call(self, node: Node) -> Recipe:
        if node.value not in TRANSFORMS and node.children:
            return ("user", node.value, self.context.get(node.value), *map(self.recipe, node.children))
        if node.value in CATEGORICAL:
            raise FormulaError(f"{node.text} makes categories, which cannot enter arithmetic. Use a 0/1 column.")
        if len(node.children) != 1 or node.children[0].kind == "keyword":
            raise FormulaError(f"{node.value}() takes one argument, without a keyword; got {node.text}.")
        if node.value in UNARY:
            return self._operation(node.value, node)
        inner = self.recipe(node.children[0])
        if node.value == "I":
            return inner
        found = self.values(inner, node.children[0].label)
        centred = ("-", inner, self._number(float(found.mean()), node))
        if node.value == "center":
            return centred
        if found.min() == found.max():
            raise DataError(f"{node.text} is undefined because {node.children[0].text} is constant. Leave it out.")
        return ("/", centred, self._number(float(found.std(ddof=1)), node))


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
    arguments = [symbolic(part, name_of) for part in recipe[1:]]
    if recipe[0] in COMPARISONS:
        return sympy.Piecewise((1, sympy.Rel(*arguments, recipe[0])), (0, True))
    spelt: dict[str, Callable[..., Any]] = {
        "+": sympy.Add,
        "-": lambda left, right: left - right,
        "*": sympy.Mul,
        "/": lambda left, right: left / right,
        "**": sympy.Pow,
        "neg": lambda value: -value,
        "log2": lambda value: sympy.log(value, 2),
        "log10": lambda value: sympy.log(value, 10),
        "log1p": lambda value: sympy.log(1 + value),
        "abs": sympy.Abs,
    }
    return (spelt.get(recipe[0]) or getattr(sympy, recipe[0]))(*arguments)
