"""Resize at scales that float32 rounds, against ONNX Runtime and the oracle."""

from functools import partial

import numpy as np
import pytest
from against_runtime import assert_same, compare, compare_runs, one_node, theirs
from guarded import random_array, run
from onnx import numpy_helper

import onnx_wgpu as ow
from onnx_wgpu.bench.models import LoadedModel
from onnx_wgpu.bench.oracle import expected

COORDINATES = ["half_pixel", "asymmetric", "pytorch_half_pixel", "half_pixel_symmetric"]
DECIMALS = [(0.1, 0.2), (0.3, 0.6), (0.7, 0.9), (1 / 3, 2 / 3), (1.1, 1.3), (1.7, 2.2), (1.01, 1)]


def image(height, width):
    return np.arange(height * width, dtype=np.float32).reshape(1, 1, height, width)


def scaled(x, scales):
    return [x, None, np.float32([1, 1, *scales])]


@pytest.mark.parametrize("rounding", ["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"])
@pytest.mark.parametrize("coordinates", COORDINATES)
def test_nearest_picks_the_same_pixels(device, coordinates, rounding):
    attributes = {"coordinate_transformation_mode": coordinates, "nearest_mode": rounding}
    by_sizes = [[image(30, 70), None, None, np.array([1, 1, *to])] for to in ((21, 49), (33, 14))]
    for inputs in [*(scaled(image(30, 70), scales) for scales in DECIMALS), *by_sizes]:
        actual = compare(device, "Resize", inputs, attributes, exact=True)
        assert_same(expected("Resize", inputs, attributes), actual, exact=True)


@pytest.mark.parametrize("mode", ["linear", "cubic"])
@pytest.mark.parametrize("coordinates", [*COORDINATES, "align_corners"])
def test_interpolation_has_the_same_sizes(device, coordinates, mode):
    attributes = {"coordinate_transformation_mode": coordinates, "mode": mode}
    for scales in DECIMALS:
        inputs = scaled(random_array([1, 2, 10, 20], "float32"), scales)
        actual = compare(device, "Resize", inputs, attributes, rtol=1e-5, atol=1e-5 * 20)
        if coordinates != "align_corners":  # The reference divides by an unrounded size there.
            assert_same(actual, expected("Resize", inputs, attributes))


@pytest.mark.parametrize("mode", ["nearest", "linear"])
def test_opset_10(mode):
    runs = [[image(10, 30), np.float32([1, 1, *scales])] for scales in [*DECIMALS, (0.6, 1.5)]]
    compare_runs("Resize", runs, {"mode": mode}, opset=10)
    for inputs in runs:
        oracle = expected("Resize", inputs, {"mode": mode}, opset=10)
        assert_same(oracle, theirs("Resize", inputs, {"mode": mode}, opset=10))


def test_a_decimal_scale_is_not_traced_again_at_every_size():
    runs = [scaled(image(n, n + 7), (0.7, 1.3)) for n in range(10, 40)]
    assert compare_runs("Resize", runs, {}, exact=True)["traces"] <= 3


@pytest.mark.parametrize("attributes", [{}, {"mode": "cubic"}, {"mode": "linear", "antialias": 1}])
def test_scales_that_are_fed_share_a_trace(attributes):
    x = random_array([1, 2, 19, 23], "float32")
    runs = [scaled(x, (0.3 + i / 20, 2 + i / 9)) for i in range(12)]
    assert compare_runs("Resize", runs, attributes, rtol=1e-4, atol=1e-4)["traces"] <= 2


def test_regions_that_are_fed_share_a_trace():
    x, sizes = random_array([1, 2, 19, 23], "float32"), np.array([1, 2, 5, 7])
    regions = [np.float32([0, 0, i / 31, 0.1, 1, 1, 0.9, 0.6 + i / 37]) for i in range(8)]
    attributes = {"mode": "linear", "coordinate_transformation_mode": "tf_crop_and_resize"}
    runs = [[x, region, None, sizes] for region in regions]
    assert compare_runs("Resize", runs, attributes, rtol=1e-4, atol=1e-4)["traces"] == 1


@pytest.mark.parametrize("coordinates", ["half_pixel", "align_corners", "asymmetric"])
@pytest.mark.parametrize(
    ("shape", "sizes"),
    [
        ((2, 3, 5, 7), (2, 3, 11, 12)),
        ((2, 3, 9, 7), (2, 3, 4, 9)),
        ((2, 5, 7, 8), (2, 9, 3, 8)),
        ((1, 2, 3, 4, 5), (1, 2, 5, 3, 7)),
        ((1, 1, 40_001), (1, 1, 70_003)),
    ],
)
def test_linear_interpolation_is_one_dispatch(device, shape, sizes, coordinates):
    """The last case's positions take 64 bits."""
    attributes = {"mode": "linear", "coordinate_transformation_mode": coordinates}
    x = wanted = random_array(shape, "float32")
    for axis, (size, count) in enumerate(zip(shape, sizes, strict=True)):
        j = np.arange(count)
        positions = {
            "half_pixel": (j + 0.5) * size / count - 0.5,
            "align_corners": j * (size - 1) / max(count - 1, 1),
            "asymmetric": j * size / count,
        }[coordinates]
        wanted = np.apply_along_axis(partial(np.interp, positions, np.arange(size)), axis, wanted)
    (y,), ran = run(device, "Resize", [x, None, None, np.int64(sizes)], attributes)
    assert ran in ("multilinear-quads", "multilinear-elements")
    np.testing.assert_allclose(y, wanted, 0, 2e-6)


def test_an_infinity_reaches_only_what_it_has_a_weight_in(device):
    x, attributes = np.float32([[0, np.inf, 2]]), {"mode": "linear"}
    attributes["coordinate_transformation_mode"] = "align_corners"
    (y,), _ = run(device, "Resize", [x, None, None, np.int64([1, 5])], attributes)
    assert y.tolist() == [[0, np.inf, np.inf, np.inf, 2]]


@pytest.mark.parametrize(("mode", "dispatches"), [("nearest", 1), ("linear", 4), ("cubic", 4)])
def test_fixed_sizes_take_a_gather_or_a_table_and_a_pass_for_each_axis(device, mode, dispatches):
    inputs = [image(20, 30), None, np.float32([1, 1, 1.3, 0.7])]
    model = one_node("Resize", inputs, {"mode": mode})
    scales = model.graph.input.pop()
    model.graph.initializer.append(numpy_helper.from_array(inputs[2], scales.name))
    feeds = {model.graph.input[0].name: inputs[0]}
    loaded = LoadedModel(ow.InferenceSession(model), feeds, device)
    assert loaded.dispatches == dispatches
    assert_same(loaded.default.outputs, run(device, "Resize", inputs, {"mode": mode})[0])
