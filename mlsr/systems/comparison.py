"""Comparing graphs of equations by their score, and telling when the data do not decide between them."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from mlsr.search.terms_fit import RESOLUTION
from mlsr.search.terms_library import column_cost, term_cost
from mlsr.systems.explain import Observations
from mlsr.systems.scatter import Scatter

# Nats that a change must save, so that rounding never moves an edge.
MARGIN = 0.1
# A rival is ruled out by odds of 150 to 1, the usual mark of very strong evidence. Odds hold only if one of the two
# models is right, so it must also trail by this many standard errors of the difference (Vuong's test).
DECISIVE_NATS = 5.0
DECISIVE_ERRORS = 2.0


class Described(Protocol):
    """An equation: its inputs, the nats to describe it, its errors, and whether they are too small to count."""

    @property
    def inputs(self) -> tuple[int, ...]: ...
    @property
    def length(self) -> float: ...
    @property
    def scatter(self) -> Scatter: ...
    @property
    def exact(self) -> bool: ...
    def slopes(self, data: Observations) -> np.ndarray: ...


@dataclass(frozen=True)
class Verdict:
    """The nats that some changes would save, and the loss up to which they would count as a tie."""

    saving: float
    doubt: float

    @property
    def is_better(self) -> bool:
        return self.saving > MARGIN

    @property
    def is_open(self) -> bool:
        """Whether the data fail to rule the changes out."""
        return self.saving > -self.doubt


def compare(changes: Mapping[int, Described], graph: Mapping[int, Described], data: Observations) -> Verdict:
    """Weigh some changed equations against those of a graph."""
    old = {node: graph[node] for node in changes}
    inexact = [each for own in (old, changes) for each in own.values() if not each.exact]
    any_shape = all(each.scatter.is_continuous for each in inexact)
    rows = np.zeros(len(old[min(old)].scatter.y))
    # Exact relations hold as well whichever variables they are solved for. What is left to compare is the density
    # of the others, after the change of variable.
    if same := sum(each.exact for each in old.values()) == sum(each.exact for each in changes.values()):
        rows += _log_stretch(old, [node for node in changes if changes[node].exact], data)
    for sign, own in ((1, old), (-1, changes)):
        for each in own.values():
            if not each.exact:
                rows += sign * each.scatter.losses(any_shape)
            elif not same:
                rows += sign * each.scatter.misfit / len(rows)
    saving = rows.sum() + sum(old[node].length - changes[node].length for node in changes)
    doubt = max(DECISIVE_NATS, DECISIVE_ERRORS * rows.std() * len(rows) ** 0.5)
    turned = [(node, to) for node in changes for to in changes[node].inputs if to in old and node in old[to].inputs]
    if any(_may_share_more(graph, *edge) for edge in turned):
        doubt += column_cost(len(data.values)) + term_cost(((0, "plain"),))
    return Verdict(float(saving), float(doubt))


def _may_share_more(graph: Mapping[int, Described], source: int, target: int) -> bool:
    """Tell whether it would be no surprise if two states had one more input in common, whose two paths cancel.

    So it is if they share one already, or if either reads a stimulus, which is there to act on the system. A rival
    that turns their edge then pays for the coincidence, as for any coefficient, but not for naming the input.
    """
    first, second = set(graph[source].inputs), set(graph[target].inputs)
    return bool(first & second or (first | second).difference(graph))


def _log_stretch(graph: Mapping[int, Described], solved: list[int], data: Observations) -> float:
    """Return the mean log determinant of the exact equations' derivatives in the variables ``solved`` for instead."""
    exact = [node for node in graph if graph[node].exact]
    if set(exact) == set(solved):
        return 0.0
    jacobian = np.array([graph[node].slopes(data)[solved].T - np.equal(solved, node) for node in exact])
    signs, logs = np.linalg.slogdet(jacobian.transpose(1, 0, 2))
    usable = (signs != 0) & np.isfinite(logs)
    return float(logs[usable].mean()) if usable.any() else float(np.log(RESOLUTION))


def lost_edges(changes: Mapping[int, Described], graph: Mapping[int, Described]) -> set[tuple[int, int]]:
    """Return the edges of a graph that some changes do without."""
    return {(source, node) for node in changes for source in graph[node].inputs if source not in changes[node].inputs}


def count_edges(equations: Iterable[Described]) -> int:
    """Count inputs."""
    return sum(len(each.inputs) for each in equations)


def inputs_of(graph: Mapping[int, Described]) -> dict[int, tuple[int, ...]]:
    """Reduce a graph to its edges."""
    return {node: each.inputs for node, each in graph.items()}


def uses(graph: Mapping[int, Described]) -> Counter[int]:
    """Count the equations that read each variable."""
    return Counter(column for each in graph.values() for column in each.inputs)
