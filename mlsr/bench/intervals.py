"""How often 95% intervals hold the truth."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

import mlsr
from mlsr.bench import laws
from mlsr.bench.report import Table
from mlsr.bench.runs import choose, timed
from mlsr.parallel import Runner

CURVES = {"line": laws.LINEAR, **{name: laws.TEXTBOOK[name] for name in ("michaelis-menten", "logistic")}}
GROUPS, ROWS, NOISE = 20, 12, 0.1
TARGETS = ["fixed effects, %", "new rows in known groups, %", "new rows in new groups, %"]


def coverage(runner: Runner, *, runs: int = 200, cases: Sequence[str] = (), seed: int = 0) -> list[Table]:
    """Coverage of 95% intervals, given the true structure."""
    items = [(name, number) for name in choose(cases, CURVES) for number in range(seed, seed + runs)]
    results = pd.DataFrame(runner.map(_covered, None, items), columns=["case", "error", "cpu", *TARGETS])
    by_case = pd.concat([results, results.assign(case="all")]).groupby("case", sort=False)
    frame = by_case[TARGETS].agg(lambda shares: f"{100 * shares.mean():.1f} ({100 * shares.sem():.1f})")
    frame.insert(0, "runs", by_case[TARGETS[0]].count())
    frame["median CPU s"] = by_case.cpu.median()
    failures = [f"Failed on {row.case}: {row.error}" for row in results.itertuples() if row.error]
    title = f"Coverage of 95% intervals: {GROUPS} groups of {ROWS} rows, {NOISE:.0%} noise"
    return [Table(title, frame, ("The simulation's standard error is in brackets.", *dict.fromkeys(failures)))]


def _covered(_: None, item: tuple[str, int]) -> dict[str, Any]:
    name, seed = item
    law = CURVES[name]
    table = laws.simulate(law, laws.generator(name, seed), groups=2 * GROUPS, rows=2 * ROWS, noise=NOISE).table
    run = timed(_shares, law, table)
    return {"case": name, "error": run.error, "cpu": run.cpu, **(run.value or {})}


def _shares(law: laws.Law, table: pd.DataFrame) -> dict[str, float]:
    known, early = table.g < GROUPS, table.groupby("g").cumcount() < ROWS
    fit = mlsr.nlme(f"y ~ {law.equation} | g", table[known & early], n_jobs=1)
    limits = fit.conf_int().loc[list(law.typical)].to_numpy()
    truth = np.array(list(law.typical.values()))
    shares = [np.mean((limits[:, 0] <= truth) & (truth <= limits[:, -1]))]
    for rows in (table[known & ~early], table[~known]):
        band = fit.predict(rows, interval="prediction", new_groups="population")
        shares.append(rows.y.between(band.lower, band.upper).mean())
    return dict(zip(TARGETS, shares, strict=True))
