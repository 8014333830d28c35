"""The columns of ``poly()``, as recipes."""

from functools import reduce

import numpy as np

from mlsr.errors import DataError, FormulaError
from mlsr.formula.learner import Learner, check_magnitude
from mlsr.formula.syntax import Node
from mlsr.formula.transforms import Recipe

MAX_DEGREE = 25


def polynomials(call: Node, learner: Learner) -> list[Recipe]:
    """Read ``poly(x, degree, raw=FALSE)``, and give a recipe for each degree from 1."""
    predictor, degree, raw = _arguments(call, learner)
    inner = learner.recipe(predictor)
    if raw:
        return [inner, *(("**", inner, ("number", float(power))) for power in range(2, degree + 1))]
    values = learner.values(inner, predictor.label)
    check_magnitude(predictor.label, values)
    if (count := len(np.unique(values))) <= degree:
        raise DataError(
            f"{call.text} needs more than {degree} distinct values, and {predictor.text} has {count}. Lower the degree."
        )
    return _orthonormal(inner, values, degree)


def _arguments(call: Node, learner: Learner) -> tuple[Node, int, bool]:
    given = [child for child in call.children if child.kind != "keyword"]
    named = {child.value: child.children[0] for child in call.children if child.kind == "keyword"}
    given += [named.pop("degree")] if "degree" in named else []
    raw = named.pop("raw", Node("flag", "FALSE"))
    if len(given) in (1, 2) and not named and raw.kind == "flag":
        degree = learner.recipe(given[1]) if given[1:] else ("number", 1)
        if degree[0] == "number" and degree[1] in range(1, MAX_DEGREE + 1):
            return given[0], int(degree[1]), raw.value == "TRUE"
    raise FormulaError(
        f"Write poly(x, 2) or poly(x, 2, raw=TRUE), with one predictor and a degree from 1 to {MAX_DEGREE}; "
        f"got {call.text}."
    )


def _orthonormal(inner: Recipe, values: np.ndarray, degree: int) -> list[Recipe]:
    """Write R's orthonormal polynomials as products over their roots, which stay accurate far from zero.

    The roots are the eigenvalues of the tridiagonal matrix of the three-term recurrence.
    """
    centre = values.mean()
    centred = values - centre
    basis = np.full((1, len(values)), len(values) ** -0.5)
    norms: list[float] = []
    diagonal, recipes = [], []
    for _ in range(degree):
        following = centred * basis[-1]
        diagonal.append(following @ basis[-1])
        roots = centre + np.linalg.eigvalsh(np.diag(diagonal) + np.diag(norms, -1))
        for _ in range(2):
            following -= basis @ following @ basis
        norms.append(float(np.linalg.norm(following)))
        basis = np.vstack([basis, following / norms[-1]])
        scales = [norms[0] * len(values) ** 0.5, *norms[1:]]
        factors: list[Recipe] = [
            ("/", ("-", inner, ("number", float(root))), ("number", float(scale)))
            for root, scale in zip(roots, scales, strict=True)
        ]
        recipes.append(reduce(lambda left, right: ("*", left, right), factors))
    return recipes
