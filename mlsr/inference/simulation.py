"""Responses drawn from a fitted model."""

import numpy as np

from mlsr.fitting.algebra import square_root
from mlsr.formula import ModelSpec
from mlsr.inference import serial
from mlsr.inference.model import Model, innermost, own_codes


@np.errstate(invalid="ignore", over="ignore")
def simulate(model: Model, spec: ModelSpec, conditional: bool, rng: np.random.Generator) -> np.ndarray:
    """Draw one true, uncensored response for each fitted row, with fresh group effects unless ``conditional``."""
    codes, noise, effects = own_codes(spec), model.noise, list(model.estimate.effects)
    if not conditional and model.estimate.varying:
        effects = [
            rng.standard_normal((len(level.labels), len(covariance))) @ square_root(covariance).T
            for level, covariance in zip(spec.levels, model.estimate.covariances, strict=True)
        ]
    responses = noise.at(model.link_at(spec.x, model.departures(codes, effects)), innermost(codes), spec.weights)
    if noise.correlation is None:
        return responses.draw(rng)
    ones = np.ones(len(spec.y))
    innovations = noise.family.distribution(0 * ones, ones, responses.shape, ones).rvs(len(ones), rng)
    return responses.centre + np.sqrt(responses.variance) * serial.correlate(noise, spec, innovations)
