"""Uploads through mapped buffers that are kept, for an engine whose own writes allocate."""

from collections.abc import Callable
from typing import Any

from onnx_wgpu.core.dtypes import Bytes
from onnx_wgpu.gpu import native, webgpu
from onnx_wgpu.gpu.counter import SubmitCounter
from onnx_wgpu.gpu.memory import create_buffer, size_class

#: One is filled while the GPU empties another.
MAX_BUFFERS = 3
_USAGE = webgpu.BufferUsage.MAP_WRITE | webgpu.BufferUsage.COPY_SRC


class StagedWrites:
    """Call it under the device's lock. A buffer is off the list while it is used, so an interrupt
    only loses it."""

    def __init__(
        self,
        device: Any,
        counter: SubmitCounter,
        wait_for: Callable[[native.Mapping], None],
        copy: Callable[[Bytes, Bytes, native.Mapping], None],
    ) -> None:
        self._device, self._counter = device, counter
        self._wait_for, self._copy = wait_for, copy
        #: Each has been asked to map, the oldest first.
        self._kept: list[native.Mapping] = []

    def write(self, target: Any, offset: int, data: Bytes) -> None:
        """The data is a whole number of words. It lands after all that has been submitted."""
        staging = self._take(data.size)
        self._wait_for(staging)
        self._copy(staging.contents(staging.size)[: data.size], data, staging)
        staging.unmap()
        self._counter.submit((), [(staging.buffer, 0, target, offset, data.size)], [])
        staging.request(staging.size)
        self._kept.append(staging)

    def _take(self, nbytes: int) -> native.Mapping:
        kept = self._kept
        for position, staging in enumerate(kept):
            if staging.size >= nbytes and (len(kept) == MAX_BUFFERS or staging.is_ready()):
                return kept.pop(position)
        if len(kept) == MAX_BUFFERS:
            self._wait_for(kept[0])
            kept.pop(0).contents(4)  # That ends the wait for its callback.
        size = size_class(nbytes)
        buffer = create_buffer(self._device, size, _USAGE)
        staging = native.Mapping(self._device, buffer, size, for_write=True)
        staging.request(size)
        return staging
