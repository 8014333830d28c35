"""Residuals that are serially correlated within groups, and the independent innovations behind them."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from mlsr.fitting.estimate import Uncertainty
from mlsr.formula import ModelSpec
from mlsr.inference.model import Model, innermost, own_codes
from mlsr.model.noise import Noise


def in_sequence(spec: ModelSpec, times: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Order the rows by innermost group and time; also mark those that follow a row of their own group."""
    groups = innermost(own_codes(spec))
    order = np.lexsort((times, groups))
    return order, np.diff(groups[order], prepend=-2) == 0


def whiten(noise: Noise, spec: ModelSpec, residuals: np.ndarray) -> np.ndarray:
    """Turn standardised residuals into their innovations."""
    order, carried = _chain(noise, spec)
    own, out = residuals[order], np.empty(len(order))
    out[order] = (own - carried * np.roll(own, 1)) / np.sqrt(1 - carried**2)
    return out


def whitening(noise: Noise, spec: ModelSpec) -> Any:
    """Return ``whiten`` as a sparse matrix."""
    from scipy.sparse import csr_array

    order, carried = _chain(noise, spec)
    values = np.r_[np.ones(len(order)), -carried] / np.tile(np.sqrt(1 - carried**2), 2)
    matrix = csr_array((values, (np.tile(order, 2), np.r_[order, np.roll(order, 1)])), shape=(len(order),) * 2)
    matrix.eliminate_zeros()
    return matrix


def correlate(noise: Noise, spec: ModelSpec, innovations: np.ndarray) -> np.ndarray:
    """Undo ``whiten``."""
    order, carried = _chain(noise, spec)
    own, out, reach = innovations[order] * np.sqrt(1 - carried**2), np.empty(len(order)), 1
    # Each pass doubles the number of earlier rows that have been taken in.
    while carried.any():
        own[reach:] += carried[reach:] * own[:-reach]
        carried[reach:] = carried[reach:] * carried[:-reach]
        reach *= 2
    out[order] = own
    return out


def _chain(noise: Noise, spec: ModelSpec) -> tuple[np.ndarray, np.ndarray]:
    """Order the rows, and give each one's correlation with the row before it."""
    if noise.correlation is None or spec.times is None:
        return np.arange(len(spec.y)), np.zeros(len(spec.y))
    order, follows = in_sequence(spec, spec.times)
    distances = np.diff(spec.times[order], prepend=0)[follows] / noise.gap
    carried = np.zeros(len(order))
    carried[follows] = noise.correlation ** (np.rint(distances) if noise.correlation < 0 else distances)
    return order, carried


@dataclass(frozen=True)
class History:
    """Observed rows, as in ``ModelSpec``, with their ``codes``. ``times`` are those of the user's ``serial=``."""

    x: np.ndarray
    codes: np.ndarray
    y: np.ndarray
    weights: np.ndarray
    times: np.ndarray | None

    @classmethod
    def of(cls, spec: ModelSpec) -> "History":
        """Take the fitted rows."""
        return cls(spec.x, own_codes(spec), spec.y, spec.weights, spec.times)


def joined(first: History | None, second: History | None) -> History | None:
    """Put the rows of two histories together."""
    if first is None or second is None:
        return first or second
    x, codes, y, weights = (
        np.hstack([getattr(first, name), getattr(second, name)]) for name in ("x", "codes", "y", "weights")
    )
    times = None if first.times is None or second.times is None else np.hstack([first.times, second.times])
    return History(x, codes, y, weights, times)


@dataclass(frozen=True)
class Carried:
    """What the rows before and after each of ``n`` new rows tell of its residual.

    Attributes
    ----------
    shift, left
        ``(n,)``: its expected value, and the share of its variance that is left.
    gradients, codes
        For each side: the ``(p, n)`` gradient of the neighbour's curve, weighted as its residual is, and its codes.
    """

    shift: np.ndarray
    left: np.ndarray
    gradients: tuple[np.ndarray, ...]
    codes: tuple[np.ndarray, ...]

    @property
    def gradient(self) -> np.ndarray:
        """The slopes of ``-shift`` in the parameters."""
        return self.gradients[0] + self.gradients[1]

    def unshared(self, model: Model, uncertainty: Uncertainty, gradient: np.ndarray, codes: np.ndarray) -> np.ndarray:
        """Return the variance that is missed by taking neighbours to share a row's group at every crossed level."""
        parts = [own[model.estimate.varying] for own in (gradient, *(-own for own in self.gradients))]
        places, total = [codes, *self.codes], np.zeros(codes.shape[1])
        for level in np.flatnonzero(model.crossed):
            own = [uncertainty.group_covs[level][each[level]] * (each[level] >= 0)[:, None, None] for each in places]
            for j, k in np.ndindex(3, 3):
                true = own[j] * (places[j][level] == places[k][level])[:, None, None]
                total += np.einsum("qn,nqr,rn->n", parts[j], true - own[0], parts[k])
        return total


@dataclass(frozen=True)
class Neighbours:
    """A model's history, with ``keys`` that sort its ``rows`` by group, the real part, and time, the imaginary one."""

    model: Model
    history: History
    rows: np.ndarray
    keys: np.ndarray

    @classmethod
    def of(cls, model: Model, history: History | None) -> "Neighbours | None":
        """Sort a history, if there is one and the model's residuals are correlated."""
        if history is None or model.noise.correlation is None:
            return None
        keys = _keys(model, history.x, history.codes, history.times)
        rows = np.flatnonzero(np.isfinite(keys))
        rows = rows[np.argsort(keys[rows], kind="stable")]
        return cls(model, history, rows, keys[rows]) if len(rows) else None

    def carry(self, x: np.ndarray, codes: np.ndarray, times: np.ndarray | None, weights: np.ndarray) -> Carried:
        """Condition new rows on the nearest earlier and later rows of their groups, which screen off all others.

        The model has no second row at one time, so a row at the very same time is passed over.
        """
        model, past, noise = self.model, self.history, self.model.noise
        keys, rho, sides = _keys(model, x, codes, times), noise.correlation or 0.0, []
        for place in np.searchsorted(self.keys, keys, "left") - 1, np.searchsorted(self.keys, keys, "right"):
            inside = np.clip(place, 0, len(self.keys) - 1)
            rows, apart = self.rows[inside], self.keys[inside] - keys
            eta, gradient = model.gradient(past.x[:, rows], past.codes[:, rows])
            sd = np.sqrt(noise.at(eta, innermost(past.codes)[rows], past.weights[rows]).variance)
            score, distance = (past.y[rows] - eta) / sd, np.abs(apart.imag) / noise.gap
            usable = (place == inside) & (apart.real == 0) & np.isfinite(score + distance)
            correlation = abs(rho) ** distance * (np.cos(np.pi * distance) if rho < 0 else 1)
            sides.append((*(np.where(usable, each, 0) for each in (correlation, score, gradient / sd)), rows))
        (before, after), scores, gradients, rows_of = zip(*sides, strict=True)
        both = 1 - (before * after) ** 2
        sd = np.sqrt(noise.at(model.link(x, codes), innermost(codes), weights).variance)
        loads = np.nan_to_num(sd * np.array([before * (1 - after**2), after * (1 - before**2)]) / both)
        return Carried(
            shift=(loads * scores).sum(axis=0),
            left=(1 - before**2) * (1 - after**2) / both,
            gradients=tuple(load * gradient for load, gradient in zip(loads, gradients, strict=True)),
            codes=tuple(past.codes[:, rows] for rows in rows_of),
        )


def _keys(model: Model, x: np.ndarray, codes: np.ndarray, times: np.ndarray | None) -> np.ndarray:
    row = model.encoder.serial_row
    return innermost(codes) + 1j * (x[row] if row is not None else np.nan if times is None else times)
