"""Settings of a search, checked once and then frozen."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, fields
from difflib import get_close_matches
from numbers import Integral, Real
from typing import Any

import numpy as np

from mlsr.errors import MlsrError

PAPER_OPERATORS = ("+", "-", "*", "/", "**")
DEFAULT_OPERATORS = (*PAPER_OPERATORS, "exp", "log", "sqrt")
ALL_OPERATORS = (*DEFAULT_OPERATORS, "sin", "cos", "min", "max")
MOST_PARAMETERS = 6  # in a curve, unless the user says otherwise; plain covariates come on top
_FROM_THE_CALL = ("varying", "choose_family", "choose_serial")  # what ``msr`` makes of its own arguments
VARIANCES = ("common", "group", "power", "proportional", "combined")


@dataclass(frozen=True)
class Settings:
    """What to search, and how hard. ``msr`` documents each field."""

    method: str = "mixed"
    aggregate: str = "harmonic"
    variance: str | None = None
    operators: tuple[str, ...] | None = None
    head: int = 3
    max_parameters: int | None = None
    max_size: int = 40
    effort: float = 1.0
    time_limit: float | None = None
    textbook: bool = True
    prune: bool = True
    require: tuple[str, ...] = ()
    increasing: tuple[str, ...] = ()
    decreasing: tuple[str, ...] = ()
    positive: bool = False
    seed: int = 0
    reml: bool = False
    varying: tuple[tuple[str, tuple[str, ...]], ...] = ()
    choose_family: bool = True
    choose_serial: bool = True

    def __post_init__(self) -> None:
        check_choice("method", self.method, ("mixed", "paper"))
        check_choice("aggregate", self.aggregate, ("harmonic", "arithmetic"))
        check_choice("variance", self.variance, (None, *VARIANCES))
        plain: dict[str, Any] = {
            "head": check_count("head", self.head),
            "max_parameters": None
            if self.max_parameters is None
            else check_count("max_parameters", self.max_parameters),
            "max_size": check_count("max_size", self.max_size),
            "seed": check_count("seed", self.seed, least=0),
            "effort": _check_positive("effort", self.effort),
            "time_limit": None if self.time_limit is None else _check_positive("time_limit", self.time_limit),
            "operators": None if self.operators is None else _check_operators(self.operators),
            **{name: check_flag(name, getattr(self, name)) for name in ("textbook", "prune", "positive", "reml")},
            **{name: check_names(name, getattr(self, name)) for name in ("require", "increasing", "decreasing")},
        }
        for name, value in plain.items():
            object.__setattr__(self, name, value)
        if both := sorted(set(self.increasing) & set(self.decreasing)):
            raise MlsrError(f"{both[0]!r} is in both increasing= and decreasing=. Keep it in one.")
        if self.method == "mixed" and self.aggregate != "harmonic":
            raise MlsrError('aggregate= belongs to the published algorithm. Add method="paper", or leave it out.')
        if self.method == "paper" and self.varying:
            raise MlsrError('method="paper" fits each group apart, so every parameter varies. Leave out varying=.')
        if self.method == "paper" and self.variance is not None:
            raise MlsrError('method="paper" fits each group apart and has no variance model. Leave out variance=.')

    @property
    def most_parameters(self) -> int:
        """The most parameters in a curve."""
        return self.max_parameters or MOST_PARAMETERS

    @classmethod
    def from_keywords(cls, keywords: Mapping[str, Any], others: Iterable[str] = ()) -> "Settings":
        """Build settings from a call's keywords. For a misspelt one, suggest a setting or one of ``others``."""
        known = [field.name for field in fields(cls) if field.name not in _FROM_THE_CALL]
        for name in keywords:
            if name not in known:
                raise MlsrError(f"There is no setting {name!r}. {suggest(name, [*known, *others])}")
        return cls(**keywords)


def suggest(name: object, known: Sequence[str]) -> str:
    """Write the sentence that follows an unknown name: the nearest known one, or else all of them."""
    nearest = get_close_matches(str(name), known, n=1)
    return f"Did you mean {nearest[0]!r}?" if nearest else f"Choose from {', '.join(map(repr, known))}."


def check_choice(name: str, value: object, choices: Sequence[str | None]) -> None:
    """Refuse a value that is not one of ``choices``."""
    if not isinstance(value, str | None) or value not in choices:
        raise MlsrError(f"{name} must be one of {', '.join(map(repr, choices))}; got {value!r}.")


def check_count(name: str, value: object, least: int = 1) -> int:
    """Return a whole number of at least ``least``, or refuse it."""
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise MlsrError(f"{name} must be a whole number, {least} or more; got {value!r}.")
    return int(value)


def check_flag(name: str, value: object) -> bool:
    """Return a truth value, or refuse it: the text "False" would otherwise count as true."""
    if not isinstance(value, bool | np.bool_):
        raise MlsrError(f"{name} must be True or False; got {value!r}.")
    return bool(value)


def check_names(name: str, value: object) -> tuple[str, ...]:
    """Return one name or several as a tuple without repeats; None is no name."""
    if value is None:
        return ()
    names = list(value) if isinstance(value, Iterable) and not isinstance(value, str) else [value]
    if not all(isinstance(each, str) for each in names):
        raise MlsrError(f"{name} must be a name or a list of names; got {value!r}.")
    return tuple(dict.fromkeys(map(str, names)))


def _check_positive(name: str, value: object) -> float:
    if isinstance(value, bool) or not isinstance(value, Real) or not 0 < float(value) < math.inf:
        raise MlsrError(f"{name} must be a positive number; got {value!r}.")
    return float(value)


def _check_operators(value: object) -> tuple[str, ...]:
    given = {"**" if name == "^" else name for name in check_names("operators", value)}
    if not given or not given <= set(ALL_OPERATORS):
        raise MlsrError(f"operators must be a list of one or more of {', '.join(ALL_OPERATORS)}; got {value!r}.")
    # A fixed order keeps the result from depending on how the list was written.
    return tuple(name for name in ALL_OPERATORS if name in given)
