"""Spreads independent pieces of work over cores, and tells a listener how far they are.

Pieces run on threads: Numba kernels, LightGBM, scikit-learn's trees and ONNX Runtime all release the
interpreter lock. Each piece uses one core, so results do not depend on the number of jobs.
"""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar, copy_context
from threading import Semaphore, Thread
from typing import Generic, TypeVar

Item = TypeVar("Item")
Value = TypeVar("Value")
Listener = Callable[[str, int, int], None]
"""Takes a label, the pieces done and the pieces in all."""

_idle_cores: ContextVar[Semaphore | None] = ContextVar("idle_cores", default=None)
_listener: ContextVar[Listener | None] = ContextVar("listener", default=None)


def n_cores() -> int:
    """Return how many cores this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@contextmanager
def using_jobs(jobs: int | None) -> Iterator[None]:
    """Let `run_all` use this many cores, and hold BLAS to one thread a piece.

    With None, an enclosing block's cores are shared, or else all are used.
    """
    from threadpoolctl import threadpool_limits

    shared = None if jobs else _idle_cores.get()
    token = _idle_cores.set(shared or Semaphore((jobs or n_cores()) - 1))
    try:
        with threadpool_limits(limits=1):
            yield
    finally:
        _idle_cores.reset(token)


@contextmanager
def listening(listener: Listener) -> Iterator[None]:
    """Send the progress of labelled work to a listener."""
    token = _listener.set(listener)
    try:
        yield
    finally:
        _listener.reset(token)


def report_progress(label: str, n_done: int, n_all: int) -> None:
    """Tell the listener, if there is one, about work that `run_all` does not do."""
    if listener := _listener.get():
        listener(label, n_done, n_all)


def run_all(work: Callable[[Item], Value], items: Iterable[Item], *, label: str = "") -> list[Value]:
    """Return `work(item)` for each item, in order. Calls may nest: each takes up cores as they fall idle."""
    return _Batch(work, list(items), label).finish()


class _Batch(Generic[Item, Value]):
    def __init__(self, work: Callable[[Item], Value], items: list[Item], label: str) -> None:
        self.work, self.label, self.n_items = work, label, len(items)
        self.waiting = deque(enumerate(items))
        self.values: dict[int, Value] = {}
        self.errors: dict[int, Exception] = {}
        self.threads: list[Thread] = []
        self.idle = _idle_cores.get() or Semaphore(0)
        self.listener = _listener.get() if label else None

    def finish(self) -> list[Value]:
        try:
            self._tell()
            self._drain()
        finally:
            self.waiting.clear()
        if self.threads:
            self.idle.release()  # this core only waits now, so nested work may have it
            for thread in self.threads:
                thread.join()
            self.idle.acquire()
        if self.errors:
            raise self.errors[min(self.errors)]
        return [self.values[index] for index in range(self.n_items)]

    def _drain(self) -> None:
        while True:
            try:
                index, item = self.waiting.popleft()
            except IndexError:
                return
            if self.waiting and self.idle.acquire(blocking=False):
                thread = Thread(target=copy_context().run, args=(self._assist,), daemon=True)
                thread.start()
                self.threads.append(thread)
            try:
                self.values[index] = self.work(item)
            except Exception as error:
                self.errors[index] = error
                self.waiting.clear()
            self._tell()

    def _assist(self) -> None:
        try:
            self._drain()
        finally:
            self.idle.release()

    def _tell(self) -> None:
        if self.listener:
            self.listener(self.label, len(self.values), self.n_items)
