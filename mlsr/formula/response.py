"""The response with its weights, times and censoring, and the spellings of a binomial one."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from mlsr.errors import DataError, FormulaError
from mlsr.formula.labels import Labels, learn_labels
from mlsr.formula.learner import Learner
from mlsr.formula.syntax import Node
from mlsr.formula.table import column, kind_of, listing, n_rows, numbers, spells_numbers
from mlsr.formula.transforms import CENTRING, Recipe, compute


@dataclass(frozen=True)
class Response:
    """How a table gives ``y`` and its weights.

    Attributes
    ----------
    name, family
        The left-hand side, and its family.
    recipes
        One for a number, two for ``cbind(successes, failures)``, none for two labels.
    classes
        The two labels of a binomial response, if it has any; the second is the success.
    weights
        The column of weights, if they came from one.
    serial, censored
        The columns of times and of censoring, if the model has them.
    """

    name: str
    family: str
    recipes: tuple[Recipe, ...]
    classes: Labels | None = None
    weights: str | None = None
    serial: str | None = None
    censored: str | None = None

    def encode(self, frame: pd.DataFrame, weights: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
        """Return ``y`` and its weights for every row, NaN where missing."""
        found = [
            np.array(np.broadcast_to(compute(recipe, lambda leaf: numbers(column(frame, leaf[1]))), len(frame)))
            for recipe in self.recipes
        ]
        if len(found) == 2:
            for counts in found:
                _check_counts(counts, f"Each count in {self.name}", "The second one is the failures, not the trials.")
            trials = found[0] + found[1]
            _refuse(trials == 0, trials, f"{self.name} must have at least one trial", "Drop those rows.")
            return found[0] / trials, trials
        if self.classes is not None:
            codes, _, unseen = self.classes.find(frame)
            if unseen:
                raise DataError(f"{self.classes.describe_unseen(unseen, 'class')} Use {listing(self.classes.values)}.")
            found = [np.where(codes < 0, np.nan, codes)]
        y, weights = found[0], np.ones(len(frame)) if weights is None else check_weights(weights)
        if self.family == "binomial":
            remedy = "Write cbind(successes, failures), or give the share of successes with the trials as weights=."
            _refuse((y < 0) | (y > 1), y, f"The binomial response {self.name} must lie between 0 and 1", remedy)
            _check_counts(weights, "A binomial weight is the number of trials, and", remedy)
            # A share is often stored to a few decimals.
            inexact = np.abs(y * weights - np.round(y * weights)) > np.minimum(1e-3 * weights, 0.1)
            _refuse(inexact, y, f"{self.name} times the trials must be a whole number of successes", remedy)
            return np.round(y * weights) / weights, weights
        return y, weights

    def encode_extras(self, frame: pd.DataFrame) -> tuple[np.ndarray | None, np.ndarray | None]:
        """Return every row's time and censoring as floats, NaN where missing, or None for what the model lacks."""
        times = censoring = None
        if self.serial is not None:
            times = numbers(column(frame, self.serial), "serial= names the time of each row.")
            _refuse(np.isinf(times), times, f"The times in {self.serial!r} must be finite", "Drop those rows.")
        if self.censored is not None:
            meaning = "Use -1, 0 or 1 where the true value is below, at or above the recorded one."
            given = self.censored in frame.columns
            censoring = numbers(column(frame, self.censored), meaning) if given else np.zeros(len(frame))
            bad = ~np.isin(censoring, (-1, 0, 1)) & ~np.isnan(censoring)
            _refuse(bad, censoring, f"The column {self.censored!r} must hold codes of censoring", meaning)
        return times, censoring


def check_weights(weights: np.ndarray) -> np.ndarray:
    """Return weights that are positive and finite, or missing; refuse any others."""
    bad = (weights <= 0) | np.isinf(weights)
    _refuse(bad, weights, "Each weight must be positive and finite", "Drop those rows, or correct the weights.")
    return weights


def _refuse(bad: np.ndarray, values: np.ndarray, rule: str, remedy: str) -> None:
    if bad.any():
        raise DataError(f"{rule}; this fails in {n_rows(bad.sum())}, first at {values[bad][0]:g}. {remedy}")


def _check_counts(values: np.ndarray, subject: str, remedy: str) -> None:
    _refuse(values < 0, values, f"{subject} cannot be negative", remedy)
    _refuse(
        np.abs(values - np.round(values)) > 1e-7, values, f"{subject} must be a whole number, not fractional", remedy
    )


def read_weights(weights: Any, frame: pd.DataFrame) -> np.ndarray | None:
    """Return the weights of all rows, from a column's name or from one number for each row."""
    if weights is None:
        return None
    if isinstance(weights, str):
        return numbers(column(frame, weights))
    if isinstance(weights, pd.Series) and not weights.index.equals(frame.index):
        if not (weights.index.is_unique and frame.index.isin(weights.index).all()):
            raise DataError("The weights' index does not match the table's. Pass a column name or a plain array.")
        weights = weights.reindex(frame.index)
    values = np.asarray(weights, dtype=None if hasattr(weights, "shape") else object)
    if values.shape != (len(frame),):
        raise DataError(f"weights= takes a column name, or one number for each of the table's {n_rows(len(frame))}.")
    return numbers(pd.Series(values, name="weights"))


def learn_response(node: Node, family: str, learner: Learner, left_out: pd.DataFrame, weights: Any) -> Response:
    """Read the left-hand side of a formula."""
    named = weights if isinstance(weights, str) else None
    pieces: tuple[Node, ...] = (node,)
    if node.calls("cbind"):
        pieces = node.children
        if family != "binomial" or len(pieces) != 2:
            raise FormulaError("cbind(successes, failures) takes two counts, and needs family='binomial'.")
        if weights is not None:
            raise FormulaError(f"{node.text} already gives the trials. Leave weights= out.")
    elif node.kind == "+":
        raise FormulaError(f"A formula has one response. For the sum, write I({node.text}).")
    elif node.kind == "name" and node.value in learner.frame.columns:
        values = column(learner.frame, node.value)
        if family != "binomial":
            numbers(values, "For a response with two labels, use family='binomial'.")
        elif kind_of(values) in ("text", "category") and not spells_numbers(values):
            classes, _ = learn_labels(node.value, (node.value,), learner.frame, left_out)
            if len(classes.values) > 2:
                raise DataError(
                    f"A binomial response has two labels, but {node.value!r} has {listing(classes.values)}. Recode it."
                )
            return Response(node.label, family, (), classes, named)
    if any(inner.calls("cbind") for piece in pieces for inner in piece.walk()):
        raise FormulaError("cbind(successes, failures) must be the whole left-hand side.")
    if any(inner.calls(*CENTRING) for inner in node.walk()):
        raise FormulaError("within() and between() are for predictors. Model the groups' means with (1 | g).")
    recipes = tuple(learner.recipe(piece) for piece in pieces)
    for recipe, piece in zip(recipes, pieces, strict=True):
        learner.values(recipe, piece.label)
    return Response(node.label, family, recipes, None, named)


def check_varies(response: Response, y: np.ndarray) -> None:
    """Refuse a response that leaves nothing to explain."""
    if y.min() < y.max():
        return
    if response.family == "binomial" and y[0] in (0, 1):
        raise DataError(f"The response {response.name} has only one outcome class. A binomial fit needs both.")
    raise DataError(f"The response {response.name} is constant ({y[0]:g} in every row), so there is nothing to fit.")
