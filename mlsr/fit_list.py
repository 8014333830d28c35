"""The result of ``sr_list``: a fit of its own for each group."""

import warnings
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd

from mlsr.errors import DataError, MlsrWarning
from mlsr.fit import Fit
from mlsr.formula import ModelSpec, as_frame
from mlsr.formula.table import listing
from mlsr.inference import predict
from mlsr.inference.tables import write_label
from mlsr.report.render import Block, Summary, Table, Text, number
from mlsr.report.summary import describe_rows
from mlsr.structures.tree import columns


class FitList(Mapping[Any, Fit]):
    """A mapping from each group's label to its own single-level ``Fit``.

    Attributes
    ----------
    spec
        The rows of all groups.
    failures
        The reason, by label, for each group that could not be fitted.
    """

    def __init__(self, spec: ModelSpec, fits: dict[Any, Fit], failures: dict[Any, str]) -> None:
        self.spec, self._fits, self.failures = spec, fits, failures

    def __getitem__(self, label: Any) -> Fit:
        return self._fits[label]

    def __iter__(self) -> Iterator[Any]:
        return iter(self._fits)

    def __len__(self) -> int:
        return len(self._fits)

    @property
    def expressions(self) -> pd.Series:
        """Each group's SymPy expression."""
        return pd.Series([fit.expression for fit in self.values()], index=self._labels(), dtype=object)

    def coef(self) -> pd.DataFrame:
        """Return each group's parameters. A name has its own meaning in each group's equation."""
        return pd.DataFrame([fit.fixef() for fit in self.values()]).set_axis(self._labels())

    @property
    def fittedvalues(self) -> pd.Series:
        """The fitted rows' means, on the table's index."""
        return pd.Series(self._values(self.spec.x, self.spec.levels[-1].codes), index=self.spec.index)

    @property
    def resid(self) -> pd.Series:
        """The response less ``fittedvalues``."""
        return self.spec.y - self.fittedvalues

    def predict(self, new: Any = None) -> pd.Series:
        """Predict each row of a table by its group's equation; by default the fitted rows."""
        if new is None:
            return self.fittedvalues
        frame, level = as_frame(new), self.spec.encoder.levels[-1]
        codes, labelled, unseen = level.find(frame)
        if unseen:
            message = level.describe_unseen(unseen, "group")
            raise DataError(f"{message} sr_list() has no curve for new groups; msr() has.")
        needed = set().union(*(columns(fit.estimate.tree) for fit in self.values()))
        rows = self.spec.encoder.encode(frame, groups="ignore", needed=needed)
        failed = [code for code in np.unique(codes[labelled]) if level.values[code] in self.failures]
        if failed:
            labels = listing(level.values[code] for code in failed)
            warnings.warn(f"The group {labels} could not be fitted; its predictions are NaN.", MlsrWarning, 2)
        complete = rows.complete & labelled & ~np.isin(codes, failed)
        complete = predict.answerable(self.spec.encoder, complete, rows.estimable)
        return pd.Series(predict.blank_undefined(self._values(rows.x, codes), complete), index=rows.index)

    def summary(self) -> Summary:
        """Report each group's equation, parameters and fit, as text, HTML or LaTeX."""
        rows = [
            [
                write_label(label),
                fit.equation,
                ", ".join(f"{name} = {number(value)}" for name, value in fit.fixef().items()),
                f"{fit.nobs:,}",
                number(fit.facts.rmse),
            ]
            for label, fit in self.items()
        ]
        header = [self.spec.levels[-1].name, "Equation", "Parameters", "Rows", "RMSE"]
        data = describe_rows(len(self.spec.y), self.spec.n_dropped, bool(np.any(self.spec.weights != 1)))
        blocks: list[Block] = [Text("", [f"Formula: {self.spec.formula}", data]), Table("Equations", header, rows, 3)]
        if self.failures:
            blocks.append(Text("Not fitted", [f"{label}: {cause}" for label, cause in self.failures.items()]))
        return Summary("Symbolic regression in each group apart (MSR-U)", blocks)

    def __repr__(self) -> str:
        return self.summary().as_text()

    def _repr_html_(self) -> str:
        return self.summary().as_html()

    def _labels(self) -> pd.Index:
        level = self.spec.encoder.levels[-1]
        return level.index[[label in self._fits for label in level.values]]

    def _values(self, x: np.ndarray, codes: np.ndarray) -> np.ndarray:
        found, labels = np.full(len(codes), np.nan), self.spec.encoder.levels[-1].values
        for code, rows in pd.Series(codes).groupby(codes).indices.items():
            if code >= 0 and labels[code] in self._fits:
                model = self[labels[code]].model
                found[rows] = predict.values(model, x[:, rows], model.population(len(rows)), "response")
        return found
