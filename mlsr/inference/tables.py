"""A fit's estimates as data frames. A log-normal parameter is in its own units, unless it is labelled ``log()``."""

from itertools import combinations

import numpy as np
import pandas as pd
from scipy.special import stdtr

from mlsr.fitting.estimate import Uncertainty
from mlsr.inference import variance
from mlsr.inference.groups import Groups
from mlsr.inference.intervals import check_alpha
from mlsr.inference.model import Model, chunks
from mlsr.inference.variance import Variance
from mlsr.model.random import varying_in


def wald(
    working: np.ndarray, error: Variance, alpha: float, index: pd.Index, logged: np.ndarray | bool = False
) -> pd.DataFrame:
    """Tabulate estimates with their tests against zero and their intervals, under broom's column names.

    Where ``logged``, the estimate and its error are those of a logarithm, and the table has the quantity itself.
    """
    check_alpha(alpha)
    margin = error.critical(alpha) * error.se
    with np.errstate(all="ignore"):
        estimate, low, high = (np.where(logged, np.exp(v), v) for v in (working, working - margin, working + margin))
        se = error.se * np.where(logged, estimate, 1)
        statistic = estimate / np.where(se > 0, se, np.nan)
    columns = {"estimate": estimate, "std.error": se, "statistic": statistic, "df": error.df}
    columns["p.value"] = 2 * stdtr(error.df, -np.abs(statistic))
    return pd.DataFrame({**columns, "conf.low": low, "conf.high": high}, index=index)


def fixed_effects(model: Model, uncertainty: Uncertainty, alpha: float = 0.05) -> pd.DataFrame:
    """Tabulate the fixed effects with their tests."""
    free, estimate = model.free, model.estimate
    error = variance.of_estimates(model, uncertainty, np.eye(len(estimate.fixed))[:, free], model.population(len(free)))
    # The engine holds one of a set of aliased parameters still, which gives it an error of 0 and flatters the others.
    lost = np.isin(free, model.unidentified) | ((error.value == 0) & (estimate.pooling == "partial"))
    error, index = error.times(np.where(lost, np.nan, 1)), pd.Index(model.fixed_names, dtype=str)
    return wald(estimate.fixed[free], error, alpha, index, np.isin(free, estimate.lognormal))


def fixed_values(model: Model) -> pd.Series:
    """Tabulate the fixed effects alone."""
    return pd.Series(model.estimate.natural(model.estimate.fixed)[model.free], index=model.fixed_names)


def fixed_covariance(model: Model, working: np.ndarray) -> pd.DataFrame:
    """Tabulate a ``(p, p)`` covariance of the fixed effects, given on the working scale."""
    units = np.where(np.isin(model.free, model.estimate.lognormal), fixed_values(model), 1.0)
    units[np.isin(model.free, model.unidentified)] = np.nan
    values = working[np.ix_(model.free, model.free)] * np.outer(units, units)
    return pd.DataFrame(values, index=model.fixed_names, columns=model.fixed_names)


def coefficients(model: Model, groups: Groups) -> pd.DataFrame:
    """Tabulate each group's parameters."""
    return _by_group(model, groups, model.estimate.natural(model.working(model.departures(groups.codes))))


def working_errors(
    model: Model, uncertainty: Uncertainty, codes: np.ndarray, alpha: float = 0.05
) -> tuple[np.ndarray, np.ndarray]:
    """Return ``(n, p)`` standard errors of groups' working parameters, and the half-widths of their intervals."""
    check_alpha(alpha)
    n, axes = codes.shape[1], np.eye(len(model.parameters))
    # A common parameter is the population's in every group.
    common = variance.of_estimates(model, uncertainty, axes, model.population(len(axes)))
    se, critical = np.tile(common.se, (n, 1)), np.tile(common.critical(alpha), (n, 1))
    for k in model.estimate.varying:
        for rows in chunks(n, len(axes) + len(uncertainty.residual_slopes)):
            own = codes[:, rows]
            error = variance.of_estimates(model, uncertainty, np.repeat(axes[:, [k]], own.shape[1], axis=1), own)
            se[rows, k], critical[rows, k] = error.se, error.critical(alpha)
    return se, critical * se


@np.errstate(over="ignore")
def coefficient_errors(
    model: Model, uncertainty: Uncertainty, groups: Groups, alpha: float = 0.05
) -> tuple[pd.DataFrame, pd.DataFrame, pd.DataFrame]:
    """Tabulate the standard errors of each group's parameters, and their lower and upper limits."""
    natural, logged = model.estimate.natural, list(model.estimate.lognormal)
    working = model.working(model.departures(groups.codes))
    se, margin = working_errors(model, uncertainty, groups.codes, alpha)
    se[:, model.unidentified] = margin[:, model.unidentified] = np.nan
    se[:, logged] *= np.exp(working[:, logged])
    lower, upper = (_by_group(model, groups, natural(working + side * margin)) for side in (-1, 1))
    return _by_group(model, groups, se), lower, upper


def random_effects(model: Model, level: int) -> pd.DataFrame:
    """Tabulate the effects of a level's groups, in the parameters that vary there."""
    estimate = model.estimate
    own = varying_in(estimate.terms, level)
    values = estimate.effects[level][:, [estimate.varying.index(k) for k in own]]
    return pd.DataFrame(values, model.encoder.levels[level].index.copy(), [*map(model.working_name, own)])


def variance_components(model: Model) -> pd.DataFrame:
    """Tabulate the estimated variances and covariances as R's ``as.data.frame(VarCorr(fit))`` does."""
    estimate = model.estimate
    names = [*map(model.working_name, estimate.varying)]
    rows: list[tuple[str, str | None, str | None, float, float]] = []
    for term in sorted(estimate.terms):
        level, covariance = model.encoder.levels[term.level].name, estimate.covariances[term.level]
        own, sd = [*map(estimate.varying.index, term.parameters)], np.sqrt(np.maximum(np.diag(covariance), 0))
        rows += [(level, names[k], None, covariance[k, k], sd[k]) for k in own]
        for j, k in combinations(own, 2):
            correlation = np.clip(covariance[j, k] / sd[j] / sd[k], -1, 1) if sd[j] and sd[k] else np.nan
            rows.append((level, names[j], names[k], covariance[j, k], correlation))
    if model.noise.family.scaled:
        rows.append(("Residual", None, None, model.noise.pooled_sigma**2, model.noise.pooled_sigma))
    return pd.DataFrame(rows, columns=["grp", "var1", "var2", "vcov", "sdcor"])


def noise_parameters(model: Model) -> pd.Series:
    """Tabulate the estimates that describe the noise."""
    found = model.noise.parameters()
    if model.noise.by_group and model.n_levels:
        labels = map(write_label, model.encoder.levels[-1].values)
        found.update({f"sigma[{label}]": sigma for label, sigma in zip(labels, model.noise.sigma, strict=True)})
    return pd.Series(found, dtype=float)


def write_label(label: object) -> str:
    """Write a group's label, with colons between the parts of a combination."""
    return ":".join(map(str, label)) if isinstance(label, tuple) else str(label)


def _by_group(model: Model, groups: Groups, values: np.ndarray) -> pd.DataFrame:
    return pd.DataFrame(values, index=groups.labels, columns=list(model.parameters))
