"""From a graph of term sums to each state's final equation, fitted on all rows as ``msr`` would fit it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from mlsr import fitting
from mlsr.control import Settings
from mlsr.errors import MlsrError
from mlsr.fit import Fit
from mlsr.formula import ModelSpec
from mlsr.model.random import terms_at
from mlsr.parallel import Runner
from mlsr.search import search
from mlsr.search.terms import tail_weights
from mlsr.search.terms_fit import RESOLUTION, spread
from mlsr.search.terms_library import column_cost, sum_tree
from mlsr.structures import prior
from mlsr.structures.tree import columns
from mlsr.systems.comparison import compare, inputs_of, lost_edges, uses
from mlsr.systems.explain import Explanation, Observations
from mlsr.systems.graph import joined, on_cycles
from mlsr.systems.scatter import Scatter
from mlsr.systems.variables import System

Graph = Mapping[int, Explanation]


@dataclass(frozen=True)
class Node:
    """A state's final equation, with the sum that led to it. An unexplained state has no fit."""

    fit: Fit | None
    inputs: tuple[int, ...]
    length: float
    scatter: Scatter
    exact: bool
    explanation: Explanation

    @property
    def score(self) -> float:
        """The whole description length."""
        return self.scatter.misfit + self.length

    def slopes(self, data: Observations) -> np.ndarray:
        """Return the sum's derivatives, which follow those of any law that replaced it."""
        return self.explanation.slopes(data)


def settle(
    system: System,
    data: Observations,
    graph: Graph,
    rivals: Sequence[Graph],
    settings: Settings,
    shared_inputs: bool,
    runner: Runner,
) -> tuple[dict[int, Node], set[tuple[int, int]]]:
    """Fit every equation, and adopt the rival changes that then prove shorter.

    Returns
    -------
    The nodes, and the edges that a rival does about as well without.
    """
    tasks = {(state, each.terms): (state, each) for own in (graph, *rivals) for state, each in own.items()}
    fitted: list[Node] = []
    for start in range(0, len(tasks), step := 4 * runner.workers):
        runner.advance(0.7 + 0.3 * start / len(tasks), "fitting the equations")
        fitted += runner.map(_final_node, (system, settings), list(tasks.values())[start : start + step])
    found = dict(zip(tasks, fitted, strict=True))
    nodes, *options = [{state: found[state, each.terms] for state, each in own.items()} for own in (graph, *rivals)]

    def is_valid(changes: dict[int, Node]) -> bool:
        changed = nodes | changes
        circular = on_cycles(joined(inputs_of(changed), system.earlier))
        return not circular and (shared_inputs or max(uses(changed).values(), default=0) < 2)

    for changes in sorted(options, key=lambda changes: -compare(changes, nodes, data).saving):
        if compare(changes, nodes, data).is_better and is_valid(changes):
            options.append({state: nodes[state] for state in changes})
            nodes.update(changes)
    close = [changes for changes in options if compare(changes, nodes, data).is_open and is_valid(changes)]
    return nodes, set().union(*(lost_edges(changes, nodes) for changes in close), _recodings(nodes, data))


def _recodings(nodes: Mapping[int, Node], data: Observations) -> set[tuple[int, int]]:
    """Find the edges among states that put the rows in one order, or its reverse, and so are functions of each other.

    Any of them could be the first, whether or not a short equation says so. Only errors that add to one of them
    would tell, so the first must be unexplained, or have no errors.
    """
    found = set()
    for first, node in nodes.items():
        if node.exact or not node.inputs:
            steps = np.diff(data.values[:, np.argsort(data.values[first])])
            signs = np.sign(steps) * np.sign(steps.sum(axis=1, keepdims=True))
            twins = {state for state in nodes if np.array_equal(signs[state], signs[first])}
            if twins.isdisjoint(node.inputs):
                found |= {(source, state) for state in twins for source in twins.intersection(nodes[state].inputs)}
    return {(source, state) for source, state in found if source not in data.earlier.get(state, ())}


def _final_node(shared: tuple[System, Settings], task: tuple[int, Explanation]) -> Node:
    (system, settings), (state, explanation) = shared, task
    # An unexplained state is scored by its mean, and the formula's predictor goes unused.
    inputs = explanation.inputs or (int(state == 0),)
    spec = system.spec(state, inputs)
    best = _fitted_sum(system, spec, inputs, explanation, settings)
    if explanation.is_final:
        return best
    room = replace(settings, max_parameters=max(settings.most_parameters, len(inputs) + 2))
    try:
        ranking = search(spec, room, Runner(1))
    except MlsrError:  # No law passed the search's guards, as can happen near a ratio's pole. The sum stands.
        return best
    law = _node(system, Fit.from_ranking(spec, ranking, room, reserved=system.table.columns), inputs, explanation)
    return law if law.score < best.score else best


def _fitted_sum(
    system: System, spec: ModelSpec, inputs: tuple[int, ...], explanation: Explanation, settings: Settings
) -> Node:
    """Fit a sum; then drop its intercept, and make its coefficients common to the groups, where that is shorter."""
    terms = [tuple((inputs.index(column), shape) for column, shape in term) for term in ((), *explanation.terms)]

    def fitted(first: int, common: set[int]) -> Node:
        varying = [k - first for k in range(first, len(terms)) if k not in common]
        random = [term for level in range(len(spec.levels)) for term in terms_at(level, varying, False)]
        estimate = fitting.fit_structure(spec, sum_tree(terms[first:]), random)[0]
        return _node(
            system, Fit.from_estimate(spec, estimate, "msr", settings, system.table.columns), inputs, explanation
        )

    first, common, best = 0, set[int](), fitted(0, set())
    if explanation.terms and (smaller := fitted(1, common)).score < best.score:
        first, best = 1, smaller
    for k in range(first, len(terms) if spec.levels else 0):
        if (simpler := fitted(first, common | {k})).score < best.score:
            common, best = common | {k}, simpler
    return best


def _node(system: System, fit: Fit, offered: tuple[int, ...], explanation: Explanation) -> Node:
    spec, estimate = fit.spec, fit.estimate
    n, floor = len(spec.y), RESOLUTION * spread(spec.y)
    inputs = tuple(offered[column] for column in sorted(columns(estimate.tree)))
    variance = np.average(fit.resid.to_numpy() ** 2, weights=tail_weights(spec.y))
    exact, p = variance < floor**2, len(estimate.fixed)
    deviance = prior.length(estimate.tree, max(len(inputs), 1), np.flatnonzero(spec.x.min(axis=1) >= 0).tolist())
    deviance += p * prior.occam(n * spread(spec.y) ** 2 / max(variance, floor**2))
    if spec.levels:
        deviance += (estimate.n_estimated - p - 1) * prior.occam(spec.levels[-1].codes.max() + 1)
    length = deviance / 2 + column_cost(len(system.names)) * len(inputs)
    # Rounding decides the likelihood of an exact equation, so all of them get that of errors at the resolution.
    misfit = 0.5 * n * np.log(2 * np.pi * floor**2) if exact else -estimate.llf
    scatter = Scatter(spec.y, fit.resid.to_numpy() * np.sqrt(spec.weights), float(misfit))
    return Node(fit if inputs else None, inputs, float(length), scatter, bool(exact), explanation)
