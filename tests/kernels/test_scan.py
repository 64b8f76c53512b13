"""Running totals, at sizes that reach every variant. Integers make equality exact."""

import numpy as np
import pytest
from guarded import random_array, run, shapes
from hypothesis import given, settings
from hypothesis import strategies as st


def scanned(x, axis, exclusive, reverse, ufunc=np.add):
    x = np.moveaxis(x, axis, 0)[:: -1 if reverse else 1]
    y = ufunc.accumulate(x, 0, x.dtype)
    if exclusive:
        y = np.concatenate([np.full_like(y[:1], ufunc.identity), y[:-1]])
    return np.moveaxis(y[:: -1 if reverse else 1], 0, axis)


def scan(device, x, axis, exclusive=False, reverse=False, op="CumSum", **tunables):
    attributes = {"exclusive": exclusive, "reverse": reverse}
    (y,), variant = run(device, op, [x, np.array(axis)], attributes, **tunables)
    return y, variant


@settings(max_examples=12)
@given(st.data(), shapes(max_elements=20_000, max_rank=3), st.booleans(), st.booleans())
def test_any_shape(any_device, data, shape, exclusive, reverse):
    axis = data.draw(st.sampled_from([-1, 0, len(shape) // 2]))
    x = random_array(shape, data.draw(st.sampled_from(["int32", "int64"])), spread=2**62)
    size, items = data.draw(st.sampled_from([(256, 4), (128, 2), (64, 4)]))
    y, _ = scan(any_device, x, axis, exclusive, reverse, workgroup_size=size, items=items)
    np.testing.assert_array_equal(y, scanned(x, axis, exclusive, reverse))


@pytest.mark.parametrize("backwards", [False, True])
@pytest.mark.parametrize(
    ("shape", "axis", "variant"),
    [
        ((3001, 3), 1, "scan-rows"),
        ((9, 4093), 1, "scan-rows"),
        ((70_001,), 0, "scan-rows-split"),
        ((3, 20_481), 1, "scan-rows-split"),
        ((2, 20, 12), 1, "scan-columns"),
        ((2, 1500, 8), 1, "scan-columns-split"),
        ((3001, 3), 0, "scan-columns-split"),
    ],
)
def test_every_variant(any_device, shape, axis, variant, backwards):
    x = random_array(shape, "int32")
    y, ran = scan(any_device, x, axis, backwards, backwards)
    assert variant in ran.split("+")
    np.testing.assert_array_equal(y, scanned(x, axis, backwards, backwards))


def test_a_row_of_more_parts_than_a_workgroup_has_threads(device):
    x = random_array([1_300_003], "int32")
    np.testing.assert_array_equal(scan(device, x, 0)[0], np.cumsum(x, dtype=np.int32))


@pytest.mark.parametrize("axis", [0, 1])
def test_float16_accumulates_in_float32(any_device, axis):
    x = np.moveaxis(np.ones((5001, 3), np.float16), 0, axis)
    want = np.cumsum(x, axis, np.float32).astype(np.float16)
    np.testing.assert_array_equal(scan(any_device, x, axis)[0], want)


def test_products_wrap_and_rows_stay_apart(device):
    x = random_array([7, 333], "int32") | 1
    y, _ = scan(device, x, 1, exclusive=True, op="CumProd")
    np.testing.assert_array_equal(y, scanned(x, 1, True, False, np.multiply))
    floats = np.ones((3, 5), np.float32)
    floats[0, 3], floats[1, 4] = np.nan, np.inf
    np.testing.assert_array_equal(scan(device, floats, 1)[0], np.cumsum(floats, 1))
