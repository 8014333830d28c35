"""An encoder's fields to plain JSON values, and back with every part checked."""

import datetime
import decimal
import math
import reprlib
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from mlsr.errors import MlsrError
from mlsr.formula.labels import Labels
from mlsr.formula.response import Response
from mlsr.formula.syntax import MAX_DEPTH, MAX_NESTING
from mlsr.formula.transforms import BINARY, UNARY, Recipe

Fields = tuple[tuple[str, ...], tuple[Recipe, ...], tuple[Labels, ...], tuple[Labels, ...], Response]

# A subclass comes before its base: each row is the tag, the type, its parts, and the way back.
_TYPED: tuple[tuple[str, type, Callable[[Any], list[Any]], Callable[..., Any]], ...] = (
    ("tuple", tuple, list, lambda *parts: parts),
    ("float", float, lambda value: [str(value)], float),
    ("timestamp", datetime.datetime, lambda value: [value.isoformat()], pd.Timestamp),
    ("date", datetime.date, lambda value: [value.isoformat()], datetime.date.fromisoformat),
    ("time", datetime.time, lambda value: [value.isoformat()], datetime.time.fromisoformat),
    ("timedelta", datetime.timedelta, lambda value: [str(pd.Timedelta(value))], pd.Timedelta),
    ("period", pd.Period, lambda value: [str(value), value.freqstr], pd.Period),
    ("interval", pd.Interval, lambda value: [value.left, value.right, value.closed], pd.Interval),
    ("decimal", decimal.Decimal, lambda value: [str(value)], decimal.Decimal),
)


def dump_label(label: Any) -> Any:
    """Write a group's or a category's label so that its type survives JSON."""
    if isinstance(label, np.number | np.bool_):
        label = label.item()
    if isinstance(label, str | int) or (isinstance(label, float) and math.isfinite(label)):
        return label
    for tag, kind, parts, _ in _TYPED:
        if isinstance(label, kind):
            return [tag, *map(dump_label, parts(label))]
    raise MlsrError(f"The label {label!r}, a {type(label).__name__}, cannot be saved. Convert its column to text.")


def restore_label(saved: Any, depth: int = 0) -> Any:
    """Read what ``dump_label`` wrote; anything else raises a built-in error for the caller to explain."""
    if isinstance(saved, str | int | float):
        return saved
    builders = [build for tag, _, _, build in _TYPED if tag == saved[0]]
    _require(bool(builders) and depth < 5, "a label", saved)
    return builders[0](*[restore_label(part, depth + 1) for part in saved[1:]])


def _dump_labels(labels: Labels) -> dict[str, Any]:
    return {
        "name": labels.name,
        "columns": list(labels.columns),
        "values": [dump_label(label) for label in labels.values],
        "dropped": [dump_label(label) for label in labels.dropped],
    }


def _dump_recipe(recipe: Recipe) -> list[Any]:
    if recipe[0] == "user":
        raise MlsrError(
            f"A saved model can call only the listed transforms, and {recipe[1]}() came from context=. "
            "Compute that column before fitting, or use pickle."
        )
    return [_dump_recipe(part) if isinstance(part, tuple) else part for part in recipe]


def dump(
    names: tuple[str, ...],
    recipes: tuple[Recipe, ...],
    factors: tuple[Labels, ...],
    levels: tuple[Labels, ...],
    response: Response,
) -> dict[str, Any]:
    """Write an encoder's fields."""
    return {
        "names": list(names),
        "recipes": [_dump_recipe(recipe) for recipe in recipes],
        "factors": [_dump_labels(factor) for factor in factors],
        "levels": [_dump_labels(level) for level in levels],
        "response": {
            "name": response.name,
            "family": response.family,
            "recipes": [_dump_recipe(recipe) for recipe in response.recipes],
            "classes": response.classes and _dump_labels(response.classes),
            "weights": response.weights,
        },
    }


def _require(holds: bool, expected: str, found: Any) -> None:
    if not holds:
        raise ValueError(f"{reprlib.repr(found)} is not {expected}")


def _text(saved: Any) -> str:
    _require(isinstance(saved, str), "a name", saved)
    return saved


def _each(saved: Any, restore_one: Callable[[Any], Any]) -> tuple[Any, ...]:
    _require(isinstance(saved, list), "a list", saved)
    return tuple(restore_one(part) for part in saved)


def _restore_labels(saved: Any) -> Labels:
    columns, values = _each(saved["columns"], _text), _each(saved["values"], restore_label)
    _require(bool(columns) and 0 < len(set(values)) == len(values), "a list of distinct labels", values)
    if len(columns) > 1:
        shaped = all(isinstance(label, tuple) and len(label) == len(columns) for label in values)
        _require(shaped, "a list of combinations", values)
    return Labels(_text(saved["name"]), columns, values, _each(saved["dropped"], restore_label))


def _restore_recipe(saved: Any, factors: tuple[Labels, ...], depth: int = 0) -> Recipe:
    _require(isinstance(saved, list) and depth <= MAX_DEPTH + MAX_NESTING, "a term within the limits", saved)
    operation, *parts = saved
    if operation == "column":
        (name,) = parts
        return ("column", _text(name))
    if operation == "number":
        (value,) = parts
        _require(isinstance(value, int | float) and math.isfinite(value), "a finite number", value)
        return ("number", float(value))
    if operation == "is":
        factor, category = parts
        whole = type(factor) is int and type(category) is int
        _require(whole and 0 <= factor < len(factors) and 0 <= category < len(factors[factor].values), "known", saved)
        return ("is", factor, category)
    _require(operation in {1: UNARY, 2: BINARY}.get(len(parts), ()), "one of the listed transforms", operation)
    return (operation, *[_restore_recipe(part, factors, depth + 1) for part in parts])


def _restore_response(saved: Any) -> Response:
    recipes = _each(saved["recipes"], lambda recipe: _restore_recipe(recipe, ()))
    classes = None if saved["classes"] is None else _restore_labels(saved["classes"])
    _require(len(recipes) in ((1, 2) if classes is None else (0,)), "a response", saved)
    weights = None if saved["weights"] is None else _text(saved["weights"])
    return Response(_text(saved["name"]), _text(saved["family"]), recipes, classes, weights)


def restore(saved: Any) -> Fields:
    """Read what ``dump`` wrote."""
    try:
        names, factors = _each(saved["names"], _text), _each(saved["factors"], _restore_labels)
        recipes = _each(saved["recipes"], lambda recipe: _restore_recipe(recipe, factors))
        _require(len(names) == len(recipes), "one name for each term", names)
        return names, recipes, factors, _each(saved["levels"], _restore_labels), _restore_response(saved["response"])
    except (ArithmeticError, LookupError, TypeError, ValueError) as error:
        cause = f"{error} is missing" if isinstance(error, KeyError) else str(error)
        raise MlsrError(f"The saved formula is damaged: {cause}. Fit and save the model again.") from error
