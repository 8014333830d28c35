"""What adaptive Gauss-Hermite quadrature adds to Laplace's deviance, in a model without crossed levels.

With one level that gives the integral. Under nesting, each innermost group is integrated over its own marginal
approximation, which leaves out only how the groups' departures from it go together.
"""

from functools import cache
from itertools import product

import numpy as np
from scipy.special import logsumexp

from mlsr.core.mixed import HELD, Schedule
from mlsr.fitting.algebra import square_root
from mlsr.fitting.mixed import Solution, condition, run, stage
from mlsr.fitting.sample import Sample
from mlsr.fitting.shapes import likelihood_of

# Nodes along each axis, for one, two, three and four varying parameters; more under heavy tails.
_NODES, _MORE_NODES = (17, 9, 5, 4), (31, 17, 8, 5)
_CELLS = 2**21


def count_nodes(sample: Sample, solution: Solution) -> int:
    """Count the nodes that a model is integrated on: none if Laplace's approximation serves, or has to."""
    mixing, q = solution.mixing, len(solution.mixing.varying)
    likelihood = likelihood_of(sample, mixing.variance)
    rough = sample.family.quadrature or (likelihood.scaled and not likelihood.quadratic)
    possible = not sample.crossed and 0 < q <= len(_NODES) and not mixing.reml
    if possible and likelihood.inflated:  # the engine's determinant leaves out a group's negative curvature
        rough = bool((np.einsum("gkk->gk", condition(sample, solution, False, False).present.crosses)[:, :q] < 0).any())
    return _along_an_axis(sample, q) ** q if rough and possible else 0


def _along_an_axis(sample: Sample, q: int) -> int:
    return (_MORE_NODES if sample.family.quadrature else _NODES)[q - 1]


@cache
def _grid(count: int, q: int) -> tuple[np.ndarray, np.ndarray]:
    nodes, weights = np.polynomial.hermite_e.hermegauss(count)
    places = np.array(list(product(range(len(nodes)), repeat=q)))
    return nodes[places], np.log(weights / weights.sum())[places].sum(axis=1)


def correction(sample: Sample, solution: Solution) -> float:
    """Return -2 log of each group's mean of ``exp(-excess / 2)`` over its normal approximation, summed.

    The excess is what the loss has beyond its quadratic expansion at the modes.
    """
    q, work = len(solution.mixing.varying), condition(sample, solution, reml=False)
    crosses, spreads = work.present.crosses, square_root(work.linearised.posterior.spreads[-1 - sample.n_groups : -1])
    roots = np.triu(work.linearised.messages.roots[:, :q, :q])
    curvature = roots.swapaxes(1, 2) @ roots
    (nodes, log_weights), means = _grid(_along_an_axis(sample, q), q), np.full(sample.n_groups, -np.inf)
    batch = _CELLS // (solution.modes.size + solution.linear.size) + 1
    for first in range(0, len(nodes), batch):
        moves = np.einsum("gjk,nk->ngj", spreads, nodes[first : first + batch])
        programs, state = stage(sample, solution.tree, solution.mixing, solution, warm=True, count=len(moves))
        state.modes[:, -sample.n_groups :] = work.present.modes
        state.modes[:, -sample.n_groups :, :q] += moves
        run(sample, programs, solution.mixing, Schedule(HELD, 0, 0, 0.0), state)
        expected = crosses[:, -1, -1] + (
            (np.einsum("gjk,ngk->ngj", curvature, moves) - 2 * crosses[:, :q, -1]) * moves
        ).sum(2)
        excess = np.nan_to_num((state.losses - expected) / solution.variances, nan=np.inf)
        means = np.logaddexp(means, logsumexp(log_weights[first : first + batch, None] - excess / 2, axis=0))
    return float(-2 * means.sum())
