"""The curves of some cases along one predictor, with every other one held at its value."""

import numpy as np

from mlsr.fitting.estimate import Uncertainty
from mlsr.inference.cases import Cases, encode
from mlsr.inference.model import Model, chunks
from mlsr.inference.quantity import Quantity, measure
from mlsr.structures.program import evaluate
from mlsr.structures.tree import columns

# The points of a grid within the data's range: evenly spaced, and again on a log scale, which doses need.
_EVEN, _LOGARITHMIC = 161, 64
# Beyond the data, in widths of their range.
_BEYOND = np.geomspace(0.01, 1000, 40)


class Axis:
    """A predictor's ``grid`` of places to look at, which covers the range from ``low`` to ``high`` most closely.

    Unless that range is ``closed``, the grid runs far beyond it, but not below zero if the range does not. The
    ``ends`` are the least and the greatest value that an answer can take.
    """

    def __init__(self, name: str, low: float, high: float, closed: bool) -> None:
        self.name, self.low, self.high, self.closed = name, low, high, closed
        self.ends = (low, high) if closed else (0.0 if low >= 0 else -np.inf, np.inf)
        parts = [np.linspace(low, high, _EVEN), low - (high - low) * _BEYOND, high + (high - low) * _BEYOND]
        if low >= 0:
            parts.append(high * np.geomspace(1e-10, 1, _LOGARITHMIC)[:-1])
        self.grid = np.unique(np.concatenate(parts).clip(*self.ends))

    def covers(self, places: np.ndarray) -> np.ndarray:
        """Mark the places in the range."""
        return (self.low <= places) & (places <= self.high)

    def __str__(self) -> str:
        return f"{self.name} from {self.grid[0]:.4g} to {self.grid[-1]:.4g}"


class Curves:
    """One equation in some of the cases, given by their ``rows``. Places along the predictor are ``(m, n)``."""

    def __init__(
        self, model: Model, uncertainty: Uncertainty, cases: Cases, name: str, rows: np.ndarray | None = None
    ) -> None:
        self.model, self.uncertainty, self.cases, self.name = model, uncertainty, cases, name
        self.rows = np.arange(cases.codes.shape[1]) if rows is None else rows
        self.codes, self.values = cases.codes[:, self.rows], {key: own[self.rows] for key, own in cases.values.items()}
        self._theta = model.estimate.natural(model.working(model.departures(self.codes)))
        self._columns = columns(model.estimate.tree)

    def __len__(self) -> int:
        return len(self.rows)

    def take(self, rows: np.ndarray) -> "Curves":
        """Keep or repeat some of the curves."""
        return Curves(self.model, self.uncertainty, self.cases, self.name, self.rows[rows])

    def _evaluate(self, places: np.ndarray, gradient: bool) -> list:
        places = np.broadcast_to(places, (len(places), len(self)))
        found = []
        for part in chunks(len(places), len(self) * (len(self.model.roles) + len(self.model.parameters))):
            own = places[part]
            x = encode(self.model, {**self.values, self.name: own}, self._columns, own.shape).reshape(-1, own.size)
            owners = np.tile(np.arange(len(self)), len(own))
            found.append(evaluate(self.model.estimate.tree, x, self._theta, owners, gradient))
        return found

    def link(self, places: np.ndarray) -> np.ndarray:
        """Return the equation's ``(m, n)`` values."""
        return np.concatenate(self._evaluate(places, False)).reshape(len(places), len(self))

    def gradient(self, places: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return those, and their ``(p, m, n)`` derivatives in the working parameters."""
        values, slopes = (np.concatenate(own, axis=-1) for own in zip(*self._evaluate(places, True), strict=True))
        slopes, logged = slopes.reshape(len(slopes), len(places), len(self)), list(self.model.estimate.lognormal)
        slopes[logged] *= self._theta.T[logged, None]
        return values.reshape(len(places), len(self)), slopes

    def measure(self, value: np.ndarray, gradient: np.ndarray) -> Quantity:
        """Give errors to ``(..., n)`` functions of the curves' parameters, and flatten them."""
        codes = np.tile(self.codes, value.size // len(self))
        return measure(self.model, self.uncertainty, value.ravel(), gradient.reshape(len(gradient), -1), codes)
