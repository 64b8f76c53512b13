"""Keeps small slices that share quads with their neighbours in workgroup memory.

A workgroup stages a *window*: some steps along one kept axis, each of which is a *block*. Reduced
axes outside that one cut the window into *pieces*:

    . . [a a a b b b c c c] . .     a piece of three blocks
    . . [a a a b b b c c c] . .     the next row of the same slices

A single piece is whole quads. Several start anywhere, and so have edges that share their words.
"""

from dataclasses import dataclass
from functools import cached_property

from onnx_wgpu.core.layout import Axis, Layout
from onnx_wgpu.core.shapes import ceil_div
from onnx_wgpu.core.symbolic import always_equal, largest, may_vary, smallest
from onnx_wgpu.kernels.kernel import Kernel
from onnx_wgpu.kernels.reduce.geometry import Geometry
from onnx_wgpu.kernels.reduce.slices import Slices
from onnx_wgpu.kernels.reduce.walk import Options
from onnx_wgpu.kernels.steps import runs_to_fill

#: The most elements that a slice may have.
MOST_OFFSETS = 128


@dataclass(frozen=True)
class Staged:
    slices: Slices
    workgroup_size: int
    team_size: int
    #: Elements of one slice that a thread takes.
    held: int
    #: Quads that a thread stages at most.
    most_quads: int
    #: How many of the reduced axes lie outside the window's.
    outside: int

    @property
    def has_edges(self) -> bool:
        return self.outside > 0

    @property
    def has_offsets(self) -> bool:
        return self.slices.rows.size > 1

    @cached_property
    def pieces(self) -> Layout:
        return Layout.of(self.slices.rows.axes[: self.outside])

    @cached_property
    def members(self) -> Layout:
        """Those of a slice within one piece."""
        return Layout.of([*self.slices.rows.axes[self.outside :], Axis(self.slices.row_length, 1)])

    @cached_property
    def _kept(self) -> tuple[Layout, Axis, Layout]:
        """The kept axes outside the window's, that one, and those inside it."""
        slices = self.slices
        axes = slices.starts.axes
        place = len(axes) - 1 - (len(slices.rows.axes) * self.has_offsets - self.outside)
        if place < 0:
            return Layout.of([]), Axis(1, slices.block), slices.starts
        return Layout.of(axes[:place]), axes[place], Layout.of(axes[place + 1 :])

    @property
    def block_slices(self) -> int:
        return self._kept[2].size

    @property
    def block(self) -> int:
        return self.block_slices * self.members.size

    @property
    def piece_threads(self) -> int:
        return self.workgroup_size // self.pieces.size

    @cached_property
    def tile_blocks(self) -> int:
        """0 if not even one fits. Each further round of slices should keep most teams busy."""
        room = 4 * self.most_quads * self.piece_threads - 3 * self.has_edges
        teams = self.workgroup_size // self.team_size
        blocks = room // self.block
        rounds = largest((blocks * self.block_slices + teams // 4) // teams, 1)
        blocks = smallest(blocks, largest(rounds * teams // self.block_slices, 4))
        together = 1 if self.has_edges else runs_to_fill(self.block)
        return blocks // together * together

    @property
    def tile_elements(self) -> int:
        blocks = self.tile_blocks
        if self.has_edges:
            blocks = smallest(blocks, self._kept[1].size)
        return blocks * self.block * self.pieces.size

    @property
    def stage_bytes(self) -> int:
        return 16 * self.most_quads * self.workgroup_size * 33 // 32 + 4 * MOST_OFFSETS

    @property
    def count(self) -> int:
        """Quads that a thread stages."""
        elements = self.even_blocks * self.block + 3 * self.has_edges
        return self.most_quads if may_vary(elements) else ceil_div(elements, 4 * self.piece_threads)

    @property
    def line_tiles(self) -> int:
        return ceil_div(self._kept[1].size, self.tile_blocks)

    @property
    def even_blocks(self) -> int:
        """So that a line's last window is not nearly empty."""
        return ceil_div(self._kept[1].size, self.line_tiles) if self.has_edges else self.tile_blocks

    @property
    def tiles(self) -> int:
        return self._kept[0].size * self.line_tiles

    def connect(self, kernel: Kernel) -> Options:
        """Give `staged.wgsl.jinja` its parameters, and return its options."""
        lines, axis, inner = self._kept
        slices, size = self.slices, self.workgroup_size
        kernel.index("line_start", lines)
        kernel.index("piece_start", self.pieces)
        kernel.index("member", self.members)
        kernel.index("slice_start", Layout.of([Axis(axis.size, self.block), *inner.axes]))
        kernel.parameters(
            block=self.block,
            block_slices=self.block_slices,
            tile_blocks=self.even_blocks,
            line_blocks=axis.size,
            line_tiles=self.line_tiles,
            pieces=self.pieces.size,
            piece_threads=self.piece_threads,
            piece_members=self.members.size,
        )
        Geometry(size, self.team_size, 1, 1).place(kernel, slices.count)
        return {
            "count": self.count,
            "held": self.held,
            "is_full": always_equal(self.held * self.team_size, slices.size),
            "merges": self.team_size > 1,
            "has_edges": self.has_edges,
            "has_offsets": self.has_offsets,
            "most_offsets": MOST_OFFSETS,
            "width": 1,
            "along_rows": True,
        }
