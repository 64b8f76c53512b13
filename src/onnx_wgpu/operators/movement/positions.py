"""Positions: uint32 row numbers that are traced like any value, and so are computed on load."""

from collections.abc import Sequence
from math import prod

from onnx_wgpu.compiler.value import Iota, Value, apply, full, invoke
from onnx_wgpu.core.dtypes import UINT32
from onnx_wgpu.core.errors import InvalidArgumentError
from onnx_wgpu.core.shapes import Shape, contiguous_strides, normalize_axis
from onnx_wgpu.core.symbolic import (
    Text,
    always_equal,
    largest,
)
from onnx_wgpu.kernels.gather import Take


def strided_positions(shape: Sequence[int], strides: Sequence[int]) -> Value:
    """Element `[i, j, ...]` is `i * strides[0] + j * strides[1] ...`."""
    extent = 1 + sum(
        largest(size - 1, 0) * stride for size, stride in zip(shape, strides, strict=True)
    )
    if always_equal(extent, 1):
        return full(shape, 0, UINT32)
    return Value([extent], UINT32, Iota()).view(shape, strides)


def offset_by(base: Value, index: Value, size: int, stride: int) -> Value:
    """`base + index * stride`. A negative index counts from `size`; a bad one gives NOWHERE."""
    return apply("offset_by", index, size, stride, base)


def bad_index(sizes: Sequence[int]) -> str:
    places = ", ".join(["{}"] * len(sizes))
    listed = f"an axis of size {places}" if len(sizes) == 1 else f"axes of sizes [{places}]"
    return Text(f"an index is out of range for {listed}", *sizes)


def take(
    data: Value,
    positions: Value,
    row_shape: Shape,
    *,
    fallback: Value | None = None,
    failure: str | None = None,
) -> Value:
    """The rows of the data, seen as a list of `row_shape`, that the positions pick."""
    shape = positions.shape + row_shape
    inputs = [data, positions, fallback.broadcast_to(shape)] if fallback else [data, positions]
    return invoke(Take(prod(row_shape), failure), inputs, (shape, data.dtype))[0]


def slice_positions(shape: Shape, indices: Value, axis: int) -> Value:
    """The rows that Gather reads, where a row is all the axes after `axis`."""
    strides = contiguous_strides(shape[: axis + 1])
    base = strided_positions(shape[:axis] + indices.shape, [*strides[:-1], *[0] * indices.rank])
    return offset_by(base, indices, shape[axis], 1)


def element_positions(data: Value, indices: Value, axis: int) -> tuple[Value, str]:
    """The flat positions that GatherElements reads and ScatterElements writes, and their error."""
    axis = normalize_axis(axis, data.rank)
    sizes = enumerate(zip(indices.shape, data.shape, strict=False))
    if indices.rank != data.rank or any(i != axis and own > size for i, (own, size) in sizes):
        raise InvalidArgumentError(
            f"indices must have the rank of the data, and be no larger except along axis {axis}"
        )
    strides = contiguous_strides(data.shape)
    base = strided_positions(indices.shape, [*strides[:axis], 0, *strides[axis + 1 :]])
    return offset_by(base, indices, data.shape[axis], strides[axis]), bad_index([data.shape[axis]])


def tuple_positions(data: Value, indices: Value, batch_dims: int = 0) -> tuple[Value, Shape, str]:
    """The rows that GatherND reads and ScatterND writes, the shape of a row, and their error."""
    if not 0 <= batch_dims < min(data.rank, indices.rank):
        raise InvalidArgumentError(f"both inputs must have more axes than batch_dims, {batch_dims}")
    if indices.shape[:batch_dims] != data.shape[:batch_dims]:
        raise InvalidArgumentError(f"the first {batch_dims} axes of the inputs must match")
    shape, end = indices.shape[:-1], batch_dims + indices.shape[-1]
    if end > data.rank:
        raise InvalidArgumentError(f"the data has too few axes for indices of {indices.shape[-1]}")
    strides = contiguous_strides(data.shape[:end])
    positions = strided_positions(shape, [*strides[:batch_dims], *[0] * (len(shape) - batch_dims)])
    for axis in range(batch_dims, end):
        index = indices.narrow(len(shape), axis - batch_dims, 1).reshape(shape)
        positions = offset_by(positions, index, data.shape[axis], strides[axis])
    return positions, data.shape[end:], bad_index(data.shape[batch_dims:end])
