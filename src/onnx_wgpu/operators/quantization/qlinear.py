"""Microsoft's operators on bytes, which ONNX Runtime's quantizer writes in its operator form.

Each dequantizes, applies a standard operator and quantizes. Both ends fuse into its kernel.
"""

from collections.abc import Callable, Sequence
from functools import partial

from onnx_wgpu.compiler.value import Value, full
from onnx_wgpu.core.dtypes import BOOL, FLOAT32, INT8, UINT8, DType
from onnx_wgpu.core.errors import InvalidArgumentError
from onnx_wgpu.operators.convolution.conv import Sizes
from onnx_wgpu.operators.convolution.pooling import average_pool, global_average_pool, max_pool
from onnx_wgpu.operators.convolution.windows import on_channels
from onnx_wgpu.operators.elementwise.activations import leaky_relu, sigmoid
from onnx_wgpu.operators.elementwise.logic import where
from onnx_wgpu.operators.movement.concat_pad import concat
from onnx_wgpu.operators.quantization.linear import dequantize_linear, quantize_linear
from onnx_wgpu.operators.reductions.normalization import as_matrix, softmax
from onnx_wgpu.operators.registry import MICROSOFT, operator

#: The scale and the zero point of a whole tensor. The schemas put required inputs after optional
#: ones, so a scale may be missing too.
_Grid = tuple[Value | None, Value | None]


def _checked(dtype: DType, scale: Value | None, zero: Value | None) -> tuple[Value, Value]:
    zero = zero or full((), 0, dtype)
    if dtype not in (INT8, UINT8) or zero.dtype is not dtype:
        raise InvalidArgumentError("the data and the zero points must be all int8 or all uint8")
    if not scale or scale.dtype is not FLOAT32 or scale.size != 1 or zero.size != 1:
        raise InvalidArgumentError(
            "each tensor needs one float32 scale, and at most one zero point"
        )
    return scale.reshape(()), zero.reshape(())


def dequantized(x: Value | None, scale: Value | None, zero: Value | None) -> Value:
    if not x:
        raise InvalidArgumentError("a quantized input is missing")
    return dequantize_linear(x, *_checked(x.dtype, scale, zero))


def _quantized(y: Value, like: Value, scale: Value | None, zero: Value | None) -> Value:
    return quantize_linear(y, *_checked(like.dtype, scale, zero))


def _in_floats(function: Callable[[Value], Value], x: Value, given: _Grid, wanted: _Grid) -> Value:
    return _quantized(function(dequantized(x, *given)), x, *wanted)


@operator("QLinearAdd", domain=MICROSOFT)
def _qlinear_add(
    A: Value,
    A_scale: Value,
    A_zero_point: Value | None = None,
    B: Value | None = None,
    B_scale: Value | None = None,
    B_zero_point: Value | None = None,
    C_scale: Value | None = None,
    C_zero_point: Value | None = None,
) -> Value:
    y = dequantized(A, A_scale, A_zero_point) + dequantized(B, B_scale, B_zero_point)
    return _quantized(y, A, C_scale, C_zero_point)


@operator("QLinearMul", domain=MICROSOFT)
def _qlinear_mul(
    A: Value,
    A_scale: Value,
    A_zero_point: Value | None = None,
    B: Value | None = None,
    B_scale: Value | None = None,
    B_zero_point: Value | None = None,
    C_scale: Value | None = None,
    C_zero_point: Value | None = None,
) -> Value:
    y = dequantized(A, A_scale, A_zero_point) * dequantized(B, B_scale, B_zero_point)
    return _quantized(y, A, C_scale, C_zero_point)


@operator("QLinearWhere", domain=MICROSOFT)
def _qlinear_where(
    condition: Value,
    X: Value,
    x_scale: Value,
    x_zero_point: Value,
    Y: Value,
    y_scale: Value,
    y_zero_point: Value,
    z_scale: Value,
    z_zero_point: Value,
) -> Value:
    if condition.dtype is not BOOL:
        raise InvalidArgumentError(f"the condition is {condition.dtype}, not bool")
    x, y = dequantized(X, x_scale, x_zero_point), dequantized(Y, y_scale, y_zero_point)
    return _quantized(where(condition, x, y), X, z_scale, z_zero_point)


@operator("QLinearConcat", domain=MICROSOFT)
def _qlinear_concat(Y_scale: Value, Y_zero_point: Value, *inputs: Value, axis: int) -> Value:
    """Each piece is followed by its scale and its zero point."""
    if len(inputs) % 3 != 0:
        raise InvalidArgumentError("each piece must come with a scale and a zero point")
    pieces = (dequantized(*inputs[first : first + 3]) for first in range(0, len(inputs), 3))
    return concat(*(_quantized(x, inputs[0], Y_scale, Y_zero_point) for x in pieces), axis=axis)


@operator("QLinearSigmoid", domain=MICROSOFT)
def _qlinear_sigmoid(
    X: Value,
    X_scale: Value,
    X_zero_point: Value | None = None,
    Y_scale: Value | None = None,
    Y_zero_point: Value | None = None,
) -> Value:
    return _in_floats(sigmoid, X, (X_scale, X_zero_point), (Y_scale, Y_zero_point))


@operator("QLinearLeakyRelu", domain=MICROSOFT)
def _qlinear_leaky_relu(
    X: Value,
    X_scale: Value,
    X_zero_point: Value | None = None,
    Y_scale: Value | None = None,
    Y_zero_point: Value | None = None,
    *,
    alpha: float = 0.01,
) -> Value:
    function = partial(leaky_relu, alpha=alpha)
    return _in_floats(function, X, (X_scale, X_zero_point), (Y_scale, Y_zero_point))


@operator("QLinearSoftmax", domain=MICROSOFT)
def _qlinear_softmax(
    X: Value,
    X_scale: Value,
    x_zero_point: Value | None = None,
    y_scale: Value | None = None,
    y_zero_point: Value | None = None,
    *,
    opset: int,
    axis: int = -1,
) -> Value:
    """`opset` is that of the Softmax that it stands for."""
    x, axis = (X, axis) if opset >= 13 else (as_matrix(X, axis), 1)
    y = _in_floats(partial(softmax, axis=axis), x, (X_scale, x_zero_point), (y_scale, y_zero_point))
    return y.reshape(X.shape)


@operator("QLinearAveragePool", domain=MICROSOFT)
def _qlinear_average_pool(
    X: Value,
    x_scale: Value,
    x_zero_point: Value | None = None,
    y_scale: Value | None = None,
    y_zero_point: Value | None = None,
    *,
    kernel_shape: Sequence[int],
    strides: Sizes = None,
    pads: Sizes = None,
    auto_pad: str = "NOTSET",
    ceil_mode: bool = False,
    count_include_pad: bool = False,
    channels_last: bool = False,
) -> Value:
    pool = partial(
        average_pool,
        kernel_shape=kernel_shape,
        strides=strides,
        pads=pads,
        auto_pad=auto_pad,
        ceil_mode=ceil_mode,
        count_include_pad=count_include_pad,
    )
    grids = (x_scale, x_zero_point), (y_scale, y_zero_point)
    return on_channels(lambda x: _in_floats(pool, x, *grids), X, are_last=channels_last)


@operator("QLinearGlobalAveragePool", domain=MICROSOFT)
def _qlinear_global_average_pool(
    X: Value,
    x_scale: Value,
    x_zero_point: Value,
    y_scale: Value,
    y_zero_point: Value,
    *,
    channels_last: bool = False,
) -> Value:
    pool, grids = global_average_pool, ((x_scale, x_zero_point), (y_scale, y_zero_point))
    return on_channels(lambda x: _in_floats(pool, x, *grids), X, are_last=channels_last)


@operator("NhwcMaxPool", domain=MICROSOFT)
def _nhwc_max_pool(
    x: Value,
    *,
    kernel_shape: Sequence[int],
    strides: Sizes = None,
    dilations: Sizes = None,
    pads: Sizes = None,
    auto_pad: str = "NOTSET",
    ceil_mode: bool = False,
) -> Value:
    if x.dtype not in (INT8, UINT8):
        raise InvalidArgumentError(f"x is {x.dtype}, not int8 or uint8")
    pool = partial(
        max_pool,
        kernel_shape=kernel_shape,
        strides=strides,
        dilations=dilations,
        pads=pads,
        auto_pad=auto_pad,
        ceil_mode=ceil_mode,
    )
    return on_channels(lambda images: pool(images)[0], x, are_last=True)
