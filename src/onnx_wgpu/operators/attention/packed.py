"""Attention on packed batches, which hold each sequence's tokens with no padding between them.

    padded          a * * *     packed                       a b b c c c c
                    b b * *     token_offset                 0 4 5 8 9 10 11, then the padding's
                    c c c c     cumulative_sequence_length   0 1 3 7

Attention pads them again as it reads them, and visits no key beyond a sequence's length.
"""

from collections.abc import Sequence
from math import prod

from onnx_wgpu.compiler.value import Value, apply, coordinates, full
from onnx_wgpu.core.dtypes import INT32
from onnx_wgpu.core.errors import InvalidArgumentError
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
from onnx_wgpu.operators.attention.multi_head import projected_heads, unpacked, with_bias
from onnx_wgpu.operators.indexing.gather import gather
from onnx_wgpu.operators.indexing.scatter import scatter_nd
from onnx_wgpu.operators.linalg.matmul import product
from onnx_wgpu.operators.movement.concat_pad import concat
from onnx_wgpu.operators.reductions.cumulative import last_count, running
from onnx_wgpu.operators.reductions.reduce import extremum, total, widened
from onnx_wgpu.operators.registry import MICROSOFT, operator
from onnx_wgpu.operators.schema import require_floats


def padded(x: Value, offsets: Value, shape: Shape) -> Value:
    """`[token, ...]` as `[batch, position, ...]` of that shape, with zeros for padding."""
    zeros = full([prod(shape), *x.shape[1:]], 0, x.dtype)
    return scatter_nd(zeros, offsets.reshape([offsets.size, 1]), x).reshape([*shape, *x.shape[1:]])


def packed(x: Value, offsets: Value) -> Value:
    return gather(x.reshape([prod(x.shape[:2]), *x.shape[2:]]), offsets)


def lengths_of(cumulative: Value, batch: int) -> Value:
    if cumulative.shape != (batch + 1,) or cumulative.dtype is not INT32:
        raise InvalidArgumentError(f"cumulative_sequence_length must be int32[{batch + 1}]")
    return cumulative.narrow(0, 1, batch) - cumulative.narrow(0, 0, batch)


def _offsets(token_offset: Value, x: Value) -> Value:
    """Those of the tokens of `x`."""
    if x.rank < 2 or token_offset.rank != 2 or not token_offset.dtype.is_integer:
        raise InvalidArgumentError(
            "tokens must be rows, and token_offset [batch, position] integers"
        )
    if token_offset.size < x.shape[0]:
        raise InvalidArgumentError(f"token_offset has no room for {x.shape[0]} tokens")
    return token_offset.view(x.shape[:1], [1])


@operator("RestorePadding", domain=MICROSOFT)
def _restore_padding(input: Value, token_offset: Value) -> Value:
    return padded(input, _offsets(token_offset, input), token_offset.shape)


@operator("RemovePadding", domain=MICROSOFT)
def _remove_padding(input: Value, sequence_token_count: Value) -> list[Value]:
    """The packed tokens, token_offset, cumulative_sequence_length, and the greatest length."""
    counts, shape = sequence_token_count, input.shape[:2]
    if input.rank != 3 or counts.shape != shape[:1] or counts.dtype is not INT32:
        raise InvalidArgumentError("needs an input of 3 axes, and an int32 count for each sequence")
    counts = apply("min", apply("max", counts, 0), shape[1])
    cumulative = running(concat(full([1], 0, INT32), counts, axis=0), 0, "add", 0)
    tokens, room = last_count(cumulative, prod(shape)), prod(shape)
    start, count = (x.view(shape, [1, 0]) for x in (cumulative, counts))
    own, position = coordinates([room], 0).astype(INT32), coordinates(shape, 1).astype(INT32)
    turn = apply(
        "where", position < count, start + position, own.reshape(shape) - start - count + tokens
    )
    offsets = padded(own, turn, shape)
    return [
        packed(input, offsets.view([tokens], [1])),
        offsets,
        cumulative,
        extremum(counts, [0], "max"),
    ]


@operator("PackedAttention", domain=MICROSOFT)
def _packed_attention(
    input: Value,
    weights: Value,
    bias: Value,
    token_offset: Value,
    cumulative_sequence_length: Value,
    attention_bias: Value | None = None,
    *,
    num_heads: int,
    qkv_hidden_sizes: Sequence[int] = (),
    scale: float = 0.0,
) -> Value:
    require_floats(input, weights, bias, attention_bias)
    qkv = product(input, weights)
    qkv = (qkv + widened(bias).broadcast_to(qkv.shape)).astype(input.dtype)
    heads = projected_heads(_restore_padding(qkv, token_offset), num_heads, qkv_hidden_sizes)
    offsets = _offsets(token_offset, input)
    return _attended(heads, offsets, cumulative_sequence_length, attention_bias, scale)


@operator("PackedMultiHeadAttention", domain=MICROSOFT)
def _packed_multi_head_attention(
    query: Value,
    key: Value | None = None,
    value: Value | None = None,
    bias: Value | None = None,
    token_offset: Value | None = None,
    cumulative_sequence_length: Value | None = None,
    attention_bias: Value | None = None,
    *,
    num_heads: int,
    scale: float = 0.0,
    mask_filter_value: float = -10000.0,
) -> Value:
    """Padding is never seen, whatever `mask_filter_value` is."""
    require_floats(query, key, value, bias, attention_bias)
    if not token_offset or not cumulative_sequence_length:
        raise InvalidArgumentError("token_offset and cumulative_sequence_length are required")
    if any(x.shape[:1] != query.shape[:1] for x in (key, value) if x):
        raise InvalidArgumentError("the query, the key and the value must have the same tokens")
    k, v = (x and _restore_padding(x, token_offset) for x in (key, value))
    heads = [
        split_heads(x, num_heads) for x in unpacked(_restore_padding(query, token_offset), k, v)
    ]
    heads, offsets = with_bias(heads, bias) if bias else heads, _offsets(token_offset, query)
    return _attended(heads, offsets, cumulative_sequence_length, attention_bias, scale)


def _attended(
    heads: Sequence[Value], offsets: Value, cumulative: Value, bias: Value | None, scale: float
) -> Value:
    q, k, v = heads
    shape = scores_shape(q, k, v)
    window = Window(0, apply("min", lengths_of(cumulative, shape[0]), shape[3]))
    scoring = Scoring(scale or None, bias=bias and widened(bias).broadcast_to(shape), window=window)
    return packed(merged_heads(attend(q, k, v, scoring)).astype(q.dtype), offsets)


@operator("GatedRelativePositionBias", domain=MICROSOFT)
def _gated_relative_position_bias(
    query_layer: Value,
    query_bias: Value,
    rel_pos: Value,
    weight: Value,
    bias: Value,
    eco_a: Value,
    token_offset: Value | None = None,
    *,
    num_heads: int,
) -> Value:
    """A bias for attention: `rel_pos`, with each query's row scaled by two gates of that query."""
    require_floats(query_layer, query_bias, rel_pos, weight, bias, eco_a)
    x = widened(query_layer) + widened(query_bias).broadcast_to(query_layer.shape)
    x = _restore_padding(x, token_offset) if token_offset else x
    if x.rank != 3 or weight.rank != 2 or weight.shape[1] % 2 != 0:
        raise InvalidArgumentError("needs queries of 3 axes, and a weight with even columns")
    x = split_heads(x.reshape([*x.shape[:2], pinned(x.shape[2])]), num_heads)
    gates = product(x, widened(weight))
    gates = gates + widened(bias).broadcast_to(gates.shape)
    gates = total(gates.reshape([*x.shape[:3], 2, weight.shape[1] // 2]), [4])
    update, reset = (
        apply("sigmoid", gates.narrow(3, i, 1)).reshape([*x.shape[:3], 1]) for i in (0, 1)
    )
    factor = update * (reset * widened(eco_a).reshape([num_heads, 1, 1]) - 1) + 2
    return (factor * widened(rel_pos).broadcast_to([*x.shape[:3], x.shape[2]])).astype(
        rel_pos.dtype
    )
