"""A fit's estimates as data frames."""

from collections.abc import Sequence
from itertools import combinations

import numpy as np
import pandas as pd

from mlsr.formula import ModelSpec
from mlsr.inference import facts
from mlsr.inference.freedom import Freedom, Uncertainty, estimation_error
from mlsr.inference.model import Model
from mlsr.inference.predict import check_alpha
from mlsr.search.ranking import Candidate

CANDIDATE_COLUMNS = {
    "equation": str,
    "varying": str,
    "variance": str,
    "parameters": int,
    "complexity": int,
    "score": float,
    "delta": float,
    "llf": float,
    "rmse": float,
}


def wald(estimate: np.ndarray, error: Uncertainty, alpha: float, index: pd.Index) -> pd.DataFrame:
    """Tabulate estimates with their tests against zero and their intervals, under broom's column names."""
    from scipy.special import stdtr

    check_alpha(alpha)
    with np.errstate(divide="ignore", invalid="ignore"):
        statistic = estimate / error.se
    margin = error.critical(alpha) * error.se
    columns = {"estimate": estimate, "std.error": error.se, "statistic": statistic, "df": error.df}
    columns["p.value"] = 2 * stdtr(error.df, -np.abs(statistic))
    return pd.DataFrame({**columns, "conf.low": estimate - margin, "conf.high": estimate + margin}, index=index)


def fixed_effects(model: Model, freedom: Freedom, alpha: float = 0.05) -> pd.DataFrame:
    """Tabulate the fixed effects, one row for each parameter."""
    p = len(model.parameters)
    error = estimation_error(model, freedom, np.eye(p), np.zeros(p, np.int64))
    return wald(model.estimate.fixed, error, alpha, pd.Index(model.parameters, dtype=str))


def group_index(model: Model, depth: int) -> pd.Index:
    """Return the labels of a depth's units; the population's is ``all``."""
    return model.encoder.levels[depth - 1].index if depth else pd.Index(["all"])


def by_group(model: Model, depth: int, values: np.ndarray) -> pd.DataFrame:
    """Label an ``(n_groups, p)`` array."""
    return pd.DataFrame(values, index=group_index(model, depth).copy(), columns=list(model.parameters), copy=True)


def coefficients(model: Model, depth: int) -> pd.DataFrame:
    """Tabulate each group's parameters."""
    return by_group(model, depth, model.theta[model.units_at(depth)])


def coefficient_errors(
    model: Model, freedom: Freedom, depth: int, alpha: float = 0.05
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Tabulate the standard errors of each group's parameters, and the half-widths of their intervals."""
    check_alpha(alpha)
    units, p = model.units_at(depth), len(model.parameters)
    # A common parameter is the population's in every group.
    owners = np.outer(units, model.estimate.varying).ravel()
    error = estimation_error(model, freedom, np.tile(np.eye(p), len(units)), owners)
    se, critical = error.se.reshape(len(units), p), error.critical(alpha).reshape(len(units), p)
    return by_group(model, depth, se), by_group(model, depth, critical * se)


def random_effects(model: Model, depth: int) -> pd.DataFrame:
    """Tabulate each group's departure from the unit above it, in the parameters that vary."""
    above = model.theta[model.units_at(depth - 1)][model.parents[depth - 1]]
    return (coefficients(model, depth) - above).loc[:, model.estimate.varying]


def variance_components(model: Model) -> pd.DataFrame:
    """Tabulate variances and covariances as R's ``as.data.frame(VarCorr(fit))`` does."""
    estimate, names = model.estimate, model.parameters
    varying = np.flatnonzero(estimate.varying)
    rows: list[tuple[str, str | None, str | None, float, float]] = []
    for level, covariance in zip(model.encoder.levels, estimate.covariances, strict=True):
        sd = np.sqrt(np.maximum(np.diag(covariance), 0))
        rows += [(level.name, names[k], None, covariance[k, k], sd[k]) for k in varying]
        for j, k in combinations(varying, 2) if estimate.correlated else ():
            correlation = np.clip(covariance[j, k] / sd[j] / sd[k], -1, 1) if sd[j] and sd[k] else np.nan
            rows.append((level.name, names[j], names[k], covariance[j, k], correlation))
    if model.family == "gaussian":
        rows.append(("Residual", None, None, model.sigma[0] ** 2, model.sigma[0]))
    return pd.DataFrame(rows, columns=["grp", "var1", "var2", "vcov", "sdcor"])


def candidates(spec: ModelSpec, finalists: Sequence[Candidate], models: Sequence[Model]) -> pd.DataFrame:
    """Tabulate the finalists, best first."""
    rows = [
        (
            model.text(),
            ", ".join(np.compress(model.estimate.varying & bool(spec.levels), model.parameters)),
            model.estimate.variance,
            len(model.parameters),
            finalist.complexity,
            finalist.score,
            finalist.score - finalists[0].score,
            model.estimate.llf,
            facts.rmse(model, spec),
        )
        for finalist, model in zip(finalists, models, strict=True)
    ]
    return pd.DataFrame(rows, columns=list(CANDIDATE_COLUMNS)).astype(CANDIDATE_COLUMNS)
