"""Tests of a fit's assumptions on its own rows. Each speaks only of a fault that is clear."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.special import ndtr, stdtr

from mlsr.fitting.estimate import Uncertainty
from mlsr.formula import ModelSpec
from mlsr.formula.table import n_rows
from mlsr.inference import omitted, residuals, serial, variance
from mlsr.inference.mixture import Mixture
from mlsr.inference.model import Model, innermost, own_codes
from mlsr.inference.omitted import Omitted

# On the logit and log scales, a fitted probability or mean below 1 in 22,000.
EXTREME_LINK = 10.0
# A curve this many residual scales beyond a bound is all but sure to be censored.
EXTREME_SCALES = 3.0
# The chance that a check speaks of a sound model.
FALSE_ALARM = 1e-3
# Smaller faults change no conclusion, however many rows prove them.
LEAST_CORRELATION, LEAST_ZERO_SHARE = 0.15, 0.03
MOST_OUTLYING, MOST_LEVERAGE = 0.1, 0.9
# Residuals below this share of the response are the optimiser's, and not the data's.
ROUNDING = 1e-10


@dataclass(frozen=True)
class Findings:
    """What the checks found. It names no row.

    Attributes
    ----------
    separation
        The message, if the data drive an estimate to infinity; otherwise empty.
    pearson
        Where the family fixes the variance: the sum of squared Pearson residuals, and its degrees of freedom.
    serial
        If it is clear: the column along which residuals are correlated, and the correlation of neighbours.
    n_outliers
        The rows that lie far beyond the family's scatter.
    zeros
        If there are clearly too many: the zeros that were observed, and those that the model expects.
    left_out
        The tests of the predictors that a search left out, the strongest first.
    """

    separation: str = ""
    pearson: tuple[float, float] | None = None
    serial: tuple[str, float] | None = None
    n_outliers: int = 0
    zeros: tuple[int, float] | None = None
    left_out: tuple[Omitted, ...] = ()


def check(model: Model, uncertainty: Uncertainty, spec: ModelSpec, written: bool) -> Findings:
    """Run the checks. A search, unlike a model that was ``written`` by the user, has weighed serial correlation."""
    parted, pearson = separation(model, spec, lambda: uncertainty), _pearson(model, uncertainty, spec)
    exact = np.abs(residuals.residuals(model, spec, "response")).max() < ROUNDING * np.abs(spec.y).max()
    untested = () if written else tuple(map(Omitted, omitted.left_out(model, spec)))
    if parted or exact or (model.estimate.pooling == "none" and model.n_levels):
        return Findings(parted, pearson, left_out=untested)
    return Findings(
        separation=parted,
        pearson=pearson,
        serial=_serial(model, uncertainty, spec) if written else None,
        n_outliers=len(outliers(model, uncertainty, spec, written)),
        zeros=_excess_zeros(model, uncertainty, spec),
        left_out=() if written else omitted.score_tests(model, uncertainty, spec),
    )


def separation(model: Model, spec: ModelSpec, uncertainty: Callable[[], Uncertainty]) -> str:
    """Describe separation, if there is any. The uncertainty is asked for only if some fitted value is extreme.

    A steep curve gives extreme fitted values that are well determined. Under separation they are extreme and yet
    smaller than their own standard errors, or else the curve sorts all outcomes without a miss.
    """
    family = model.noise.family
    if not family.discrete:
        return "" if spec.censoring is None else _beyond_bounds(model, spec, uncertainty)
    eta = model.link(spec.x, own_codes(spec))
    rows = np.flatnonzero((eta < -EXTREME_LINK) & (spec.y == 0) | family.trials & (eta > EXTREME_LINK) & (spec.y == 1))
    if family.trials and np.all(np.where(eta > 0, spec.y == 1, spec.y == 0)):
        found = "the equation sorts every success from every failure"
    elif len(rows) and (
        adrift := np.count_nonzero(~(variance.of_fitted_curves(model, uncertainty(), spec, rows) < eta[rows] ** 2))
    ):
        found = f"{n_rows(adrift)} can be fitted with a {'probability of 0 or 1' if family.trials else 'mean of 0'}"
    else:
        return ""
    return (
        f"Separation: {found}, so some estimates tend to infinity and their standard errors mean nothing. "
        "Drop or merge the predictor, category or groups that decide the outcome, or add data."
    )


@np.errstate(all="ignore")
def _beyond_bounds(model: Model, spec: ModelSpec, uncertainty: Callable[[], Uncertainty]) -> str:
    """Describe the separation of censored rows: their curve lies far beyond the bound, and no other row holds it."""
    responses = residuals.fitted_responses(model, spec)
    beyond = spec.censoring * (responses.centre - spec.y)
    rows = np.flatnonzero(beyond > EXTREME_SCALES * np.sqrt(responses.variance))
    if not len(rows):
        return ""
    errors = variance.of_fitted_curves(model, uncertainty(), spec, rows)
    # A heavy tail pushes such a curve on until the residuals' scale is lost in rounding beside its error.
    most = np.minimum(beyond**2, responses.variance / np.finfo(float).eps)[rows]
    if not (adrift := np.count_nonzero(~(errors < most))):
        return ""
    return (
        f"Separation: {n_rows(adrift)} can be fitted at any distance beyond the censoring bound, so some estimates "
        "tend to infinity and their standard errors mean nothing. Drop or merge a category whose rows are all censored."
    )


@np.errstate(all="ignore")
def outliers(model: Model, uncertainty: Uncertainty, spec: ModelSpec, written: bool) -> np.ndarray:
    """Return the positions of gross outliers, the worst first.

    Each of the largest residuals is measured against the scatter of all smaller ones, so that outliers cannot hide one
    another (Rosner's generalised extreme deviate). Heavy tails that the user has ``written`` excuse a row. Those that a
    search chose may be owed to that very row, so they do not.
    """
    family = model.noise.family
    as_normal = family.scaled and not family.normal and not written
    scores = residuals.residuals(model, spec, "pearson") if as_normal else residuals.normal_scores(model, spec)
    order = np.argsort(-np.abs(scores), kind="stable")
    squares, n = scores[order] ** 2, len(scores)
    removed = np.arange(1, min(int(MOST_OUTLYING * n) + 2, n))
    rest = np.cumsum(squares[::-1])[::-1][removed]
    if family.normal and spec.censoring is None:
        # At the optimum, the squares add up to the degrees of freedom that the random effects leave.
        df = min(squares.sum(), n) - len(model.free) * (not model.estimate.reml) - removed
        scatter = rest / df
    else:
        df, scatter = np.full(len(removed), np.inf), np.maximum(rest / (n - removed), 1)
    if as_normal:
        # The curves follow the bulk of the rows and ignore the far ones, which exaggerates the gap between them.
        share = min(np.nanmean(residuals.leverage(model, uncertainty, spec)), MOST_LEVERAGE)
        scatter *= (1 + share) / (1 - share)
    gross = 2 * n * stdtr(df, -np.sqrt(squares[removed - 1] / scatter)) < FALSE_ALARM
    return order[: removed[gross].max(initial=0)]


def _pearson(model: Model, uncertainty: Uncertainty, spec: ModelSpec) -> tuple[float, float] | None:
    family = model.noise.family
    single_trials = family.trials and np.all(spec.weights == 1)
    if family.scaled or family.shape is not None or single_trials or spec.censoring is not None:
        return None
    pearson = residuals.residuals(model, spec, "pearson")
    return float(pearson @ pearson), float(len(pearson) - np.nansum(residuals.leverage(model, uncertainty, spec)))


@np.errstate(all="ignore")
def _serial(model: Model, uncertainty: Uncertainty, spec: ModelSpec) -> tuple[str, float] | None:
    """Test neighbouring residuals along each of the table's columns that puts every group's rows in one order."""
    noise = model.noise
    if not noise.family.scaled or noise.correlation is not None or spec.censoring is not None:
        return None
    neighbours = {}
    for leaf, times in spec.inputs().items():
        if leaf[0] == "column":
            order, follows = serial.in_sequence(spec, times)
            later, earlier = order[follows], np.roll(order, 1)[follows]
            if len(later) and np.all(times[later] > times[earlier]):
                neighbours[leaf[1]] = later, earlier
    if not neighbours:
        return None
    scores, found = residuals.normal_scores(model, spec), []
    absorbed = _absorbed(model, uncertainty, spec)
    for name, (later, earlier) in neighbours.items():
        products = scores[later] * scores[earlier] + absorbed(later, earlier)
        clear = len(neighbours) * ndtr(-products.sum() / np.linalg.norm(products)) < FALSE_ALARM
        if clear and products.mean() > LEAST_CORRELATION:
            found.append((name, float(min(products.mean(), 1))))
    return max(found, key=lambda pair: pair[1], default=None)


def _absorbed(model: Model, uncertainty: Uncertainty, spec: ModelSpec) -> Callable[..., np.ndarray | float]:
    """Make the function that gives the covariance which a group's own effects take from pairs of its residuals."""
    if not spec.levels or not model.estimate.varying:
        return lambda *_: 0.0
    information = residuals.fitted_responses(model, spec, uncertainty.noise).information
    gradient = model.gradient(spec.x, own_codes(spec))[1][model.estimate.varying].T * np.sqrt(information)[:, None]
    covs, groups = uncertainty.group_covs[-1], spec.levels[-1].codes
    return lambda one, other: np.einsum("nq,nqr,nr->n", gradient[one], covs[groups[one]], gradient[other])


def _excess_zeros(model: Model, uncertainty: Uncertainty, spec: ModelSpec) -> tuple[int, float] | None:
    """Count the zeros against those that the curves expect, allowing for the error in the curves."""
    noise, n, observed = model.noise, len(spec.y), np.count_nonzero(spec.y == 0)
    if not noise.family.counts or noise.zero_share is not None or spec.censoring is not None or not observed:
        return None
    codes, rows = own_codes(spec), np.arange(n)
    spread = np.sqrt(variance.of_fitted_curves(model, uncertainty, spec, rows))
    # Lowered so, the uncertain curves keep their fitted means, which the counts determine.
    eta = model.link(spec.x, codes) - spread**2 / 2
    chances = Mixture(noise, eta, spread, innermost(codes), spec.weights).cdf(np.zeros(n), rows)
    excess = observed - chances.sum()
    clear = ndtr(-(excess - 0.5) / np.sqrt(chances @ (1 - chances) + 0.25)) < FALSE_ALARM
    return (int(observed), float(chances.sum())) if clear and excess > LEAST_ZERO_SHARE * n else None
