import numpy as np
import pytest
from guarded import check, random_array, shapes
from hypothesis import given
from hypothesis import strategies as st

import onnx_wgpu as ow

ACTIVATIONS = ["Relu", "LeakyRelu", "ThresholdedRelu", "Elu", "Selu", "Celu", "Sigmoid", "Swish"]
ACTIVATIONS += ["HardSigmoid", "HardSwish", "Softplus", "Softsign", "Mish", "Gelu", "Shrink"]


@given(
    shapes(min_rank=0),
    st.sampled_from(["Add", "Sub", "Mul", "Max", "Less", "Equal"]),
    st.sampled_from(["float32", "float16", "bfloat16", "int8", "uint16", "int64"]),
    st.data(),
)
def test_broadcasting(any_device, shape, op, dtype, data):
    own = [[data.draw(st.sampled_from([size, size, 1])) for size in shape] for _ in range(2)]
    check(any_device, op, [random_array(sizes, dtype, seed) for seed, sizes in enumerate(own)])


@pytest.mark.parametrize("op", ACTIVATIONS)
@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_activations(device, op, dtype):
    check(device, op, [np.linspace(-40, 40, 4001).astype(dtype)])


@pytest.mark.parametrize("op", ["relu", "elu", "sigmoid", "hard_sigmoid", "softplus", "gelu"])
def test_activations_keep_nan_and_reach_their_limits(op):
    y = getattr(ow.ops, op)(np.float32([np.nan, -np.nan, 3e38, -3e38])).numpy()
    assert np.isnan(y[:2]).all()
    assert y[2] == (1 if "sigmoid" in op else np.float32(3e38))
    assert y[3] == (-1 if op == "elu" else 0)


@pytest.mark.parametrize("op", ["Sum", "Mean", "Min"])
def test_more_inputs_than_bindings(baseline_device, op):
    check(baseline_device, op, [random_array((33, 5), "float32", seed) for seed in range(20)])


def test_bias_add(device):
    inputs = [random_array(shape, "float16", len(shape)) for shape in [(2, 5, 7), (7,), (2, 5, 7)]]
    check(device, "BiasAdd", inputs, domain="com.microsoft")


def test_integer_powers_are_exact():
    assert ow.ops.pow(np.int64([3, -3]), np.float32(39)).numpy().tolist() == [3**39, -(3**39)]


def test_range_is_exact_in_64_bits():
    bounds = np.int64(2**62), np.int64(2**62 - 10), np.int64(-3)
    assert ow.ops.range(*bounds).numpy().tolist() == list(range(*bounds))


@pytest.mark.parametrize("k", [-(2**40), -2, 0, 3, 2**40])
def test_trilu(device, k):
    x = random_array((2, 7, 9), "int8")
    np.testing.assert_array_equal(ow.ops.trilu(x, k).numpy(), np.triu(x, np.clip(k, -99, 99)))
