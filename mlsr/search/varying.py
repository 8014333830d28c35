"""What ``varying=`` means for an equation that is still to be found."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from typing import Any

from mlsr.control import Settings, check_names, suggest
from mlsr.errors import FormulaError, MlsrError
from mlsr.fitting.border import ADDITIVE
from mlsr.formula.spec import ModelSpec
from mlsr.search.guards import predictors_of
from mlsr.search.hypothesis import Hypothesis, Key
from mlsr.structures.tree import LETTERS, columns, parameters

EVERY_LEVEL, PLACE = "", "#"  # in the settings, ``#0`` stands for the first parameter that is printed


@dataclass(frozen=True)
class Told:
    """The parameters that vary at a level: those at some ``places`` in print, and those that act on ``columns``."""

    places: frozenset[int]
    columns: frozenset[int]

    def keys_in(self, hypothesis: Hypothesis, sources: Callable[[Collection[int]], frozenset[int]]) -> list[Key]:
        """Find them in a hypothesis. A predictor stands for its slope, or for every parameter of a curve in it."""
        keys = [hypothesis.keys[k] for k in parameters(hypothesis.printed)]
        keys = [key for key in keys if key in hypothesis.own or key[0] == ADDITIVE]
        return [
            key
            for place, key in enumerate(keys)
            if place in self.places
            or sources(columns(hypothesis.curve if key in hypothesis.own else key[1])) & self.columns
        ]


def as_setting(varying: Any, reserved: Collection[Any]) -> tuple[tuple[str, tuple[str, ...]], ...]:
    """Read the keyword, a list or a dict by level, with each letter that is not ``reserved`` turned into its place."""
    places = {letter: f"{PLACE}{k}" for k, letter in enumerate(each for each in LETTERS if each not in reserved)}
    by_level = {} if varying is None else varying if isinstance(varying, Mapping) else {EVERY_LEVEL: varying}
    return tuple(
        (str(level), tuple(places.get(name, name) for name in check_names("varying", names)))
        for level, names in by_level.items()
    )


def read_varying(spec: ModelSpec, settings: Settings) -> tuple[Told | None, ...]:
    """Return what the settings say of each open level."""
    levels, known, said = (
        [level.name for level in spec.levels if level.open],
        predictors_of(spec),
        dict(settings.varying),
    )
    offered = {name: place for _, names in reversed(spec.structures) for place, name in enumerate(names)}
    if said and not levels:
        raise FormulaError("varying= needs groups. End the formula with '| group', or leave it out.")
    for level, names in said.items():
        if level not in (EVERY_LEVEL, *levels):
            raise MlsrError(f"varying= names the level {level!r}, which is not after the bar. {suggest(level, levels)}")
        for name in names:
            if name not in (*known, *offered) and not (name[:1] == PLACE and name[1:].isdigit()):
                raise MlsrError(
                    f"varying= names {name!r}, which is neither a parameter's letter nor a predictor inside sr(). "
                    f"{suggest(name, ['a', 'b', 'c', *known])}"
                )

    def told(names: tuple[str, ...]) -> Told:
        places = frozenset(offered[name] if name in offered else int(name[1:]) for name in names if name not in known)
        return Told(places, frozenset(column for name in names for column in known.get(name, ())))

    return tuple(None if (own := said.get(level, said.get(EVERY_LEVEL))) is None else told(own) for level in levels)
