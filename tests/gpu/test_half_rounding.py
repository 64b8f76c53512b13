"""Rounding to float16 is left to the GPU only where that is seen to be right."""

from dataclasses import replace

import numpy as np
import onnx
import pytest

import onnx_wgpu as ow
from onnx_wgpu.gpu import half_rounding

ROUND_TRIP = "unpack2x16float(min(pack2x16float(vec2(value)), 0xfffffffeu)).x"
FAULTS = {
    "truncates": ("vec2(value, 0.0)", "vec2(bitcast<f32>(bitcast<u32>(value) & 0xffffe000u), 0.0)"),
    "saturates": ("vec2(value, 0.0)", "vec2(select(value, 65504.0, value == 1e30), 0.0)"),
    "flushes": ("vec2(value, 0.0)", "vec2(select(value, value * 0.0, abs(value) < 6e-5), 0.0)"),
    "drops the round trip": (ROUND_TRIP, "value"),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_gpu_that_rounds_otherwise_is_not_relied_on(device, monkeypatch, fault):
    probe = half_rounding._PROBE
    assert FAULTS[fault][0] in probe.source
    faulty = replace(probe, source=probe.source.replace(*FAULTS[fault]))
    monkeypatch.setattr(half_rounding, "_PROBE", faulty)
    assert not ow.Device.from_wgpu(device.wgpu_device).executor.capabilities.rounds_halves


def test_shaders_convert_as_the_probe_does(device, baseline_device):
    assert not baseline_device.executor.capabilities.rounds_halves
    if device.executor.adapter.backend == "Vulkan" and device.executor.adapter.is_software:
        assert device.executor.capabilities.rounds_halves
    capabilities = replace(device.executor.capabilities, rounds_halves=True)
    own = ow.Device._with_capabilities(device.wgpu_device, capabilities)
    ow.InferenceSession(there_and_back(), device=own).run(["y"], {"x": np.ones(999, np.float32)})
    (source,) = own.executor.pipelines._needed
    assert ROUND_TRIP in source


def there_and_back():
    return onnx.parser.parse_model(
        '<ir_version: 8, opset_import: ["": 17]> g '
        "(float[n] x) => (float16[n] h, float[n] y) { h = Cast<to = 10>(x) y = Cast<to = 1>(h) }"
    )


@pytest.mark.parametrize("which", ["device", "baseline_device"])
def test_every_tie_and_its_neighbours(request, which):
    halves = np.arange(0x7C00, dtype=np.uint16).view(np.float16).astype(np.float32)
    ties = (halves + np.append(halves[1:], np.float32(65536))) / 2
    x = np.concatenate([halves, ties, np.nextafter(ties, 0), np.nextafter(ties, np.inf)])
    x = np.concatenate([x, -x]).astype(np.float32)
    with np.errstate(over="ignore"):
        wanted = x.astype(np.float16)
    session = ow.InferenceSession(there_and_back(), device=request.getfixturevalue(which))
    for name, dtype in (("h", np.float16), ("y", np.float32)):  # Alone, so that y's casts fuse.
        assert session.run([name], {"x": x})[0].tobytes() == wanted.astype(dtype).tobytes()
