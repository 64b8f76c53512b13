"""MoE and QMoE, with a token at a time and with tokens grouped by expert."""

import numpy as np
import pytest
from against_runtime import assert_same, one_node, theirs, with_open_axes
from guarded import random_array, run

import onnx_wgpu as ow
from onnx_wgpu.bench import nodes
from onnx_wgpu.bench.oracle import expected, magnitude
from onnx_wgpu.operators.registry import MICROSOFT

SWIGLU = {"activation_type": "swiglu", "swiglu_fusion": 1, "k": 2, "normalize_routing_weights": 1}
GPT_OSS = SWIGLU | {"activation_alpha": 1.702, "activation_beta": 1.0, "swiglu_limit": 1.5}
#: With five experts, the last count that is not grouped, and counts that fill several tiles.
TOKENS = {1: "matvec-experts", 10: "matvec-experts", 11: "group", 200: "group"}


def mixture(tokens, attributes, dtype="float32", width=64, inner=96, experts=5, **more):
    """The operator and its inputs. `more` may have zeros, third and biases."""
    bits, random = attributes.get("expert_weight_bits"), np.random.default_rng(tokens)
    is_fused = "glu" in attributes.get("activation_type", "") and not more.get("third")
    shapes = [
        (inner * (1 + is_fused), width),
        (width, inner),
        *[(inner, width)] * more.get("third", 0),
    ]
    inputs = [random_array((1, tokens, width), dtype), random_array((tokens, experts), dtype, 1)]
    zeros = []
    for seed, (rows, depth) in enumerate(shapes):
        bias = random_array((experts, rows), dtype, seed) if more.get("biases", True) else None
        if not bits:
            weights = random.normal(0, depth**-0.5, (experts, rows, depth))
            inputs += [weights.astype(inputs[0].dtype), bias]
            continue
        block = attributes.get("block_size")
        blocks = (experts, rows, depth // block) if block else (experts, rows)
        scales = random.uniform(1, 3, blocks) / depth**0.5 / 2**bits
        codes = random.integers(0, 256, (experts, rows, depth * bits // 8), np.uint8)
        inputs += [codes, scales.astype(inputs[0].dtype), bias]
        zeros.append(random.integers(0, 256, (*blocks[:-1], -(-blocks[-1] * bits // 8)), np.uint8))
    if more.get("zeros"):
        inputs += [None] * (11 - len(inputs)) + zeros
    return "QMoE" if bits else "MoE", inputs


def agree(device, op, inputs, attributes, **tunables):
    (actual,), variant = run(device, op, inputs, attributes, domain=MICROSOFT, **tunables)
    sizes = magnitude(op, inputs, attributes, domain=MICROSOFT)
    assert_same([actual], expected(op, inputs, attributes, domain=MICROSOFT), magnitude=sizes)
    return variant


@pytest.mark.parametrize("tokens", TOKENS)
@pytest.mark.parametrize(("bits", "dtype"), [(4, "float16"), (8, "float32"), (0, "float16")])
def test_each_form_of_weights(any_device, tokens, bits, dtype):
    attributes = GPT_OSS | ({"expert_weight_bits": bits, "block_size": 32} if bits else {})
    # Dawn has 16 bindings, which must hold these tiles at 64 KiB each on the cramped device.
    inner = 32 if tokens > 64 and any_device.executor.capabilities.binding_bytes < 1 << 20 else 96
    problem = mixture(tokens, attributes, dtype, inner=inner)
    assert TOKENS[tokens] in agree(any_device, *problem, attributes)


@pytest.mark.parametrize("tokens", [2, 30])
@pytest.mark.parametrize(
    ("attributes", "options"),
    [
        ({}, {"dtype": "bfloat16", "biases": False}),
        ({"activation_type": "silu", "k": 5}, {"third": True}),
        ({"activation_type": "relu2", "k": 3}, {"width": 7, "inner": 1}),
        (SWIGLU | {"activation_type": "geglu", "swiglu_fusion": 2}, {"experts": 300}),
        (GPT_OSS | {"swiglu_fusion": 0, "swiglu_limit_after_activation": 1}, {"third": True}),
        (SWIGLU | {"expert_weight_bits": 4}, {"zeros": True}),
        (SWIGLU | {"expert_weight_bits": 4, "block_size": 16}, {"zeros": True, "inner": 48}),
        (SWIGLU | {"expert_weight_bits": 2, "block_size": 32}, {}),
    ],
)
def test_activations_and_awkward_sizes(device, tokens, attributes, options):
    agree(device, *mixture(tokens, attributes, **options), attributes)


@pytest.mark.parametrize(
    ("attributes", "options"),
    [
        (GPT_OSS, {}),
        ({"activation_type": "gelu", "k": 2}, {}),
        ({"activation_type": "relu", "k": 3, "normalize_routing_weights": 1}, {}),
        (GPT_OSS | {"expert_weight_bits": 4, "block_size": 32}, {}),
        (SWIGLU | {"expert_weight_bits": 4, "block_size": 32}, {"zeros": True}),
        (SWIGLU | {"expert_weight_bits": 4}, {"zeros": True}),
        (SWIGLU | {"expert_weight_bits": 8}, {}),
    ],
)
def test_the_oracle_agrees_with_onnx_runtime(attributes, options):
    op, inputs = mixture(9, attributes, **options)
    wanted = theirs(f"{MICROSOFT}.{op}", inputs, attributes)
    assert_same(expected(op, inputs, attributes, domain=MICROSOFT), wanted, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("normalizes", [0, 1])
def test_a_router_may_have_weights_of_its_own(device, normalizes):
    attributes = SWIGLU | {"expert_weight_bits": 4, "normalize_routing_weights": normalizes}
    op, inputs = mixture(3, attributes)
    inputs += [None] * 6 + [np.abs(random_array((3, 5), "float32", 7))]
    agree(device, op, inputs, attributes)
    wanted = theirs(f"{MICROSOFT}.{op}", inputs, attributes)
    assert_same(expected(op, inputs, attributes, domain=MICROSOFT), wanted, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("tokens", [3, 130])
def test_no_token_reads_an_expert_that_it_did_not_choose(device, tokens):
    op, inputs = mixture(tokens, SWIGLU)
    inputs[1][:, [0, 2, 4]] = -np.inf
    for stacked in inputs[2:]:
        stacked[[0, 2, 4]] = np.nan
    agree(device, op, inputs, SWIGLU)
    assert np.isfinite(expected(op, inputs, SWIGLU, domain=MICROSOFT)[0]).all()


def test_a_split_depth_and_a_repeat_give_the_same(device):
    op, inputs = mixture(70, SWIGLU, width=256)
    assert "merge" in agree(device, op, inputs, SWIGLU, splits=2)
    first, second = (run(device, op, inputs, SWIGLU, domain=MICROSOFT)[0] for _ in range(2))
    np.testing.assert_array_equal(first, second)


def test_routing_reads_nothing_back_and_new_sizes_share_a_trace():
    attributes = GPT_OSS | {"expert_weight_bits": 4, "block_size": 32}
    op, inputs = mixture(20, attributes)
    model = with_open_axes(one_node(f"{MICROSOFT}.{op}", inputs, attributes))
    session = ow.InferenceSession(model)
    for tokens in (20, 33, 150):
        _, inputs = mixture(tokens, attributes)
        wanted = expected(op, inputs, attributes, domain=MICROSOFT)
        assert_same(session.run(None, nodes.feeds(inputs)), wanted, rtol=1e-4, atol=1e-4)
    assert (session.stats()["traces"], session.stats()["readbacks"]) == (1, 0)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"k": 6}, "6 experts or more"),
        ({"activation_type": "tanh"}, "activation_type"),
        ({"activation_type": "relu"}, "do not fit together"),
        ({"block_size": 64}, "whole blocks"),
        ({"expert_weight_bits": 3}, "bits other than"),
        ({"quant_type": "fp4"}, "quant_type 'fp4' is not supported"),
        ({"use_sparse_mixer": 1}, "use_sparse_mixer is not supported"),
        ({"weights_prepacked": 1}, "prepacked"),
    ],
)
def test_what_does_not_fit_is_named(device, change, message):
    attributes = SWIGLU | {"expert_weight_bits": 4, "block_size": 32}
    with pytest.raises(ow.Error, match=message):
        run(device, *mixture(2, attributes), attributes | change, domain=MICROSOFT)
