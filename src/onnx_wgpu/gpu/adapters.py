"""Finds adapters and opens devices on them."""

import os
import sys
import tempfile
import warnings
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import wgpu

from onnx_wgpu.core.capabilities import Capabilities, MatrixUnit
from onnx_wgpu.core.errors import DeviceError, InvalidArgumentError
from onnx_wgpu.core.hardware import default_hardware, fewest_multiprocessors
from onnx_wgpu.gpu import matrix_units, native
from onnx_wgpu.gpu.engines import ENGINES, MATRIX_FEATURE, engine_of

NO_ADAPTER = (
    "no WebGPU adapter was found. Install your GPU's driver; on Linux it must include Vulkan. "
    "To run on the CPU instead: apt-get install mesa-vulkan-drivers libvulkan1"
)

#: WebGPU's default limits, by name: wgpu gives the adapter's own for any that is left out.
BASELINE_LIMITS = {
    "max-storage-buffers-per-shader-stage": 8,
    "max-storage-buffer-binding-size": 128 << 20,
    "max-buffer-size": 256 << 20,
    "max-compute-workgroup-storage-size": 16 << 10,
    "max-compute-invocations-per-workgroup": 256,
    "max-compute-workgroup-size-x": 256,
    "max-compute-workgroup-size-y": 256,
    "max-compute-workgroups-per-dimension": 65_535,
    "min-storage-buffer-offset-alignment": 256,
    "min-uniform-buffer-offset-alignment": 256,
}
_KINDS = ("DiscreteGPU", "IntegratedGPU", "VirtualGPU", "Unknown", "CPU")
_VENDORS = {0x10DE: "nvidia", 0x1002: "amd", 0x8086: "intel", 0x106B: "apple"}
#: Metal lowers a pipeline's own limit by its registers, and silently skips a dispatch above that.
METAL_WORKGROUP_SIZE = 256


@dataclass(frozen=True)
class AdapterInfo:
    name: str
    driver: str
    backend: str
    kind: str
    features: tuple[str, ...]
    limits: dict[str, int]
    engine: str = "wgpu"
    vendor: str = ""
    matrix_units: tuple[MatrixUnit, ...] = ()

    @property
    def has_matrix_units(self) -> bool:
        return MATRIX_FEATURE in self.features

    @property
    def is_software(self) -> bool:
        return self.kind == "CPU"

    @property
    def is_threaded(self) -> bool:
        """OpenGL has one context, and wgpu aborts if a thread waits long for it."""
        return self.backend != "OpenGL"

    @property
    def label(self) -> str:
        return f"{self.name} ({self.backend})"


def describe(adapter: Any) -> AdapterInfo:
    info = adapter.info
    return AdapterInfo(
        name=info["device"],
        driver=info["description"],
        backend=info["backend_type"],
        kind=info["adapter_type"],
        features=tuple(sorted(adapter.features)),
        limits=dict(adapter.limits),
        engine=native.engine(adapter).name,
        # Under Metal, wgpu gives no number for the vendor, and the name begins with it.
        vendor=_VENDORS.get(info["vendor_id"]) or info["device"].partition(" ")[0].lower(),
        matrix_units=_matrix_units(adapter, adapter.features),
    )


def _matrix_units(adapter: Any, features: Collection[str]) -> tuple[MatrixUnit, ...]:
    if MATRIX_FEATURE not in features:
        return ()
    return matrix_units.usable_units(native.engine(adapter).matrix_configs(adapter), features)


def list_adapters(engine: str = "wgpu") -> list[AdapterInfo]:
    """Every adapter of an engine, the preferred one first."""
    return [describe(adapter) for adapter in _adapters(engine)]


def _adapters(engine: str) -> list[Any]:
    if sys.platform == "linux":
        # Without it, Mesa's probe for a Wayland display prints errors on headless machines.
        os.environ.setdefault("XDG_RUNTIME_DIR", tempfile.gettempdir())

    def preference(adapter: Any) -> tuple[bool, bool, int]:
        info = describe(adapter)
        rank = _KINDS.index(info.kind if info.kind in _KINDS else "Unknown")
        return info.is_software, info.backend in ("OpenGL", "OpenGLES", "D3D11"), rank

    return sorted(ENGINES[engine]().adapters(), key=preference)


def open_device(name: str | None, engine: str | None, *, baseline: bool) -> Any:
    """A device on the best adapter whose label contains `name`.

    With no engine given it is Dawn where that has matrix units on a real GPU, and otherwise wgpu.
    An engine that fails is then passed over.
    """
    if engine is not None:
        if engine not in ENGINES:
            raise InvalidArgumentError(f"engine must be 'wgpu' or 'dawn', not {engine!r}")
        return _open(_best_adapter(name, engine), name, baseline)
    with suppress(DeviceError):
        info = describe(adapter := _best_adapter(name, "dawn"))
        if info.has_matrix_units and not info.is_software:
            return _open(adapter, name, baseline)
    try:
        return _open(_best_adapter(name, "wgpu"), name, baseline)
    except DeviceError:
        with suppress(DeviceError):
            return _open(_best_adapter(name, "dawn"), name, baseline)
        raise


def _best_adapter(name: str | None, engine: str) -> Any:
    adapters = _adapters(engine)
    if not adapters:
        raise DeviceError(NO_ADAPTER if engine == "wgpu" else f"{engine} can open no adapter here")
    matching = [a for a in adapters if (name or "").lower() in describe(a).label.lower()]
    if not matching:
        labels = ", ".join(describe(adapter).label for adapter in adapters)
        raise DeviceError(f"no adapter's name contains {name!r}; there are: {labels}")
    return matching[0]


def _open(adapter: Any, name: str | None, baseline: bool) -> Any:
    info, engine = describe(adapter), native.engine(adapter)
    if info.is_software and not name:
        warnings.warn(f"no GPU was found: {info.name} runs on the CPU, slowly", stacklevel=1)
    # Timestamps change no shader, so baseline mode can be timed too.
    wanted = {"timestamp-query"} if baseline else {"timestamp-query", engine.subgroups}
    if info.matrix_units and not baseline:
        wanted |= matrix_units.FEATURES
    try:
        return adapter.request_device_sync(
            required_features=sorted(wanted & adapter.features | engine.threading_features),
            required_limits=BASELINE_LIMITS if baseline else {},
        )
    except (RuntimeError, wgpu.GPUError, engine.api.GPUError) as error:
        raise DeviceError(f"{engine.name} could not open {info.label}: {error}") from None


def capabilities_of(device: Any) -> Capabilities:
    engine = engine_of(device)
    if engine is None or not isinstance(device, engine.api.GPUDevice):
        raise InvalidArgumentError(f"expected a wgpu device, not {type(device).__name__}")
    if missing := engine.threading_features - set(device.features):
        raise InvalidArgumentError(f"a device of {engine.name} needs the feature {min(missing)!r}")
    info = describe(device.adapter)
    limits, subgroups = device.limits, engine.subgroups in device.features
    is_known = (info.vendor, info.backend) == ("nvidia", "Vulkan")
    is_discrete = is_known and info.kind == "DiscreteGPU"
    return Capabilities(
        storage_buffers=min(limits["max-storage-buffers-per-shader-stage"], 64),
        binding_bytes=limits["max-storage-buffer-binding-size"],
        buffer_bytes=limits["max-buffer-size"],
        workgroup_bytes=limits["max-compute-workgroup-storage-size"],
        workgroup_size=min(
            limits["max-compute-invocations-per-workgroup"],
            limits["max-compute-workgroup-size-x"],
            *[METAL_WORKGROUP_SIZE] * (info.backend == "Metal"),
        ),
        groups_per_dimension=min(limits["max-compute-workgroups-per-dimension"], 65_535),
        subgroups=subgroups,
        trusts_compiler=is_known,
        hoists_loads=(info.backend, info.engine) == ("Metal", "wgpu"),
        compiles_slowly=info.backend == "D3D12",
        hardware=default_hardware(info.vendor, info.kind, info.name),
        matrix_units=_matrix_units(device.adapter, device.features),
        # It is no feature of a device, so subgroups stand for "recent, and not in baseline mode".
        packed_dots=subgroups and info.backend == "Vulkan",
        concurrent_workgroups=fewest_multiprocessors(info.name) if is_discrete else 0,
    )
