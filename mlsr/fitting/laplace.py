"""The last step to the maximum of Laplace's likelihood.

Alternating linearisation ignores how the curvature at the modes depends on the parameters. That is exact for a
linear Gaussian model. Otherwise BFGS finishes the job, in coordinates in which the Hessian is near the identity.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy.optimize import minimize

from mlsr.core.mixed import LARGEST_LOG_SIZE
from mlsr.core.variances import HELD, WARM, Schedule
from mlsr.fitting.mixed import EXACT, Solution, solve
from mlsr.fitting.sample import Sample
from mlsr.fitting.uncertainty import error_covariances, square_root
from mlsr.parallel import Runner
from mlsr.structures.program import linear_parameters

_NEAR = Schedule(WARM, iterations=15, steps=30, tolerance=1e-3)
_MODES = Schedule(HELD, iterations=40, steps=0, tolerance=1e-10)
_DIFFERENCE = 2e-3
_MOST_FREE_VARIANCES = 30
_ROWS_WORTH_A_THREAD = 2000


@dataclass(frozen=True, eq=False)
class _Chart:
    """Linear coordinates about a solution: ``directions`` maps them to changes in all that is estimated."""

    sample: Sample
    origin: Solution
    directions: np.ndarray
    classes: np.ndarray


def _factor_directions(sample: Sample, solution: Solution) -> tuple[np.ndarray, list[np.ndarray]]:
    """Rotate each level's factor to its principal axes, and list the directions in which it may change."""
    factors, directions, q = solution.factors.copy(), [], len(solution.mixing.varying)
    for level, n_groups in enumerate(sample.nesting.counts if q else ()):
        information = np.nan_to_num(solution.moments[level] / n_groups, posinf=0.0, neginf=0.0)
        scale = np.sqrt(np.diag(information).clip(1e-300))
        if solution.mixing.correlated:
            root = square_root(information)
            left, reach, right = np.linalg.svd(root.T @ factors[level])
            axes = np.linalg.pinv(root.T / scale) @ left / scale[:, None]
            factors[level] = factors[level] @ right.T
            entries = [(row, column) for column in range(q) for row in range(column, q)]
        else:
            axes = np.diag(1 / scale)
            reach = np.abs(np.diag(factors[level]) / np.diag(axes))
            entries = [(k, k) for k in range(q)]
        for row, column in entries:
            if reach[column] > 1e-4:
                curvature = n_groups * (4 if row == column else 2) * max(reach[column] ** 2, 0.05)
                directions.append(np.zeros_like(factors))
                directions[-1][level, :, column] = axes[:, row] / np.sqrt(curvature)
    return factors, directions


def _chart(sample: Sample, solution: Solution) -> _Chart:
    factors, turns = _factor_directions(sample, solution)
    classes = np.zeros(sample.n_groups, int)
    if solution.mixing.variance == "group" and sample.n_groups <= _MOST_FREE_VARIANCES:
        classes = np.unique(sample.variance_classes, return_inverse=True)[1]
    rows = np.bincount(classes, sample.sizes)
    shaped = solution.mixing.variance == "power" or sample.family == "negative_binomial"
    blocks = [
        square_root(error_covariances(sample, solution)[0] / 2).T,
        np.reshape(turns, (len(turns), factors.size)),
        np.diag(1 / np.sqrt(rows))[: None if sample.family == "gaussian" else 0],
        np.full((int(shaped), 1), (0.7 if sample.family == "gaussian" else 2.0) / np.sqrt(sample.n)),
    ]
    directions = np.zeros(np.sum([block.shape for block in blocks], axis=0))
    row = column = 0
    for block in blocks:
        directions[row : row + block.shape[0], column : column + block.shape[1]] = block
        row, column = row + block.shape[0], column + block.shape[1]
    return _Chart(sample, replace(solution, factors=factors), directions, classes)


def _at(chart: _Chart, task: tuple[np.ndarray, np.ndarray]) -> Solution:
    """Find the modes at a point of the chart, starting from others."""
    origin, (point, modes) = chart.origin, task
    p = len(origin.fixed)
    change = point @ chart.directions
    log_variances = change[p + origin.factors.size : -1][chart.classes]
    moved = replace(
        origin,
        fixed=origin.fixed + change[:p],
        factors=origin.factors + change[p : p + origin.factors.size].reshape(origin.factors.shape),
        variances=origin.variances * np.exp(np.clip(log_variances, -50, 50)),
        shape=min(origin.shape + change[-1], LARGEST_LOG_SIZE),
        modes=modes,
    )
    return solve(chart.sample, origin.tree, origin.mixing, moved, _MODES)


def _deviance_at(chart: _Chart, task: tuple[np.ndarray, np.ndarray]) -> float:
    return _at(chart, task).deviance


def maximise(sample: Sample, solution: Solution, runner: Runner | None = None) -> Solution:
    """Take a solution to the maximum of the likelihood; ``converged`` tells whether the gradient vanished."""
    plain = sample.family == "gaussian" and solution.mixing.variance != "power"
    exact = plain and (not solution.mixing.varying or len(linear_parameters(solution.tree)) == len(solution.fixed))
    refined = solve(sample, solution.tree, solution.mixing, solution, EXACT if exact else _NEAR)
    if refined.deviance < solution.deviance + 1:
        solution = refined
    if (exact and solution.converged) or (
        sample.family == "gaussian" and solution.variances.min() <= 1.001 * sample.least_variance
    ):
        return solution

    chart, best = _chart(sample, solution), solution
    runner = runner if runner and sample.n >= _ROWS_WORTH_A_THREAD else Runner(1)
    steps, slope = _DIFFERENCE * np.eye(len(chart.directions)), np.inf

    def objective(point: np.ndarray) -> tuple[float, np.ndarray]:
        nonlocal best, slope
        here = _at(chart, (point, best.modes))
        if not here.deviance < best.deviance + 1e3:
            return 1e3, np.zeros(len(point))
        nearby = np.array(runner.map(_deviance_at, chart, [(point + step, here.modes) for step in steps]))
        gradient = np.nan_to_num((nearby - here.deviance) / _DIFFERENCE - _DIFFERENCE / 2, posinf=0.0)
        if here.deviance < best.deviance + 5 * (best is solution):  # the start's own value was approximate
            best, slope = here, np.abs(gradient).max()
        return here.deviance - solution.deviance, gradient

    if len(steps):
        minimize(objective, np.zeros(len(steps)), jac=True, method="BFGS", options={"gtol": 0.01, "maxiter": 60})
    return replace(best, converged=bool(best.converged and slope < 0.1)) if len(steps) else solution
