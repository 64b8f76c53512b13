"""What some shader compiler gets wrong unless a guard is there. These matter most under Wine."""

import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
import pytest
from guarded import check, random_array

import onnx_wgpu as ow
from onnx_wgpu import kernels
from onnx_wgpu.core.hardware import REFERENCE
from onnx_wgpu.gpu import adapters
from onnx_wgpu.kernels.aliases import without_aliases


@pytest.mark.parametrize("dtype", ["int64", "float16", "int8"])
def test_single_elements_are_loaded_from_the_right_part_of_a_word(device, dtype):
    x = random_array((3, 5, 7), dtype)
    check(device, "Transpose", [x], {"perm": [2, 0, 1]})
    check(device, "Gather", [x, np.array([-1, 0, -7, 3])], {"axis": 2})


def test_wrapped_padding_may_be_wider_than_the_data(device):
    check(
        device, "Pad", [random_array((3, 5), "float32"), np.array([7, 4, 2, 11])], {"mode": "wrap"}
    )


def test_a_logarithm_of_a_value_whose_range_is_known(device):
    x = random_array((99,), "float32")
    y = ow.ops.asinh(ow.asarray(x, device=device))
    np.testing.assert_allclose(y, np.arcsinh(x), rtol=1.5e-6)


def test_no_integers_are_reduced_by_a_subgroup_builtin():
    """NVIDIA's driver 580 sometimes skips that instruction. Floats take shuffles there."""
    users = {
        path.name.removesuffix(".wgsl.jinja")
        for path in Path(kernels.__file__).parent.rglob("*.wgsl*")
        if re.search(r"subgroup(Add|Min|Max|And|Or|Xor)\(", path.read_text("utf-8"))
    }
    assert users == {"exponentials", "half_norm", "moments", "norm"}


def test_aliases_are_expanded_in_code_alone():
    source = "alias A = f32;  // why\nalias B = array<A, 4>;\n// A B\nfn f(x: B) -> A { AB(); }\n"
    assert without_aliases(source) == "// A B\nfn f(x: array<f32, 4>) -> f32 { AB(); }\n"


@pytest.mark.parametrize(
    ("vendor", "backend", "trusted"),
    [("nvidia", "Vulkan", True), ("nvidia", "D3D12", False), ("apple", "Metal", False)],
)
def test_which_compilers_are_trusted(device, monkeypatch, vendor, backend, trusted):
    info = replace(device.executor.adapter, vendor=vendor, backend=backend)
    monkeypatch.setattr(adapters, "describe", lambda _: info)
    capabilities = adapters.capabilities_of(device.wgpu_device)
    assert capabilities.trusts_compiler == trusted
    assert capabilities.hoists_loads == (backend == "Metal" and device.engine == "wgpu")


@pytest.mark.parametrize("trusted", [False, True])
def test_only_a_trusted_compiler_can_fold_the_guards_away(device, trusted):
    capabilities = replace(device.executor.capabilities, trusts_compiler=trusted)
    own = ow.Device._with_capabilities(device.wgpu_device, capabilities)
    check(own, "MeanVarianceNormalization", [random_array((5, 99), "float32") + 3e4], {"axes": [1]})
    (source,) = own.executor.pipelines._needed
    assert "in_order(x - c.x)" in source
    assert bool(re.search(r"^const hidden_zero = 0u;", source, re.M)) == trusted
    assert ("hidden_zero = id.z;" in source) != trusted


@pytest.mark.parametrize("backend", ["D3D12", "Vulkan", "Metal"])
def test_which_compilers_are_slow(device, monkeypatch, backend):
    monkeypatch.setattr(
        adapters, "describe", lambda _: replace(device.executor.adapter, backend=backend)
    )
    assert adapters.capabilities_of(device.wgpu_device).compiles_slowly == (backend == "D3D12")


@pytest.fixture
def slow_device(device):
    capabilities = replace(device.executor.capabilities, compiles_slowly=True, hardware=REFERENCE)
    return ow.Device._with_capabilities(device.wgpu_device, capabilities)


def sources(device):
    return "".join(device.executor.pipelines._needed)


@pytest.mark.parametrize(
    ("shape", "axis"), [((7, 1001), 1), ((2, 70_000), 1), ((1001, 12), 0), ((333, 7), 0)]
)
@pytest.mark.parametrize(("op", "least", "most"), [("Pow", 1, 2), ("Mul", 2, 8)])
def test_a_slow_compiler_gets_few_copies_of_a_fused_load(slow_device, op, least, most, shape, axis):
    x, y = (abs(random_array(shape, "float32", seed)) + 0.5 for seed in (0, 1))
    graph = f"""<ir_version: 10, opset_import: ["": 18]>
        g(float{list(shape)} x, float{list(shape)} y) => (float[n] z) {{
            axes = Constant<value_ints = [{axis}]>()
            both = {op}(x, y)
            z = ReduceSum<keepdims = 0>(both, axes) }}"""
    model = onnx.parser.parse_model(graph).SerializeToString()
    (z,) = ow.InferenceSession(model, device=slow_device).run(None, {"x": x, "y": y})
    both = {"Pow": np.power, "Mul": np.multiply}[op](x.astype(np.float64), y)
    np.testing.assert_allclose(z, both.sum(axis), rtol=1e-5)
    assert "whole_end" not in sources(slow_device)
    assert f"let quad{least - 1} " in sources(slow_device)
    assert f"let quad{most} " not in sources(slow_device)


@pytest.mark.parametrize(("shape", "axis"), [((7, 1001), 1), ((2, 9001), 1), ((301, 5), 0)])
def test_a_slow_compiler_gets_a_short_scan_of_a_long_operation(slow_device, shape, axis):
    x = random_array(shape, "float32")
    y = ow.ops.log_cumsum_exp(ow.asarray(x, device=slow_device), axis=axis)
    np.testing.assert_allclose(y, np.logaddexp.accumulate(x.astype(np.float64), axis), 1e-5, 1e-6)
    assert "let x0 " in sources(slow_device)
    assert "let x2 " not in sources(slow_device)


@pytest.mark.parametrize("tile", ["128", "64", "32"])
def test_a_slow_compiler_gets_a_loop_over_the_depth_of_a_tile(slow_device, tile):
    inputs = [random_array((37, 150), "float32"), random_array((150, 19), "float32", 1)]
    check(slow_device, "MatMul", inputs, {}, tile=tile, splits=1)
    assert sources(slow_device).count("sum0 += ") == 4


def test_a_slow_compiler_gets_a_loop_over_many_taps(slow_device):
    x, weights = random_array((1, 4, 9, 9), "float32"), random_array((4, 1, 7, 7), "float32")
    assert check(slow_device, "Conv", [x, weights], {"group": 4}) == "conv-direct"
    assert "tap < p.taps" in sources(slow_device)


@pytest.mark.parametrize(
    ("shape", "axis", "variant"),
    [((10, 131), 0, "teams"), ((901, 131), 0, "two-pass"), ((301, 1279), 1, "auto")],
)
def test_a_slow_compiler_gets_few_quads_to_hold(slow_device, shape, axis, variant):
    x = random_array(shape, "float16")
    check(slow_device, "LogSoftmax", [x], {"axis": axis}, variant=variant)
    assert "let quad0 " in sources(slow_device)
    assert "let quad5 " not in sources(slow_device)


def test_a_slow_compiler_gets_few_words_to_hold(slow_device):
    x = random_array((101, 131), "float16")
    check(slow_device, "LogSoftmax", [x], {"axis": 0}, variant="column-tiles", items=16)
    assert "let words1 " in sources(slow_device)
    assert "let words2 " not in sources(slow_device)


@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_a_ragged_product_keeps_a_bad_column_to_itself(device, bad):
    a, b = np.ones((9, 8), np.float32), np.ones((8, 7), np.float32)
    b[3, [1, 6]] = bad
    y = ow.ops.matmul(ow.asarray(a, device=device), ow.asarray(b, device=device))
    np.testing.assert_array_equal(y, np.tile(b.sum(0), (9, 1)))
