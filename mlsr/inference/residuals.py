"""The fitted rows' means, residuals and influence."""

from dataclasses import replace

import numpy as np
from scipy.special import ndtri

from mlsr.fitting.estimate import Uncertainty
from mlsr.formula import ModelSpec
from mlsr.inference import serial, variance
from mlsr.inference.model import Model, innermost, own_codes
from mlsr.model.noise import Noise
from mlsr.model.responses import Responses

KINDS = ("response", "pearson", "deviance", "normalized")
# Probabilities closer than this to 1 are lost to rounding.
TAIL = 1e-14


def fitted_responses(model: Model, spec: ModelSpec, noise: Noise | None = None) -> Responses:
    """Return each fitted row's distribution about its own curve; by default with the estimate's own noise."""
    codes = own_codes(spec)
    return (noise or model.noise).at(model.link(spec.x, codes), innermost(codes), spec.weights)


def residuals(model: Model, spec: ModelSpec, kind: str, noise: Noise | None = None) -> np.ndarray:
    """Return residuals of one of ``KINDS``; ``normalized`` ones are Pearson's, freed of serial correlation.

    A censored row counts with the median of the values beyond its bound.
    """
    responses = fitted_responses(model, spec, noise)
    y = completed(responses, spec)
    raw = y - responses.mean
    if kind == "response":
        return raw
    sd = np.sqrt(responses.variance)
    if kind == "deviance":
        with np.errstate(invalid="ignore", divide="ignore"):
            return np.where(raw == 0, 0.0, np.sign(raw) * np.sqrt(responses.deviance(y)))
    pearson = np.divide(raw, sd, out=np.zeros(len(raw)), where=sd != 0)
    return pearson if kind == "pearson" else serial.whiten(model.noise, spec, pearson)


@np.errstate(invalid="ignore", divide="ignore")
def as_in_lme4(responses: Responses, y: np.ndarray) -> np.ndarray:
    """Return lme4's default residuals: a scaled family's raw ones, and else deviance residuals without a dispersion."""
    family, raw = responses.family, y - responses.mean
    if family.scaled:
        return raw
    deviance = responses.deviance(y) if family.discrete else responses.weights * family.unit_deviance(y, responses.mean)
    return np.sign(raw) * np.sqrt(np.maximum(deviance, 0))


def rmse(model: Model, spec: ModelSpec) -> float:
    """Return the weighted root mean squared residual."""
    return float(np.sqrt(np.average(residuals(model, spec, "response") ** 2, weights=spec.weights)))


def normal_scores(model: Model, spec: ModelSpec, places: np.ndarray | float = 0.5) -> np.ndarray:
    """Return residuals that are independent and standard normal if the model is right.

    A discrete or censored row spans a range of probabilities, and ``places`` says where in that it is put. Uniform
    draws give Dunn and Smyth's randomised quantile residuals.
    """
    family = model.noise.family
    if family.normal and spec.censoring is None:
        return residuals(model, spec, "normalized")
    responses, y = fitted_responses(model, spec), spec.y
    if model.noise.correlation is not None:
        y = responses.centre + np.sqrt(responses.variance) * residuals(model, spec, "normalized")
    low, high = _probabilities(responses, y, spec.censoring)
    return ndtri(np.clip(low + places * (high - low), TAIL, 1 - TAIL))


def leverage(model: Model, uncertainty: Uncertainty, spec: ModelSpec) -> np.ndarray:
    """Return the diagonal of the linearised hat matrix, at the variances that the standard errors use."""
    errors = variance.of_fitted_curves(model, uncertainty, spec, np.arange(len(spec.y)))
    return fitted_responses(model, spec, uncertainty.noise).information * errors


def _probabilities(responses: Responses, y: np.ndarray, censoring: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
    """Return the ends of the range of cumulative probabilities that each row's record stands for."""
    low, high = responses.below(y), responses.cdf(y)
    return (low, high) if censoring is None else (np.where(censoring < 0, 0, low), np.where(censoring > 0, 1, high))


def completed(responses: Responses, spec: ModelSpec) -> np.ndarray:
    """Return the responses, with the median of the values beyond its bound for each censored one."""
    if spec.censoring is None:
        return spec.y
    y, rows = spec.y.copy(), np.flatnonzero(spec.censoring)
    own = replace(responses, **{name: getattr(responses, name)[rows] for name in ("centre", "scale", "weights")})
    middle = np.mean(_probabilities(own, y[rows], spec.censoring[rows]), axis=0)
    # Far out in a tail, the values beyond a bound lie close to it.
    y[rows] = np.where(np.minimum(middle, 1 - middle) > TAIL, own.quantile(middle), y[rows])
    return y
