"""Which engine a device gets, and what keeps the two apart."""

import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import wgpu
from typer.testing import CliRunner

import onnx_wgpu as ow
from onnx_wgpu.cli import app
from onnx_wgpu.core.capabilities import MatrixUnit
from onnx_wgpu.gpu import adapters, engines, queue
from onnx_wgpu.gpu.adapters import AdapterInfo, capabilities_of
from onnx_wgpu.gpu.matrix_units import LISTED_BY_WGPU

GPU = AdapterInfo("Radeon", "", "Vulkan", "DiscreteGPU", (), {})
WITH_UNITS = replace(GPU, matrix_units=(MatrixUnit("f16", 16, 16, 16, 32),))


def has_dawn():
    try:
        return bool(adapters.list_adapters("dawn"))
    except ow.DeviceError:
        return False


needs_dawn = pytest.mark.skipif(not has_dawn(), reason="needs Dawn, and an adapter that it opens")


@pytest.mark.parametrize(
    ("of_wgpu", "of_dawn", "broken", "chosen"),
    [
        ([GPU], [WITH_UNITS], None, "dawn"),
        ([GPU], [GPU], None, "wgpu"),
        ([GPU], [replace(WITH_UNITS, kind="CPU")], None, "wgpu"),
        ([GPU], [], None, "wgpu"),
        ([GPU], [WITH_UNITS], "dawn", "wgpu"),
        ([], [GPU], None, "dawn"),
        ([GPU], [GPU], "wgpu", "dawn"),
    ],
)
@pytest.mark.filterwarnings("ignore:trying wgpu")
def test_the_default_engine(monkeypatch, of_wgpu, of_dawn, broken, chosen):
    offered = {"wgpu": of_wgpu, "dawn": of_dawn}

    def opened(adapter, *_):
        if adapter.engine == broken:
            raise ow.DeviceError("could not open it")
        return adapter.engine

    def listed(engine, **_):
        return [replace(adapter, engine=engine) for adapter in offered[engine]]

    monkeypatch.setattr(adapters, "_adapters", listed)
    monkeypatch.setattr(adapters, "describe", lambda adapter: adapter)
    monkeypatch.setattr(adapters, "_open", opened)
    assert adapters.open_device(None, None, baseline=False) == chosen
    for engine in (e for e in offered if e == broken or not offered[e]):
        with pytest.raises(ow.DeviceError):
            adapters.open_device(None, engine, baseline=False)


def test_an_engine_that_is_missing_or_unknown_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "wgpudawn.backends.dawn", None)
    monkeypatch.setitem(engines.ENGINES, "dawn", engines._dawn.__wrapped__)
    monkeypatch.setenv("ONNX_WGPU_ENGINE", "dawn")
    with pytest.raises(ow.DeviceError, match="needs the package wgpudawn"):
        ow.Device()
    assert ow.Device(engine="wgpu").engine == "wgpu"
    for wrong in ("vulkan", 3):
        with pytest.raises(ow.InvalidArgumentError, match="'wgpu' or 'dawn'"):
            ow.Device(engine=wrong)


def test_workgroups_keep_to_what_every_metal_pipeline_allows(device, monkeypatch):
    assert capabilities_of(device.wgpu_device).workgroup_size > 256
    monkeypatch.setattr(adapters, "describe", lambda _: replace(GPU, backend="Metal"))
    assert capabilities_of(device.wgpu_device).workgroup_size == 256


@needs_dawn
@pytest.mark.parametrize("names", [("wgpu", "dawn"), ("dawn", "wgpu")])
def test_buffers_work_on_their_own_engine_alone(names):
    own, other = (ow.Device(engine=name) for name in names)
    assert (own.engine, own.identity != other.identity) == (names[0], True)
    usage, x = wgpu.BufferUsage.STORAGE | wgpu.BufferUsage.COPY_SRC, np.arange(8, dtype=np.float32)
    buffer = own.wgpu_device.create_buffer_with_data(data=x, usage=usage)
    for device in (own, ow.Device.from_wgpu(own.wgpu_device)):
        y = ow.ops.neg(ow.Tensor.from_buffer(buffer, [8], x.dtype, device=device))
        assert own.wgpu_device.queue.read_buffer(y.to_buffer(), size=32) == (-x).tobytes()
    with pytest.raises(ow.InvalidArgumentError, match=f"buffer is of the engine {names[0]}"):
        ow.Tensor.from_buffer(buffer, [8], x.dtype, device=other)
    assert np.array_equal(ow.asarray(y, device=other), -x)


@needs_dawn
def test_a_dawn_device_that_threads_cannot_share_is_refused():
    own = engines.ENGINES["dawn"]().adapters()[0].request_device_sync()
    with pytest.raises(ow.InvalidArgumentError, match="implicit-device-synchronization"):
        ow.Device.from_wgpu(own)


@needs_dawn
def test_dawn_survives_a_destroyed_buffer_and_reports_a_lost_device():
    own, x = ow.Device(engine="dawn"), np.arange(128, dtype=np.float32)
    tensor = ow.asarray(x, device=own)
    earlier = ow.ops.neg(tensor)
    tensor.to_buffer().destroy()
    for use in (ow.Tensor.numpy, ow.ops.neg):
        with pytest.raises(ow.DeviceError, match="destroyed"):
            use(tensor)
    assert np.array_equal(earlier, -x)
    own.wgpu_device.destroy()
    with pytest.raises(ow.DeviceError, match="lost"):
        ow.ops.neg(earlier).numpy()


def test_uploads_through_kept_buffers(device, monkeypatch):
    """The form that Dawn takes, on whichever engine runs the tests."""
    staged = engines.engine_of(device.wgpu_device)._replace(stages_writes=True)
    monkeypatch.setattr(queue.native, "engine", lambda _: staged)
    own = ow.Device.from_wgpu(device.wgpu_device)
    sizes = [(1 << 20) + 3, 5 << 20, 1 << 20, (17 << 20) + 1, 3 << 20, 9 << 20, 1 << 20]
    arrays = [np.random.default_rng(size).integers(0, 256, size, np.uint8) for size in sizes]
    tensors = [ow.asarray(array, device=own) for array in arrays]
    assert own.executor.queue._staged._kept
    assert all(map(np.array_equal, tensors, arrays))


@pytest.mark.parametrize(
    ("features", "words"),
    [((LISTED_BY_WGPU,), "on the matrix units of Radeon"), ((), "sees none on these adapters")],
)
def test_devices_says_what_dawn_would_add(monkeypatch, device, features, words):
    def listed(engine):
        if engine == "dawn":
            raise ow.DeviceError("the engine dawn needs the package wgpudawn")
        return [replace(GPU, features=features, limits=adapters.BASELINE_LIMITS)]

    monkeypatch.setattr(adapters, "list_adapters", listed)
    assert words in " ".join(CliRunner().invoke(app, ["devices"]).output.split())


def test_dawn_prints_nothing_and_hides_nothing_else():
    program = """if True:
        import ctypes, os
        from onnx_wgpu.gpu import adapters, engines, quiet
        adapters.list_adapters("dawn")
        libc = ctypes.CDLL(None)
        with quiet.holding_back(engines._DAWNS_WARNINGS):
            libc.fputs(b"Warning: a\\n - b\\n\\nkept\\n", ctypes.c_void_p.in_dll(libc, "stderr"))
            os.write(2, b"at once, ")
        libc.fputs(b"Warning: later", ctypes.c_void_p.in_dll(libc, "stderr"))"""
    ended = subprocess.run([sys.executable, "-c", program], capture_output=True, check=True)
    assert (ended.stdout, ended.stderr) == (b"", b"at once, kept\nWarning: later")
