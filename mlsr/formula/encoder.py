"""Everything needed to turn a new table into a fitted model's arrays."""

import warnings
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import numpy as np
import pandas as pd

from mlsr.errors import DataError, MlsrWarning
from mlsr.formula.aliasing import Dependence
from mlsr.formula.centring import GroupMeans
from mlsr.formula.labels import Labels
from mlsr.formula.response import Response, read_weights
from mlsr.formula.table import as_frame, column, listing, numbers
from mlsr.formula.transforms import CENTRING, LEAVES, Recipe, compute, leaves, symbolic


@dataclass(frozen=True)
class Rows:
    """Every row of a new table, encoded.

    Attributes
    ----------
    index
        The table's index.
    x
        ``(n_columns, n)``, as in ``ModelSpec``; NaN where a value is missing or a transform is undefined.
    codes
        For each level, ``(n,)`` positions among its labels; -1 for a group that the fit does not know.
    complete
        ``(n,)`` False where an input is missing, so that the prediction is NaN. A complete row whose prediction is
        not finite is a point where the equation is undefined.
    estimable
        ``(n,)`` False where the prediction would need the coefficient of an aliased column, so that it is NaN too.
    """

    index: pd.Index
    x: np.ndarray
    codes: tuple[np.ndarray, ...]
    complete: np.ndarray
    estimable: np.ndarray


@dataclass(frozen=True)
class Encoder:
    """The state of a formula after fitting. It holds no rows.

    Attributes
    ----------
    names, recipes
        The name of each row of ``x``, and how to compute it.
    factors
        The categories of each categorical predictor, the reference first.
    levels
        The groups of each level, in the order of ``ModelSpec.levels``.
    response
        How to compute ``y`` and the weights.
    centres
        The groups' means behind ``within()`` and ``between()``.
    aliased, dependences
        The names of the columns that were left out because others span them, and how they do.
    serial_row
        The row of ``x`` that gives the times, if a search found the residuals correlated in it.
    """

    names: tuple[str, ...]
    recipes: tuple[Recipe, ...]
    factors: tuple[Labels, ...]
    levels: tuple[Labels, ...]
    response: Response
    centres: tuple[GroupMeans, ...] = ()
    aliased: tuple[str, ...] = ()
    dependences: tuple[Dependence, ...] = ()
    serial_row: int | None = None

    @property
    def serial(self) -> str | None:
        """The name of the column or term in which residuals are correlated, whoever chose it."""
        return self.response.serial if self.serial_row is None else self.names[self.serial_row]

    def with_noise(self, family: str, serial_row: int | None) -> "Encoder":
        """Return a copy for the noise that a search chose."""
        return replace(self, response=replace(self.response, family=family), serial_row=serial_row)

    def encode(self, data: Any, *, groups: str = "known", needed: Iterable[int] | None = None) -> Rows:
        """Encode a new table, keeping every row.

        Parameters
        ----------
        data
            The table. It needs no response.
        groups
            ``"known"``: an unseen group is an error, and a row without a label is incomplete. ``"any"``: both get
            the code -1. ``"ignore"``: every code is -1, and the table needs no group columns.
        needed
            The rows of ``x`` that the equation reads; all by default. The others are NaN, and the table can lack
            their columns.
        """
        frame = as_frame(data)
        wanted = range(len(self.recipes)) if needed is None else sorted(needed)
        read = self._reader(frame)
        complete = np.ones(len(frame), dtype=bool)
        for leaf in self._leaves(wanted):
            complete &= ~np.isnan(read(leaf))
        x = np.empty((len(self.recipes), len(frame)))
        x[sorted(set(range(len(x))) - set(wanted))] = np.nan
        for position in wanted:
            x[position] = compute(self.recipes[position], read)
            x[position, np.isinf(x[position])] = np.nan
        estimable = np.ones(len(frame), dtype=bool)
        for each in self.dependences:
            # A table without the aliased column leaves it to follow from the others.
            if set(self._columns(each.recipe)) <= set(frame.columns):
                estimable &= ~each.broken(compute(each.recipe, read), x)
        codes = []
        for level in self.levels:
            if groups == "ignore":
                codes.append(np.full(len(frame), -1, dtype=np.int64))
                continue
            for name in level.columns:
                if name not in frame.columns:
                    raise DataError(
                        f"The table has no column {name!r} to give each row's group. Add it, or ask for the "
                        "population curve with population=True."
                    )
            found, labelled, unseen = level.find(frame)
            if groups == "known":
                if unseen:
                    remedy = "Pass new_groups='population' to give a new group the population curve."
                    raise DataError(f"{level.describe_unseen(unseen, 'group')} {remedy}")
                complete &= labelled
            elif unseen and level.retyped(unseen):
                warnings.warn(level.describe_unseen(unseen, "group"), MlsrWarning, stacklevel=5)
            codes.append(found)
        return Rows(frame.index, x, tuple(codes), complete, estimable)

    def encode_response(self, data: Any, weights: Any = None) -> tuple[np.ndarray, np.ndarray]:
        """Return a table's ``y`` and weights as in ``ModelSpec``, for every row, NaN where missing or undefined.

        Without ``weights`` they come from the column used in fitting if the table has it, and are ones otherwise.
        """
        frame = as_frame(data)
        if weights is None and self.response.weights in frame.columns:
            weights = self.response.weights
        y, found = self.response.encode(frame, read_weights(weights, frame))
        return np.where(np.isinf(y), np.nan, y), found

    def encode_extras(self, data: Any) -> tuple[np.ndarray | None, np.ndarray | None]:
        """Return a table's times and censoring as in ``ModelSpec``, for every row, NaN where missing.

        A table without the column of censoring is uncensored.
        """
        times, censoring = self.response.encode_extras(as_frame(data))
        if self.serial_row is not None:
            times = self.encode(data, groups="ignore", needed=[self.serial_row]).x[self.serial_row]
        return times, censoring

    def encode_available(self, frame: pd.DataFrame, x: np.ndarray, wanted: Iterable[int]) -> None:
        """Fill in rows of ``x`` as far as a table allows: not without their columns, nor at an unseen category."""
        by_inputs = defaultdict(list)
        for position in wanted:
            by_inputs[tuple(self.inputs([position]))].append(position)
        for inputs, positions in by_inputs.items():
            if set(inputs) <= set(frame.columns):
                seen = np.ones(len(frame), bool)
                for factor in {leaf[1] for leaf in self._leaves(positions) if leaf[0] == "is"}:
                    seen &= self.factors[factor].find(frame)[0] >= 0
                read = self._reader(frame.iloc[seen])
                for position in positions:
                    x[position, seen] = compute(self.recipes[position], read)
                    x[position, np.isinf(x[position])] = np.nan

    def inputs(self, needed: Iterable[int] | None = None) -> list[str]:
        """List the table's columns behind some rows of ``x``; behind all of them by default."""
        positions = range(len(self.recipes)) if needed is None else needed
        return list(dict.fromkeys(name for position in positions for name in self._columns(self.recipes[position])))

    def symbols(self) -> list[str]:
        """List the names of the symbols in ``expressions()``, which no parameter may take."""
        return [self.name_of(leaf) for leaf in self._leaves(range(len(self.recipes)))]

    def symbol_values(self, data: Any) -> dict[str, np.ndarray]:
        """Return each symbol's values in a table: a column as floats, or an indicator as 0 and 1."""
        inputs = self.read(as_frame(data), range(len(self.recipes)))
        return {self.name_of(leaf): values for leaf, values in inputs.items()}

    def expressions(self) -> list[Any]:
        """Write each row of ``x`` in SymPy, in plain symbols named as the columns, or as ``sex[T.M]``."""
        return [symbolic(recipe, self.name_of) for recipe in self.recipes]

    def _leaves(self, positions: Iterable[int]) -> list[Recipe]:
        return list(dict.fromkeys(leaf for position in positions for leaf in leaves(self.recipes[position])))

    def _columns(self, recipe: Recipe) -> Iterator[str]:
        for leaf in leaves(recipe):
            if leaf[0] in CENTRING:
                yield from (*self._columns(self.centres[leaf[1]].recipe), *self.centres[leaf[1]].groups.columns)
            else:
                yield leaf[1] if leaf[0] == "column" else self.factors[leaf[1]].name

    def name_of(self, leaf: Recipe) -> str:
        """Name a column, an indicator, or a column's part within or between groups."""
        if leaf[0] in CENTRING:
            return self.centres[leaf[1]].name_of(leaf[0])
        return leaf[1] if leaf[0] == "column" else indicator_name(self.factors[leaf[1]], leaf[2])

    def sources(self) -> list[Recipe]:
        """List the columns and indicators that are not themselves rows of ``x``, as ``x`` in ``log(x)`` is not."""
        rows = {recipe for recipe in self.recipes if recipe[0] in LEAVES}
        return [leaf for leaf in self._leaves(range(len(self.recipes))) if leaf not in rows]

    def read(self, frame: pd.DataFrame, positions: Iterable[int]) -> dict[Recipe, np.ndarray]:
        """Return a table's values of the columns and indicators behind some rows of ``x``."""
        return self.read_leaves(frame, self._leaves(positions))

    def read_leaves(self, frame: pd.DataFrame, wanted: Iterable[Recipe]) -> dict[Recipe, np.ndarray]:
        """Return a table's values of some columns and indicators."""
        read = self._reader(frame)
        return {leaf: read(leaf) for leaf in wanted}

    def _reader(self, frame: pd.DataFrame) -> Callable[[Recipe], np.ndarray]:
        """Make the function from a leaf to its values. Indicators can be many, so each is made when it is asked for."""

        @cache
        def categories(position: int) -> np.ndarray:
            factor = self.factors[position]
            codes, _, unseen = factor.find(frame)
            if unseen:
                remedy = f"Use one of {listing(factor.values)}, or fit again with rows of the new one."
                raise DataError(f"{factor.describe_unseen(unseen, 'category')} {remedy}")
            return codes

        @cache
        def numeric(leaf: Recipe) -> np.ndarray:
            if leaf[0] == "column":
                return numbers(column(frame, leaf[1]))
            return self.centres[leaf[1]].read(leaf[0], frame, numeric)

        def read(leaf: Recipe) -> np.ndarray:
            if leaf[0] != "is":
                return numeric(leaf)
            values = (categories(leaf[1]) == leaf[2]).astype(float)
            values[categories(leaf[1]) < 0] = np.nan
            return values

        return read


def indicator_name(factor: Labels, category: int) -> str:
    """Name the indicator of a category; ``T.`` marks a contrast with the reference."""
    return f"{factor.name}[{'T.' if category else ''}{factor.values[category]}]"
