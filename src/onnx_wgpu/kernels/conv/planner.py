"""Plans a convolution, or a transposed one, of `[batch, channel, *spatial]` data."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from math import prod

from onnx_wgpu.core.dtypes import DType
from onnx_wgpu.core.layout import Layout
from onnx_wgpu.core.shapes import Shape, ceil_div
from onnx_wgpu.core.symbolic import (
    always_multiple,
)
from onnx_wgpu.kernels.call import Call, Context, Reads
from onnx_wgpu.kernels.kernel import Kernel
from onnx_wgpu.kernels.matmul import Matrices, Operands, Product
from onnx_wgpu.kernels.matmul.planner import has_room_for_pieces
from onnx_wgpu.kernels.matmul.product import as_loaded, launch_product
from onnx_wgpu.kernels.matmul.tiles import choose_tiling
from onnx_wgpu.kernels.operands import Operand, Sink

#: With so few filters in a group, and so little to sum, a tile would be mostly empty.
DIRECT_FILTERS = 4
DIRECT_DEPTH = 2048
UNROLLED_TAPS = 49
#: For a compiler that is slow.
FEW_UNROLLED_TAPS = 9
TILED = "conv/gathered"


def is_direct(filters: int, depth: int) -> bool:
    """Whether a group of so many filters, each with so many weights, is summed without tiles."""
    return filters <= DIRECT_FILTERS and depth <= DIRECT_DEPTH


@dataclass(frozen=True)
class Convolution(Call):
    """Its inputs are the data, and weights of shape `[filter, *kernel, channel of the group]`.

    Bytes, which must not be direct, then have the zero points of each filter and of each patch.
    """

    batch: int
    groups: int
    #: In each group.
    channels: int
    filters: int
    input: Shape
    output: Shape
    kernel: Shape
    strides: Shape
    dilations: Shape
    before: Shape
    transposed: bool
    dtype: DType
    operands: Operands

    fuses_store = True
    scratch_bindings = 1

    def reads(self, index: int) -> Reads:
        return "often" if index < 2 else "once"

    def plan(self, context: Context, inputs: Sequence[Operand], outputs: Sequence[Sink]) -> None:
        (x, weights, *zeros), (y,) = inputs, outputs
        depth, pixels = self.channels * prod(self.kernel), prod(self.output)
        if is_direct(self.filters, depth):
            kernel = Kernel(context, "conv/direct", "conv-direct")
            kernel.read("weights", weights)
            kernel.write("y", y, whole_quads=True)
            quads = ceil_div(y.size, 4)
            kernel.parameters(quads=quads)
            kernel.computes(y.size * depth)
            most = FEW_UNROLLED_TAPS if context.capabilities.compiles_slowly else UNROLLED_TAPS
            kernel.launch(
                ceil_div(quads, 128),
                128,
                subgroups=False,
                unrolled=depth if self.channels == 1 and depth <= most else 0,
                operands=self.operands,
                one_plane=always_multiple(pixels, 4),
                **self._patches(kernel, x),
            )
            return

        def prepare(kernel: Kernel) -> dict[str, Hashable]:
            filters = Matrices(Layout.strided([self.groups], [self.filters * depth]), depth, 1)
            in_pieces = filters.is_in_pieces(weights, tiling.tile) and has_room_for_pieces(
                context.capabilities, inputs, y
            )
            return {
                "kinds": (filters.bind(kernel, "a", weights, in_pieces), "patches"),
                "along_k": (True, False),
                "whole_channels": always_multiple(self.channels, 4),
                "pointwise": self._is_pointwise,
                **self._patches(kernel, x),
            }

        sizes = self.groups, self.filters, self.batch * pixels, depth
        product = Product(*sizes, self.dtype, self.operands)
        tiling = choose_tiling(context, TILED, product)
        launch_product(context, TILED, product, tiling, y, prepare, row=pixels, zeros=zeros)

    @property
    def _is_pointwise(self) -> bool:
        is_unit = all(size == 1 for size in (*self.kernel, *self.strides))
        return is_unit and self.input == self.output and not any(self.before)

    def _patches(self, kernel: Kernel, x: Operand) -> dict[str, Hashable]:
        """Give `patches.wgsl.jinja` its parameters, and return its options."""
        kernel.read("x", as_loaded(x))
        kernel.parameters(channels=self.channels, filters=self.filters, group_count=self.groups)
        kernel.parameters(plane=prod(self.input), pixels=prod(self.output), taps=prod(self.kernel))
        for name in ("input", "output", "strides", "dilations", "before"):
            kernel.parameters(**{f"{name}{i}": n for i, n in enumerate(getattr(self, name))})
        return {"rank": len(self.input), "kernel": self.kernel, "transposed": self.transposed}
