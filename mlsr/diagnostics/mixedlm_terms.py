"""A specification's columns as terms of a statsmodels formula, with the table that those read.

statsmodels runs a formula as Python. So this one is written from the checked recipes, never from the user's text: a
name enters it as a plain identifier or as a quoted string, and a label as a literal.
"""

import keyword
import math
from typing import Any

import numpy as np
import pandas as pd

from mlsr.errors import MlsrError
from mlsr.formula.spec import Level, ModelSpec
from mlsr.formula.syntax import COMPARISONS
from mlsr.formula.transforms import OPERATIONS, Recipe, leaves

_INFIX = ("+", "-", "*", "/", "**")


def _literal(value: Any) -> str:
    """Write a name or a label. Text that needs escaping is given as bytes, since formulaic escapes it wrongly."""
    if isinstance(value, str) and not (value.isprintable() and set(value).isdisjoint("'\"\\`")):
        return f"bytes({list(value.encode())}).decode()"
    return repr(value)


class Terms:
    """Writes terms, and gathers the fitted rows' values of the columns that they name in ``table``.

    Parameters
    ----------
    fixed
        The rows of ``x`` that have a fixed effect.
    """

    def __init__(self, spec: ModelSpec, fixed: list[int]) -> None:
        self.spec, self.encoder, self.inputs = spec, spec.encoder, spec.inputs()
        self.table: dict[str, Any] = {}
        self.taken = {*spec.encoder.inputs(), spec.response}
        # The factors whose contrasts are all fixed effects, which statsmodels can code by itself.
        recipes = {spec.encoder.recipes[row] for row in fixed}
        self.whole = {
            place
            for place, factor in enumerate(spec.encoder.factors)
            if spec.intercept and all((("is", place, k) in recipes) == (k > 0) for k in range(len(factor.values)))
        }

    def fixed(self, row: int, origin: float) -> str:
        """Write the term that gives a row of ``x``, less an origin. A whole factor's rows all have the same term."""
        recipe = self.encoder.recipes[row]
        if recipe[0] == "is" and recipe[1] in self.whole:
            return self._factor(recipe[1])
        return self.single(row, origin)

    def single(self, row: int, origin: float = 0.0, unit: float = 1.0) -> str:
        """Write the term that gives just one row of ``x``, less an origin and over a unit."""
        code = self.code(row)
        code = f"({code} - {float(origin)!r})" if origin else code
        return self.protect(f"({code} / {float(unit)!r})" if unit != 1 else code)

    def code(self, row: int) -> str:
        """Write a row of ``x`` in Python. What a formula cannot compute becomes a column under the row's own name."""
        return self._code(self.encoder.recipes[row]) or self.column(self.spec.names[row], self.spec.x[row])

    def protect(self, code: str) -> str:
        """Keep arithmetic from being read as a formula's operators."""
        return ("np.positive" if "I" in self.taken else "I") + code if code.startswith("(") else code

    def column(self, name: str, values: Any) -> str:
        """Put a column in the table, and write its name."""
        self.table[name] = values
        if name.isascii() and name.isidentifier() and not keyword.iskeyword(name) and name != "Intercept":
            return name
        return f"{self._function('Q')}({_literal(name)})"

    def level(self, level: Level, as_text: bool) -> str:
        """Put a level's labels in the table, under a name that is free, and return that name."""
        name, labels = level.name, np.asarray(level.labels)
        while name in self.taken:
            name += "_"
        self.taken.add(name)
        if as_text or "mixed" in level.labels.inferred_type:
            texts = [*map(str, level.labels)]
            labels = np.array(texts if len(set(texts)) == len(texts) else [*map(repr, level.labels)], object)
        self.table[name] = labels[level.codes]
        return name

    def _function(self, name: str) -> str:
        if name in self.taken:
            raise MlsrError(f"A column named {name!r} hides the {name} that statsmodels' formula needs. Rename it.")
        return name

    def _code(self, recipe: Recipe) -> str | None:
        match recipe:
            case ("number", value):
                return repr(float(value)) if value >= 0 else f"({float(value)!r})"
            case ("column", name):
                return self.column(name, self.inputs[recipe])
            case ("is", place, category):
                return self._indicator(place, category)
        parts = [self._code(part) for part in recipe[1:]] if recipe[0] in OPERATIONS else [None]
        if None in parts:
            return None
        if recipe[0] in (*_INFIX, *COMPARISONS):
            joined = f"({parts[0]} {recipe[0]} {parts[1]})"
            return joined if recipe[0] in _INFIX else f"(1.0 * {joined})"
        return f"{self._function('np')}.{OPERATIONS[recipe[0]].function.__name__}({', '.join(map(str, parts))})"

    def _indicator(self, place: int, category: int) -> str | None:
        labels = self.encoder.factors[place].values
        if not all(type(each) in (str, int, bool) or (type(each) is float and math.isfinite(each)) for each in labels):
            return None
        name = self._factor(place)
        test = f"{name} == {_literal(labels[category])}"
        if place in self.whole:
            return f"(1.0 * ({test}))"
        # No term of its own makes statsmodels refuse an unseen category, which would pass for the reference.
        return f"{self._function('np')}.where(np.isin({name}, [{', '.join(map(_literal, labels))}]), {test}, np.nan)"

    def _factor(self, place: int) -> str:
        factor = self.encoder.factors[place]
        if factor.name not in self.table:
            known = {leaf[2] for own in self.encoder.recipes for leaf in leaves(own) if leaf[:2] == ("is", place)}
            # The model cannot tell apart the categories that have no indicator.
            codes = np.full(len(self.spec.y), min(set(range(len(factor.values))) - known, default=0))
            for category in known:
                codes[self.inputs["is", place, category] == 1] = category
            self.table[factor.name] = pd.Categorical.from_codes(codes, factor.index)
        return self.column(factor.name, self.table[factor.name])
