"""Pieces of a formula to recipes, with what they learn from the fitted rows."""

import math
from collections.abc import Mapping
from functools import reduce
from typing import Any

import numpy as np
import pandas as pd

from mlsr.errors import DataError, FormulaError
from mlsr.formula.centring import GroupMeans, group_means
from mlsr.formula.labels import learn_labels
from mlsr.formula.parts import groupings
from mlsr.formula.syntax import Node
from mlsr.formula.table import column, n_rows, numbers
from mlsr.formula.transforms import (
    CATEGORICAL,
    CENTRING,
    FUNCTIONS,
    OPERATIONS,
    TRANSFORMS,
    Recipe,
    check_arguments,
    compute,
    constant,
    leaves,
)

# Variances of slopes hold the fourth power of this, and must stay within a float's range.
MAX_MAGNITUDE = 1e60


def check_magnitude(name: str, values: np.ndarray) -> None:
    """Refuse values in units that arithmetic on them would not survive."""
    largest = np.abs(values).max()
    if largest and not 1 / MAX_MAGNITUDE <= largest <= MAX_MAGNITUDE:
        raise DataError(
            f"The largest size in {name} is {largest:.3g}, and it must lie between {1 / MAX_MAGNITUDE:g} and "
            f"{MAX_MAGNITUDE:g}. Change its units or take its logarithm; mark a code for no value as missing."
        )


class Learner:
    """Turns pieces of a formula into recipes, on the complete rows of a table."""

    def __init__(self, frame: pd.DataFrame, context: Mapping[str, Any]) -> None:
        self.frame = frame
        self.context = context
        self.centres: list[GroupMeans] = []

    def read(self, leaf: Recipe) -> np.ndarray:
        """Return these rows' values of a column, or of its part within or between groups."""
        if leaf[0] == "column":
            return numbers(column(self.frame, leaf[1]))
        return self.centres[leaf[1]].read(leaf[0], self.frame, self.read)

    def values(self, recipe: Recipe, label: str) -> np.ndarray:
        """Compute a recipe without indicators on these rows, all of which must come out finite."""
        found = np.broadcast_to(compute(recipe, self.read), len(self.frame))
        self.refuse(~np.isfinite(found), recipe, label)
        return found

    def refuse(self, bad: np.ndarray, recipe: Recipe, label: str) -> None:
        """Raise an error if a recipe has no usable value in some rows."""
        if bad.any():
            first = int(np.argmax(bad))
            names = dict.fromkeys(leaf[1] for leaf in leaves(recipe) if leaf[0] == "column")
            where = " and ".join(f"{name} is {self.frame[name].iloc[first]}" for name in names)
            raise DataError(
                f"{label} is infinite or undefined in {n_rows(bad.sum())}{where and ', first where ' + where}. "
                "Drop or correct those rows, or change the term."
            )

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
        if node.kind not in OPERATIONS:
            raise FormulaError(f"{node.text!r} is not arithmetic. Use columns, numbers, + - * / ** and transforms.")
        return self._operation(node.kind, node)

    def _number(self, value: float, node: Node) -> Recipe:
        if not math.isfinite(value):
            raise FormulaError(f"{node.text} is not a finite number.")
        return ("number", value)

    def _operation(self, name: str, node: Node) -> Recipe:
        arguments = [self.recipe(child) for child in node.children]
        recipe = (name, *arguments) if len(arguments) == 1 else reduce(lambda u, v: (name, u, v), arguments)
        if all(argument[0] == "number" for argument in arguments):
            return self._number(float(compute(recipe, np.asarray)), node)
        return recipe

    def _call(self, node: Node) -> Recipe:
        if node.value not in TRANSFORMS and node.children:
            return ("user", node.value, self.context.get(node.value), *map(self.recipe, node.children))
        if node.value in CATEGORICAL:
            raise FormulaError(f"{node.text} makes categories, which cannot enter arithmetic. Use a 0/1 column.")
        if node.value == "poly":
            raise FormulaError(f"{node.text} makes several columns, so it must be a term. Write powers as x^2 here.")
        if node.value in CENTRING:
            return (node.value, self._centre(node))
        check_arguments(node)
        if node.value in FUNCTIONS:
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

    def _centre(self, call: Node) -> int:
        """Learn the means behind ``within(x, g)`` or ``between(x, g)``, and return their place in ``centres``."""
        if len(call.children) != 2 or any(piece.kind not in ("name", ":", "/") for piece in call.children[1].walk()):
            raise FormulaError(f"Write {call.value}(x, g), with a predictor and its groups; got {call.text}.")
        predictor, groups = call.children
        inner, columns = self.recipe(predictor), groupings(groups)[-1].columns
        for place, known in enumerate(self.centres):
            if (known.recipe, known.groups.columns) == (inner, columns):
                return place
        labels, codes = learn_labels(":".join(columns), columns, self.frame, self.frame.iloc[:0])
        means = group_means(self.values(inner, predictor.label), codes)
        self.centres.append(GroupMeans(predictor.text, inner, labels, tuple(means.tolist())))
        return len(self.centres) - 1
