"""The automatic test of whether a fit found the law that made its data."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import Any

import numpy as np
import pandas as pd
import sympy
from scipy.optimize import least_squares

from mlsr.bench.laws import Sample

POINTS = 120
SHIFT = 0.01
TOLERANCE = 1e-7
ATTEMPTS = 3


class Verdict(IntEnum):
    """How near an equation is to the law."""

    MISSED = 0
    CONTAINS = 1  # the law is a special case: there are parameters to spare
    EXACT = 2


@dataclass(frozen=True)
class Equation:
    """A found structure, with one row of ``coefficients`` for each group that it describes, under the group's label."""

    expression: sympy.Expr
    coefficients: pd.DataFrame

    @classmethod
    def of(cls, fit: Any) -> "Equation":
        """Read the equation of an mlsr fit."""
        coefficients = fit.coef()
        return cls(fit.expression, coefficients.set_axis(coefficients.index.get_level_values(-1)))

    def function(self, predictors: Sequence[str]) -> Callable[[np.ndarray, np.ndarray], np.ndarray]:
        """Compile to ``f(x, theta)``, for ``x`` ``(d, n)`` and ``theta`` either ``(p,)`` or ``(p, n)``."""
        own = {symbol.name: symbol for symbol in self.expression.free_symbols}
        symbols = [own.get(name, sympy.Symbol(name)) for name in (*predictors, *self.coefficients.columns)]
        compiled = sympy.lambdify(symbols, self.expression, "numpy")

        def evaluate(x: np.ndarray, theta: np.ndarray) -> np.ndarray:
            with np.errstate(all="ignore"):
                return compiled(*x, *theta) + np.zeros(x.shape[1])

        return evaluate


def judge(equation: Equation, sample: Sample) -> Verdict:
    """Compare a found equation with the sample's law.

    The law's parameters are moved off their true values at random, and the equation is refitted to the noise-free
    law on fresh points. An equation that can follow it there holds the law's whole family, however it is written;
    a close approximation, or a form with a lucky constant in place of a parameter, cannot.
    """
    law, rng = sample.law, np.random.default_rng(0)
    if equation.coefficients.shape[1] < law.n_identifiable:
        return Verdict.MISSED
    function = equation.function(list(law.ranges))
    x = law.design(1, POINTS, rng)
    # The estimates only start the refit. The last groups are the benchmark's largest and least noisy.
    for group, start in equation.coefficients.iloc[::-1].head(ATTEMPTS).iterrows():
        truth = sample.truth[group]
        target = law(x, truth * (1 + SHIFT * rng.uniform(-1, 1, truth.size)))
        if _can_equal(function, start.to_numpy(float), x, target):
            return Verdict.EXACT if start.size == law.n_identifiable else Verdict.CONTAINS
    return Verdict.MISSED


def _can_equal(
    function: Callable[[np.ndarray, np.ndarray], np.ndarray], start: np.ndarray, x: np.ndarray, target: np.ndarray
) -> bool:
    if not np.isfinite(start).all():
        return False
    scale = np.abs(target) + np.median(np.abs(target))

    def errors(theta: np.ndarray) -> np.ndarray:
        # Relative and bounded, so that the few points beside a pole cannot steer the refit.
        return np.arctan(np.nan_to_num((function(x, theta) - target) / scale, nan=np.inf))

    # Parameters are refitted as multiples of their estimates, because their units can be far apart.
    unit = np.where(np.abs(start) > 1e-9, np.abs(start), 1)
    for loss in ("linear", "cauchy"):
        with np.errstate(all="ignore"):
            best = least_squares(
                lambda ratio: errors(ratio * unit), start / unit, loss=loss, f_scale=0.01, gtol=1e-15, max_nfev=100
            )
        if np.quantile(np.abs(best.fun), 0.95) < TOLERANCE:
            return True
    return False
