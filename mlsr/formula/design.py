"""The rows of ``x``, gathered from fixed terms, random terms and ``effects=`` without those that are aliased."""

from collections.abc import Sequence
from dataclasses import replace

from mlsr.errors import DataError, FormulaError
from mlsr.formula.algebra import Expansion, expand
from mlsr.formula.aliasing import Dependence, dependences
from mlsr.formula.levels import varies_within
from mlsr.formula.parts import groupings
from mlsr.formula.spec import Level, RandomColumns
from mlsr.formula.syntax import Node, summands
from mlsr.formula.terms import Coder, Column

# The covariance of a factor's slopes grows with the square of their number.
MAX_SLOPES = 12


class Design:
    """A growing list of columns, and what was left out of it."""

    def __init__(self, coder: Coder) -> None:
        self.coder = coder
        self.columns: list[Column] = []
        self.aliased: dict[str, None] = {}
        self.dependences: dict[Dependence, None] = {}

    def add(self, block: list[Column], intercept: bool, shared: Sequence[str] = ()) -> list[int]:
        """Add columns whose coefficients act together, less the aliased ones, and return their rows of ``x``.

        A column that is already there in one of the ``shared`` roles is not added again.
        """
        aliased = dependences([found.values for found in block], [found.recipe for found in block], intercept)
        known = {found.key: row for row, found in enumerate(self.columns) if found.role in shared}
        rows = {}
        for place, found in enumerate(block):
            if place in aliased:
                self.aliased[found.name] = None
                continue
            rows[place] = known.get(found.key, len(self.columns))
            if rows[place] == len(self.columns):
                self.columns.append(found)
        for each in aliased.values():
            self.dependences[replace(each, columns=tuple(rows[place] for place in each.columns))] = None
        return list(rows.values())

    def add_random(self, term: Node, levels: dict[frozenset[str], int]) -> list[RandomColumns]:
        """Add the columns of ``(x | g)`` or ``(x || g)``; ``levels`` gives each level's place by its columns."""
        whole = expand(summands(term.children[0]))
        models = [whole]
        if term.kind == "||":
            models = [Expansion((), whole.intercept), *(Expansion((each,), False) for each in whole.terms)]
        blocks = []
        for model in models:
            block = self.coder.linear(model, "random")
            rows = self.add(block, model.intercept, ("search", "group", "linear", "random"))
            blocks.append((-1, *rows) if model.intercept else tuple(rows))
        if not any(blocks):
            raise FormulaError(f"({term.text}) has no random effect. Write (1 | g) for an intercept, or leave it out.")
        places = [levels[grouping.key] for grouping in groupings(term.children[1])]
        return [RandomColumns(place, block) for place in places for block in blocks if block]

    def let_factors_vary(self, levels: Sequence[Level], intercept: bool) -> None:
        """Give the role ``search`` to each factor that changes within groups, if its slopes can be estimated.

        At each level where it changes, they must be fewer than the groups, and with the other random effects fewer
        than the rows of an average group.
        """
        factors: dict[int, list[int]] = {}
        for row, found in enumerate(self.columns):
            if found.recipe[0] == "is" and found.role == "linear":
                factors.setdefault(found.recipe[1], []).append(row)

        def changing(rows: list[int], level: Level) -> int:
            return sum(varies_within(self.columns[row].values, level.codes) for row in rows)

        def has_room(rows: list[int], level: Level) -> bool:
            others = [row for row, found in enumerate(self.columns) if found.role == "search"]
            n_effects, n_groups = intercept + changing(others + rows, level), len(level.labels)
            return changing(rows, level) < n_groups and n_effects * n_groups < len(level.codes)

        for rows in sorted((rows for rows in factors.values() if len(rows) <= MAX_SLOPES), key=len):
            within = [level for level in levels if level.open and changing(rows, level)]
            if within and all(has_room(rows, level) for level in within):
                for row in rows:
                    self.columns[row] = replace(self.columns[row], role="search")


def check_identified(term: RandomColumns, level: Level) -> None:
    """Refuse, as lme4 does, a term whose random effects could take the place of the residuals."""
    if len(term.columns) * len(level.labels) >= len(level.codes):
        raise DataError(
            f"A term at {level.name!r} has {len(term.columns)} random effects for each of {len(level.labels):,} groups "
            f"and there are only {len(level.codes):,} rows, so they cannot be told from noise. Give it fewer slopes."
        )
