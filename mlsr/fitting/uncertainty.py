"""The covariance of the fixed effects and of each group's parameters, given the variance components."""

import numpy as np

from mlsr.fitting.mixed import Solution
from mlsr.fitting.sample import Sample
from mlsr.fitting.separate import inverse


def _transposed(matrices: np.ndarray) -> np.ndarray:
    return matrices.swapaxes(-1, -2)


def square_root(matrices: np.ndarray) -> np.ndarray:
    """Return ``R`` with ``R R'`` equal to each positive semi-definite matrix, whatever its units."""
    matrices = np.nan_to_num(matrices, posinf=0.0, neginf=0.0)
    scale = np.sqrt(np.einsum("...kk->...k", matrices).clip(0))
    safe = np.where(scale > 0, scale, 1.0)
    values, vectors = np.linalg.eigh(matrices / safe[..., :, None] / safe[..., None, :])
    return scale[..., :, None] * vectors * np.sqrt(np.where(values > 1e-15, values, 0.0))[..., None, :]


def full_factors(solution: Solution) -> np.ndarray:
    """Return each level's ``Lambda`` as ``(n_levels, p, p)``, with zeros for the common parameters."""
    p, varying = len(solution.fixed), list(solution.mixing.varying)
    factors = np.zeros((len(solution.factors), p, p))
    factors[:, varying, : len(varying)] = solution.factors
    return factors


def error_covariances(sample: Sample, solution: Solution) -> tuple[np.ndarray, list[np.ndarray]]:
    """Return the fixed effects' covariance ``(p, p)``, and for each level ``(n_groups, p, p)``.

    Given its parent's parameters ``t``, a group's have mean ``K t + const`` and covariance ``C``. The first loop
    finds ``K`` and ``C`` and passes each group's information up; the second passes covariances down.
    """
    p, nesting = len(solution.fixed), sample.nesting
    ends = np.cumsum(nesting.counts)
    information = solution.crosses[:, :p, :p] / solution.variances[:, None, None]
    passed = []
    for level, factor in reversed(list(enumerate(full_factors(solution)))):
        parents = np.unique(nesting.parents[ends[level] - nesting.counts[level] : ends[level]], return_inverse=True)[1]
        root = _transposed(square_root(information))
        left, singular, right = np.linalg.svd(root @ factor)
        shrink = 1 / np.sqrt(1 + singular**2)
        message = shrink[:, :, None] * (_transposed(left) @ root)
        spread = factor @ _transposed(right) * shrink[:, None, :]
        passed.append((parents, np.eye(p) - spread @ (singular[:, :, None] * message), spread @ _transposed(spread)))
        information = np.zeros((parents.max() + 1, p, p))
        np.add.at(information, parents, _transposed(message) @ message)
    covariances = [inverse(information)]
    for parents, carry, own in reversed(passed):
        covariances.append(carry @ covariances[-1][parents] @ _transposed(carry) + own)
    return covariances[0][0], covariances[1:]


def reliabilities(sample: Sample, solution: Solution) -> np.ndarray:
    """Return ``(n_levels, q)``: along each principal direction, the share of the groups' spread that is real."""
    whitened = _transposed(solution.factors) @ solution.moments @ solution.factors
    return np.linalg.eigvalsh(whitened) / sample.nesting.counts[:, None]
