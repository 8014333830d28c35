"""Whether one model is a special case of another, and the likelihood-ratio test if it is."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy.optimize import least_squares
from scipy.special import chdtrc, comb

from mlsr.fitting.sample import prepare
from mlsr.formula import ModelSpec
from mlsr.inference.model import Model
from mlsr.model.random import varying_in
from mlsr.structures.program import evaluate

# The share of a column's length that may lie outside a span that holds it.
_TOLERANCE = 1e-6
_MOST_ROWS = 2000
# For each variance model, the wider ones that hold it, with 1 where it lies on their boundary.
_VARIANCES = {"common": {"group": 0, "power": 0, "combined": 1}, "proportional": {"power": 0, "combined": 1}}


class NotNested(Exception):
    """Says in what a smaller model is no special case of a larger."""


class Side(NamedTuple):
    """A model, its rows, and the order that lines those up with the other model's."""

    model: Model
    spec: ModelSpec
    order: np.ndarray

    def groups(self, level: int) -> np.ndarray:
        """Number a level's groups by their first rows, so that equal groupings have equal numbers."""
        _, firsts, codes = np.unique(self.spec.levels[level].codes[self.order], True, True)
        return firsts[codes]


def p_value(statistic: float, df: int, n_bounded: int) -> float:
    """Return the tail of a mixture of chi-squares, in which each bounded parameter is at its bound half of the time.

    That is exact for one variance, with or without its covariances, and for variances whose estimates are independent.
    """
    if statistic <= 0:
        return 1.0
    at_bound = np.arange(min(n_bounded, df - 1) + 1)
    return float(comb(n_bounded, at_bound) @ chdtrc(df - at_bound, statistic) / 2**n_bounded)


@np.errstate(all="ignore")
def count_bounded(small: Side, large: Side) -> int:
    """Count the larger model's parameters that the smaller puts on a boundary, or raise ``NotNested``."""
    if small.model.n_levels and small.model.estimate.pooling != large.model.estimate.pooling:
        raise NotNested("only one of them pools its groups")
    bounded = _of_noise(small, large)
    # Rows in which a rare category or the like comes up must stay, so only curves are thinned.
    few = len(large.model.parameters) < 20 and not large.model.encoder.factors
    rows = np.unique(np.linspace(0, len(small.order) - 1, _MOST_ROWS).astype(int)) if few else slice(None)
    inner, outer = _Equation(small, rows), _Equation(large, rows)
    start = small.model.estimate.fixed
    target, slopes = inner.at(start)
    for theta in outer.mimics(target, small.model):
        own = outer.at(theta)[1]
        if _combination(own[large.model.free], slopes[small.model.free]) is not None:
            break
    else:
        raise NotNested("no values of the larger's parameters give the smaller's equation")

    for term in small.model.estimate.terms:
        same = [k for k in range(large.model.n_levels) if np.array_equal(large.groups(k), small.groups(term.level))]
        terms = [each.parameters for each in large.model.estimate.terms if each.level in same]
        varying = [k for each in terms for k in each]
        moves = _combination(own[varying], slopes[list(term.parameters)])
        # The effects of one term may be correlated, so they must all come from one term.
        owners = np.repeat(np.arange(len(terms)), [len(each) for each in terms]).astype(int)
        if moves is None or len(set(owners[moves.any(axis=0)])) > 1:
            raise NotNested("the larger lacks some of the smaller's random effects, or their correlations")
        for k, move in zip(term.parameters, moves, strict=True):
            slot = small.model.estimate.varying.index(k)
            sd, step = np.sqrt(small.model.estimate.covariances[term.level][slot, slot]), np.zeros(len(theta))
            step[varying] = sd * move
            moved = inner.at(start + sd * (np.arange(len(start)) == k))[0]
            if np.linalg.norm(outer.at(theta + step)[0] - moved) > 1e-3 * np.linalg.norm(moved - target) + outer.slack(
                target
            ):
                raise NotNested("their random effects are normal on different scales")
    return bounded + _count_effects(large.model) - _count_effects(small.model)


def _count_effects(model: Model) -> int:
    levels = range(model.n_levels * (model.estimate.pooling == "partial"))
    return sum(len(varying_in(model.estimate.terms, level)) for level in levels)


def _of_noise(small: Side, large: Side) -> int:
    inner, outer = small.model.noise, large.model.noise
    if outer.name not in (inner.name, inner.family.wider):
        raise NotNested(f"a {inner.name} response is no special case of a {outer.name} one")
    wider = {inner.variance: 0, **_VARIANCES.get(inner.variance, {})}
    if outer.variance not in wider:
        raise NotNested(f"variance={inner.variance!r} is no special case of variance={outer.variance!r}")
    if inner.zero_share is not None and outer.zero_share is None:
        raise NotNested("only the smaller has extra zeros")
    if inner.correlation is not None and not _same_times(small, large):
        raise NotNested("the larger lacks the smaller's serial correlation")
    innermost = [side.groups(-1) if side.spec.levels else np.zeros(len(side.order)) for side in (small, large)]
    if (inner.by_group or inner.correlation is not None) and not np.array_equal(innermost[0], innermost[1]):
        raise NotNested("their residuals belong to different groups")
    # A serial correlation is bounded at zero, unless the distances are whole and let it be negative.
    serial = inner.correlation is None and outer.correlation is not None and not prepare(large.spec).scales.signed
    zeros = (inner.zero_share is None) != (outer.zero_share is None)
    return (outer.name != inner.name) + wider[outer.variance] + zeros + serial


def _same_times(small: Side, large: Side) -> bool:
    one, other = small.spec.times, large.spec.times
    return one is not None and other is not None and np.array_equal(one[small.order], other[large.order])


def _combination(basis: np.ndarray, wanted: np.ndarray) -> np.ndarray | None:
    """Return the ``(k, m)`` weights that make each of ``(k, n)`` wanted rows from ``(m, n)`` others, if any do."""
    if not (np.isfinite(basis).all() and np.isfinite(wanted).all()):
        return None
    sizes, lengths = (np.linalg.norm(own, axis=1).clip(1e-300) for own in (basis, wanted))
    basis, wanted = basis / sizes[:, None], wanted / lengths[:, None]
    weights = np.linalg.lstsq(basis.T, wanted.T, rcond=1e-13)[0].T
    if (np.linalg.norm(weights @ basis - wanted, axis=1) > _TOLERANCE).any():
        return None
    return np.where(np.abs(weights) > 10 * _TOLERANCE, weights, 0) * lengths[:, None] / sizes


class _Equation:
    """A model's population curve on some of the rows that the two share."""

    def __init__(self, side: Side, rows: np.ndarray | slice) -> None:
        self.model, self.x = side.model, side.spec.x[:, side.order[rows]]

    def at(self, theta: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return its values and ``(p, n)`` derivatives at working parameters."""
        estimate, logged = self.model.estimate, list(self.model.estimate.lognormal)
        natural = estimate.natural(theta)
        values, slopes = evaluate(estimate.tree, self.x, natural[None], np.zeros(self.x.shape[1], int), True)
        slopes[logged] *= natural[logged, None]
        return values, slopes

    @staticmethod
    def slack(target: np.ndarray) -> float:
        """Return the distance from a curve that counts as none."""
        return float(1e-7 * np.linalg.norm(target - target.mean()) + 1e-10 * np.linalg.norm(target))

    def mimics(self, target: np.ndarray, other: Model) -> Iterator[np.ndarray]:
        """Yield working parameters at which it equals another model's curve.

        They are looked for from that model's values under the same names, with 0, 1 or the estimates for the rest.
        """
        estimate, free, logged = self.model.estimate, self.model.free, list(self.model.estimate.lognormal)
        named = dict(zip(other.parameters, other.estimate.natural(other.estimate.fixed), strict=True))
        shared = np.array([named.get(name, np.nan) for name in self.model.parameters])
        shared[logged] = np.log(shared[logged])

        def whole(values: np.ndarray) -> np.ndarray:
            theta = np.zeros(len(shared))
            theta[free] = values
            return theta

        for start in (*(np.where(np.isnan(shared), rest, shared) for rest in (0, 1, estimate.fixed)), estimate.fixed):
            theta = whole(start[free])
            values, slopes = self.at(theta)
            if not (np.isfinite(values).all() and np.isfinite(slopes).all()):
                continue
            if free and np.linalg.norm(values - target) > self.slack(target):
                found = least_squares(
                    lambda own: self.at(whole(own))[0] - target,
                    theta[free],
                    lambda own: np.nan_to_num(self.at(whole(own))[1][free].T),
                    method="lm",
                    x_scale="jac",
                    xtol=1e-12,
                    max_nfev=60,
                )
                theta = whole(found.x)
            if np.linalg.norm(self.at(theta)[0] - target) <= self.slack(target):
                yield theta
