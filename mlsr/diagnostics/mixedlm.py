"""The linear mixed model, fitted by statsmodels' MixedLM. Importing this module imports statsmodels, which is slow."""

import warnings
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from statsmodels.formula.api import mixedlm
from statsmodels.regression.mixed_linear_model import MixedLMParams

from mlsr.diagnostics.mixedlm_terms import Terms
from mlsr.errors import MlsrError
from mlsr.fitting.estimate import Estimate
from mlsr.formula.spec import ModelSpec
from mlsr.model.random import RandomTerm
from mlsr.structures.tree import nodes

# MixedLM takes a variance below 1e-10 of the residual one for infinite, not for zero.
LEAST_VARIANCE = 1e-9
# It holds each variance component as a dense matrix for each group, and solves in all of their columns.
MAX_CELLS, MAX_COLUMNS = 20_000_000, 2_000
# The most by which its log-likelihood may fall short, or its fixed part differ in residual standard deviations.
TOLERANCE = 0.01


class _Slope(NamedTuple):
    """What a parameter multiplies: a row of ``x`` less an origin."""

    row: int
    origin: float


def mixedlm_result(spec: ModelSpec, estimate: Estimate) -> Any:
    """Fit the model that ``fit_linear`` estimated with MixedLM, starting at that estimate.

    The outermost level gives MixedLM's groups and its widest term the random effects; every other term is a variance
    component. Crossed levels are components of one group that holds all rows.
    """
    crossed = any(level.crossed for level in spec.levels)
    outer = [term for term in estimate.terms if term.level == 0 and not crossed]
    joint = max(outer, key=lambda term: len(term.parameters), default=None)
    separate = [term for term in estimate.terms if term != joint]
    if reason := _obstacle(spec, estimate, separate, crossed):
        raise MlsrError(f"statsmodels' MixedLM cannot express this model: {reason}. Use the fit's own accessors.")
    with warnings.catch_warnings():
        # Its warnings of a boundary depend on the units. The result is checked instead.
        warnings.simplefilter("ignore")
        model, start = _pose(spec, estimate, joint, separate, crossed)
        result = _fit(model, start, estimate)
    if result is None or not _agrees(result, spec, estimate):
        raise MlsrError(
            "statsmodels' MixedLM does not reproduce this fit: it loses too many digits on these columns. Centre and "
            "scale the predictors, or use the fit's own accessors."
        )
    return result


def _obstacle(spec: ModelSpec, estimate: Estimate, separate: list[RandomTerm], crossed: bool) -> str:
    noise = estimate.noise
    reasons = {
        f"it is Gaussian, and this model is {spec.family}": not noise.family.normal,
        "it takes no weights": np.any(spec.weights != 1),
        "it has one residual variance for all rows": noise.variance != "common",
        "it has no serial correlation": noise.correlation is not None,
        "it has no censoring": noise.censored,
        "it needs a level whose groups differ": not estimate.terms,
        "it needs a fixed effect": len(estimate.pinned) == len(estimate.fixed),
        "it correlates one term's effects, at the outermost of nested levels, and none at a crossed or inner level "
        "(there, write || for |)": any(len(term.parameters) > 1 for term in separate),
    }
    if found := next((reason for reason, holds in reasons.items() if holds), ""):
        return found
    groups = np.zeros(len(spec.y), np.int64) if crossed else spec.levels[0].codes
    widths = np.zeros(groups.max() + 1, np.int64)
    for term in separate:
        widths += np.bincount(groups[np.unique(spec.levels[term.level].codes, return_index=True)[1]])
    too_large = widths.max() > MAX_COLUMNS or widths @ np.bincount(groups) > MAX_CELLS
    return "its dense matrices for so many crossed or nested groups would be too large" if too_large else ""


def _slopes(estimate: Estimate) -> dict[int, _Slope]:
    """Read off what each parameter but the intercept multiplies."""
    found = {}
    for node in nodes(estimate.tree):
        match node:
            case ("mul", ("p", k), ("x", row)):
                found[k] = _Slope(row, 0.0)
            case ("mul", ("p", k), ("sub", ("x", row), ("c", origin))):
                found[k] = _Slope(row, origin)
    return found


def _design(spec: ModelSpec, slopes: dict[int, _Slope], parameters: Any) -> np.ndarray:
    ones = np.ones(len(spec.y))
    return np.array([spec.x[slopes[k].row] - slopes[k].origin if k in slopes else ones for k in parameters])


def _pose(
    spec: ModelSpec, estimate: Estimate, joint: RandomTerm | None, separate: list[RandomTerm], crossed: bool
) -> tuple[Any, MixedLMParams]:
    """Make the model from formulas, and the start in its terms."""
    slopes, free = _slopes(estimate), [k for k in range(len(estimate.fixed)) if k not in estimate.pinned]
    terms = Terms(spec, [slopes[k].row for k in free if k in slopes])
    response = terms.column(spec.response, spec.y)
    if offsets := spec.with_role("offset"):
        response = terms.protect(f"({' - '.join([response, *map(terms.code, offsets)])})")
    fixed = dict.fromkeys(terms.fixed(*slopes[k]) if k in slopes else "1" for k in free)
    groups = np.zeros(len(spec.y), int) if crossed else terms.level(spec.levels[0], as_text=False)
    random, covariance = _random(terms, estimate, slopes, joint) if joint else ([], np.zeros((0, 0)))

    inner = sorted({term.level for term in separate if term.level or crossed})
    members = {place: terms.level(spec.levels[place], as_text=True) for place in inner}
    components = {}
    for term in separate:
        (column,), variance = _random(terms, estimate, slopes, term)
        name, parts = spec.levels[term.level].name, [column] * (column != "1")
        name += "".join(f" {spec.names[slopes[k].row]}" for k in term.parameters if k in slopes)
        if term.level in members:
            parts.insert(0, terms.column(members[term.level], terms.table[members[term.level]]))
        components[name] = _sum([":".join(parts) or "1"]), variance.item()

    table = pd.DataFrame(terms.table, index=spec.index)
    if components and not table.index.is_unique:
        # MixedLM finds a component's rows by their labels.
        table = table.set_index(pd.Index(spec.positions), append=True)
    model = mixedlm(
        f"{response} ~ {_sum(list(fixed))}",
        table,
        groups=groups,
        re_formula=_sum(random) if random else None,
        vc_formula={name: formula for name, (formula, _) in components.items()} or None,
    )
    variances = np.array([components[name][1] for name in model.exog_vc.names])
    return model, MixedLMParams.from_components(np.zeros(model.k_fe), covariance, vcomp=variances)


def _sum(columns: list[str]) -> str:
    others = [column for column in columns if column != "1"]
    return " + ".join(others if "1" in columns else ["0", *others]) or "1"


def _random(
    terms: Terms, estimate: Estimate, slopes: dict[int, _Slope], term: RandomTerm
) -> tuple[list[str], np.ndarray]:
    """Write a term's columns, the intercept first, with their covariance over the residual variance.

    The columns are standardised if in their own units that covariance is too near singular for MixedLM.
    """
    own = sorted(term.parameters, key=lambda k: k in slopes)
    places, design = [*map(estimate.varying.index, own)], _design(terms.spec, slopes, own)
    relative = estimate.covariances[term.level][np.ix_(places, places)] / estimate.noise.sigma[0] ** 2
    centres, units = np.zeros(len(own)), np.ones(len(own))
    if np.linalg.eigvalsh(relative)[0] < LEAST_VARIANCE:
        if own[0] not in slopes:
            centres[1:] = design[1:].mean(axis=1)
        units = np.sqrt(np.mean((design.T - centres) ** 2, axis=0))
        change = np.diag(units)
        change[0] += centres
        values, axes = np.linalg.eigh(change @ relative @ change.T)
        relative = axes * np.maximum(values, LEAST_VARIANCE * values.max(initial=1)) @ axes.T
    columns = [
        terms.single(slopes[k].row, slopes[k].origin + centre, unit) if k in slopes else "1"
        for k, centre, unit in zip(own, centres, units, strict=True)
    ]
    return columns, relative


def _fit(model: Any, start: MixedLMParams, estimate: Estimate) -> Any:
    """Run MixedLM from the start; None if its algebra fails.

    Its test of convergence depends on the units, so it is waived at a start that is known to be the optimum. On a
    boundary its Hessian means nothing, so there the variances are held.
    """
    held = MixedLMParams.from_components(np.ones(model.k_fe), 0 * start.cov_re, vcomp=0 * start.vcomp)
    options = {"gtol": np.inf} if estimate.converged else {}
    try:
        return model.fit(start, reml=estimate.reml, method="bfgs", free=held if estimate.singular else None, **options)
    except np.linalg.LinAlgError:
        return None


def _agrees(result: Any, spec: ModelSpec, estimate: Estimate) -> bool:
    """Tell whether a result has usable errors, and is the estimate's optimum, or better if that was not reached."""
    gain = result.llf - estimate.llf
    if not (gain > -TOLERANCE and np.isfinite(result.bse_fe).all()):
        return False
    ours = estimate.fixed @ _design(spec, _slopes(estimate), range(len(estimate.fixed)))
    gap = np.abs(result.predict() - ours).max() / estimate.noise.sigma[0]
    return bool(max(gain, gap) < TOLERANCE or not estimate.converged)
