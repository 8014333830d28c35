"""What a search returns."""

from dataclasses import dataclass

from mlsr.fitting.estimate import Estimate


@dataclass(frozen=True)
class Candidate:
    """A finalist.

    Attributes
    ----------
    estimate
        Its fit to all rows. ``mlsr.fitting.finish`` takes it to the exact optimum.
    score
        The ranking's criterion; lower is better.
    complexity
        Nodes in the equation.
    notes
        Sentences that its summary must show, such as where it has a pole.
    """

    estimate: Estimate
    score: float
    complexity: int
    notes: tuple[str, ...] = ()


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
    """

    candidates: tuple[Candidate, ...]
    criterion: str
    n_structures: int
    notes: tuple[str, ...] = ()
