"""Each family's kernel: from the equation's values to the rows' losses, scores and weights.

A loss is -2 log-likelihood, less ``Family.constant`` and ``shape_constant``. Near the equation's present value, a
change ``d`` leaves about ``loss - 2 d root residual + (d root)**2``. In a scaled family all three are multiplied up by
the residual variance, so that those of plain normal residuals do not depend on it.
"""

import math
from typing import NamedTuple

import numpy as np

from mlsr.core.elementary import exp, log
from mlsr.core.jit import helper, vector
from mlsr.core.linearise import Rows
from mlsr.core.tails import log_normal_tail, log_student_tail

GAUSSIAN, STUDENT, GAMMA, POISSON, NEGATIVE_BINOMIAL, BINOMIAL = range(6)
CONSTANT, POWER, COMBINED = range(3)
# The places in a vector of shapes.
OWN, SPREAD, SERIAL, ZEROS = range(4)

_LOG_TWO_PI = math.log(2 * math.pi)
_LEAST_WEIGHT = 1e-30


class Likelihood(NamedTuple):
    """A family and its options, which a vector of four ``shapes`` completes.

    ``shapes[OWN]`` is the log of the family's own parameter, and ``shapes[ZEROS]`` the logit of the share of extra
    zeros. With ``size = max(|mean|, floor) / reference`` and ``s = shapes[SPREAD]``, a row's scale is proportional to
    ``size**s`` or to ``1 - s + s * size``, by ``spread``. A row's residual and the one before it have the correlation
    ``tanh(shapes[SERIAL])**gaps``; a group's first row has an infinite gap. ``gaps`` and ``censoring`` are ``(n,)``,
    or empty. ``quadratic`` says that the loss is a sum of squares.
    """

    family: int
    scaled: bool
    quadratic: bool
    inflated: bool
    spread: int
    floor: float
    reference: float
    gaps: np.ndarray
    censoring: np.ndarray


class Terms(NamedTuple):
    """One value for each of a run of rows. ``scatter`` sums to the residual variance times its degrees of freedom.

    Serial correlation is removed from a column ``e`` by ``stretch * (e - echo * previous e)``. The rest are a scaled
    family's steps: the standard residual ``z``, its -2 log density beyond the normal's constant in ``surprise``, half
    of that's slope in ``pull`` and of its ``curvature``, and whether the row is ``bounded``.
    """

    eta: np.ndarray
    sigma: np.ndarray
    root: np.ndarray
    residual: np.ndarray
    loss: np.ndarray
    scatter: np.ndarray
    echo: np.ndarray
    stretch: np.ndarray
    lever: np.ndarray
    z: np.ndarray
    surprise: np.ndarray
    pull: np.ndarray
    curvature: np.ndarray
    bounded: np.ndarray


@helper
def _echo(correlation: float, gap: float) -> float:
    return 0.0 if gap == np.inf else (correlation if gap == 1 else math.pow(correlation, gap))


@helper
def _squares(count: int, y: np.ndarray, weight: np.ndarray, terms: Terms) -> None:
    vector()
    eta, root, residual, loss = terms.eta, terms.root, terms.residual, terms.loss
    for i in range(count):
        root[i] = weight[i]
    for i in range(count):
        error = weight[i] * (y[i] - eta[i])
        residual[i], loss[i] = error, error * error


@helper
def _standardise(
    likelihood: Likelihood, shape: float, count: int, y: np.ndarray, weight: np.ndarray, terms: Terms
) -> None:
    """Fill ``root`` with one over each row's scale, ``residual`` with its multiple of the error, ``loss`` with twice
    the log of the factor that follows the mean, and ``lever`` with that log's derivative."""
    vector()
    eta, root, residual, loss, lever = terms.eta, terms.root, terms.residual, terms.loss, terms.lever
    floor, unit = likelihood.floor, 1 / likelihood.reference
    if likelihood.spread == CONSTANT:
        for i in range(count):
            loss[i] = lever[i] = 0.0
    elif likelihood.spread == POWER:
        for i in range(count):
            loss[i] = 2 * shape * log(max(abs(eta[i]), floor) * unit)
            lever[i] = shape / eta[i] if abs(eta[i]) > floor else 0.0
    else:
        for i in range(count):
            factor = 1 - shape + shape * max(abs(eta[i]), floor) * unit
            loss[i] = 2 * log(factor)
            lever[i] = math.copysign(shape * unit / factor, eta[i]) if abs(eta[i]) > floor else 0.0
    for i in range(count):
        root[i] = weight[i] * exp(-0.5 * loss[i])
    for i in range(count):
        residual[i] = root[i] * (y[i] - eta[i])


@helper
def _innovations(correlation: float, gaps: np.ndarray, count: int, terms: Terms) -> None:
    """Fill ``z`` with what is new in each residual, given the one before it."""
    error = terms.residual
    for i in range(count):
        echo = terms.echo[i] = _echo(correlation, gaps[i])
        terms.stretch[i] = 1 / math.sqrt(1 - echo * echo)
        terms.z[i] = terms.stretch[i] * (error[i] - echo * error[i - 1] if echo != 0 else error[i]) / terms.sigma[i]


@helper
def _normal(count: int, terms: Terms) -> None:
    vector()
    z, surprise, pull, curvature = terms.z, terms.surprise, terms.pull, terms.curvature
    for i in range(count):
        surprise[i], pull[i], curvature[i] = z[i] * z[i], z[i], 1.0


@helper
def _student(freedom: float, count: int, terms: Terms) -> None:
    """The curvature is the expected one, which unlike the observed one is positive."""
    vector()
    z, surprise, pull, curvature = terms.z, terms.surprise, terms.pull, terms.curvature
    at_zero = 2 * (math.lgamma(freedom / 2) - math.lgamma((freedom + 1) / 2)) + math.log(freedom / 2)
    for i in range(count):
        spread = 1 + z[i] * z[i] / freedom
        surprise[i], pull[i] = at_zero + (freedom + 1) * log(spread), (1 + 1 / freedom) * z[i] / spread
        curvature[i] = (freedom + 1) / (freedom + 3)


@helper
def _censor(freedom: float, sides: np.ndarray, count: int, weight: np.ndarray, terms: Terms) -> None:
    """Give each bound its tail's probability, under t or, with infinite ``freedom``, the normal.

    That is no density, so the scale's part in the loss is taken out again.
    """
    for i in range(count):
        side = sides[i]
        if side != 0:
            z = side * terms.z[i]
            tail = log_student_tail(z, freedom) if freedom < np.inf else log_normal_tail(z)
            hazard = math.exp(-0.5 * (terms.surprise[i] + _LOG_TWO_PI) - tail)
            terms.curvature[i] = max(hazard * (hazard - side * terms.pull[i]), 0.1 * hazard * hazard, _LEAST_WEIGHT)
            terms.surprise[i] = -2 * tail - _LOG_TWO_PI - terms.loss[i] - 2 * math.log(terms.sigma[i] / weight[i])
            terms.pull[i], terms.bounded[i] = side * hazard, 1.0


@helper
def _scaled(
    likelihood: Likelihood, shapes: np.ndarray, begin: int, count: int, y: np.ndarray, weight: np.ndarray, terms: Terms
) -> None:
    """Normal or t residuals under any variance model, correlation and censoring."""
    vector()
    root, error, loss, lever, sigma = terms.root, terms.residual, terms.loss, terms.lever, terms.sigma
    z, surprise, pull, curvature, bounded = terms.z, terms.surprise, terms.pull, terms.curvature, terms.bounded
    serial, freedom = len(likelihood.gaps) > 0, math.exp(shapes[OWN]) if likelihood.family == STUDENT else np.inf
    _standardise(likelihood, shapes[SPREAD], count, y, weight, terms)
    for i in range(count):
        z[i], bounded[i] = error[i] / sigma[i], 0.0
    if serial:
        _innovations(math.tanh(shapes[SERIAL]), likelihood.gaps[begin:], count, terms)
    if freedom < np.inf:
        _student(freedom, count, terms)
    else:
        _normal(count, terms)
    if len(likelihood.censoring):
        _censor(freedom, likelihood.censoring[begin:], count, weight, terms)
    scatter = terms.scatter
    for i in range(count):
        loss[i] = sigma[i] ** 2 * (surprise[i] + loss[i])
    for i in range(count):
        scatter[i] = sigma[i] ** 2 * (z[i] * pull[i] + bounded[i])
    for i in range(count * serial):  # a residual is part of its own innovation, and of the next
        later = terms.echo[i + 1] * terms.stretch[i + 1] * pull[i + 1] if i + 1 < count else 0.0
        pull[i] = terms.stretch[i] * pull[i] - later
    for i in range(count):
        error[i] = sigma[i] * (pull[i] * (root[i] + error[i] * lever[i]) - (1 - bounded[i]) * sigma[i] * lever[i])
    for i in range(count):
        root[i] = math.sqrt(curvature[i] * (root[i] ** 2 + 2 * (sigma[i] * lever[i]) ** 2))
        error[i] /= root[i]


@helper
def _gamma(shape: float, count: int, y: np.ndarray, weight: np.ndarray, terms: Terms) -> None:
    """The weight is the observed curvature."""
    vector()
    eta, root, residual, loss = terms.eta, terms.root, terms.residual, terms.loss
    for i in range(count):
        own, ratio = shape * weight[i] * weight[i], y[i] * exp(-eta[i])
        root[i] = math.sqrt(max(own * ratio, _LEAST_WEIGHT))
        residual[i], loss[i] = own * (ratio - 1) / root[i], 2 * own * (ratio - 1 - log(ratio))


@helper
def _counts(family: int, size: float, count: int, y: np.ndarray, weight: np.ndarray, terms: Terms) -> None:
    """With ``t = 1 / size``, or 1 for the binomial, the discrete families share a form; Poisson has 0.

    The weight is the observed curvature.
    """
    vector()
    eta, root, residual, loss = terms.eta, terms.root, terms.residual, terms.loss
    binomial = family == BINOMIAL
    t = 1.0 if binomial else (1 / size if family == NEGATIVE_BINOMIAL else 0.0)
    ceiling = 36.0 if binomial else np.inf  # beyond it a probability is 1, and exp would overflow
    for i in range(count):
        rate = exp(ceiling if eta[i] > ceiling else eta[i])
        spread, prior = 1 + t * rate, weight[i] * weight[i]
        curvature = rate / (spread * spread) * (1.0 if binomial else 1 + t * y[i])
        own = weight[i] * math.sqrt(max(curvature, _LEAST_WEIGHT))
        score = y[i] - rate / spread if binomial else (y[i] - rate) / spread
        cumulant = rate if family == POISSON else (1.0 if binomial else y[i] + size) * log(spread)
        cumulant = eta[i] if eta[i] > ceiling else cumulant
        root[i], residual[i], loss[i] = own, prior * score / own, 2 * prior * (cumulant - y[i] * eta[i])


@helper
def _inflate(
    family: int, shapes: np.ndarray, count: int, y: np.ndarray, weight: np.ndarray, terms: Terms, signs: np.ndarray
) -> None:
    """Mix counts' terms with a share of extra zeros.

    A zero that could be of either kind has a negative curvature. If there is room for ``signs``, the weight is its
    size. Otherwise it is that of the count's own zero, times the belief in that, which makes every step a gain.
    """
    vector()
    eta, root, residual, loss = terms.eta, terms.root, terms.residual, terms.loss
    size, share = math.exp(shapes[OWN]), 1 / (1 + math.exp(-shapes[ZEROS]))
    for i in range(count):
        prior = weight[i] * weight[i]
        if y[i] > 0:
            loss[i] -= 2 * prior * math.log1p(-share)
            continue
        rate, score = exp(eta[i]), residual[i] * root[i]
        natural = (1 - share) * exp(-rate if family == POISSON else -size * log(1 + rate / size))
        belief = natural / (share + natural)
        curvature = belief * root[i] ** 2
        if len(signs):
            curvature -= belief * (1 - belief) * score * score / prior
            signs[i] = math.copysign(1.0, curvature)
        root[i] = math.sqrt(max(abs(curvature), _LEAST_WEIGHT))
        residual[i], loss[i] = belief * score / root[i], -2 * prior * log(share + natural)


@helper
def row_terms(
    likelihood: Likelihood, shapes: np.ndarray, rows: Rows, begin: int, count: int, terms: Terms, signs: np.ndarray
) -> None:
    """Fill in the terms of ``count`` rows from ``begin``, whole groups, given ``eta`` and ``sigma``.

    Where a weight is negative, that is marked in ``signs``, which is for these rows, or empty if it must not be.
    """
    y, weight, own = rows.y[begin:], rows.root_weights[begin:], math.exp(shapes[OWN])
    if likelihood.quadratic and len(likelihood.gaps) == 0:
        _squares(count, y, weight, terms)
    elif likelihood.scaled:
        _scaled(likelihood, shapes, begin, count, y, weight, terms)
    elif likelihood.family == GAMMA:
        _gamma(own, count, y, weight, terms)
    else:
        _counts(likelihood.family, own, count, y, weight, terms)
        if likelihood.inflated:
            _inflate(likelihood.family, shapes, count, y, weight, terms, signs)


@helper
def shape_constant(likelihood: Likelihood, shapes: np.ndarray, y: np.ndarray, weight: np.ndarray) -> float:
    """Return the part of -2 log-likelihood that depends on the shapes alone."""
    total, own = 0.0, math.exp(shapes[OWN])
    correlation = math.tanh(shapes[SERIAL])
    for gap in likelihood.gaps:
        total += math.log1p(-(_echo(correlation, gap) ** 2))
    if likelihood.family == NEGATIVE_BINOMIAL:
        base = math.lgamma(own)
        for i in range(len(y)):
            if y[i] > 0:
                total -= 2 * weight[i] ** 2 * (math.lgamma(y[i] + own) - base - y[i] * shapes[OWN])
    elif likelihood.family == GAMMA:
        part = 0.0
        for i in range(len(y)):
            if i == 0 or weight[i] != weight[i - 1]:
                shape = own * weight[i] ** 2
                # Stirling's series takes over where the difference would cancel.
                exact = 2 * (math.lgamma(shape) + shape - shape * math.log(shape))
                part = exact if shape < 1e4 else _LOG_TWO_PI - math.log(shape) + 1 / (6 * shape)
            total += part
    return total
