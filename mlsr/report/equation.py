"""A tree as plain text and as LaTeX, in its own order of terms and without loading SymPy."""

import math
from collections.abc import Sequence
from fractions import Fraction
from typing import Any, NamedTuple

from mlsr.report.render import escape_latex
from mlsr.structures.operators import OPERATORS
from mlsr.structures.symbolic import is_whole, to_sympy
from mlsr.structures.tree import LEAVES, Tree, columns

SUM, PRODUCT, POWER, ATOM = range(4)
GREEK = frozenset(
    {"alpha", "beta", "gamma", "delta", "epsilon", "eta", "theta", "kappa", "lambda", "mu", "nu", "rho", "sigma"}
    | {"tau", "phi", "psi", "omega", "pi"}
)
# The largest numerator and denominator of a multiple of pi.
MOST_PI = 1000


class Indexed(NamedTuple):
    """A parameter that has a value for each category, such as ``effect[Diet]``."""

    stem: str
    categories: str


Names = Sequence[str | Indexed]


def as_text(tree: Tree, names: Sequence[str], parameters: Names) -> str:
    """Write a tree in the notation of a formula, given its columns' and its parameters' names."""
    written = [name if isinstance(name, str) else f"{name.stem}[{name.categories}]" for name in parameters]
    pi = repr(math.pi) if "pi" in (*names, *written) else "pi"
    return _write(_with_pi(tidied(tree)), [quoted(name) for name in names], [*written, pi], False)[0]


def as_latex(tree: Tree, names: Sequence[str], parameters: Names) -> str:
    """Write a tree as LaTeX mathematics, given its columns' and its parameters' names."""
    written = [_italic(name) if isinstance(name, str) else _indexed(name) for name in (*parameters, "pi")]
    return _write(_with_pi(tidied(tree)), [upright(name) for name in names], written, True)[0]


def as_sympy(tree: Tree, expressions: Sequence[Any], parameters: Sequence[str]) -> Any:
    """Convert a tree to SymPy, given an expression for each column and its parameters' names."""
    import sympy

    whole = to_sympy(tidied(tree), expressions, parameters)
    multiples = {number: _over_pi(float(number)) for number in whole.atoms(sympy.Float)}
    return whole.xreplace({number: sympy.Rational(own) * sympy.pi for number, own in multiples.items() if own})


def tidied(tree: Tree) -> Tree:
    """Cancel double minus signs, and write the root of a square as an absolute value. No value changes."""
    if tree[0] in LEAVES:
        return tree
    tree = (tree[0], *map(tidied, tree[1:]))
    match tree:
        case ("neg", inner):
            return _negated(inner)
        case ("sub", left, right) if _starts_negative(right):
            return "add", left, _negated(right)
        case ("mul" | "div", left, right) if right[0] in ("neg", "c") and _starts_negative(right):
            return _negated((tree[0], left, _negated(right)))
        case ("sqrt", square) | ("pow" | "spow", square, ("c", 0.5)):
            if square[0] in ("pow", "mul") and square[2] == (("c", 2) if square[0] == "pow" else square[1]):
                return "abs", square[1]
    return tree


def _starts_negative(tree: Tree) -> bool:
    if tree[0] in ("add", "sub", "mul", "div"):
        return _starts_negative(tree[1])
    return tree[0] == "neg" or (tree[0] == "c" and tree[1] < 0)


def _negated(tree: Tree) -> Tree:
    if not _starts_negative(tree):
        return "neg", tree
    if tree[0] in ("neg", "c"):
        return tree[1] if tree[0] == "neg" else ("c", -tree[1])
    turned = {"add": "sub", "sub": "add"}.get(tree[0], tree[0]), _negated(tree[1]), tree[2]
    return tidied(turned) if turned[0] == "sub" else turned


def _over_pi(value: float) -> Fraction | None:
    """Return a number as a simple multiple of pi, if it is one to rounding."""
    ratio = Fraction(value / math.pi).limit_denominator(MOST_PI) if abs(value) < MOST_PI * math.pi else Fraction(0)
    return (
        ratio if 0 < abs(ratio.numerator) <= MOST_PI and math.isclose(ratio * math.pi, value, rel_tol=1e-14) else None
    )


def _with_pi(tree: Tree) -> Tree:
    """Write multiples of pi with a last parameter that stands for it."""
    if tree[0] == "mul" and tree[2][0] == "c" and _over_pi(tree[2][1]):
        tree = "mul", tree[2], tree[1]
    if tree[0] not in LEAVES:
        return (tree[0], *map(_with_pi, tree[1:]))
    if tree[0] != "c" or not (ratio := _over_pi(tree[1])):
        return tree
    times: Tree = ("p", -1) if abs(ratio.numerator) == 1 else ("mul", ("c", abs(ratio.numerator)), ("p", -1))
    whole = times if ratio.denominator == 1 else ("div", times, ("c", ratio.denominator))
    return whole if ratio > 0 else ("neg", whole)


def _indexed(name: Indexed) -> str:
    stem, _, subscript = name.stem.partition("_")
    return (
        upright(stem)
        + (f"_{{{upright(subscript)}}}" if subscript else "")
        + rf"\left[{upright(name.categories)}\right]"
    )


def quoted(name: str) -> str:
    """Put backticks round a column's name where it could be misread as arithmetic."""
    stem = name.split("(")[0].split("[")[0]
    whole = stem.replace(".", "_").isidentifier() and (stem == name or name[-1] in ")]")
    return name if whole or name.startswith("`") else f"`{name}`"


def upright(name: str) -> str:
    """Write a name as upright text inside LaTeX mathematics."""
    return rf"\textrm{{{escape_latex(name)}}}"


def _italic(name: str) -> str:
    stem, _, subscript = name.partition("_")
    if stem in GREEK:
        letter = "\\" + stem
    elif len(stem) == 1 and stem.isascii() and stem.isalpha():
        letter = stem
    else:
        return rf"\textit{{{escape_latex(name)}}}"
    return f"{letter}_{{{upright(subscript)}}}" if subscript else letter


def _number(value: float, latex: bool) -> tuple[str, int]:
    text = str(int(value)) if is_whole(value) else repr(float(value))
    digits, _, exponent = text.partition("e")
    if not (latex and exponent):
        return text, ATOM if value >= 0 else PRODUCT
    factor = {"1": "", "-1": "-"}.get(digits, rf"{digits} \times ")
    return f"{factor}10^{{{int(exponent)}}}", PRODUCT if factor else POWER


def _write(tree: Tree, names: Sequence[str], parameters: Sequence[str], latex: bool) -> tuple[str, int]:
    """Return the text, and how tightly its outermost operator binds."""
    brackets = r"\left({}\right)" if latex else "({})"

    def part(node: Tree, least: int = SUM) -> str:
        text, binding = _write(node, names, parameters, latex)
        return brackets.format(text) if binding < least else text

    def after_operator(node: Tree, least: int) -> str:
        text = part(node, least)
        return brackets.format(text) if text.startswith("-") else text

    def written(name: str, *arguments: str) -> str:
        return (OPERATORS[name].latex if latex else OPERATORS[name].text).format(*arguments)

    # Fraction bars and raised exponents group their contents without brackets.
    match tree:
        case ("x", column):
            return names[column], ATOM
        case ("p", parameter):
            return parameters[parameter], ATOM
        case ("c", value):
            return _number(value, latex)
        case ("neg", inner):
            return written("neg", after_operator(inner, PRODUCT)), PRODUCT
        case ("add", left, right):
            term = part(right)
            return written("sub" if term.startswith("-") else "add", part(left), term.removeprefix("-")), SUM
        case ("sub", left, right):
            return written("sub", part(left), after_operator(right, PRODUCT)), SUM
        case ("mul", left, right):
            if right[0] in ("p", "c") and columns(left):
                left, right = right, left
            first, factor = part(left, PRODUCT), after_operator(right, PRODUCT)
            return rf"{first} \cdot {factor}" if latex and factor[0].isdigit() else written(
                "mul", first, factor
            ), PRODUCT
        case ("div", left, right):
            return written("div", part(left, SUM if latex else PRODUCT), part(right, SUM if latex else POWER)), PRODUCT
        case ("pow", base, exponent):
            return written("pow", part(base, ATOM), part(exponent, SUM if latex else ATOM)), POWER
        case ("spow", base, exponent):
            return written("spow", part(base), part(exponent, SUM if latex else ATOM)), PRODUCT
    return written(tree[0], *map(part, tree[1:])), ATOM
