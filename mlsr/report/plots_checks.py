"""Plots that check a fit's assumptions."""

from typing import Any

import numpy as np
import pandas as pd
from scipy.special import ndtri

from mlsr.control import check_count, suggest
from mlsr.errors import MlsrError
from mlsr.formula import Level
from mlsr.inference import checks, intervals, serial, tables
from mlsr.inference import residuals as of_rows
from mlsr.inference.residuals import fitted_responses, normal_scores
from mlsr.model.families.base import LOG
from mlsr.report import plots_style as style
from mlsr.report.fitted import Fitted
from mlsr.report.plots_canvas import Canvas, heading

LEAST_PAIRS = 10


def residuals(fit: Fitted, *, x: str | None = None) -> Any:
    """Draw residuals against the fitted values, a predictor, normal quantiles and the groups."""
    spec = fit.spec
    values, name = _normal_residuals(fit)
    fitted = fitted_responses(fit.model, spec).mean
    against = [("fitted value", fitted)]
    canvas = Canvas(fit, None)
    axis = canvas.axes(x)[0] if x is not None or canvas.ranked else None
    if axis is not None:
        against.append((axis.name, axis.place(axis.values)))
    n_panels = len(against) + 1 + bool(spec.levels)
    figure, panels = style.grid(n_panels, 3.6, 2.8, most_columns=3 if n_panels == 3 else 2)
    for axes, (label, along) in zip(panels, against, strict=False):
        style.scatter(axes, along, values, censoring=spec.censoring)
        bins = np.array_split(np.argsort(along, kind="stable"), np.clip(len(values) // 15, 3, 15))
        trend = np.array([(along[rows].mean(), values[rows].mean()) for rows in bins if len(rows)])
        axes.plot(*trend.T, color=style.FIT)
        axes.axhline(0, color=style.POPULATION, ls="--", lw=0.8)
        axes.set_xlabel(label)
    if fit.model.noise.family.link is LOG and fitted.max() > 30 * fitted.min() > 0:
        panels[0].set_xscale("log")
    if axis is not None:
        canvas.scale(panels[1], axis)
    _quantiles(panels[len(against)], values)
    if spec.levels:
        _by_group(panels[-1], spec.levels[-1], fitted, values)
    style.legend(figure, *panels)
    figure.supylabel(name, fontsize=10)
    return style.finish(figure, heading(fit), "Blue lines join the means of neighbouring rows")


def qq(fit: Fitted) -> Any:
    """Draw the residuals, and each level's group effects, against normal quantiles."""
    values, name = _normal_residuals(fit)
    labels = dict(zip(fit.model.parameters, fit.wording.labels, strict=True))
    effects = [
        (f"{labels.get(parameter, parameter)}, effect of {level.name}", own.to_numpy())
        for place, level in enumerate(fit.spec.levels)
        for parameter, own in tables.random_effects(fit.model, place).items()
    ]
    figure, panels = style.grid(1 + len(effects), 3.0, 2.8, most_columns=2 if len(effects) == 3 else 3)
    _quantiles(panels[0], values)
    panels[0].set_ylabel(name)
    for axes, (label, own) in zip(panels[1:], effects, strict=True):
        _quantiles(axes, own)
        axes.set_ylabel(style.short(label, 32))
    return style.finish(figure, heading(fit))


def acf(fit: Fitted, *, x: str | None = None, lags: int = 15, alpha: float = 0.05) -> Any:
    """Draw the correlation of residuals within groups against their lag; if it is modelled, before and after that."""
    model, spec, noise = fit.model, fit.spec, fit.model.noise
    intervals.check_alpha(alpha)
    name, times = _clock(fit, x)
    paired = [serial.pairs(spec, times, lag) for lag in range(1, min(check_count("lags", lags), fit.nobs - 1) + 1)]
    paired = [own for lag, own in enumerate(paired) if not lag or len(own[0]) >= LEAST_PAIRS]
    lag, every = np.arange(1, len(paired) + 1), np.arange(fit.nobs)
    kinds = [(*_normal_residuals(fit), True)]
    if noise.correlation is not None:
        kinds.insert(0, (of_rows.residuals(model, spec, "pearson"), "Pearson residual", False))
    figure, panels = style.grid(len(kinds), 3.4, 3.0, sharey=True)
    for axes, (values, kind, whitened) in zip(panels, kinds, strict=True):
        absorbed = checks.absorbed_by_groups(model, fit.uncertainty, spec, whitened)
        moments = [
            np.mean(values[one] * values[other] + absorbed(one, other)) for one, other in [(every, every), *paired]
        ]
        found = np.array(moments[1:]) / (moments[0] or 1)
        axes.vlines(lag, 0, found, style.FIT, lw=2)
        axes.plot(lag, found, "o", color=style.FIT, ms=4, label="observed")
        axes.axhline(0, color=style.POPULATION, lw=0.8)
        if whitened:
            bound = -ndtri(alpha / 2) / np.sqrt([len(later) for later, _ in paired])
            label = f"{100 * (1 - alpha):g}% range without correlation"
            edges, bound = np.arange(len(lag) + 1) + 0.5, np.r_[bound, bound[-1]]
            axes.fill_between(edges, -bound, bound, step="post", color=style.FAINT, alpha=0.4, lw=0, label=label)
        elif spec.times is not None:
            apart = [np.abs(spec.times[later] - spec.times[earlier]) / noise.gap for later, earlier in paired]
            expected = [np.mean((noise.correlation or 0.0) ** own) for own in apart]
            axes.plot(lag, expected, color=style.RIVAL, ls="--", marker=".", label="fitted")
        axes.locator_params(axis="x", integer=True, min_n_ticks=1)
        axes.set(title=f"{kind}s", xlabel=f"rows apart in {name}")
        axes.title.set_fontsize(9)
    panels[0].set_ylabel("autocorrelation")
    style.legend(figure, *panels)
    note = "What each group's own effects take from its residuals is added back" * bool(model.estimate.varying)
    return style.finish(figure, heading(fit), note)


def _clock(fit: Fitted, name: str | None) -> tuple[str, np.ndarray]:
    """Return the column that orders each group's rows: the user's, the model's, or the predictor that matters most."""
    spec, modelled = fit.spec, fit.model.encoder.serial
    known = {modelled: spec.times} if modelled is not None and spec.times is not None else {}
    clocks = serial.clocks(spec)
    known |= {each.name: each.values for each in Canvas(fit, None).ranked if each.name in clocks} | clocks
    if not known:
        raise MlsrError("No predictor puts each group's rows in one order. To name another column, fit with serial=.")
    if name is not None and name not in known:
        raise MlsrError(
            f"x= must put each group's rows in one order, which {name!r} does not. {suggest(name, [*known])}"
        )
    return (name := name or next(iter(known))), known[name]


def _normal_residuals(fit: Fitted) -> tuple[np.ndarray, str]:
    """Return residuals that are standard normal if the model is right, and their name.

    Discrete and censored responses get randomised quantile residuals; any other kind would show stripes.
    """
    noise = fit.model.noise
    # A child stream: data simulated from the same plain seed would be correlated with these draws.
    (rng,) = np.random.default_rng(0).spawn(1)
    kind = "Pearson" if noise.family.normal and not noise.censored else "quantile"
    name = f"{'whitened ' * (noise.correlation is not None)}{kind} residual"
    return normal_scores(fit.model, fit.spec, rng.random(fit.nobs)), name


def _quantiles(axes: Any, values: np.ndarray) -> None:
    expected = ndtri((np.arange(len(values)) + 0.5) / len(values))
    # Thinned evenly along the axis, the tails keep every point.
    steps = np.linspace(expected[0], expected[-1], 1000)
    ranks = np.unique(np.minimum(np.searchsorted(expected, steps), len(values) - 1))
    axes.plot(expected[ranks], np.sort(values)[ranks], "o", color=style.DATA, ms=3.5, mew=0, alpha=0.7)
    axes.plot(
        expected[[0, -1]], values.mean() + values.std() * expected[[0, -1]], color=style.POPULATION, ls="--", lw=0.8
    )
    axes.set_xlabel("normal quantile")


def _by_group(axes: Any, level: Level, fitted: np.ndarray, values: np.ndarray) -> None:
    """Draw each group's range, quartiles and median, in order of mean fitted value."""
    table = pd.Series(values).groupby(level.codes).quantile([0, 0.25, 0.5, 0.75, 1]).unstack().to_numpy()
    ranks = style.evenly(len(table), 300)
    order = np.argsort(pd.Series(fitted).groupby(level.codes).mean().to_numpy(), kind="stable")[ranks]
    least, lower, median, upper, most = table[order].T
    width = np.clip(110 / len(order), 0.5, 8)
    axes.vlines(ranks + 1, least, most, style.FAINT, lw=min(width, 1))
    axes.vlines(ranks + 1, lower, upper, style.DATA, lw=width)
    axes.plot(ranks + 1, median, "o", color=style.FIT, ms=np.clip(width, 1.5, 5), mew=0)
    axes.axhline(0, color=style.POPULATION, ls="--", lw=0.8)
    axes.set_xlim(0.5 - 0.01 * len(table), 0.5 + 1.01 * len(table))
    if len(table) <= style.MAX_LABELLED_GROUPS // 2:
        labels = [style.short(label, 14) for label in level.labels[order]]
        axes.set_xticks(ranks + 1, labels, rotation=90 if sum(map(len, labels)) > 30 else 0)
    axes.set_xlabel(f"{level.name}, ranked by mean fitted value")
