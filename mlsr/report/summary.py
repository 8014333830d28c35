"""What a fit's summary says. ``render`` decides how it looks."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from mlsr.errors import MlsrError
from mlsr.formula.table import n_rows
from mlsr.inference import components, groups, tables
from mlsr.inference.model import Model
from mlsr.model.random import varying_in
from mlsr.report import equation
from mlsr.report.fitted import Fitted
from mlsr.report.noise import chosen_noise
from mlsr.report.remarks import closing, leading
from mlsr.report.render import Block, Equation, Summary, Table, Text, number, p_value
from mlsr.report.summary_search import candidates, left_out

SHOWN_GROUPS = 8
SHOWN_CATEGORIES = 8


def brief(fit: Fitted) -> Summary:
    """Report the equation and its fixed effects, which costs nothing to compute."""
    fixed, many = dict(zip(fit.model.free, tables.fixed_values(fit.model), strict=True)), _many(fit, SHOWN_CATEGORIES)
    spans = {name: _span([fixed.pop(k) for k in own]) for name, own in many.items()}
    shown = {fit.wording.labels[k]: number(value) for k, value in fixed.items()} | spans
    values = [Table("Fixed effects", list(shown), [list(shown.values())], 0)] if shown else []
    return Summary(_title(fit), [Text("", [f"Formula: {fit.model.formula}"]), equation_block(fit), *values])


def summarise(fit: Fitted, max_groups: int | None) -> Summary:
    """Report everything: the equation and what to beware of, its estimates, how well it fits, and then the details."""
    first = [f"- {sentence}" for sentence in leading(fit)]
    blocks = [
        _heading(fit),
        equation_block(fit),
        *([Text("Remarks", first)] if first else []),
        *_fixed_effects(fit, max_groups),
        *left_out(fit),
        *_variances(fit),
        _statistics(fit),
        *_explained(fit),
        *candidates(fit),
        *_comparison(fit),
        *_grouping(fit),
        Table("Scaled residuals", ["Min", "1Q", "Median", "3Q", "Max"], [[f"{q:.3f}" for q in fit.facts.quantiles]], 0),
        *(_groups(fit, place, max_groups) for place in range(fit.model.n_levels)),
        Text("Notes", [f"- {sentence}" for sentence in closing(fit)]),
    ]
    return Summary(_title(fit), blocks)


def equation_block(fit: Fitted) -> Equation:
    """Write the equation with its left-hand side."""
    model = fit.model
    response, link = model.encoder.response.name, model.noise.family.link.name
    text, latex = equation.quoted(response), equation.upright(response)
    if model.noise.zero_share is not None:
        text = f"{link}(E[{text}]/(1 - zero_share))"
        latex = rf"\mathrm{{{link}}}\frac{{\mathrm{{E}}\left[{latex}\right]}}{{1 - {equation.upright('zero_share')}}}"
    elif link != "identity":
        text, latex = f"{link}(E[{text}])", rf"\mathrm{{{link}}}\,\mathrm{{E}}\left[{latex}\right]"
    return Equation(f"{text} = {fit.wording.text}", f"{latex} = {fit.wording.latex}")


def linear_name(model: Model) -> str:
    """Name the linear comparator for what it is."""
    if not model.noise.family.scaled:
        return f"{model.noise.name.replace('_', ' ').capitalize()} {'GLMM' if model.n_levels else 'GLM'}"
    return "RISM" if model.n_levels else "Linear regression"


def describe_rows(nobs: int, n_dropped: int, weighted: bool) -> str:
    """Write the line that counts the rows."""
    dropped = f"; {n_dropped:,} dropped for missing values" if n_dropped else ""
    return f"Data: {n_rows(nobs)}{', weighted' if weighted else ''}{dropped}"


def _title(fit: Fitted) -> str:
    grouped, method = fit.model.n_levels > 0, "REML" if fit.estimate.reml else "maximum likelihood"
    if fit.kind == "rism":
        what = "Linear" if fit.model.noise.family.scaled else "Generalised linear"
        return f"{what} {'mixed model' if grouped else 'model'} fit by {method}"
    if fit.kind == "nlme":
        return f"Nonlinear {'mixed model' if grouped else 'regression'} fit by {method}"
    if fit.settings.method != "paper":
        return f"{'Multilevel symbolic' if grouped else 'Symbolic'} regression fit by {method}"
    if not grouped:
        return "Symbolic regression fit by least squares (DistilSR)"
    name = "MSR" if fit.settings.aggregate == "harmonic" else "MSR-A"
    return f"Multilevel symbolic regression fit by least squares in each group ({name})"


def _heading(fit: Fitted) -> Text:
    facts, noise, response = fit.facts, fit.model.noise, fit.model.encoder.response
    lines = [f"Formula: {fit.model.formula}"]
    if not noise.family.normal and noise.name == fit.user_family:
        name = "zero-inflated " * (noise.zero_share is not None) + noise.name.replace("_", " ")
        success = f"; success is {response.classes.values[-1]!r}" if response.classes else ""
        lines.append(f"Family: {name} ({noise.family.link.name} link){success}")
    lines.append(describe_rows(fit.nobs, facts.n_dropped, facts.weighted and not noise.family.trials))
    if noise.censored:
        lines.append(f"Censored: {facts.n_censored[0]:,} below the recorded value, {facts.n_censored[1]:,} above")
    if levels := fit.model.encoder.levels:
        least, most = int(facts.group_sizes.min()), int(facts.group_sizes.max())
        sizes = f"{n_rows(most)} each" if least == most else f"{least:,} to {n_rows(most)}"
        listed = "; ".join(
            f"{level.name}, {count:,}{' (crossed)' * crossed}"
            for level, count, crossed in zip(levels, facts.n_groups, fit.model.crossed, strict=True)
        )
        lines.append(f"Groups: {listed} ({sizes})")
    return Text("", [*lines, *chosen_noise(fit)])


def _statistics(fit: Fitted) -> Table:
    values = [f"{fit.llf:.2f}", f"{fit.aic:.2f}", f"{fit.bic:.2f}", number(fit.facts.rmse), _share(fit.facts.r_squared)]
    likelihood = "REML logLik" if fit.estimate.reml else "logLik"
    return Table("Fit", [likelihood, "AIC", "BIC", "RMSE", "R2", "df.resid"], [[*values, str(fit.df_resid)]], 0)


def _explained(fit: Fitted) -> Iterator[Block]:
    if fit.has_overview and fit.model.n_levels:
        header = {"marginal_r2": "Marginal R2", "conditional_r2": "Conditional R2", "adjusted_icc": "Adjusted ICC"}
        shares = [_share(fit.overview.explained[name]) for name in header]
        scale = ", on the link scale" * (not fit.model.noise.family.scaled)
        yield Table(f"Variance explained{scale}", list(header.values()), [shares], 0)


def _variances(fit: Fitted) -> Iterator[Block]:
    model, parts, rows = fit.model, tables.variance_components(fit.model), []
    spreads = components.shrinkage(model, fit.facts.n_groups).to_dict("index")
    extras = {"CV%": ("cv_percent", 1)} if set(model.estimate.lognormal) & set(model.estimate.varying) else {}
    if spreads and model.estimate.pooling == "partial":
        extras["Shrinkage"] = "shrinkage", 100
    labels, previous = dict(zip(model.parameters, fit.wording.labels, strict=True)), None
    for group, name, _, variance, sd in parts[parts["var2"].isna()].itertuples(index=False):
        pairs = parts[(parts["grp"] == group) & (parts["var2"] == name)]
        correlations = [f"{value:.2f}".replace("nan", "NA") for value in pairs["sdcor"]]
        shown = ["" if group == previous else group, "" if pd.isna(name) else labels.get(name, name)]
        own = [spreads.get((group, name), {}).get(column, np.nan) * unit for column, unit in extras.values()]
        percents = ["" if np.isnan(value) else f"{value:.0f}%" if value < 1e4 else ">9999%" for value in own]
        if pd.isna(name) and fit.model.noise.follows_mean:
            # Sigma alone is a multiplier in odd units, which would pass for a collapsed variance.
            shown[1], variance, sd = "(mean)", fit.facts.mean_variance, np.sqrt(fit.facts.mean_variance)
        if pd.isna(name) and not fit.model.noise.family.normal:
            shown[1] = "(scale)"
        rows.append([*shown, number(variance), number(sd), *percents, *correlations])
        previous = group
    if rows:
        width = max(map(len, rows))
        header = ["Groups", "Name", "Variance", "Std.Dev.", *extras, "Corr", *[""] * width][:width]
        pooled = "Random effects" if fit.estimate.pooling == "partial" else "Spread of the groups' estimates"
        title = pooled if fit.model.n_levels else "Variance"
        yield Table(title, header, [row + [""] * (width - len(row)) for row in rows], 2)


def _many(fit: Fitted, most: int | None) -> dict[str, list[int]]:
    """Return the fixed effects of each term that has too many to list."""
    free = set(fit.model.free)
    terms = {name: [k for k in own if k in free] for name, own in fit.wording.terms.items()}
    return {name: own for name, own in terms.items() if most is not None and len(own) > max(most, SHOWN_CATEGORIES)}


def _span(values: Any) -> str:
    return f"{number(min(values))} to {number(max(values))}"


def _fixed_effects(fit: Fitted, most: int | None) -> Iterator[Block]:
    if not fit.model.free:
        return
    table, labels = tables.fixed_effects(fit.model, fit.uncertainty).set_axis(fit.model.free), fit.wording.labels
    many = _many(fit, most)
    rows = [
        [labels[k], number(value), number(se), f"{round(df, 1):g}", _t_value(t), p_value(p), *map(number, limits)]
        for k, value, se, t, df, p, *limits in table.drop([k for own in many.values() for k in own]).itertuples()
    ]
    means = fit.estimate.pooling == "none" and fit.model.n_levels
    header = ["", "Estimate", "Std.Error", "df", "t value", "Pr(>|t|)", "2.5%", "97.5%"]
    yield Table("Fixed effects" + (" (means of the groups' estimates)" if means else ""), header, rows)
    if many:
        rows = [
            [name, f"{len(own):,}", _span(table["estimate"][own]), _span(table["std.error"][own])]
            for name, own in many.items()
        ]
        header = ["", "Coefficients", "Estimates", "Std.Errors"]
        yield Table("Factors of many categories (params has all, and anova() their tests)", header, rows)


def _groups(fit: Fitted, place: int, max_groups: int | None) -> Table:
    model, facts = fit.model, fit.facts
    level, varying = model.encoder.levels[place], varying_in(model.estimate.terms, place)
    count = len(level.values)
    shown = count if max_groups is None or count <= max_groups else min(max_groups, SHOWN_GROUPS)
    first = groups.of_level(model, place).head(shown)
    values, errors = tables.coefficients(model, first), tables.coefficient_errors(model, fit.uncertainty, first)[0]
    columns = [(level.name, [tables.write_label(label) for label in level.values[:shown]])]
    for name, label in ((model.parameters[k], fit.wording.labels[k]) for k in varying):
        columns.append((label, [number(value) for value in values[name]]))
        columns.append(("(se)", [f"({number(error, 3)})" for error in errors[name]]))
    if place == model.n_levels - 1:
        own: list[tuple[str, np.ndarray, Any]] = [
            ("Rows", facts.group_sizes, "{:,.0f}".format),
            ("RMSE", facts.group_rmse, number),
            ("R2", facts.group_r_squared, _share),
        ]
        if model.noise.by_group and model.estimate.pooling == "partial":
            own.append(("Sigma", model.noise.sigma, number))
        # A calibrated group has no fitted rows.
        columns += [(name, [*map(write, cells[:shown]), *[""] * shown][:shown]) for name, cells, write in own]
    title = f"{'Parameters' if varying else 'Fit'} by {level.name}"
    if shown < count:
        named = repr(level.name) * (model.n_levels > 1)
        title += f" (first {shown} of {count:,}; coef({named}) has all)"
    return Table(title, [name for name, _ in columns], list(zip(*(cells for _, cells in columns), strict=True)))


def _grouping(fit: Fitted) -> Iterator[Block]:
    if not fit.model.n_levels:
        return
    try:
        outermost = fit.model.crossed.count(True)
        lines = [
            f"ICC of {level}{', with the levels above' * (k > outermost)}: {value:.3f} "
            f"(95% interval {low:.3f} to {up:.3f})"
            for k, (level, value, low, up) in enumerate(fit.icc_table().itertuples())
        ]
    except MlsrError as error:
        lines = [f"ICC is not available: {error}"]
    try:
        lines.append(f"MLICC of {fit.model.encoder.levels[-1].name}: {fit.mlicc:.3f}")
    except MlsrError as error:
        lines.append(f"MLICC is not available: {error}")
    response = f"{'unweighted ' * fit.facts.weighted}response"
    yield Text(f"Intraclass correlation of the {response}, as the paper has it, without the predictors", lines)


def _comparison(fit: Fitted) -> Iterator[Block]:
    if fit.kind == "rism":
        return
    name = linear_name(fit.model)
    title = f"Against {name}" + (", the model with random intercepts and slopes" if name == "RISM" else "")
    try:
        rival = fit.comparator
    except MlsrError as error:
        yield Text(title, [f"{name} is not available: {error}"])
        return
    rows = [
        [label, str(each.estimate.n_estimated), number(each.facts.rmse), _share(each.facts.r_squared)]
        + [f"{value:.2f}" for value in (each.llf, each.aic, each.bic)]
        for label, each in (("This fit", fit), (name + " (not converged)" * (not rival.estimate.converged), rival))
    ]
    # Without pooling the likelihood is conditional on the groups, and cannot stand beside a marginal one.
    width = 4 if fit.estimate.pooling == "none" and fit.model.n_levels else None
    # Nor can restricted likelihoods of different fixed effects.
    width = 4 if fit.estimate.reml else width
    yield Table(title, ["", "Estimated", "RMSE", "R2", "logLik", "AIC", "BIC"][:width], [row[:width] for row in rows])


def _share(value: float) -> str:
    return f"{value:.3f}" if value > -100 else number(value, 2)


def _t_value(value: float) -> str:
    return f"{value:.2f}" if abs(value) < 1e5 else number(value, 2)
