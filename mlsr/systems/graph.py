"""Dependency graphs, given as each equation's inputs."""

from collections.abc import Collection, Hashable, Mapping, Sequence
from typing import TypeVar

Name = TypeVar("Name", bound=Hashable)


def downstream(inputs: Mapping[Name, Collection[Name]], start: Name) -> set[Name]:
    """Return a variable together with all that depend on it, directly or not."""
    reached, frontier = {start}, {start}
    while frontier:
        frontier = {node for node, own in inputs.items() if node not in reached and not frontier.isdisjoint(own)}
        reached |= frontier
    return reached


def precedence(tiers: Sequence[Collection[Name]]) -> dict[Name, set[Name]]:
    """Give each variable of a tier those of all the earlier tiers."""
    return {node: set().union(*tiers[:position]) for position, tier in enumerate(tiers) for node in tier}


def joined(*graphs: Mapping[Name, Collection[Name]]) -> dict[Name, set[Name]]:
    """Lay graphs over each other. A graph respects some tiers if it has no cycle once joined with their precedence."""
    return {node: set().union(*(each.get(node, ()) for each in graphs)) for graph in graphs for node in graph}


def depths(inputs: Mapping[Name, Collection[Name]]) -> dict[Name, int]:
    """Return each equation's layer, lowest first: 0 without inputs, and otherwise one above its highest input.

    Variables that have no equation are in layer 0. A cycle is cut at the equation that waits for the fewest others.
    """
    found: dict[Name, int] = {}
    while len(found) < len(inputs):
        waiting = {node: sum(each in inputs and each not in found for each in own) for node, own in inputs.items()}
        node = min((node for node in inputs if node not in found), key=waiting.__getitem__)
        found[node] = max((found.get(each, 0) + 1 for each in inputs[node]), default=0)
    return dict(sorted(found.items(), key=lambda item: item[1]))


def on_cycles(inputs: Mapping[Name, Collection[Name]]) -> list[Name]:
    """List the variables that depend on themselves."""
    return [node for node, own in inputs.items() if not downstream(inputs, node).isdisjoint(own)]
