"""Runs Plans on one wgpu device, and moves bytes to and from it."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import wraps
from operator import attrgetter
from typing import Any, Concatenate, ParamSpec, TypeVar

import numpy as np

from onnx_wgpu.core.capabilities import Capabilities
from onnx_wgpu.core.dtypes import Bytes
from onnx_wgpu.core.errors import DeviceError, InvalidArgumentError
from onnx_wgpu.core.plan import MAILBOX, Constant, Plan, padded
from onnx_wgpu.core.shapes import round_up
from onnx_wgpu.gpu import native, webgpu
from onnx_wgpu.gpu.adapters import describe
from onnx_wgpu.gpu.attached import Attached
from onnx_wgpu.gpu.engines import engine_of
from onnx_wgpu.gpu.failures import cause, refuse_after_fork
from onnx_wgpu.gpu.memory import USAGE, Allocation, Buffer, Memory, OutOfMemory
from onnx_wgpu.gpu.pipelines import Pipelines
from onnx_wgpu.gpu.queue import TRANSFER_BYTES, Meanwhile, Piece, Queue
from onnx_wgpu.gpu.recorder import Recorder
from onnx_wgpu.gpu.results import ResultMemory

P = ParamSpec("P")
T = TypeVar("T")

_CLEAR_STATUS = np.zeros(4, np.uint8)
_ALLOCATION = attrgetter("allocation")


def exclusive(
    method: Callable[Concatenate[Executor, P], T],
) -> Callable[Concatenate[Executor, P], T]:
    """Run under the device's lock, if the device is usable.

    This is no context manager, because Ctrl-C can end a Python `__exit__` before its first line.
    """

    @wraps(method)
    def locked(self: Executor, /, *args: P.args, **kwargs: P.kwargs) -> T:
        refuse_after_fork()
        with self._lock:
            if self._unusable:
                raise DeviceError(self._unusable)
            try:
                if self._was_interrupted:
                    self._recover()
                self.pipelines.spare_time.begin_use()
                result = method(self, *args, **kwargs)
                self.pipelines.spare_time.end_use()
                return result
            except webgpu.GPUError as error:
                # Pending work is gone, so no later result could be trusted.
                self._unusable = f"the device is lost; open a new one. It reported: {cause(error)}"
                raise DeviceError(self._unusable) from None
            except BaseException:
                self._was_interrupted = True
                raise

    return locked


class Executor:
    """Safe to share between threads, and to interrupt anywhere."""

    def __init__(self, device: Any, capabilities: Capabilities) -> None:
        self.device = device
        self.adapter = describe(device.adapter)
        self.capabilities = capabilities
        self.pipelines = Pipelines(device, threaded=self.adapter.is_threaded)
        try:
            self.queue = Queue(device, self.adapter, capabilities.hardware, self.pipelines)
        except webgpu.GPUError as error:
            raise DeviceError(f"the device cannot be used: {cause(error)}") from None
        self.recorder = Recorder(device, self.pipelines, self.queue, capabilities.hardware)
        largest = capabilities.buffer_bytes
        self.memory = Memory(device, largest, self.queue.open_batch, self.recorder.forget)
        self._constants: Attached[Constant, Buffer] = Attached()
        self._plan_constants: Attached[Plan, tuple[list[Buffer], list[Allocation]]] = Attached()
        self._results = ResultMemory()
        self._lock = threading.RLock()
        self._unusable = ""
        self._was_interrupted = False
        self._is_running_shared = False

    def check_usable(self) -> None:
        refuse_after_fork()
        if self._unusable:
            raise DeviceError(self._unusable)

    @exclusive
    def exclusively(self, work: Callable[[], T]) -> T:
        """For work on the queue, the memory or the recorder from outside."""
        return work()

    @exclusive
    def run(self, plan: Plan, inputs: Sequence[Buffer]) -> list[Buffer]:
        """Start a plan. Returns its buffers but for the scratch, by their numbers."""
        self.recorder.prepare(plan)
        buffers, allocations = self.buffers_for(plan, inputs)
        if any(buffer.allocation.shared for buffer in inputs):
            self._run_shared(plan, allocations)
        else:
            self.recorder.replay(plan, allocations)
        return buffers

    def buffers_for(
        self, plan: Plan, inputs: Sequence[Buffer]
    ) -> tuple[list[Buffer], list[Allocation]]:
        """A plan's buffers but for the scratch, and the allocations of all of them."""
        constants, held = self._plan_constants.get(plan) or self._constants_of(plan)
        results = [
            self.upload(_CLEAR_STATUS) if number == plan.status else self._lease(nbytes)
            for number, nbytes in enumerate(plan.result_bytes, len(inputs) + len(constants))
        ]
        allocations = [*map(_ALLOCATION, inputs), *held, *map(_ALLOCATION, results)]
        if plan.scratch_bytes:
            allocations += self._retrying(self.memory.scratch, plan.scratch_bytes)
        return [*inputs, *constants, *results], allocations

    @exclusive
    def upload(self, data: Bytes) -> Buffer:
        buffer = self._retrying(self.memory.lease, data.size, for_write=True)
        self.queue.write(buffer, 0, data)
        return buffer

    @exclusive
    def upload_constant(self, constant: Constant, pieces: Iterable[Bytes]) -> Buffer:
        """Its packed bytes come in order, and in whole words but for the last piece."""
        nbytes, offset = constant.nbytes, 0
        buffer = self._retrying(self.memory.lease, nbytes, for_write=True, exact=nbytes > 1 << 16)
        for piece in pieces:
            self.queue.write(buffer, offset, piece)
            offset += piece.size
        self._constants.put(constant, buffer)
        return buffer

    @exclusive
    def download(
        self, ranges: Sequence[tuple[Buffer, int]], meanwhile: Meanwhile = None
    ) -> list[Bytes]:
        """The start of each buffer, up to its length in bytes. Small ones share one trip."""
        results = []
        trips: list[list[Piece]] = [[]]
        room = TRANSFER_BYTES
        for buffer, nbytes in ranges:
            if buffer.allocation.shared:
                self.recorder.check_usable(buffer.allocation)
            results.append(result := self._results.empty(round_up(nbytes, 4)))
            for start in range(0, result.size, TRANSFER_BYTES):
                piece = result[start : start + TRANSFER_BYTES]
                if piece.size > room:
                    trips.append([])
                    room = TRANSFER_BYTES
                trips[-1].append((buffer.allocation.handle, start, piece))
                room -= piece.size
        if trips[0]:
            self.queue.read(*trips, meanwhile=meanwhile)
        return results

    @exclusive
    def adopt(self, buffer: Any, nbytes: int) -> Buffer:
        """A user's wgpu buffer; or a copy of it, if it lacks the padding that kernels read."""
        if (engine := engine_of(buffer)) and engine.name != self.adapter.engine:
            raise InvalidArgumentError(
                f"this buffer is of the engine {engine.name}, and the device runs on "
                f"{self.adapter.engine}; make it on `device.wgpu_device`, or choose an engine"
            )
        if not native.is_buffer_of(self.device, buffer):
            raise InvalidArgumentError("expected a wgpu buffer of this device")
        needed = webgpu.BufferUsage.STORAGE | webgpu.BufferUsage.COPY_SRC
        if buffer.usage & needed != needed or buffer.map_state != "unmapped":
            raise InvalidArgumentError("the buffer must be unmapped, for STORAGE and COPY_SRC use")
        if buffer.size < round_up(nbytes, 4):
            raise InvalidArgumentError(f"the buffer has {buffer.size} bytes, not {nbytes}")
        if nbytes == 0:
            return self._lease(0)
        theirs = Allocation(native.buffer_handle(buffer), buffer.size, shared=buffer)
        self.recorder.check_usable(theirs)
        if buffer.size >= padded(nbytes) and buffer.size % 4 == 0:
            return Buffer(theirs)
        copy = self._lease(nbytes)
        self.queue.submit([(theirs.handle, 0, copy.allocation.handle, 0, round_up(nbytes, 4))])
        return copy

    @exclusive
    def share(self, buffer: Buffer) -> Any:
        """The wgpu buffer, with all work on it done. It leaves the pool for good."""
        self.queue.confirm()
        own = buffer.allocation
        if not own.shared:
            own.shared = native.buffer_object(self.device, own.handle, own.size, USAGE)
            self.recorder.forget(own)
        return own.shared

    @exclusive
    def room(self, wanted: int) -> int:
        """How many of these bytes could be had now. WebGPU does not say, so it asks for them."""
        if self.adapter.shares_memory and hasattr(os, "sysconf"):  # It would promise any amount.
            wanted = min(wanted, os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"))
        self.queue.synchronize()
        given = self.memory.probe(wanted)
        self.queue.synchronize()  # The driver gets them back.
        return given

    @exclusive
    def flush(self) -> None:
        self.queue.flush()

    @exclusive
    def synchronize(self) -> None:
        self.queue.synchronize()

    @exclusive
    def release_idle(self) -> None:
        """Give back to the driver all memory that no tensor holds."""
        self.queue.synchronize()
        self.memory.release_idle()
        self._results.clear()
        self.queue.synchronize()

    def close(self) -> None:
        refuse_after_fork()
        with self._lock:
            self.pipelines.close()
            self._constants.clear()
            self._plan_constants.clear()
            with suppress(DeviceError):  # It is lost or closed already.
                self.release_idle()
            self._unusable = "the device is closed"
            self.recorder.clear()
            self.queue.close()

    def _run_shared(self, plan: Plan, allocations: list[Allocation]) -> None:
        """Submitting a buffer that the user has destroyed meanwhile would abort the process. So
        the plan has its batches to itself, and if it fails the open one is discarded."""
        self.queue.flush()
        for allocation in allocations:
            if allocation.shared:
                self.recorder.check_usable(allocation)
        self._is_running_shared = True
        self.recorder.play(plan, allocations)
        self.queue.flush()
        self._is_running_shared = False

    def _recover(self) -> None:
        """Earlier calls own the open batch and their buffers. The rest is cache, maybe torn."""
        self.queue.recover(discard=self._is_running_shared)
        self.recorder.clear()
        self._constants.discard(MAILBOX)  # A split dispatch may have run only in part.
        self._plan_constants.clear()
        self.memory.recover()
        self._was_interrupted = self._is_running_shared = False

    def _constants_of(self, plan: Plan) -> tuple[list[Buffer], list[Allocation]]:
        buffers = list(map(self._constant, plan.constants))
        self._plan_constants.put(plan, found := (buffers, list(map(_ALLOCATION, buffers))))
        return found

    def _constant(self, constant: Constant) -> Buffer:
        buffer = self._constants.get(constant)
        return buffer or self.upload_constant(constant, [constant.packed()])

    def _lease(self, nbytes: int) -> Buffer:
        return self._retrying(self.memory.lease, nbytes)

    def _retrying(self, allocate: Callable[..., T], *args: object, **kwargs: object) -> T:
        try:
            return allocate(*args, **kwargs)
        except OutOfMemory:
            self.release_idle()
            return allocate(*args, **kwargs)
