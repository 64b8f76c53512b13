"""Convolutions that carry a state, against the oracle and ONNX Runtime."""

import numpy as np
import pytest
from against_runtime import compare, compare_runs
from guarded import check, random_array, run

import onnx_wgpu as ow
from onnx_wgpu.operators.registry import MICROSOFT

CONV = "CausalConvWithState"


def convolution(length, channels=8, taps=4, dilation=1, dtype="float32", batch=2):
    shapes = (batch, channels, length), (channels, 1, taps), (channels,)
    shapes += ((batch, channels, (taps - 1) * dilation),)
    return [random_array(shape, dtype, seed) for seed, shape in enumerate(shapes)]


@pytest.mark.parametrize(
    ("length", "channels", "taps", "dilation"),
    [(1, 8, 4, 1), (2, 7, 4, 1), (50, 130, 3, 2), (9, 4, 1, 1), (5, 3, 11, 3)],
)
def test_lengths_channels_and_taps(any_device, length, channels, taps, dilation):
    inputs = convolution(length, channels, taps, dilation)
    attributes = {"dilation": dilation, "activation": "silu"}
    compare(any_device, f"{MICROSOFT}.{CONV}", inputs, attributes, 2)
    assert "causal-conv" in check(any_device, CONV, inputs[:2], attributes, outputs=2)


@pytest.mark.parametrize("channels", [8, 5])
def test_a_token_of_float16_with_its_bias_and_activation_is_one_dispatch(device, channels):
    inputs, attributes = convolution(1, channels, dtype="float16"), {"activation": "silu"}
    assert check(device, CONV, inputs, attributes, outputs=2) == "causal-conv"


def test_new_lengths_share_a_trace():
    runs = [convolution(length) for length in (2, 3, 40)]
    assert compare_runs(f"{MICROSOFT}.{CONV}", runs, {}, 2)["traces"] == 1


def test_channels_may_come_last(device):
    x, weights, bias, past = convolution(6)
    x, past = (each.swapaxes(1, 2).reshape(2, -1, 2, 4) for each in (x, past))
    inputs, attributes = [x, weights, bias, past], {"channels_last": 1}
    compare(device, f"{MICROSOFT}.{CONV}", inputs, attributes, 2)
    check(device, CONV, inputs, attributes, outputs=2, domain=MICROSOFT)


@pytest.mark.parametrize("length", [1, 6])
def test_a_window_has_the_last_states(device, length):
    *inputs, past = convolution(length)
    inputs.append(np.stack([past * np.nan, past * np.nan, past]))
    check(device, CONV, inputs, {"state_window": 3}, outputs=2, domain=MICROSOFT)


def test_sequences_of_any_lengths_lie_end_to_end(any_device):
    x, weights, bias, past = convolution(12, dilation=2, batch=4)
    inputs = [x[0].T, weights, np.int32([0, 1, 9, 11, 12]), bias, past]
    compare(any_device, f"{MICROSOFT}.Varlen{CONV}", inputs, {"dilation": 2}, 2)
    check(any_device, f"Varlen{CONV}", inputs, {"dilation": 2}, outputs=2, domain=MICROSOFT)
    inputs[2][2] = 13
    with pytest.raises(ow.InvalidArgumentError, match="must rise from 0 to 12"):
        run(any_device, f"Varlen{CONV}", inputs, {"dilation": 2}, domain=MICROSOFT)


@pytest.mark.parametrize(
    ("attributes", "message"),
    [
        ({"activation": "relu"}, "none, silu or swish"),
        ({"dilation": 2}, r"the past must be \[2, 8, 6\]"),
        ({"ndim": 2}, "ndim above 1 is not supported"),
        ({"state_update_capacity": 1}, "state_update_capacity is not supported"),
    ],
)
def test_what_does_not_fit_is_named(device, attributes, message):
    with pytest.raises(ow.Error, match=message):
        run(device, CONV, convolution(3), attributes, domain=MICROSOFT)
