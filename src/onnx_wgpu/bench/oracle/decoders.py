"""Microsoft's operators for decoders, in float64 and one row of the batch at a time."""

from dataclasses import replace
from itertools import pairwise

import numpy as np

from onnx_wgpu.bench.oracle import reference
from onnx_wgpu.bench.oracle.call import Call, rule, wide
from onnx_wgpu.bench.oracle.composing import plus, standard, widened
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


@rule("SimplifiedLayerNormalization")
def _simplified_layer_normalization(call: Call) -> list[Array]:
    x, axis = wide(call[0]), call.attr("axis", -1)
    inverse = _inverse_rms(x.reshape(*x.shape[:axis], -1), call.attr("epsilon", 1e-5))
    inverse = inverse.reshape(*x.shape[:axis], *[1] * len(x.shape[axis:]))
    return [(x * inverse * call[1]).astype(call[1].dtype), inverse.astype(np.float32)][
        : call.outputs
    ]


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


@rule("com.microsoft.GemmaRotaryEmbedding")
def _gemma_rotary_embedding(call: Call) -> list[Array]:
    cos, sin = (f(wide(call[0][:, None])) for f in (np.cos, np.sin))
    return [(call[i] * cos + call[i + 1] * sin).astype(call[i].dtype) for i in (1, 3)][
        : call.outputs
    ]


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
    kept, turned = np.split(x, [call.attr("rotary_offset", 0)], -1)
    turned = _rotated(
        turned, call[7][positions], call[8][positions], call.attr("rotary_interleaved")
    )
    x = np.concatenate([kept, turned], -1)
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


@rule("com.microsoft.SparseAttention")
def _sparse_attention(call: Call) -> list[Array]:
    starts, columns, lengths, size = call[5], call[6], call[8], call.attr("sparse_block_size")
    blocks, queries = starts.shape[1] - 1, call[0].shape[1]
    masks = np.full((len(starts), blocks, blocks), -np.inf)
    for layout, row in np.ndindex(masks.shape[:2]):
        masks[layout, row, columns[layout, starts[layout, row] : starts[layout, row + 1]]] = 0
    layouts = np.arange(call.attr("num_heads"))[:, None, None] % len(masks)
    positions = np.maximum(lengths - queries, 0).reshape(-1, 1, 1, 1) + np.arange(queries)[:, None]
    bias = masks[layouts, positions // size, np.arange(call[7].item()) // size]
    inputs = *call.inputs[:5], lengths - 1, call[7], call.optional(9), call.optional(10), None, bias
    return reference.results(replace(call, op="GroupQueryAttention", inputs=inputs))


@rule("com.microsoft.PagedAttention")
def _paged_attention(call: Call) -> list[Array]:
    if call.optional(14) is not None or call.optional(15) is not None:
        raise UnsupportedError("PagedAttention: a quantized cache is not supported")
    heads, shared, table = call.attr("num_heads"), call.attr("kv_num_heads"), call[7]
    caches = [x.copy() for x in call.inputs[3:5] if x is not None]
    blocks, block_size, _, size = caches[0].shape
    flat = [cache.reshape(-1, shared, size) for cache in caches]
    given = np.concatenate([x for x in call.inputs[:3] if x is not None], -1)
    qkv = _heads(given[None], heads + len(caches) * shared)[0]
    slots = (table[..., None] * block_size + np.arange(block_size)).reshape(len(table), -1)
    is_mapped = ((table >= 0) & (table < blocks)).repeat(block_size, 1)
    # It has GroupQueryAttention's steps, with their inputs in other places.
    moved = {0: call[0], 7: call.optional(8), 8: call.optional(9), 11: call.optional(11)}
    moved |= {10: np.where(is_mapped, 0, -np.inf)[:, None, None]}
    moved |= {14: call.optional(12), 15: call.optional(13)}
    attrs = {**call.attrs, "causal": call.attr("is_causal", 1)}
    steps = replace(call, inputs=[moved.get(i) for i in range(16)], attrs=attrs)
    spans = [(row, slice(*ends), call[6][row]) for row, ends in enumerate(pairwise(call[5]))]
    spans = [span for span in spans if span[1].stop > span[1].start]
    for row, own, start in spans:
        q, k, v = np.split(qkv[:, own], [heads, heads + shared])
        length = start + q.shape[1]
        q[:], k[:] = (_prepared(steps, x, n, row, start, length) for x, n in ((q, "q"), (k, "k")))
        places = slots[row, start:length] if call.optional(10) is None else call[10][own]
        is_written = (places >= 0) & (places < len(flat[0]))
        for cache, new in zip(flat, (k, v), strict=False):
            cache[places[is_written]] = new.swapaxes(0, 1)[is_written]
    y = np.zeros((len(given), heads, call.attr("v_head_size") or size))
    for row, own, start in spans:
        seen = np.s_[row, : start + own.stop - own.start]
        k, v = (wide(x.take(slots[seen], 0, mode="clip")) for x in (flat[0], flat[-1]))
        k, v = (
            np.where(is_mapped[seen][:, None, None], x, 0).repeat(heads // shared, 1)
            for x in (k, v)
        )
        weights = _weights(steps, qkv[:heads, own] @ k.transpose(1, 2, 0), size, row, start)
        y[own] = np.einsum("hqk,khs->qhs", weights, v[..., : y.shape[2]])
    return [y.reshape(len(y), -1).astype(call[0].dtype), *caches][: call.outputs]


@rule("com.microsoft.MatMulNBitsQkv", "com.microsoft.MatMulNBitsMlp")
def _norm_and_projections(call: Call) -> list[Array]:
    """Each step is rounded, as in the nodes that it stands for."""
    is_mlp, dtype, skip = call.op == "MatMulNBitsMlp", call[0].dtype, call.optional(1)
    x = total = plus(wide(call[0]), skip)
    if (gain := call.optional(2)) is not None:
        x = total * _inverse_rms(total, call.attr("epsilon", 1e-5 if is_mlp else 1e-6)) * gain
    results = []
    for first, width in zip((3, 6, 9), ["N"] * 2 if is_mlp else ["Nq", "Nkv", "Nkv"], strict=False):
        inputs = x.astype(dtype), call[first], call[first + 1], None, None, call.optional(first + 2)
        attrs = {**call.attrs, "N": call.attr(width)}
        results += reference.results(replace(call, op="MatMulNBits", inputs=inputs, attrs=attrs))
    if is_mlp:
        results = [(standard("Swish", wide(results[0])) * results[1]).astype(dtype)]
    return [*results, *[total.astype(dtype)] * (skip is not None)][: call.outputs]


@widened("EngramGate")
def _engram_gate(call: Call) -> list[Array]:
    def normalized(x: Array, gain: Array) -> Array:
        return np.asarray(x * _inverse_rms(x, call.attr("epsilon", 1e-5)) * gain)

    products = normalized(call[0], call[3]) * normalized(call[1], call[4])
    dot = products.sum(-1, keepdims=True) / np.sqrt(products.shape[-1])
    y = (
        standard("Sigmoid", np.sign(dot) * np.sqrt(np.maximum(abs(dot), 1e-6)))
        * call[2][:, :, None]
    )
    return [y, normalized(y, call[5])] if call.outputs > 1 else [y]


@rule("com.microsoft.NGramHashMapping")
def _ngram_hash_mapping(call: Call) -> list[Array]:
    ids, reach, eos = call[0], call.attr("max_ngram_size") - 1, call.optional(5)
    padding = call.attr("pad_id") if eos is None else eos.item()
    past = np.full((len(ids), reach), padding, ids.dtype) if call.optional(3) is None else call[3]
    history, begins = np.hstack([past, ids]), np.zeros(ids.shape, int)
    # Where in the history each token's sequence begins.
    now = reach + np.arange(ids.shape[1])
    if eos is not None and call.attr("reset_on_eos"):
        after_ends = np.where(history == eos.item(), np.arange(history.shape[1]) + 1, 0)
        begins = np.maximum.accumulate(after_ends, 1)[:, now - 1]
    if (segments := call.optional(6)) is not None:
        changes = np.diff(segments, prepend=segments[:, :1]) != 0
        begins = np.maximum(begins, np.maximum.accumulate(np.where(changes, now, 0), 1))
    places = now[:, None] - np.arange(reach + 1)
    tokens = np.where(places >= begins[..., None], history[:, places], padding).astype(ids.dtype)
    mixes = np.bitwise_xor.accumulate(tokens * call[1][: reach + 1], -1)[..., 1:]
    hashes = mixes.repeat(call.attr("n_head_per_ngram"), -1) % np.maximum(call[2], 1)
    return [plus(hashes, call.optional(4)), history[:, -reach:]][: call.outputs]
