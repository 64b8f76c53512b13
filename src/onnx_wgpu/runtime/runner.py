"""The runner: takes a function of Values through the stages of its Program, on Tensors.

A run costs, from least to most: a replay, for sizes seen lately; integer arithmetic, for new sizes;
planning, for the steps that lack an alternative; and a trace, if no stage admits the sizes.
"""

from __future__ import annotations

import threading
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from onnx_wgpu.compiler.choices import Target
from onnx_wgpu.compiler.foresight import Foresight
from onnx_wgpu.compiler.program import (
    Alias,
    Argument,
    Bound,
    Function,
    Output,
    Program,
    Read,
    Repeat,
    Stage,
)
from onnx_wgpu.compiler.snapshots import Unplanned, formulas_after, succeed
from onnx_wgpu.compiler.tracer import Given, trace
from onnx_wgpu.compiler.value import Key
from onnx_wgpu.core.dtypes import UINT64
from onnx_wgpu.core.errors import InvalidArgumentError
from onnx_wgpu.core.garbage import uncollected
from onnx_wgpu.core.symbolic.formulas import Number
from onnx_wgpu.core.tuning import Tuning
from onnx_wgpu.gpu.timer import Run as Timed
from onnx_wgpu.runtime.cache import BoundedCache
from onnx_wgpu.runtime.device import Device
from onnx_wgpu.runtime.keys import Keys
from onnx_wgpu.runtime.loops import repeat
from onnx_wgpu.runtime.program_store import entry_for
from onnx_wgpu.runtime.stats import Stats
from onnx_wgpu.runtime.tensor import Check, Tensor, inherited_checks, plain_numbers, to_numpy
from onnx_wgpu.runtime.unit_check import Use, begin_trials, settle

#: Bound stages are kept up to this many dispatches in all, or those of the longest run. Each stage
#: counts a few more.
KEPT_DISPATCHES = 1 << 14
STAGE_WEIGHT = 32


class Runner:
    """A function with its Program on a device. Threads may share it."""

    def __init__(
        self,
        function: Function,
        device: Device,
        declared: Sequence[Argument] | None = None,
        *,
        is_exact: bool = False,
        tuning: Tuning | None = None,
        stats: Stats | None = None,
        keys: Keys | None = None,
        is_stored: bool = False,
    ) -> None:
        """By default every axis varies, and steps are planned with the stored tunings. With
        `is_stored` the Program outlasts the process, so the function must run only our code."""
        self.function, self.device, self.declared = function, device, declared
        self.target = Target(
            device.executor.capabilities, tuning or Tuning(device.tunings), is_exact
        )
        self.stats, self.keys = stats or Stats(), keys or Keys()
        self._is_stored = is_stored
        #: Guards the Program. A replay needs no lock.
        self.lock = threading.RLock()
        self.bound: BoundedCache[object, _Entry] = BoundedCache(KEPT_DISPATCHES)
        # On the CPU, compiling in the background would take the cores that the kernels run on.
        is_worthwhile = not (is_exact or tuning or device.executor.adapter.is_software)
        self._foresee = partial(device.executor.pipelines.prepare, urgent=False)
        self.foresight = Foresight(self._foresee) if is_worthwhile else None
        self._loops: WeakKeyDictionary[Stage, tuple[Runner, Runner]] = WeakKeyDictionary()
        self._restore()

    def __call__(
        self, tensors: Sequence[Tensor], numbers: Sequence[int] = (), log: list[Timed] | None = None
    ) -> list[Tensor]:
        """The outputs. The tensors at the positions `numbers` must be small and on the host: their
        elements become symbols. `log` gets each Plan that runs, with its inputs."""
        return _Run(self, tensors, numbers, log).finish()

    def prepare(self, tensors: Sequence[Tensor], numbers: Sequence[int] = ()) -> list[Tensor]:
        """Traces and plans, and starts to compile, but runs nothing. So only the `numbers` need
        contents, and the outputs have none. It gives no outputs if it has to stop at a read."""
        try:
            return _Rehearsal(self, tensors, numbers, None).finish()
        except _NeedsContents:
            return []
        finally:
            self.device.executor.pipelines.spare_time.end_use()

    def start_over(self) -> None:
        """Forget all that was planned for capabilities that the device no longer has."""
        self.bound.clear()
        self.target = replace(self.target, capabilities=self.device.executor.capabilities)
        self._restore()

    def _restore(self) -> None:
        own = self.function, self.declared, self.target
        self.entry = entry_for(*own) if self._is_stored else None
        self.program, shaders = (self.entry and self.entry.load()) or (Program(), [])
        if shaders and self.foresight:
            self.device.executor.pipelines.spare_time.add(map(self._foresee, shaders))

    def with_tuning(self, tuning: Tuning | None) -> Runner:
        """A runner of the same function that has traced nothing, and draws the same numbers."""
        is_exact, keys = self.target.is_exact, self.keys.restarted()
        return Runner(
            self.function, self.device, self.declared, is_exact=is_exact, tuning=tuning, keys=keys
        )

    def helpers_for(self, stage: Stage, loop: Repeat) -> tuple[Runner, Runner]:
        """The runners of a loop's body, and of what joins the rows that it collects."""
        if stage not in self._loops:
            tuning, stats = self.target.tuning, self.stats
            body = Runner(
                loop.body, self.device, loop.declared, tuning=tuning, stats=stats, keys=self.keys
            )
            self._loops[stage] = body, Runner(loop.join, self.device, tuning=tuning)
        return self._loops[stage]


class _Entry:
    """A bound stage. It is part of the next one's key, where it stands for all symbols so far."""

    __slots__ = ("bound", "unsettled", "weight")

    def __init__(self, bound: Bound, weight: int) -> None:
        #: The weight is that of the run up to here.
        self.bound, self.weight = bound, weight
        #: Its uses of matrix units, until they are known to be sound.
        self.unsettled: set[Use] = set()


class _Run:
    """One call. No stage runs twice: a trace takes over where the known stages end."""

    def __init__(
        self,
        runner: Runner,
        tensors: Sequence[Tensor],
        numbers: Sequence[int],
        log: list[Timed] | None,
    ) -> None:
        self._runner, self._inputs, self._numbers, self._log = runner, tensors, numbers, log
        self._drawn: dict[Key, Tensor] = {}
        self._logged, self._has_planned = len(log or ()), False
        self._begin()

    def _begin(self) -> None:
        tensors, numbers = self._inputs, self._numbers
        self._program = self._runner.program
        self._registers = list(tensors)
        self._checks = inherited_checks(tensors)
        self._last: _Entry | None = None
        news = [n for i in numbers for n in tensors[i].numbers()]
        self._key: object = (
            *[(tensor.shape, tensor.element_type, tensor.device) for tensor in tensors],
            *numbers,
            *_exactly(news),
        )
        #: The axes of the inputs go in front once a stage has to be found: a replay needs none.
        self.symbols: list[Number] = news
        self._has_axes = False
        self.stages_done = 0
        self.results: list[Tensor] = []

    def finish(self) -> list[Tensor]:
        try:
            if not self.replay():
                with self._runner.lock:
                    if not self.replay():
                        self.trace()
        except _StartOver:
            if self._log:
                del self._log[self._logged :]
            self._begin()
            return self.finish()
        if self._has_planned and (entry := self._runner.entry):
            with self._runner.lock:
                if entry is self._runner.entry:
                    entry.save(self._program, self._runner.device.executor.pipelines.spare_time)
        return self.results

    def replay(self) -> bool:
        """Go on while some stage admits the sizes. Returns whether that was to the end."""
        while self._last is None or self._last.bound.stage.then:
            entry = self._runner.bound.get(self._key) or self._find()
            if entry is None:
                return False
            self._execute(entry)
        return True

    def trace(self) -> None:
        runner, inputs = self._runner, self._inputs
        runner.stats.traces += 1
        runner.device.executor.pipelines.spare_time.begin_use()
        if self._admitting():
            runner.stats.reasons.append("the stored Program was planned for other sizes")
        elif rivals := self._candidates():
            runner.stats.reasons.append(max(stage.objection(self.symbols) for stage in rivals)[1])
        given = [Given(x.shape, x.element_type, i in self._numbers) for i, x in enumerate(inputs)]
        declared = runner.declared or [Argument()] * len(inputs)
        traced = partial(trace, runner.function, declared, given, runner.target, self)
        uncollected(lambda: traced(formulas=lambda: formulas_after(self._admitting())))

    def advance(self, stage: Stage) -> None:
        rivals, self._has_planned = self._candidates(), True
        if restored := self._admitting():
            succeed(restored, stage)
            self._runner.bound.clear()  # Its Plans hold copies of repacked weights.
            rivals.remove(restored)
        self._program.add(rivals, stage, self.stages_done)
        self._execute(self._bind(stage))

    def _candidates(self) -> list[Stage]:
        if self._last:
            return self._last.bound.stage.following
        kinds = (
            (x.shape if i in self._numbers else len(x.shape), x.element_type)
            for i, x in enumerate(self._inputs)
        )
        return self._program.first_stages(tuple(kinds))

    def _find(self) -> _Entry | None:
        if not self._has_axes:
            self._check_devices()
            self.symbols[:0] = [size for tensor in self._inputs for size in tensor.shape]
            self._has_axes = True
        with self._runner.lock:
            if self._program is not self._runner.program:
                raise _StartOver
            with suppress(Unplanned):
                if stage := self._admitting():
                    return self._bind(stage)
            return None

    def _admitting(self) -> Stage | None:
        return next((stage for stage in self._candidates() if stage.admits(self.symbols)), None)

    def _check_devices(self) -> None:
        if any(tensor.device is not self._runner.device for tensor in self._inputs):
            raise InvalidArgumentError(
                "the tensors are on different devices; move one with ow.asarray(tensor, device=...)"
            )

    def _bind(self, stage: Stage) -> _Entry:
        runner, alternatives = self._runner, stage.schedule.alternatives
        pipelines = runner.device.executor.pipelines
        pipelines.spare_time.begin_use()
        bound = stage.bind(self.symbols, pipelines.prepare)
        has_planned = stage.schedule.alternatives != alternatives
        self._has_planned |= has_planned
        foresight = runner.foresight if has_planned else None
        if foresight and (search := foresight.search(stage.schedule, self.symbols)):
            pipelines.spare_time.add(search)
        dispatches = bound.plan.dispatches if bound.plan else ()
        shaders = {dispatch.shader for dispatch in dispatches}
        runner.stats.shaders.update([shader.source for shader in shaders])
        weight = len(dispatches) + STAGE_WEIGHT
        entry = _Entry(bound, weight + (self._last.weight if self._last else 0))
        entry.unsettled = begin_trials(runner.device, shaders)
        runner.bound.reserve(entry.weight)
        runner.bound.put(self._key, entry, weight)
        return entry

    def _execute(self, entry: _Entry) -> None:
        (stage, plan, described), device = entry.bound, self._runner.device
        if entry.unsettled:
            self._settle(entry)
        registers, results = self._registers, []
        if plan:
            inputs = [registers[register].resident() for register in stage.schedule.arguments]
            inputs += [self._draw(key).resident() for key in stage.schedule.keys]
            buffers = device.executor.run(plan, inputs)
            self._runner.stats.dispatches += len(plan.dispatches)
            if self._log is not None:
                self._log.append((plan, inputs))
            if plan.status is not None:
                self._checks += (Check(buffers[plan.status], plan.failures),)
        for shape, dtype, source in described:
            if type(source) is Output:
                assert plan
                buffer = buffers[plan.outputs[source.position]]
                results.append(Tensor(shape, dtype, device, buffer, self._checks))
            elif type(source) is Alias:
                results.append(registers[source.register].reshaped(shape))
            else:
                assert isinstance(source, np.ndarray)
                results.append(Tensor(shape, dtype, device, None, host=source.reshape(shape)))
        self._last, self.results = entry, results
        self.stages_done += 1
        if stage.then:
            registers += results
            then = stage.then
            news = self._read(then) if isinstance(then, Read) else self._repeat(stage, then)
            self.symbols += news
            self._key = entry, *_exactly(news)

    def _settle(self, entry: _Entry) -> None:
        runner = self._runner
        if not settle(runner.device, entry.unsettled):
            with runner.lock:
                if self._program is runner.program:
                    runner.start_over()
            raise _StartOver
        entry.unsettled = set()

    def _draw(self, key: Key) -> Tensor:
        if key not in self._drawn:
            number = np.array(self._runner.keys.next(key.seed))
            self._drawn[key] = Tensor((), UINT64, self._runner.device, None, host=number)
        return self._drawn[key]

    def _read(self, read: Read) -> list[Number]:
        tensors = [self._registers[register] for register in read.registers]
        self._runner.stats.reads += 1
        self._runner.stats.readbacks += not all(tensor.is_on_host for tensor in tensors)
        return [number for array in to_numpy(tensors) for number in plain_numbers(array)]

    def _repeat(self, stage: Stage, loop: Repeat) -> list[Number]:
        body, join = self._runner.helpers_for(stage, loop)
        stats, joined = self._runner.stats, join.stats.dispatches
        calls = partial(body, log=self._log), partial(join, log=self._log)
        outputs = repeat(loop, self.results, body.device, *calls, stats)
        # Joining is no part of the model, so its traces do not count.
        stats.dispatches += join.stats.dispatches - joined
        stats.shaders |= join.stats.shaders
        self._registers += outputs
        self._checks = tuple(dict.fromkeys([*self._checks, *inherited_checks(outputs)]))
        news: list[Number] = [len(outputs)]
        for tensor in outputs:
            news += tensor.element_type.onnx, len(tensor.shape), *tensor.shape
        return news


class _StartOver(Exception):
    """The run's Program has been dropped."""


class _NeedsContents(Exception):
    pass


class _Rehearsal(_Run):
    def _execute(self, entry: _Entry) -> None:
        if entry.bound.stage.then:
            raise _NeedsContents
        self._last, device = entry, self._runner.device
        self.results = [Tensor(x.shape, x.dtype, device, None) for x in entry.bound.results]


def _exactly(numbers: Sequence[Number]) -> list[object]:
    """For a key, in which -0 must differ from 0, and NaN must equal itself."""
    return [number.hex() if isinstance(number, float) else number for number in numbers]


class Traced(NamedTuple):
    outputs: list[Tensor]
    #: Each Plan that ran, with its inputs: what the timer takes.
    runs: list[Timed]


def run_once(
    function: Function, tensors: Sequence[Tensor], device: Device, tuning: Tuning | None = None
) -> Traced:
    """Run a function as `ow.ops` would, but keeping nothing. The default is the stored tuning."""
    runs: list[Timed] = []
    return Traced(Runner(function, device, is_exact=True, tuning=tuning)(tensors, log=runs), runs)
