"""Settings of a search, checked once and then frozen."""

from dataclasses import dataclass

PAPER_OPERATORS = ("+", "-", "*", "/", "**")
DEFAULT_OPERATORS = (*PAPER_OPERATORS, "exp", "log", "sqrt")
ALL_OPERATORS = (*DEFAULT_OPERATORS, "sin", "cos")


@dataclass(frozen=True)
class Settings:
    """What to search, and how hard. ``msr`` documents each field."""

    method: str = "mixed"
    aggregate: str = "harmonic"
    variance: str | None = None
    operators: tuple[str, ...] | None = None
    head: int = 3
    max_parameters: int = 6
    max_size: int = 31
    effort: float = 1.0
    time_limit: float | None = None
    textbook: bool = True
    prune: bool = True
    require: tuple[str, ...] = ()
    increasing: tuple[str, ...] = ()
    decreasing: tuple[str, ...] = ()
    positive: bool = False
    seed: int = 0
