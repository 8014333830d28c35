"""What all plots share: colours, grids of panels, and thinning."""

import math
import textwrap
from typing import Any

import numpy as np

# From Okabe and Ito's palette, which survives colour blindness.
FIT, RIVAL, POPULATION, DATA, FAINT = "#0072B2", "#D55E00", "#222222", "#555555", "#BBBBBB"
BOUND = "#009E73"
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
    axes: Any, x: np.ndarray, y: np.ndarray, label: str | None = None, censoring: np.ndarray | None = None
) -> None:
    """Draw points that get smaller and paler as they get more. A bound points to where its true value lies."""
    rows = thin(np.arange(len(x)))
    crowding = np.sqrt(max(len(rows), 40) / 40)
    size, alpha = max(4.0, 14 / np.sqrt(crowding)), max(0.2, 0.75 / np.sqrt(crowding))
    looks = {"alpha": alpha, "rasterized": len(rows) > 1000}
    sides = np.zeros(len(rows)) if censoring is None else censoring[rows]
    axes.scatter(x[rows[sides == 0]], y[rows[sides == 0]], size, DATA, linewidths=0, label=label, **looks)
    for side, marker, name in (-1, "v", "censored: below"), (1, "^", "censored: above"):
        if len(own := rows[sides == side]):
            axes.scatter(x[own], y[own], 2 * size, BOUND, marker=marker, linewidths=0, label=name, **looks)


def legend(figure: Any, *panels: Any) -> None:
    """Put the panels' common legend above the bottom edge of the figure."""
    entries = {name: handle for axes in panels for handle, name in zip(*axes.get_legend_handles_labels(), strict=True)}
    if entries:
        columns = len(entries) if len(entries) <= 5 else 4
        figure.legend(entries.values(), entries, loc="outside lower center", ncols=columns, frameon=False, fontsize=8)
