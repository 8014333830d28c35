"""Fits of a given equation, from a specification to an ``Estimate``."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from mlsr.blas import one_blas_thread
from mlsr.core.mixed import COLD, WARM
from mlsr.errors import DataError
from mlsr.fitting.chart import MODES
from mlsr.fitting.equation import split
from mlsr.fitting.estimate import Estimate
from mlsr.fitting.laplace import maximise, refit_fixed, restrict
from mlsr.fitting.linear import linear_model
from mlsr.fitting.mixed import CLOSE, EXACT, Mixing, Solution, is_singular, remix, solve, transfer
from mlsr.fitting.optima import best_optimum, climb_from, look_again
from mlsr.fitting.sample import Sample, prepare
from mlsr.fitting.separate import QUICK, least_squares, pooled
from mlsr.fitting.state import as_estimate, resume
from mlsr.formula.spec import ModelSpec
from mlsr.formula.table import listing
from mlsr.model.random import RandomTerm, terms_at, varying_in
from mlsr.parallel import Runner
from mlsr.structures.program import linear_parameters, pack
from mlsr.structures.tree import Tree, columns, n_parameters

_GROUPS_FOR_STARTS, _ROWS_FOR_STARTS = 200, 5000
_COLLAPSED = 1e-10


def _off_the_boundary(sample: Sample, solution: Solution) -> Solution:
    """A singular covariance can be a local optimum, and the uncorrelated fit is a start on the other side."""
    terms = solution.mixing.written
    if not any(len(term.parameters) > 1 and is_singular(sample, solution, term) for term in terms):
        return solution
    apart = remix(sample, solution, written=tuple(part for term in terms for part in terms_at(*term, False)))
    rival = remix(sample, apart, CLOSE._replace(start=WARM), written=terms)
    return rival if rival.deviance < solution.deviance - 0.05 else solution


def _approach_line(sample: Sample, tree: Tree, mixing: Mixing) -> Solution:
    """An equation that is linear in its parameters has one optimum for given variances."""
    start = np.zeros((1, n_parameters(tree)))
    if start.size:
        start = np.nan_to_num(least_squares(pack([tree]), pooled(sample.working), QUICK, 0)[0][0])
    first = replace(mixing, variance="common") if mixing.variance != "group" else mixing
    exact = first == mixing and sample.is_normal and sample.times is None
    solution = solve(sample, tree, first, start, EXACT._replace(start=COLD) if exact else CLOSE)
    solution = _off_the_boundary(sample, replace(solution, finished=exact and solution.converged))
    return solution if first == mixing else remix(sample, solution, variance=mixing.variance)


def _approach_curve(
    sample: Sample, tree: Tree, mixing: Mixing, seed: int, start: np.ndarray | None, runner: Runner | None
) -> tuple[Solution, Solution | None]:
    large = mixing.varying and sample.n > 2 * _ROWS_FOR_STARTS
    small = (
        sample.thinned(_GROUPS_FOR_STARTS, _ROWS_FOR_STARTS).without_crossed(_GROUPS_FOR_STARTS) if large else sample
    )
    solution, better = best_optimum(small, tree, mixing, seed, start, runner)
    solution = _off_the_boundary(small, solution)
    return (
        (transfer(small, solution, sample), better and transfer(small, better, sample)) if large else (solution, better)
    )


def _check_collapse(spec: ModelSpec, sample: Sample, solution: Solution) -> None:
    """Refuse a variance by group that runs to zero in a few groups, and takes the likelihood to infinity."""
    sizes = sample.group_means((sample.rows.y * sample.rows.root_weights) ** 2)
    exact = solution.variances < _COLLAPSED * np.minimum(
        np.median(solution.variances), np.where(sizes > 0, sizes, np.inf)
    )
    if exact.any():
        level = spec.levels[-1]
        raise DataError(
            f"The equation can pass through every row of {level.name} {listing(level.labels[exact])}, so a variance "
            "for each group has no estimate there. Leave out variance='group', or merge or drop such groups."
        )


def _conclude(sample: Sample, solution: Solution, reml: bool, runner: Runner | None) -> Solution:
    if not solution.deviance < np.inf:
        raise DataError(
            "No parameter values were found at which the equation is defined in every row. Check it for a division "
            "by zero, or a log, root or power of a negative number; or give start=."
        )
    if reml:
        return refit_fixed(sample, restrict(sample, solution, runner), runner)
    return maximise(sample, solution, runner)


@np.errstate(all="ignore")
@one_blas_thread()
def fit_structure(
    spec: ModelSpec,
    whole: Tree,
    terms: Sequence[RandomTerm],
    *,
    pinned: Sequence[int] = (),
    lognormal: Sequence[int] = (),
    variance: str = "common",
    reml: bool = False,
    start: np.ndarray | None = None,
    seed: int = 0,
    runner: Runner | None = None,
) -> tuple[Estimate, Estimate | None]:
    """Fit a whole equation, linear terms and offset included.

    Parameters
    ----------
    terms, pinned, lognormal, reml
        As in ``Estimate``.
    variance
        The variance model. Under ``group``, every innermost group has its own.
    start
        Starting values for the first parameters, in their own units; NaN where there is none.

    Returns
    -------
    estimate
        At the optimum that ``start`` leads to, or else at the best.
    better
        At a clearly better optimum, if ``start`` led elsewhere; otherwise None.
    """
    parts = split(spec, whole, varying_in(terms), lognormal)
    sample = prepare(spec, parts.linear(spec), sorted(columns(parts.tree)))
    sample = replace(sample, classes=np.arange(sample.n_groups))
    written = tuple(RandomTerm(level, parts.in_tree(own)) for level, own in terms)
    mixing, p = Mixing(variance=variance, written=written, pinned=parts.in_tree(pinned)), n_parameters(parts.tree)
    if len(linear_parameters(parts.tree)) == p:
        found = [_conclude(sample, _approach_line(sample, parts.tree, mixing), reml, runner)]
    else:
        if start is not None:
            start = np.append(start, np.full(len(parts.places) - len(start), np.nan))
            start[list(lognormal)] = np.log(start[list(lognormal)])
            start = start[list(parts.places[:p])]
        approached = _approach_curve(sample, parts.tree, mixing, seed, start, runner)
        found = [_conclude(sample, each, reml, runner) for each in approached if each]
        if not (reml or found[0].converged):
            if start is not None and np.isfinite(start).all():
                found[0] = climb_from(sample, found[0], [start], runner)
            else:
                found[0] = look_again(sample, found[0], seed, runner)
    _check_collapse(spec, sample, found[0])
    estimate, *others = (as_estimate(sample, each, parts, bool(spec.levels)) for each in found)
    return estimate, next((other for other in others if other.llf > estimate.llf + 0.5), None)


def fit_linear(spec: ModelSpec, *, slopes: bool = True, variance: str = "common", reml: bool = False) -> Estimate:
    """Fit the linear mixed model, as ``linear_model`` describes it."""
    whole, terms, pinned = linear_model(spec, slopes)
    return fit_structure(spec, whole, terms, pinned=pinned, variance=variance, reml=reml)[0]


def refit(spec: ModelSpec, estimate: Estimate, seed: int) -> Estimate:
    """Fit an estimate's equation to a specification of the same rows that has no levels."""
    variance = "common" if estimate.noise.variance == "group" else estimate.noise.variance
    options = {"pinned": estimate.pinned, "lognormal": estimate.lognormal, "variance": variance, "reml": estimate.reml}
    return fit_structure(spec, estimate.tree, (), start=estimate.natural(estimate.fixed), seed=seed, **options)[0]  # type: ignore[arg-type]


@np.errstate(all="ignore")
@one_blas_thread()
def restricted(spec: ModelSpec, estimate: Estimate, runner: Runner | None = None) -> Estimate:
    """Estimate a search's finalist again, by REML."""
    sample, start, parts = resume(spec, replace(estimate, reml=False))
    start = remix(sample, start, MODES._replace(iterations=3, tolerance=1e-3, moments=True))
    if not start.deviance < np.inf:
        return estimate
    return as_estimate(sample, _conclude(sample, start, True, runner), parts, bool(spec.levels))
