"""Plans floats times quantized weights, where the floats may be quantized to 8 bits as well."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass

from onnx_wgpu.core.dtypes import FLOAT32, INT8
from onnx_wgpu.core.layout import Layout
from onnx_wgpu.core.shapes import ceil_div
from onnx_wgpu.kernels.call import Context, Reads
from onnx_wgpu.kernels.kernel import Kernel
from onnx_wgpu.kernels.matmul.packed import PackedTile
from onnx_wgpu.kernels.matmul.planner import TEMPLATE, MatMul, Matrices
from onnx_wgpu.kernels.matmul.product import launch_product
from onnx_wgpu.kernels.matmul.tiles import Tiling, choose_tiling, unit_for
from onnx_wgpu.kernels.operands import Operand, Sink

#: So many neighbours in depth share a scale.
BLOCK = 32
#: Fewer rows would leave the smallest tile partly empty, and lose accuracy for little.
LEAST_ROWS = 64
QUANTIZE_WORKGROUP_SIZE = 64


@dataclass(frozen=True)
class BlockMatMul(MatMul):
    """One product of `[m, k]` and `[n, k]`, with k a multiple of BLOCK.

    After a and b come b's factors: int32 `[n, k]` in the range of int8, and the scales of its
    blocks. They are used where that is quicker than multiplying floats.
    """

    def reads(self, index: int) -> Reads:
        return "often" if index < 3 else "once"

    def plan(self, context: Context, inputs: Sequence[Operand], outputs: Sequence[Sink]) -> None:
        tiling = self._tiling_of_bytes(context)
        if tiling is None:
            super().plan(context, inputs[:2], outputs)
            return
        product, (a, _, b_codes, b_scales) = self.product, inputs
        a_codes, a_scales = _quantized(context, a, product.m * (product.k // BLOCK))
        rows = Matrices(Layout.strided([], []), product.k, 1)

        def prepare(kernel: Kernel) -> dict[str, Hashable]:
            kernel.read("a_scales", a_scales, quads=False)
            kernel.read("b_scales", b_scales, quads=False)
            kinds = rows.bind(kernel, "a", a_codes, True), rows.bind(kernel, "b", b_codes)
            return {"along_k": (True, True), "kinds": kinds}

        of_blocks = product._replace(operands="blocks")
        launch_product(context, TEMPLATE, of_blocks, tiling, outputs[0], prepare, row=product.n)

    def _tiling_of_bytes(self, context: Context) -> Tiling | None:
        """None where floats are multiplied. Matrix units are quicker than dots, and more exact."""
        product, capabilities = self.product, context.capabilities
        if (
            not capabilities.packed_dots
            or unit_for(product, capabilities)
            or product.m < LEAST_ROWS
        ):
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
