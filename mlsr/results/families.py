"""What each response family means for means, variances, residuals, draws and quantiles."""

import numpy as np

LINKS = {"gaussian": "identity", "poisson": "log", "negative_binomial": "log", "binomial": "logit"}
N_NODES = 41
LARGEST_COUNT = 2.0**52


def inverse_link(family: str, eta: np.ndarray) -> np.ndarray:
    """Turn values of the equation into means."""
    if family == "gaussian":
        return eta
    with np.errstate(over="ignore"):
        return 1 / (1 + np.exp(-eta)) if family == "binomial" else np.exp(eta)


def mean_derivative(family: str, mean: np.ndarray) -> np.ndarray:
    """Return the derivative of the mean with respect to the equation's value."""
    if family == "gaussian":
        return np.ones_like(mean)
    return mean * (1 - mean) if family == "binomial" else mean


def unit_variance(family: str, mean: np.ndarray, dispersion: float) -> np.ndarray:
    """Return the variance of a count, or of one binomial trial."""
    return mean * (1 - mean) if family == "binomial" else mean + mean**2 / dispersion


def unit_deviance(family: str, y: np.ndarray, mean: np.ndarray, dispersion: float) -> np.ndarray:
    """Return twice the log-likelihood that a count, or one binomial trial, loses against a perfect fit."""
    from scipy.special import rel_entr

    if family == "binomial":
        rest = rel_entr(1 - y, 1 - mean)
    elif np.isinf(dispersion):
        rest = mean - y
    else:
        rest = -(y + dispersion) * np.log1p((y - mean) / (mean + dispersion))
    return np.maximum(2 * (rel_entr(y, mean) + rest), 0)


def draw(family: str, mean: np.ndarray, weights: np.ndarray, dispersion: float, rng: np.random.Generator) -> np.ndarray:
    """Draw counts, or shares of successes in ``weights`` trials; NaN where the mean is undefined."""
    defined = mean < LARGEST_COUNT
    mean = np.where(defined, mean, 0)
    if family == "binomial":
        trials = np.maximum(np.rint(weights), 1).astype(np.int64)
        values = rng.binomial(trials, mean) / trials
    else:
        values = rng.poisson(mean if np.isinf(dispersion) else rng.gamma(dispersion, mean / dispersion))
    return np.where(defined, values, np.nan)


def quantile(
    family: str, probability: float, eta: np.ndarray, spread: np.ndarray, weights: np.ndarray, dispersion: float
) -> np.ndarray:
    """Return a quantile of a discrete response whose equation's value is normal with deviation ``spread``.

    The mixture's distribution function is summed on a grid of normal scores, and inverted by bisection.
    """
    from scipy.special import betainc, gammaincc

    scores = np.linspace(-4.5, 4.5, N_NODES)
    masses = np.exp(-(scores**2) / 2)
    masses /= masses.sum()
    trials = np.maximum(np.rint(weights), 1)

    def reaches(count: np.ndarray, rows: np.ndarray) -> np.ndarray:
        below = np.zeros(len(rows))
        for score, mass in zip(scores, masses, strict=True):
            mean = inverse_link(family, eta[rows] + score * spread[rows])
            if family == "binomial":
                failures = trials[rows] - count
                below += mass * np.where(failures > 0, betainc(np.maximum(failures, 1), count + 1, 1 - mean), 1)
            elif np.isinf(dispersion):
                below += mass * gammaincc(count + 1, mean)
            else:
                below += mass * betainc(dispersion, count + 1, dispersion / (dispersion + mean))
        return (below >= probability) | (count >= LARGEST_COUNT)

    defined = np.isfinite(eta + spread + weights)
    low, high = np.full(len(eta), -1.0), np.zeros(len(eta))
    rows = np.flatnonzero(defined)
    while len(rows := rows[~reaches(high[rows], rows)]):
        low[rows], high[rows] = high[rows], 4 * high[rows] + 1
    while len(rows := np.flatnonzero(high - low > 1)):
        middle = (low[rows] + high[rows]) // 2
        enough = reaches(middle, rows)
        high[rows[enough]], low[rows[~enough]] = middle[enough], middle[~enough]
    return np.where(defined, high / trials if family == "binomial" else high, np.nan)
