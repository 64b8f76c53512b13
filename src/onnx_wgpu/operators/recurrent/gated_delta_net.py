"""GatedDeltaNet: linear attention over packed sequences, with its gates built in."""

from math import prod, sqrt

from onnx_wgpu.compiler.value import Value, apply
from onnx_wgpu.core.errors import InvalidArgumentError
from onnx_wgpu.core.symbolic import pinned
from onnx_wgpu.kernels.sequences import Sequences
from onnx_wgpu.operators.elementwise.activations import sigmoid, softplus
from onnx_wgpu.operators.linalg.matmul import swap_last
from onnx_wgpu.operators.recurrent.linear_attention import Inputs, in_heads, scanned
from onnx_wgpu.operators.recurrent.states import ragged
from onnx_wgpu.operators.reductions.normalization import normalized
from onnx_wgpu.operators.reductions.reduce import widened
from onnx_wgpu.operators.registry import MICROSOFT, operator
from onnx_wgpu.operators.schema import refuse, require_floats

_BOUNDED_GATES = "sigmoid", "kda"


@operator("GatedDeltaNet", domain=MICROSOFT)
def _gated_delta_net(
    query: Value,
    key: Value | None = None,
    value: Value | None = None,
    cu_seqlens: Value | None = None,
    decay: Value | None = None,
    beta: Value | None = None,
    initial_state: Value | None = None,
    a_log: Value | None = None,
    dt_bias: Value | None = None,
    capture_count: Value | None = None,
    state_update_active: Value | None = None,
    *,
    update_rule: str = "gated_delta",
    scale: float = 0.0,
    gate_activation: str = "none",
    gate_lower_bound: float = -5.0,
    beta_activation: str = "none",
    qk_l2_norm: bool = False,
    chunk_size: int = 64,
    state_update_capacity: int = 0,
) -> tuple[Value, Value]:
    """Linear attention over [token, head, size], with its gates. States are [.., value, key]."""
    refuse(state_update_capacity=state_update_capacity or capture_count)
    require_floats(query, key, value)
    if (initial_state and initial_state.rank != 4) or beta_activation not in ("none", "sigmoid"):
        raise InvalidArgumentError("a state has 4 axes, and beta_activation is none or sigmoid")
    q, k, v = _unpacked(query, key, value, initial_state)
    leading, tokens = q.shape[:-2], prod(q.shape[:-2])
    q, k, v = (x.reshape([tokens, *x.shape[-2:]]) for x in (q, k, v))
    if qk_l2_norm:
        size, epsilon = pinned(q.shape[2]), 1e-6 if gate_activation in _BOUNDED_GATES else 1e-12
        q, k = (normalized(x, [2], "rms", epsilon / size) / sqrt(size) for x in (q, k))
    count = initial_state.shape[0] if initial_state else leading[0] if leading[1:] else 0
    sequences, offsets = Sequences(count, tokens), list[Value]()
    if cu_seqlens:
        sequences, *offsets = ragged(cu_seqlens, tokens)
    elif count == 0 or tokens % count != 0:
        raise InvalidArgumentError(
            "without cu_seqlens, initial_state must divide the tokens evenly"
        )
    if decay and gate_activation != "none":
        by_head = in_heads(
            decay.reshape([tokens, prod(decay.shape[len(leading) :])]), tokens, v.shape[1]
        )
        decay = _activated(widened(by_head), a_log, dt_bias, gate_activation, gate_lower_bound)
    beta = sigmoid(widened(beta)) if beta and beta_activation == "sigmoid" else beta
    inputs = Inputs(q, k, v, initial_state and swap_last(initial_state), decay, beta)
    y, state = scanned(inputs, sequences, offsets, update_rule, scale)
    return y.reshape([*leading, *y.shape[1:]]).astype(query.dtype), swap_last(state)


def _unpacked(
    query: Value, key: Value | None, value: Value | None, state: Value | None
) -> list[Value]:
    if key and value:
        if query.rank not in (3, 4) or any(x.shape[:-2] != query.shape[:-2] for x in (key, value)):
            raise InvalidArgumentError("query, key and value must be [token, head, size]")
        return [query, key, value]
    if key or value or not state or state.size == 0 or query.rank not in (2, 3):
        raise InvalidArgumentError("give a key and a value, or packed rows and initial_state")
    heads, value_size, key_size = pinned(state.shape[1:])
    width = (pinned(query.shape[-1]) - heads * value_size) // 2
    if width < 1 or width % key_size != 0 or 2 * width + heads * value_size != query.shape[-1]:
        raise InvalidArgumentError("the packed rows do not fit initial_state")
    parts = (
        (0, width, key_size),
        (width, width, key_size),
        (2 * width, heads * value_size, value_size),
    )
    return [
        query.narrow(query.rank - 1, start, length).reshape(
            [*query.shape[:-1], length // size, size]
        )
        for start, length, size in parts
    ]


def _activated(x: Value, a_log: Value | None, bias: Value | None, kind: str, bound: float) -> Value:
    """A projection of `[token, head, 1 or key]` as the logarithm of a decay."""
    heads = x.shape[1]
    if kind not in ("softplus", "qwen", *_BOUNDED_GATES):
        raise InvalidArgumentError("gate_activation is not one of none, softplus and sigmoid")
    if not a_log or not bias or a_log.size != heads:
        raise InvalidArgumentError("gate_activation needs dt_bias, and an a_log for each head")
    speed = apply("exp", widened(a_log).reshape([heads, 1]))
    x = x + widened(bias).reshape([heads, bias.size // heads])
    return sigmoid(speed * x) * bound if kind in _BOUNDED_GATES else -speed * softplus(x)
