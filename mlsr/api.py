"""The fitting calls. Each is a short chain of the stages: formula, search or fit, result."""

import math
import warnings
from collections.abc import Iterable, Mapping
from numbers import Real
from typing import Any

import numpy as np

from mlsr import fitting, search
from mlsr.control import VARIANCES, Settings, check_choice, check_flag, check_names, suggest
from mlsr.errors import DataError, FormulaError, MlsrError, MlsrWarning
from mlsr.fit import Fit
from mlsr.fit_list import FitList
from mlsr.formula import ModelSpec, as_frame, auto_candidates, build_spec
from mlsr.formula.subsets import split
from mlsr.inference import facts
from mlsr.inference.caveats import caveats
from mlsr.parallel import Runner
from mlsr.report import remarks
from mlsr.search.ranking import Ranking

_SHARED = ("structures", "weights", "missing", "family", "context", "n_jobs", "executor", "progress")


def msr(
    formula: str,
    data: Any,
    *,
    structures: Iterable[str] = (),
    weights: Any = None,
    missing: str = "drop",
    family: str = "gaussian",
    context: Mapping[str, Any] | None = None,
    n_jobs: int | None = None,
    executor: Any = None,
    progress: bool | None = None,
    **settings: Any,
) -> Fit:
    """Find one equation for all groups, with parameters for each.

    Parameters
    ----------
    formula
        Such as ``"y ~ sex + sr(x1 + x2) | school"``. The level can be ``a:b``, ``a/b``, ``auto()`` or absent.
    data
        A pandas or polars DataFrame, or a dict of columns.
    structures
        Equations of your own to rank with the rest, such as ``["A*x/(K + x)"]``.
    weights
        A column's name or an array: precisions, or a binomial's trials.
    missing
        ``"drop"`` leaves out incomplete rows, and ``"raise"`` refuses them.
    family
        ``"gaussian"``, ``"poisson"``, ``"negative_binomial"`` or ``"binomial"``.
    context
        Functions and numbers that the formula may use, by name.
    n_jobs, executor
        The number of threads, all cores by default; or an ``Executor`` or a Dask ``Client`` to use instead.
    progress
        Whether to show a bar; by default only on long fits in a terminal or a notebook.

    Other Parameters
    ----------------
    method : {"mixed", "paper"}
        Partial pooling, or the published algorithm with least squares in each group (Gaussian only).
    aggregate : {"harmonic", "arithmetic"}
        How ``method="paper"`` averages the groups' errors.
    variance : {None, "common", "group", "power"}
        The residual variance; by default the search chooses.
    operators : list of str
        From ``+ - * / ** exp log sqrt sin cos``; ``^`` means ``**``.
    head : int, default 3
        The head length of the expressions that are searched exhaustively.
    max_parameters, max_size : int, default 6 and 40
        The most parameters and nodes in an equation.
    effort : float, default 1
        Scales the work of the search. The same effort gives the same result.
    time_limit : float
        Seconds after which the best equation so far is returned.
    textbook : bool, default True
        Whether textbook curves seed the search.
    prune : bool, default True
        Whether hopeless candidates are abandoned early.
    require, increasing, decreasing : str or list of str
        Predictors that must appear, or in which the curve must be monotone over the data's range.
    positive : bool, default False
        Whether the curve must be positive over the data's range.
    seed : int, default 0
        The same seed gives the same result on any number of threads.

    Returns
    -------
    Fit

    Examples
    --------
    >>> sleep = mlsr.datasets.load("sleepstudy")
    >>> print(mlsr.msr("Reaction ~ sr(Days) | Subject", sleep).summary())
    """
    chosen = Settings.from_keywords(settings, _SHARED)
    if chosen.method == "paper" and family != "gaussian":
        raise MlsrError('method="paper" is least squares, so it is Gaussian only. Use the default method="mixed".')
    _check_variance(chosen.variance, family)
    frame = _table(formula, data)
    options = {"weights": weights, "missing": missing, "family": family, "structures": structures, "context": context}
    with Runner(n_jobs, executor, progress) as runner:
        if auto_candidates(formula, frame, weights) is None:
            spec = build_spec(formula, frame, **options)
            _check_groups(spec, "variance='group'", chosen.variance == "group")
            ranking = search.search(spec, chosen, runner)
        else:
            from mlsr.diagnostics.auto import choose_level

            spec, ranking = choose_level(formula, frame, chosen, runner, **options)
        return _checked(Fit.from_ranking(spec, ranking, chosen, runner, reserved=frame.columns))


def sr_list(
    formula: str,
    data: Any,
    *,
    structures: Iterable[str] = (),
    weights: Any = None,
    missing: str = "drop",
    context: Mapping[str, Any] | None = None,
    n_jobs: int | None = None,
    executor: Any = None,
    progress: bool | None = None,
    **settings: Any,
) -> FitList:
    """Find a separate equation for each group (MSR-U), by the published algorithm.

    The arguments are those of ``msr``.

    Returns
    -------
    FitList
        A mapping from each group's label to its ``Fit``, with ``predict()`` and ``summary()``.
    """
    if settings.pop("family", "gaussian") != "gaussian":
        raise MlsrError("sr_list() is least squares, so it is Gaussian only. Use msr() for other families.")
    chosen, frame = Settings.from_keywords({"method": "paper", **settings}, _SHARED), _table(formula, data)
    spec = build_spec(formula, frame, weights=weights, missing=missing, structures=structures, context=context)
    if not spec.levels:
        raise FormulaError("sr_list() needs groups, as in 'y ~ sr(x) | g'. For one equation use msr().")
    parts = split(spec)
    with Runner(n_jobs, executor, progress) as runner:
        rankings = runner.map(_search_alone, chosen, parts, "groups")
    fits, failures = {}, {}
    for label, part, ranking in zip(spec.encoder.levels[-1].values, parts, rankings, strict=True):
        if isinstance(ranking, MlsrError):
            failures[label] = str(ranking)
        else:
            fits[label] = Fit.from_ranking(part, ranking, chosen, reserved=frame.columns)
    if not fits:
        raise MlsrError(f"No group could be fitted. {rankings[0]}")
    if failures:
        warnings.warn(f"{len(failures)} of {len(parts)} groups could not be fitted; see .failures.", MlsrWarning, 2)
    return FitList(spec, fits, failures)


def nlme(
    formula: str,
    data: Any,
    *,
    varying: str | Iterable[str] | None = None,
    start: Mapping[str, float] | None = None,
    variance: str = "common",
    correlated: bool = True,
    weights: Any = None,
    missing: str = "drop",
    family: str = "gaussian",
    context: Mapping[str, Any] | None = None,
    seed: int = 0,
    n_jobs: int | None = None,
    executor: Any = None,
    progress: bool | None = None,
) -> Fit:
    """Fit an equation of your own, with partially pooled parameters, by maximum likelihood.

    Parameters
    ----------
    formula
        Such as ``"y ~ A / (1 + exp((m - x) / s)) | g"``. Names that are not columns are parameters.
    data
        A pandas or polars DataFrame, or a dict of columns.
    varying
        The parameters that differ between groups; all by default.
    start
        Starting values for any of the parameters. None are needed.
    variance
        The residual variance: ``"common"``, ``"group"``, or ``"power"`` of the fitted mean.
    correlated
        Whether to estimate the correlations of the random effects.
    weights, missing, family, context, seed, n_jobs, executor, progress
        As in ``msr``.

    Returns
    -------
    Fit
    """
    check_choice("variance", variance, VARIANCES)
    _check_variance(variance, family)
    check_flag("correlated", correlated)
    settings, frame = Settings(seed=seed, variance=variance), _table(formula, data)
    spec = build_spec(formula, frame, kind="nlme", weights=weights, missing=missing, family=family, context=context)
    tree, names = spec.structures[0]
    mask = None if varying is None else _varying(varying, names)
    _check_groups(spec, "variance='group'", variance == "group")
    _check_groups(spec, "varying=", any(mask or ()))
    with Runner(n_jobs, executor, progress) as runner:
        estimate = fitting.fit_structure(
            spec,
            tree,
            varying=mask,
            variance=variance,
            correlated=correlated,
            start=None if start is None else _start(start, names),
            seed=settings.seed,
            runner=runner,
        )
    return _checked(Fit.from_estimate(spec, estimate, "nlme", settings, frame.columns))


def rism(
    formula: str,
    data: Any,
    *,
    slopes: bool = True,
    weights: Any = None,
    missing: str = "drop",
    family: str = "gaussian",
    context: Mapping[str, Any] | None = None,
    seed: int = 0,
    n_jobs: int | None = None,
    executor: Any = None,
    progress: bool | None = None,
) -> Fit:
    """Fit the linear model with random intercepts and slopes, by maximum likelihood.

    Parameters
    ----------
    formula
        Such as ``"y ~ x | g"``. A numeric predictor's slope varies if the predictor varies within groups.
    data
        A pandas or polars DataFrame, or a dict of columns.
    slopes
        False for random intercepts only.
    weights, missing, family, context, seed
        As in ``msr``.
    n_jobs, executor, progress
        Checked as in ``msr``, so that the calls are interchangeable. This fit runs on one thread.

    Returns
    -------
    Fit
        Its ``statsmodels`` attribute is the same model as a ``MixedLMResults``, where MixedLM can express it.
    """
    Runner(n_jobs, executor, progress)
    settings, frame = Settings(seed=seed), _table(formula, data)
    spec = build_spec(formula, frame, kind="linear", weights=weights, missing=missing, family=family, context=context)
    estimate = fitting.fit_linear(spec, slopes=check_flag("slopes", slopes))
    return _checked(Fit.from_estimate(spec, estimate, "rism", settings, frame.columns))


def _table(formula: Any, data: Any) -> Any:
    if not isinstance(formula, str):
        raise FormulaError(f"The formula comes first, as text such as 'y ~ sr(x) | g'; got a {type(formula).__name__}.")
    return as_frame(data)


def _check_variance(variance: str | None, family: str) -> None:
    if family != "gaussian" and variance not in (None, "common"):
        raise MlsrError(
            f"variance={variance!r} is for Gaussian responses; other families have their own. Leave it out."
        )


def _check_groups(spec: ModelSpec, option: str, given: bool) -> None:
    if given and not spec.levels:
        raise FormulaError(f"{option} needs groups. End the formula with '| group', or leave it out.")


def _check_parameters(option: str, given: Iterable[str], names: tuple[str, ...]) -> None:
    for name in given:
        if name not in names:
            raise MlsrError(
                f"{option}= names {name!r}, which is not a parameter of the equation. {suggest(name, names)}"
            )


def _varying(varying: Any, names: tuple[str, ...]) -> list[bool]:
    given = check_names("varying", varying)
    _check_parameters("varying", given, names)
    return [name in given for name in names]


def _start(start: Any, names: tuple[str, ...]) -> np.ndarray:
    if not hasattr(start, "items"):
        raise MlsrError(f"start= takes a dict of values by parameter, such as {{{names[0]!r}: 1.0}}; got {start!r}.")
    given = dict(start.items())
    _check_parameters("start", given, names)
    for name, value in given.items():
        if not isinstance(value, Real) or not math.isfinite(value):
            raise MlsrError(f"The starting value of {name!r} must be a finite number; got {value!r}.")
    return np.array([given.get(name, np.nan) for name in names], dtype=float)


def _search_alone(settings: Settings, spec: ModelSpec) -> Ranking | MlsrError:
    if np.ptp(spec.y) == 0:
        return DataError(f"{spec.response} has only one value in this group.")
    try:
        return search.search(spec, settings, Runner(1, progress=False))
    except MlsrError as error:
        return error


def _checked(fit: Fit) -> Fit:
    """Warn of what a user who never reads the summary must still know."""
    if fit.family != "gaussian" and (message := facts.separation(fit.model, fit.spec)):
        warnings.warn(message, MlsrWarning, 3)
    elif found := caveats(fit.model, fit.spec, fit.kind):
        warnings.warn(" ".join(found), MlsrWarning, 3)
    elif not fit.ranking.candidates[0].estimate.converged:
        warnings.warn(remarks.NOT_CONVERGED, MlsrWarning, 3)
    return fit
