"""MoE and QMoE, in float64 and one expert at a time."""

import numpy as np

from onnx_wgpu.bench.oracle.call import Call, rule, wide
from onnx_wgpu.bench.oracle.states import sigmoid
from onnx_wgpu.core.dtypes import Array

#: For fc1, fc2 and fc3, the positions of the weights and of the bias.
_LAYERS = {"MoE": ((2, 3), (4, 5), (6, 7)), "QMoE": ((2, 4), (5, 7), (8, 10))}
_FIRST_ZERO_POINTS, _ROUTER_WEIGHTS = 11, 14


def _weights(call: Call, layer: int, expert: int) -> Array:
    position = _LAYERS[call.op][layer][0]
    if call.op == "MoE":
        return wide(call[position][expert])
    bits = call.attr(f"fc{layer + 1}_expert_weight_bits", call.attr("expert_weight_bits", 4))

    def unpacked(x: Array) -> Array:
        fields = [x >> shift & (1 << bits) - 1 for shift in range(0, 8, bits)]
        return wide(np.stack(fields, -1).reshape(*x.shape[:-1], -1))

    codes = unpacked(call[position][expert])
    scales = wide(call[position + 1][expert]).reshape(len(codes), -1, 1)
    zeros = np.full(scales.shape, 1 << bits - 1)
    if (given := call.optional(_FIRST_ZERO_POINTS + layer)) is not None:
        count = len(codes) if given.ndim == 2 else scales.shape[1]
        zeros = unpacked(given[expert])[..., :count].reshape(scales.shape)
    return np.asarray((codes.reshape(*scales.shape[:2], -1) - zeros) * scales).reshape(codes.shape)


def _gelu(x: Array) -> Array:
    return np.asarray(x * (1 + np.tanh((2 / np.pi) ** 0.5 * (x + 0.044715 * x**3))) / 2)


def _activated(call: Call, x: Array, linear: Array | None) -> Array:
    kind = call.attr("activation_type", "relu")
    if kind not in ("swiglu", "geglu"):
        positive = np.maximum(x, 0)
        plain = {"relu": positive, "relu2": positive**2, "gelu": _gelu(x), "silu": x * sigmoid(x)}
        return np.asarray((plain | {"identity": x})[kind] * (1 if linear is None else linear))
    if linear is None:
        x, linear = (
            np.split(x, 2, 1) if call.attr("swiglu_fusion") == 2 else (x[:, ::2], x[:, 1::2])
        )
    if kind == "geglu":
        return np.asarray(_gelu(x) * linear)
    limit, is_after = call.attr("swiglu_limit", np.inf), call.attr("swiglu_limit_after_activation")
    x = x if is_after else np.minimum(x, limit)
    gate = np.minimum(
        x * sigmoid(call.attr("activation_alpha", 1.0) * x), limit if is_after else np.inf
    )
    return np.asarray(gate * (np.clip(linear, -limit, limit) + call.attr("activation_beta", 0.0)))


def mixed(call: Call) -> tuple[Array, Array]:
    """The result, and the sum of the absolute terms of its last product."""
    x, logits = wide(call[0]).reshape(-1, call[0].shape[-1]), wide(call[1])
    chosen = np.argsort(-logits, 1, kind="stable")[:, : call.attr("k", 1)]
    odds = np.exp(logits - logits.max(1, keepdims=True))
    odds /= odds.sum(1, keepdims=True)
    given = call.optional(_ROUTER_WEIGHTS)
    shares = np.take_along_axis(odds if given is None else wide(given), chosen, 1)
    shares /= shares.sum(1, keepdims=True) if call.attr("normalize_routing_weights") else 1

    def product(layer: int, expert: int, rows: Array) -> Array:
        bias = call.optional(_LAYERS[call.op][layer][1])
        y = rows @ _weights(call, layer, expert).T
        return y if bias is None else y + wide(bias[expert])

    y, terms = np.zeros_like(x), np.zeros_like(x)
    for expert in np.unique(chosen):
        tokens, slots = np.nonzero(chosen == expert)
        has_third = call.optional(_LAYERS[call.op][2][0]) is not None
        linear = product(2, expert, x[tokens]) if has_third else None
        hidden = _activated(call, product(0, expert, x[tokens]), linear)
        share = shares[tokens, slots, None]
        y[tokens] += share * product(1, expert, hidden)
        terms[tokens] += np.abs(share * hidden) @ np.abs(_weights(call, 1, expert)).T
    return y.reshape(call[0].shape), terms.reshape(call[0].shape)


@rule("com.microsoft.MoE", "com.microsoft.QMoE")
def _mixture(call: Call) -> Array:
    return mixed(call)[0].astype(call[0].dtype)
