"""Each of ONNX's node tests passes at its own tolerance, or is on the list of refusals."""

import numpy as np
import pytest
from node_suite import REFUSALS, as_array, assert_close, check_case, expected_refusals, node_tests

import onnx_wgpu as ow
from onnx_wgpu import backend


@pytest.mark.parametrize("name", sorted(node_tests()))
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
