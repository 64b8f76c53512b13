"""Microsoft's operators for decoders, in float64 and one row of the batch at a time."""

import numpy as np

from onnx_wgpu.bench.oracle.call import Call, rule, wide
from onnx_wgpu.core.dtypes import Array
from onnx_wgpu.core.errors import UnsupportedError


def _inverse_rms(x: Array, epsilon: float) -> Array:
    return np.asarray(1 / np.sqrt(np.square(x).mean(-1, keepdims=True) + epsilon))


@rule("com.microsoft.SkipSimplifiedLayerNormalization")
def _skip_simplified_layer_normalization(call: Call) -> list[Array]:
    dtype, bias = call[0].dtype, call.optional(3)
    total = wide(call[0]) + wide(call[1]) + (0 if bias is None else wide(bias))
    inverse = _inverse_rms(total, call.attr("epsilon", 1e-12))
    y = (total * inverse * wide(call[2])).astype(dtype)
    statistics = np.zeros_like(inverse, np.float32), inverse.astype(np.float32)
    return [y, *statistics, total.astype(dtype)][: call.outputs]


def _rotated(x: Array, cos: Array, sin: Array, interleaved: bool) -> Array:
    """`x` is `[..., token, size]`, and the angles are `[..., token, pair]`."""
    pairs = cos.shape[-1]
    real = np.s_[..., : 2 * pairs : 2] if interleaved else np.s_[..., :pairs]
    imaginary = np.s_[..., 1 : 2 * pairs : 2] if interleaved else np.s_[..., pairs : 2 * pairs]
    turned, y = (x[real] + 1j * x[imaginary]) * (wide(cos) + 1j * wide(sin)), x.copy()
    y[real], y[imaginary] = turned.real, turned.imag
    return y


def _heads(x: Array, heads: int) -> Array:
    return wide(x).reshape(*x.shape[:2], heads, -1).swapaxes(1, 2)


@rule("com.microsoft.RotaryEmbedding")
def _rotary_embedding(call: Call) -> Array:
    x, positions = call[0], call[1]
    pairs = call.attr("rotary_embedding_dim", 0) // 2 or call[2].shape[1]
    if positions.ndim < 2:
        positions = positions + np.arange(x.shape[-2])[None]
    cos, sin = (call[i][positions][:, None, :, :pairs] for i in (2, 3))
    return _heads_rotated(call, x, cos, sin)


def _heads_rotated(call: Call, x: Array, cos: Array, sin: Array) -> Array:
    heads = call.attr("num_heads") or x.shape[-1] // (2 * cos.shape[-1])
    y = _rotated(_heads(x, heads) if x.ndim == 3 else wide(x), cos, sin, call.attr("interleaved"))
    return (y.swapaxes(1, 2) if x.ndim == 3 else y).reshape(x.shape).astype(x.dtype)


@rule("com.microsoft.MRotaryEmbedding")
def _multimodal_rotary_embedding(call: Call) -> Array:
    x, sections = call[0], call.attr("mrope_section")
    pairs = np.arange(sum(sections))
    streams = np.repeat([0, 1, 2], sections)
    if call.attr("mrope_layout") == 1:
        streams = np.where(pairs // 3 < np.take(sections, pairs % 3), pairs % 3, 0)
    positions = call[1][streams].transpose(1, 2, 0)[:, None]
    cos, sin = (wide(call[i][positions, pairs]) * call.attr("scale", 1.0) for i in (2, 3))
    return _heads_rotated(call, x, cos, sin)


@rule("com.microsoft.GatherBlockQuantized")
def _gather_block_quantized(call: Call) -> Array:
    bits, axis = call.attr("bits", 4), call.attr("quantize_axis", 1)
    is_packed = call[0].dtype == np.uint8

    def unpacked(x: Array) -> Array:
        if is_packed:
            fields = [x >> shift & (1 << bits) - 1 for shift in range(0, 8, bits)]
            x = np.stack(fields, -1).reshape(*x.shape[:-1], -1)
        return x.astype(np.float32)

    codes, zero_points = unpacked(call[0]), call.optional(3)
    block = np.arange(codes.shape[axis]) // (call.attr("block_size", 128) or codes.shape[axis])
    if zero_points is None:
        codes -= is_packed << bits - 1
    else:
        codes -= unpacked(zero_points)[..., : call[2].shape[-1]].take(block, axis)
    table = (codes * call[2].astype(np.float32).take(block, axis)).astype(call[2].dtype)
    return np.asarray(table.take(call[1], call.attr("gather_axis", 0)))


@rule("com.microsoft.GroupQueryAttention")
def _group_query_attention(call: Call) -> list[Array]:
    heads, shared, dtype = call.attr("num_heads"), call.attr("kv_num_heads"), call[0].dtype
    given = [x for x in call.inputs[:3] if x is not None]
    batch, queries, _ = call[0].shape
    borrows = queries > 0 and len(given) == 3 and given[1].shape[1] == given[2].shape[1] == 0
    if borrows:
        given[1:] = (np.zeros((batch, queries, x.shape[2])) for x in given[1:])
    if any(x.shape[1] != queries for x in given):
        raise UnsupportedError(
            "GroupQueryAttention: the key and the value must be as long as the query, as in ONNX "
            "Runtime; give earlier ones as past_key and past_value"
        )
    qkv, total = (
        _heads(np.concatenate(list(map(wide, given)), -1), heads + 2 * shared),
        call[6].item(),
    )
    past, size = call.optional(3), qkv.shape[3]
    held = 0 if past is None else past.shape[2]
    caches = np.zeros((2, batch, shared, held + total, size), dtype)
    slides = call.attr("sliding_window_cache")
    presents = np.zeros_like(caches[:, :, :, : held if slides else max(held, total)])
    y = np.zeros((batch, heads, queries, size))

    def evicted(length: int) -> int:
        step = held - call.attr("local_window_size", -1) + 1
        return int(-(-max(length - held, 0) // step) * step) if slides else 0

    for row, length in enumerate(call[5].reshape(-1) + 1):
        new = min(queries, length) if call.optional(16) is None else call[16][row]
        start, cache = length - new, caches[:, row]
        first = evicted(length if borrows else start)
        if past is not None:
            cache[:, :, first : first + held] = past[row], call[4][row]
        q, k, v = np.split(qkv[row], [heads, heads + shared])
        if not borrows:
            cache[:, :, start:length] = (
                _prepared(call, k, "k", row, start, length)[:, :new],
                v[:, :new],
            )
        k, v = wide(cache[:, :, :length]).repeat(heads // shared, 1)
        q = _prepared(call, q, "q", row, start, length)
        y[row] = _weights(call, q @ k.swapaxes(1, 2), size, row, start) @ v
        kept = cache[:, :, evicted(length) : length if slides and not borrows else None]
        presents[:, row, :, : kept.shape[2]] = kept[:, :, : presents.shape[3]]
    return [y.swapaxes(1, 2).reshape(batch, queries, -1).astype(dtype), *presents][: call.outputs]


def _prepared(call: Call, x: Array, name: str, row: int, start: int, length: int) -> Array:
    """A row's queries or keys, normalized and rotated, and rounded after each."""
    dtype, tokens, given = call[0].dtype, np.arange(x.shape[1]), call.optional(9)
    if (weight := call.optional(14 if name == "q" else 15)) is not None:
        epsilon = call.attr(f"{name}_norm_epsilon", call.attr("qk_norm_epsilon", 1e-6))
        x = wide((x * _inverse_rms(x, epsilon) * wide(weight)).astype(dtype))
    if not call.attr("do_rotary"):
        return x
    if given is None:
        positions = np.minimum(start + tokens, length - 1)
    else:
        is_first = len(tokens) == call[6].item() and call.optional(16) is None
        positions = given.flat[0] + tokens if is_first else given[row]
    x = _rotated(x, call[7][positions], call[8][positions], call.attr("rotary_interleaved"))
    return wide(x.astype(dtype))


def _weights(call: Call, products: Array, size: int, row: int, start: int) -> Array:
    heads, queries, keys = products.shape
    scores = products * (call.attr("scale") or size**-0.5)
    if (softcap := call.attr("softcap", 0)) > 0:
        scores = np.tanh(scores / softcap) * softcap
    if (bias := call.optional(10)) is not None:
        scores += wide(bias[row % len(bias), ..., :keys])
    distance = start + np.arange(queries)[:, None] - np.arange(keys)
    if call.attr("causal", 1):
        scores[:, distance < 0] = -np.inf
    if (window := call.attr("local_window_size", -1)) > 0:
        scores[:, distance >= window] = -np.inf
    sinks = call.optional(11)
    if sinks is None:
        sinks = np.full(heads, 0 if call.attr("smooth_softmax") == 1 else -np.inf)
    sinks = wide(sinks)[:, None, None]
    top = np.maximum(scores.max(-1, keepdims=True), sinks)
    weights = np.exp(scores - top)
    return np.asarray(
        np.where(
            top == -np.inf, 0, weights / (weights.sum(-1, keepdims=True) + np.exp(sinks - top))
        )
    )
