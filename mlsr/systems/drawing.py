"""A hierarchy as a matplotlib figure, and as DOT."""

import textwrap
from typing import Any

import numpy as np

from mlsr.control import check_flag
from mlsr.report import plots_style as style
from mlsr.report.render import one_line
from mlsr.systems.fitted import FittedSystem, with_numbers
from mlsr.systems.layout import arrange, route

# The figure is laid out in inches, around monospaced text of this many points.
POINTS = 8
CHARACTER, LINE, PADDING, GUTTER, BORDER = 0.64 * POINTS / 72, 1.3 * POINTS / 72, 0.05, 0.5, 0.15
LINE_LENGTH = 36
COLOURS = {"stimulus": ("#F0F0F0", style.DATA), "state": ("#E3F0F8", style.FIT), "unexplained": ("white", style.RIVAL)}


def _labels(system: FittedSystem, equations: bool) -> dict[str, list[str]]:
    """Return the lines in each variable's box: its name, and then its equation."""
    labels = {}
    for name in system.layers:
        below = "(unexplained)" if name in system.means else ""
        if equations and name in system.fits:
            below = one_line(f"= {with_numbers(system.fits[name], 3)}")
        wrapped = textwrap.wrap(below, LINE_LENGTH, subsequent_indent="  ", break_on_hyphens=False)
        labels[name] = [style.short(one_line(name), LINE_LENGTH), *wrapped]
    return labels


def plot(system: FittedSystem, equations: bool) -> Any:
    """Draw the layers from left to right. An ambiguous edge is dashed, and one that closes a cycle is orange."""
    from matplotlib import pyplot
    from matplotlib.patches import FancyArrowPatch, FancyBboxPatch
    from matplotlib.path import Path

    layers, labels = system.layers, _labels(system, check_flag("equations", equations))
    edges = [(source, target) for target, own in system.inputs.items() for source in own]
    heights = {name: LINE * len(lines) + 1.2 * PADDING for name, lines in labels.items()}
    widths = np.zeros(max(layers.values()) + 1)
    for name, lines in labels.items():
        widths[layers[name]] = max(widths[layers[name]], CHARACTER * max(map(len, lines)) + 2 * PADDING)
    lefts = np.cumsum(widths + GUTTER) - widths - GUTTER
    centres = arrange(layers, edges, heights)
    ends = [centres[name] + side * heights[name] / 2 for name in layers for side in (-1, 1)] + list(centres.values())
    top, bottom, right = min(ends) - BORDER, max(ends) + BORDER, lefts[-1] + widths[-1] + BORDER

    figure = pyplot.figure(figsize=(right + BORDER, bottom - top))
    axes = figure.add_axes((0, 0, 1, 1), xlim=(-BORDER, right), ylim=(bottom, top))
    axes.set_axis_off()
    for name, lines in labels.items():
        fill, outline = COLOURS[system.role(name)]
        left, upper = lefts[layers[name]], centres[name] - heights[name] / 2
        shape = widths[layers[name]], heights[name]
        axes.add_patch(
            FancyBboxPatch(
                (left, upper), *shape, boxstyle="round,pad=0,rounding_size=0.04", fc=fill, ec=outline, lw=0.8, zorder=2
            )
        )
        for row, line in enumerate(lines):
            font: dict[str, Any] = {"family": "monospace", "size": POINTS, "weight": "normal" if row else "bold"}
            axes.text(left + PADDING, upper + 0.6 * PADDING + (row + 0.75) * LINE, line, parse_math=False, **font)
    for edge in edges:
        if layers[edge[0]] < layers[edge[1]]:
            slots = route(edge, layers)
            points = [(lefts[layers[edge[0]]] + widths[layers[edge[0]]], centres[edge[0]])]
            for layer, slot in enumerate(slots[1:], layers[edge[0]] + 1):
                (x, start), end = points[-1], centres[slot]
                points += [(x + GUTTER / 2, start), (lefts[layer] - GUTTER / 2, end), (lefts[layer], end)]
                points += [(lefts[layer] + widths[layer], end)] * 3 * (slot != edge[1])
            colour = style.DATA
        else:
            tops = [
                (lefts[layers[name]] + widths[layers[name]] / 2, centres[name] - heights[name] / 2) for name in edge
            ]
            points, colour = [tops[0], *((x, y - BORDER) for x, y in tops), tops[1]], style.RIVAL
        path = Path(points, [Path.MOVETO] + [Path.CURVE4] * (len(points) - 1))
        dashes = "--" if edge in system.ambiguous else "-"
        axes.add_patch(
            FancyArrowPatch(path=path, arrowstyle="-|>", mutation_scale=8, color=colour, lw=0.8, ls=dashes, zorder=1)
        )
    return figure


def to_dot(system: FittedSystem) -> str:
    """Write a digraph whose nodes are named as the variables."""
    equations = system.equations
    lines = ["digraph hierarchy {", "  rankdir=LR;", '  node [shape=box, style="rounded,filled"];']
    for name in system.layers:
        fill, outline = COLOURS[system.role(name)]
        below = [f"= {equations[name]}"] if name in equations else ["(unexplained)"] * (name in system.means)
        # In a label, Graphviz would read an ampersand as the start of an entity.
        label = r"\n".join(_escape(one_line(line)).replace("&", "&amp;") for line in (name, *below))
        lines.append(f'  "{_escape(name)}" [label="{label}", fillcolor="{fill}", color="{outline}"];')
    for source, target, ambiguous in system.edges.itertuples(index=False):
        lines.append(f'  "{_escape(source)}" -> "{_escape(target)}"{" [style=dashed]" * ambiguous};')
    return "\n".join([*lines, "}", ""])


def _escape(text: str) -> str:
    return text.replace("\\", "\\\\").replace('"', '\\"')
