"""The oracle against ONNX Runtime, where ONNX's reference evaluator is wrong or has no rule."""

import numpy as np
import pytest
from against_runtime import assert_same, theirs

from onnx_wgpu.bench import oracle

RNG = np.random.default_rng(0)
INT_MAX = 2**63 - 1


def noise(*shape):
    return RNG.standard_normal(shape, np.float32)


def agree(op, inputs, outputs=1, **attrs):
    domain, _, name = op.rpartition(".")
    wanted = theirs(op, inputs, attrs, outputs)
    ours = oracle.expected(name, inputs, attrs, opset=21, domain=domain, outputs=outputs)
    assert_same(ours, wanted[0] if isinstance(wanted[0], list) else wanted, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("seed", range(30))
@pytest.mark.parametrize("auto_pad", ["NOTSET", "VALID"])
def test_pools_with_ceil_mode(seed, auto_pad):
    draw = np.random.default_rng(seed).integers
    kernel = draw(2, 5, 2)
    window = {"kernel_shape": kernel, "strides": draw(1, 4, 2), "dilations": draw(1, 3, 2)}
    if auto_pad == "NOTSET":
        window["pads"] = draw(0, np.tile(kernel, 2))
    attrs = {name: sizes.tolist() for name, sizes in window.items()}
    attrs |= {"ceil_mode": 1, "auto_pad": auto_pad}
    x = noise(2, 2, *draw(7, 12, 2))
    agree("AveragePool", [x], count_include_pad=seed % 2, **attrs)
    agree("MaxPool", [x.round()], 2, storage_order=seed % 2, **attrs)
    agree("LpPool", [x], p=3, **attrs)


def test_a_window_with_nothing_in_it():
    agree("AveragePool", [noise(1, 1, 1)], kernel_shape=[4], dilations=[2], pads=[3, 3])


@pytest.mark.parametrize("end", [INT_MAX, 2**31 - 1, 1, -INT_MAX])
@pytest.mark.parametrize("step", [-2, 1])
def test_a_slice_with_no_end(end, step):
    agree("Slice", [noise(5), *np.int64([[-1], [end], [0], [step]])])


@pytest.mark.parametrize("split", [None, 1, [1, 1, 1], [0, 3]])
@pytest.mark.parametrize("keepdims", [0, 1])
def test_split_to_sequence(split, keepdims):
    inputs = [noise(2, 3)] if split is None else [noise(2, 3), np.array(split)]
    agree("SplitToSequence", inputs, axis=-1, keepdims=keepdims)


def test_split_to_sequence_leaves_a_short_piece():
    agree("SplitToSequence", [noise(5, 2), np.array(2)])


@pytest.mark.parametrize(("op", "gates", "count"), [("RNN", 1, 1), ("GRU", 3, 2), ("LSTM", 4, 3)])
@pytest.mark.parametrize("kind", ["plain", "reverse", "clipped", "activations"])
def test_recurrent_layers(op, gates, count, kind):
    attrs = {"hidden_size": 4, "direction": "reverse" if kind == "reverse" else "bidirectional"}
    directions = 1 if kind == "reverse" else 2
    if kind == "clipped":
        attrs |= {"clip": 0.7} | {
            "GRU": {"linear_before_reset": 1},
            "LSTM": {"input_forget": 1},
        }.get(op, {})
    if kind == "activations":
        names = ["Softsign", "ThresholdedRelu", "HardSigmoid", "LeakyRelu", "Sigmoid", "Elu"]
        attrs["activations"] = ["Softsign", "Relu"] if op == "RNN" else names[: 2 * count]
    weights = [noise(directions, 4 * gates, n) / 2 for n in (3, 4)] + [noise(directions, 8 * gates)]
    inputs = [noise(5, 3, 3), *weights, np.int32([5, 2, 0]), noise(directions, 3, 4)]
    inputs += [noise(directions, 3, 4), noise(directions, 12)] * (op == "LSTM")
    agree(op, inputs, max(count, 2), **attrs)


@pytest.mark.parametrize("mask", [None, np.int32([[1, 2, 0], [1, 1, 1]])])
def test_every_output_of_embed_layer_normalization(mask):
    ids, tables = np.int32([[0, 1, 1], [1, 0, 1]]), [noise(4, 8) for _ in range(3)]
    inputs = [ids * 3, ids, *tables, noise(8), noise(8), mask]
    agree("com.microsoft.EmbedLayerNormalization", inputs, 3)


@pytest.mark.parametrize("past", [0, 2])
@pytest.mark.parametrize(("unidirectional", "filter_value"), [(0, -99.0), (1, -99.0), (0, -np.inf)])
def test_attention_with_a_wholly_masked_row(past, unidirectional, filter_value):
    mask = np.int32([[1] * (past + 2) + [0], [0] * (past + 3)])
    inputs = [noise(2, 3, 8), noise(8, 24) / 3, noise(24), mask, noise(2, 2, 2, past, 4)]
    attrs = {"num_heads": 2, "unidirectional": unidirectional, "mask_filter_value": filter_value}
    agree("com.microsoft.Attention", inputs, 2, **attrs)


@pytest.mark.parametrize("keys", [(2, 3, 8), (2, 5, 8), (2, 2, 8), (2, 2, 5, 4)])
@pytest.mark.parametrize("unidirectional", [0, 1])
def test_multi_head_attention(keys, unidirectional):
    inputs = [noise(2, 3, 8), noise(*keys), noise(*keys), noise(24)]
    attrs = {"num_heads": 2, "unidirectional": unidirectional}
    agree("com.microsoft.MultiHeadAttention", inputs, **attrs)
    if keys == (2, 3, 8):
        inputs += [None, None, noise(2, 2, 4, 4), noise(2, 2, 4, 4)]
        agree("com.microsoft.MultiHeadAttention", inputs, 3, **attrs)


@pytest.mark.parametrize("transposed", ["transA", "transB"])
def test_fused_matmul_with_a_vector(transposed):
    agree("com.microsoft.FusedMatMul", [noise(3), noise(3, 3)], **{transposed: 1})


def test_fused_matmul_transposes_where_onnx_runtime_only_reshapes():
    a, b = noise(3, 2), noise(3)
    assert_same(
        oracle.expected("FusedMatMul", [a, b], {"transA": 1}, domain="com.microsoft"), [b @ a]
    )
