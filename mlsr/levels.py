"""Whether a grouping matters, and which column to group by."""

from typing import Any

import pandas as pd

from mlsr.control import Settings
from mlsr.diagnostics.candidates import rank_candidates
from mlsr.diagnostics.icc import adjusted_icc
from mlsr.diagnostics.mlicc import mlicc_of
from mlsr.errors import FormulaError
from mlsr.formula import as_frame
from mlsr.formula.parts import split
from mlsr.model.specify import specify
from mlsr.parallel import Runner


def icc(formula: str, data: Any, *, missing: str = "drop", family: str = "gaussian") -> float:
    """Compute the intraclass correlation ICC(1) of the response, for groups of any sizes.

    Parameters
    ----------
    formula
        Such as ``"y ~ 1 | g"``, or ``"y ~ x | g"`` to adjust for ``x``. With several levels the result is the
        correlation of two rows that share their innermost group, and no crossed one.
    data
        A pandas or polars DataFrame, or a dict of columns.
    missing
        ``"drop"`` or ``"raise"``.
    family
        How to read the response, as in ``msr``. The ICC is always that of the observed values.

    Returns
    -------
    float
        The analysis-of-variance estimate, which is negative when groups differ less than chance would make them.
        With predictors, the groups' share of the variance in a linear model with random intercepts, fitted by REML.
    """
    return adjusted_icc(specify(formula, data, kind="predictors", missing=missing, family=family))


def mlicc(
    formula: str, data: Any, *, seed: int = 0, missing: str = "drop", family: str = "gaussian", context: Any = None
) -> float:
    """Compute the mean local intraclass correlation: the ICC among rows with similar predictors.

    The rows are cut into ``n // 15`` equal regions by balanced k-means on the standardised predictors, and the
    regions' ICCs are averaged. A region with one group counts as 1, and one whose ICC is undefined as 0. With under
    30 rows, or no predictor, there is one region. More than 50 predictors are first projected at random on 50.

    Parameters
    ----------
    formula
        Such as ``"y ~ x1 + x2 | g"`` or ``"y ~ . | g"``. Of nested levels, the innermost is used.
    data
        A pandas or polars DataFrame, or a dict of columns.
    seed
        Seeds the clustering. The order of the rows has no effect.
    missing, family, context
        As in ``msr``.

    Returns
    -------
    float
        Near 0 if rows with similar predictors are alike in all groups; near 1 if only their group sets them apart.
    """
    spec = specify(formula, data, kind="predictors", missing=missing, family=family, context=context)
    return mlicc_of(spec, Settings(seed=seed).seed)


def select_level(
    formula: str,
    data: Any,
    *,
    seed: int = 0,
    weights: Any = None,
    missing: str = "drop",
    family: str = "gaussian",
    context: Any = None,
    n_jobs: int | None = None,
    executor: Any = None,
) -> pd.DataFrame:
    """Rank the columns that could be the level, by MLICC.

    A numeric predictor scores high merely because it matters, so read the table as a shortlist.
    ``msr("y ~ sr(.) | auto()", data)`` confirms the leaders by fitting them.

    Parameters
    ----------
    formula
        ``"y ~ ."`` tries every column against the other numeric ones. ``"y ~ x1 + x2"`` tries the columns that it
        does not name, or x1 and x2 if there are none. ``"y ~ . | auto(a + b)"`` tries a and b.
    data
        A pandas or polars DataFrame, or a dict of columns.
    seed
        Seeds the clustering and the shuffles.
    weights, missing, family, context, n_jobs, executor
        As in ``msr``. A column of weights is no candidate and no predictor, but each row counts once.

    Returns
    -------
    pandas.DataFrame
        Indexed by candidate, best first. ``mlicc_shuffled`` is the mean MLICC with the labels shuffled, which is what
        chance gives. Beside them stand ``icc``, ``n_groups`` and ``n_rows``. A column that cannot be a level comes
        last, with NaN and the reason in ``note``.
    """
    frame = as_frame(data)
    parts = split(formula, frame.columns)
    if parts.levels:
        raise FormulaError("select_level() chooses the level: leave out '| ...', or list candidates as | auto(a + b).")
    if parts.auto is None:
        formula += " | auto()"
    options = {"weights": weights, "missing": missing, "family": family, "context": context}
    with Runner(n_jobs, executor) as runner:
        return rank_candidates(formula, frame, Settings(seed=seed).seed, runner, **options)
