"""The last step to the maximum of the likelihood.

Alternating linearisation ignores how the curvature at the modes depends on the parameters. That is exact for a
linear Gaussian model. Otherwise BFGS finishes the job, on a chart in which the Hessian is near the identity.
"""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from scipy.optimize import minimize

from mlsr.core.mixed import JOINT, WARM, Schedule
from mlsr.fitting.chart import MODES, Chart, chart_about
from mlsr.fitting.mixed import EXACT, Solution, is_singular, remix
from mlsr.fitting.quadrature import correction, count_nodes
from mlsr.fitting.sample import Sample
from mlsr.fitting.shapes import likelihood_of
from mlsr.parallel import Runner
from mlsr.structures.operators import KINKS
from mlsr.structures.program import linear_parameters
from mlsr.structures.tree import nodes

JOINT_MODES = MODES._replace(start=JOINT)

_NEAR = Schedule(WARM, iterations=15, steps=30, tolerance=1e-3)
_DIFFERENCE = 2e-3
_FLAT = 0.01
_ROWS_IN_A_TASK = 20_000
# Past this many rows times nodes, quadrature corrects the likelihood at Laplace's optimum, and does not move it. It
# would move that of normal residuals far less.
_MOST_INTEGRATED, _MOST_IF_NORMAL = 3_000_000, 500_000
_NEGLIGIBLE = 0.03
_CHARTS = 4
# The most gradients on one chart; and the same, with the most charts, for a search, which finishes many fits.
_GRADIENTS, _QUICK = 300, (12, 2)


@dataclass(frozen=True, eq=False)
class _Objective:
    """The deviance on a chart, with the modes found by a schedule, and ``integrated`` by quadrature or not."""

    chart: Chart
    schedule: Schedule
    integrated: bool = False


def _at(objective: _Objective, task: tuple[np.ndarray, Solution]) -> Solution:
    sample = objective.chart.sample
    found = remix(sample, objective.chart.move(*task), objective.schedule)
    return _integrated(sample, found) if objective.integrated else found


def _integrated(sample: Sample, found: Solution) -> Solution:
    return replace(found, deviance=found.deviance + correction(sample, found)) if found.deviance < np.inf else found


def _deviances(objective: _Objective, task: tuple[np.ndarray, Solution]) -> np.ndarray:
    points, near = task
    if objective.integrated:
        return np.array([_at(objective, (point, near)).deviance for point in points])
    return objective.chart.deviances(points, near, objective.schedule)


def _descend(
    objective: _Objective, runner: Runner | None, most_steps: int = 60, gradients: int = _GRADIENTS
) -> Solution:
    chart = objective.chart
    n_tasks = min(len(chart.directions), chart.sample.n * len(chart.directions) // _ROWS_IN_A_TASK + 1)
    origin, steps = np.zeros(len(chart.directions)), _DIFFERENCE * np.eye(len(chart.directions))
    best, slope = _at(objective, (origin, chart.origin)), np.inf
    if not (first := best.deviance) < np.inf:
        return replace(chart.origin, converged=False)

    def value_and_gradient(point: np.ndarray) -> tuple[float, np.ndarray]:
        nonlocal best, slope, gradients
        if (gradients := gradients - 1) < 0:  # a flat floor ends the descent
            return -1e6, np.zeros(len(point))
        here = _at(objective, (point, best)) if point.any() else best
        if not here.deviance < best.deviance + 1e3:
            return 1e3, np.zeros(len(point))
        tasks = [(points, here) for points in np.array_split(point + steps, n_tasks)]
        parts = runner.map(_deviances, objective, tasks) if runner else map(partial(_deviances, objective), tasks)
        nearby = np.concatenate(list(parts))
        gradient = np.nan_to_num((nearby - here.deviance) / _DIFFERENCE - _DIFFERENCE / 2, posinf=0.0)
        gradient[chart.is_at_least(point) & (gradient > 0)] = 0.0
        if here.deviance <= best.deviance:
            best, slope = here, np.abs(gradient).max()
        return here.deviance - first, gradient

    closing = replace(objective, schedule=objective.schedule._replace(moments=True))
    if not len(steps):
        return _at(closing, (origin, best))
    found = minimize(
        value_and_gradient, origin, jac=True, method="BFGS", options={"gtol": _FLAT, "maxiter": most_steps}
    )
    # One more of Newton's steps needs no gradient to be judged.
    ended = _at(closing, (found.x - found.hess_inv @ found.jac, best))
    if not ended.deviance <= best.deviance + 1e-6:
        ended = replace(remix(chart.sample, best, closing.schedule), deviance=best.deviance)
    return replace(ended, converged=bool(best.converged and slope < 10 * _FLAT))


def _lifted(objective: _Objective, solution: Solution) -> Solution | None:
    """Return a better solution off the boundary, if scoring leads to one. A chart cannot raise a variance from zero."""
    sample = objective.chart.sample
    if not any(is_singular(sample, solution, term) for term in solution.mixing.terms(sample.open_levels)):
        return None
    factors = remix(sample, solution, Schedule(WARM, iterations=1, steps=2, tolerance=0.1, moments=False)).factors
    found = remix(sample, replace(solution, factors=factors), objective.schedule._replace(moments=True))
    found = _integrated(sample, found) if objective.integrated else found
    return found if found.deviance < solution.deviance - _FLAT else None


def _climb(
    sample: Sample, solution: Solution, integrated: bool, runner: Runner | None, quick: bool = False
) -> Solution:
    reml, (gradients, charts) = solution.mixing.reml, _QUICK if quick else (_GRADIENTS, _CHARTS)
    # At a kink no gradient vanishes. There the optimum is where a fresh descent gains nothing.
    kinked = any(node[0] in KINKS for node in nodes(solution.tree))
    for attempt in range(charts):  # a chart can stop suiting on the way
        chart, before = chart_about(sample, solution, fixed=not reml, variances=True), solution.deviance
        objective = _Objective(chart, JOINT_MODES if reml else MODES, integrated)
        solution = _descend(objective, runner, gradients=gradients)
        if lifted := _lifted(objective, solution):
            solution = replace(lifted, converged=False)
        elif kinked and solution.deviance > before - 10 * _FLAT:
            return replace(solution, converged=True)
        elif solution.converged or (attempt and not solution.deviance < before - _FLAT):
            break
    return solution


def is_least_squares(sample: Sample, solution: Solution) -> bool:
    """Tell whether alternation alone reaches the optimum: the loss is a sum of squares with a curvature that stands."""
    quadratic = likelihood_of(sample, solution.mixing.variance).quadratic and sample.times is None
    linear = len(linear_parameters(solution.tree)) == len(solution.fixed)
    return quadratic and (linear or not solution.mixing.varying)


def maximise(sample: Sample, solution: Solution, runner: Runner | None = None, quick: bool = False) -> Solution:
    """Take a solution to the maximum of the likelihood; ``converged`` tells whether the gradient vanished.

    Under REML, the fixed effects end at their joint mode with the random ones. If ``quick``, quadrature corrects the
    likelihood at Laplace's optimum, and does not move it.
    """
    return solution if solution.finished else replace(_maximise(sample, solution, runner, quick), finished=True)


def _maximise(sample: Sample, solution: Solution, runner: Runner | None, quick: bool) -> Solution:
    exact = is_least_squares(sample, solution)
    refined = remix(sample, solution, EXACT if exact else _NEAR)
    if refined.deviance < solution.deviance + 1 and (
        exact or refined.converged or refined.deviance < solution.deviance
    ):
        solution = refined
    # Where rounding shows in the deviance it cannot be differenced, and the groups' parameters are as good as known.
    rounding = sample.n * sample.scales.rounding / solution.variances.min()
    if (exact and solution.converged) or rounding > 1e-13 or sample.is_exact(solution.variances):
        return solution
    n_nodes = count_nodes(sample, solution)
    affordable = not quick and 0 < n_nodes * sample.n <= (_MOST_IF_NORMAL if sample.is_normal else _MOST_INTEGRATED)
    if affordable and not sample.is_normal:
        return _climb(sample, solution, True, runner)
    laplace = _climb(sample, solution, False, runner, quick)
    solution = _integrated(sample, laplace) if n_nodes else laplace
    # Spread over the groups, a correction moves the optimum by about its square over their count: one step's worth.
    if affordable and (solution.deviance - laplace.deviance) ** 2 > _NEGLIGIBLE * sample.n_groups:
        objective = _Objective(chart_about(sample, laplace, fixed=True, variances=True), MODES, integrated=True)
        solution = replace(_descend(objective, runner, most_steps=0), converged=laplace.converged)
    return solution


def restrict(sample: Sample, solution: Solution, runner: Runner | None = None) -> Solution:
    """Estimate the variances again, by REML."""
    start = replace(solution, mixing=replace(solution.mixing, reml=True), deviance=np.inf, finished=False)
    return maximise(sample, start, runner)


def refit_fixed(sample: Sample, restricted: Solution, runner: Runner | None = None) -> Solution:
    """Give a REML solution the fixed effects that are likeliest at its variances."""
    if is_least_squares(sample, restricted):
        return restricted
    plain = replace(restricted, mixing=replace(restricted.mixing, reml=False))
    found = _descend(_Objective(chart_about(sample, plain, fixed=True, variances=False), MODES), runner)
    return replace(restricted, fixed=found.fixed, linear=found.linear, crossed=found.crossed, modes=found.modes)
