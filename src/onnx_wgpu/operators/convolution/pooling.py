"""The pools, and LRN, which pools over channels."""

from collections.abc import Callable, Sequence
from math import prod

from onnx_wgpu.compiler.value import Value, apply, full, invoke
from onnx_wgpu.core.dtypes import FLOAT32, INT64, UINT32
from onnx_wgpu.core.errors import InvalidArgumentError
from onnx_wgpu.kernels.pool import Pool, PoolAxis, Statistic
from onnx_wgpu.operators.convolution.windows import Window, window
from onnx_wgpu.operators.reductions.reduce import average, extremum, refuse_float64, total, widened
from onnx_wgpu.operators.registry import operator

#: A larger window is pooled one axis at a time, which reads far fewer taps.
_SEPARATE_TAPS = 64


def _axes(x: Value, over: Window) -> tuple[PoolAxis, ...]:
    return tuple(map(PoolAxis, x.shape[2:], *over))


def _untouched(size: int) -> PoolAxis:
    return PoolAxis(size, 1, 1, 1, 0, 0, size)


def _pool(x: Value, axes: Sequence[PoolAxis], statistic: Statistic) -> Value:
    """The maximum in the input's type, or any other statistic in float32."""
    refuse_float64(x)
    shape = (*x.shape[:2], *(axis.output for axis in axes))
    dtype = x.dtype if statistic == "max" else FLOAT32
    if x.size == 0:
        return full(shape, 0, dtype)
    if all(a.kernel == a.size and a.dilation == a.output == 1 and a.before == 0 for a in axes):
        return _global(x, statistic)
    taps = prod(axis.kernel for axis in axes)
    if taps <= _SEPARATE_TAPS or any(axis.kernel == taps for axis in axes):
        return invoke(Pool(tuple(axes), statistic), [x], (shape, dtype))[0]
    for i, axis in enumerate(axes):
        alone = [axis if j == i else _untouched(size) for j, size in enumerate(x.shape[2:])]
        x = _pool(x, alone, statistic)
    return x


def _global(x: Value, statistic: Statistic) -> Value:
    if x.rank < 2:
        raise InvalidArgumentError("the input needs a batch and a channel axis")
    axes = range(2, x.rank)
    if statistic == "max":
        return extremum(x, axes, "max")
    return total(x, axes) if statistic == "sum" else average(x, axes)


def _lp_norm(x: Value, p: float, add_up: Callable[[Value], Value]) -> Value:
    if p <= 0:
        raise InvalidArgumentError(f"p must be positive, not {p}")
    magnitude = apply("abs", widened(x))
    if p == 1:
        return add_up(magnitude).astype(x.dtype)
    if p == 2:
        return apply("sqrt", add_up(magnitude * magnitude)).astype(x.dtype)
    return apply("pow", add_up(apply("pow", magnitude, float(p))), 1 / p).astype(x.dtype)


@operator("MaxPool")
def max_pool(
    X: Value,
    *,
    kernel_shape: Sequence[int],
    strides: Sequence[int] | None = None,
    dilations: Sequence[int] | None = None,
    pads: Sequence[int] | None = None,
    auto_pad: str = "NOTSET",
    ceil_mode: bool = False,
    storage_order: int = 0,
    outputs: int = 1,
) -> list[Value]:
    """The maximum of each window of [N, C, ...]. NaN spreads.

    The second output is each first maximum's flat index, with the spatial axes in column-major
    order if `storage_order` is 1.
    """
    if storage_order not in (0, 1):
        raise InvalidArgumentError(f"storage_order must be 0 or 1, not {storage_order}")
    over = window(X.shape[2:], kernel_shape, strides, dilations, pads, auto_pad, ceil_mode)
    Y = _pool(X, _axes(X, over), "max")
    if outputs == 1:
        return [Y]
    call = Pool(_axes(X, over), "argmax", column_major=storage_order == 1)
    (indices,) = invoke(call, [X], (Y.shape, UINT32))
    return [Y, indices.astype(INT64)]


@operator("AveragePool")
def average_pool(
    X: Value,
    *,
    kernel_shape: Sequence[int],
    strides: Sequence[int] | None = None,
    dilations: Sequence[int] | None = None,
    pads: Sequence[int] | None = None,
    auto_pad: str = "NOTSET",
    ceil_mode: bool = False,
    count_include_pad: bool = False,
) -> Value:
    """The mean of each window of [N, C, ...]. Padding counts as zeros, or by default not at all.

    What `ceil_mode` lets hang over the padding never counts, as in PyTorch and ONNX Runtime.
    """
    over = window(X.shape[2:], kernel_shape, strides, dilations, pads, auto_pad, ceil_mode)
    return _pool(X, _axes(X, over), "padded_mean" if count_include_pad else "mean").astype(X.dtype)


@operator("LpPool")
def lp_pool(
    X: Value,
    *,
    kernel_shape: Sequence[int],
    strides: Sequence[int] | None = None,
    dilations: Sequence[int] | None = None,
    pads: Sequence[int] | None = None,
    auto_pad: str = "NOTSET",
    ceil_mode: bool = False,
    p: int = 2,
) -> Value:
    """The p-norm of each window of [N, C, ...]."""
    over = window(X.shape[2:], kernel_shape, strides, dilations, pads, auto_pad, ceil_mode)
    return _lp_norm(X, p, lambda powers: _pool(powers, _axes(X, over), "sum"))


@operator("GlobalMaxPool")
def global_max_pool(X: Value) -> Value:
    """The maximum of each channel of [N, C, ...]."""
    return _global(X, "max")


@operator("GlobalAveragePool")
def global_average_pool(X: Value) -> Value:
    """The mean of each channel of [N, C, ...]."""
    return _global(X, "mean").astype(X.dtype)


@operator("GlobalLpPool")
def global_lp_pool(X: Value, *, p: int = 2) -> Value:
    """The p-norm of each channel of [N, C, ...]."""
    return _lp_norm(X, p, lambda powers: _global(powers, "sum"))


@operator("LRN")
def lrn(
    X: Value, *, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1.0
) -> Value:
    """`X / (bias + alpha / size * s) ** beta`, where `s` sums the squares of `size` channels."""
    if X.rank < 2 or size < 1:
        raise InvalidArgumentError("needs an input of shape [N, C, ...] and a positive size")
    x, channels, rest = widened(X), X.shape[1], prod(X.shape[2:])
    axes = [PoolAxis(channels, size, 1, 1, (size - 1) // 2, size // 2, channels), _untouched(rest)]
    sums = _pool((x * x).reshape([X.shape[0], 1, channels, rest]), axes, "sum").reshape(X.shape)
    return (x * apply("pow", sums * (alpha / size) + bias, -beta)).astype(X.dtype)
