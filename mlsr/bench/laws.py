"""Laws with a known truth, and grouped data drawn from them."""

import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache

import numpy as np
import pandas as pd
import sympy

TRIALS = 20
NEGATIVE_BINOMIAL_SIZE = 20.0

# A predictor with a lower limit above zero and a wider ratio of limits is sampled on the log scale, as doses are.
WIDE_RATIO = 40


@dataclass(frozen=True)
class Law:
    """An equation, with the conditions under which it is observed.

    Attributes
    ----------
    equation
        In SymPy's syntax; ``spow(u, w)`` is ``sign(u) * |u|**w``.
    typical
        Each parameter's population mean.
    ranges
        Each predictor's limits. The equation need not use every predictor.
    redundant
        How many of the parameters no data could identify.
    """

    equation: str
    typical: dict[str, float]
    ranges: dict[str, tuple[float, float]]
    redundant: int = 0

    @property
    def n_identifiable(self) -> int:
        """The number of parameters that data can determine."""
        return len(self.typical) - self.redundant

    def __call__(self, x: np.ndarray, theta: np.ndarray) -> np.ndarray:
        """Evaluate at ``x`` ``(d, n)``, with ``theta`` either ``(p,)`` or ``(p, n)``."""
        with np.errstate(all="ignore"):
            return _compile(self.equation, (*self.ranges, *self.typical))(*x, *theta) + np.zeros(x.shape[1])

    def design(self, groups: int, rows: int, rng: np.random.Generator) -> np.ndarray:
        """Draw a Latin hypercube for each group, so that each covers the ranges: ``(d, groups * rows)``."""
        columns = []
        for low, high in self.ranges.values():
            strata = rng.permuted(np.tile(np.arange(rows), (groups, 1)), axis=1).ravel()
            share = (strata + rng.random(strata.size)) / rows
            wide = low > 0 and high / low > WIDE_RATIO
            columns.append(low * (high / low) ** share if wide else low + (high - low) * share)
        return np.array(columns)

    def with_decoys(self, count: int) -> "Law":
        """Add predictors ``z1``, ``z2``, ... that the equation ignores."""
        return replace(self, ranges=self.ranges | {f"z{number + 1}": (1.0, 5.0) for number in range(count)})


@cache
def _compile(equation: str, names: tuple[str, ...]) -> Callable[..., np.ndarray]:
    symbols = {name: sympy.Symbol(name) for name in names}
    known = {**symbols, "spow": lambda base, power: sympy.sign(base) * sympy.Abs(base) ** power}
    return sympy.lambdify(list(symbols.values()), sympy.parse_expr(equation, known), "numpy")


@dataclass(frozen=True)
class Sample:
    """Data drawn from a law.

    Attributes
    ----------
    table
        The predictors, the response ``y`` and the group ``g``, numbered from 0. With three levels, also ``outer``.
    truth
        ``(n_groups, p)``: each group's parameters.
    """

    law: Law
    table: pd.DataFrame
    truth: np.ndarray

    @property
    def formula(self) -> str:
        """The formula that searches over every predictor."""
        return f"y ~ sr({' + '.join(self.law.ranges)}) | {'outer/g' if 'outer' in self.table else 'g'}"


def generator(name: str, seed: int) -> np.random.Generator:
    """Return a random stream that depends on a case's name and seed alone, not on which other cases run."""
    return np.random.default_rng([zlib.crc32(name.encode()), seed])


def simulate(
    law: Law,
    rng: np.random.Generator,
    *,
    groups: int = 20,
    rows: int = 12,
    noise: float = 0.01,
    spread: float = 0.15,
    family: str = "gaussian",
    outer: int = 0,
) -> Sample:
    """Draw grouped data in which every parameter varies.

    Parameters
    ----------
    law, rng
        The truth, on the link scale, and the source of randomness.
    groups, rows
        The number of groups, and of rows in each.
    noise
        Gaussian noise, as a share of the noise-free response's standard deviation (of 1, if that is constant).
    spread
        Each parameter is normal over groups, with this share of its typical value as standard deviation.
    family
        A binomial ``y`` is the share of successes among ``trials``.
    outer
        If positive, the groups are nested in this many outer groups, which carry half of the variance.
    """
    typical = np.array(list(law.typical.values()), float)
    deviates = rng.standard_normal((groups, typical.size))
    group = np.repeat(np.arange(groups), rows)
    labels = {"g": group}
    if outer:
        parent = np.arange(groups) * outer // groups
        deviates = (deviates + rng.standard_normal((outer, typical.size))[parent]) / np.sqrt(2)
        labels["outer"] = parent[group]
    truth = typical * (1 + spread * deviates)
    x = law.design(groups, rows, rng)
    response = _respond(law(x, truth[group].T), family, noise, rng)
    return Sample(law, pd.DataFrame(labels | dict(zip(law.ranges, x, strict=True)) | response), truth)


def _respond(link: np.ndarray, family: str, noise: float, rng: np.random.Generator) -> dict[str, np.ndarray]:
    match family:
        case "poisson":
            return {"y": rng.poisson(np.exp(link))}
        case "negative_binomial":
            size = NEGATIVE_BINOMIAL_SIZE
            return {"y": rng.negative_binomial(size, size / (size + np.exp(link)))}
        case "binomial":
            return {"y": rng.binomial(TRIALS, 1 / (1 + np.exp(-link))) / TRIALS, "trials": np.full(link.size, TRIALS)}
    return {"y": link + rng.normal(0, noise * (link.std() if np.ptp(link) else 1), link.size)}


def _law(equation: str, ranges: Sequence[tuple[float, float]], **typical: float) -> Law:
    names = ["x"] if len(ranges) == 1 else [f"x{number + 1}" for number in range(len(ranges))]
    return Law(equation, typical, dict(zip(names, ranges, strict=True)))


TEXTBOOK = {
    "logistic": _law("a / (1 + exp((m - x) / s))", [(0, 24)], a=100, m=10, s=2.2),
    "gompertz": _law("a * exp(-b * exp(-k * x))", [(0, 30)], a=60, b=4, k=0.22),
    "asymptotic": _law("a + (r - a) * exp(-k * x)", [(0, 25)], a=80, r=15, k=0.16),
    "four-parameter-logistic": _law("a + (b - a) / (1 + exp((m - x) / s))", [(0, 12)], a=20, b=90, m=6, s=0.9),
    "michaelis-menten": _law("v * x / (k + x)", [(0.2, 40)], v=200, k=3),
    "hill": _law("v * x**h / (k**h + x**h)", [(0.5, 30)], v=100, k=5, h=2.5),
    "biexponential": _law("a * exp(-k * x) + b * exp(-m * x)", [(0.1, 16)], a=8, k=2, b=3, m=0.18),
    "first-order-absorption": _law("a * (exp(-k * x) - exp(-m * x))", [(0.2, 24)], a=11, k=0.1, m=1.4),
    "nelson-siegel": _law(
        "a + (b + c) * (1 - exp(-x / t)) * t / x - c * exp(-x / t)", [(0.1, 30)], a=4, b=-2, c=5, t=1.8
    ),
    "pade": _law("(a + b * x + c * x**2) / (1 + d * x + e * x**2)", [(0.1, 20)], a=1, b=4, c=0.8, d=0.3, e=0.4),
}

UNLISTED = {
    "ricker": _law("a * x * exp(-b * x)", [(0, 20)], a=6, b=0.25),
    "arrhenius": _law("a * exp(-b / x)", [(250, 900)], a=400, b=1200),
    "logarithmic": _law("a * log(1 + x / b)", [(0.2, 60)], a=12, b=3),
    "smith": _law("a * x / sqrt(b**2 + x**2)", [(0, 1000)], a=25, b=220),
    "sutherland": _law("a * x * sqrt(x) / (x + b)", [(20, 1200)], a=1.5, b=110),
    "stretched-exponential": _law("a * exp(-(x / t)**b)", [(0.1, 60)], a=50, t=8, b=0.65),
    "gaussian-peak": _law("a * exp(-((x - m) / s)**2)", [(0, 10)], a=30, m=5, s=2.2),
    "lorentzian": _law("a / (1 + ((x - m) / s)**2)", [(0, 10)], a=30, m=5, s=1.6),
    "substrate-inhibition": _law("a * x / (b + x + x**2 / c)", [(0.2, 80)], a=100, b=2.5, c=12),
    "lactation": _law("a * x**b * exp(-c * x)", [(0.5, 44)], a=18, b=0.35, c=0.04),
    "van-deemter": _law("a + b / x + c * x", [(0.3, 10)], a=2, b=3, c=0.6),
    "hyperbolic-decline": _law("a / (1 + b * x)**c", [(0.2, 60)], a=900, b=0.3, c=0.7),
    "chapman-richards": _law("a * (1 - exp(-k * x))**c", [(1, 39)], a=35, k=0.11, c=2.6),
    "cobb-douglas": _law("a * x1**b * x2**c", [(1, 20), (1, 20)], a=3, b=0.35, c=0.7),
    "competitive-inhibition": _law("v * x1 / (k * (1 + x2 / c) + x1)", [(0.5, 40), (0, 10)], v=100, k=3, c=2.5),
    "activated-rate": _law("a * x1 * exp(-b / x2)", [(0.5, 5), (250, 600)], a=80, b=900),
    "attenuation": _law("a * exp(-b * x1 * x2)", [(0.2, 3), (0.5, 5)], a=100, b=0.3),
    "ergun": _law("a * x1 / x2**2 + b * x1**2 / x2", [(0.2, 4), (0.6, 3)], a=5, b=1.8),
    "uptake": _law("a * x1 * (1 - exp(-k * x2))", [(1, 10), (0.2, 7)], a=4, k=0.5),
    "predator-interference": _law("a * x1 / (1 + b * x1 + c * x2**2)", [(1, 30), (0, 5)], a=2, b=0.12, c=0.25),
}

LINEAR = _law("a + b * x", [(0, 10)], a=20, b=3)
PLANE = _law("a + b * x1 + c * x2", [(0, 10), (1, 5)], a=20, b=3, c=-4)
CONSTANT = _law("a", [(1, 10)], a=5)

# Curves that stay within a sensible range on a log or logit scale.
LOG_LINK = {
    "saturating": _law("a * x / (b + x)", [(0.2, 30)], a=4.5, b=2),
    "pulse": _law("a * x * exp(-b * x)", [(0, 16)], a=3, b=0.3),
}
LOGIT_LINK = {
    "threshold": _law("a - b / x", [(0.6, 12)], a=2.5, b=4),
    "waning": _law("a * exp(-k * x) - c", [(0, 15)], a=5, k=0.35, c=2),
}

THREE_PREDICTORS = _law("a * x1 * x2 / (b + x3)", [(1, 5), (1, 5), (0.5, 8)], a=6, b=2)
