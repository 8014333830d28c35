"""Dense algebra on matrices too small to be worth a call to LAPACK."""

import math

import numpy as np

from mlsr.core.jit import helper, inlined, scalar, summing, vector

_ALIASED = 1e-13


@helper
def copy(source: np.ndarray, target: np.ndarray) -> None:
    """Copy between contiguous arrays of one size."""
    scalar()
    for i in range(source.size):
        target.flat[i] = source.flat[i]


@helper
def eliminate(matrix: np.ndarray, pivots: int) -> None:
    """Take ``pivots`` steps of Cholesky's method on an upper triangle, in place.

    The first rows become ``R``, and the rest the Schur complement. An aliased pivot gives a row of zeros.
    """
    scalar()
    n = len(matrix)
    for j in range(pivots):
        explained = 0.0
        for i in range(j):
            explained += matrix[i, j] * matrix[i, j]
        pivot = matrix[j, j]
        scale = 1 / math.sqrt(pivot) if pivot > _ALIASED * explained and pivot > 1e-290 else 0.0
        for k in range(j, n):
            matrix[j, k] *= scale
        for i in range(j + 1, n):
            for k in range(i, n):
                matrix[i, k] -= matrix[j, i] * matrix[j, k]


@helper
def solve(matrix: np.ndarray, solution: np.ndarray) -> float:
    """Solve ``A d = c`` from the upper triangle of ``[[A, c], [., .]]``, which is overwritten; return ``c'd``."""
    scalar()
    p = len(matrix) - 1
    eliminate(matrix, p)
    gain = 0.0
    for j in range(p - 1, -1, -1):
        total = matrix[j, p]
        gain += total * total
        for k in range(j + 1, p):
            total -= matrix[j, k] * solution[k]
        solution[j] = total / matrix[j, j] if matrix[j, j] > 0 else 0.0
    return gain


@inlined
def bilinear(matrix: np.ndarray, left: np.ndarray, right: np.ndarray) -> float:
    """Return ``left' A right``, with ``A`` the leading block of an upper triangle."""
    scalar()
    total = 0.0
    for j in range(len(left)):
        total += matrix[j, j] * left[j] * right[j]
        for k in range(j + 1, len(left)):
            total += matrix[j, k] * (left[j] * right[k] + left[k] * right[j])
    return total


@helper
def multiply(left: np.ndarray, flip_left: bool, right: np.ndarray, flip_right: bool, out: np.ndarray) -> None:
    """Multiply square matrices, each transposed on request."""
    scalar()
    for i in range(len(out)):
        for j in range(len(out)):
            total = 0.0
            for k in range(len(out)):
                total += (left[k, i] if flip_left else left[i, k]) * (right[j, k] if flip_right else right[k, j])
            out[i, j] = total


@helper
def diagonalise(matrix: np.ndarray, vectors: np.ndarray) -> None:
    """Rotate a symmetric matrix to its eigenvalues by Jacobi's method, and the columns of ``vectors`` with it."""
    scalar()
    n = len(matrix)
    for _ in range(20):
        rotated = False
        for i in range(n):
            for j in range(i + 1, n):
                if not abs(matrix[i, j]) > 1e-15 * (abs(matrix[i, i]) + abs(matrix[j, j])):
                    continue
                rotated = True
                ratio = (matrix[j, j] - matrix[i, i]) / (2 * matrix[i, j])
                tangent = math.copysign(1.0, ratio) / (abs(ratio) + math.sqrt(1 + ratio * ratio))
                cosine = 1 / math.sqrt(1 + tangent * tangent)
                sine = tangent * cosine
                for k in range(n):
                    a, b = matrix[k, i], matrix[k, j]
                    matrix[k, i], matrix[k, j] = cosine * a - sine * b, sine * a + cosine * b
                    a, b = vectors[k, i], vectors[k, j]
                    vectors[k, i], vectors[k, j] = cosine * a - sine * b, sine * a + cosine * b
                for k in range(n):
                    a, b = matrix[i, k], matrix[j, k]
                    matrix[i, k], matrix[j, k] = cosine * a - sine * b, sine * a + cosine * b
                matrix[i, j] = matrix[j, i] = 0.0
        if not rotated:
            return


@helper
def invert_upper(root: np.ndarray, inverse: np.ndarray) -> None:
    """Invert an upper triangle that ``eliminate`` left; a row of zeros stays one."""
    scalar()
    for k in range(len(root)):
        for j in range(len(root) - 1, -1, -1):
            total = 1.0 if j == k else 0.0
            for i in range(j + 1, k + 1):
                total -= root[j, i] * inverse[i, k]
            inverse[j, k] = total / root[j, j] if root[j, j] > 0 else 0.0


@helper
def clear(target: np.ndarray) -> None:
    """Set a contiguous array to zero."""
    scalar()
    for i in range(target.size):
        target.flat[i] = 0.0


@summing
def dot(left: np.ndarray, right: np.ndarray, count: int) -> float:
    """Multiply the first entries of two long vectors."""
    vector()
    total = 0.0
    for i in range(count):
        total += left[i] * right[i]
    return total


@helper
def blend(target: np.ndarray, kept: float, source: np.ndarray, added: float) -> None:
    """Set a long vector to ``kept * target + added * source``."""
    vector()
    for i in range(len(target)):
        target[i] = kept * target[i] + added * source[i]
