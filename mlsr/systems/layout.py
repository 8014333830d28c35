"""Where a layered graph's boxes and arrows go."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import pairwise
from statistics import fmean

import numpy as np

Edge = tuple[str, str]
Slot = str | tuple[Edge, int]  # a variable's box, or an edge's passage through a layer

SWEEPS = 4
PASSAGE = 0.07
GAP = 0.07


def route(edge: Edge, layers: Mapping[str, int]) -> list[Slot]:
    """List the slots that an edge joins, from its source to its target."""
    source, target = edge
    return [source, *((edge, layer) for layer in range(layers[source] + 1, layers[target])), target]


def arrange(layers: Mapping[str, int], edges: Sequence[Edge], heights: Mapping[str, float]) -> dict[Slot, float]:
    """Return the centre of each slot, downwards, in the units of the heights.

    Sweeps to and fro put each slot at the mean of its neighbours in the layer before. That draws a tree without
    crossings, and any graph with no edge behind a box.
    """
    stacks: list[list[Slot]] = [[] for _ in range(max(layers.values()) + 1)]
    before: dict[Slot, list[Slot]] = defaultdict(list)
    after: dict[Slot, list[Slot]] = defaultdict(list)
    for name, layer in layers.items():
        stacks[layer].append(name)
    for edge in edges:
        if layers[edge[0]] < layers[edge[1]]:
            for layer, (left, right) in enumerate(pairwise(route(edge, layers)), layers[edge[0]] + 1):
                after[left].append(right)
                before[right].append(left)
                if not isinstance(right, str):
                    stacks[layer].append(right)

    centres: dict[Slot, float] = {}
    for _ in range(SWEEPS):
        for order, neighbours in ((stacks[::-1], after), (stacks, before)):
            for stack in order:
                wanted = {
                    slot: fmean([centres[other] for other in neighbours[slot]] or [centres.get(slot, 0.0)])
                    for slot in stack
                }
                stack.sort(key=wanted.__getitem__)
                sizes = np.array([heights[slot] + GAP if isinstance(slot, str) else PASSAGE for slot in stack])
                centres.update(zip(stack, _spread_out(np.array([wanted[slot] for slot in stack]), sizes), strict=True))
    return centres


def _spread_out(wanted: np.ndarray, sizes: np.ndarray) -> list[float]:
    """Move ordered centres as little as possible, in least squares, so that nothing overlaps."""
    from scipy.optimize import isotonic_regression

    packed = np.cumsum(sizes) - sizes / 2
    return (isotonic_regression(wanted - packed).x + packed).tolist()
