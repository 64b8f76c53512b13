"""Tensors that depend on each element's coordinates."""

import math

import numpy as np

from onnx_wgpu.compiler.value import Value, apply, constant, coordinates, full
from onnx_wgpu.core.dtypes import BOOL, FLOAT32, FLOAT64, INT32, Array, as_dtype
from onnx_wgpu.core.errors import InvalidArgumentError
from onnx_wgpu.core.shapes import Shape, ceil_div, clamp
from onnx_wgpu.core.symbolic import (
    formula,
    largest,
    smallest,
)
from onnx_wgpu.operators.movement.reshape import read_shape
from onnx_wgpu.operators.registry import operator


@operator("ConstantOfShape")
def constant_of_shape(input: Value, *, value: Array | float | None = None) -> Value:
    """A tensor of shape `input`, filled with the one element of `value` (a float32 0 if absent)."""
    is_float = value is None or type(value) is float
    fill = constant(value or 0.0, FLOAT32) if is_float else constant(np.asarray(value))
    if fill.size != 1:
        raise InvalidArgumentError(f"value must hold one element, not {fill}")
    return fill.reshape(()).broadcast_to(read_shape(input))


@operator("Range")
def range(start: Value, limit: Value, delta: Value, *, stash_type: int = 1) -> Value:
    """`start`, `start + delta` and so on, up to but not including `limit`."""
    first, last, step = start.item(), limit.item(), delta.item()
    if step == 0 or (
        start.dtype.is_float and not all(abs(x) < math.inf for x in (first, last, step))
    ):
        raise InvalidArgumentError("start, limit and delta must be finite, and delta not 0")
    dtype = start.dtype
    if dtype.is_float:
        span = smallest(largest((last - first) / step, 0.0), float(1 << 62))
        count = formula("integer", formula("ceil", span))
    else:
        count = ceil_div(last - first, step) if step > 0 else ceil_div(first - last, -step)
    stash = FLOAT64 if stash_type == FLOAT64.onnx else FLOAT32
    wide = stash if dtype.is_float and dtype.bits < 32 else dtype
    steps = coordinates([largest(count, 0)], 0).astype(wide)
    return apply("add", steps * step, first).astype(dtype)


@operator("EyeLike")
def eye_like(input: Value, *, dtype: int | None = None, k: int = 0) -> Value:
    """A matrix of the input's shape, with ones on diagonal `k` and zeros elsewhere."""
    if input.rank != 2:
        raise InvalidArgumentError("the input must be a matrix")
    ones = apply("equal", *_diagonals(input.shape, k), dtype=BOOL)
    return ones.astype(as_dtype(dtype) if dtype else input.dtype)


@operator("Trilu")
def trilu(input: Value, k: Value | None = None, *, upper: bool = True) -> Value:
    """Keep diagonal `k` of each matrix and what is above it (or below it), and zero the rest."""
    if input.rank < 2:
        raise InvalidArgumentError("the input must have at least 2 axes")
    own, edge = _diagonals(input.shape, k.item() if k else 0)
    zeros = full(input.shape, 0, input.dtype)
    return apply("where", own >= edge if upper else own <= edge, input, zeros)


def _diagonals(shape: Shape, k: int) -> tuple[Value, int]:
    """Each element's diagonal, and `k` brought within the range of those."""
    rows, columns = (coordinates(shape, len(shape) - back).astype(INT32) for back in (2, 1))
    return columns - rows, clamp(k, -shape[-2], shape[-1])
