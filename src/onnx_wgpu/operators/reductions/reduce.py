"""The Reduce* operators, ArgMin and ArgMax."""

from collections.abc import Callable, Sequence
from functools import partial
from math import inf, nan, prod

from numpy.typing import DTypeLike

from onnx_wgpu.compiler.value import Value, apply, full, invoke
from onnx_wgpu.core.dtypes import (
    BOOL,
    FLOAT32,
    FLOAT64,
    INT32,
    INT64,
    UINT32,
    UINT64,
    DType,
    as_dtype,
)
from onnx_wgpu.core.errors import InvalidArgumentError, UnsupportedError
from onnx_wgpu.core.expr import Scalar
from onnx_wgpu.core.shapes import Shape, normalize_axes, normalize_axis
from onnx_wgpu.kernels.reduction import Reduce, reducers
from onnx_wgpu.operators.registry import operator


def refuse_float64(x: Value) -> None:
    if x.dtype is FLOAT64:
        raise UnsupportedError("float64 is not supported by this operator; cast to float32")


def summable(x: Value) -> Value:
    """Narrow floats accumulate in float32."""
    return x.astype(FLOAT32) if x.dtype.is_float and x.dtype.bits < 32 else x


def widened(x: Value) -> Value:
    """`summable`, for an operator that would lose the digits of float64."""
    refuse_float64(x)
    return summable(x)


def reduced_shape(shape: Shape, axes: Sequence[int], keepdims: bool = True) -> Shape:
    return tuple(1 if i in axes else n for i, n in enumerate(shape) if keepdims or i not in axes)


def fold(
    x: Value, axes: Sequence[int], how: reducers.Reducer, dtype: DType, empty: Scalar
) -> Value:
    """Reduce `axes` to size 1. A group with no elements gives `empty`."""
    shape = reduced_shape(x.shape, axes)
    if x.size == 0:
        return full(shape, empty, dtype)
    return invoke(Reduce(x.shape, tuple(axes), how), [x], (shape, dtype))[0]


def total(x: Value, axes: Sequence[int]) -> Value:
    """The sum, in float32 for narrower floats."""
    x = summable(x)
    return fold(x, axes, reducers.monoid("add", 0, x.dtype), x.dtype, 0)


def average(x: Value, axes: Sequence[int]) -> Value:
    """The mean, in float32 for narrower floats and in 64 bits for integers."""
    count = prod(x.shape[axis] for axis in axes)
    if count == 0:
        return total(x, axes) + (nan if x.dtype.is_float else 0)
    if x.dtype is FLOAT64:  # As an integer, the count may stay symbolic.
        return total(x, axes) / full((), count, INT64).astype(FLOAT64)
    return total(x.astype(INT64) if x.dtype in (INT32, UINT32) else x, axes) / count


def extremum(x: Value, axes: Sequence[int], op: str) -> Value:
    """The "min" or the "max"."""
    dtype = x.dtype
    low, high = (-inf, inf) if dtype.is_float else dtype.limits
    neutral = high if op == "min" else low
    x = x.astype(UINT32) if dtype is BOOL else summable(x)
    return fold(x, axes, reducers.monoid(op, neutral, x.dtype), x.dtype, neutral).astype(dtype)


def _reduce(
    how: Callable[[Value, Sequence[int]], Value],
    data: Value,
    axes: Value | None,
    keepdims: bool,
    noop_with_empty_axes: bool,
) -> Value:
    chosen = normalize_axes(axes.ints() if axes else (), data.rank)
    if not chosen and not noop_with_empty_axes:
        chosen = tuple(range(data.rank))
    return how(data, chosen).astype(data.dtype).reshape(reduced_shape(data.shape, chosen, keepdims))


def norm(x: Value, axes: Sequence[int]) -> Value:
    if x.dtype is not FLOAT64:
        return fold(x, axes, reducers.norm(x.dtype), x.dtype, 0)
    # A power of two brings the largest square into range, and rounds nothing.
    largest = extremum(apply("abs", x), axes, "max")
    scale = apply("where", largest < 2.0**-450, 2.0**600, full((), 1, FLOAT64))
    scale = apply("where", largest > 2.0**450, 2.0**-600, scale)
    return apply("sqrt", _sum_of_squares(x * scale, axes)) / scale


def _product(x: Value, axes: Sequence[int]) -> Value:
    x = summable(x)
    return fold(x, axes, reducers.monoid("mul", 1, x.dtype), x.dtype, 1)


def log_of_exponentials(x: Value, axes: Sequence[int]) -> Value:
    """For float64 whose largest is 0. Its 1 stays out of the sum, and so swallows no small term."""
    is_peak = x >= 0.0
    others = total(apply("where", is_peak, 0.0, apply("exp", x)), axes)
    return apply("log1p", others + (total(is_peak.astype(INT32), axes) - 1).astype(FLOAT64))


def _log_sum_exp(x: Value, axes: Sequence[int]) -> Value:
    if x.dtype is FLOAT64:
        peak = extremum(x, axes, "max")
        y = peak + log_of_exponentials(x - peak, axes)
        return apply("where", apply("abs", peak) < inf, y, peak)
    return fold(x.astype(FLOAT32), axes, reducers.log_exponentials(FLOAT32), FLOAT32, -inf)


def _sum_of_magnitudes(x: Value, axes: Sequence[int]) -> Value:
    return total(apply("abs", x), axes)


def _sum_of_squares(x: Value, axes: Sequence[int]) -> Value:
    x = summable(x)
    return total(x * x, axes)


def _log_sum(x: Value, axes: Sequence[int]) -> Value:
    return apply("log", total(x, axes).astype(FLOAT64 if x.dtype is FLOAT64 else FLOAT32))


@operator("ReduceL2")
def reduce_l2(
    data: Value,
    axes: Value | None = None,
    *,
    keepdims: bool = True,
    noop_with_empty_axes: bool = False,
) -> Value:
    """The Euclidean norm over `axes`. It is right even where the squares would overflow.

    Integers give the exact floor of the root, and saturate.
    """
    return _reduce(norm, data, axes, keepdims, noop_with_empty_axes)


@operator("ReduceSum")
def reduce_sum(
    data: Value,
    axes: Value | None = None,
    *,
    keepdims: bool = True,
    noop_with_empty_axes: bool = False,
) -> Value:
    """The sum over `axes`, or over all axes."""
    return _reduce(total, data, axes, keepdims, noop_with_empty_axes)


@operator("ReduceMean")
def reduce_mean(
    data: Value,
    axes: Value | None = None,
    *,
    keepdims: bool = True,
    noop_with_empty_axes: bool = False,
) -> Value:
    """The mean over `axes`, or over all axes."""
    return _reduce(average, data, axes, keepdims, noop_with_empty_axes)


@operator("ReduceProd")
def reduce_prod(
    data: Value,
    axes: Value | None = None,
    *,
    keepdims: bool = True,
    noop_with_empty_axes: bool = False,
) -> Value:
    """The product over `axes`, or over all axes."""
    return _reduce(_product, data, axes, keepdims, noop_with_empty_axes)


@operator("ReduceMin")
def reduce_min(
    data: Value,
    axes: Value | None = None,
    *,
    keepdims: bool = True,
    noop_with_empty_axes: bool = False,
) -> Value:
    """The least element over `axes`. NaN spreads."""
    return _reduce(partial(extremum, op="min"), data, axes, keepdims, noop_with_empty_axes)


@operator("ReduceMax")
def reduce_max(
    data: Value,
    axes: Value | None = None,
    *,
    keepdims: bool = True,
    noop_with_empty_axes: bool = False,
) -> Value:
    """The largest element over `axes`. NaN spreads."""
    return _reduce(partial(extremum, op="max"), data, axes, keepdims, noop_with_empty_axes)


@operator("ReduceL1")
def reduce_l1(
    data: Value,
    axes: Value | None = None,
    *,
    keepdims: bool = True,
    noop_with_empty_axes: bool = False,
) -> Value:
    """The sum of magnitudes over `axes`."""
    return _reduce(_sum_of_magnitudes, data, axes, keepdims, noop_with_empty_axes)


@operator("ReduceSumSquare")
def reduce_sum_square(
    data: Value,
    axes: Value | None = None,
    *,
    keepdims: bool = True,
    noop_with_empty_axes: bool = False,
) -> Value:
    """The sum of squares over `axes`."""
    return _reduce(_sum_of_squares, data, axes, keepdims, noop_with_empty_axes)


@operator("ReduceLogSum")
def reduce_log_sum(
    data: Value,
    axes: Value | None = None,
    *,
    keepdims: bool = True,
    noop_with_empty_axes: bool = False,
) -> Value:
    """The logarithm of the sum over `axes`."""
    return _reduce(_log_sum, data, axes, keepdims, noop_with_empty_axes)


@operator("ReduceLogSumExp")
def reduce_log_sum_exp(
    data: Value,
    axes: Value | None = None,
    *,
    keepdims: bool = True,
    noop_with_empty_axes: bool = False,
) -> Value:
    """The logarithm of the sum of exponentials over `axes`, without overflow."""
    return _reduce(_log_sum_exp, data, axes, keepdims, noop_with_empty_axes)


def index_type(index_dtype: DTypeLike) -> DType:
    dtype = as_dtype(index_dtype)
    if dtype not in (INT64, INT32, UINT32):
        raise InvalidArgumentError(f"index_dtype is {dtype}, not int64, int32 or uint32")
    return dtype


def _arg_extreme(
    data: Value, axis: int, keepdims: bool, last: bool, index_dtype: DTypeLike, *, largest: bool
) -> Value:
    if data.dtype is FLOAT64:  # NaN has the highest rank, and must win either way.
        data, largest = apply("sort_rank", data if largest else -data, dtype=UINT64), True
    axis, dtype = normalize_axis(axis, data.rank), index_type(index_dtype)
    if data.shape[axis] == 0:
        raise InvalidArgumentError(f"axis {axis} is empty, so it has no index to give")
    size, wide = data.shape[axis], dtype is INT64
    how = reducers.extreme(data.dtype, size, largest=largest, last=bool(last), wide_index=wide)
    indices = fold(data, [axis], how, INT64 if wide else UINT32, 0).astype(dtype)
    return indices.reshape(reduced_shape(data.shape, [axis], keepdims))


@operator("ArgMin")
def arg_min(
    data: Value,
    *,
    axis: int = 0,
    keepdims: bool = True,
    select_last_index: bool = False,
    index_dtype: DTypeLike = "int64",
) -> Value:
    """The index of the least element along `axis`. NaN wins; ties go to the first, or the last."""
    return _arg_extreme(data, axis, keepdims, select_last_index, index_dtype, largest=False)


@operator("ArgMax")
def arg_max(
    data: Value,
    *,
    axis: int = 0,
    keepdims: bool = True,
    select_last_index: bool = False,
    index_dtype: DTypeLike = "int64",
) -> Value:
    """The index of the largest element along `axis`. NaN wins; ties take the first, or the last."""
    return _arg_extreme(data, axis, keepdims, select_last_index, index_dtype, largest=True)
