"""How well MLICC and ICC point to the level: the paper's Table 4 and Figure 3, and shuffled decoys."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import mlsr
from mlsr.bench import msrbench, published
from mlsr.bench.laws import generator
from mlsr.bench.problems import Problem
from mlsr.bench.real import paper_problem
from mlsr.bench.report import Table
from mlsr.bench.runs import timed
from mlsr.bench.synthetic import as_problem, data_sets
from mlsr.errors import MlsrError
from mlsr.output import write_figure
from mlsr.parallel import Runner

NOISE_FREE = ("3var-default", "2var-default")
COEFFICIENTS = ["MLICC", "ICC"]
SHUFFLED = (0, 20, 40, 60, 80, 100)
POOR = 0.4  # Cicchetti's threshold, as the paper quotes it


def _coefficients(table: pd.DataFrame, response: str, predictors: Sequence[str], level: str) -> dict[str, float]:
    return {
        "MLICC": mlsr.mlicc(f"{response} ~ {' + '.join(predictors)} | {level}", table),
        "ICC": mlsr.icc(f"{response} ~ 1 | {level}", table),
    }


def table4(
    runner: Runner,
    *,
    folder: Path | None = None,
    runs: int = 1,
    setups: Sequence[str] = NOISE_FREE,
    cases: Sequence[str] = (),
    seed: int = 0,
) -> list[Table]:
    """The paper's Table 4. With a folder, also on its three tabular sets."""
    problems = [
        ("synthetic", as_problem(msrbench.generate(*key), key[2])) for key in data_sets(setups, cases, runs, seed)
    ]
    if folder:
        names, seeds = ("lev", "era", "sleuth"), range(seed, seed + runs)
        problems += [("real", paper_problem(name, folder, number)) for name in names for number in seeds]
    items = [(number, level) for number, (_, own) in enumerate(problems) for level in (*own.predictors, own.level)]
    results = pd.DataFrame(runner.map(_as_level, problems, items))
    by_problem = results.groupby("problem")
    results["rank"] = by_problem.mse.rank()
    columns = {}
    for kind in results.kind.unique():
        for coefficient in COEFFICIENTS:
            place = by_problem[coefficient].rank(method="first", ascending=False, na_option="bottom").astype(int)
            ranks = results["rank"][results.kind == kind].groupby(place)
            columns[f"{kind}, {coefficient}"] = ranks.agg(lambda own: f"{own.mean():.2f} ({own.std(ddof=0):.2f})")
    counts = ", ".join(f"{count} {kind}" for kind, count in by_problem.kind.first().value_counts().items())
    title = "Table 4: mean rank (standard deviation) of MSR's held-out error, with each column as the level"
    notes = (f"Data sets: {counts}. Fits that failed, ranked last: {np.isinf(results.mse).sum()} of {len(results)}.",)
    frame = pd.DataFrame(columns).head(3).rename_axis(published.TABLE_4.index.name)
    return [Table(title, frame, notes), Table("Table 4, quoted from the paper", published.TABLE_4)]


def _as_level(problems: list[tuple[str, Problem]], item: tuple[int, str]) -> dict[str, Any]:
    number, level = item
    kind, problem = problems[number]
    others = [name for name in (*problem.predictors, problem.level) if name != level]

    def held_out_error() -> float:
        formula = f"{problem.response} ~ sr({' + '.join(others)}) | {level}"
        fit = mlsr.msr(formula, problem.train, method="paper", n_jobs=1, progress=False)
        test = problem.table[problem.held_out]
        predicted = fit.predict(test, new_groups="population").fillna(problem.train[problem.response].mean())
        return np.mean((predicted - test[problem.response]) ** 2)

    run = timed(held_out_error)
    coefficients = _coefficients(problem.train, problem.response, others, level)
    return {"problem": number, "kind": kind, "mse": np.inf if run.error else run.value, **coefficients}


def figure3(
    runner: Runner,
    *,
    runs: int = 10,
    setups: Sequence[str] = NOISE_FREE,
    cases: Sequence[str] = (),
    output: Path | None = None,
    seed: int = 0,
) -> list[Table]:
    """The paper's Figure 3: MLICC and ICC as more of the level's labels are shuffled."""
    if output and not Path(output).parent.is_dir():
        raise MlsrError(f"There is no folder {Path(output).parent} to draw the figure in.")
    curves = runner.map(_shuffled, None, data_sets(setups, cases, runs, seed))
    by_share = pd.concat(curves).groupby("shuffled, %")
    above = 100 * by_share.agg(lambda own: (own >= POOR).mean())
    frame = by_share.mean().add_prefix("mean ").join(above.add_suffix(f" at least {POOR}, %"))
    if output:
        _draw(curves, output)
    return [Table(f"Figure 3: shuffling the level in {len(curves)} data sets", frame)]


def _shuffled(_: None, key: tuple[str, str, int]) -> pd.DataFrame:
    sample, rng, rows = msrbench.generate(*key), generator("shuffle", key[2]), []
    for percent in SHUFFLED:
        labels = sample.table.g.to_numpy(copy=True)
        chosen = rng.choice(labels.size, labels.size * percent // 100, replace=False)
        labels[chosen] = rng.permutation(labels[chosen])
        rows.append(_coefficients(sample.table.assign(g=labels), "y", list(sample.law.ranges), "g"))
    return pd.DataFrame(rows, pd.Index(SHUFFLED, name="shuffled, %"))


def _draw(curves: list[pd.DataFrame], output: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(8, 3.5), layout="constrained")
    for axes, coefficient in zip(figure.subplots(1, 2, sharey=True), COEFFICIENTS, strict=True):
        values = np.column_stack([curve[coefficient] for curve in curves])
        axes.plot(SHUFFLED, values, color="C0", alpha=0.2, linewidth=0.7)
        axes.plot(SHUFFLED, values.mean(axis=1), color="black", label="mean")
        axes.axhline(POOR, color="C3", linestyle="--", label=f"poor: below {POOR}")
        axes.set(title=coefficient, xlabel="labels shuffled, %")
    axes.legend()
    write_figure(output, figure, dpi=120)


def decoys(
    runner: Runner,
    *,
    runs: int = 1,
    setups: Sequence[str] = (*NOISE_FREE, "3var-noise", "2var-noise"),
    cases: Sequence[str] = (),
    seed: int = 0,
) -> list[Table]:
    """Whether MLICC, ICC and auto() prefer the true level to three shuffled copies of it."""
    keys = data_sets(setups, cases, runs, seed)
    results = pd.DataFrame(runner.map(_among_decoys, None, keys), pd.Index([key[0] for key in keys], name="set-up"))
    by_setup = results.groupby("set-up", sort=False)
    frame = 100 * by_setup[[*COEFFICIENTS, "auto()"]].mean()
    frame = frame.assign(**{"data sets": by_setup.size(), "auto(), median CPU s": by_setup.cpu.median()})
    misses = [
        f"auto() missed {structure} in {setup}, seed {number}: {chosen}"
        for (setup, structure, number), chosen in zip(keys, results.chosen, strict=True)
        if chosen != "g"
    ]
    return [Table("The true level is chosen, %", frame, tuple(misses))]


def _among_decoys(_: None, key: tuple[str, str, int]) -> dict[str, Any]:
    sample, rng = msrbench.generate(*key), generator("decoys", key[2])
    copies = {f"decoy{number}": rng.permutation(sample.table.g.to_numpy()) for number in range(3)}
    table = sample.table.assign(**copies)
    ranking = mlsr.select_level("y ~ .", table).loc[[*copies, "g"]]
    run = timed(mlsr.msr, "y ~ sr(.) | auto()", table, n_jobs=1, progress=False)
    chosen = run.error or run.value.coef().index.name or "no level"
    by_coefficient = {name: ranking[name.lower()].idxmax() == "g" for name in COEFFICIENTS}
    return {**by_coefficient, "auto()": chosen == "g", "chosen": chosen, "cpu": run.cpu}
