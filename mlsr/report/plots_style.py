"""What all plots share: colours, grids of panels, and thinning."""

import copy
import math
import textwrap
from typing import Any

import numpy as np

# From Okabe and Ito's palette, which survives colour blindness.
FIT, RIVAL, POPULATION, DATA, FAINT = "#0072B2", "#D55E00", "#222222", "#555555", "#BBBBBB"
BOUND = "#009E73"
ARMS = ("#0072B2", "#E69F00", "#009E73", "#CC79A7", "#56B4E9", "#D55E00", "#882255", "#999933")
MAX_POINTS = 4000
MAX_LABELLED_GROUPS = 40
CHARACTERS_PER_INCH = 12


def grid(
    n_panels: int, width: float, height: float, *, most_columns: int = 4, least_width: float = 6.4, **sharing: Any
) -> tuple[Any, list[Any]]:
    """Make a figure and its panels, of the given inches each, in rows that are as full as possible."""
    from matplotlib import pyplot

    n_rows = math.ceil(n_panels / most_columns)
    n_columns = math.ceil(n_panels / n_rows)
    size = max(least_width, n_columns * width + 0.6), n_rows * height + 1.0
    figure, cells = pyplot.subplots(n_rows, n_columns, figsize=size, layout="constrained", squeeze=False, **sharing)
    panels = list(cells.flat)
    for position in range(n_panels, len(panels)):
        panels[position].remove()
        panels[position - n_columns].tick_params(labelbottom=True)
    for axes in panels[:n_panels]:
        axes.spines[["top", "right"]].set_visible(False)
        axes.tick_params(labelsize=8)
        axes.locator_params(nbins=4 if width < 2 else 5)
        axes.ticklabel_format(scilimits=(-4, 6), useOffset=False)
    return figure, panels[:n_panels]


def finish(figure: Any, title: str, note: str = "") -> Any:
    """Add the title, and keep the user's names from being read as mathematics."""
    from matplotlib.text import Text

    width = int(CHARACTERS_PER_INCH * figure.get_figwidth())
    lines = [*textwrap.wrap(title, width, max_lines=3), *textwrap.wrap(note, width)]
    figure.suptitle("\n".join(lines), fontsize=10)
    for text in figure.findobj(Text):
        if "$" in text.get_text():
            text.set_parse_math(False)
    return figure


def line(axes: Any, x: np.ndarray, y: np.ndarray, **looks: Any) -> None:
    """Draw a curve, with gaps where it is undefined."""
    axes.plot(x, np.where(np.isfinite(y), y, np.nan), **looks)


def logarithmic(axes: Any, which: str, values: np.ndarray) -> None:
    """Make the ``x`` or ``y`` axis logarithmic, with plain numbers. Zeros on the first get a linear stretch."""
    from matplotlib import ticker

    least, axis = values[values > 0].min(), getattr(axes, f"{which}axis")
    decades = np.log10(values[np.isfinite(values)].max() / least)
    steps = (
        (1, 2, 3, 4, 5, 6, 8) if decades < 0.7 else (1, 2, 5) if decades < 1.7 else (1, 3) if decades < 2.5 else (1,)
    )
    if which == "x" and values.min() == 0:
        axes.set_xscale("symlog", linthresh=10 ** np.floor(np.log10(least)), linscale=0.5)
    else:
        getattr(axes, f"set_{which}scale")("log", nonpositive="mask")
        axis.set_major_locator(ticker.LogLocator(subs=steps, numticks=6) if decades > 0.3 else ticker.MaxNLocator(4))
    axis.set_major_formatter(ticker.StrMethodFormatter("{x:g}"))
    axis.set_minor_formatter(ticker.NullFormatter())


def frame(panels: list[Any], heights: np.ndarray, room: float = 0.25) -> None:
    """Show all the data, and of the curves and bands only what is near: a pole must not flatten the rest."""
    logged = panels[0].get_yscale() == "log"
    to, back = (np.log, np.exp) if logged else (np.asarray, np.asarray)
    with np.errstate(all="ignore"):
        heights = to(heights)
        drawn = to([(each.dataLim.minposy if logged else each.dataLim.y0, each.dataLim.y1) for each in panels])
    heights = heights[np.isfinite(heights)]
    if len(heights) and (span := np.ptp(heights)) > 0:
        low, high = max(drawn.min(), heights.min() - room * span), min(drawn.max(), heights.max() + room * span)
        panels[0].set_ylim(back([low - 0.05 * span, high + 0.05 * span]))


def short(label: Any, most: int = 24) -> str:
    """Write a group's label, cutting the middle out of a long one."""
    text = " / ".join(map(str, label)) if isinstance(label, tuple) else str(label)
    return text if len(text) <= most else f"{text[: most // 2]}…{text[-(most // 2 - 1) :]}"


def evenly(count: int, most: int) -> np.ndarray:
    """Pick at most ``most`` of ``count`` positions, the first and the last among them."""
    return np.unique(np.linspace(0, count - 1, min(count, most)).round().astype(np.int64))


def thin(rows: np.ndarray, most: int = MAX_POINTS) -> np.ndarray:
    """Sample rows, where drawing them all would be slow and show no more."""
    return rows if len(rows) <= most else np.random.default_rng(0).choice(rows, most, replace=False)


def scatter(
    axes: Any,
    x: np.ndarray,
    y: np.ndarray,
    label: str | None = None,
    censoring: np.ndarray | None = None,
    colour: str | None = None,
) -> None:
    """Draw points that get smaller and paler as they get more. A bound points to where its true value lies."""
    rows = thin(np.arange(len(x)))
    crowding = np.sqrt(max(len(rows), 40) / 40)
    size, alpha = max(4.0, 14 / np.sqrt(crowding)), max(0.2, 0.75 / np.sqrt(crowding))
    looks = {"alpha": alpha, "rasterized": len(rows) > 1000}
    sides = np.zeros(len(rows)) if censoring is None else censoring[rows]
    axes.scatter(x[rows[sides == 0]], y[rows[sides == 0]], size, colour or DATA, linewidths=0, label=label, **looks)
    for side, marker, name in (-1, "v", "censored: below"), (1, "^", "censored: above"):
        if len(own := rows[sides == side]):
            axes.scatter(x[own], y[own], 2 * size, colour or BOUND, marker=marker, linewidths=0, label=name, **looks)


def legend(figure: Any, *panels: Any, colours: dict[str, str] | None = None) -> None:
    """Put the panels' common legend above the bottom edge. Beside a key to ``colours``, its other entries are grey."""
    from matplotlib.patches import Patch

    entries = {name: handle for axes in panels for handle, name in zip(*axes.get_legend_handles_labels(), strict=True)}
    if colours:
        entries = {name: copy.copy(handle) for name, handle in entries.items()}
        for handle in entries.values():
            handle.set_color(DATA)
        entries = {name: Patch(color=colour) for name, colour in colours.items()} | entries
    if entries:
        fitting = int(CHARACTERS_PER_INCH * 1.3 * figure.get_figwidth() // (max(map(len, entries)) + 7))
        columns = math.ceil(len(entries) / math.ceil(len(entries) / max(fitting, 1)))
        figure.legend(entries.values(), entries, loc="outside lower center", ncols=columns, frameon=False, fontsize=8)
