"""Products with no workgroup memory, which an export holds for software adapters."""

from dataclasses import replace

import numpy as np
import pytest
from guarded import check, random_array, run
from hypothesis import given
from hypothesis import strategies as st
from kernels.test_conv import channels_last, check_last, problems
from kernels.test_experts import GPT_OSS, agree, mixture
from kernels.test_matmul import BATCHES, EXACT, whole
from narrow_products import check_integer_conv, check_integers, check_nbits, nbits_problem

import onnx_wgpu as ow

SIZES = st.sampled_from([17, 20, 33, 68])


@pytest.fixture(scope="module")
def software(baseline_device):
    own = replace(baseline_device.executor.capabilities, slow_workgroup_memory=True)
    return ow.Device._with_capabilities(baseline_device.wgpu_device, own)


@given(SIZES, SIZES, SIZES, BATCHES, st.sampled_from(["float32", "float16", "int32"]))
def test_matmul(software, m, n, k, batches, dtype):
    a, b = whole((*batches[0], m, k), dtype), whole((*batches[1], k, n), dtype, 1)
    (y,), ran = run(software, "MatMul", [a, b])
    assert ran == "matmul-unstaged"
    np.testing.assert_array_equal(y, (a.astype(np.int64) @ b.astype(np.int64)).astype(dtype))


def test_a_long_depth_is_split_with_transposes_and_a_fused_bias(software):
    inputs = [whole((17_001, 18)), whole((19, 17_001), seed=1), whole((19,), seed=2)]
    ran = check(software, "Gemm", inputs, {"transA": 1, "transB": 1}, tolerance=EXACT)
    assert ran == "matmul-unstaged-split+merge"


def test_what_lies_beyond_the_depth_reaches_no_sum(software):
    a, b = whole((20, 17)), whole((17, 20), seed=1)
    a[1, 0] = np.nan
    (y,), _ = run(software, "MatMul", [a, b])
    np.testing.assert_array_equal(y, a @ b)


@given(problems())
def test_conv(software, problem):
    x, group, channels, _, kernel, attributes = problem
    inputs = [x, whole((group * 37, channels, *kernel), seed=1)]
    assert "conv-unstaged" in check(software, "Conv", inputs, attributes, tolerance=EXACT)


def test_conv_with_channels_last(software):
    inputs = channels_last(12, 36, (3, 2))
    assert check_last(software, inputs, {"pads": [1, 0, 2, 1]}) == "conv-unstaged-quads"


def test_bytes_lose_their_zero_points(software):
    assert check_integers(software, (2, 33, 67), (67, 17)) == "matmul-unstaged"
    assert "conv-unstaged" in check_integer_conv(software, 5, 13, 7, group=2)


def test_quantized_weights(software):
    problem = nbits_problem(random_array((67, 96), "float32"), 37, 0)
    assert "matmul-unstaged" in check_nbits(software, *problem)


def test_experts(software):
    assert "matmul-unstaged" in agree(software, *mixture(200, GPT_OSS), GPT_OSS)


def test_a_forced_tile_stands(software):
    assert run(software, "MatMul", [whole((33, 20)), whole((20, 33))], tile="64")[1] == "matmul-64"
