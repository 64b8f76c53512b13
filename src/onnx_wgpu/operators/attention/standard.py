"""ONNX's Attention."""

from math import inf

from onnx_wgpu.compiler.value import Value, apply, full
from onnx_wgpu.core.dtypes import BOOL, FLOAT32, INT32
from onnx_wgpu.core.errors import InvalidArgumentError
from onnx_wgpu.core.shapes import Shape
from onnx_wgpu.operators.attention.dot_product import (
    Scoring,
    Window,
    attend,
    attend_in_steps,
    merged_heads,
    scores_shape,
    split_heads,
)
from onnx_wgpu.operators.movement.concat_pad import concat
from onnx_wgpu.operators.reductions.reduce import refuse_float64
from onnx_wgpu.operators.registry import operator


@operator("Attention")
def attention(
    Q: Value,
    K: Value,
    V: Value,
    attn_mask: Value | None = None,
    past_key: Value | None = None,
    past_value: Value | None = None,
    nonpad_kv_seqlen: Value | None = None,
    *,
    is_causal: bool = False,
    kv_num_heads: int | None = None,
    left_window_size: int = -1,
    q_num_heads: int | None = None,
    qk_matmul_output_mode: int = 0,
    right_window_size: int = -1,
    scale: float | None = None,
    softcap: float = 0.0,
    softmax_precision: int | None = None,
    outputs: int = 1,
) -> tuple[Value, ...]:
    """`softmax(Q @ K.T * scale + mask) @ V` for each head, computed in float32.

    Inputs are `[batch, head, position, size]`, or `[batch, position, head * size]` with the numbers
    of heads given. Further outputs are the keys and the values so far, and the scores.
    """
    refuse_float64(Q)
    if Q.rank not in (3, 4) or K.rank != Q.rank or V.rank != Q.rank:
        raise InvalidArgumentError("Q, K and V must all have rank 3, or all rank 4")
    if (past_key is None) != (past_value is None) or (past_key and nonpad_kv_seqlen):
        raise InvalidArgumentError("give past_key with past_value, and then no nonpad_kv_seqlen")
    if min(left_window_size, right_window_size) < -1 or not 0 <= qk_matmul_output_mode <= 3:
        raise InvalidArgumentError("window sizes start at -1, and the output modes are 0 to 3")
    q, k, v = (
        split_heads(Q, q_num_heads),
        split_heads(K, kv_num_heads),
        split_heads(V, kv_num_heads),
    )
    past = past_key.shape[2] if past_key and past_key.rank == 4 else 0
    if past_key and past_value:
        k, v = concat(past_key, k, axis=2), concat(past_value, v, axis=2)
    shape = scores_shape(q, k, v)
    back, ahead = left_window_size, 0 if is_causal else right_window_size
    window = Window(past, shape[3], back, ahead) if max(back, ahead) >= 0 else None
    if nonpad_kv_seqlen:
        lengths = nonpad_kv_seqlen.reshape(shape[:1]).astype(INT32)
        window = Window(lengths - shape[2], lengths, back, ahead)
    scoring = Scoring(scale, softcap, attn_mask and _as_bias(attn_mask, shape), window)
    scores: list[Value] = []
    if outputs < 4:
        y = attend(q, k, v, scoring)
    else:
        y, steps = attend_in_steps(q, k, v, scoring)
        scores = [steps[qk_matmul_output_mode].astype(Q.dtype)]
    y = merged_heads(y) if Q.rank == 3 else y
    return (y.astype(Q.dtype), k, v, *scores)[:outputs]


def _as_bias(mask: Value, shape: Shape) -> Value:
    """A mask may be shorter than the keys, and hides the rest."""
    bias = mask.astype(FLOAT32)
    if mask.dtype is BOOL:
        bias = apply("where", mask, full((), 0, FLOAT32), -inf)
    if bias.rank > 0 and bias.shape[-1] < shape[3]:
        rest = full([*bias.shape[:-1], shape[3] - bias.shape[-1]], -inf, FLOAT32)
        bias = concat(bias, rest, axis=-1)
    return bias.broadcast_to(shape)
