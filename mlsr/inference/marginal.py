"""Marginal means of the population's curve, and their pairwise contrasts, as R's emmeans defines them."""

import warnings
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from mlsr.control import check_choice, check_names
from mlsr.errors import MlsrError, MlsrWarning
from mlsr.fitting.equation import summands
from mlsr.fitting.estimate import Uncertainty
from mlsr.formula.table import listing
from mlsr.formula.transforms import Recipe, compute
from mlsr.inference import cases, quantity, tukey
from mlsr.inference.cases import Values
from mlsr.inference.intervals import check_alpha
from mlsr.inference.model import Model, chunks
from mlsr.inference.quantity import Quantity, measure, tabulate
from mlsr.structures.program import evaluate
from mlsr.structures.tree import Tree, columns, renumber, total

MAX_CONTRASTS = 20_000


class Grid:
    """The equation's mean in each cell of some predictors, over every combination of the others' values.

    Parameters
    ----------
    kept
        The predictors that make the cells; the last changes fastest.
    given
        Values for any predictors. A factor without them takes all its categories.
    mean_of
        The value of a number without any.

    Attributes
    ----------
    cells, link, gradient
        The cells' ``(n,)`` values of the kept predictors, their ``(n,)`` means, and those's ``(p, n)`` derivatives.
    misses
        ``(r, n)``: all zero in a cell, or a combination of cells, that the fitted rows can estimate.
    """

    def __init__(self, model: Model, kept: Sequence[str], given: Values, mean_of: Callable[[str], float]) -> None:
        encoder, estimate = model.encoder, model.estimate
        self.model, self.kept, self.values = model, kept, dict(given)
        for name in (*kept, *cases.predictors(model)):
            if name not in given:
                labels = cases.categories(encoder, name)
                self.values[name] = cases.as_labels(labels) if labels else np.array([mean_of(name)])
        self.cells = cases.crossed({name: self.values[name] for name in kept})
        n = len(self.cells[kept[0]])
        # Each part of a sum is averaged over just the predictors that it reads, so many factors cost little.
        parts: dict[frozenset[str], list[Tree]] = defaultdict(list)
        for part in summands(estimate.tree):
            parts[self._averaged(encoder.recipes[column] for column in columns(part))].append(part)
        found = sum(self._mean(names, partial(self._evaluate, total(own))) for names, own in parts.items())
        self.link, self.gradient = np.asarray(found)[0], np.asarray(found)[1:]
        self.misses = np.zeros((len(encoder.dependences), n))
        for miss, each in zip(self.misses, encoder.dependences, strict=True):
            x = np.array([self._column(encoder.recipes[column]) for column in each.columns]).reshape(-1, n)
            own, size = self._column(each.recipe), each.tolerance + 1e-9 * np.abs(each.coefficients) @ np.abs(x).max(1)
            miss[:] = np.nan_to_num((own - each.constant - np.array(each.coefficients) @ x) / (size + 1e-12))

    def _averaged(self, recipes: Iterable[Recipe]) -> frozenset[str]:
        read = cases.names_in(self.model.encoder, recipes)
        return frozenset(name for name in read if name not in self.kept and len(self.values.get(name, ())) > 1)

    def _mean(self, averaged: frozenset[str], function: Callable[[Values, int], np.ndarray]) -> np.ndarray:
        """Average ``(k, m)`` values at ``m`` settings over some predictors, within each cell."""
        grid = cases.crossed({name: self.values[name] for name in (*self.kept, *sorted(averaged))})
        single, m = {name: own for name, own in self.values.items() if len(own) == 1}, len(grid[self.kept[0]])
        pieces = []
        for rows in chunks(m, len(self.model.roles)):
            own = {name: values[rows] for name, values in grid.items()}
            pieces.append(function(single | own, len(own[self.kept[0]])))
        return np.hstack(pieces).reshape(len(pieces[0]), len(self.cells[self.kept[0]]), -1).mean(axis=2)

    def _evaluate(self, part: Tree, values: Values, m: int) -> np.ndarray:
        model, (tree, held) = self.model, renumber(part)
        theta, found = model.estimate.natural(model.estimate.fixed), np.zeros((len(model.parameters) + 1, m))
        x = cases.encode(model, values, columns(tree), (m,))
        found[0], found[1:][list(held)] = evaluate(tree, x, theta[None, list(held)], np.zeros(m, int), True)
        found[1:][list(model.estimate.lognormal)] *= theta[list(model.estimate.lognormal), None]
        return found

    def _column(self, recipe: Recipe) -> np.ndarray:
        def column(values: Values, m: int) -> np.ndarray:
            return np.broadcast_to(compute(recipe, cases.reader(self.model.encoder, values)), (1, m))

        return self._mean(self._averaged([recipe]), column)[0]


def grid_for(model: Model, kept: Sequence[str], at: Any, mean_of: Callable[[str], float]) -> Grid:
    """Check a user's predictors and ``at=``, and make their grid."""
    given = cases.read_at(model.encoder, at)
    if not kept:
        raise MlsrError("Name the predictor whose means you want, as in means('Diet').")
    for name in kept:
        cases.check_predictor(model.encoder, name)
        if name not in given and not cases.categories(model.encoder, name):
            raise MlsrError(
                f"{name!r} is a number in this fit, so it has no categories. Give its values, as in "
                f"at={{{name!r}: [1, 2]}}, or fit it as C({name})."
            )
    return Grid(model, kept, given, mean_of)


def _answerable(model: Model, found: Quantity, misses: np.ndarray) -> Quantity:
    """Blank what is undefined or cannot be estimated, with a warning."""
    lost = (np.abs(misses) > 1).any(axis=0)
    undefined = ~lost & ~np.isfinite(found.value)
    for rows, cause in (
        (lost, f"the fitted rows cannot estimate {listing(model.encoder.aliased)}"),
        (undefined, "the equation is undefined there"),
    ):
        if rows.any():
            warnings.warn(f"The result is NaN in {rows.sum()} of {len(rows)} rows, because {cause}.", MlsrWarning, 4)
    return found.blanked(lost | undefined)


def means(uncertainty: Uncertainty, grid: Grid, scale: str, alpha: float) -> pd.DataFrame:
    """Tabulate the cells' means. They are averaged on the link scale, and then carried to the response's."""
    check_choice("scale", scale, ("response", "link"))
    found = measure(grid.model, uncertainty, grid.link, grid.gradient)
    found = quantity.as_response(grid.model, found) if scale == "response" else found
    return tabulate(_answerable(grid.model, found, grid.misses), cases.index_of(grid.cells), alpha)


def contrasted(predictors: Any, by: Any) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """Check the predictors whose cells are compared, and those within which they are."""
    compared, within = check_names("The predictor", predictors), check_names("by", by)
    if not compared or set(compared) & set(within):
        raise MlsrError("Name a predictor to compare, and only others in by=, as in contrasts('Diet', by='Time').")
    return compared, within


@np.errstate(all="ignore")
def contrasts(
    uncertainty: Uncertainty, grid: Grid, within: Sequence[str], scale: str, adjust: str, alpha: float
) -> pd.DataFrame:
    """Tabulate each cell less each later one, within each combination of the grid's first predictors."""
    check_choice("scale", scale, ("response", "link", "ratio"))
    check_choice("adjust", adjust, ("tukey", "bonferroni", "none"))
    check_alpha(alpha)
    model, noise, compared = grid.model, grid.model.noise, grid.kept[len(within) :]
    if scale == "ratio" and noise.family.scaled:
        raise MlsrError("scale='ratio' needs a log or logit link. Use derive() for a ratio of parameters.")
    if not set(compared) & set(cases.predictors(model)):
        raise MlsrError(
            f"The equation does not depend on {listing(compared)}, so it has no contrast to estimate. Fit one that "
            "does: as a linear term, or with effects= in nlme()."
        )
    count = int(np.prod([len(grid.values[name]) for name in compared]))
    if not 0 < (n_pairs := len(grid.link) * (count - 1) // 2) <= MAX_CONTRASTS:
        raise MlsrError(
            f"{listing(compared)} would make {n_pairs:,} contrasts, and a table holds from 1 to {MAX_CONTRASTS:,}. "
            "List the values to compare in at=."
        )
    first, second = (
        np.add.outer(np.arange(0, len(grid.link), count), own).ravel() for own in np.triu_indices(count, 1)
    )
    value, gradient, misses = grid.link, grid.gradient, grid.misses[:, first] - grid.misses[:, second]
    if scale == "response" and not noise.family.scaled:
        value, gradient = noise.mean(value), gradient * noise.mean_slope(value)
        misses = np.vstack([grid.misses[:, first], grid.misses[:, second]])
    found = measure(model, uncertainty, value[first] - value[second], gradient[:, first] - gradient[:, second])
    found = quantity.with_extra_zeros(model, found, found.value) if scale == "response" else found
    found = _answerable(model, found, misses)

    p_value, critical, df = quantity.p_values(found), None, found.error.df
    if adjust == "tukey" and count > 2:
        p_value, critical = tukey.p_values(found.value / found.error.se, count, df), tukey.critical(alpha, count, df)
    elif adjust == "bonferroni":
        n_tests = count * (count - 1) // 2
        p_value, critical = np.minimum(n_tests * p_value, 1), found.error.critical(alpha / n_tests)
    if scale == "ratio":
        found = Quantity(np.exp(found.value), found.error.times(np.exp(2 * found.value))).kept_positive(True)
    names = [" ".join(map(_write, cell)) for cell in zip(*(grid.cells[name] for name in compared), strict=True)]
    sign = "/" if scale == "ratio" else "-"
    labels = {name: grid.cells[name][first] for name in within}
    labels["contrast"] = np.array([f"{names[j]} {sign} {names[k]}" for j, k in zip(first, second, strict=True)], object)
    return tabulate(found, cases.index_of(labels), alpha, critical=critical).assign(p_value=p_value)


def _write(label: Any) -> str:
    return f"{label:.12g}" if isinstance(label, float) else str(label)
