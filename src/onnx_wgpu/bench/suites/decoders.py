"""The pattern suite's cases for the operators of language models: a token, and a prompt."""

from collections.abc import Iterator

from onnx_wgpu.bench.suites.writing import Entry, Json, Shape, entry, label, listed, normal, tensor
from onnx_wgpu.core.shapes import ceil_div


def entries() -> Iterator[Entry]:
    for tokens in (1, 509):
        rows = 1, tokens, 2048
        x = normal(rows, 1, 1)
        yield grouped_attention(32, 8, 64, tokens, 1021)
        inputs = {"input": x, "skip": normal(rows, 2, 1), "gamma": normal(rows[2:], 3, 1)}
        yield _entry("SkipSimplifiedLayerNormalization", rows, inputs)
        angles = {"cos_cache": tensor([1024, 32]), "sin_cache": tensor([1024, 32], seed=2)}
        yield _entry("RotaryEmbedding", rows, {"input": x, "position_ids": listed([7]), **angles})
        inputs = {"data": tensor([8192, 1024], "uint8", min=0, max=256)}
        inputs["indices"] = tensor(rows[:2], "int64", min=0, max=8192)
        inputs["scales"] = normal([8192, 64], 2, 0.1)
        yield _entry("GatherBlockQuantized", rows, inputs, block_size=32)
    for tokens in (1, 509):
        yield grouped_attention(32, 8, 128, tokens, 3583)
    yield quantized_product(1, 4096, 4096)
    yield quantized_product(1, 14336, 4096, dtype="float16", has_zeros=True)
    yield quantized_product(3, 2048, 8191, bits=8)
    yield quantized_product(4, 4096, 14336, dtype="float16")
    yield quantized_product(8, 4096, 14336, dtype="float16")
    yield quantized_product(8, 14336, 4096, dtype="float16")
    yield quantized_product(32, 4096, 14336, dtype="float16")
    yield quantized_product(127, 1024, 3071)
    for tokens in (1, 509):
        yield mixture(tokens, 32, 4, 1024, 512)
        yield linear_attention(tokens, 16, 32, 128)
        yield causal_conv(tokens, 8192)
    yield grouped_attention(6, 2, 512, 1, 1021)


def mixture(tokens: int, experts: int, k: int, width: int, inner: int, bits: int = 4) -> Entry:
    """Without `bits`, the weights are floats."""
    x = normal([tokens, width], 1, 1, "float16")
    inputs = {"input": x, "router_probs": normal([tokens, experts], 2, 1, "float16")}
    for name, rows, depth in (("fc1", 2 * inner, width), ("fc2", width, inner)):
        inputs[f"{name}_experts_weights"] = normal(
            [experts, rows, depth], 3, depth**-0.5, "float16"
        )
        if bits:
            packed, blocks = ([experts, rows, n] for n in (depth * bits // 8, depth // 32))
            inputs[f"{name}_experts_weights"] = tensor(packed, "uint8", dist="uniformBits")
            inputs[f"{name}_scales"] = normal(blocks, 4, depth**-0.5 / 2 ** (bits - 2), "float16")
    attrs = {
        "k": k,
        "activation_type": "swiglu",
        "swiglu_fusion": 1,
        "normalize_routing_weights": 1,
    }
    return entry(
        f"com.microsoft.{'QMoE' if bits else 'MoE'}",
        f"{label([tokens, width, inner])}-{k}-of-{experts}",
        inputs,
        {"y": tensor([tokens, width], "float16")},
        attrs | ({"expert_weight_bits": bits, "block_size": 32} if bits else {}),
        operations=6 * tokens * k * width * inner,
    )


def linear_attention(tokens: int, key_heads: int, heads: int, size: int) -> Entry:
    keys, values, gates = ([1, tokens, n] for n in (key_heads * size, heads * size, heads))
    state = [1, heads, size, size]
    inputs = {"query": normal(keys, 1, 1), "key": normal(keys, 2, size**-0.5)}
    inputs |= {"value": normal(values, 3, 1), "past_state": normal(state, 4, 0.1)}
    inputs["decay"] = tensor(gates, dist="uniform", scale=0.05, offset=-0.1)
    inputs["beta"] = tensor(gates, dist="uniform", scale=0.25, offset=0.5)
    outputs = {"output": tensor(values), "present_state": tensor(state)}
    attrs = {"q_num_heads": key_heads, "kv_num_heads": heads}
    return entry("com.microsoft.LinearAttention", label(values), inputs, outputs, attrs)


def causal_conv(tokens: int, channels: int) -> Entry:
    x, state = [1, tokens, channels], [1, 3, channels]
    inputs = {"input": normal(x, 1, 1), "weight": normal([channels, 1, 4], 2, 0.5)}
    inputs["past_state"] = normal(state, 3, 1)
    outputs = {"output": tensor(x), "present_state": tensor(state)}
    attrs = {"activation": "silu", "channels_last": 1}
    return entry("com.microsoft.CausalConvWithState", label(x), inputs, outputs, attrs)


def quantized_product(
    m: int,
    k: int,
    n: int,
    bits: int = 4,
    dtype: str = "float32",
    *,
    has_zeros: bool = False,
    level: int = 0,
) -> Entry:
    inputs = {
        "a": tensor([m, k], dtype),
        "b": tensor([n, k // 32, 4 * bits], "uint8", dist="uniformBits"),
        "scales": tensor([n, k // 32], dtype, dist="uniform", scale=0.02, offset=0.01),
    }
    if has_zeros:
        inputs["zero_points"] = tensor([n, ceil_div(k // 32 * bits, 8)], "uint8", min=0, max=256)
    traits = [f"{bits}-bit"] * (bits != 4) + [dtype] * (dtype != "float32") + ["zeros"] * has_zeros
    traits += [f"level{level}"] * (level != 0)
    return entry(
        "com.microsoft.MatMulNBits",
        "-".join([label([m, k, n]), *traits]),
        inputs,
        {"y": tensor([m, n], dtype)},
        {"K": k, "N": n, "bits": bits, "block_size": 32}
        | ({"accuracy_level": level} if level else {}),
        operations=2 * m * k * n if m > 1 else None,
    )


def _entry(op: str, shape: Shape, inputs: dict[str, Json], **attrs: float) -> Entry:
    return entry(f"com.microsoft.{op}", label(shape), inputs, {"y": tensor(shape)}, attrs)


def grouped_attention(
    heads: int, shared: int, size: int, tokens: int, past: int, **attrs: float
) -> Entry:
    cache, total = [1, shared, past, size], past + tokens
    inputs = {
        "query": normal([1, tokens, (heads + 2 * shared) * size], 1, 1),
        "past_key": normal(cache, 2, 1),
        "past_value": normal(cache, 3, 1),
        "seqlens_k": listed([total - 1], "int32"),
        "total_sequence_length": listed([total], "int32"),
        "cos_cache": normal([total, size // 2], 4, 0.7),
        "sin_cache": normal([total, size // 2], 5, 0.7),
    }
    attrs |= {"num_heads": heads, "kv_num_heads": shared, "do_rotary": 1}
    return _entry("GroupQueryAttention", [1, tokens, heads * size], inputs, **attrs)
