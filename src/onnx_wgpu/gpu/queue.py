"""Submits commands in batches, and moves bytes in step with them."""

import time
from bisect import bisect_right
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import accumulate, zip_longest
from mmap import PAGESIZE
from operator import itemgetter
from typing import Any

import numpy as np

from onnx_wgpu.core.dtypes import Bytes
from onnx_wgpu.core.hardware import Hardware
from onnx_wgpu.gpu import native, webgpu
from onnx_wgpu.gpu.adapters import AdapterInfo
from onnx_wgpu.gpu.counter import COUNT_BYTES, SubmitCounter
from onnx_wgpu.gpu.memory import Buffer, create_buffer, size_class
from onnx_wgpu.gpu.native import Command, Copy
from onnx_wgpu.gpu.parameters import Parameters, create_parameter_buffer
from onnx_wgpu.gpu.pipelines import Pipelines
from onnx_wgpu.gpu.splitting import submit_work
from onnx_wgpu.gpu.staging import StagedWrites
from onnx_wgpu.gpu.workers import CORES, Workers

#: A submit costs about as much as ten dispatches, and an idle GPU waits for the first.
FIRST_BATCH_DISPATCHES = 12
BATCH_DISPATCHES = 32
#: Behind a read the GPU has work, or the host will have, so nothing is gained by starting early.
MEANWHILE_BATCH_DISPATCHES = 1024
#: The host waits for the GPU once it is this far ahead, which bounds the memory of pending work.
MAX_PENDING_SUBMITS = 64
MAX_PENDING_BYTES = 24 << 20
#: Transfers go through staging memory in pieces of at most this size. With what is pending, that
#: fits in the one block of 64 MiB that wgpu keeps, and further blocks are slow to get.
TRANSFER_BYTES = 16 << 20
#: One core copies more slowly than the bus, so each of several takes at least this much.
THREAD_BYTES = 1 << 20
#: Reads into new memory gain from more threads than this, and writes do not.
MAX_WRITERS = 4
#: On Dawn, a write of this size is quicker through a buffer that we keep. Halves are slower.
STAGED_BYTES = 1 << 20
#: A wait polls for this long before it starts to sleep, as waking costs more than a short run.
SPIN_SECONDS = 0.002

#: A buffer, an offset in it, and the array for the bytes from there.
Piece = tuple[Any, int, Bytes]
#: Called once a read has begun. The read does not wait for the work that it starts.
Meanwhile = Callable[[], None] | None

_WORK = itemgetter(5)
_copiers = Workers(min(CORES // 2, 8) - 1)


@dataclass(slots=True)
class Batch:
    """Dispatches that wait to be submitted together."""

    number: int
    commands: list[Command] = field(default_factory=list)
    work: int = 0
    #: Not empty once it has been submitted.
    receipt: list[None] = field(default_factory=list)


class Queue:
    """Call its methods under the device's lock."""

    def __init__(
        self, device: Any, adapter: AdapterInfo, hardware: Hardware, pipelines: Pipelines
    ) -> None:
        self._device = device
        self._threads = 1 + max(_copiers.count, 0) * adapter.is_threaded
        # A software adapter needs the core more than a loop that watches it.
        self._spin_seconds = 0 if adapter.is_software else SPIN_SECONDS
        self.parameters = Parameters(device, create_parameter_buffer(device))
        #: The most work in one submit, unless one dispatch is more.
        self.submit_work = submit_work(hardware)
        # Elsewhere a command buffer that fails takes the device with it, and the rest of a submit.
        self._counter = counter = SubmitCounter(
            device, pipelines, self.parameters.buffer, counts_writes=adapter.backend == "Metal"
        )
        self._batch = Batch(0)
        is_staged = native.engine(device).stages_writes
        self._staged = (
            StagedWrites(device, counter, self._wait_for, self._copy) if is_staged else None
        )
        self._spare_staging: list[native.Mapping] = []
        self._pending_submits = 0
        self._pending_bytes = 0
        self._batch_dispatches = BATCH_DISPATCHES

    def open_batch(self) -> int | None:
        """The number of the batch that a write would overtake, if there is one."""
        return self._batch.number if self._batch.commands else None

    def add(self, commands: list[Command]) -> None:
        start = 0
        while start < len(commands):
            waiting = self._batch.commands
            limit = self._batch_dispatches if self._pending_submits else FIRST_BATCH_DISPATCHES
            piece = commands[start : start + max(limit - len(waiting), 0)]
            if self._batch.work + (work := sum(map(_WORK, piece))) > self.submit_work:
                piece, limit = piece[: self.fitting(piece, self._batch.work)], 0
                work = sum(map(_WORK, piece))
            waiting += piece
            self._batch.work += work
            if len(waiting) >= limit:
                self.flush()
            start += len(piece)

    def fitting(self, commands: Sequence[Command], work: int = 0) -> int:
        """How many of them a submit with so much work has room for. An empty one takes any one."""
        totals = list(accumulate(map(_WORK, commands), initial=work))
        return max(bisect_right(totals, self.submit_work) - 1, 0 if work else 1)

    def flush(self) -> None:
        if self._batch.commands:
            self.submit()
            if self._pending_submits > MAX_PENDING_SUBMITS:
                self.synchronize()

    def submit(self, copies: Sequence[Copy] = ()) -> None:
        """The open batch, and then the copies."""
        batch = self._batch
        if self.parameters.write():
            self._counter.has_writes = True
        self._counter.submit(batch.commands, copies, batch.receipt)
        self._batch = Batch(batch.number + 1)
        self._pending_submits += 1

    def recover(self, *, discard: bool) -> None:
        """After an interrupt: a batch must run once, so its receipt says whether it still waits."""
        self._batch_dispatches = BATCH_DISPATCHES
        if discard or self._batch.receipt:
            self._batch = Batch(self._batch.number + 1)

    def restart_parameters(self) -> None:
        self.flush()
        self.parameters = Parameters(self._device, self.parameters.buffer)

    def write(self, buffer: Buffer, offset: int, data: Bytes) -> None:
        """It lands before the open batch."""
        for start in range(0, data.size, TRANSFER_BYTES):
            piece = data[start : start + TRANSFER_BYTES]
            if self._staged and piece.size >= STAGED_BYTES:
                whole = piece.size // 4 * 4
                self._staged.write(buffer.allocation.handle, offset + start, piece[:whole])
                if whole < piece.size:
                    self._write(buffer, offset + start + whole, piece[whole:])
            elif piece.size < 2 * THREAD_BYTES:
                self._write(buffer, offset + start, piece)
            else:
                _copiers.share(
                    partial(self._write, buffer, offset + start + part.start, piece[part])
                    for part in self._parts(piece.size, MAX_WRITERS)
                )
            self._pending_bytes += piece.size + 1024
            if self._pending_bytes > MAX_PENDING_BYTES:
                self.synchronize()

    def read(self, *trips: Sequence[Piece], meanwhile: Meanwhile = None) -> None:
        """Fill each piece, once all earlier work is done. The GPU fetches one trip while the host
        empties the last."""
        staging, count = self._fetch(trips[0])
        if meanwhile:
            self._batch_dispatches = MEANWHILE_BATCH_DISPATCHES
            meanwhile()
            self._batch_dispatches = BATCH_DISPATCHES
            self.flush()
        for pieces in trips:
            self._touch_while_busy(pieces, staging)
        for pieces, following in zip_longest(trips, trips[1:]):
            fetched = staging, count
            if following:
                staging, count = self._fetch(following)
            self._empty(*fetched, pieces)
        self._pending_submits = self._pending_bytes = 0

    def synchronize(self) -> None:
        self.read([(self.parameters.buffer, 0, np.empty(4, np.uint8))])

    def confirm(self) -> None:
        """Submit all work, and raise unless it ran."""
        if self._batch.commands or self._counter.has_writes or not self._counter.is_confirmed:
            self.synchronize()

    def close(self) -> None:
        self._spare_staging, self._staged = [], None

    def _fetch(self, pieces: Sequence[Piece]) -> tuple[native.Mapping, int]:
        """The buffer that gets the pieces and then the counter, and what that must read."""
        total = sum([piece.size for _, _, piece in pieces], COUNT_BYTES)
        # Until it is unmapped again nothing else may use it, also after an interrupt.
        staging = self._spare_staging.pop() if self._spare_staging else None
        if staging is None or staging.size < total:
            usage = webgpu.BufferUsage.MAP_READ | webgpu.BufferUsage.COPY_DST
            size = size_class(max(min(2 * total, TRANSFER_BYTES + COUNT_BYTES), total, 1 << 16))
            staging = native.Mapping(self._device, create_buffer(self._device, size, usage), size)
        copies, offset = [], 0
        for handle, start, piece in pieces:
            copies.append((handle, start, staging.buffer, offset, piece.size))
            offset += piece.size
        copies.append((self._counter.buffer, 0, staging.buffer, offset, COUNT_BYTES))
        self.submit(copies)
        staging.request(total)
        return staging, self._counter.expected

    def _touch_while_busy(self, pieces: Sequence[Piece], staging: native.Mapping) -> None:
        """The first write to new memory is slow, and a wait has time for it."""
        for _, _, piece in pieces:
            if piece.size >= 2 * THREAD_BYTES and not staging.is_ready():
                pages = (piece[part][::PAGESIZE] for part in self._parts(piece.size))
                _copiers.share(partial(each.fill, 0) for each in pages)

    def _empty(self, staging: native.Mapping, count: int, pieces: Sequence[Piece]) -> None:
        self._wait_for(staging)
        total = sum([piece.size for _, _, piece in pieces], COUNT_BYTES)
        mapped, offset = staging.contents(total), 0
        self._counter.confirm(mapped[-COUNT_BYTES:], count)
        for _, _, piece in pieces:
            self._copy(piece, mapped[offset : offset + piece.size], staging)
            offset += piece.size
        staging.unmap()
        self._spare_staging.append(staging)

    def _copy(self, target: Bytes, source: Bytes, owner: native.Mapping) -> None:
        if source.size < 2 * THREAD_BYTES:
            target[:] = source
        else:
            parts = self._parts(source.size)
            _copiers.share(partial(_copy, target[part], source[part], owner) for part in parts)

    def _write(self, buffer: Buffer, offset: int, data: Bytes) -> None:
        """It takes the Buffer, so that a thread that an interrupt leaves behind holds the lease."""
        if data.size % 4:
            data = np.concatenate([data, np.zeros(-data.size % 4, np.uint8)])
        self._counter.has_writes = True
        native.write(self._device, buffer.allocation.handle, offset, data)

    def _parts(self, nbytes: int, most: int = CORES) -> list[slice]:
        threads = min(self._threads, most, nbytes // THREAD_BYTES)
        step = -(-nbytes // (threads * 4096)) * 4096
        return [slice(start, start + step) for start in range(0, nbytes, step)]

    def _wait_for(self, staging: native.Mapping) -> None:
        """wgpu's own wait would hold Ctrl-C back until the GPU is done."""
        began = time.perf_counter()
        while not staging.is_ready():
            waited = time.perf_counter() - began
            if waited > self._spin_seconds:
                time.sleep(min(waited / 128, 0.002))


def _copy(target: Bytes, source: Bytes, owner: native.Mapping) -> None:
    """`owner` keeps the memory mapped for a thread that an interrupt leaves behind."""
    target[:] = source
