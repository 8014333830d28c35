"""Where the search's mixed fits start."""

import numpy as np

from mlsr.core.least_squares import Effort
from mlsr.core.linearise import Programs
from mlsr.fitting.mixed import CLOSE, Mixing, Solution, solve, staged
from mlsr.fitting.sample import Sample
from mlsr.fitting.separate import QUICK, Starts, least_squares, pooled
from mlsr.structures.program import linear_parameters, pack
from mlsr.structures.tree import Tree

_ROWS_FOR_A_START = 64
_OTHER_BASINS = 4


def pooled_starts(sample: Sample, programs: Programs, effort: Effort, seed: int, starts: Starts = None) -> np.ndarray:
    """Return ``(n_programs, 1, p)``: one curve through the rows of all groups."""
    rows = sample.working if sample.n <= 4 * _ROWS_FOR_A_START else sample.thinned(32, 4 * _ROWS_FOR_A_START).working
    return least_squares(programs, pooled(rows), effort, seed, starts)[0]


def separate_starts(sample: Sample, programs: Programs, effort: Effort, seed: int, starts: Starts = None) -> np.ndarray:
    """Return ``(n_programs, n_groups, p)``: each group's own curve, or the largest group's if it has too few rows."""
    theta = least_squares(programs, sample.tamed, effort, seed, starts)[0]
    few = sample.sizes <= programs.sizes[:, None]
    return np.where(few[:, :, None], theta[:, [sample.sizes.argmax()]], theta)


def solve_from_scratch(
    sample: Sample, tree: Tree, mixing: Mixing, effort: Effort, seed: int, start: np.ndarray | None = None
) -> Solution:
    """Fit one structure from a pooled curve and, where groups are large, from their own curves; keep the best.

    The first route suits small groups, and the second groups that differ too much to start from one curve.
    """
    programs, given = pack([tree]), None if start is None else [start]
    routes = [pooled_starts(sample, programs, effort, seed, given)[0]]
    if start is not None and len(start) == programs.sizes[0] and np.isfinite(start).all():
        routes.append(start[None])
    nonlinear = not programs.code[: programs.sizes[0], 2].all()
    if not nonlinear:
        routes = routes[:1]
    if (
        (nonlinear or mixing.variance == "group")
        and mixing.varying
        and np.median(sample.sizes) >= programs.sizes[0] + 3
    ):
        share = max(1.0, sample.n_groups / 6)  # many groups start one another
        each = effort._replace(trials=int(effort.trials / share), descents=max(1, int(effort.descents / share)))
        own = separate_starts(sample, programs, each, seed, [routes[-1][0]])
        for again in range(1, 3 if share == 1 else 1):  # each pass also starts near the last one's result
            own = separate_starts(sample, programs, each, seed + again, own)
        routes.append(own[0])
    solutions = [solve(sample, tree, mixing, theta, staged(CLOSE, theta)) for theta in routes]
    return min(solutions, key=lambda solution: solution.deviance)


def try_other_basins(sample: Sample, solution: Solution, seed: int) -> Solution:
    """Restart from other curves: the best single one through all groups need not lead to the best mixed model."""
    programs = pack([solution.tree])
    for other in range(_OTHER_BASINS * (len(linear_parameters(solution.tree)) < len(solution.fixed))):
        start = pooled_starts(sample, programs, QUICK._replace(trials=2 + 2 * other), seed + 3 + other)[0]
        rival = solve(sample, solution.tree, solution.mixing, start, staged(CLOSE, start))
        if rival.deviance < solution.deviance - 0.5:
            solution = rival
    return solution
