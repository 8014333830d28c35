"""Whether the parts of a loaded fit agree in their shapes and indices. Each check raises ``ValueError``.

The kernels check no bounds, so nothing reaches them from a file before this. A new array, or a new index into one,
needs its line here.
"""

import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from mlsr.control import VARIANCES
from mlsr.fitting.estimate import Estimate, Uncertainty
from mlsr.formula import Encoder, ModelSpec, transforms
from mlsr.formula.labels import Labels
from mlsr.inference.facts import Facts
from mlsr.inference.forecast import Finalist
from mlsr.inference.model import Model
from mlsr.inference.serial import History
from mlsr.model.families import FAMILIES
from mlsr.model.noise import Noise
from mlsr.search.ranking import Candidate, spec_for
from mlsr.structures.operators import OPERATORS
from mlsr.structures.tree import Tree, nodes, parameters

MAX_TREE_NODES = 50_000
ROLES = ("search", "group", "linear", "random", "effect", "offset")


def require(holds: Any, otherwise: str) -> None:
    """Refuse, with a cause, unless something holds."""
    if not holds:
        raise ValueError(otherwise)


def check_finalists(finalists: Sequence[Finalist], facts: Facts, calibrated: History | None) -> None:
    """Check all that a fit has beside its fitted rows."""
    weights, first = [each.weight for each in finalists], finalists[0].model
    require(min(weights) > 0 and math.isclose(sum(weights), 1), "the finalists' weights do not add up")
    _check_encoder(first.encoder)
    for _, model, errors in finalists:
        _check_fit(model, errors, facts)
        require(_alike(model.noise.name, first.noise.name), "a finalist is of another kind of response")
    if calibrated is not None:
        n, levels = calibrated.y.size, first.encoder.levels
        numbers = [calibrated.x, calibrated.y, calibrated.weights]
        numbers += [] if calibrated.times is None else [calibrated.times]
        _reals("the calibrated rows", numbers, [(len(first.roles), n)] + [(n,)] * (len(numbers) - 1))
        require(calibrated.codes.shape == (len(levels), n), "the calibrated rows need their groups")
        for codes, level in zip(calibrated.codes, levels, strict=True):
            _codes("the calibrated rows' codes", codes, n, len(level.values))


def _alike(family: str, other: str) -> bool:
    """Tell whether a search may choose between two families."""
    return other in FAMILIES and (family == other or FAMILIES[family].link is FAMILIES[other].link)


def _check_fit(model: Model, errors: Uncertainty, facts: Facts) -> None:
    encoder, estimate = model.encoder, model.estimate
    sizes, p, q = [len(level.values) for level in encoder.levels], estimate.fixed.size, len(estimate.varying)
    _check_estimate(estimate, encoder, sizes)
    require(len(model.parameters) == len(set(model.parameters) - {""}) == p, "the parameters need one name each")
    require(set(model.unidentified) <= set(range(p)), "an unidentified parameter is not in the equation")
    require(len(model.roles) == len(encoder.names) and set(model.roles) <= set(ROLES), "the terms need one role each")
    n_crossed = sum(model.crossed[:-1])
    require(model.crossed == tuple(k < n_crossed for k in range(len(sizes))), "the levels are out of order")
    require(len(model.parents) == len(sizes), "the levels need their parents")
    for k, parents in enumerate(model.parents):
        _codes("parents", parents, sizes[k], sizes[k - 1] if k > n_crossed else 1)

    s, k = errors.loadings.shape[-1], errors.residual_slopes.size
    _reals("the fixed effects' errors", [errors.plain_cov, errors.loadings], [(p, p), (p, s)])
    _reals("the errors' slopes", [errors.fixed_slopes, errors.residual_slopes], [(k, p, p), (k,)])
    _reals("group_loadings", errors.group_loadings, [(size, q, s) for size in sizes])
    _reals("group_covs", errors.group_covs, [(size, q, q) for size in sizes])
    _reals("covariances", errors.covariances, [(q, q)] * len(sizes))
    _reals("covariance_slopes", errors.covariance_slopes, [(k, q, q)] * len(sizes))
    _check_noise(errors.noise, encoder, sizes)
    if errors.group_df is not None:
        _reals("group_df", [errors.group_df.astype(float)], [errors.noise.sigma.shape])

    fitted = facts.n_groups
    require(len(fitted) == len(sizes) and all(0 < n <= sizes[k] for k, n in enumerate(fitted)), "groups are missing")
    n_groups = [1, *fitted][-1]
    _codes("group_sizes", facts.group_sizes, n_groups, model.nobs + 1)
    require(facts.group_sizes.sum() == model.nobs > 0 and facts.n_dropped >= 0, "the rows do not add up")
    _reals("the facts", [facts.quantiles, facts.group_rmse, facts.group_r_squared], [(5,), (n_groups,), (n_groups,)])


def check_rows(spec: ModelSpec, model: Model, facts: Facts, candidates: Sequence[Candidate], chosen: int) -> None:
    """Check the rows of a checked fit, and its finalists. Neither has the groups that were calibrated later."""
    encoder, n, d = spec.encoder, model.nobs, len(model.roles)
    require(encoder is not None, "the rows have no formula")
    _check_encoder(encoder)
    own = spec.names, encoder.names, spec.roles, spec.family, encoder.serial_row
    same = model.encoder.names, model.encoder.names, model.roles, encoder.response.family, None
    require(own == same and _alike(model.noise.name, spec.family), "the rows belong to another formula")
    numbers = [spec.x, spec.y, spec.weights, *([] if spec.times is None else [spec.times])]
    _reals("the rows", numbers, [(d, n)] + [(n,)] * (len(numbers) - 1))
    require(all(np.isfinite(each).all() for each in numbers) and spec.weights.min() > 0, "a row has an invalid number")
    _reals("sources", spec.sources, [(n,)] * len(encoder.sources()))
    _codes("positions", spec.positions, n, n + facts.n_dropped)
    require(len(spec.index) == n, "the index has another length than the rows")
    FAMILIES[spec.family].check(spec.y, spec.response)
    if spec.censoring is not None:
        require(spec.censoring.shape == (n,) and np.isin(spec.censoring, (-1, 0, 1)).all(), "the censoring is invalid")

    sizes = [len(level.labels) for level in spec.levels]
    require(sizes == list(facts.n_groups) == [len(own.values) for own in encoder.levels], "groups are missing")
    above = np.zeros(n, np.int64)
    for level, size, parents, crossed in zip(spec.levels, sizes, model.parents, model.crossed, strict=True):
        _codes("codes", level.codes, n, size)
        _codes("parents", level.parents, size, max(sizes))
        agrees = level.crossed == crossed and np.array_equal(level.parents, parents[:size])
        complete = len(np.unique(level.codes)) == size and np.array_equal(parents[level.codes], above)
        require(agrees and complete, "the rows' groups do not match")
        above = above if crossed else level.codes
    for tree, names in spec.structures:
        _check_tree(tree, d, len(names))
    for term in spec.random:
        require(_among([term.level], len(sizes)) and _among(set(term.columns) - {-1}, d), "a random term is unknown")
    n_written = max((len(names) for _, names in spec.structures), default=0)
    require(all(_among([k], n_written) and _among(own, d) for k, own in spec.effects), "an effect is unknown")
    for place, candidate in enumerate(candidates):
        require(candidate.serial is None or _among([candidate.serial], d), "the times are not among the terms")
        rows, estimate = spec_for(spec, candidate), candidate.estimate
        _check_estimate(estimate, rows.encoder, sizes)
        for noise in [estimate.noise] + [model.noise] * (place == chosen):
            has = noise.name, noise.correlation is not None, noise.zero_share is not None
            needs = rows.family, rows.times is not None, rows.zero_inflated
            require(has == needs and _alike(noise.name, spec.family), "the noise belongs to other rows")


def _check_estimate(estimate: Estimate, encoder: Encoder, sizes: list[int]) -> None:
    p, q, terms = estimate.fixed.size, len(estimate.varying), estimate.terms
    _reals("fixed", [estimate.fixed], [(p,)])
    _check_tree(estimate.tree, len(encoder.names), p)
    require(estimate.pooling in ("partial", "none"), "the pooling is unknown")
    require(_among(estimate.lognormal, p) and _among(estimate.pinned, p), "a parameter is unknown")
    pairs = [(term.level, k) for term in terms for k in term.parameters]
    known = all(term.parameters and _among(term.parameters, p) and _among([term.level], len(sizes)) for term in terms)
    require(known and len(set(pairs)) == len(pairs) and set(estimate.singular) <= set(terms), "a term is unknown")
    _reals("covariances", estimate.covariances, [(q, q)] * len(sizes))
    _reals("effects", estimate.effects, [(size, q) for size in sizes])
    _check_noise(estimate.noise, encoder, sizes)


def _check_noise(noise: Noise, encoder: Encoder, sizes: list[int]) -> None:
    require(noise.name == encoder.response.family and noise.name in FAMILIES, "the family is unknown")
    require(noise.variance in VARIANCES, "the variance model is unknown")
    require((noise.shape is None) == (noise.family.shape is None), "the family's own parameter is missing")
    require(noise.gap > 0 and 0 <= (noise.zero_share or 0) < 1, "the noise is out of range")
    require(encoder.serial_row is None or _among([encoder.serial_row], len(encoder.names)), "the times are unknown")
    require(noise.correlation is None or encoder.serial is not None, "the correlation has no times")
    _reals("sigma", [noise.sigma], [([1, *sizes][-1],)])


def _check_tree(tree: Tree, n_columns: int, n_parameters: int) -> None:
    for count, node in enumerate(nodes(tree)):
        require(count < MAX_TREE_NODES, f"an equation has more than {MAX_TREE_NODES:,} nodes")
        match node:
            case ("x", column):
                known = _among([column], n_columns)
            case ("p", parameter):
                known = _among([parameter], n_parameters)
            case ("c", value):
                known = _finite(value)
            case _:
                known = type(node) is tuple and node[0] in OPERATORS and OPERATORS[node[0]].arity == len(node) - 1
        require(known, "an equation has an unknown operator, column or parameter")
    require(len(parameters(tree)) == n_parameters, "an equation does not match its parameters")


def _check_encoder(encoder: Encoder) -> None:
    response, centres = encoder.response, encoder.centres
    require(len(encoder.names) == len(encoder.recipes), "the terms need one name each")
    require(len(response.recipes) in ((0,) if response.classes else (1, 2)), "the response is not one")
    classes = [response.classes] if response.classes else []
    for labels in (*encoder.factors, *encoder.levels, *classes, *(each.groups for each in centres)):
        width, values = len(labels.columns), labels.values
        shaped = width == 1 or all(type(label) is tuple and len(label) == width for label in values)
        require(width and shaped and 0 < len(set(values)) == len(values), f"the labels of {labels.name!r} are invalid")
    for recipe in (*encoder.recipes, *(each.recipe for each in encoder.dependences)):
        _check_recipe(recipe, encoder.factors, len(centres))
    for recipe in response.recipes:
        _check_recipe(recipe, (), 0)
    for place, centre in enumerate(centres):
        _check_recipe(centre.recipe, encoder.factors, place)
        require(len(centre.means) == len(centre.groups.values), "the groups need one mean each")
    for each in encoder.dependences:
        known = len(each.columns) == len(each.coefficients) and _among(each.columns, len(encoder.names))
        require(known, "an aliased term follows from an unknown one")


def _check_recipe(recipe: Any, factors: Sequence[Labels], n_centres: int) -> None:
    match recipe:
        case ("column", name):
            known = type(name) is str
        case ("number", value):
            known = _finite(value)
        case ("is", factor, category):
            known = _among([factor], len(factors)) and _among([category], len(factors[factor].values))
        case (part, centre) if part in transforms.CENTRING:
            known = _among([centre], n_centres)
        case (name, *arguments) if name in transforms.OPERATIONS:
            known = transforms.OPERATIONS[name].arity == len(arguments)
            for argument in arguments:
                _check_recipe(argument, factors, n_centres)
        case _:
            known = False
    require(known, "a term is not made of known columns and the listed transforms")


def _finite(value: Any) -> bool:
    return type(value) in (int, float) and math.isfinite(value)


def _among(indices: Iterable[Any], count: int) -> bool:
    return all(type(index) is int and 0 <= index < count for index in indices)


def _reals(name: str, arrays: Sequence[np.ndarray], shapes: Sequence[tuple[int, ...]]) -> None:
    shaped = [each.shape for each in arrays] == list(shapes) and all(each.dtype == float for each in arrays)
    require(shaped, f"an array of {name} has the wrong type or shape")


def _codes(name: str, codes: np.ndarray, length: int, below: int) -> None:
    shaped = codes.dtype == np.int64 and codes.shape == (length,)
    require(shaped and np.all((codes >= 0) & (codes < below)), f"{name} are not {length} whole numbers below {below}")
