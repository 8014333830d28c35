"""The errors of the random effects with all else taken as known, which lme4 calls their conditional variances."""

import numpy as np

from mlsr.blas import one_blas_thread
from mlsr.fitting.estimate import Estimate
from mlsr.fitting.mixed import condition
from mlsr.fitting.state import by_level, resume
from mlsr.fitting.uncertainty import crossed_errors
from mlsr.formula.spec import ModelSpec


@np.errstate(all="ignore")
@one_blas_thread()
def conditional_variances(spec: ModelSpec, estimate: Estimate) -> list[np.ndarray]:
    """Return ``(n_groups, q)`` for each level, at the estimate's own variances and fixed effects."""
    sample, solution, _ = resume(spec, estimate)
    known, q = condition(sample, solution, reml=False), len(estimate.varying)
    nothing, counts = np.zeros((len(known.linearised.trailing.step), 0)), sample.nesting.counts
    levels = [crossed_errors(known, nothing, level, counts[level])[1] for level in range(len(sample.crossed))]
    posterior, parents = known.linearised.posterior, sample.nesting.parents
    # A node's spread is that of its own effects and its parent's together.
    spreads, pulls = posterior.spreads[:, :q, :q], posterior.gains @ known.linearised.messages.nodes[:-1, :q, :q]
    levels += by_level(sample, spreads[:-1] + (2 * pulls - np.eye(q)) @ spreads[parents])
    return [np.einsum("gkk->gk", own).clip(0) for own in levels]
