"""The C functions on the hot path, and what the Python API does not wrap, for either engine.

Python raises a KeyboardInterrupt in whatever Python code runs next, and a finalizer or a callback
from C would swallow it. So the finalizers and callbacks here run no Python.
"""

from collections.abc import Callable, Iterable, Sequence
from functools import cache, partial, wraps
from typing import Any, Concatenate, ParamSpec, TypeVar, cast

import numpy as np

from onnx_wgpu.core.dtypes import Bytes
from onnx_wgpu.gpu import webgpu
from onnx_wgpu.gpu.engines import Engine, engine_of
from onnx_wgpu.gpu.failures import in_forked_children

P = ParamSpec("P")
T = TypeVar("T")

#: A dispatch, ready to encode: pipeline, bind group, the offset of its parameters, grid, and work.
Command = tuple[Any, Any, Any, int, int, int]
#: Source and its offset, target and its offset, bytes.
Copy = tuple[Any, int, Any, int, int]

#: The engine calls these later, also if Ctrl-C has ended the wait for them.
_awaited_callbacks: set[Any] = set()


def engine(thing: Any) -> Engine:
    return cast(Engine, engine_of(thing))


@cache
def _finalizer(api: Any, kind: str) -> Callable[[Any], object]:
    """Releases a handle, but not in a forked child, where the same object turns into `id`."""
    release: Any = partial(getattr(api.lib, f"wgpu{kind}Release"))
    in_forked_children(partial(release.__setstate__, (id, (), None, None)))
    return cast(Callable[[Any], object], release)


def _checked(function: Callable[Concatenate[Any, Any, P], T]) -> Callable[Concatenate[Any, P], T]:
    """Give it the engine's `api` first, and raise what the engine reports meanwhile. The Python API
    does that for each C call, at twice its cost."""
    name = function.__name__

    @wraps(function)
    def checked(owner: Any, /, *args: P.args, **kwargs: P.kwargs) -> T:
        own = engine(owner)
        own.capture(name)
        try:
            result = function(own.api, owner, *args, **kwargs)
        finally:
            error = own.release(name)
        if error:
            raise webgpu.GPUError(error[1])
        return result

    return checked


@_checked
def call(api: Any, device: Any, work: Callable[[], T]) -> T:
    """For work with the Python API. Its errors are then of one class, and this thread's own."""
    return work()


@_checked
def create_buffer(api: Any, device: Any, size: int, usage: int) -> Any:
    """A handle, as every buffer here is. Only users get the Python API's objects."""
    descriptor = api.ffi.new("WGPUBufferDescriptor *", {"usage": usage, "size": size})
    buffer = api.lib.wgpuDeviceCreateBuffer(device._internal, descriptor)
    return api.ffi.gc(buffer, _finalizer(api, "Buffer"))


def is_buffer_of(device: Any, buffer: Any) -> bool:
    return isinstance(buffer, engine(device).api.GPUBuffer) and buffer._device is device


def buffer_handle(buffer: Any) -> Any:
    api = engine(buffer).api
    api.lib.wgpuBufferAddRef(buffer._internal)
    return api.ffi.gc(buffer._internal, _finalizer(api, "Buffer"))


def buffer_object(device: Any, handle: Any, size: int, usage: int) -> Any:
    api = engine(device).api
    api.lib.wgpuBufferAddRef(handle)
    return api.GPUBuffer("", api.ffi.cast("WGPUBuffer", handle), device, size, usage, "unmapped")


def pipeline_handle(pipeline: Any) -> Any:
    api = engine(pipeline).api
    api.lib.wgpuComputePipelineAddRef(pipeline._internal)
    return api.ffi.gc(pipeline._internal, _finalizer(api, "ComputePipeline"))


@_checked
def bind_group(api: Any, device: Any, layout: Any, ranges: Sequence[tuple[Any, int, int]]) -> Any:
    """Each range is a buffer, an offset and a size."""
    ffi, lib, null = api.ffi, api.lib, api.ffi.NULL
    fields = [(null, number, *bound) for number, bound in enumerate(ranges)]
    entries = ffi.new("WGPUBindGroupEntry[]", fields)
    descriptor = ffi.new(
        "WGPUBindGroupDescriptor *", (null, (null, 0), layout._internal, len(fields), entries)
    )
    group = lib.wgpuDeviceCreateBindGroup(device._internal, descriptor)
    return ffi.gc(group, _finalizer(api, "BindGroup"))


def dynamic_offset(device: Any, offset: int) -> Any:
    """As a C array, which cffi would otherwise build at every dispatch."""
    return engine(device).api.ffi.new("uint32_t[1]", (offset,))


@_checked
def write(api: Any, device: Any, buffer: Any, offset: int, data: Bytes | bytearray) -> None:
    queue, source = device.queue._internal, api.ffi.from_buffer(data)
    api.lib.wgpuQueueWriteBuffer(queue, buffer, offset, source, len(data))


@_checked
def encode(api: Any, device: Any, commands: Sequence[Command], copies: Iterable[Copy]) -> Any:
    """A command buffer of the dispatches, and then the copies."""
    ffi, lib = api.ffi, api.lib
    encoder = lib.wgpuDeviceCreateCommandEncoder(device._internal, ffi.NULL)
    encoder = ffi.gc(encoder, _finalizer(api, "CommandEncoder"))
    if commands:
        compute_pass = lib.wgpuCommandEncoderBeginComputePass(encoder, ffi.NULL)
        compute_pass = ffi.gc(compute_pass, _finalizer(api, "ComputePassEncoder"))
        _dispatch(lib, compute_pass, commands)
    for source, start, target, offset, size in copies:
        lib.wgpuCommandEncoderCopyBufferToBuffer(encoder, source, start, target, offset, size)
    finished = lib.wgpuCommandEncoderFinish(encoder, ffi.NULL)
    return ffi.gc(finished, _finalizer(api, "CommandBuffer"))


def fill_pass(compute_pass: Any, commands: Iterable[Command]) -> None:
    """Encode into a compute pass of the Python API, and end it."""
    _dispatch(engine(compute_pass).api.lib, compute_pass._internal, commands)


def _dispatch(lib: Any, compute_pass: Any, commands: Iterable[Command]) -> None:
    set_pipeline = lib.wgpuComputePassEncoderSetPipeline
    set_bind_group = lib.wgpuComputePassEncoderSetBindGroup
    dispatch = lib.wgpuComputePassEncoderDispatchWorkgroups
    current = None
    for pipeline, group, offset, x, y, _ in commands:
        if pipeline is not current:
            set_pipeline(compute_pass, current := pipeline)
        set_bind_group(compute_pass, 0, group, 1, offset)
        dispatch(compute_pass, x, y, 1)
    lib.wgpuComputePassEncoderEnd(compute_pass)


@_checked
def submit(api: Any, device: Any, command_buffer: Any, receipt: list[None]) -> None:
    """`receipt` grows in the same C call that submits, so no interrupt comes between the two."""
    receipt.extend(map(api.lib.wgpuQueueSubmit, [device.queue._internal], [1], [[command_buffer]]))


@_checked
def _map(api: Any, device: Any, buffer: Any, mode: int, nbytes: int, request: Any) -> None:
    api.lib.wgpuBufferMapAsync(buffer, mode, 0, nbytes, request)


class Mapping:
    """Maps one buffer, again and again, without the Python API's polling thread."""

    def __init__(self, device: Any, buffer: Any, size: int, *, for_write: bool = False) -> None:
        self.buffer, self.size = buffer, size
        self._device, self._engine = device, engine(device)
        ffi, lib = self._engine.api.ffi, self._engine.api.lib
        self._mode = lib.WGPUMapMode_Write if for_write else lib.WGPUMapMode_Read
        self._range = (
            lib.wgpuBufferGetMappedRange if for_write else lib.wgpuBufferGetConstMappedRange
        )
        self._statuses: list[int] = []
        # The status is the first argument, and C lets a function ignore the others.
        self._callback = ffi.callback("void(uint32_t)", self._statuses.append)
        self._request = ffi.new("WGPUBufferMapCallbackInfo *")
        self._request.mode = lib.WGPUCallbackMode_AllowProcessEvents
        self._request.callback = ffi.cast("WGPUBufferMapCallback", self._callback)

    def request(self, nbytes: int) -> None:
        _awaited_callbacks.add(self._callback)
        _map(self._device, self.buffer, self._mode, nbytes, self._request[0])

    def is_ready(self) -> bool:
        self._engine.poll(self._device)
        return bool(self._statuses)

    def contents(self, nbytes: int) -> Bytes:
        """Valid until `unmap`, and only while this object lives."""
        api = self._engine.api
        _awaited_callbacks.discard(self._callback)
        is_mapped = self._statuses.pop() == api.lib.WGPUMapAsyncStatus_Success
        if not is_mapped or not (address := self._range(self.buffer, 0, nbytes)):
            raise webgpu.GPUError("a result could not be mapped")
        return np.frombuffer(api.ffi.buffer(address, nbytes), np.uint8)

    def unmap(self) -> None:
        self._engine.api.lib.wgpuBufferUnmap(self.buffer)
