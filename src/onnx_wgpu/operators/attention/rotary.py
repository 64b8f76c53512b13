"""RotaryEmbedding, as one elementwise expression over views."""

from collections.abc import Sequence

from onnx_wgpu.compiler.tracer import computed_once
from onnx_wgpu.compiler.value import Value, apply, coordinates, full
from onnx_wgpu.core.dtypes import UINT32
from onnx_wgpu.core.errors import InvalidArgumentError
from onnx_wgpu.core.shapes import Shape, contiguous_strides
from onnx_wgpu.core.symbolic import Text, pinned
from onnx_wgpu.operators.indexing.gather import gather
from onnx_wgpu.operators.movement.concat_pad import concat
from onnx_wgpu.operators.movement.positions import offset_by, take
from onnx_wgpu.operators.reductions.reduce import widened
from onnx_wgpu.operators.registry import MICROSOFT, operator
from onnx_wgpu.operators.schema import refuse, require_floats


@operator("RotaryEmbedding")
def rotary_embedding(
    X: Value,
    cos_cache: Value,
    sin_cache: Value,
    position_ids: Value | None = None,
    *,
    interleaved: bool = False,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
) -> Value:
    """Rotate pairs of each head's first `rotary_embedding_dim` features, or of all of them.

    X is [batch, heads, sequence, head size] or [batch, sequence, hidden size]. The caches are
    [positions, pairs] with `position_ids`, and [batch, sequence, pairs] without.
    """
    if X.rank == 4:
        x, heads_axis = X, 1
    elif X.rank == 3 and num_heads > 0 and X.shape[2] % num_heads == 0:
        x, heads_axis = X.reshape([*X.shape[:2], num_heads, X.shape[2] // num_heads]), 2
    else:
        raise InvalidArgumentError("X needs 4 axes, or 3 and a num_heads that divides the last")
    outer, head_size = x.shape[:3], x.shape[3]
    rotated = rotary_embedding_dim or head_size
    if rotated % 2 != 0 or not 0 <= rotated <= head_size:
        raise InvalidArgumentError(f"cannot pair up {rotated} of a head's {head_size} features")
    half = rotated // 2

    def angles(cache: Value) -> Value:
        if cache.rank != (2 if position_ids else 3) or cache.shape[-1] != half:
            leading = "positions" if position_ids else "batch, sequence"
            raise InvalidArgumentError(f"the caches must have the shape [{leading}, {half}]")
        rows = gather(cache, position_ids) if position_ids else cache
        rows = rows.broadcast_to([outer[0], outer[3 - heads_axis], half])
        shape = [1 if axis == heads_axis else size for axis, size in enumerate(outer)]
        rows = rows.reshape([*shape, half, 1] if interleaved else [*shape, 1, half])
        return widened(rows.broadcast_to(own.shape))

    # The two members of a pair get an axis, and reversing it gives each its partner.
    pair_axis, pairs = (4, [half, 2]) if interleaved else (3, [2, half])
    strides = [*contiguous_strides(x.shape)[:3], pairs[1], 1]
    paired = x.view([*outer, *pairs], strides)
    own, partner = widened(paired), widened(paired.narrow(pair_axis, 1, 2, -1))
    signed = apply("where", coordinates(own.shape, pair_axis) < 1, -partner, partner)
    y = own * angles(cos_cache) + signed * angles(sin_cache)
    y = y.astype(X.dtype).reshape([*outer, rotated])
    return concat(y, x.narrow(3, rotated, head_size - rotated), axis=3).reshape(X.shape)


@operator("RotaryEmbedding", domain=MICROSOFT)
def _rotary_embedding_of_microsoft(
    input: Value,
    position_ids: Value,
    cos_cache: Value,
    sin_cache: Value,
    *,
    interleaved: bool = False,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
    is_packed_batching: bool = False,
    scale: float = 1.0,
) -> Value:
    """One position alone is that of the first token. ONNX Runtime ignores `scale` too."""
    refuse(is_packed_batching=is_packed_batching)
    require_floats(input, cos_cache, sin_cache)
    if input.rank not in (3, 4) or not position_ids.dtype.is_integer:
        raise InvalidArgumentError("the input needs 3 or 4 axes, and the positions are integers")
    tokens = input.shape[0], input.shape[-2]
    if position_ids.rank < 2 and position_ids.size == 1:
        position_ids = computed_once(("from", position_ids), counted_from(position_ids, tokens))
    cos, sin = (angles_at(cache, position_ids) for cache in (cos_cache, sin_cache))
    return _rotated(input, cos, sin, interleaved, num_heads, rotary_embedding_dim)


@operator("MRotaryEmbedding", domain=MICROSOFT)
def _multimodal_rotary_embedding(
    input: Value,
    position_ids: Value,
    cos_cache: Value,
    sin_cache: Value,
    *,
    mrope_section: Sequence[int],
    mrope_layout: int = 0,
    interleaved: bool = False,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
    is_packed_batching: bool = False,
    scale: float = 1.0,
) -> Value:
    """A token has three positions, and each pair takes one: in three blocks, or in turn."""
    refuse(is_packed_batching=is_packed_batching)
    require_floats(input, cos_cache, sin_cache)
    if input.rank not in (3, 4) or position_ids.shape != (3, input.shape[0], input.shape[-2]):
        raise InvalidArgumentError("the input needs 3 or 4 axes, and positions [3, batch, token]")
    pairs = rotary_embedding_dim // 2 or pinned(cos_cache.shape[-1])
    sections = tuple(mrope_section)
    if (
        len(sections) != 3
        or min(sections) < 0
        or sum(sections) != pairs
        or mrope_layout not in (0, 1)
    ):
        raise InvalidArgumentError(f"needs three sections that add up to {pairs}, in layout 0 or 1")

    def angles(cache: Value) -> Value:
        rows = angles_at(cache, position_ids).narrow(3, 0, min(pairs, cache.shape[-1]))
        time, height, width = (rows.narrow(0, i, 1).reshape(rows.shape[1:]) for i in range(3))
        pair = coordinates(time.shape[-1:], 0)
        if mrope_layout == 0:
            is_width, is_height = pair >= sum(sections[:2]), pair >= sections[0]
        else:
            is_width, is_height = (
                (apply("mod", pair + (3 - i), 3) < 1) & (pair < 3 * sections[i]) for i in (2, 1)
            )
        picked = apply("where", is_width, width, apply("where", is_height, height, time))
        scaled = picked if scale == 1 else picked * scale
        return computed_once((cache, position_ids, sections, mrope_layout, scale), scaled)

    cos, sin = map(angles, (cos_cache, sin_cache))
    return _rotated(input, cos, sin, interleaved, num_heads, rotary_embedding_dim)


@operator("GemmaRotaryEmbedding", domain=MICROSOFT)
def _gemma_rotary_embedding(
    emb: Value, q: Value, q_rot: Value, k: Value, k_rot: Value
) -> list[Value]:
    """`x * cos(emb) + x_rot * sin(emb)` for the queries and the keys, whose heads share angles."""
    require_floats(emb)
    require_floats(q, q_rot, k, k_rot)
    if emb.rank != 3 or q.rank != 4 or k.rank != 4:
        raise InvalidArgumentError("emb needs 3 axes, and the queries and keys 4")
    angles = widened(emb).reshape([emb.shape[0], 1, *emb.shape[1:]])
    cos, sin = apply("cos", angles), apply("sin", angles)

    def turned(x: Value, partner: Value) -> Value:
        return (widened(x) * cos + widened(partner) * sin).broadcast_to(x.shape).astype(x.dtype)

    return [turned(q, q_rot), turned(k, k_rot)]


def _rotated(
    input: Value,
    cos: Value,
    sin: Value,
    interleaved: bool,
    num_heads: int,
    rotary_embedding_dim: int,
) -> Value:
    # Without a number of heads, the caches tell their size.
    features = rotary_embedding_dim or 2 * pinned(cos.shape[-1])
    if rotary_embedding_dim:
        cos, sin = (x.narrow(x.rank - 1, 0, min(features // 2, x.shape[-1])) for x in (cos, sin))
    heads = num_heads or pinned(input.shape[-1]) // max(features, 1)
    return rotary_embedding(
        input, cos, sin, interleaved=interleaved, num_heads=heads, rotary_embedding_dim=features
    )


def counted_from(start: Value, tokens: Shape) -> Value:
    """Positions for `[batch, token]`."""
    return coordinates(tokens, 1).astype(start.dtype) + start


def angles_at(cache: Value, positions: Value) -> Value:
    """The cache's rows, looked up once for all layers. A negative position is an error."""
    if cache.rank != 2:
        raise InvalidArgumentError("the caches must have the shape [positions, pairs]")
    known = cache.shape[0]
    index = apply("where", positions < 0, known, positions)
    rows = offset_by(full(positions.shape, 0, UINT32), index, known, 1)
    failure = Text("a position is outside the {} that the model has angles for", known)
    return computed_once((cache, positions), take(cache, rows, cache.shape[1:], failure=failure))
