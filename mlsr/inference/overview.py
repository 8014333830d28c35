"""The few figures about the rows that answers rest on, so that a saved model can give them without its rows."""

from dataclasses import dataclass, field

import numpy as np

from mlsr.formula import ModelSpec
from mlsr.inference import components, residuals
from mlsr.inference.facts import LEAST_ROWS
from mlsr.inference.model import Model

_MOST_SPOTS = 9


@dataclass(frozen=True)
class Overview:
    """What the rows add to a fit's answers.

    Attributes
    ----------
    explained
        ``marginal_r2``, ``conditional_r2`` and ``adjusted_icc``.
    deviance
        What lme4 calls so: -2 log-likelihood for a Gaussian or t response, and else the rows' summed deviances.
    means, ranges, spots
        Of each numeric predictor, by name. The spots are the means of a few runs of its sorted values, and a range is
        rounded outwards, so that neither gives a row away.
    never_negative
        Whether no response is below zero.
    """

    explained: dict[str, float]
    deviance: float
    means: dict[str, float]
    ranges: dict[str, tuple[float, float]]
    never_negative: bool
    spots: dict[str, tuple[float, ...]] = field(default_factory=dict)


def survey(model: Model, spec: ModelSpec) -> Overview:
    """Compute the overview."""
    inputs, encoder = spec.inputs(), model.encoder
    numbers = {encoder.name_of(leaf): own for leaf, own in inputs.items() if leaf[0] in ("column", "within", "between")}
    own = residuals.as_in_lme4(residuals.fitted_responses(model, spec), spec.y)
    return Overview(
        explained=components.variance_explained(model, spec),
        deviance=float(-2 * model.estimate.llf if model.noise.family.scaled else own @ own),
        means={name: float(values.mean()) for name, values in numbers.items()},
        ranges={name: _rounded_range(values) for name, values in numbers.items()},
        spots={name: _spots(values) for name, values in numbers.items()},
        never_negative=bool(spec.y.min() >= 0),
    )


def _spots(values: np.ndarray) -> tuple[float, ...]:
    runs = np.array_split(np.sort(values), np.clip(len(values) // LEAST_ROWS, 1, _MOST_SPOTS))
    return tuple(float(run.mean()) for run in runs)


def _rounded_range(values: np.ndarray) -> tuple[float, float]:
    digits = 1 - int(np.floor(np.log10(np.ptp(values) or abs(values[0]) or 1.0)))
    unit = 10.0**-digits
    low, high = np.floor(values.min() / unit), np.ceil(values.max() / unit)
    return round(float(low * unit), digits), round(float(max(high, low + 1) * unit), digits)
