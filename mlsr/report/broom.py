"""The three tables of R's broom.mixed, and the figures that maketables asks for."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import ndtri

from mlsr import fitting
from mlsr.control import check_choice, check_names
from mlsr.fitting.conditional import conditional_variances
from mlsr.formula.transforms import leaves
from mlsr.inference import groups, predict, residuals, tables
from mlsr.inference.intervals import check_alpha
from mlsr.inference.model import own_codes
from mlsr.model.random import varying_in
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
    effects_by_level = _random_effects(fit, alpha) if "ran_vals" in wanted else []
    for place, level in enumerate(model.encoder.levels):
        if "ran_vals" in wanted:
            rows += _long("ran_vals", level.name, effects_by_level[place])
        if "ran_coefs" in wanted:
            own = groups.of_level(model, place)
            se, low, high = tables.coefficient_errors(model, fit.uncertainty, own, alpha)
            wide = {"estimate": tables.coefficients(model, own), "std.error": se, "conf.low": low, "conf.high": high}
            rows += _long("ran_coefs", level.name, wide)
    table = pd.DataFrame(rows, columns=[*COLUMNS, "conf.low", "conf.high"])
    return table if {"ran_vals", "ran_coefs"} & set(wanted) else table.drop(columns="level")


def _random_effects(fit: Fitted, alpha: float) -> list[dict[str, pd.DataFrame]]:
    """Tabulate each level's effects, with errors and normal limits that take all other estimates as known."""
    check_alpha(alpha)
    model, estimate, found = fit.model, fit.estimate, []
    known = fit.has_rows and estimate.varying and estimate.pooling == "partial"
    variances = conditional_variances(fit.spec, fit.ranking.candidates[fit.chosen].estimate) if known else []
    for level in range(model.n_levels):
        values = tables.random_effects(model, level)
        se = values * np.nan
        if variances:
            slots = [estimate.varying.index(k) for k in varying_in(estimate.terms, level)]
            se.iloc[: len(variances[level])] = np.sqrt(variances[level][:, slots])
        margin = -ndtri(alpha / 2) * se
        found.append({"estimate": values, "std.error": se, "conf.low": values - margin, "conf.high": values + margin})
    return found


def _long(effect: str, group: str, wide: dict[str, pd.DataFrame]) -> list[dict[str, Any]]:
    return [
        {"effect": effect, "group": group, "level": label, "term": term, **dict(zip(wide, values, strict=True))}
        for term in wide["estimate"]
        for label, *values in zip(wide["estimate"].index, *(frame[term] for frame in wide.values()), strict=True)
    ]


def glance(fit: Fitted) -> pd.DataFrame:
    """Tabulate the statistics of the whole fit, in one row."""
    noise, mixed = fit.model.noise, fit.model.n_levels and fit.estimate.pooling == "partial"
    statistics = {
        "nobs": fit.nobs,
        "sigma": noise.pooled_sigma if noise.family.scaled or noise.family.discrete else (noise.shape or 1) ** -0.5,
        "logLik": fit.llf,
        "AIC": fit.aic,
        "BIC": fit.bic,
    }
    if fit.estimate.reml:
        statistics["REMLcrit"] = -2 * fit.llf
    elif noise.family.scaled:
        statistics["deviance"] = -2 * fit.llf
    else:
        statistics["deviance"] = fit.overview.deviance if fit.has_overview else np.nan
    statistics["df.residual"] = fit.nobs - fit.estimate.n_estimated if mixed else fit.df_resid
    return pd.DataFrame([statistics])


def augment_table(fit: Fitted, frame: pd.DataFrame, link: np.ndarray) -> pd.DataFrame:
    """Add its groups' and the population's predictions to a table, and residuals if it holds the response."""
    model = fit.model
    response, added = model.encoder.response, {".fitted": link}
    sources = {leaf[1] for recipe in response.recipes for leaf in leaves(recipe)} or {response.name}
    if sources <= set(frame.columns):
        y, weights = model.encoder.encode_response(frame)
        if fit.facts.weighted and response.weights not in frame.columns and len(response.recipes) < 2:
            weights = weights * np.nan  # a deviance residual needs the weights or trials
        added[".resid"] = residuals.as_in_lme4(model.noise.at(link, np.full(len(y), -1), weights), y)
        if model.noise.censored:
            added[".resid"] = np.where(model.encoder.encode_extras(frame)[1] == 0, added[".resid"], np.nan)
    points = predict.new_points(model, frame, "ignore")
    fixed = model.link(points.x, points.codes)
    added[".fixed"] = np.where(points.complete & points.estimable & np.isfinite(fixed), fixed, np.nan)
    return frame.assign(**added, **{".mu": model.noise.mean(link)})


def augment(fit: Fitted) -> pd.DataFrame:
    """Tabulate the fitted rows, with their fitted values, residuals and influence."""
    spec, model, estimate = fit.spec, fit.model, fit.ranking.candidates[fit.chosen].estimate
    columns = {spec.response: spec.y, **dict(zip(spec.names, spec.x, strict=True))}
    for level in spec.levels:
        labels = level.labels.to_frame(index=False).iloc[level.codes]
        columns.update({name: labels[name].array for name in labels})
    # The errors of a fit by REML are at its own variances, which is where lme4 has the influence of any fit.
    own = (
        fitting.assess(spec, replace(estimate, reml=True)) if estimate.terms and not estimate.reml else fit.uncertainty
    )
    hat, pearson = residuals.leverage(model, own, spec), residuals.residuals(model, spec, "pearson", own.noise)
    with np.errstate(divide="ignore", invalid="ignore"):
        cook = (pearson / (1 - hat)) ** 2 * hat / len(model.free)
    responses = residuals.fitted_responses(model, spec)
    columns[".fitted"] = model.link(spec.x, own_codes(spec))
    columns[".resid"] = residuals.as_in_lme4(responses, residuals.completed(responses, spec))
    columns[".hat"], columns[".cooksd"] = hat, cook
    columns[".fixed"], columns[".mu"] = model.link(spec.x, model.population(len(spec.y))), responses.mean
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
