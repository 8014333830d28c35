"""Which parameters differ between the groups of which level."""

from collections.abc import Iterable
from typing import NamedTuple


class RandomTerm(NamedTuple):
    """Parameters whose effects at one level are jointly normal, and independent of every other term's."""

    level: int
    parameters: tuple[int, ...]


def terms_at(level: int, parameters: Iterable[int], correlated: bool) -> tuple[RandomTerm, ...]:
    """Let parameters vary at a level: in one term, or each in its own."""
    chosen = tuple(parameters)
    return tuple(RandomTerm(level, part) for part in ([chosen] if correlated else [(k,) for k in chosen]) if part)


def varying_in(terms: Iterable[RandomTerm], level: int | None = None) -> list[int]:
    """List, in ascending order, the parameters that vary at a level, or at any."""
    return sorted({k for term in terms if level in (None, term.level) for k in term.parameters})


def count_covariances(terms: Iterable[RandomTerm]) -> int:
    """Count the variances and covariances."""
    return sum(len(term.parameters) * (len(term.parameters) + 1) // 2 for term in terms)
