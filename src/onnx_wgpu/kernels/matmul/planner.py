"""Plans a batched product of strided matrices, so that a transpose costs nothing."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from onnx_wgpu.core.capabilities import Capabilities, MatrixUnit
from onnx_wgpu.core.dtypes import FLOAT16, INT8, UINT8
from onnx_wgpu.core.layout import Layout
from onnx_wgpu.core.symbolic import always_multiple
from onnx_wgpu.kernels.call import Call, Context, Reads
from onnx_wgpu.kernels.kernel import Kernel
from onnx_wgpu.kernels.matmul.packed import PIECE_BYTES, PackedTile
from onnx_wgpu.kernels.matmul.product import as_loaded, launch_product
from onnx_wgpu.kernels.matmul.tiles import Product, Tile, choose_tiling, unit_for
from onnx_wgpu.kernels.operands import Operand, Sink

TEMPLATE = "matmul/matmul"


class Matrices(NamedTuple):
    """Where element `[batch, outer, k]` lies in an operand."""

    starts: Layout
    outer_stride: int
    k_stride: int

    @property
    def along_k(self) -> bool:
        return self.k_stride == 1

    def is_in_pieces(self, operand: Operand, taker: Tile | MatrixUnit | None) -> bool:
        """Whether it is stored as a packed tile, or a unit, takes it: 16 bytes can move at once."""
        load = operand.copy
        if not isinstance(taker, PackedTile | MatrixUnit) or not load:
            return False
        if load.dtype not in (FLOAT16, INT8, UINT8) or load.dtype.bits != taker.bits:
            return False
        # Only the loads of matrix units can transpose, and bytes not quickly.
        is_ordered = self.along_k or (self.outer_stride == 1 and load.dtype is FLOAT16)
        each = 8 * PIECE_BYTES // taker.bits
        return is_ordered and load.layout.is_contiguous and self._is_aligned(each)

    def bind(self, kernel: Kernel, name: str, operand: Operand, in_pieces: bool = False) -> str:
        """Give `panels.wgsl.jinja` what it needs. Returns how the operand can be loaded."""
        if in_pieces:
            storage = operand.loads[0].storage
            kernel.bind(f"{name}_pieces", storage, "vec4<u32>", PIECE_BYTES, writable=False)
        else:
            kernel.read(name, as_loaded(operand))
        kernel.index(f"{name}_start", self.starts)
        kernel.parameters(
            **{f"{name}_outer_stride": self.outer_stride, f"{name}_k_stride": self.k_stride}
        )
        if in_pieces:
            return "pieces"
        if not self.along_k and self.outer_stride != 1:
            return "scattered"
        return "aligned" if self._is_aligned(4) else "packed"

    def _is_aligned(self, elements: int) -> bool:
        steps = [axis.stride for axis in self.starts.axes if axis.size > 1]
        steps += [self.starts.offset, self.outer_stride if self.along_k else self.k_stride]
        return all(always_multiple(step, elements) for step in steps)


def has_room_for_pieces(capabilities: Capabilities, inputs: Sequence[Operand], y: Sink) -> bool:
    """Pieces take a binding of their own, even where something else reads the same buffer."""
    loads = [*y.loads, *(load for x in inputs for load in x.loads)]
    storages = [y.storage, *(load.storage for load in loads)]
    if len(set(storages)) == len(storages):
        return True
    windows = sum(capabilities.windows(storage.nbytes) for storage in storages)
    return windows + MatMul.scratch_bindings <= capabilities.data_bindings


@dataclass(frozen=True)
class MatMul(Call):
    """Its inputs are a and b, and for bytes their zero points."""

    product: Product
    a: Matrices
    b: Matrices

    fuses_store = True
    scratch_bindings = 1

    def reads(self, index: int) -> Reads:
        return "often" if index < 2 else "once"

    def plan(self, context: Context, inputs: Sequence[Operand], outputs: Sequence[Sink]) -> None:
        product, (a, b, *zeros), (y,) = self.product, inputs, outputs

        def in_pieces(taker: Tile | MatrixUnit | None) -> tuple[bool, bool]:
            each = self.a.is_in_pieces(a, taker), self.b.is_in_pieces(b, taker)
            fits = any(each) and has_room_for_pieces(context.capabilities, inputs, y)
            return each if fits else (False, False)

        def prepare(kernel: Kernel) -> dict[str, Hashable]:
            for_a, for_b = in_pieces(tiling.tile)
            kinds = self.a.bind(kernel, "a", a, for_a), self.b.bind(kernel, "b", b, for_b)
            return {"along_k": (self.a.along_k, self.b.along_k), "kinds": kinds}

        copies = all(in_pieces(unit_for(product, context.capabilities)))
        tiling = choose_tiling(context, TEMPLATE, product, copies=copies)
        launch_product(context, TEMPLATE, product, tiling, y, prepare, row=product.n, zeros=zeros)
