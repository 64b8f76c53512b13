"""Microsoft's forms of attention, which ONNX Runtime's optimizer writes.

Their masks add a number to the scores. If it is finite, a wholly masked row is as if it were not.
"""

from collections.abc import Sequence
from itertools import accumulate
from math import inf

from onnx_wgpu.compiler.tracer import computed_once
from onnx_wgpu.compiler.value import Value, apply, coordinates, full
from onnx_wgpu.core.dtypes import FLOAT32, INT32
from onnx_wgpu.core.errors import InvalidArgumentError, UnsupportedError
from onnx_wgpu.core.shapes import Shape
from onnx_wgpu.core.symbolic import pinned
from onnx_wgpu.operators.attention.dot_product import (
    Scoring,
    Window,
    attend,
    merged_heads,
    scores_shape,
    split_heads,
)
from onnx_wgpu.operators.linalg.matmul import product
from onnx_wgpu.operators.movement.concat_pad import concat
from onnx_wgpu.operators.quantization.integer_products import matmul_integer_to_float
from onnx_wgpu.operators.reductions.reduce import widened
from onnx_wgpu.operators.registry import MICROSOFT, operator
from onnx_wgpu.operators.schema import refuse, require_floats

MASK_FILTER = -10000.0


@operator("Attention", domain=MICROSOFT)
def _projected_attention(
    input: Value,
    weights: Value,
    bias: Value | None = None,
    mask_index: Value | None = None,
    past: Value | None = None,
    attention_bias: Value | None = None,
    past_sequence_length: Value | None = None,
    *,
    num_heads: int,
    qkv_hidden_sizes: Sequence[int] = (),
    scale: float = 0.0,
    mask_filter_value: float = MASK_FILTER,
    unidirectional: bool = False,
    do_rotary: bool = False,
    rotary_embedding_dim: int = 0,
    past_present_share_buffer: bool = False,
    outputs: int = 1,
) -> list[Value]:
    """Self-attention with its projections. The second output stacks all keys and values so far."""
    refuse(do_rotary=do_rotary, past_present_share_buffer=past_present_share_buffer)
    require_floats(input, weights, bias, past, attention_bias)
    qkv = product(input, weights)
    qkv = (qkv + widened(bias).broadcast_to(qkv.shape) if bias else qkv).astype(input.dtype)
    q, k, v = projected_heads(qkv, num_heads, qkv_hidden_sizes)
    masks = mask_index, attention_bias, mask_filter_value, unidirectional
    return _after_stacked_past(q, k, v, past, masks, scale, outputs)


@operator("QAttention", domain=MICROSOFT)
def _quantized_attention(
    input: Value,
    weight: Value,
    bias: Value,
    input_scale: Value,
    weight_scale: Value,
    mask_index: Value | None = None,
    input_zero_point: Value | None = None,
    weight_zero_point: Value | None = None,
    past: Value | None = None,
    *,
    num_heads: int,
    scale: float = 0.0,
    mask_filter_value: float = MASK_FILTER,
    unidirectional: bool = False,
    do_rotary: bool = False,
    past_present_share_buffer: bool = False,
    outputs: int = 1,
) -> list[Value]:
    refuse(do_rotary=do_rotary, past_present_share_buffer=past_present_share_buffer)
    require_floats(bias, past)
    qkv = matmul_integer_to_float(
        input, weight, input_scale, weight_scale, input_zero_point, weight_zero_point, bias
    )
    q, k, v = projected_heads(qkv, num_heads, ())
    masks = mask_index, None, mask_filter_value, unidirectional
    return _after_stacked_past(q, k, v, past, masks, scale, outputs)


@operator("MultiHeadAttention", domain=MICROSOFT)
def _multi_head_attention(
    query: Value,
    key: Value | None = None,
    value: Value | None = None,
    bias: Value | None = None,
    key_padding_mask: Value | None = None,
    attention_bias: Value | None = None,
    past_key: Value | None = None,
    past_value: Value | None = None,
    past_sequence_length: Value | None = None,
    cache_indirection: Value | None = None,
    *,
    num_heads: int,
    scale: float = 0.0,
    mask_filter_value: float = MASK_FILTER,
    unidirectional: bool = False,
    outputs: int = 1,
) -> list[Value]:
    """Attention on projected inputs. Further outputs are all keys and values so far."""
    refuse(
        past_sequence_length=past_sequence_length,
        cache_indirection=cache_indirection,
        **{"the output qk": outputs > 3},
    )
    require_floats(query, key, value, bias, attention_bias, past_key, past_value)
    if (past_key is None) != (past_value is None):
        raise InvalidArgumentError("give past_key with past_value")
    q, k, v = (split_heads(x, num_heads) for x in unpacked(query, key, value))
    if bias:
        q, k, v = with_bias([q, k, v], bias, is_cache=bool(key and key.rank == 4))
    past = past_key.shape[2] if past_key and past_key.rank == 4 else 0
    if past_key and past_value:
        k, v = concat(past_key, k, axis=2), concat(past_value, v, axis=2)
    masks = key_padding_mask, attention_bias, mask_filter_value, unidirectional
    return [_attended(q, k, v, past, masks, scale), k, v]


def projected_heads(qkv: Value, heads: int, widths: Sequence[int]) -> list[Value]:
    if qkv.rank != 3:
        raise InvalidArgumentError("the input must have 3 axes, and the weights 2")
    # Views of the heads only simplify if the width, which is a model's own, is a plain number.
    qkv = qkv.reshape([*qkv.shape[:2], pinned(qkv.shape[2])])
    widths = widths or [qkv.shape[2] // 3] * 3
    if len(widths) != 3 or min(widths) < 1 or sum(widths) != qkv.shape[2]:
        raise InvalidArgumentError("the weights' columns do not divide into Q, K and V")
    starts = accumulate(widths, initial=0)
    return [split_heads(qkv.narrow(2, *span), heads) for span in zip(starts, widths, strict=False)]


def unpacked(query: Value, key: Value | None, value: Value | None) -> list[Value]:
    """A packed input is `[batch, position, head, part, size]`."""

    def parts(x: Value) -> list[Value]:
        shape = (*x.shape[:3], x.shape[4])
        return [x.narrow(3, i, 1).reshape(shape).permute([0, 2, 1, 3]) for i in range(x.shape[3])]

    if query.rank == 5 and query.shape[3] == 3 and not key and not value:
        return parts(query)
    if query.rank == 3 and key and key.rank == 5 and key.shape[3] == 2 and not value:
        return [query, *parts(key)]
    if query.rank == 3 and key and value and key.rank == value.rank in (3, 4):
        return [query, key, value]
    raise InvalidArgumentError("the query, key and value are neither separate nor packed")


def with_bias(parts: Sequence[Value], bias: Value, *, is_cache: bool = False) -> list[Value]:
    """The keys and values of a cache have had theirs."""
    widths = [x.shape[1] * x.shape[3] for x in parts]
    if bias.shape != (sum(widths),):
        raise InvalidArgumentError(f"bias must have the shape [{sum(widths)}]")
    biased = [
        x + bias.narrow(0, start, width).reshape([x.shape[1], 1, x.shape[3]])
        for x, start, width in zip(parts, accumulate(widths, initial=0), widths, strict=False)
    ]
    return [biased[0], *parts[1:]] if is_cache else biased


#: The mask of keys, what else is added to the scores, what the mask adds, and whether it is causal.
_Masks = tuple[Value | None, Value | None, float, bool]


def _after_stacked_past(
    q: Value, k: Value, v: Value, past: Value | None, masks: _Masks, scale: float, outputs: int
) -> list[Value]:
    if past and (past.rank != 5 or past.shape[0] != 2):
        raise InvalidArgumentError("past must be [2, batch, head, position, size]")
    if past:
        old_k, old_v = (past.narrow(0, i, 1).reshape(past.shape[1:]) for i in range(2))
        k, v = concat(old_k, k, axis=2), concat(old_v, v, axis=2)
    y = _attended(q, k, v, past.shape[3] if past else 0, masks, scale)
    if outputs == 1:
        return [y]
    return [y, concat(*(x.reshape([1, *x.shape]) for x in (k, v)), axis=0)]


def _attended(q: Value, k: Value, v: Value, past: int, masks: _Masks, scale: float) -> Value:
    mask, extra, filter_value, is_causal = masks
    shape = scores_shape(q, k, v)
    bias = added_to_scores(mask, extra, filter_value, shape)
    queries, keys, window = *shape[2:], None
    if is_causal and queries > 1 and keys <= past + queries:
        window = Window(past, keys, ahead=0)
    elif is_causal and queries > 1:  # ONNX Runtime hides no key from the last query.
        query, key = (coordinates([queries, keys], axis) for axis in (0, 1))
        is_seen = (key <= query + past) | (query >= queries - 1)
        bias = apply("where", is_seen, bias or full((), 0, FLOAT32), -inf)
    bias = bias and bias.broadcast_to(shape)
    scoring = Scoring(scale or None, bias=bias, window=window, undefined="nan")
    return merged_heads(attend(q, k, v, scoring)).astype(q.dtype)


def added_to_scores(
    mask: Value | None, extra: Value | None, filter_value: float, shape: Shape
) -> Value | None:
    bias = None
    if mask:
        bias = apply("where", _visible(mask, shape), full((), 0, FLOAT32), filter_value)
        bias = computed_once((mask, filter_value), bias)  # Every layer has the same.
    if extra:
        bias = bias + widened(extra) if bias else widened(extra)
    return bias


def _visible(mask: Value, shape: Shape) -> Value:
    """Which keys a mask leaves. It holds flags, or each row's end and then perhaps its start."""
    batch, _, queries, keys = shape
    if not mask.dtype.is_integer:
        raise InvalidArgumentError(f"the mask must hold integers, not {mask.dtype}")
    if mask.rank == 4:
        raise UnsupportedError("a mask with 4 axes is not supported")
    if mask.rank == 3 and mask.shape == (batch, queries, keys):
        return mask.reshape([batch, 1, queries, keys]) > 0
    if mask.rank == 2 and mask.shape == (batch, keys):
        return mask.reshape([batch, 1, 1, keys]) > 0
    if mask.rank == 2 and mask.shape[1] == 1:  # One flag for all keys changes nothing.
        return full((), 1, INT32) > 0
    if mask.rank != 1 or mask.size not in (batch, 2 * batch, 3 * batch + 2):
        raise InvalidArgumentError(f"the mask does not fit {batch} rows of {keys} keys")

    key = coordinates([batch, 1, 1, keys], 3).astype(INT32)

    def limits(first: int) -> Value:
        return mask.view(key.shape, [1, 0, 0, 0], first).astype(INT32)

    visible = key < limits(0)
    return visible & (key >= limits(batch)) if mask.size == 2 * batch else visible
