"""The benchmarks by name, from Python and from the command line."""

import argparse
import inspect
import math
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from mlsr.bench import (
    crossed,
    intervals,
    levels,
    plants,
    real,
    scale,
    simulations,
    synthetic,
    timing,
    treatments,
    versus_r,
)
from mlsr.bench.methods import METHODS
from mlsr.bench.msrbench import SETUPS
from mlsr.bench.report import Table, hardware
from mlsr.bench.runs import choose, open_runner
from mlsr.errors import MlsrError

BENCHMARKS: dict[str, Callable[..., list[Table]]] = {
    function.__name__: function
    for function in (
        synthetic.synthetic,
        levels.table4,
        levels.figure3,
        levels.decoys,
        real.table5,
        real.real,
        simulations.textbook,
        simulations.unlisted,
        simulations.null,
        simulations.families,
        plants.plants,
        intervals.coverage,
        treatments.treatment,
        timing.timing,
        scale.scale,
        versus_r.nlme,
        crossed.crossed,
    )
}

# A benchmark's keyword arguments are its options; the same name means the same thing in each.
OPTIONS: dict[str, dict[str, Any]] = {
    "runs": {"type": int, "help": "seeds or repeats of each case (default: %(default)s)"},
    "seed": {"type": int, "help": "the first run's seed (default: %(default)s)"},
    "cases": {"nargs": "+", "metavar": "NAME", "help": "only these laws, structures, data sets or inputs"},
    "setups": {"nargs": "+", "metavar": "NAME", "help": f"from: {', '.join(SETUPS)}"},
    "methods": {
        "nargs": "+",
        "metavar": "NAME",
        "help": f"from: {', '.join(METHODS)}; operon:0.1 is Operon with a tenth of its default effort",
    },
    "calls": {"nargs": "+", "metavar": "NAME", "help": f"from: {', '.join(timing.CALLS)}"},
    "folds": {"type": int, "help": "only the first so many folds (default: %(default)s)"},
    "size": {"type": float, "help": "scales the number of rows (default: %(default)s)"},
    "folder": {"type": Path, "help": "the folder that holds the data files"},
    "output": {"type": Path, "help": "an image file to draw the figure in"},
}
POSITIVE = ("runs", "folds", "size", "n_jobs")


def run(name: str, *, n_jobs: int = 1, executor: Any = None, **options: Any) -> list[Table]:
    """Run one benchmark.

    Parameters
    ----------
    name
        As on the command line; ``mlsr bench --help`` lists them.
    n_jobs
        Worker processes. Each fit gets one thread.
    executor
        A ``concurrent.futures`` executor or a Dask client, in place of ``n_jobs``. CPU times are those of a whole
        process, so give each worker process one thread.
    **options
        The command's options, such as ``runs=2`` or ``cases=["logistic"]``.

    Returns
    -------
    list of Table
        Each prints as Markdown, and holds its figures in ``frame``.
    """
    choose([name], BENCHMARKS)
    for option, value in {"n_jobs": n_jobs, **options}.items():
        if option in POSITIVE and not 0 < value < math.inf:
            raise MlsrError(f"{option} must be positive, not {value}.")
    if options.get("seed", 0) < 0:
        raise MlsrError(f"seed must be 0 or more, not {options['seed']}.")
    with open_runner(n_jobs, executor) as runner:
        return BENCHMARKS[name](runner, **options)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="mlsr bench", description="Run a benchmark and print Markdown tables.")
    commands = parser.add_subparsers(dest="name", required=True, metavar="BENCHMARK")
    for name, function in BENCHMARKS.items():
        command = commands.add_parser(name, help=(function.__doc__ or "").replace("%", "%%"))
        command.add_argument("--jobs", dest="n_jobs", type=int, default=1, help="worker processes (default: 1)")
        for option in list(inspect.signature(function).parameters.values())[1:]:
            command.add_argument(f"--{option.name}", default=option.default, **OPTIONS[option.name])
    commands.add_parser("hierarchy", help="Identifying a system's hierarchy, by each method.")
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    """Run ``mlsr bench`` with these arguments, and return the exit status."""
    arguments = list(sys.argv[1:] if argv is None else argv)
    began = time.perf_counter()
    try:
        if arguments[:1] == ["hierarchy"]:
            from mlsr.bench import hierarchy

            return hierarchy.main(arguments[1:])
        tables = run(**vars(_parser().parse_args(arguments)))
    except MlsrError as error:
        print(f"mlsr bench: {error}", file=sys.stderr)
        return 2
    print(*tables, sep="\n")
    print(f"`mlsr bench {' '.join(arguments)}` took {time.perf_counter() - began:.0f} s. {hardware()}")
    return 0
