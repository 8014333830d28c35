"""The ordered map gives the same list however it runs."""

import io
import itertools
import multiprocessing
import operator
import os
import signal
import sys
import threading
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from pathlib import Path

import pytest
from distributed import Client, LocalCluster

import mlsr
from mlsr import parallel
from mlsr.errors import MlsrError, MlsrWarning
from mlsr.parallel import Runner


class Evaluated:
    """Unpickles as the value of an expression, so that workers need not import this module."""

    def __init__(self, text):
        self.text = text

    def __reduce__(self):
        return eval, (self.text, {})


def logged_number(log):
    """The number 100, which appends the process's id to a file whenever it is unpickled."""
    return Evaluated(f"__import__('os').system('echo $PPID >> {log}') + 100")


def square_but_die_once(marker):
    """A function that ends its worker the first time that it is given 13."""
    os_ = "__import__('os')"
    dies = f"n == 13 and not {os_}.path.exists('{marker}') and ({os_}.mkdir('{marker}'), {os_}._exit(1))"
    return Evaluated(f"lambda n: ({dies}) or n * n")


@pytest.fixture(scope="module")
def client():
    options = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(**options, silence_logs=50) as cluster, Client(cluster) as running:
        yield running


@pytest.fixture
def processes():
    with ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as pool:
        yield pool


@pytest.mark.parametrize("n_jobs", [1, 2, 5, None, -1])
def test_results_keep_their_order(n_jobs):
    with Runner(n_jobs) as runner:
        assert runner.map(operator.mul, 3, range(200)) == list(range(0, 600, 3))
        assert runner.map(operator.mul, 3, []) == []


def test_the_first_failure_is_raised_and_the_runner_survives():
    with Runner(3) as runner:
        with pytest.raises(KeyError, match="first"):
            runner.map(operator.getitem, {0: 0}, [0, 0, "first", "second", 0])
        assert runner.map(operator.add, 1, [1, 2]) == [2, 3]


@pytest.mark.parametrize("options", [{"n_jobs": 0}, {"n_jobs": 1.5}, {"n_jobs": "2"}, {"executor": "dask"}])
def test_bad_settings_are_refused(options):
    with pytest.raises(MlsrError, match=next(iter(options))):
        Runner(**options)


def test_a_task_may_use_the_runner_that_runs_it():
    with ThreadPoolExecutor(2) as pool, Runner(executor=pool) as runner:
        assert runner.map(lambda _, n: sum(runner.map(operator.mul, n, [1, 2])), None, range(4)) == [0, 3, 6, 9]


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_runner_works_after_a_fork():
    with Runner(2) as runner:
        runner.map(operator.add, 1, range(9))
        child = multiprocessing.get_context("fork").Process(
            target=lambda: sys.exit(sum(runner.map(operator.add, 1, range(4))))
        )
        child.start()
        child.join(30)
        assert child.exitcode == 10


def test_an_interrupt_returns_while_tasks_run_and_cancels_the_rest_nested_too():
    release, started = threading.Event(), []

    def inner(_, item):
        started.append(item)
        if item == (0, 0):
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        release.wait(30)

    before = set(threading.enumerate())
    with pytest.raises(KeyboardInterrupt), Runner(2) as runner:
        runner.map(lambda _, outer: Runner(1).map(inner, None, [(outer, 0), (outer, 1)]), None, range(50))
    release.set()
    for thread in set(threading.enumerate()) - before:
        thread.join(30)
    assert set(started) <= {(0, 0), (1, 0)}


@pytest.mark.parametrize("backend", ["processes", "client"])
def test_shared_data_reaches_each_worker_once(backend, request, tmp_path):
    log = tmp_path / "log"
    shared = logged_number(log)
    with Runner(executor=request.getfixturevalue(backend)) as runner:
        assert runner.workers == 2
        for _ in range(5):
            assert runner.map(operator.add, shared, range(30)) == list(range(100, 130))
        with pytest.raises(ZeroDivisionError):
            runner.map(operator.truediv, shared, [1, 0])
    arrivals = Path(log).read_text().split()
    assert 1 <= len(arrivals) == len(set(arrivals))


def test_dask_gives_the_same_results_when_a_worker_dies(client, tmp_path):
    with Runner(executor=client) as runner:
        squares = runner.map(operator.call, square_but_die_once(tmp_path / "died"), range(40))
    assert (tmp_path / "died").exists()
    assert squares == [n * n for n in range(40)]


def test_dask_is_sent_the_data_again_when_every_copy_is_lost(client):
    shared = [10, 20]
    with Runner(executor=client) as runner:
        assert runner.map(operator.getitem, shared, [0, 1]) == shared
        client.restart()
        assert runner.map(operator.getitem, shared, [0, 1]) == shared


def test_an_adaptive_cluster_may_start_with_no_workers():
    options = {"n_workers": 0, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(**options, silence_logs=50) as cluster, Client(cluster) as empty:
        cluster.adapt(minimum=0, maximum=2, interval="200ms")
        with Runner(executor=empty) as runner:
            assert runner.map(operator.mul, 3, range(20)) == list(range(0, 60, 3))


@pytest.mark.parametrize("kind", [ThreadPoolExecutor, ProcessPoolExecutor])
def test_the_standard_pools_still_tell_their_size(kind):
    with kind(7) as pool:
        assert Runner(1, executor=pool).workers == 7


def test_a_search_and_its_cross_validation_on_dask_equal_those_in_one_thread(client, monkeypatch):
    problem = "circumference ~ sr(age) | Tree", mlsr.datasets.load("Orange")
    expected = mlsr.cross_validate(*problem, folds=2, effort=0.05, n_jobs=1)
    assert mlsr.cross_validate(*problem, folds=2, effort=0.05, executor=client).equals(expected)

    calls, plain_map = itertools.count(1), Runner.map

    def map_and_lose_a_worker(runner, *arguments):
        if next(calls) == 3:
            client.run(os._exit, 1, workers=[min(client.nthreads())], on_error="ignore")
        return plain_map(runner, *arguments)

    expected = mlsr.msr(*problem, effort=0.05, n_jobs=1).candidates
    monkeypatch.setattr(Runner, "map", map_and_lose_a_worker)
    assert mlsr.msr(*problem, effort=0.05, executor=client).candidates.equals(expected)
    assert next(calls) > 4


class DiesInAWorker:
    def __call__(self, n):
        return n * n

    def __reduce__(self):
        return os._exit, (1,)


def test_a_broken_process_pool_hands_over_to_threads(processes):
    with Runner(executor=processes) as runner, pytest.warns(MlsrWarning, match="lost a worker"):
        assert runner.map(operator.call, DiesInAWorker(), range(20)) == [n * n for n in range(20)]


@pytest.mark.parametrize(
    ("terminal", "quiet_seconds", "progress", "shown"),
    [
        (True, 0, None, True),
        (True, 1e9, None, False),
        (False, 0, None, False),
        (True, 0, False, False),
        (False, 1e9, True, True),
    ],
)
def test_the_bar_shows_only_on_long_runs_in_a_terminal(monkeypatch, terminal, quiet_seconds, progress, shown):
    stream = io.StringIO()
    stream.isatty = lambda: terminal
    monkeypatch.setattr(sys, "stderr", stream)
    monkeypatch.setattr(parallel, "QUIET_SECONDS", quiet_seconds)
    with Runner(1, progress=progress) as runner:
        runner.advance(0.5, "growing")
    assert ("50%" in stream.getvalue() and "growing" in stream.getvalue()) if shown else not stream.getvalue()
