"""The three methods of Icke and Bongard (2013), which judge equations by their error on validation rows."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from mlsr.blas import one_blas_thread
from mlsr.parallel import Runner
from mlsr.search.terms import tail_weights
from mlsr.search.terms_fit import RESOLUTION, spread
from mlsr.search.terms_growth import Growth
from mlsr.structures.tree import size
from mlsr.systems.explain import MAX_TERMS, Explanation, Observations, Question
from mlsr.systems.graph import downstream
from mlsr.systems.placement import Agenda, relatedness

# h2 reads a Pareto front at each of these limits on an equation's nodes.
BUDGETS = range(1, 61)


@dataclass(frozen=True)
class Model:
    """An equation, with its error on the validation rows and its count of nodes."""

    explanation: Explanation
    error: float
    complexity: int


Front = list[Model]  # from the simplest to the most accurate
Split = tuple[Observations, Observations]


def split_rows(data: Observations, seed: int) -> Split:
    """Hold out a third of each group's rows for validation."""
    draws = pd.Series(np.random.default_rng(seed).random(len(data.group)))
    held = draws.groupby(data.group).rank(method="first").to_numpy() % 3 == 2
    return data.take(~held), data.take(held)


@one_blas_thread()
def pareto_front(split: Split, question: Question) -> Front:
    """Search on the training rows, and keep the equations that no simpler one beats on the validation rows."""
    training, validation = split
    regression = training.regression(*question)
    y = validation.values[question[0]]
    weights = validation.weights * tail_weights(y)
    solutions = Growth(regression, MAX_TERMS).run()
    explanations = [Explanation.of(training, question[0], regression, solution) for solution in solutions]
    front: Front = []
    for explanation in sorted(explanations, key=lambda each: size(each.tree)):
        with np.errstate(all="ignore"):
            error = np.sqrt(np.average(((y - explanation.predict(validation)) / spread(y)) ** 2, weights=weights))
        if not front or (error < front[-1].error and front[-1].error > RESOLUTION):
            front.append(Model(explanation, max(float(error), RESOLUTION), size(explanation.tree)))
    return front


def naive(data: Observations, states: Sequence[int], seed: int, runner: Runner) -> dict[int, Explanation]:
    """Explain each state by all other variables but those of later tiers. The graph may have cycles."""
    everything = set(range(len(data.values)))
    questions = [(state, tuple(sorted(everything - downstream(data.earlier, state)))) for state in states]
    fronts = runner.map(pareto_front, split_rows(data, seed), questions)
    return {state: front[-1].explanation for state, front in zip(states, fronts, strict=True)}


def hierarchical(
    data: Observations, states: Sequence[int], method: str, shared_inputs: bool, seed: int, runner: Runner
) -> dict[int, Explanation]:
    """Explain one state at a time by the variables placed so far, choosing it by the rule ``h1`` or ``h2``."""
    split = split_rows(data, seed)
    stimuli = set(range(len(data.values))).difference(states)
    merit = _best_model if method == "h1" else _trade_off
    related = relatedness(data.values, data.group)
    agenda = Agenda(pareto_front, merit, _inputs, related, data.earlier, stimuli, list(states), runner)
    graph = {}
    while agenda.waiting:
        state, front = agenda.next(split)
        if method == "h2":
            front = pareto_front(split, (state, _frequent_inputs(front)))
        graph[state] = front[-1].explanation
        agenda.offer(state, () if shared_inputs else graph[state].inputs)
    return graph


def _inputs(front: Front) -> list[int]:
    return [column for model in front for column in model.explanation.inputs]


def _best_model(front: Front) -> tuple[float, int]:
    return front[-1].error, front[-1].complexity


def _by_budget(front: Front) -> Front:
    return [next(model for model in reversed(front) if model.complexity <= budget) for budget in BUDGETS]


def _trade_off(front: Front) -> float:
    return float(np.mean(np.log([model.error for model in _by_budget(front)])))


def _frequent_inputs(front: Front) -> tuple[int, ...]:
    counts = np.bincount(np.array(_inputs(_by_budget(front)), dtype=int))
    return tuple(np.flatnonzero(counts >= len(BUDGETS) / 2).tolist())
