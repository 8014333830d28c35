"""Roots and inverses of covariances and informations, whatever their units."""

import numpy as np


def _standardised(matrices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    scale = np.sqrt(np.einsum("...kk->...k", matrices).clip(0))
    safe = np.where(scale > 0, scale, 1.0)
    return matrices / safe[..., :, None] / safe[..., None, :], scale


def square_root(matrices: np.ndarray) -> np.ndarray:
    """Return ``R`` with ``R R'`` equal to each positive semi-definite matrix."""
    standard, scale = _standardised(np.nan_to_num(matrices, posinf=0.0, neginf=0.0))
    values, vectors = np.linalg.eigh(standard)
    return scale[..., :, None] * vectors * np.sqrt(np.where(values > 1e-15, values, 0.0))[..., None, :]


def inverse(information: np.ndarray) -> np.ndarray:
    """Invert stacked information matrices, leaving out directions that carry none."""
    standard, scale = _standardised(information)
    scale = np.where(scale > 0, scale, 1.0)
    return np.linalg.pinv(standard, rcond=1e-14, hermitian=True) / scale[..., :, None] / scale[..., None, :]


def is_identifiable(information: np.ndarray) -> bool:
    """Tell whether no parameter's effect can be mimicked by the others."""
    standard, scale = _standardised(information)
    if not (np.isfinite(information).all() and (scale > 0).all()):
        return False
    return bool(np.linalg.eigvalsh(standard).min(initial=1.0) > 1e-11)
