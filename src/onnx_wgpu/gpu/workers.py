"""Threads that get work done before it is waited for.

They only ever help: whoever needs a job's result does the job itself unless a worker has begun.
So nothing waits on a queue, and an error is raised in the thread that it concerns. Unlike
`concurrent.futures`, all this uses only locks and queues written in C, which Ctrl-C leaves sound.
"""

import _thread
import atexit
import os
import threading
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from queue import SimpleQueue
from typing import Any, Generic, TypeVar

T = TypeVar("T")

CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1

#: A lock for each worker, which it holds while it works.
_busy: list[threading.Lock] = []
#: No worker begins a job while another thread holds this.
_gate = threading.RLock()
_is_exiting = False
#: In case a worker waits for the thread that forks, as for a module that it is importing.
_FORK_WAIT_SECONDS = 10


class Job(Generic[T]):
    """Work that may be tried again if it fails, and is not repeated once it succeeds."""

    _result: T

    def __init__(self, work: Callable[[], T]) -> None:
        self._work: Callable[[], T] | None = work
        self._lock = threading.Lock()

    @property
    def is_begun(self) -> bool:
        return self._work is None or self._lock.locked()

    @property
    def is_under_way(self) -> bool:
        return self._lock.locked()

    def result(self) -> T:
        if self._work is not None:
            with self._lock:
                if self._work is not None:
                    self._result = self._work()
                    self._work = None
        return self._result

    def cancel(self) -> None:
        """Wait for it if it has begun. It has no result after this."""
        with self._lock:
            self._work = None


class Workers:
    """Up to `count` threads, which start as jobs arrive and take them in order."""

    def __init__(self, count: int) -> None:
        self.count = count
        self._started = 0
        self._jobs: SimpleQueue[Job[Any]] = SimpleQueue()

    def offer(self, job: Job[Any]) -> None:
        if self._started < self.count:
            try:
                _thread.start_new_thread(self._serve, ())
            except RuntimeError:  # There are too many threads, or Python is exiting.
                return
            self._started += 1
        if self._started:
            self._jobs.put(job)

    def share(self, works: Iterable[Callable[[], object]]) -> None:
        """Do them all, with the workers' help."""
        jobs = [Job(work) for work in works]
        for job in jobs[:0:-1]:
            self.offer(job)
        for job in jobs:
            job.result()

    def _serve(self) -> None:
        _busy.append(busy := threading.Lock())
        while True:
            job = self._jobs.get()
            with _gate:
                busy.acquire()
            try:
                with suppress(Exception):
                    if not (_is_exiting or job.is_begun):
                        job.result()
            finally:
                busy.release()
            del job


@atexit.register
def _stop() -> None:
    """A driver crashes if it is unloaded under a thread that is still inside it."""
    global _is_exiting
    _is_exiting = True
    for busy in _busy:
        with busy:
            pass


def _pause() -> None:
    """A child would inherit the driver's locks as a worker holds them, and hang as it exits."""
    _gate.acquire()
    deadline = time.monotonic() + _FORK_WAIT_SECONDS
    while any(busy.locked() for busy in _busy) and time.monotonic() < deadline:
        time.sleep(0.001)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_pause, after_in_parent=_gate.release, after_in_child=_gate.release)
    os.register_at_fork(after_in_child=_busy.clear)
