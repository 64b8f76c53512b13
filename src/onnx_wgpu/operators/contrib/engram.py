"""Engram layers: a memory that is looked up by hashes of the last few tokens, and then gated."""

from math import sqrt

from onnx_wgpu.compiler.value import Value, apply, full
from onnx_wgpu.core.dtypes import BOOL, INT32, INT64
from onnx_wgpu.core.errors import InvalidArgumentError
from onnx_wgpu.core.symbolic import pinned
from onnx_wgpu.operators.elementwise.logic import equal
from onnx_wgpu.operators.movement.concat_pad import concat
from onnx_wgpu.operators.reductions.normalization import rms_normalization
from onnx_wgpu.operators.reductions.reduce import total, widened
from onnx_wgpu.operators.registry import MICROSOFT, operator
from onnx_wgpu.operators.schema import require_floats


@operator("NGramHashMapping", domain=MICROSOFT)
def _ngram_hash_mapping(
    input_ids: Value,
    multipliers: Value,
    vocab_sizes: Value,
    past_ids: Value | None = None,
    head_offsets: Value | None = None,
    eos_token_id: Value | None = None,
    segment_ids: Value | None = None,
    *,
    max_ngram_size: int,
    n_head_per_ngram: int,
    pad_id: int,
    reset_on_eos: bool = False,
) -> list[Value]:
    """For each head, a hash of the 2, 3... tokens that end at each position; and the next past."""
    ids, dtype, reach = input_ids, input_ids.dtype, max_ngram_size - 1
    alike = multipliers, vocab_sizes, past_ids, head_offsets, eos_token_id
    if dtype not in (INT32, INT64) or any(x.dtype is not dtype for x in alike if x):
        raise InvalidArgumentError("all inputs but segment_ids must be int32, or all int64")
    if ids.rank != 2 or min(reach, n_head_per_ngram) < 1 or multipliers.size <= reach:
        raise InvalidArgumentError("needs ids of 2 axes, a head, and a multiplier for each token")
    (batch, length), heads = ids.shape, reach * n_head_per_ngram
    if any(x.shape != (heads,) for x in (vocab_sizes, head_offsets) if x):
        raise InvalidArgumentError(f"vocab_sizes and head_offsets must have the shape [{heads}]")
    if past_ids and past_ids.shape != (batch, reach):
        raise InvalidArgumentError(f"past_ids must have the shape [{batch}, {reach}]")
    padding = eos_token_id.reshape(()) if eos_token_id else full((), pad_id, dtype)
    history = concat(past_ids or padding.broadcast_to([batch, reach]), ids, axis=1)
    ends = _segment_ends(segment_ids, ids, reach) if segment_ids else full(history.shape, 0, BOOL)
    if reset_on_eos and eos_token_id:
        ends = ends | equal(history, padding)

    mixes, is_cut = [ids * multipliers.view([], [])], full((), 0, BOOL)
    for back in range(1, max_ngram_size):
        is_cut = is_cut | ends.narrow(1, reach - back, length)
        earlier = apply("where", is_cut, padding, history.narrow(1, reach - back, length))
        mixes.append(apply("bitwise_xor", mixes[-1], earlier * multipliers.view([], [], back)))
    mixed = concat(*(x.reshape([batch, length, 1, 1]) for x in mixes[1:]), axis=2)
    sizes = apply("max", vocab_sizes.reshape([reach, n_head_per_ngram]), 1)
    hashes = apply("mod", mixed, sizes).reshape([batch, length, heads])
    return [hashes + head_offsets if head_offsets else hashes, history.narrow(1, length, reach)]


def _segment_ends(segments: Value, ids: Value, past: int) -> Value:
    """Whether the next token is of another segment, for the past and for all ids but the last."""
    if segments.shape != ids.shape or not segments.dtype.is_integer:
        raise InvalidArgumentError("segment_ids must hold an integer for each id")
    batch, length = ids.shape
    if length == 0:
        return full([batch, past], 0, BOOL)
    own, following = (segments.narrow(1, first, length - 1) for first in (0, 1))
    before, last = (full([batch, count], 0, BOOL) for count in (past, 1))
    return concat(before, apply("not", equal(own, following)), last, axis=1)


@operator("EngramGate", domain=MICROSOFT)
def _engram_gate(
    key: Value,
    query: Value,
    value: Value,
    key_norm_scale: Value,
    query_norm_scale: Value,
    conv_norm_scale: Value | None = None,
    *,
    epsilon: float = 1e-5,
    outputs: int = 1,
) -> list[Value]:
    """The value, gated for each stream by how well its key and query agree; and that normalized."""
    require_floats(key, query, value, key_norm_scale, query_norm_scale, conv_norm_scale)
    if key.rank != 4 or query.shape != key.shape or value.shape != (*key.shape[:2], key.shape[3]):
        raise InvalidArgumentError(
            "key and query must be [batch, token, stream, size], as value is"
        )
    if outputs > 1 and not conv_norm_scale:
        raise InvalidArgumentError("the second output needs conv_norm_scale")

    def normalized(x: Value, scale: Value) -> Value:
        return rms_normalization(x, widened(scale), epsilon=epsilon)

    products = normalized(key, key_norm_scale) * normalized(query, query_norm_scale)
    dot = total(products, [3]) / sqrt(pinned(key.shape[3]))
    root = apply("sign", dot) * apply("sqrt", apply("max", apply("abs", dot), 1e-6))
    y = apply("sigmoid", root) * widened(value).reshape([*key.shape[:2], 1, key.shape[3]])
    results = [y, normalized(y, conv_norm_scale)] if conv_norm_scale else [y]
    return [result.astype(key.dtype) for result in results]
