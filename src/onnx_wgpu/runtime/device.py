"""The public Device."""

from __future__ import annotations

import os
import re
import threading
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from numbers import Integral
from typing import Any

from onnx_wgpu.core.background import meanwhile
from onnx_wgpu.core.capabilities import Capabilities, MatrixUnit
from onnx_wgpu.core.errors import InvalidArgumentError
from onnx_wgpu.core.hardware import Hardware
from onnx_wgpu.gpu.adapters import AdapterInfo, Wanted, capabilities_of, describe, open_device
from onnx_wgpu.gpu.executor import Executor
from onnx_wgpu.gpu.failures import refuse_after_fork
from onnx_wgpu.gpu.half_rounding import rounds_halves
from onnx_wgpu.gpu.workers import Job, Workers
from onnx_wgpu.runtime import tuning_store
from onnx_wgpu.runtime.cache import BoundedCache
from onnx_wgpu.runtime.keys import Keys
from onnx_wgpu.runtime.verdicts import Verdicts

MAX_PROGRAMS = 1024


class Device:
    """A GPU with its buffers and compiled kernels. Threads may share it.

    `adapter` is an index or part of a name, as `onnx-wgpu devices` lists them; by default that is
    `ONNX_WGPU_ADAPTER`, or else the best GPU. With `baseline` (by default `ONNX_WGPU_BASELINE=1`)
    it uses no optional feature and keeps to WebGPU's default limits. `engine` is "wgpu" or "dawn";
    by default that is `ONNX_WGPU_ENGINE`, or else Dawn where that has matrix units to use.
    """

    def __init__(
        self,
        adapter: int | str | None = None,
        *,
        baseline: bool | None = None,
        engine: str | None = None,
    ) -> None:
        with _loading_templates():
            self._open(adapter, baseline, engine)

    def _open(
        self, adapter: object = None, baseline: bool | None = None, engine: str | None = None
    ) -> None:
        refuse_after_fork()
        wanted = _wanted(adapter)
        if baseline is None:
            baseline = os.environ.get("ONNX_WGPU_BASELINE", "0") not in ("", "0")
        if not isinstance(engine, str | None):
            raise InvalidArgumentError(f"engine must be 'wgpu' or 'dawn', not {engine!r}")
        engine = engine or os.environ.get("ONNX_WGPU_ENGINE") or None

        def attach(device: Any) -> None:
            self._attach(device, capabilities_of(device), probes=not baseline)

        def units_of(info: AdapterInfo) -> Sequence[MatrixUnit]:
            return Verdicts(info).allowed(info.matrix_units)

        open_device(wanted, engine, baseline=baseline, attach=attach, units_of=units_of)

    @classmethod
    def from_wgpu(cls, device: Any) -> Device:
        """Run on a `wgpu` device of your own, within the features and limits it was opened with."""
        return cls._with_capabilities(device, capabilities_of(device), probes=True)

    @classmethod
    def _with_capabilities(
        cls, device: Any, capabilities: Capabilities, *, probes: bool = False
    ) -> Device:
        refuse_after_fork()
        self = cls.__new__(cls)
        self._attach(device, capabilities, probes=probes)
        return self

    def _with_hardware(self, measured: Hardware) -> Device:
        """The same GPU, planned for by these figures whatever is stored."""
        other = Device.__new__(Device)
        other._attach(self.wgpu_device, self.executor.capabilities, measured)
        return other

    def _attach(
        self,
        device: Any,
        capabilities: Capabilities,
        measured: Hardware | None = None,
        *,
        probes: bool = False,
    ) -> None:
        adapter = describe(device.adapter)
        mode = "subgroups" if capabilities.subgroups else "plain"
        #: What stored tunings are filed under.
        self.identity = f"{adapter.label}, {adapter.driver}, {mode}, {capabilities.workgroup_size}"
        if adapter.engine != "wgpu":
            self.identity += f", {adapter.engine}"
        self.tunings = tuning_store.load(self.identity)
        measured = measured or tuning_store.load_hardware(self.identity)
        self._is_measured = measured is not None
        hardware = measured or capabilities.hardware
        self.verdicts = Verdicts(adapter)
        units = self.verdicts.allowed(capabilities.matrix_units)
        capabilities = replace(capabilities, hardware=hardware, matrix_units=units)
        self.executor = Executor(device, capabilities)
        if probes:
            found = rounds_halves(self.executor)
            self.executor.capabilities = replace(capabilities, rounds_halves=found)
            self.executor.release_idle()
        #: The runners of `ow.ops`.
        self.programs: BoundedCache[object, Any] = BoundedCache(MAX_PROGRAMS)
        #: What they draw random numbers with.
        self.keys = Keys()

    def __repr__(self) -> str:
        return f"Device({self.name!r})"

    @property
    def name(self) -> str:
        return self.executor.adapter.name

    @property
    def engine(self) -> str:
        """The implementation of WebGPU that it runs on: "wgpu" or "dawn"."""
        return self.executor.adapter.engine

    @property
    def wgpu_device(self) -> Any:
        """The `wgpu` device, on which to make buffers for `Tensor.from_buffer`."""
        return self.executor.device

    def synchronize(self) -> None:
        """Wait until all work so far is done."""
        self.executor.synchronize()

    def close(self) -> None:
        """Finish pending work and free what no Tensor holds. Later use raises DeviceError."""
        global _default
        refuse_after_fork()
        if _default is self:
            _default = None
        self.executor.close()
        self.programs.clear()


def _loading_templates() -> AbstractContextManager[None]:
    """For as long as the block lasts, which waits for the driver."""

    def steps() -> Iterator[object]:
        from onnx_wgpu.kernels.templates import common_templates

        yield from common_templates()

    return meanwhile(steps())


def _wanted(adapter: object) -> Wanted:
    """Text of one or two digits is an index. More are a model's number, such as "4090"."""
    if isinstance(adapter, str | None):
        text = adapter or os.environ.get("ONNX_WGPU_ADAPTER", "")
        return int(text) if re.fullmatch("[0-9]{1,2}", text) else text or None
    if isinstance(adapter, Integral) and not isinstance(adapter, bool) and int(adapter) >= 0:
        return int(adapter)
    raise InvalidArgumentError(f"adapter must be an index or part of a name, not {adapter!r}")


_default: Device | None = None
_default_lock = threading.Lock()
_opener = Workers(1)


def default_device() -> Device:
    """The device that is used where none is given. It opens on first use, and again if closed."""
    if device := _default:
        return device
    refuse_after_fork()
    with _loading_templates():
        return _open_default()


def _open_default() -> Device:
    global _default
    with _default_lock:
        if (device := _default) is None:
            (device := Device.__new__(Device))._open()
            _default = device
        return device


def open_default_device_early() -> None:
    """Let it open on another thread. If that fails, `default_device` tries again and raises."""
    if _default is None:
        refuse_after_fork()
        _opener.offer(Job(_open_default))


def device_or_default(device: object) -> Device:
    """What a `device=` argument stands for."""
    if not isinstance(device, Device | None):
        raise InvalidArgumentError(f"device must be an ow.Device, not {device!r}")
    return device or default_device()
