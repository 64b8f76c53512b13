"""Plans floats times quantized weights, where the floats may be quantized to 8 bits as well."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass

from onnx_wgpu.core.dtypes import FLOAT32, INT8
from onnx_wgpu.core.layout import Layout
from onnx_wgpu.core.shapes import ceil_div
from onnx_wgpu.kernels.call import Context, Reads
from onnx_wgpu.kernels.kernel import Kernel
from onnx_wgpu.kernels.matmul.matrices import Matrices, bind_pieces, has_room_for_pieces
from onnx_wgpu.kernels.matmul.packed import PackedTile
from onnx_wgpu.kernels.matmul.planner import TEMPLATE, MatMul
from onnx_wgpu.kernels.matmul.product import launch_product
from onnx_wgpu.kernels.matmul.tiles import Tiling, choose_tiling, unit_for
from onnx_wgpu.kernels.operands import Operand, Sink

#: Elements along the depth that share a scale.
BLOCK = 32
#: Fewer rows would leave the smallest tile partly empty, and lose accuracy for little.
LEAST_ROWS = 64
QUANTIZE_WORKGROUP_SIZE = 64


@dataclass(frozen=True)
class BlockMatMul(MatMul):
    """`[m, k]` times `[n, k]`, or a batch that picks from a stack, with k a multiple of BLOCK.

    After a and b come b's parts, which packed tiles take in its place: its codes, and the scale
    and the zero point of each block.
    """

    code_bits: int = 4
    #: Whether a may be quantized, and each code less its zero point fits in int8. Not for a stack.
    permits_bytes: bool = False

    def reads(self, index: int) -> Reads:
        return "stored" if index in (2, 5) else "often" if index < 2 else "once"

    def plan(self, context: Context, inputs: Sequence[Operand], outputs: Sequence[Sink]) -> None:
        product, matrices = self.product, self.a
        (a, b, codes, scales, zeros, *picks), (y,) = inputs, outputs
        a_scales = None
        if tiling := self._tiling_of_bytes(context):
            product = product._replace(operands="blocks")
            a, a_scales = _quantized(context, a, product.m * (product.k // BLOCK))
            matrices = Matrices(Layout.strided([], []), product.k, 1)
        else:
            tiling = choose_tiling(context, TEMPLATE, product, copies=True)
        if not isinstance(tiling.tile, PackedTile) or tiling.tile.depth % BLOCK:
            super().plan(context, [a, b, *picks], outputs)
            return

        def prepare(kernel: Kernel) -> dict[str, Hashable]:
            in_pieces = matrices.is_in_pieces(a, tiling.tile) and has_room_for_pieces(
                context.capabilities, [a, codes, scales, zeros, *picks], y
            )
            if a_scales:
                kernel.read("a_scales", a_scales, quads=False)
            bind_pieces(kernel, "b", codes)
            kernel.read("b_scales", scales, quads=False)
            kernel.read("b_zeros", zeros, quads=False)
            kinds = matrices.bind(kernel, "a", a, in_pieces), "codes"
            return {
                "along_k": (matrices.along_k, True),
                "kinds": kinds,
                "code_bits": self.code_bits,
                **self._pick(kernel, picks),
            }

        launch_product(
            context, TEMPLATE, product, tiling, y, prepare, row=product.n, loader="codes"
        )

    def _tiling_of_bytes(self, context: Context) -> Tiling | None:
        """None where floats are multiplied. Matrix units are quicker than dots, and more exact."""
        product, capabilities = self.product, context.capabilities
        has_dots = self.permits_bytes and capabilities.packed_dots
        if not has_dots or unit_for(product, capabilities) or product.m < LEAST_ROWS:
            return None
        if (self.a.starts.offset, self.a.outer_stride, self.a.k_stride) != (0, product.k, 1):
            return None
        tiling = choose_tiling(context, TEMPLATE, product._replace(operands="blocks"))
        return tiling if isinstance(tiling.tile, PackedTile) else None


def _quantized(context: Context, x: Operand, blocks: int) -> tuple[Operand, Operand]:
    codes, scales = context.scratch(INT8, blocks * BLOCK), context.scratch(FLOAT32, blocks)
    kernel = Kernel(context, "matmul/quantize", "quantize-blocks")
    kernel.read("x", x)
    kernel.bind("codes", codes.storage, "vec4<u32>", 16, writable=True)
    kernel.bind("scales", scales.storage, "u32", 4, writable=True)
    kernel.parameters(blocks=blocks)
    kernel.launch(ceil_div(blocks, QUANTIZE_WORKGROUP_SIZE), QUANTIZE_WORKGROUP_SIZE)
    return codes.read_back(), scales.read_back()
