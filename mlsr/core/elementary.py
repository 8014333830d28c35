"""``exp`` and ``log`` without branches or library calls, so that loops over them vectorise.

Both are accurate to a few units in the last place.
"""

import numpy as np

from mlsr.core.jit import inlined

_LN2_HIGH, _LN2_LOW = 0.693147180369123816490, 1.90821492927058770002e-10
_ROUNDER = 1.5 * 2.0**52  # adding it leaves the nearest integer in the low bits
_ROOT_HALF_BITS = 0x3FE6A09E667F3BCD


@inlined
def exp(x: float) -> float:
    """Return ``2**k * exp(r)``, with ``|r| <= log(2) / 2`` and ``exp(r)`` from its Taylor series."""
    shifted = x * 1.4426950408889634 + _ROUNDER
    k = shifted - _ROUNDER
    r = (x - k * _LN2_HIGH) - k * _LN2_LOW
    square = r * r
    even = 1 / 2 + square * (
        1 / 24 + square * (1 / 720 + square * (1 / 40320 + square * (1 / 3628800 + square * (1 / 479001600))))
    )
    odd = 1 + square * (
        1 / 6 + square * (1 / 120 + square * (1 / 5040 + square * (1 / 362880 + square * (1 / 39916800))))
    )
    scale = np.int64((np.float64(shifted).view(np.int64) + 1023) << 52).view(np.float64)
    value: float = (1 + (r * odd + square * even)) * scale
    value = np.inf if x > 709.0 else value
    return 0.0 if x < -708.0 else value


@inlined
def log(x: float) -> float:
    """Return ``k * log(2) + log(m)``, with ``m`` within a factor ``sqrt(2)`` of 1 and ``log(m)`` from ``atanh``."""
    tiny = x < 1e-300
    bits = np.float64(x * 2.0**64 if tiny else x).view(np.int64)
    exponent = (bits - _ROOT_HALF_BITS) >> 52
    m = np.int64(bits - (exponent << 52)).view(np.float64)
    s = (m - 1) / (m + 1)
    z = s * s
    tail = 1 / 11 + z * (1 / 13 + z * (1 / 15 + z * (1 / 17 + z * (1 / 19))))
    series = 1 + z * (1 / 3 + z * (1 / 5 + z * (1 / 7 + z * (1 / 9 + z * tail))))
    k = np.float64(np.int32(exponent)) - (64.0 if tiny else 0.0)
    value: float = k * _LN2_HIGH + (2 * s * series + k * _LN2_LOW)
    value = value if x < np.inf else x
    value = -np.inf if x == 0 else value
    return np.nan if x < 0 else value
