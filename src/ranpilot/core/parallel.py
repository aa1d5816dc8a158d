"""Spreads independent pieces of work over cores, and tells a listener how far they are.

Pieces run on threads: Numba kernels, LightGBM, scikit-learn's trees and ONNX Runtime all release the
interpreter lock. Each piece uses one core, so results do not depend on the number of jobs.
"""

import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TypeVar

Item = TypeVar("Item")
Value = TypeVar("Value")
Listener = Callable[[str, int, int], None]
"""Takes a label, the pieces done and the pieces in all."""

_jobs: ContextVar[int] = ContextVar("jobs", default=1)
_listener: ContextVar[Listener | None] = ContextVar("listener", default=None)


def n_cores() -> int:
    """Return how many cores this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@contextmanager
def using_jobs(jobs: int | None) -> Iterator[None]:
    """Let `run_all` use this many cores (all, if None), and hold BLAS to one thread a piece."""
    from threadpoolctl import threadpool_limits

    token = _jobs.set(jobs or n_cores())
    try:
        with threadpool_limits(limits=1):
            yield
    finally:
        _jobs.reset(token)


@contextmanager
def listening(listener: Listener) -> Iterator[None]:
    """Send the progress of labelled work to a listener."""
    token = _listener.set(listener)
    try:
        yield
    finally:
        _listener.reset(token)


def run_all(work: Callable[[Item], Value], items: Iterable[Item], *, label: str = "") -> list[Value]:
    """Return `work(item)` for each item, in order. A call made from a worker runs on that worker."""
    pieces = list(items)
    listener = _listener.get() if label else None
    n_workers = min(_jobs.get(), len(pieces))
    pool = ThreadPoolExecutor(n_workers) if n_workers > 1 else None
    values: list[Value] = []
    try:
        if listener:
            listener(label, 0, len(pieces))
        for value in pool.map(work, pieces) if pool else map(work, pieces):
            values.append(value)
            if listener:
                listener(label, len(values), len(pieces))
    finally:
        if pool:
            pool.shutdown(wait=False, cancel_futures=True)
    return values
