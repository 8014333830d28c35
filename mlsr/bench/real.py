"""Held-out error and time on real grouped data: the paper's Table 5, and any folder of sets with stored folds."""

import json
import re
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from mlsr import datasets
from mlsr.bench import published
from mlsr.bench.laws import generator
from mlsr.bench.methods import caveats, check_methods, score
from mlsr.bench.problems import Problem, hold_out
from mlsr.bench.report import Table
from mlsr.bench.runs import choose
from mlsr.errors import MlsrError
from mlsr.parallel import Runner

# A source is a bundled data set, or a file under its name in the authors' supplement.
PAPER_SETS = {
    "mmmec": ("Mmmec", "deaths ~ sr(expected + uvb) | nation"),
    "scotssec": ("ScotsSec", "attain ~ sr(verbal + social) | primary"),
    "lev": ("1029_LEV.csv", "target ~ sr(x1 + x3 + x4) | x2"),
    "era": ("1030_ERA.csv", "target ~ sr(x1 + x3 + x4) | x2"),
    "sleuth": ("sleuth_case2002.csv", "target ~ sr(x2 + x3) | x1"),
    "housing": ("all_housing.csv", "target ~ sr(x1 + x2) | source"),
    "treasury": ("daily_treasury_cleaned.csv", "target ~ sr(x1) | source"),
}


def _existing(folder: Path | None, file: str) -> Path:
    if folder is None or not Path(folder, file).is_file():
        raise MlsrError(f"This needs {file}: name the folder that holds it with --folder.")
    return Path(folder, file)


def roles(formula: str, table: pd.DataFrame) -> tuple[str, tuple[str, ...], str]:
    """Split a formula of plain column names, which every peer can follow, into response, predictors and level."""
    parts = re.fullmatch(r"(\w+)~sr\((\w+(?:\+\w+)*)\)\|(\w+)", formula.replace(" ", ""))
    if parts is None:
        raise MlsrError(f"Cannot compare methods on {formula!r}. Write it as `y ~ sr(x1 + x2) | g`, in plain names.")
    response, predictors, level = parts[1], tuple(parts[2].split("+")), parts[3]
    if absent := [name for name in (response, *predictors, level) if name not in table]:
        raise MlsrError(f"The table for {formula!r} has no column {absent[0]!r}.")
    return response, predictors, level


def paper_problem(name: str, folder: Path | None, seed: int) -> Problem:
    """Load one of the paper's real sets, and hold out the paper's share of each group."""
    source, formula = PAPER_SETS[name]
    table = pd.read_csv(_existing(folder, source)) if source.endswith(".csv") else datasets.load(source)
    response, predictors, level = roles(formula, table)
    held_out = hold_out(table[level], generator(name, seed), 0.18 if name == "treasury" else 0.25)
    return Problem(table, response, predictors, level, held_out)


def table5(
    runner: Runner,
    *,
    folder: Path | None = None,
    runs: int = 5,
    cases: Sequence[str] = (),
    methods: Sequence[str] = ("default", "msr", "distilsr", "rism"),
    seed: int = 0,
) -> list[Table]:
    """The paper's Table 5. Without a folder, only the two bundled sets."""
    names = choose(cases or (() if folder else ("mmmec", "scotssec")), PAPER_SETS)
    problems = {(name, run): paper_problem(name, folder, run) for name in names for run in range(seed, seed + runs)}
    results = _compare(runner, problems, methods)
    errors = np.sqrt(results.mse).groupby([results.data, results.method], sort=False)
    cells = errors.agg(lambda own: f"{own.mean():.3g}" + (f" ({own.std():.2g})" if runs > 1 else ""))
    title = f"Table 5: mean held-out NRMSE (standard deviation) over {runs} random splits"
    return [
        Table(title, _wide(cells), caveats(results)),
        Table("Table 5, quoted from the paper, whose splits are unknown", published.TABLE_5.loc[names]),
        Table("Mean CPU seconds a fit", _wide(results.groupby(["data", "method"], sort=False).cpu.mean())),
    ]


def real(
    runner: Runner,
    *,
    folder: Path | None = None,
    folds: int = 4,
    cases: Sequence[str] = (),
    methods: Sequence[str] = ("default", "msr", "rism", "mixedlm"),
) -> list[Table]:
    """Held-out error and time on a folder of sets with stored folds, listed in its baselines.json."""
    listing = json.loads(_existing(folder, "baselines.json").read_text(encoding="utf-8"))
    problems = {}
    for name in choose(cases, listing):
        table = pd.read_csv(_existing(folder, f"{name}.csv"))
        if "fold" not in table or not (table.fold >= 0).any():
            raise MlsrError(f"{name}.csv needs a column `fold` that numbers the held-out folds from 0.")
        columns = roles(listing[name].get("formula", ""), table)
        for fold in np.unique(table.fold[table.fold >= 0])[:folds]:
            problems[name, int(fold)] = Problem(table, *columns, (table.fold == fold).to_numpy())
    results = _compare(runner, problems, methods)
    by_fit = results.assign(squares=results.mse * results.rows).groupby(["data", "method"], sort=False)
    errors = _wide(np.sqrt(by_fit.squares.sum(skipna=False) / by_fit.rows.sum()))
    seconds = _wide(by_fit.cpu.mean())
    errors.loc["geometric mean"] = np.exp(np.log(errors.dropna()).mean())
    seconds.loc["total"] = seconds.sum()
    notes = ("The mean is over the sets that every method fitted.", *caveats(results))
    return [
        Table(f"Held-out NRMSE on the first {folds} stored folds", errors, notes),
        Table("Mean CPU seconds a fit", seconds),
    ]


def _compare(runner: Runner, problems: dict[tuple[str, int], Problem], methods: Sequence[str]) -> pd.DataFrame:
    items = [(*key, method) for key in problems for method in check_methods(methods)]
    return pd.DataFrame(runner.map(_fit, problems, items))


def _fit(problems: dict[tuple[str, int], Problem], item: tuple[str, int, str]) -> dict[str, Any]:
    name, run, method = item
    problem = problems[name, run]
    return {"data": name, "method": method, "rows": problem.held_out.sum(), **asdict(score(method, problem, run))}


def _wide(cells: pd.Series) -> pd.DataFrame:
    return cells.unstack().reindex(index=cells.index.unique(0), columns=cells.index.unique(1))
