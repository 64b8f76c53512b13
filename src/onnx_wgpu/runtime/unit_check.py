"""Tries a kernel on matrix units against the plain one, before the first Plan that needs it runs.

So a program that never uses the units pays nothing. For one that does, a trial begins as soon as it
is known to be needed, and its shaders compile beside the program's own.
"""

import time
import warnings
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextvars import Context
from dataclasses import replace
from functools import partial
from typing import NamedTuple, cast

import numpy as np

from onnx_wgpu.compiler.choices import Target
from onnx_wgpu.compiler.tracer import fixed_plan, rehearse
from onnx_wgpu.compiler.value import Input, Value
from onnx_wgpu.core.capabilities import Capabilities
from onnx_wgpu.core.dtypes import Array, as_dtype, pack, unpack
from onnx_wgpu.core.errors import DeviceError
from onnx_wgpu.core.plan import Shader
from onnx_wgpu.gpu.executor import Executor
from onnx_wgpu.gpu.matrix_units import OPERANDS, operand_in
from onnx_wgpu.gpu.memory import Buffer, OutOfMemory
from onnx_wgpu.gpu.workers import Job, Workers
from onnx_wgpu.runtime.device import Device
from onnx_wgpu.runtime.verdicts import Verdict

#: As a share of the largest result: two steps of float16. Integers must be equal.
TOLERANCE = 2**-9
#: The best of a few rounds counts. A verdict stays, so units that seem slow get more of them.
LEAST_ROUNDS, MOST_ROUNDS = 3, 12
#: A round has one call for this many multiprocessors, which makes it far longer than a submit.
MULTIPROCESSORS_PER_CALL = 8


class Trial(NamedTuple):
    name: str
    #: It stands for the shaders whose names begin so, and whose units take one of these operands.
    family: str
    operands: tuple[str, ...]
    function: Callable[..., Value]
    #: Takes whether they must be small, as for a software adapter.
    inputs: Callable[[bool], Sequence[Array]]
    #: Ends of the names of the operators that, in float16, are likely to need it.
    operators: tuple[str, ...]
    is_timed: bool = False


#: `operators/unit_trials.py` fills it, since trials are written with operators.
TRIALS: list[Trial] = []


#: The name of a shader, and the operand of the units that it uses.
Use = tuple[str, str]

_planner = Workers(1)


def begin_trials(device: Device, shaders: Iterable[Shader]) -> set[Use]:
    """Starts to compile the trials that these need. Returns what `settle` takes."""
    if not device.executor.adapter.matrix_units:
        return set()
    uses = {(x.name, operand) for x in shaders if (operand := operand_in(x.source))}
    for trial in _lacking(device, uses):
        _contest(trial, device).result()
    return uses


def foresee_trials(device: Device, operators: Collection[str]) -> None:
    """Begins them on another thread, for float16 operators that are yet to be traced."""
    for trial in TRIALS:
        if any(name.endswith(trial.operators) for name in operators):
            units = device.executor.capabilities.matrix_units
            if trial in _lacking(device, [(trial.family, unit.operand) for unit in units]):
                _planner.offer(_contest(trial, device))


def settle(device: Device, uses: Collection[Use]) -> bool:
    """Whether they may run. If not, the device's capabilities now lack the units at fault."""
    verdicts, executor = device.verdicts, device.executor
    with verdicts.lock:
        for trial in _lacking(device, uses):
            _decide(trial, device)
    if all(verdicts.allows(operand) for _, operand in uses):
        return True
    own = executor.capabilities
    executor.capabilities = replace(own, matrix_units=verdicts.allowed(own.matrix_units))
    return False


def _lacking(device: Device, uses: Collection[Use]) -> Iterator[Trial]:
    verdicts = device.verdicts
    for trial in TRIALS:
        if verdicts.lacks(trial.name) and any(
            name.startswith(trial.family) and operand in trial.operands and verdicts.allows(operand)
            for name, operand in uses
        ):
            yield trial


def _contest(trial: Trial, device: Device) -> Job["_Contest"]:
    # A trace that is under way must not see this one.
    job = Job(partial(Context().run, _Contest, trial, device.executor))
    return cast(Job[_Contest], device.verdicts.begun.setdefault(trial.name, job))


def _decide(trial: Trial, device: Device) -> None:
    device.synchronize()  # A device that is lost or closed already says nothing of its units.
    try:
        verdict = _contest(trial, device).result().judge()
    except OutOfMemory:
        raise
    except DeviceError as error:
        verdict = Verdict(f"fails: {error}", OPERANDS)
    device.verdicts.add(trial.name, verdict)
    if verdict.rejected:
        warnings.warn(
            f"on the matrix units of {device.name}, the {trial.name} {verdict.finding}. Plain "
            f"kernels take their place; delete {device.verdicts.folder} to try them again",
            stacklevel=1,
        )


class _Contest:
    def __init__(self, trial: Trial, executor: Executor) -> None:
        self.trial, self._executor = trial, executor
        self._arrays, own = trial.inputs(executor.adapter.is_software), executor.capabilities
        self._units, self._plain = (
            _Contender(trial, self._arrays, executor, capabilities)
            for capabilities in (own, replace(own, matrix_units=()))
        )

    def judge(self) -> Verdict:
        units, plain = self._units, self._plain
        inputs = [self._executor.upload(pack(x, as_dtype(x.dtype))) for x in self._arrays]
        # The units go first: if they wrote nothing, their buffer must not hold the right result.
        if not _agree(units.result(inputs), plain.result(inputs)):
            return Verdict("gives wrong results", OPERANDS)
        if not self.trial.is_timed:
            return Verdict("is right")
        for rounds in range(1, MOST_ROUNDS + 1):
            gain = plain.best_seconds(inputs) / units.best_seconds(inputs)
            if gain > 1 and rounds >= LEAST_ROUNDS:
                return Verdict(f"is right, and {gain:.1f} times as fast as the plain one")
        return Verdict(f"takes {1 / gain:.1f} times as long as the plain one", self.trial.operands)


def _agree(got: Array, want: Array) -> bool:
    is_same = np.array_equal(got.view(np.uint8), want.view(np.uint8))
    if is_same or want.dtype.kind != "f":
        return is_same
    got, want = got.astype(np.float32), want.astype(np.float32)
    with np.errstate(invalid="ignore"):
        return bool(np.abs(got - want).max() <= TOLERANCE * np.abs(want).max())


class _Contender:
    """A trial as it is planned for some capabilities. Its shaders begin to compile at once."""

    def __init__(
        self, trial: Trial, arrays: Sequence[Array], executor: Executor, capabilities: Capabilities
    ) -> None:
        values = [Value(x.shape, as_dtype(x.dtype), Input(i)) for i, x in enumerate(arrays)]
        self._output = rehearse(lambda: trial.function(*values), lambda _: NotImplemented)
        plan, self._registers = fixed_plan([self._output], Target(capabilities, is_exact=True))
        for dispatch in plan.dispatches:
            executor.pipelines.prepare(dispatch.shader)
        calls = capabilities.hardware.multiprocessors // MULTIPROCESSORS_PER_CALL
        calls = 1 if executor.adapter.is_software else max(calls, 1)
        self._executor, self._plan, self._best = executor, plan, np.inf
        self._round = replace(plan, dispatches=plan.dispatches * calls)

    def result(self, inputs: Sequence[Buffer]) -> Array:
        buffers = self._executor.run(self._plan, [inputs[i] for i in self._registers])
        dtype, size = self._output.dtype, self._output.size
        (data,) = self._executor.download([(buffers[self._plan.outputs[0]], dtype.nbytes(size))])
        return unpack(data, dtype, size)

    def best_seconds(self, inputs: Sequence[Buffer]) -> float:
        """Of all its rounds, after one more. `Timer` would spend 0.3 s on warming the GPU."""
        began = time.perf_counter()
        self._executor.run(self._round, [inputs[i] for i in self._registers])
        self._executor.synchronize()
        self._best = min(self._best, time.perf_counter() - began)
        return self._best
