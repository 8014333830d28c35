"""What the rest of the package needs to know about a family."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from mlsr.errors import DataError
from mlsr.formula.table import n_rows


class Link(NamedTuple):
    """A link's name, the mean at a value of the equation, and the mean's derivative in that value, given the mean."""

    name: str
    inverse: Callable[[np.ndarray], np.ndarray]
    slope: Callable[[np.ndarray], np.ndarray]


def _exp(eta: np.ndarray) -> np.ndarray:
    with np.errstate(over="ignore"):
        return np.exp(eta)


IDENTITY = Link("identity", lambda eta: eta, np.ones_like)
LOG = Link("log", _exp, lambda mean: mean)
LOGIT = Link("logit", lambda eta: 1 / (1 + _exp(-eta)), lambda mean: mean * (1 - mean))


class Shape(NamedTuple):
    """A family's own positive parameter: its name, where its estimation starts, and its limits."""

    name: str
    start: float
    least: float
    most: float


class Family(ABC):
    """The distribution of a row's response, given the equation's value.

    In the methods, ``scale`` is a row's scale at a weight of 1, and ``shape`` the family's own parameter. A family
    ignores what it lacks.

    Attributes
    ----------
    code
        Its kernel's number in ``mlsr.core.likelihoods``.
    scaled
        Whether the response is the equation plus a multiple of a standard residual. Only then can the residuals have
        a variance model or a serial correlation.
    discrete, counts
        Whether the response is discrete; whether it is a count, which can have extra zeros.
    quadrature
        Whether Laplace's approximation is too rough for it, so that the likelihood is integrated where it can be.
    """

    name: str
    code: int
    link: Link
    shape: Shape | None = None
    scaled = False
    discrete = False
    counts = False
    quadrature = False

    def check(self, y: np.ndarray, name: str) -> None:  # noqa: B027
        """Refuse a response that the family cannot have produced. Missing values pass."""

    def working(self, y: np.ndarray, root_weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the response on the link scale and the root of its rough precision, for least squares to start on."""
        return y, root_weights

    @abstractmethod
    def constant(self, y: np.ndarray, weights: np.ndarray) -> float:
        """Return the part of -2 log-likelihood that the kernel leaves out, as no parameter touches it."""

    @abstractmethod
    def variance(self, mean: np.ndarray, scale: np.ndarray, shape: float, weights: np.ndarray) -> np.ndarray:
        """Return each row's variance."""

    @abstractmethod
    def distribution(self, mean: np.ndarray, scale: np.ndarray, shape: float, weights: np.ndarray) -> Any:
        """Return the rows' distribution, frozen by ``scipy.stats``. A binomial's is that of the successes."""


def refuse(bad: np.ndarray, values: np.ndarray, rule: str, remedy: str) -> None:
    """Raise an error that counts the rows that break a rule, if any do."""
    if bad.any():
        raise DataError(f"{rule}; this fails in {n_rows(bad.sum())}, first at {values[bad][0]:g}. {remedy}")
