"""Plans a convolution, or a transposed one, of `[batch, channel, *spatial]` data."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from math import prod

from onnx_wgpu.core.dtypes import DType
from onnx_wgpu.core.layout import Layout
from onnx_wgpu.core.shapes import Shape, ceil_div
from onnx_wgpu.core.symbolic import always_multiple
from onnx_wgpu.kernels.call import Call, Context, Reads
from onnx_wgpu.kernels.kernel import Kernel
from onnx_wgpu.kernels.matmul import Matrices, Operands, Product
from onnx_wgpu.kernels.matmul.matrices import (
    Taker,
    bind_pieces,
    has_room_for_pieces,
    is_packed_for,
    per_piece,
    rearranged,
)
from onnx_wgpu.kernels.matmul.product import as_loaded, launch_product
from onnx_wgpu.kernels.matmul.tiles import choose_tiling, repays_repacking, unit_for
from onnx_wgpu.kernels.operands import Operand, Sink

#: With so few filters in a group, and so little to sum, a tile would be mostly empty.
DIRECT_FILTERS = 4
DIRECT_DEPTH = 2048
UNROLLED_TAPS = 49
#: For a compiler that is slow.
FEW_UNROLLED_TAPS = 9
TILED = "conv/gathered"


def is_direct(filters: int, depth: int) -> bool:
    """Whether a group of `filters`, each with `depth` weights, is summed without tiles."""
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
        if is_direct(self.filters, self.channels * prod(self.kernel)):
            self._plan_direct(context, inputs[0], inputs[1], outputs[0])
        else:
            self._plan_tiles(context, inputs, outputs[0])

    def _plan_direct(self, context: Context, x: Operand, weights: Operand, y: Sink) -> None:
        depth, quads = self.channels * prod(self.kernel), ceil_div(y.size, 4)
        kernel = Kernel(context, "conv/direct", "conv-direct")
        kernel.read("weights", weights)
        kernel.write("y", y, whole_quads=True)
        kernel.parameters(quads=quads)
        kernel.computes(y.size * depth)
        kernel.read("x", as_loaded(x))
        most = FEW_UNROLLED_TAPS if context.capabilities.compiles_slowly else UNROLLED_TAPS
        kernel.launch(
            ceil_div(quads, 128),
            128,
            subgroups=False,
            unrolled=depth if self.channels == 1 and depth <= most else 0,
            operands=self.operands,
            one_plane=always_multiple(prod(self.output), 4),
            **self._patches(kernel),
        )

    def _plan_tiles(self, context: Context, inputs: Sequence[Operand], y: Sink) -> None:
        x, weights, *zeros = inputs
        depth, pixels = self.channels * prod(self.kernel), prod(self.output)
        sizes = self.groups, self.filters, self.batch * pixels, depth
        product = Product(*sizes, self.dtype, self.operands)

        def has_room() -> bool:
            return has_room_for_pieces(context.capabilities, inputs, y)

        def kind_for(taker: Taker) -> str:
            """How the data is loaded: see `gathered.wgsl.jinja`."""
            if not (is_packed_for(x, taker) and has_room()):
                return "patches"
            is_aligned = always_multiple(pixels, per_piece(x))
            if self._is_pointwise and is_aligned and self.operands == "halves":
                return "pieces"
            reuse = self.filters * prod(self.kernel)
            has_pieces = always_multiple(self.channels, per_piece(x))
            is_quicker = has_pieces and repays_repacking(context, TILED, product, reuse)
            return "taps" if is_quicker else "patches"

        def prepare(kernel: Kernel) -> dict[str, Hashable]:
            filters = Matrices(Layout.strided([self.groups], [self.filters * depth]), depth, 1)
            in_pieces = filters.is_in_pieces(weights, tiling.tile) and has_room()
            kinds = filters.bind(kernel, "a", weights, in_pieces), kind
            if kind == "patches":
                kernel.read("x", as_loaded(x))
            else:
                bind_pieces(kernel, "b", self._channels_last(context, x) if kind == "taps" else x)
                kernel.parameters(b_k_stride=pixels)
            return {
                "kinds": kinds,
                "along_k": (True, kind == "taps"),
                "whole_channels": always_multiple(self.channels, 4),
                "pointwise": self._is_pointwise,
                **self._patches(kernel),
            }

        copies = kind_for(unit_for(product, context.capabilities)) != "patches"
        tiling = choose_tiling(context, TILED, product, copies=copies)
        kind = kind_for(tiling.tile)
        loader = "" if kind == "patches" else kind
        launch_product(
            context, TILED, product, tiling, y, prepare, row=pixels, zeros=zeros, loader=loader
        )

    @property
    def _is_pointwise(self) -> bool:
        is_unit = all(size == 1 for size in (*self.kernel, *self.strides))
        return is_unit and self.input == self.output and not any(self.before)

    def _channels_last(self, context: Context, x: Operand) -> Operand:
        plane = prod(self.input)
        shape = self.batch * self.groups, plane, self.channels
        return rearranged(context, x, Layout.strided(shape, [self.channels * plane, 1, plane]))

    def _patches(self, kernel: Kernel) -> dict[str, Hashable]:
        """Give `patches.wgsl.jinja` its parameters, and return its options."""
        kernel.parameters(channels=self.channels, filters=self.filters, group_count=self.groups)
        kernel.parameters(plane=prod(self.input), pixels=prod(self.output), taps=prod(self.kernel))
        for name in ("input", "output", "strides", "dilations", "before"):
            kernel.parameters(**{f"{name}{i}": n for i, n in enumerate(getattr(self, name))})
        return {"rank": len(self.input), "kernel": self.kernel, "transposed": self.transposed}
