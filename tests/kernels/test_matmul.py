"""Small whole numbers make every order of summation exact, so these compare for equality."""

import numpy as np
import pytest
from against_runtime import compare
from guarded import check, random_array, run
from hypothesis import given
from hypothesis import strategies as st

import onnx_wgpu as ow
from onnx_wgpu.graph.interpreter import apply_node
from onnx_wgpu.runtime.runner import run_once

EXACT = {"exact": True}
SIZES = st.sampled_from([1, 2, 5, 16, 33, 68, 129])
TILES = st.sampled_from(["auto", "32", "64", "128"])
BATCHES = st.sampled_from([((), ()), ((2,), ()), ((), (2,)), ((2, 1), (1, 2))])


def whole(shape, dtype="float32", seed=0):
    return random_array(shape, "int8", seed, spread=3).astype(dtype)


@given(SIZES, SIZES, SIZES, BATCHES, TILES, st.sampled_from([0, 2]), st.data())
def test_matmul(any_device, m, n, k, batches, tile, splits, data):
    dtype = data.draw(st.sampled_from(["float32", "float32", "float16", "int32", "int64"]))
    a, b = whole((*batches[0], m, k), dtype), whole((*batches[1], k, n), dtype, 1)
    (y,), _ = run(any_device, "MatMul", [a, b], tile=tile, splits=splits)
    np.testing.assert_array_equal(y, (a.astype(np.int64) @ b.astype(np.int64)).astype(dtype))


@pytest.mark.parametrize("tile", ["32", "64", "128"])
@pytest.mark.parametrize(("sizes", "splits"), [((132, 136, 200), 1), ((131, 133, 199), 4)])
def test_every_tile_with_transposes_and_a_fused_bias(device, tile, sizes, splits):
    m, n, k = sizes
    inputs = [whole((k, m)), whole((n, k), seed=1), whole((n,), seed=2)]
    attributes = {"transA": 1, "transB": 1, "alpha": 0.5}
    ran = check(device, "Gemm", inputs, attributes, tolerance=EXACT, tile=tile, splits=splits)
    assert ran == (f"matmul-{tile}" if splits == 1 else f"matmul-{tile}-split+merge")


@pytest.mark.parametrize(
    ("a", "b", "ran"),
    [((300,), (300, 72), "columns"), ((70, 300), (300,), "rows"), ((300,), (300,), "rows")],
)
def test_a_vector_makes_it_a_reduction(device, a, b, ran):
    assert (
        check(device, "MatMul", [whole(a), whole(b, seed=1)], tolerance=EXACT, loads="quads") == ran
    )


def test_infinity_beyond_the_depth_stays_out(device):
    a, b = whole((40, 37)), whole((37, 40), seed=1)
    a[1, 0] = np.inf
    (y,), _ = run(device, "MatMul", [a, b])
    np.testing.assert_array_equal(y[0], a[0] @ b)


def test_views_are_read_in_place(device):
    def sliced_product(x):
        return apply_node("MatMul", [x.narrow(1, 1, 40, 2), x.narrow(1, 3, 40).permute([1, 0])], {})

    x = whole((50, 83))
    traced = run_once(sliced_product, [ow.asarray(x, device=device)], device)
    assert len(traced.runs[0][0].dispatches) == 1
    np.testing.assert_array_equal(traced.outputs[0].numpy(), x[:, 1:81:2] @ x[:, 3:43].T)


@given(SIZES, SIZES, st.sampled_from([7, 600]), st.booleans())
def test_matmul_integer_is_exact_beyond_float32(any_device, m, n, k, per_axis):
    a, b = 255 - random_array((m, k), "uint8") % 8, random_array((k, n), "int8") % 8 + -128
    za, zb = random_array((m if per_axis else 1,), "uint8", spread=9), np.full(n, 127, np.int8)
    (y,), _ = run(any_device, "MatMulInteger", [a, b, za, zb])
    np.testing.assert_array_equal(y, (a.astype(int) - za[:, None]) @ (b.astype(int) - zb))


@pytest.mark.parametrize("m", [1, 19])
@pytest.mark.parametrize(("k", "bits", "has_zeros"), [(96, 4, True), (75, 4, False), (64, 8, True)])
def test_matmul_nbits(device, m, k, bits, has_zeros):
    n, blocks = 37, -(-k // 32)
    zeros = random_array((n, -(-blocks * bits // 8)), "uint8", 3, 255) if has_zeros else None
    packed = random_array((n, blocks, 4 * bits), "uint8", 1, 255)
    inputs = [whole((m, k)), packed, whole((n * blocks,), seed=2) / 4, zeros]
    attributes = {"K": k, "N": n, "bits": bits, "block_size": 32}
    ran = check(device, "MatMulNBits", inputs, attributes, domain="com.microsoft", tolerance=EXACT)
    assert "map" not in ran or k % 32 != 0, "the weights were dequantized into memory"


@pytest.mark.parametrize(("m", "has_zeros"), [(1, True), (19, False)])
def test_matmul_nbits_with_shuffled_blocks(device, m, has_zeros):
    k, n = 256, 40
    zeros = random_array((n * k // 32,), "uint8", 3, 15).astype(np.float32) if has_zeros else None
    owners = np.random.default_rng(0).permutation(np.arange(k, dtype=np.int32) // 32)
    packed = random_array((n, k // 32, 16), "uint8", 1, 255)
    inputs = [whole((m, k)), packed, whole((n * k // 32,), seed=2) / 4, zeros, owners]
    attributes = {"K": k, "N": n, "bits": 4, "block_size": 32}
    compare(device, "com.microsoft.MatMulNBits", inputs, attributes, exact=True)


@pytest.mark.parametrize(
    ("a", "b", "a_scale", "b_scale"),
    [
        ((3, 3, 5), (5,), (3,), ()),
        ((3, 3, 5), (5,), (3, 3, 1), ()),
        ((5,), (3, 5, 3), (), (3, 1, 3)),
    ],
)
def test_scales_find_their_axes_beside_a_vector(device, a, b, a_scale, b_scale):
    a, b, zero = random_array(a, "uint8") % 4, random_array(b, "uint8") % 4, np.uint8(0)
    a_scale, b_scale = (
        np.float32(np.arange(np.prod(shape)) % 4 + 1).reshape(shape) for shape in (a_scale, b_scale)
    )
    rows = a_scale[:, None] if a_scale.ndim == 1 else a_scale
    wanted = (a * rows) @ (b * b_scale)
    got = ow.ops.matmul_integer_to_float(a, b, a_scale, b_scale)
    np.testing.assert_array_equal(got.numpy(), wanted, strict=True)
    inputs = [a, a_scale, zero, b, b_scale, zero, np.float32(1), zero]
    (got,), _ = run(device, "QLinearMatMul", inputs)
    np.testing.assert_array_equal(got, np.uint8(wanted), strict=True)


def test_a_bias_adds_no_axes_to_matmul_nbits():
    inputs = np.ones((2, 16), "f"), np.zeros(8, "B"), np.ones(1, "f"), None, None
    with pytest.raises(ow.InvalidArgumentError, match="cannot broadcast"):
        ow.ops.matmul_nbits(*inputs, np.ones((3, 1, 1), "f"), K=16, N=1, block_size=16)
