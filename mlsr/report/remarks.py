"""The sentences that close a summary: what needs attention, and then how to read the tables."""

from collections.abc import Iterator
from itertools import combinations

import numpy as np

from mlsr.formula.table import listing, n_rows
from mlsr.inference import checks
from mlsr.inference.model import Model
from mlsr.model.random import RandomTerm
from mlsr.report.fitted import Fitted
from mlsr.report.noise import noise_remarks
from mlsr.structures.textbook import name_of

NOT_CONVERGED = (
    "The optimiser did not converge, so the estimates and their errors may be off. "
    "Try a simpler structure or fewer varying parameters, or give nlme() a start=."
)
# On the scale of a deviance, a gap below this is weak evidence.
NEAR_TIE = 2.0
PERFECT = 0.999


def remarks(fit: Fitted) -> list[str]:
    """List the sentences."""
    troubles = [*_estimates(fit), *_misfit(fit), *_standing(fit), *fit.notes]
    return [*troubles, *noise_remarks(fit), *_comparator(fit), *_reading(fit)]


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
    found, family = fit.findings, fit.model.noise.family
    if found.serial:
        name, correlation = found.serial
        yield (
            f"Serial correlation: residuals that are neighbours in {name} are correlated, at {correlation:.2f} or "
            f"more, so the standard errors may be wrong. Model it with serial={name!r}, or mend a misfit of the curve."
        )
    if found.n_outliers:
        which = f" ({listing(fit.spec.index[checks.outliers(fit.model, fit.spec)].tolist())})" if fit.has_rows else ""
        remedy = f", or allow for such rows with family={family.wider!r}" if family.wider else ""
        yield f"Gross outliers: {n_rows(found.n_outliers)}{which}. Check the data{remedy}."
    if found.zeros:
        yield (
            f"Excess zeros: {found.zeros[0]:,} rows are 0, where the model expects {found.zeros[1]:,.0f}. "
            "Model them with zero_inflated=True."
        )


def _standing(fit: Fitted) -> Iterator[str]:
    if fit.kind == "msr" and fit.settings.method == "mixed" and fit.chosen == 0:
        close = np.flatnonzero(fit.candidates["delta"] < NEAR_TIE)[1:]
        if len(close):
            yield (
                f"The data hardly separate this equation from candidate{'s' * (len(close) > 1)} "
                f"{', '.join(map(str, close))}. select(i) fits another, and bootstrap() shows how often each wins."
            )
    if added := sum(map(len, fit.model.parents)) - sum(fit.facts.n_groups):
        yield f"Groups calibrated after fitting: {added}. Their rows count in no statistic above."


def _comparator(fit: Fitted) -> Iterator[str]:
    rival = fit if fit.kind == "rism" else fit.diagnostics.get("rism", "")
    if isinstance(rival, str) or not fit.model.n_levels:
        return
    if not (noise := fit.model.noise).family.normal:
        yield f"statsmodels' MixedLM is Gaussian; the linear model here is mlsr's own {noise.name} mixed model."
    elif fit.facts.weighted:
        yield "statsmodels' MixedLM takes no weights; RISM here is mlsr's own weighted linear mixed model."
    if rival is not fit and (rival.estimate.singular or not rival.estimate.converged):
        yield f"The linear comparator {'is singular' if rival.estimate.converged else 'did not converge'}."
    if rival is not fit:
        yield from (f"In the linear comparator, {note}" for note in rival.notes if note not in fit.notes)
    if fit.estimate.pooling == "none":
        yield "Fitting each group apart flatters RMSE and R2. cross_validate() compares with RISM fairly."


def _reading(fit: Fitted) -> Iterator[str]:
    if fit.kind == "msr" and (name := name_of(fit.estimate.tree)):
        yield f"The equation is a textbook curve: {name}."
    if fit.model.n_levels:
        yield "The population curve is the equation at the fixed effects; RMSE and R2 use each group's own curve."
    if logged := [fit.model.parameters[k] for k in fit.estimate.lognormal]:
        yield (
            f"Log-normal: {', '.join(logged)}. The fixed effect is the groups' median, in its own units; "
            "the random effects are those of the logarithm."
        )
    if "effect" in fit.model.roles and fit.estimate.varying:
        yield "A group's parameters, here and in coef(), leave out the terms of effects=, which the equation adds."
    given = "the chosen structure, and do not allow for the search" if fit.kind == "msr" else "the structure"
    yield f"Standard errors, tests and intervals are conditional on {given}."
