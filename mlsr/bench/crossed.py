"""``mlsr.rism`` beside R's lme4 on crossed levels, with the same formulas and rows."""

import shutil
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path
from statistics import median
from typing import Any

import pandas as pd

import mlsr
from mlsr.bench.report import Table
from mlsr.bench.runs import choose, in_new_process, peak_mib, succeeded, timed
from mlsr.errors import MlsrError
from mlsr.parallel import Runner

# The formula and the family, for data sets that lme4 holds.
MODELS = {
    "InstEval": ("y ~ service + (1 | s) + (1 | d) + (1 | dept)", "gaussian"),
    "VerbAgg": ("r2 ~ Anger + Gender + btype + situ + (1 | id) + (1 | item)", "binomial"),
}


def crossed(runner: Runner, *, runs: int = 3, cases: Sequence[str] = ()) -> list[Table]:
    """mlsr.rism beside R's lme4, on crossed levels. R supplies the data."""
    names = choose(cases, MODELS)
    if shutil.which("Rscript") is None:
        raise MlsrError("This benchmark needs R with its lme4 package, and Rscript on the PATH.")
    frame = pd.DataFrame(runner.map(_both, runs, names), pd.Index(names, name="data"))
    notes = ("mlsr works out its standard errors on first use; the ratio is of the fits alone.",)
    return [Table(f"Crossed levels beside lme4: median CPU seconds of {runs} fits, start-up aside", frame, notes)]


def _both(runs: int, name: str) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "rows.csv")
        command = ["Rscript", str(Path(__file__).with_name("lme4.R")), name, *MODELS[name], str(file), str(runs)]
        theirs = subprocess.run(command, capture_output=True, text=True)
        if theirs.returncode:
            raise MlsrError(f"R failed on {name}: {' '.join(theirs.stderr.split())}")
        fitting, errors, llf, peak = succeeded(in_new_process(measure, file, *MODELS[name], runs)).value
    seconds, their_llf = map(float, theirs.stdout.split())
    return {
        "mlsr s": fitting,
        "lme4 s": seconds,
        "times as fast": seconds / fitting,
        "mlsr's standard errors, s": errors,
        "mlsr log-likelihood": f"{llf:.2f}",
        "lme4 log-likelihood": f"{their_llf:.2f}",
        "mlsr peak memory, MiB": peak,
    }


def measure(file: Path, formula: str, family: str, runs: int) -> tuple[float, float, float, float]:
    """Return the median CPU seconds of a fit and of its standard errors, its log-likelihood, and the peak memory."""
    rows, fits, errors = pd.read_csv(file), [], []
    for _ in range(runs + 1):  # the first loads the code
        run = succeeded(timed(mlsr.rism, formula, rows, family=family))
        fits.append(run.cpu)
        errors.append(succeeded(timed(run.value.cov_params)).cpu)
    return median(fits[1:]), median(errors[1:]), run.value.llf, peak_mib()
