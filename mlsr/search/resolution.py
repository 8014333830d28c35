"""How finely a search tells fits apart."""

from dataclasses import replace

import numpy as np

from mlsr.fitting.sample import Sample

_RESOLUTION = 1e-6
_LEAST_MEAN = 1e-3


def for_search(sample: Sample) -> Sample:
    """Let a fit count as exact at a millionth of the response's spread, so that exact fits are ranked by length alone.

    One resolution for every grouping keeps them comparable, unless some groups are on a far finer scale.
    """
    y, root_weights = sample.rows.y, sample.rows.root_weights
    magnitude = float(np.median(np.abs(y) * root_weights)) or float(np.abs(y).max()) or 1.0
    typical = float(np.median(np.abs(y - np.median(y)) * root_weights)) or magnitude
    spreads = sample.group_means(np.abs(y - sample.group_means(y)[sample.codes]) * root_weights)
    if len(spreads := spreads[spreads > 1e-12 * magnitude]):
        typical = min(typical, 30 * float(np.quantile(spreads, 0.1, method="lower")))
    least_variance, least_mean = (
        max(_RESOLUTION * typical, 1e-13 * magnitude) ** 2,
        _LEAST_MEAN * float(np.abs(y).mean()),
    )
    scales = replace(sample.scales, least_variance=least_variance, least_mean=least_mean)
    return replace(sample, scales=scales)
