"""Plans the steps of a scatter. Update `i` is a row that is aimed at output row `targets[i]`.

To replace rows, LastUpdates finds each row's last update, and a gather fetches it. To reduce them,
a sort brings each row's updates together, LastUpdates finds them, and Fold combines them.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from onnx_wgpu.core.dtypes import UINT32
from onnx_wgpu.core.expr import arg, node
from onnx_wgpu.core.shapes import ceil_div
from onnx_wgpu.kernels.call import Call, Context
from onnx_wgpu.kernels.kernel import Kernel
from onnx_wgpu.kernels.map import plan_map
from onnx_wgpu.kernels.operands import Operand, Sink, Uniform

WORKGROUP_SIZE = 256
#: A whole chunk of updates to one row is combined beforehand, which bounds each thread's loop.
CHUNK = 1024


@dataclass(frozen=True)
class LastUpdates(Call):
    """From uint32 targets: for each output row, 1 + the number of its last update, or 0."""

    #: The error that a target beyond the output raises. Without one it is ignored.
    failure: str | None = None

    def plan(self, context: Context, inputs: Sequence[Operand], outputs: Sequence[Sink]) -> None:
        (targets,), (last,) = inputs, outputs
        plan_map(context, Operand.of(Uniform(0, UINT32), last.size), last.storage)
        kernel = Kernel(context, "scatter/claim", "scatter")
        kernel.read("targets", targets)
        kernel.bind("last", last.storage, "atomic<u32>", 4, writable=True)
        if self.failure:
            kernel.failure("bad_index", self.failure)
        kernel.parameters(updates=targets.size, rows=last.size)
        kernel.launch(ceil_div(targets.size, WORKGROUP_SIZE), WORKGROUP_SIZE)


@dataclass(frozen=True)
class Fold(Call):
    """From the data, the updates, their keys and LastUpdates of those: `op` over each row.

    The keys are `target << 32 | ~number`, sorted.
    """

    op: str
    width: int

    fuses_store = True
    scratch_bindings = 1

    def plan(self, context: Context, inputs: Sequence[Operand], outputs: Sequence[Sink]) -> None:
        data, updates, keys, last = inputs
        dtype = data.dtype
        combine = node(self.op, dtype, arg(0, dtype), arg(1, dtype))
        chunks = context.scratch(dtype, keys.size // CHUNK * self.width)
        for pass_name, sink in (("chunks", chunks), ("rows", outputs[0])):
            kernel = Kernel(context, "scatter/fold", "scatter-fold")
            kernel.read("updates", updates)
            kernel.read("keys", keys)
            if pass_name == "rows":
                kernel.read("data", data)
                kernel.read("last", last)
                if chunks.size != 0:
                    kernel.read("chunks", chunks.read_back())
            kernel.write("y", sink, whole_quads=True)
            kernel.parameters(size=sink.size, width=self.width)
            groups = ceil_div(sink.size, 4 * WORKGROUP_SIZE)
            kernel.launch(
                groups,
                WORKGROUP_SIZE,
                pass_name=pass_name,
                combine=combine,
                chunk=CHUNK,
                has_chunks=bool(chunks.size != 0),
            )
