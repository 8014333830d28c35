"""Models' error on held-out rows."""

import inspect
import warnings
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from mlsr import api, fitting, search
from mlsr.control import check_choice, check_count, check_flag
from mlsr.diagnostics.auto import for_spec
from mlsr.diagnostics.candidates import weights_of_rows, without_level
from mlsr.errors import DataError, FormulaError, MlsrError, MlsrWarning
from mlsr.fit import Fit
from mlsr.formula import Level, ModelSpec, as_frame, auto_candidates
from mlsr.formula.table import column, n_rows
from mlsr.inference import predict
from mlsr.model.families import FAMILIES
from mlsr.model.specify import specify
from mlsr.parallel import Runner

SINGLE = "single level"
KINDS = {"msr": "msr", "nlme": "nlme", "rism": "linear"}
# The options that read columns, and so decide which rows are complete.
READING = ("serial", "censored", "effects", "zero_inflated")


@dataclass(frozen=True)
class _Plan:
    """All that a fold needs. ``folds`` numbers each row's fold, and is -1 where a row is never held out."""

    formula: str
    frame: pd.DataFrame
    folds: np.ndarray
    weights: Any
    model: str
    options: dict[str, Any]
    n_jobs: int


@dataclass(frozen=True)
class _Outcome:
    """One model's predictions for a fold's rows; NaN where it has none."""

    predictions: np.ndarray
    equation: str = ""
    failure: str = ""


def cross_validate(
    formula: str,
    data: Any,
    *,
    by: str = "rows",
    folds: int | str | Iterable[Any] = 5,
    level: str | None = None,
    model: str = "msr",
    per_fold: bool = False,
    weights: Any = None,
    missing: str = "drop",
    family: str | None = None,
    context: Mapping[str, Any] | None = None,
    seed: int = 0,
    n_jobs: int | None = None,
    executor: Any = None,
    progress: bool | None = None,
    **options: Any,
) -> pd.DataFrame:
    """Measure held-out error, repeating the whole search in each fold, beside RISM and the single-level fit.

    Parameters
    ----------
    formula, data
        As in ``msr``. With ``| auto()`` the level is chosen again in each fold.
    by
        ``"rows"`` spreads each group's rows over the folds: the error for new rows of known groups. ``"groups"``
        holds out whole groups: the error for new groups, which get the curve of the level above them.
    folds
        How many, at most one for each row or group. Or your own, in place of ``by``: a column's name or one label
        for each row; a row whose label is -1 or missing is never held out.
    level
        With ``by="groups"`` and several levels, which level's groups to hold out; by default the innermost.
    model
        ``"msr"``, ``"nlme"`` for a formula that holds your own equation, or ``"rism"`` for a linear one.
    per_fold
        Return a row for each model and fold.
    weights, missing, family, context, seed, n_jobs, executor, progress, **options
        As in ``msr``, ``nlme`` or ``rism``. Errors are weighted by the weights. A censored row's error is how far
        the prediction lies on the wrong side of its bound.

    Returns
    -------
    pandas.DataFrame
        A row for the model, for ``rism`` and for ``single level``. ``nrmse`` is ``rmse`` over the response's
        standard deviation. ``deviance`` is the mean binomial or gamma deviance, or for counts the Poisson one. All
        models are scored on the same ``n_rows``; ``n_undefined`` counts the held-out rows that a model could not
        predict. ``equation`` is the one found most often.
    """
    check_choice("by", by, ("rows", "groups"))
    check_choice("model", model, list(KINDS))
    check_flag("per_fold", per_fold)
    if model != "msr":
        taken = inspect.signature(cross_validate).parameters
        own = [name for name in inspect.signature(getattr(api, model)).parameters if name not in taken]
        for name in options:
            check_choice(f"An option of {model}()", name, own)
    rng = np.random.default_rng(check_count("seed", seed, least=0))
    frame = as_frame(data)
    if isinstance(folds, str):
        folds, frame = column(frame, folds), frame.drop(columns=folds)
    is_auto = auto_candidates(formula, frame, weights) is not None
    shared: dict[str, Any] = {"missing": missing, "family": family or "gaussian", "context": context}
    chosen = {"family": family} if model == "msr" else {}
    reading = {name: options[name] for name in READING if options.get(name)}
    spec = (without_level if is_auto else specify)(
        formula, frame, kind=KINDS[model], weights=weights, **shared, **reading
    )
    if isinstance(folds, Iterable):
        numbers, labels = _own_folds(folds, spec, len(frame))
    else:
        numbers = _deal(spec, check_count("folds", folds, least=2), by, level, rng)
        labels = list(range(numbers.max() + 1))

    with Runner(n_jobs, executor, progress) as runner:
        threads = max(1, runner.workers // len(labels)) if executor is None else 1
        kept, kept_weights = frame.iloc[spec.positions], weights_of_rows(weights, frame, spec.positions)
        plan = _Plan(
            formula, kept, numbers, kept_weights, model, {**options, **shared, **chosen, "seed": seed}, threads
        )
        outcomes = runner.map(_run_fold, plan, range(len(labels)), "folds")
    return _tabulate(spec, numbers, labels, outcomes, per_fold)


def _own_folds(folds: Any, spec: ModelSpec, n_given: int) -> tuple[np.ndarray, list[Any]]:
    values = pd.Series(list(folds), name="folds")
    if len(values) != n_given:
        raise DataError(f"folds= takes a number, a column's name, or a label for each of the {n_rows(n_given)}.")
    values = values.iloc[spec.positions]
    numbers, labels = pd.factorize(values.mask(values == -1), sort=True)
    if len(labels) == 0 or (numbers == 0).all():
        raise DataError("folds= must leave rows to fit and rows to hold out. Give at least two different labels.")
    return numbers, labels.tolist()


def _deal(spec: ModelSpec, n_folds: int, by: str, level: str | None, rng: np.random.Generator) -> np.ndarray:
    """Deal rows or groups to the folds in turn, so that the groups above them are spread evenly."""
    if by == "rows":
        if level is not None:
            raise MlsrError("level= says whose groups to hold out, so it needs by='groups'.")
        codes = [own.codes for own in spec.levels]
        order = rng.permutation(np.lexsort((spec.y, *spec.x, *codes)))
        units, parents = np.arange(len(spec.y)), codes[-1] if codes else np.zeros(len(spec.y))
    else:
        if not spec.levels:
            raise FormulaError("by='groups' needs the groups to be named: end the formula with '| group'.")
        by_name: dict[str | None, Level] = {own.name: own for own in spec.levels}
        by_name[None] = spec.levels[-1]
        check_choice("level", level, list(by_name))
        units, parents = by_name[level].codes, by_name[level].parents
        order = rng.permutation(len(parents))
    dealt = np.empty(len(order), np.int64)
    dealt[order[np.argsort(parents[order], kind="stable")]] = np.arange(len(order)) % n_folds
    return dealt[units]


def _run_fold(plan: _Plan, fold: int) -> dict[str, _Outcome]:
    rows, held_out = np.flatnonzero(plan.folds != fold), plan.frame.iloc[plan.folds == fold]
    weights = weights_of_rows(plan.weights, plan.frame, rows)
    try:
        fit = getattr(api, plan.model)(
            plan.formula, plan.frame.iloc[rows], weights=weights, n_jobs=plan.n_jobs, progress=False, **plan.options
        )
    except DataError as error:
        raise DataError(f"The rows left to fit in one fold are not enough. Use more folds. {error}") from error
    outcomes = {plan.model: _predict(fit, held_out)}
    for name, rival in ("rism", lambda: fit.rism), (SINGLE, lambda: _single_level(fit, plan.n_jobs)):
        try:
            outcomes[name] = _predict(rival(), held_out)
        except MlsrError as error:
            outcomes[name] = _Outcome(np.full(len(held_out), np.nan), failure=str(error))
    return outcomes


def _single_level(fit: Fit, n_jobs: int) -> Fit:
    """Repeat a fit on the same rows and predictors, without its groups."""
    if not (given := fit.user_spec).levels:
        return fit
    # Times put rows in order only within their groups.
    encoder = replace(given.encoder, levels=())
    spec = replace(given, levels=(), random=(), times=None, encoder=encoder)
    settings = for_spec(fit.settings, spec)
    if fit.kind != "msr":
        estimate = fitting.refit(spec, fit.estimate, settings.seed)
        return Fit.from_estimate(spec, estimate, fit.kind, settings, fit.reserved)
    with Runner(n_jobs, progress=False) as runner:
        return Fit.from_ranking(spec, search.search(spec, settings, runner), settings, reserved=fit.reserved)


def _predict(fit: Fit, frame: pd.DataFrame) -> _Outcome:
    seen = np.ones(len(frame), bool)
    for factor in fit.model.encoder.factors:
        seen &= factor.find(frame)[0] >= 0
    values = np.full(len(frame), np.nan)
    if seen.any():
        points = predict.new_points(fit.model, frame.iloc[seen], "any")
        values[seen] = np.where(points.estimable, predict.values(fit.model, points.x, points.codes, "response"), np.nan)
    return _Outcome(np.where(np.isfinite(values), values, np.nan), fit.equation)


def _tabulate(
    spec: ModelSpec, folds: np.ndarray, labels: list[Any], outcomes: list[dict[str, _Outcome]], per_fold: bool
) -> pd.DataFrame:
    predictions = {name: np.full(len(folds), np.nan) for name in outcomes[0]}
    scored = folds >= 0
    for name, values in predictions.items():
        if failures := [found[name].failure for found in outcomes if found[name].failure]:
            warnings.warn(f"The {name} fit failed in a fold, so it has no score. {failures[0]}", MlsrWarning, 3)
            continue
        for fold, found in enumerate(outcomes):
            values[folds == fold] = found[name].predictions
        scored &= ~np.isnan(values)
    if lost := np.count_nonzero((folds >= 0) & ~scored):
        cause = "an equation is undefined there, or a category or a cell was not among the fitted rows"
        warnings.warn(f"No model is scored on {n_rows(lost)}: {cause}.", MlsrWarning, 3)

    def row(name: str, chosen: list[int]) -> dict[str, Any]:
        held_out = np.isin(folds, chosen)
        return {
            **_errors(spec, predictions[name], held_out & scored),
            "n_rows": np.count_nonzero(held_out & scored),
            "n_undefined": np.count_nonzero(held_out & np.isnan(predictions[name])),
            "equation": Counter(outcomes[fold][name].equation for fold in chosen).most_common(1)[0][0],
        }

    every = list(range(len(labels)))
    if per_fold:
        index = pd.MultiIndex.from_product([list(predictions), labels], names=["model", "fold"])
        return pd.DataFrame([row(name, [fold]) for name in predictions for fold in every], index)
    return pd.DataFrame([row(name, every) for name in predictions], pd.Index(list(predictions), name="model"))


def _errors(spec: ModelSpec, predictions: np.ndarray, rows: np.ndarray) -> dict[str, float]:
    y, mean, family = spec.y[rows], predictions[rows], FAMILIES[spec.family]
    if spec.censoring is not None:
        y = np.where(spec.censoring[rows] * (mean - y) > 0, mean, y)

    def average(values: np.ndarray) -> float:
        return float(np.average(values, weights=spec.weights[rows])) if rows.any() else np.nan

    rmse = average((y - mean) ** 2) ** 0.5
    spread = np.sqrt(np.average((spec.y - np.average(spec.y, weights=spec.weights)) ** 2, weights=spec.weights))
    errors = {"rmse": rmse, "nrmse": rmse / spread * np.sqrt(1 - 1 / len(spec.y)), "mae": average(np.abs(y - mean))}
    if not family.scaled:
        errors["deviance"] = average(family.unit_deviance(y, mean))
    return errors
