"""What a search returns."""

from dataclasses import dataclass, replace

import numpy as np

from mlsr.fitting.estimate import Estimate
from mlsr.formula import ModelSpec


@dataclass(frozen=True)
class Candidate:
    """A finalist.

    Attributes
    ----------
    estimate
        Its fit to all rows, at the optimum.
    score
        The ranking's criterion; lower is better.
    complexity
        Nodes in the equation.
    notes
        Sentences that its summary must show, such as where it has a pole. ``{0}``, ``{1}`` and so on stand for the
        names of the tree's parameters.
    serial
        The row of ``x`` in which the search found its residuals correlated, if it did. The search may also have
        chosen the family ``estimate.noise.name``.
    """

    estimate: Estimate
    score: float
    complexity: int
    notes: tuple[str, ...] = ()
    serial: int | None = None


@dataclass(frozen=True)
class Ranking:
    """The finalists, best first.

    Attributes
    ----------
    criterion
        The name of the score, for a table's heading.
    n_structures
        How many structures were tried.
    notes
        Sentences about the search that a summary must show, such as a time limit that was reached.
    temperature
        By how much the score's differences overstate the evidence about a curve's shape.
    """

    candidates: tuple[Candidate, ...]
    criterion: str
    n_structures: int
    notes: tuple[str, ...] = ()
    temperature: float = 1.0

    @property
    def weights(self) -> np.ndarray:
        """Each finalist's share of belief. Only the default score is a probability; otherwise the first has all."""
        if self.criterion != "score":
            return np.eye(len(self.candidates))[0]
        scores = np.array([candidate.score for candidate in self.candidates])
        odds = np.exp((scores.min() - scores) / (2 * self.temperature))
        return odds / odds.sum()


def spec_for(spec: ModelSpec, candidate: Candidate) -> ModelSpec:
    """Give the user's specification the family and the times that the search chose for a finalist."""
    family, row = candidate.estimate.noise.name, candidate.serial
    if family == spec.family and row is None:
        return spec
    times = spec.times if row is None else spec.x[row]
    return replace(spec, family=family, times=times, encoder=spec.encoder and spec.encoder.with_noise(family, row))
