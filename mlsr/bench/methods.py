"""Every method that the benchmarks compare, and the score of one method on one problem."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, partial
from importlib.metadata import version
from importlib.util import find_spec
from typing import Any

import numpy as np
import pandas as pd

import mlsr
from mlsr.bench import peers
from mlsr.bench.laws import LINEAR, Sample, generator, simulate
from mlsr.bench.problems import Model, Problem
from mlsr.bench.recovery import Equation, Verdict, judge
from mlsr.bench.runs import choose, timed
from mlsr.errors import MlsrError


def _search(problem: Problem, seed: int, budget: float, *, grouped: bool = True, **settings: Any) -> Model:
    formula = f"{problem.response} ~ sr({problem.terms})" + (f" | {problem.level}" if grouped else "")
    fit = mlsr.msr(formula, problem.train, seed=seed, n_jobs=1, progress=False, **settings)
    return Model(fit.predict, lambda: [Equation.of(fit)] if grouped else [])


def _apart(problem: Problem, seed: int, budget: float) -> Model:
    formula = f"{problem.response} ~ sr({problem.terms}) | {problem.level}"
    fits = mlsr.sr_list(formula, problem.train, seed=seed, n_jobs=1, progress=False)
    return Model(fits.predict, lambda: [Equation(fit.expression, fit.coef().set_axis([g])) for g, fit in fits.items()])


def _rism(problem: Problem, seed: int, budget: float) -> Model:
    fit = mlsr.rism(f"{problem.response} ~ {problem.terms} | {problem.level}", problem.train)
    return Model(fit.predict, lambda: [Equation.of(fit)])


METHODS: dict[str, Callable[[Problem, int, float], Model]] = {
    "default": _search,
    "msr": partial(_search, method="paper"),
    "msr-a": partial(_search, method="paper", aggregate="arithmetic"),
    "msr-u": _apart,
    "distilsr": partial(_search, method="paper", grouped=False),
    "rism": _rism,
    "mixedlm": peers.mixedlm,
    "operon": peers.operon,
    "eggp": peers.eggp,
    "gplearn": peers.gplearn,
}


def _parse(method: str) -> tuple[str, float]:
    """Split ``operon:0.1`` into a name and the share of that peer's default effort."""
    name, _, budget = method.partition(":")
    choose([name], METHODS)
    if budget and not (name in peers.PACKAGES and re.fullmatch(r"\d*\.?\d+", budget)):
        raise MlsrError(f"Cannot read {method!r}. Only {', '.join(peers.PACKAGES)} take a budget, as in operon:0.1.")
    return name, float(budget or 1)


def check_methods(methods: Sequence[str]) -> list[str]:
    """Refuse an unknown method, or a peer that is not installed, before any time is spent."""
    for name, _ in map(_parse, methods):
        if name in peers.PACKAGES and not find_spec(peers.PACKAGES[name]):
            raise MlsrError(f"The method {name} needs {peers.PACKAGES[name]}: install mlsr with its `peers` extra.")
    return list(dict.fromkeys(methods))


@dataclass(frozen=True)
class Score:
    """One fit.

    Attributes
    ----------
    mse
        Mean squared held-out error, over the response's variance. NaN if the fit failed.
    undefined
        Held-out rows with no finite prediction. They are scored at the training mean.
    """

    cpu: float
    mse: float = np.nan
    undefined: int = 0
    verdict: Verdict = Verdict.MISSED
    found: str = ""
    error: str = ""


@cache
def _load(name: str) -> None:
    """Load a method's code, once in a process, so that its first fit is not charged for that."""
    if name in peers.MODULES:
        peers.preload(name)
    else:
        table = simulate(LINEAR, generator("load", 0), groups=3, noise=0.3).table
        timed(METHODS[name], Problem(table, "y", ("x",), "g", np.zeros(len(table), bool)), 0, 1)


def score(method: str, problem: Problem, seed: int, sample: Sample | None = None) -> Score:
    """Fit, predict the held-out rows and, if the truth is known, test the recovery. Only the fit is timed."""
    name, budget = _parse(method)
    _load(name)
    run = timed(METHODS[name], problem, seed, budget)
    if run.error:
        return Score(run.cpu, error=run.error)
    test, y = problem.table[problem.held_out], problem.table[problem.response]
    prediction = timed(run.value.predict, test)
    if prediction.error:
        return Score(run.cpu, error=prediction.error)
    defined = np.isfinite(np.asarray(prediction.value))
    errors = np.where(defined, prediction.value, y[~problem.held_out].mean()) - y[problem.held_out].to_numpy()
    with np.errstate(over="ignore"):
        mse = np.mean(errors**2) / y.var()
    if sample is None:
        return Score(run.cpu, mse, (~defined).sum())
    equations = run.value.equations()
    verdict = Verdict.EXACT if equations else Verdict.MISSED
    for equation in equations:
        verdict = verdict and min(verdict, judge(equation, sample))
    return Score(run.cpu, mse, (~defined).sum(), verdict, "; ".join(str(each.expression) for each in equations))


def caveats(results: pd.DataFrame) -> tuple[str, ...]:
    """Say which peers ran and how hard, and where a method failed, from rows of scores with a ``method``."""
    notes = [
        f"{name} {version(peers.PACKAGES[name])} had {100 * budget:g}% of its default generations or evaluations."
        + (f" It was stopped after {peers.EGGP_SECONDS * budget:.0f} s at the latest." if name == "eggp" else "")
        for name, budget in map(_parse, results.method.unique())
        if name in peers.PACKAGES
    ]
    for method, own in results.groupby("method", sort=False):
        if errors := [error for error in own.error if error]:
            notes.append(f"{method} failed in {len(errors)} of {len(own)} fits, first with: {errors[0]}")
        if own.undefined.any():
            notes.append(f"{method} was undefined on {own.undefined.sum()} held-out rows, scored at the training mean.")
    return tuple(notes)
