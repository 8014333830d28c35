"""The three tables of R's broom.mixed, and the figures that maketables asks for."""

from typing import Any

import numpy as np
import pandas as pd

from mlsr.control import check_choice, check_names
from mlsr.formula.transforms import leaves
from mlsr.inference import groups, predict, residuals, tables
from mlsr.inference.model import Model
from mlsr.report.fitted import Fitted

EFFECTS = ("fixed", "ran_pars", "ran_vals", "ran_coefs")
COLUMNS = ("effect", "group", "level", "term", "estimate", "std.error", "statistic", "df", "p.value")
MAKETABLES_LABELS = {"n_groups": "Groups", "ll": "Log-likelihood", "aic": "AIC", "bic": "BIC", "rmse": "RMSE"}


def tidy(fit: Fitted, effects: Any, alpha: float) -> pd.DataFrame:
    """Tabulate the estimates, one to a row."""
    wanted, model, rows = check_names("effects", effects), fit.model, []
    for effect in wanted:
        check_choice("effects", effect, EFFECTS)
    if "fixed" in wanted:
        fixed = tables.fixed_effects(model, fit.uncertainty, alpha).reset_index(names="term")
        rows += fixed.assign(effect="fixed").to_dict("records")
    if "ran_pars" in wanted:
        for group, first, second, _, value in tables.variance_components(model).itertuples(index=False):
            term = (
                "sd__Observation" if pd.isna(first) else f"sd__{first}" if pd.isna(second) else f"cor__{first}.{second}"
            )
            rows.append({"effect": "ran_pars", "group": group, "term": term, "estimate": value})
    for place, level in enumerate(model.encoder.levels):
        if "ran_vals" in wanted:
            rows += _long("ran_vals", level.name, {"estimate": tables.random_effects(model, place)})
        if "ran_coefs" in wanted:
            own = groups.of_level(model, place)
            se, low, high = tables.coefficient_errors(model, fit.uncertainty, own, alpha)
            wide = {"estimate": tables.coefficients(model, own), "std.error": se, "conf.low": low, "conf.high": high}
            rows += _long("ran_coefs", level.name, wide)
    table = pd.DataFrame(rows, columns=[*COLUMNS, "conf.low", "conf.high"])
    return table if {"ran_vals", "ran_coefs"} & set(wanted) else table.drop(columns="level")


def _long(effect: str, group: str, wide: dict[str, pd.DataFrame]) -> list[dict[str, Any]]:
    return [
        {"effect": effect, "group": group, "level": label, "term": term, **dict(zip(wide, values, strict=True))}
        for term in wide["estimate"]
        for label, *values in zip(wide["estimate"].index, *(frame[term] for frame in wide.values()), strict=True)
    ]


def glance(fit: Fitted) -> pd.DataFrame:
    """Tabulate the statistics of the whole fit, in one row."""
    statistics = {
        "nobs": fit.nobs,
        "sigma": fit.model.noise.pooled_sigma,
        "logLik": fit.llf,
        "AIC": fit.aic,
        "BIC": fit.bic,
        "deviance": -2 * fit.llf,
        "df.residual": fit.df_resid,
    }
    return pd.DataFrame([statistics])


def augment_table(model: Model, frame: pd.DataFrame, fitted: np.ndarray) -> pd.DataFrame:
    """Add its groups' and the population's predictions to a table, and residuals if it holds the response."""
    response, added = model.encoder.response, {".fitted": fitted}
    sources = {leaf[1] for recipe in response.recipes for leaf in leaves(recipe)} or {response.name}
    if sources <= set(frame.columns):
        added[".resid"] = model.encoder.encode_response(frame)[0] - fitted
        if model.noise.censored:
            added[".resid"] = np.where(model.encoder.encode_extras(frame)[1] == 0, added[".resid"], np.nan)
    points = predict.new_points(model, frame, "ignore")
    fixed = predict.values(model, points.x, points.codes, "response")
    added[".fixed"] = np.where(points.complete & points.estimable & np.isfinite(fixed), fixed, np.nan)
    return frame.assign(**added)


def augment(fit: Fitted) -> pd.DataFrame:
    """Tabulate the fitted rows, with their fitted values, residuals and influence."""
    spec, model, uncertainty = fit.spec, fit.model, fit.uncertainty
    columns = {spec.response: spec.y, **dict(zip(spec.names, spec.x, strict=True))}
    for level in spec.levels:
        labels = level.labels.to_frame(index=False).iloc[level.codes]
        columns.update({name: labels[name].array for name in labels})
    hat, pearson = (
        residuals.leverage(model, uncertainty, spec),
        residuals.residuals(model, spec, "pearson", uncertainty.noise),
    )
    with np.errstate(divide="ignore", invalid="ignore"):
        cook = (pearson / (1 - hat)) ** 2 * hat / len(model.free)
    columns[".fitted"] = residuals.fitted_responses(model, spec).mean
    columns[".resid"] = residuals.residuals(model, spec, "response")
    columns[".hat"], columns[".cooksd"] = hat, cook
    columns[".fixed"] = predict.values(model, spec.x, model.population(len(spec.y)), "response")
    return pd.DataFrame(columns, index=spec.index)


def maketables_coefficients(fit: Fitted) -> pd.DataFrame:
    """Return the fixed effects under maketables' column names."""
    names = {"estimate": "b", "std.error": "se", "statistic": "t", "p.value": "p"}
    names.update({"conf.low": "ci95l", "conf.high": "ci95u"})
    return tables.fixed_effects(fit.model, fit.uncertainty)[list(names)].rename(columns=names)


def maketables_statistics(fit: Fitted) -> dict[str, Any]:
    """Return the statistics of the whole fit under maketables' keys."""
    return {
        "N": fit.nobs,
        "n_groups": len(fit.facts.group_sizes) if fit.model.n_levels else None,
        "ll": fit.llf,
        "aic": fit.aic,
        "bic": fit.bic,
        "r2": fit.facts.r_squared,
        "rmse": fit.facts.rmse,
        "df_resid": fit.df_resid,
    }
