"""Plans a batched product of strided matrices, so that a transpose costs nothing."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from onnx_wgpu.kernels.call import Call, Context, Reads
from onnx_wgpu.kernels.kernel import Kernel
from onnx_wgpu.kernels.matmul.matrices import (
    Matrices,
    Taker,
    has_room_for_pieces,
    is_packed_for,
    rearranged,
)
from onnx_wgpu.kernels.matmul.product import SCRATCH_BINDINGS, launch_product
from onnx_wgpu.kernels.matmul.tiles import Product, choose_tiling, repays_repacking, unit_for
from onnx_wgpu.kernels.operands import Operand, Sink

TEMPLATE = "matmul/matmul"


class _Side(NamedTuple):
    name: str
    operand: Operand
    matrices: Matrices
    #: Its own size beside the depth, and the other side's.
    outer: int
    reuse: int


@dataclass(frozen=True)
class MatMul(Call):
    """Its inputs are a and b, for bytes their zero points, and last of all any picks."""

    product: Product
    a: Matrices
    b: Matrices
    #: If given, b is a stack of this many matrices, and each batch picks one. A batch that picks
    #: none is skipped, and its results are left unwritten.
    stacked: int = 0

    fuses_store = True
    narrows_store = True
    scratch_bindings = SCRATCH_BINDINGS

    def reads(self, index: int) -> Reads:
        return "often" if index < 2 else "stored" if self.stacked else "once"

    def plan(self, context: Context, inputs: Sequence[Operand], outputs: Sequence[Sink]) -> None:
        product, (a, b, *zeros), (y,) = self.product, inputs, outputs
        picks = [zeros.pop()] if self.stacked else []
        sides = (
            _Side("a", a, self.a, product.m, product.n),
            _Side("b", b, self.b, product.n, product.m),
        )

        def in_pieces(side: _Side, taker: Taker) -> bool:
            if not is_packed_for(side.operand, taker):
                return False
            can_move = side.matrices.is_in_pieces(side.operand, taker) or self._repacks(
                context, side
            )
            return can_move and has_room_for_pieces(context.capabilities, inputs, y)

        def prepare(kernel: Kernel) -> dict[str, Hashable]:
            along_k, kinds = [], []
            for side in sides:
                operand, matrices, moves = side.operand, side.matrices, in_pieces(side, tiling.tile)
                if moves and not matrices.is_in_pieces(operand, tiling.tile):
                    layout, matrices = matrices.repacked(operand, side.outer, product.k)
                    operand = rearranged(context, operand, layout)
                kinds.append(matrices.bind(kernel, side.name, operand, moves))
                along_k.append(matrices.along_k)
            return {"along_k": tuple(along_k), "kinds": tuple(kinds), **self._pick(kernel, picks)}

        unit = unit_for(product, context.capabilities)
        copies = all(in_pieces(side, unit) for side in sides)
        tiling = choose_tiling(
            context, TEMPLATE, product, copies=copies, oblong=copies and not picks
        )
        launch_product(context, TEMPLATE, product, tiling, y, prepare, row=product.n, zeros=zeros)

    def _pick(self, kernel: Kernel, picks: Sequence[Operand]) -> dict[str, Hashable]:
        if picks:
            kernel.bind("picks", picks[0].loads[0].storage, "u32", 4, writable=False)
            kernel.parameters(stacked=self.stacked)
        return {"picks": bool(picks)}

    def _repacks(self, context: Context, side: _Side) -> bool:
        """Padding may make a copy much larger than its source, which must not cost a binding."""
        if not repays_repacking(context, TEMPLATE, self.product, side.reuse):
            return False
        layout, _ = side.matrices.repacked(side.operand, side.outer, self.product.k)
        return side.operand.dtype.nbytes(layout.size) <= context.capabilities.window_bytes
