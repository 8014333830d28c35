"""The studentized range, for many comparisons at once. SciPy's takes milliseconds for each."""

from collections.abc import Callable
from functools import lru_cache

import numpy as np
from scipy.special import ndtr, stdtrit

from mlsr.inference.model import chunks

_WIDEST = 50.0
# The logarithm of the estimated scale, from its likeliest value and in its standard deviations.
_SCALES = np.linspace(-36, 8, 441)
_LARGEST_DF, _MOST_DFS = 1e8, 12


@lru_cache(maxsize=8)
def _known_scale(count: int) -> Callable[[np.ndarray], np.ndarray]:
    """Tabulate the log probability that the range of ``count`` standard normal values exceeds a width."""
    from scipy.interpolate import CubicSpline

    widths = np.append(np.arange(0, 10, 0.05), np.arange(10, _WIDEST + 1))
    largest = widths[:, None] / 2 + np.arange(-8, 8, 0.1)
    with np.errstate(divide="ignore"):
        escapes = -np.expm1((count - 1) * np.log1p(-ndtr(largest - widths[:, None]) / ndtr(largest)))
    density = count * np.exp(-(largest**2) / 2) / np.sqrt(2 * np.pi) * ndtr(largest) ** (count - 1)
    return CubicSpline(widths, np.log(0.1 * (density * escapes).sum(axis=1)))


def p_values(t: np.ndarray, count: int, df: np.ndarray) -> np.ndarray:
    """Return the chance that some difference among ``count`` means exceeds ``(n,)`` values of Student's statistic."""
    found, tail = np.empty(len(t)), _known_scale(count)
    for rows in chunks(len(t), len(_SCALES)):
        q, own = np.sqrt(2) * np.abs(t[rows, None]), np.minimum(df[rows, None], _LARGEST_DF)
        centred = _SCALES / np.sqrt(2 * own)
        logs = centred - np.log1p(q**2 / (2 * own)) / 2
        plain, shifted = (own * (each - np.expm1(2 * each) / 2) for each in (centred, logs))
        beyond = np.exp(shifted + tail(np.minimum(q * np.exp(logs), _WIDEST)))
        found[rows] = beyond.sum(axis=1) / np.exp(plain).sum(axis=1)
    return np.minimum(found, 1)


def critical(alpha: float, count: int, df: np.ndarray) -> np.ndarray:
    """Return the multiples of the standard errors that make intervals for all differences hold together."""
    df = np.minimum(np.nan_to_num(df, nan=np.inf), _LARGEST_DF)
    distinct = np.unique(1 / df)
    own = 1 / (distinct if len(distinct) <= _MOST_DFS else np.linspace(distinct[0], distinct[-1], 4 * _MOST_DFS))
    single = low = -stdtrit(own, alpha / 2)
    high = -stdtrit(own, alpha / count / (count - 1))
    for _ in range(26):
        middle = np.sqrt(low * high)
        enough = p_values(middle, count, own) < alpha
        low, high = np.where(enough, low, middle), np.where(enough, middle, high)
    return -stdtrit(df, alpha / 2) * np.interp(1 / df, 1 / own, high / single)
