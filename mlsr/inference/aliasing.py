"""Parameters that the rows cannot tell apart, which leave a fit looking sound."""

import numpy as np

from mlsr.formula import ModelSpec
from mlsr.formula.table import listing
from mlsr.inference.model import Model

# Limits on the Jacobian's reciprocal condition. The first is just above rounding error. The optimiser works with
# cross-products, which square the condition, and so loses a direction well before that.
ALIASED = 1e-12
ILL_CONDITIONED = 3e-7


def aliasing(model: Model, spec: ModelSpec) -> tuple[str, ...]:
    """Name the parameters that can change together and leave the population's curve as it is."""
    jacobian = model.gradient(spec.x, model.population(len(spec.y)))[1][model.free]
    jacobian = jacobian[:, np.isfinite(jacobian).all(axis=0)]
    if not jacobian.size:
        return ()
    jacobian /= np.maximum(np.abs(jacobian).max(axis=1, keepdims=True), np.finfo(float).tiny)
    _, singular, directions = np.linalg.svd(np.linalg.qr(jacobian.T, mode="r"))

    def involved(limit: float) -> str:
        flat = directions[np.count_nonzero(singular > limit * singular[0]) :]
        return listing(np.compress((flat**2).sum(axis=0) > 1e-6, model.fixed_names).tolist())

    if names := involved(ALIASED):
        return (
            f"The data do not identify {names}: other values give the same curve, so these estimates and their "
            "standard errors mean nothing. Merge or remove a parameter, or write a number in its place.",
        )
    if names := involved(ILL_CONDITIONED):
        return (
            f"The data hardly tell {names} apart, so their estimates and standard errors may be inaccurate. "
            "Subtract an origin from a predictor that lies far from zero, or remove a parameter.",
        )
    return ()
