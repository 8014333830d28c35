"""The default method: the acyclic graph whose equations describe the whole table most briefly."""

from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import chain, takewhile
from operator import attrgetter

import numpy as np

from mlsr.parallel import Runner
from mlsr.search.terms_fit import spread
from mlsr.systems.comparison import DECISIVE_NATS, MARGIN, Verdict, compare, count_edges, inputs_of, lost_edges, uses
from mlsr.systems.explain import Explanation, Observations, Question, explain, sketch
from mlsr.systems.graph import depths, downstream, joined
from mlsr.systems.placement import Agenda, relatedness

Graph = dict[int, Explanation]
Edge = tuple[int, int]

MAX_SWEEPS = 8
# A graph with no more edges that is longer by fewer nats than this is a near miss. It may yet win after another
# reversal, or once laws replace its series: this is about the cost of the terms that a law can save.
CLOSE = 80.0


def shortest_graph(
    data: Observations, states: Sequence[int], shared_inputs: bool, noise: str | None, runner: Runner
) -> "GraphSearch":
    """Search with the noise in the ``process``, in the ``measurement``, or wherever the description is shorter."""
    search = GraphSearch(data, states, runner, denoise=noise == "measurement").run()
    if noise is None and search.suggests_measurement_error():
        rival = GraphSearch(data, states, runner, denoise=True).run()
        search = rival if rival.score < search.score - MARGIN else search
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
        answers = self.runner.map(explain, cleaned, questions)
        return any(
            new.score < self.graph[state].score - DECISIVE_NATS for state, new in zip(self.states, answers, strict=True)
        )

    def separate_inputs(self) -> None:
        """Leave each variable as an input of at most one equation: the one that would lose most without it."""
        self.shared_inputs = False
        while contested := [column for column, count in uses(self.graph).items() if count > 1]:
            readers = [state for state in self.states if contested[0] in self.graph[state].inputs]
            without = {state: self._ask(state, set(self.graph[state].inputs) - {contested[0]}) for state in readers}
            del without[max(readers, key=lambda state: without[state].score - self.graph[state].score)]
            self._adopt(without)
        self._improve()

    @property
    def score(self) -> float:
        """The length of the whole description."""
        return sum(each.score for each in self.graph.values())

    def rivals(self) -> tuple[set[Edge], list[Graph]]:
        """Try the graph with edges turned, or taken from another source.

        Returns
        -------
        The edges that a graph as good does without, and the changes that cannot be judged until their series are
        replaced by laws.
        """
        tried = list(self._turned())
        for source, target in _edges(self.graph):
            if self._has_stand_in(source, target):
                changes = {target: self._ask(target, self._allowed(target, self.graph) - {source})}
                tried.append((changes, compare(changes, self.graph, self.data)))
        doubtful: set[Edge] = set()
        pending = []
        for changes, verdict in tried:
            final = self.denoise or all(own[node].is_final for own in (changes, self.graph) for node in changes)
            if not final and self._is_near(changes, verdict):
                pending.append(changes)
            elif verdict.is_open:
                doubtful |= lost_edges(changes, self.graph)
        return doubtful, pending

    def _has_stand_in(self, source: int, target: int) -> bool:
        """Tell whether another variable could hold what a source does. In a branching tree none can."""
        own = self.graph[target].inputs
        upstream = [self.graph[node].inputs for node in own if node in self.graph]
        counts = uses(self.graph)
        if any(counts[node] > 1 for node in (*own, *chain(*upstream))):
            return True
        return source in self.graph and len(self.graph[source].inputs) == 1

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
            changed += takewhile(bool, (self._turn() for _ in self.states))
            if not any(changed) and not any([self._lower(*edge) for edge in _edges(self.graph)]):
                break

    def _lower(self, source: int, target: int) -> bool:
        """Replace an input by one nearer the stimuli, if the equation is as good: of equal graphs, take the flatter."""
        own = self.graph[target].inputs
        if source not in own or source not in self.graph or not self._has_stand_in(source, target):
            return False
        layers = depths(inputs_of(self.graph))
        lower = {node for node in self._allowed(target, self.graph) if layers.get(node, 0) < layers[source]}
        new = self._ask(target, lower.union(own) - {source})
        if as_good := len(new.inputs) <= len(own) and new.score < self.graph[target].score + MARGIN / 2:
            self._adopt({target: new})
        return as_good

    def _refit(self, state: int) -> bool:
        """Search again among all variables that do not depend on a state."""
        new = self._ask(state, self._allowed(state, self.graph))
        if better := new.score < self.graph[state].score - MARGIN:
            self._adopt({state: new})
        return better

    def _turn(self) -> bool:
        """Turn some edges round, if that shortens the description."""
        found = None if self.denoise else next((each for each, verdict in self._turned() if verdict.is_better), None)
        if found:
            self._adopt(found)
        return bool(found)

    def _turned(self) -> Iterator[tuple[Graph, Verdict]]:
        """Yield the changes that turn one edge, and then those that go on from there to turn the edges beside it.

        Graphs that fit alike are joined by single reversals (Chickering 1995), but there may be factorially many.
        So the walk goes on only from the first of them that turns each edge, and from the first near miss that
        does.
        """
        queue: deque[Graph] = deque([{}])
        tied = {(target, source) for source, target in _edges(self.graph)}
        passed = set(tied)
        while queue:
            earlier = queue.popleft()
            graph = self.graph | earlier
            for edge in _edges(graph):
                if edge in tied or (earlier and earlier.keys().isdisjoint(edge)) or not self._may_turn(graph, *edge):
                    continue
                changes = earlier | self._reversal(graph, *edge)
                verdict = compare(changes, self.graph, self.data)
                yield changes, verdict
                if verdict.is_open or (edge not in passed and self._is_near(changes, verdict)):
                    (tied if verdict.is_open else passed).add(edge)
                    queue.append(changes)

    def _is_near(self, changes: Graph, verdict: Verdict) -> bool:
        as_sparse = count_edges(changes.values()) <= count_edges(self.graph[node] for node in changes)
        return verdict.is_open or (as_sparse and verdict.saving > -CLOSE)

    def _may_turn(self, graph: Graph, source: int, target: int) -> bool:
        if source not in graph or source in self.data.earlier.get(target, ()):
            return False
        # An unexplained state keeps its measurement error, and the fitted values of its readers would give that away.
        return not self.denoise or all(
            source not in downstream(inputs_of(graph), node) for node in graph if not graph[node].inputs
        )

    def _reversal(self, graph: Graph, source: int, target: int) -> Graph:
        """Return the changes that put a source after its target. Either may take over the other's inputs."""
        inputs = inputs_of(graph)
        order = joined(inputs, self.data.earlier)
        # Every path from the source to the target has to be cut, so all the source's readers on them are refitted.
        readers = [node for node in inputs if source in inputs[node] and target in downstream(order, node)]
        readers.sort(key=lambda node: -len(downstream(order, node)))
        nearby = {each for node in (source, *readers) for each in (node, *inputs[node])}
        rest = {node: each for node, each in graph.items() if node != source and node not in readers}
        changes: Graph = {}
        for position, node in enumerate(queue := [*readers, source]):
            allowed = nearby & self._allowed(node, rest | changes)
            for later in queue[position + 1 :]:
                allowed -= downstream(inputs_of(rest), later)
            changes[node] = self._ask(node, allowed)
        return changes


def _edges(graph: Graph) -> list[Edge]:
    return [(source, target) for target in sorted(graph) for source in graph[target].inputs]


def _readiness(explanation: Explanation) -> float:
    """Return the score in units of the variable's spread, in which it compares between variables."""
    y = explanation.scatter.y
    return explanation.score - len(y) * float(np.log(spread(y)))


def _denoised(data: Observations, graph: Graph) -> Observations:
    """Put each explained state's value through the graph in place of its observed one."""
    cleaned = replace(data, signals=data.values.copy())
    for state in depths(inputs_of(graph)):
        if graph[state].inputs:
            fitted = graph[state].predict(cleaned)
            cleaned.signals[state] = np.where(np.isfinite(fitted), fitted, data.values[state])
    return cleaned
