"""What a figure of curves shows: the predictor along its axis, the arms that it colours, and where the rest is held.

All are in terms of the table's own columns, from which every transform and interaction is computed again.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from mlsr.control import suggest
from mlsr.errors import MlsrError
from mlsr.formula.transforms import Recipe, compute, leaves
from mlsr.inference import predict
from mlsr.inference.factors import multiplied
from mlsr.inference.model import own_codes
from mlsr.report import plots_style as style
from mlsr.report.fitted import Fitted
from mlsr.structures.tree import columns

GRID_POINTS = 120
RANKED_CELLS = 10_000_000
LOGARITHMS = ("log", "log2", "log10")

Leaves = dict[Recipe, Any]


class Held(NamedTuple):
    """One value for each leaf, and the ``(n_columns,)`` column of ``x`` that they give."""

    leaves: Leaves
    x: np.ndarray


@dataclass(frozen=True, eq=False)
class Variable:
    """A numeric column or a factor: its ``values`` in the fitted rows, and the ``leaves`` of recipes that they set.

    A factor's values are codes of its ``categories``. A term that no one column gives, such as ``I(x/z)``, is its own
    leaf. One that a single column does give, such as ``log(x)``, is drawn as ``shown`` of that column.
    """

    name: str
    values: np.ndarray
    leaves: tuple[Recipe, ...]
    categories: tuple[str, ...] = ()
    shown: Recipe | None = None

    def setting(self, values: Any) -> Leaves:
        """Return the leaves' values."""
        return {leaf: 1.0 * (values == leaf[2]) if self.categories else values for leaf in self.leaves}

    def place(self, values: np.ndarray) -> np.ndarray:
        """Return where values lie along an axis."""
        return values if self.shown is None else compute(self.shown, lambda _: values)

    def typical(self, rows: np.ndarray) -> Any:
        """Return the commonest category of some rows, or their median, as a value that occurs."""
        own = self.values[rows]
        return np.bincount(own).argmax() if self.categories else np.sort(own)[(len(own) - 1) // 2]

    def grid(self, span: np.ndarray, logarithmic: bool) -> np.ndarray:
        """Return values that run over the range of ``span``."""
        if self.categories or len(np.unique(self.values)) == 2:
            return np.unique(span)
        if not logarithmic or span.max() <= 0:
            return np.linspace(span.min(), span.max(), GRID_POINTS)
        least = span[span > 0].min()
        from_zero = np.linspace(0, least, 10 * (span.min() == 0), endpoint=False)
        return np.r_[from_zero, np.geomspace(least, span.max(), GRID_POINTS)]


@dataclass(frozen=True)
class Arm:
    """Rows that share a colour. A figure without colours has one arm, without a label."""

    label: str | None
    colour: str | None
    rows: np.ndarray


class Layout:
    """A fit's variables, and its curves along them."""

    def __init__(self, fit: Fitted) -> None:
        self.fit, self.spec, self.model = fit, fit.spec, fit.model
        self.inputs = self.spec.inputs()
        # The rows of x that each leaf enters.
        self.enters: dict[Recipe, list[int]] = defaultdict(list)
        for row, recipe in enumerate(self.spec.encoder.recipes):
            for leaf in set(leaves(recipe)):
                self.enters[leaf].append(row)

    @cached_property
    def variables(self) -> list[Variable]:
        """Every column and factor behind the formula's terms."""
        encoder, indicators, found = self.spec.encoder, defaultdict(list), []
        for leaf in sorted(self.enters, key=lambda leaf: (self.enters[leaf][0], str(leaf))):
            if leaf[0] == "is":
                indicators[leaf[1]].append(leaf)
            else:
                found.append(Variable(encoder.name_of(leaf), self.inputs[leaf], (leaf,)))
        for position, own in indicators.items():
            labels = [*map(str, encoder.factors[position].values)]
            # No column tells apart the categories that have no indicator.
            rest = sorted(set(range(len(labels))) - {leaf[2] for leaf in own}) or [0]
            codes, labels[rest[0]] = np.full(len(self.spec.y), rest[0]), " or ".join(labels[k] for k in rest)
            for leaf in own:
                codes[self.inputs[leaf] == 1] = leaf[2]
            found.append(Variable(encoder.factors[position].name, codes, tuple(own), tuple(labels)))
        return found

    def rows_of(self, variable: Variable) -> set[int]:
        """Return the rows of ``x`` that a variable enters."""
        recipes = self.spec.encoder.recipes
        return {row for leaf in variable.leaves for row in self.enters.get(leaf) or [recipes.index(leaf)]}

    @cached_property
    def used(self) -> list[Variable]:
        """The variables that the equation reads."""
        read = columns(self.model.estimate.tree)
        return [each for each in self.variables if not read.isdisjoint(self.rows_of(each))]

    @cached_property
    def ranked(self) -> list[Variable]:
        """The variables that can lie along an axis: numbers first, and those that vary within groups; by influence."""
        spec, used = self.spec, set(self.used)
        # Each variable costs a pass over all columns, so a wide model is ranked on fewer rows.
        most = int(np.clip(RANKED_CELLS / (len(spec.x) + 1) ** 2, 50, style.MAX_POINTS))
        rows = style.thin(np.arange(len(spec.y)), most)
        codes = own_codes(spec)[:, rows]
        fitted = self.curve(spec.x[:, rows], codes)

        def priority(variable: Variable) -> tuple[bool, bool, bool, bool, float]:
            change = 0.0
            if variable in used:
                moved = self.curve(self.moved(rows, variable.setting(variable.typical(rows))), codes)
                change = float(np.nan_to_num(np.abs(moved - fitted)).mean())
            between = False
            if spec.levels:
                one_value = np.empty(len(spec.levels[-1].labels))
                one_value[spec.levels[-1].codes] = variable.values
                between = np.array_equal(variable.values, one_value[spec.levels[-1].codes])
            searched = any(spec.roles[row] == "search" for row in self.rows_of(variable))
            return bool(variable.categories), between, variable not in used, not searched, -change

        usable = [
            each
            for each in self.variables
            if np.ptp(each.values) > 0 and any(spec.roles[row] != "offset" for row in self.rows_of(each))
        ]
        return sorted(usable, key=priority)

    def axes(self, name: str | None) -> list[Variable]:
        """Return the variable or term that the user named, or else all that are ``ranked``."""
        if name is None:
            if not self.ranked:
                raise MlsrError("This model has no predictor to draw against. Use plot('parameters').")
            return self.ranked
        known, spec = {each.name: each for each in self.variables}, self.spec
        if name not in [*known, *spec.names]:
            raise MlsrError(f"x= names {name!r}, which is not a predictor. {suggest(name, [*known, *spec.names])}")
        if name in known:
            return [known[name]]
        recipe = spec.encoder.recipes[spec.names.index(name)]
        leaf, *others = set(leaves(recipe))
        if others or leaf[0] == "is":
            return [Variable(name, self.inputs[recipe], (recipe,))]
        return [Variable(name, self.inputs[leaf], (leaf,), shown=recipe)]

    def is_logged(self, variable: Variable) -> bool:
        """Tell whether a column enters the formula only as its logarithm, and is to be drawn as itself."""
        parts = [part for row in self.rows_of(variable) for part in multiplied(self.spec.encoder.recipes[row])]
        uses = [
            part[0] in LOGARITHMS and part[1:] == variable.leaves
            for part in parts
            if variable.leaves[0] in leaves(part)
        ]
        return variable.shown is None and bool(uses) and all(uses)

    def others(self, axis: Variable) -> list[Variable]:
        """List what else the equation reads."""
        return [each for each in self.used if set(each.leaves).isdisjoint(axis.leaves)]

    def arms(self, color: Any, axis: Variable) -> list[Arm]:
        """Split the rows by the user's factors; by default by the equation's, as far as the colours last."""
        n = len(self.spec.y)
        if color is None:
            codings: list[tuple[Any, np.ndarray, Sequence[Any]]] = []
            for each in self.ranked:
                if each.categories and each in self.others(axis):
                    wider = [*codings, (each.name, each.values, each.categories)]
                    cells = np.unique(np.array([codes for _, codes, _ in wider]), axis=1).shape[1]
                    codings = wider if cells <= len(style.ARMS) else codings
        else:
            listed = isinstance(color, list | tuple) and len(color) < n and all(isinstance(own, str) for own in color)
            codings = [] if color is False else [*map(self._coding, color if listed else [color])]
        if not codings:
            return [Arm(None, None, np.arange(n))]
        cells, codes = np.unique(np.array([codes for _, codes, _ in codings]), axis=1, return_inverse=True)
        if cells.shape[1] > len(style.ARMS):
            raise MlsrError(
                f"color= gives {cells.shape[1]:,} categories, and a figure has {len(style.ARMS)} colours. Merge some, "
                "or cut a numeric column into ranges."
            )
        names = [
            [f"{name}: {style.short(labels[k])}" for k in own]
            for (name, _, labels), own in zip(codings, cells, strict=True)
        ]
        return [
            Arm(", ".join(own), style.ARMS[k], np.flatnonzero(codes == k))
            for k, own in enumerate(zip(*names, strict=True))
        ]

    def _coding(self, color: Any) -> tuple[Any, np.ndarray, Sequence[Any]]:
        """Return the name, the rows' codes and the labels of a predictor, a level, or a column that the user gave."""
        spec = self.spec
        if isinstance(color, str):
            known = {level.name: (level.codes, level.labels) for level in spec.levels}
            for each in self.variables:
                if each.name == color:
                    values, codes = np.unique(each.values, return_inverse=True)
                    return color, codes, [each.categories[k] if each.categories else f"{k:g}" for k in values]
            if color not in known:
                hint = suggest(color, [*(each.name for each in self.variables), *known])
                raise MlsrError(f"The formula has no {color!r}; for another column, pass its values as color=. {hint}")
            return color, known[color][0], known[color][1]
        if np.ndim(color) != 1 or len(color) != len(spec.y) + spec.n_dropped:
            raise MlsrError("color= takes the name of a predictor or a level, or a label for each row of the table.")
        given = pd.Series(color)
        aligned = isinstance(color, pd.Series) and given.index.is_unique and spec.index.isin(given.index).all()
        given = given.loc[spec.index] if aligned else given.iloc[spec.positions]
        codes, labels = pd.factorize(given, sort=True, use_na_sentinel=False)
        return given.name or "colour", codes, labels

    def typical(self, rows: np.ndarray) -> Held:
        """Return every leaf's typical value in some rows."""
        held = {leaf: own for each in self.variables for leaf, own in each.setting(each.typical(rows)).items()}
        return Held(held, np.array([compute(recipe, held.__getitem__) for recipe in self.spec.encoder.recipes], float))

    def moved(self, rows: np.ndarray, held: Leaves) -> np.ndarray:
        """Return the columns of some fitted rows, with some leaves set to other values."""
        return self._changed(self.spec.x[:, rows], held, lambda leaf: self.inputs[leaf][rows])

    def sweep(self, axis: Variable, held: Held, grid: np.ndarray) -> np.ndarray:
        """Return columns that run along an axis, and are ``held`` in all else."""
        return self._changed(np.repeat(held.x[:, None], len(grid), axis=1), axis.setting(grid), held.leaves.__getitem__)

    def _changed(self, x: np.ndarray, changes: Leaves, read: Any) -> np.ndarray:
        recipes = self.spec.encoder.recipes
        for row in {row for leaf in changes for row in self.enters.get(leaf) or [recipes.index(leaf)]}:
            if recipes[row] in changes:
                x[row] = changes[recipes[row]]
            else:
                x[row] = compute(recipes[row], lambda leaf: changes[leaf] if leaf in changes else read(leaf))
        return x

    def curve(self, x: np.ndarray, codes: np.ndarray | None = None, of: Any = None) -> np.ndarray:
        """Evaluate the fit, or the model ``of`` another, for some groups; by default for the population."""
        return predict.values(
            of or self.model, x, self.model.population(x.shape[1]) if codes is None else codes, "response"
        )
