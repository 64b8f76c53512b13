"""The canonical form of a reduction: its *slices*, the elements that make up each output.

Axes of size 1 go, and neighbours of one kind merge. Then the innermost axis is one of two kinds:

    rows: it is reduced            columns: it is kept

      a a a a a a a a                a b c d e f g h
      b b b b b b b b                a b c d e f g h
      c c c c c c c c                a b c d e f g h

    a quad feeds one slice         a quad feeds four slices
"""

from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import count, groupby
from math import prod
from typing import Literal, NamedTuple

from onnx_wgpu.core.capabilities import Capabilities
from onnx_wgpu.core.dtypes import DType
from onnx_wgpu.core.layout import Axis, Layout
from onnx_wgpu.core.shapes import Shape, contiguous_strides
from onnx_wgpu.core.symbolic import Symbolic, always_multiple, may_vary
from onnx_wgpu.core.tuning import size_class
from onnx_wgpu.kernels.reduction.reducers import Reducer

#: The least that the memory bus moves, and a line of the caches.
SECTOR_BYTES, LINE_BYTES = 32, 128
#: Which elements make a quad.
#:   aligned    four neighbours, and the innermost axis is a whole number of quads
#:   packed     four neighbours, wherever they start
#:   quartered  a lane for each quarter of that axis: four coalesced accesses, for wide types
#:   strided    one place in four rows, so that a team has one slice even among columns
Access = Literal["aligned", "packed", "quartered", "strided"]


@dataclass(frozen=True)
class Slices:
    #: Kept and reduced axes take turns.
    shape: Shape
    #: Whether the innermost axis is kept.
    columns: bool
    #: The type in memory. For a normalization, the narrower of the input's and the output's.
    dtype: DType

    @staticmethod
    def of(shape: Shape, axes: Collection[int], dtype: DType) -> "Slices":
        sized = [(i in axes, size) for i, size in enumerate(shape) if size != 1]
        runs = [(kind, prod(n for _, n in run)) for kind, run in groupby(sized, lambda x: x[0])]
        if not any(is_reduced for is_reduced, _ in runs):
            runs.append((True, 1))
        return Slices(tuple(size for _, size in runs), not runs[-1][0], dtype)

    def rounded(self) -> "Slices":
        """With plain sizes that stand for all nearby ones, so that one choice serves them all."""
        return replace(self, shape=tuple(map(_rounded, self.shape, self._is_kept)))

    @property
    def _is_kept(self) -> list[bool]:
        return [(len(self.shape) - i) % 2 == self.columns for i in range(len(self.shape))]

    @cached_property
    def _axes(self) -> list[Axis]:
        """From the innermost outward."""
        return list(map(Axis, self.shape, contiguous_strides(self.shape)))[::-1]

    @cached_property
    def starts(self) -> Layout:
        """From a slice's number to its first element."""
        return Layout.of(self._axes[not self.columns :: 2][::-1])

    @cached_property
    def rows(self) -> Layout:
        """From the number of a row within a slice to its distance from the slice's start."""
        return Layout.of(self._axes[1 if self.columns else 2 :: 2][::-1])

    @cached_property
    def members(self) -> Layout:
        """From a position within a slice to its distance from the slice's start."""
        return Layout.of([*self.rows.axes, Axis(self.row_length, 1)])

    @property
    def slice_of(self) -> Layout:
        """From an element's index to the number of its slice."""
        kept = [size if keeps else 1 for size, keeps in zip(self.shape, self._is_kept, strict=True)]
        strides = [
            n * keeps for n, keeps in zip(contiguous_strides(kept), self._is_kept, strict=True)
        ]
        return Layout.strided(self.shape, strides)

    @property
    def innermost(self) -> int:
        return self.shape[-1]

    @property
    def row_length(self) -> int:
        """How many consecutive elements belong to one slice."""
        return 1 if self.columns else self.innermost

    @cached_property
    def row_count(self) -> int:
        return self.rows.size

    @property
    def has_rows(self) -> bool:
        """Whether a slice has more than one."""
        return len(self.shape) > (1 if self.columns else 2)

    @cached_property
    def count(self) -> int:
        return self.starts.size

    @cached_property
    def size(self) -> int:
        """Elements in each slice."""
        return self.row_count * self.row_length

    @cached_property
    def nbytes(self) -> int:
        return self.dtype.nbytes(self.count * self.size)

    @property
    def neighbours(self) -> int:
        """The slices along the last kept axis."""
        return self.starts.axes[-1].size

    @cached_property
    def block(self) -> int:
        """Consecutive elements that hold whole slices: a reduced axis, and all inside it."""
        outermost = self.members.axes[0]
        return outermost.size * outermost.stride

    @property
    def is_narrow(self) -> bool:
        """Whether elements share words."""
        return self.dtype.bits < 32

    @cached_property
    def is_aligned(self) -> bool:
        return always_multiple(self.innermost, 4)

    def access(self, stores: bool) -> Access:
        """Unless it is strided. Stores avoid quads that two slices share, where they can."""
        if self.is_aligned:
            return "aligned"
        is_one_run = not self.columns and (self.count == 1 or not stores)
        return "packed" if is_one_run or self.is_narrow else "quartered"

    def tuning_class(self, stores: bool) -> str:
        sizes = "x".join(str(size_class(n)) for n in (self.count, self.size, self.innermost))
        return f"{self.dtype}/{'columns' if self.columns else 'rows'}/{self.access(stores)}/{sizes}"


class Problem(NamedTuple):
    """All that the choice of a schedule depends on."""

    slices: Slices
    reducer: Reducer
    capabilities: Capabilities
    normalizes: bool = False
    #: Whether a normalization's store loads too, as it does a scale and a bias.
    is_fused: bool = False
    #: Whether its shaders should serve other sizes of a slice, or other counts of them, too.
    size_varies: bool = False
    count_varies: bool = False

    def rounded(self) -> "Problem":
        size, count = may_vary(self.slices.size), may_vary(self.slices.count)
        return self._replace(slices=self.slices.rounded(), size_varies=size, count_varies=count)


def _rounded(size: int, is_kept: bool) -> int:
    """One size for its whole bucket, as aligned as it is known to be. Each bucket is a guard, so
    there are eight to an octave for an exact size, and far fewer for one that varies."""
    if not isinstance(size, Symbolic) or (not may_vary(size) and size <= 32):
        return int(size)
    if not may_vary(size):
        step = next(1 << n for n in count(2) if size <= 16 << n)
        top = next(n * step for n in count(1) if size <= n * step)
    elif is_kept:  # The middle of two octaves.
        top = next(4 << n for n in count(0, 2) if size <= 8 << n)
    else:  # Five quads for each thread of a team, less what a ragged row hangs over.
        top = next((20 << n) - 4 for n in count() if size <= (20 << n) - 4)
    return top - (0 if always_multiple(size, 4) else 2 if always_multiple(size, 2) else 1)
