"""Each of ONNX's node tests passes at its own tolerance, or is listed as refused or disputed."""

import re
from copy import copy

import numpy as np
import onnx
import pytest
from node_suite import (
    DISPUTED,
    INEXACT,
    OVERHANG,
    REFUSALS,
    as_array,
    assert_close,
    check_case,
    expected_refusals,
    node_tests,
    one_for_each_operator,
    with_open_sizes,
)
from onnx.reference import ReferenceEvaluator

import onnx_wgpu as ow
from onnx_wgpu import backend

IS_ONNX_1_23 = onnx.__version__.startswith("1.23.")
UNPOOL = "test_maxunpool_export_with_output_shape"
CORNERS = [f"test_resize_downsample_scales_{mode}_align_corners" for mode in ("linear", "cubic")]
#: Their expected data is whatever the installed ml_dtypes makes of an undefined cast.
NARROWINGS = [name for name in node_tests() if re.search(r"FLOAT(16)?_to_U?INT[24]", name)]
#: Tests whose expected data onnx 1.24 corrected.
OUTDATED = {UNPOOL, *CORNERS} if IS_ONNX_1_23 else set()
#: Each has a test of its own below.
SET_APART = {*NARROWINGS, *OUTDATED, *DISPUTED}


@pytest.mark.parametrize("name", sorted(node_tests().keys() - SET_APART))
def test_node(name, device):
    try:
        check_case(node_tests()[name], device)
    except ow.UnsupportedError:
        if name not in expected_refusals():
            raise
    else:
        assert name not in expected_refusals(), f"it passes: take it out of {REFUSALS.name}"


@pytest.mark.parametrize(
    "name",
    [
        pytest.param(name, marks=() if name in one_for_each_operator() else pytest.mark.thorough)
        for name in sorted(node_tests().keys() - SET_APART - expected_refusals())
        if "expanded" not in name
    ],
)
def test_node_with_symbolic_sizes(name, device):
    check_case(node_tests()[name], device, with_open_sizes)


def test_a_padded_average_does_not_count_the_overhang_of_ceil_mode(device):
    """The last window of each axis has 4 of its 5 taps on the input, and there is no padding.

    The data of onnx 1.24 divides by 5, and that of 1.23 by 4.
    """
    case = node_tests()[OVERHANG]
    ((inputs, (want,)),) = case.data_sets
    if not IS_ONNX_1_23:
        factor = np.array([1] * 8 + [5 / 4], np.float32)
        want = want * factor * factor[:, None] * factor[:, None, None]
    (got,) = backend.run_model(case.model, inputs, device)
    assert_close(got, want, case.rtol, case.atol)


@pytest.mark.parametrize("change", [copy, with_open_sizes])
@pytest.mark.parametrize("name", NARROWINGS)
def test_a_float_outside_a_sub_byte_integer_gives_zero(name, change, device):
    """The standard leaves it undefined. ml_dtypes 0.6 wraps, and 0.7 gives 0."""
    case = node_tests()[name]
    ((inputs, (want,)),) = case.data_sets
    want = as_array(want)
    fits = want.astype(np.float32) == np.trunc(as_array(inputs[0]))
    (got,) = backend.run_model(change(case.model), inputs, device)
    assert (got.dtype, got.shape) == (want.dtype, want.shape)
    np.testing.assert_array_equal(got.astype(np.int8), np.where(fits, want.astype(np.int8), 0))


def test_unpooled_indices_count_in_the_output_shape(device):
    """onnx 1.23 counts them in the default shape, and pads that."""
    case = node_tests()[UNPOOL]
    (((x, indices, shape), _),) = case.data_sets
    want = np.zeros(shape, x.dtype)
    want.put(indices, x)
    (got,) = backend.run_model(case.model, [x, indices, shape], device)
    np.testing.assert_array_equal(got, want, strict=True)


@pytest.mark.parametrize("name", CORNERS)
def test_aligned_corners_use_the_whole_output_size(name, device):
    """onnx 1.23 uses the size before it is rounded down, unless it is given as `sizes`."""
    case = node_tests()[name]
    (((x, scales), (shaped,)),) = case.data_sets
    node = onnx.NodeProto()
    node.CopyFrom(case.model.graph.node[0])
    node.input[:] = ["X", "", "", "sizes"]
    (want,) = ReferenceEvaluator(node).run(None, {"X": x, "sizes": np.array(shaped.shape)})
    (got,) = backend.run_model(case.model, [x, scales], device)
    assert_close(got, want, case.rtol, case.atol)


@pytest.mark.parametrize("name", sorted(INEXACT))
def test_an_inverse_transform_is_held_to_the_exact_result(name, device):
    """The data has the rounding of NumPy's float32 transform: 1.9e-7 where 0 is right."""
    case = node_tests()[name]
    ((inputs, _),) = case.data_sets
    exact = np.fft.ifft(inputs[0].astype(np.float64) @ [1, 1j], axis=1)
    (got,) = backend.run_model(case.model, inputs, device)
    want = np.stack([exact.real, exact.imag], -1).astype(np.float32)
    assert_close(got, want, case.rtol, case.atol)
