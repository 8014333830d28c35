"""The one ordered map, over threads, an ``Executor`` or a Dask client, and the progress bar."""

import os
import pickle
import sys
import threading
import time
import uuid
import warnings
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import (
    FIRST_COMPLETED,
    BrokenExecutor,
    CancelledError,
    Executor,
    Future,
    ThreadPoolExecutor,
    wait,
)
from contextlib import contextmanager
from dataclasses import dataclass
from numbers import Integral
from typing import Any, Self

import numpy as np

from mlsr.errors import MlsrError, MlsrWarning

Task = Callable[[Any, Any], Any]
Report = Callable[[int], None]

QUIET_SECONDS = 2.0
# An untimed wait cannot be interrupted on every platform.
POLL_SECONDS = 0.2
BATCHES_PER_WORKER = 4
KEPT_PARCELS = 8
MAX_RESENDS = 3

_this_thread = threading.local()
_unpacked: dict[str, Any] = {}
_unpacking = threading.Lock()


def usable_cores() -> int:
    """Count the cores that this process may run on."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class Runner:
    """Runs independent tasks and returns their results in order.

    Parameters
    ----------
    n_jobs
        Threads to use. ``None`` or -1 is every usable core.
    executor
        A ``concurrent.futures.Executor`` or a Dask ``Client`` to use in place of threads. It is left running.
    progress
        ``None`` shows a bar on long runs in terminals and notebooks, ``True`` always, ``False`` never.

    Attributes
    ----------
    workers
        How many tasks can run at once.
    """

    def __init__(self, n_jobs: int | None = None, executor: Any = None, progress: bool | None = None) -> None:
        if n_jobs is not None and (not isinstance(n_jobs, Integral) or (n_jobs < 1 and n_jobs != -1)):
            raise MlsrError(f"n_jobs must be a positive whole number, or None for all cores; got {n_jobs!r}.")
        self.workers = usable_cores() if n_jobs is None or n_jobs == -1 else int(n_jobs)
        self._pool: Executor | None = None
        self._pool_owner: int | None = None
        self._remote: _Remote | None = None
        self._threads = executor if isinstance(executor, ThreadPoolExecutor) else None
        if isinstance(executor, Executor):
            # An executor has no public size. One that lacks this private name is taken to have n_jobs workers.
            self.workers = getattr(executor, "_max_workers", self.workers)
            self._remote = None if self._threads else _Remote(executor, None)
        elif hasattr(executor, "scatter") and hasattr(executor, "get_executor"):
            self.workers = sum(executor.nthreads().values()) or self.workers
            self._remote = _Remote(executor.get_executor(pure=False), executor)
        elif executor is not None:
            raise MlsrError(
                f"executor must be a concurrent.futures Executor or a Dask Client, not {type(executor).__name__}."
            )
        self._progress = progress
        self._bar: Any = None
        self._span = 0.0, 1.0
        self._started = time.monotonic()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._pool is not None:
            self._pool.shutdown(wait=False, cancel_futures=True)
        if self._bar is not None:
            self._bar.close()
        if self._remote is not None:
            self._remote.parcels.clear()
        self._pool = self._pool_owner = self._bar = None

    def map(self, function: Task, shared: Any, items: Iterable[Any], label: str | None = None) -> list[Any]:
        """Return ``[function(shared, item) for item in items]``.

        ``function`` must be importable. Workers keep ``shared`` between calls that pass the same object, so it must
        not be changed meanwhile. With a ``label``, the finished tasks drive the progress bar.
        """
        items = list(items)

        def report(n_done: int) -> None:
            if label is not None:
                self.advance(n_done / len(items), label)

        if self._remote is not None and items:
            try:
                return self._remote.map(function, shared, items, self.workers, report)
            except BrokenExecutor:
                warnings.warn("The executor lost a worker and stopped; carrying on in threads.", MlsrWarning, 2)
                self._remote = None
        # A task that waited on the pool that runs it could wait for ever.
        if self.workers == 1 or len(items) < 2 or hasattr(_this_thread, "abandoned"):
            results = []
            for item in items:
                results.append(_call(function, shared, item))
                report(len(results))
            return results
        if self._threads is None and self._pool_owner != os.getpid():
            self._pool, self._pool_owner = ThreadPoolExecutor(self.workers, "mlsr"), os.getpid()
        return _map_in_threads(self._threads or self._pool, self.workers, function, shared, items, report)

    def advance(self, fraction_done: float, label: str = "") -> None:
        """Move the progress bar to a fraction of the whole run. It never moves back."""
        start, width = self._span
        fraction_done = start + width * min(fraction_done, 1.0)
        if self._bar is None:
            if not self._wants_bar():
                return
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", "IProgress not found")
                from tqdm.auto import tqdm
            layout = "{percentage:3.0f}%|{bar}| {desc}"
            self._bar = tqdm(desc=label, initial=fraction_done, total=1.0, leave=False, miniters=0, bar_format=layout)
        self._bar.set_description_str(label, refresh=False)
        self._bar.update(max(0.0, fraction_done - self._bar.n))

    @contextmanager
    def stage(self, number: int, n_stages: int) -> Iterator[None]:
        """Confine what is reported inside the block to one of several equal stretches of the bar."""
        whole = start, width = self._span
        self._span = start + width * number / n_stages, width / n_stages
        try:
            yield
        finally:
            self._span = whole

    def _wants_bar(self) -> bool:
        if self._progress is not None:
            return self._progress
        if time.monotonic() - self._started < QUIET_SECONDS or hasattr(_this_thread, "abandoned"):
            return False
        return "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())


def _call(function: Task, shared: Any, item: Any) -> Any:
    """Run a task, unless this thread serves a map that was given up: that is how Ctrl-C reaches nested maps."""
    if hasattr(_this_thread, "abandoned") and _this_thread.abandoned.is_set():
        raise CancelledError
    with np.errstate(all="ignore"):  # tasks try what may overflow, and judge by the result
        return function(shared, item)


def _map_in_threads(
    pool: Any, n_threads: int, function: Task, shared: Any, items: list[Any], report: Report
) -> list[Any]:
    """Let each thread draw tasks from one queue, which costs far less than a future for each task."""
    results: dict[int, Any] = {}
    failures: dict[int, BaseException] = {}
    waiting = iter(range(len(items)))
    abandoned = threading.Event()

    def drain() -> None:
        _this_thread.abandoned = abandoned
        while not failures and (position := next(waiting, None)) is not None:
            try:
                results[position] = _call(function, shared, items[position])
            except BaseException as failure:
                failures[position] = failure
        del _this_thread.abandoned

    try:
        running = [pool.submit(drain) for _ in range(min(n_threads, len(items)))]
        while wait(running, POLL_SECONDS).not_done:
            report(len(results))
    finally:
        abandoned.set()
    if failures:
        raise failures[min(failures)]
    return [results[position] for position in range(len(items))]


@dataclass(frozen=True)
class _Batch:
    """Tasks for another process. As an object, not a tuple, Dask does not search it for keys."""

    function: Task
    token: str
    items: list[Any]


def _run_batch(batch: _Batch, payload: bytes | None) -> list[Any] | None:
    """Run tasks on a worker, or return ``None`` to ask for the shared data."""
    with _unpacking:
        if batch.token in _unpacked:
            shared = _unpacked.pop(batch.token)
        elif payload is None:
            return None
        else:
            shared = pickle.loads(payload)
        _keep_newest(_unpacked, batch.token, shared)
    return [_call(batch.function, shared, item) for item in batch.items]


def _keep_newest(store: dict[Any, Any], key: Any, value: Any) -> None:
    store[key] = value
    if len(store) > KEPT_PARCELS:
        del store[next(iter(store))]


@dataclass(frozen=True)
class _Parcel:
    """Shared data, pickled. Holding the original keeps its ``id`` from being reused."""

    original: Any
    token: str
    payload: Any


class _Remote:
    """Maps over other processes, which get the shared data only when they lack it."""

    def __init__(self, executor: Executor, client: Any) -> None:
        self.executor = executor
        self.client = client
        self.parcels: dict[int, _Parcel] = {}

    def pack(self, shared: Any) -> _Parcel:
        parcel = self.parcels.pop(id(shared), None)
        if parcel is None or (self.client is not None and parcel.payload.status != "finished"):
            payload = pickle.dumps(shared, pickle.HIGHEST_PROTOCOL)
            payload = payload if self.client is None else self._scatter(payload)
            parcel = _Parcel(shared, uuid.uuid4().hex, payload)
        _keep_newest(self.parcels, id(shared), parcel)
        return parcel

    def _scatter(self, payload: bytes, retries: int = 5) -> Any:
        if not self.client.nthreads():
            # Data needs a worker to hold it, and an adaptive cluster starts workers only for tasks.
            self.executor.submit(int).result()
        try:
            return self.client.scatter(payload, hash=False)
        except OSError:
            if not retries:
                raise
            time.sleep(0.2)  # for the scheduler to notice that the worker which it chose has died
            return self._scatter(payload, retries - 1)

    def map(self, function: Task, shared: Any, items: list[Any], workers: int, report: Report) -> list[Any]:
        if self.client is not None:
            workers = max(workers, sum(self.client.nthreads().values()))  # the cluster may have grown
        step = -(-len(items) // (workers * BATCHES_PER_WORKER))
        results: list[Any] = [None] * len(items)
        running: dict[Future[Any], tuple[int, int]] = {}

        def submit(start: int, attempt: int) -> None:
            parcel = self.pack(shared)
            # Dask's payload is only a reference, which it resolves once on each worker.
            payload = parcel.payload if attempt or self.client is not None else None
            batch = _Batch(function, parcel.token, items[start : start + step])
            running[self.executor.submit(_run_batch, batch, payload)] = start, attempt

        starts = list(range(0, len(items), step))[::-1]
        try:
            while starts or running:
                # With no queue of batches, data that a worker asks for goes to that worker: it is the idle one.
                while starts and (self.client is not None or len(running) < workers):
                    submit(starts.pop(), 0)
                for future in wait(running, POLL_SECONDS, FIRST_COMPLETED).done:
                    start, attempt = running.pop(future)
                    # Dask reruns the tasks of a dead worker, but cancels those whose data died with it.
                    lost = future.cancelled() or isinstance(future.exception(), CancelledError)
                    if lost and attempt == MAX_RESENDS:
                        raise MlsrError("The executor keeps cancelling the tasks. Check that its workers are running.")
                    if lost or future.result() is None:
                        submit(start, attempt + 1)
                    else:
                        results[start : start + step] = future.result()
                report(max(0, len(items) - step * (len(starts) + len(running))))
        finally:
            for future in running:
                future.cancel()
        return results
