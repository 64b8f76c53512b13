"""Operators that write where a tensor of indices says. All are deterministic.

Of several updates that replace one element, the last wins.
"""

from math import prod

from onnx_wgpu.compiler.value import Value, apply, coordinates, full, invoke
from onnx_wgpu.core.dtypes import BOOL, FLOAT32, INT64, UINT32, UINT64
from onnx_wgpu.core.errors import InvalidArgumentError
from onnx_wgpu.core.shapes import contiguous_strides, normalize_axis
from onnx_wgpu.core.symbolic import (
    Text,
)
from onnx_wgpu.kernels import scalar
from onnx_wgpu.kernels.gather import NOWHERE
from onnx_wgpu.kernels.scatter import Fold, LastUpdates
from onnx_wgpu.kernels.sort import Sort
from onnx_wgpu.operators.movement.positions import (
    element_positions,
    strided_positions,
    take,
    tuple_positions,
)
from onnx_wgpu.operators.registry import operator

_REDUCTIONS = ("none", "add", "mul", "max", "min", "mean")
_ON_BOOLS = {"add": "or", "mul": "and"}


@operator("ScatterElements")
def scatter_elements(
    data: Value, indices: Value, updates: Value, *, axis: int = 0, reduction: str = "none"
) -> Value:
    """A copy of the data with the updates where `gather_elements` would read.

    `reduction` may be "add", "mul", "max", "min" or "mean", to combine them with what is there.
    """
    if updates.shape != indices.shape:
        raise InvalidArgumentError("updates must have the shape of indices")
    targets, failure = element_positions(data, indices, axis)
    return _scatter(data, targets, updates, 1, reduction, failure)


@operator("Scatter")
def _scatter_before_its_renaming(
    data: Value, indices: Value, updates: Value, *, axis: int = 0
) -> Value:
    """What opset 11 renamed to ScatterElements."""
    return scatter_elements(data, indices, updates, axis=axis)


@operator("ScatterND")
def scatter_nd(data: Value, indices: Value, updates: Value, *, reduction: str = "none") -> Value:
    """A copy of the data with the updates where `gather_nd` would read.

    `reduction` may be "add", "mul", "max", "min" or "mean", to combine them with what is there.
    """
    targets, row_shape, failure = tuple_positions(data, indices)
    if updates.shape != targets.shape + row_shape:
        raise InvalidArgumentError(f"updates must have shape {list(targets.shape + row_shape)}")
    return _scatter(data, targets, updates, prod(row_shape), reduction, failure)


@operator("TensorScatter")
def tensor_scatter(
    past_cache: Value,
    update: Value,
    write_indices: Value | None = None,
    *,
    axis: int = -2,
    mode: str = "linear",
) -> Value:
    """A copy of the cache with each batch's update written along `axis`, from its write index on.

    With `mode="circular"` the update wraps round at the end of the axis.
    """
    axis = normalize_axis(axis, past_cache.rank)
    shape, row_shape = past_cache.shape[: axis + 1], past_cache.shape[axis + 1 :]
    if axis == 0 or mode not in ("linear", "circular"):
        raise InvalidArgumentError("needs an axis after the batch, and mode 'linear' or 'circular'")
    capacity, length = shape[axis], update.shape[axis] if update.rank > axis else -1
    if update.shape != (*shape[:axis], length, *row_shape) or length > capacity:
        raise InvalidArgumentError(f"update must match the cache, and be no longer on axis {axis}")
    if write_indices and write_indices.shape != shape[:1]:
        raise InvalidArgumentError("write_indices must hold one index for each batch")

    start = write_indices.view(shape, [1] + [0] * axis) if write_indices else full(shape, 0, INT64)
    start = start.astype(INT64)
    if mode == "circular":
        start = apply("mod", start, capacity)
    step = coordinates(shape, axis) - start.astype(UINT32)
    if mode == "circular":
        step = apply("min", step, step + capacity)  # A step below zero has wrapped to a huge one.
    strides = contiguous_strides(update.shape[: axis + 1])
    written = strided_positions(shape, [*strides[:axis], 0]) + step
    positions = apply("where", step < length, written, NOWHERE - 1)
    if mode == "linear":
        positions = apply("where", (start < 0) | (start > capacity - length), NOWHERE, positions)
    failure = Text("a write index leaves no room for {} steps in a cache of {}", length, capacity)
    return take(update, positions, row_shape, fallback=past_cache, failure=failure)


def _scatter(
    data: Value, targets: Value, updates: Value, width: int, reduction: str, failure: str
) -> Value:
    """Rows of `width` elements, into the rows of the data that `targets` numbers."""
    if reduction not in _REDUCTIONS or (reduction == "mean" and data.dtype is BOOL):
        raise InvalidArgumentError(f"reduction {reduction!r} is not one that {data.dtype} takes")
    if updates.size == 0:
        return data
    if data.size == 0:
        raise InvalidArgumentError(failure)
    rows = data.reshape([data.size // width, width])
    if reduction == "none":
        (last,) = invoke(LastUpdates(failure), [targets], (rows.shape[:1], UINT32))
        result = take(updates, last - 1, (width,), fallback=rows)
    else:
        result = _reduced(rows, targets, updates, reduction, failure)
    return result.reshape(data.shape)


def _reduced(rows: Value, targets: Value, updates: Value, reduction: str, failure: str) -> Value:
    labels = apply("bitwise_not", coordinates([targets.size], 0))
    (keys,) = invoke(Sort(targets.size), [targets, labels], ((targets.size,), UINT64))
    sorted_targets = apply("shift_right", keys, 32).astype(UINT32)
    (last,) = invoke(LastUpdates(failure), [sorted_targets], (rows.shape[:1], UINT32))

    def fold(op: str, start: Value, terms: Value) -> Value:
        scalar.check(op, start.dtype, [start.dtype] * 2)
        call = Fold(op, start.shape[1])
        return invoke(call, [start, terms, keys, last], (start.shape, start.dtype))[0]

    dtype = wide = rows.dtype
    if dtype.is_float and dtype.bits < 32:
        wide = FLOAT32
    elif reduction == "mean" and dtype.is_integer and dtype.bits < 64:
        wide = INT64
    op = "add" if reduction == "mean" else reduction
    op = _ON_BOOLS.get(op, op) if dtype is BOOL else op
    total = fold(op, rows.astype(wide), updates.astype(wide))
    if reduction == "mean":
        ones = full([rows.shape[0], 1], 1, UINT32), full(targets.shape, 1, UINT32)
        count = fold("add", *ones).broadcast_to(rows.shape).astype(wide)
        quotient = total / count
        if wide.kind == "int":
            quotient = quotient - (apply("fmod", total, count) < 0).astype(wide)  # Round down.
        total = quotient
    return total.astype(dtype)
