from math import prod

import ml_dtypes
import numpy as np
import onnx.parser
import pytest
from guarded import check, random_array, run, shapes, shapes_and_axes
from hypothesis import given
from hypothesis import strategies as st
from schedules import any_schedule, scheduled

import onnx_wgpu as ow

MVN = "MeanVarianceNormalization"
FLOATS = st.sampled_from(["float32", "float16", "bfloat16"])


@given(shapes_and_axes(), FLOATS, st.data())
def test_mean_variance_normalization(any_device, problem, dtype, data):
    shape, axes = problem
    with any_schedule(data):
        check(any_device, MVN, [random_array(shape, dtype)], {"axes": axes})


@given(shapes(), FLOATS, st.sampled_from(["Softmax", "LogSoftmax"]), st.data())
def test_softmax(any_device, shape, dtype, op, data):
    axis = data.draw(st.integers(0, len(shape) - 1))
    with any_schedule(data):
        check(any_device, op, [random_array(shape, dtype)], {"axis": axis})


@given(shapes(), st.sampled_from(["LayerNormalization", "RMSNormalization"]), st.data())
def test_scale_is_fused_into_the_store(any_device, shape, op, data):
    axis = data.draw(st.integers(0, len(shape) - 1))
    inputs = [random_array(shape, "float32"), random_array(shape[axis:], "float32", 1)]
    with any_schedule(data):
        assert "map" not in check(any_device, op, inputs, {"axis": axis})


QUADS, STRIDED = {"loads": "quads"}, {"loads": "strided"}
TEAMS, COLUMNS, SHARED, TWO_PASS, FLAT = (
    {"variant": name} for name in ("teams", "column-tiles", "shared-tiles", "two-pass", "flat")
)
EVERY_PATH = [
    ((1001, 2), [1], SHARED),
    ((1001, 99), [1], SHARED),
    ((41, 5, 7, 3), [1, 3], SHARED | {"outer_axes": 0}),
    ((301, 9, 3), [1], SHARED | {"outer_axes": 0, "team_size": 1}),
    ((6, 1001, 11), [0, 2], SHARED | {"outer_axes": 1}),
    ((2, 1001, 3, 7), [0, 2], SHARED | {"outer_axes": 1}),
    ((1001, 17), [1], TEAMS),
    *(((3, n), [1], TEAMS | {"items": range(4, 17)}) for n in (4093, 4096)),
    *(((2, 65, n), [1], TEAMS) for n in (3, 64, 130)),
    ((5, 9, 301), [0, 2], TEAMS),
    *(((3, 29, n), [1], COLUMNS) for n in (2, 7, 130, 301)),
    ((19, 101, 7), [0, 2], COLUMNS),
    ((3, 5, 17, 45), [0, 2], COLUMNS),
    ((17, 5, 3, 45), [0, 2], COLUMNS),
    ((1, 70_001), [1], TWO_PASS | {"splits": range(33, 257)}),
    ((3, 12_288), [1], TWO_PASS | {"splits": range(5, 9)}),
    ((8, 3, 1001), [0, 2], TWO_PASS | {"splits": range(2, 5)}),
    ((20_000, 3), [0], TWO_PASS | STRIDED),
    ((4, 2001), [0], TWO_PASS | QUADS),
    ((900, 260), [0], FLAT | QUADS | {"combine": "second-pass"}),
    ((2, 5, 300, 2), [0, 1, 3], FLAT | STRIDED | {"combine": "workgroup"}),
    ((3, 70_001), [1], FLAT | {"combine": "last-workgroup"}),
]


@pytest.mark.parametrize("dtype", ["float32", "float16"])
@pytest.mark.parametrize(("shape", "axes", "schedule"), EVERY_PATH, ids=str)
def test_every_path(device, shape, axes, schedule, dtype):
    """On a slope, statistics that miss a part of the slice are far off."""
    x = random_array(shape, "float32") + np.linspace(0, 8, prod(shape)).reshape(shape)
    with scheduled(**schedule):
        check(device, MVN, [x.astype(dtype)], {"axes": axes})


@pytest.mark.parametrize(("shape", "axes", "schedule"), EVERY_PATH, ids=str)
def test_a_large_mean_does_not_cancel_and_constants_give_zero(device, shape, axes, schedule):
    with scheduled(**schedule):
        check(device, MVN, [random_array(shape, "float32") + 30_000], {"axes": axes})
        for constant in (np.full(shape, value, np.float32) for value in (0.1, -3e38)):
            (y,), _ = run(device, MVN, [constant], {"axes": axes})
            assert not y.any()


@pytest.mark.parametrize("schedule", [TEAMS, COLUMNS | {"items": 16}], ids=str)
def test_softmax_of_narrow_columns_without_subgroups(baseline_device, schedule):
    with scheduled(**schedule):
        check(baseline_device, "Softmax", [random_array((3, 61, 131), "float16")], {"axis": 1})


@pytest.mark.parametrize(
    ("shape", "schedule"), [((5, 301, 1), TEAMS), ((3, 29, 7), TEAMS), ((3, 29, 7), COLUMNS)]
)
def test_narrow_elements_are_stored_as_wide_ones(device, shape, schedule):
    text = f"""<ir_version: 10, opset_import: ["": 18]>
        g(float16{list(shape)} x) => (float{list(shape)} y) {{
            wide = Cast<to = 1>(x)
            y = Softmax<axis = 1>(wide) }}"""
    x = random_array(shape, "float16")
    with scheduled(**schedule):
        session = ow.InferenceSession(onnx.parser.parse_model(text), device=device)
        (y,) = session.run(None, {"x": x})
    powers = np.exp(x.astype(np.float64))
    np.testing.assert_allclose(y, powers / powers.sum(1, keepdims=True), rtol=1e-5)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize(
    ("shape", "schedule"),
    [
        ((3, 29, 7), COLUMNS),
        ((3, 29, 131), COLUMNS),
        ((3, 3, 131), TEAMS),
        ((3, 701, 1), TEAMS),
        ((301, 9, 3), SHARED),
        ((3, 701, 3), FLAT),
    ],
)
def test_a_nan_stays_in_its_slice(device, shape, schedule, dtype):
    """Lanes load beyond their slices, and share words with other slices."""
    x = random_array(shape, dtype)
    x[0, -1, -1] = x[2, 0, 0] = np.nan
    with scheduled(**schedule):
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
@pytest.mark.parametrize("variant", ["teams", "two-pass"])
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
