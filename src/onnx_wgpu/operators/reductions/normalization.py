"""Operators that transform each group of elements by its statistics."""

from collections.abc import Sequence
from math import prod
from typing import NamedTuple

from onnx_wgpu.compiler.folding import folded
from onnx_wgpu.compiler.value import (
    Map,
    Result,
    Value,
    apply,
    coordinates,
    full,
    invoke,
    unreshaped,
)
from onnx_wgpu.core.dtypes import BFLOAT16, FLOAT16, FLOAT32, FLOAT64, UINT32, as_dtype
from onnx_wgpu.core.errors import InvalidArgumentError, UnsupportedError
from onnx_wgpu.core.plan import Constant
from onnx_wgpu.core.shapes import normalize_axes, normalize_axis
from onnx_wgpu.core.symbolic import always_equal
from onnx_wgpu.kernels.reduction import Normalize, Transform, reducers
from onnx_wgpu.operators.reductions.reduce import (
    arg_max,
    average,
    extremum,
    fold,
    log_of_exponentials,
    norm,
    summable,
    total,
)
from onnx_wgpu.operators.registry import operator


def normalized(x: Value, axes: Sequence[int], transform: Transform, epsilon: float = 0.0) -> Value:
    """Narrow floats give float32, so that a scale and a bias can follow before it is rounded."""
    if x.dtype is FLOAT64:
        return _spelled_out(x, axes, transform, epsilon)
    return invoke(Normalize(x.shape, tuple(axes), transform, epsilon), [x], (x.shape, FLOAT32))[0]


def _spelled_out(x: Value, axes: Sequence[int], transform: Transform, epsilon: float) -> Value:
    """The kernel knows only float32."""
    if transform == "unit_norm":
        return _over_norm(x, norm(x, axes))
    if transform in ("softmax", "log_softmax"):
        x = x - extremum(x, axes, "max")
        if transform == "log_softmax":
            return x - log_of_exponentials(x, axes)
        weights = apply("exp", x)
        return weights / total(weights, axes)
    x = x if transform == "rms" else _centred(x, axes)
    if transform == "mean_variance":
        return x / (apply("sqrt", average(x * x, axes)) + epsilon)
    return x / apply("sqrt", average(x * x, axes) + epsilon)


def _centred(x: Value, axes: Sequence[int]) -> Value:
    """Shifted by one of the group's elements first, so that constant data gives exactly 0."""
    x = x - extremum(x, axes, "max")
    return x - average(x, axes)


def _over_norm(x: Value, size: Value) -> Value:
    return apply("where", size <= 0.0, 0.0, summable(x) / size)


def _variance(x: Value, axes: Sequence[int]) -> Value:
    if x.dtype is FLOAT64:
        x = _centred(x, axes)
        return average(x * x, axes)
    return fold(x, axes, reducers.moments(FLOAT32), FLOAT32, float("nan"))


def _from_axis(x: Value, axis: int) -> range:
    return range(normalize_axis(axis, x.rank), x.rank)


def _per_channel(x: Value, values: Value, name: str) -> Value:
    """One value for each channel, in the type that `x` is computed in, shaped to broadcast."""
    channels = x.shape[1] if x.rank > 1 else 1
    if values.shape != (channels,):
        raise InvalidArgumentError(f"{name} must have shape [{channels}]")
    return values.astype(summable(x).dtype).reshape([channels, *[1] * (x.rank - 2)])


@operator("MeanVarianceNormalization")
def mean_variance_normalization(
    X: Value, *, axes: Sequence[int] = (0, 2, 3), epsilon: float = 1e-9
) -> Value:
    """`(X - mean) / (standard deviation + epsilon)` over `axes`, or over all if there are none."""
    chosen = normalize_axes(axes, X.rank) or range(X.rank)
    return normalized(X, chosen, "mean_variance", epsilon).astype(X.dtype)


@operator("Softmax")
def softmax(input: Value, *, axis: int = -1) -> Value:
    """`exp(input)`, scaled to sum to 1 along `axis`."""
    return normalized(input, [normalize_axis(axis, input.rank)], "softmax").astype(input.dtype)


@operator("LogSoftmax")
def log_softmax(input: Value, *, axis: int = -1) -> Value:
    """The logarithm of the softmax along `axis`."""
    return normalized(input, [normalize_axis(axis, input.rank)], "log_softmax").astype(input.dtype)


@operator("Hardmax")
def hardmax(input: Value, *, axis: int = -1) -> Value:
    """1 at the first largest element along `axis`, and 0 elsewhere."""
    axis = normalize_axis(axis, input.rank)
    if input.size == 0:
        return input
    winner = arg_max(input, axis=axis, index_dtype=UINT32.numpy)
    return (coordinates(input.shape, axis) - winner < 1).astype(input.dtype)


def as_matrix(x: Value, axis: int) -> Value:
    """Before opset 13, all axes from `axis` on count as one."""
    axis = normalize_axis(axis, x.rank)
    return x.reshape([prod(x.shape[:axis]), prod(x.shape[axis:])])


@operator("Softmax", until=12)
def _softmax_flat(input: Value, *, axis: int = 1) -> Value:
    return softmax(as_matrix(input, axis)).reshape(input.shape)


@operator("LogSoftmax", until=12)
def _log_softmax_flat(input: Value, *, axis: int = 1) -> Value:
    return log_softmax(as_matrix(input, axis)).reshape(input.shape)


@operator("Hardmax", until=12)
def _hardmax_flat(input: Value, *, axis: int = 1) -> Value:
    return hardmax(as_matrix(input, axis)).reshape(input.shape)


@operator("LayerNormalization")
def layer_normalization(
    X: Value,
    Scale: Value,
    B: Value | None = None,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = 1,
    outputs: int = 1,
) -> tuple[Value, ...]:
    """Standardize the axes from `axis` on, then scale and shift.

    The second and third outputs are the mean and the inverse standard deviation.
    """
    axes = _from_axis(X, axis)
    y = normalized(X, axes, "standardize", epsilon) * summable(Scale).broadcast_to(X.shape)
    y = y + summable(B).broadcast_to(X.shape) if B else y
    if outputs == 1:
        return (y.astype(X.dtype),)
    x = X.astype(FLOAT64) if stash_type == FLOAT64.onnx else X
    statistics = average(x, axes), 1.0 / apply("sqrt", _variance(x, axes) + epsilon)
    return (y.astype(X.dtype), *(s.astype(as_dtype(stash_type)) for s in statistics))[:outputs]


@operator("RMSNormalization")
def rms_normalization(
    X: Value, scale: Value, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1
) -> Value:
    """Divide by the root mean square of the axes from `axis` on, then scale."""
    y, gain = normalized(X, _from_axis(X, axis), "rms", epsilon), summable(scale)
    return (y.astype(gain.dtype) * gain.broadcast_to(X.shape)).astype(scale.dtype)


class RmsNormalization(NamedTuple):
    """Of the last axis of `x`, with one gain for each place on it."""

    x: Value
    gain: Value
    epsilon: float


def as_rms_normalization(y: Value) -> RmsNormalization | None:
    """What `rms_normalization` made this value of, for a kernel that can do that work itself."""
    if not y.pinned and (whole := unreshaped(y)) is not y:
        return as_rms_normalization(whole) if always_equal(whole.shape[-1:], y.shape[-1:]) else None
    (product,) = _operands(y, "cast") or (y,)
    unit, gain = _operands(product, "mul") or (y, y)
    if unit is y or not (found := _normalized_rows(unit, "rms")):
        return None
    x, call = found
    if x.rank != y.rank:
        return None
    base, (*outer, step), offset = gain.strided()
    is_shared = all(
        always_equal(stride, 0) or always_equal(size, 1)
        for size, stride in zip(gain.shape, outer, strict=False)
    )
    is_rounded_finely = y.dtype in (FLOAT32, FLOAT16, BFLOAT16)
    if not is_shared or not is_rounded_finely:
        return None
    return RmsNormalization(x, base.view(y.shape[-1:], [step], offset), call.epsilon)


def as_unit_norm(y: Value) -> tuple[Value, float] | None:
    """The `x` and the factor, if this is `factor * lp_normalization(x)` along its last axis."""
    unit, factor = unreshaped(y), 1.0
    if product := _operands(unit, "mul"):
        number = product[1].strided()[0]
        if not always_equal(number.size, 1) or number.host is None:
            return None
        unit, factor = unreshaped(product[0]), float(number.host.item())
    (unit,) = _operands(unit, "cast") or (unit,)
    if y.pinned or not (found := _normalized_rows(unit, "unit_norm")):
        return None
    x, _ = found
    return (x.reshape(y.shape), factor) if always_equal(x.shape[-1], y.shape[-1]) else None


def _normalized_rows(y: Value, transform: str) -> tuple[Value, Normalize] | None:
    """The input and the call, if `y` is that transform along the last axis."""
    if y.pinned or not isinstance(y.source, Result):
        return None
    call, (x, *_) = y.source.invocation.call, y.source.invocation.args
    if not isinstance(call, Normalize) or (call.transform, call.axes) != (transform, (x.rank - 1,)):
        return None
    return x, call


def _operands(y: Value, op: str) -> tuple[Value, ...] | None:
    if y.pinned or not isinstance(y.source, Map):
        return None
    return y.source.args if y.source.expr.op == op else None


@operator("GroupNormalization")
def group_normalization(
    X: Value,
    scale: Value,
    bias: Value,
    *,
    num_groups: int,
    epsilon: float = 1e-5,
    stash_type: int = 1,
) -> Value:
    """Standardize each group of channels of each sample, then scale and shift each channel."""
    if X.rank < 2 or num_groups < 1 or X.shape[1] % num_groups != 0:
        raise InvalidArgumentError(f"the channels (axis 1) do not divide into {num_groups} groups")
    grouped = X.reshape([X.shape[0], num_groups, prod(X.shape[1:]) // num_groups])
    y = normalized(grouped, [2], "standardize", epsilon).reshape(X.shape)
    return (y * _per_channel(X, scale, "scale") + _per_channel(X, bias, "bias")).astype(X.dtype)


@operator("GroupNormalization", until=20)
def _group_normalization_by_group(
    X: Value, scale: Value, bias: Value, *, num_groups: int, epsilon: float = 1e-5
) -> Value:
    if X.rank < 2 or num_groups < 1 or scale.shape != (num_groups,) or bias.shape != scale.shape:
        raise InvalidArgumentError("scale and bias must have one value for each group")
    each = X.shape[1] // num_groups
    scale, bias = (v.view([num_groups, each], [1, 0]) for v in (scale, bias))
    scale, bias = (v.reshape([v.size]) for v in (scale, bias))
    return group_normalization(X, scale, bias, num_groups=num_groups, epsilon=epsilon)


@operator("InstanceNormalization")
def instance_normalization(input: Value, scale: Value, B: Value, *, epsilon: float = 1e-5) -> Value:
    """Standardize each channel of each sample, then scale and shift it."""
    y = normalized(input, range(2, input.rank), "standardize", epsilon)
    scale, B = _as_fill(scale), _as_fill(B)
    y = y * _per_channel(input, scale, "scale") + _per_channel(input, B, "B")
    return y.astype(input.dtype)


def _as_fill(x: Value) -> Value:
    """PyTorch exports a GroupNorm with scales of 1 and biases of 0 here, which need no loads."""
    is_at_hand = isinstance(x.source, Constant) and x.source.store is None
    numbers = set(x.read().reshape(-1).tolist()) if is_at_hand else set()
    return full(x.shape, numbers.pop(), summable(x).dtype) if numbers in ({0}, {1}) else x


@operator("BatchNormalization")
def batch_normalization(
    X: Value,
    scale: Value,
    B: Value,
    input_mean: Value,
    input_var: Value,
    *,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    training_mode: bool = False,
    outputs: int = 1,
) -> tuple[Value, ...]:
    """Standardize each channel by the given statistics, then scale and shift it.

    In training mode it uses the batch's own, and the further outputs are the running statistics.
    """
    mean, variance = _per_channel(X, input_mean, "mean"), _per_channel(X, input_var, "variance")
    gain, shift = _per_channel(X, scale, "scale"), _per_channel(X, B, "B")
    if not training_mode:
        if outputs > 1:
            raise UnsupportedError("the running statistics need training_mode, from opset 14")
        factor = folded(gain / apply("sqrt", variance + epsilon), scale, input_var)
        y = (summable(X) - mean) * factor + shift
        return (y.astype(X.dtype),)
    axes = [axis for axis in range(X.rank) if axis != 1]
    y = normalized(X, axes, "standardize", epsilon) * gain + shift

    def moved(old: Value, new: Value) -> Value:
        kept = summable(old) * momentum
        return (kept + new.reshape(old.shape).astype(kept.dtype) * (1 - momentum)).astype(old.dtype)

    running = moved(input_mean, average(X, axes)), moved(input_var, _variance(X, axes))
    return (y.astype(X.dtype), *running)[:outputs]


@operator("BatchNormalization", until=8)
def _batch_normalization_spatial(
    X: Value,
    scale: Value,
    B: Value,
    mean: Value,
    var: Value,
    *,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    spatial: bool = True,
) -> Value:
    if spatial:
        return batch_normalization(X, scale, B, mean, var, epsilon=epsilon)[0]
    flat = [value.reshape([value.size]) for value in (scale, B, mean, var)]
    y = batch_normalization(as_matrix(X, 1), flat[0], flat[1], flat[2], flat[3], epsilon=epsilon)
    return y[0].reshape(X.shape)


@operator("LpNormalization")
def lp_normalization(input: Value, *, axis: int = -1, p: int = 2) -> Value:
    """Divide by the L1 or L2 norm along `axis`. Where the norm is 0 the result is 0."""
    axes = [normalize_axis(axis, input.rank)]
    if p not in (1, 2):
        raise InvalidArgumentError(f"p must be 1 or 2, not {p}")
    if p == 2:
        return normalized(input, axes, "unit_norm").astype(input.dtype)
    return _over_norm(input, total(apply("abs", input), axes)).astype(input.dtype)
