"""An equation and its parameters under the names that a person would give them. Tables of results keep their keys."""

from collections import Counter
from dataclasses import dataclass

from mlsr.fitting.equation import summands
from mlsr.formula import Encoder
from mlsr.formula.encoder import indicator_name
from mlsr.inference.factors import FactorTerm, coefficient_of, factor_terms, multiplied
from mlsr.inference.model import Model
from mlsr.report import equation
from mlsr.structures.tree import LEAVES, Tree, total

MOST_LISTED = 3


@dataclass(frozen=True)
class Wording:
    """How a model is printed. Each factor's coefficients appear once, as in ``effect[Diet]`` or ``effect_a[Diet]``.

    Attributes
    ----------
    text, latex
        The right-hand side.
    labels
        For each parameter, such as ``Time x Diet: 2``.
    terms
        The parameters of each term with a factor, by its name.
    references
        The category that each factor's others are compared with.
    """

    text: str
    latex: str
    labels: tuple[str, ...]
    terms: dict[str, list[int]]
    references: dict[str, str]


def word(model: Model) -> Wording:
    """Work out the wording."""
    encoder, labels, names = model.encoder, list(model.parameters), list(model.encoder.names)
    shown: dict[int, Tree | None] = {}
    symbols, terms, references, seen = list[equation.Indexed](), {}, dict[str, str](), Counter[str]()
    for term in factor_terms(model.estimate.tree, encoder):
        number, categories = _parts(encoder, term.coefficients[0][1])
        factors = [encoder.factors[factor] for factor, _ in categories]
        own = [_parts(encoder, row)[1] for _, row in term.coefficients]
        title, index = " x ".join([*number, *(factor.name for factor in factors)]), _index(encoder, own)
        stem, place = _place(model, term, number)
        seen[title + place] += 1
        if (count := seen[title + place]) > 1:
            stem, place = f"{stem}_{count}", f"{place} ({count})"
        for (parameter, _), cell in zip(term.coefficients, own, strict=True):
            written = (f"{encoder.factors[factor].name}: {encoder.factors[factor].values[k]}" for factor, k in cell)
            labels[parameter], shown[parameter] = " x ".join([*number, *written]) + place, None
        first: Tree = ("p", len(labels) + len(symbols))
        shown[term.coefficients[0][0]] = ("mul", first, ("x", len(names))) if number else first
        names += number
        symbols.append(equation.Indexed(stem, index))
        terms[title + place] = [parameter for parameter, _ in term.coefficients]
        for position, factor in enumerate(factors):
            if all(cell[position][1] for cell in own):
                taken = {cell[position][1] for cell in own} if len(factors) == 1 else range(1, len(factor.values))
                others = [str(value) for k, value in enumerate(factor.values) if k not in taken]
                alone = len(others) == 1 and references.get(factor.name, others[0]) == others[0]
                references[factor.name] = others[0] if alone else "the categories without one"
    tree = _once(model.estimate.tree, shown)
    parameters: equation.Names = [*model.parameters, *symbols]
    text, latex = equation.as_text(tree, names, parameters), equation.as_latex(tree, names, parameters)
    return Wording(text, latex, tuple(labels), terms, references)


def _parts(encoder: Encoder, row: int) -> tuple[list[str], list[tuple[int, int]]]:
    """Split a column into the name of its numeric part, if it has one, and its factors' categories."""
    categories = [part[1:] for part in multiplied(encoder.recipes[row]) if part[0] == "is"]
    rest = f":{encoder.names[row]}:"
    for factor, category in categories:
        rest = rest.replace(f":{indicator_name(encoder.factors[factor], category)}:", ":", 1)
    return [rest[1:-1]] if len(rest) > 1 else [], categories


def _index(encoder: Encoder, cells: list[list[tuple[int, int]]]) -> str:
    """Name a term's factors, and its categories too if it has only a few of one factor's."""
    factors = [encoder.factors[factor] for factor, _ in cells[0]]
    if len(factors) == 1 and len(cells) < min(len(factors[0].values) - 1, MOST_LISTED + 1):
        return f"{factors[0].name}: {', '.join(str(factors[0].values[cell[0][1]]) for cell in cells)}"
    return ", ".join(factor.name for factor in factors)


def _place(model: Model, term: FactorTerm, number: list[str]) -> tuple[str, str]:
    """Return the stem of a term's symbol, and the end of its coefficients' labels."""
    slope = "".join(f"_{name}" for name in number if name.isidentifier())
    if term.additive:
        return f"{'slope' if number else 'effect'}{slope}", ""
    if term.host is None:
        return f"change{slope}", ", in change"
    return f"effect_{model.parameters[term.host]}{slope}", f", on {model.parameters[term.host]}"


def _once(tree: Tree, shown: dict[int, Tree | None]) -> Tree:
    """Put each term's symbol in the place of its first coefficient, and leave out the others."""
    parts: list[Tree] = []
    for part in summands(tree):
        if (found := coefficient_of(part)) and found[0] in shown:
            parts += filter(None, [shown[found[0]]])
        else:
            parts.append(part if part[0] in LEAVES else (part[0], *(_once(child, shown) for child in part[1:])))
    return total(parts)
