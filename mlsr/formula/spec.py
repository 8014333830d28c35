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
        ``(n_groups,)`` each group's position in the level above; zeros at the outermost level.
    """

    name: str
    labels: pd.Index
    codes: np.ndarray
    parents: np.ndarray


@dataclass(frozen=True)
class ModelSpec:
    """The complete rows of a table, as arrays in the table's own order.

    Attributes
    ----------
    formula, response
        The user's text, and its left-hand side.
    family
        ``gaussian``, ``poisson``, ``negative_binomial`` or ``binomial``.
    y, weights
        ``(n,)``. Weights are precisions, and ones when none were given. A binomial ``y`` is the share of
        successes, and its weights are the trials.
    x
        ``(n_columns, n)``, C-contiguous. The leaf ``("x", j)`` of a tree reads row ``j``.
    names, roles
        For each row of ``x``. A role is ``search`` (numeric, inside ``sr()``, or a predictor of ``nlme`` or
        ``rism``), ``group`` (an indicator of a categorical column inside ``sr()`` that is constant within
        groups), ``linear`` (outside ``sr()``, with one coefficient for all groups) or ``offset``.
    levels
        Outermost first; empty for a single-level model.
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

    def inputs(self) -> dict[Recipe, np.ndarray]:
        """Return the values of every column and indicator that ``x`` was computed from."""
        return dict(zip([*self.encoder.recipes, *self.encoder.sources()], [*self.x, *self.sources], strict=True))

    def with_role(self, role: str) -> list[int]:
        """List the rows of ``x`` that have a role."""
        return [column for column, own in enumerate(self.roles) if own == role]
