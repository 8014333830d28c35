"""The few figures about the rows that a summary shows and a saved model keeps."""

from dataclasses import dataclass

import numpy as np

from mlsr.formula import ModelSpec
from mlsr.inference.model import Model
from mlsr.inference.residuals import fitted_responses, residuals

# The error of a smaller group would give its rows' residuals away.
LEAST_ROWS = 3


@dataclass(frozen=True)
class Facts:
    """What the rows say about a fit.

    Attributes
    ----------
    n_dropped, weighted
        Rows left out for a missing value; whether any weight or count of trials differs from 1.
    n_censored
        The rows whose true response is below the recorded one, and those where it is above.
    n_groups
        The fitted groups of each level.
    rmse, r_squared
        Of the groups' own curves on the fitted rows, weighted.
    mean_variance
        The residual variance at a weight of 1, averaged over the rows.
    quantiles
        The minimum, quartiles and maximum of the normalized residuals.
    group_sizes, group_rmse, group_r_squared
        For each innermost group. The last two are NaN for a group of one or two rows.
    """

    n_dropped: int
    weighted: bool
    n_censored: tuple[int, int]
    n_groups: tuple[int, ...]
    rmse: float
    r_squared: float
    mean_variance: float
    quantiles: np.ndarray
    group_sizes: np.ndarray
    group_rmse: np.ndarray
    group_r_squared: np.ndarray


def gather_facts(model: Model, spec: ModelSpec) -> Facts:
    """Compute the facts."""
    responses, raw, weights = fitted_responses(model, spec), residuals(model, spec, "response"), spec.weights
    y, sides = spec.y, np.zeros(0)
    if spec.censoring is not None:
        y, sides = np.where(spec.censoring, responses.mean + raw, y), spec.censoring
    squares, everyone = weights * raw**2, np.zeros(len(y), np.int64)
    codes = spec.levels[-1].codes if spec.levels else everyone
    sizes = np.bincount(codes)

    def explained(groups: np.ndarray) -> np.ndarray:
        means = np.bincount(groups, weights * y) / np.bincount(groups, weights)
        spread = np.bincount(groups, weights * (y - means[groups]) ** 2)
        varies = spread > 1e-24 * np.bincount(groups, weights * y**2)
        return 1 - np.bincount(groups, squares) / np.where(varies, spread, np.nan)

    group_rmse = np.sqrt(np.bincount(codes, squares) / np.bincount(codes, weights))
    return Facts(
        n_dropped=int(spec.n_dropped),
        weighted=bool(np.any(weights != 1)),
        n_censored=(int((sides < 0).sum()), int((sides > 0).sum())),
        n_groups=tuple(len(level.labels) for level in spec.levels),
        rmse=float(np.sqrt(squares.sum() / weights.sum())),
        r_squared=float(explained(everyone)[0]),
        mean_variance=float(np.mean(responses.variance * weights)),
        quantiles=np.quantile(residuals(model, spec, "normalized"), [0, 0.25, 0.5, 0.75, 1]),
        group_sizes=sizes,
        group_rmse=np.where(sizes < LEAST_ROWS, np.nan, group_rmse),
        group_r_squared=np.where(sizes < LEAST_ROWS, np.nan, explained(codes)),
    )
