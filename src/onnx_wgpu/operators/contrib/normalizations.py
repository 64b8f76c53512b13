"""Normalizations and Softmax with the sums before them, as ONNX Runtime's optimizer writes them."""

from onnx_wgpu.compiler.value import Value, apply, full
from onnx_wgpu.core.dtypes import BOOL, FLOAT32, FLOAT64, INT32
from onnx_wgpu.core.errors import InvalidArgumentError
from onnx_wgpu.core.shapes import normalize_axis
from onnx_wgpu.operators.contrib.sums import plus
from onnx_wgpu.operators.elementwise.activations import swish
from onnx_wgpu.operators.indexing.gather import gather
from onnx_wgpu.operators.quantization.qlinear import dequantized
from onnx_wgpu.operators.reductions.normalization import (
    as_matrix,
    group_normalization,
    layer_normalization,
    rms_normalization,
    softmax,
)
from onnx_wgpu.operators.reductions.reduce import average, summable, total, widened
from onnx_wgpu.operators.registry import MICROSOFT, operator
from onnx_wgpu.operators.schema import require_floats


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
