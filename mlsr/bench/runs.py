"""What every benchmark needs to run its cases: a choice among them, workers and a clock."""

import sys
import time
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from multiprocessing import get_context
from typing import Any

from mlsr.errors import MlsrError
from mlsr.parallel import Runner


def choose(wanted: Sequence[str], known: Iterable[str]) -> list[str]:
    """Return the wanted names, or all the known ones if none is wanted."""
    names = list(known)
    if unknown := [name for name in wanted if name not in names]:
        raise MlsrError(f"Unknown name {unknown[0]!r}. Choose from: {', '.join(names)}.")
    return list(dict.fromkeys(wanted)) or names


@contextmanager
def open_runner(n_jobs: int, executor: Any) -> Iterator[Runner]:
    """Open a runner whose workers are processes, so that a process's CPU time is that of one fit."""
    with ExitStack() as stack:
        if executor is None and n_jobs > 1:
            executor = stack.enter_context(ProcessPoolExecutor(n_jobs, mp_context=get_context("spawn")))
        yield stack.enter_context(Runner(1 if executor is None else None, executor))


@dataclass(frozen=True)
class Timed:
    """A call's result with its CPU and elapsed seconds. ``error`` is empty unless the call raised."""

    value: Any
    cpu: float
    elapsed: float
    error: str


def timed(function: Callable[..., Any], *args: Any, **kwargs: Any) -> Timed:
    """Time a call. A failure is a result to report: it must not cost a long run its other cases."""
    value, error = None, ""
    cpu, began = time.process_time(), time.perf_counter()
    with warnings.catch_warnings(action="ignore"):
        try:
            value = function(*args, **kwargs)
        except Exception as failure:
            error = " ".join(f"{type(failure).__name__}: {failure}".split())
    return Timed(value, time.process_time() - cpu, time.perf_counter() - began, error)


def repeated(runs: int, function: Callable[..., Any], *args: Any, **kwargs: Any) -> Timed:
    """Time a call ``runs`` times after one untimed call, which loads its code; return the median run."""
    timed(function, *args, **kwargs)
    return sorted((timed(function, *args, **kwargs) for _ in range(runs)), key=lambda run: run.elapsed)[runs // 2]


def succeeded(run: Timed) -> Timed:
    """Return a run, or raise its error."""
    if run.error:
        raise MlsrError(run.error)
    return run


def in_new_process(function: Callable[..., Any], *args: Any) -> Timed:
    """Give a call its own process, so that the peak memory is its own."""
    with ProcessPoolExecutor(1, mp_context=get_context("spawn")) as pool:
        return timed(pool.submit(function, *args).result)


def peak_mib() -> float:
    """Return the most memory that this process has held."""
    import resource  # Windows lacks it, and can still run the other cases

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
