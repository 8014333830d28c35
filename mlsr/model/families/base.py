"""What the rest of the package needs to know about a family."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from mlsr.errors import DataError
from mlsr.formula.table import n_rows


class Link(NamedTuple):
    """How the equation gives the mean.

    ``inverse`` is the mean at a value of the equation, and ``slope`` its derivative in that value, given the mean.
    ``move`` gives observed responses as they would be after a change in the equation's value; it is None where
    observations cannot be moved, as successes and failures cannot.
    """

    name: str
    inverse: Callable[[np.ndarray], np.ndarray]
    slope: Callable[[np.ndarray], np.ndarray]
    move: Callable[[np.ndarray, np.ndarray], np.ndarray] | None = None


def _exp(eta: np.ndarray) -> np.ndarray:
    with np.errstate(over="ignore"):
        return np.exp(eta)


IDENTITY = Link("identity", lambda eta: eta, np.ones_like, np.add)
LOG = Link("log", _exp, lambda mean: mean, lambda y, change: y * _exp(change))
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
    normal, trials
        Whether the response is normal about the equation; whether its weight is a number of trials.
    wider
        The family to try when responses scatter more than this one allows.
    shape_meaning
        The start of a sentence that says what its own parameter does.
    """

    name: str
    code: int
    link: Link
    shape: Shape | None = None
    scaled = False
    discrete = False
    counts = False
    quadrature = False
    normal = False
    trials = False
    wider: str | None = None
    shape_meaning = ""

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

    @abstractmethod
    def cdf(self, y: np.ndarray, mean: np.ndarray, scale: np.ndarray, shape: float, weights: np.ndarray) -> np.ndarray:
        """Return the probability of a response of at most ``y``, without the overhead of ``distribution``."""

    @abstractmethod
    def unit_deviance(self, y: np.ndarray, mean: np.ndarray) -> np.ndarray:
        """Return a row's loss against a perfect fit, free of the family's own parameters, so that it compares fits."""

    def deviance(
        self, y: np.ndarray, mean: np.ndarray, scale: np.ndarray, shape: float, weights: np.ndarray
    ) -> np.ndarray:
        """Return twice the log-likelihood that each row loses against a perfect fit."""
        return weights * self.unit_deviance(y, mean)

    def information(self, mean: np.ndarray, scale: np.ndarray, shape: float, weights: np.ndarray) -> np.ndarray:
        """Return Fisher's information in each row on the equation's value."""
        variance = self.variance(mean, scale, shape, weights)
        return np.divide(self.link.slope(mean) ** 2, variance, out=np.zeros(len(mean)), where=variance > 0)

    def steps(self, weights: np.ndarray) -> np.ndarray:
        """Return how many units of ``distribution`` make one of the response: the trials, or 1."""
        return np.maximum(np.rint(weights), 1) if self.trials else np.ones_like(weights)


def refuse(bad: np.ndarray, values: np.ndarray, rule: str, remedy: str) -> None:
    """Raise an error that counts the rows that break a rule, if any do."""
    if bad.any():
        raise DataError(f"{rule}; this fails in {n_rows(bad.sum())}, first at {values[bad][0]:g}. {remedy}")
