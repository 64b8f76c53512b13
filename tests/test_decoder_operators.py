"""Microsoft's operators for decoders, against ONNX Runtime's CPU provider and the oracle."""

import ml_dtypes
import numpy as np
import onnx
import onnxruntime
import pytest
from against_runtime import assert_same, compare, one_node, theirs, with_open_axes
from guarded import check, random_array, run
from hypothesis import given, settings
from hypothesis import strategies as st
from onnx import numpy_helper

import onnx_wgpu as ow
from onnx_wgpu.bench import nodes
from onnx_wgpu.bench.oracle import expected
from onnx_wgpu.operators.registry import MICROSOFT, find_operator

GQA = "GroupQueryAttention"
NEAR = {"rtol": 1e-4, "atol": 2e-5}


def noise(*shape, dtype="float32", seed=0):
    return random_array(shape, dtype, seed + sum(shape))


def angles(pairs, dtype="float32", positions=400):
    turns = np.outer(np.arange(positions), 100.0 ** -(np.arange(pairs) / pairs))
    return {"cos_cache": np.cos(turns).astype(dtype), "sin_cache": np.sin(turns).astype(dtype)}


def in_order(named):
    inputs = [named.get(name) for name in find_operator(GQA, domain=MICROSOFT).inputs]
    return inputs[: max(i for i, x in enumerate(inputs) if x is not None) + 1]


def step(tokens, lengths, held, heads=(4, 2), size=16, dtype="float32", new=None):
    """Inputs by name, and attributes. What a row's past does not use is NaN."""
    batch, lengths = len(lengths), np.int32(lengths)
    starts = lengths - (np.minimum(lengths, tokens) if new is None else new)
    counts = {"query": heads[0], "key": heads[1], "value": heads[1]}
    named = {
        name: noise(batch, tokens, count * size, dtype=dtype, seed=seed)
        for seed, (name, count) in enumerate(counts.items())
    }
    for seed, name in enumerate(("past_key", "past_value") if held is not None else ()):
        named[name] = noise(batch, heads[1], held, size, dtype=dtype, seed=seed)
        for row, start in zip(named[name], starts, strict=True):
            row[:, start:] = np.nan
    named |= {
        "seqlens_k": lengths - 1,
        "total_sequence_length": np.array(max(tokens, *lengths), np.int32),
    }
    if new is not None:
        named["query_seqlens"] = np.int32(new)
    return named, {"num_heads": heads[0], "kv_num_heads": heads[1]}


def specified(outputs, named):
    """Without padding's results, and without the cache beyond each row's length."""
    y, *caches = (np.array(x) for x in outputs)
    lengths = named["seqlens_k"].reshape(-1) + 1
    for row, length in enumerate(lengths):
        y[row, named.get("query_seqlens", lengths)[row] :] = 0
        for cache in caches:
            cache[row, :, length:] = 0
    return [y, *caches]


def agree(device, named, attributes, with_runtime=True, **tolerance):
    inputs, tolerance = in_order(named), tolerance or NEAR
    # The kernel's own tests cover unrolling, which would double the time of these.
    actual, variant = run(device, GQA, inputs, attributes, outputs=3, domain=MICROSOFT, unroll=1)
    assert np.isfinite(actual[0]).all()
    wanted = [expected(GQA, inputs, attributes, outputs=3, domain=MICROSOFT)]
    wanted += [theirs(f"{MICROSOFT}.{GQA}", inputs, attributes, 3)] if with_runtime else []
    for outputs in wanted:
        assert_same(specified(actual, named), specified(outputs, named), **tolerance)
    return variant


STEPS = {
    "first prompt": (37, [37], None),
    "padded prompts": (37, [37, 5, 20], 0),
    "padded prompts in a buffer": (37, [37, 1], 150),
    "token": (1, [91], 90),
    "tokens in a buffer": (1, [91, 3, 130], 150),
    "later prompt": (70, [145], 75),
}
FEATURES = {
    "plain": {},
    "window": {"local_window_size": 9},
    "softcap": {"softcap": 1.5, "scale": 0.4},
    "smooth": {"smooth_softmax": 1},
    "both ways": {"causal": 0},
}


@pytest.mark.parametrize("size", [16, 128])
@pytest.mark.parametrize("feature", FEATURES)
@pytest.mark.parametrize("kind", STEPS)
def test_attention_steps(device, kind, feature, size):
    named, attributes = step(*STEPS[kind], size=size)
    agree(device, named, attributes | FEATURES[feature])


@pytest.mark.parametrize("size", [32, 80])
@pytest.mark.parametrize("kind", STEPS)
def test_packed_and_rotated_with_a_bias_and_sinks(device, kind, size):
    named, attributes = step(*STEPS[kind], size=size)
    named["query"] = np.concatenate([named.pop(name) for name in ("query", "key", "value")], -1)
    bias = noise(1, 4, named["query"].shape[1], named["total_sequence_length"])
    named |= {**angles(size // 2), "attention_bias": bias, "head_sink": noise(4) + 2}
    agree(device, named, attributes | {"do_rotary": 1, "softcap": 3.0})


@pytest.mark.parametrize("interleaved", [0, 1])
@pytest.mark.parametrize("kind", ["padded prompts", "tokens in a buffer", "later prompt"])
def test_part_of_a_head_turns_by_given_positions(device, kind, interleaved):
    named, attributes = step(*STEPS[kind], size=32)
    positions = np.random.default_rng(0).integers(0, 300, named["query"].shape[:2])
    named |= {**angles(8), "position_ids": positions}
    agree(device, named, attributes | {"do_rotary": 1, "rotary_interleaved": interleaved})


@pytest.mark.parametrize("size", [264, 512, 520])
@pytest.mark.parametrize("kind", ["padded prompts in a buffer", "tokens in a buffer"])
def test_wide_heads(device, baseline_device, kind, size):
    named, attributes = step(*STEPS[kind], size=size)
    attributes |= {"local_window_size": 9, "softcap": 1.5, "smooth_softmax": 1}
    for each in (device, baseline_device):
        assert ("attention" in agree(each, named, attributes)) == (size <= 512)


@pytest.mark.parametrize(
    "kind", ["padded prompts in a buffer", "tokens in a buffer", "later prompt"]
)
def test_a_layer_borrows_the_present_of_another(device, kind):
    named, attributes = step(*STEPS[kind])
    named, attributes = named | angles(8), attributes | {"do_rotary": 1, "local_window_size": 30}
    y, *presents = expected(GQA, in_order(named), attributes, outputs=3, domain=MICROSOFT)
    named |= dict(zip(("past_key", "past_value"), presents, strict=True))
    named |= {name: named[name][:, :0] for name in ("key", "value")}
    assert "put" not in agree(device, named, attributes, with_runtime=kind == "later prompt")
    (borrowed,) = expected(GQA, in_order(named), attributes, domain=MICROSOFT)
    np.testing.assert_array_equal(borrowed, y)


@pytest.mark.parametrize("capacity", [6, 10])
def test_a_cache_of_one_window_slides_as_onnx_runtimes(device, capacity):
    ours = others = [np.full((1, 2, capacity, 16), np.nan, np.float32)] * 2
    length = 0
    for tokens in (4, 1, 1, 1, 13, 1, 1, 3, 1):
        length += tokens
        named, attributes = step(tokens, [length], None)
        attributes |= {"sliding_window_cache": 1, "local_window_size": 6, "do_rotary": 1}
        mine, its = (
            in_order(named | angles(8) | {"past_key": k, "past_value": v})
            for k, v in (ours, others)
        )
        (y, *ours), _ = run(device, GQA, mine, attributes, outputs=3, domain=MICROSOFT, unroll=1)
        assert_same(
            [y, *ours], expected(GQA, mine, attributes, outputs=3, domain=MICROSOFT), **NEAR
        )
        wanted, *others = theirs(f"{MICROSOFT}.{GQA}", its, attributes, 3)
        held = np.count_nonzero(ours[0][0, 0, :, 0])
        assert min(length, 6) <= held <= capacity
        assert_same([y, ours[0][:, :, :held]], [wanted, others[0][:, :, :held]], **NEAR)


def test_values_of_another_size_than_the_keys(device):
    named, attributes = step(*STEPS["tokens in a buffer"])
    (whole,) = expected(GQA, in_order(named), attributes, domain=MICROSOFT)

    def halved(x):
        return x.reshape(*x.shape[:-1], -1, 16)[..., :8].reshape(*x.shape[:-1], -1)

    named |= {name: halved(named[name]) for name in ("value", "past_value")}
    actual, _ = run(device, GQA, in_order(named), attributes, domain=MICROSOFT)
    assert_same(actual, [halved(whole)], **NEAR)


def test_padded_pieces_of_prompts(device):
    named, attributes = step(8, [30, 3, 17], 40, new=[8, 3, 0])
    agree(device, named | angles(8), attributes | {"do_rotary": 1, "local_window_size": 12})


def test_normalized_heads_equal_the_spelled_out_graph(device):
    named, attributes = step(*STEPS["later prompt"])
    named, attributes = named | angles(8), attributes | {"do_rotary": 1}
    weights = {"q_norm_weight": noise(16), "k_norm_weight": noise(16, seed=1)}
    epsilons = {"qk_norm_epsilon": 0.5, "k_norm_epsilon": 0.25}
    inputs = in_order(named | weights)
    actual, _ = run(device, GQA, inputs, attributes | epsilons, outputs=3, domain=MICROSOFT)
    agree(device, named | weights, attributes | epsilons, with_runtime=False)
    for name, weight, epsilon in zip(("query", "key"), weights.values(), (0.5, 0.25), strict=True):
        heads = named[name].reshape(1, 70, -1, 16)
        (x,) = theirs("RMSNormalization", [heads, weight], {"epsilon": epsilon}, opset=23)
        named[name] = x.reshape(1, 70, -1)
    assert_same(actual, theirs(f"{MICROSOFT}.{GQA}", in_order(named), attributes, 3), **NEAR)


@settings(max_examples=12)
@given(
    st.sampled_from([4, 6, 24, 64, 256]),
    st.sampled_from([1, 2, 33, 131]),
    st.lists(st.integers(1, 260), min_size=1, max_size=3),
    st.sampled_from([(1, 1), (3, 1), (4, 2)]),
    st.sampled_from([-1, 1, 5, 70]),
    st.sampled_from(["float32", "float16"]),
)
def test_any_sizes(any_device, size, tokens, lengths, heads, window, dtype):
    size = min(size, 24) if any_device.executor.capabilities.binding_bytes < 1 << 20 else size
    named, attributes = step(tokens, lengths, 263, heads, size, dtype)
    attributes |= {"local_window_size": window}
    agree(
        any_device,
        named,
        attributes,
        with_runtime=False,
        atol=2e-5,
        rtol=2e-3 * (dtype == "float16") or 1e-4,
    )


@pytest.mark.parametrize("held", [None, 64])
def test_decoding_takes_few_traces(held):
    def inputs(length):
        named, attributes = step(1, [length], held or length - 1)
        return in_order(named | angles(8)), attributes | {"do_rotary": 1}

    model = with_open_axes(one_node(f"{MICROSOFT}.{GQA}", *inputs(3)))
    session = ow.InferenceSession(model)
    for length in range(3, 40):
        arrays, attributes = inputs(length)
        wanted = theirs(f"{MICROSOFT}.{GQA}", arrays, attributes, 3)[:1]
        assert_same(session.run(None, nodes.feeds(arrays)), wanted, **NEAR)
    assert session.stats()["traces"] == 1


@pytest.mark.parametrize(
    ("inputs", "attributes", "error", "message"),
    [
        ({"seqlens_k": np.int32([20])}, {}, ow.InvalidArgumentError, "does not fit a past of 9"),
        ({"seqlens_k": np.int32([-1])}, {}, ow.InvalidArgumentError, "does not fit"),
        ({"seqlens_k": np.int32([1, 2])}, {}, ow.InvalidArgumentError, "for each row"),
        ({"query_seqlens": np.int32([2])}, {}, ow.InvalidArgumentError, "does not fit"),
        ({"total_sequence_length": np.int32(0)}, {}, ow.InvalidArgumentError, "at least"),
        ({"value": None}, {}, ow.InvalidArgumentError, "or neither"),
        ({"past_value": None}, {}, ow.InvalidArgumentError, "in pairs"),
        ({"past_key": noise(1, 1, 9, 16)}, {}, ow.InvalidArgumentError, "the past must be"),
        (angles(8, positions=9), {"do_rotary": 1}, ow.InvalidArgumentError, "outside the 9"),
        ({}, {"do_rotary": 1}, ow.InvalidArgumentError, "cos_cache"),
        ({}, {"kv_num_heads": 3}, ow.InvalidArgumentError, "heads"),
        ({}, {"sliding_window_cache": 1}, ow.InvalidArgumentError, "needs a window"),
        ({"key": noise(1, 0, 32), "value": noise(1, 0, 32)}, {}, ow.InvalidArgumentError, "all 10"),
        ({}, {"k_quant_type": "PER_TENSOR"}, ow.UnsupportedError, "quantized cache"),
    ],
)
def test_refusals_name_their_cause(device, inputs, attributes, error, message):
    named, own = step(1, [10], 9)
    with pytest.raises(error, match=message):
        run(device, GQA, in_order(named | inputs), own | attributes, domain=MICROSOFT)


@pytest.mark.parametrize(
    ("shape", "attributes"),
    [
        ((2, 33, 96), {"mrope_section": [4, 6, 6], "scale": 1.5, "num_heads": 3}),
        ((2, 3, 33, 32), {"mrope_section": [16, 0, 0], "interleaved": 1}),
        (
            (2, 33, 192),
            {
                "mrope_section": [9, 4, 3],
                "mrope_layout": 1,
                "num_heads": 3,
                "rotary_embedding_dim": 32,
            },
        ),
    ],
)
def test_each_pair_takes_one_of_three_positions(device, shape, attributes):
    positions = np.random.default_rng(0).integers(0, 400, (3, 2, 33))
    inputs = [noise(*shape), positions, *angles(16).values()]
    compare(device, f"{MICROSOFT}.MRotaryEmbedding", inputs, attributes)
    check(device, "MRotaryEmbedding", inputs, attributes, domain=MICROSOFT)


@pytest.mark.parametrize("positions", [np.int64([5]), np.arange(66).reshape(2, 33)[:, ::-1].copy()])
@pytest.mark.parametrize(
    ("shape", "pairs", "attributes"),
    [
        ((2, 33, 192), 32, {}),
        ((2, 3, 33, 64), 32, {"interleaved": 1, "scale": 2.0}),
        ((2, 33, 192), 8, {"num_heads": 3, "rotary_embedding_dim": 16}),
    ],
)
def test_rotary_embedding(device, positions, shape, pairs, attributes):
    inputs = [noise(*shape), positions, *angles(pairs).values()]
    compare(device, f"{MICROSOFT}.RotaryEmbedding", inputs, attributes)
    check(device, "RotaryEmbedding", inputs, attributes, domain=MICROSOFT)


@pytest.mark.parametrize("position", [-1, 398])
def test_a_position_without_angles_is_an_error(device, position):
    inputs = [noise(1, 3, 16), np.int64([position]), *angles(8).values()]
    with pytest.raises(ow.InvalidArgumentError, match="outside the 400"):
        run(device, "RotaryEmbedding", inputs, domain=MICROSOFT)


@pytest.mark.parametrize("has_bias", [False, True])
def test_skip_simplified_layer_normalization(device, has_bias):
    op = "SkipSimplifiedLayerNormalization"
    inputs = [noise(2, 33, 576), noise(2, 33, 576, seed=1), noise(576), noise(576, seed=1)]
    inputs = inputs[: 3 + has_bias]
    compare(device, f"{MICROSOFT}.{op}", inputs, {"epsilon": 0.1}, 4)
    check(device, op, [x.astype(np.float16) for x in inputs], outputs=4, domain=MICROSOFT)


@pytest.mark.parametrize("axis", [-1, 1])
def test_simplified_layer_normalization(axis):
    model = onnx.parser.parse_model(f"""
        <ir_version: 8, opset_import: ["" : 14]>
        g (float[2,33,576] x, float[{"33," * (axis == 1)}576] w) => (float[2,?,?] y, float[2,?,?] r)
        {{ y, r = SimplifiedLayerNormalization <axis={axis}, epsilon=0.1> (x, w) }}""")
    feeds = {"x": noise(2, 33, 576), "w": noise(*(2, 33, 576)[axis:])}
    wanted = onnxruntime.InferenceSession(model.SerializeToString()).run(None, feeds)
    assert_same(ow.InferenceSession(model).run(None, feeds), wanted)


def table_model(inputs, attributes):
    """All but the indices are weights, which is how ONNX Runtime takes 4-bit tensors."""
    model = one_node(f"{MICROSOFT}.GatherBlockQuantized", inputs, attributes)
    weights = {name: x for name, x in nodes.feeds(inputs).items() if name != "in1"}
    model.graph.initializer.extend(numpy_helper.from_array(x, n) for n, x in weights.items())
    for info in [info for info in model.graph.input if info.name in weights]:
        model.graph.input.remove(info)
    return model


def codes(shape, dtype):
    return random_array(shape, dtype, sum(shape), spread=255)


@pytest.mark.parametrize("has_zero_points", [False, True])
@pytest.mark.parametrize(
    ("dtype", "shape", "counts", "zeros", "attributes"),
    [
        ("uint8", (50, 48), (50, 3), (50, 2), {"block_size": 32}),
        ("uint8", (50, 20), (50, 5), (50, 2), {"block_size": 16, "bits": 2}),
        ("uint8", (50, 2, 40), (50, 2, 3), (50, 2, 3), {"bits": 8, "quantize_axis": 2}),
        ("int4", (50, 41), (50, 3), (50, 3), {}),
        ("uint4", (50, 41), (4, 41), (4, 41), {"quantize_axis": 0}),
        ("int4", (3, 50, 33), (3, 50, 3), (3, 50, 3), {"gather_axis": 1, "quantize_axis": -1}),
    ],
)
def test_gather_block_quantized(device, dtype, shape, counts, zeros, attributes, has_zero_points):
    indices, attributes = np.int64([[49, 0, -3], [17, 17, -50]]), {"block_size": 16, **attributes}
    inputs = [codes(shape, dtype), indices, noise(*counts), codes(zeros, dtype)]
    inputs = inputs[: 3 + has_zero_points]
    check(device, "GatherBlockQuantized", inputs, attributes, domain=MICROSOFT)
    model, feeds = table_model(inputs, attributes), {"in1": indices}
    wanted = onnxruntime.InferenceSession(model.SerializeToString()).run(None, feeds)
    assert_same(ow.InferenceSession(model).run(None, feeds), wanted)


def test_a_table_of_floats_with_one_scale(device):
    table, indices = noise(9, 40).astype(ml_dtypes.float8_e4m3fn), np.int32([8, 9, -10, 2])
    inputs = [table, indices, np.float16([[0.5]])]
    (y,), _ = run(device, "GatherBlockQuantized", inputs, {"block_size": 0}, domain=MICROSOFT)
    wanted = np.zeros((4, 40), np.float16)  # An index out of range gives zeros.
    wanted[[0, 3]] = table[[8, 2]].astype(np.float16) / 2
    np.testing.assert_array_equal(y, wanted, strict=True)
