"""Populations of equations that evolve on a few rows each, in the kernel."""

from dataclasses import dataclass, replace

import numpy as np

from mlsr.core import genome
from mlsr.core.evolution import Archive, evolve
from mlsr.core.genome import MOST_NODES, MOST_SLOTS, Genome
from mlsr.core.linearise import Rows, scratch
from mlsr.core.mutation import Source
from mlsr.fitting.separate import draws
from mlsr.search.powers import ITSELF, Power
from mlsr.search.problem import Problem
from mlsr.structures.genomes import as_tree
from mlsr.structures.tree import Tree

_SIZES, _PLACES = 40, 4
_WORK = 250_000  # rows fitted in one turn, about a tenth of a second
_OVERHEAD_IN_ROWS = 40
_PRICES = (1, 3, 9)  # of a node, in deviance


@dataclass(frozen=True, eq=False)
class Island:
    """Rows, and the genomes found for them so far. It is ``apart`` if its groups are the table's own.

    Its genomes describe a ``power`` of the response.
    """

    rows: Rows
    apart: bool
    source: Source
    archive: Archive
    work: int
    power: Power = ITSELF

    @classmethod
    def settle(cls, problem: Problem, rows: Rows, apart: bool, columns: list[int], number: int) -> "Island":
        """Start from the constant. The ``number`` tells one search's islands apart."""
        nodes = np.zeros((_SIZES, _PLACES, MOST_NODES + 1, 4), np.int64)
        nodes[0, 0, :2] = (genome.BRACKET, -1, 0, genome.PLAIN), (genome.TERM, 0, 0, genome.FREE)
        values = np.full((*nodes.shape[:3], len(rows.offsets) - 1), np.nan)
        archive = Archive(nodes, values, np.full((_SIZES, _PLACES, 2), np.inf), np.zeros(2**18, bool))
        # Waves fit almost anything, so they evolve only on request.
        asked = problem.settings.operators or ("exp", "log")
        kinds = {
            "exp": [genome.EXPONENTIAL] * 2,
            "log": [genome.LOGARITHM],
            "sin": [genome.SINE],
            "cos": [genome.COSINE],
        }
        functions = [genome.BRACKET] * 4 + [kind for name in asked for kind in kinds.get(name, ())]
        work = round(_WORK * min(problem.settings.effort, 1))
        state = np.random.default_rng([problem.settings.seed, number]).integers(1, 2**31 - 1, 1)
        donor = Genome(nodes[0, 0].copy(), values[0, 0].copy(), np.zeros(MOST_NODES + 1, np.int64))
        return cls(rows, apart, Source(state, np.array(columns), np.array(functions), donor), archive, work)

    def transformed(self, power: Power) -> "Island":
        """Turn a new island to a power of the response, with half of the work."""
        return replace(self, rows=power.of(self.rows), power=power, work=self.work // 2)

    @property
    def merit(self) -> float:
        """That of its best genome, at a middling price of size; lower is better."""
        return float(self._merits(_PRICES[1]).min())

    def _merits(self, price: float) -> np.ndarray:
        return (len(self.rows.y) * self.archive.errors[..., 0] + price * np.arange(_SIZES)[:, None]).ravel()

    @property
    def fits_in_a_turn(self) -> int:
        """How many genomes one turn tries."""
        return 1 + self.work // (int(self.rows.offsets[1]) + _OVERHEAD_IN_ROWS)

    def harvest(self) -> list[tuple[Tree, np.ndarray]]:
        """Return the best two genomes at each of several prices of size, with the first group's parameters."""
        best = (np.argsort(self._merits(price), kind="stable")[:2] for price in _PRICES)
        seats = [divmod(place, _PLACES) for place in dict.fromkeys(np.concatenate(list(best)).tolist())]
        seats = [seat for seat in seats if self.archive.errors[seat][0] < np.inf]
        found = [as_tree(self.archive.nodes[seat], self.archive.values[seat][:, 0]) for seat in seats]
        return [(whole, start) for tree, start in found if (whole := self.power.undo(tree))]


def take_turn(problem: Problem, island: Island) -> Island:
    """Let an island evolve for one turn. Its arrays change in place."""
    if not problem.deadline.passed():
        machine = scratch(np.zeros((MOST_SLOTS, 4), np.int64), np.zeros(MOST_SLOTS), MOST_SLOTS)
        least, most = problem.sample.least_variance, problem.settings.most_parameters
        table = draws(problem.settings.seed, 512)
        evolve(island.rows, least, most, island.fits_in_a_turn, table, machine, island.source, island.archive)
    return island
