"""Comparing models by their likelihood on the same rows."""

from collections import Counter

import numpy as np
import pandas as pd

from mlsr.errors import MlsrError
from mlsr.fit import Fit
from mlsr.formula import ModelSpec
from mlsr.inference.model import Model
from mlsr.model.families import FAMILIES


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
    models = [*fits, *named.values()]
    if not models or not all(isinstance(fit, Fit) for fit in models):
        raise MlsrError("compare() takes one or more results of msr(), nlme() or rism(), as in compare(fit, fit.rism).")
    kinds = Counter([*(fit.kind for fit in fits), *named])
    labels = [fit.kind if kinds[fit.kind] == 1 else f"{fit.kind} {number}" for number, fit in enumerate(fits, 1)]
    labels += named
    for label, fit in zip(labels[1:], models[1:], strict=True):
        if difference := _difference(models[0].spec, fit.spec) or _restriction(models[0], fit):
            raise MlsrError(f"{labels[0]!r} and {label!r} cannot be compared: {difference}")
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
