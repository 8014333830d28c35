"""A table read as a system: its variables, which of them are stimuli, and its groups."""

from collections.abc import Iterable, Mapping, Sequence, Set
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from mlsr.control import check_names, suggest
from mlsr.errors import DataError, MlsrError
from mlsr.formula import ModelSpec, as_frame, build_spec, quote
from mlsr.formula.table import column, kind_of, mostly_numbers, n_rows, numbers, spells_numbers
from mlsr.search.terms import sample_rows
from mlsr.systems.explain import Observations
from mlsr.systems.graph import precedence

MIN_ROWS = 20
MAX_VARIABLES = 200
ROWS_FOR_GRAPH = 2500


@dataclass(frozen=True)
class System:
    """The complete rows of a system.

    Attributes
    ----------
    names, states
        The variables in the table's order, and the positions of those that are not stimuli.
    tiers
        The names in each tier, earliest first.
    table
        Those rows, with the variables as floats, and the columns of the levels and the weights.
    weights
        The name of the weights' column, or their values.
    whole
        A specification over all variables, which records the rows that were kept.
    """

    names: tuple[str, ...]
    states: tuple[int, ...]
    tiers: tuple[tuple[str, ...], ...]
    levels: tuple[str, ...]
    table: pd.DataFrame
    weights: Any
    whole: ModelSpec

    @property
    def earlier(self) -> dict[int, set[int]]:
        """For each variable in a tier, those of the earlier tiers."""
        return precedence([[*map(self.names.index, tier)] for tier in self.tiers])

    def values(self) -> np.ndarray:
        """Return the variables, ``(d, n)``."""
        return self.table[list(self.names)].to_numpy().T

    def observations(self, operators: tuple[str, ...], seed: int) -> Observations:
        """Return the rows on which the graph is searched for: a sample, if there are many."""
        codes = self.whole.levels[-1].codes if self.levels else np.zeros(len(self.table), np.int64)
        rows = sample_rows(self.whole.weights, codes, ROWS_FOR_GRAPH, seed)
        values = np.ascontiguousarray(self.values()[:, rows])
        group = np.unique(codes[rows], return_inverse=True)[1]
        return Observations(values, self.whole.weights[rows], group, values, operators, self.earlier)

    def spec(self, state: int, inputs: Sequence[int]) -> ModelSpec:
        """Specify one state's equation; its column ``j`` is ``inputs[j]``."""
        formula = _formula(self.names[state], " + ".join(quote(self.names[each]) for each in inputs), self.levels)
        spec = build_spec(formula, self.table, weights=self.weights)
        return replace(spec, positions=self.whole.positions, n_dropped=self.whole.n_dropped)


def read_system(data: Any, stimuli: Any, states: Any, tiers: Any, group: Any, weights: Any, missing: str) -> System:
    """Check a table and the roles of its columns. The arguments are those of ``hierarchy``."""
    frame = as_frame(data)
    stimuli = check_names("stimuli", stimuli)
    levels = () if group is None else check_names("group", group)
    aside = (*levels, *[weights] * isinstance(weights, str))
    if states is None:
        taken = {*stimuli, *aside}
        states = [name for name in frame.columns if name not in taken and _is_numeric(column(frame, name))]
    states = check_names("states", states)
    for name in (*stimuli, *states, *aside):
        column(frame, name)
    _check_roles(stimuli, states, aside)

    names = tuple(name for name in frame.columns if name in {*stimuli, *states})
    tiers = _read_tiers(tiers, names)
    remedy = "A system's variables are numeric: recode it, leave it out, or pass it as group=."
    variables = pd.DataFrame({name: numbers(frame[name], remedy) for name in names}, index=frame.index)
    table = pd.concat([variables, frame[list(dict.fromkeys(aside))]], axis=1)
    _check_variables(variables.dropna())
    whole = build_spec(_formula(states[0], ".", levels), table, weights=weights, missing=missing)
    table = table.iloc[whole.positions]
    _check_variables(table[list(names)])
    positions = tuple(position for position, name in enumerate(names) if name in states)
    own_weights = weights if weights is None or isinstance(weights, str) else whole.weights
    return System(names, positions, tiers, levels, table, own_weights, whole)


def _read_tiers(tiers: Any, names: Sequence[str]) -> tuple[tuple[str, ...], ...]:
    if tiers is None:
        return ()
    ordered = isinstance(tiers, Iterable) and not isinstance(tiers, str | Set | Mapping)
    found = tuple(check_names("Each tier", tier) for tier in tiers) if ordered else ()
    if len(found) < 2 or not all(found):
        raise MlsrError(
            f'tiers= takes two or more lists of names, earliest first, such as [["pre"], ["post"]]; got {tiers!r}.'
        )
    listed = [name for tier in found for name in tier]
    for name in listed:
        if name not in names:
            raise MlsrError(f"tiers= takes stimuli and states, and {name!r} is neither. {suggest(name, names)}")
        if listed.count(name) > 1:
            raise MlsrError(f"{name!r} is in more than one tier. Keep it in one, or in none to leave its place open.")
    return tuple(tuple(name for name in names if name in tier) for tier in found)


def _formula(response: str, inside: str, levels: Sequence[str]) -> str:
    return f"{quote(response)} ~ sr({inside})" + (f" | {'/'.join(map(quote, levels))}" if levels else "")


def _is_numeric(values: pd.Series) -> bool:
    """Count a column of numbers spoilt by a few words as numeric, so that it is refused and not passed over."""
    kind = kind_of(values)
    return kind == "number" or (kind == "text" and (spells_numbers(values) or mostly_numbers(values)))


def _check_roles(stimuli: Sequence[str], states: Sequence[str], aside: Sequence[str]) -> None:
    if not stimuli:
        raise MlsrError("stimuli= is empty. Name the columns that are the system's inputs: they orient the graph.")
    for name in (*stimuli, *states):
        if name in aside or (name in stimuli and name in states):
            raise MlsrError(f"{name!r} has two roles. Give it as only one of stimuli=, states=, group= and weights=.")
    if not states:
        raise DataError("There are no state variables to explain. Leave a numeric column out of stimuli=.")
    if (count := len(stimuli) + len(states)) > MAX_VARIABLES:
        raise DataError(f"The system has {count} variables; the limit is {MAX_VARIABLES}. Choose some with states=.")


def _check_variables(variables: pd.DataFrame) -> None:
    if variables.empty:
        return  # The formula layer says which column is to blame.
    if len(variables) < MIN_ROWS:
        raise DataError(
            f"Too few rows: a graph needs at least {MIN_ROWS} complete ones, and the table has "
            f"{n_rows(len(variables))}. Add rows, or fit one equation with msr()."
        )
    seen: dict[bytes, str] = {}
    for name in variables.columns:
        values = variables[name].to_numpy() + 0.0
        if count := np.count_nonzero(np.isinf(values)):
            raise DataError(f"The column {name!r} is infinite in {n_rows(count)}. Mark those values as missing.")
        if np.ptp(values) == 0:
            raise DataError(f"The column {name!r} is constant, so it can neither explain nor be explained. Drop it.")
        if (twin := seen.setdefault(values.tobytes(), name)) != name:
            raise DataError(
                f"The columns {twin!r} and {name!r} are duplicates, so their edges cannot be told apart. Drop one."
            )
