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
        rest = -(y + dispersion) * np.log((y + dispersion) / (mean + dispersion))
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
    from scipy.special import betainc, gammaincc, ndtri

    scores = np.linspace(-4.5, 4.5, N_NODES)
    masses = np.exp(-(scores**2) / 2)
    masses /= masses.sum()
    trials = np.clip(np.rint(weights), 1, LARGEST_COUNT)

    def reaches(count: np.ndarray, rows: np.ndarray) -> np.ndarray:
        below = np.zeros(len(rows))
        for score, mass in zip(scores, masses, strict=True):
            mean = inverse_link(family, eta[rows] + score * spread[rows])
            if family == "binomial":
                below += mass * betainc(trials[rows] - count, count + 1, 1 - mean)
            elif np.isinf(dispersion):
                below += mass * gammaincc(count + 1, mean)
            else:
                below += mass * betainc(dispersion, count + 1, dispersion / (dispersion + mean))
        return below >= probability

    defined = np.isfinite(eta + spread + weights)
    # The quantile lies in (low, high]. Probes leave a normal approximation in growing strides, and then bisect.
    low, high = np.full(len(eta), -1.0), trials.copy() if family == "binomial" else np.full(len(eta), LARGEST_COUNT)
    scale = trials if family == "binomial" else 1.0
    mean = inverse_link(family, eta)
    noise, carried = unit_variance(family, mean, dispersion) * scale, mean_derivative(family, mean) * scale * spread
    score = ndtri(probability)
    skew = 0 if family == "binomial" else (score**2 - 1) / 6 * (1 + 3 * mean * (spread**2 + 1 / dispersion))
    probe, stride = np.rint(np.nan_to_num(mean * scale + score * np.sqrt(noise + carried**2) + skew)), 1.0
    while len(rows := np.flatnonzero(defined & (high - low > 1))):
        at = np.clip(probe[rows], low[rows] + 1, high[rows] - 1)
        enough = reaches(at, rows)
        high[rows[enough]], low[rows[~enough]] = at[enough], at[~enough]
        probe[rows] = at + np.where(enough, -1, 1) * np.minimum(stride, (high[rows] - low[rows]) // 2)
        stride *= 2
    return np.where(defined, high / trials if family == "binomial" else high, np.nan)
