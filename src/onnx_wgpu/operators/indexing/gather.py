"""Operators that read where a tensor of indices says.

Negative indices count from the end. One out of range raises an error when the result is read.
"""

from onnx_wgpu.compiler.value import Value, apply, coordinates, full
from onnx_wgpu.core.dtypes import BOOL, INT64, UINT32, UINT64
from onnx_wgpu.core.errors import InvalidArgumentError
from onnx_wgpu.core.shapes import contiguous_strides, normalize_axis
from onnx_wgpu.core.symbolic import (
    Text,
    formula,
)
from onnx_wgpu.operators.movement.positions import (
    bad_index,
    element_positions,
    offset_by,
    slice_positions,
    strided_positions,
    take,
    tuple_positions,
)
from onnx_wgpu.operators.registry import operator


@operator("Gather")
def gather(data: Value, indices: Value, *, axis: int = 0) -> Value:
    """The slices along `axis` that the indices name, as `numpy.take` gives them."""
    axis = normalize_axis(axis, data.rank)
    positions = slice_positions(data.shape, indices, axis)
    return take(data, positions, data.shape[axis + 1 :], failure=bad_index([data.shape[axis]]))


@operator("GatherElements")
def gather_elements(data: Value, indices: Value, *, axis: int = 0) -> Value:
    """For each index, the element at its own place but with that index along `axis`."""
    positions, failure = element_positions(data, indices, axis)
    return take(data, positions, (), failure=failure)


@operator("GatherND")
def gather_nd(data: Value, indices: Value, *, batch_dims: int = 0) -> Value:
    """The slices named by the tuples along the last axis of `indices`."""
    positions, row_shape, failure = tuple_positions(data, indices, batch_dims)
    return take(data, positions, row_shape, failure=failure)


@operator("OneHot")
def one_hot(indices: Value, depth: Value, values: Value, *, axis: int = -1) -> Value:
    """A new axis of size `depth`, with `values[1]` at each index and `values[0]` elsewhere.

    An index out of range selects nothing.
    """
    classes = depth.item()
    if not 0 <= classes < 1 << 63 or values.shape != (2,):
        raise InvalidArgumentError("needs a depth of 0 or more, and values of [off, on]")
    axis = normalize_axis(axis, indices.rank + 1)
    before, after = indices.shape[:axis], indices.shape[axis:]
    shape = (*before, classes if depth.dtype.is_integer else formula("integer", classes), *after)
    index = indices.reshape([*before, 1, *after]).broadcast_to(shape)
    if index.dtype.is_float:
        index = index.astype(INT64)
    elif index.dtype is UINT64:
        index = apply("min", index, shape[axis]).astype(UINT32)
    chosen = offset_by(full(shape, 0, UINT32), index, shape[axis], 1)
    hot = apply("equal", chosen, coordinates(shape, axis), dtype=BOOL)
    off, on = (values.view(shape, [0] * len(shape), offset) for offset in (0, 1))
    return apply("where", hot, on, off)


@operator("ReverseSequence")
def reverse_sequence(
    input: Value, sequence_lens: Value, *, batch_axis: int = 1, time_axis: int = 0
) -> Value:
    """Reverse the first `sequence_lens[b]` steps of each sequence `b`, and keep the rest."""
    if input.rank < 2 or {batch_axis, time_axis} != {0, 1}:
        raise InvalidArgumentError("batch_axis and time_axis must be the input's first two axes")
    if sequence_lens.shape != (input.shape[batch_axis],):
        raise InvalidArgumentError("sequence_lens must hold one length for each sequence")
    shape, steps = input.shape[:2], input.shape[time_axis]
    lengths = sequence_lens.view(shape, [time_axis, batch_axis]).astype(INT64)
    time = coordinates(shape, time_axis).astype(INT64)
    source = apply("where", time < lengths, lengths - 1 - time, time)
    source = apply("where", (lengths < 0) | (lengths > steps), steps, source)
    base = strided_positions(shape, [shape[1] * time_axis, batch_axis])
    positions = offset_by(base, source, steps, contiguous_strides(shape)[time_axis])
    return take(
        input, positions, input.shape[2:], failure=Text("a length is outside 0 to {}", steps)
    )
