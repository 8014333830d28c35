"""Cholesky's factor and inverse from SciPy's LAPACK, for kernels that neither allocate nor raise.

Each works in place on the upper triangle of the leading ``size`` rows of a C-ordered matrix, and returns LAPACK's
``info``. The routines are linked by name, since a kernel that holds an address cannot be cached.
"""

from typing import Any

import numpy as np
from llvmlite import binding
from numba import types
from numba.extending import get_cython_function_address, overload
from scipy.linalg import lapack

_LOWER = ord("L")  # to Fortran, which sees the transpose


def _routine(name: str) -> Any:
    binding.add_symbol(f"mlsr_{name}", get_cython_function_address("scipy.linalg.cython_lapack", name))
    external = types.ExternalFunction(f"mlsr_{name}", types.void(*[types.uintp] * 5))

    def interpreted(matrix: np.ndarray, size: int, words: np.ndarray) -> int:
        if not size:
            return 0
        matrix[:size, :size], info = getattr(lapack, name)(matrix[:size, :size])
        return info

    def compiled(matrix, size, words):  # type: ignore[no-untyped-def]
        words[0], words[1], words[2], words[3] = _LOWER, size, len(matrix), 0
        at, width = words.ctypes.data, np.uintp(words.itemsize)
        external(at, at + width, matrix.ctypes.data, at + width + width, at + width + width + width)
        return words[3]

    overload(interpreted)(lambda matrix, size, words: compiled)
    return interpreted


# Both take the matrix, the size, and four int32 of scratch.
cholesky = _routine("dpotrf")
invert_cholesky = _routine("dpotri")
