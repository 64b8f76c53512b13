"""Unique, by sorting."""

from math import prod

from numpy.typing import DTypeLike

from onnx_wgpu.compiler.tracer import in_use
from onnx_wgpu.compiler.value import Value, apply, coordinates, full, invoke
from onnx_wgpu.core.dtypes import BOOL, UINT32, UINT64
from onnx_wgpu.core.errors import InvalidArgumentError
from onnx_wgpu.core.shapes import ceil_div, normalize_axis
from onnx_wgpu.kernels.scatter import LastUpdates
from onnx_wgpu.operators.indexing.gather import gather
from onnx_wgpu.operators.indexing.selection import first_labels
from onnx_wgpu.operators.movement.positions import strided_positions, take
from onnx_wgpu.operators.reductions.cumulative import last_count, running
from onnx_wgpu.operators.reductions.reduce import index_type
from onnx_wgpu.operators.registry import operator


@operator("Unique")
def unique(
    X: Value,
    *,
    axis: int | None = None,
    sorted: bool = True,
    index_dtype: DTypeLike = "int64",
    outputs: int = 1,
) -> list[Value]:
    """The distinct elements, or slices along `axis`: ascending, or else in order of appearance.

    Further outputs are where each first appears, which of them each of X's is, and their counts.
    -0 equals +0, and all NaNs are one value, the largest. It waits for the count.
    """
    if outputs > 4:
        raise InvalidArgumentError(f"it has 4 outputs, not {outputs}")
    dtype = index_type(index_dtype)
    x, axis = (X.reshape([X.size]), 0) if axis is None else (X, normalize_axis(axis, X.rank))
    length = x.shape[axis]
    if length == 0:
        return [x, *[full([0], 0, dtype)] * (outputs - 1)]

    order, groups = (part.reshape([length]) for part in _grouped(_slice_ranks(x, axis)))
    with in_use([x, order, groups]):
        count = last_count(groups, length)
    (ends,) = invoke(LastUpdates(), [groups - 1], ((count,), UINT32))
    starts = take(ends, coordinates([count], 0) - 1, (), fallback=full((), 0, UINT32))
    firsts, inverse, counts = take(order, starts, ()), _put(groups, order) - 1, ends - starts
    if not sorted:
        places = coordinates([count], 0)
        by_appearance = first_labels(firsts.reshape([1, count]), places, count).reshape([count])
        firsts, counts = take(firsts, by_appearance, ()), take(counts, by_appearance, ())
        inverse = take(_put(places, by_appearance), inverse, ())
    indices = (part.astype(dtype) for part in (firsts, inverse, counts))
    return [gather(x, firsts, axis=axis), *indices][:outputs]


def _slice_ranks(x: Value, axis: int) -> Value:
    """`[1, slice]`: unsigned integers that order as the slices do, element by element."""
    outer, length, inner = prod(x.shape[:axis]), x.shape[axis], prod(x.shape[axis + 1 :])
    if x.size == 0:
        return full([1, length], 0, UINT32)
    x = x.astype(UINT32) if x.dtype is BOOL else x
    ranks = apply("sort_rank", x, dtype=UINT64 if x.dtype.bits == 64 else UINT32)
    ranks = ranks.reshape([outer, length, inner]).permute([0, 2, 1])
    ranks = ranks.reshape([outer * inner, length])
    # Each round joins the rows in pairs, after renumbering them so that a pair fits in 64 bits.
    while (rows := ranks.shape[0]) > 1:
        if ranks.dtype is UINT64:
            order, groups = _grouped(ranks)
            ranks = _put(groups, order)
        pairs = ceil_div(rows, 2)
        second = apply("min", coordinates([pairs], 0) * 2 + 1, rows - 1)
        high, low = ranks.narrow(0, 0, pairs, 2), take(ranks, second, (length,))
        ranks = apply("shift_left", high.astype(UINT64), 32) + low.astype(UINT64)
    return ranks


def _grouped(ranks: Value) -> tuple[Value, Value]:
    """The flat positions that sort each row, and there the count of distinct ranks so far."""
    length = ranks.shape[1]
    places = strided_positions(ranks.shape, [length, 1])
    order = first_labels(ranks, places, length)
    ordered = take(ranks, order, ())
    previous = take(ordered, apply("max", places, 1) - 1, ())
    is_new = (coordinates(ranks.shape, 1) < 1) | (previous < ordered)
    return order, running(is_new.astype(UINT32), 1, "add", 0)


def _put(values: Value, permutation: Value) -> Value:
    """Each value at the flat position that the permutation gives it."""
    (sources,) = invoke(LastUpdates(), [permutation], (values.shape, UINT32))
    return take(values, sources - 1, ())
