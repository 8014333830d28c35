"""An estimate's errors: covariances at the REML estimates of the variances, and their slopes in those variances."""

from dataclasses import replace

import numpy as np

from mlsr.blas import one_blas_thread
from mlsr.core.workspace import Work
from mlsr.fitting.algebra import inverse, square_root
from mlsr.fitting.chart import MODES, Chart, chart_about
from mlsr.fitting.equation import Split
from mlsr.fitting.estimate import Estimate, Uncertainty
from mlsr.fitting.laplace import JOINT_MODES, is_least_squares, restrict
from mlsr.fitting.mixed import Solution, arrange, condition, remix, solve_with_work
from mlsr.fitting.sample import Sample
from mlsr.fitting.separate import separate_uncertainty
from mlsr.fitting.shapes import as_noise, likelihood_of
from mlsr.fitting.state import by_level, resume
from mlsr.formula.spec import ModelSpec

# On a chart, where a standard error is near 1.
_DIFFERENCE = 0.02


def _fixed_columns(sample: Sample, solution: Solution, parts: Split, work: Work) -> np.ndarray:
    """Give the trailing block's column for each parameter of the whole equation."""
    p, m = len(solution.fixed), len(work.present.coefficients)
    places = m + np.append(arrange(sample, solution.mixing, p).back, np.arange(-len(solution.linear), 0))
    return places[np.argsort(parts.places).astype(int)]


def _fixed_cov(unknown: Work, fixed: np.ndarray) -> np.ndarray:
    return unknown.linearised.trailing.system[np.ix_(fixed, fixed)]


def _shared_errors(sample: Sample, known: Work, fixed_root: np.ndarray, fixed: np.ndarray) -> np.ndarray:
    """Return the trailing block's errors that all groups share, as loadings on standard normal variables.

    They are what the ``fixed`` columns explain, and then what the crossed levels' mean effects do: the rows tell one
    level's mean from another's as poorly as from the intercept.
    """
    block, firsts = known.linearised.trailing, known.data.border.firsts
    n_random, covariance = firsts[-1], block.system[: firsts[-1], : firsts[-1]]
    sums = [np.zeros((n_random, 0))]
    for first, last, count in zip(firsts, firsts[1:], sample.nesting.counts, strict=False):
        sums.append(np.zeros((n_random, (last - first) // count)))
        sums[-1][first:last] = np.tile(np.eye(sums[-1].shape[1]), (count, 1))
    with_sums = covariance @ np.hstack(sums)
    loadings = np.zeros((len(block.step), fixed_root.shape[1] + with_sums.shape[1]))
    loadings[fixed, : fixed_root.shape[1]] = fixed_root
    loadings[:n_random] = -covariance @ (block.information[:n_random, n_random:-1] @ loadings[n_random:])
    loadings[:n_random, fixed_root.shape[1] :] = with_sums @ square_root(inverse(np.hstack(sums).T @ with_sums))
    return loadings


def _carry_down(sample: Sample, known: Work, loadings: np.ndarray) -> np.ndarray:
    """Return ``(n_nodes, q, s)``: how the nodes' departures from the fixed effects follow the shared errors."""
    from scipy.sparse import csr_array

    messages, gains, border = known.linearised.messages, known.linearised.posterior.gains, known.data.border
    (n_nodes, q, _), m = gains.shape, len(border.targets)
    evidence = messages.nodes[:-1, :q, :-1] @ loadings[m:]
    for i in range(q if m else 0):
        links = csr_array((messages.links[:, i], border.link_columns, border.bounds), shape=(n_nodes + 1, m))
        evidence[:, i] += (links @ loadings[:m])[:-1]
    departures = np.zeros((n_nodes + 1, q, loadings.shape[1]))
    for nodes in by_level(sample, np.arange(n_nodes)):
        inherited = departures[sample.nesting.parents[nodes]]
        departures[nodes] = inherited - gains[nodes] @ (evidence[nodes] + messages.nodes[nodes, :q, :q] @ inherited)
    return departures[:-1]


def crossed_errors(known: Work, loadings: np.ndarray, level: int, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return a crossed level's ``loadings (count, q, s)``, and its covariances given the fixed effects."""
    border, q = known.data.border, known.linearised.posterior.information.shape[1]
    columns = np.arange(border.firsts[level], border.firsts[level + 1]).reshape(count, -1)
    slots, own, covs = border.targets[columns[0]], np.zeros((count, q, loadings.shape[1])), np.zeros((count, q, q))
    own[:, slots] = loadings[columns]
    covs[:, slots[:, None], slots] = known.linearised.trailing.system[columns[:, :, None], columns[:, None]]
    return own, covs


def _gradient(chart: Chart, point: np.ndarray) -> tuple[np.ndarray, Solution, Work]:
    """Return the gradient of the linearised REML deviance: from the moments, and, if a shape has moved, in the
    shapes by differences."""
    sample, origin = chart.sample, chart.origin
    schedule = JOINT_MODES._replace(moments=True, iterations=1 if is_least_squares(sample, origin) else 40)
    here, work = solve_with_work(sample, origin.tree, origin.mixing, chart.move(point, origin), schedule)
    posterior, quadratic = work.linearised.posterior, likelihood_of(sample, origin.mixing.variance).quadratic
    scatters = work.present.crosses[:, -1, -1] if quadratic else work.present.scatters
    slopes = [
        np.zeros(chart.cuts[2]),
        2 * ((posterior.information - posterior.scatter) @ here.factors).ravel(),
        np.bincount(chart.classes, sample.sizes - posterior.degrees - scatters / here.variances) * sample.family.scaled,
    ]
    gradient = chart.directions[:, : chart.cuts[-2]] @ np.nan_to_num(np.concatenate(slopes))
    shapes = chart.directions[:, chart.cuts[-2] :].any(axis=1)
    for axis in np.flatnonzero(shapes & point[shapes].any()):
        step = _DIFFERENCE * (np.arange(len(point)) == axis)
        above, below = chart.deviances(point + np.array([step, -step]), here, JOINT_MODES)
        gradient[axis] = (above - below) / (2 * _DIFFERENCE)
    return gradient, here, work


def _slopes(sample: Sample, restricted: Solution, parts: Split, fixed: np.ndarray) -> list[np.ndarray]:
    """Differentiate the fixed effects' covariance, each level's, and the log residual variance, as lmerTest does;
    and the fixed effects themselves.

    The variance parameters' covariance is twice the inverse Hessian of the REML deviance, and they are whitened by it.
    A shape at its limit counts as known.
    """
    chart = chart_about(sample, restricted, fixed=False, variances=True)
    shapes, limits = chart.directions[:, chart.cuts[-2] :], chart.limits
    room = np.minimum(restricted.shapes - limits.least, limits.most - restricted.shapes)
    chart = replace(chart, directions=chart.directions[(2 * _DIFFERENCE * shapes <= room).all(axis=1)])

    def measure(point: np.ndarray) -> list[np.ndarray]:
        gradient, here, work = _gradient(chart, point)
        effects = np.append(here.fixed, here.linear)[np.argsort(parts.places).astype(int)]
        return [
            gradient,
            _fixed_cov(work, fixed),
            here.factors @ here.factors.swapaxes(1, 2),
            np.log(here.variances).mean(),
            effects,
        ]

    k = len(chart.directions)
    found = [np.zeros((k, *shape)) for shape in ((k,), (len(fixed),) * 2, restricted.factors.shape, (), (len(fixed),))]
    for axis, step in enumerate(_DIFFERENCE * np.eye(k)):
        for slopes, above, below in zip(found, measure(step), measure(-step), strict=True):
            slopes[axis] = np.nan_to_num((above - below) / (2 * _DIFFERENCE), posinf=0.0, neginf=0.0)
    is_shape = np.count_nonzero(chart.directions[:, chart.cuts[-2] :], axis=1) > 0
    hessian = np.where(is_shape > is_shape[:, None], found[0].T, found[0])
    values, vectors = np.linalg.eigh((hessian + hessian.T) / 2)
    whitening = vectors[:, values > 1e-4] * np.sqrt(2 / values[values > 1e-4])
    return [np.tensordot(whitening, slopes, (0, 0)) for slopes in found[1:]]


@np.errstate(all="ignore")
@one_blas_thread()
def assess(spec: ModelSpec, estimate: Estimate) -> Uncertainty:
    """Work out an estimate's errors from its rows."""
    if estimate.pooling == "none":
        return separate_uncertainty(spec, estimate)
    sample, solution, parts = resume(spec, estimate)
    plain = condition(sample, solution, reml=True, detailed=False)
    fixed = _fixed_columns(sample, solution, parts, plain)
    plain_cov = _fixed_cov(plain, fixed)
    restricted = (
        remix(sample, solution, JOINT_MODES._replace(moments=True)) if estimate.reml else restrict(sample, solution)
    )
    # The errors are those of the fixed effects that are reported, not of their joint mode.
    reported = replace(solution, factors=restricted.factors, variances=restricted.variances, shapes=restricted.shapes)
    if not is_least_squares(sample, solution):
        reported = remix(sample, reported, MODES)
    unknown, known = condition(sample, reported, reml=True), condition(sample, reported, reml=False)
    fixed_slopes, covariance_slopes, residual_slopes, drift = _slopes(sample, restricted, parts, fixed)
    # Only under a sum of squares are the fixed effects' errors independent of the variances'.
    drift *= not likelihood_of(sample, estimate.noise.variance).quadratic
    fixed_root = square_root(_fixed_cov(unknown, fixed) + drift.T @ drift)
    loadings = _shared_errors(sample, known, fixed_root, fixed)

    counts, q = sample.nesting.counts, len(estimate.varying)
    levels = [crossed_errors(known, loadings, level, counts[level]) for level in range(len(sample.crossed))]
    nested = _carry_down(sample, known, loadings), known.linearised.posterior.spreads[:, :q, :q]
    levels += zip(*(by_level(sample, each) for each in nested), strict=True)
    group_covs = [covs - own[..., len(fixed) :] @ own[..., len(fixed) :].swapaxes(1, 2) for own, covs in levels]
    variance, n_levels, group_df = estimate.noise.variance, len(spec.levels), None
    if variance == "group":
        left = np.bincount(sample.variance_classes, sample.sizes - unknown.linearised.posterior.degrees)
        group_df = np.maximum(left, 1)[sample.variance_classes]
    return Uncertainty(
        plain_cov=plain_cov,
        loadings=loadings[fixed],
        group_loadings=tuple(own for own, _ in levels)[:n_levels],
        group_covs=tuple(group_covs)[:n_levels],
        covariances=tuple(factor @ factor.T for factor in restricted.factors)[:n_levels],
        noise=as_noise(sample, variance, restricted.variances, restricted.shapes),
        fixed_slopes=fixed_slopes,
        covariance_slopes=tuple(covariance_slopes.swapaxes(0, 1))[:n_levels],
        residual_slopes=residual_slopes,
        group_df=group_df,
    )
