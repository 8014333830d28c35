"""The logarithms of upper tail probabilities, accurate however far out."""

import math

from mlsr.core.jit import helper


@helper
def log_normal_tail(z: float) -> float:
    """Return ``log P(Z > z)``; where ``erfc`` would underflow, from its asymptotic series."""
    if z < 30:
        return math.log(0.5 * math.erfc(z / math.sqrt(2)))
    t = 1 / (z * z)
    return -0.5 * z * z - math.log(z * math.sqrt(2 * math.pi)) + math.log1p(-t * (1 - 3 * t * (1 - 5 * t)))


@helper
def _log_incomplete_beta(a: float, b: float, x: float, rest: float) -> float:
    """Return ``log I_x(a, b)`` by its continued fraction, which is quick below the mean; ``rest`` is ``1 - x``."""
    above, below, fraction = 1.0, 0.0, 1.0
    for step in range(1, 2000):
        m = step // 2
        term = x * (-(a + m) * (a + b + m) if step % 2 else m * (b - m)) / ((a + step - 1) * (a + step))
        above, below = 1 + term / above, 1 / (1 + term * below)
        fraction *= above * below
        if not abs(above * below - 1) > 1e-15:
            break
    log_beta = math.lgamma(a) + math.lgamma(b) - math.lgamma(a + b)
    return a * math.log(x) + b * math.log(rest) - math.log(a * fraction) - log_beta


@helper
def log_student_tail(z: float, freedom: float) -> float:
    """Return ``log P(T > z)``."""
    near, far = z * z / (freedom + z * z), freedom / (freedom + z * z)
    if near == 0:
        return math.log(0.5)
    if near > 3 / (freedom + 5):
        outside = _log_incomplete_beta(freedom / 2, 0.5, far, near)
    else:
        outside = math.log1p(-math.exp(_log_incomplete_beta(0.5, freedom / 2, near, far)))
    return math.log(0.5) + outside if z > 0 else math.log1p(-0.5 * math.exp(outside))
