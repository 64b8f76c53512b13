"""Plans the writing of rows. A thread takes a quad, or an element if rows are not whole quads."""

from collections.abc import Sequence
from dataclasses import dataclass

from onnx_wgpu.core.shapes import ceil_div
from onnx_wgpu.core.symbolic import always_multiple
from onnx_wgpu.kernels.call import Call, Context
from onnx_wgpu.kernels.kernel import Kernel
from onnx_wgpu.kernels.operands import Operand, Sink

WORKGROUP_SIZE = 128


@dataclass(frozen=True)
class Put(Call):
    """`target[positions[i], :] = rows[i, :]`, for rows of `width` and distinct uint32 positions.

    The arguments are one or more targets of one shape and type, the rows for each, and the
    positions. A position beyond the targets is skipped.
    """

    width: int

    def overwrites(self, outputs: int) -> int:
        return outputs

    def plan(self, context: Context, inputs: Sequence[Operand], outputs: Sequence[Sink]) -> None:
        rows, positions, target = inputs[0], inputs[-1], outputs[0]
        in_quads = always_multiple(self.width, 4) and target.dtype.bits >= 8
        each = 4 if in_quads else 1
        kernel = Kernel(context, "put/put", "put-quads" if in_quads else "put-elements")
        for i, output in enumerate(outputs):
            kernel.read(f"rows{i}", inputs[i])
            kernel.write(f"y{i}", output, whole_quads=in_quads)
        kernel.read("positions", positions)
        kernel.parameters(count=rows.size // each, width=self.width // each)
        kernel.parameters(target_rows=target.size // self.width)
        groups = ceil_div(rows.size // each, WORKGROUP_SIZE)
        kernel.launch(groups, WORKGROUP_SIZE, in_quads=in_quads, targets=len(outputs))
