"""A summary's sentences: what needs attention, and how to read the tables."""

from collections.abc import Iterator
from itertools import combinations

import numpy as np

from mlsr.formula.table import listing, n_rows
from mlsr.inference import checks, residuals
from mlsr.inference.forecast import NEGLIGIBLE
from mlsr.inference.model import Model
from mlsr.model.random import RandomTerm
from mlsr.report.fitted import Fitted
from mlsr.report.noise import noise_remarks
from mlsr.report.render import number

NOT_CONVERGED = (
    "The optimiser did not converge, so the estimates and their errors may be off. "
    "Try a simpler structure or fewer varying parameters, or give nlme() a start=."
)
# Odds of less than three to one are weak evidence.
NEAR_TIE = 1 / 3
PERFECT = 0.999


def leading(fit: Fitted) -> list[str]:
    """List what must be known before any table is read."""
    return [*fit.notes, *_estimates(fit), *_misfit(fit), *_standing(fit)]


def closing(fit: Fitted) -> list[str]:
    """List the sentences that explain the tables."""
    return [*noise_remarks(fit), *_reading(fit)]


def alarm(fit: Fitted) -> str:
    """Write what a user who never reads the summary must still know; empty if there is nothing."""
    return (
        checks.separation(fit.model, fit.spec, lambda: fit.uncertainty)
        or " ".join(fit.caveats)
        or ("" if fit.estimate.converged else NOT_CONVERGED)
    )


def _estimates(fit: Fitted) -> Iterator[str]:
    estimate, model = fit.estimate, fit.model
    if fit.findings.separation:
        yield fit.findings.separation
    if not estimate.converged:
        yield NOT_CONVERGED
    if model.n_levels and estimate.pooling == "partial" and model.parameters:
        if not any(covariance.any() for covariance in estimate.covariances):
            yield "The groups do not differ in any parameter, so this is the pooled fit: one curve for all."
        elif estimate.singular:
            yield f"The fit is singular: {'; '.join(_lost_rank(model, term) for term in estimate.singular)}."
    if model.encoder.aliased:
        yield (
            f"Cannot be estimated: {listing(model.encoder.aliased)}. In the fitted rows these terms are empty or "
            "follow from the others, so they are left out, and a row that needs them is predicted as NaN."
        )
    if not np.isfinite(fit.uncertainty.fixed_cov).all():
        yield "Some standard errors cannot be computed: the data do not identify every parameter."


def _lost_rank(model: Model, term: RandomTerm) -> str:
    """Say how a term's covariance is singular."""
    own = [*map(model.estimate.varying.index, term.parameters)]
    covariance = model.estimate.covariances[term.level][np.ix_(own, own)]
    names, sd = [*map(model.working_name, term.parameters)], np.sqrt(np.abs(np.diag(covariance)))
    between = f"between groups of {model.encoder.levels[term.level].name}"
    if flat := [name for name, value in zip(names, sd, strict=True) if not value or len(own) == 1]:
        return f"the variance of {' and '.join(flat)} {between} is zero"
    for j, k in combinations(range(len(own)), 2):
        if abs(correlation := covariance[j, k] / sd[j] / sd[k]) > PERFECT:
            return f"the correlation of {names[j]} and {names[k]} {between} is {correlation:.0f}"
    return f"{between}, one of {', '.join(names)} follows from the others"


def _misfit(fit: Fitted) -> Iterator[str]:
    found = fit.findings
    if found.serial:
        name, correlation = found.serial
        yield (
            f"Serial correlation: residuals that are neighbours in {name} are correlated, at {correlation:.2f} or "
            f"more, so the standard errors may be wrong. Model it with serial={name!r}, or mend a misfit of the curve."
        )
    if found.n_outliers:
        yield _outliers(fit)
    if found.zeros:
        yield (
            f"Excess zeros: {found.zeros[0]:,} rows are 0, where the model expects {found.zeros[1]:,.0f}. "
            "Model them with zero_inflated=True."
        )


def _outliers(fit: Fitted) -> str:
    family, which, worst = fit.model.noise.family, "", ""
    if fit.has_rows:
        spec = fit.spec
        rows = checks.outliers(fit.model, fit.uncertainty, spec, written=fit.kind != "msr")
        which, mean = f" ({listing(spec.index[rows].tolist())})", residuals.fitted_responses(fit.model, spec).mean
        if len(rows):
            subject = "The worst" if len(rows) > 1 else "It"
            worst = f" {subject} is {spec.y[rows[0]]:.6g}, where the fit has {number(mean[rows[0]])}."
    if family.scaled and not family.normal:
        remedy = "; the heavy tails keep such rows from moving the equation"
    else:
        remedy = f", or allow for such rows with family={family.wider!r}" if family.wider else ""
    return f"Gross outliers: {n_rows(fit.findings.n_outliers)}{which}.{worst} Check the data{remedy}."


def _standing(fit: Fitted) -> Iterator[str]:
    if fit.kind == "msr" and fit.chosen == 0:
        weights = fit.candidates["weight"]
        if len(close := np.flatnonzero(weights > NEAR_TIE * weights[0])[1:]):
            yield (
                f"The data hardly separate this fit, with {weights[0]:.0%} of the weight, from "
                f"candidate{'s' * (len(close) > 1)} {', '.join(map(str, close))}. select(i) fits another, and "
                "forecast() averages them."
            )
    if added := sum(map(len, fit.model.parents)) - sum(fit.facts.n_groups):
        yield f"Groups calibrated after fitting: {added}. Their rows count in no statistic below."


def _reading(fit: Fitted) -> Iterator[str]:
    if terms := fit.wording.terms:
        first = next(iter(terms.values()))[0]
        compared = "; ".join(f"{name}: {reference}" for name, reference in fit.wording.references.items())
        yield (
            "A name with square brackets has a coefficient for each category"
            + f", which is its difference from {compared}" * bool(compared)
            + f". In params and coef(), '{fit.wording.labels[first]}' is {fit.model.parameters[first]}."
        )
    if fit.estimate.pooling == "none" and fit.model.n_levels:
        yield "Fitting each group apart flatters RMSE and R2. cross_validate() compares with RISM fairly."
    if fit.model.n_levels:
        yield "The population curve is the equation at the fixed effects; RMSE and R2 use each group's own curve."
    if logged := [fit.model.parameters[k] for k in fit.estimate.lognormal]:
        yield (
            f"Log-normal: {', '.join(logged)}. The fixed effect is the groups' median, in its own units; "
            "the random effects are those of the logarithm."
        )
    if "effect" in fit.model.roles and fit.estimate.varying:
        yield "A group's parameters, here and in coef(), leave out the terms of effects=, which the equation adds."
    if fit.kind != "msr":
        yield "Standard errors, tests and intervals are conditional on the structure."
    else:
        mixed = fit.chosen == 0 and bool((fit.candidates["weight"].iloc[1:] >= NEGLIGIBLE).any())
        allow = " The limits of predict() and forecast() allow for the other finalists." * mixed
        yield f"The standard errors, tests and intervals above are conditional on the chosen structure.{allow}"
