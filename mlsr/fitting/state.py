"""Between the engine's solution and the fitted state."""

from dataclasses import replace

import numpy as np

from mlsr.fitting.algebra import square_root
from mlsr.fitting.equation import Split, split
from mlsr.fitting.estimate import Estimate
from mlsr.fitting.mixed import Mixing, Solution, is_singular
from mlsr.fitting.sample import Sample, prepare
from mlsr.fitting.shapes import as_noise, count_noise, from_noise
from mlsr.formula.spec import ModelSpec
from mlsr.model.random import RandomTerm, count_covariances
from mlsr.structures.tree import columns


def by_level(sample: Sample, of_nodes: np.ndarray) -> list[np.ndarray]:
    """Split an array over the nodes into one for each nested level."""
    return np.split(of_nodes[: len(sample.nesting.parents)], np.cumsum(sample.nesting.counts[len(sample.crossed) : -1]))


def as_estimate(sample: Sample, solution: Solution, parts: Split, grouped: bool) -> Estimate:
    """Express a solution on all rows in the user's terms."""
    mixing, places, varying = solution.mixing, parts.places, list(solution.mixing.varying)
    terms, fixed = mixing.terms(sample.open_levels), np.empty(len(places))
    fixed[list(places)] = np.append(solution.fixed, solution.linear)
    departures = solution.modes - np.vstack([solution.modes, solution.fixed])[sample.nesting.parents]
    effects = [own[:, varying] for own in (*solution.crossed, *by_level(sample, departures))]

    def in_whole(term: RandomTerm) -> RandomTerm:
        return RandomTerm(term.level, tuple(places[k] for k in term.parameters))

    return Estimate(
        tree=parts.whole,
        pooling="partial",
        fixed=fixed,
        lognormal=parts.lognormal,
        pinned=tuple(places[k] for k in mixing.pinned),
        terms=tuple(map(in_whole, terms)),
        covariances=tuple(factor @ factor.T for factor in solution.factors) if grouped else (),
        effects=tuple(effects) if grouped else (),
        noise=as_noise(sample, mixing.variance, solution.variances, solution.shapes),
        llf=-solution.deviance / 2,
        n_estimated=len(fixed) - len(mixing.pinned) + count_covariances(terms) + count_noise(sample, mixing.variance),
        reml=mixing.reml,
        converged=solution.converged,
        singular=tuple(in_whole(term) for term in terms if is_singular(sample, solution, term)),
    )


def factors_of(estimate: Estimate, covariances: tuple[np.ndarray, ...]) -> np.ndarray:
    """Return ``(n_levels, q, q)``: each level's factor, with a block for each term."""
    factors = np.zeros((max(len(covariances), 1), len(estimate.varying), len(estimate.varying)))
    for level, parameters in estimate.terms:
        block = np.ix_(*[np.searchsorted(estimate.varying, parameters)] * 2)
        factors[level][block] = square_root(covariances[level][block])
    return factors


def resume(spec: ModelSpec, estimate: Estimate) -> tuple[Sample, Solution, Split]:
    """Invert ``as_estimate``, as far as a warm start needs."""
    parts, noise = split(spec, estimate.tree, estimate.varying, estimate.lognormal), estimate.noise
    sample = prepare(spec, parts.linear(spec), sorted(columns(parts.tree)))
    classes = np.unique(noise.sigma, return_inverse=True)[1] if noise.variance == "group" else None
    # A group that a search fitted exactly stays at the search's resolution, where the other groups still count.
    least = max(sample.least_variance, 0.0 if classes is None else 0.01 * float(noise.sigma.min()) ** 2)
    scales = replace(sample.scales, least_variance=least, least_mean=noise.floor, limits=noise.limits)
    sample = replace(sample, classes=classes, scales=scales)
    terms = tuple(RandomTerm(level, parts.in_tree(own)) for level, own in estimate.terms)
    mixing = Mixing(variance=noise.variance, written=terms, pinned=parts.in_tree(estimate.pinned), reml=estimate.reml)
    fixed, linear = np.split(estimate.fixed[list(parts.places)], [len(parts.places) - len(parts.terms)])
    crossed, modes = [], [fixed[None]]
    for level, own in zip(spec.levels, estimate.effects, strict=True):
        effects = np.zeros((len(own), len(fixed)))
        effects[:, mixing.varying] = own
        if level.crossed:
            crossed.append(effects)
        else:
            modes.append(modes[-1][level.parents] + effects)
    factors, noise_parts = factors_of(estimate, estimate.covariances), from_noise(sample, noise)
    nodes = np.concatenate(modes[1:] or modes)
    return sample, Solution(parts.tree, mixing, fixed, linear, tuple(crossed), factors, nodes, *noise_parts), parts
