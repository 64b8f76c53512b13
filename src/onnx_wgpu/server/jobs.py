"""Runs each answer in a thread of its own. The model joins their steps into batches."""

import asyncio
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from onnx_wgpu.language.answer import Answer, deltas
from onnx_wgpu.language.splitting import Delta
from onnx_wgpu.server.errors import ApiError, api_error
from onnx_wgpu.server.replies import Ending

#: Requests that may wait, beyond those that run.
MAX_WAITING = 128


class Job:
    """One request's answer. `run` is for a worker, and the rest is for the event loop.

    A worker never waits for its client. What that has not read is one answer at most.
    """

    def __init__(self) -> None:
        self.has_begun = False
        #: How it ended. Every delta comes before this.
        self.outcome: Ending | ApiError | None = None
        self._answer: Answer[str] | None = None
        self._deltas: deque[Delta] = deque()
        self._loop, self._changed = asyncio.get_running_loop(), asyncio.Event()
        self._wants_deltas = False

    def run(self, ask: Callable[[], Answer[str]], calls_once: bool) -> Ending | ApiError | None:
        """None if it was closed."""
        try:
            self._answer = answer = ask()
            if self.outcome:
                return None
            self.has_begun = True
            self._wake()
            reason = self._collect(answer, calls_once)
            return (
                Ending(reason, answer.prompt_tokens, answer.completion_tokens) if reason else None
            )
        except BaseException as error:  # A panic in a library of Rust is no Exception.
            return api_error(error)
        finally:
            if self._answer:
                self._answer.close()

    def end(self, outcome: Ending | ApiError | None) -> None:
        """The first outcome stays. If the answer still runs, this frees its place."""
        self.outcome = self.outcome or outcome or ApiError(500, "the answer was interrupted")
        if self._answer:
            self._answer.close()
        self._changed.set()

    def take(self) -> list[Delta]:
        return [self._deltas.popleft() for _ in range(len(self._deltas))]

    async def until_begun(self, seconds: float) -> None:
        await self._until(lambda: self.has_begun, seconds)

    async def until_delta(self) -> None:
        def has_come() -> bool:
            # The worker wakes only one who waits. Asking before looking misses no delta.
            self._wants_deltas = True
            return bool(self._deltas)

        await self._until(has_come)
        self._wants_deltas = False

    async def until_ended(self, seconds: float | None = None) -> None:
        await self._until(lambda: False, seconds)

    async def _until(self, holds: Callable[[], bool], seconds: float | None = None) -> None:
        try:
            async with asyncio.timeout(seconds):
                while not (self.outcome or holds()):
                    self._changed.clear()
                    await self._changed.wait()
        except TimeoutError:
            return

    def _collect(self, answer: Answer[str], calls_once: bool) -> str | None:
        for delta in deltas(answer):
            self._deltas.append(delta)
            if self._wants_deltas:
                self._wants_deltas = False
                self._wake()
            if calls_once and delta.kind == "tool_call":
                return "tool_calls"
        return answer.finish_reason

    def _wake(self) -> None:
        self._loop.call_soon_threadsafe(self._changed.set)


class Workers:
    """At most `parallel` jobs run, and the others wait in the order of their arrival."""

    def __init__(self, parallel: int) -> None:
        self._parallel, self._threads = parallel, ThreadPoolExecutor(parallel, "answer")
        self._admitted: set[Job] = set()
        self._waiting: dict[Job, tuple[Callable[[], Answer[str]], bool]] = {}
        self._running: set[asyncio.Future[Ending | ApiError | None]] = set()
        self._is_closed = False

    @property
    def load(self) -> dict[str, int]:
        return {"running": len(self._running), "waiting": len(self._waiting)}

    @contextmanager
    def admit(self) -> Iterator[Job]:
        """From before a request's body is read, until its reply is written or its client leaves."""
        if self._is_closed:
            raise _closing()
        if len(self._admitted) >= self._parallel + MAX_WAITING:
            message = f"the server is full: {self._parallel} requests may run, {MAX_WAITING} wait"
            raise ApiError(429, message, code="queue_full")
        self._admitted.add(job := Job())
        try:
            yield job
        finally:
            self._admitted.remove(job)
            self._waiting.pop(job, None)
            job.end(None)

    def submit(self, job: Job, ask: Callable[[], Answer[str]], calls_once: bool) -> None:
        self._waiting[job] = ask, calls_once
        self._start()

    async def close(self) -> None:
        """Ends every job with an error, and waits for the steps that have begun."""
        self._is_closed = True
        for job in self._admitted:
            job.end(_closing())
        if self._running:
            await asyncio.wait(self._running)
        self._threads.shutdown()

    def _start(self) -> None:
        if self._is_closed or not self._waiting or len(self._running) == self._parallel:
            return
        job = next(iter(self._waiting))

        def finish(done: asyncio.Future[Ending | ApiError | None]) -> None:
            self._running.remove(done)
            job.end(done.result())
            self._start()

        running = asyncio.wrap_future(self._threads.submit(job.run, *self._waiting.pop(job)))
        running.add_done_callback(finish)
        self._running.add(running)


def _closing() -> ApiError:
    return ApiError(503, "the server is shutting down")
