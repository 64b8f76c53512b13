"""PagedAttention: a packed batch appends to caches of `[block, position, head, size]`.

A session may not write its inputs, so the caches are copied. Each sequence's blocks are then
gathered into a row of an ordinary batch.
"""

from math import inf, prod

from onnx_wgpu.compiler.tracer import computed_once
from onnx_wgpu.compiler.value import Value, apply, coordinates, full
from onnx_wgpu.core.dtypes import FLOAT32, INT32, UINT32
from onnx_wgpu.core.errors import InvalidArgumentError
from onnx_wgpu.core.layout import Axis
from onnx_wgpu.kernels.gather import NOWHERE
from onnx_wgpu.operators.attention.dot_product import Scoring, Window, attend, merged_heads
from onnx_wgpu.operators.attention.group_query import grouped_heads, rotated, sinks
from onnx_wgpu.operators.attention.packed import lengths_of, packed, padded
from onnx_wgpu.operators.attention.rotary import angles_at
from onnx_wgpu.operators.indexing.gather import gather, gather_nd
from onnx_wgpu.operators.indexing.scatter import scatter_nd
from onnx_wgpu.operators.movement.concat_pad import concat
from onnx_wgpu.operators.movement.positions import take
from onnx_wgpu.operators.reductions.normalization import rms_normalization
from onnx_wgpu.operators.reductions.reduce import extremum, total
from onnx_wgpu.operators.registry import MICROSOFT, operator
from onnx_wgpu.operators.schema import refuse, require_floats


@operator("PagedAttention", domain=MICROSOFT)
def _paged_attention(
    query: Value,
    key: Value | None = None,
    value: Value | None = None,
    key_cache: Value | None = None,
    value_cache: Value | None = None,
    cumulative_sequence_length: Value | None = None,
    past_seqlens: Value | None = None,
    block_table: Value | None = None,
    cos_cache: Value | None = None,
    sin_cache: Value | None = None,
    slot_mapping: Value | None = None,
    head_sink: Value | None = None,
    q_norm_weight: Value | None = None,
    k_norm_weight: Value | None = None,
    k_scale: Value | None = None,
    v_scale: Value | None = None,
    attention_metadata: Value | None = None,
    *,
    num_heads: int,
    kv_num_heads: int,
    scale: float = 0.0,
    softcap: float = 0.0,
    is_causal: bool = True,
    local_window_size: int = -1,
    do_rotary: bool = False,
    rotary_interleaved: bool = False,
    rotary_offset: int = 0,
    qk_norm_epsilon: float = 1e-6,
    kv_cache_layout: str = "SEPARATE",
    v_head_size: int = 0,
    k_quant_type: str = "NONE",
    v_quant_type: str = "NONE",
    k_cache_dtype: str = "",
    v_cache_dtype: str = "",
) -> list[Value]:
    """Further outputs are the caches. A LATENT one is alone: its rows begin with the values."""
    is_quantized = k_scale or v_scale or {k_quant_type, v_quant_type} != {"NONE"}
    refuse(
        **{
            "a quantized cache": is_quantized
            or {k_cache_dtype, v_cache_dtype} - {"", query.dtype.name}
        }
    )
    require_floats(
        query, key, value, key_cache, value_cache, head_sink, q_norm_weight, k_norm_weight
    )
    cumulative, past, table = cumulative_sequence_length, past_seqlens, block_table
    if not key_cache or not cumulative or not past or not table:
        raise InvalidArgumentError("needs key_cache, both kinds of lengths, and block_table")
    is_latent = kv_cache_layout == "LATENT" and key and not (value or value_cache)
    if not is_latent and (kv_cache_layout != "SEPARATE" or not value_cache or v_head_size):
        raise InvalidArgumentError("a LATENT cache has no values, and SEPARATE ones no v_head_size")
    if table.rank != 2 or past.shape != table.shape[:1] or {table.dtype, past.dtype} != {INT32}:
        raise InvalidArgumentError(
            "block_table must be int32 [batch, block], and past_seqlens [batch]"
        )
    if bool(q_norm_weight) != bool(k_norm_weight) or local_window_size == 0:
        raise InvalidArgumentError("the norms' weights come in pairs, and a window cannot be 0")

    key, value = (x and x.reshape([1, *x.shape]) for x in (key, key if is_latent else value))
    q, k, v = grouped_heads(query.reshape([1, *query.shape]), key, value, num_heads, kv_num_heads)
    tokens, size = q.shape[2:]
    if any(
        x.shape[2:] != (kv_num_heads, size) or x.size == 0 for x in (key_cache, value_cache) if x
    ):
        raise InvalidArgumentError(f"a cache must be [block, position, {kv_num_heads}, {size}]")
    if (
        num_heads % kv_num_heads
        or not 0 <= v_head_size <= size
        or (v_head_size % size and not scale)
    ):
        raise InvalidArgumentError("the heads must divide, and narrower values need a scale")
    counts = lengths_of(cumulative, past.size)
    sequence, step = _owners(cumulative, tokens)
    position = gather(past, sequence) + step
    if q_norm_weight and k_norm_weight:
        q = rms_normalization(q, q_norm_weight, epsilon=qk_norm_epsilon)
        k = rms_normalization(k, k_norm_weight, epsilon=qk_norm_epsilon)
    if do_rotary:
        if not cos_cache or not sin_cache or not 0 <= rotary_offset < size:
            raise InvalidArgumentError("do_rotary needs both caches, and an offset within a head")
        cos, sin = (angles_at(x, position.reshape([1, tokens])) for x in (cos_cache, sin_cache))
        q, k = (_rotated_from(x, rotary_offset, cos, sin, rotary_interleaved) for x in (q, k))

    slots = slot_mapping or _slots(table, sequence, position, key_cache.shape[1])
    caches = [_written(x, new, slots) for x, new in ((key_cache, k), (value_cache, v)) if x]
    keys, values = (_rows(x, table) for x in (caches[0], caches[-1]))
    shape = past.size, _longest(counts, attention_metadata, tokens)
    offsets = sequence * shape[1] + step
    queries = padded(_by_token(q), offsets, shape).permute([0, 2, 1, 3])
    length = apply("min", past + counts, keys.shape[2])
    window = Window(past, length, max(local_window_size - 1, -1), 0 if is_causal else -1)
    bias = _unmapped(table, key_cache).broadcast_to([*queries.shape[:3], keys.shape[2]])
    scoring = Scoring(scale or None, softcap, bias, window, sinks(head_sink, False, num_heads))
    y = attend(queries, keys, values.narrow(3, 0, v_head_size or size), scoring)
    return [packed(merged_heads(y).astype(query.dtype), offsets), *caches]


def _owners(cumulative: Value, tokens: int) -> tuple[Value, Value]:
    """Each token's sequence, and its place among that sequence's new tokens."""
    token, ends = (
        coordinates([tokens], 0).astype(INT32),
        cumulative.narrow(0, 1, cumulative.size - 1),
    )
    sequence = total((ends <= token.reshape([tokens, 1])).astype(INT32), [1]).reshape([tokens])
    sequence = computed_once(("sequences", cumulative), sequence)
    return sequence, token - gather(cumulative, sequence)


def _longest(counts: Value, metadata: Value | None, tokens: int) -> int:
    """No sequence has more new tokens. Without a bound in the metadata, that waits for the GPU."""
    bound: int = metadata.ints()[0] if metadata and metadata.size != 0 else 0
    if bound <= 0 and tokens > 0:
        bound = extremum(counts, [0], "max").item()
    return min(bound, tokens)


def _rotated_from(x: Value, first: int, cos: Value, sin: Value, interleaved: bool) -> Value:
    turned = rotated(x.narrow(3, first, x.shape[3] - first), cos, sin, interleaved)
    return concat(x.narrow(3, 0, first), turned, axis=3)


def _by_token(x: Value) -> Value:
    """From `[1, head, token, size]` to `[token, head, size]`."""
    return x.reshape(x.shape[1:]).permute([1, 0, 2])


def _slots(table: Value, sequence: Value, position: Value, block_size: int) -> Value:
    """Negative in a block that is not mapped."""
    pairs = (x.reshape([x.size, 1]) for x in (sequence, position / block_size))
    return gather_nd(table, concat(*pairs, axis=1)) * block_size + apply(
        "mod", position, block_size
    )


def _written(cache: Value, new: Value, slots: Value) -> Value:
    """A token whose slot is outside the cache is not written."""
    room, tokens = prod(cache.shape[:2]), new.shape[2]
    if slots.shape != (tokens,) or slots.dtype is not INT32:
        raise InvalidArgumentError("slot_mapping must hold an int32 for each token")
    places = apply("min", slots.astype(UINT32), room).reshape([tokens, 1])
    writers = scatter_nd(full([room + 1], NOWHERE, UINT32), places, coordinates([tokens], 0))
    writers = writers.narrow(0, 0, room).reshape(cache.shape[:2])
    return take(_by_token(new), writers, cache.shape[2:], fallback=cache)


def _rows(cache: Value, table: Value) -> Value:
    """`[batch, head, position, size]`, with zeros where a block is not mapped."""
    rows = take(cache, table.astype(UINT32), cache.shape[1:], fallback=full((), 0, cache.dtype))
    shape = table.shape[0], table.shape[1] * cache.shape[1], *cache.shape[2:]
    return rows.reshape(shape).permute([0, 2, 1, 3])


def _unmapped(table: Value, cache: Value) -> Value:
    """The bias that hides such blocks."""
    (batch, blocks), block_size = table.shape, cache.shape[1]
    each = table.view_axes([Axis(batch, blocks), Axis(blocks * block_size, 1, block_size)])
    bias = apply("where", each.astype(UINT32) < cache.shape[0], full((), 0, FLOAT32), -inf)
    return computed_once(("unmapped", table), bias, cache.shape[:1]).reshape(
        [batch, 1, 1, bias.shape[1]]
    )
