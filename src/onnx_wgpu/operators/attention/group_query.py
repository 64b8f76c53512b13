"""GroupQueryAttention, which appends to a cache and attends to it.

Each row of the batch has a length of its own, which only the GPU knows:

    cache   | past past past | new new | anything ...  |
            0                start     length          capacity
"""

from collections.abc import Sequence
from math import prod
from typing import NamedTuple

from onnx_wgpu.compiler.tracer import computed_once, traced_capabilities
from onnx_wgpu.compiler.value import Value, apply, coordinates, full, invoke
from onnx_wgpu.core.dtypes import FLOAT32, INT32, UINT32
from onnx_wgpu.core.errors import InvalidArgumentError
from onnx_wgpu.core.symbolic import Text, always_equal, pinned
from onnx_wgpu.kernels.concat import Concat
from onnx_wgpu.kernels.gather.planner import NOWHERE
from onnx_wgpu.operators.attention.dot_product import (
    Scoring,
    Window,
    attend,
    attend_in_one_kernel,
    fits_one_kernel,
    merged_heads,
    scores_shape,
    split_heads,
)
from onnx_wgpu.operators.attention.rotary import angles_at, counted_from, rotary_embedding
from onnx_wgpu.operators.movement.kv_cache import Cache, Paged, places, put
from onnx_wgpu.operators.movement.positions import strided_positions, take
from onnx_wgpu.operators.reductions.normalization import rms_normalization
from onnx_wgpu.operators.reductions.reduce import widened
from onnx_wgpu.operators.registry import MICROSOFT, operator
from onnx_wgpu.operators.schema import refuse, require_floats

#: Beside the caches': the query, key and value, two tables of angles, a bias, the bounds, the
#: places, the sinks and the result.
OTHER_BINDINGS = 10


class _Spans(NamedTuple):
    """Where each row's new tokens lie in the cache, as int32 `[batch, 1, 1]`."""

    start: Value
    length: Value
    #: No length is above this.
    total: int


class _Slide(NamedTuple):
    """A cache of one window. When it is full, it drops all that the next token does not see."""

    capacity: int
    #: The position that each row's cache begins with, before the new tokens and after them.
    before: Value
    after: Value

    @staticmethod
    def of(spans: _Spans, capacity: int, window: int, is_borrowed: bool) -> "_Slide":
        if not 0 < window <= capacity:
            raise InvalidArgumentError("sliding_window_cache needs a window that the past can hold")
        step = capacity - window + 1
        ends = spans.length if is_borrowed else spans.start, spans.length
        before, after = ((apply("max", n - capacity, 0) + (step - 1)) / step * step for n in ends)
        return _Slide(capacity, before, after)

    def within(self, spans: _Spans, new: int) -> _Spans:
        return _Spans(spans.start - self.before, spans.length - self.before, self.capacity + new)

    def kept(self, grown: Value, spans: _Spans) -> Value:
        """Rows beyond the length are 0."""
        batch, heads, held, size = grown.shape
        shape = batch, heads, self.capacity
        sources = coordinates(shape, 2).astype(INT32) + (self.after - self.before)
        rows = strided_positions(shape, [heads * held, held, 0]) + sources.astype(UINT32)
        rows = apply("where", sources < spans.length, rows, NOWHERE)
        return take(grown, rows, (size,), fallback=full((), 0, grown.dtype))


@operator("GroupQueryAttention", domain=MICROSOFT)
def _group_query_attention(
    query: Value,
    key: Value | None = None,
    value: Value | None = None,
    past_key: Value | None = None,
    past_value: Value | None = None,
    seqlens_k: Value | None = None,
    total_sequence_length: Value | None = None,
    cos_cache: Value | None = None,
    sin_cache: Value | None = None,
    position_ids: Value | None = None,
    attention_bias: Value | None = None,
    head_sink: Value | None = None,
    k_scale: Value | None = None,
    v_scale: Value | None = None,
    q_norm_weight: Value | None = None,
    k_norm_weight: Value | None = None,
    query_seqlens: Value | None = None,
    *,
    num_heads: int,
    kv_num_heads: int,
    scale: float = 0.0,
    softcap: float = 0.0,
    causal: bool = True,
    local_window_size: int = -1,
    smooth_softmax: int = -1,
    do_rotary: bool = False,
    rotary_interleaved: bool = False,
    qk_norm_epsilon: float = 1e-6,
    q_norm_epsilon: float | None = None,
    k_norm_epsilon: float | None = None,
    qk_output: int = 0,
    sliding_window_cache: bool = False,
    k_quant_type: str = "NONE",
    v_quant_type: str = "NONE",
    kv_cache_bit_width: int = 0,
    outputs: int = 1,
) -> list[Value]:
    """Further outputs are the caches, as long as the larger of the past and the total length.

    With a key and a value of length 0 it borrows: the past is another layer's present.
    """
    is_quantized = k_scale or v_scale or {k_quant_type, v_quant_type} != {"NONE"}
    refuse(qk_output=qk_output or outputs > 3)
    refuse(**{"a bias with sliding_window_cache": sliding_window_cache and attention_bias})
    refuse(**{"a quantized cache": is_quantized})
    require_floats(query, key, value, past_key, past_value)
    if not seqlens_k or not total_sequence_length:
        raise InvalidArgumentError("seqlens_k and total_sequence_length are required")
    if (past_key is None) != (past_value is None) or bool(q_norm_weight) != bool(k_norm_weight):
        raise InvalidArgumentError("the past and the weights of the norms each come in pairs")
    if local_window_size == 0 or (local_window_size > 0 and not causal):
        raise InvalidArgumentError("local_window_size must be -1, or positive and causal")

    q, k, v = grouped_heads(query, key, value, num_heads, kv_num_heads)
    batch, _, queries, new = scores_shape(q, k, v)
    spans = _spans(seqlens_k, total_sequence_length, query_seqlens, batch, queries)
    borrows = new != queries
    if (borrows or sliding_window_cache) and (not past_key or past_key.rank != 4):
        raise InvalidArgumentError("needs a past, for sliding_window_cache or for an empty key")
    if q_norm_weight and k_norm_weight:
        q = _normalized(q, q_norm_weight, q_norm_epsilon or qk_norm_epsilon)
        k = _normalized(k, k_norm_weight, k_norm_epsilon or qk_norm_epsilon)
    if do_rotary:
        if not cos_cache or not sin_cache:
            raise InvalidArgumentError("do_rotary needs cos_cache and sin_cache")
        is_first = bool(position_ids) and not query_seqlens and queries == spans.total
        positions = _positions(spans, position_ids, is_first, queries)
        cos, sin = (angles_at(cache, positions) for cache in (cos_cache, sin_cache))
        q = rotated(q, cos, sin, rotary_interleaved)
        k = k if borrows else rotated(k, cos, sin, rotary_interleaved)

    pasts, slide = (past_key, past_value), None
    if sliding_window_cache and past_key:
        slide = _Slide.of(spans, past_key.shape[2], local_window_size, borrows)
        spans = slide.within(spans, new)
    table, news = None, list[Value]()
    if isinstance(past_key, Paged) and isinstance(past_value, Paged):
        paged = [past_key, past_value]
        if not borrows:
            _check_pool(paged, (k, v))
            news = [k, v] if _attention_may_append(paged, k, spans) else []
            paged = paged if news else _written(paged, (k, v), spans)
        (k, v), table = (x.seen_as(batch, spans.total) for x in paged), past_key.table
    elif borrows and past_key and past_value:
        k, v = _borrowed(past_key, k, spans), _borrowed(past_value, v, spans)
    else:
        k, v = _appended(pasts, (k, v), spans)
    shape = batch, num_heads, queries, spans.total
    scoring = Scoring(
        scale or None,
        softcap,
        attention_bias and widened(attention_bias).broadcast_to(shape),
        Window(
            spans.start, spans.length, max(local_window_size - 1, -1), 0 if causal else -1, table
        ),
        sinks(head_sink, smooth_softmax == 1, num_heads),
    )
    if table and news:
        y, *written = attend_in_one_kernel(q, k, v, scoring, news)
        paged = [Paged(x.reshape(paged[0].shape), table) for x in written]
    else:
        y = attend(q, k.narrow(2, 0, spans.total), v.narrow(2, 0, spans.total), scoring)
    presents = [slide.kept(x, spans) if slide and not borrows else x for x in (k, v)]
    return [merged_heads(y).astype(query.dtype), *(paged if table else presents)]


def grouped_heads(
    query: Value, key: Value | None, value: Value | None, heads: int, shared: int
) -> list[Value]:
    if min(heads, shared) < 1 or any(x.rank != 3 for x in (query, key, value) if x):
        raise InvalidArgumentError("needs at least one head, and inputs with 3 axes")
    # Views of the heads only simplify if the width, which is a model's own, is a plain number.
    given = [x.reshape([*x.shape[:2], pinned(x.shape[2])]) for x in (query, key, value) if x]
    if key and value and key.shape[1] in (query.shape[1], 0):
        return list(map(split_heads, given, (heads, shared, shared)))
    refuse(**{"a key of another length than the query": key and value})
    if key or value:
        raise InvalidArgumentError("give a key and a value, or neither")
    packed = split_heads(given[0], heads + 2 * shared)
    return [
        packed.narrow(1, *span) for span in ((0, heads), (heads, shared), (heads + shared, shared))
    ]


def _spans(last: Value, total: Value, counts: Value | None, batch: int, queries: int) -> _Spans:
    """Without `counts`, a row that is shorter than the queries is a first prompt with padding."""
    if any(not x.dtype.is_integer or x.size != batch for x in (last, counts) if x):
        raise InvalidArgumentError("seqlens_k and query_seqlens must hold an integer for each row")
    if not total.dtype.is_integer or total.item() < queries:
        raise InvalidArgumentError("total_sequence_length must be an integer, at least the query's")
    # Every layer has the same.
    length = computed_once(("length", last), last.reshape([batch, 1, 1]).astype(INT32) + 1)
    new = counts.reshape(length.shape).astype(INT32) if counts else apply("min", length, queries)
    start = computed_once(("start", last, counts), length - new, (queries,))
    return _Spans(start, length, total.item())


def _normalized(x: Value, weight: Value, epsilon: float) -> Value:
    require_floats(x, weight)
    return rms_normalization(x, weight, epsilon=epsilon)


def _positions(spans: _Spans, given: Value | None, is_first: bool, queries: int) -> Value:
    """`[batch, query]`. A first prompt counts from the first of the given ones."""
    shape = spans.start.shape[0], queries
    if not given:
        start, length = (x.reshape([shape[0], 1]) for x in spans[:2])
        # Padding may stand beyond the table of angles.
        return computed_once(
            ("positions", *spans[:2]), apply("min", counted_from(start, shape), length - 1)
        )
    if is_first and given.size != 0:
        return computed_once(("from", given), counted_from(given.view([], []), shape))
    if given.shape != shape:
        raise InvalidArgumentError(f"position_ids must have the shape {list(shape)}")
    return given


def rotated(x: Value, cos: Value, sin: Value, interleaved: bool) -> Value:
    features = 2 * pinned(cos.shape[2])
    return rotary_embedding(x, cos, sin, interleaved=interleaved, rotary_embedding_dim=features)


def _borrowed(past: Value, empty: Value, spans: _Spans) -> Value:
    if past.rank != 4 or (*past.shape[:2], past.shape[3]) != (*empty.shape[:2], empty.shape[3]):
        raise InvalidArgumentError("the past must have the heads of the key")
    if past.shape[2] < spans.total:
        raise InvalidArgumentError(f"a past that is borrowed must hold all {spans.total} tokens")
    return past


def _check_pool(pasts: Sequence[Paged], news: Sequence[Value]) -> None:
    _, heads, _, size = news[0].shape
    if any((x.shape[1], x.shape[3]) != (heads, size) for x in (*pasts, *news)):
        raise InvalidArgumentError(f"the past must be [batch, {heads}, position, {size}]")


def _attention_may_append(pasts: Sequence[Paged], new: Value, spans: _Spans) -> bool:
    """That saves a dispatch. It takes more bindings than WebGPU's default limits give."""
    _, _, count, size = new.shape
    if not always_equal(count, 1) or size % 4 or not fits_one_kernel([size], spans.total):
        return False
    capabilities = traced_capabilities()
    windows = sum(capabilities.windows(x.dtype.nbytes(x.size)) for x in pasts)
    return windows + OTHER_BINDINGS <= capabilities.data_bindings


def _written(pasts: Sequence[Paged], news: Sequence[Value], spans: _Spans) -> list[Paged]:
    key, (_, heads, count, _) = pasts[0], news[0].shape
    # Every layer's keys and values go to the same rows.
    rows = computed_once(("rows", key.table, heads), key.rows(spans.start, count))
    return [Paged(x, key.table) for x in put([past.buffer for past in pasts], news, rows)]


def _appended(pasts: Sequence[Value | None], news: Sequence[Value], spans: _Spans) -> list[Value]:
    """The keys and the values, in one dispatch if their caches are alike."""
    caches = [_with_room(*pair, spans.total) for pair in zip(pasts, news, strict=True)]
    kinds = [(cache.shape, cache.buffer.shape, cache.dtype) for cache in caches]
    if kinds[0] == kinds[1]:
        return _grown(caches, news, spans)
    return [_grown([cache], [new], spans)[0] for cache, new in zip(caches, news, strict=True)]


def _with_room(past: Value | None, new: Value, total: int) -> Cache:
    batch, heads, _, size = new.shape
    past = past or full([batch, heads, 0, size], 0, new.dtype)
    if past.rank != 4 or (*past.shape[:2], past.shape[3]) != (batch, heads, size):
        raise InvalidArgumentError(f"the past must be [{batch}, {heads}, position, {size}]")
    capacity = max(past.shape[2], total)
    if isinstance(past, Cache) and past.can_hold(capacity):
        return past
    return Cache(_copied(past, capacity), past.shape[2])


def _grown(caches: Sequence[Cache], news: Sequence[Value], spans: _Spans) -> list[Value]:
    (start, length, total), held, count = spans, caches[0].shape[2], news[0].shape[2]
    targets = [cache.buffer for cache in caches]
    added = (length - start).astype(UINT32)
    rows = places(targets[0], news[0], start)
    rows = apply("where", coordinates(rows.shape, 2) < added, rows, NOWHERE - 1)
    fits = (start >= 0) & (start <= held) & (length > 0) & (length <= total) & (added <= count)
    failure = Text("a row's length does not fit a past of {} and a total of {}", held, total)
    # Every layer's keys and values go to the same rows, so one dispatch finds and checks them.
    known, skipped = coordinates([prod(targets[0].shape[:3])], 0), full((), NOWHERE, UINT32)
    rows = take(known, apply("where", fits, rows, NOWHERE), (), fallback=skipped, failure=failure)
    rows = computed_once(("rows", start, length), rows, (held, total, targets[0].shape[2]))
    written = zip(caches, put(targets, news, rows), strict=True)
    return [cache.grow(buffer, max(held, total)) for cache, buffer in written]


def _copied(past: Value, capacity: int) -> Value:
    """In a buffer of its own, with zeros in the new positions."""
    batch, heads, held, size = past.shape
    pieces = past, full([batch, heads, capacity - held, size], 0, past.dtype)
    result = (batch, heads, capacity, size), past.dtype
    return invoke(Concat(batch * heads), [x for x in pieces if x.size != 0], result)[0]


def sinks(given: Value | None, is_smooth: bool, heads: int) -> Value | None:
    """A smooth softmax has a sink of 0."""
    if given and given.shape != (heads,):
        raise InvalidArgumentError(f"head_sink must have the shape [{heads}]")
    return widened(given) if given else full([heads], 0, FLOAT32) if is_smooth else None
