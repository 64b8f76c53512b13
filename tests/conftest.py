"""Devices that the tests share, and how far the tests go."""

import gc
import os
import tempfile
from dataclasses import replace

import pytest
from hypothesis import HealthCheck, settings

import onnx_wgpu as ow
from onnx_wgpu.operators import registry
from onnx_wgpu.runtime import code_digest, program_store

# No test may see, or leave, a user's stored tunings.
_CACHE = tempfile.TemporaryDirectory()
os.environ["ONNX_WGPU_CACHE_DIR"] = _CACHE.name
# Nor may one session spare another its trace, since tests count traces and patch planners.
os.environ["ONNX_WGPU_PROGRAMS_MB"] = "0"
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
# An operator that was first imported while a test has patched the registry would be lost.
registry.all_operators()


def pytest_addoption(parser):
    parser.addoption("--thorough", action="store_true", help="more cases than CI has time for")


def pytest_configure(config):
    config.addinivalue_line("markers", "thorough: runs only with --thorough")
    settings.register_profile(
        "seeded",
        derandomize=True,
        database=None,
        deadline=None,
        # Nearly every example compiles a shader.
        max_examples=25 if config.getoption("thorough") else 12,
        suppress_health_check=list(HealthCheck),
    )
    settings.load_profile("seeded")


def pytest_collection_modifyitems(config, items):
    if not config.getoption("thorough"):
        dropped = {item for item in items if item.get_closest_marker("thorough")}
        config.hook.pytest_deselected(items=list(dropped))
        items[:] = [item for item in items if item not in dropped]


def pytest_collection_finish():
    gc.freeze()  # Or every collection of garbage walks the thousands of test items.


@pytest.fixture(scope="session")
def device():
    return ow.default_device()


@pytest.fixture(scope="session")
def baseline_device():
    """No optional features, and WebGPU's default limits."""
    return ow.Device(baseline=True)


@pytest.fixture(scope="session")
def cramped_device(device):
    """Tensors above 64 KiB take several bindings (31 in all), and grids fold above 48 groups."""
    own = device.executor.capabilities
    lowered = replace(own, binding_bytes=64 << 10, groups_per_dimension=48)
    return ow.Device._with_capabilities(device.wgpu_device, lowered)


@pytest.fixture(scope="session", params=["device", "baseline_device", "cramped_device"])
def any_device(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def stored(monkeypatch, tmp_path):
    """Turns the store of Programs on, and gives its folder."""
    monkeypatch.setenv("ONNX_WGPU_CACHE_DIR", str(tmp_path))
    monkeypatch.delenv(program_store.SETTING)
    # Neither a file that is saved while the tests run matters, nor operators that others declare.
    monkeypatch.setattr(code_digest, "IMPORTED_AT", float("inf"))
    for key, (operator, *_) in list(registry._OPERATORS.items()):
        if not operator.function.__module__.startswith("onnx_wgpu."):
            monkeypatch.delitem(registry._OPERATORS, key)
    program_store._running_code.cache_clear()
    yield tmp_path / "programs"
    program_store.flush()
