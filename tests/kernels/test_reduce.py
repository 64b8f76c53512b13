import math

import numpy as np
import pytest
from guarded import check, random_array, run, shapes, shapes_and_axes
from hypothesis import given
from hypothesis import strategies as st
from schedules import any_schedule, scheduled

import onnx_wgpu as ow

NORM_TYPES = ["float32", "float16", "bfloat16", "int32", "uint32", "int64", "uint64"]
ARG_TYPES = [*NORM_TYPES, "int8", "uint8", "int16", "uint16"]


@given(shapes_and_axes(), st.sampled_from(NORM_TYPES), st.booleans(), st.data())
def test_reduce_l2(any_device, problem, dtype, keepdims, data):
    shape, axes = problem
    inputs = [random_array(shape, dtype), np.array(axes)]
    with any_schedule(data):
        check(any_device, "ReduceL2", inputs, {"keepdims": keepdims})


@given(shapes(), st.sampled_from(ARG_TYPES), st.booleans(), st.data())
def test_arg_extremes_break_ties_across_threads(any_device, shape, dtype, last, data):
    x = random_array(shape, "int8", spread=3).astype(random_array((), dtype).dtype)
    attributes = {"axis": data.draw(st.integers(0, len(shape) - 1)), "select_last_index": last}
    with any_schedule(data):
        check(any_device, data.draw(st.sampled_from(["ArgMin", "ArgMax"])), [x], attributes)


@given(
    shapes_and_axes(), st.sampled_from(["Sum", "Mean", "Min", "Max", "L1", "SumSquare"]), st.data()
)
def test_other_reductions(device, problem, kind, data):
    shape, axes = problem
    dtype = data.draw(st.sampled_from(["float32", "float16", "int32", "int64"]))
    # Small whole numbers make every order of summation exact.
    x = random_array(shape, "int8", spread=1).astype(dtype)
    with any_schedule(data):
        check(device, f"Reduce{kind}", [x, np.array(axes)])


@given(shapes_and_axes(), st.data())
def test_log_sum_exp_does_not_overflow(device, problem, data):
    shape, axes = problem
    x = random_array(shape, "float32") + 200
    with any_schedule(data):
        check(device, "ReduceLogSumExp", [x, np.array(axes)])


THREAD = {"mapping": "thread"}
QUADS, STRIDED = ({"mapping": "teams", "loads": loads} for loads in ("quads", "strided"))
WHOLE, LAST, SECOND = ({"combine": way} for way in ("workgroup", "last-workgroup", "second-pass"))
#: So that a thread has rounds that are whole, before the one that is not.
LOOPING = WHOLE | {"team_size": 32, "items": 4}
EVERY_PATH = [
    ((1001, 13), [1], THREAD),
    ((333, 5, 3), [1], THREAD),
    ((5, 2, 67, 9), [1, 3], THREAD),
    ((1001, 3), [1], QUADS),
    *(((3, n), [1], QUADS | LOOPING) for n in (4095, 4096, 4097)),
    ((3, 4099), [1], QUADS | WHOLE | {"team_size": 256}),
    ((3, 16383), [1], QUADS | LAST),
    ((9001, 33), [0], STRIDED | LAST | {"team_size": 8, "splits": range(9, 33)}),
    ((3, 16385), [1], QUADS | SECOND),
    ((1, 600_001), [1], QUADS | SECOND | {"splits": range(257, 1025)}),
    ((1000, 5, 3), [0, 2], QUADS | LAST),
    ((9, 5, 200), [0, 2], QUADS | LOOPING),
    *(((5000, n), [0], QUADS | LOOPING) for n in (8, 15)),
    ((333, 6, 3), [1], QUADS),
    ((70, 3, 12, 6), [0, 2], QUADS | LAST),
    ((9000, 131), [0], QUADS | SECOND),
    ((3, 1067, 31), [1], STRIDED | LOOPING),
    ((67, 130, 3), [0, 2], STRIDED | WHOLE),
    ((9001, 7), [0], STRIDED | LAST),
]


@pytest.mark.parametrize("dtype", ["float32", "float16"])
@pytest.mark.parametrize(("shape", "axes", "schedule"), EVERY_PATH, ids=str)
def test_every_path(device, shape, axes, schedule, dtype):
    """The sums are exact, so that not even one element can go missing or count twice."""
    x = np.where(random_array(shape, "float32") < 0, -1, 1).astype(dtype)
    with scheduled(**schedule):
        (y,), _ = run(device, "ReduceSum", [x, np.array(axes)])
    np.testing.assert_array_equal(y, x.sum(tuple(axes), np.float64, keepdims=True))


def test_every_subgroup_of_a_large_team_counts(device):
    x = 1 + np.eye(16, dtype=np.float32).repeat(256, axis=1)
    with scheduled(team_size=256, combine="workgroup"):
        check(device, "ReduceL2", [x, np.array([1])])


@pytest.mark.parametrize(
    ("tunables", "variant"),
    [
        ({"loads": "strided", "combine": "workgroup", "items": 2}, "strided"),
        ({"loads": "quads", "combine": "second-pass", "workgroup_size": 512}, "columns-split+"),
        ({"loads": "quads", "combine": "workgroup", "workgroup_size": 64}, "columns"),
        ({"variant": "thread", "loads": "quads", "combine": "last-workgroup"}, "columns-combined"),
    ],
)
def test_tunables_are_followed_as_far_as_they_fit(device, tunables, variant):
    x = random_array((5003, 31), "float32")
    assert check(device, "ArgMin", [x], {"axis": 0}, **tunables).startswith(variant)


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


@pytest.mark.parametrize("combine", ["workgroup", "last-workgroup"])
def test_nan_wins_in_any_split(device, combine):
    x = random_array((4, 50_001), "float32")
    x[0, 49_999] = x[1, [7, 30_000]] = np.nan
    for last in (0, 1):
        check(device, "ArgMin", [x], {"axis": 1, "select_last_index": last}, combine=combine)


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
    with scheduled(team_size=64, combine="workgroup"):
        (actual,), _ = run(device, "ReduceL2", [x])
    assert actual.item() == math.isqrt(sum(v * v for v in x[0].tolist()))


@pytest.mark.parametrize("dtype", ["float32", "int8"])
def test_positions_as_uint32(device, dtype):
    x = random_array((5, 301), dtype)
    found = ow.ops.arg_min(
        ow.asarray(x, device=device), axis=1, keepdims=False, index_dtype="uint32"
    )
    np.testing.assert_array_equal(found.numpy(), x.argmin(1).astype(np.uint32), strict=True)
