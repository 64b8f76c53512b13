"""Finds adapters and opens devices on them."""

import os
import sys
import tempfile
import warnings
from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import dataclass
from glob import glob
from operator import attrgetter
from typing import Any

from onnx_wgpu.core.capabilities import Capabilities, MatrixUnit
from onnx_wgpu.core.errors import DeviceError, InvalidArgumentError
from onnx_wgpu.core.hardware import default_hardware
from onnx_wgpu.gpu import matrix_units, native
from onnx_wgpu.gpu.engines import ENGINES, MATRIX_FEATURE, engine_of
from onnx_wgpu.gpu.failures import as_device_error, refuse_after_fork

#: An adapter's index, part of its label, or None for the best.
Wanted = int | str | None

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
    #: The vendor's number for the product, or 0.
    device_id: int = 0
    #: Dawn's name for it, such as "rdna-3".
    architecture: str = ""

    @property
    def is_software(self) -> bool:
        return self.kind == "CPU"

    @property
    def shares_memory(self) -> bool:
        """With the host."""
        return self.kind in ("CPU", "IntegratedGPU")

    @property
    def is_threaded(self) -> bool:
        """OpenGL has one context, and wgpu aborts if a thread waits long for it."""
        return self.backend != "OpenGL"

    @property
    def model(self) -> tuple[str, str, int]:
        """Equal for identical GPUs, and under both engines, which word names differently."""
        return self.backend, self.vendor, self.device_id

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
        device_id=info["device_id"],
        architecture=info["architecture"],
    )


def _matrix_units(adapter: Any, features: Collection[str]) -> tuple[MatrixUnit, ...]:
    if MATRIX_FEATURE not in features:
        return ()
    return matrix_units.usable_units(native.engine(adapter).matrix_configs(adapter), features)


def list_adapters(engine: str = "wgpu") -> list[AdapterInfo]:
    """Every adapter of an engine, in the order of their indices."""
    return [describe(adapter) for adapter in _adapters(engine, opengl=True)]


def _adapters(engine: str, *, opengl: bool = False) -> list[Any]:
    """The preferred first, but OpenGL's last, so that no other index depends on loading it."""
    refuse_after_fork()
    if sys.platform == "linux":
        # Without it, Mesa's probe for a Wayland display prints errors on headless machines.
        os.environ.setdefault("XDG_RUNTIME_DIR", tempfile.gettempdir())
    with as_device_error(f"the engine {engine} does not start"):
        found = ENGINES[engine]().adapters(opengl=opengl)
        return sorted(found, key=lambda a: (describe(a).backend == "OpenGL", _preference(a)))


def _preference(adapter: Any) -> tuple[bool, bool, int]:
    info = describe(adapter)
    rank = _KINDS.index(info.kind if info.kind in _KINDS else "Unknown")
    return info.is_software, info.backend in ("OpenGL", "OpenGLES", "D3D11"), rank


def open_device(
    wanted: Wanted,
    engine: str | None,
    *,
    baseline: bool,
    attach: Callable[[Any], object] = id,
    units_of: Callable[[AdapterInfo], Collection[MatrixUnit]] = attrgetter("matrix_units"),
) -> Any:
    """A device on the wanted adapter, which `attach` has accepted.

    With no engine given it is Dawn on a real GPU that has matrix units to use, and otherwise wgpu.
    An engine that fails is then passed over.
    """

    def opened(adapter: Any) -> Any:
        attach(device := _open(adapter, wanted, baseline))
        return device

    if engine is not None:
        if engine not in ENGINES:
            raise InvalidArgumentError(f"engine must be 'wgpu' or 'dawn', not {engine!r}")
        return opened(_best_adapter(wanted, engine))
    with suppress(DeviceError):
        info = describe(adapter := _best_of_dawn(wanted))
        if units_of(info) and not info.is_software:
            try:
                return opened(adapter)
            except DeviceError as error:
                warnings.warn(f"trying wgpu, which has no matrix units: {error}", stacklevel=1)
    try:
        return opened(_best_adapter(wanted, "wgpu"))
    except DeviceError:
        with suppress(DeviceError):
            return opened(_best_of_dawn(wanted))
        raise


def _best_adapter(wanted: Wanted, engine: str) -> Any:
    """OpenGL is loaded only if nothing else will do, because it disturbs other libraries."""
    best = _best_among(_adapters(engine), wanted)
    if best is None or (wanted is None and describe(best).is_software and _may_have_gpu()):
        best = _best_among(adapters := _adapters(engine, opengl=True), wanted)
    if best is not None:
        return best
    if not adapters:
        raise DeviceError(NO_ADAPTER if engine == "wgpu" else f"{engine} can open no adapter here")
    listed = ", ".join(f"{index}: {describe(a).label}" for index, a in enumerate(adapters))
    lack = "has the index" if isinstance(wanted, int) else "has a name that contains"
    raise DeviceError(f"no adapter {lack} {wanted!r}; there are {listed}")


def _best_among(adapters: list[Any], wanted: Wanted) -> Any:
    if isinstance(wanted, int):
        return adapters[wanted] if wanted < len(adapters) else None
    matching = [a for a in adapters if (wanted or "").lower() in describe(a).label.lower()]
    return min(matching, key=_preference, default=None)


def _best_of_dawn(wanted: Wanted) -> Any:
    """An index counts wgpu's adapters, so that it means one GPU whichever engine gets chosen."""
    if isinstance(wanted, int) and (of_dawn := _adapters("dawn")):
        of_wgpu = []
        with suppress(DeviceError):
            of_wgpu = [describe(adapter).model for adapter in _adapters("wgpu")]
        if of_wgpu:
            model = of_wgpu[wanted] if wanted < len(of_wgpu) else None
            alike = [adapter for adapter in of_dawn if describe(adapter).model == model]
            if not model or len(alike) != of_wgpu.count(model):
                raise DeviceError(f"dawn does not list wgpu's adapter {wanted}")
            return alike[of_wgpu[:wanted].count(model)]
    return _best_adapter(wanted, "dawn")


def _may_have_gpu() -> bool:
    """Whether OpenGL could reach one that the other backends miss, as under WSL."""
    nodes = "/dev/dri/renderD*", "/dev/dxg", "/dev/nvidiactl"
    return sys.platform != "linux" or any(map(glob, nodes))


def _open(adapter: Any, wanted: Wanted, baseline: bool) -> Any:
    info, engine = describe(adapter), native.engine(adapter)
    if info.is_software and wanted is None:
        warnings.warn(f"no GPU was found: {info.name} runs on the CPU, slowly", stacklevel=1)
    # Timestamps change no shader, so baseline mode can be timed too.
    features = {"timestamp-query"} if baseline else {"timestamp-query", engine.subgroups}
    if info.matrix_units and not baseline:
        features |= matrix_units.FEATURES
    with as_device_error(f"{engine.name} could not open {info.label}"):
        return adapter.request_device_sync(
            required_features=sorted(features & adapter.features | engine.threading_features),
            required_limits=BASELINE_LIMITS if baseline else {},
        )


def capabilities_of(device: Any) -> Capabilities:
    engine = engine_of(device)
    if engine is None or not isinstance(device, engine.api.GPUDevice):
        raise InvalidArgumentError(f"expected a wgpu device, not {type(device).__name__}")
    if missing := engine.threading_features - set(device.features):
        raise InvalidArgumentError(f"a device of {engine.name} needs the feature {min(missing)!r}")
    info = describe(device.adapter)
    limits, subgroups = device.limits, engine.subgroups in device.features
    is_known = (info.vendor, info.backend) == ("nvidia", "Vulkan")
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
    )
