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


@pytest.mark.parametrize(("width", "k"), [(20_011, 20), (8192, 1), (70_001, 3)])
def test_a_small_k_does_not_sort_the_row(any_device, width, k):
    x = random_array([1, width], "int32", spread=2000)
    x[0, -1] = 2001
    assert "sort-merged" not in check_topk(any_device, x, k, 1, largest=True)


@pytest.mark.parametrize("largest", [False, True])
def test_special_values(device, largest):
    x = np.array([0.0, -0.0, np.nan, 1e-45, -np.inf, np.inf, -np.nan, -1e-45, 0.0], np.float32)
    check_topk(device, x, x.size, 0, largest)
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


def test_a_long_mask_with_narrow_indices(device):
    x = random_array([100_003], "bool")
    indices = ow.ops.nonzero(ow.asarray(x, device=device), index_dtype="uint32").numpy()
    np.testing.assert_array_equal(indices, np.array(np.nonzero(x), np.uint32), strict=True)
