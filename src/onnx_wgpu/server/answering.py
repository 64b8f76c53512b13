"""The routes that answer: from a request's body to the last byte of its reply."""

import asyncio
import json
import threading
import time
from collections.abc import AsyncIterator, Awaitable
from contextlib import nullcontext, suppress
from functools import partial

from sse_starlette import EventSourceResponse, ServerSentEvent
from sse_starlette.sse import SendTimeoutError
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse
from starlette.types import Receive, Scope, Send

from onnx_wgpu.language.answer import Answer
from onnx_wgpu.language.model import LanguageModel
from onnx_wgpu.server.errors import ApiError, log
from onnx_wgpu.server.jobs import Job, Workers
from onnx_wgpu.server.parameters import Parameters, read_parameters
from onnx_wgpu.server.replies import Ending, Reply

MAX_BODY_BYTES = 4 << 20
#: Tokenizing takes some 200 times a prompt's size, so bodies above this take turns for that.
LARGE_BODY_BYTES = 100_000
#: For a client to send its body, and to make room for the next write of a stream.
CLIENT_SECONDS = 60.0
#: A stream has a comment this often, so that clients and proxies do not give it up.
KEEP_ALIVE_SECONDS = 10.0
#: The least time between a stream's writes. Each takes the GIL from the thread that feeds the GPU:
#: 32 streams take 5% of a core, and 10% at 0.03.
WRITE_SECONDS = 0.05
#: For a stream to tell its client that the server is shutting down.
FAREWELL_SECONDS = 2

_large_body = threading.Lock()


class Answering:
    """An ASGI application."""

    def __init__(
        self,
        model: LanguageModel,
        name: str,
        workers: Workers,
        parameters: type[Parameters],
        reply: type[Reply],
    ) -> None:
        self._model, self._name, self._workers = model, name, workers
        self._parameters, self._reply = parameters, reply

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        started, result = time.perf_counter(), "the client left"
        try:
            with suppress(ClientDisconnect, SendTimeoutError), self._workers.admit() as job:
                await self._answer(job, Request(scope, receive), send)
                result = _summary(job.outcome) if job.outcome else result
        except ApiError as error:
            result = _summary(error)
            raise
        finally:
            log.info("%s: %s, after %.2f s", scope["path"], result, time.perf_counter() - started)

    async def _answer(self, job: Job, request: Request, send: Send) -> None:
        reply, streams = self._submit(job, await _read_body(request))
        # Until the headers go out, a refusal can still have its status.
        ready = job.until_begun(KEEP_ALIVE_SECONDS) if streams else job.until_ended()
        await _unless_gone(ready, request.receive)
        if isinstance(job.outcome, ApiError) and not (streams and job.has_begun):
            raise job.outcome
        response: JSONResponse | EventSourceResponse
        if not streams and isinstance(job.outcome, Ending):
            response = JSONResponse(reply.whole(job.take(), job.outcome))
        else:
            response = EventSourceResponse(
                _events(job, reply),
                sep="\n",
                ping=KEEP_ALIVE_SECONDS,
                send_timeout=CLIENT_SECONDS,
                shutdown_grace_period=FAREWELL_SECONDS,
            )
        await response(request.scope, request.receive, send)

    def _submit(self, job: Job, body: bytes) -> tuple[Reply, bool]:
        """The queue keeps only the bytes. Parsed, they may take thirty times as much."""
        given = read_parameters(self._parameters, body)
        self._workers.submit(job, partial(self._ask, job, body), not given.parallel_tool_calls)
        return self._reply(self._name, bool(given.stream_options.include_usage)), given.stream

    def _ask(self, job: Job, body: bytes) -> Answer[str]:
        with _large_body if len(body) > LARGE_BODY_BYTES else nullcontext():
            if isinstance(job.outcome, ApiError):  # It has ended while it waited for its turn.
                raise ApiError(job.outcome.status, job.outcome.message)
            return read_parameters(self._parameters, body).ask(self._model)


async def _read_body(request: Request) -> bytes:
    def check(size: int) -> None:
        if size > MAX_BODY_BYTES:
            raise ApiError(413, f"the body has more than {MAX_BODY_BYTES:,} bytes")

    check(int(request.headers.get("content-length", 0)))
    body = bytearray()
    try:
        async with asyncio.timeout(CLIENT_SECONDS):
            async for piece in request.stream():
                check(len(body) + len(piece))
                body += piece
    except TimeoutError:
        raise ApiError(408, f"the body did not come within {CLIENT_SECONDS:g} s") from None
    return bytes(body)


async def _unless_gone(work: Awaitable[None], receive: Receive) -> None:
    """After a request's body, all that can come is word that its client has left."""
    working, leaving = asyncio.ensure_future(work), asyncio.ensure_future(receive())
    try:
        await asyncio.wait([working, leaving], return_when=asyncio.FIRST_COMPLETED)
        if leaving.done():
            raise ClientDisconnect
    finally:
        working.cancel()
        leaving.cancel()


async def _events(job: Job, reply: Reply) -> AsyncIterator[bytes]:
    """Each is one write, with all that has come since the last."""
    while True:
        await job.until_delta()
        outcome = job.outcome
        chunks = reply.chunks(job.take(), outcome if isinstance(outcome, Ending) else None)
        if isinstance(outcome, ApiError):
            chunks.append(outcome.body)
        # In ASCII, since some clients take U+2028 and the like for the end of a line.
        events = [*map(json.dumps, chunks), *["[DONE]"] * bool(outcome)]
        yield b"".join(ServerSentEvent(data, sep="\n").encode() for data in events)
        if outcome:
            return
        await job.until_ended(WRITE_SECONDS)


def _summary(outcome: Ending | ApiError) -> str:
    """For the log, so with nothing that the client wrote."""
    if isinstance(outcome, ApiError):
        return f"error {outcome.status}"
    return f"{outcome.prompt_tokens} + {outcome.completion_tokens} tokens, {outcome.finish_reason}"
