"""Parameters that the rows cannot tell apart, which leave a fit looking sound."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from mlsr.fitting.equation import summands
from mlsr.formula import ModelSpec
from mlsr.formula.table import listing
from mlsr.inference.model import Model, own_codes
from mlsr.inference.residuals import fitted_responses

# Limits on the Jacobian's reciprocal condition. The first is just above rounding error. The optimiser works with
# cross-products, which square the condition, and so loses a direction well before that.
ALIASED = 1e-12
ILL_CONDITIONED = 3e-7
# Below this, a logarithm's standard error is over 1,000 even with all else known.
LEAST_INFORMATION = 1e-6


class Aliasing(NamedTuple):
    """Parameters by number.

    Attributes
    ----------
    vanished
        Log-normal ones that have run off to 0 or infinity.
    aliased, entangled
        Those that can change together and leave the population's curve as it is, or very nearly so.
    """

    vanished: tuple[int, ...] = ()
    aliased: tuple[int, ...] = ()
    entangled: tuple[int, ...] = ()

    @property
    def unidentified(self) -> tuple[int, ...]:
        """Those that have no standard error."""
        return tuple(sorted({*self.vanished, *self.aliased}))


def of_equation(model: Model, spec: ModelSpec) -> Aliasing:
    """Find the parameters of any equation that the rows do not determine."""
    vanished = _vanished(model, spec)
    free = [k for k in model.free if k not in vanished]
    jacobian = model.gradient(spec.x, model.population(len(spec.y)))[1][free]
    return _flat(jacobian[:, np.isfinite(jacobian).all(axis=0)], free)._replace(vanished=vanished)


def of_linear_model(model: Model, spec: ModelSpec) -> Aliasing:
    """Find the coefficients that rounding confounds.

    Aliased columns are gone already, so the risk is in those that keep clear of zero, and a large factor costs nothing.
    """
    columns = {}
    for term in summands(model.estimate.tree):
        match term:
            case ("p", k):
                columns[k] = np.ones(len(spec.y))
            case ("mul", ("p", k), ("x", column)) if spec.x[column].all():
                columns[k] = spec.x[column]
            case ("mul", ("p", k), ("sub", ("x", column), ("c", origin))):
                columns[k] = spec.x[column] - origin
    free = [k for k in model.free if k in columns]
    return _flat(np.array([columns[k] for k in free]), free)


def _flat(jacobian: np.ndarray, free: list[int]) -> Aliasing:
    if not jacobian.size:
        return Aliasing()
    jacobian /= np.maximum(np.abs(jacobian).max(axis=1, keepdims=True), np.finfo(float).tiny)
    _, singular, directions = np.linalg.svd(np.linalg.qr(jacobian.T, mode="r"))

    def involved(limit: float) -> tuple[int, ...]:
        flat = directions[np.count_nonzero(singular > limit * singular[0]) :]
        return tuple(np.compress((flat**2).sum(axis=0) > 1e-6, free).tolist())

    return Aliasing((), involved(ALIASED), involved(ILL_CONDITIONED))


@np.errstate(all="ignore")
def _vanished(model: Model, spec: ModelSpec) -> tuple[int, ...]:
    if not (logged := list(model.estimate.lognormal)):
        return ()
    slopes = model.gradient(spec.x, own_codes(spec))[1][logged]
    information = np.nansum(slopes**2 * fitted_responses(model, spec).information, axis=1)
    return tuple(np.compress(information < LEAST_INFORMATION, logged).tolist())


def describe(found: Aliasing, parameters: tuple[str, ...]) -> Iterator[str]:
    """Write a sentence for each fault."""
    vanished, aliased, entangled = (listing([parameters[k] for k in own]) for own in found)
    if found.vanished:
        yield (
            f"The data drive {vanished} towards 0 or infinity, where a log-normal parameter no longer moves the curve "
            "and has no standard error. Check its sign in the equation, or leave it out of lognormal=."
        )
    if found.aliased:
        yield (
            f"The data do not identify {aliased}: other values give the same curve, so these estimates mean nothing "
            "and have no standard errors. Merge or remove a parameter, or write a number in its place."
        )
    elif found.entangled:
        yield (
            f"The data hardly tell {entangled} apart, so their estimates and standard errors may be inaccurate. "
            "Subtract an origin from a predictor that lies far from zero, or remove a parameter."
        )
