"""Figures of a fit, and of the candidates for the level."""

import inspect
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from mlsr.control import check_choice, suggest
from mlsr.errors import MlsrError
from mlsr.inference import groups, tables
from mlsr.model.random import varying_in
from mlsr.report import plots_beyond, plots_checks, plots_curves
from mlsr.report import plots_style as style
from mlsr.report.fitted import Fitted
from mlsr.report.plots_canvas import heading
from mlsr.report.plots_layout import Layout

MAX_FINALISTS = 12
MAX_LEVELS = 30


def plot(fit: Fitted, kind: str = "curves", **options: Any) -> Any:
    """Draw a fit.

    Parameters
    ----------
    fit
        A result of ``msr``, ``nlme`` or ``rism``.
    kind
        ``"curves"``: data and curves, in a panel for each group. ``"overlay"``: all rows and each arm's curve in one
        panel. ``"partial"``: all groups' curves, in a panel for each predictor. ``"finalists"``: the finalists' curves,
        beyond the data too. ``"parameters"``: the groups' parameters with intervals. ``"vpc"``: a visual predictive
        check. ``"residuals"``: residuals against the fitted values, a predictor, normal quantiles and the groups.
        ``"qq"``: residuals and group effects against normal quantiles. ``"acf"``: the residuals' autocorrelation.
        ``"complexity"``: the finalists' error against their size.

    Other Parameters
    ----------------
    x : str
        The predictor to draw against; by default the most influential. For ``acf``, the one that orders the rows.
    color : str, list of str, array or False
        The arms: a predictor or a level, several, or a label for each row of the table; by default the equation's
        factors. ``vpc`` and ``finalists`` give each arm a panel.
    log : {"x", "y", "xy", False}
        The logarithmic axes; by default that of a predictor which the formula takes only as its logarithm.
    adjust : bool
        Whether to draw partial residuals in place of the data. ``partial`` does by default, and a panel of a group
        does not.
    groups : list
        For ``curves``: the labels of the groups to draw.
    max_groups : int, default 20
        For ``curves``: of more groups, this many are drawn, spread from the lowest mean response to the highest.
    interval : {"confidence", "prediction", None}
        The band about a curve, as ``predict`` gives it.
    alpha : float, default 0.05
        One less the intervals' coverage.
    rism : bool, default True
        For ``curves`` and ``partial``: whether to draw the linear mixed model too.
    beyond : float, default 0.5
        For ``finalists``: how far to go on each side, as a share of the data's range.
    bins, n, seed : int
        For ``vpc``: the most bins, the number of simulated studies, and their seed.
    lags : int, default 15
        For ``acf``: the longest lag.
    level : str
        For ``parameters``: one of several levels; by default the innermost.

    Returns
    -------
    matplotlib.figure.Figure
    """
    kinds: dict[str, Callable[..., Any]] = {
        "curves": plots_curves.curves,
        "overlay": plots_curves.overlay,
        "partial": plots_curves.partial,
        "finalists": plots_beyond.finalists,
        "parameters": parameters,
        "vpc": plots_beyond.vpc,
        "residuals": plots_checks.residuals,
        "qq": plots_checks.qq,
        "acf": plots_checks.acf,
        "complexity": complexity,
    }
    check_choice("kind", kind, list(kinds))
    known = list(inspect.signature(kinds[kind]).parameters)[1:]
    for name in options:
        if name not in known:
            raise MlsrError(f"The {kind} plot has no option {name!r}. {suggest(name, known) if known else 'Drop it.'}")
    if kind == "curves" and not options and not Layout(fit).ranked:
        return parameters(fit)
    return kinds[kind](fit, **options)


def parameters(fit: Fitted, *, level: str | None = None, alpha: float = 0.05) -> Any:
    """Draw each varying parameter by group, with intervals; or the fixed effects, if nothing varies."""
    model = fit.model
    place = model.n_levels - 1 if level is None else model.level_of(level)
    own = groups.of_level(model, place) if model.n_levels else groups.named(model, None)
    estimates = tables.coefficients(model, own)
    _, lower, upper = tables.coefficient_errors(model, fit.uncertainty, own, alpha)
    # A group also differs in what varies at the levels above it.
    differ = varying_in(term for term in model.estimate.terms if own.codes[term.level, 0] >= 0)
    names = [model.parameters[k] for k in differ or model.free]
    population = dict(zip(model.parameters, model.estimate.natural(model.estimate.fixed), strict=True))
    if not differ:
        estimates, lower, upper = (each.iloc[:1].set_axis(["all rows"]) for each in (estimates, lower, upper))
    count = len(estimates)
    labelled = count <= style.MAX_LABELLED_GROUPS
    figure, panels = style.grid(len(names), 2.6, 0.9 + 0.16 * count if labelled else 3.6, sharey=True)
    for axes, name in zip(panels, names, strict=True):
        order = np.argsort(estimates[names[0] if labelled else name].to_numpy(), kind="stable")
        ranks = style.evenly(count, 400)
        middle, low, high = (each[name].to_numpy()[order[ranks]] for each in (estimates, lower, upper))
        axes.hlines(ranks + 1, low, high, style.FIT, lw=1.2 if labelled else 0.6, alpha=1 if labelled else 0.4)
        axes.plot(middle, ranks + 1, "o", color=style.FIT, ms=4 if labelled else 1.5)
        axes.set_xlabel(fit.wording.labels[model.parameters.index(name)])
        if differ:
            axes.axvline(population[name], color=style.POPULATION, ls="--", lw=1)
        if labelled:
            axes.set_yticks(ranks + 1, [style.short(label) for label in estimates.index[order]])
            axes.set_ylim(0.3, count + 0.7)
    note = f"{100 * (1 - alpha):g}% intervals"
    if differ:
        group = model.encoder.levels[place].name
        panels[0].set_ylabel(group if labelled else f"{group}, ranked in each panel")
        note += "; the dashed line is the population's value"
    return style.finish(figure, heading(fit), note)


def complexity(fit: Fitted) -> Any:
    """Draw the finalists' error against their size, numbered as in ``fit.candidates``."""
    table = fit.candidates.iloc[sorted({*range(min(MAX_FINALISTS, len(fit.candidates))), fit.chosen})]
    figure, (axes, key) = style.grid(2, 4.6, 3.4)
    front = table.groupby("complexity")["rmse"].min().cummin()
    axes.step(front.index, front, where="post", color=style.FAINT, label="least error up to each size")
    axes.plot(table["complexity"], table["rmse"], "o", color=style.DATA, ms=4, label="finalist")
    axes.plot(*table.loc[fit.chosen, ["complexity", "rmse"]], "o", color=style.FIT, ms=9, label="this fit")
    if (rival := plots_curves.rival_of(fit)) is not None:
        axes.axhline(rival.facts.rmse, color=style.RIVAL, ls=":", label=plots_curves.rival_name(fit))
    heights = table["rmse"]
    if heights.max() > 20 * heights.min() > 0:
        axes.set_yscale("log")
        heights = np.log(heights)
    axes.margins(0.12)
    # Finalists that would print over each other share one stack of numbers.
    low, high = np.log(axes.get_ylim()) if axes.get_yscale() == "log" else axes.get_ylim()
    for _, column in table.assign(height=heights).sort_values("height").groupby("complexity"):
        for _, near in column.groupby((column["height"].diff() > 0.04 * (high - low)).cumsum()):
            where = near["complexity"].iloc[0], near["rmse"].mean()
            text = "\n".join(map(str, near.index[::-1]))
            axes.annotate(text, where, xytext=(4, 4), textcoords="offset points", fontsize=7.5)
    axes.locator_params(axis="x", integer=True, min_n_ticks=1)
    axes.set(xlabel="nodes in the equation", ylabel="RMSE on the fitted rows")
    key.set_axis_off()
    lines = [f"{row.Index:>2} {row.delta:>+8.1f}  {style.short(row.printed, 52)}" for row in table.itertuples()]
    text = "\n".join([f"{'score':>11}  equation", *lines])
    key.text(0, 1, text, transform=key.transAxes, va="top", family="monospace", fontsize=8, linespacing=1.8)
    style.legend(figure, axes)
    return style.finish(figure, f"Finalists for {fit.model.formula}")


def plot_levels(table: pd.DataFrame) -> Any:
    """Draw each candidate level's MLICC, beside its ICC and what chance gives.

    Parameters
    ----------
    table
        A result of ``select_level``. Its first 30 usable candidates are drawn.

    Returns
    -------
    matplotlib.figure.Figure
    """
    if not isinstance(table, pd.DataFrame) or not {"mlicc", "mlicc_shuffled", "icc", "n_groups"} <= set(table.columns):
        raise MlsrError("plot_levels() draws the table that select_level() returns.")
    shown = table.dropna(subset="mlicc").iloc[:MAX_LEVELS]
    if shown.empty:
        raise MlsrError("None of these columns can be a level, so there is nothing to draw. See the table's notes.")
    figure, (axes,) = style.grid(1, 5.8, 0.8 + 0.3 * len(shown))
    places = np.arange(len(shown))
    axes.barh(places, shown["mlicc"], 0.6, color=style.FIT, alpha=0.75, label="MLICC")
    axes.plot(shown["mlicc_shuffled"], places, "x", color=style.POPULATION, label="MLICC with shuffled labels")
    axes.plot(shown["icc"], places, "D", color=style.RIVAL, mec="white", label="ICC")
    axes.axvline(0, color=style.FAINT, lw=0.8, zorder=0)
    axes.set_yticks(places, [f"{style.short(name)} ({count:,} groups)" for name, count in shown["n_groups"].items()])
    axes.use_sticky_edges = False
    axes.set_xlim(min(-0.05, axes.get_xlim()[0]), 1.02)
    axes.invert_yaxis()
    axes.set_xlabel("intraclass correlation")
    style.legend(figure, axes)
    note = f"{len(shown)} of {len(table)} columns" if len(shown) < len(table) else ""
    return style.finish(figure, "Candidates for the level", note)
