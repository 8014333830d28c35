"""The columns that could be the level, each with its ICC and MLICC."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from mlsr.diagnostics.icc import icc_by_level
from mlsr.diagnostics.mlicc import mlicc_and_chance
from mlsr.errors import DataError, MlsrError
from mlsr.formula import ModelSpec, auto_candidates, with_level
from mlsr.formula.levels import RepeatedTimes
from mlsr.formula.parts import split
from mlsr.formula.response import read_weights
from mlsr.formula.table import column, distinct, is_missing
from mlsr.model.specify import specify
from mlsr.parallel import Runner

COLUMNS = ["mlicc", "mlicc_shuffled", "icc", "n_groups", "n_rows", "note"]


@dataclass(frozen=True)
class _Question:
    formula: str
    frame: pd.DataFrame
    seed: int
    spec_options: dict[str, Any]


def rank_candidates(formula: str, frame: pd.DataFrame, seed: int, runner: Runner, **spec_options: Any) -> pd.DataFrame:
    """Tabulate the candidates of a formula with ``| auto()``, by falling MLICC.

    A column that cannot be a level comes last, with the reason as its note.
    """
    names = _candidates(formula, frame, spec_options.get("weights"), spec_options.get("censored"))
    rows = runner.map(_measure, _Question(formula, frame, seed, spec_options), names)
    table = pd.DataFrame(rows, pd.Index(names, name="level"), COLUMNS)
    return table.sort_values("mlicc", ascending=False, kind="stable")


def without_level(formula: str, frame: pd.DataFrame, **options: Any) -> ModelSpec:
    """Specify a formula with ``| auto()`` at no level. Times may repeat until a level tells the series apart.

    If they do, the result has no ``times``, but it still lacks the rows where those are missing.
    """
    formula = with_level(formula, None, frame)
    try:
        return specify(formula, frame, **options)
    except RepeatedTimes:
        timed = np.flatnonzero(~is_missing(column(frame, options["serial"])))
        options |= {"serial": None, "weights": weights_of_rows(options.get("weights"), frame, timed)}
        spec = specify(formula, frame.iloc[timed], **options)
        return replace(spec, positions=timed[spec.positions])


def weights_of_rows(weights: Any, frame: pd.DataFrame, rows: np.ndarray) -> Any:
    """Return the ``weights=`` that goes with ``frame.iloc[rows]``."""
    values = None if isinstance(weights, str) else read_weights(weights, frame)
    return weights if values is None else values[rows]


def _candidates(formula: str, frame: pd.DataFrame, weights: Any, censored: str | None) -> list[str]:
    """List the columns in ``auto()``; or else those that the formula does not name; or else its predictors."""
    offered = auto_candidates(formula, frame, weights, censored)
    if not offered:
        raise DataError("The table has no column beside the response that could be a level.")
    parts = split(formula, frame.columns)
    named = {name for added, term in (*parts.terms, *(parts.searched or ())) if added for name in term.names()}
    return parts.auto or [name for name in offered if name not in named] or offered


def _measure(question: _Question, name: str) -> tuple[Any, ...]:
    formula, frame = question.formula, question.frame
    try:
        spec = specify(with_level(formula, name, frame), frame, kind="predictors", **question.spec_options)
    except MlsrError as error:
        # A fault of the formula or of another column is raised here, and not blamed on this candidate.
        without_level(formula, frame, kind="predictors", **question.spec_options)
        codes, labels = distinct(column(frame, name))
        return np.nan, np.nan, np.nan, len(labels), int((codes >= 0).sum()), str(error)
    icc = icc_by_level(spec)[0][1]
    return *mlicc_and_chance(spec, question.seed), icc, len(spec.levels[0].labels), len(spec.y), ""
