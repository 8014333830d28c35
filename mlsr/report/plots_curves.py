"""Data and fitted curves: in a panel for each group, or for each predictor."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from mlsr.control import check_choice, check_count, check_flag, suggest
from mlsr.errors import MlsrError
from mlsr.formula import ModelSpec
from mlsr.inference import intervals, predict
from mlsr.inference.model import own_codes
from mlsr.report import plots_style as style
from mlsr.report.fitted import Fitted, right_side
from mlsr.structures.tree import columns

GRID_POINTS = 120
MAX_PANELS = 100
MAX_PREDICTORS = 12
MAX_LINES = 100
WELL_FILLED = 8
RANKED_CELLS = 10_000_000


def curves(
    fit: Fitted,
    *,
    x: str | None = None,
    groups: Any = None,
    max_groups: int = 20,
    interval: str | None = "confidence",
    alpha: float = 0.05,
    rism: bool = True,
) -> Any:
    """Draw each group's rows and curve in a panel of its own, with the population's curve and the linear model's."""
    spec = fit.spec
    if not spec.levels and groups is None:
        return partial(fit, x=x, interval=interval, alpha=alpha, rism=rism)
    _check(interval, alpha, rism)
    axis, chosen = axes_for(fit, x)[0], _choose_groups(spec, groups, max_groups)
    level, rival = spec.levels[-1], rival_of(fit) if rism else None
    members = [style.thin(np.flatnonzero(level.codes == group)) for group in chosen]
    heights = [_heights(fit, axis, rows, _typical(spec, rows)) for rows in members]
    share_x, share_y = _alike([spec.x[axis, rows] for rows in members]), _alike(heights)
    size = (1.9, 1.6) if len(chosen) > 6 else (2.7, 2.5)
    most_columns = 3 if len(chosen) <= 6 else max(4, round(np.sqrt(1.3 * len(chosen))))
    figure, panels = style.grid(len(chosen), *size, most_columns=most_columns, sharex=share_x, sharey=share_y)
    for axes, group, rows, height in zip(panels, chosen, members, heights, strict=True):
        held, codes, along = _typical(spec, rows), _codes(fit, group), spec.x[axis, rows]
        extent = spec.x[axis, np.concatenate(members)] if share_x or np.ptp(along) == 0 else along
        # A group that covers little of the axis would otherwise have no curve to see.
        least = np.clip(along.mean() + np.ptp(extent) * np.array([-0.1, 0.1]), extent.min(), extent.max())
        whole, own = _sweep(spec, axis, held, extent), _sweep(spec, axis, held, np.r_[along, least])
        style.scatter(axes, along, height, "data", _censoring(spec, rows))
        _line(axes, own[axis], _curve(fit, own, codes), color=style.FIT, lw=1.6, zorder=3, label="group")
        _band(axes, fit, own, codes, interval, alpha)
        _line(axes, whole[axis], _curve(fit, whole), color=style.POPULATION, ls="--", lw=1, label="population")
        if rival is not None:
            _line(axes, own[axis], _curve(rival, own, codes), color=style.RIVAL, ls=":", lw=1.5, label=rival_name(fit))
        axes.set_title(style.short(level.labels[group]), fontsize=9, pad=3)
        _frame(axes, np.concatenate(heights) if share_y else height, panels if share_y else [axes])
    for axes in panels:
        if axes.get_subplotspec().is_last_row():
            axes.set_xlabel(spec.names[axis])
    figure.supylabel(spec.response, fontsize=10)
    style.legend(figure, *panels)
    notes = [f"{len(chosen)} of {len(level.labels):,} groups of {level.name}"] * (len(chosen) < len(level.labels))
    held_terms = []
    if any(np.ptp(spec.x[j, rows]) > 0 for j in _others(fit, axis) for rows in members):
        held_terms.append("other terms held at their medians")
    return style.finish(figure, heading(fit), "; ".join([*notes, *_held(fit, held_terms)]))


def partial(
    fit: Fitted, *, x: str | None = None, interval: str | None = "confidence", alpha: float = 0.05, rism: bool = True
) -> Any:
    """Draw the groups' curves and the population's in a panel for each predictor, the others at their medians."""
    _check(interval, alpha, rism)
    spec, used = fit.spec, columns(fit.estimate.tree)
    available = axes_for(fit, x)
    drawn = [axis for axis in available if used.intersection(_companions(spec, axis))][:MAX_PREDICTORS] or available[:1]
    rows = style.thin(np.arange(len(spec.y)))
    held, rival = _typical(spec, rows), rival_of(fit) if rism else None
    heights = [_heights(fit, axis, rows, held) for axis in drawn]
    figure, panels = style.grid(len(drawn), 3.2, 3.4 if len(drawn) < 4 else 2.6, most_columns=3, sharey=True)
    chosen = _choose_groups(spec, None, MAX_LINES) if spec.levels else []
    for axes, axis, height in zip(panels, drawn, heights, strict=True):
        style.scatter(axes, spec.x[axis, rows], height, "data", _censoring(spec, rows))
        whole = _sweep(spec, axis, held, spec.x[axis])
        for group in chosen:
            own = _sweep(spec, axis, held, spec.x[axis, spec.levels[-1].codes == group])
            line = {"lw": 0.8, "alpha": min(0.9, 2.5 / np.sqrt(len(chosen))), "color": style.FIT}
            values = _curve(fit, own, _codes(fit, group))
            _line(axes, own[axis], values, **line, label="groups" if group == chosen[0] else None)
        colour, name = (style.POPULATION, "population") if spec.levels else (style.FIT, "fit")
        _line(axes, whole[axis], _curve(fit, whole), color=colour, lw=2, zorder=3, label=name)
        _band(axes, fit, whole, None, interval, alpha, colour)
        if rival is not None:
            _line(
                axes,
                whole[axis],
                _curve(rival, whole),
                color=style.RIVAL,
                ls=":",
                lw=2,
                zorder=4,
                label=rival_name(fit),
            )
        axes.set_xlabel(spec.names[axis])
        if len(occurring := np.unique(spec.x[axis, rows])) == 2:
            axes.set_xticks(occurring)
    _frame(panels[0], np.concatenate(heights), panels)
    figure.supylabel(spec.response, fontsize=10)
    style.legend(figure, *panels)
    n_groups = len(spec.levels[-1].labels) if spec.levels else 0
    notes = [f"curves of {len(chosen)} of {n_groups:,} groups"] * (len(chosen) < n_groups)
    held_terms = []
    if _others(fit, drawn[0]):
        held_terms.append("other terms held at their medians")
    return style.finish(figure, heading(fit), "; ".join([*notes, *_held(fit, held_terms)]))


def heading(fit: Fitted) -> str:
    """Write the fitted equation as a title."""
    noise, response = fit.model.noise, fit.model.encoder.response.name
    link, apart = noise.family.link.name, "/(1 - zero_share)" * (noise.zero_share is not None)
    return f"{response if link == 'identity' else f'{link}(mean of {response}{apart})'} = {right_side(fit.model)}"


def rival_of(fit: Fitted) -> Fitted | None:
    """Return the linear model to draw beside a fit, if there is one."""
    try:
        return None if fit.kind == "rism" else fit.rism
    except MlsrError:  # The summary reports why.
        return None


def rival_name(fit: Fitted) -> str:
    """Name that model for what it is."""
    if not fit.model.n_levels:
        return "linear model"
    return "RISM" if fit.model.noise.family.scaled else "linear mixed model"


def predictors(fit: Fitted) -> list[int]:
    """List the columns that can lie along an axis: first those that vary within groups, each by falling influence."""
    spec = fit.spec
    # Each column costs a pass over all columns, so a wide model is ranked on fewer rows.
    rows = style.thin(np.arange(len(spec.y)), int(np.clip(RANKED_CELLS / (len(spec.x) + 1) ** 2, 50, style.MAX_POINTS)))
    codes, typical = own_codes(spec)[:, rows], _typical(spec, rows)
    fitted = _curve(fit, spec.x[:, rows], codes)

    def priority(axis: int) -> tuple[bool, bool, float]:
        x, together = spec.x[:, rows], _companions(spec, axis)
        x[together] = typical[together, None]
        change = np.nan_to_num(np.abs(_curve(fit, x, codes) - fitted))
        within = np.ones(1, bool)
        if spec.levels:
            one_value = np.empty(len(spec.levels[-1].labels))
            one_value[spec.levels[-1].codes] = spec.x[axis]
            within = spec.x[axis] != one_value[spec.levels[-1].codes]
        return not within.any(), spec.roles[axis] != "search", -float(change.mean())

    usable = [
        j for j, role in enumerate(spec.roles) if role in ("search", "linear", "random") and np.ptp(spec.x[j]) > 0
    ]
    return sorted((j for j in usable if j == min(set(_companions(spec, j)) & set(usable))), key=priority)


def axes_for(fit: Fitted, name: str | None) -> list[int]:
    """Return the column that the user named, or else all of ``predictors``."""
    names = fit.spec.names
    if not (found := predictors(fit)):
        raise MlsrError("This model has no numeric predictor to draw against. Use plot('parameters').")
    if name is None:
        return found
    if name not in names:
        raise MlsrError(f"x= names {name!r}, which is not a predictor. {suggest(name, names)}")
    return [names.index(name)]


def _check(interval: str | None, alpha: float, rism: bool) -> None:
    check_choice("interval", interval, ("confidence", "prediction", None))
    intervals.check_alpha(alpha)
    check_flag("rism", rism)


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


def _companions(spec: ModelSpec, axis: int) -> list[int]:
    """List the columns that must move with the axis, such as ``x`` and ``log(x)``; the axis is among them."""
    source = spec.encoder.inputs([axis])
    if len(source) > 1 or any(factor.name == source[0] for factor in spec.encoder.factors):
        return [axis]
    return [j for j in range(len(spec.names)) if spec.encoder.inputs([j]) == source]


def _others(fit: Fitted, axis: int) -> list[int]:
    return sorted(columns(fit.estimate.tree) - set(_companions(fit.spec, axis)))


def _typical(spec: ModelSpec, rows: np.ndarray) -> np.ndarray:
    """Return each column's median, as a value that occurs. An offset's is that of all rows, so that panels compare."""
    medians = np.sort(spec.x[:, rows], axis=1)[:, (len(rows) - 1) // 2]
    offsets = spec.with_role("offset")
    medians[offsets] = np.median(spec.x[offsets], axis=1)
    return medians


def _sweep(spec: ModelSpec, axis: int, held: np.ndarray, span: np.ndarray) -> np.ndarray:
    """Return columns that run over the range of ``span`` along one axis, and are ``held`` in the others."""
    x = np.repeat(held[:, None], GRID_POINTS, axis=1)
    x[axis] = np.linspace(span.min(), span.max(), GRID_POINTS)
    if companions := [j for j in _companions(spec, axis) if j != axis]:
        values, first = np.unique(spec.x[axis], return_index=True)
        # Only where the rows lie are all transforms of a predictor known exactly.
        nearest = first[np.minimum(np.searchsorted(values, x[axis]), len(values) - 1)]
        x[[axis, *companions]] = spec.x[np.ix_([axis, *companions], nearest)]
    return x


def _codes(fit: Fitted, group: int) -> np.ndarray:
    return fit.model.lineage(fit.model.n_levels - 1, np.full(GRID_POINTS, group))


def _curve(fit: Fitted, x: np.ndarray, codes: np.ndarray | None = None) -> np.ndarray:
    return predict.values(fit.model, x, fit.model.population(x.shape[1]) if codes is None else codes, "response")


def _censoring(spec: ModelSpec, rows: np.ndarray) -> np.ndarray | None:
    return None if spec.censoring is None else spec.censoring[rows]


def _heights(fit: Fitted, axis: int, rows: np.ndarray, held: np.ndarray) -> np.ndarray:
    """Return the responses as the fit says they would be with the other terms ``held``, and no crossed effects."""
    spec, model, others = fit.spec, fit.model, _others(fit, axis)
    move = model.noise.family.link.move
    if move is None or not (others or any(model.crossed)):
        return spec.y[rows]
    x, codes = spec.x[:, rows], own_codes(spec)[:, rows]
    fitted = model.link(x, codes)
    x[others], codes[np.flatnonzero(model.crossed)] = held[others, None], -1
    return move(spec.y[rows], model.link(x, codes) - fitted)


def _held(fit: Fitted, terms: list[str]) -> list[str]:
    """Write the note on what a figure holds fixed, if it holds anything."""
    crossed = [level.name for level in fit.spec.levels if level.crossed]
    held = terms + [f"effects of {' and '.join(crossed)} left out"] * bool(crossed)
    adjusted = "" if fit.model.noise.family.link.move is None else ", and the data adjusted to match"
    return [", ".join(held) + adjusted] if held else []


def _alike(values: list[np.ndarray]) -> bool:
    """Tell whether panels can share an axis without squashing the well-filled ones."""
    spans = np.array([np.ptp(np.nan_to_num(own)) for own in values if len(own) >= WELL_FILLED])
    squashed = (spans > 0) & (spans < 0.1 * np.ptp(np.nan_to_num(np.concatenate(values))))
    return bool(squashed.sum() <= 0.3 * len(values))


def _line(axes: Any, x: np.ndarray, y: np.ndarray, **looks: Any) -> None:
    axes.plot(x, np.where(np.isfinite(y), y, np.nan), **looks)


def _band(
    axes: Any,
    fit: Fitted,
    x: np.ndarray,
    codes: np.ndarray | None,
    interval: str | None,
    alpha: float,
    colour: str = style.FIT,
) -> None:
    """Draw the interval about the line that was drawn last."""
    if interval is not None:
        model, for_rows = fit.model, interval == "prediction"
        codes = model.population(GRID_POINTS) if codes is None else codes
        # The data are drawn without the effects of crossed levels, where they can be.
        drawn = ~np.array(model.crossed, bool) | (model.noise.family.link.move is None)
        fresh, weights = (codes < 0) & drawn[:, None] & for_rows, np.ones(GRID_POINTS) if for_rows else None
        _, lower, upper = intervals.band(model, fit.uncertainty, x, codes, fresh, weights, alpha, "response")
        label = f"{100 * (1 - alpha):g}% {interval} band"
        axes.fill_between(axes.lines[-1].get_xdata(), lower, upper, color=colour, alpha=0.18, lw=0, label=label)


def _frame(axes: Any, heights: np.ndarray, panels: list[Any]) -> None:
    """Show all the data, and of the curves and bands only what is near: a pole must not flatten the rest."""
    heights = heights[np.isfinite(heights)]
    if len(heights) and (span := np.ptp(heights)) > 0:
        low = max(min(each.dataLim.y0 for each in panels), heights.min() - 0.25 * span)
        high = min(max(each.dataLim.y1 for each in panels), heights.max() + 0.25 * span)
        axes.set_ylim(low - 0.05 * span, high + 0.05 * span)
