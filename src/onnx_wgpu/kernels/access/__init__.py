"""Descriptions of accessors: all that their WGSL depends on, and no sizes.

The templates beside this file turn them into code. A *quad* is four consecutive elements.
"""

from typing import Literal, NamedTuple

from onnx_wgpu.core.dtypes import DType
from onnx_wgpu.core.expr import Expr
from onnx_wgpu.core.layout import Layout
from onnx_wgpu.core.symbolic import always_multiple

#: Where the elements of a view's quad lie in its source.
#:   aligned  in one quad
#:   splat    in one element
#:   rows     in at most two rows of the layout
#:   gather   anywhere
Spread = Literal["aligned", "splat", "rows", "gather"]


class BufferAccess(NamedTuple):
    name: str
    element: str
    writable: bool
    windows: int
    #: Elements in a window.
    window_length: int
    #: The packed type that it holds, if it is read as a tensor.
    dtype: DType | None = None


class IndexAccess(NamedTuple):
    name: str
    #: For each axis, whether it has ragged blocks.
    blocked: tuple[bool, ...]
    #: The innermost stride, if it is 0 or 1.
    inner_stride: int | None
    contiguous: bool
    spread: Spread


class LeafAccess(NamedTuple):
    """A load has a buffer and an index, a position only an index, and a uniform neither."""

    name: str
    dtype: DType
    buffer: BufferAccess | None = None
    indexing: IndexAccess | None = None


class ReadAccess(NamedTuple):
    name: str
    expr: Expr
    leaves: tuple[LeafAccess, ...]
    #: Whether the values are only stored, which rounds them anyway.
    encoded: bool = False


class WriteAccess(NamedTuple):
    name: str
    expr: Expr
    leaves: tuple[LeafAccess, ...]
    takes: DType
    buffer: BufferAccess
    whole_quads: bool
    exact: bool


def describe_index(name: str, layout: Layout) -> IndexAccess:
    stride = layout.axes[-1].stride
    return IndexAccess(
        name,
        tuple(axis.block != 1 for axis in layout.axes),
        0 if stride == 0 else 1 if stride == 1 else None,
        layout.is_contiguous,
        spread(layout),
    )


def spread(layout: Layout) -> Spread:
    *outer, inner = layout.axes
    whole_quads = not outer or always_multiple(inner.size, 4)
    if whole_quads and (inner.stride == 0 or always_multiple(inner.block, 4)):
        return "splat"
    if inner.block != 1:
        return "gather"
    starts = (layout.offset, *(axis.stride for axis in outer))
    if whole_quads and inner.stride == 1 and all(always_multiple(start, 4) for start in starts):
        return "aligned"
    return "rows" if not outer or inner.size >= 2 else "gather"


def quad_element(dtype: DType) -> tuple[str, int]:
    """The WGSL type, and its bytes, through which a quad moves in the fewest accesses."""
    if dtype.bits >= 32:
        return "vec4<u32>", 16
    return ("vec2<u32>", 8) if dtype.bits == 16 else ("u32", 4)
