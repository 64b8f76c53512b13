"""Products and convolutions with their transposes and activations, which the compiler fuses."""

from collections.abc import Mapping, Sequence
from math import prod

from onnx_wgpu.compiler.value import Value, full
from onnx_wgpu.core.errors import InvalidArgumentError, UnsupportedError
from onnx_wgpu.core.symbolic import pinned
from onnx_wgpu.operators.contrib.sums import plus
from onnx_wgpu.operators.convolution.conv import Sizes, conv, convolve, kernel_of, with_bias
from onnx_wgpu.operators.convolution.windows import channels_first, window
from onnx_wgpu.operators.elementwise.activations import gelu
from onnx_wgpu.operators.elementwise.arithmetic import clip
from onnx_wgpu.operators.linalg.matmul import gemm, product, swap_last
from onnx_wgpu.operators.registry import MICROSOFT, find_operator, operator
from onnx_wgpu.operators.schema import require_floats

_ACTIVATIONS = """Celu Elu HardSigmoid HardSwish LeakyRelu Relu Selu Sigmoid Softplus Softsign Tanh
    ThresholdedRelu""".split()  # noqa: SIM905


@operator("FusedMatMul", domain=MICROSOFT)
def _fused_matmul(
    A: Value,
    B: Value,
    *,
    alpha: float = 1.0,
    transA: bool = False,
    transB: bool = False,
    transBatchA: bool = False,
    transBatchB: bool = False,
) -> Value:
    """`alpha * A @ B`. With `transBatch`, a matrix's rows are the first axis."""
    require_floats(A, B, or_float64=True)

    def matrices(x: Value, rows_first: bool, transposes: bool) -> Value:
        if rows_first and x.rank < 3:
            raise InvalidArgumentError("transBatchA and transBatchB need at least 3 axes")
        x = x.permute([*range(1, x.rank - 1), 0, x.rank - 1]) if rows_first else x
        return swap_last(x) if transposes and x.rank > 1 else x

    y = product(matrices(A, transBatchA, transA), matrices(B, transBatchB, transB))
    return (y if alpha == 1 else y * alpha).astype(A.dtype)


@operator("TransposeMatMul", domain=MICROSOFT)
def _transpose_matmul(
    A: Value, B: Value, *, alpha: float = 1.0, transA: bool = False, transB: bool = False
) -> Value:
    """What became FusedMatMul."""
    return _fused_matmul(A, B, alpha=alpha, transA=transA, transB=transB)


@operator("GemmFastGelu", domain=MICROSOFT)
def _gemm_fast_gelu(X: Value, W: Value, bias: Value | None = None) -> Value:
    require_floats(X, W, bias)
    return gelu(plus(product(X, W), bias), approximate="tanh").astype(X.dtype)


@operator("FusedGemm", domain=MICROSOFT)
def _fused_gemm(
    A: Value,
    B: Value,
    C: Value | None = None,
    *,
    activation: str,
    activation_alpha: float | None = None,
    activation_beta: float | None = None,
    activation_gamma: float | None = None,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: bool = False,
    transB: bool = False,
) -> Value:
    require_floats(A, B, C)
    y = gemm(A, B, C, alpha=alpha, beta=beta, transA=transA, transB=transB)
    given = {"alpha": activation_alpha, "beta": activation_beta, "gamma": activation_gamma}
    return _activated(y, activation, given)


@operator("NhwcConv", domain=MICROSOFT)
def _nhwc_conv(
    X: Value,
    W: Value,
    B: Value | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Sizes = None,
    group: int = 1,
    kernel_shape: Sizes = None,
    pads: Sizes = None,
    strides: Sizes = None,
) -> Value:
    """Conv, where the data, the weights and the result have their channels last."""
    require_floats(X, W, B)
    pinned(W.shape)  # Only channels that are known can stay last.
    x, w = map(channels_first, (X, W))
    kernel = kernel_of(x, w, kernel_shape, group)
    at = window(x.shape[2:], kernel, strides, dilations, pads, auto_pad)
    y = convolve(x, W.reshape([W.shape[0], prod(kernel), W.shape[-1]]), at, group)
    return with_bias(y, B).astype(X.dtype).permute([0, *range(2, y.rank), 1])


@operator("FusedConv", domain=MICROSOFT)
def _fused_conv(
    X: Value,
    W: Value,
    B: Value | None = None,
    Z: Value | None = None,
    *,
    activation: str = "",
    activation_params: Sequence[float] = (),
    auto_pad: str = "NOTSET",
    dilations: Sizes = None,
    group: int = 1,
    kernel_shape: Sizes = None,
    pads: Sizes = None,
    strides: Sizes = None,
) -> Value:
    """`activation(conv(X, W, B) + Z)`."""
    require_floats(X, W, B, Z)
    y = conv(
        X,
        W,
        B,
        auto_pad=auto_pad,
        dilations=dilations,
        group=group,
        kernel_shape=kernel_shape,
        pads=pads,
        strides=strides,
    )
    y = y + Z.broadcast_to(y.shape) if Z else y
    if activation != "Clip":
        given = dict(zip(("alpha", "beta"), activation_params, strict=False))
        return _activated(y, activation, given) if activation else y
    if len(activation_params) != 2:
        raise InvalidArgumentError("Clip needs its two bounds in activation_params")
    return clip(y, *(full((), bound, y.dtype) for bound in activation_params))


def _activated(x: Value, name: str, parameters: Mapping[str, float | None]) -> Value:
    activation = find_operator(name) if name in _ACTIVATIONS else None
    if activation is None:
        raise UnsupportedError(f"the activation {name!r} is not one of {', '.join(_ACTIVATIONS)}")
    return activation.apply([x], {key: parameters.get(key) for key in activation.attributes})[0]
