"""The paper's Tables 2 and 3, with time and held-out error, all from one fit of each method to each data set."""

from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

import numpy as np
import pandas as pd

from mlsr.bench import msrbench, published
from mlsr.bench.laws import Sample, generator
from mlsr.bench.methods import caveats, check_methods, score
from mlsr.bench.problems import Problem, hold_out
from mlsr.bench.recovery import Verdict
from mlsr.bench.report import Table
from mlsr.bench.runs import choose
from mlsr.errors import MlsrError
from mlsr.parallel import Runner

OWN = ("default", "msr", "msr-a", "msr-u", "distilsr", "rism")
NOT_RIVALS = ("default", "msr", "msr-a", "msr-u")

# Below this NRMSE a fit is exact, and differences are those of rounding and stopping rules.
EXACT_NRMSE = 1e-6


def data_sets(setups: Sequence[str], cases: Sequence[str], runs: int, seed: int) -> list[tuple[str, str, int]]:
    """List the chosen set-ups, structures and seeds."""
    structures = choose(cases, msrbench.STRUCTURES)
    chosen = [
        (setup, structure, number)
        for setup in choose(setups, msrbench.SETUPS)
        for structure in msrbench.SETUPS[setup].structures
        if structure in structures
        for number in range(seed, seed + runs)
    ]
    if not chosen:
        raise MlsrError("No chosen set-up has those structures: S1 to S10 are in the 3var set-ups, the rest in 2var.")
    return chosen


def as_problem(sample: Sample, seed: int) -> Problem:
    """Hold out a quarter of each group."""
    return Problem(sample.table, "y", tuple(sample.law.ranges), "g", hold_out(sample.table.g, generator("split", seed)))


def synthetic(
    runner: Runner,
    *,
    runs: int = 10,
    setups: Sequence[str] = (),
    cases: Sequence[str] = (),
    methods: Sequence[str] = OWN,
    seed: int = 0,
) -> list[Table]:
    """The paper's Tables 2 and 3 on MSRBench, with time and held-out error."""
    methods = check_methods(methods)
    items = [(*data_set, method) for data_set in data_sets(setups, cases, runs, seed) for method in methods]
    results = pd.DataFrame(runner.map(_fit, None, items))
    return summarise(results, caveats(results))


def _fit(_: None, item: tuple[str, str, int, str]) -> dict[str, Any]:
    setup, structure, seed, method = item
    sample = msrbench.generate(setup, structure, seed)
    result = score(method, as_problem(sample, seed), seed, sample)
    return {"set-up": setup, "structure": structure, "seed": seed, "method": method, **asdict(result)}


def summarise(results: pd.DataFrame, notes: tuple[str, ...]) -> list[Table]:
    """Make the tables from one row for each fit."""

    def by_setup(values: pd.Series, how: str) -> pd.DataFrame:
        return results.assign(value=values).pivot_table("value", "set-up", "method", how, sort=False, dropna=False)

    exact = results.verdict == Verdict.EXACT
    results = results.assign(nrmse=np.sqrt(results.mse.fillna(np.inf)))
    recovery = by_setup(100 * exact, "mean")
    recovery.insert(0, "data sets", results.groupby("set-up").size() // results.method.nunique())
    misses = [
        f"{method} missed {structure} in {setup} ({len(own)}), such as `{own.found.iloc[0] or 'no fit'}`"
        for (method, setup, structure), own in results[~exact].groupby(["method", "set-up", "structure"], sort=False)
        if method in ("default", "msr")
    ]
    tables = [
        Table("Table 2: law recovered exactly, %", recovery, (*notes, *misses)),
        Table("Law recovered, spare parameters allowed, %", by_setup(100 * (results.verdict > Verdict.MISSED), "mean")),
        Table("Table 2, quoted from the paper", published.TABLE_2),
    ]
    errors = results.pivot_table("nrmse", ["set-up", "structure", "seed"], "method", "first", sort=False)
    rivals = [method for method in errors if method not in NOT_RIVALS]
    for ours in ("msr", "default"):
        if ours in errors and rivals:
            title = f"Table 3: lowest held-out error, with {ours} as the entrant, %"
            tables.append(Table(title, _wins(errors[[ours, *rivals]]), ("Ties are shared.",)))
    return [
        *tables,
        Table("Table 3, quoted from the paper", published.TABLE_3),
        Table("Median held-out NRMSE", by_setup(results.nrmse, "median")),
        Table("Median CPU seconds a fit", by_setup(results.cpu, "median")),
    ]


def _wins(errors: pd.DataFrame) -> pd.DataFrame:
    errors = errors.clip(lower=EXACT_NRMSE)
    best = errors.le(errors.min(axis=1) * (1 + EXACT_NRMSE), axis=0)
    return 100 * best.div(best.sum(axis=1), axis=0).groupby("set-up", sort=False).mean()
