"""Groups' means of a predictor, which ``within()`` subtracts and ``between()`` gives."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd

from mlsr.errors import DataError
from mlsr.formula.labels import Labels, combinations
from mlsr.formula.transforms import Recipe, compute


@dataclass(frozen=True)
class GroupMeans:
    """The means of a predictor in the fitted groups.

    Attributes
    ----------
    name, recipe
        The predictor, and how to compute it.
    groups, means
        The groups, and the mean in each.
    """

    name: str
    recipe: Recipe
    groups: Labels
    means: tuple[float, ...]

    def name_of(self, part: str) -> str:
        """Name the part ``"within"`` or ``"between"``."""
        return f"{part}({self.name}, {self.groups.name})"

    @np.errstate(invalid="ignore")
    def read(self, part: str, frame: pd.DataFrame, read: Callable[[Recipe], np.ndarray]) -> np.ndarray:
        """Return a part's values in a table, whose leaves ``read`` gives. A new group has the mean of its rows."""
        for name in self.groups.columns:
            if name not in frame.columns:
                raise DataError(f"{self.name_of(part)} needs each row's group. Add the column {name!r} to the table.")
        codes, labelled, unseen = self.groups.find(frame)
        if self.groups.retyped(unseen):
            raise DataError(self.groups.describe_unseen(unseen, "group"))
        values = np.broadcast_to(compute(self.recipe, read), len(frame))
        means = np.array([*self.means, np.nan])[codes]
        if unseen:
            new = labelled & (codes < 0)
            own = combinations(frame, self.groups.columns)[0][new]
            means[new] = group_means(values[new], own)[own]
        return values - means if part == "within" else means


def group_means(values: np.ndarray, codes: np.ndarray) -> np.ndarray:
    """Average each group's finite values. A group of equal values gets exactly that value."""
    finite, count = np.isfinite(values), codes.max() + 1
    values, codes = values[finite], codes[finite]
    base = np.full(count, np.nan)
    base[codes] = values
    return base + np.bincount(codes, values - base[codes], count) / np.maximum(np.bincount(codes, None, count), 1)
