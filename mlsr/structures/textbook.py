"""Textbook curves, which seed the default search in their usual parametrisations."""

from __future__ import annotations

from dataclasses import dataclass

from mlsr.structures.tree import Tree, columns, renumber, substitute


@dataclass(frozen=True)
class _Part:
    """A tree with Python's arithmetic, so that the curves below read as formulas."""

    tree: Tree

    def __add__(self, other: _Part) -> _Part:
        return _Part(("add", self.tree, other.tree))

    def __sub__(self, other: _Part) -> _Part:
        return _Part(("sub", self.tree, other.tree))

    def __mul__(self, other: _Part) -> _Part:
        return _Part(("mul", self.tree, other.tree))

    def __truediv__(self, other: _Part) -> _Part:
        return _Part(("div", self.tree, other.tree))

    def __pow__(self, other: _Part) -> _Part:
        return _Part(("pow", self.tree, other.tree))

    def __neg__(self) -> _Part:
        return _Part(("neg", self.tree))


def _curves() -> tuple[dict[str, Tree], dict[str, Tree]]:
    a, b, c, d, e = (_Part(("p", k)) for k in range(5))
    x, one, two = _Part(("x", 0)), _Part(("c", 1.0)), _Part(("c", 2.0))

    def exp(part: _Part) -> _Part:
        return _Part(("exp", part.tree))

    decay = exp(-(x / c))
    loading = (one - decay) / (x / c)
    curves = {
        "scaled line": a * (one + b * x),
        "exponential": a * exp(b * x),
        "power": a * x**b,
        "quadratic": a + b * x + c * x**two,
        "logistic": a / (one + exp((b - x) / c)),
        "Gompertz": a * exp(-exp((b - x) / c)),
        "asymptotic": a + (b - a) * exp(-(c * x)),
        "asymptotic through the origin": a * (one - exp(-(b * x))),
        "asymptotic with offset": a * (one - exp(-(b * (x - c)))),
        "four-parameter logistic": a + (b - a) / (one + exp((c - x) / d)),
        "Michaelis-Menten": a * x / (b + x),
        "Hill": a * x**b / (c**b + x**b),
        "Hill with baseline": a + b * x**c / (d**c + x**c),
        "biexponential": a * exp(-(b * x)) + c * exp(-(d * x)),
        "first-order absorption": a * b * (exp(-(c * x)) - exp(-(b * x))) / (b - c),
        "Nelson-Siegel": a + b * loading + d * (loading - decay),
        "Padé [2,2]": (a + b * x + c * x**two) / (one + d * x + e * x**two),
    }
    plain = {
        "asymptotic": a + b * exp(c * x),
        "four-parameter logistic": a + b / (one + c * exp(d * x)),
        "Hill": a / (one + b * x**c),
        "Hill with baseline": a + b / (one + c * x**d),
        "first-order absorption": a * (exp(b * x) - exp(c * x)),
    }
    return {name: renumber(curve.tree)[0] for name, curve in curves.items()}, {k: v.tree for k, v in plain.items()}


CURVES, _PLAIN = _curves()
_NAMES = {tree: name for name, tree in CURVES.items()}


def curves_in(column: int) -> list[Tree]:
    """List the textbook curves in one column."""
    return [substitute(tree, {("x", 0): ("x", column)}) for tree in CURVES.values()]


def without_repeats(tree: Tree) -> Tree:
    """Respell a textbook curve so that no parameter repeats, where that can be done; it then grows more cleanly."""
    plain = _PLAIN.get(name_of(tree) or "")
    return substitute(plain, {("x", 0): ("x", min(columns(tree)))}) if plain else tree


def name_of(tree: Tree) -> str | None:
    """Name a textbook curve; return None for any other tree."""
    used = columns(tree)
    return _NAMES.get(substitute(tree, {("x", min(used)): ("x", 0)})) if len(used) == 1 else None
