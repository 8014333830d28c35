"""The dense block that is left when the nested levels are integrated out: its solution, and its inverse."""

import math
from typing import NamedTuple

import numpy as np

from mlsr.core.algebra import blend, copy, dot, eliminate, invert_upper, multiply
from mlsr.core.jit import helper, scalar
from mlsr.core.lapack import cholesky, invert_cholesky
from mlsr.core.layout import Border

_WORTH_LAPACK = 24
_ALIASED = 1e-13
# A crossed level's covariance gets this share of what one group could resolve, so that its factor has an inverse.
_RIDGE = 1e-9


class Trailing(NamedTuple):
    """The border's ``m`` columns, the ``p`` fixed effects, and the residual.

    ``information`` holds their normal equations, without the crossed levels' prior. In ``system`` those levels' effects
    are ``R'u``, with ``u`` standard normal and ``R`` in ``roots (n_crossed, q, q)``; it is then factored, and on
    request turned into the covariance. ``step`` is the solution, and ``modes`` the same in terms of ``u``. A column
    is ``idle`` if it is pinned or aliased, and then neither moves nor has a variance.
    """

    information: np.ndarray
    system: np.ndarray
    roots: np.ndarray
    step: np.ndarray
    modes: np.ndarray
    idle: np.ndarray
    words: np.ndarray


@helper
def _transpose(matrix: np.ndarray, mirror: bool) -> None:
    """Transpose in place or, with ``mirror``, copy the upper triangle to the lower. Tiles stay in the cache."""
    scalar()
    n = len(matrix)
    for top in range(0, n, 32):
        for left in range(top, n, 32):
            for i in range(top, min(top + 32, n)):
                for j in range(max(left, i + 1), min(left + 32, n)):
                    upper = matrix[i, j]
                    matrix[i, j], matrix[j, i] = upper if mirror else matrix[j, i], upper


@helper
def _change_basis(matrix: np.ndarray, border: Border, counts: np.ndarray, roots: np.ndarray, back: bool) -> None:
    """Turn a symmetric ``S`` into ``R S R'`` or, going ``back``, into ``R' S R``."""
    scalar()
    for side in range(2 * (border.firsts[-1] > 0)):
        for level in range(len(roots)):
            root, width = roots[level], (border.firsts[level + 1] - border.firsts[level]) // counts[level]
            for first in range(border.firsts[level], border.firsts[level + 1], max(width, 1)):
                for turn in range(width):
                    j = width - 1 - turn if back else turn
                    blend(matrix[first + j], root[j, j], matrix[first + j], 0.0)
                    for k in range(0 if back else j + 1, j if back else width):
                        blend(matrix[first + j], 1.0, matrix[first + k], root[k, j] if back else root[j, k])
        if side == 0:
            _transpose(matrix, False)


@helper
def _factor_priors(border: Border, counts: np.ndarray, factors: np.ndarray, block: Trailing) -> None:
    scalar()
    for level in range(len(block.roots)):
        root, factor, first = block.roots[level], factors[level], border.firsts[level]
        width = (border.firsts[level + 1] - first) // counts[level]
        for j in range(len(root)):
            for k in range(len(root)):
                inside = j <= k < width
                one, other = border.targets[first + j] if inside else 0, border.targets[first + k] if inside else 0
                root[j, k] = dot(factor[one], factor[other], len(factor)) if inside else 0.0
        for j in range(width):
            total = 0.0
            for column in range(first + j, border.firsts[level + 1], width):
                total += block.information[column, column]
            root[j, j] += 1e-12 * root[j, j] + (_RIDGE * counts[level] / total if total > 0 else 1.0)
        eliminate(root, width)


@helper
def _retire(system: np.ndarray, column: int) -> None:
    for other in range(len(system)):
        system[column, other] = system[other, column] = 0.0
    system[column, column] = 1.0


@helper
def _assemble(border: Border, counts: np.ndarray, coefficients: np.ndarray, block: Trailing) -> None:
    scalar()
    system, n_random = block.system, border.firsts[-1]
    for row in range(len(system)):
        for column in range(len(system)):
            system[row, column] = block.information[row, column]
    for row in range(len(system) - 1):  # the prior is about zero, not about the present effects
        system[row, -1] = system[-1, row] = system[row, -1] + dot(system[row], coefficients, n_random)
    _change_basis(system, border, counts, block.roots, False)
    for column in range(len(system) - 1):
        system[column, column] += column < n_random
        block.idle[column] |= column >= n_random and system[column, column] <= 0
        if block.idle[column]:
            _retire(system, column)


@helper
def _factor(border: Border, counts: np.ndarray, coefficients: np.ndarray, size: int, block: Trailing) -> None:
    """Leave ``[R, R^-T c]`` in the first rows of the system."""
    scalar()
    system, idle, n_random = block.system, block.idle, border.firsts[-1]
    while True:
        _assemble(border, counts, coefficients, block)
        if size < _WORTH_LAPACK:
            eliminate(system, size)
            for column in range(size):
                if system[column, column] == 0:
                    idle[column] = True
                    _retire(system, column)
            return
        failed = cholesky(system, size, block.words) - 1
        for column in range(n_random, size if failed < 0 else failed):
            if system[column, column] ** 2 < _ALIASED * block.information[column, column] and not idle[column]:
                failed = column
                break
        if failed < n_random or idle[failed]:
            break
        idle[failed] = True
    right = system[-1]
    for j in range(size):
        right[j] = right[j] / system[j, j] if failed < 0 else np.nan
        system[j, -1] = right[j]
        blend(right[j + 1 : size], 1.0, system[j, j + 1 : size], -right[j])


@helper
def solve_trailing(
    border: Border,
    counts: np.ndarray,
    factors: np.ndarray,
    pinned: np.ndarray,
    coefficients: np.ndarray,
    n_moved: int,
    n_integrated: int,
    block: Trailing,
) -> tuple[float, float]:
    """Find the step in the first ``n_moved`` columns; return ``u'u``, and the first ``n_integrated``'s log-determinant.

    A fixed effect that is integrated out has a flat prior.
    """
    scalar()
    system, modes, m, n_random = block.system, block.modes, len(coefficients), border.firsts[-1]
    _transpose(block.information, True)
    _factor_priors(border, counts, factors, block)
    for column in range(len(modes)):
        block.idle[column] = column >= m and pinned[column - m]
        modes[column] = 0.0
    _factor(border, counts, coefficients, max(n_moved, n_integrated), block)
    for j in range(n_moved - 1, -1, -1):
        modes[j] = (system[j, -1] - dot(system[j, j + 1 :], modes[j + 1 :], n_moved - j - 1)) / system[j, j]
    copy(modes, block.step)
    for level in range(len(block.roots)):
        root, width = block.roots[level], (border.firsts[level + 1] - border.firsts[level]) // counts[level]
        for column in range(border.firsts[level], border.firsts[level + 1]):
            j = (column - border.firsts[level]) % width
            block.step[column] = -coefficients[column]
            for k in range(j + 1):
                block.step[column] += root[k, j] * modes[column - j + k]
    log_determinant = 0.0
    for j in range(n_integrated):
        if not block.idle[j]:
            log_determinant += 2 * math.log(system[j, j]) - (j >= n_random) * math.log(2 * math.pi)
    return dot(modes, modes, n_random), log_determinant


@helper
def invert_trailing(
    border: Border,
    counts: np.ndarray,
    n_integrated: int,
    block: Trailing,
    squares: np.ndarray,
    information: np.ndarray,
    scatter: np.ndarray,
) -> float:
    """Turn the factored system into the covariance of the columns that are integrated out, and zero elsewhere.

    Add the crossed levels' moments to ``information`` and ``scatter``. Return the degrees of freedom spent.
    """
    scalar()
    system, degrees = block.system, 0.0
    invert_cholesky(system, n_integrated, block.words)
    for row in range(len(system)):
        known = row >= n_integrated or block.idle[row]
        degrees += not known and row >= border.firsts[-1]
        for column in range(row if known else n_integrated, len(system)):
            system[row, column] = 0.0
    _transpose(system, True)
    inverse, summed, product = squares[0], squares[1], squares[2]
    for level in range(len(block.roots)):
        root, first = block.roots[level], border.firsts[level]
        width = (border.firsts[level + 1] - first) // counts[level]
        invert_upper(root, inverse)
        for moment in range(2):
            for j in range(len(root)):
                for k in range(len(root)):
                    summed[j, k] = 0.0
                    for head in range(first, border.firsts[level + 1] if max(j, k) < width else first, max(width, 1)):
                        learnt = (j == k) - system[head + j, head + k]
                        summed[j, k] += block.modes[head + j] * block.modes[head + k] if moment else learnt
                degrees += 0.0 if moment else summed[j, j]
            multiply(inverse, False, summed, False, product)
            multiply(product, False, inverse, True, summed)
            out = scatter[level] if moment else information[level]
            for j in range(width):
                for k in range(width):
                    out[border.targets[first + j], border.targets[first + k]] = summed[j, k]
    _change_basis(system, border, counts, block.roots, True)
    return degrees
