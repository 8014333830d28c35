"""The right-hand side's terms, as named columns with roles."""

import warnings
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any

import numpy as np
import pandas as pd

from mlsr.errors import DataError, FormulaError, MlsrWarning
from mlsr.formula.algebra import Product, expand
from mlsr.formula.encoder import indicator_name
from mlsr.formula.labels import Labels, learn_labels
from mlsr.formula.parts import Terms
from mlsr.formula.spec import Level
from mlsr.formula.syntax import Node, quote, variable
from mlsr.formula.table import column, kind_of, listing, mostly_numbers, numbers, spells_numbers
from mlsr.formula.transforms import CATEGORICAL, Learner, Recipe


@dataclass(frozen=True)
class Column:
    """One row of ``x``, with the piece of the formula that it stands for if it is a single numeric one."""

    name: str
    role: str
    recipe: Recipe
    values: np.ndarray
    node: Node | None = None


def dot_columns(frame: pd.DataFrame, taken: Collection[str]) -> list[Node]:
    """List the numeric columns that the formula does not use otherwise."""
    found = []
    for name in frame.columns:
        if name not in taken:
            values = column(frame, name)
            if kind_of(values) == "number":
                found.append(variable(name))
            elif kind_of(values) == "text" and mostly_numbers(values):
                numbers(values, f"To leave it out, write . - {quote(name)}.")
    return found


def resolve(terms: Terms, frame: pd.DataFrame, taken: Collection[str]) -> Terms:
    """Drop the intercept, expand the dot, and carry out the removal of columns from it."""
    has_dot = any(added and term.kind == "dot" for added, term in terms)
    removed = [term for added, term in terms if has_dot and not added and term.kind == "name"]
    for term in removed:
        column(frame, term.value)
    found: Terms = []
    for added, term in terms:
        if term.kind == "number" and float(term.value) in (0, 1):
            if added != bool(float(term.value)):
                raise FormulaError("Removing the intercept is not supported. Write the equation out for nlme().")
        elif added and term.kind == "dot":
            found += [(True, node) for node in dot_columns(frame, {*taken, *(node.value for node in removed)})]
        elif term not in removed:
            found.append((added, term))
    return found


def predictors(terms: Terms) -> list[Node]:
    """List the predictors inside ``sr()``, which are joined by + alone."""
    for added, term in terms:
        if not added:
            raise FormulaError(
                f"In sr(), - removes a column from the dot, as in sr(. - id); it cannot remove {term.text}. Write a "
                "difference as I(a - b), and a column name with a hyphen in `backticks`."
            )
        if term.kind not in ("name", "call"):
            raise FormulaError(
                f"sr() takes predictors joined by +, and searches their products and powers itself. To offer "
                f"{term.text} as one predictor, write I({term.text.replace(':', '*')})."
            )
    return list(dict.fromkeys(term for _, term in terms))


class Coder(Learner):
    """Makes the columns of ``x``, and collects the categories that they need."""

    def __init__(self, frame: pd.DataFrame, left_out: pd.DataFrame, context: Mapping[str, Any]) -> None:
        super().__init__(frame, context)
        self.left_out = left_out
        self.factors: list[Labels] = []
        self._coded: dict[Node, tuple[int, np.ndarray]] = {}

    def numeric(self, node: Node, role: str) -> Column:
        """Make the column of a numeric term."""
        recipe = self.recipe(node)
        return Column(node.label, role, recipe, self.values(recipe, node.label), node)

    def searched(self, node: Node, levels: tuple[Level, ...]) -> list[Column]:
        """Make a predictor's column, or the indicators of a categorical one that describes the groups."""
        if not self._is_categorical(node):
            return [self.numeric(node, "search")]
        factor, codes = self._categories(node)
        if not levels:
            reason = "the model has no level"
        elif not 2 <= len(factor.values) < len(levels[-1].labels):
            reason = f"it has {len(factor.values)} for {len(levels[-1].labels)} groups"
        else:
            by_group = np.empty(len(levels[-1].labels), dtype=codes.dtype)
            by_group[levels[-1].codes] = codes
            if np.array_equal(by_group[levels[-1].codes], codes):
                return [self._indicator(node, category, "group") for category in range(1, len(factor.values))]
            reason = "it varies within groups"
        if node.kind == "name" and spells_numbers(self.frame[node.value]):
            return [self.numeric(node, "search")]
        raise DataError(
            f"The column {factor.name!r} holds text or categories ({listing(factor.values, 3)}). In sr() these must be "
            f"constant within groups, at least two and fewer than the groups, but {reason}. Move it outside sr() as a "
            f"linear term (y ~ {node.text} + sr(...)), make it the level after |, or convert it to numbers."
        )

    def linear(self, terms: Terms, numeric_role: str) -> list[Column]:
        """Make the columns of linear terms; a numeric main effect gets ``numeric_role``."""
        if not terms:
            return []
        products = expand(terms, lambda node: self._is_categorical(node) and len(self._categories(node)[0].values))
        return _without_aliased([self._product(product, numeric_role) for product in products])

    def offset(self, nodes: list[Node]) -> list[Column]:
        """Sum the offsets into one column, if there are any."""
        parts = [self.numeric(node, "offset") for node in nodes]
        name = f"offset({' + '.join(node.text for node in nodes)})"
        return [_combine(name, "offset", "+", parts)] if parts else []

    def _is_categorical(self, node: Node) -> bool:
        if node.kind != "name" or node.value not in self.frame.columns:
            return node.calls(*CATEGORICAL)
        values = self.frame[node.value]
        kind = kind_of(values)
        if kind == "text" and node not in self._coded and mostly_numbers(values):
            numbers(values, f"If they are all labels, write C({node.text}).")
        return kind in ("text", "category")

    def _categories(self, node: Node) -> tuple[Labels, np.ndarray]:
        if node not in self._coded:
            name, reference = _factor_arguments(node)
            factor, codes = learn_labels(name, (name,), self.frame, self.left_out, keep_order=True)
            if reference is not None:
                factor, codes = _with_reference(factor, codes, reference)
            self._coded[node] = (len(self.factors), codes)
            self.factors.append(factor)
        position, codes = self._coded[node]
        return self.factors[position], codes

    def _indicator(self, node: Node, category: int, role: str) -> Column:
        position, codes = self._coded[node]
        name = indicator_name(self.factors[position], category)
        return Column(name, role, ("is", position, category), (codes == category).astype(float))

    def _product(self, product: Product, numeric_role: str) -> Column:
        parts = [
            self.numeric(node, numeric_role) if category is None else self._indicator(node, category, "linear")
            for node, category in product
        ]
        return parts[0] if len(parts) == 1 else _combine(":".join(part.name for part in parts), "linear", "*", parts)


def _combine(name: str, role: str, operation: str, parts: list[Column]) -> Column:
    recipe = reduce(lambda left, right: (operation, left, right), [part.recipe for part in parts])
    values = reduce(np.add if operation == "+" else np.multiply, [part.values for part in parts])
    return Column(name, role, recipe, values)


def _factor_arguments(node: Node) -> tuple[str, Node | None]:
    match node.children:
        case () if node.kind == "name":
            return node.value, None
        case (Node("name", name),):
            return name, None
        case (Node("name", name), Node("keyword", "ref", (Node("string" | "number") as reference,))):
            return name, reference
    raise FormulaError(f"Write C(column), or C(column, ref='label') to choose the reference; got {node.text}.")


def _with_reference(factor: Labels, codes: np.ndarray, reference: Node) -> tuple[Labels, np.ndarray]:
    wanted = float(reference.value) if reference.kind == "number" else reference.value
    for first, label in enumerate(factor.values):
        if label == wanted or str(label) == reference.value:
            values = (label, *factor.values[:first], *factor.values[first + 1 :])
            return replace(factor, values=values), np.where(codes == first, 0, codes + (codes < first))
    raise DataError(f"{factor.name!r} has no category {reference.text}. Choose ref= from {listing(factor.values)}.")


def _without_aliased(columns: list[Column]) -> list[Column]:
    """Leave out each linear column that the intercept and those before it already span, as lme4 does."""
    linear = [found for found in columns if found.role == "linear"]
    if not linear:
        return columns
    design = np.array([found.values - found.values[0] for found in linear])
    design /= np.maximum(np.abs(design).max(axis=1, keepdims=True), np.finfo(float).tiny)
    design -= design.mean(axis=1, keepdims=True)
    gram = design @ design.T
    floors, aliased = 1e-10 * gram.diagonal(), []
    for position, found in enumerate(linear):
        if gram[position, position] <= floors[position]:
            aliased.append(found)
        else:
            gram -= np.outer(gram[position], gram[position]) / gram[position, position]
    if aliased:
        message = f"Left out {listing(found.name for found in aliased)}: constant, or a combination of other terms."
        warnings.warn(message, MlsrWarning, stacklevel=5)
    return [found for found in columns if not any(found is other for other in aliased)]
