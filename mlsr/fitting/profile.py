"""Profile limits: the least and the greatest value of a variance parameter that the likelihood allows."""

import contextlib
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import combinations

import numpy as np
from scipy.optimize import minimize
from scipy.special import chdtri

from mlsr.blas import one_blas_thread
from mlsr.core.likelihoods import OWN
from mlsr.fitting.algebra import inverse
from mlsr.fitting.chart import chart_about
from mlsr.fitting.estimate import Estimate
from mlsr.fitting.laplace import JOINT_MODES, is_least_squares
from mlsr.fitting.mixed import Solution, remix
from mlsr.fitting.sample import Sample
from mlsr.fitting.shapes import as_noise
from mlsr.fitting.state import factors_of, resume
from mlsr.formula.spec import ModelSpec

# On a chart, where a standard error is near 1: the step for differences, and how far a tilt holds.
_DIFFERENCE, _TILTED = 0.01, 4.0
# A point is a limit if its deviance is this near the edge, and the two gradients' cosine this near 1.
_NEAR, _PARALLEL = 0.03, 3e-4
_ATTEMPTS, _MOST_STEPS = 12, 20
# The reliability that every direction is given at the chart's origin, since none can rise from zero on a chart.
_LIFT = 1e-3
# A variance this far below its upper limit is zero, and a correlation this near 1 is 1.
_ZERO = 1e-3

Function = Callable[[Solution], float]


class _Found(Exception):
    """Ends a search as soon as the limit is known well enough."""


class _Region:
    """The points of a chart at which the deviance is at most ``allowed`` above its least.

    The deviance is Laplace's, with the fixed effects at their joint mode. Where that is not quite what the estimate
    maximised, a tilt puts its least at the estimate. A shape at its limit counts as known, as does the family's own
    if it is ``held``.
    """

    def __init__(self, sample: Sample, solution: Solution, estimate: Estimate, allowed: float, held: bool) -> None:
        exact = is_least_squares(sample, solution)
        self.settling = JOINT_MODES._replace(iterations=1 if exact else 15, tolerance=1e-5)
        self.following = JOINT_MODES._replace(iterations=1 if exact else 2, tolerance=0.0)
        solution = remix(sample, solution, JOINT_MODES._replace(moments=True))
        lifted = [own.copy() for own in estimate.covariances]
        for level, parameters in estimate.terms:
            block = np.ix_(*[np.searchsorted(estimate.varying, parameters)] * 2)
            lifted[level][block] += _LIFT * sample.nesting.counts[level] * inverse(solution.moments[level][block])
        origin = replace(solution, factors=factors_of(estimate, tuple(lifted)))
        chart = chart_about(sample, origin, fixed=False, variances=True)
        margins = np.minimum(origin.shapes - chart.limits.least, chart.limits.most - origin.shapes)
        margins[OWN] *= not held
        free = (chart.directions[:, chart.cuts[-2] :] * _DIFFERENCE <= margins).all(axis=1)
        chart, k = replace(chart, directions=chart.directions[free]), free.sum()
        self.allowed, self.edge = allowed, solution.deviance + allowed
        self.steps, self.tilt = _DIFFERENCE * np.eye(k + 1, k, -1), np.zeros(k)
        # The last point whose modes were found, its solution, and the deviance's slopes there if they are known.
        self.point, self.near, self.slopes = np.full(k, np.nan), origin, np.zeros(0)
        if not (exact or estimate.reml):
            self.chart = replace(chart, origin=replace(origin, factors=_nearest(chart.origin, solution)))
            self.tilt = -self.room_slopes(np.zeros(k))
        self.chart = chart

    def room(self, point: np.ndarray) -> float:
        """Return how far the deviance is below the edge."""
        if not np.array_equal(point, self.point):
            found = remix(self.chart.sample, self.chart.move(point, self.near), self.settling)
            if not found.deviance < self.edge + 1e3:
                return -1e3
            self.point, self.near, self.slopes = point.copy(), found, np.zeros(0)
        return self.edge + _TILTED * self.tilt @ np.tanh(point / _TILTED) - self.near.deviance

    def room_slopes(self, point: np.ndarray) -> np.ndarray:
        """Differentiate that. All points take equally many steps from the same modes, so their errors cancel."""
        self.room(point)
        if not len(self.slopes):
            deviances = self.chart.deviances(self.point + self.steps, self.near, self.following)
            self.slopes = (deviances[1:] - deviances[0]) / _DIFFERENCE - _DIFFERENCE / 2
        return self.tilt / np.cosh(point / _TILTED) ** 2 - np.nan_to_num(self.slopes, posinf=0.0, neginf=0.0)

    def greatest(self, function: Function, bound: float = np.inf) -> float:
        """Return a function's greatest value in the region, or any at or past a ``bound`` that it comes to."""
        chart, radius, centre = self.chart, np.sqrt(2 * self.allowed), np.zeros(len(self.point))

        def value(point: np.ndarray) -> float:
            return function(chart.move(point, chart.origin))

        def slopes(point: np.ndarray) -> np.ndarray:
            values = np.array([*map(value, point + 1e-3 * self.steps)])
            return (values[1:] - values[0]) / (1e-3 * _DIFFERENCE)

        best: float = value(centre)

        def room(point: np.ndarray) -> float:
            nonlocal best
            if (left := self.room(point)) > -_NEAR and (best := max(best, value(point))) >= bound:
                raise _Found
            return left

        def room_slopes(point: np.ndarray) -> np.ndarray:
            nonlocal best
            inward, uphill = self.room_slopes(point), slopes(point)
            ratio, left = np.linalg.norm(uphill) / np.linalg.norm(inward), self.room(point)
            if abs(left) < 5 * _NEAR and -ratio * (inward @ uphill) > (1 - _PARALLEL) * (uphill @ uphill):
                best = value(point) + ratio * left
                raise _Found
            return inward

        direction, self.point, self.near = slopes(centre), centre * np.nan, chart.origin
        start = radius * direction / np.linalg.norm(direction) / (1 + np.isfinite(bound))
        with contextlib.suppress(_Found):
            # The deviance flattens far out, so each attempt stays in a box, about where the last one got to.
            for _ in range(_ATTEMPTS):
                width, before = max(radius, np.abs(start).max()), best
                # So scaled, the Lagrangian's Hessian starts near the identity.
                scale = -np.maximum(np.linalg.norm(self.room_slopes(start)), 0.1) / np.linalg.norm(slopes(start))
                start = minimize(
                    lambda point, scale: scale * value(point),
                    start,
                    (scale,),
                    jac=lambda point, scale: scale * slopes(point),
                    method="SLSQP",
                    bounds=np.add.outer(start, [-width, width]),
                    constraints={"type": "ineq", "fun": room, "jac": room_slopes},
                    options={"ftol": 1e-4, "maxiter": _MOST_STEPS},
                ).x
                if abs(self.room(start)) < _NEAR and abs(scale) * (best - before) < _NEAR:
                    break
        return best

    def of_spread(self, variance: Function) -> tuple[float, float]:
        """Return the limits of a variance's root."""
        high = self.greatest(lambda here: np.sqrt(variance(here))) ** 2
        low = -self.greatest(lambda here: -variance(here), -_ZERO * high)
        return 0.0 if low <= _ZERO * high else float(np.sqrt(low)), float(np.sqrt(high))

    def of_correlation(self, correlation: Function) -> tuple[float, float]:
        """Return a correlation's limits."""
        low, high = (self.greatest(own, 1 - _ZERO) for own in (lambda here: -correlation(here), correlation))
        return -1.0 if low >= 1 - _ZERO else -low, 1.0 if high >= 1 - _ZERO else high


def _nearest(origin: Solution, solution: Solution) -> np.ndarray:
    """Rotate a solution's factors to lie as near as they can to an origin's."""
    left, _, right = np.linalg.svd(np.linalg.pinv(origin.factors) @ solution.factors)
    return solution.factors @ (left @ right).swapaxes(1, 2)


def _covariance(level: int, j: int, k: int, here: Solution) -> float:
    return here.factors[level, j] @ here.factors[level, k]


def _correlation(level: int, j: int, k: int, here: Solution) -> float:
    return _covariance(level, j, k, here) / np.sqrt(_covariance(level, j, j, here) * _covariance(level, k, k, here))


@np.errstate(all="ignore")
@one_blas_thread()
def limits(spec: ModelSpec, estimate: Estimate, alpha: float) -> dict[tuple[int, ...], tuple[float, float]]:
    """Profile the estimate's own likelihood.

    Returns
    -------
    dict
        The limits of each standard deviation under ``(level, k)`` and of each correlation under ``(level, j, k)``,
        where ``j`` and ``k`` are parameters; and those of a residual scale under ``()``.
    """
    sample, solution, _ = resume(spec, estimate)
    found: dict[tuple[int, ...], tuple[float, float]] = {}
    if not (estimate.terms or sample.family.scaled):
        return found
    # Laplace's approximation flatters heavy tails, whose weight has next to no bearing on the groups' spread.
    rough, slot = sample.family.quadrature, estimate.varying.index
    region = _Region(sample, solution, estimate, chdtri(1, alpha), held=rough)
    for level, own in estimate.terms:
        for k in own:
            found[level, k] = region.of_spread(partial(_covariance, level, slot(k), slot(k)))
        for j, k in combinations(own, 2):
            # Beside a variance of zero, every correlation is as likely as any other.
            found[level, j, k] = (-1.0, 1.0)
            if found[level, j][0] and found[level, k][0]:
                found[level, j, k] = region.of_correlation(partial(_correlation, level, slot(j), slot(k)))
    if sample.family.scaled:
        model = estimate.noise.variance
        region = _Region(sample, solution, estimate, region.allowed, held=False) if rough else region
        found[()] = region.of_spread(
            lambda here: as_noise(sample, model, here.variances, here.shapes).pooled_sigma ** 2
        )
    return found
