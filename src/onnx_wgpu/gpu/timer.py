"""Times Plans on the GPU.

Three things would make the figures wrong, and each has its cure here:

- Drivers slow an idle GPU. So it is saturated first, and a canary kernel on each side of a sample
  shows when to saturate it and sample again.
- Independent dispatches overlap. So every dispatch binds one shared writable word.
- The cache hides the memory bus. So cold runs rotate through more buffers than it holds.
"""

import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from statistics import median
from typing import Any

import numpy as np

from onnx_wgpu.core.errors import UnsupportedError
from onnx_wgpu.core.hardware import Hardware
from onnx_wgpu.core.plan import PRODUCTS_PER_BYTE, Binding, Dispatch, Plan, Shader
from onnx_wgpu.core.shapes import ceil_div, clamp
from onnx_wgpu.gpu import native, webgpu
from onnx_wgpu.gpu.executor import Executor
from onnx_wgpu.gpu.memory import Allocation, Buffer
from onnx_wgpu.gpu.native import Command
from onnx_wgpu.gpu.splitting import parts_of, split_long

#: A plan with its inputs. One call of what is timed is a sequence of these.
Run = tuple[Plan, Sequence[Buffer]]
#: The commands of one submit.
Batch = list[Command]

COLD_BYTES = 200_000_000
MAX_SETS = 200
SATURATE_SECONDS = 0.3
#: A canary that is this much slower than on a saturated GPU means that the clocks have dropped.
DRIFT = 1.08
ATTEMPTS = 3
#: A query set holds 4,096 timestamps.
MAX_PASSES = 2048

_SPIN = Shader(
    "spin",
    """
@group(0) @binding(0) var<uniform> p: vec4<u32>;
@group(0) @binding(1) var<storage, read_write> data: array<vec4<f32>>;

@compute @workgroup_size(256)
fn main(@builtin(global_invocation_id) id: vec3<u32>) {
  var value = data[id.x];
  for (var i = 0u; i < p.x; i++) { value = value * 0.5 + 1.0; }
  data[id.x] = value;
}
""",
    (True,),
)
_SPIN_GROUPS = 1024
_CANARY_LOOPS = 256


@dataclass(frozen=True)
class Timing:
    """Microseconds per call: one sample for each timed pass."""

    samples: tuple[float, ...]
    #: False if the GPU's speed drifted in every attempt at some sample.
    steady: bool = True

    @property
    def median(self) -> float:
        return median(self.samples)


class Timer:
    """Where timestamps are missing or read 0, it falls back to wall time, and says so."""

    def __init__(self, executor: Executor) -> None:
        self._executor = executor
        self._hardware = executor.capabilities.hardware
        self._software = executor.adapter.is_software
        self.uses_timestamps = "timestamp-query" in executor.device.features
        #: Calls in one pass, at least, and passes in one measurement.
        self.calls, self.passes = (1, 3) if self._software else (50, 5)
        self._tick_us = native.engine(executor.device).tick_nanoseconds(executor.device) / 1000
        self._canary_us: float | None = None
        self._fence, self._spin_data = executor.exclusively(
            lambda: (executor.memory.lease(4), executor.memory.lease(_SPIN_GROUPS * 4096))
        )

    def time(self, call: Sequence[Run], *, cold: bool, pass_per_dispatch: bool = False) -> Timing:
        return self.compare([call], cold=cold, pass_per_dispatch=pass_per_dispatch)[0]

    def compare(
        self, calls: Sequence[Sequence[Run]], *, cold: bool, pass_per_dispatch: bool = False
    ) -> list[Timing]:
        """Time several calls with their passes interleaved, so that drift hits all alike.

        With `pass_per_dispatch`, each dispatch has a timed pass to itself, as in some profilers.
        """

        def measure() -> list[list[tuple[float, bool]]]:
            self._executor.recorder.restart_parameters()
            pool: dict[object, Buffer] = {}
            batches = [self._record(call, cold, pool) for call in calls]
            return [
                [self._sample(batch, count, pass_per_dispatch) for batch, count in batches]
                for _ in range(1 + self.passes)
            ]

        rounds = self._executor.exclusively(measure)
        # The first round pays for first use of the buffers.
        return [
            Timing(tuple(us for us, _ in samples), all(steady for _, steady in samples))
            for samples in zip(*rounds[1:], strict=True)
        ]

    def profile(self, call: Sequence[Run]) -> list[tuple[Dispatch, float]]:
        """Each dispatch, with its microseconds when it has a pass to itself."""

        def measure() -> list[list[float]]:
            self._executor.recorder.restart_parameters()
            batch, _ = self._record(call, False, {}, calls=1)
            return [self._between_canaries(batch, True)[0] for _ in range(self.passes)]

        rounds = self._executor.exclusively(measure)
        dispatches = [dispatch for plan, _ in call for dispatch in plan.dispatches]
        times, hardware = map(median, zip(*rounds, strict=True)), self._hardware
        return [(each, sum(islice(times, len(parts_of(each, hardware))))) for each in dispatches]

    def _record(
        self, call: Sequence[Run], cold: bool, pool: dict[object, Buffer], calls: int | None = None
    ) -> tuple[Batch, int]:
        """A batch of a canary and many calls, and their count. `pool` holds the rotated buffers."""
        executor = self._executor
        fenced = [_fenced(plan, self._hardware) for plan, _ in call]
        for plan in fenced:
            executor.recorder.prepare(plan)
        originals = [executor.buffers_for(plan, inputs) for plan, inputs in call]
        nbytes = sum(sum(plan.input_bytes) + sum(plan.result_bytes) for plan, _ in call)
        rotates = cold and not self._software
        sets = clamp(ceil_div(COLD_BYTES, max(nbytes, 1)), 2, MAX_SETS) if rotates else 1
        count = calls or ceil_div(self.calls, sets) * sets

        copies = []
        batch = self._spins(1, _CANARY_LOOPS)
        for number in range(count):
            for run, (plan, inputs) in enumerate(call):
                buffers, allocations = originals[run]
                allocations = list(allocations)
                first_result = len(inputs) + len(plan.constants)
                for slot in (*range(len(inputs)), *range(first_result, len(buffers))):
                    source, is_input = allocations[slot], slot < len(inputs)
                    key = number % sets, source if is_input else (run, slot, source.size)
                    if key not in pool:
                        pool[key] = executor.memory.lease(source.size, exact=True)
                        if is_input:
                            target = pool[key].allocation.handle
                            copies.append((source.handle, 0, target, 0, source.size))
                    allocations[slot] = pool[key].allocation
                batch += self._commands(fenced[run], allocations)
        executor.queue.submit(copies)
        return batch, count

    def _commands(self, plan: Plan, allocations: list[Allocation]) -> Iterator[Command]:
        executor = self._executor
        allocations.append(self._fence.allocation)
        if plan.status is not None:
            allocations[plan.status] = self._fence.allocation
        for dispatch in plan.dispatches:
            # The kernels that saturate the GPU need room too.
            if not executor.queue.parameters.has_room(3):
                raise UnsupportedError("too many dispatches to time in one batch")
            yield executor.recorder.command(dispatch, allocations, plan.window_bytes)

    def _sample(self, batch: Batch, count: int, pass_per_dispatch: bool) -> tuple[float, bool]:
        times, steady = self._between_canaries(batch, pass_per_dispatch)
        return sum(times) / count, steady

    def _between_canaries(self, batch: Batch, pass_per_dispatch: bool) -> tuple[list[float], bool]:
        """The times of the passes, and whether the GPU ran at full speed before and after."""
        size = len(batch)
        spans = [(i, i + 1) for i in range(1, size)] if pass_per_dispatch else [(1, size)]
        if self._software or size == 1:
            return self._measure(batch, spans) if size > 1 else [], True
        for attempt in range(ATTEMPTS):
            if attempt > 0 or self._canary_us is None:
                self._saturate()
            assert self._canary_us is not None
            # The first canary only wakes the GPU.
            _, before, *times, after = self._measure(batch, [(0, 1), (0, 1), *spans, (0, 1)])
            if max(before, after) <= self._canary_us * DRIFT:
                return times, True
        return times, False

    def _measure(self, batch: Batch, spans: Sequence[tuple[int, int]]) -> list[float]:
        """Microseconds for each span of commands, each in a pass of its own. A span that is too
        much work for one submit is timed in parts."""
        queue, times = self._executor.queue, [0.0] * len(spans)
        submits: list[list[tuple[int, Batch]]] = [[]]
        work = 0
        for number, (start, stop) in enumerate(spans):
            while start < stop:
                count = queue.fitting(batch[start:stop], work)
                if count == 0 or len(submits[-1]) == MAX_PASSES:
                    submits.append([])
                    work = 0
                    continue
                submits[-1].append((number, part := batch[start : start + count]))
                start, work = start + count, work + sum(command[-1] for command in part)
        for passes in submits:
            numbers, parts = zip(*passes, strict=True)
            timed = self._timestamps(parts) if self.uses_timestamps else None
            self.uses_timestamps = timed is not None
            for number, us in zip(numbers, timed or map(self._wall_time, parts), strict=True):
                times[number] += us
        return times

    def _timestamps(self, passes: Sequence[Batch]) -> list[float] | None:
        """None if the driver gives zeros."""
        executor, device, count = self._executor, self._executor.device, 2 * len(passes)
        usage = webgpu.BufferUsage.QUERY_RESOLVE | webgpu.BufferUsage.COPY_SRC

        def run() -> Any:
            queries = device.create_query_set(type="timestamp", count=count)
            encoder = device.create_command_encoder()
            for i, commands in enumerate(passes):
                writes = {
                    "query_set": queries,
                    "beginning_of_pass_write_index": 2 * i,
                    "end_of_pass_write_index": 2 * i + 1,
                }
                native.fill_pass(encoder.begin_compute_pass(timestamp_writes=writes), commands)
            device.queue.submit([encoder.finish()])
            return queries

        def resolve() -> Any:
            resolved = device.create_buffer(size=8 * count, usage=usage)
            encoder = device.create_command_encoder()
            encoder.resolve_query_set(queries, 0, count, resolved, 0)
            device.queue.submit([encoder.finish()])
            return native.buffer_handle(resolved)

        executor.queue.parameters.write()
        queries = native.call(device, run)
        executor.queue.synchronize()  # macOS gives zeros for work that has not ended.
        ticks = np.empty(count, np.int64)
        executor.queue.read([(native.call(device, resolve), 0, ticks.view(np.uint8))])
        spans = ticks[1::2] - ticks[::2]
        return (spans * self._tick_us).tolist() if ticks.all() and spans.sum() > 0 else None

    def _wall_time(self, batch: Batch) -> float:
        executor = self._executor
        encoded = native.encode(executor.device, batch, ())
        executor.synchronize()
        began = time.perf_counter()
        native.submit(executor.device, encoded, [])
        executor.synchronize()
        return (time.perf_counter() - began) * 1e6

    def _spins(self, dispatches: int, loops: int) -> Batch:
        """A fixed kernel whose time follows the GPU's clock. It touches little of the cache."""
        dispatch = Dispatch(_SPIN, "spin", (Binding(0, 0),), (loops, 0, 0, 0), (_SPIN_GROUPS, 1))
        dispatch = dispatch._replace(work=_SPIN_GROUPS * 256 * 4 * loops // PRODUCTS_PER_BYTE)
        allocations = [self._spin_data.allocation, self._fence.allocation]
        window = self._executor.capabilities.window_bytes
        command = self._executor.recorder.command(_with_fence(dispatch), allocations, window)
        return [command] * dispatches

    def _saturate(self) -> None:
        load = self._spins(10, 64 * _CANARY_LOOPS)
        until = time.perf_counter() + SATURATE_SECONDS
        while time.perf_counter() < until:
            self._measure(load, [(0, 10)])
        canary = median(self._measure(self._spins(1, _CANARY_LOOPS), [(0, 1)] * 9))
        self._canary_us = min(self._canary_us or canary, canary)


def _fenced(plan: Plan, hardware: Hardware) -> Plan:
    """Every dispatch binds the fence: in place of the status word, or else as the last buffer."""
    status = Binding(plan.status or -1, 0)
    dispatches = [
        each if status in each.bindings else _with_fence(each)
        for each in split_long(plan.dispatches, hardware)
    ]
    return replace(plan, dispatches=tuple(dispatches))


def _with_fence(dispatch: Dispatch) -> Dispatch:
    """One more writable binding, which the shader does not use. Pipelines go by their source."""
    shader = dispatch.shader
    fenced = Shader(shader.name, f"{shader.source}\n// Fenced.", (*shader.writable, True))
    return dispatch._replace(shader=fenced, bindings=(*dispatch.bindings, Binding(-1, 0)))
