"""Dispatches that wait to be submitted together."""

from array import array
from collections.abc import Sequence
from typing import Any

from onnx_wgpu.core.plan import PARAMETER_BYTES, Dispatch
from onnx_wgpu.gpu.memory import Allocation
from onnx_wgpu.gpu.pipelines import Pipeline, Pipelines

#: The size of the uniform buffer that holds one batch's parameters.
PARAMETER_BUFFER_BYTES = 1 << 20
_ALIGNMENT = 256


class Batch:
    def __init__(self, number: int, pipelines: Pipelines) -> None:
        self.number = number
        #: Each is a pipeline, a bind group, the offset of the parameters, and a grid.
        self.commands: list[tuple[Pipeline, Any, tuple[int], tuple[int, int]]] = []
        self.parameters = bytearray()
        self.uses_shared_buffer = False
        self._pipelines = pipelines
        self._blocks: dict[tuple[int, ...], tuple[int]] = {}

    @property
    def has_room(self) -> bool:
        return len(self.parameters) + PARAMETER_BYTES <= PARAMETER_BUFFER_BYTES

    def add(
        self,
        dispatch: Dispatch,
        buffers: Sequence[Allocation],
        window: int,
        fence: Allocation | None = None,
    ) -> None:
        """Dispatches that bind the same `fence` cannot overlap."""
        bindings = tuple([(buffers[number], offset) for number, offset in dispatch.bindings])
        for allocation, _ in bindings:
            allocation.batch = self.number
            if allocation.shared:
                self.uses_shared_buffer = True
        if fence:
            bindings += ((fence, 0),)
        words = dispatch.parameters
        offset = self._blocks.get(words)
        if offset is None:
            offset = self._blocks[words] = (len(self.parameters),)
            self.parameters += array("I", words)
            self.parameters += bytes(-len(self.parameters) % _ALIGNMENT)
        pipeline = self._pipelines.pipeline(dispatch.shader, fenced=fence is not None)
        group = self._pipelines.bind_group(pipeline.layouts, bindings, window)
        self.commands.append((pipeline, group, offset, dispatch.grid))

    def encode(self, compute_pass: Any, start: int = 0, stop: int | None = None) -> None:
        current = None
        for pipeline, group, offset, grid in self.commands[start:stop]:
            if pipeline is not current:
                compute_pass.set_pipeline(pipeline.handle)
                current = pipeline
            compute_pass.set_bind_group(0, group, offset)
            compute_pass.dispatch_workgroups(*grid)
        compute_pass.end()
