"""Data and fitted curves: in a panel for each group, for each predictor, or all in one."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from mlsr.control import check_count, check_flag
from mlsr.errors import MlsrError
from mlsr.formula import ModelSpec
from mlsr.report import plots_style as style
from mlsr.report.fitted import Fitted
from mlsr.report.plots_canvas import Canvas
from mlsr.report.plots_layout import Arm, Variable

MAX_PANELS = 100
MAX_PREDICTORS = 12
MAX_LINES = 100
WELL_FILLED = 8


def curves(
    fit: Fitted,
    *,
    x: str | None = None,
    groups: Any = None,
    max_groups: int = 20,
    color: Any = None,
    log: str | bool | None = None,
    adjust: bool | None = None,
    interval: str | None = "confidence",
    alpha: float = 0.05,
    rism: bool = True,
) -> Any:
    """Draw each group's rows and curve in a panel of its own, with the population's curve and the linear model's."""
    spec = fit.spec
    if not spec.levels and groups is None:
        adjust = True if adjust is None else adjust
        return partial(fit, x=x, color=color, log=log, adjust=adjust, interval=interval, alpha=alpha, rism=rism)
    canvas = Canvas(fit, log, interval, alpha, False if adjust is None else adjust)
    rival = rival_of(fit) if check_flag("rism", rism) else None
    axis, chosen, level = canvas.axes(x)[0], _choose_groups(spec, groups, max_groups), spec.levels[-1]
    arms, logged = canvas.arms(color, axis), canvas.log_x(axis)
    if len(chosen) < len(level.labels):
        canvas.notes[f"{len(chosen)} of {len(level.labels):,} groups of {level.name}"] = None
    members = [style.thin(np.flatnonzero(level.codes == group)) for group in chosen]
    share_x = logged or bool(axis.categories) or _alike([axis.values[rows] for rows in members])
    share_y = canvas.log_y or _alike([spec.y[rows] for rows in members])
    size = (1.9, 1.6) if len(chosen) > 6 else (2.7, 2.5)
    most_columns = 3 if len(chosen) <= 6 else max(4, round(np.sqrt(1.3 * len(chosen))))
    figure, panels = style.grid(len(chosen), *size, most_columns=most_columns, sharex=share_x, sharey=share_y)
    drawn = []
    for axes, group, rows in zip(panels, chosen, members, strict=True):
        extent = axis.values[np.concatenate(members) if share_x or np.ptp(axis.values[rows]) == 0 else rows]
        drawn.append(np.concatenate([_group(axes, canvas, rival, axis, arm, group, rows, extent) for arm in arms]))
        axes.set_title(style.short(level.labels[group]), fontsize=9, pad=3)
        canvas.scale(axes, axis, axes.get_subplotspec().is_last_row())
    for own, heights in (
        [(panels, drawn)] if share_y else [([axes], [own]) for axes, own in zip(panels, drawn, strict=True)]
    ):
        style.frame(own, np.concatenate(heights))
    return canvas.finish(figure, panels, arms)


def _group(
    axes: Any,
    canvas: Canvas,
    rival: Fitted | None,
    axis: Variable,
    arm: Arm,
    group: int,
    rows: np.ndarray,
    extent: np.ndarray,
) -> np.ndarray:
    """Draw a group's rows of one arm, with their curves; return their heights."""
    if not len(rows := np.intersect1d(rows, arm.rows)):
        return np.zeros(0)
    held, span, colour = canvas.typical(rows), axis.values[rows], arm.colour or style.FIT
    heights, label = canvas.heights(axis, rows, held)
    canvas.points(axes, axis, arm, rows, heights, label)
    canvas.fitted_marks(axes, axis, arm, rows, held)
    whole = canvas.grid(axis, extent)
    if len(whole) > 2 and not axis.categories:
        # A group that covers little of the axis would otherwise have no curve to see.
        places = np.searchsorted(whole, np.median(span)) + np.array([-1, 1]) * len(whole) // 10
        span = np.r_[span, whole.take(places, mode="clip")]
    own = canvas.grid(axis, span)
    x, along, codes = canvas.sweep(axis, held, own), axis.place(own), _codes(canvas, group, len(own))
    marker = "o" if len(own) == 1 else ""
    style.line(axes, along, canvas.curve(x, codes), color=colour, lw=1.6, marker=marker, zorder=3, label="group")
    canvas.band(axes, along, x, codes, colour)
    population = canvas.curve(canvas.sweep(axis, held, whole))
    style.line(
        axes, axis.place(whole), population, color=arm.colour or style.POPULATION, ls="--", lw=1, label="population"
    )
    if rival is not None:
        looks = {"color": arm.colour or style.RIVAL, "ls": ":", "lw": 1.5, "label": rival_name(canvas.fit)}
        style.line(axes, along, canvas.curve(x, codes, rival.model), **looks)
    return heights


def partial(
    fit: Fitted,
    *,
    x: str | None = None,
    color: Any = None,
    log: str | bool | None = None,
    adjust: bool = True,
    interval: str | None = "confidence",
    alpha: float = 0.05,
    rism: bool = True,
) -> Any:
    """Draw the groups' curves and the population's in a panel for each predictor, the others at typical values."""
    canvas, rival = Canvas(fit, log, interval, alpha, adjust), rival_of(fit) if check_flag("rism", rism) else None
    available = canvas.axes(x)
    arms = canvas.arms(color, available[0])
    # What the colours show needs no panel.
    wanted = [
        axis for axis in available if axis in canvas.used and any(np.ptp(axis.values[arm.rows]) > 0 for arm in arms)
    ]
    return _together(canvas, wanted[:MAX_PREDICTORS] or available[:1], arms, rival)


def overlay(
    fit: Fitted,
    *,
    x: str | None = None,
    color: Any = None,
    log: str | bool | None = None,
    interval: str | None = "confidence",
    alpha: float = 0.05,
) -> Any:
    """Draw all rows in one panel, as they were observed, with each arm's curve and those of its groups."""
    canvas = Canvas(fit, log, interval, alpha)
    axis = canvas.axes(x)[0]
    return _together(canvas, [axis], canvas.arms(color, axis), None)


def _together(canvas: Canvas, drawn: list[Variable], arms: list[Arm], rival: Fitted | None) -> Any:
    spec, sample = canvas.spec, style.thin(np.arange(len(canvas.spec.y)))
    for axis in drawn:
        canvas.log_x(axis)
    chosen = _choose_groups(spec, None, MAX_LINES) if spec.levels else []
    if spec.levels and len(chosen) < len(spec.levels[-1].labels):
        canvas.notes[f"curves of {len(chosen)} of {len(spec.levels[-1].labels):,} groups"] = None
    figure, panels = style.grid(len(drawn), 3.2, 3.4 if len(drawn) < 4 else 2.6, most_columns=3, sharey=True)
    heights, faint = [], min(0.9, (2.5 if len(arms) == 1 else 1.2) / np.sqrt(len(chosen) or 1))
    for arm in arms:
        rows, held = np.intersect1d(sample, arm.rows), canvas.typical(style.thin(arm.rows))
        members = [(group, arm.rows[spec.levels[-1].codes[arm.rows] == group]) for group in chosen]
        colour = arm.colour or (style.POPULATION if spec.levels else style.FIT)
        for axes, axis in zip(panels, drawn, strict=True):
            own, label = canvas.heights(axis, rows, held)
            heights.append(own)
            canvas.points(axes, axis, arm, rows, own, label)
            for group, span in ((group, axis.values[inside]) for group, inside in members if len(inside)):
                grid = canvas.grid(axis, span)
                values = canvas.curve(canvas.sweep(axis, held, grid), _codes(canvas, group, len(grid)))
                style.line(
                    axes, axis.place(grid), values, lw=0.8, alpha=faint, color=arm.colour or style.FIT, label="groups"
                )
            grid = canvas.grid(axis, axis.values[arm.rows])
            x, along, name = canvas.sweep(axis, held, grid), axis.place(grid), "population" if spec.levels else "fit"
            style.line(
                axes, along, canvas.curve(x), color=colour, lw=2, marker="o" * (len(grid) == 1), zorder=3, label=name
            )
            canvas.band(axes, along, x, None, colour)
            if rival is not None:
                looks = {"color": arm.colour or style.RIVAL, "ls": ":", "lw": 2, "zorder": 4}
                style.line(axes, along, canvas.curve(x, of=rival.model), label=rival_name(canvas.fit), **looks)
    for axes, axis in zip(panels, drawn, strict=True):
        canvas.scale(axes, axis)
    style.frame(panels, np.concatenate(heights))
    return canvas.finish(figure, panels, arms)


def rival_of(fit: Fitted) -> Fitted | None:
    """Return the linear model to draw beside a fit, if there is one."""
    try:
        return None if fit.kind == "rism" else fit.comparator
    except MlsrError:  # The summary reports why.
        return None


def rival_name(fit: Fitted) -> str:
    """Name that model for what it is."""
    if not fit.model.n_levels:
        return "linear model"
    return "RISM" if fit.model.noise.family.scaled else "linear mixed model"


def _choose_groups(spec: ModelSpec, wanted: Any, most: int) -> list[int]:
    if not spec.levels:
        raise MlsrError("This fit has a single level, so it has no groups. Leave out groups=.")
    level = spec.levels[-1]
    if wanted is None:
        means = np.bincount(level.codes, spec.y) / np.bincount(level.codes)
        chosen = sorted(np.argsort(means, kind="stable")[style.evenly(len(means), check_count("max_groups", most))])
    else:
        known, chosen = level.labels.tolist(), []
        for label in wanted if isinstance(wanted, Iterable) and not isinstance(wanted, str | tuple) else [wanted]:
            if label not in known:
                raise MlsrError(f"{level.name} has no group {label!r}. Give a list of labels such as {known[:2]!r}.")
            chosen.append(known.index(label))
    if not 0 < len(chosen) <= MAX_PANELS:
        raise MlsrError(f"A figure holds 1 to {MAX_PANELS} groups. Draw them in batches, or use plot('partial').")
    return chosen


def _codes(canvas: Canvas, group: int, n: int) -> np.ndarray:
    return canvas.model.lineage(canvas.model.n_levels - 1, np.full(n, group))


def _alike(values: list[np.ndarray]) -> bool:
    """Tell whether panels can share an axis without squashing the well-filled ones."""
    spans = np.array([np.ptp(np.nan_to_num(own)) for own in values if len(own) >= WELL_FILLED])
    squashed = (spans > 0) & (spans < 0.1 * np.ptp(np.nan_to_num(np.concatenate(values))))
    return bool(squashed.sum() <= 0.3 * len(values))
