"""Normalizes groups of channels that lie last, as `[image, pixel, group, channel of the group]`.

A slice is then a narrow strip of columns, which a team of its own would read with gaps. So every
column is reduced alone, and the merge of the splits takes in the neighbours' splits too.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from onnx_wgpu.kernels.call import Context
from onnx_wgpu.kernels.operands import Operand, Sink
from onnx_wgpu.kernels.reduction.combine import second_pass
from onnx_wgpu.kernels.reduction.combine.second_pass import States
from onnx_wgpu.kernels.reduction.mappings.flat import Flat
from onnx_wgpu.kernels.reduction.mappings.teams_stream import StreamingTeams
from onnx_wgpu.kernels.reduction.normalize import Normalize
from onnx_wgpu.kernels.reduction.problem import Slices
from onnx_wgpu.kernels.reduction.reduce import fold
from onnx_wgpu.kernels.reduction.select import passes, select

#: Up to here a workgroup may keep a slice in its registers, and then one dispatch does all.
KEPT_ELEMENTS = 16_384


@dataclass(frozen=True)
class NormalizeGroups(Normalize):
    def plan(self, context: Context, inputs: Sequence[Operand], outputs: Sequence[Sink]) -> None:
        (x,), (y,), (images, pixels, groups, width) = inputs, outputs, self.shape
        whole = self.problem(context, x, y)
        slices = Slices.of((images, pixels, groups * width), [1], whole.slices.dtype)
        columns = whole._replace(slices=slices, normalizes=False, is_fused=False)
        is_large = pixels * width > KEPT_ELEMENTS
        mapping = passes(columns, select(context, columns))[0] if is_large else None
        if not isinstance(mapping, StreamingTeams):
            super().plan(context, inputs, outputs)
            return
        schedule = mapping.schedule
        partials = States.of(columns, schedule.splits if schedule.combine == "second-pass" else 1)
        fold(context, mapping, x, partials)
        states = States.of(whole, 1)
        second_pass.merge(context, States(whole, partials.splits * width, partials.storage), states)
        self._transform(context, Flat(whole, schedule), x, y, states)
