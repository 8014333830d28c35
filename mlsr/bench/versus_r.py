"""``mlsr.nlme`` beside R's nlme, on the same models and rows."""

import shutil
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import mlsr
from mlsr import datasets
from mlsr.bench.laws import TEXTBOOK
from mlsr.bench.real import paper_problem
from mlsr.bench.report import Table
from mlsr.bench.runs import choose, repeated
from mlsr.errors import MlsrError
from mlsr.parallel import Runner

# The curve and its varying parameters; nlme.R holds the same models.
MODELS = {
    "orange": (TEXTBOOK["logistic"].equation, ["a"]),
    "co2": ("a * (1 - exp(-exp(r) * (x - c)))", ["a", "r"]),
    "treasury": (TEXTBOOK["nelson-siegel"].equation, ["a", "b", "c"]),
}


def nlme(runner: Runner, *, folder: Path | None = None, runs: int = 3, cases: Sequence[str] = ()) -> list[Table]:
    """mlsr.nlme beside R's nlme. The treasury yields need a folder."""
    names = choose(cases or (() if folder else ("orange", "co2")), MODELS)
    if shutil.which("Rscript") is None:
        raise MlsrError("This benchmark needs R with its nlme package, and Rscript on the PATH.")
    results = runner.map(_both, runs, [(name, _rows(name, folder)) for name in names])
    frame = pd.DataFrame([row for row, _ in results], pd.Index(names, name="data"))
    notes = ("R is given starting values; mlsr is not.", *(error for _, errors in results for error in errors))
    return [Table(f"nlme beside R: median elapsed seconds of {runs} fits, start-up aside", frame, notes)]


def _rows(name: str, folder: Path | None) -> pd.DataFrame:
    if name == "treasury":
        rows = paper_problem(name, folder, 0).table[["target", "x1", "source"]]
    elif name == "orange":
        rows = datasets.load("Orange")[["circumference", "age", "Tree"]]
    else:
        rows = datasets.load("CO2")[["uptake", "conc", "Plant"]]
    return rows.set_axis(["y", "x", "g"], axis=1)


def _both(runs: int, item: tuple[str, pd.DataFrame]) -> tuple[dict[str, Any], list[str]]:
    name, rows = item
    curve, varying = MODELS[name]
    ours = repeated(runs, mlsr.nlme, f"y ~ {curve} | g", rows, varying=varying)
    with tempfile.TemporaryDirectory() as folder:
        rows.to_csv(file := Path(folder, "rows.csv"), index=False)
        command = ["Rscript", str(Path(__file__).with_name("nlme.R")), name, str(file), str(runs)]
        theirs = subprocess.run(command, capture_output=True, text=True)
    seconds, llf = (np.nan, np.nan) if theirs.returncode else map(float, theirs.stdout.split())
    errors = [f"R failed on {name}: {' '.join(theirs.stderr.split())}"] if theirs.returncode else []
    if ours.error:
        return {"R s": seconds}, [*errors, f"mlsr failed on {name}: {ours.error}"]
    return {
        "mlsr s": ours.elapsed,
        "R s": seconds,
        "times as fast": seconds / ours.elapsed,
        "mlsr log-likelihood": f"{ours.value.llf:.2f}",
        "R log-likelihood": f"{llf:.2f}",
    }, errors
