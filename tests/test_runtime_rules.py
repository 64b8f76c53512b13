"""Where ONNX Runtime departs from the specification, or that is silent: whom we follow."""

import numpy as np
import pytest
from against_runtime import assert_same, compare, compare_runs, one_node, theirs
from guarded import random_array, run
from onnx import helper

import onnx_wgpu as ow


def noise(*shape, dtype="float32"):
    return random_array(shape, dtype, sum(shape))


@pytest.mark.parametrize("counts_padding", [0, 1])
@pytest.mark.parametrize(
    "window",
    [
        {"kernel_shape": [2, 2], "strides": [2, 2]},
        {"kernel_shape": [4, 3], "strides": [3, 2], "pads": [1, 0, 2, 1], "dilations": [1, 2]},
        {"kernel_shape": [9, 9], "strides": [4, 5], "pads": [3, 0, 0, 2]},
        {"kernel_shape": [4, 3], "strides": [2, 3], "auto_pad": "VALID"},
    ],
    ids=["halving", "padded", "one axis at a time", "valid"],
)
def test_an_average_never_counts_the_overhang(device, window, counts_padding):
    attributes = {**window, "ceil_mode": 1, "count_include_pad": counts_padding}
    compare(device, "AveragePool", [noise(1, 2, 15, 13)], attributes)


def test_nor_does_an_average_of_bytes(device):
    """ONNX Runtime's counts it, unlike the AveragePool that it stands for."""
    grid = np.float32(1), np.uint8(0)
    window = {"kernel_shape": [2], "strides": [2], "ceil_mode": 1, "count_include_pad": 1}
    inputs = [np.uint8([[[10, 20, 40]]]), *grid, *grid]
    (y,), _ = run(device, "QLinearAveragePool", inputs, window, domain="com.microsoft")
    assert y.tolist() == [[[15, 40]]]


def test_empty_axes_squeeze_nothing(device):
    """ONNX Runtime's kernel removes every axis of 1, and its shape inference none."""
    (y,), _ = run(device, "Squeeze", [noise(1, 3), np.int64([])])
    assert y.shape == (1, 3)


@pytest.mark.parametrize("end", [2**63 - 1, 2**31 - 1, 2**31, -(2**63)])
def test_a_backward_slice_with_no_end(device, end):
    compare(device, "Slice", [noise(5), [-1], [end], [0], [-2]], {})


def test_steps_and_depths_that_are_fed_share_a_trace():
    runs = [[noise(40), [0], [37], [0], [step]] for step in range(2, 12)]
    assert compare_runs("Slice", runs, {})["traces"] == 1
    runs = [[[0, 1], np.float32(depth), np.float32([0, 1])] for depth in range(3, 12)]
    assert compare_runs("OneHot", runs, {})["traces"] == 1


@pytest.mark.parametrize(("queries", "keys", "past"), [(3, 6, 0), (3, 4, 2), (3, 2, 0)])
def test_causal_attention_to_another_number_of_keys(device, queries, keys, past):
    inputs = [noise(2, queries, 8), noise(2, keys, 8), noise(2, keys, 8)[::-1]]
    inputs += [None, None, None, noise(2, 2, past, 4), noise(2, 2, past, 4)] if past else []
    attributes = {"num_heads": 2, "unidirectional": 1}
    compare(device, "com.microsoft.MultiHeadAttention", inputs, attributes, 3 if past else 1)


@pytest.mark.parametrize("filter_value", [-np.inf, -10000.0])
def test_a_wholly_masked_row(device, filter_value):
    inputs = [np.rint(noise(2, 4, 4)), np.rint(noise(4, 12)), np.zeros(12, "f"), np.int32([0, 3])]
    attributes = {"num_heads": 1, "mask_filter_value": filter_value}
    compare(device, "com.microsoft.Attention", inputs, attributes)


def test_a_wholly_masked_query_sees_no_later_key(device):
    """ONNX Runtime gives it the mean of the later values."""
    x, mask = noise(1, 4, 4), np.int32([[0, 0, 1, 1]])
    attributes = {"num_heads": 1, "unidirectional": 1, "mask_filter_value": -np.inf}
    (y,), _ = run(
        device, "MultiHeadAttention", [x, x, x, None, mask], attributes, domain="com.microsoft"
    )
    assert np.isnan(y[0, :2]).all()
    np.testing.assert_allclose(y[0, 2], x[0, 2], 1e-6)


def test_thresholded_relu_in_a_recurrent_layer(device):
    inputs = [noise(3, 2, 4), noise(1, 3, 4), noise(1, 3, 3)]
    compare(device, "RNN", inputs, {"hidden_size": 3, "activations": ["ThresholdedRelu"]})


def test_a_transposed_matrix_times_a_vector(device):
    """ONNX Runtime reshapes the matrix instead."""
    a, b = noise(4, 3), noise(4)
    got, _ = run(device, "FusedMatMul", [a, b], {"transA": 1}, domain="com.microsoft")
    assert_same(got, [a.T @ b])


def test_an_embeddings_mask_counts_only_its_ones(device):
    ids, mask = np.int32([[1, 2, 3, 0]]), np.int32([[2, 1, -1, 1]])
    inputs = [ids, None, noise(5, 4), noise(4, 4), None, noise(4), noise(4), mask]
    _, lengths = compare(device, "com.microsoft.EmbedLayerNormalization", inputs, {}, 2)
    assert lengths == [2]


@pytest.mark.parametrize("op", ["SkipLayerNormalization", "SkipSimplifiedLayerNormalization"])
def test_a_float16_residual_may_overflow_where_its_norm_does_not(device, op):
    x = np.float16([[[60000, 3, -5, 100]]])
    compare(device, f"com.microsoft.{op}", [x, x, np.ones(4, np.float16)], {})


@pytest.mark.parametrize("split", [1, [1, 1, 1]])
def test_pieces_of_one_lose_their_axis_unless_they_are_listed(split):
    inputs = [noise(2, 3), np.array(split)]
    model = one_node("SplitToSequence", inputs, {"axis": 1, "keepdims": 0})
    name = model.graph.output[0].name
    model.graph.output[0].CopyFrom(helper.make_tensor_sequence_value_info(name, 1, None))
    feeds = {info.name: x for info, x in zip(model.graph.input, inputs, strict=True)}
    (pieces,) = ow.InferenceSession(model).run(None, feeds)
    assert_same(pieces, theirs("SplitToSequence", inputs, {"axis": 1, "keepdims": 0})[0])
    assert pieces[0].shape == ((2,) if split == 1 else (2, 1))
