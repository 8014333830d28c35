"""The coefficients of a sum of terms, solved, and the description length of the result."""

from collections import Counter
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from mlsr.core.linearise import Rows
from mlsr.core.mixed import WARM, Schedule
from mlsr.fitting import algebra
from mlsr.fitting.border import Linear
from mlsr.fitting.equation import linear_tree
from mlsr.fitting.mixed import Mixing, solve_with_work
from mlsr.fitting.mixed import Solution as MixedSolution
from mlsr.fitting.sample import Sample, Scales, nest
from mlsr.model.families import FAMILIES
from mlsr.search.terms_library import Library, Term, columns_of, term_cost
from mlsr.structures.prior import occam

# Errors below this share of the response's spread count as none, so that exact fits are ranked by length alone.
RESOLUTION = 1e-5
RIDGE = 1e-13
_SCHEDULE = Schedule(WARM, iterations=1, steps=12, tolerance=2.0, detailed=True)


@dataclass(frozen=True)
class Solution:
    """A fitted sum of an intercept and ``k`` terms.

    Attributes
    ----------
    residual
        ``(n,)``, times the root of the weights, in units of the response's spread.
    misfit, length
        Nats to describe the response given the equation, and to describe the equation.
    support
        ``(k,)`` roughly how much the misfit would rise without each term.
    variances
        ``(k + 1,)`` each coefficient's variance between groups, over the residual variance.
    coefficients
        ``(n_groups, k + 1)``, of the standardised terms; one row if nothing varies.
    """

    terms: tuple[Term, ...]
    residual: np.ndarray
    misfit: float
    length: float
    support: np.ndarray
    variances: np.ndarray
    coefficients: np.ndarray

    @property
    def score(self) -> float:
        """The whole description length; lower is better."""
        return self.misfit + self.length

    @property
    def error(self) -> float:
        """The root mean square of the residual."""
        return float(np.sqrt(self.residual @ self.residual / len(self.residual)))


def spread(values: np.ndarray) -> float:
    """Return the interquartile range, or failing that the standard deviation, or 1."""
    ordered = np.sort(values)
    quarter = len(values) // 4
    return float(ordered[-1 - quarter] - ordered[quarter]) or float(np.std(values)) or 1.0


class Regression:
    """One response, to be fitted by many sums of a library's terms.

    With groups, each coefficient has an independent random effect, and the misfit is the marginal likelihood's.

    Parameters
    ----------
    y, weights, group
        ``(n,)``. The rows of a group must be adjacent.
    column_cost
        Nats charged for each distinct column that a sum reads.
    """

    def __init__(
        self, library: Library, y: np.ndarray, weights: np.ndarray, group: np.ndarray | None, column_cost: float
    ) -> None:
        self.library, self.column_cost, self.n = library, column_cost, len(y)
        self.root = np.sqrt(weights / weights.mean())
        self.scale = spread(y)
        self.mean = self._mean(y)
        self.y = (y - self.mean) * self.root / self.scale
        self.starts = np.zeros(1, int) if group is None else np.flatnonzero(np.diff(group, prepend=group[0] - 1))
        self.sizes = np.diff(self.starts, append=self.n)
        self.grouped = 1 < len(self.starts) < self.n
        self._position = {factor: i for i, factor in enumerate(library.factors)}
        self._vectors: dict[Term, np.ndarray] = {(): self.root}
        self._standards: dict[Term, tuple[float, float]] = {}
        self._solutions: dict[tuple[Term, ...], Solution] = {}

    def _mean(self, values: np.ndarray) -> float:
        return float(values * self.root @ self.root) / self.n

    def values(self, term: Term) -> np.ndarray:
        """Multiply a term's factors, ``(n,)``."""
        return self.library.values[[self._position[factor] for factor in term]].prod(axis=0)

    def vector(self, term: Term) -> np.ndarray:
        """Return a term's values, centred, weighted and of unit mean square; zeros if it is constant."""
        if term not in self._vectors:
            values = self.values(term)
            mean = self._mean(values)
            centred = (values - mean) * self.root
            square = centred @ centred
            stretch = (self.n / square) ** 0.5 if square > 1e-24 * self.n * mean**2 else 0.0
            self._vectors[term], self._standards[term] = centred * stretch, (mean, stretch)
        return self._vectors[term]

    def coefficients(self, solution: Solution) -> np.ndarray:
        """Return ``(n_groups, k + 1)``: the intercept and the coefficients in the units of the table."""
        means, stretches = np.array([self._standards[term] for term in solution.terms]).reshape(-1, 2).T
        units = [self.library.units[[self._position[factor] for factor in term]].prod() for term in solution.terms]
        slopes = solution.coefficients[:, 1:] * stretches * self.scale
        return np.column_stack([self.mean + solution.coefficients[:, 0] * self.scale - slopes @ means, slopes / units])

    def _length(self, terms: tuple[Term, ...], squares: float) -> float:
        """Return the nats for a sum's structure, and the Occam terms of its coefficients and their variances.

        A coefficient's natural size is that at which its term would explain all that the intercept leaves.
        """
        if not terms:
            return 0.0
        total = self.n * self.solve(()).error ** 2
        estimates = occam(self.n * total / squares) + self.grouped * occam(len(self.starts))
        return len(terms) * estimates / 2 + sum(map(term_cost, terms)) + self.column_cost * len(columns_of(terms))

    def lengths_without(self, terms: tuple[Term, ...]) -> np.ndarray:
        """Return the change in the structure's cost, which is negative, from dropping each term of a sum."""
        readers = Counter(column for term in terms for column in dict(term))
        alone = [sum(readers[column] == 1 for column in dict(term)) for term in terms]
        return -(np.array([*map(term_cost, terms)]) + self.column_cost * np.array(alone))

    def solve(self, terms: tuple[Term, ...], near: Solution | None = None) -> Solution:
        """Fit a sum, starting its variances from those of a similar one."""
        terms = tuple(sorted(terms))
        if terms not in self._solutions:
            design = np.array([self.vector(term) for term in ((), *terms)])
            self._solutions[terms] = (
                self._solve_mixed(terms, design, near) if self.grouped else self._solve_pooled(terms, design)
            )
        return self._solutions[terms]

    def _solve_pooled(self, terms: tuple[Term, ...], design: np.ndarray) -> Solution:
        inverse = np.linalg.inv(design @ design.T + RIDGE * self.n * np.eye(len(design)))
        fixed = inverse @ (design @ self.y)
        # One step of refinement recovers the digits that the normal equations lose.
        fixed += inverse @ (design @ (self.y - fixed @ design))
        residual = self.y - fixed @ design
        squares = residual @ residual + self.n * RESOLUTION**2
        support = 0.5 * self.n * np.log1p(fixed**2 / np.abs(inverse.diagonal()) / squares)
        misfit = 0.5 * self.n * np.log(squares / self.n)
        length = self._length(terms, squares)
        return Solution(terms, residual, misfit, length, support[1:], np.zeros(len(design)), fixed[None])

    def _solve_mixed(self, terms: tuple[Term, ...], design: np.ndarray, near: Solution | None) -> Solution:
        k, sample = len(design), self._sample.with_columns(design)
        line, mixing = linear_tree([("x", j) for j in range(k)], False), Mixing(tuple(range(k)), correlated=False)
        known = {} if near is None else dict(zip(((), *near.terms), near.variances, strict=True))
        noise = (self.y @ self.y / self.n if near is None else near.error**2) + sample.least_variance
        factor = np.diag(np.sqrt([noise * max(known.get(term, 1.0), 0.01) for term in ((), *terms)]))
        modes, noises = np.zeros((sample.n_groups, k)), np.full(sample.n_groups, noise)
        start = MixedSolution(line, mixing, modes[0], np.zeros(0), (), factor[None], modes, noises, np.zeros(4))
        found, work = solve_with_work(sample, line, mixing, start, _SCHEDULE)
        residual = self.y - np.einsum("kn,kn->n", design, np.repeat(found.modes.T, self.sizes, axis=1))
        noise, between, scores = found.variances[0], np.diag(found.factors[0]) ** 2, work.linearised.messages.scores
        fit = residual @ residual / noise + between @ (scores**2).sum(axis=0)
        log_determinant = found.deviance - sample.constant - self.n * np.log(noise) - fit
        squares = fit * noise + self.n * RESOLUTION**2
        # The share of each coefficient's variance between groups that a group's rows leave.
        kept = np.einsum("gkk->gk", work.linearised.posterior.spreads[:-1]) / np.where(between > 0, between, 1.0)
        kept = np.where(between > 0, np.abs(kept) + 1e-300, 1.0)
        errors = np.abs(algebra.inverse(work.linearised.trailing.information[:k, :k]).diagonal()) + 1e-300
        rise = found.fixed**2 / errors + between * (scores**2 / kept).sum(axis=0)
        support = 0.5 * self.n * np.log1p(rise * noise / squares) + 0.5 * np.log(kept).sum(axis=0)
        misfit = 0.5 * self.n * np.log(squares / self.n) + 0.5 * log_determinant
        return Solution(
            terms, residual, misfit, self._length(terms, squares), support[1:], between / noise, found.modes
        )

    @cached_property
    def _sample(self) -> Sample:
        """The weighted response as the engine takes it; the design is weighted too."""
        n_groups, least = len(self.starts), RESOLUTION**2
        rows = Rows(np.zeros((0, self.n)), self.y, np.ones(self.n), np.append(self.starts, self.n))
        nesting, none = nest([], [np.zeros(n_groups, int)]), Linear.of([], [], self.n)
        return Sample(
            rows, nesting, FAMILIES["gaussian"], Scales(0.0, least, 1.0, 1.0), np.arange(n_groups), none, (0,)
        )
