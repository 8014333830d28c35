"""A prediction problem, and what a method returns for it."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd

from mlsr.bench.recovery import Equation


@dataclass(frozen=True)
class Problem:
    """A table, the roles of its columns, and which rows are held out (``(n,)`` booleans)."""

    table: pd.DataFrame
    response: str
    predictors: tuple[str, ...]
    level: str
    held_out: np.ndarray

    @property
    def train(self) -> pd.DataFrame:
        """The rows to fit."""
        return self.table[~self.held_out]

    @property
    def terms(self) -> str:
        """The predictors, as in a formula."""
        return " + ".join(self.predictors)

    def inputs(self, rows: pd.DataFrame) -> np.ndarray:
        """Return the predictors of some rows, ``(n, d)``."""
        return rows[list(self.predictors)].to_numpy(float, copy=True)


@dataclass(frozen=True)
class Model:
    """A fitted method.

    Attributes
    ----------
    predict
        From rows of the table to one value for each.
    equations
        Returns one equation for all groups, or one for each, or none if the method has no parameters by group.
        It is a function so that reading a peer's output is not charged to the peer's time.
    """

    predict: Callable[[pd.DataFrame], np.ndarray | pd.Series]
    equations: Callable[[], list[Equation]] = list


def hold_out(groups: pd.Series, rng: np.random.Generator, share: float = 0.25) -> np.ndarray:
    """Mark a random share of each group's rows. A share under a half always leaves a group a row to train on."""
    draws = pd.Series(rng.random(len(groups))).groupby(groups.to_numpy())
    return (draws.rank() <= np.round(share * draws.transform("size"))).to_numpy()
