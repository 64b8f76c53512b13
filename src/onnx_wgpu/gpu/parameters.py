"""The uniform buffer from which every dispatch takes its parameters, at a dynamic offset."""

from array import array
from typing import Any

from onnx_wgpu.core.plan import PARAMETER_BYTES
from onnx_wgpu.gpu import native, webgpu

BUFFER_BYTES = 1 << 20
_USAGE = webgpu.BufferUsage.UNIFORM | webgpu.BufferUsage.COPY_DST | webgpu.BufferUsage.COPY_SRC


def create_parameter_buffer(device: Any) -> Any:
    return native.create_buffer(device, BUFFER_BYTES, _USAGE)


class Parameters:
    """One filling of the buffer. Blocks stay where they are put, so a replay writes none."""

    def __init__(self, device: Any, buffer: Any) -> None:
        self.buffer = buffer
        self._device = device
        self._alignment: int = device.limits["min-uniform-buffer-offset-alignment"]
        self._offsets: dict[tuple[int, ...], Any] = {}
        self._data = bytearray()
        self._written = 0

    def has_room(self, dispatches: int) -> bool:
        return len(self._data) + dispatches * PARAMETER_BYTES <= BUFFER_BYTES

    def offset(self, words: tuple[int, ...]) -> Any:
        offset = self._offsets.get(words)
        if offset is None:
            offset = native.dynamic_offset(self._device, len(self._data))
            block = array("I", words).tobytes()
            self._data += block + bytes(-len(block) % self._alignment)
            self._offsets[words] = offset
        return offset

    def write(self) -> bool:
        """Send the new blocks, all at once. Returns whether there were any."""
        if self._written == len(self._data):
            return False
        native.write(self._device, self.buffer, self._written, self._data[self._written :])
        self._written = len(self._data)
        return True
