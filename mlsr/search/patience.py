"""How long a search goes on without a gain. It goes by what the leader leaves, and never by the clock."""

import math

import numpy as np

from mlsr.search.beliefs import COMPUTED
from mlsr.search.residuals import Residuals
from mlsr.search.score import Entry

_WIDEST = 3  # columns that a short law reads
_PER_DIGIT = 2  # rounds for each column and each factor 10 in clarity, beyond 100
_PER_PATTERN = 10  # rounds for each pair of columns, if neighbouring residuals were alike
_IMITATING = 4  # rounds for each parameter, if the leader has some to spare
_TOGETHER = 0.98  # a rank correlation


def _has_spare(entry: Entry) -> bool:
    """Tell whether the groups' parameters hang together, as those of a close imitation of a shorter law do."""
    modes = entry.solution.group_modes[:, : len(entry.hypothesis.keys)]
    if not 2 <= modes.shape[1] < len(modes) / 2:
        return False
    ranks = modes.argsort(axis=0).argsort(axis=0)
    return not np.ptp(modes, axis=0).all() or bool(np.linalg.eigvalsh(np.corrcoef(ranks.T))[0] < 1 - _TOGETHER)


def patience(residuals: Residuals, clarity: float) -> float:
    """Say how many rounds in a row may bring no gain, given the ``clarity`` of the closest fit so far.

    While the residuals show a pattern, a closer law is to be found. Without one, precise data may hold a shorter law.
    """
    problem, hypothesis, effort = residuals.problem, residuals.entry.hypothesis, residuals.problem.settings.effort
    n_parameters, width = len(hypothesis.keys), min(len(problem.columns), _WIDEST)
    if residuals.is_exact:
        return effort * (n_parameters > 2)
    if residuals.pattern or (hypothesis.scatter.serial and not hypothesis.is_line):
        depth, breadth = _PER_DIGIT * (math.log10(clarity) - 2), 1 + (width - 1) * _PER_PATTERN * residuals.pattern
        return effort * width * max(depth, breadth)
    if clarity > COMPUTED:
        return effort * (_IMITATING * n_parameters if _has_spare(residuals.entry) else n_parameters - 2)
    return effort - (hypothesis.is_line or hypothesis.name is not None or not residuals.is_precise)
