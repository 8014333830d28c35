"""What a fit's summary says. ``render`` decides how it looks."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from mlsr.errors import MlsrError
from mlsr.formula.table import n_rows
from mlsr.inference import groups, tables
from mlsr.inference.model import Model
from mlsr.model.random import varying_in
from mlsr.report import equation
from mlsr.report.fitted import Fitted, right_side
from mlsr.report.remarks import remarks
from mlsr.report.render import Block, Equation, Summary, Table, Text, number

SHOWN_CANDIDATES = 5
SHOWN_GROUPS = 8


def brief(fit: Fitted) -> Summary:
    """Report the equation and its fixed effects, which costs nothing to compute."""
    fixed = tables.fixed_values(fit.model)
    values = [Table("Fixed effects", list(fixed.index), [[*map(number, fixed)]], 0)] if len(fixed) else []
    return Summary(_title(fit), [Text("", [f"Formula: {fit.model.formula}"]), equation_block(fit.model), *values])


def summarise(fit: Fitted, max_groups: int | None) -> Summary:
    """Report everything."""
    blocks = [
        _heading(fit),
        equation_block(fit.model),
        _statistics(fit),
        Table("Scaled residuals", ["Min", "1Q", "Median", "3Q", "Max"], [[f"{q:.3f}" for q in fit.facts.quantiles]], 0),
        *_variances(fit),
        *_fixed_effects(fit),
        *(_groups(fit, place, max_groups) for place in range(fit.model.n_levels)),
        *_grouping(fit),
        *_comparison(fit),
        *_candidates(fit),
        Text("Notes", [f"- {sentence}" for sentence in remarks(fit)]),
    ]
    return Summary(_title(fit), blocks)


def equation_block(model: Model) -> Equation:
    """Write the equation with its left-hand side."""
    response, link = model.encoder.response.name, model.noise.family.link.name
    text, latex = equation.quoted(response), equation.upright(response)
    if model.noise.zero_share is not None:
        text = f"{link}(E[{text}]/(1 - zero_share))"
        latex = rf"\mathrm{{{link}}}\frac{{\mathrm{{E}}\left[{latex}\right]}}{{1 - {equation.upright('zero_share')}}}"
    elif link != "identity":
        text, latex = f"{link}(E[{text}])", rf"\mathrm{{{link}}}\,\mathrm{{E}}\left[{latex}\right]"
    right = equation.as_latex(model.estimate.tree, model.encoder.names, model.parameters)
    return Equation(f"{text} = {right_side(model)}", f"{latex} = {right}")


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
    if not noise.family.normal:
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
    return Text("", lines)


def _statistics(fit: Fitted) -> Table:
    values = [f"{fit.llf:.2f}", f"{fit.aic:.2f}", f"{fit.bic:.2f}", number(fit.facts.rmse), _share(fit.facts.r_squared)]
    likelihood = "REML logLik" if fit.estimate.reml else "logLik"
    return Table("Fit", [likelihood, "AIC", "BIC", "RMSE", "R2", "df.resid"], [[*values, str(fit.df_resid)]], 0)


def _variances(fit: Fitted) -> Iterator[Block]:
    components, rows = tables.variance_components(fit.model), []
    single = components["var2"].isna()
    previous = None
    for group, name, _, variance, sd in components[single].itertuples(index=False):
        pairs = components[(components["grp"] == group) & (components["var2"] == name)]
        correlations = [f"{value:.2f}".replace("nan", "NA") for value in pairs["sdcor"]]
        shown = ["" if group == previous else group, "" if pd.isna(name) else name]
        if pd.isna(name) and fit.model.noise.follows_mean:
            # Sigma alone is a multiplier in odd units, which would pass for a collapsed variance.
            shown[1], variance, sd = "(mean)", fit.facts.mean_variance, np.sqrt(fit.facts.mean_variance)
        if pd.isna(name) and not fit.model.noise.family.normal:
            shown[1] = "(scale)"
        rows.append([*shown, number(variance), number(sd), *correlations])
        previous = group
    if rows:
        width = max(map(len, rows))
        header = ["Groups", "Name", "Variance", "Std.Dev.", "Corr", *[""] * width][:width]
        pooled = "Random effects" if fit.estimate.pooling == "partial" else "Spread of the groups' estimates"
        title = pooled if fit.model.n_levels else "Variance"
        yield Table(title, header, [row + [""] * (width - len(row)) for row in rows], 2)


def _fixed_effects(fit: Fitted) -> Iterator[Block]:
    if not fit.model.free:
        return
    table = tables.fixed_effects(fit.model, fit.uncertainty)
    rows = [
        [name, number(value), number(se), f"{round(df, 1):g}", _t_value(t), _p_value(p), *map(number, limits)]
        for name, value, se, t, df, p, *limits in table.itertuples()
    ]
    means = fit.estimate.pooling == "none" and fit.model.n_levels
    header = ["", "Estimate", "Std.Error", "df", "t value", "Pr(>|t|)", "2.5%", "97.5%"]
    yield Table("Fixed effects" + (" (means of the groups' estimates)" if means else ""), header, rows)


def _groups(fit: Fitted, place: int, max_groups: int | None) -> Table:
    model, facts = fit.model, fit.facts
    level, varying = model.encoder.levels[place], varying_in(model.estimate.terms, place)
    count = len(level.values)
    shown = count if max_groups is None or count <= max_groups else min(max_groups, SHOWN_GROUPS)
    first = groups.of_level(model, place).head(shown)
    values, errors = tables.coefficients(model, first), tables.coefficient_errors(model, fit.uncertainty, first)[0]
    columns = [(level.name, [tables.write_label(label) for label in level.values[:shown]])]
    for name in (model.parameters[k] for k in varying):
        columns.append((name, [number(value) for value in values[name]]))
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
    yield Text(f"Intraclass correlation of the {'unweighted ' * fit.facts.weighted}response", lines)


def _comparison(fit: Fitted) -> Iterator[Block]:
    if fit.kind == "rism":
        return
    name = linear_name(fit.model)
    title = f"Against {name}" + (", the model with random intercepts and slopes" if name == "RISM" else "")
    try:
        rival = fit.rism
    except MlsrError as error:
        yield Text(title, [f"{name} is not available: {error}"])
        return
    rows = [
        [label, str(each.estimate.n_estimated), number(each.facts.rmse), _share(each.facts.r_squared)]
        + [f"{value:.2f}" for value in (each.llf, each.aic, each.bic)]
        for label, each in (("This fit", fit), (name, rival))
    ]
    # Without pooling the likelihood is conditional on the groups, and cannot stand beside a marginal one.
    width = 4 if fit.estimate.pooling == "none" and fit.model.n_levels else None
    # Nor can restricted likelihoods of different fixed effects.
    width = 4 if fit.estimate.reml else width
    yield Table(title, ["", "Estimated", "RMSE", "R2", "logLik", "AIC", "BIC"][:width], [row[:width] for row in rows])


def _candidates(fit: Fitted) -> Iterator[Block]:
    if fit.kind != "msr":
        return
    table = fit.candidates
    shown = table[(table.index < SHOWN_CANDIDATES) | (table.index == fit.chosen)]
    in_units = fit.settings.method == "paper"
    columns = {
        "": [f"{position}{'*' * (position == fit.chosen)}" for position in shown.index],
        "Equation": shown["equation"],
        "Varying": [names or "none" for names in shown["varying"]],
        "Variance": shown["variance"],
    }
    if in_units or not fit.model.n_levels:
        del columns["Varying"]
    if in_units or not fit.model.noise.family.scaled:
        del columns["Variance"]
    n_text = len(columns)
    columns["Size"] = map(str, shown["complexity"])
    for heading, column in (("Score", "score"), ("Delta", "delta")):
        columns[heading] = map(number if in_units else "{:.1f}".format, shown[column])
    columns["RMSE"] = map(number, shown["rmse"])
    title = f"Best of {fit.ranking.n_structures:,} structures, by {fit.ranking.criterion} (* is this fit)"
    yield Table(title, list(columns), list(zip(*columns.values(), strict=True)), n_text)


def _share(value: float) -> str:
    return f"{value:.3f}" if value > -100 else number(value, 2)


def _t_value(value: float) -> str:
    return f"{value:.2f}" if abs(value) < 1e5 else number(value, 2)


def _p_value(value: float) -> str:
    return "<2e-16" if value < 2e-16 else number(value, 2)
