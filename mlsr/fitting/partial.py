"""Partially pooled fits of a given structure, from a specification to an ``Estimate``."""

from collections.abc import Sequence

import numpy as np

from mlsr.core.linearise import Rows
from mlsr.core.marginal import Nesting
from mlsr.core.variances import HELD, WARM, Schedule
from mlsr.errors import DataError, MlsrError
from mlsr.fitting.estimate import Estimate
from mlsr.fitting.laplace import maximise
from mlsr.fitting.mixed import (
    CLOSE,
    Mixing,
    Solution,
    remix,
    solve,
    transfer,
)
from mlsr.fitting.optima import best_optimum
from mlsr.fitting.sample import Sample, prepare
from mlsr.fitting.separate import is_identifiable
from mlsr.fitting.uncertainty import error_covariances, full_factors, reliabilities, square_root
from mlsr.formula.spec import ModelSpec
from mlsr.parallel import Runner
from mlsr.structures.program import evaluate
from mlsr.structures.tree import Tree, n_parameters, total

_FAR = 1e4
_ROWS_FOR_STARTS = 5000


def near_zero(sample: Sample, column: int) -> Tree:
    """Return a column, less its least value if it is so far from zero that its slope would be lost to rounding."""
    values = sample.rows.x[column]
    far = abs(values[0]) > _FAR * np.ptp(values) > 0
    return ("sub", ("x", column), ("c", float(values.min()))) if far else ("x", column)


def completed(tree: Tree, linear: Sequence[Tree], offsets: Sequence[int]) -> Tree:
    """Add the linear terms, each with a new parameter, and the offset."""
    if not linear and not offsets:
        return tree
    terms = [("mul", ("p", k), term) for k, term in enumerate(linear, n_parameters(tree))]
    return total([tree, *terms, *(("x", column) for column in offsets)])


def linear_tree(terms: Sequence[Tree]) -> Tree:
    """Return an intercept plus a slope for each term."""
    return completed(("p", 0), terms, ())


def independent_columns(sample: Sample, columns: Sequence[int]) -> list[int]:
    """Leave out each column that is a linear function of those before it."""
    if not columns:
        return []
    x = sample.rows.x[list(columns)]
    x = x - x.mean(axis=1, keepdims=True)
    products, kept = x @ x.T, list[int]()
    for place, column in enumerate(columns):
        if np.ptp(sample.rows.x[column]) > 0 and is_identifiable(products[[*kept, place]][:, [*kept, place]]):
            kept.append(place)
    return [columns[place] for place in kept]


def count_variances(sample: Sample, mixing: Mixing) -> int:
    """Count the parameters of the residual distribution."""
    if sample.family != "gaussian":
        return int(sample.family == "negative_binomial")
    return len(np.unique(sample.variance_classes)) if mixing.variance == "group" else 1 + (mixing.variance == "power")


def _typical_mean(sample: Sample, tree: Tree, modes: np.ndarray) -> float:
    means = np.abs(evaluate(tree, sample.rows.x, modes, sample.codes))
    return float(np.exp(np.log(np.maximum(means, sample.least_mean)).mean()))


def as_estimate(sample: Sample, solution: Solution, grouped: bool) -> Estimate:
    """Express a solution on all rows in the user's terms."""
    mixing, p, q = solution.mixing, len(solution.fixed), len(solution.mixing.varying)
    fixed_cov, group_covs = error_covariances(sample, solution)
    n_levels = len(sample.nesting.counts) if grouped else 0
    power = solution.shape if mixing.variance == "power" else 0.0
    scale = _typical_mean(sample, solution.tree, solution.group_modes) ** power if power else 1.0
    covariances = q * (q + 1) // 2 if mixing.correlated else q
    return Estimate(
        tree=solution.tree,
        pooling="partial",
        fixed=solution.fixed,
        fixed_cov=fixed_cov,
        varying=np.isin(np.arange(p), mixing.varying),
        correlated=mixing.correlated,
        covariances=tuple(factor @ factor.T for factor in full_factors(solution))[:n_levels],
        coefficients=tuple(np.split(solution.modes, np.cumsum(sample.nesting.counts)[:-1]))[:n_levels],
        coefficient_covs=tuple(group_covs)[:n_levels],
        variance=mixing.variance,
        sigma=np.sqrt(solution.variances) / scale,
        power=power,
        power_floor=sample.least_mean,
        dispersion=float(np.exp(solution.shape)) if sample.family == "negative_binomial" else np.inf,
        llf=-solution.deviance / 2,
        n_estimated=p + n_levels * covariances + count_variances(sample, mixing),
        converged=solution.converged,
        singular=bool(reliabilities(sample, solution).min(initial=1.0) < 1e-6),
    )


def _as_solution(sample: Sample, estimate: Estimate) -> Solution:
    """Invert ``as_estimate``, as far as a warm start needs."""
    varying = np.flatnonzero(estimate.varying)
    blocks = np.array([cov[np.ix_(varying, varying)] for cov in estimate.covariances] or [np.zeros((0, 0))])
    modes = np.concatenate(estimate.coefficients or [estimate.fixed[None]])
    scale = _typical_mean(sample, estimate.tree, modes[-sample.n_groups :]) ** estimate.power if estimate.power else 1
    return Solution(
        tree=estimate.tree,
        mixing=Mixing(tuple(varying.tolist()), estimate.correlated, estimate.variance),
        fixed=estimate.fixed,
        factors=square_root(blocks) if estimate.correlated else np.sqrt(blocks),
        modes=modes,
        variances=(estimate.sigma * scale) ** 2,
        shape=float(np.log(estimate.dispersion)) if sample.family == "negative_binomial" else estimate.power,
        deviance=np.inf,
        converged=False,
        crosses=np.empty(0),
        moments=np.empty(0),
    )


@np.errstate(all="ignore")
def finish(spec: ModelSpec, estimate: Estimate, runner: Runner | None = None) -> Estimate:
    """Take a search's estimate to the exact maximum of the likelihood."""
    if estimate.pooling == "none":
        return estimate
    sample = prepare(spec)
    start = _as_solution(sample, estimate)
    start = solve(sample, start.tree, start.mixing, start, Schedule(HELD, 3, 0, 1e-3))
    if not start.deviance < np.inf:
        return estimate
    return as_estimate(sample, maximise(sample, start, runner), bool(spec.levels))


@np.errstate(all="ignore")
def fit_structure(
    spec: ModelSpec,
    tree: Tree,
    *,
    varying: Sequence[bool] | None = None,
    variance: str = "common",
    correlated: bool = True,
    start: np.ndarray | None = None,
    seed: int = 0,
    runner: Runner | None = None,
) -> Estimate:
    """Fit one structure, with the specification's linear terms and offset, by maximum likelihood.

    Parameters
    ----------
    varying
        For each parameter, whether it differs between groups; by default all do.
    start
        ``(p,)`` starting values, NaN where there is none.
    """
    sample, p = prepare(spec), n_parameters(tree)
    chosen = tuple(k for k in range(p) if spec.levels and (varying is None or varying[k]))
    tree = completed(tree, [near_zero(sample, column) for column in spec.with_role("linear")], spec.with_role("offset"))
    if start is not None:
        start = np.append(start, np.full(n_parameters(tree) - p, np.nan))
    small = sample.thinned(200, _ROWS_FOR_STARTS) if chosen and sample.n > 2 * _ROWS_FOR_STARTS else sample
    solution, _ = best_optimum(small, tree, Mixing(chosen, correlated, variance), seed, start, runner)
    if correlated and len(chosen) > 1:
        # A singular covariance can be a local optimum, and the uncorrelated fit is a start on the other side.
        apart = remix(small, solution, correlated=False)
        rival = remix(small, apart, CLOSE._replace(start=WARM), correlated=True)
        solution = rival if rival.deviance < solution.deviance - 0.05 else solution
    if small is not sample:
        solution = transfer(small, solution, sample)
    if not solution.deviance < np.inf:
        raise DataError(
            "No parameter values were found at which the equation is defined in every row. Check it for a division "
            "by zero, or a log, root or power of a negative number; or give start=."
        )
    return as_estimate(sample, maximise(sample, solution, runner), bool(spec.levels))


def fit_linear(spec: ModelSpec, *, slopes: bool = True) -> Estimate:
    """Fit the linear mixed model: a random intercept and, for predictors that vary within groups, random slopes.

    Parameter 0 is the intercept. Predictors follow in order, less aliased ones, and then the linear terms.
    """
    sample, linear = prepare(spec), spec.with_role("linear")
    predictors = sorted(spec.with_role("search") + spec.with_role("group"))
    kept = [column for column in independent_columns(sample, [*linear, *predictors]) if column not in linear]
    varying = [True, *(slopes and spec.roles[column] == "search" and sample.varies_within(column) for column in kept)]
    return fit_structure(spec, linear_tree([near_zero(sample, column) for column in kept]), varying=varying)


def calibrate(
    estimate: Estimate,
    family: str,
    x: np.ndarray,
    y: np.ndarray,
    weights: np.ndarray,
    prior_mean: np.ndarray,
    prior_cov: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Return a new group's conditional modes ``(p,)`` and their covariance, from its rows and a normal prior."""
    p = len(prior_mean)
    nesting = Nesting(np.ones(1, np.int64), np.zeros(1, np.int64), np.ones(1, np.int64))
    solution = Solution(
        tree=estimate.tree,
        mixing=Mixing(tuple(range(p))),
        fixed=np.array(prior_mean, float),
        factors=square_root(prior_cov)[None],
        modes=np.array(prior_mean, float)[None],
        variances=np.array([np.mean(estimate.sigma**2)]),
        shape=float(np.log(estimate.dispersion)) if family == "negative_binomial" else 0.0,
        deviance=np.inf,
        converged=False,
        crosses=np.empty(0),
        moments=np.empty(0),
    )
    for _ in range(10 if estimate.power else 1):
        means = np.abs(evaluate(estimate.tree, x, solution.modes, np.zeros(len(y), int)))
        root_weights = np.sqrt(weights) / np.maximum(means, estimate.power_floor) ** estimate.power
        rows = Rows(np.array(x, float, order="C"), np.array(y, float), root_weights, np.array([0, len(y)]))
        sample = Sample(rows, nesting, family, 0.0, 0.0, np.zeros(1, int))
        solution = solve(sample, solution.tree, solution.mixing, solution, Schedule(HELD, 100, 0, 1e-9))
    if not solution.deviance < np.inf:
        raise MlsrError("The equation is undefined at the new rows. Check that their predictors are in range.")
    factor = solution.factors[0]
    precision = np.eye(p) + factor.T @ solution.crosses[0, :p, :p] @ factor / solution.variances[0]
    return solution.modes[0], factor @ np.linalg.solve(precision, factor.T)
