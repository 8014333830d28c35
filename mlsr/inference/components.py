"""How the variance divides between the fixed effects, the groups and the residuals, and how sure that is."""

from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import ndtri

from mlsr.fitting import profile
from mlsr.fitting.estimate import Estimate, Uncertainty
from mlsr.formula import ModelSpec
from mlsr.inference import residuals, tables
from mlsr.inference.intervals import check_alpha
from mlsr.inference.model import Model, chunks, own_codes
from mlsr.model.random import varying_in

# The variance of the logistic distribution, which is that of the latent variable behind a success.
LOGISTIC_VARIANCE = np.pi**2 / 3


@np.errstate(all="ignore")
def variance_explained(model: Model, spec: ModelSpec) -> dict[str, float]:
    """Return Nakagawa and Schielzeth's two R2 and the adjusted ICC, on the link scale.

    The groups' share is averaged over the rows, as Johnson has it for random slopes. A curve is linearised in its
    parameters at the fixed effects. An offset explains nothing.
    """
    population = model.link(spec.x, model.population(len(spec.y)))
    defined = np.isfinite(population)
    fixed = np.var((population - spec.x[spec.with_role("offset")].sum(axis=0))[defined], ddof=1)
    between, within = np.mean(_between(model, spec, population)[defined]), _within(model, spec)
    total = fixed + between + within
    return {
        "marginal_r2": float(fixed / total),
        "conditional_r2": float((fixed + between) / total),
        "adjusted_icc": float(between / (between + within)) if between else 0.0,
    }


def _between(model: Model, spec: ModelSpec, population: np.ndarray) -> np.ndarray:
    """Return the variance that the groups add to each row."""
    estimate = model.estimate
    if not estimate.varying:
        return np.zeros(len(population))
    if estimate.pooling == "none":  # separate estimates scatter too widely to linearise
        return (model.link(spec.x, own_codes(spec)) - population) ** 2
    covariance, parts = sum(estimate.covariances), []
    for rows in chunks(len(population), len(model.parameters)):
        slopes = model.gradient(spec.x[:, rows], model.population(len(population[rows])))[1][estimate.varying]
        parts.append(np.einsum("qn,qn->n", covariance @ slopes, slopes))
    return np.concatenate(parts)


def _within(model: Model, spec: ModelSpec) -> float:
    """Return the residual variance on the link scale."""
    family, rows = model.noise.family, residuals.fitted_responses(model, spec)
    if family.trials:
        return LOGISTIC_VARIANCE
    if family.scaled:
        # Heavy tails can make the distribution's variance infinite, which that of the rows never is.
        most = family.variance(rows.centre, rows.scale, rows.shape, rows.weights).mean()
        return float(np.clip(np.mean((spec.y - rows.mean) ** 2), rows.variance.mean(), most))
    # The log-normal approximation, for a row of average mean.
    typical = model.noise.at(np.log([np.average(rows.centre, weights=spec.weights)]), np.full(1, -1), np.ones(1))
    return float(np.log1p(typical.variance / typical.mean**2)[0])


@np.errstate(all="ignore")
def shrinkage(model: Model, n_groups: tuple[int, ...]) -> pd.DataFrame:
    """Tabulate each random effect's ``sd``, ``cv_percent`` if it is log-normal, and ``shrinkage``.

    The index has the level, and the parameter as ``varcorr()`` names it. Only the first ``n_groups`` of each level
    count, which are the fitted ones.
    """
    estimate, labels, rows = model.estimate, [], []
    for place, level in enumerate(model.encoder.levels):
        for k in varying_in(estimate.terms, place):
            slot = estimate.varying.index(k)
            variance = np.maximum(estimate.covariances[place][slot, slot], 0)
            spread = np.std(estimate.effects[place][: n_groups[place], slot], ddof=1)
            shrunk = max(1 - spread / np.sqrt(variance), 0.0) if variance else 1.0
            cv = 100 * np.sqrt(np.expm1(variance)) if k in estimate.lognormal else np.nan
            labels.append((level.name, model.working_name(k)))
            rows.append((np.sqrt(variance), cv, shrunk if estimate.pooling == "partial" else 0.0))
    index = pd.MultiIndex.from_tuples(labels, names=["level", "parameter"])
    return pd.DataFrame(rows, index, ["sd", "cv_percent", "shrinkage"], dtype=float)


def with_limits(
    model: Model, uncertainty: Uncertainty, fitted: tuple[ModelSpec, Estimate] | None, alpha: float
) -> pd.DataFrame:
    """Tabulate the variance components with limits for ``sdcor``.

    They are profiled if the rows and their estimate are ``fitted``, and the variances have a likelihood.
    """
    check_alpha(alpha)
    if model.n_levels and model.estimate.pooling == "none":
        fitted = None
    found = profile.limits(*fitted, alpha) if fitted else _wald_limits(model, uncertainty, alpha)
    table, keys = tables.variance_components(model), list[tuple[int, ...]]()
    for level, own in sorted(model.estimate.terms):
        keys += [*((level, k) for k in own), *((level, j, k) for j, k in combinations(own, 2))]
    limits = np.reshape([found[key] for key in keys + [()] * model.noise.family.scaled], (-1, 2))
    table = table.assign(lower=limits[:, 0], upper=limits[:, 1])
    table.attrs["method"] = "profile" if fitted else "wald"
    return table


@np.errstate(all="ignore")
def _wald_limits(model: Model, uncertainty: Uncertainty, alpha: float) -> dict[tuple[int, ...], Any]:
    """Do as ``profile.limits``, on the log scale for a standard deviation and Fisher's for a correlation."""
    score, varying, found = ndtri(alpha / 2) * np.array([1, -1]), model.estimate.varying, dict[tuple[int, ...], Any]()
    for level, own in model.estimate.terms:
        covariance, slopes = uncertainty.covariances[level], uncertainty.covariance_slopes[level]
        sd = np.sqrt(np.diag(covariance))
        relative = np.einsum("nkk->nk", slopes) / sd**2 / 2
        for k, slot in zip(own, map(varying.index, own), strict=True):
            se = np.linalg.norm(relative[:, slot])
            found[level, k] = sd[slot] * np.exp(score * se) if se > 0 else (0.0, np.nan)
        for pair in combinations(own, 2):
            j, k = map(varying.index, pair)
            r = covariance[j, k] / sd[j] / sd[k]
            se = np.linalg.norm(slopes[:, j, k] / sd[j] / sd[k] - r * (relative[:, j] + relative[:, k])) / (1 - r**2)
            if model.estimate.pooling == "none":  # a plain correlation between the groups' estimates
                se = 1 / np.sqrt(np.maximum(len(model.estimate.effects[level]) - 3, 0))
            found[level, *pair] = np.tanh(np.arctanh(r) + score * se) if r**2 < 1 - 1e-6 else (-1.0, 1.0)
    found[()] = uncertainty.noise.pooled_sigma * np.exp(score * np.linalg.norm(uncertainty.residual_slopes) / 2)
    return found
