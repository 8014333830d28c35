"""A tree as plain text and as LaTeX, in its own order of terms and without loading SymPy."""

from collections.abc import Sequence
from dataclasses import dataclass

from mlsr.report.render import escape_latex
from mlsr.structures.symbolic import is_whole
from mlsr.structures.tree import Tree, columns

SUM, PRODUCT, POWER, ATOM = range(4)
GREEK = frozenset(
    {"alpha", "beta", "gamma", "delta", "epsilon", "eta", "theta", "kappa", "lambda", "mu", "nu", "rho", "sigma"}
    | {"tau", "phi", "psi", "omega"}
)


@dataclass(frozen=True)
class _Notation:
    """Templates for what differs between the two notations."""

    brackets: str
    product: str
    quotient: str
    power: str
    signed_power: str
    root: str
    call: str
    # Fraction bars and raised exponents group their contents without brackets.
    stacks: bool


_TEXT = _Notation("({})", "{}*{}", "{}/{}", "{}**{}", "sign({0})*abs({0})**{1}", "sqrt({})", "{}({})", False)
_LATEX = _Notation(
    r"\left({}\right)",
    r"{}\,{}",
    r"\frac{{{}}}{{{}}}",
    "{}^{{{}}}",
    r"\mathrm{{sign}}\left({0}\right)\left|{0}\right|^{{{1}}}",
    r"\sqrt{{{}}}",
    r"\{}\left({}\right)",
    True,
)


def as_text(tree: Tree, names: Sequence[str], parameters: Sequence[str]) -> str:
    """Write a tree in the notation of a formula, given its columns' and its parameters' names."""
    return _write(tree, [quoted(name) for name in names], parameters, _TEXT)[0]


def as_latex(tree: Tree, names: Sequence[str], parameters: Sequence[str]) -> str:
    """Write a tree as LaTeX mathematics, given its columns' and its parameters' names."""
    return _write(tree, [upright(name) for name in names], [_italic(name) for name in parameters], _LATEX)[0]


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


def _write(tree: Tree, names: Sequence[str], parameters: Sequence[str], notation: _Notation) -> tuple[str, int]:
    """Return the text, and how tightly its outermost operator binds."""

    def part(node: Tree, least: int = SUM) -> str:
        text, binding = _write(node, names, parameters, notation)
        return notation.brackets.format(text) if binding < least else text

    def after_operator(node: Tree, least: int) -> str:
        text = part(node, least)
        return notation.brackets.format(text) if text.startswith("-") else text

    match tree:
        case ("x", column):
            return names[column], ATOM
        case ("p", parameter):
            return parameters[parameter], ATOM
        case ("c", value):
            return (str(int(value)) if is_whole(value) else repr(float(value))), (ATOM if value >= 0 else PRODUCT)
        case ("neg", inner):
            return f"-{after_operator(inner, PRODUCT)}", PRODUCT
        case ("add", left, right):
            term = part(right)
            return f"{part(left)} - {term[1:]}" if term.startswith("-") else f"{part(left)} + {term}", SUM
        case ("sub", left, right):
            return f"{part(left)} - {after_operator(right, PRODUCT)}", SUM
        case ("mul", left, right):
            if right[0] in ("p", "c") and columns(left):
                left, right = right, left
            factor = after_operator(right, PRODUCT)
            template = r"{} \cdot {}" if notation.stacks and factor[0].isdigit() else notation.product
            return template.format(part(left, PRODUCT), factor), PRODUCT
        case ("div", left, right):
            parts = (part(left), part(right)) if notation.stacks else (part(left, PRODUCT), part(right, POWER))
            return notation.quotient.format(*parts), PRODUCT
        case ("pow", base, exponent):
            return notation.power.format(part(base, ATOM), part(exponent, SUM if notation.stacks else ATOM)), POWER
        case ("spow", base, exponent):
            return notation.signed_power.format(part(base), part(exponent, SUM if notation.stacks else ATOM)), PRODUCT
        case ("sqrt", inner):
            return notation.root.format(part(inner)), ATOM
    return notation.call.format(tree[0], part(tree[1])), ATOM
