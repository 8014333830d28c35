"""Keeping NumPy's matrix products on the calling thread."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

from threadpoolctl import ThreadpoolController

_libraries = cache(ThreadpoolController)
_owner = threading.Lock()


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """Limit BLAS to one thread, as a context or a decorator.

    A fit makes thousands of small products and factors. BLAS's threads wait for each other by spinning, which on a
    busy machine makes those tens of times slower. OpenBLAS has one limit for the whole process, so the first
    caller sets and lifts it, and calls that overlap with it leave it alone.
    """
    if not _owner.acquire(blocking=False):
        yield
        return
    try:
        with _libraries().limit(limits=1, user_api="blas"):
            yield
    finally:
        _owner.release()
