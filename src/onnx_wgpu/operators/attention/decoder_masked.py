"""DecoderMaskedMultiHeadAttention: one new token, on caches of full capacity that beams share."""

from onnx_wgpu.compiler.value import Value, apply, coordinates, full
from onnx_wgpu.core.dtypes import INT32
from onnx_wgpu.core.errors import InvalidArgumentError
from onnx_wgpu.operators.attention.dot_product import (
    Scoring,
    attend,
    attend_in_steps,
    merged_heads,
    scores_shape,
    split_heads,
)
from onnx_wgpu.operators.attention.multi_head import (
    MASK_FILTER,
    added_to_scores,
    projected_heads,
    unpacked,
    with_bias,
)
from onnx_wgpu.operators.indexing.scatter import tensor_scatter
from onnx_wgpu.operators.movement.positions import bad_index, offset_by, strided_positions, take
from onnx_wgpu.operators.registry import MICROSOFT, operator
from onnx_wgpu.operators.schema import require_floats


@operator("DecoderMaskedMultiHeadAttention", domain=MICROSOFT)
def _decoder_masked_multi_head_attention(
    query: Value,
    key: Value | None = None,
    value: Value | None = None,
    mask_index: Value | None = None,
    attention_bias: Value | None = None,
    past_key: Value | None = None,
    past_value: Value | None = None,
    past_sequence_length: Value | None = None,
    beam_width: Value | None = None,
    cache_indirection: Value | None = None,
    bias: Value | None = None,
    *,
    num_heads: int,
    scale: float = 0.0,
    mask_filter_value: float = MASK_FILTER,
    past_present_share_buffer: bool = False,
    output_qk: bool = False,
    outputs: int = 1,
) -> list[Value]:
    """Without a past, the key and the value are an encoder's. The fourth output is the scores."""
    require_floats(query, key, value, attention_bias, past_key, past_value, bias)
    if query.rank != 3 or query.shape[1] != 1 or (outputs > 3 and not output_qk):
        raise InvalidArgumentError("needs a query of one token, and output_qk for the output qk")
    parts = unpacked(query, key, value) if key or value else projected_heads(query, num_heads, ())
    q, k, v = presents = [split_heads(x, num_heads) for x in parts]
    if bias:
        q, k, v = presents = with_bias(presents, bias, is_cache=bool(key and key.rank == 4))
    if past_key or past_value:
        if not (past_key and past_value and past_sequence_length and past_present_share_buffer):
            raise InvalidArgumentError("a past needs both parts, its length, and a shared buffer")
        past = past_sequence_length.astype(INT32).item()
        if past_key.rank != 4 or k.shape[2] != 1 or not 0 <= past < past_key.shape[2]:
            raise InvalidArgumentError("needs one new key, and a past of 4 axes with room for it")
        at = full(q.shape[:1], past, INT32)
        presents[1:] = tensor_scatter(past_key, k, at), tensor_scatter(past_value, v, at)
        k, v = (x.narrow(2, 0, past + 1) for x in presents[1:])
        if cache_indirection:
            k, v = (_of_beams(x, cache_indirection, past) for x in presents[1:])
        elif beam_width and beam_width.item() > 1:
            raise InvalidArgumentError("several beams need cache_indirection")
    shape = scores_shape(q, k, v)
    added = added_to_scores(mask_index, attention_bias, mask_filter_value, shape)
    scoring = Scoring(scale or None, bias=added and added.broadcast_to(shape), undefined="nan")
    if outputs < 4:
        return [merged_heads(attend(q, k, v, scoring)).astype(q.dtype), *presents[1:]]
    y, (_, _, scores, _) = attend_in_steps(q, k, v, scoring)
    return [merged_heads(y).astype(q.dtype), *presents[1:], scores.astype(q.dtype)]


def _of_beams(cache: Value, indirection: Value, past: int) -> Value:
    """Each earlier position from the beam that `[batch, beam, position]` names, then its own."""
    rows, heads, capacity, size = cache.shape
    if indirection.rank != 3 or indirection.dtype is not INT32:
        raise InvalidArgumentError("cache_indirection must be int32 [batch, beam, position]")
    batch, beams, held = indirection.shape
    if batch * beams != rows or held <= past:
        raise InvalidArgumentError(f"cache_indirection must have {rows} beams, as long as the past")
    shape, stride = (batch, beams, heads, past + 1), heads * capacity
    named = indirection.view(shape, [beams * held, held, 0, 1])
    beam = apply("where", coordinates(shape, 3) < past, named, coordinates(shape, 1).astype(INT32))
    first = strided_positions(shape, [beams * stride, 0, capacity, 1])
    picked = take(cache, offset_by(first, beam, beams, stride), (size,), failure=bad_index([beams]))
    return picked.reshape([rows, heads, past + 1, size])
