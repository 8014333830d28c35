"""The last step of least squares, by QR on the Jacobian: the kernels' normal equations lose half of the digits."""

import numpy as np
from scipy.optimize import leastsq

from mlsr.core.linearise import Rows
from mlsr.structures.program import evaluate
from mlsr.structures.roles import roles_in
from mlsr.structures.tree import Tree

_EPSILON = np.finfo(float).eps
_UNDEFINED = 1e150
_MOST_STEPS = 2000


def residuals(tree: Tree, rows: Rows, theta: np.ndarray) -> np.ndarray:
    """Return the weighted residuals ``(n,)`` from one curve through all rows."""
    return rows.root_weights * (rows.y - evaluate(tree, rows.x, theta[None], np.zeros(len(rows.y), int)))


def _jacobian(tree: Tree, rows: Rows, theta: np.ndarray) -> np.ndarray:
    return -rows.root_weights * evaluate(tree, rows.x, theta[None], np.zeros(len(rows.y), int), gradient=True)[1]


def is_stationary(tree: Tree, rows: Rows, theta: np.ndarray) -> bool:
    """Tell whether a Gauss-Newton step would gain nothing but rounding, as in Bates and Watts's relative offset."""
    errors, jacobian = residuals(tree, rows, theta), _jacobian(tree, rows, theta)
    norms = np.linalg.norm(jacobian, axis=1)
    if not (np.isfinite(errors).all() and np.isfinite(norms).all()):
        return False
    scaled = jacobian.T / np.where(norms > 0, norms, 1)
    gain = np.linalg.norm(scaled @ np.linalg.lstsq(scaled, errors, rcond=1e-12)[0])
    rounding = 16 * _EPSILON * (np.linalg.norm(rows.root_weights * rows.y) + norms @ np.abs(theta))
    return bool(gain <= 1e-4 * np.linalg.norm(errors) + rounding)


def polish(tree: Tree, rows: Rows, theta: np.ndarray) -> tuple[np.ndarray, bool]:
    """Descend to the nearest minimum of the sum of squares; also tell whether it was reached."""
    if not 0 < len(theta) <= len(rows.y):
        return theta, True

    def errors(point: np.ndarray) -> np.ndarray:
        values = residuals(tree, rows, point)
        return np.where(np.abs(values) < _UNDEFINED, values, _UNDEFINED)

    def slopes(point: np.ndarray) -> np.ndarray:
        return _jacobian(tree, rows, point)

    point, *_, status = leastsq(
        errors, theta, Dfun=slopes, col_deriv=True, full_output=True, ftol=1e-14, xtol=1e-15, maxfev=_MOST_STEPS
    )
    # A minimum may sit on a corner, where the slope does not vanish; there it is enough that no step gained.
    cornered = status != 5 and roles_in(tree).has_corners
    return point, cornered or is_stationary(tree, rows, point)
