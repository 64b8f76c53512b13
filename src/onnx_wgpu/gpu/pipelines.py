"""Compiled shaders and their bind groups, both cached."""

from collections import OrderedDict
from typing import Any, NamedTuple

import wgpu

from onnx_wgpu.core.errors import DeviceError
from onnx_wgpu.core.plan import PARAMETER_BYTES, Shader
from onnx_wgpu.gpu.failures import survivable
from onnx_wgpu.gpu.memory import Allocation

MAX_PIPELINES = 2048
MAX_BIND_GROUPS = 8192


class Layouts(NamedTuple):
    bind_group: Any
    pipeline: Any


class Pipeline(NamedTuple):
    handle: Any
    layouts: Layouts


class Pipelines:
    """Call its methods under the device's lock."""

    def __init__(self, device: Any, parameters: Any) -> None:
        self._device = device
        self._parameters = parameters
        self._layouts: dict[tuple[bool, ...], Layouts] = {}
        self._pipelines: OrderedDict[tuple[str, bool], Pipeline] = OrderedDict()
        self._bind_groups: dict[Any, Any] = {}
        #: How many shaders have been compiled.
        self.compiled = 0

    def pipeline(self, shader: Shader, *, fenced: bool = False) -> Pipeline:
        """With `fenced`, it takes one more writable binding, which the shader does not use."""
        key = shader.source, fenced
        pipeline = self._pipelines.get(key)
        if pipeline is None:
            writable = shader.writable + (True,) * fenced
            layouts = self._layouts_for(writable)
            pipeline = self._pipelines[key] = Pipeline(self._compile(shader, layouts), layouts)
            if len(self._pipelines) > MAX_PIPELINES:
                self._pipelines.popitem(last=False)
        self._pipelines.move_to_end(key)
        return pipeline

    def bind_group(
        self, layouts: Layouts, bindings: tuple[tuple[Allocation, int], ...], window: int
    ) -> Any:
        """Whole windows are bound, not tensors, so a group serves every shape that fits."""
        key = layouts.bind_group, bindings
        group = self._bind_groups.get(key)
        if group is not None:
            return group
        ranges = [(self._parameters, 0, PARAMETER_BYTES)]
        ranges += [(a.handle, start, min(window, a.size - start)) for a, start in bindings]
        entries = [
            {"binding": number, "resource": {"buffer": buffer, "offset": offset, "size": size}}
            for number, (buffer, offset, size) in enumerate(ranges)
        ]
        with survivable(DeviceError, "a tensor's buffer is destroyed or cannot be bound"):
            group = self._device.create_bind_group(layout=layouts.bind_group, entries=entries)
        # The user may destroy a shared buffer, which only a new bind group would notice.
        if not any(allocation.shared for allocation, _ in bindings):
            if len(self._bind_groups) >= MAX_BIND_GROUPS:
                self._drop(next(iter(self._bind_groups)))
            self._bind_groups[key] = group
            for allocation, _ in bindings:
                allocation.bind_groups.add(key)
        return group

    def check_usable(self, shared: Allocation) -> None:
        """Binding a destroyed buffer raises, where copying it would abort the process."""
        self.bind_group(self._layouts_for((False,)), ((shared, 0),), window=4)

    def forget(self, allocation: Allocation) -> None:
        """Drop the bind groups that would keep an allocation alive."""
        for key in list(allocation.bind_groups):
            self._drop(key)

    def _drop(self, key: Any) -> None:
        del self._bind_groups[key]
        for allocation, _ in key[1]:
            allocation.bind_groups.discard(key)

    def _compile(self, shader: Shader, layouts: Layouts) -> Any:
        with survivable(DeviceError, f"the {shader.name} shader did not compile"):
            module = self._device.create_shader_module(code=shader.source)
            handle = self._device.create_compute_pipeline(
                layout=layouts.pipeline, compute={"module": module, "entry_point": "main"}
            )
        self.compiled += 1
        return handle

    def _layouts_for(self, writable: tuple[bool, ...]) -> Layouts:
        if writable not in self._layouts:
            buffers: list[dict[str, object]] = [{"type": "uniform", "has_dynamic_offset": True}]
            buffers += [{"type": "storage" if w else "read-only-storage"} for w in writable]
            entries = [
                {"binding": number, "visibility": wgpu.ShaderStage.COMPUTE, "buffer": buffer}
                for number, buffer in enumerate(buffers)
            ]
            group = self._device.create_bind_group_layout(entries=entries)
            pipeline = self._device.create_pipeline_layout(bind_group_layouts=[group])
            self._layouts[writable] = Layouts(group, pipeline)
        return self._layouts[writable]
