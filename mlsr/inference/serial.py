"""Residuals that are serially correlated within groups, and the independent innovations behind them."""

import numpy as np

from mlsr.formula import ModelSpec
from mlsr.inference.model import innermost, own_codes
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
