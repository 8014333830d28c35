"""The linearised mixed model: its deviance, where its variances start, and the steps to their optimum."""

import math
from typing import NamedTuple

import numpy as np

from mlsr.core.algebra import bilinear, clear, copy
from mlsr.core.conditioning import Posterior, condition, sum_leverages
from mlsr.core.expansion import Expansion
from mlsr.core.jit import helper, inlined, scalar
from mlsr.core.layout import Border, Nesting
from mlsr.core.marginal import Messages, centre, downward, gather_within, upward
from mlsr.core.scoring import scoring_step
from mlsr.core.trailing import Trailing, invert_trailing, solve_trailing

_NO_DEGREES = 1e-4


class Model(NamedTuple):
    """What is estimated, beside the equation's parameters.

    ``terms (n_levels, q)`` is as ``scoring_step`` takes it, and ``pinned (p,)`` marks fixed effects that stay as they
    are. ``classes (n_groups,)`` tells which groups share a residual variance, if that is ``by_group``; none falls
    below ``least_variance``. Only a ``quadratic`` loss lets them move without a new expansion.
    """

    offsets: np.ndarray
    nesting: Nesting
    terms: np.ndarray
    pinned: np.ndarray
    classes: np.ndarray
    by_group: bool
    least_variance: float
    quadratic: bool
    reml: bool


class Components(NamedTuple):
    """Each level's ``Lambda`` in ``factors (n_levels, q, q)``, and the residual ``variances (n_groups,)``."""

    factors: np.ndarray
    variances: np.ndarray


class Steps(NamedTuple):
    """From an expansion's point to the linearised optimum: ``modes (n_groups, p)``, and the ``losses`` there.

    With the border's step moving the whitened rows by ``e``, each group has ``J'e`` in ``overlaps (n_groups, p)``,
    ``r'e`` in ``pulls``, and ``e'e`` in ``squares``.
    """

    modes: np.ndarray
    losses: np.ndarray
    overlaps: np.ndarray
    pulls: np.ndarray
    squares: np.ndarray


class Scoring(NamedTuple):
    """The ``best`` components so far with their moments, and the variances that these lead to; then scratch.

    Only parameters with 1 in ``free (q,)`` may vary yet.
    """

    best: Components
    information: np.ndarray
    scatter: np.ndarray
    aimed_variances: np.ndarray
    class_sums: np.ndarray
    class_degrees: np.ndarray
    free: np.ndarray


class Linearised(NamedTuple):
    """All that solving the linearised model works on."""

    fixed: np.ndarray
    components: Components
    messages: Messages
    trailing: Trailing
    posterior: Posterior
    steps: Steps
    scoring: Scoring


class Deviance(NamedTuple):
    """The linearised deviance, with its parts ``sum u'u`` and ``log|V|``."""

    total: float
    penalty: float
    log_determinant: float


@helper
def data_deviance(model: Model, losses: np.ndarray, variances: np.ndarray) -> float:
    """Return the rows' part of the deviance, from the groups' losses."""
    scalar()
    total, previous, logged = 0.0, 1.0, 0.0
    for g in range(len(losses)):
        if variances[g] != previous:
            previous, logged = variances[g], math.log(variances[g])
        loss = 0.0 if model.quadratic and losses[g] < 0 else losses[g]
        total += loss / variances[g] + (model.offsets[g + 1] - model.offsets[g]) * logged
    return total


@inlined
def expected_change(crosses: np.ndarray, steps: Steps, g: int, own: float, shared: float) -> tuple[float, float]:
    """Return the linear and the quadratic part of the change in a group's loss, at shares of the two steps."""
    scalar()
    step, p, slope, overlap = steps.modes[g], steps.modes.shape[1], 0.0, 0.0
    for k in range(p):
        slope += crosses[g, k, p] * step[k]
        overlap += steps.overlaps[g, k] * step[k]
    curvature = own * own * bilinear(crosses[g], step, step) + shared * (2 * own * overlap + shared * steps.squares[g])
    return -2 * (own * slope + shared * steps.pulls[g]), curvature


@helper
def _step_border(offsets: np.ndarray, border: Border, at: Expansion, step: np.ndarray, steps: Steps) -> None:
    scalar()
    p, first_leaf = steps.modes.shape[1], len(border.bounds) - 1 - len(offsets)
    clear(steps.overlaps)
    for g in range(len(steps.modes)):
        pull = square = 0.0
        for link in range(border.bounds[first_leaf + g], border.bounds[first_leaf + g + 1]):
            change = step[border.link_columns[link]]
            pull += at.link_crosses[link, p] * change
            for k in range(p):
                steps.overlaps[g, k] += at.link_crosses[link, k] * change
        for row in range(offsets[g], offsets[g + 1]):
            moved = 0.0
            for entry in range(border.starts[row], border.starts[row + 1]):
                moved += at.entries[entry] * step[border.columns[entry]]
            square += moved * moved
        steps.pulls[g], steps.squares[g] = pull, square


@helper
def _solve(model: Model, border: Border, at: Expansion, held: bool, work: Linearised) -> Deviance:
    """Set the steps to the modes at the present components, with the fixed effects ``held`` or not."""
    scalar()
    factors, variances = work.components.factors, work.components.variances
    nesting, block, steps = model.nesting, work.trailing, work.steps
    p, n_random, everything = len(work.fixed), border.firsts[-1], len(block.step)
    log_determinant = upward(variances, factors, nesting, border, work.messages, block.information)
    n_moved, n_integrated = n_random if held else everything, everything if model.reml else n_random
    penalty, trailing_part = solve_trailing(
        border, nesting.counts, factors, model.pinned, at.coefficients, n_moved, n_integrated, block
    )
    penalty += downward(factors, nesting, border, block.step, work.messages)
    if len(at.coefficients):
        _step_border(model.offsets, border, at, block.step, steps)
    first_leaf = len(nesting.parents) - len(variances)
    for g in range(len(variances)):
        for k in range(p):
            steps.modes[g, k] = work.messages.shifts[first_leaf + g, k] - (at.modes[g, k] - work.fixed[k])
        slope, curvature = expected_change(at.crosses, steps, g, 1.0, 1.0)
        steps.losses[g] = at.crosses[g, p, p] + slope + curvature
    log_determinant += trailing_part
    return Deviance(data_deviance(model, steps.losses, variances) + penalty + log_determinant, penalty, log_determinant)


@helper
def take_moments(model: Model, border: Border, at: Expansion, detailed: bool, work: Linearised) -> None:
    """Fill in the posterior, once, after a solution; if ``detailed``, with every group's covariance."""
    scalar()
    factors, variances = work.components.factors, work.components.variances
    block, out, offsets = work.trailing, work.posterior, model.offsets
    n_integrated, spreading = len(block.step) if model.reml else border.firsts[-1], len(work.messages.whiteners) > 0
    clear(out.information)
    clear(out.scatter)
    shared = 0.0
    if spreading:
        counts = model.nesting.counts
        shared = invert_trailing(border, counts, n_integrated, block, out.squares, out.information, out.scatter)
    shared += condition(factors, model.nesting, border, work.messages, block.system, detailed or model.by_group, out)
    if spreading and model.by_group:
        sum_leverages(at, offsets, variances, border, block.system, out)
    else:
        for g in range(len(variances)):
            out.degrees[g] += shared * (offsets[g + 1] - offsets[g]) / offsets[-1]


@helper
def best_variances(model: Model, sums: np.ndarray, work: Linearised, out: np.ndarray) -> None:
    """Divide each class's sum of squares by its residual degrees of freedom.

    Those are also the most that a smaller variance could gain, so a variance stops falling when they are gone.
    """
    scalar()
    scoring, degrees, present = work.scoring, work.posterior.degrees, work.components.variances
    clear(scoring.class_sums)
    clear(scoring.class_degrees)
    for g in range(len(out)):
        scoring.class_sums[model.classes[g]] += sums[g]
        scoring.class_degrees[model.classes[g]] += model.offsets[g + 1] - model.offsets[g] - degrees[g]
    for g in range(len(out)):
        left = max(scoring.class_degrees[model.classes[g]], _NO_DEGREES / 2)
        stop = present[g] * min(_NO_DEGREES / left, 1.0) if left < 0.5 else 0.0
        out[g] = max(scoring.class_sums[model.classes[g]] / left, stop, model.least_variance)


@helper
def start_factors(model: Model, at: Expansion, work: Linearised) -> None:
    """Let each parameter vary as its modes do, and enough to explain the residuals too."""
    scalar()
    factors, variances = work.components.factors, work.components.variances
    n_groups = len(at.modes)
    clear(factors)
    for k in range(factors.shape[1]):
        information, mean, square = 0.0, 0.0, 0.0
        for g in range(n_groups):
            information += at.crosses[g, k, k] / variances[g]
            mean += at.modes[g, k] / n_groups
        for g in range(n_groups):
            square += (at.modes[g, k] - mean) ** 2 / n_groups
        for level in range(len(factors)):
            if information > 0 and model.terms[level, k]:
                factors[level, k, k] = work.scoring.free[k] * math.sqrt(square + model.offsets[-1] / information)


@helper
def _keep_as_best(model: Model, work: Linearised) -> None:
    scalar()
    scoring, posterior, q = work.scoring, work.posterior, len(work.scoring.free)
    copy(work.components.factors, scoring.best.factors)
    copy(work.components.variances, scoring.best.variances)
    for level in range(len(scoring.information)):
        for j in range(q):
            for k in range(q):
                free = scoring.free[j] * scoring.free[k]
                scoring.information[level, j, k] = posterior.information[level, j, k] * free
                scoring.scatter[level, j, k] = posterior.scatter[level, j, k] * free
    if model.quadratic:
        best_variances(model, work.steps.losses, work, scoring.aimed_variances)
    else:
        copy(work.components.variances, scoring.aimed_variances)


@helper
def _step_from_best(model: Model, length: float, work: Linearised) -> None:
    scalar()
    factors, variances = work.components.factors, work.components.variances
    scoring = work.scoring
    if length == 0:
        copy(scoring.best.factors, factors)
    for level in range(len(factors) if length else 0):
        scoring_step(
            scoring.best.factors[level],
            scoring.information[level],
            scoring.scatter[level],
            length * model.nesting.counts[level],
            model.terms[level],
            work.posterior.squares,
            factors[level],
        )
    for g in range(len(variances)):
        best, aimed = scoring.best.variances[g], scoring.aimed_variances[g]
        variances[g] = aimed if length >= 1 else best * (aimed / best) ** length


@helper
def solve_linearised(
    model: Model, border: Border, at: Expansion, held: bool, n_steps: int, tolerance: float, work: Linearised
) -> Deviance:
    """Take up to ``n_steps`` for the components, and set the steps from the expansion's point to the new modes."""
    scalar()
    q = len(work.scoring.free)
    centre(at, work.fixed, q, border, work.messages)
    best, length, taken = np.inf, 1.0, 0
    while True:
        if taken == 0 or model.by_group:
            gather_within(at, model.offsets, work.components.variances, border, work.messages)
        deviance = _solve(model, border, at, held, work)
        if length == 0 or (taken == 0 and not deviance.total < np.inf):
            return deviance
        if deviance.total <= best:
            if taken >= n_steps or best - deviance.total < 0.1 * tolerance * min(length, 1.0):
                return deviance
            if taken:
                length = min(1.6 * length, 1.0 if taken < 4 else 8.0)
            best = deviance.total
            take_moments(model, border, at, False, work)
            _keep_as_best(model, work)
        else:
            hopeless = length < 1e-3 or deviance.total - best < 0.01 * tolerance
            length = 0.0 if hopeless else 0.3 * length
        taken += 1
        _step_from_best(model, length, work)
