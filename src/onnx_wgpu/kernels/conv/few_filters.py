"""Plans a convolution from channels last to a few planes, as the last layer of a generator is.

A team shares out the channels of one pixel, so that its loads are neighbours. Each of its threads
keeps a sum for every filter.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from onnx_wgpu.core.shapes import ceil_div
from onnx_wgpu.core.symbolic import always_multiple
from onnx_wgpu.kernels.call import Call, Context, Reads
from onnx_wgpu.kernels.conv.geometry import Geometry
from onnx_wgpu.kernels.kernel import Kernel
from onnx_wgpu.kernels.matmul.product import as_loaded
from onnx_wgpu.kernels.operands import Operand, Sink

WORKGROUP_SIZE = 128
#: The largest that divides the quads of a pixel is taken.
TEAM_SIZES = 8, 4, 2, 1


@dataclass(frozen=True)
class FewFilters(Call):
    """From `[batch, *spatial, channel]`, in whole quads, and weights `[filter, *kernel, channel]`
    to `[batch, filter, *spatial]`. There are at most four filters."""

    batch: int
    channels: int
    filters: int
    geometry: Geometry

    fuses_store = True

    def reads(self, index: int) -> Reads:
        return "often"

    def plan(self, context: Context, inputs: Sequence[Operand], outputs: Sequence[Sink]) -> None:
        (x, weights), (y,), geometry = inputs, outputs, self.geometry
        quads, count = self.channels // 4, self.batch * geometry.pixels
        team = next(size for size in TEAM_SIZES if quads % size == 0)
        aligned = always_multiple(geometry.pixels, 4)
        kernel = Kernel(context, "conv/few_filters", "conv-few-filters")
        kernel.read("x", as_loaded(x))
        kernel.read("weights", weights)
        kernel.write("y", y, whole_quads=aligned)
        kernel.parameters(count=count, quads=quads)
        kernel.computes(y.size * self.channels * geometry.taps)
        kernel.launch(
            ceil_div(count, 4 * WORKGROUP_SIZE // team),
            WORKGROUP_SIZE,
            subgroups=False,
            team=team,
            filters=self.filters,
            aligned=aligned,
            **geometry.connect(kernel),
        )
