import ml_dtypes
import numpy as np
import pytest
from guarded import check, random_array, run, shapes
from hypothesis import given
from hypothesis import strategies as st

import onnx_wgpu as ow

TARGETS = ["uint8", "int8", "int16", "uint16", "int4", "uint4", "int2", "uint2"]
TARGETS += ["float8_e4m3fn", "float8_e5m2fnuz", "float4_e2m1fn"]
FLOATS = [np.float32, np.float16, ml_dtypes.bfloat16]
EXACT = {"exact": True}


@st.composite
def problems(draw):
    """A shape, a scale, a zero point, and the attributes that say how those spread."""
    shape = draw(shapes(max_elements=20_000, max_rank=4))
    axis = draw(st.integers(-len(shape), len(shape) - 1))
    block = draw(st.sampled_from([None, 0, 0, 2, 3, 4, 32]))
    own = [] if block is None else [shape[axis]]
    if block:
        own = list(shape)
        own[axis] = -(-shape[axis] // block)
    scale = np.random.default_rng(1).uniform(0.01, 0.5, own).astype(draw(st.sampled_from(FLOATS)))
    target = np.dtype(draw(st.sampled_from(TARGETS)))
    zero = np.zeros(own, target) if "float" in target.name else random_array(own, target, spread=5)
    return shape, scale, zero, {"axis": axis, "block_size": block or 0}


@given(problems(), st.sampled_from(["auto", "stepped"]))
def test_quantize_is_exact_at_ties(any_device, problem, variant):
    shape, scale, zero, attributes = problem
    halves = random_array(shape, "int32", spread=300) / 2
    x = (halves * float(scale.flat[0])).astype(scale.dtype)
    inputs = [x, scale, zero]
    check(any_device, "QuantizeLinear", inputs, attributes, tolerance=EXACT, variant=variant)


@pytest.mark.parametrize("target", ["int8", "int4", "uint2"])
@pytest.mark.parametrize(
    ("shape", "axis", "block"),
    [
        *(((7, 277, 31), 1, block) for block in (32, 33)),
        ((5, 2049), 0, 0),
        ((3, 9001), 1, 33),
        ((3, 2001, 3), 1, 0),
    ],
)
def test_ragged_scales_are_found_in_steps(device, shape, axis, block, target):
    own = (
        [-(-n // block) if i == axis else n for i, n in enumerate(shape)] if block else shape[axis]
    )
    scale = np.random.default_rng(1).uniform(0.1, 0.5, own).astype(np.float16)
    inputs = [random_array(shape, "float16"), scale, random_array(own, target, spread=2)]
    inputs[0].reshape(-1)[::1001] = np.inf  # Its thread takes all its steps again, exactly.
    attributes = {"axis": axis, "block_size": block}
    ran = check(device, "QuantizeLinear", inputs, attributes, tolerance=EXACT, variant="stepped")
    assert ran == "map-stepped"


@given(problems())
def test_dequantize(any_device, problem):
    shape, scale, zero, attributes = problem
    x = random_array(shape, zero.dtype, seed=2)
    check(any_device, "DequantizeLinear", [x, scale, zero], attributes, tolerance=EXACT)


@pytest.mark.parametrize("offset", [-9, 0, 9])
def test_dynamic_quantization_is_exact(device, offset):
    x = random_array((257, 33), "float32") + np.float32(offset)
    (y, scale, zero), _ = run(device, "DynamicQuantizeLinear", [x], outputs=3)
    low, high = np.minimum(x.min(), 0), np.maximum(x.max(), 0)
    assert scale == (high - low) / np.float32(255)
    assert zero == np.rint(-low / scale)
    np.testing.assert_array_equal(y, np.clip(np.rint(x / scale) + zero, 0, 255))


@pytest.mark.parametrize("size", [0, 5])
def test_dynamic_quantization_of_an_empty_range(size):
    y, scale, zero = ow.ops.dynamic_quantize_linear(np.zeros(size, np.float32))
    assert (y.numpy().tolist(), scale.numpy(), zero.numpy()) == ([0] * size, 1, 0)


@pytest.mark.parametrize(
    ("scale_shape", "attributes", "message"),
    [
        ((2,), {}, r"must have shape \[3\]"),
        ((3,), {"axis": 2}, "axis 2 does not exist"),
        ((2, 3), {"block_size": 2}, r"need a scale of shape \[2, 2\]"),
        ((), {"block_size": -1}, "negative"),
        ((), {"output_dtype": np.int32}, "cannot quantize to int32"),
    ],
)
def test_bad_arguments_are_named(scale_shape, attributes, message):
    x, scale = np.ones((2, 3), np.float32), np.ones(scale_shape, np.float32)
    with pytest.raises(ow.InvalidArgumentError, match=message):
        ow.ops.quantize_linear(x, scale, **attributes)
