"""Products of bytes by `dot4I8Packed`, and by the plain kernel where there is none."""

from dataclasses import replace

import numpy as np
import pytest
from guarded import check, random_array, run
from hypothesis import given
from hypothesis import strategies as st
from narrow_products import check_integer_conv, check_integers, check_nbits, nbits_problem, whole

import onnx_wgpu as ow

ODD = st.sampled_from([5, 17, 33, 67, 131])
SMALL_TILE = {"tile": "dots-64", "splits": 1}


@pytest.fixture(scope="module")
def dots_device(device):
    """Every engine has the function, though planners take it only where it is quick."""
    own = replace(device.executor.capabilities, matrix_units=(), packed_dots=True)
    return ow.Device._with_capabilities(device.wgpu_device, own)


@given(ODD, ODD, ODD)
def test_odd_sizes(dots_device, m, k, n):
    assert check_integers(dots_device, (m, k), (k, n), **SMALL_TILE) == "matmul-dots-64-bytes"


def test_batches_with_a_split_depth(dots_device):
    shapes, types = ((2, 1, 130, 208), (3, 208, 132)), ("int8", "uint8")
    ran = check_integers(dots_device, *shapes, types, tile="dots-128", splits=2)
    assert ran == "matmul-dots-128-bytes-split+merge"


def test_sums_wrap_as_int32_does(dots_device):
    a, b = np.zeros((5, 34_001), np.uint8), np.full((34_001, 5), 127, np.int8)
    zeros = [np.full((5, 1), 255, np.uint8), np.full((1, 5), -128, np.int8)]
    (y,), _ = run(dots_device, "MatMulInteger", [a, b, *zeros], **SMALL_TILE)
    np.testing.assert_array_equal(y, np.full((5, 5), 2**32 - 255 * 255 * 34_001))


def test_a_convolution_pads_with_the_zero_point(dots_device):
    assert "conv-dots-64-bytes" in check_integer_conv(dots_device, 5, 13, 7, group=2, **SMALL_TILE)


def test_repacked_operands(dots_device):
    ran = check_integers(dots_device, (2, 33, 67), (67, 37), repack="always", **SMALL_TILE)
    assert ran == "copy-runs+transpose+matmul-dots-64-bytes"
    ran = check_integer_conv(dots_device, 32, 13, 7, group=2, repack="always", **SMALL_TILE)
    assert ran.endswith("transpose+conv-dots-64-bytes-taps")


def test_baseline_mode_does_without(baseline_device):
    assert check_integers(baseline_device, (2, 33, 67), (67, 17), **SMALL_TILE) == "matmul-32"
    assert "conv-32" in check_integer_conv(baseline_device, 5, 13, 7, group=2, **SMALL_TILE)


def test_zero_points_that_vary_along_the_depth_are_taken_off_first(dots_device):
    a, b = random_array((9, 8), "uint8"), random_array((8, 7), "int8")
    zeros = random_array((1, 8), "uint8", 1)
    (y,), _ = run(dots_device, "MatMulInteger", [a, b, zeros], **SMALL_TILE)
    np.testing.assert_array_equal(y, (a.astype(int) - zeros) @ b)


@pytest.mark.parametrize(
    ("k", "dtype", "layout"),
    [(96, "float16", {"has_zeros": True}), (256, "float32", {"bits": 8, "block_size": 128})],
)
def test_quantized_weights_at_level_4(dots_device, k, dtype, layout):
    """Blocks whose largest is 127 times a power of two lose nothing, and are held to level 0."""
    a = random_array((67, k), dtype)
    ran = check_nbits(dots_device, *nbits_problem(a, 37, 4, **layout), **SMALL_TILE)
    assert ran == "quantize-blocks+matmul-dots-64-blocks-codes"
    steps = random_array((67, k // 32, 32), "int8", spread=127)
    steps[..., 3] = -127
    a = (steps * 2.0 ** whole((67, k // 32, 1), dtype="int8") / 64).reshape(67, k).astype(dtype)
    a[5, :32], a[7, 0] = 0, np.nan
    check_nbits(dots_device, *nbits_problem(a, 37, 4, **layout), held_to=0, **SMALL_TILE)


@pytest.mark.parametrize(
    ("rows", "k", "level", "layout"),
    [
        (67, 96, 0, {}),
        (19, 96, 4, {}),
        (67, 96, 4, {"block_size": 16}),
        (67, 96, 4, {"bits": 8, "has_zeros": True}),
    ],
)
def test_activations_stay_floats_otherwise(dots_device, rows, k, level, layout):
    problem = nbits_problem(random_array((rows, k), "float32"), 37, level, **layout)
    assert "dots" not in check_nbits(dots_device, *problem, held_to=0, **SMALL_TILE)


def test_a_fused_requantization(dots_device):
    a, b = random_array((33, 70), "uint8", 0, 255), random_array((70, 35), "uint8", 1, 255)
    scale, zero = np.float32(2**-6), np.uint8(120)
    inputs = [a, scale, zero, b, scale, zero, np.float32(0.25), zero]
    ran = check(dots_device, "QLinearMatMul", inputs, **SMALL_TILE)
    assert ran.endswith("matmul-dots-64-bytes")
