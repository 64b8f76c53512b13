"""A batch of strided matrices as a panel: how a tile loads it, and how to repack it for that."""

from collections.abc import Sequence
from typing import NamedTuple

from onnx_wgpu.core.capabilities import Capabilities, MatrixUnit
from onnx_wgpu.core.dtypes import FLOAT16, INT8, UINT8
from onnx_wgpu.core.layout import Axis, Layout
from onnx_wgpu.core.shapes import round_up
from onnx_wgpu.core.symbolic import always_equal, always_multiple
from onnx_wgpu.kernels.call import Context
from onnx_wgpu.kernels.kernel import Kernel
from onnx_wgpu.kernels.map import plan_map
from onnx_wgpu.kernels.matmul.packed import PIECE_BYTES, PackedTile
from onnx_wgpu.kernels.matmul.product import SCRATCH_BINDINGS, as_loaded
from onnx_wgpu.kernels.matmul.tiles import Tile
from onnx_wgpu.kernels.operands import Operand, Sink

Taker = Tile | MatrixUnit | None


class Matrices(NamedTuple):
    """Where element `[batch, outer, k]` lies in an operand."""

    starts: Layout
    outer_stride: int
    k_stride: int

    @property
    def along_k(self) -> bool:
        return self.k_stride == 1

    def is_in_pieces(self, operand: Operand, taker: Taker) -> bool:
        """Whether it is stored as a packed tile, or a unit, takes it: 16 bytes can move at once."""
        if not is_packed_for(operand, taker):
            return False
        return self._has_usable_order(operand) and self._is_aligned(per_piece(operand))

    def repacked(self, operand: Operand, outer: int, k: int) -> tuple[Layout, "Matrices"]:
        """What to copy so that it is in pieces, and its place in the copy. The lines grow to whole
        pieces, by whatever follows them."""
        lines = [Axis(outer, self.outer_stride), Axis(k, self.k_stride)]
        is_across = not self.along_k and self._has_usable_order(operand)
        across, along = lines[::-1] if is_across else lines
        pitch = round_up(along.size, per_piece(operand))
        distinct, stride = [across, along._replace(size=pitch)], across.size * pitch
        starts: list[Axis] = []
        for axis in reversed(self.starts.axes):
            if always_equal(axis.stride, 0):
                starts.insert(0, axis)
            else:
                distinct.insert(0, axis)
                starts.insert(0, axis._replace(stride=stride))
                stride *= axis.size
        copied = Matrices(Layout.of(starts), *((1, pitch) if is_across else (pitch, 1)))
        return Layout.of(distinct, self.starts.offset), copied

    def bind(self, kernel: Kernel, name: str, operand: Operand, in_pieces: bool = False) -> str:
        """Give `panels.wgsl.jinja` what it needs. Returns how the operand can be loaded."""
        if in_pieces:
            bind_pieces(kernel, name, operand)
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

    def _has_usable_order(self, operand: Operand) -> bool:
        """Only the loads of matrix units can transpose, and bytes not quickly."""
        return self.along_k or (self.outer_stride == 1 and operand.dtype is FLOAT16)

    def _is_aligned(self, elements: int) -> bool:
        pitch = self.outer_stride if self.along_k else self.k_stride
        return are_lines_aligned(self.starts, pitch, elements)


def are_lines_aligned(starts: Layout, pitch: int, elements: int) -> bool:
    """Whether lines that lie `pitch` apart, from each start, begin at multiples of `elements`."""
    steps = [axis.stride for axis in starts.axes if axis.size > 1]
    return all(always_multiple(step, elements) for step in (*steps, starts.offset, pitch))


def is_packed_for(operand: Operand, taker: Taker) -> bool:
    """Whether it is a buffer of the very elements that a packed tile, or a unit, takes."""
    load = operand.copy
    if not isinstance(taker, PackedTile | MatrixUnit) or not load:
        return False
    is_narrow = load.dtype in (FLOAT16, INT8, UINT8)
    return is_narrow and load.dtype.bits == taker.bits and load.layout.is_contiguous


def per_piece(operand: Operand) -> int:
    return 8 * PIECE_BYTES // operand.dtype.bits


def bind_pieces(kernel: Kernel, name: str, stored: Operand) -> None:
    storage = stored.loads[0].storage
    kernel.bind(f"{name}_pieces", storage, "vec4<u32>", PIECE_BYTES, writable=False)


def rearranged(context: Context, stored: Operand, layout: Layout) -> Operand:
    copy = context.scratch(stored.dtype, layout.size)
    plan_map(
        context, Operand.of(stored.loads[0]._replace(layout=layout), layout.size), copy.storage
    )
    return copy.read_back()


def has_room_for_pieces(capabilities: Capabilities, inputs: Sequence[Operand], y: Sink) -> bool:
    """Pieces take a binding of their own, even where something else reads the same buffer."""
    loads = [*y.loads, *(load for x in inputs for load in x.loads)]
    storages = [y.storage, *(load.storage for load in loads)]
    if len(set(storages)) == len(storages):
        return True
    windows = sum(capabilities.windows(storage.nbytes) for storage in storages)
    return windows + SCRATCH_BINDINGS <= capabilities.data_bindings
