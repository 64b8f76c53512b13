"""Compiles shaders, many at once, and keeps the pipelines."""

import threading
from functools import partial
from typing import Any, NamedTuple

from onnx_wgpu.core.errors import DeviceError
from onnx_wgpu.core.plan import Shader
from onnx_wgpu.gpu import matrix_units, native, webgpu
from onnx_wgpu.gpu.diagnostics import pointing_at_the_source
from onnx_wgpu.gpu.failures import refuse_after_fork, survivable
from onnx_wgpu.gpu.spare_time import SpareTime
from onnx_wgpu.gpu.workers import CORES, Job, Workers

MAX_PIPELINES = 2048

_urgent = Workers(min(CORES, 16))
#: Threads of their own, so that no shader that is needed queues behind one that only may be.
_speculative = Workers(min(CORES // 4, 4) or 1)


class Layouts(NamedTuple):
    bind_group: Any
    pipeline: Any


class Pipeline(NamedTuple):
    handle: Any
    layout: Any


class Pipelines:
    """Safe to share between threads, without the device's lock."""

    def __init__(self, device: Any, *, threaded: bool) -> None:
        self._device = device
        self._threaded = threaded
        self._lock = threading.RLock()
        self._layouts: dict[tuple[bool, ...], Layouts] = {}
        #: Both by source, oldest first.
        self._needed: dict[str, Job[Pipeline]] = {}
        self._foreseen: dict[str, Job[Pipeline]] = {}
        #: How many shaders have been needed. Those only foreseen count once they are needed too.
        self.compiled = 0
        self.spare_time = SpareTime()

    def prepare(self, shader: Shader, *, urgent: bool = True) -> None:
        """Start compiling, and return at once. An error is raised only where the shader is used."""
        if shader.source not in self._needed:
            self._start(shader, urgent)

    def pipeline(self, shader: Shader) -> Pipeline:
        job = self._needed.get(shader.source) or self._start(shader, True)
        while job.is_under_way and self.spare_time.step():
            pass
        return job.result()

    def uncached(self, shader: Shader) -> Pipeline:
        """For a shader that belongs to no plan."""
        return self._compile(shader)

    def layouts(self, writable: tuple[bool, ...]) -> Layouts:
        with self._lock:
            if writable not in self._layouts:
                create = partial(_create_layouts, self._device, writable)
                self._layouts[writable] = native.call(self._device, create)
            return self._layouts[writable]

    def close(self) -> None:
        """Drop what has not begun to compile, and wait for the rest."""
        with self._lock:
            self._threaded = False
            self.spare_time.clear()
            jobs = [*self._foreseen.values(), *self._needed.values()]
            self._needed, self._foreseen = {}, {}
        for job in sorted(jobs, key=lambda job: job.is_begun):
            job.cancel()

    def _start(self, shader: Shader, urgent: bool) -> Job[Pipeline]:
        refuse_after_fork()
        source = shader.source
        with self._lock:
            jobs = self._needed if urgent else self._foreseen
            if job := self._needed.get(source) or jobs.get(source):
                return job
            job = self._foreseen.pop(source, None) or Job(partial(self._compile, shader))
            jobs[source] = job
            self.compiled += urgent
            if len(jobs) > MAX_PIPELINES:
                del jobs[next(iter(jobs))]
            if self._threaded:
                (_urgent if urgent else _speculative).offer(job)
            return job

    def _compile(self, shader: Shader) -> Pipeline:
        device, layouts = self._device, self.layouts(shader.writable)
        code = matrix_units.with_directives(shader.source, device.features)
        code = native.engine(device).subgroups_directive * shader.uses_subgroups + code

        def create() -> Any:
            stage = {"module": device.create_shader_module(code=code), "entry_point": "main"}
            return device.create_compute_pipeline(layout=layouts.pipeline, compute=stage)

        with (
            survivable(DeviceError, f"the {shader.name} shader did not compile"),
            pointing_at_the_source(shader.listing, code),
        ):
            pipeline = native.call(device, create)
        return Pipeline(native.pipeline_handle(pipeline), layouts.bind_group)


def _create_layouts(device: Any, writable: tuple[bool, ...]) -> Layouts:
    buffers: list[dict[str, object]] = [{"type": "uniform", "has_dynamic_offset": True}]
    buffers += [{"type": "storage" if w else "read-only-storage"} for w in writable]
    entries = [
        {"binding": number, "visibility": webgpu.ShaderStage.COMPUTE, "buffer": buffer}
        for number, buffer in enumerate(buffers)
    ]
    group = device.create_bind_group_layout(entries=entries)
    return Layouts(group, device.create_pipeline_layout(bind_group_layouts=[group]))
