"""Plans a counting sort, by one workgroup: it takes a thousandth of the products that follow.

    experts   2 0 2 2 0             With tiles of 2 rows
    sources   1 4 | 0 2 | 3 . | . .
    picks     0     2     2     none

Atomics decide the order within an expert, but a row's product is the same at every place.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from onnx_wgpu.core.symbolic import smallest
from onnx_wgpu.kernels.call import Call, Context
from onnx_wgpu.kernels.kernel import Kernel
from onnx_wgpu.kernels.operands import Operand, Sink

WORKGROUP_SIZE = 256
#: Workgroup memory has two words for each.
MAX_EXPERTS = 2048
#: Keeps within llvmpipe's limit on loops.
MAX_ROWS = 1 << 22


@dataclass(frozen=True)
class Group(Call):
    """The input is each row's expert. The uint32 outputs are each row's place among the tiles, each
    place's row or 0, and each tile's expert or a number beyond them."""

    rows: int
    experts: int
    tile_rows: int

    @property
    def tiles(self) -> int:
        """The most that can be needed."""
        padding = self.experts * (self.tile_rows - 1)
        return smallest(self.rows, (self.rows + padding) // self.tile_rows)

    def plan(self, context: Context, inputs: Sequence[Operand], outputs: Sequence[Sink]) -> None:
        kernel = Kernel(context, "group/group", "group")
        kernel.read("experts", inputs[0], quads=False)
        for name, sink in zip(("places", "sources", "picks"), outputs, strict=True):
            kernel.write(name, sink, whole_quads=False)
        kernel.parameters(rows=self.rows, tiles=self.tiles)
        kernel.launch(1, WORKGROUP_SIZE, experts=self.experts, tile_rows=self.tile_rows)
