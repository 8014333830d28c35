"""A tree as plain text and as LaTeX, in its own order of terms and without loading SymPy."""

from collections.abc import Sequence

from mlsr.report.render import escape_latex
from mlsr.structures.operators import OPERATORS
from mlsr.structures.symbolic import is_whole
from mlsr.structures.tree import Tree, columns

SUM, PRODUCT, POWER, ATOM = range(4)
GREEK = frozenset(
    {"alpha", "beta", "gamma", "delta", "epsilon", "eta", "theta", "kappa", "lambda", "mu", "nu", "rho", "sigma"}
    | {"tau", "phi", "psi", "omega"}
)


def as_text(tree: Tree, names: Sequence[str], parameters: Sequence[str]) -> str:
    """Write a tree in the notation of a formula, given its columns' and its parameters' names."""
    return _write(tree, [quoted(name) for name in names], parameters, False)[0]


def as_latex(tree: Tree, names: Sequence[str], parameters: Sequence[str]) -> str:
    """Write a tree as LaTeX mathematics, given its columns' and its parameters' names."""
    return _write(tree, [upright(name) for name in names], [_italic(name) for name in parameters], True)[0]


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
