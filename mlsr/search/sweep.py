"""Least squares for many structures of a space, in tasks short enough to spread and to interrupt."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from mlsr.core.least_squares import Effort
from mlsr.core.linearise import Programs, Rows
from mlsr.fitting.separate import least_squares, take
from mlsr.parallel import Runner

# From sums of squares (n_structures, n_groups) and counts of parameters to one score for each structure.
Criterion = Callable[[np.ndarray, np.ndarray], np.ndarray]

_ROWS_IN_A_TASK = 150_000


@dataclass(frozen=True, eq=False)
class Sweep:
    """Programs, the rows to fit them to, and how to score them."""

    programs: Programs
    rows: Rows
    effort: Effort
    seed: int
    criterion: Criterion

    def scores(self, numbers: np.ndarray, runner: Runner) -> np.ndarray:
        """Score some of the programs. Only scores are kept, so memory does not grow with the groups."""
        work = len(numbers) * len(self.rows.y) * self.effort.trials
        n_tasks = min(len(numbers), max(-(-work // _ROWS_IN_A_TASK), 2 * runner.workers))
        # Neighbours in a space cost alike, so each task takes every n-th.
        scores = np.empty(len(numbers))
        for first, part in enumerate(runner.map(_score, self, [numbers[first::n_tasks] for first in range(n_tasks)])):
            scores[first::n_tasks] = part
        return scores


def _score(sweep: Sweep, numbers: np.ndarray) -> np.ndarray:
    programs = take(sweep.programs, numbers)
    return sweep.criterion(least_squares(programs, sweep.rows, sweep.effort, sweep.seed)[1], programs.sizes)
