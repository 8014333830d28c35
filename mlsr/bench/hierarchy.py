"""Figure 3 of Icke and Bongard (2013) as tables: correct edges and test error by method, with rank-sum tests."""

import argparse
import time
from collections.abc import Sequence
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd

from mlsr.bench.hierarchy_systems import RandomSystem, random_system
from mlsr.bench.report import Table, hardware
from mlsr.bench.runs import choose, open_runner, timed
from mlsr.control import check_count
from mlsr.errors import MlsrError
from mlsr.systems import Hierarchy, hierarchy

METHODS = ("naive", "h1", "h2", "shortest")
SHAPES = {f"{a}x{h}": (a, h) for a, h in [(2, 2), (2, 3), (2, 4), (2, 5), (3, 2), (3, 3), (4, 2), (5, 2)]}
FITTED_ROWS, TEST_ROWS = 500, 250
# Smaller errors are rounding, which a rank test would otherwise rank.
LEAST_ERROR = 1e-9
STARS = {0.001: "***", 0.01: "**", 0.05: "*"}


def assess(system: RandomSystem, found: Hierarchy | None, test: pd.DataFrame) -> dict[str, float]:
    """Score a result. The error is the states' mean NRMSE from their observed inputs, 1 for one without equation."""
    if found is None:
        return {"correct": 0.0, "f1": 0.0, "whole": 0.0, "error": 1.0}
    edges, truth = set(zip(found.edges.source, found.edges.target, strict=True)), system.edges
    errors = [1.0] * len(found.unexplained)
    for name, fit in found.fits.items():
        error = np.sqrt(np.mean((test[name] - fit.predict(test)).to_numpy() ** 2)) / test[name].std(ddof=0)
        errors.append(np.inf if np.isnan(error) else error)
    return {
        "correct": 100 * len(edges & truth) / len(truth),
        "f1": 2 * len(edges & truth) / (len(edges) + len(truth)),
        "whole": float(edges == truth),
        "error": max(float(np.mean(errors)), LEAST_ERROR),
    }


def _run_system(noise: float, case: tuple[str, int]) -> list[dict[str, Any]]:
    shape, seed = case
    system = random_system(
        *SHAPES[shape], FITTED_ROWS + TEST_ROWS, noise, np.random.default_rng([seed, *SHAPES[shape]])
    )
    fitted, test = system.table.iloc[:FITTED_ROWS], system.table.iloc[FITTED_ROWS:]
    records = []
    for method in METHODS:
        run = timed(hierarchy, fitted, system.stimuli, method=method, n_jobs=1, progress=False)
        scores = assess(system, run.value, test)
        records.append({"shape": shape, "method": method, **scores, "cpu": run.cpu, "failure": run.error})
    return records


def rank_sum_tests(runs: pd.DataFrame, measure: str, better: str) -> pd.DataFrame:
    """Test, for each shape, whether each method beats each earlier one: one-sided, with Bonferroni's correction."""
    from scipy.stats import mannwhitneyu

    pairs = list(combinations(METHODS, 2))
    table: dict[str, dict[str, str]] = {}
    for shape, own in runs.groupby("shape", sort=False):
        for earlier, later in pairs:
            samples = [own.loc[own.method == method, measure] for method in (later, earlier)]
            tied = pd.concat(samples).nunique() == 1
            p = 1.0 if tied else len(pairs) * mannwhitneyu(*samples, alternative=better).pvalue
            mark = next((stars for level, stars in STARS.items() if p < level), "ns")
            table.setdefault(f"{later} over {earlier}", {})[str(shape)] = mark
    return pd.DataFrame(table).rename_axis("shape")


def figure3(
    runs: int = 30, seed: int = 0, noise: float = 0.0, cases: Sequence[str] = (), n_jobs: int = 1
) -> list[Table]:
    """Run every method on random systems.

    Parameters
    ----------
    runs, seed
        The systems of each shape, and the first one's seed.
    noise
        Added to each state, as a share of its interquartile range. The paper mentions none.
    cases
        Shapes, as arity x height, such as ``"3x2"``; by default all eight.
    n_jobs
        Worker processes.
    """
    seeds = range(check_count("seed", seed, least=0), seed + check_count("runs", runs))
    if not 0 <= noise < np.inf:
        raise MlsrError(f"noise must be 0 or more; got {noise!r}.")
    tasks = [(shape, each) for shape in choose(cases, SHAPES) for each in seeds]
    with open_runner(check_count("n_jobs", n_jobs), None) as runner:
        records = pd.DataFrame([record for own in runner.map(_run_system, noise, tasks) for record in own])
    summary = records.groupby(["shape", "method"], sort=False).agg(
        **{
            "correct edges %": ("correct", "mean"),
            "edge F1": ("f1", "mean"),
            "whole graphs": ("whole", lambda whole: int(whole.sum())),
            "median test error": ("error", "median"),
            "worst test error": ("error", "max"),
            "median CPU s": ("cpu", "median"),
        }
    )
    failures = records.failure[records.failure != ""]
    notes = (
        f"{runs} systems of each shape (arity x height), {FITTED_ROWS} rows to fit and {TEST_ROWS} to test, "
        f"noise {noise:g}.",
        f"Test error is the states' mean NRMSE from their observed inputs; below {LEAST_ERROR:g} it counts as that.",
        *(f"{count} runs failed, and score no edges: {failure}" for failure, count in failures.value_counts().items()),
    )
    key = ("One-sided Wilcoxon rank-sum tests, Bonferroni-corrected: `***` p < 0.001, `**` < 0.01, `*` < 0.05.",)
    return [
        Table("Edges and test error", summary, notes),
        Table("More correct edges", rank_sum_tests(records, "correct", "greater"), key),
        Table("Lower test error", rank_sum_tests(records, "error", "less"), key),
    ]


def main(argv: Sequence[str] = ()) -> int:
    """Run ``mlsr bench hierarchy`` with these arguments, and return the exit status."""
    parser = argparse.ArgumentParser(prog="mlsr bench hierarchy", description=__doc__)
    parser.add_argument("--runs", type=int, default=30, help="systems of each shape (default: %(default)s)")
    parser.add_argument("--seed", type=int, default=0, help="the first system's seed (default: %(default)s)")
    parser.add_argument("--noise", type=float, default=0.0, help="as a share of each state's interquartile range")
    parser.add_argument("--cases", nargs="+", default=(), metavar="SHAPE", help=f"from {', '.join(SHAPES)}")
    parser.add_argument("--jobs", dest="n_jobs", type=int, default=1, help="worker processes (default: 1)")
    began = time.perf_counter()
    print(*figure3(**vars(parser.parse_args(argv))), sep="\n")
    print(f"`{' '.join([parser.prog, *argv])}` took {time.perf_counter() - began:.0f} s. {hardware()}")
    return 0
