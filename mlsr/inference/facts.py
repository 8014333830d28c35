"""Residuals, and the few figures about the rows that a summary shows and a saved model keeps."""

from dataclasses import dataclass

import numpy as np

from mlsr.formula import ModelSpec
from mlsr.formula.table import n_rows
from mlsr.inference import families
from mlsr.inference.freedom import leverage, unit_quadratic
from mlsr.inference.model import Model, own_units

# On the logit and log scales, a fitted probability or mean below 1 in 22,000.
EXTREME_LINK = 10.0


@dataclass(frozen=True)
class Facts:
    """What the rows say about a fit.

    Attributes
    ----------
    nobs, n_dropped, weighted
        Rows used; rows left out for a missing value; whether any weight or count of trials differs from 1.
    rmse, r_squared
        Of the groups' own curves on the fitted rows, weighted.
    mean_variance
        The residual variance at a weight of 1, averaged over the rows.
    quantiles
        The minimum, quartiles and maximum of the Pearson residuals.
    pearson, pearson_df
        Their sum of squares, and the rows less the fit's effective number of parameters.
    group_sizes, group_rmse, group_r_squared
        For each innermost group.
    separation
        The message, if the data drive an estimate to infinity; otherwise empty.
    """

    nobs: int
    n_dropped: int
    weighted: bool
    rmse: float
    r_squared: float
    mean_variance: float
    quantiles: np.ndarray
    pearson: float
    pearson_df: float
    group_sizes: np.ndarray
    group_rmse: np.ndarray
    group_r_squared: np.ndarray
    separation: str


def fitted_mean(model: Model, spec: ModelSpec) -> np.ndarray:
    """Return each fitted row's mean, on its group's curve."""
    return families.inverse_link(model.family, model.link(spec.x, own_units(model, spec)))


def residuals(model: Model, spec: ModelSpec, kind: str) -> np.ndarray:
    """Return ``response``, ``pearson`` or ``deviance`` residuals; the last two agree for a Gaussian fit."""
    mean = fitted_mean(model, spec)
    raw = spec.y - mean
    if kind == "response":
        return raw
    if kind == "deviance" and model.family != "gaussian":
        deviance = families.unit_deviance(model.family, spec.y, mean, model.estimate.dispersion)
        return np.sign(raw) * np.sqrt(spec.weights * deviance)
    sd = np.sqrt(model.residual_variance(mean, own_units(model, spec), spec.weights))
    return np.divide(raw, sd, out=np.zeros(len(raw)), where=sd != 0)


def rmse(model: Model, spec: ModelSpec) -> float:
    """Return the weighted root mean squared residual."""
    return float(np.sqrt(np.average(residuals(model, spec, "response") ** 2, weights=spec.weights)))


def gather_facts(model: Model, spec: ModelSpec) -> Facts:
    """Compute the facts."""
    squares, pearson = spec.weights * residuals(model, spec, "response") ** 2, residuals(model, spec, "pearson")
    variances = model.residual_variance(fitted_mean(model, spec), own_units(model, spec), np.ones(len(spec.y)))
    everyone = np.zeros(len(spec.y), np.int64)
    codes = spec.levels[-1].codes if spec.levels else everyone

    def explained(groups: np.ndarray) -> np.ndarray:
        means = np.bincount(groups, spec.weights * spec.y) / np.bincount(groups, spec.weights)
        spread = np.bincount(groups, spec.weights * (spec.y - means[groups]) ** 2)
        varies = spread > 1e-24 * np.bincount(groups, spec.weights * spec.y**2)
        return 1 - np.bincount(groups, squares) / np.where(varies, spread, np.nan)

    return Facts(
        nobs=len(spec.y),
        n_dropped=int(spec.n_dropped),
        weighted=bool(np.any(spec.weights != 1)),
        rmse=rmse(model, spec),
        r_squared=float(explained(everyone)[0]),
        mean_variance=float(np.mean(variances)),
        quantiles=np.quantile(pearson, [0, 0.25, 0.5, 0.75, 1]),
        pearson=float(pearson @ pearson),
        pearson_df=float(len(spec.y) - np.nansum(leverage(model, spec))),
        group_sizes=np.bincount(codes),
        group_rmse=np.sqrt(np.bincount(codes, squares) / np.bincount(codes, spec.weights)),
        group_r_squared=explained(codes),
        separation=separation(model, spec),
    )


def separation(model: Model, spec: ModelSpec) -> str:
    """Describe separation, if there is any.

    A steep curve gives extreme fitted values that are well determined. Under separation they are extreme and yet
    smaller than their own standard errors, or else the curve sorts all outcomes without a miss.
    """
    if model.family == "gaussian":
        return ""
    units, binomial = own_units(model, spec), model.family == "binomial"
    eta, jacobian = model.link(spec.x, units, gradient=True)
    extreme = ((eta < -EXTREME_LINK) & (spec.y == 0)) | (binomial & (eta > EXTREME_LINK) & (spec.y == 1))
    adrift = extreme & ~(unit_quadratic(jacobian, model.theta_covs, units) < eta**2)
    if binomial and np.all(np.where(eta > 0, spec.y == 1, spec.y == 0)):
        found = "the equation sorts every success from every failure"
    elif adrift.any():
        found = f"{n_rows(adrift.sum())} can be fitted with a {'probability of 0 or 1' if binomial else 'mean of 0'}"
    else:
        return ""
    return (
        f"Separation: {found}, so some estimates tend to infinity and their standard errors mean nothing. "
        "Drop or merge the predictor, category or groups that decide the outcome, or add data."
    )
