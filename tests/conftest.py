"""Devices that the tests share, and how far the tests go."""

import os
import tempfile
from dataclasses import replace

import pytest
from hypothesis import HealthCheck, settings

import onnx_wgpu as ow

# No test may see, or leave, a user's stored tunings.
_CACHE = tempfile.TemporaryDirectory()
os.environ["ONNX_WGPU_CACHE_DIR"] = _CACHE.name
os.environ["ORT_DISABLE_TELEMETRY"] = "1"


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


@pytest.fixture(scope="session")
def waiting_device(device):
    """Its workgroups wait for one another. On a CPU that is often in vain, so they fold again."""
    own = device.executor.capabilities
    room = min(own.workgroup_bytes, 32 << 10)  # So that larger GPUs take the same variants.
    capabilities = replace(own, concurrent_workgroups=12, workgroup_bytes=room)
    return ow.Device._with_capabilities(device.wgpu_device, capabilities)


@pytest.fixture(scope="session")
def ticketed_device(device):
    """Its workgroups never wait."""
    if not device.executor.capabilities.concurrent_workgroups:
        return device  # A second Device would compile every shader again.
    capabilities = replace(device.executor.capabilities, concurrent_workgroups=0)
    return ow.Device._with_capabilities(device.wgpu_device, capabilities)


@pytest.fixture(scope="session", params=["device", "baseline_device", "cramped_device"])
def any_device(request):
    return request.getfixturevalue(request.param)
