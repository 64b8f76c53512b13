"""Products of quantized tensors. Zero points and scales fuse into the kernels' loads and stores."""

from functools import partial

from onnx_wgpu.compiler.folding import folded
from onnx_wgpu.compiler.value import Value, apply, full
from onnx_wgpu.core.dtypes import FLOAT32, INT8, INT32, UINT8
from onnx_wgpu.core.errors import InvalidArgumentError, UnsupportedError
from onnx_wgpu.core.symbolic import always_equal
from onnx_wgpu.operators.convolution.conv import (
    Sizes,
    channels_last,
    convolve,
    kernel_of,
    per_filter,
    takes_tiles,
)
from onnx_wgpu.operators.convolution.windows import on_channels, window
from onnx_wgpu.operators.linalg.matmul import Factors, product, swap_last
from onnx_wgpu.operators.quantization.linear import dynamic_quantize_linear
from onnx_wgpu.operators.reductions.reduce import widened
from onnx_wgpu.operators.registry import MICROSOFT, operator
from onnx_wgpu.operators.schema import require_floats


def _along(values: Value, rank: int, axis: int) -> Value:
    """A scale or a zero point, shaped to broadcast. A vector runs along the negative `axis`."""
    if values.size == 1:
        return values.reshape(())
    if values.rank == 1:
        return values.reshape([values.size, *[1] * (min(-axis, rank) - 1)])
    return values


def _as_matrices(y: Value, a: Value, b: Value) -> Value:
    """Their product, with an axis of 1 for each vector, so that the scales find their axes."""
    if b.rank == 1:
        y = y.reshape([*y.shape, 1])
    return y.reshape([*y.shape[:-1], 1, y.shape[-1]]) if a.rank == 1 else y


def _centred(x: Value, zero_point: Value | None, axis: int) -> Value:
    dtype = FLOAT32 if x.dtype.is_float else INT32
    if zero_point is None:
        return x.astype(dtype)
    return x.astype(dtype) - _along(zero_point, x.rank, axis).broadcast_to(x.shape).astype(dtype)


def _byte_zeros(x: Value, zero_point: Value | None, axis: int, *summed: int) -> Value | None:
    """If `x` and its zero points are bytes of one type, and those do not vary along the `summed`
    axes: the zero points, with the rank of `x`. A kernel can then take them off the sums."""
    zeros = _along(zero_point, x.rank, axis) if zero_point else full((), 0, x.dtype)
    if x.dtype not in (INT8, UINT8) or zeros.dtype is not x.dtype or x.rank < max(zeros.rank, 2):
        return None
    zeros = zeros.reshape([*[1] * (x.rank - zeros.rank), *zeros.shape])
    if any(zeros.shape[axis] != 1 for axis in summed):
        return None
    shape = list(x.shape)
    for axis in summed:
        shape[axis] = 1
    return zeros.broadcast_to(shape)


def _require_bytes(*inputs: Value | None) -> None:
    if not all(x.dtype in (INT8, UINT8) for x in inputs if x):
        raise InvalidArgumentError("the factors and the zero points must be int8 or uint8")


def _requantized(total: Value, scale: Value, zero_point: Value) -> Value:
    scaled = total.astype(FLOAT32) * scale
    if zero_point.dtype.is_float:
        return apply("cast_saturate", scaled + widened(zero_point), dtype=zero_point.dtype)
    return apply("quantize", scaled, full((), 1.0, FLOAT32), zero_point)


@operator("MatMulInteger")
def matmul_integer(
    A: Value, B: Value, a_zero_point: Value | None = None, b_zero_point: Value | None = None
) -> Value:
    """`(A - a_zero_point) @ (B - b_zero_point)`, exact in int32.

    A vector of zero points belongs to the rows of A, or to the columns of B.
    """
    a_zeros, b_zeros = _byte_zeros(A, a_zero_point, -2, -1), _byte_zeros(B, b_zero_point, -1, -2)
    if a_zeros and b_zeros and (factors := Factors.of(A, B)).takes_tiles:
        a_zeros = a_zeros.broadcast_to([*factors.shape[:-1], 1])
        b_zeros = b_zeros.broadcast_to([*factors.shape[:-2], *b_zeros.shape[-2:]])
        return factors.tiled(INT32, "bytes", a_zeros, b_zeros)
    a = _centred(A, a_zero_point, -2)
    if b_zeros and not always_equal(B.strided()[1][-1], 1):  # Transposed weights stay as they lie.
        return product(a, swap_last(_centred(swap_last(B), swap_last(b_zeros), -2)))
    return product(a, _centred(B, b_zero_point, -1))


@operator("MatMulIntegerToFloat", domain=MICROSOFT)
def matmul_integer_to_float(
    A: Value,
    B: Value,
    a_scale: Value,
    b_scale: Value,
    a_zero_point: Value | None = None,
    b_zero_point: Value | None = None,
    bias: Value | None = None,
) -> Value:
    """`matmul_integer(A, B) * a_scale * b_scale + bias`, in the type of the scales."""
    require_floats(a_scale, b_scale, bias)
    _require_bytes(A, B, a_zero_point, b_zero_point)
    sums = matmul_integer(A, B, a_zero_point, b_zero_point)
    y = _as_matrices(sums, A, B).astype(FLOAT32)
    scale = widened(_along(a_scale, y.rank, -2)) * widened(_along(b_scale, y.rank, -1))
    y = (y * scale.broadcast_to(y.shape)).reshape(sums.shape)
    return (y + widened(bias).broadcast_to(y.shape) if bias else y).astype(b_scale.dtype)


@operator("DynamicQuantizeMatMul", domain=MICROSOFT)
def _dynamic_quantize_matmul(
    A: Value, B: Value, b_scale: Value, b_zero_point: Value | None = None, bias: Value | None = None
) -> Value:
    require_floats(A, b_scale)
    a, a_scale, a_zero_point = dynamic_quantize_linear(A)
    return matmul_integer_to_float(a, B, a_scale, b_scale, a_zero_point, b_zero_point, bias)


@operator("QLinearMatMul")
def qlinear_matmul(
    a: Value,
    a_scale: Value,
    a_zero_point: Value,
    b: Value,
    b_scale: Value,
    b_zero_point: Value,
    y_scale: Value,
    y_zero_point: Value,
) -> Value:
    """The product of two quantized matrices, quantized again."""
    if a.dtype.is_float != b.dtype.is_float:
        raise UnsupportedError("a float8 matrix times an integer one is not supported")
    sums = matmul_integer(a, b, a_zero_point, b_zero_point)
    y = _as_matrices(sums, a, b)
    scale = widened(_along(a_scale, y.rank, -2)) * widened(_along(b_scale, y.rank, -1))
    scale = apply("div_exact", scale, widened(_along(y_scale, y.rank, -2)))
    scale = folded(scale, a_scale, b_scale, y_scale)
    y = _requantized(y, scale.broadcast_to(y.shape), _along(y_zero_point, y.rank, -2))
    return y.reshape(sums.shape)


@operator("QGemm", domain=MICROSOFT)
def _qgemm(
    A: Value,
    a_scale: Value,
    a_zero_point: Value,
    B: Value,
    b_scale: Value,
    b_zero_point: Value,
    C: Value | None = None,
    y_scale: Value | None = None,
    y_zero_point: Value | None = None,
    *,
    alpha: float = 1.0,
    transA: bool = False,
    transB: bool = False,
) -> Value:
    """`alpha * (A @ B + C)`, with C in steps of the product. Without a zero point it is float32."""
    _require_bytes(A, B, a_zero_point, b_zero_point, y_zero_point)
    require_floats(a_scale, b_scale, y_scale)
    if A.rank != 2 or B.rank != 2 or (C and C.dtype is not INT32):
        raise InvalidArgumentError("A and B must be matrices, and C must be int32")
    if any(x.size != 1 for x in (a_scale, a_zero_point, y_scale, y_zero_point) if x):
        raise InvalidArgumentError("only B may have several scales and zero points")
    if y_zero_point and not y_scale:
        raise InvalidArgumentError("y_zero_point needs y_scale")
    a, b = swap_last(A) if transA else A, swap_last(B) if transB else B
    y = matmul_integer(a, b, a_zero_point, b_zero_point)
    y = y + C.broadcast_to(y.shape) if C else y
    scale = widened(a_scale.reshape(())) * alpha * widened(_along(b_scale, 2, -1))
    scale = apply("div_exact", scale, widened(y_scale.reshape(()))) if y_scale else scale
    scale = folded(scale, *filter(None, (a_scale, b_scale, y_scale))).broadcast_to(y.shape)
    if not y_zero_point:
        return y.astype(FLOAT32) * scale
    return _requantized(y, scale, y_zero_point.reshape(()))


@operator("ConvInteger")
def conv_integer(
    x: Value,
    w: Value,
    x_zero_point: Value | None = None,
    w_zero_point: Value | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Sizes = None,
    group: int = 1,
    kernel_shape: Sizes = None,
    pads: Sizes = None,
    strides: Sizes = None,
) -> Value:
    """Conv of `x - x_zero_point` with `w - w_zero_point`, exact in int32."""
    kernel = kernel_of(x, w, kernel_shape, group)
    if x_zero_point and x_zero_point.size != 1:
        raise InvalidArgumentError("x_zero_point must be a single value")
    at = window(x.shape[2:], kernel, strides, dilations, pads, auto_pad)
    weights = channels_last(w)
    x_zero = _byte_zeros(x, x_zero_point, -1, *range(x.rank))
    w_zeros = _byte_zeros(weights, w_zero_point, -3, -2, -1)
    if x_zero and w_zeros and takes_tiles(weights, group):
        return convolve(x, weights, at, group, zeros=(x_zero.reshape(()), w_zeros))
    return convolve(_centred(x, x_zero_point, -1), _centred(weights, w_zero_point, -3), at, group)


@operator("QLinearConv")
def qlinear_conv(
    x: Value,
    x_scale: Value,
    x_zero_point: Value,
    w: Value,
    w_scale: Value,
    w_zero_point: Value,
    y_scale: Value,
    y_zero_point: Value,
    B: Value | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Sizes = None,
    group: int = 1,
    kernel_shape: Sizes = None,
    pads: Sizes = None,
    strides: Sizes = None,
) -> Value:
    """Conv of quantized tensors, quantized again. The weights may have a scale for each filter."""
    y = conv_integer(
        x,
        w,
        x_zero_point,
        w_zero_point,
        auto_pad=auto_pad,
        dilations=dilations,
        group=group,
        kernel_shape=kernel_shape,
        pads=pads,
        strides=strides,
    )
    y = y + per_filter(B, y, "B") if B else y
    each = w_scale.reshape(()) if w_scale.size == 1 else per_filter(w_scale, y, "w_scale")
    scale = apply("div_exact", x_scale.reshape(()) * each, y_scale.reshape(()))
    return _requantized(y, folded(scale, x_scale, w_scale, y_scale), y_zero_point.reshape(()))


@operator("QLinearConv", domain=MICROSOFT)
def _qlinear_conv_of_microsoft(
    x: Value,
    x_scale: Value,
    x_zero_point: Value,
    w: Value,
    w_scale: Value,
    w_zero_point: Value,
    y_scale: Value,
    y_zero_point: Value,
    B: Value | None = None,
    *,
    auto_pad: str = "NOTSET",
    channels_last: bool = False,
    dilations: Sizes = None,
    group: int = 1,
    kernel_shape: Sizes = None,
    pads: Sizes = None,
    strides: Sizes = None,
) -> Value:
    """The data may have its channels last. The weights never do."""
    _require_bytes(x, x_zero_point, w, w_zero_point, y_zero_point)
    if any(s.dtype is not FLOAT32 for s in (x_scale, w_scale, y_scale)) or (
        B and B.dtype is not INT32
    ):
        raise InvalidArgumentError("the scales must be float32, and B must be int32")
    others = x_scale, x_zero_point, w, w_scale, w_zero_point, y_scale, y_zero_point, B
    conv = partial(
        qlinear_conv,
        auto_pad=auto_pad,
        dilations=dilations,
        group=group,
        kernel_shape=kernel_shape,
        pads=pads,
        strides=strides,
    )
    return on_channels(lambda images: conv(images, *others), x, are_last=channels_last)
