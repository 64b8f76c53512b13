"""TopK, NonZero and Compress, against NumPy's stable sort and boolean indexing."""

import numpy as np
import pytest
from guarded import random_array, run, shapes
from hypothesis import given, settings
from hypothesis import strategies as st

import onnx_wgpu as ow


def check_topk(device, x, k, axis, largest):
    attributes = {"axis": axis, "largest": largest}
    (values, indices), variant = run(device, "TopK", [x, np.array([k])], attributes, outputs=2)
    ranks = np.unique(x, return_inverse=True)[1].reshape(x.shape)
    order = np.argsort(-ranks if largest else ranks, axis, kind="stable").take(range(k), axis)
    np.testing.assert_array_equal(indices, order, variant)
    np.testing.assert_array_equal(values, np.take_along_axis(x, order, axis), variant)
    return variant


@settings(max_examples=8)
@given(st.data(), shapes(max_elements=9000, max_rank=3), st.booleans())
def test_topk_of_any_shape(any_device, data, shape, largest):
    axis = data.draw(st.integers(0, len(shape) - 1))
    x = random_array(shape, data.draw(st.sampled_from(["float32", "float16", "int8", "uint64"])))
    check_topk(any_device, x, data.draw(st.integers(0, shape[axis])), axis, largest)


@pytest.mark.parametrize(("dtype", "spread"), [("int32", 50), ("int64", 2**62)])
def test_long_rows_are_merged(any_device, dtype, spread):
    x = random_array([2, 4500], dtype, spread=spread)
    assert "sort-merged" in check_topk(any_device, x, 4000, 1, largest=True)


@pytest.mark.parametrize(
    ("rows", "width", "k", "dtype", "variant"),
    [
        (131, 7, 7, "int8", "select-short"),
        (9, 64, 2, "float16", "select-short"),
        (5, 65, 65, "uint64", "select"),
        (33, 1000, 5, "float32", "select"),
        (3, 1025, 32, "int32", "select+select-again"),  # The last span has one element.
        (2, 50_257, 50, "float32", "select+select-again"),
        (1, 70_001, 128, "int64", "select+select-again"),
    ],
)
def test_a_small_k_is_selected(any_device, rows, width, k, dtype, variant):
    x = random_array([rows, width], dtype)
    x[0, -1] = 101
    assert check_topk(any_device, x, k, 1, largest=True) == variant


@pytest.mark.parametrize("order", ["rising", "falling", "equal", "crowded"])
@pytest.mark.parametrize(("k", "threads"), [(32, 64), (128, 256)])
def test_selection_takes_any_order(device, order, k, threads):
    """In a crowded row all the best go to the same few threads, so the most keys survive."""
    columns = np.arange(9001, dtype=np.int32)
    rows = {"rising": columns, "falling": -columns, "equal": 0 * columns}
    check_topk(device, rows.get(order, columns % threads), k, 0, largest=False)


@pytest.mark.parametrize("dtype", ["uint32", "int32", "uint64"])
def test_the_worst_value_of_a_type_can_be_selected(device, dtype):
    limits = np.iinfo(dtype)
    check_topk(device, np.full(3000, limits.max, dtype), 9, 0, largest=False)
    check_topk(device, np.full(3000, limits.min, dtype), 9, 0, largest=True)


def test_a_large_k_sorts_only_the_best_chunks(any_device):
    x = random_array([1, 70_001], "int32", spread=2000)
    x[0, -1] = 2001
    assert "gather-elements" in check_topk(any_device, x, 200, 1, largest=True)


@pytest.mark.parametrize("k", [3, 200])
@pytest.mark.parametrize("index_dtype", ["int32", "uint32"])
def test_values_keep_their_bits_beside_narrow_indices(device, k, index_dtype):
    x = np.full((300, 2), -1, np.float16)
    x.view(np.uint16)[[7, 5, 9], 1] = 0x7E55, 0x8000, 0
    values, indices = ow.ops.topk(ow.asarray(x, device=device), k, axis=0, index_dtype=index_dtype)
    np.testing.assert_array_equal(values.numpy().view(np.uint16)[:3, 1], [0x7E55, 0x8000, 0])
    np.testing.assert_array_equal(
        indices.numpy()[:3, 1], np.array([7, 5, 9], index_dtype), strict=True
    )


@pytest.mark.parametrize("largest", [False, True])
def test_special_values(device, largest):
    x = np.array([0.0, -0.0, np.nan, 1e-45, -np.inf, np.inf, -np.nan, -1e-45, 0.0], np.float32)
    check_topk(device, x, x.size, 0, largest)
    check_topk(device, np.tile(x, 301), 100, 0, largest)
    check_topk(device, np.full((2, 1001), np.nan, np.float32), 5, 1, largest)


def test_k_must_fit():
    with pytest.raises(ow.InvalidArgumentError, match="K is 4"):
        ow.ops.topk(np.zeros(3, np.float32), 4)


@settings(max_examples=6)
@given(shapes(max_elements=3000, max_rank=3), st.sampled_from(["bool", "float32", "int64"]))
def test_nonzero(any_device, shape, dtype):
    x = random_array(shape, "int8", spread=1).astype(dtype)
    (indices,), _ = run(any_device, "NonZero", [x])
    np.testing.assert_array_equal(indices, np.nonzero(x))


@pytest.mark.parametrize("axis", [None, 0, 1])
@pytest.mark.parametrize("condition", [[], [0, 0, 0], [0, 1, 1, 0, 1]])
def test_compress(device, axis, condition):
    x, condition = random_array([5, 7], "float16"), np.array(condition, bool)
    (y,), _ = run(device, "Compress", [x, condition], {"axis": axis})
    np.testing.assert_array_equal(y, np.compress(condition, x, axis), strict=True)


def test_compress_ignores_a_condition_beyond_the_axis(device):
    (y,), _ = run(device, "Compress", [np.float32([1, 2]), np.bool_([0, 1, 1, 1])], {"axis": 0})
    assert y.tolist() == [2]  # As ONNX Runtime does.


def test_a_long_mask_with_narrow_indices(device):
    x = random_array([100_003], "bool")
    indices = ow.ops.nonzero(ow.asarray(x, device=device), index_dtype="uint32").numpy()
    np.testing.assert_array_equal(indices, np.array(np.nonzero(x), np.uint32), strict=True)
