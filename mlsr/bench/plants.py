"""What group-level predictors are worth for a group never seen."""

import numpy as np
import pandas as pd

import mlsr
from mlsr import datasets
from mlsr.bench.report import Table
from mlsr.bench.runs import timed
from mlsr.parallel import Runner

FORMULAS = ("uptake ~ sr(conc) | Plant", "uptake ~ sr(conc + Type + Treatment) | Plant")


def plants(runner: Runner, *, folds: int = 12) -> list[Table]:
    """Error on whole new plants in CO2, with and without Type and Treatment. Each fold leaves out one plant."""
    table = datasets.load("CO2")
    # Taking the replicates in turn spreads a short run over the four treatments.
    left_out = sorted(table.Plant.unique(), key=lambda plant: plant[::-1])[:folds]
    items = [(formula, plant) for formula in FORMULAS for plant in left_out]
    results = pd.DataFrame(runner.map(_leave_out, table, items), columns=["formula", "mse", "cpu", "found"])
    by_formula = results.groupby("formula", sort=False)
    rmse = np.sqrt(by_formula.mse.mean(skipna=False))
    frame = pd.DataFrame(
        {
            "RMSE": rmse,
            "reduction, %": 100 * (1 - rmse / rmse.iloc[0]),
            "median CPU s": by_formula.cpu.median(),
            "most frequent result": by_formula.found.agg(lambda own: f"`{own.mode()[0]}`"),
        }
    )
    return [Table(f"CO2: each of {len(left_out)} plants predicted from the other 11", frame)]


def _leave_out(table: pd.DataFrame, item: tuple[str, str]) -> tuple[str, float, float, str]:
    formula, plant = item
    run = timed(mlsr.msr, formula, table[table.Plant != plant], n_jobs=1, progress=False)
    if run.error:
        return formula, np.nan, run.cpu, run.error
    test = table[table.Plant == plant]
    errors = run.value.predict(test, new_groups="population") - test.uptake
    return formula, np.mean(errors.to_numpy() ** 2), run.cpu, str(run.value.expression)
