"""The one table of operators, which trees, programs, formulas, SymPy and printing all read."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any

import numpy as np

from mlsr.core import evaluator


@dataclass(frozen=True)
class Operator:
    """What an operator is called, computes and looks like.

    Attributes
    ----------
    name
        Its name in a tree.
    spellings
        The signs or functions that stand for it in a formula.
    arity, opcode
        How many arguments it takes, and its number in ``mlsr.core.evaluator``.
    function, partials
        From NumPy arguments to its value, and to a tuple of its derivatives in each.
    symbolic
        From the ``sympy`` module, which is slow to import, and SymPy arguments to a SymPy expression.
    text, latex
        Templates for its written arguments.
    """

    name: str
    spellings: tuple[str, ...]
    arity: int
    opcode: int
    function: Callable[..., Any]
    partials: Callable[..., tuple[Any, ...]]
    symbolic: Callable[..., Any]
    text: str
    latex: str


def _signed_power(u: Any, v: Any) -> Any:
    return np.sign(u) * np.abs(u) ** v


# ``evaluate=False`` stops SymPy from rewriting a function for complex numbers.
# fmt: off
_ROWS = (
    Operator("add", ("+",), 2, evaluator.ADD, np.add, lambda u, v: (1.0, 1.0),
             lambda s, u, v: u + v, "{} + {}", "{} + {}"),
    Operator("sub", ("-",), 2, evaluator.SUB, np.subtract, lambda u, v: (1.0, -1.0),
             lambda s, u, v: u - v, "{} - {}", "{} - {}"),
    Operator("mul", ("*",), 2, evaluator.MUL, np.multiply, lambda u, v: (v, u),
             lambda s, u, v: u * v, "{}*{}", r"{}\,{}"),
    Operator("div", ("/",), 2, evaluator.DIV, np.divide, lambda u, v: (1 / v, -u / v**2),
             lambda s, u, v: u / v, "{}/{}", r"\frac{{{}}}{{{}}}"),
    Operator("pow", ("**",), 2, evaluator.POW, np.power, lambda u, v: (v * u ** (v - 1), u**v * np.log(u)),
             lambda s, u, v: u**v, "{}**{}", "{}^{{{}}}"),
    Operator("spow", (), 2, evaluator.SPOW, _signed_power,
             lambda u, v: (v * np.abs(u) ** (v - 1), _signed_power(u, v) * np.log(np.abs(u))),
             lambda s, u, v: s.sign(u, evaluate=False) * s.Abs(u, evaluate=False) ** v,
             "sign({0})*abs({0})**{1}", r"\mathrm{{sign}}\left({0}\right)\left|{0}\right|^{{{1}}}"),
    Operator("min", ("min", "pmin", "minimum"), 2, evaluator.MIN, np.minimum,
             lambda u, v: (1.0 * (u <= v), 1.0 * (u > v)),
             lambda s, u, v: s.Min(u, v, evaluate=False), "min({}, {})", r"\min\left({}, {}\right)"),
    Operator("max", ("max", "pmax", "maximum"), 2, evaluator.MAX, np.maximum,
             lambda u, v: (1.0 * (u >= v), 1.0 * (u < v)),
             lambda s, u, v: s.Max(u, v, evaluate=False), "max({}, {})", r"\max\left({}, {}\right)"),
    Operator("neg", (), 1, evaluator.NEG, np.negative, lambda u: (-1.0,),
             lambda s, u: -u, "-{}", "-{}"),
    Operator("exp", ("exp",), 1, evaluator.EXP, np.exp, lambda u: (np.exp(u),),
             lambda s, u: s.exp(u), "exp({})", r"\exp\left({}\right)"),
    Operator("log", ("log",), 1, evaluator.LOG, np.log, lambda u: (1 / u,),
             lambda s, u: s.log(u), "log({})", r"\log\left({}\right)"),
    Operator("sqrt", ("sqrt",), 1, evaluator.SQRT, np.sqrt, lambda u: (0.5 / np.sqrt(u),),
             lambda s, u: s.sqrt(u), "sqrt({})", r"\sqrt{{{}}}"),
    Operator("sin", ("sin",), 1, evaluator.SIN, np.sin, lambda u: (np.cos(u),),
             lambda s, u: s.sin(u), "sin({})", r"\sin\left({}\right)"),
    Operator("cos", ("cos",), 1, evaluator.COS, np.cos, lambda u: (-np.sin(u),),
             lambda s, u: s.cos(u), "cos({})", r"\cos\left({}\right)"),
    Operator("abs", ("abs",), 1, evaluator.ABS, np.abs, lambda u: (np.sign(u),),
             lambda s, u: s.Abs(u, evaluate=False), "abs({})", r"\left|{}\right|"),
    Operator("tanh", ("tanh",), 1, evaluator.TANH, np.tanh, lambda u: (1 - np.tanh(u) ** 2,),
             lambda s, u: s.tanh(u), "tanh({})", r"\tanh\left({}\right)"),
    Operator("arctan", ("arctan", "atan"), 1, evaluator.ARCTAN, np.arctan, lambda u: (1 / (1 + u**2),),
             lambda s, u: s.atan(u), "arctan({})", r"\arctan\left({}\right)"),
)
# fmt: on

OPERATORS = {row.name: row for row in _ROWS}
SPELLINGS = {spelling: row for row in _ROWS for spelling in row.spellings}
KINKS = ("min", "max", "abs")


def uses_only(tree: tuple[Any, ...], operators: Collection[str]) -> bool:
    """Tell whether a tree is written with some operators, named as in a formula. A square counts as a product."""
    if tree[0] not in OPERATORS:
        return True
    name = "mul" if tree[0] == "pow" and tree[2] == ("c", 2.0) else {"spow": "pow", "neg": "sub"}.get(tree[0], tree[0])
    return OPERATORS[name].spellings[0] in operators and all(uses_only(child, operators) for child in tree[1:])
