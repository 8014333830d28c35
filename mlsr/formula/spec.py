"""The frozen description of a model's data, which every later stage reads."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from mlsr.formula.encoder import Encoder
from mlsr.formula.transforms import Recipe
from mlsr.structures.tree import Tree


@dataclass(frozen=True)
class Level:
    """One level of grouping.

    Attributes
    ----------
    name
        As the user wrote it, such as ``school`` or ``a:b``.
    labels
        The groups' original labels, sorted. An inner level has a MultiIndex that starts with its outer labels.
    codes
        ``(n,)`` position in ``labels`` of each row's group.
    parents
        ``(n_groups,)`` each group's position in the level above; zeros at the outermost level, and at a crossed one.
    crossed
        Whether the level lies across the others. Those that do not are nested, each in the one before it.
    open
        Whether it was named after the trailing bar, which lets the equation's parameters vary between its groups.
        A level that only terms such as ``(x | g)`` name has just their random effects.
    """

    name: str
    labels: pd.Index
    codes: np.ndarray
    parents: np.ndarray
    crossed: bool = False
    open: bool = True


@dataclass(frozen=True)
class RandomColumns:
    """One of lme4's terms: at ``levels[level]``, correlated random coefficients of some rows of ``x``.

    The intercept is the column -1. ``(x || g)`` makes one of these for each of its terms.
    """

    level: int
    columns: tuple[int, ...]


@dataclass(frozen=True)
class ModelSpec:
    """The complete rows of a table, as arrays in the table's own order.

    Attributes
    ----------
    formula, response
        The user's text, and its left-hand side.
    family
        The name of the response's distribution.
    y, weights
        ``(n,)``. Weights are precisions, and ones when none were given. A binomial ``y`` is the share of
        successes, and its weights are the trials.
    x
        ``(n_columns, n)``, C-contiguous. The leaf ``("x", j)`` of a tree reads row ``j``.
    names, roles
        For each row of ``x``. A role is ``search`` (numeric, inside ``sr()``, or a predictor of ``nlme`` or
        ``rism``), ``group`` (an indicator of a factor inside ``sr()``),
        ``linear`` (outside ``sr()``, with one coefficient for all groups), ``random`` (only in a term such
        as ``(x | g)``, so without a fixed effect), ``effect`` (in ``effects=``) or ``offset``.
    levels
        The crossed ones, then the nested ones from the outermost in; empty for a single-level model.
    positions, index
        The kept rows' positions in the table, and their index labels.
    n_dropped
        Rows left out for a missing value.
    encoder
        Turns a new table into ``x`` and group codes.
    structures
        Equations that the user wrote, each with its parameters' names: the one of ``nlme``, or the
        candidates offered to ``msr``. They hold neither linear terms nor the offset.
    sources
        ``(n,)`` values for each of ``encoder.sources()``, which slopes in the table's own columns need.
    intercept
        False after ``0 +`` or ``- 1``.
    random
        The random effects that the formula spells out.
    effects
        For each parameter in ``effects=``, its place among the equation's names and the rows of ``x`` that act on it.
    times
        ``(n,)`` the column in which residuals are serially correlated, if any.
    censoring
        ``(n,)`` -1, 0 or 1 where the true response is below, at or above ``y``, if any may be censored.
    zero_inflated
        Whether a share of the counts is zero whatever the equation says.
    """

    formula: str
    response: str
    family: str
    y: np.ndarray
    weights: np.ndarray
    x: np.ndarray
    names: tuple[str, ...]
    roles: tuple[str, ...]
    levels: tuple[Level, ...]
    positions: np.ndarray
    index: pd.Index
    n_dropped: int = 0
    encoder: Encoder = None  # type: ignore[assignment]  # absent only in a spec made from arrays
    structures: tuple[tuple[Tree, tuple[str, ...]], ...] = ()
    sources: tuple[np.ndarray, ...] = ()
    intercept: bool = True
    random: tuple[RandomColumns, ...] = ()
    effects: tuple[tuple[int, tuple[int, ...]], ...] = ()
    times: np.ndarray | None = None
    censoring: np.ndarray | None = None
    zero_inflated: bool = False

    def inputs(self) -> dict[Recipe, np.ndarray]:
        """Return the values of every column and indicator that ``x`` was computed from."""
        return dict(zip([*self.encoder.recipes, *self.encoder.sources()], [*self.x, *self.sources], strict=True))

    def is_indicator(self, column: int) -> bool:
        """Tell whether a row of ``x`` marks a category."""
        return self.encoder is not None and self.encoder.recipes[column][0] == "is"

    def with_role(self, role: str) -> list[int]:
        """List the rows of ``x`` that have a role."""
        return [column for column, own in enumerate(self.roles) if own == role]
