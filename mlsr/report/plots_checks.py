"""Plots that check a fit's assumptions."""

from typing import Any

import numpy as np
import pandas as pd

from mlsr.formula import Level
from mlsr.inference import tables
from mlsr.inference.residuals import fitted_responses, normal_scores
from mlsr.model.families.base import LOG
from mlsr.report import plots_curves
from mlsr.report import plots_style as style
from mlsr.report.fitted import Fitted


def residuals(fit: Fitted, *, x: str | None = None) -> Any:
    """Draw residuals against the fitted values, a predictor, normal quantiles and the groups."""
    spec = fit.spec
    values, name = _normal_residuals(fit)
    fitted = fitted_responses(fit.model, spec).mean
    against = [("fitted value", fitted)]
    if x is not None or plots_curves.predictors(fit):
        axis = plots_curves.axes_for(fit, x)[0]
        against.append((spec.names[axis], spec.x[axis]))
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
    _quantiles(panels[len(against)], values)
    if spec.levels:
        _by_group(panels[-1], spec.levels[-1], fitted, values)
    style.legend(figure, *panels)
    figure.supylabel(name, fontsize=10)
    return style.finish(figure, plots_curves.heading(fit), "Blue lines join the means of neighbouring rows")


def qq(fit: Fitted) -> Any:
    """Draw the residuals, and each level's group effects, against normal quantiles."""
    values, name = _normal_residuals(fit)
    effects = [
        (f"{parameter}, effect of {level.name}", own.to_numpy())
        for place, level in enumerate(fit.spec.levels)
        for parameter, own in tables.random_effects(fit.model, place).items()
    ]
    figure, panels = style.grid(1 + len(effects), 3.0, 2.8, most_columns=2 if len(effects) == 3 else 3)
    _quantiles(panels[0], values)
    panels[0].set_ylabel(name)
    for axes, (label, own) in zip(panels[1:], effects, strict=True):
        _quantiles(axes, own)
        axes.set_ylabel(style.short(label, 32))
    return style.finish(figure, plots_curves.heading(fit))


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
    from scipy.special import ndtri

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
