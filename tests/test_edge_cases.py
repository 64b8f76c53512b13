"""Cases that other implementations get wrong, through ONNX's backend interface."""

import json
from pathlib import Path

import numpy as np
import pytest
from onnx import AttributeProto, helper

import onnx_wgpu as ow
from onnx_wgpu import backend
from onnx_wgpu.core.dtypes import as_dtype

CASES = json.loads((Path(__file__).parent / "data" / "edge-cases.json").read_text())


def array(tensor):
    values = [float(value) if isinstance(value, str) else value for value in tensor["values"]]
    return np.array(values, as_dtype(tensor["dtype"]).numpy).reshape(tensor["shape"])


def run(case, device):
    names = [f"x{i}" if tensor else "" for i, tensor in enumerate(case["inputs"])]
    node = helper.make_node(case["op"], names, ["y"])
    for name, value in case["attrs"].items():
        kind = AttributeProto.INTS if value == [] else None
        node.attribute.append(helper.make_attribute(name, value, attr_type=kind))
    inputs = [array(tensor) for tensor in case["inputs"] if tensor]
    return backend.run_node(node, inputs, device, opset_version=case["opset"])[0]


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["name"])
def test_edge_case(case, device):
    if "error" in case["expected"]:
        with pytest.raises(ow.InvalidArgumentError, match=case["op"]):
            run(case, device)
        return
    got, want = run(case, device), array(case["expected"])
    assert (got.dtype, got.shape) == (want.dtype, want.shape)
    if as_dtype(want.dtype).is_float:
        got, want = got.astype(np.float64), want.astype(np.float64)
        np.testing.assert_allclose(got, want, case["rtol"], case["atol"], err_msg=case["why"])
    else:
        assert got.tolist() == want.tolist(), case["why"]
