"""The two implementations of WebGPU, and all that differs between them.

Both have wgpu-py's Python API over the C functions of `webgpu.h`. Each loads when first asked for.
"""

import ctypes
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from typing import Any, NamedTuple

from onnx_wgpu.core.errors import DeviceError
from onnx_wgpu.gpu.c_types import parse_types_quickly

MATRIX_FEATURE = "chromium-experimental-subgroup-matrix"
_MAX_ADAPTERS = 1024


class Engine(NamedTuple):
    name: str
    #: The module with its classes, and with its C library as `ffi` and `lib`.
    api: Any
    adapters: Callable[[], list[Any]]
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


@cache
def _wgpu() -> Engine:
    from wgpu.backends.wgpu_native import _api, _ffi, _helpers, gpu

    ffi, lib = _ffi.ffi, _ffi.lib
    # cffi unloads the library at exit, maybe before the last handle is released. ctypes never does.
    ctypes.CDLL(_ffi.lib_path)
    parse_types_quickly(ffi)

    def adapters() -> list[Any]:
        """wgpu-py first asks how many there are, which probes every driver a second time."""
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
        raise DeviceError(
            f"the engine dawn needs the extra 'dawn' of onnx-wgpu ({error})"
        ) from None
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

    _api.error_handler.handle_error = on_error
    return Engine(
        name="dawn",
        api=_api,
        adapters=gpu.enumerate_adapters_sync,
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
