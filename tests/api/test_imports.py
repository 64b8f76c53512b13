"""A start imports only what it needs."""

import subprocess
import sys

import pytest
import wgpu

from onnx_wgpu.gpu import webgpu
from onnx_wgpu.operators import registry

PROGRAM = """if True:
    import sys
    import numpy as np
    from onnx_wgpu import InferenceSession
    from onnx_wgpu.gpu import failures
    assert not failures._opened_in
    assert not {"onnx", "onnx_wgpu.compiler", "jinja2", "wgpu", "wgpudawn"} & set(sys.modules)
    import onnx
    session = InferenceSession(onnx.parser.parse_model(
        '<ir_version: 10, opset_import: ["": 18]> g (float[2] x) => (float[2] y) { y = Neg(x) }'
    ))
    assert session.run(None, {"x": np.float32([1, 2])})[0].tolist() == [-1, -2]
    assert "onnx_wgpu.operators.convolution.conv" not in sys.modules
    assert not {"onnx_wgpu.operators.arrays", "onnx_wgpu.operators.custom"} & set(sys.modules)"""


def test_importing_opens_no_device_and_a_run_imports_only_its_operators():
    subprocess.run([sys.executable, "-c", PROGRAM], check=True)


def test_every_operator_can_be_found_by_its_name():
    for operator in registry.all_operators():
        if (module := operator.function.__module__).startswith("onnx_wgpu.operators"):
            assert module in registry._homes()[operator.name]


def test_only_the_same_declaration_may_come_twice(monkeypatch):
    monkeypatch.setattr(registry, "_OPERATORS", {})
    for _ in range(2):
        registry.operator("Mine")(lambda x: x)
    with pytest.raises(ValueError, match="declared twice"):
        registry.operator("Mine")(lambda x: x)


def test_our_flags_are_wgpus():
    for kind in ("BufferUsage", "ShaderStage"):
        ours = {name: x for name, x in vars(getattr(webgpu, kind)).items() if name.isupper()}
        assert ours == {name: getattr(getattr(wgpu, kind), name) for name in ours}
