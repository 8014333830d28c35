"""Large inputs, threads and start-up: the cases that need the machine to themselves."""

import subprocess
import sys
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist

import mlsr
from mlsr import datasets
from mlsr.bench import laws
from mlsr.bench.peers import default_mixedlm
from mlsr.bench.recovery import Equation, Verdict, judge
from mlsr.bench.report import Table
from mlsr.bench.runs import Timed, choose, in_new_process, peak_mib, repeated, succeeded, timed
from mlsr.parallel import Runner

Measures = dict[str, Any]
START_UP = "import mlsr; print(mlsr.msr('Reaction ~ sr(Days) | Subject', mlsr.datasets.load('sleepstudy')).summary())"


def _sample(groups: float, rows: int = 100, decoys: int = 0) -> laws.Sample:
    law = laws.THREE_PREDICTORS.with_decoys(decoys)
    return laws.simulate(law, laws.generator("scale", 0), groups=max(3, round(groups)), rows=rows, noise=0.05)


def _search(sample: laws.Sample, **options: Any) -> Timed:
    return succeeded(timed(mlsr.msr, sample.formula, sample.table, progress=False, **options))


def _large(sample: laws.Sample) -> Measures:
    _search(_sample(3, 20))  # loads the code
    run = _search(sample)
    return {
        "rows": len(sample.table),
        "msr, elapsed s": run.elapsed,
        "msr, CPU s": run.cpu,
        "peak memory, MiB": peak_mib(),
        "predictors used": " ".join(
            name for name in sample.law.ranges if name in map(str, run.value.expression.atoms())
        ),
        "law found": judge(Equation.of(run.value), sample) is Verdict.EXACT,
        "predict, s": succeeded(timed(run.value.predict, sample.table)).elapsed,
    }


def _mlicc(size: float) -> Measures:
    formula, table = "y ~ x1 + x2 + x3 | g", _sample(10_000 * size).table
    mlsr.mlicc(formula, table.head(300))
    run = succeeded(timed(mlsr.mlicc, formula, table))
    return {"rows": len(table), "elapsed s": run.elapsed, "peak memory, MiB": peak_mib()}


def _threads(size: float) -> Measures:
    _search(_sample(3, 20))
    measures: Measures = {}
    for method, groups in (("mixed", 10), ("mixed", 200), ("paper", 50)):
        sample = _sample(groups * size)
        _search(sample, method=method)  # or the second fit would find the first one's structures cached
        one, two = (_search(sample, method=method, n_jobs=n_jobs) for n_jobs in (1, 2))
        same = one.value.expression == two.value.expression and one.value.coef().equals(two.value.coef())
        measures[f"{method}, {len(sample.table):,} rows"] = (
            f"{one.elapsed:.2f} s on one, {two.elapsed:.2f} s on two: {one.elapsed / two.elapsed:.2f} times as fast,"
            f" {'identical' if same else 'different'} results"
        )
    return measures


def assignment_kmeans(points: np.ndarray, n_clusters: int, rng: np.random.Generator) -> np.ndarray:
    """Balanced k-means as Malinen and Fränti describe it: each step solves a full assignment problem, by SciPy."""
    slots = np.arange(len(points)) % n_clusters
    centres, labels = points[rng.choice(len(points), n_clusters, replace=False)], np.full(len(points), -1)
    for _ in range(100):
        previous, labels = labels, slots[linear_sum_assignment(cdist(points, centres, "sqeuclidean")[:, slots])[1]]
        if (labels == previous).all():
            break
        centres = pd.DataFrame(points).groupby(labels).mean().to_numpy()
    return labels


def _kmeans(size: float) -> Measures:
    # The one case that looks behind the public interface: mlicc() does not return its regions.
    from mlsr.core.kmeans import balanced_kmeans

    points = np.random.default_rng(0).standard_normal((max(30, round(3000 * size)), 3))
    n_clusters = len(points) // 15
    ours = succeeded(repeated(3, lambda: balanced_kmeans(points, n_clusters, np.random.default_rng(0))))
    theirs = succeeded(timed(assignment_kmeans, points, n_clusters, np.random.default_rng(0)))
    squares = [
        np.sum((points - pd.DataFrame(points).groupby(run.value).transform("mean").to_numpy()) ** 2)
        for run in (ours, theirs)
    ]
    return {
        "rows": len(points),
        "mlsr, s": ours.elapsed,
        "SciPy's assignment, s": theirs.elapsed,
        "times as fast": theirs.elapsed / ours.elapsed,
        "ratio of within-cluster sums of squares": squares[0] / squares[1],
    }


def _rism(_: float) -> Measures:
    measures = {}
    for name, y, x, level in (
        ("sleepstudy", "Reaction", "Days", "Subject"),
        ("ScotsSec", "attain", "verbal", "primary"),
    ):
        table = datasets.load(name)
        runs = {
            "rism": repeated(3, mlsr.rism, f"{y} ~ {x} | {level}", table),
            "MixedLM": repeated(1, default_mixedlm, table, y, x, level),
        }
        for method, run in runs.items():
            measures[f"{name}, {method}"] = f"{run.elapsed:.3f} s, log-likelihood {succeeded(run).value.llf:.3f}"
    return measures


def _start_up(_: float) -> Measures:
    scripts = {"import, s": "import mlsr", "import, fit sleepstudy and print, s": START_UP}
    return {
        name: succeeded(
            repeated(1, subprocess.run, [sys.executable, "-c", script], capture_output=True, check=True)
        ).elapsed
        for name, script in scripts.items()
    }


CASES: dict[str, Callable[[float], Measures]] = {
    "100k-rows": lambda size: _large(_sample(1000 * size)),
    "million-rows": lambda size: _large(_sample(10_000 * size)),
    "50-predictors": lambda size: _large(_sample(50 * size, decoys=47)),
    "mlicc": _mlicc,
    "threads": _threads,
    "kmeans": _kmeans,
    "rism": _rism,
    "start-up": _start_up,
}


def scale(runner: Runner, *, cases: Sequence[str] = (), size: float = 1.0) -> list[Table]:
    """A million rows, 50 predictors, threads, k-means, rism and start-up. These use every core, so keep to one job."""
    names = choose(cases, CASES)
    results = runner.map(_case, size, names)
    rows = [(name, *measure) for name, own in zip(names, results, strict=True) for measure in own.items()]
    return [Table("Scale", pd.DataFrame(rows, columns=["case", "measure", "value"]).set_index("case"))]


def _case(size: float, name: str) -> Measures:
    run = in_new_process(_measure, name, size)
    return {"failed": run.error} if run.error else run.value


def _measure(name: str, size: float) -> Measures:
    return CASES[name](size)
