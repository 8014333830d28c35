"""Explaining one variable of a system by some of the others, as a sum of terms."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from mlsr.blas import one_blas_thread
from mlsr.search.terms import tail_weights
from mlsr.search.terms_fit import RESOLUTION, Regression, Solution
from mlsr.search.terms_growth import Growth
from mlsr.search.terms_library import Library, Term, build_library, column_cost, columns_of, sum_tree
from mlsr.structures.program import evaluate, slopes
from mlsr.structures.tree import Tree
from mlsr.systems.scatter import Scatter

MAX_TERMS = 8
REWEIGHTINGS = 3
# An identity leaves no more than this share of the spread, from rounding. A series can pass for exact, not for that.
ROUNDING = 1e-9


@dataclass(frozen=True)
class Observations:
    """A system's rows, with those of each group adjacent.

    Attributes
    ----------
    values
        ``(d, n)``, one row for each variable.
    weights, group
        ``(n,)`` precisions, and group codes without gaps, which are all 0 for a single level.
    signals
        ``(d, n)``: the values that equations read. They differ from ``values`` once measurement error is taken out.
    earlier
        For each variable in a tier, those of the earlier tiers, which it may not affect.
    """

    values: np.ndarray
    weights: np.ndarray
    group: np.ndarray
    signals: np.ndarray
    operators: tuple[str, ...]
    earlier: dict[int, set[int]]

    @cached_property
    def library(self) -> Library:
        """The factors of every variable."""
        return build_library(self.signals, range(len(self.signals)), self.operators)

    def take(self, rows: np.ndarray) -> "Observations":
        """Keep some rows."""
        kept = {name: getattr(self, name)[..., rows] for name in ("values", "weights", "group", "signals")}
        return replace(self, **kept)

    def regression(self, target: int, allowed: tuple[int, ...], weights: np.ndarray | float = 1.0) -> Regression:
        """Set up the fitting of one variable."""
        y = self.values[target]
        cost = column_cost(len(self.values))
        weights = self.weights * tail_weights(y) * weights
        return Regression(self.library.restrict(allowed), y, weights, self.group, cost)


@dataclass(frozen=True)
class Explanation:
    """One variable's equation.

    Attributes
    ----------
    terms, coefficients
        The terms beside the intercept, and ``(n_groups, 1 + len(terms))`` or one row for all groups.
    scatter, length
        The errors, and the nats to describe the equation.
    error
        The residuals' root mean square, as a share of the variable's interquartile range.
    exact
        Whether that error is too small to count.
    """

    terms: tuple[Term, ...]
    coefficients: np.ndarray
    scatter: Scatter
    length: float
    error: float
    exact: bool

    @classmethod
    def of(cls, data: Observations, target: int, regression: Regression, solution: Solution) -> "Explanation":
        """Keep what matters of a solution, with a misfit that compares between different weights and variables."""
        misfit = float(solution.misfit + np.log(regression.scale / regression.root).sum())
        damping = regression.root / np.sqrt(data.weights)
        scatter = Scatter(data.values[target], solution.residual * regression.scale / damping, misfit, damping)
        length, exact = float(solution.length), solution.error < RESOLUTION
        return cls(solution.terms, regression.coefficients(solution), scatter, length, solution.error, exact)

    @cached_property
    def inputs(self) -> tuple[int, ...]:
        """The variables that it reads."""
        return columns_of(self.terms)

    @property
    def tree(self) -> Tree:
        """The equation, with the intercept as parameter 0."""
        return sum_tree(((), *self.terms))

    @property
    def score(self) -> float:
        """The whole description length."""
        return self.scatter.misfit + self.length

    @property
    def is_final(self) -> bool:
        """Whether no curved law could do better: it is an identity, or it uses each input once, as it stands."""
        factors = [factor for term in self.terms for factor in term]
        arithmetic = all(shape in ("plain", "inverse") for _, shape in factors)
        # A lone inverse is how a sum imitates a saturating or decaying curve.
        no_lone_inverse = all(any(shape == "plain" for _, shape in term) for term in self.terms)
        return self.error < ROUNDING or (arithmetic and no_lone_inverse and len(factors) == len(self.inputs))

    def predict(self, data: Observations) -> np.ndarray:
        """Evaluate the equation on each row."""
        return evaluate(self.tree, data.signals, self.coefficients, self._codes(data))

    def slopes(self, data: Observations) -> np.ndarray:
        """Return the equation's derivative in each variable, ``(d, n)``."""
        return slopes(self.tree, data.signals, self.coefficients, self._codes(data))

    def _codes(self, data: Observations) -> np.ndarray:
        return data.group * (len(self.coefficients) > 1)


Question = tuple[int, tuple[int, ...]]  # a variable, and those that may explain it


@one_blas_thread()
def sketch(data: Observations, question: Question) -> Explanation:
    """Find a good equation quickly."""
    regression = data.regression(*question)
    return Explanation.of(data, question[0], regression, Growth(regression, MAX_TERMS).run(exchange=False)[-1])


@one_blas_thread()
def explain(data: Observations, question: Question) -> Explanation:
    """Find the equation with the shortest description. If some errors stand far out, their rows get less weight."""
    regression = data.regression(*question)
    best, first_root = Growth(regression, MAX_TERMS).run()[-1], regression.root
    if best.error > RESOLUTION and tail_weights(best.residual).min() < 1:
        for _ in range(REWEIGHTINGS):
            regression = data.regression(*question, tail_weights(best.residual * first_root / regression.root))
            best = regression.solve(best.terms, best)
        best = Growth(regression, MAX_TERMS).run()[-1]
    return Explanation.of(data, question[0], regression, best)
