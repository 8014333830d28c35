"""Building a graph from the stimuli upwards, one variable at a time."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

import numpy as np
import pandas as pd

from mlsr.parallel import Runner
from mlsr.systems.explain import Question
from mlsr.systems.graph import downstream, joined

Answer = TypeVar("Answer")

# Standard errors of a rank correlation at which two variables count as related.
RELATED = 3.0


@dataclass
class Agenda(Generic[Answer]):
    """The variables that still lack an equation, each with its best answer from the variables available.

    A search is repeated only when it may come out differently: when a related variable has become available, when
    one that the answer reads has been withdrawn, and before the answer is accepted.

    Attributes
    ----------
    ask
        ``ask(data, question)`` searches; it must be importable.
    merit, reads
        An answer's rank, lower being better, and the variables that it uses.
    earlier
        The variables that each must come after.
    """

    ask: Callable[[Any, Question], Answer]
    merit: Callable[[Answer], Any]
    reads: Callable[[Answer], Sequence[int]]
    related: np.ndarray
    earlier: dict[int, set[int]]
    available: set[int]
    waiting: list[int]
    runner: Runner

    def __post_init__(self) -> None:
        self._answers: dict[int, Answer] = {}
        self._current: set[int] = set()
        self._placed: dict[int, Sequence[int]] = {}
        self._total = len(self.waiting)

    def next(self, data: Any) -> tuple[int, Answer]:
        """Remove and return the variable that is explained best."""
        self.runner.advance(0.5 * (1 - len(self.waiting) / self._total), "ordering the variables")
        ready = [node for node in self.waiting if self.earlier.get(node, set()).isdisjoint(self.waiting)]
        due = [node for node in ready if node not in self._answers]
        while True:
            questions = [(node, tuple(sorted(self.allowed(node)))) for node in due]
            self._answers.update(zip(due, self.runner.map(self.ask, data, questions), strict=True))
            self._current.update(due)
            best = min(ready, key=lambda node: self.merit(self._answers[node]))
            if best in self._current:
                self.waiting.remove(best)
                self._placed[best] = self.reads(self._answers[best])
                return best, self._answers.pop(best)
            due = [best]

    def allowed(self, node: int) -> set[int]:
        """Return the available variables, less those of later tiers and all that depend on them."""
        order = joined(self._placed, self.earlier)
        return self.available.difference(downstream(order, node))

    def offer(self, variable: int, withdrawn: Sequence[int] = ()) -> None:
        """Make a variable available as an input, and others no longer."""
        self.available = (self.available | {variable}).difference(withdrawn)
        self._current.clear()
        self._answers = {
            node: answer
            for node, answer in self._answers.items()
            if not self.related[node, variable] and self.available.issuperset(self.reads(answer))
        }


def relatedness(values: np.ndarray, group: np.ndarray) -> np.ndarray:
    """Mark the pairs of variables ``(d, d)`` that go together in level or in spread, within groups."""
    ranks = pd.DataFrame(values.T).groupby(group).rank().to_numpy() - (np.bincount(group)[group, None] + 1) / 2
    ranks /= np.bincount(group)[group, None]
    features = np.hstack([ranks, np.abs(ranks) - np.abs(ranks).mean(axis=0)])
    features /= np.linalg.norm(features, axis=0) + 1e-300
    strong = np.abs(features.T @ features) > RELATED / np.sqrt(len(group))
    return np.asarray(strong.reshape(2, len(values), 2, len(values)).any(axis=(0, 2)))
