"""Microsoft's attention for encoders, and for decoders without grouped heads."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from onnx_wgpu.bench.oracle.call import Call
from onnx_wgpu.bench.oracle.composing import dequantized, plus, standard, widened
from onnx_wgpu.core.dtypes import Array
from onnx_wgpu.core.errors import UnsupportedError


def _heads(call: Call, x: Array) -> Array:
    """`[batch, head, position, size]`, which a cache is already."""
    return x if x.ndim == 4 else x.reshape(*x.shape[:2], call.attr("num_heads"), -1).swapaxes(1, 2)


def _attention(
    call: Call, qkv: list[Array], past: Sequence[Array], mask: Array | None, bias: Array | None
) -> list[Array]:
    """The result, all keys and values so far, and the scores."""
    q, k, v = (_heads(call, x) for x in qkv)
    held = past[0].shape[2] if past else 0
    if past:
        k, v = (np.concatenate(pair, 2) for pair in zip(past, (k, v), strict=True))
    scores = plus(q @ k.swapaxes(2, 3) * (call.attr("scale") or q.shape[3] ** -0.5), bias)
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
    y = np.asarray(standard("Softmax", scores) @ v)
    return [y.swapaxes(1, 2).reshape(batch, queries, -1), k, v, scores]


def _self_attention(
    call: Call, qkv: Array, past: Array | None, mask: Array | None, bias: Array | None
) -> list[Array]:
    """Its past and its present stack the keys and the values."""
    if call.attr("do_rotary") or call.attr("past_present_share_buffer"):
        raise UnsupportedError(f"{call.op}: do_rotary and a shared buffer are not supported")
    widths = call.attr("qkv_hidden_sizes", [qkv.shape[-1] // 3] * 3)
    parts = np.split(qkv, np.cumsum(widths[:2]), axis=-1)
    y, *present = _attention(call, parts, [] if past is None else list(past), mask, bias)
    return [y, np.stack(present[:2])] if call.outputs > 1 else [y]


@widened("Attention")
def _projected_attention(call: Call) -> list[Array]:
    qkv = plus(call[0] @ call[1], call.optional(2))
    return _self_attention(call, qkv, call.optional(4), call.optional(3), call.optional(5))


@widened("QAttention")
def _quantized_attention(call: Call) -> list[Array]:
    x, w = (dequantized(call[i], call[3 + i], call.optional(6 + i)) for i in range(2))
    return _self_attention(call, x @ w + call[2], call.optional(8), call.optional(5), None)


def _separate(qkv: list[Array], bias: Array | None) -> list[Array]:
    if qkv[-1].ndim == 5:  # Packed as [batch, position, head, part, size].
        qkv[-1:] = [x.reshape(*x.shape[:2], -1) for x in np.moveaxis(qkv[-1], 3, 0)]
    if bias is not None:
        # Keys are as wide as queries. Those of a cache, and its values, have had their bias.
        biases = np.split(bias, [qkv[0].shape[2], 2 * qkv[0].shape[2]])
        qkv = [x + own if x.ndim == 3 else x for x, own in zip(qkv, biases, strict=True)]
    return qkv


@widened("MultiHeadAttention")
def _multi_head_attention(call: Call) -> list[Array]:
    if call.optional(8) is not None or call.outputs > 3:
        raise UnsupportedError(f"{call.op}: a shared buffer and the output qk are not supported")
    qkv = _separate([x for x in call.inputs[:3] if x is not None], call.optional(3))
    past = [x for x in call.inputs[6:8] if x is not None]
    return _attention(call, qkv, past, call.optional(4), call.optional(5))


@widened("DecoderMaskedMultiHeadAttention")
def _decoder_masked_multi_head_attention(call: Call) -> list[Array]:
    given = [x for x in call.inputs[:3] if x is not None]
    q, *news = _separate(given if given[1:] else np.split(given[0], 3, 2), call.optional(10))
    presents = seen = [_heads(call, x) for x in news]
    if call.optional(5) is not None:
        past, presents = call[7].item(), [call[5].copy(), call[6].copy()]
        for cache, new in zip(presents, seen, strict=True):
            cache[:, :, past] = new[:, :, 0]
        rows = np.arange(len(q))[:, None].repeat(past + 1, 1)
        if (beams := call.optional(9)) is not None:
            rows[:, :past] += beams.reshape(len(q), -1)[:, :past] - rows[:, :past] % beams.shape[1]
        seen = [cache[rows, :, np.arange(past + 1)].swapaxes(1, 2) for cache in presents]
    y, _, _, scores = _attention(call, [q, *seen], [], call.optional(3), call.optional(4))
    return [y, *presents, scores]


@widened("PackedAttention")
@widened("PackedMultiHeadAttention")
def _packed_attention(call: Call) -> Array:
    """One sequence at a time."""
    if call.op == "PackedAttention":
        qkv, rest = call[0][None] @ call[1] + call[2], 4
        widths = call.attr("qkv_hidden_sizes", [qkv.shape[-1] // 3] * 3)
        parts = np.split(qkv, np.cumsum(widths[:2]), axis=-1)
    else:
        parts = _separate([x[None] for x in call.inputs[:3] if x is not None], call.optional(3))
        rest = 5
    y, biases = np.zeros(parts[2].shape), call.optional(rest + 1)
    for row, (start, end) in enumerate(pairwise(call[rest])):
        if count := end - start:
            bias = None if biases is None else biases[row % len(biases), :, :count, :count]
            y[:, start:end] = _attention(call, [x[:, start:end] for x in parts], [], None, bias)[0]
    return np.asarray(y[0])


@widened("RestorePadding")
def _restore_padding(call: Call) -> Array:
    return _padded(call[0], call[1])


def _padded(x: Array, offsets: Array) -> Array:
    y = np.zeros((offsets.size, x.shape[1]))
    y[offsets.reshape(-1)[: len(x)]] = x
    return y.reshape(*offsets.shape, -1)


@widened("RemovePadding")
def _remove_padding(call: Call) -> list[Array]:
    x, counts = call[0], call[1]
    is_padding = np.arange(x.shape[1]) >= counts[:, None]
    offsets = np.argsort(is_padding, None, kind="stable").astype(np.int32).reshape(x.shape[:2])
    return [x[~is_padding], offsets, np.cumsum([0, *counts], dtype=np.int32), counts.max()[None]]


@widened("GatedRelativePositionBias")
def _gated_relative_position_bias(call: Call) -> Array:
    x = call[0] + call[1]
    gates = _heads(call, x if call.optional(6) is None else _padded(x, call[6])) @ call[3] + call[4]
    update, reset = (standard("Sigmoid", x.sum(-1, keepdims=True)) for x in np.split(gates, 2, -1))
    return np.asarray((update * (reset * call[5].reshape(-1, 1, 1) - 1) + 2) * call[2])
