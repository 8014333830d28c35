"""The right-hand side's terms, as named columns with roles."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any

import numpy as np
import pandas as pd

from mlsr.errors import DataError, FormulaError
from mlsr.formula.algebra import Expansion, Product, Terms, products
from mlsr.formula.encoder import indicator_name
from mlsr.formula.labels import Labels, learn_labels
from mlsr.formula.learner import Learner, check_magnitude
from mlsr.formula.levels import varies_within
from mlsr.formula.polynomials import polynomials
from mlsr.formula.spec import Level
from mlsr.formula.syntax import Node, quote, variable
from mlsr.formula.table import column, kind_of, listing, mostly_numbers, numbers, spells_numbers
from mlsr.formula.transforms import CATEGORICAL, Recipe

DOT = Node("dot", ".")

MOST_SEARCHED_CATEGORIES = 40


@dataclass(frozen=True)
class Column:
    """One row of ``x``, with the piece of the formula that it stands for if it is a single numeric one.

    An indicator's values are booleans. ``parts`` holds the recipes that an interaction multiplies.
    """

    name: str
    role: str
    recipe: Recipe
    values: np.ndarray
    node: Node | None = None
    parts: tuple[Recipe, ...] = ()

    def __post_init__(self) -> None:
        if self.values.dtype != bool:
            check_magnitude(self.name, self.values)

    @property
    def key(self) -> tuple[str, ...]:
        """What ``a:b`` and ``b:a`` share."""
        return tuple(sorted(map(repr, self.parts or [self.recipe])))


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
    """Expand the dot, and carry out the removal of columns from it."""
    has_dot = any(added and piece.kind == "dot" for added, term in terms for piece in term.walk())
    removed = [term for added, term in terms if not added and term.kind == "name"] if (True, DOT) in terms else []
    for term in removed:
        column(frame, term.value)
    dot = dot_columns(frame, {*taken, *(node.value for node in removed)}) if has_dot else []

    def spelt_out(node: Node) -> Node:
        if node == DOT:
            return Node("+", children=tuple(dot), text=".")
        return node if node.kind == "call" else replace(node, children=tuple(map(spelt_out, node.children)))

    found: Terms = []
    for added, term in terms:
        if added and term == DOT:
            found += [(True, node) for node in dot]
        elif term not in removed:
            found.append((added, spelt_out(term)))
    return found


def predictors(terms: Terms) -> list[Node]:
    """List the predictors inside ``sr()``, which are joined by + alone."""
    terms = [(added, term) for added, term in terms if not (added and term == Node("number", "1"))]
    for added, term in terms:
        if term.kind == "number" and float(term.value) in (0, 1):
            raise FormulaError("sr() takes predictors alone: the search decides on the intercept. Leave out 0 or - 1.")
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
        self._numeric: dict[Node, list[Column]] = {}
        self._categorical: dict[Node, bool] = {}

    def numeric(self, node: Node, role: str) -> Column:
        """Make the column of a numeric term."""
        recipe = self.recipe(node)
        return Column(node.label, role, recipe, self.values(recipe, node.label), node)

    def searched(self, node: Node, levels: tuple[Level, ...]) -> list[Column]:
        """Make a predictor's column, or a factor's indicators."""
        if not self._is_categorical(node):
            return [replace(found, role="search") for found in self._numbers(node)]
        factor, codes = self._categories(node)
        count = len(factor.values)
        groups = [level for level in levels if level.open and not varies_within(codes, level.codes)]
        describes = any(count < len(level.labels) for level in groups)
        if not describes and node.kind == "name" and spells_numbers(self.frame[node.value]):
            return [self.numeric(node, "search")]
        if 2 <= count <= MOST_SEARCHED_CATEGORIES and (describes or not groups):
            return [self._indicator(node, category, "group") for category in range(1, count)]
        reason = "one for each group" if groups and not describes else str(count)
        raise DataError(
            f"The column {factor.name!r} holds text or categories ({listing(factor.values, 3)}). A factor in sr() has "
            f"2 to {MOST_SEARCHED_CATEGORIES} categories, and fewer than the groups if it is constant within them, but "
            f"this has {reason}. Move it outside sr() as a linear term (y ~ {node.text} + sr(...)), make it the level "
            "after |, or convert it to numbers."
        )

    def linear(self, model: Expansion, role: str, numeric_role: str | None = None) -> list[Column]:
        """Make the columns of linear terms; a numeric main effect gets ``numeric_role`` if there is one."""

        def width(node: Node) -> int:
            return len(self._categories(node)[0].values if self._is_categorical(node) else self._numbers(node))

        found = products(model, width, self._is_categorical)
        return [self._product(product, role, numeric_role or role) for product in found]

    def offset(self, nodes: list[Node]) -> list[Column]:
        """Sum the offsets into one column, if there are any."""
        parts = [self.numeric(node, "offset") for node in nodes]
        name = f"offset({' + '.join(node.text for node in nodes)})"
        return [_combine(name, "offset", "+", parts)] if parts else []

    def _numbers(self, node: Node) -> list[Column]:
        """Make the column of a numeric variable, or those of ``poly()``."""
        if node not in self._numeric and node.calls("poly"):
            self._numeric[node] = [
                Column(f"{node.text}[{degree}]", "linear", recipe, self.values(recipe, node.text))
                for degree, recipe in enumerate(polynomials(node, self), 1)
            ]
        elif node not in self._numeric:
            self._numeric[node] = [self.numeric(node, "linear")]
        return self._numeric[node]

    def _is_categorical(self, node: Node) -> bool:
        if node.kind != "name" or node.value not in self.frame.columns:
            return node.calls(*CATEGORICAL)
        if node not in self._categorical:
            values = self.frame[node.value]
            kind = kind_of(values)
            # The one word in a column of numbers, such as its unit, may stand in a row that was dropped.
            if kind == "text" and mostly_numbers(values := pd.concat([values, self.left_out[node.value]])):
                numbers(values, f"If they are all labels, write C({node.text}).")
            self._categorical[node] = kind in ("text", "category")
        return self._categorical[node]

    def _categories(self, node: Node) -> tuple[Labels, np.ndarray]:
        if node not in self._coded:
            name, reference = _factor_arguments(node)
            factor, codes = learn_labels(name, (name,), self.frame, self.left_out)
            if reference is not None:
                factor, codes = _with_reference(factor, codes, reference)
            if factor not in self.factors:
                self.factors.append(factor)
            self._coded[node] = (self.factors.index(factor), codes)
        position, codes = self._coded[node]
        return self.factors[position], codes

    def _indicator(self, node: Node, category: int, role: str) -> Column:
        position, codes = self._coded[node]
        name = indicator_name(self.factors[position], category)
        return Column(name, role, ("is", position, category), codes == category)

    def _product(self, product: Product, role: str, numeric_role: str) -> Column:
        parts = [
            self._indicator(node, choice, role)
            if self._is_categorical(node)
            else replace(self._numbers(node)[choice], role=numeric_role)
            for node, choice in product
        ]
        return parts[0] if len(parts) == 1 else _combine(":".join(part.name for part in parts), role, "*", parts)


def _combine(name: str, role: str, operation: str, parts: list[Column]) -> Column:
    recipe = reduce(lambda left, right: (operation, left, right), [part.recipe for part in parts])
    values = reduce(np.add if operation == "+" else np.multiply, [part.values for part in parts])
    return Column(name, role, recipe, values, parts=tuple(part.recipe for part in parts))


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
