"""Profile limits: the least and the greatest value of a variance parameter that the likelihood allows."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from scipy.optimize import minimize
from scipy.special import chdtri

from mlsr.blas import one_blas_thread
from mlsr.fitting.algebra import inverse
from mlsr.fitting.chart import chart_about
from mlsr.fitting.estimate import Estimate
from mlsr.fitting.laplace import JOINT_MODES, is_least_squares
from mlsr.fitting.mixed import Solution, remix
from mlsr.fitting.sample import Sample
from mlsr.fitting.shapes import as_noise
from mlsr.fitting.state import factors_of, resume
from mlsr.formula.spec import ModelSpec
from mlsr.model.random import RandomTerm

# On a chart, where a standard error is near 1.
_DIFFERENCE = 2e-3
_TOLERANCE, _MOST_STEPS = 3e-3, 60
# The reliability that every direction is given at the chart's origin, since none can rise from zero on a chart.
_LIFT = 1e-3
# A variance this far below its upper limit is zero.
_ZERO = 1e-4

Function = Callable[[Solution], float]


class _Region:
    """The points of a chart at which the deviance is at most ``allowed`` above its least.

    The deviance is Laplace's. Where the estimate maximised an integrated likelihood instead, or the fixed effects are
    taken at their joint mode, a linear term keeps its least at the estimate.
    """

    def __init__(self, sample: Sample, solution: Solution, estimate: Estimate, allowed: float) -> None:
        self.schedule = JOINT_MODES._replace(iterations=1 if is_least_squares(sample, solution) else 40, tolerance=1e-6)
        solution = remix(sample, solution, JOINT_MODES._replace(moments=True))
        lifted = [
            own + _LIFT * _within_terms(estimate, level, information / count)
            for level, (own, information, count) in enumerate(
                zip(estimate.covariances, solution.moments, sample.nesting.counts, strict=False)
            )
        ]
        origin = replace(solution, factors=factors_of(estimate, tuple(lifted)))
        self.chart, self.allowed = chart_about(sample, origin, fixed=False, variances=True), allowed
        self.steps = _DIFFERENCE * np.eye(len(self.chart.directions))
        self.centre = np.zeros(len(self.steps))
        above, below = (self.chart.deviances(side * self.steps, origin, self.schedule) for side in (1, -1))
        self.least, self.tilt = solution.deviance, np.zeros(len(self.steps))
        if not (is_least_squares(sample, solution) or estimate.reml):
            shapes = self.chart.directions[:, self.chart.cuts[-2] :]
            room = np.minimum(origin.shapes - self.chart.limits.least, self.chart.limits.most - origin.shapes)
            self.tilt = np.nan_to_num((above - below) / (2 * _DIFFERENCE)) * (shapes * _DIFFERENCE <= room).all(axis=1)
        self._point, self._near = self.centre, origin

    def _room(self, point: np.ndarray) -> float:
        found = remix(self.chart.sample, self.chart.move(point, self._near), self.schedule)
        if not found.deviance < self.least + 1e3:
            return -1e3
        self._point, self._near = point.copy(), found
        return self.allowed + self.least + self.tilt @ point - found.deviance

    def _room_slopes(self, point: np.ndarray) -> np.ndarray:
        if not np.array_equal(point, self._point):
            self._room(point)
        nearby = self.chart.deviances(point + self.steps, self._near, self.schedule)
        return self.tilt - np.nan_to_num((nearby - self._near.deviance) / _DIFFERENCE, posinf=0.0, neginf=0.0)

    def extreme(self, function: Function, side: int) -> float:
        """Return a function's least or greatest value in the region; NaN if its edge is not found."""
        chart, radius = self.chart, np.sqrt(2 * self.allowed)

        def value(point: np.ndarray) -> float:
            return function(chart.move(point, chart.origin))

        def slopes(point: np.ndarray) -> np.ndarray:
            return (np.array([*map(value, point + self.steps)]) - value(point)) / _DIFFERENCE

        direction, self._near = slopes(self.centre), chart.origin
        start = side * radius * direction / np.linalg.norm(direction)
        if side < 0:
            start /= 2
        # So scaled, the Lagrangian's Hessian starts near the identity.
        scale = -side * radius / np.linalg.norm(slopes(start))
        found = minimize(
            lambda point: scale * value(point),
            start,
            jac=lambda point: scale * slopes(point),
            method="SLSQP",
            constraints={"type": "ineq", "fun": self._room, "jac": self._room_slopes},
            options={"ftol": _TOLERANCE, "maxiter": _MOST_STEPS},
        )
        return value(found.x) if self._room(found.x) > -0.1 else np.nan


def _within_terms(estimate: Estimate, level: int, information: np.ndarray) -> np.ndarray:
    """Invert the information within each of a level's terms."""
    found = np.zeros_like(information)
    for term in estimate.terms:
        if term.level == level:
            block = np.ix_(*[np.searchsorted(estimate.varying, term.parameters)] * 2)
            found[block] = inverse(information[block])
    return found


@np.errstate(all="ignore")
@one_blas_thread()
def limits(spec: ModelSpec, estimate: Estimate, alpha: float) -> dict[tuple[int, ...], tuple[float, ...]]:
    """Profile the estimate's own likelihood.

    Returns
    -------
    dict
        The limits of each standard deviation under ``(level, k)`` and of each correlation under ``(level, j, k)``,
        where ``j`` and ``k`` are parameters; and those of a residual scale under ``()``.
    """
    sample, solution, _ = resume(spec, estimate)
    if not (estimate.terms or sample.family.scaled):
        return {}
    region, found = _Region(sample, solution, estimate, chdtri(1, alpha)), dict[tuple[int, ...], tuple[float, ...]]()

    def row(here: Solution, term: RandomTerm, k: int) -> np.ndarray:
        return here.factors[term.level, estimate.varying.index(k)]

    def spread(variance: Function) -> tuple[float, float]:
        low, high = (region.extreme(variance, side) for side in (-1, 1))
        return 0.0 if low < _ZERO * high else float(np.sqrt(low)), float(np.sqrt(high))

    for term in estimate.terms:
        for place, k in enumerate(term.parameters):
            found[term.level, k] = spread(lambda here: row(here, term, k) @ row(here, term, k))  # noqa: B023
            for j in term.parameters[:place]:

                def correlation(here: Solution) -> float:
                    one, other = row(here, term, j), row(here, term, k)  # noqa: B023
                    return one @ other / np.sqrt((one @ one) * (other @ other))

                # Beside a variance of zero, every correlation is as likely as any other.
                free = not (found[term.level, j][0] and found[term.level, k][0])
                found[term.level, j, k] = (
                    (-1.0, 1.0) if free else tuple(region.extreme(correlation, s) for s in (-1, 1))
                )
    if sample.family.scaled:
        model = estimate.noise.variance
        found[()] = spread(lambda here: as_noise(sample, model, here.variances, here.shapes).pooled_sigma ** 2)
    return found
