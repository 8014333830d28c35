"""The best optimum of one structure's likelihood, or the one that the user's start leads to."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Literal

import numpy as np

from mlsr.errors import DataError
from mlsr.fitting.algebra import is_identifiable
from mlsr.fitting.landscape import DESCENT, Landscape
from mlsr.fitting.laplace import is_least_squares, maximise
from mlsr.fitting.mirrors import by_naturalness
from mlsr.fitting.mixed import CLOSE, Mixing, Solution, solve, staged
from mlsr.fitting.own_curves import OwnCurves
from mlsr.fitting.polish import polish, residuals
from mlsr.fitting.sample import Sample
from mlsr.fitting.shapes import as_noise
from mlsr.parallel import Runner
from mlsr.structures.program import evaluate
from mlsr.structures.roles import roles_in
from mlsr.structures.tree import Tree, n_parameters

_MOST_MIRRORS, _RUNNERS_UP = 6, 3
# How far the groups' starts may lie from a curve: on it, in its basin, with its common parameters, or anywhere.
_Reach = Literal["pooled", "near", "branch", "anywhere"]

_NEARLY_A_MIRROR = 1.05
# Differences in deviance: what the alternation leaves unsettled, what ``maximise`` may still change, and a clear gain.
_EQUAL, _UNDECIDED, _CLEAR = 0.1, 4.0, 1.0


def _has_own_curves(sample: Sample, tree: Tree, mixing: Mixing) -> bool:
    """Tell whether groups are large enough to be fitted apart, and need it."""
    return bool(mixing.varying and roles_in(tree).nonlinear and np.median(sample.sizes) >= n_parameters(tree) + 3)


def _fit(sample: Sample, tree: Tree, mixing: Mixing, starts: np.ndarray) -> Solution:
    return solve(sample, tree, mixing, starts, staged(CLOSE, starts))


def _least_squares(sample: Sample, tree: Tree, mixing: Mixing, theta: np.ndarray) -> Solution:
    """Fit a model in which nothing varies. The polished point stands unless the likelihood is of another kind."""
    rows = sample.working
    theta, reached = polish(tree, rows, theta)
    solution = _fit(sample, tree, mixing, theta[None])
    least, its = (np.sum(residuals(tree, rows, point) ** 2) for point in (theta, solution.fixed))
    if roles_in(tree).has_corners and mixing.variance == "common" and 0 < least < its:
        # Gauss-Newton steps leave a minimum that sits on a corner.
        solution, its = replace(solution, deviance=solution.deviance + sample.n * np.log(least / its)), least
    stands = is_least_squares(sample, solution) and abs(its - least) <= 1e-6 * least + 1e-20 * np.sum(
        (rows.root_weights * rows.y) ** 2
    )
    return replace(solution, fixed=theta, converged=reached, finished=True) if stands else solution


def _fits(sample: Sample, tree: Tree, mixing: Mixing, theta: np.ndarray, seed: int, reach: _Reach) -> list[Solution]:
    """Fit the model from one curve, and from the groups' own curves as far as ``reach`` lets them stray from it."""
    if not mixing.varying and sample.is_normal and not len(sample.linear.hosts):
        return [_least_squares(sample, tree, mixing, theta)]
    routes = [theta[None]]
    if reach != "pooled" and _has_own_curves(sample, tree, mixing):
        own = OwnCurves(sample, tree, theta, seed)
        routes.append(own.points)
        if reach != "near" and (roles_in(tree).angles or own.have_strays()):
            routes.append(own.searched(own.typical() if reach == "anywhere" else theta, mixing.varying))
    return [_fit(sample, tree, mixing, starts) for starts in routes]


def _is_near(first: Solution, second: Solution) -> bool:
    reach = 0.1 * np.abs(first.fixed) + first.group_modes.std(axis=0)
    return bool((np.abs(first.fixed - second.fixed) <= reach).all())


def _choose(sample: Sample, x: np.ndarray, solutions: list[Solution], runner: Runner | None) -> Solution:
    """Take the likeliest solution or, of equal ones, the most natural."""
    solutions = sorted(solutions, key=lambda solution: solution.deviance)
    best = solutions[0]
    close = [each for each in solutions if _EQUAL < each.deviance - best.deviance < _UNDECIDED]
    if best.mixing.varying and (rivals := [each for each in close if not _is_near(best, each)]):
        equal = [each for each in solutions if each.deviance <= best.deviance + _EQUAL]
        finished = [maximise(sample, each, runner) for each in (_most_natural(x, equal), *rivals[:2])]
        solutions = sorted(finished, key=lambda solution: solution.deviance)
    tolerance = _EQUAL if best.mixing.varying else 1e-7 * sample.n
    return _most_natural(x, [each for each in solutions if each.deviance <= solutions[0].deviance + tolerance])


def _most_natural(x: np.ndarray, solutions: list[Solution]) -> Solution:
    return solutions[by_naturalness(solutions[0].tree, x, np.array([each.fixed for each in solutions]))[0]]


def _best(sample: Sample, landscape: Landscape, mixing: Mixing, runner: Runner | None) -> Solution | None:
    """Give a fit to each good curve through all rows. Mirrors of one curve are different mixed models."""
    if not len(landscape.losses):
        return None
    natural, *mirrors = landscape.mirrors()[: _MOST_MIRRORS if mixing.varying else 1]
    starts: list[tuple[np.ndarray, _Reach]] = [(natural, "anywhere")]
    for theta, ratio in [*((theta, 1.0) for theta in mirrors), *landscape.runners_up(_RUNNERS_UP)]:
        starts.append((theta, "near" if ratio < _NEARLY_A_MIRROR else "pooled"))
    tree, seed = landscape.tree, landscape.seed
    solutions = [each for theta, reach in starts for each in _fits(sample, tree, mixing, theta, seed, reach)]
    defined = [solution for solution in solutions if solution.deviance < np.inf]
    return _choose(sample, landscape.rows.x, defined, runner) if defined else None


def _led(sample: Sample, landscape: Landscape, mixing: Mixing, start: np.ndarray) -> Solution | None:
    """Follow a start through the curve for all rows and, if it is complete, straight into the mixed model."""
    starts = [landscape.follow(start), start if mixing.varying and np.isfinite(start).all() else None]
    tree, seed = landscape.tree, landscape.seed
    solutions = [
        each for theta in starts if theta is not None for each in _fits(sample, tree, mixing, theta, seed, "branch")
    ]
    return min((each for each in solutions if each.deviance < np.inf), key=lambda each: each.deviance, default=None)


def _is_determined(landscape: Landscape, theta: np.ndarray, other: np.ndarray) -> bool:
    """Tell whether the curve at ``theta`` responds to every parameter, on the scale of the way to ``other``."""
    x, y, root_weights, _ = landscape.rows
    slopes = root_weights * evaluate(landscape.tree, x, theta[None], np.zeros(len(y), int), gradient=True)[1]
    moves = np.linalg.norm(slopes, axis=1) * (np.abs(theta) + np.abs(other))
    felt = moves[landscape.roles.nonlinear] > 1e-7 * np.linalg.norm(root_weights * y)
    return bool(felt.all()) and is_identifiable(slopes @ slopes.T)


def climb_from(sample: Sample, stuck: Solution, starts: Sequence[np.ndarray], runner: Runner | None) -> Solution:
    """Go uphill from each start until a fit converges; return the best of these and one that did not.

    Alternation can drift along a curved valley, so here it only starts the variances.
    """
    for start in starts:
        near = solve(sample, stuck.tree, stuck.mixing, start[None], CLOSE._replace(iterations=1))
        if near.deviance < np.inf and (found := maximise(sample, near, runner)).deviance < stuck.deviance - _EQUAL:
            stuck = found
        if stuck.converged:
            break
    return stuck


def look_again(sample: Sample, stuck: Solution, seed: int, runner: Runner | None) -> Solution:
    """Search afresh after a fit that did not converge, on what it makes of the rows; return the better of the two.

    One curve through the raw rows can mislead, where groups, covariates or the link bend it. The working response
    about the population's curve is rid of these. A fit that runs to infinity as a rate goes to zero often has its
    optimum at a rate of the other sign, so those are tried too.
    """
    family, rows, eta = sample.family, sample.rows, stuck.fitted(sample)
    noise, mean = as_noise(sample, stuck.mixing.variance, stuck.variances, stuck.shapes), family.link.inverse(eta)
    population = evaluate(stuck.tree, rows.x, stuck.fixed[None], np.zeros(sample.n, int))
    slope, scale = family.link.slope(mean), noise.scale(mean, noise.sigma[sample.codes])
    spread = (
        scale / rows.root_weights
        if family.scaled
        else family.variance(mean, scale, noise.shape or 0.0, rows.root_weights**2) ** 0.5
    )
    cleaned = rows._replace(y=population + (rows.y - mean) / slope, root_weights=slope / spread)
    if not np.isfinite(cleaned.y + cleaned.root_weights).all():
        return stuck
    landscape = Landscape(stuck.tree, cleaned, seed + 1).explore()
    if not len(landscape.losses):
        return stuck
    theta, nonlinear = landscape.mirrors()[0], landscape.roles.nonlinear[:_MOST_MIRRORS]
    flipped = theta * (1 - 2 * np.eye(len(theta))[nonlinear])
    return climb_from(sample, stuck, [theta, *landscape.descend(flipped, DESCENT._replace(iterations=0))[0]], runner)


@np.errstate(all="ignore")
def best_optimum(
    sample: Sample, tree: Tree, mixing: Mixing, seed: int, start: np.ndarray | None, runner: Runner | None
) -> tuple[Solution, Solution | None]:
    """Find the optimum to report for one structure, close enough for ``maximise`` to finish.

    If nothing varies and the likelihood is that of least squares, ``fixed`` is already exact to rounding, and
    ``converged`` tells whether it is a minimum.

    Parameters
    ----------
    start
        ``(p,)`` starting values, NaN where there is none.

    Returns
    -------
    solution
        The optimum that ``start`` leads to. Without one, the best optimum, and of equal ones the most natural; so
        too if ``start`` leads to none, because the equation is undefined or flat there.
    better
        A clearly better optimum, if ``start`` led elsewhere; otherwise None.
    """
    landscape = Landscape(tree, sample.working, seed).explore()
    best = _best(sample, landscape, mixing, runner)
    started = start is not None and not np.isnan(start).all() and landscape.roles.nonlinear
    led = _led(sample, landscape, mixing, start) if started and start is not None else None
    if led is None or best is None:
        if (only := led or best) is None:
            raise DataError(
                "No parameter values were found at which the equation is defined in every row. Check it for a division "
                "by zero, or a log, root or power of a negative number; or give start=."
            )
        return only, None
    if _is_determined(landscape, best.fixed, led.fixed) and not _is_determined(landscape, led.fixed, best.fixed):
        return best, None
    if mixing.varying and _EQUAL < led.deviance - best.deviance < _UNDECIDED:
        best, led = maximise(sample, best, runner), maximise(sample, led, runner)
    return led, best if best.deviance < led.deviance - _CLEAR else None
