import ml_dtypes
import numpy as np
import pytest
from guarded import check, random_array, run, shapes, shapes_and_axes
from hypothesis import given
from hypothesis import strategies as st

MVN = "MeanVarianceNormalization"
FLOATS = st.sampled_from(["float32", "float16", "bfloat16"])
VARIANTS = st.sampled_from(
    ["auto", "resident", "two-pass", "flat", "staged", "banded", "revisited"]
)
LOADS = st.sampled_from(["auto", "quads", "strided"])


@given(shapes_and_axes(), FLOATS, VARIANTS, LOADS)
def test_mean_variance_normalization(any_device, problem, dtype, variant, loads):
    shape, axes = problem
    x = random_array(shape, dtype)
    check(any_device, MVN, [x], {"axes": axes}, variant=variant, loads=loads)


@given(shapes(), FLOATS, VARIANTS, st.sampled_from(["Softmax", "LogSoftmax"]), st.data())
def test_softmax(any_device, shape, dtype, variant, op, data):
    axis = data.draw(st.integers(0, len(shape) - 1))
    check(any_device, op, [random_array(shape, dtype)], {"axis": axis}, variant=variant)


@given(shapes(), st.sampled_from(["LayerNormalization", "RMSNormalization"]), VARIANTS, st.data())
def test_scale_is_fused_into_the_store(any_device, shape, op, variant, data):
    axis = data.draw(st.integers(0, len(shape) - 1))
    inputs = [random_array(shape, "float32"), random_array(shape[axis:], "float32", 1)]
    assert "map" not in check(any_device, op, inputs, {"axis": axis}, variant=variant)


QUADS, STRIDED = {"loads": "quads"}, {"loads": "strided"}
RESIDENT, TWO_PASS, FLAT = ({"variant": name} for name in ("resident", "two-pass", "flat"))
BANDED, STAGED, REVISITED = ({"variant": name} for name in ("banded", "staged", "revisited"))
EVERY_VARIANT = [
    ((1001, 2), [1], {}, "short"),
    ((1001, 15), [1], {"variant": "short"}, "short"),
    ((101, 3, 5), [1], {"variant": "short"}, "short"),
    *(((1001, n), [1], {}, "staged") for n in (17, 62, 99)),
    ((41, 5, 7, 3), [1, 3], STAGED, "staged"),
    ((301, 9, 3), [1], {}, "staged"),
    ((3, 4, 1001, 3), [1, 3], STAGED, "staged"),
    ((6, 1001, 11), [0, 2], STAGED, "staged"),
    ((2, 1001, 3, 7), [0, 2], STAGED, "staged"),
    ((3, 5, 2049), [1], STAGED, "staged"),
    ((1001, 17), [1], RESIDENT, "rows-resident"),
    *(((3, n), [1], RESIDENT, "rows-resident") for n in (4095, 4096, 4097, 16381)),
    *(((2, 65, n), [1], RESIDENT | QUADS, "columns-resident") for n in (3, 64, 130)),
    *(((3, 13, n), [1], RESIDENT | STRIDED, "strided-resident") for n in (3, 131)),
    ((19, 101, 7), [0, 2], RESIDENT | STRIDED, "strided-resident"),
    ((5, 9, 301), [0, 2], RESIDENT, "rows-resident"),
    ((2, 3, 1001), [1], {}, "columns-resident"),
    *(((3, 29, n), [1], BANDED, "banded") for n in (2, 7, 130, 301)),
    ((41, 21, 15), [1], BANDED, "banded"),
    ((19, 101, 7), [0, 2], BANDED, "banded"),
    ((3, 5, 17, 45), [0, 2], BANDED, "banded"),
    ((17, 5, 3, 45), [0, 2], BANDED, "banded"),
    *(((3, n), [1], REVISITED, "rows-revisited") for n in (20_000, 20_001, 20_003)),
    ((7, 3, 3001), [0, 2], REVISITED, "rows-revisited"),
    *(((3, 3001, n), [1], REVISITED, "periodic-revisited") for n in (3, 4, 101)),
    ((1, 70_001), [1], {}, "rows-split+apply"),
    ((8, 3, 9001), [0, 2], TWO_PASS, "rows-split+apply"),
    ((20_000, 3), [0], TWO_PASS | STRIDED, "split+apply"),
    ((4, 2001), [0], TWO_PASS | QUADS, "columns+apply"),
    ((9000, 260), [0], {}, "columns-split+merge+flat"),
    ((200, 67), [0], FLAT | QUADS, "columns+flat"),
    ((2, 5, 300, 2), [0, 1, 3], FLAT, "strided+flat"),
    ((3, 70_001), [1], FLAT, "rows-mailed+flat"),
    ((3, 30_001, 3), [1], FLAT, "mailed+flat"),
]


@pytest.mark.parametrize("dtype", ["float32", "float16"])
@pytest.mark.parametrize(("shape", "axes", "tunables", "ran"), EVERY_VARIANT)
def test_every_variant(ticketed_device, shape, axes, tunables, ran, dtype):
    x = random_array(shape, dtype)
    assert check(ticketed_device, MVN, [x], {"axes": axes}, **tunables).endswith(ran)


@pytest.mark.parametrize(("shape", "axes", "tunables", "ran"), EVERY_VARIANT)
def test_a_large_mean_does_not_cancel_and_constants_give_zero(device, shape, axes, tunables, ran):
    x = random_array(shape, "float32") + 30_000
    check(device, MVN, [x], {"axes": axes}, **tunables)
    for constant in (np.full(shape, value, np.float32) for value in (0.1, -3e38)):
        (y,), _ = run(device, MVN, [constant], {"axes": axes}, **tunables)
        assert not y.any()


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize("shape", [(3, 29, 7), (3, 29, 131), (3, 3, 131), (3, 701, 1), (301, 9, 3)])
def test_a_nan_stays_in_its_slice(device, shape, dtype):
    """Lanes load beyond their slices, and share words with other slices."""
    x = random_array(shape, dtype)
    x[0, -1, -1] = x[2, 0, 0] = np.nan
    (y,), _ = run(device, MVN, [x], {"axes": [1]})
    wanted = np.broadcast_to(np.isnan(x).any(axis=1, keepdims=True), shape)
    np.testing.assert_array_equal(np.isnan(y), wanted)


@pytest.mark.parametrize("shape", [(1, 1_000_000), (3, 70_001), (1, 3001, 5), (1, 70_001, 3)])
def test_an_outlier_in_first_place_does_not_cost_the_others_their_digits(device, shape):
    x = random_array(shape, "float32")
    x[:, 0] = 1e6
    check(device, MVN, [x], {"axes": [1]})


def test_a_fused_sum_of_bfloat16_rounds_its_ties_to_even(device):
    x = np.tile(np.float32([-1, 1]), (5, 32)).astype(ml_dtypes.bfloat16)
    scale, bias = np.full(64, 2**-8, x.dtype), np.full(64, 1, x.dtype)
    (y,), _ = run(device, "LayerNormalization", [x, scale, bias], {"epsilon": 0.0})
    np.testing.assert_array_equal(y, x * scale + bias)


@pytest.mark.parametrize("mask", [-np.inf, np.finfo(np.float32).min])
@pytest.mark.parametrize("variant", ["resident", "two-pass"])
def test_softmax_masks(device, mask, variant):
    x = random_array((3, 9001), "float32")
    x[:, :8000] = mask
    check(device, "Softmax", [x], variant=variant)


@pytest.mark.parametrize("op", ["Softmax", "LogSoftmax"])
@pytest.mark.parametrize("length", [3, 700])
def test_one_infinity_makes_its_whole_row_nan(device, op, length):
    x = random_array((2, length), "float32")
    x[0, 1] = np.inf
    (y,), _ = run(device, op, [x])
    assert np.isnan(y[0]).all()
    assert np.isfinite(y[1]).all()
