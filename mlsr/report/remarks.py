"""The sentences that close a summary: what needs attention, and then how to read the tables."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

from mlsr.report.render import number
from mlsr.structures.textbook import name_of

if TYPE_CHECKING:
    from mlsr.fit import Fit

NOT_CONVERGED = (
    "The optimiser did not converge, so the estimates and their errors may be off. "
    "Try a simpler structure or fewer varying parameters, or give nlme() a start=."
)
# On the scale of a deviance, a gap below this is weak evidence.
NEAR_TIE = 2.0
OVERDISPERSED_P = 0.01


def remarks(fit: "Fit") -> list[str]:
    """List the sentences."""
    return [*_troubles(fit), *fit.notes, *_variance(fit), *_comparator(fit), *_reading(fit)]


def _troubles(fit: "Fit") -> Iterator[str]:
    estimate, model = fit.estimate, fit.model
    if fit.facts.separation:
        yield fit.facts.separation
    if not estimate.converged:
        yield NOT_CONVERGED
    if model.n_levels and estimate.pooling == "partial" and model.parameters:
        if not any(covariance.any() for covariance in estimate.covariances):
            yield "The groups do not differ in any parameter, so this is the pooled fit: one curve for all."
        elif estimate.singular:
            yield "The fit is singular: a variance of the random effects is zero, or a correlation is 1 or -1."
    if not np.isfinite(estimate.fixed_cov).all():
        yield "Some standard errors cannot be computed: the data do not identify every parameter."
    if fit.kind == "msr" and fit.settings.method == "mixed" and fit.chosen == 0:
        close = np.flatnonzero(fit.candidates["delta"] < NEAR_TIE)[1:]
        if len(close):
            yield (
                f"The data hardly separate this equation from candidate{'s' * (len(close) > 1)} "
                f"{', '.join(map(str, close))}. select(i) fits another, and bootstrap() shows how often each wins."
            )
    if model.n_levels and (added := len(model.parents[-1]) - len(fit.facts.group_sizes)):
        yield f"Groups calibrated after fitting: {added}. Their rows count in no statistic above."


def _variance(fit: "Fit") -> Iterator[str]:
    estimate, facts = fit.estimate, fit.facts
    if fit.family == "negative_binomial":
        yield f"The variance is mean + mean**2/size, with size {number(estimate.dispersion)}."
    elif fit.family != "gaussian" and (fit.family == "poisson" or facts.weighted) and facts.pearson_df >= 1:
        from scipy.special import chdtrc

        ratio, p = facts.pearson / facts.pearson_df, chdtrc(facts.pearson_df, facts.pearson)
        figures = f"Pearson's chi-square is {ratio:.2f} times its {facts.pearson_df:.0f} degrees of freedom"
        if p < OVERDISPERSED_P:
            remedy = " Try family='negative_binomial'." if fit.family == "poisson" else ""
            yield f"Overdispersion: {figures}, so the standard errors are too small.{remedy}"
        else:
            yield f"No clear overdispersion: {figures}."
    elif fit.family == "gaussian" and estimate.variance == "power":
        yield (
            f"The residual standard deviation is {number(fit.sigma)}*abs(mean)**{estimate.power:.3f}; "
            "the table gives its root mean square over the rows."
        )
    elif fit.family == "gaussian" and estimate.variance == "group" and np.ptp(estimate.sigma):
        yield (
            f"Each group has its own residual standard deviation, from {number(estimate.sigma.min())} to "
            f"{number(estimate.sigma.max())}; the table gives their root mean square."
        )


def _comparator(fit: "Fit") -> Iterator[str]:
    rival = fit if fit.kind == "rism" else fit.diagnostics.get("rism", "")
    if isinstance(rival, str) or not fit.model.n_levels:
        return
    if fit.family != "gaussian":
        yield f"statsmodels' MixedLM is Gaussian; the linear model here is mlsr's own {fit.family} mixed model."
    elif fit.facts.weighted:
        yield "statsmodels' MixedLM takes no weights; RISM here is mlsr's own weighted linear mixed model."
    if rival is not fit and (rival.singular or not rival.converged):
        yield f"The linear comparator {'is singular' if rival.converged else 'did not converge'}."
    if rival is not fit:
        yield from (f"In the linear comparator, {note}" for note in rival.notes if note not in fit.notes)
    if fit.estimate.pooling == "none":
        yield "Fitting each group apart flatters RMSE and R2. cross_validate() compares with RISM fairly."


def _reading(fit: "Fit") -> Iterator[str]:
    if fit.kind == "msr" and (name := name_of(fit.estimate.tree)):
        yield f"The equation is a textbook curve: {name}."
    if fit.model.n_levels:
        yield "The population curve is the equation at the fixed effects; RMSE and R2 use each group's own curve."
    given = "the chosen structure, and do not allow for the search" if fit.kind == "msr" else "the structure"
    yield f"Standard errors, tests and intervals are conditional on {given}."
