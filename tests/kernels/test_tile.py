import numpy as np
import onnx
import pytest
from guarded import run, shapes
from hypothesis import given
from hypothesis import strategies as st

from onnx_wgpu import InvalidArgumentError, backend

TYPES = ["uint8", "float16", "float32", "int64", "float64"]


def random_bits(shape, dtype):
    size = int(np.prod(shape)) * np.dtype(dtype).itemsize
    return np.random.default_rng(0).integers(0, 256, size, np.uint8).view(dtype).reshape(shape)


def check_tile(device, x, repeats, **tunables):
    (actual,), variant = run(device, "Tile", [x, np.array(repeats, np.int64)], **tunables)
    wanted = np.tile(x, repeats)
    assert actual.shape == wanted.shape
    assert actual.tobytes() == wanted.tobytes()
    return variant


@given(shapes(max_elements=1500, min_rank=0), st.sampled_from(TYPES), st.data())
def test_tile_copies_bits(any_device, shape, dtype, data):
    repeats = [
        data.draw(st.sampled_from([1, 1, 2, 3] if i < 3 else [1, 2])) for i in range(len(shape))
    ]
    check_tile(any_device, random_bits(shape, dtype), repeats)


@pytest.mark.parametrize("thread_bytes", [16, 64])
@pytest.mark.parametrize(
    ("shape", "repeats"), [((300_001,), [3]), ((2, 600, 512), [1, 3, 1]), ((513, 1023), [2, 2])]
)
def test_large_blocks_are_copied_out_of_order(device, shape, repeats, thread_bytes):
    check_tile(device, random_bits(shape, "float32"), repeats, thread_bytes=thread_bytes)


@pytest.mark.parametrize("dtype", ["uint8", "float16"])
@pytest.mark.parametrize("run_length", [7, 9, 15, 17, 31, 33, 1001])
def test_narrow_runs_that_start_anywhere(any_device, dtype, run_length):
    check_tile(any_device, random_bits((19, run_length), dtype), [2, 3])


@pytest.mark.parametrize("dtype", ["uint8", "float16"])
@pytest.mark.parametrize(
    ("shape", "repeats"),
    [((5001, 3), [1, 7]), ((501, 5, 3), [3, 1, 2]), ((31, 3), [9, 61]), ((3, 5), [301, 3])],
)
def test_short_narrow_rows_are_copied_in_steps(any_device, shape, repeats, dtype):
    x = random_bits(shape, dtype)
    assert check_tile(any_device, x, repeats, variant="stepped") == "copy-stepped"


@pytest.mark.parametrize("dtype", ["uint8", "float16"])
@pytest.mark.parametrize(
    ("shape", "repeats"),
    [
        ((1001, 17), [1, 3]),
        ((3, 37), [2, 301]),
        ((5, 3, 21), [201, 1, 2]),
        ((3, 257, 19), [2, 1, 2]),
    ],
)
def test_runs_are_copied_in_steps(any_device, shape, repeats, dtype):
    x = random_bits(shape, dtype)
    assert check_tile(any_device, x, repeats, variant="stepped") == "copy-runs-stepped"


def test_a_large_block_of_bytes_is_copied_out_of_order(device):
    check_tile(device, random_bits((1_100_003,), "uint8"), [3])


def test_more_workgroups_than_one_dimension_holds(device):
    check_tile(device, random_bits((7,), "uint8"), [2_500_001], workgroup_size=64, thread_bytes=16)


def test_the_highest_rank(device):
    check_tile(device, random_bits((1,) * 62 + (2, 3), "float32"), [2] + [1] * 62 + [2])


def run_early_tile(x, tiles, axis, opset=1):
    node = onnx.helper.make_node("Tile", ["x", "tiles", "axis"], ["y"])
    inputs = [x, np.array(tiles, x.dtype), np.array(axis, x.dtype)]
    return backend.run_node(node, inputs, opset_version=opset)[0]


@pytest.mark.parametrize(("tiles", "axis", "opset"), [(3, 0, 1), (2, -1, 5), (0, 1, 3)])
@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_before_opset_6_one_axis_is_repeated(dtype, tiles, axis, opset):
    x = np.arange(6, dtype=dtype).reshape(2, 3)
    wanted = np.concatenate([x] * tiles, axis) if tiles else x[:, :0]
    np.testing.assert_array_equal(run_early_tile(x, tiles, axis, opset), wanted, strict=True)


@pytest.mark.parametrize(("tiles", "axis"), [(1.5, 0), (np.nan, 0), (-1, 0), (2, 2), ([2, 2], 0)])
def test_before_opset_6_bad_counts_and_axes_are_refused(tiles, axis):
    with pytest.raises(InvalidArgumentError, match="Tile"):
        run_early_tile(np.ones((2, 3), np.float32), tiles, axis)
