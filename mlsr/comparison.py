"""Comparing models by their likelihood on the same rows."""

import warnings
from collections import Counter
from itertools import pairwise

import numpy as np
import pandas as pd

from mlsr.errors import MlsrError, MlsrWarning
from mlsr.fit import Fit
from mlsr.formula import ModelSpec
from mlsr.inference import nesting
from mlsr.inference.model import Model
from mlsr.model.families import FAMILIES

# Differences in deviance: one that the optimiser's tolerance explains, and one that it cannot.
_ROUNDING, _SHORTFALL = 1e-4, 0.1


def compare(*fits: Fit, **named: Fit) -> pd.DataFrame:
    """Tabulate the fit statistics of models of the same rows and response.

    Parameters
    ----------
    *fits, **named
        Results of ``msr``, ``nlme`` or ``rism``. A keyword names its row.

    Returns
    -------
    pandas.DataFrame
        One row for each fit, in the order given. ``delta_aic`` and ``delta_bic`` are distances from the best. Neither
        charges for a search, so they flatter ``msr``; ``cross_validate`` does not. Fits by REML compare only with
        others of the same fixed effects.

    Examples
    --------
    >>> mlsr.compare(fit, fit.rism)
    """
    labels, models = _comparable("compare", 1, fits, named)
    rows = [
        {
            "equation": fit.equation,
            "level": _levels(fit.model),
            "family": fit.family,
            "nobs": fit.nobs,
            "df": fit.estimate.n_estimated,
            "llf": fit.llf,
            "aic": fit.aic,
            "bic": fit.bic,
            "rmse": fit.facts.rmse,
        }
        for fit in models
    ]
    table = pd.DataFrame(rows, pd.Index(labels, name="model"))
    return table.assign(delta_aic=table["aic"] - table["aic"].min(), delta_bic=table["bic"] - table["bic"].min())


def anova(*fits: Fit, **named: Fit) -> pd.DataFrame:
    """Test nested models of the same rows against each other, by their likelihood ratios.

    Parameters
    ----------
    *fits, **named
        Two or more results of ``msr``, ``nlme`` or ``rism``. A keyword names its row. Fits by REML must have the same
        fixed effects.

    Returns
    -------
    pandas.DataFrame
        One row for each fit, from the fewest parameters to the most. Each is tested against the one before, by
        ``statistic``, ``df`` and ``p_value``. Where the smaller model puts a parameter on its boundary, as a variance
        of zero is, the p-value is that of a mixture of chi-squares, and ``n_bounded`` counts those parameters.

    Examples
    --------
    >>> mlsr.anova(mlsr.rism("y ~ x + (1 | g)", table), mlsr.rism("y ~ x + (x | g)", table))
    """
    ordered = sorted(
        zip(*_comparable("anova", 2, fits, named), strict=True), key=lambda own: own[1].estimate.n_estimated
    )
    tests = [(np.nan,) * 4, *(_likelihood_ratio(*small, *large) for small, large in pairwise(ordered))]
    rows = [
        (fit.estimate.n_estimated, fit.llf, fit.aic, fit.bic, *test)
        for (_, fit), test in zip(ordered, tests, strict=True)
    ]
    names = ["n_parameters", "llf", "aic", "bic", "statistic", "df", "n_bounded", "p_value"]
    return pd.DataFrame(rows, pd.Index([label for label, _ in ordered], name="model"), names)


def _likelihood_ratio(first: str, small: Fit, second: str, large: Fit) -> tuple[float, int, int, float]:
    df, statistic = large.estimate.n_estimated - small.estimate.n_estimated, 2 * (large.llf - small.llf)
    orders = _line_up(small.spec, large.spec)
    if not np.allclose(small.spec.y[orders[0]], large.spec.y[orders[1]], rtol=1e-9, atol=1e-9 * np.ptp(small.spec.y)):
        raise MlsrError(f"{first!r} and {second!r} were fitted to different rows. Use one table.")
    try:
        if not df:
            raise nesting.NotNested("they have equally many parameters")
        bounded = nesting.count_bounded(
            *(nesting.Side(fit.model, fit.spec, own) for fit, own in zip((small, large), orders, strict=True))
        )
    except nesting.NotNested as cause:
        raise MlsrError(
            f"{first!r} is not nested in {second!r}: {cause}. Use compare() for their AIC and BIC."
        ) from None
    if statistic < -_SHORTFALL:
        warnings.warn(
            f"{second!r} holds {first!r} and yet is less likely, so its fit has missed the maximum. Fit it with start= "
            "at the smaller model's estimates.",
            MlsrWarning,
            4,
        )
    statistic = statistic if statistic > _ROUNDING else 0.0
    return statistic, df, bounded, nesting.p_value(statistic, df, bounded)


def _line_up(first: ModelSpec, second: ModelSpec) -> list[np.ndarray]:
    """Return an order for each one's rows in which the two agree."""
    if np.array_equal(first.y, second.y):
        return [np.arange(len(first.y))] * 2
    if first.index.is_unique and len(first.index.symmetric_difference(second.index)) == 0:
        places = second.index.get_indexer(first.index)
        if np.array_equal(first.y, second.y[places]):
            return [np.arange(len(places)), places]
    one, other = (
        {**dict(zip(spec.names, spec.x, strict=True)), **{level.name: level.codes for level in spec.levels}}
        for spec in (first, second)
    )
    shared = sorted(one.keys() & other.keys())
    return [np.lexsort([*(own[name] for name in shared), spec.y]) for own, spec in ((one, first), (other, second))]


def _comparable(call: str, least: int, fits: tuple[Fit, ...], named: dict[str, Fit]) -> tuple[list[str], list[Fit]]:
    """Label some fits, and refuse them unless their likelihoods can be compared."""
    models = [*fits, *named.values()]
    if len(models) < least or not all(isinstance(fit, Fit) for fit in models):
        count, other = ("one", "") if least == 1 else ("two", " For the terms of one fit, use fit.anova().")
        raise MlsrError(
            f"{call}() takes {count} or more results of msr(), nlme() or rism(), as in {call}(fit, fit.rism).{other}"
        )
    kinds = Counter([*(fit.kind for fit in fits), *named])
    labels = [fit.kind if kinds[fit.kind] == 1 else f"{fit.kind} {number}" for number, fit in enumerate(fits, 1)]
    labels += named
    for label, fit in zip(labels[1:], models[1:], strict=True):
        if difference := _difference(models[0].spec, fit.spec) or _restriction(models[0], fit):
            raise MlsrError(f"{labels[0]!r} and {label!r} cannot be compared: {difference}")
    return labels, models


def _difference(first: ModelSpec, second: ModelSpec) -> str:
    """Say why two likelihoods are not of the same observations, if they are not. The rows' order does not matter."""
    if len(first.y) != len(second.y):
        return (
            f"they were fitted to different rows ({len(first.y):,} and {len(second.y):,}). "
            "Drop the incomplete rows first, and fit both to what is left."
        )
    same_response = _same(first.y, second.y)
    if not same_response and first.response != second.response:
        return f"their responses differ ({first.response} and {second.response}). Fit both to the same response."
    # Other rows can hold the same responses by chance, when those are few whole numbers.
    if not same_response or not (first.index.equals(second.index) or _same_columns(first, second)):
        return f"they were fitted to different rows, or to different values of {first.response}. Use one table."
    if len({(FAMILIES[spec.family].discrete, FAMILIES[spec.family].counts) for spec in (first, second)}) > 1:
        return f"{first.family} and {second.family} likelihoods are on different scales. Use cross_validate()."
    if not _same(*(np.zeros(len(spec.y)) if spec.censoring is None else spec.censoring for spec in (first, second))):
        return "their rows are not censored alike. Fit both with the same censored=."
    return "" if _same(first.weights, second.weights) else "their weights differ. Fit both with the same weights."


def _restriction(first: Fit, second: Fit) -> str:
    """Say why REML keeps two likelihoods apart, if it does: it integrates over the fixed effects."""
    if first.estimate.reml != second.estimate.reml:
        return "only one was fitted by REML. Fit both with reml=False."
    if not first.estimate.reml:
        return ""
    one, other = (
        fit.model.gradient(fit.spec.x, fit.model.population(fit.nobs))[1][fit.model.free] for fit in (first, second)
    )
    # A linear model's fixed effects are its columns, in any order.
    columns = len(one) == len(other) and all(any(_same(own, theirs) for theirs in other) for own in one)
    forms = {(fit.equation, tuple(fit.model.free), fit.estimate.lognormal) for fit in (first, second)}
    if columns or (len(forms) == 1 and _same_columns(first.spec, second.spec)):
        return ""
    return "their REML likelihoods are of different fixed effects. Fit both with reml=False."


def _same(one: np.ndarray, other: np.ndarray) -> bool:
    return bool(np.allclose(np.sort(one), np.sort(other), rtol=1e-9, atol=1e-9 * np.ptp(one)))


def _same_columns(first: ModelSpec, second: ModelSpec) -> bool:
    theirs = dict(zip(second.names, second.x, strict=True))
    return all(_same(own, theirs[name]) for name, own in zip(first.names, first.x, strict=True) if name in theirs)


def _levels(model: Model) -> str:
    names = [level.name for level in model.encoder.levels]
    n_crossed = sum(model.crossed)
    return " + ".join([*names[:n_crossed], "/".join(names[n_crossed:])])
