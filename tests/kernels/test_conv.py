from dataclasses import replace

import numpy as np
import pytest
from guarded import check, random_array, run
from hypothesis import given
from hypothesis import strategies as st

import onnx_wgpu as ow

EXACT = {"exact": True}


def whole(shape, seed=0):
    return random_array(shape, "int8", seed, spread=3).astype(np.float32)


@st.composite
def problems(draw):
    rank = draw(st.integers(1, 3))

    def each(low, high, count=rank):
        return [draw(st.integers(low, high)) for _ in range(count)]

    group, channels = draw(st.sampled_from([1, 1, 3])), draw(st.sampled_from([1, 3, 8]))
    attributes = {"strides": each(1, 2), "dilations": each(1, 2), "pads": each(0, 2, 2 * rank)}
    x = whole((draw(st.integers(1, 2)), group * channels, *each(5, (40, 14, 7)[rank - 1])))
    filters = draw(st.sampled_from([1, 2, 7, 36]))
    return x, group, channels, filters, each(1, 3), {**attributes, "group": group}


@given(problems(), st.sampled_from(["auto", "64"]), st.sampled_from([0, 2]))
def test_conv(any_device, problem, tile, splits):
    x, group, channels, filters, kernel, attributes = problem
    inputs = [x, whole((group * filters, channels, *kernel), 1), whole((group * filters,), 2)]
    check(any_device, "Conv", inputs, attributes, tolerance=EXACT, tile=tile, splits=splits)


@given(problems())
def test_conv_transpose_is_the_adjoint_of_conv(device, problem):
    x, group, channels, filters, kernel, attributes = problem
    weights = whole((group * channels, filters, *kernel), 1)
    (y,), _ = run(device, "ConvTranspose", [x, weights], attributes)
    probe = whole(y.shape, 2)
    (back,), _ = run(device, "Conv", [probe, weights], attributes)
    assert np.vdot(y.astype(int), probe.astype(int)) == np.vdot(back.astype(int), x.astype(int))


@pytest.mark.parametrize("tile", ["32", "64", "128"])
@pytest.mark.parametrize(("side", "kernel"), [(8, 1), (7, 3)])
def test_every_tile(device, tile, side, kernel):
    inputs = [whole((3, 40, side, side)), whole((130, 40, kernel, kernel), 1)]
    attributes = {"auto_pad": "SAME_UPPER"}
    ran = check(device, "Conv", inputs, attributes, tolerance=EXACT, tile=tile, splits=1)
    assert ran.endswith(f"conv-{tile}")


def channels_last(channels, filters, kernel, group=1, dtype=np.float32):
    x = whole((2, *(9, 7, 6)[: len(kernel)], channels)).astype(dtype)
    return [x, whole((filters, *kernel, channels // group), 1).astype(dtype)]


def check_last(device, inputs, attributes, **tunables):
    node = "NhwcConv", inputs, attributes
    return check(device, *node, domain="com.microsoft", tolerance=EXACT, **tunables)


@pytest.mark.parametrize(("tile", "splits"), [("32", 2), ("128", 1), ("64", 4)])
def test_tiles_with_channels_last(device, tile, splits):
    inputs = channels_last(64, 136, (3, 2))
    ran = check_last(device, inputs, {"pads": [1, 0, 2, 1]}, tile=tile, splits=splits)
    assert ran.startswith(f"conv-{tile}-quads")


@pytest.mark.parametrize("tile", ["units-128", "units-128x64", "units-256x32"])
def test_matrix_units_with_channels_last(device, tile):
    if not device.executor.capabilities.matrix_units:
        pytest.skip("needs Dawn, and an adapter with matrix units")
    inputs = channels_last(64, 136, (3, 2), dtype=np.float16)
    assert check_last(device, inputs, {}, tile=tile, splits=1) == f"conv-{tile}-halves-taps"
    planes = [np.moveaxis(x, -1, 1) for x in inputs]
    assert tile in check(device, "Conv", planes, tolerance=EXACT, tile=tile, repack="always")


@pytest.mark.parametrize(("kernel", "run"), [((5,), 8), ((7, 3), 4), ((2, 3, 2), 2)])
def test_depthwise_with_channels_last(any_device, kernel, run):
    attributes = {"group": 12, "pads": [2] * len(kernel) + [1] * len(kernel)}
    inputs = channels_last(12, 12, kernel, 12)
    assert check_last(any_device, inputs, attributes, run=run).endswith("conv-depthwise")


def test_depthwise_is_direct(device):
    inputs = [whole((2, 19, 9, 11)), whole((19, 1, 3, 3), 1)]
    attributes = {"group": 19, "pads": [1] * 4}
    assert check(device, "Conv", inputs, attributes, tolerance=EXACT) == "conv-direct"


def test_conv_integer_pads_with_the_zero_point(device):
    x, w = random_array((2, 8, 9, 9), "uint8", 0, 255), random_array((12, 8, 3, 3), "int8", 1, 128)
    zeros = [np.uint8(131), random_array((12,), "int8", 2)]
    (y,), _ = run(device, "ConvInteger", [x, w, *zeros], {"pads": [1] * 4})
    centred = np.pad(x.astype(int) - 131, [(0, 0), (0, 0), (1, 1), (1, 1)])
    patches = np.lib.stride_tricks.sliding_window_view(centred, (3, 3), (2, 3))
    weights = w.astype(int) - zeros[1].reshape(12, 1, 1, 1)
    np.testing.assert_array_equal(y, np.einsum("nchwij,fcij->nfhw", patches, weights))


@pytest.mark.parametrize(("channels", "filters", "pad"), [(4, 4, 1), (24, 1, 0), (64, 3, 2)])
def test_few_filters_with_channels_last(any_device, channels, filters, pad):
    ran = check_last(any_device, channels_last(channels, filters, (3, 2)), {"pads": [pad] * 4})
    assert "conv-few-filters" in ran


@pytest.fixture(params=[True, False], ids=["subgroups", "plain"])
def roomy_device(device, request):
    own = device.executor.capabilities
    if own.compiles_slowly or own.workgroup_bytes < 32 << 10:
        pytest.skip("Winograd needs 32 KiB of workgroup memory, and a quick compiler")
    capabilities = replace(own, subgroups=own.subgroups and request.param)
    return ow.Device._with_capabilities(device.wgpu_device, capabilities)


@pytest.mark.parametrize(
    "attributes", [{}, {"pads": [1] * 4}, {"pads": [2, 0, 1, 5], "dilations": [2, 3]}]
)
def test_winograd_is_exact_on_whole_numbers(roomy_device, attributes):
    inputs = channels_last(24, 44, (3, 3))
    assert "conv-winograd" in check_last(roomy_device, inputs, attributes, winograd="always")


def test_winograd_gives_infinities_and_leaves_their_neighbours_alone(roomy_device):
    x, weights = whole((2, 8, 9, 10)), np.abs(whole((12, 8, 3, 3), 1)) + 1
    x[0, 3, 4, 5], x[1, 0, 0, 9], x[1, 7, 6, 2], x[1, 1, 3, 6] = np.inf, -np.inf, np.nan, 2.0**90
    ran = check(roomy_device, "Conv", [x, weights], {"pads": [1] * 4}, winograd="always")
    assert ran.endswith("conv-winograd")


@pytest.mark.parametrize(
    ("x", "weights", "strides"),
    [
        ((2, 3, 13, 18), (20, 3, 4, 4), [4, 4]),
        ((2, 1, 4, 9, 6), (8, 1, 2, 3, 2), [2, 3, 2]),
        ((5, 24, 1, 1), (7, 24, 1, 1), [1, 1]),
        ((5, 2, 11), (7, 2, 3), [3]),
    ],
)
def test_patches_that_do_not_overlap_make_a_product(device, x, weights, strides):
    inputs = [whole(x), whole(weights, 1), whole(weights[:1], 2)]
    ran = check(device, "Conv", inputs, {"strides": strides}, tolerance=EXACT)
    assert "matmul" in ran


@pytest.mark.parametrize(
    ("kernel", "attributes"),
    [
        ((16,), {"strides": [8], "pads": [4, 4]}),
        ((2, 6), {"strides": [2, 3], "pads": [0, 4, 1, 0], "output_padding": [1, 2]}),
        ((2, 2, 3), {"strides": [2, 2, 1]}),
    ],
)
def test_a_transposed_convolution_skips_the_gaps_of_its_stride(device, kernel, attributes):
    x = whole((2, 8, *(5, 4, 3)[: len(kernel)]))
    inputs = [x, whole((8, 6, *kernel), 1), whole((6,), 2)]
    ran = check(device, "ConvTranspose", inputs, attributes, tolerance=EXACT)
    assert not ran.endswith(("conv-32", "merge")), "the phases were not interleaved"
