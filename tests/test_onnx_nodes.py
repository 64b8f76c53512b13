"""Each of ONNX's node tests passes at its own tolerance, or is listed as refused or disputed."""

import numpy as np
import onnx
import pytest
from node_suite import (
    DISPUTED,
    OVERHANG,
    REFUSALS,
    STEPWISE_SOFTMAX,
    as_array,
    assert_close,
    check_case,
    expected_refusals,
    node_tests,
)
from onnx.reference import ReferenceEvaluator
from onnx.reference.op_run import OpRun

import onnx_wgpu as ow
from onnx_wgpu import backend

IS_ONNX_1_23 = onnx.__version__.startswith("1.23.")
UNPOOL = "test_maxunpool_export_with_output_shape"
CORNERS = [f"test_resize_downsample_scales_{mode}_align_corners" for mode in ("linear", "cubic")]
#: Tests whose expected data onnx 1.24 corrected. Each has a test of its own below.
OUTDATED = {UNPOOL, *CORNERS} if IS_ONNX_1_23 else set()


@pytest.mark.parametrize("name", sorted(node_tests().keys() - DISPUTED.keys() - OUTDATED))
def test_node(name, device):
    try:
        check_case(node_tests()[name], device)
    except ow.UnsupportedError:
        if name not in expected_refusals():
            raise
    else:
        assert name not in expected_refusals(), f"it passes: take it out of {REFUSALS.name}"


# The epsilon attribute came with onnx 1.24, and its test with it.
@pytest.mark.parametrize("name", sorted(node_tests().keys() & {"test_mvn_epsilon"}))
def test_a_float64_case_passes_in_float32(name, device):
    case = node_tests()[name]
    (((x,), (want,)),) = case.data_sets
    (node,) = case.model.graph.node
    (got,) = backend.run_node(node, [as_array(x).astype(np.float32)], device)
    assert_close(got, as_array(want).astype(np.float32), case.rtol, case.atol)


def test_an_average_leaves_out_the_overhang_of_ceil_mode(device):
    """The last window of each axis has 4 of its 5 taps on the input, and there is no padding.

    onnx 1.23 divides by 4, as we do. Later releases divide by 5.
    """
    case = node_tests()[OVERHANG]
    ((inputs, (want,)),) = case.data_sets
    if not IS_ONNX_1_23:
        factor = np.array([1] * 8 + [5 / 4], np.float32)
        want = want * factor * factor[:, None] * factor[:, None, None]
    (got,) = backend.run_model(case.model, inputs, device)
    assert_close(got, want, case.rtol, case.atol)


class Softmax(OpRun):
    """Replaces the reference's own, and rounds only once."""

    def _run(self, x, axis=-1):
        terms = np.exp(x.astype(np.float64))
        return ((terms / terms.sum(axis, keepdims=True)).astype(x.dtype),)


@pytest.mark.parametrize("name", sorted(node_tests().keys() & {STEPWISE_SOFTMAX}))
def test_float16_softmax_is_rounded_once(name, device):
    case = node_tests()[name]
    ((inputs, _),) = case.data_sets
    feeds = {info.name: x for info, x in zip(case.model.graph.input, inputs, strict=True)}
    (want,) = ReferenceEvaluator(case.model, new_ops=[Softmax]).run(None, feeds)
    (got,) = backend.run_model(case.model, inputs, device)
    assert_close(got, want, case.rtol, case.atol)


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
