"""Between a model's noise as users read it, and as the kernel takes it: a likelihood, four shapes, and variances."""

import math

import numpy as np

from mlsr.core.likelihoods import COMBINED, CONSTANT, OWN, POWER, SERIAL, SPREAD, ZEROS, Likelihood
from mlsr.core.mixed import Limits
from mlsr.fitting.sample import Sample
from mlsr.model.noise import Noise

# For each variance model: how the scale follows the mean, and the start and limits of that shape.
_SPREADS = {
    "common": (CONSTANT, 0.0, 0.0, 0.0),
    "group": (CONSTANT, 0.0, 0.0, 0.0),
    "power": (POWER, 0.0, -np.inf, np.inf),
    "proportional": (POWER, 1.0, 1.0, 1.0),
    "combined": (COMBINED, 0.5, 0.0, 1.0),
}
_LEAST_SERIAL = 1e-6
_MOST_LOGIT = 12.0
_NONE = np.zeros(0)


def likelihood_of(sample: Sample, variance: str) -> Likelihood:
    """Describe a sample's likelihood under a variance model."""
    spread, scales = _SPREADS[variance][0], sample.scales
    return Likelihood(
        family=sample.family.code,
        scaled=sample.family.scaled,
        quadratic=sample.is_normal and spread == CONSTANT,
        inflated=sample.zero_inflated,
        spread=spread,
        floor=scales.least_mean,
        reference=scales.typical_mean,
        gaps=sample.gaps,
        censoring=_NONE if sample.censoring is None else sample.censoring,
    )


def shapes_of(sample: Sample, variance: str) -> tuple[np.ndarray, Limits]:
    """Return where the shapes start, and their limits."""
    table, (least_power, most_power, most_serial) = np.zeros((3, 4)), sample.scales.limits
    table[:, SPREAD] = [min(max(value, least_power), most_power) for value in _SPREADS[variance][1:]]
    if sample.family.shape is not None:
        table[:, OWN] = np.log(sample.family.shape[1:])
    if sample.times is not None:
        start, most = np.arctanh(np.array([0.2, most_serial]) ** (sample.scales.gap / sample.scales.typical_gap))
        table[:, SERIAL] = start, -most if sample.scales.signed else _LEAST_SERIAL, most
    if sample.zero_inflated:
        table[:, ZEROS] = -2.0, -_MOST_LOGIT, _MOST_LOGIT
    return table[0], Limits(table[1], table[2], sample.scales.rounding)


def count_noise(sample: Sample, variance: str) -> int:
    """Count the parameters of the noise."""
    limits = shapes_of(sample, variance)[1]
    n_variances = len(np.unique(sample.variance_classes)) if variance == "group" else int(sample.family.scaled)
    return n_variances + int((limits.least < limits.most).sum())


def as_noise(sample: Sample, variance: str, variances: np.ndarray, shapes: np.ndarray) -> Noise:
    """Express the kernel's residual variances and shapes in the response's units."""
    scales, sigma, spread = sample.scales, np.sqrt(variances), float(shapes[SPREAD])
    combined = _SPREADS[variance][0] == COMBINED
    correlation, gap = math.tanh(shapes[SERIAL]), scales.gap
    if abs(typical := correlation ** (scales.typical_gap / gap)) > 1e-100:
        correlation, gap = typical, scales.typical_gap
    return Noise(
        name=sample.family.name,
        variance=variance,
        sigma=sigma * (1 - spread if combined else scales.typical_mean**-spread),
        power=0.0 if combined else spread,
        floor=scales.least_mean,
        slope=float(sigma[0]) * spread / scales.typical_mean if combined else 0.0,
        shape=None if sample.family.shape is None else math.exp(shapes[OWN]),
        zero_share=1 / (1 + math.exp(-shapes[ZEROS])) if sample.zero_inflated else None,
        correlation=None if sample.times is None else correlation,
        gap=gap,
        censored=sample.censoring is not None,
        limits=scales.limits,
    )


def from_noise(sample: Sample, noise: Noise) -> tuple[np.ndarray, np.ndarray]:
    """Invert ``as_noise``: return the variances and the shapes."""
    typical, shapes = np.array(sample.scales.typical_mean), np.zeros(4)
    sigma = noise.sigma * typical**noise.power + noise.slope * typical
    shapes[SPREAD] = noise.slope * typical / sigma[0] if noise.slope else noise.power
    shapes[OWN] = math.log(noise.shape or 1.0)
    shapes[SERIAL] = math.atanh((noise.correlation or 0.0) ** (sample.scales.gap / noise.gap))
    shapes[ZEROS] = math.log(noise.zero_share / (1 - noise.zero_share)) if noise.zero_share else 0.0
    return sigma**2, shapes
