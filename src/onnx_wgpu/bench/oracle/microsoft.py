"""Microsoft's operators for encoders, from standard operators in float64."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import wraps
from typing import Any

import numpy as np

from onnx_wgpu.bench.nodes import LATEST_OPSET
from onnx_wgpu.bench.oracle import reference
from onnx_wgpu.bench.oracle.call import RULES, Call, wide
from onnx_wgpu.core.dtypes import Array, as_dtype
from onnx_wgpu.core.errors import UnsupportedError

_Rule = Callable[[Call], Array | list[Array]]


def _widened(op: str) -> Callable[[_Rule], _Rule]:
    """Registers a rule that sees floats as float64. Such results get the first float's type."""

    def register(function: _Rule) -> _Rule:
        @wraps(function)
        def narrowed(call: Call) -> list[Array]:
            floats = [x is not None and as_dtype(x.dtype).is_float for x in call.inputs]
            inputs = [wide(call[i]) if floats[i] else x for i, x in enumerate(call.inputs)]
            results, dtype = function(replace(call, inputs=inputs)), call[floats.index(True)].dtype
            results = results[: call.outputs] if isinstance(results, list) else [results]
            return [y.astype(dtype) if y.dtype == np.float64 else y for y in results]

        RULES[f"com.microsoft.{op}"] = narrowed
        return function

    return register


def _standard(op: str, *inputs: Array | None, **attrs: Any) -> Array:
    return reference.results(Call(op, inputs, attrs, LATEST_OPSET, "", 1))[0]


def _plus(x: Array, *terms: Array | None) -> Array:
    return sum((term for term in terms if term is not None), x)


def _chosen(call: Call, *names: str) -> dict[str, Any]:
    return {name: call.attr(name) for name in names}


@_widened("Gelu")
@_widened("BiasGelu")
@_widened("FastGelu")
def _gelu(call: Call) -> Array:
    form = "tanh" if call.op == "FastGelu" else "none"
    return _standard("Gelu", _plus(call[0], call.optional(1)), approximate=form)


@_widened("QuickGelu")
def _quick_gelu(call: Call) -> Array:
    return _standard("Swish", call[0], alpha=call.attr("alpha", 1.702))


@_widened("BiasSplitGelu")
def _bias_split_gelu(call: Call) -> Array:
    linear, gate = np.split(call[0] + call[1], 2, axis=-1)
    return np.asarray(linear * _standard("Gelu", gate))


def _standardized(x: Array, epsilon: float) -> Array:
    centred = x - x.mean(-1, keepdims=True)
    return np.asarray(centred / np.sqrt(np.square(centred).mean(-1, keepdims=True) + epsilon))


@_widened("SkipLayerNormalization")
def _skip_layer_normalization(call: Call) -> list[Array]:
    x, epsilon = _plus(call[0], call[1], call.optional(4)), call.attr("epsilon", 1e-12)
    y = _plus(_standardized(x, epsilon) * call[2], call.optional(3))
    statistics = x.mean(-1, keepdims=True), (x.var(-1, keepdims=True) + epsilon) ** -0.5
    return [y, *(each.astype(np.float32) for each in statistics), x]


@_widened("EmbedLayerNormalization")
def _embed_layer_normalization(call: Call) -> list[Array]:
    """Without ids every token is of the first segment. Only the ones of a mask count."""
    ids, segments, mask, positions = call[0], call.optional(1), call.optional(7), call.optional(8)
    x = call[2][ids] + call[3][np.arange(ids.shape[1]) if positions is None else positions]
    if segments is not None or call.optional(4) is not None:
        x = x + call[4][0 if segments is None else segments]
    y = _plus(_standardized(x, call.attr("epsilon", 1e-12)) * call[5], call.optional(6))
    return [y, np.broadcast_to(mask == 1, ids.shape).sum(1, np.int32), x]


@_widened("GroupNorm")
def _group_norm(call: Call) -> Array:
    axis = -1 if call.attr("channels_last", 1) else 1
    x = np.moveaxis(call[0], axis, 1)
    y = _standardized(x.reshape(len(x), call.attr("groups"), -1), call.attr("epsilon", 1e-5))
    y = np.moveaxis(y.reshape(x.shape), 1, -1) * call[1] + call[2]
    y = _standard("Swish", y) if call.attr("activation") else y
    return np.asarray(np.moveaxis(y, -1, axis))


@_widened("FusedMatMul")
def _fused_matmul(call: Call) -> Array:
    def matrices(x: Array, name: str) -> Array:
        x = np.moveaxis(x, 0, -2) if call.attr(f"transBatch{name}") else x
        return x.swapaxes(-1, -2) if call.attr(f"trans{name}") and x.ndim > 1 else x

    return np.asarray(matrices(call[0], "A") @ matrices(call[1], "B") * call.attr("alpha", 1))


@_widened("FusedGemm")
def _fused_gemm(call: Call) -> Array:
    y = _standard("Gemm", *call.inputs, **_chosen(call, "alpha", "beta", "transA", "transB"))
    given = {name: call.attr(f"activation_{name}") for name in ("alpha", "beta", "gamma")}
    return _standard(call.attr("activation"), y, **given)


@_widened("FusedConv")
def _fused_conv(call: Call) -> Array:
    window = _chosen(call, "auto_pad", "dilations", "group", "pads", "strides")
    y = _plus(_standard("Conv", *call.inputs[:3], **window), call.optional(3))
    activation, numbers = call.attr("activation", "Identity"), call.attr("activation_params", ())
    if activation == "Clip":
        return np.asarray(np.clip(y, *numbers))
    return _standard(activation, y, **dict(zip(("alpha", "beta"), numbers, strict=False)))


@_widened("NhwcConv")
def _nhwc_conv(call: Call) -> Array:
    window = _chosen(call, "auto_pad", "dilations", "group", "pads", "strides")
    x, w = (np.moveaxis(call[i], -1, 1) for i in (0, 1))
    return np.moveaxis(_standard("Conv", x, w, *call.inputs[2:], **window), 1, -1)


def _dequantized(codes: Array, scale: Array, zero: Array | None) -> Array:
    return np.asarray((wide(codes) - (0 if zero is None else wide(zero))) * scale)


@_widened("MatMulIntegerToFloat")
def _matmul_integer_to_float(call: Call) -> Array:
    a, b = (_dequantized(call[i], call[2 + i], call.optional(4 + i)) for i in range(2))
    return _plus(a @ b, call.optional(6))


@_widened("DynamicQuantizeMatMul")
def _dynamic_quantize_matmul(call: Call) -> Array:
    step = Call("DynamicQuantizeLinear", [call[0].astype(np.float32)], {}, LATEST_OPSET, "", 3)
    a, b = _dequantized(*reference.results(step)), _dequantized(call[1], call[2], call.optional(3))
    return _plus(a @ b, call.optional(4))


@_widened("DynamicQuantizeLSTM")
def _dynamic_quantize_lstm(call: Call) -> list[Array]:
    def weights(codes: Array, scale: Array, zero: Array) -> Array:
        scale, zero = (x.reshape(len(x), 1, -1) for x in (scale, zero))
        return _dequantized(codes, scale, zero).swapaxes(1, 2)

    w, r = weights(call[1], call[8], call[9]), weights(call[2], call[10], call[11])
    inputs = call[0], w, r, *call.inputs[3:8]
    return reference.results(replace(call, op="LSTM", domain="", inputs=inputs))


def _heads(call: Call, x: Array) -> Array:
    """`[batch, head, position, size]`, which a cache is already."""
    return x if x.ndim == 4 else x.reshape(*x.shape[:2], call.attr("num_heads"), -1).swapaxes(1, 2)


def _attention(
    call: Call, qkv: list[Array], past: Sequence[Array], mask: Array | None, bias: Array | None
) -> list[Array]:
    """The result, and all keys and values so far."""
    if call.attr("do_rotary") or call.attr("past_present_share_buffer"):
        raise UnsupportedError(f"{call.op}: do_rotary and a shared buffer are not supported")
    q, k, v = (_heads(call, x) for x in qkv)
    held = past[0].shape[2] if past else 0
    if past:
        k, v = (np.concatenate(pair, 2) for pair in zip(past, (k, v), strict=True))
    scores = _plus(q @ k.swapaxes(2, 3) * (call.attr("scale") or q.shape[3] ** -0.5), bias)
    batch, _, queries, keys = scores.shape
    if mask is not None and mask.ndim == 1:
        starts = mask[batch:, None] if len(mask) == 2 * batch else 0
        mask = (np.arange(keys) < mask[:batch, None]) & (np.arange(keys) >= starts)
    if mask is not None and mask.shape[1:] != (1,):  # One flag for all keys changes nothing.
        is_masked = mask.reshape(batch, 1, -1, keys) <= 0
        scores += np.where(is_masked, call.attr("mask_filter_value", -10000), 0)
    if call.attr("unidirectional"):
        is_seen = np.tri(queries, keys, held, dtype=bool)
        is_seen[-1:] = True  # As in ONNX Runtime, where there are more keys than queries too.
        scores = np.where(is_seen, scores, -np.inf)
    y = np.asarray(_standard("Softmax", scores) @ v)
    return [y.swapaxes(1, 2).reshape(batch, queries, -1), k, v]


def _self_attention(
    call: Call, qkv: Array, past: Array | None, mask: Array | None, bias: Array | None
) -> list[Array]:
    """Its past and its present stack the keys and the values."""
    widths = call.attr("qkv_hidden_sizes", [qkv.shape[-1] // 3] * 3)
    parts = np.split(qkv, np.cumsum(widths[:2]), axis=-1)
    y, *present = _attention(call, parts, [] if past is None else list(past), mask, bias)
    return [y, np.stack(present)] if call.outputs > 1 else [y]


@_widened("Attention")
def _projected_attention(call: Call) -> list[Array]:
    qkv = _plus(call[0] @ call[1], call.optional(2))
    return _self_attention(call, qkv, call.optional(4), call.optional(3), call.optional(5))


@_widened("QAttention")
def _quantized_attention(call: Call) -> list[Array]:
    x, w = (_dequantized(call[i], call[3 + i], call.optional(6 + i)) for i in range(2))
    return _self_attention(call, x @ w + call[2], call.optional(8), call.optional(5), None)


@_widened("MultiHeadAttention")
def _multi_head_attention(call: Call) -> list[Array]:
    if call.optional(8) is not None or call.outputs > 3:
        raise UnsupportedError(f"{call.op}: a shared buffer and the output qk are not supported")
    qkv, bias = [x for x in call.inputs[:3] if x is not None], call.optional(3)
    if qkv[-1].ndim == 5:  # Packed as [batch, position, head, part, size].
        qkv[-1:] = [x.reshape(*x.shape[:2], -1) for x in np.moveaxis(qkv[-1], 3, 0)]
    if bias is not None:
        # Keys are as wide as queries. Those of a cache, and its values, have had their bias.
        biases = np.split(bias, [qkv[0].shape[2], 2 * qkv[0].shape[2]])
        qkv = [x + own if x.ndim == 3 else x for x, own in zip(qkv, biases, strict=True)]
    past = [x for x in call.inputs[6:8] if x is not None]
    return _attention(call, qkv, past, call.optional(4), call.optional(5))
