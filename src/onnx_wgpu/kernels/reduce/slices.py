"""The canonical form of a reduction: its *slices*, the elements that make up each output.

Axes of size 1 go, and neighbours of one kind merge. Then the innermost axis decides the walk:

    rows: it is reduced            columns: it is kept

      a a a a a a a a                a b c d e f g h
      b b b b b b b b                a b c d e f g h
      c c c c c c c c                a b c d e f g h

    a quad feeds one slice         a quad feeds four slices

A *team* is the threads that fold the same quads: those of one slice, or of four among columns.
"""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Literal

from onnx_wgpu.core.dtypes import DType
from onnx_wgpu.core.layout import Axis, Layout
from onnx_wgpu.core.shapes import Shape, ceil_div, contiguous_strides
from onnx_wgpu.core.symbolic import always_at_most, always_multiple
from onnx_wgpu.core.tuning import size_class

#: Which elements make a quad.
#:   aligned    four neighbours, and the innermost axis is a whole number of quads
#:   packed     four neighbours, wherever they start
#:   quartered  a lane for each quarter of that axis: four coalesced accesses, for wide types
#:   strided    one place in four rows, so that a team has one slice even among columns
Access = Literal["aligned", "packed", "quartered", "strided"]

#: A block of at most this many words is reduced within one thread.
SHORT_BLOCK = 16


@dataclass(frozen=True)
class Slices:
    #: From a slice's number to its first element.
    starts: Layout
    #: From the number of a row within a slice to its distance from the slice's first element.
    rows: Layout
    #: How many consecutive elements belong to one slice: 1 for columns.
    row_length: int
    dtype: DType
    #: Whether the walk also stores. It then avoids quads that two slices share, where it can.
    stores: bool = False
    is_strided: bool = False

    @staticmethod
    def of(shape: Shape, axes: Collection[int], dtype: DType) -> "Slices":
        shape = tuple(1 if size == 1 else size for size in shape)  # Not symbolic, so that it goes.
        every = list(enumerate(map(Axis, shape, contiguous_strides(shape))))
        starts = Layout.of(axis for i, axis in every if i not in axes)
        reduced = Layout.of(axis for i, axis in every if i in axes)
        if reduced.axes[-1].stride == 1:
            return Slices(starts, Layout.of(reduced.axes[:-1]), reduced.axes[-1].size, dtype)
        return Slices(starts, reduced, 1, dtype)

    @property
    def count(self) -> int:
        return self.starts.size

    @property
    def size(self) -> int:
        """Elements in each slice."""
        return self.rows.size * self.row_length

    @property
    def nbytes(self) -> int:
        return self.dtype.nbytes(self.count * self.size)

    @property
    def quad_bytes(self) -> int:
        return self.dtype.nbytes(4)

    @property
    def columns(self) -> bool:
        return self.row_length == 1 and self.rows.size > 1

    @property
    def is_narrow(self) -> bool:
        """Whether elements share words."""
        return self.dtype.bits < 32

    @property
    def is_aligned(self) -> bool:
        return self.access == "aligned"

    @property
    def walk_name(self) -> str:
        return "strided" if self.is_strided else "columns" if self.columns else "rows"

    @property
    def team_slices(self) -> int:
        return 4 if self.columns and not self.is_strided else 1

    @property
    def period(self) -> int:
        """The step of the outermost reduced axis. With each, the same slices come round again."""
        return self.rows.axes[0].stride if self.rows.size > 1 else 1

    @property
    def block(self) -> int:
        """Consecutive elements that hold whole slices: that axis, with all inside it."""
        return self.period * self.rows.axes[0].size if self.rows.size > 1 else self.row_length

    @property
    def block_slices(self) -> int:
        return self.block // self.size

    @property
    def members(self) -> Layout:
        """From a position within a slice to its distance from the slice's first element."""
        return Layout.of([*self.rows.axes, Axis(self.row_length, 1)])

    @property
    def neighbours(self) -> int:
        """The slices along the last kept axis."""
        return self.starts.axes[-1].size

    @property
    def innermost(self) -> int:
        return self.neighbours if self.columns else self.row_length

    @property
    def access(self) -> Access:
        if self.is_strided:
            return "strided"
        if always_multiple(self.innermost, 4):
            return "aligned"
        if not self.columns and (self.count == 1 or not self.stores):
            return "packed"
        return "quartered" if self.dtype.bits >= 32 else "packed"

    @property
    def loads_quads(self) -> bool:
        """Whether its loads are the tensor's own quads, and not single words."""
        return self.is_aligned or (self.access == "packed" and not self.columns)

    @property
    def teams(self) -> int:
        if self.columns and self.access == "packed":
            return self.count // self.innermost * ceil_div(self.innermost, 4)
        return ceil_div(self.count, self.team_slices)

    @property
    def has_whole_results(self) -> bool:
        """Whether a team's four slices are one quad of the result."""
        is_one_row = len(self.starts.axes) == 1 and self.access == "packed"
        return self.columns and (self.access == "aligned" or is_one_row)

    @property
    def row_quads(self) -> int:
        if self.columns or self.is_strided:
            return self.row_length
        # A packed row is covered by the aligned quads that it touches.
        overhang = 3 if self.access == "packed" and self.count > 1 else 0
        return ceil_div(self.row_length + overhang, 4)

    @property
    def quads(self) -> int:
        """For each team."""
        return ceil_div(self.rows.size, 4 if self.is_strided else 1) * self.row_quads

    @property
    def short_block(self) -> tuple[int, int] | None:
        """(reduced, kept) if the tensor is a list of small blocks of that shape."""
        kept = self.innermost if self.columns else 1
        if not always_at_most(self.size * kept * max(self.dtype.bits, 32), SHORT_BLOCK * 32):
            return None
        is_one_axis = len(self.rows.axes) == 1 if self.columns else self.rows.size == 1
        return (int(self.size), int(kept)) if is_one_axis else None

    @property
    def problem_class(self) -> str:
        """Under which tunings are stored."""
        walk = "columns" if self.columns else "rows"
        sizes = "x".join(str(size_class(n)) for n in (self.count, self.size, self.innermost))
        return f"{self.dtype}/{walk}/{self.access}/{sizes}"
