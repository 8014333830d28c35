"""Coordinates about a solution in which the deviance's Hessian is near the identity."""

from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from mlsr.core.mixed import HELD, Limits, Schedule
from mlsr.fitting.algebra import square_root
from mlsr.fitting.mixed import Solution, arrange, condition, remix, run, stage
from mlsr.fitting.sample import Sample
from mlsr.fitting.shapes import shapes_of

MODES = Schedule(HELD, iterations=40, steps=0, tolerance=1e-8, moments=False)

_MOST_VARIANCES = 30
_MOST_LINEAR = 30
_PROBE = 0.02


@dataclass(frozen=True, eq=False)
class Chart:
    """Each row of ``directions`` changes the fixed effects, the linear coefficients, the factors, the logarithms of the
    variances of some ``classes`` of groups, and the shapes, which are laid end to end between the ``cuts``."""

    sample: Sample
    origin: Solution
    directions: np.ndarray
    cuts: np.ndarray
    classes: np.ndarray
    limits: Limits

    def _at(self, points: np.ndarray) -> list[np.ndarray]:
        origin, change = self.origin, points @ self.directions
        fixed, linear, factors, log_variances, shapes = (change[..., low:high] for low, high in pairwise(self.cuts))
        return [
            origin.fixed + fixed,
            origin.linear + linear,
            origin.factors + factors.reshape(*points.shape[:-1], *origin.factors.shape),
            origin.variances * np.exp(log_variances.clip(-50, 50))[..., self.classes],
            (origin.shapes + shapes).clip(self.limits.least, self.limits.most),
        ]

    def move(self, point: np.ndarray, near: Solution) -> Solution:
        """Go to a point, with the modes of a solution near it."""
        fixed, linear, factors, variances, shapes = self._at(point)
        return replace(near, fixed=fixed, linear=linear, factors=factors, variances=variances, shapes=shapes)

    def deviances(self, points: np.ndarray, near: Solution, schedule: Schedule) -> np.ndarray:
        """Find the deviance at several points, in one call of the kernel."""
        programs, state = stage(self.sample, near.tree, near.mixing, near, warm=True, count=len(points))
        fixed, linear, state.factors[:], state.variances[:], state.shapes[:] = self._at(points)
        state.fixed[:] = fixed[:, arrange(self.sample, near.mixing, len(near.fixed)).order]
        state.coefficients[:, state.coefficients.shape[1] - len(near.linear) :] = linear
        run(self.sample, programs, near.mixing, schedule, state)
        return state.deviance

    def is_at_least(self, point: np.ndarray) -> np.ndarray:
        """Mark the coordinates whose shape has reached its lower limit."""
        shapes = self.directions[:, self.cuts[-2] :]
        return (shapes != 0) @ (self.origin.shapes + point @ shapes <= self.limits.least)


def _fixed_directions(sample: Sample, solution: Solution) -> np.ndarray:
    """List directions for the fixed effects and the linear coefficients.

    Very many coefficients leave their joint mode only together: as the equation's parameters lead them, and in
    proportion to their size.
    """
    p, m = len(solution.fixed), len(solution.linear)
    covariance = condition(sample, solution, reml=True, detailed=False).linearised.trailing.system
    places = len(covariance) - 1 - p + np.append(arrange(sample, solution.mixing, p).back, np.arange(-m, 0))
    root = square_root(covariance[np.ix_(places, places)] / 2)
    root = root[:, root.any(axis=0)]
    if m > _MOST_LINEAR:
        scaling = np.linalg.lstsq(root, np.append(np.zeros(p), solution.linear))[0]
        root = root @ np.linalg.qr(np.column_stack([root[:p].T, scaling]))[0]
    return root.T


def _factor_directions(sample: Sample, solution: Solution) -> tuple[np.ndarray, np.ndarray]:
    """Rotate each term's factor to its principal axes, and list the directions in which it may change."""
    factors, directions, mixing = solution.factors.copy(), [], solution.mixing
    for level, parameters in mixing.terms(sample.open_levels):
        n_groups, places = sample.nesting.counts[level], np.searchsorted(mixing.varying, parameters)
        block = np.ix_(places, places)
        information = np.nan_to_num(solution.moments[level][block] / n_groups, posinf=0.0, neginf=0.0)
        scale, root = np.sqrt(np.diag(information).clip(1e-300)), square_root(information)
        left, reach, right = np.linalg.svd(root.T @ factors[level][block])
        axes = np.linalg.pinv(root.T / scale) @ left / scale[:, None]
        factors[level][block] = factors[level][block] @ right.T
        for column in np.flatnonzero(reach > 1e-4):
            for row in range(column, len(places)):
                curvature = n_groups * (4 if row == column else 2) * max(reach[column] ** 2, 0.05)
                directions.append(np.zeros_like(factors))
                directions[-1][level, places, places[column]] = axes[:, row] / np.sqrt(curvature)
    return factors, np.reshape(directions, (len(directions), factors.size))


def _shape_directions(sample: Sample, solution: Solution, limits: Limits) -> np.ndarray:
    """Scale each estimated shape by the deviance's curvature in it."""
    directions = []
    for axis in np.eye(len(solution.shapes))[limits.least < limits.most]:
        middle = solution.shapes.clip(limits.least + _PROBE * axis, limits.most - _PROBE * axis)
        below, here, above = (
            remix(sample, replace(solution, shapes=middle + step * axis), MODES).deviance
            for step in (-_PROBE, 0, _PROBE)
        )
        directions.append(axis / np.sqrt(np.fmax((below + above - 2 * here) / _PROBE**2, 0.25)))
    return np.reshape(directions, (len(directions), len(solution.shapes)))


def _diagonal(blocks: list[np.ndarray]) -> np.ndarray:
    """Do as SciPy's ``block_diag``, which takes as long as a small fit."""
    rows, columns = np.cumsum([(0, 0), *(block.shape for block in blocks)], axis=0).T
    joined = np.zeros((rows[-1], columns[-1]))
    for place, block in enumerate(blocks):
        joined[rows[place] : rows[place + 1], columns[place] : columns[place + 1]] = block
    return joined


def chart_about(sample: Sample, solution: Solution, fixed: bool, variances: bool) -> Chart:
    """Chart the ``fixed`` effects, the parameters of the ``variances`` and the noise, or both."""
    limits, classes = shapes_of(sample, solution.mixing.variance)[1], np.zeros(sample.n_groups, int)
    if solution.mixing.variance == "group" and sample.n_groups <= _MOST_VARIANCES:
        classes = np.unique(sample.variance_classes, return_inverse=True)[1]
    p, m = len(solution.fixed), len(solution.linear)
    factors, turns = _factor_directions(sample, solution)
    blocks = [
        _fixed_directions(sample, solution) if fixed else np.zeros((0, p + m)),
        turns[: None if variances else 0],
        np.diag(np.bincount(classes, sample.sizes) ** -0.5)[: None if variances and sample.family.scaled else 0],
        _shape_directions(sample, solution, limits) if variances else np.zeros((0, len(solution.shapes))),
    ]
    cuts = np.cumsum([0, p, m, factors.size, classes.max() + 1, len(solution.shapes)])
    return Chart(sample, replace(solution, factors=factors), _diagonal(blocks), cuts, classes, limits)
