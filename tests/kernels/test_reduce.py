import math

import numpy as np
import pytest
from guarded import check, random_array, run, shapes, shapes_and_axes
from hypothesis import given
from hypothesis import strategies as st

import onnx_wgpu as ow

NORM_TYPES = ["float32", "float16", "bfloat16", "int32", "uint32", "int64", "uint64"]
ARG_TYPES = [*NORM_TYPES, "int8", "uint8", "int16", "uint16"]
VARIANTS = st.sampled_from(["auto", "whole", "split", "periodic", "gathered"])
LOADS = st.sampled_from(["auto", "quads", "strided"])


@given(shapes_and_axes(), st.sampled_from(NORM_TYPES), VARIANTS, LOADS, st.booleans())
def test_reduce_l2(any_device, problem, dtype, variant, loads, keepdims):
    shape, axes = problem
    inputs = [random_array(shape, dtype), np.array(axes)]
    check(any_device, "ReduceL2", inputs, {"keepdims": keepdims}, variant=variant, loads=loads)


@given(shapes(), st.sampled_from(ARG_TYPES), VARIANTS, st.booleans(), st.data())
def test_arg_extremes_break_ties_across_threads(any_device, shape, dtype, variant, last, data):
    x = random_array(shape, "int8", spread=3).astype(random_array((), dtype).dtype)
    attributes = {"axis": data.draw(st.integers(0, len(shape) - 1)), "select_last_index": last}
    op = data.draw(st.sampled_from(["ArgMin", "ArgMax"]))
    check(any_device, op, [x], attributes, variant=variant, loads=data.draw(LOADS))


@given(
    shapes_and_axes(), st.sampled_from(["Sum", "Mean", "Min", "Max", "L1", "SumSquare"]), st.data()
)
def test_other_reductions(device, problem, kind, data):
    shape, axes = problem
    dtype = data.draw(st.sampled_from(["float32", "float16", "int32", "int64"]))
    # Small whole numbers make every order of summation exact.
    x = random_array(shape, "int8", spread=1).astype(dtype)
    check(device, f"Reduce{kind}", [x, np.array(axes)], variant=data.draw(VARIANTS))


@given(shapes_and_axes(), VARIANTS)
def test_log_sum_exp_does_not_overflow(device, problem, variant):
    shape, axes = problem
    x = random_array(shape, "float32") + 200
    check(device, "ReduceLogSumExp", [x, np.array(axes)], variant=variant)


@pytest.mark.parametrize("dtype", ["float32", "float16"])
@pytest.mark.parametrize(
    ("shape", "axes", "variant", "loads", "ran"),
    [
        ((1001, 8), [1], "auto", "auto", "short"),
        ((1001, 16), [1], "short", "auto", "short"),
        ((1001, 17), [1], "auto", "auto", "rows"),
        ((1001, 3), [1], "whole", "auto", "rows"),
        ((333, 5, 3), [1], "short", "auto", "short"),
        ((3, 13_001, 7), [0, 2], "auto", "auto", "gathered"),
        ((5, 2, 67, 33), [1, 3], "gathered", "auto", "gathered"),
        ((2, 37, 3, 5), [0, 2], "gathered", "auto", "gathered"),
        ((1001, 23), [1], "gathered", "auto", "gathered"),
        ((333, 6, 3), [1], "auto", "quads", "columns"),
        *(((3, n), [1], "whole", "auto", "rows") for n in (4095, 4096, 4097)),
        *(((3, n), [1], "split", "auto", "rows-mailed") for n in (16383, 16384, 16385)),
        *(((5000, n), [0], "whole", "quads", "columns") for n in (2, 8, 15)),
        *(((9000, n), [0], "split", "quads", "columns-mailed") for n in (2, 8)),
        ((9000, 131), [0], "split", "quads", "columns-split+merge"),
        ((1000, 5, 3), [0, 2], "split", "quads", "rows-mailed"),
        ((70, 3, 12, 6), [0, 2], "split", "quads", "columns-mailed"),
        *(((3, n, 131), [1], "whole", "strided", "strided") for n in (3, 64, 67)),
        ((67, 130, 3), [0, 2], "whole", "auto", "strided"),
        ((9001, 7), [0], "split", "auto", "strided-mailed"),
        ((301, 67, 6), [1], "periodic", "auto", "periodic"),
        *(((3, 9001, n), [1], "periodic", "auto", "periodic-mailed") for n in (2, 7, 12)),
        ((3001, 5, 3), [0, 2], "periodic", "auto", "periodic-mailed"),
        ((301, 255), [0], "periodic", "auto", "periodic-split+merge"),
    ],
)
def test_every_variant(ticketed_device, shape, axes, variant, loads, ran, dtype):
    inputs = [random_array(shape, dtype), np.array(axes)]
    assert check(ticketed_device, "ReduceL2", inputs, variant=variant, loads=loads).endswith(ran)


@pytest.mark.parametrize(
    "tunables",
    [{"unroll": 8}, {"workgroup_size": 64}, {"workgroup_size": 512}, {"split_groups": 128}],
    ids=str,
)
@pytest.mark.parametrize("axis", [0, 1])
def test_tunables_keep_the_result(device, tunables, axis):
    check(device, "ArgMin", [random_array((523, 1031), "float32")], {"axis": axis}, **tunables)


@pytest.mark.parametrize("scale", [1e-36, 1e-25, 6e-14, 1.0, 2e13, 1e25, 1e35])
@pytest.mark.parametrize("axis", [0, 1])
def test_norm_is_right_where_squares_are_out_of_range(device, scale, axis):
    x = (1 + np.abs(random_array((300, 301), "float32"))) * np.float32(scale) / 2
    (actual,), _ = run(device, "ReduceL2", [x, np.array([axis])], {"keepdims": 0})
    np.testing.assert_allclose(actual, np.linalg.norm(x.astype(np.float64), axis=axis), rtol=1e-5)


@pytest.mark.parametrize("dtype", ["int32", "uint32", "int64", "uint64"])
def test_integer_norm_is_the_exact_floor_and_saturates(device, dtype):
    info, rng = np.iinfo(dtype), np.random.default_rng(0)
    x = rng.integers(info.min, info.max, (info.bits * 4, 37), dtype, endpoint=True)
    x >>= (np.arange(len(x)) // 4).astype(dtype)[:, None]
    x[1::4, 1:] = 0  # Perfect squares.
    (actual,), _ = run(device, "ReduceL2", [x, np.array([1])], {"keepdims": 0})
    roots = [min(math.isqrt(sum(v * v for v in row)), info.max) for row in x.tolist()]
    assert actual.tolist() == roots


def test_an_index_above_the_range_of_float32_is_exact(device):
    x = np.ones(2**24 + 7, np.uint8)
    x[2**24 + 3] = 0
    assert ow.ops.arg_min(x).numpy().tolist() == [2**24 + 3]


@pytest.mark.parametrize("variant", ["whole", "split"])
def test_nan_wins_in_any_piece(device, variant):
    x = random_array((4, 50_001), "float32")
    x[0, 49_999] = x[1, [7, 30_000]] = np.nan
    for last in (0, 1):
        check(device, "ArgMin", [x], {"axis": 1, "select_last_index": last}, variant=variant)


@pytest.mark.parametrize("op", ["ArgMin", "ArgMax"])
@pytest.mark.parametrize("last", [0, 1])
def test_every_nan_ties_with_the_others_and_beats_the_infinities(device, op, last):
    magnitudes = np.uint32([0, 1, 0x7F7FFFFF, 0x7F800000, 0x7F800001, 0x7FC00000, 0x7FFFFFFF])
    values = np.append(magnitudes, magnitudes | 0x80000000).view(np.float32)
    rows = np.stack(np.meshgrid(values, values, values), -1).reshape(-1, 3)
    check(device, op, [np.tile(rows, 3)], {"axis": 1, "select_last_index": last})


@pytest.mark.parametrize(("op", "last"), [("ArgMin", 0), ("ArgMax", 1)])
@pytest.mark.parametrize(("dtype", "infinity"), [("float16", 0x7C00), ("bfloat16", 0x7F80)])
def test_a_position_within_a_narrow_key_changes_no_order(device, op, last, dtype, infinity):
    magnitudes = np.uint16([0, 1, 2, infinity - 1, infinity, infinity + 1, 0x7FFF])
    values = np.append(magnitudes, magnitudes | 0x8000).view(random_array((), dtype).dtype)
    rows = np.stack(np.meshgrid(values, values, values), -1).reshape(-1, 3)
    check(device, op, [np.tile(rows, 3)], {"axis": 1, "select_last_index": last})


@pytest.mark.parametrize("beyond", [0, 1])
@pytest.mark.parametrize(("dtype", "size"), [("float16", 1 << 13), ("int16", 1 << 16)])
def test_the_last_position_that_fits_in_a_narrow_key(device, dtype, size, beyond):
    x = np.full((3, size + beyond), 32767 if dtype == "int16" else np.inf, dtype)
    x[1, -1] = x[2, 0] = -5
    for last, wanted in (0, [0, x.shape[1] - 1, 0]), (1, [x.shape[1] - 1, x.shape[1] - 1, 0]):
        (y,), _ = run(device, "ArgMin", [x], {"axis": 1, "select_last_index": last})
        assert y.ravel().tolist() == wanted


def test_small_squares_carry_into_the_upper_words_of_an_integer_norm(device):
    """The first two nearly fill 64 bits, so that one of the small squares overflows them."""
    x = np.full((1, 4000), 30_000, np.int64)
    x[0, :2] = 2**32 - 1, 30_001
    (actual,), _ = run(device, "ReduceL2", [x], workgroup_size=64, variant="whole")
    assert actual.item() == math.isqrt(sum(v * v for v in x[0].tolist()))
