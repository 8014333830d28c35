"""The default method: the acyclic graph whose equations describe the whole table most briefly."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import chain
from operator import attrgetter

import numpy as np

from mlsr.parallel import Runner
from mlsr.search.terms_fit import RESOLUTION
from mlsr.systems.comparison import MARGIN, count_edges, inputs_of, saving, total_score, uses
from mlsr.systems.explain import Explanation, Observations, Question, explain, sketch
from mlsr.systems.graph import depths, downstream, joined
from mlsr.systems.placement import Agenda, relatedness

Graph = dict[int, Explanation]

MAX_SWEEPS = 8
MAX_CHAIN = 3
# A graph that is longer by fewer nats than this may yet win, once its series are replaced by laws.
CLOSE = 80.0
# Nats that fitted inputs must save in some equation before a second search on them is worth its time.
HINT = 5.0
# Nats a row beyond which a difference in fit is more than two approximations of one relation would show.
DECISIVE = 0.5
# In the first ordering, this many nats of length weigh as much as a factor e in error: a variable then comes
# before one that adds to it, though both are fitted about equally well.
LENGTH_PER_ERROR = 50.0


def shortest_graph(
    data: Observations, states: Sequence[int], shared_inputs: bool, noise: str | None, runner: Runner
) -> "GraphSearch":
    """Search with the noise in the ``process``, in the ``measurement``, or wherever the description is shorter."""
    search = GraphSearch(data, states, runner, denoise=noise == "measurement").run()
    if noise is None and search.suggests_measurement_error():
        rival = GraphSearch(data, states, runner, denoise=True).run()
        search = rival if total_score(rival.graph.values()) < total_score(search.graph.values()) - MARGIN else search
    if not shared_inputs:
        search.separate_inputs()
    return search


class GraphSearch:
    """A greedy ordering, and then local changes for as long as they shorten the description.

    With ``denoise``, equations read their inputs' fitted values in place of the observed ones.
    """

    def __init__(self, data: Observations, states: Sequence[int], runner: Runner, denoise: bool) -> None:
        self.data, self.states, self.runner, self.denoise = data, list(states), runner, denoise
        self.graph: Graph = {}
        self.shared_inputs = True
        self._answers: dict[Question, Explanation] = {}

    def run(self) -> "GraphSearch":
        """Find the graph."""
        stimuli = set(range(len(self.data.values))).difference(self.states)
        related = relatedness(self.data.values, self.data.group)
        earlier, waiting = self.data.earlier, list(self.states)
        agenda = Agenda(sketch, _readiness, attrgetter("inputs"), related, earlier, stimuli, waiting, self.runner)
        while agenda.waiting:
            state, _ = agenda.next(self.data)
            self._adopt({state: self._ask(state, agenda.available & self._allowed(state, self.graph))})
            agenda.offer(state)
        self._improve()
        return self

    def suggests_measurement_error(self) -> bool:
        """Tell whether some equation is shorter or closer with the other states' fitted values as its inputs."""
        if all(each.exact or not each.inputs for each in self.graph.values()):
            return False
        cleaned = _denoised(self.data, self.graph)
        questions = [(state, tuple(sorted(self._allowed(state, self.graph)))) for state in self.states]
        answers = self.runner.map(sketch, cleaned, questions)
        return any(new.score < self.graph[state].score - HINT for state, new in zip(self.states, answers, strict=True))

    def separate_inputs(self) -> None:
        """Leave each variable as an input of at most one equation: the one that would lose most without it."""
        self.shared_inputs = False
        while contested := [column for column, count in uses(self.graph).items() if count > 1]:
            readers = [state for state in self.states if contested[0] in self.graph[state].inputs]
            without = {state: self._ask(state, set(self.graph[state].inputs) - {contested[0]}) for state in readers}
            del without[max(readers, key=lambda state: without[state].score - self.graph[state].score)]
            self._adopt(without)
        self._improve()

    def rivals(self) -> list[Graph]:
        """List the changes, with an edge turned or taken from another source, that describe the table about as well."""
        found: list[Graph] = []
        for source, target in self._edges():
            if source in self.graph and not self.denoise:
                found += self._reversals({}, source, target, 1)
            if self._has_stand_in(source, target):
                found.append({target: self._ask(target, self._allowed(target, self.graph) - {source})})
        return [
            changes
            for changes in found
            if count_edges(changes.values()) <= count_edges(self.graph[node] for node in changes)
            and self._saving(changes) > -CLOSE
        ]

    def _has_stand_in(self, source: int, target: int) -> bool:
        """Tell whether another variable could hold what a source does. In a branching tree none can."""
        own = self.graph[target].inputs
        upstream = [self.graph[node].inputs for node in own if node in self.graph]
        counts = uses(self.graph)
        if any(counts[node] > 1 for node in (*own, *chain(*upstream))):
            return True
        return source in self.graph and len(self.graph[source].inputs) == 1

    def _edges(self) -> list[tuple[int, int]]:
        return [(source, target) for target in self.states for source in self.graph[target].inputs]

    def _ask(self, state: int, allowed: Iterable[int]) -> Explanation:
        question = state, tuple(sorted(allowed))
        if question not in self._answers:
            self._answers[question] = explain(self.data, question)
        return self._answers[question]

    def _adopt(self, changes: Graph) -> None:
        self.graph.update(changes)
        if self.denoise:
            self.data = _denoised(self.data, self.graph)
            self._answers.clear()

    def _allowed(self, state: int, graph: Graph) -> set[int]:
        """Return the variables that a state may read, given the other equations."""
        others = {node: each for node, each in graph.items() if node != state}
        barred = downstream(joined(inputs_of(others), self.data.earlier), state)
        return set(range(len(self.data.values))).difference(barred, () if self.shared_inputs else uses(others))

    def _improve(self) -> None:
        for sweep in range(MAX_SWEEPS):
            self.runner.advance(0.5 + 0.2 * sweep / MAX_SWEEPS, "revising the graph")
            # Long equations go first: they are the ones that spell out what another variable already holds.
            changed = [self._refit(state) for state in sorted(self.states, key=lambda s: -self.graph[s].length)]
            changed += [self._reverse(source, target) for source, target in self._edges() if source in self.graph]
            if not any(changed) and not any([self._lower(*edge) for edge in self._edges()]):
                break

    def _lower(self, source: int, target: int) -> bool:
        """Replace an input by one nearer the stimuli, if the equation is as good: of equal graphs, take the flatter."""
        own = self.graph[target].inputs
        if source not in own or source not in self.graph or not self._has_stand_in(source, target):
            return False
        layers = depths(inputs_of(self.graph))
        lower = {node for node in self._allowed(target, self.graph) if layers.get(node, 0) < layers[source]}
        new = self._ask(target, lower.union(own) - {source})
        if as_good := len(new.inputs) <= len(own) and new.score < self.graph[target].score + MARGIN / 10:
            self._adopt({target: new})
        return as_good

    def _refit(self, state: int) -> bool:
        """Search again among all variables that do not depend on a state."""
        new = self._ask(state, self._allowed(state, self.graph))
        if better := new.score < self.graph[state].score - MARGIN:
            self._adopt({state: new})
        return better

    def _reverse(self, source: int, target: int) -> bool:
        """Turn an edge round if that shortens the description."""
        if self.denoise or source not in self.graph[target].inputs:
            return False
        for changes in self._reversals({}, source, target, MAX_CHAIN):
            if self._saving(changes) > MARGIN:
                self._adopt(changes)
                return True
        return False

    def _saving(self, changes: Graph) -> float:
        """Return the nats that some changes save.

        Where exact equations are turned round, ``saving`` looks at lengths only. The others must still fit about as
        well, once the change of variable is allowed for: a ratio that no sum can fit is not thereby an input.
        """
        old = {node: self.graph[node] for node in changes}
        if not 0 < sum(each.exact for each in old.values()) == sum(each.exact for each in changes.values()):
            return saving(changes, old)
        gain = sum(each.misfit for each in old.values() if not each.exact)
        gain -= sum(each.misfit for each in changes.values() if not each.exact)
        solved = {node for node in changes if changes[node].exact and not old[node].exact}
        for node in changes:
            if old[node].exact and not changes[node].exact and (own := solved.intersection(old[node].inputs)):
                gain += old[node].log_stretch(self.data, node, min(own))
        return gain if abs(gain) > DECISIVE * len(self.data.group) else saving(changes, old)

    def _reversals(self, earlier: Graph, source: int, target: int, steps: int) -> Iterator[Graph]:
        """Yield the changes that put a source after its target, and then those that go on down the chain."""
        graph = self.graph | earlier
        inputs = inputs_of(graph)
        # Every path from the source to the target has to be cut, so all the source's readers on them are refitted.
        readers = [node for node in depths(inputs) if source in inputs[node] and target in downstream(inputs, node)]
        nearby = {each for node in (source, *readers) for each in (node, *inputs[node])}
        rest = {node: each for node, each in graph.items() if node != source and node not in readers}
        changes: Graph = {}
        for position, node in enumerate(queue := [*readers, source]):
            allowed = nearby & self._allowed(node, rest | changes)
            for later in queue[position + 1 :]:
                allowed -= downstream(inputs_of(rest), later)
            changes[node] = self._ask(node, allowed)
        changes = earlier | changes
        yield changes
        if steps > 1 and count_edges(changes.values()) <= count_edges(self.graph[node] for node in changes):
            for reader, own in inputs.items():
                if target in own and reader not in changes:
                    yield from self._reversals(changes, target, reader, steps - 1)


def _readiness(explanation: Explanation) -> float:
    return float(np.log(explanation.error + RESOLUTION)) + explanation.length / LENGTH_PER_ERROR


def _denoised(data: Observations, graph: Graph) -> Observations:
    """Put each explained state's value through the graph in place of its observed one."""
    cleaned = replace(data, signals=data.values.copy())
    for state in depths(inputs_of(graph)):
        if graph[state].inputs:
            fitted = graph[state].predict(cleaned)
            cleaned.signals[state] = np.where(np.isfinite(fitted), fitted, data.values[state])
    return cleaned
