"""What a fit says of rows that it has not seen: replicates of the study, and the curves beyond the data."""

from itertools import chain
from numbers import Real
from typing import Any

import numpy as np

from mlsr.control import check_count
from mlsr.errors import MlsrError
from mlsr.inference import simulation
from mlsr.report import plots_style as style
from mlsr.report.fitted import Fitted
from mlsr.report.plots_canvas import Canvas, heading
from mlsr.report.plots_layout import Arm, Variable
from mlsr.report.wording import word

PERCENTILES = (5, 50, 95)
MAX_BINS, ROWS_IN_A_BIN = 12, 12
REPLICATES, LEAST_REPLICATES, SIMULATED_ROWS = 400, 40, 20_000_000


def vpc(
    fit: Fitted,
    *,
    x: str | None = None,
    color: Any = None,
    log: str | bool | None = None,
    bins: int | None = None,
    n: int | None = None,
    seed: int = 0,
    alpha: float = 0.05,
) -> Any:
    """Draw a visual predictive check: percentiles of the data in bins, against those of simulated studies."""
    canvas, spec = Canvas(fit, log, alpha=alpha), fit.spec
    axis = canvas.axes(x)[0]
    arms, along, _ = canvas.arms(color, axis), axis.place(axis.values), canvas.log_x(axis)
    binned = [_bins(along, arm.rows, None if bins is None else check_count("bins", bins)) for arm in arms]
    count = int(np.clip(SIMULATED_ROWS // fit.nobs, LEAST_REPLICATES, REPLICATES)) if n is None else check_count("n", n)
    rng, limits = np.random.default_rng(check_count("seed", seed, least=0)), _limits(fit)
    draws = (simulation.simulate(fit.model, spec, False, rng) for _ in range(count))
    every = [rows for own in binned for rows in own]
    observed, *simulated = (_percentiles(np.clip(y, *limits), every) for y in chain([spec.y], draws))
    bands = np.nanquantile(simulated, [alpha / 2, 1 - alpha / 2], axis=0)
    figure, panels = _panels(arms)
    first = 0
    for axes, arm, own in zip(panels, arms, binned, strict=True):
        part, first = slice(first, first + len(own)), first + len(own)
        centres, rows = np.array([np.median(along[rows]) for rows in own]), style.thin(arm.rows)
        canvas.points(axes, axis, Arm(None, style.FAINT, rows), rows, spec.y[rows], "data")
        for k, percent in enumerate(PERCENTILES):
            name, colour, dashes = ("median", style.RIVAL, "-") if percent == 50 else ("5% and 95%", style.FIT, "--")
            lower, upper = bands[:, part, k]
            if canvas.log_y:
                lower = np.maximum(lower, 1e-3 * spec.y[spec.y > 0].min())
            axes.fill_between(centres, lower, upper, color=colour, alpha=0.22, lw=0, label=f"simulated {name}")
            style.line(axes, centres, observed[part, k], color=colour, ls=dashes, marker=".", label=f"observed {name}")
        canvas.scale(axes, axis)
    style.frame(panels, spec.y)
    canvas.notes[f"the bands hold {100 * (1 - alpha):g}% of {count} simulated studies, each with new groups"] = None
    if np.isfinite(limits).any():
        canvas.notes["percentiles stop at the bounds of censoring"] = None
    return canvas.finish(figure, panels, [], f"Predictive check of {heading(fit)}")


def _bins(along: np.ndarray, rows: np.ndarray, wanted: int | None) -> list[np.ndarray]:
    """Split rows by their values if those are few, and else into about equal counts. Equal values stay together."""
    values = np.unique(along[rows])
    count = wanted or int(np.clip(len(rows) // ROWS_IN_A_BIN, 3, MAX_BINS))
    if len(values) > (wanted or MAX_BINS):
        values = np.unique(np.quantile(along[rows], np.arange(count) / count, method="higher"))
    places = np.searchsorted(values, along[rows], "right") - 1
    return [rows[places == place] for place in np.unique(places)]


def _percentiles(y: np.ndarray, bins: list[np.ndarray]) -> np.ndarray:
    defined = (y[rows][~np.isnan(y[rows])] for rows in bins)
    return np.array([np.percentile(own if len(own) else np.nan, PERCENTILES) for own in defined])


def _limits(fit: Fitted) -> tuple[float, float]:
    """Return the range in which no response is censored; only there can simulated and observed ones be compared."""
    spec = fit.spec
    sides = np.zeros(fit.nobs) if spec.censoring is None else spec.censoring
    return spec.y.max(where=sides < 0, initial=-np.inf), spec.y.min(where=sides > 0, initial=np.inf)


def finalists(
    fit: Fitted,
    *,
    x: str | None = None,
    color: Any = None,
    log: str | bool | None = None,
    beyond: float = 0.5,
    interval: str | None = "confidence",
    alpha: float = 0.05,
) -> Any:
    """Draw the finalists' population curves together, over the data's range and beyond it."""
    if not isinstance(beyond, Real) or not 0 <= beyond <= 100:
        raise MlsrError(f"beyond= is a share of the data's range, from 0 to 100, such as 0.5; got {beyond!r}.")
    canvas, spec = Canvas(fit, log, interval, alpha), fit.spec
    axis = canvas.axes(x)[0]
    arms, grid = canvas.arms(color, axis), canvas.grid(axis, _widened(axis, beyond, canvas.log_x(axis)))
    along, known = axis.place(grid), axis.place(axis.values)
    # Finalists that differ only in their noise, or in what varies, share a name and a colour.
    names = [word(each.model).text for each in fit.finalists]
    shares = dict.fromkeys(names, 0.0)
    for name, each in zip(names, fit.finalists, strict=True):
        shares[name] += each.weight
    figure, panels = _panels(arms, 0.2 * len(shares))
    for axes, arm in zip(panels, arms, strict=True):
        rows = style.thin(arm.rows)
        held = canvas.typical(rows)
        columns = canvas.sweep(axis, held, grid)
        for end in known.min(), known.max():
            axes.axvline(end, color=style.DATA, ls=":", lw=1, label="range of the data")
        canvas.points(axes, axis, Arm(None, None, rows), rows, *canvas.heights(axis, rows, held))
        for name, each in zip(names, fit.finalists, strict=True):
            place = list(shares).index(name)
            looks = {"color": style.ARMS[place % len(style.ARMS)], "lw": 1 + 2 * each.weight, "zorder": 4 - 0.1 * place}
            label = f"{shares[name]:.0%}  {style.short(name, 70)}"
            style.line(axes, along, canvas.curve(columns, of=each.model), label=label, **looks)
        canvas.band(axes, along, columns, None, style.DATA)
        canvas.scale(axes, axis)
    style.frame(panels, spec.y, 0.25 + beyond)
    return canvas.finish(figure, panels, [], f"Finalists for {fit.model.formula}, with their weights")


def _widened(axis: Variable, beyond: float, logarithmic: bool) -> np.ndarray:
    """Add the ends of a wider range to a column's values. It does not cross zero if they do not."""
    values = axis.values
    if axis.categories or len(np.unique(values)) == 2:
        return values
    if logarithmic:
        ratio = (values.max() / values[values > 0].min()) ** beyond
        return np.r_[values, values.min() / ratio, values.max() * ratio]
    low, high = np.array([values.min(), values.max()]) + beyond * np.ptp(values) * np.array([-1, 1])
    return np.array([max(low, 0) if values.min() >= 0 else low, min(high, 0) if values.max() < 0 else high])


def _panels(arms: list[Arm], legend: float = 0.0) -> tuple[Any, list[Any]]:
    """Make a panel for each arm, with so many more inches for the legend."""
    most, height = 2 if len(arms) == 4 else 3, 3.4 if len(arms) <= 3 else 2.6
    figure, panels = style.grid(len(arms), 3.2, height, most_columns=most, sharex=True, sharey=True)
    figure.set_figheight(figure.get_figheight() + legend)
    for axes, arm in zip(panels, arms, strict=True):
        axes.set_title(arm.label or "", fontsize=9, pad=3)
    return figure, panels
