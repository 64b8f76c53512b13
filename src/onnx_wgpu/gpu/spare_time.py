"""Work that may save time later, done when it costs none now.

It is Python, so on a thread of its own it would hold the GIL against every run. It gets the time
that a run spends waiting for shaders, any in which the device is not used, and else a little.
"""

import math
import threading
import time
from collections import deque
from collections.abc import Iterator

from onnx_wgpu.gpu.workers import Job, Workers

#: A device that has not been used for this long is idle. If it is not, turns are this far apart.
IDLE_SECONDS = 0.025
TURN_SECONDS = 0.002
MAX_TASKS = 64

_background = Workers(1)


class SpareTime:
    """Safe to share between threads. A task is a generator of short steps; tasks take turns."""

    def __init__(self) -> None:
        self.last_use = time.monotonic()
        self._tasks: deque[Iterator[object]] = deque(maxlen=MAX_TASKS)
        self._idle_tasks: dict[Iterator[object], None] = {}
        self._lock = threading.Lock()

    def add(self, task: Iterator[object]) -> None:
        is_first = not self._tasks
        self._tasks.append(task)
        if is_first:
            _background.offer(Job(self._take_turn))

    def add_for_idle(self, task: Iterator[object]) -> None:
        """For long steps, which may wait for shaders and so cannot run within `step`. It is dropped
        if the device stays in use, and may be added again."""
        is_first = not self._idle_tasks
        self._idle_tasks[task] = None
        if is_first:
            _background.offer(Job(self._take_idle_turn))

    def begin_use(self) -> None:
        """Until `end_use`, however long that takes, the device is not idle."""
        self.last_use = math.inf

    def end_use(self) -> None:
        self.last_use = time.monotonic()

    def clear(self) -> None:
        self._tasks.clear()
        self._idle_tasks.clear()

    def step(self) -> bool:
        """Returns whether there is more to do."""
        with self._lock:
            if self._tasks:
                task = self._tasks.popleft()
                if next(task, StopIteration) is not StopIteration:
                    self._tasks.append(task)
            has_more = bool(self._tasks)  # Outside the lock, another thread may hold the only task.
        time.sleep(0)  # The threads that compile need the GIL between their calls.
        return has_more

    @property
    def _is_idle(self) -> bool:
        return time.monotonic() - self.last_use >= IDLE_SECONDS

    def _take_idle_turn(self) -> None:
        time.sleep(IDLE_SECONDS)
        if not self._is_idle:  # Its last use may end just after a task is added.
            time.sleep(IDLE_SECONDS)
        tasks, self._idle_tasks = self._idle_tasks, {}
        # An exit would have to wait for the step.
        for task in list(tasks) if self._is_idle and threading.main_thread().is_alive() else ():
            if next(task, StopIteration) is not StopIteration:
                self.add_for_idle(task)

    def _take_turn(self) -> None:
        """Each turn is a job of its own, so that an exit waits for no more than one."""
        if not self._is_idle:
            time.sleep(IDLE_SECONDS)
        until = time.perf_counter() + TURN_SECONDS
        while self.step():
            if time.perf_counter() > until:
                _background.offer(Job(self._take_turn))
                return
