"""Microsoft's operators that stand for a few standard ones. ONNX Runtime's optimizer writes them.

The compiler fuses the steps again, so they need no kernels.
"""

from collections.abc import Mapping, Sequence
from math import prod

from onnx_wgpu.compiler.value import Value, apply, full
from onnx_wgpu.core.dtypes import BOOL, FLOAT32, FLOAT64, INT32
from onnx_wgpu.core.errors import InvalidArgumentError, UnsupportedError
from onnx_wgpu.core.shapes import normalize_axis
from onnx_wgpu.core.symbolic import pinned
from onnx_wgpu.operators.convolution.conv import Sizes, conv, convolve, kernel_of, with_bias
from onnx_wgpu.operators.convolution.windows import channels_first, window
from onnx_wgpu.operators.elementwise.activations import geglu, gelu, swish
from onnx_wgpu.operators.elementwise.arithmetic import clip
from onnx_wgpu.operators.indexing.gather import gather
from onnx_wgpu.operators.linalg.matmul import gemm, product, swap_last
from onnx_wgpu.operators.quantization.qlinear import dequantized
from onnx_wgpu.operators.reductions.normalization import (
    as_matrix,
    group_normalization,
    layer_normalization,
    rms_normalization,
    softmax,
)
from onnx_wgpu.operators.reductions.reduce import average, summable, total, widened
from onnx_wgpu.operators.registry import MICROSOFT, find_operator, operator
from onnx_wgpu.operators.schema import require_floats

_ACTIVATIONS = """Celu Elu HardSigmoid HardSwish LeakyRelu Relu Selu Sigmoid Softplus Softsign Tanh
    ThresholdedRelu""".split()  # noqa: SIM905


def plus(x: Value, *terms: Value | None) -> Value:
    """In float32 at least. The terms broadcast to `x`."""
    return sum((summable(term.broadcast_to(x.shape)) for term in terms if term), summable(x))


@operator("SkipLayerNormalization", domain=MICROSOFT)
def _skip_layer_normalization(
    input: Value,
    skip: Value,
    gamma: Value,
    beta: Value | None = None,
    bias: Value | None = None,
    *,
    epsilon: float = 1e-12,
    outputs: int = 1,
) -> list[Value]:
    """LayerNormalization of `input + bias + skip`. That sum is the fourth output."""
    require_floats(input, skip, gamma, beta, bias, or_float64=True)
    summed = plus(input, bias, skip)  # It may be beyond float16, where its norm is not.
    y, *statistics = layer_normalization(summed, gamma, beta, epsilon=epsilon, outputs=outputs)
    return [y.astype(input.dtype), *statistics, summed.astype(input.dtype)]


@operator("SimplifiedLayerNormalization")
def _simplified_layer_normalization(
    X: Value, scale: Value, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1
) -> list[Value]:
    """RMSNormalization, and the inverse root. It is in the default domain, but not ONNX's."""
    require_floats(X, or_float64=True)
    require_floats(scale, or_float64=True)
    mean_square = average(summable(X) * summable(X), range(normalize_axis(axis, X.rank), X.rank))
    inverse = 1.0 / apply("sqrt", mean_square + epsilon)
    stash = FLOAT64 if stash_type == FLOAT64.onnx else FLOAT32
    return [rms_normalization(X, scale, axis=axis, epsilon=epsilon), inverse.astype(stash)]


@operator("SkipSimplifiedLayerNormalization", domain=MICROSOFT)
def _skip_simplified_layer_normalization(
    input: Value, skip: Value, gamma: Value, bias: Value | None = None, *, epsilon: float = 1e-12
) -> list[Value]:
    """RMSNormalization of `input + bias + skip`, a mean of 0, the inverse root, and that sum."""
    require_floats(input, skip, gamma, bias, or_float64=True)
    summed = plus(input, bias, skip)
    y, inverse = _simplified_layer_normalization(summed, gamma, epsilon=epsilon)
    return [y, full(inverse.shape, 0, FLOAT32), inverse, summed.astype(input.dtype)]


@operator("EmbedLayerNormalization", domain=MICROSOFT)
def _embed_layer_normalization(
    input_ids: Value,
    segment_ids: Value | None = None,
    word_embedding: Value | None = None,
    position_embedding: Value | None = None,
    segment_embedding: Value | None = None,
    gamma: Value | None = None,
    beta: Value | None = None,
    mask: Value | None = None,
    position_ids: Value | None = None,
    *,
    epsilon: float = 1e-12,
    mask_index_type: int = 0,
) -> list[Value]:
    """LayerNormalization of BERT's summed embeddings, the length of each row, and the sum."""
    if not word_embedding or not position_embedding or not gamma:
        raise InvalidArgumentError("word_embedding, position_embedding and gamma are required")
    if input_ids.rank != 2 or (segment_ids and not segment_embedding):
        raise InvalidArgumentError("ids must have 2 axes, and segment_ids need segment_embedding")
    require_floats(word_embedding, position_embedding, segment_embedding, gamma, beta)
    if not all(x.dtype.is_integer for x in (input_ids, segment_ids, mask, position_ids) if x):
        raise InvalidArgumentError("the ids and the mask must hold integers")
    batch, length = input_ids.shape
    if position_ids:
        positions = gather(position_embedding, position_ids)
    elif length <= position_embedding.shape[0]:
        positions = position_embedding.narrow(0, 0, length)
    else:
        raise InvalidArgumentError(f"the model has {position_embedding.shape[0]} positions")
    segment_ids = segment_ids or full((), 0, INT32)
    segments = segment_embedding and gather(segment_embedding, segment_ids)
    summed = plus(gather(word_embedding, input_ids), positions, segments)
    lengths = full([batch], 0, INT32)
    if mask:
        is_one = apply("equal", mask.broadcast_to(input_ids.shape), 1, dtype=BOOL)
        lengths = total(is_one.astype(INT32), [1])
    (y,) = layer_normalization(summed, gamma, beta, epsilon=epsilon)
    return [y.astype(gamma.dtype), lengths.reshape([batch]), summed.astype(gamma.dtype)]


@operator("QEmbedLayerNormalization", domain=MICROSOFT)
def _quantized_embed_layer_normalization(
    input_ids: Value,
    segment_ids: Value | None = None,
    word_embedding_quant: Value | None = None,
    position_embedding_quant: Value | None = None,
    segment_embedding: Value | None = None,
    gamma_quant: Value | None = None,
    beta_quant: Value | None = None,
    mask: Value | None = None,
    word_embedding_scale: Value | None = None,
    position_embedding_scale: Value | None = None,
    segment_embedding_scale: Value | None = None,
    gamma_scale: Value | None = None,
    beta_scale: Value | None = None,
    word_embedding_zero_point: Value | None = None,
    position_embedding_zero_point: Value | None = None,
    segment_embedding_zero_point: Value | None = None,
    gamma_zero_point: Value | None = None,
    beta_zero_point: Value | None = None,
    *,
    epsilon: float = 1e-12,
    mask_index_type: int = 0,
) -> list[Value]:
    """EmbedLayerNormalization with weights of 8 bits."""
    segments = segment_embedding, segment_embedding_scale, segment_embedding_zero_point
    return _embed_layer_normalization(
        input_ids,
        segment_ids,
        dequantized(word_embedding_quant, word_embedding_scale, word_embedding_zero_point),
        dequantized(
            position_embedding_quant, position_embedding_scale, position_embedding_zero_point
        ),
        segment_embedding and dequantized(*segments),
        dequantized(gamma_quant, gamma_scale, gamma_zero_point),
        dequantized(beta_quant, beta_scale, beta_zero_point),
        mask,
        epsilon=epsilon,
    )[:2]


@operator("GroupNorm", domain=MICROSOFT)
def _group_norm(
    X: Value,
    gamma: Value,
    beta: Value,
    *,
    groups: int,
    activation: bool,
    epsilon: float = 1e-5,
    channels_last: bool = True,
) -> Value:
    """GroupNormalization of images, and with `activation` Swish."""
    require_floats(X)
    require_floats(gamma, beta)
    if X.rank != 4:
        raise InvalidArgumentError("X must have 4 axes")
    x = widened(X.permute([0, 3, 1, 2]) if channels_last else X)
    y = group_normalization(x, gamma, beta, num_groups=groups, epsilon=epsilon)
    y = (swish(y) if activation else y).astype(X.dtype)
    return y.permute([0, 2, 3, 1]) if channels_last else y


@operator("SkipGroupNorm", domain=MICROSOFT)
def _skip_group_norm(
    X: Value,
    gamma: Value,
    beta: Value,
    skip: Value,
    bias: Value | None = None,
    *,
    groups: int,
    activation: bool,
    epsilon: float = 1e-5,
    channels_last: bool = True,
) -> list[Value]:
    """GroupNorm of `X + skip + bias`, and that sum. The skip may be `[batch, channel]`."""
    require_floats(X, skip, bias)
    if X.rank != 4 or skip.rank not in (2, 4) or (bias and bias.rank != 1):
        raise InvalidArgumentError("X must have 4 axes, skip 2 or 4, and bias 1")

    def per_pixel(x: Value) -> Value:
        rows, channels = (1, *x.shape)[-2:]
        return x.reshape([rows, 1, 1, channels] if channels_last else [rows, channels, 1, 1])

    summed = plus(X, skip if skip.rank == 4 else per_pixel(skip), bias and per_pixel(bias))
    y = _group_norm(
        summed,
        gamma,
        beta,
        groups=groups,
        activation=activation,
        epsilon=epsilon,
        channels_last=channels_last,
    )
    return [y.astype(X.dtype), summed.astype(X.dtype)]


@operator("BiasSoftmax", domain=MICROSOFT)
def _bias_softmax(data: Value, bias: Value, *, is_inner_broadcast: bool, axis: int = 1) -> Value:
    """Softmax of `data + bias` over all axes from `axis` on.

    The rows of the bias come round again, or with `is_inner_broadcast` each serves a run of rows.
    """
    require_floats(data, bias)
    if data.size == 0:
        return data
    rows, width = as_matrix(data, axis).shape
    if bias.size == 0 or bias.size % width != 0 or data.size % bias.size != 0:
        raise InvalidArgumentError(f"bias must hold rows of {width} that divide the data's {rows}")
    own = bias.size // width
    outer = (own, rows // own) if is_inner_broadcast else (rows // own, own)
    spread = bias.reshape([own, 1, width] if is_inner_broadcast else [own, width])
    y = softmax(plus(data.reshape([*outer, width]), spread))
    return y.astype(data.dtype).reshape(data.shape)


@operator("Gelu", domain=MICROSOFT)
def _exact_gelu(X: Value) -> Value:
    require_floats(X)
    return gelu(X)


@operator("BiasGelu", domain=MICROSOFT)
def _bias_gelu(A: Value, B: Value) -> Value:
    require_floats(A, B)
    return gelu(plus(A, B)).astype(A.dtype)


@operator("FastGelu", domain=MICROSOFT)
def _fast_gelu(X: Value, bias: Value | None = None) -> Value:
    require_floats(X, bias)
    return gelu(plus(X, bias), approximate="tanh").astype(X.dtype)


@operator("QuickGelu", domain=MICROSOFT)
def _quick_gelu(X: Value, *, alpha: float = 1.702) -> Value:
    require_floats(X)
    return swish(X, alpha=alpha)


@operator("BiasSplitGelu", domain=MICROSOFT)
def _bias_split_gelu(X: Value, bias: Value) -> Value:
    """The first half of `X + bias` along the last axis, times the Gelu of the second."""
    require_floats(X, bias)
    if X.rank == 0 or X.shape[-1] % 2 != 0:
        raise InvalidArgumentError("the last axis must have an even size")
    x, half = plus(X, bias), X.shape[-1] // 2
    linear, gate = (x.narrow(X.rank - 1, start, half) for start in (0, half))
    return geglu(gate, linear).astype(X.dtype)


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
    return _fast_gelu(plus(product(X, W), bias)).astype(X.dtype)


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
