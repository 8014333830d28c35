"""What a fit leaves of the rows, and the cleaner rows that proposers and screens work on."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from mlsr.core.linearise import Rows
from mlsr.fitting.sample import Sample
from mlsr.fitting.shapes import as_noise
from mlsr.model.families import FAMILIES
from mlsr.search.hypothesis import Scatter
from mlsr.search.problem import NEIGHBOURS, Problem
from mlsr.search.score import Entry
from mlsr.structures.program import evaluate

_PRECISE = 300.0  # the variance of the response over that of the residuals
CLEAR = 3.5  # a normal deviate that chance exceeds once in four thousand


@dataclass(frozen=True, eq=False)
class Residuals:
    """An entry's residuals on the link scale."""

    problem: Problem
    entry: Entry

    @cached_property
    def _moments(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each row's fitted value and residual on the link scale, and one over that residual's standard deviation."""
        solution, sample = self.entry.solution, self.problem.under(self.entry.hypothesis.scatter)
        family, rows, eta = sample.family, sample.rows, solution.fitted(sample)
        noise = as_noise(sample, solution.mixing.variance, solution.variances, solution.shapes)
        mean = family.link.inverse(eta)
        slope, scale = family.link.slope(mean), noise.scale(mean, noise.sigma[sample.codes])
        spread = scale / rows.root_weights
        if not family.scaled:
            spread = family.variance(mean, scale, noise.shape or 0.0, rows.root_weights**2) ** 0.5
        errors, roots = (rows.y - mean) / slope, slope / spread
        usable = np.isfinite(eta + errors + roots)
        return np.where(usable, eta, 0.0), np.where(usable, errors, 0.0), np.where(usable, roots, 0.0)

    @cached_property
    def _discounts(self) -> np.ndarray:
        """Under Student's t, a row far out counts as only clearly out. But if its neighbours are too, it is signal."""
        distances = np.abs(self._moments[1] * self._moments[2])
        if self.problem.under(self.entry.hypothesis.scatter).family.name != "student":
            return np.ones_like(distances)
        return (distances / np.median(distances[self.problem.neighbours[0]], axis=1).clip(1) / CLEAR).clip(1)

    @property
    def roots(self) -> np.ndarray:
        """One over each row's standard deviation."""
        return self._moments[2] / self._discounts

    @property
    def relative(self) -> np.ndarray:
        """As ``roots``, in units of each group's own scale."""
        return self.roots * np.sqrt(self.entry.solution.variances)[self.problem.sample.codes]

    @property
    def standardised(self) -> np.ndarray:
        """The residuals over their standard deviations."""
        return self._moments[1] * self.roots

    def _searched(self, theta: np.ndarray, owners: np.ndarray) -> np.ndarray:
        return np.nan_to_num(evaluate(self.entry.hypothesis.tree, self.problem.sample.rows.x, theta, owners))

    @cached_property
    def bare(self) -> Problem:
        """The problem with the formula's other terms as an offset, and this fit's weights in place of its noise."""
        problem, sample, variance = self.problem, self.problem.sample, self.entry.hypothesis.scatter.variance
        offset = self._moments[0] - self._searched(self.entry.solution.group_modes, sample.codes)
        if sample.family.scaled:
            roots = self.relative
            sample = replace(sample, rows=sample.rows._replace(root_weights=roots + 1e-8 * roots.mean()))
            sample = replace(sample, family=FAMILIES["gaussian"], times=None)
        scatter = Scatter("group" if variance == "group" else "common")
        problem = replace(problem, sample=sample, scatters=(scatter,), clock=None)
        return problem.absorbing(offset) if problem.adds_terms else problem

    @cached_property
    def apart(self) -> Sample:
        """The rows for least squares in each group."""
        bare = self.bare
        rows = bare.sample.working
        rows = rows._replace(y=rows.y - rows.x[list(bare.offsets)].sum(axis=0))
        return replace(bare.sample, rows=rows, family=FAMILIES["gaussian"])

    def together(self, n_rows: int, number: int) -> Rows:
        """Take some rows as if they all came from the population's curve; each ``number`` gives others.

        Rows that agree in every column are averaged first.
        """
        sample, weights = self.problem.sample, self.relative**2 / np.mean(self.relative**2)
        y = self._searched(self.entry.solution.fixed[None], np.zeros(sample.n, int)) + self._moments[1]
        used = sorted(self.entry.hypothesis.columns.union(self.problem.columns, self.problem.indicators))
        _, firsts, cells = np.unique(sample.rows.x[used], axis=1, return_index=True, return_inverse=True)
        totals = np.bincount(cells, weights) + 1e-300
        count = min(n_rows, len(firsts))
        kept = ((np.arange(count) + (0.5 + 0.618 * number) % 1) * len(firsts) / count).astype(int)
        x, y = sample.rows.x.take(firsts[kept], axis=1), (np.bincount(cells, weights * y) / totals)[kept]
        return Rows(x, y, np.sqrt(totals[kept]), np.array([0, count]))

    def clearest(self, n_groups: int, n_rows: int, number: int) -> Rows:
        """Take some large groups apart; for each ``number``, the next in the order of their signal over their noise."""
        sample = self.apart
        order = np.argsort(-sample.spreads / self.entry.solution.variances, kind="stable")
        order = order[sample.sizes[order] >= np.median(sample.sizes)]
        return sample.of_groups(np.roll(order, -n_groups * number)[:n_groups], n_rows).tamed

    @property
    def has_outliers(self) -> bool:
        """Whether Student's t has all but set a row aside."""
        return bool(self._discounts.max() > CLEAR)

    @property
    def is_precise(self) -> bool:
        """Whether the fit leaves so little of the response's spread that a law could show through a series."""
        return self.entry.clarity > _PRECISE

    @property
    def is_exact(self) -> bool:
        """Whether the fit leaves nothing."""
        return self.problem.sample.is_exact(self.entry.solution.variances)

    @cached_property
    def pattern(self) -> float:
        """The rank correlation of neighbouring rows' residuals if it is clear, and else 0: what is still to be found.

        Neighbours are sought among all groups and, unless serial correlation explains those, within each.
        """
        problem, n = self.problem, self.problem.sample.n
        if not problem.columns or self.is_exact or n < 5 * NEIGHBOURS:
            return 0.0
        ranks = (np.argsort(np.argsort(self.standardised)) / (n - 1) - 0.5) * np.sqrt(12)
        views = problem.neighbours[: 1 if self.entry.hypothesis.scatter.serial else None]
        strongest = max(float((ranks[:, None] * ranks[near]).mean()) for near in views)
        return strongest if strongest > CLEAR * np.sqrt(2 / (n * NEIGHBOURS)) else 0.0
