"""The fitting calls. Each is a short chain of the stages: formula, search or fit, result."""

import math
import warnings
from collections.abc import Iterable, Mapping
from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np

from mlsr import fitting, search
from mlsr.control import VARIANCES, Settings, check_choice, check_flag, check_names, suggest
from mlsr.errors import DataError, FormulaError, MlsrError, MlsrWarning
from mlsr.fit import Fit
from mlsr.fit_list import FitList
from mlsr.fitting.equation import completed, with_effects
from mlsr.fitting.estimate import Estimate
from mlsr.formula import ModelSpec, as_frame, auto_candidates
from mlsr.formula.subsets import split
from mlsr.model.random import RandomTerm, terms_at
from mlsr.model.specify import check_variance, specify
from mlsr.parallel import Runner
from mlsr.report import remarks
from mlsr.search.ranking import Ranking
from mlsr.search.varying import as_setting

_SHARED: tuple[str, ...] = ("structures", "weights", "missing", "family", "context", "n_jobs", "executor", "progress")
_NOISE = ("serial", "censored", "zero_inflated")
_SHARED += _NOISE


def msr(
    formula: str,
    data: Any,
    *,
    structures: Iterable[str] = (),
    weights: Any = None,
    missing: str = "drop",
    family: str | None = None,
    varying: str | Iterable[str] | Mapping[str, Iterable[str]] | None = None,
    reml: bool = False,
    serial: str | bool | None = None,
    censored: str | None = None,
    zero_inflated: bool = False,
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
        Such as ``"y ~ sex + sr(x1 + x2) | school"``. The level can be ``a:b``, ``a/b``, ``a + b``, ``auto()`` or
        absent. Terms such as ``(1 | item)`` can stand beside ``sr()``.
    data
        A pandas or polars DataFrame, or a dict of columns.
    structures
        Equations of your own to rank with the rest, such as ``["A*x/(K + x)"]``.
    weights
        A column's name or an array: precisions, or a binomial's trials.
    missing
        ``"drop"`` leaves out incomplete rows, and ``"raise"`` refuses them.
    family
        ``"gaussian"``, ``"student"``, ``"gamma"``, ``"poisson"``, ``"negative_binomial"`` or ``"binomial"``.
        By default the search chooses between the first two.
    varying
        What differs between groups, which by default the search chooses: parameters by their letters, as printed, or
        predictors, each for its slope or the parameters of its curve. A dict gives a list for each level.
    reml
        Whether ``varcorr()`` and ``llf`` are by restricted maximum likelihood. Standard errors always are.
    serial
        A column in which the residuals of an innermost group are correlated, as ``rho**distance``. By default the
        search may find such correlation along a predictor; False forbids it.
    censored
        A column that is -1, 0 or 1 where the true response is below, at or above the recorded one.
    zero_inflated
        Whether counts have a constant share of extra zeros.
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
    variance : {None, "common", "group", "power", "proportional", "combined"}
        The residual variance; by default the search chooses.
    operators : list of str
        From ``+ - * / ** exp log sqrt sin cos min max``; ``^`` means ``**``.
    head : int, default 3
        The head length of the expressions that are searched exhaustively.
    max_parameters, max_size : int
        The most parameters in an equation, and nodes in its curve. By default the curve has at most 6 and 40, beside
        any number of plain covariates.
    effort : float, default 1
        Scales the work of the search. The same effort gives the same result.
    time_limit : float
        Seconds after which the best equation so far is returned.
    textbook : bool, default True
        Whether the named curves are tried, and preferred.
    prune : bool, default True
        Whether ``method="paper"`` abandons hopeless candidates early.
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
    frame = _table(formula, data)
    left_open: dict[str, Any] = {"choose_family": family is None, "choose_serial": serial is None}
    chosen = Settings.from_keywords(settings, _SHARED)
    chosen = replace(chosen, reml=reml, varying=as_setting(varying, frame.columns), **left_open)
    family = "gaussian" if family is None else family
    if chosen.method == "paper" and family != "gaussian":
        raise MlsrError('method="paper" is least squares, so it is Gaussian only. Use the default method="mixed".')
    options = {"weights": weights, "missing": missing, "family": family, "structures": structures, "context": context}
    options |= {"serial": serial, "censored": censored, "zero_inflated": zero_inflated}
    with Runner(n_jobs, executor, progress) as runner:
        if auto_candidates(formula, frame, weights, censored) is None:
            spec = specify(formula, frame, **options)
            check_variance(spec, chosen.variance)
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
    for name in _NOISE:
        if settings.pop(name, None):
            raise MlsrError(f"sr_list() is least squares in each group, so it has no {name}=. Use msr().")
    chosen, frame = Settings.from_keywords({"method": "paper", **settings}, _SHARED), _table(formula, data)
    spec = specify(formula, frame, weights=weights, missing=missing, structures=structures, context=context)
    if not spec.levels:
        raise FormulaError("sr_list() needs groups, as in 'y ~ sr(x) | g'. For one equation use msr().")
    if spec.random or any(level.crossed for level in spec.levels):
        raise FormulaError(
            "sr_list() fits each group apart, so it has no crossed levels or terms such as (1 | g). Write '| a:b' for "
            "an equation in each combination, or use msr()."
        )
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
    varying: str | Iterable[str] | Mapping[str, Iterable[str]] | None = None,
    effects: Mapping[str, str] | None = None,
    lognormal: str | Iterable[str] = (),
    start: Mapping[str, float] | None = None,
    variance: str = "common",
    correlated: bool = True,
    weights: Any = None,
    missing: str = "drop",
    family: str = "gaussian",
    reml: bool = False,
    serial: str | bool | None = None,
    censored: str | None = None,
    zero_inflated: bool = False,
    context: Mapping[str, Any] | None = None,
    seed: int = 0,
    n_jobs: int | None = None,
    executor: Any = None,
    progress: bool | None = None,
) -> Fit:
    """Fit an equation of your own, with partially pooled parameters.

    Parameters
    ----------
    formula
        Such as ``"y ~ A / (1 + exp((m - x) / s)) | g"``. Names that are not columns are parameters.
    data
        A pandas or polars DataFrame, or a dict of columns.
    varying
        The parameters that differ between groups, all by default; or a dict of those that do at each level.
    effects
        A linear model, factors included, for any of the parameters, such as ``{"A": "Diet + weight"}``.
    lognormal
        Positive parameters whose random effects, and ``effects``, act on their logarithms.
    start
        Starting values for any of the parameters. None are needed; given any, the optimum that they lead to is
        reported, with a warning if a better one exists.
    variance
        The residual variance: ``"common"``, or by ``"group"``; or a standard deviation that is ``"proportional"`` to
        the mean, a ``"power"`` of it, or ``"combined"`` of a constant and a proportional part.
    correlated
        Whether to estimate the correlations of the random effects.
    weights, missing, family, reml, serial, censored, zero_inflated, context, seed, n_jobs, executor, progress
        As in ``msr``.

    Returns
    -------
    Fit
    """
    check_choice("variance", variance, VARIANCES)
    settings, frame = Settings(seed=seed, variance=variance, reml=reml), _table(formula, data)
    options: dict[str, Any] = {
        "serial": serial,
        "censored": censored,
        "zero_inflated": zero_inflated,
        "effects": effects,
    }
    spec = specify(
        formula, frame, kind="nlme", weights=weights, missing=missing, family=family, context=context, **options
    )
    check_variance(spec, variance)
    tree, names = spec.structures[0]
    logged = _numbers("lognormal", lognormal, names)
    with Runner(n_jobs, executor, progress) as runner:
        estimate, better = fitting.fit_structure(
            spec,
            completed(with_effects(tree, spec.effects, logged), (), spec.with_role("offset")),
            _random_terms(spec, varying, names, check_flag("correlated", correlated)),
            lognormal=logged,
            variance=variance,
            reml=settings.reml,
            start=None if start is None else _start(start, names, logged),
            seed=settings.seed,
            runner=runner,
        )
    notes = () if better is None else (_better_optimum(estimate, better, names),)
    for note in notes:
        warnings.warn(note, MlsrWarning, 2)
    return _checked(Fit.from_estimate(spec, estimate, "nlme", settings, frame.columns, notes))


def rism(
    formula: str,
    data: Any,
    *,
    slopes: bool = True,
    variance: str = "common",
    weights: Any = None,
    missing: str = "drop",
    family: str = "gaussian",
    reml: bool = False,
    serial: str | bool | None = None,
    censored: str | None = None,
    zero_inflated: bool = False,
    context: Mapping[str, Any] | None = None,
    seed: int = 0,
    n_jobs: int | None = None,
    executor: Any = None,
    progress: bool | None = None,
) -> Fit:
    """Fit the linear model with random intercepts and slopes.

    Parameters
    ----------
    formula
        In lme4's terms, such as ``"y ~ x + (x | g) + (1 | item)"``. Or with a trailing bar, as in ``"y ~ x | g"``: the
        intercept then varies, and so does the slope of each number or factor that changes within groups.
    data
        A pandas or polars DataFrame, or a dict of columns.
    slopes
        False to give the levels after a trailing bar random intercepts only.
    variance
        As in ``nlme``.
    weights, missing, family, reml, serial, censored, zero_inflated, context, seed
        As in ``msr``.
    n_jobs, executor, progress
        Checked as in ``msr``, so that the calls are interchangeable. This fit runs on one thread.

    Returns
    -------
    Fit
        Its ``statsmodels`` attribute is the same model as a ``MixedLMResults``, where MixedLM can express it.
    """
    Runner(n_jobs, executor, progress)
    check_choice("variance", variance, VARIANCES)
    settings, frame = Settings(seed=seed, variance=variance, reml=reml), _table(formula, data)
    options: dict[str, Any] = {"serial": serial, "censored": censored, "zero_inflated": zero_inflated}
    spec = specify(
        formula, frame, kind="linear", weights=weights, missing=missing, family=family, context=context, **options
    )
    check_variance(spec, variance)
    estimate = fitting.fit_linear(spec, slopes=check_flag("slopes", slopes), variance=variance, reml=settings.reml)
    return _checked(Fit.from_estimate(spec, estimate, "rism", settings, frame.columns))


def _table(formula: Any, data: Any) -> Any:
    if not isinstance(formula, str):
        raise FormulaError(f"The formula comes first, as text such as 'y ~ sr(x) | g'; got a {type(formula).__name__}.")
    return as_frame(data)


def _numbers(option: str, given: Any, names: tuple[str, ...]) -> list[int]:
    """Look up the parameters that an option names, in the equation's order."""
    for name in (chosen := check_names(option, given)):
        if name not in names:
            raise MlsrError(
                f"{option}= names {name!r}, which is not a parameter of the equation. {suggest(name, names)}"
            )
    return [k for k, name in enumerate(names) if name in chosen]


def _random_terms(spec: ModelSpec, varying: Any, names: tuple[str, ...], correlated: bool) -> list[RandomTerm]:
    levels = [level.name for level in spec.levels]
    if not levels and varying is not None and (isinstance(varying, Mapping) or _numbers("varying", varying, names)):
        raise FormulaError("varying= needs groups. End the formula with '| group', or leave it out.")
    if not isinstance(varying, Mapping):
        varying = dict.fromkeys(levels, names if varying is None else check_names("varying", varying))
    for level in varying:
        if level not in levels:
            raise MlsrError(f"varying= names the level {level!r}, which is not after the bar. {suggest(level, levels)}")
    if absent := [level for level in levels if level not in varying]:
        raise MlsrError(f"varying= does not say what varies by {absent[0]!r}. List its parameters, or [] for none.")
    return [
        term
        for place, level in enumerate(levels)
        for term in terms_at(place, _numbers("varying", varying[level], names), correlated)
    ]


def _better_optimum(estimate: Estimate, better: Estimate, names: tuple[str, ...]) -> str:
    place = ", ".join(f"{name} = {value:.4g}" for name, value in zip(names, better.natural(better.fixed), strict=False))
    return (
        f"A better optimum exists than the one that start= led to: its log-likelihood is {better.llf:.2f} against "
        f"{estimate.llf:.2f}, at {place}. Leave out start= to get it."
    )


def _start(start: Any, names: tuple[str, ...], lognormal: list[int]) -> np.ndarray:
    if not hasattr(start, "items"):
        raise MlsrError(f"start= takes a dict of values by parameter, such as {{{names[0]!r}: 1.0}}; got {start!r}.")
    given = dict(start.items())
    _numbers("start", list(map(str, given)), names)
    for name, value in given.items():
        if not isinstance(value, Real) or not math.isfinite(value):
            raise MlsrError(f"The starting value of {name!r} must be a finite number; got {value!r}.")
        if names.index(name) in lognormal and float(value) <= 0:
            raise MlsrError(
                f"{name!r} is log-normal, so it starts at a positive value, in its own units; got {value!r}."
            )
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
    if message := remarks.alarm(fit):
        warnings.warn(message, MlsrWarning, 3)
    return fit
