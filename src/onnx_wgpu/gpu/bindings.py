"""Bind groups, cached for as long as their buffers live."""

from typing import Any

from onnx_wgpu.core.errors import DeviceError
from onnx_wgpu.core.plan import PARAMETER_BYTES
from onnx_wgpu.gpu import native
from onnx_wgpu.gpu.failures import survivable
from onnx_wgpu.gpu.memory import Allocation

MAX_BIND_GROUPS = 8192

#: A layout, the allocation and offset of each storage binding, and the most bytes that one covers.
Key = tuple[Any, tuple[tuple[Allocation, int], ...], int]


class BindGroups:
    """Whole windows are bound, not tensors, so a group serves every shape that fits."""

    def __init__(self, device: Any, parameter_buffer: Any) -> None:
        self._device = device
        self._parameter_buffer = parameter_buffer
        self._groups: dict[Key, Any] = {}
        self._holders: dict[Allocation, set[Key]] = {}

    def get(self, key: Key) -> Any:
        return self._groups.get(key) or self._create(key)

    def forget(self, allocation: Allocation) -> None:
        """Drop the groups that would keep an allocation alive."""
        for key in self._holders.pop(allocation, ()):
            self._drop(key)

    def _create(self, key: Key) -> Any:
        layout, bindings, window = key
        ranges = [(self._parameter_buffer, 0, PARAMETER_BYTES)]
        ranges += [(a.handle, start, min(window, a.size - start)) for a, start in bindings]
        with survivable(DeviceError, "a tensor's buffer is destroyed or cannot be bound"):
            group = native.bind_group(self._device, layout, ranges)
        # The user may destroy a shared buffer, which only a new bind group would notice.
        if not any(allocation.shared for allocation, _ in bindings):
            if len(self._groups) >= MAX_BIND_GROUPS:
                self._drop(next(iter(self._groups)))
            self._groups[key] = group
            for allocation, _ in bindings:
                self._holders.setdefault(allocation, set()).add(key)
        return group

    def _drop(self, key: Key) -> None:
        del self._groups[key]
        for allocation, _ in key[1]:
            if allocation in self._holders:
                self._holders[allocation].discard(key)
