"""A scikit-learn regressor around ``msr``. It needs the ``sklearn`` extra."""

from collections.abc import Sequence
from numbers import Integral
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_array, check_is_fitted, check_X_y, validate_data

import mlsr
from mlsr.errors import MlsrError
from mlsr.formula import as_frame, quote


class MSRRegressor(RegressorMixin, BaseEstimator):
    """Multilevel symbolic regression, with the group as a column of ``X``.

    A group that was not in the training rows gets the population curve, so that ``GroupKFold`` works.

    Parameters
    ----------
    group
        The name or position of the column of ``X`` that labels the groups; a list of them, outermost first, for
        nested levels; None for a single level. Every other column is a numeric predictor.
    method, family, variance, operators, max_parameters, effort, time_limit, n_jobs
        As in ``mlsr.msr``, whose default applies where one is None.
    random_state
        The seed of the search.

    Attributes
    ----------
    fit_
        What ``mlsr.msr`` returned. Columns without names are called x0, x1, and so on.
    expression_
        The equation, in SymPy.
    """

    def __init__(
        self,
        group: str | int | Sequence[str | int] | None = None,
        *,
        method: str = "mixed",
        family: str | None = None,
        variance: str | None = None,
        operators: Sequence[str] | None = None,
        max_parameters: int | None = None,
        effort: float | None = None,
        time_limit: float | None = None,
        n_jobs: int | None = None,
        random_state: Any = 0,
    ) -> None:
        self.group = group
        self.method = method
        self.family = family
        self.variance = variance
        self.operators = operators
        self.max_parameters = max_parameters
        self.effort = effort
        self.time_limit = time_limit
        self.n_jobs = n_jobs
        self.random_state = random_state

    def fit(self, X: Any, y: Any) -> Self:
        """Search for the equation, and return the regressor."""
        table, levels = self._table(X, y=y, reset=True)
        _, y = check_X_y(table.drop(columns=levels), y, y_numeric=True, ensure_min_samples=2, estimator=self)
        response = "y"
        while response in table.columns:
            response += "_"
        formula = f"{response} ~ sr(.)" + (" | " + "/".join(map(quote, levels)) if levels else "")
        options = {name: value for name, value in self.get_params().items() if value is not None}
        options.pop("group", None)
        seed = options.pop("random_state", None)
        options["seed"] = int(seed if isinstance(seed, Integral) else check_random_state(seed).randint(2**31 - 1))
        self.fit_ = mlsr.msr(formula, table.assign(**{response: y}), progress=False, **options)
        self.expression_ = self.fit_.expression
        return self

    def predict(self, X: Any) -> np.ndarray:
        """Predict each row, with its group's effects if the group is known."""
        check_is_fitted(self)
        table, _ = self._table(X, reset=False)
        return self.fit_.predict(table, new_groups="population").to_numpy(copy=True)

    def _table(self, X: Any, **checks: Any) -> tuple[pd.DataFrame, list[str]]:
        """Name the columns, make the predictors floats, and list the levels."""
        # One array of floats for all columns would round long labels, and forget a categorical's order.
        if not hasattr(X, "columns"):
            X = check_array(X, dtype=object if isinstance(X, list | tuple) else None, estimator=self)
        validate_data(self, X, skip_check_array=True, **checks)
        given = pd.DataFrame(X) if isinstance(X, np.ndarray) else as_frame(X)
        names = list(getattr(self, "feature_names_in_", [f"x{position}" for position in range(given.shape[1])]))
        levels = []
        for group in [] if self.group is None else np.atleast_1d(np.array(self.group, dtype=object)):
            known = -len(names) <= int(group) < len(names) if isinstance(group, Integral) else group in names
            if not known:
                raise MlsrError(f"group={group!r} is neither a name nor a position among X's columns: {names}.")
            levels.append(names[int(group)] if isinstance(group, Integral) else group)
        searched = [position for position, name in enumerate(names) if name not in levels]
        predictors = check_array(given.iloc[:, searched], dtype=float, input_name="X", estimator=self)
        table = pd.DataFrame(predictors, columns=[names[at] for at in searched])
        for name in levels:
            table[name] = given.iloc[:, names.index(name)].array
            if table[name].isna().any():
                raise MlsrError(f"The group column {name!r} has missing labels. Drop those rows, or label them.")
        return table, levels
