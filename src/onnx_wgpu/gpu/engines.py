"""The two implementations of WebGPU, and all that differs between them.

Both have wgpu-py's Python API over the C functions of `webgpu.h`. Each loads when first asked for.

pyproject.toml pins both exactly, because this file and `native.py` use their internals:

- Both: `ffi` and `lib`; `error_handler`; `get_wgpu_instance`; `_internal` and `_device` of objects;
  the constructor of `GPUBuffer`; the finalizers of `GPUObjectBase` and `GPUAdapter`.
- wgpu: `lib_path`, `_the_instance` and `_create_adapter`.
- wgpudawn: `_enumerate_all_adapters`, `_backend_order`, `dawn_instance_extras`, and the toggles.
"""

import ctypes
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from importlib import import_module
from typing import Any, NamedTuple

from onnx_wgpu.core.errors import DeviceError
from onnx_wgpu.gpu.c_types import parse_types_quickly
from onnx_wgpu.gpu.failures import in_forked_children
from onnx_wgpu.gpu.quiet import holding_back

MATRIX_FEATURE = "chromium-experimental-subgroup-matrix"
_MAX_ADAPTERS = 1024
#: Of limits that it lowers and drivers that it passes over. Further lines are indented.
_DAWNS_WARNINGS = rb"(?m)^Warning: .*\n(?:[ \r].*\n|\n)*"
#: wgpu's instance, if we have made it without OpenGL.
_without_opengl: set[Any] = set()


class Engine(NamedTuple):
    name: str
    #: The module with its classes, and with its C library as `ffi` and `lib`.
    api: Any
    #: In the driver's order. Without `opengl=True`, that backend may be left out.
    adapters: Callable[..., list[Any]]
    #: Its name for the feature, and what a shader that uses the feature must begin with.
    subgroups: str
    subgroups_directive: str
    #: What a device needs before threads may share it.
    threading_features: frozenset[str]
    #: From `capture(name)` on, this thread's first error is kept for `release(name)`.
    capture: Callable[[str], object]
    release: Callable[[str], tuple[str, str] | None]
    #: Calls back for a device's finished work, without waiting.
    poll: Callable[[Any], object]
    tick_nanoseconds: Callable[[Any], float]
    #: Whether a large write must go through a buffer that we keep. Dawn would make one each time.
    stages_writes: bool
    #: Whether an error in a submit ends the process. Binding shows a destroyed buffer then.
    aborts: bool
    #: The shapes and types of an adapter's subgroup matrices.
    matrix_configs: Callable[[Any], list[dict[str, Any]]]


def _release_nothing_after_fork(api: Any) -> None:
    def disarm() -> None:
        api.GPUObjectBase.__del__ = api.GPUAdapter.__del__ = lambda _: None

    in_forked_children(disarm)


def _load_triton_first() -> None:
    """Mesa's OpenGL driver exports its LLVM to the whole process. A Triton that is imported later,
    as by `torch.compile`, would bind to that in place of its own, and crash."""
    if sys.platform == "linux":
        with suppress(Exception):
            import_module("triton")


@cache
def _wgpu() -> Engine:
    from wgpu.backends.wgpu_native import _api, _ffi, _helpers, extras, gpu

    ffi, lib = _ffi.ffi, _ffi.lib
    # cffi unloads the library at exit, maybe before the last handle is released. ctypes never does.
    ctypes.CDLL(_ffi.lib_path)
    parse_types_quickly(ffi)
    _release_nothing_after_fork(_api)
    with suppress(RuntimeError):  # The program has set wgpu up itself.
        extras.set_instance_extras(backends=["Primary"], dx12_compiler="undefined")
        _without_opengl.add(_helpers.get_wgpu_instance())

    def adapters(*, opengl: bool = False) -> list[Any]:
        """wgpu-py first asks how many there are, which probes every driver a second time."""
        if opengl and _helpers.get_wgpu_instance() in _without_opengl:
            _load_triton_first()
            _helpers._the_instance = None  # The next one has every backend.
        handles = ffi.new("WGPUAdapter[]", _MAX_ADAPTERS)
        count = lib.wgpuInstanceEnumerateAdapters(_helpers.get_wgpu_instance(), ffi.NULL, handles)
        return [gpu._create_adapter(handle) for handle in handles[0:count]]

    return Engine(
        name="wgpu",
        api=_api,
        adapters=adapters,
        subgroups="subgroup",
        subgroups_directive="",
        threading_features=frozenset(),
        capture=_api.error_handler.capture,
        release=_api.error_handler.release,
        poll=lambda device: lib.wgpuDevicePoll(device._internal, False, ffi.NULL),
        tick_nanoseconds=lambda device: lib.wgpuQueueGetTimestampPeriod(device.queue._internal),
        stages_writes=False,
        aborts=True,
        matrix_configs=lambda _: [],
    )


@cache
def _dawn() -> Engine:
    try:
        from wgpudawn.backends.dawn import _api, _helpers, extras, gpu
    except (ImportError, OSError) as error:
        raise DeviceError(f"the engine dawn needs the package wgpudawn ({error})") from None
    # Matrix units need the first three. Our shaders write workgroup memory before they read it.
    toggles = "allow_unsafe_apis vulkan_enable_f16_on_nvidia use_vulkan_memory_model"
    toggles += " disable_workgroup_init"
    with suppress(RuntimeError):  # The program has set Dawn up itself.
        extras.set_instance_extras(
            enable_toggles=toggles.split(), disable_toggles=["timestamp_quantization"]
        )

    # wgpudawn keeps one list of errors for all threads, so one could get another's.
    captured, handle_error = threading.local(), _api.error_handler.handle_error

    def on_error(kind: str, message: str) -> None:
        errors = getattr(captured, "errors", None)
        handle_error(kind, message) if errors is None else errors.append((kind, message))

    def adapters(*, opengl: bool = False) -> list[Any]:
        """wgpudawn's own list has only the first of identical GPUs."""
        with holding_back(_DAWNS_WARNINGS):
            found = gpu._enumerate_all_adapters()
        backends = _helpers.dawn_instance_extras["backends"] or _api._backend_order
        return [a for backend in backends for a in found if a.info["backend_type"] == backend]

    _api.error_handler.handle_error = on_error
    _release_nothing_after_fork(_api)
    return Engine(
        name="dawn",
        api=_api,
        adapters=adapters,
        subgroups="subgroups",
        subgroups_directive="enable subgroups;\n\n",
        threading_features=frozenset({"implicit-device-synchronization"}),
        capture=lambda _: setattr(captured, "errors", []),
        release=lambda _: next(iter(vars(captured).pop("errors", ())), None),
        poll=lambda _: _api.lib.wgpuInstanceProcessEvents(_helpers.get_wgpu_instance()),
        tick_nanoseconds=lambda _: 1.0,
        stages_writes=True,
        aborts=False,
        matrix_configs=lambda adapter: extras.get_adapter_properties(adapter).get(
            "subgroup_matrix_configs", []
        ),
    )


ENGINES = {"wgpu": _wgpu, "dawn": _dawn}
_BY_PACKAGE = {"wgpu": _wgpu, "wgpudawn": _dawn}


def engine_of(thing: object) -> Engine | None:
    """The engine that made it, if it is a device, a buffer or the like."""
    return _engine_in(type(thing).__module__)


@cache
def _engine_in(module: str) -> Engine | None:
    load = _BY_PACKAGE.get(module.partition(".")[0])
    return load() if load else None
