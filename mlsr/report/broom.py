"""The three tables of R's broom.mixed, and the figures that maketables asks for."""

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from mlsr.control import check_choice, check_names
from mlsr.formula import as_frame
from mlsr.formula.transforms import leaves
from mlsr.inference import predict, tables
from mlsr.inference.freedom import leverage

if TYPE_CHECKING:
    from mlsr.fit import Fit

EFFECTS = ("fixed", "ran_pars", "ran_vals", "ran_coefs")
COLUMNS = ("effect", "group", "level", "term", "estimate", "std.error", "statistic", "df", "p.value")
MAKETABLES_LABELS = {"n_groups": "Groups", "ll": "Log-likelihood", "aic": "AIC", "bic": "BIC", "rmse": "RMSE"}


def tidy(fit: "Fit", effects: Any, alpha: float) -> pd.DataFrame:
    """Tabulate the estimates, one to a row."""
    wanted, model, rows = check_names("effects", effects), fit.model, []
    for effect in wanted:
        check_choice("effects", effect, EFFECTS)
    if "fixed" in wanted:
        fixed = tables.fixed_effects(model, fit.freedom, alpha).reset_index(names="term")
        rows += fixed.assign(effect="fixed").to_dict("records")
    if "ran_pars" in wanted:
        for group, first, second, _, value in fit.varcorr().itertuples(index=False):
            term = (
                "sd__Observation" if pd.isna(first) else f"sd__{first}" if pd.isna(second) else f"cor__{first}.{second}"
            )
            rows.append({"effect": "ran_pars", "group": group, "term": term, "estimate": value})
    for depth, level in enumerate(model.encoder.levels, 1):
        if "ran_vals" in wanted:
            rows += _long("ran_vals", level.name, {"estimate": tables.random_effects(model, depth)})
        if "ran_coefs" in wanted:
            values, (se, margin) = fit.coef(level.name), tables.coefficient_errors(model, fit.freedom, depth, alpha)
            wide = {"estimate": values, "std.error": se, "conf.low": values - margin, "conf.high": values + margin}
            rows += _long("ran_coefs", level.name, wide)
    table = pd.DataFrame(rows, columns=[*COLUMNS, "conf.low", "conf.high"])
    return table if {"ran_vals", "ran_coefs"} & set(wanted) else table.drop(columns="level")


def _long(effect: str, group: str, wide: dict[str, pd.DataFrame]) -> list[dict[str, Any]]:
    return [
        {"effect": effect, "group": group, "level": label, "term": term, **dict(zip(wide, values, strict=True))}
        for term in wide["estimate"]
        for label, *values in zip(wide["estimate"].index, *(frame[term] for frame in wide.values()), strict=True)
    ]


def glance(fit: "Fit") -> pd.DataFrame:
    """Tabulate the statistics of the whole fit, in one row."""
    statistics = {
        "nobs": fit.nobs,
        "sigma": fit.sigma,
        "logLik": fit.llf,
        "AIC": fit.aic,
        "BIC": fit.bic,
        "deviance": -2 * fit.llf,
        "df.residual": fit.df_resid,
    }
    return pd.DataFrame([statistics])


def augment(fit: "Fit", data: Any, new_groups: str) -> pd.DataFrame:
    """Add fitted values and residuals to the fitted rows, or to a table."""
    if data is not None:
        frame, response = as_frame(data), fit.model.encoder.response
        added = {".fitted": fit.predict(frame, new_groups=new_groups).to_numpy()}
        sources = {leaf[1] for recipe in response.recipes for leaf in leaves(recipe)} or {response.name}
        if sources <= set(frame.columns):
            added[".resid"] = fit.model.encoder.encode_response(frame)[0] - added[".fitted"]
        return frame.assign(**added, **{".fixed": fit.predict(frame, population=True).to_numpy()})
    spec, model = fit.spec, fit.model
    columns = {spec.response: spec.y, **dict(zip(spec.names, spec.x, strict=True))}
    if spec.levels:
        labels = spec.levels[-1].labels.to_frame(index=False).iloc[spec.levels[-1].codes]
        columns.update({name: labels[name].array for name in labels})
    hat, pearson = leverage(model, spec), fit.residuals("pearson").to_numpy()
    with np.errstate(divide="ignore", invalid="ignore"):
        cook = (pearson / (1 - hat)) ** 2 * hat / len(model.parameters) / fit.freedom.inflation[-1]
    columns[".fitted"], columns[".resid"] = fit.fittedvalues.to_numpy(), fit.resid.to_numpy()
    columns[".hat"], columns[".cooksd"] = hat, cook
    columns[".fixed"] = predict.values(model, spec.x, np.zeros(len(spec.y), np.int64), "response")
    return pd.DataFrame(columns, index=spec.index)


def maketables_coefficients(fit: "Fit") -> pd.DataFrame:
    """Return the fixed effects under maketables' column names."""
    names = {"estimate": "b", "std.error": "se", "statistic": "t", "p.value": "p"}
    names.update({"conf.low": "ci95l", "conf.high": "ci95u"})
    return tables.fixed_effects(fit.model, fit.freedom)[list(names)].rename(columns=names)


def maketables_statistics(fit: "Fit") -> dict[str, Any]:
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
