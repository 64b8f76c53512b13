"""Plans a depthwise convolution with channels last. A thread sums a quad of channels for a *run* of
neighbouring pixels, whose windows overlap, so it loads each quad of a row only once.

    input    0 1 2 3 4 5        a run of four pixels and three taps: six loads, and not twelve
    pixel 0  # # #
    pixel 1    # # #
"""

from collections.abc import Sequence
from dataclasses import dataclass
from math import prod

from onnx_wgpu.core.shapes import ceil_div
from onnx_wgpu.core.tuning import size_class, tunable
from onnx_wgpu.kernels.call import Call, Context, Reads
from onnx_wgpu.kernels.conv.geometry import Geometry
from onnx_wgpu.kernels.kernel import Kernel
from onnx_wgpu.kernels.matmul.product import as_loaded
from onnx_wgpu.kernels.operands import Operand, Sink

WORKGROUP_SIZE = 128
#: The taps along the last axis are unrolled.
MAX_ROW_TAPS = 32
#: The most taps whose rows are unrolled too, so that all their loads are in flight together.
UNROLLED_TAPS = 9


@dataclass(frozen=True)
class DepthwiseTunables:
    run: int = tunable(4, 2, 8)


@dataclass(frozen=True)
class Depthwise(Call):
    """From `[batch, *spatial, channel]` and weights of `[*kernel, channel]`, in whole quads."""

    batch: int
    channels: int
    geometry: Geometry

    fuses_store = True
    narrows_store = True

    @staticmethod
    def suits(geometry: Geometry) -> bool:
        is_plain = not geometry.transposed and max(geometry.repeats) == 1
        return is_plain and geometry.kernel[-1] <= MAX_ROW_TAPS

    def reads(self, index: int) -> Reads:
        return "often"

    def plan(self, context: Context, inputs: Sequence[Operand], outputs: Sequence[Sink]) -> None:
        (x, weights), (y,), geometry = inputs, outputs, self.geometry
        problem = f"conv/depthwise/{size_class(geometry.taps)}/{size_class(y.size)}"
        run = context.tuning.choose(problem, DepthwiseTunables()).run
        *rows, width = geometry.output
        runs, quads = ceil_div(width, run), self.channels // 4
        threads = self.batch * prod(rows) * runs * quads

        kernel = Kernel(context, "conv/depthwise", "conv-depthwise")
        kernel.read("x", as_loaded(x))
        kernel.read("weights", weights)
        kernel.write("y", y, whole_quads=True)
        kernel.parameters(threads=threads, runs=runs, quads=quads)
        kernel.computes(y.size * geometry.taps)
        kernel.launch(
            ceil_div(threads, WORKGROUP_SIZE),
            WORKGROUP_SIZE,
            subgroups=False,
            run=run,
            stride=geometry.strides[-1],
            dilation=geometry.dilations[-1],
            unrolls=bool(geometry.taps <= UNROLLED_TAPS),
            rows=geometry.taps // geometry.kernel[-1],
            **geometry.connect(kernel),
        )
