"""Linear attention, causal convolution and their gates, in float64 and one token at a time."""

from itertools import pairwise

import numpy as np

from onnx_wgpu.bench.oracle.call import Call, rule, wide
from onnx_wgpu.core.dtypes import Array


def sigmoid(x: Array) -> Array:
    return np.asarray(np.exp(-np.logaddexp(0, -x)))


def _given(call: Call, position: int, default: Array | float) -> Array:
    x = call.optional(position)
    return wide(np.asarray(default) if x is None else x)


def _windowed(states: Array, window: int) -> Array:
    """From `[batch, 1 + token, ...]`, which begins with the past, to what an operator gives."""
    if not window:
        return states[:, -1]
    padding = np.zeros_like(states[:, [0] * window])
    return np.concatenate([padding, states[:, 1:]], 1)[:, -window:].swapaxes(0, 1)


def _convolved(call: Call, x: Array, bias: Array, past: Array) -> tuple[Array, Array]:
    """The result for `[channel, token]`, and the state before and after each token."""
    samples, length, history = np.concatenate([past, x], 1), x.shape[1], past.shape[1]
    taps = enumerate(range(0, history + 1, call.attr("dilation", 1)))
    y = bias.reshape(-1, 1) + sum(
        wide(call[1][:, :, i]) * samples[:, at : at + length] for i, at in taps
    )
    y = y if call.attr("activation", "none") == "none" else y * sigmoid(y)
    return y, np.stack([samples[:, t : t + history] for t in range(length + 1)])


@rule("CausalConvWithState")
def _causal_conv(call: Call) -> list[Array]:
    x, window, is_last = call[0], call.attr("state_window", 0), call.attr("channels_last")
    channels, history = len(call[1]), (call[1].shape[2] - 1) * call.attr("dilation", 1)
    shape = (len(x), history, *x.shape[2:]) if is_last else (len(x), channels, history)
    past = _given(call, 3, np.zeros((1, *shape) if window else shape))
    rows = [wide(x), past[-1] if window else past]
    if is_last:
        rows = [each.reshape(*each.shape[:2], channels).swapaxes(1, 2) for each in rows]
    pairs = (_convolved(call, own, _given(call, 2, 0), old) for own, old in zip(*rows, strict=True))
    y, states = map(np.stack, zip(*pairs, strict=True))
    if is_last:
        y, states = (
            y.swapaxes(1, 2),
            states.swapaxes(2, 3).reshape(len(x), states.shape[1], *shape[1:]),
        )
    results = y.reshape(x.shape), _windowed(states, window)
    return [each.astype(x.dtype) for each in results][: call.outputs]


@rule("com.microsoft.VarlenCausalConvWithState")
def _varlen_causal_conv(call: Call) -> list[Array]:
    pairs = [
        _convolved(call, wide(call[0][start:end].T), _given(call, 3, 0), wide(past))
        for (start, end), past in zip(pairwise(call[2]), call[4], strict=True)
    ]
    results = np.concatenate([y.T for y, _ in pairs]), np.stack([states[-1] for _, states in pairs])
    return [each.astype(call[0].dtype) for each in results][: call.outputs]


def _scanned(call: Call, tokens: list[Array], state: Array, kept: int) -> tuple[Array, Array]:
    """`tokens` are q, k, v, the decay and beta as `[token, head, size]`. Gives y, and the states
    after the `kept` last tokens, with the one before them."""
    kind, heads, states = call.attr("update_rule", "gated_delta"), len(state), [state]
    outputs = max(heads, tokens[0].shape[1])
    y = np.zeros((len(tokens[0]), outputs, state.shape[2]))
    for t, (q, k, v, decay, beta) in enumerate(zip(*tokens, strict=True)):
        k = k.repeat(heads // len(k), 0)
        state = state * np.exp(decay)[:, :, None] if "gated" in kind else state
        update = beta * (v - np.einsum("hk,hkv->hv", k, state)) if "delta" in kind else v
        state = state + k[:, :, None] * update[:, None]
        states = [*states, state][-kept - 1 :]
        q, read = (x.repeat(outputs // len(x), 0) for x in (q, state))
        y[t] = np.einsum("hk,hkv->hv", q, read)
    return y * (call.attr("scale") or state.shape[1] ** -0.5), np.stack(states)


@rule("LinearAttention")
def _linear_attention(call: Call) -> list[Array]:
    (batch, length, width), window = call[0].shape, call.attr("state_window", 0)
    heads, size = (
        call.attr("v_num_heads") or call.attr("kv_num_heads"),
        width // call.attr("q_num_heads"),
    )
    value_size, ones = call[2].shape[2] // heads, np.ones((batch, length, heads))
    tokens = [
        wide(call[0]),
        wide(call[1]),
        wide(call[2]),
        _given(call, 4, ones),
        _given(call, 5, 1) * ones,
    ]
    sizes = size, size, value_size, tokens[3].shape[2] // heads, 1
    tokens = [
        x.reshape(batch, length, x.shape[2] // n, n) for x, n in zip(tokens, sizes, strict=True)
    ]
    past = _given(call, 3, np.zeros((batch, heads, size, value_size)))
    kept = length if call.outputs > 2 else window
    pairs = (
        _scanned(call, own, state, kept)
        for state, *own in zip(past[-1] if past.ndim == 5 else past, *tokens, strict=True)
    )
    y, states = map(np.stack, zip(*pairs, strict=True))
    states = states.astype(call[0 if call.optional(3) is None else 3].dtype)
    y = y.reshape(batch, length, y.shape[2] * value_size).astype(call[0].dtype)
    return [y, _windowed(states, window), states[:, 1:]][: call.outputs]


@rule("com.microsoft.GatedDeltaNet")
def _gated_delta_net(call: Call) -> list[Array]:
    if call.optional(1) is None:
        leading, (heads, value_size, size) = call[0].shape[:-1], call[6].shape[1:]
        width = (call[0].shape[-1] - heads * value_size) // 2
        parts = np.split(wide(call[0]), [width, 2 * width], -1)
    else:
        leading, (heads, value_size), size = (
            call[0].shape[:-2],
            call[2].shape[-2:],
            call[0].shape[-1],
        )
        parts = [wide(call[i]) for i in range(3)]
    count = int(np.prod(leading))
    q, k, v = (
        x.reshape(count, -1, n) for x, n in zip(parts, (size, size, value_size), strict=True)
    )
    kind = call.attr("gate_activation", "none")
    if call.attr("qk_l2_norm"):
        epsilon = 1e-6 if kind in ("sigmoid", "kda") else 1e-12
        q, k = (x / np.sqrt(np.square(x).sum(-1, keepdims=True) + epsilon) for x in (q, k))
    decay, beta = (
        _given(call, i, np.ones((count, heads))).reshape(count, heads, -1) for i in (4, 5)
    )
    if kind != "none":
        speed, decay = np.exp(wide(call[7]))[:, None], decay + wide(call[8]).reshape(heads, -1)
        bounded = call.attr("gate_lower_bound", -5.0) * sigmoid(speed * decay)
        decay = bounded if kind in ("sigmoid", "kda") else -speed * np.logaddexp(0, decay)
    beta = sigmoid(beta) if call.attr("beta_activation") == "sigmoid" else beta
    offsets = call.optional(3)
    if offsets is None:
        sequences = leading[0] if call.optional(6) is None else len(call[6])
        offsets = np.arange(sequences + 1) * (count // sequences)
    past = _given(call, 6, np.zeros((len(offsets) - 1, heads, value_size, size))).swapaxes(2, 3)
    pairs = [
        _scanned(call, [x[start:end] for x in (q, k, v, decay, beta)], state, 0)
        for (start, end), state in zip(pairwise(offsets), past, strict=True)
    ]
    y = np.concatenate([y for y, _ in pairs]).reshape(*leading, heads, value_size)
    last = np.stack([states[-1] for _, states in pairs]).swapaxes(2, 3)
    return [y.astype(call[0].dtype), last.astype(np.float32)][: call.outputs]


@rule("com.microsoft.LinearAttentionGate")
def _linear_attention_gate(call: Call) -> list[Array]:
    results = wide(call[2]) * np.logaddexp(0, wide(call[0]) + call[1]), sigmoid(_given(call, 3, 0))
    return [x.astype(call[0].dtype) for x in results][: call.outputs]


@rule("com.microsoft.GatedRMSNorm")
def _gated_rms_norm(call: Call) -> Array:
    x, gate = (wide(call[i]).reshape(-1, call[1].size) for i in (0, 2))
    y = x / np.sqrt(np.square(x).mean(-1, keepdims=True) + call.attr("epsilon", 1e-5))
    y *= wide(call[1]) * sigmoid(gate) * (1 if call.attr("activation") == "sigmoid" else gate)
    return np.asarray(y.reshape(call[0].shape).astype(call[0].dtype))


@rule("com.microsoft.GatedAdd")
def _gated_add(call: Call) -> Array:
    def rounded(x: Array) -> Array:
        return wide(x.astype(call[0].dtype))

    gate = wide(call[2])
    if call.optional(3) is not None:
        gate = rounded(sigmoid(rounded(gate @ wide(call[3]))))
    return np.asarray((wide(call[0]) + rounded(wide(call[1]) * gate)).astype(call[0].dtype))
