"""Comparing graphs of equations by the length of their description."""

from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Protocol

# Nats that a change must save, so that rounding never moves an edge.
MARGIN = 0.1
EDGE_NATS = 10.0


class Described(Protocol):
    """An equation with its inputs, the nats to describe it alone and with its errors, and whether it has none."""

    @property
    def inputs(self) -> tuple[int, ...]: ...
    @property
    def length(self) -> float: ...
    @property
    def score(self) -> float: ...
    @property
    def exact(self) -> bool: ...


def saving(changes: Mapping[int, Described], graph: Mapping[int, Described]) -> float:
    """Return the nats that some changed equations would take off a graph's description."""
    new, old = list(changes.values()), [graph[node] for node in changes]
    if 0 < sum(each.exact for each in new) == sum(each.exact for each in old):
        # An exact relation holds as well either way round, and the misfits differ only by which variable's scale
        # the resolution is measured on. So the equations alone decide, and first by their inputs.
        fewer = count_edges(old) - count_edges(new)
        return EDGE_NATS * fewer or sum(each.length for each in old) - sum(each.length for each in new)
    return total_score(old) - total_score(new)


def total_score(equations: Iterable[Described]) -> float:
    """Add up descriptions."""
    return sum(each.score for each in equations)


def count_edges(equations: Iterable[Described]) -> int:
    """Count inputs."""
    return sum(len(each.inputs) for each in equations)


def inputs_of(graph: Mapping[int, Described]) -> dict[int, tuple[int, ...]]:
    """Reduce a graph to its edges."""
    return {node: each.inputs for node, each in graph.items()}


def uses(graph: Mapping[int, Described]) -> Counter[int]:
    """Count the equations that read each variable."""
    return Counter(column for each in graph.values() for column in each.inputs)
