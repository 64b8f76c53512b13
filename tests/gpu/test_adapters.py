"""Which adapter a device gets, on machines that are only described."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

import onnx_wgpu as ow
from onnx_wgpu.core.capabilities import MatrixUnit
from onnx_wgpu.gpu import adapters, engines
from onnx_wgpu.gpu.adapters import AdapterInfo
from onnx_wgpu.runtime import device as device_module
from onnx_wgpu.runtime.verdicts import Verdict, Verdicts


def card(name, place, backend="Vulkan", kind="DiscreteGPU"):
    """Its place on the bus stands where the driver's version would."""
    return AdapterInfo(name, place, backend, kind, (), {}, device_id=len(name))


CPU = card("llvmpipe", "cpu", kind="CPU")
CPU_GL = card("llvmpipe", "cpu gl", "OpenGL", "CPU")
GPU_GL = card("GeForce 8800", "gl", "OpenGL", "Unknown")
TWINS = [card("RTX 4090", "first"), card("RTX 4090", "second")]
OTHER = card("Arc A1", "other", kind="IntegratedGPU")


@pytest.fixture
def machine(monkeypatch):
    """Its `choose` gives the engine and the place of the adapter that `ow.Device` opens."""
    state = SimpleNamespace(wgpu=[], dawn=[], has_opengl=False, has_gpu=False, opened=None)

    def engine(name):
        def listed(*, opengl):
            state.has_opengl |= opengl and name == "wgpu"
            shown = [a for a in getattr(state, name) if state.has_opengl or a.backend != "OpenGL"]
            return [replace(adapter, engine=name) for adapter in shown]

        return lambda: SimpleNamespace(adapters=listed)

    def choose(*arguments, **options):
        ow.Device(*arguments, **options)
        return state.opened.engine, state.opened.driver

    for name in engines.ENGINES:
        monkeypatch.setitem(engines.ENGINES, name, engine(name))
    for name in ("ONNX_WGPU_ADAPTER", "ONNX_WGPU_ENGINE", "ONNX_WGPU_MATRIX_UNITS"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr(adapters, "describe", lambda adapter: adapter)
    monkeypatch.setattr(adapters, "_open", lambda adapter, *_: adapter)
    monkeypatch.setattr(adapters, "_may_have_gpu", lambda: state.has_gpu)
    monkeypatch.setattr(device_module, "capabilities_of", lambda _: None)
    monkeypatch.setattr(
        ow.Device, "_attach", lambda _, own, __, probes: setattr(state, "opened", own)
    )
    state.choose = choose
    return state


def with_units(cards, **changes):
    units = (MatrixUnit("f16", 16, 16, 16, 32),)
    return [replace(each, matrix_units=units, **changes) for each in cards]


def test_an_index_is_a_place_in_the_list(machine, monkeypatch):
    machine.wgpu = [GPU_GL, CPU, OTHER, *TWINS]
    places = ["first", "second", "other", "cpu", "gl"]
    for index, place in enumerate(places):
        assert machine.choose(index) == machine.choose(np.int64(index)) == ("wgpu", place)
        monkeypatch.setenv("ONNX_WGPU_ADAPTER", str(index))
        assert machine.choose() == ("wgpu", place)
        assert machine.has_opengl == (place == "gl")
    assert machine.choose(0) == ("wgpu", "first")
    assert [adapter.driver for adapter in adapters.list_adapters()] == places


def test_a_models_number_is_part_of_a_name(machine, monkeypatch):
    machine.wgpu = [TWINS[0], card("Radeon 780M", "radeon")]
    assert machine.choose("780") == ("wgpu", "radeon")
    monkeypatch.setenv("ONNX_WGPU_ADAPTER", "4090")
    assert machine.choose() == ("wgpu", "first")


def test_an_index_that_is_wrong(machine):
    machine.wgpu = machine.dawn = [OTHER]
    for beyond in (1, "1"):
        with pytest.raises(ow.DeviceError, match=r"the index 1; there are 0: Arc A1 \(Vulkan\)"):
            machine.choose(beyond)
    for wrong in (-1, True, 1.0):
        with pytest.raises(ow.InvalidArgumentError, match="an index or part of a name"):
            machine.choose(wrong)


def test_an_index_means_one_gpu_whichever_engine_is_chosen(machine):
    machine.wgpu, machine.dawn = [card("Old", "old"), *TWINS], with_units(TWINS)
    chosen = [("wgpu", "old"), ("dawn", "first"), ("dawn", "second")]
    assert list(map(machine.choose, range(3))) == chosen
    assert machine.choose(1, engine="dawn") == ("dawn", "second")
    machine.dawn = machine.dawn[1:]
    assert machine.choose(1) == ("wgpu", "first")
    machine.wgpu = []
    assert machine.choose(0) == ("dawn", "second")


@pytest.mark.parametrize(
    ("listed", "has_gpu", "wanted", "place", "loads_opengl"),
    [
        ([GPU_GL, OTHER], True, None, "other", False),
        ([CPU_GL, CPU], False, None, "cpu", False),
        ([CPU_GL, CPU], True, "llvmpipe", "cpu", False),
        ([CPU_GL], False, None, "cpu gl", True),
        ([GPU_GL, CPU], True, None, "gl", True),
        ([GPU_GL, OTHER], True, "opengl", "gl", True),
    ],
)
def test_opengl_is_loaded_only_if_needed(machine, listed, has_gpu, wanted, place, loads_opengl):
    machine.wgpu, machine.has_gpu = listed, has_gpu
    assert machine.choose(wanted) == ("wgpu", place)
    assert machine.has_opengl == loads_opengl


@pytest.mark.parametrize(("broken", "other"), [("dawn", "wgpu"), ("wgpu", "dawn")])
@pytest.mark.parametrize("error", [ValueError, AttributeError, OSError])
def test_an_engine_that_does_not_start_is_passed_over(machine, monkeypatch, broken, other, error):
    def load():
        raise error("no such toggle")

    machine.wgpu = machine.dawn = TWINS
    monkeypatch.setitem(engines.ENGINES, broken, load)
    assert [machine.choose(), machine.choose(1)] == [(other, "first"), (other, "second")]
    with pytest.raises(ow.DeviceError, match=f"{broken} does not start.*no such toggle"):
        machine.choose(engine=broken)


def test_an_engine_whose_device_does_not_work_is_passed_over(machine, monkeypatch):
    def capabilities_of(adapter):
        if adapter.engine == "dawn":
            raise ow.DeviceError("the device cannot be used")

    machine.wgpu, machine.dawn = TWINS, with_units(TWINS)
    monkeypatch.setattr(device_module, "capabilities_of", capabilities_of)
    with pytest.warns(UserWarning, match="trying wgpu.*cannot be used"):
        assert machine.choose() == ("wgpu", "first")


@pytest.mark.parametrize(
    ("vendor", "architecture", "engine"),
    [
        ("amd", "rdna-2", "wgpu"),
        ("amd", "gcn-5", "wgpu"),
        ("amd", "rdna-3", "dawn"),
        ("intel", "gen-12hp", "wgpu"),
        ("intel", "xe-lpg", "wgpu"),
        ("intel", "xe-2hpg", "dawn"),
        ("nvidia", "", "dawn"),
    ],
)
def test_units_with_known_faults_are_left_out(machine, monkeypatch, vendor, architecture, engine):
    machine.wgpu = [OTHER]
    machine.dawn = with_units([OTHER], vendor=vendor, architecture=architecture)
    assert machine.choose()[0] == engine
    for setting, forced in ("0", "wgpu"), ("1", "dawn"):
        monkeypatch.setenv("ONNX_WGPU_MATRIX_UNITS", setting)
        assert machine.choose()[0] == forced
    monkeypatch.setenv("ONNX_WGPU_MATRIX_UNITS", "yes")
    with pytest.raises(ow.InvalidArgumentError, match="must be 0 or 1, not 'yes'"):
        machine.choose()


def test_a_verdict_holds_until_the_driver_changes(machine, monkeypatch, tmp_path):
    monkeypatch.setenv("ONNX_WGPU_CACHE_DIR", str(tmp_path))
    machine.wgpu, machine.dawn = [OTHER], with_units([OTHER])
    Verdicts(machine.dawn[0]).add("product", Verdict("gives wrong results", ("f16",)))
    assert machine.choose()[0] == "wgpu"
    machine.dawn = with_units([OTHER], driver="newer")
    assert machine.choose()[0] == "dawn"


@pytest.mark.parametrize("damage", ["", "[]", '{"finding": 1}', '{"finding": "", "rejected": 3}'])
def test_a_damaged_verdict_is_none(monkeypatch, tmp_path, damage):
    monkeypatch.setenv("ONNX_WGPU_CACHE_DIR", str(tmp_path))
    monkeypatch.delenv("ONNX_WGPU_MATRIX_UNITS", raising=False)
    (adapter,) = with_units([OTHER])
    Verdicts(adapter).add("product", Verdict("is right"))
    assert not Verdicts(adapter).lacks("product")
    next(tmp_path.rglob("product.json")).write_text(damage)
    assert Verdicts(adapter).lacks("product")
