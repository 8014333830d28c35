"""The distribution of responses whose equation's value is itself uncertain."""

from dataclasses import dataclass

import numpy as np
from scipy.special import ndtri

from mlsr.model.noise import Noise
from mlsr.model.responses import LARGEST_COUNT

# Two Gauss-Legendre nodes in each cell of normal scores.
SPACING = 0.6
SCORES = SPACING * np.add.outer(np.arange(-8, 8) + 0.5, np.array([-1, 1]) / np.sqrt(12)).ravel()
CELLS_AT_ONCE = 2**14
MAX_STEPS = 60
# On the normal score of a continuous quantile's probability.
TOLERANCE = 1e-5


@dataclass(frozen=True)
class Mixture:
    """``n`` rows whose equation's value is normal, with mean ``eta`` and standard deviation ``spread``."""

    noise: Noise
    eta: np.ndarray
    spread: np.ndarray
    groups: np.ndarray
    weights: np.ndarray

    @np.errstate(all="ignore")
    def cdf(self, y: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """Return the probability of a response of at most ``y``, in the rows at some positions.

        It is summed on a grid of normal scores. A narrow response makes the summand a step; a cell's edge on that
        step keeps the sum accurate.
        """
        eta, spread, weights = self.eta[rows], self.spread[rows], self.weights[rows]
        step = (self.noise.family.working(y, np.sqrt(weights))[0] - eta) / spread
        shift, groups = np.nan_to_num(step - SPACING * np.rint(step / SPACING)), self.groups[rows]
        below, total = np.zeros((2, len(rows)))
        for nodes in np.array_split(SCORES, min(len(rows) * len(SCORES) // CELLS_AT_ONCE + 1, len(SCORES))):
            score = nodes[:, None] + shift
            mass = np.exp(-0.5 * score * score)
            below += (mass * self.noise.at(eta + score * spread, groups, weights).cdf(y)).sum(axis=0)
            total += mass.sum(axis=0)
        return below / total

    @np.errstate(all="ignore")
    def quantile(self, probability: float) -> np.ndarray:
        """Return each row's quantile; NaN where the equation is undefined."""
        rows = np.flatnonzero(np.isfinite(self.eta + self.spread + self.weights))
        found = np.full(len(self.eta), np.nan)
        found[rows] = (self._count if self.noise.family.discrete else self._root)(probability, rows)[rows]
        return found

    def _count(self, probability: float, rows: np.ndarray) -> np.ndarray:
        """Probe from an approximation in growing strides, and then bisect. The quantile lies in ``(low, high]``."""
        family, responses = self.noise.family, self.noise.at(self.eta, self.groups, self.weights)
        steps, score = family.steps(self.weights), ndtri(probability)
        total = np.hypot(1 / np.sqrt(responses.information), self.spread)
        linear = responses.centre + score * total * family.link.slope(responses.centre)
        guess = np.nan_to_num((2 * linear + family.link.inverse(self.eta + score * total)) / 3)
        low, high = np.full(len(steps), -1.0), steps.copy() if family.trials else np.full(len(steps), LARGEST_COUNT)
        probe, stride = np.rint(np.minimum(guess, 10 * responses.centre + 1) * steps), 1.0
        while len(rows := rows[high[rows] - low[rows] > 1]):
            at = np.clip(probe[rows], low[rows] + 1, high[rows] - 1)
            enough = self.cdf(at / steps[rows], rows) >= probability
            high[rows[enough]], low[rows[~enough]] = at[enough], at[~enough]
            probe[rows] = at + np.where(enough, -1, 1) * np.minimum(stride, (high[rows] - low[rows]) // 2)
            stride *= 2
        return high / steps

    def _root(self, probability: float, rows: np.ndarray) -> np.ndarray:
        """Take secant steps inside a bracket. The probability's normal score is almost linear on the link scale."""
        inverse, score = self.noise.family.link.inverse, ndtri(probability)
        information = self.noise.at(self.eta, self.groups, self.weights).information
        slope = 1 / np.hypot(1 / np.sqrt(information), self.spread)
        at, miss = self.eta + score / slope, np.full(len(slope), np.nan)
        before, low, high = at.copy(), np.full(len(slope), -np.inf), np.full(len(slope), np.inf)
        for _ in range(MAX_STEPS):
            if not len(rows):
                break
            now = at[rows]
            gap = ndtri(np.clip(self.cdf(inverse(now), rows), 1e-300, 1 - 1e-16)) - score
            secant = (gap - miss[rows]) / (now - before[rows])
            slope[rows] = np.where(secant > 0, secant, slope[rows])
            low[rows], high[rows] = np.where(gap < 0, now, low[rows]), np.where(gap > 0, now, high[rows])
            onward, middle = now - gap / slope[rows], (low[rows] + high[rows]) / 2
            inside = (low[rows] <= onward) & (onward <= high[rows])
            at[rows], before[rows], miss[rows] = np.where(inside, onward, middle), now, gap
            rows = rows[np.abs(gap) > TOLERANCE]
        return inverse(at)
