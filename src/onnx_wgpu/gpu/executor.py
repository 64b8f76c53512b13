"""Runs Plans on one wgpu device, and moves bytes to and from it."""

import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

import numpy as np
import wgpu
from numpy.typing import NDArray

from onnx_wgpu.core.capabilities import Capabilities
from onnx_wgpu.core.dtypes import pack
from onnx_wgpu.core.errors import DeviceError, InvalidArgumentError
from onnx_wgpu.core.plan import Constant, Plan, padded
from onnx_wgpu.core.shapes import round_up
from onnx_wgpu.gpu.adapters import describe
from onnx_wgpu.gpu.batch import PARAMETER_BUFFER_BYTES, Batch
from onnx_wgpu.gpu.failures import cause, refuse_after_fork
from onnx_wgpu.gpu.memory import Allocation, Buffer, Memory, OutOfMemory, bucket
from onnx_wgpu.gpu.pipelines import Pipelines

Bytes = NDArray[np.uint8]
T = TypeVar("T")

#: A submit costs about as much as ten dispatches, and the GPU idles until it comes.
BATCH_DISPATCHES = 32
#: The host waits for the GPU once it is this far ahead, which bounds the memory of pending work.
MAX_PENDING_SUBMITS = 64
MAX_PENDING_BYTES = 256 << 20
#: Transfers go through staging memory in pieces of at most this size.
TRANSFER_BYTES = 64 << 20


class Executor:
    """Safe to share between threads. Entering it takes its lock and checks that it is usable."""

    def __init__(self, device: Any, capabilities: Capabilities) -> None:
        self.device = device
        self.adapter = describe(device.adapter)
        self.capabilities = capabilities
        self._lock = threading.RLock()
        self._unusable = ""
        usage = wgpu.BufferUsage.UNIFORM | wgpu.BufferUsage.COPY_DST | wgpu.BufferUsage.COPY_SRC
        try:
            self._parameters = device.create_buffer(size=PARAMETER_BUFFER_BYTES, usage=usage)
        except wgpu.GPUError as error:
            raise DeviceError(f"the device cannot be used: {cause(error)}") from None
        self.pipelines = Pipelines(device, self._parameters)
        self.memory = Memory(device, capabilities.buffer_bytes, self.pipelines.forget)
        self._batch = Batch(0, self.pipelines)
        self._constants: WeakKeyDictionary[Constant, Buffer] = WeakKeyDictionary()
        self._staging: Any = None
        self._mappings: list[Any] = []
        self._pending_submits = 0
        self._pending_bytes = 0

    def __enter__(self) -> None:
        refuse_after_fork()
        self._lock.acquire()
        if self._unusable:
            self._lock.release()
            raise DeviceError(self._unusable)

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        try:
            if error is not None and isinstance(error, wgpu.GPUError):
                # Pending work is gone, so no later result could be trusted.
                self._unusable = f"the device is lost; open a new one. It reported: {cause(error)}"
                raise DeviceError(self._unusable) from None
        finally:
            self._lock.release()

    def run(self, plan: Plan, inputs: Sequence[Buffer]) -> list[Buffer]:
        """Start a plan. Returns its buffers but for the scratch, by their numbers."""
        with self:
            buffers, allocations = self.buffers_for(plan, inputs)
            try:
                for dispatch in plan.dispatches:
                    self._batch.add(dispatch, allocations, plan.window_bytes)
                    if len(self._batch.commands) >= BATCH_DISPATCHES:
                        self.flush()
            finally:
                # Submitting a buffer that the user has destroyed meanwhile would abort the process.
                if self._batch.uses_shared_buffer:
                    self.flush()
            return buffers

    def buffers_for(
        self, plan: Plan, inputs: Sequence[Buffer]
    ) -> tuple[list[Buffer], list[Allocation]]:
        """A plan's buffers but for the scratch, and the allocations of all of them."""
        buffers = [*inputs, *map(self._constant, plan.constants)]
        for nbytes in plan.result_bytes:
            is_status = len(buffers) == plan.status
            buffers.append(
                self.upload(np.zeros(4, np.uint8))
                if is_status
                else self._retrying(self.memory.lease, nbytes)
            )
        allocations = [buffer.allocation for buffer in buffers]
        if plan.scratch_bytes:
            allocations += self._retrying(self.memory.scratch, plan.scratch_bytes)
        return buffers, allocations

    def upload(self, data: Bytes, *, exact: bool = False) -> Buffer:
        with self:
            # A write overtakes the open batch, so it must not land in a buffer that the batch uses.
            buffer = self._retrying(
                self.memory.lease, data.size, not_in_batch=self._batch.number, exact=exact
            )
            for start in range(0, data.size, TRANSFER_BYTES):
                piece = data[start : start + TRANSFER_BYTES]
                if piece.size % 4:
                    piece = np.concatenate([piece, np.zeros(-piece.size % 4, np.uint8)])
                self.device.queue.write_buffer(buffer.allocation.handle, start, piece)
                self._pending_bytes += piece.size + 1024
                if self._pending_bytes > MAX_PENDING_BYTES:
                    self.synchronize()
            return buffer

    def download(self, ranges: Sequence[tuple[Buffer, int]]) -> list[Bytes]:
        """The first so many bytes of each buffer. Small ones share one trip."""
        results = [np.empty(round_up(nbytes, 4), np.uint8) for _, nbytes in ranges]
        trips: list[list[tuple[Any, int, Bytes]]] = [[]]
        room = TRANSFER_BYTES
        for (buffer, _), result in zip(ranges, results, strict=True):
            for start in range(0, result.size, TRANSFER_BYTES):
                piece = result[start : start + TRANSFER_BYTES]
                if piece.size > room:
                    trips.append([])
                    room = TRANSFER_BYTES
                trips[-1].append((buffer.allocation.handle, start, piece))
                room -= piece.size
        with self:
            for buffer, _ in ranges:
                if buffer.allocation.shared:
                    self.pipelines.check_usable(buffer.allocation)
            for trip in filter(None, trips):
                self.read(trip)
        return results

    def read(self, pieces: Sequence[tuple[Any, int, Bytes]]) -> None:
        """Fill each array from a wgpu buffer and offset, once all earlier work is done."""
        total = sum(piece.size for _, _, piece in pieces)
        if self._staging is None or self._staging.size < total:
            usage = wgpu.BufferUsage.MAP_READ | wgpu.BufferUsage.COPY_DST
            self._staging = self.memory.create(bucket(max(total, 1 << 16)), usage)
        # Until it is unmapped again nothing else may use it, also after an interrupt.
        staging, self._staging = self._staging, None
        encoder = self._encode_batch()
        offset = 0
        for handle, start, piece in pieces:
            encoder.copy_buffer_to_buffer(handle, start, staging, offset, piece.size)
            offset += piece.size
        self._submit(encoder)
        try:
            # wgpu calls back into the promise, so it must outlive a wait that Ctrl-C ends.
            self._mappings.append(staging.map_async("READ_NOSYNC", 0, total))
            for mapping in self._mappings:
                mapping.sync_wait()
        except RuntimeError as error:
            raise wgpu.GPUError(str(error)) from None
        self._mappings.clear()
        mapped = np.frombuffer(staging.read_mapped(0, total, copy=False), np.uint8)
        offset = 0
        for _, _, piece in pieces:
            piece[:] = mapped[offset : offset + piece.size]
            offset += piece.size
        del mapped
        staging.unmap()
        self._staging = staging
        self._pending_submits = self._pending_bytes = 0

    def adopt(self, handle: Any, nbytes: int) -> Buffer:
        """A user's wgpu buffer; or a copy of it, if it lacks the padding that kernels read."""
        if not isinstance(handle, wgpu.GPUBuffer) or handle._device is not self.device:
            raise InvalidArgumentError("expected a wgpu buffer of this device")
        needed = wgpu.BufferUsage.STORAGE | wgpu.BufferUsage.COPY_SRC
        if handle.usage & needed != needed or handle.map_state != "unmapped":
            raise InvalidArgumentError("the buffer must be unmapped, for STORAGE and COPY_SRC use")
        if handle.size < round_up(nbytes, 4):
            raise InvalidArgumentError(f"the buffer has {handle.size} bytes, not {nbytes}")
        with self:
            if nbytes == 0:
                return self._retrying(self.memory.lease, 0)
            theirs = Allocation(handle, shared=True)
            self.pipelines.check_usable(theirs)
            if handle.size >= padded(nbytes) and handle.size % 4 == 0:
                return Buffer(theirs)
            copy = self._retrying(self.memory.lease, nbytes)
            encoder = self._encode_batch()
            encoder.copy_buffer_to_buffer(handle, 0, copy.allocation.handle, 0, round_up(nbytes, 4))
            self._submit(encoder)
            return copy

    def share(self, buffer: Buffer) -> Any:
        """The wgpu buffer, with all work on it submitted. It leaves the pool for good."""
        with self:
            self.flush()
            buffer.allocation.shared = True
            self.pipelines.forget(buffer.allocation)
            return buffer.allocation.handle

    def flush(self) -> None:
        with self:
            if self._batch.commands:
                self._submit(self._encode_batch())
                if self._pending_submits > MAX_PENDING_SUBMITS:
                    self.synchronize()

    def synchronize(self) -> None:
        with self:
            self.read([(self._parameters, 0, np.empty(4, np.uint8))])

    def release_idle(self) -> None:
        """Give back to the driver all memory that no tensor holds."""
        with self:
            self.synchronize()
            self.memory.release_idle()
            self.synchronize()

    def close(self) -> None:
        refuse_after_fork()
        with self._lock:
            self._constants.clear()
            with suppress(DeviceError):  # It is lost or closed already.
                self.release_idle()
            self._staging = None
            self._unusable = "the device is closed"

    def write_parameters(self, batch: Batch) -> None:
        if batch.parameters:
            self.device.queue.write_buffer(self._parameters, 0, batch.parameters)

    def _encode_batch(self) -> Any:
        encoder = self.device.create_command_encoder()
        if self._batch.commands:
            self.write_parameters(self._batch)
            self._batch.encode(encoder.begin_compute_pass())
        return encoder

    def _submit(self, encoder: Any) -> None:
        commands = encoder.finish()
        self._batch = Batch(self._batch.number + 1, self.pipelines)
        self.device.queue.submit([commands])
        self._pending_submits += 1

    def _constant(self, constant: Constant) -> Buffer:
        if constant not in self._constants:
            data = pack(constant.array, constant.dtype)
            self._constants[constant] = self.upload(data, exact=data.size > 1 << 16)
        return self._constants[constant]

    def _retrying(self, allocate: Callable[..., T], *args: object, **kwargs: object) -> T:
        try:
            return allocate(*args, **kwargs)
        except OutOfMemory:
            self.release_idle()
            return allocate(*args, **kwargs)
