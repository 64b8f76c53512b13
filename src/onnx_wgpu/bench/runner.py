"""Checks and times cases one after another."""

from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from datetime import UTC, datetime

from onnx_wgpu.bench.cases.case import Case
from onnx_wgpu.bench.execution import Execution, Loaded
from onnx_wgpu.bench.floor import measure_floor
from onnx_wgpu.bench.preparation import Prepared, explain, prepared_ahead, threads_beside
from onnx_wgpu.bench.results import Adapter, CaseResult, Results
from onnx_wgpu.core import __version__
from onnx_wgpu.core.errors import UnsupportedError
from onnx_wgpu.core.tuning import EVERY_PROBLEM, Setting, Tuning, choices
from onnx_wgpu.gpu.timer import Run, Timer
from onnx_wgpu.runtime.device import Device

#: Outputs that may still be being compared while the GPU goes on to later cases.
MAX_UNCHECKED = 4
_Verdict = Future[str | None] | None


@dataclass(frozen=True)
class Options:
    timed: bool = True
    use_store: bool = True
    #: Tunables to force on every problem that has them.
    forced: Mapping[str, Setting] = field(default_factory=dict)
    pass_per_dispatch: bool = False


class Runner:
    def __init__(self, device: Device, options: Options) -> None:
        self._device, self._options = device, options
        self._timer = Timer(device.executor) if options.timed else None
        self._floor = measure_floor(device, self._timer) if self._timer else None
        self._threads = threads_beside(device)
        #: The forced settings that no kernel has offered so far.
        self.unoffered = dict(options.forced)

    def new_results(self, command: str) -> Results:
        executor, timer = self._device.executor, self._timer
        return Results(
            format=1,
            adapter=Adapter(
                name=executor.adapter.name,
                driver=executor.adapter.driver,
                backend=executor.adapter.backend,
                software=executor.adapter.is_software,
                subgroups=executor.capabilities.subgroups,
                engine=executor.adapter.engine,
            ),
            created=datetime.now(UTC).isoformat(timespec="seconds"),
            command=command,
            versions={"onnx-wgpu": __version__},
            clock=None if timer is None else "timestamps" if timer.uses_timestamps else "wall",
            floor=self._floor,
            complete=False,
            cases=[],
        )

    def run(self, cases: Sequence[Case]) -> Iterator[CaseResult]:
        """One result for each case, in order. No failure stops the rest."""
        unchecked: deque[tuple[CaseResult, _Verdict]] = deque()
        with ThreadPoolExecutor(MAX_UNCHECKED) as checkers:
            for case, prepared in zip(cases, prepared_ahead(cases, self._threads), strict=True):
                unchecked.append(self._start(case, prepared, checkers))
                while unchecked and (len(unchecked) > MAX_UNCHECKED or _is_done(unchecked[0][1])):
                    yield _judged(*unchecked.popleft())
            for pending in unchecked:
                yield _judged(*pending)

    def _start(
        self, case: Case, get_prepared: Callable[[], Prepared], checkers: ThreadPoolExecutor
    ) -> tuple[CaseResult, _Verdict]:
        result = CaseResult.before(case)
        try:
            prepared, tuning = get_prepared(), self._tuning(case)
            execution = Loaded(prepared, self._device).execute(tuning)
            _describe(result, execution, tuning)
            for name in _forced_and_offered(tuning):
                self.unoffered.pop(name, None)
            verdict = checkers.submit(prepared.mismatch, execution.outputs)
            if self._threads or not verdict.result():
                self._time(result, case, execution.runs)
        except Exception as error:
            result.status = "unsupported" if isinstance(error, UnsupportedError) else "error"
            result.message = explain(error)
            return result, None
        return result, verdict

    def _tuning(self, case: Case) -> Tuning:
        forced = {**case.forced, **self._options.forced}
        if forced:
            return Tuning({EVERY_PROBLEM: forced})
        return Tuning(self._device.tunings if self._options.use_store else {})

    def _time(self, result: CaseResult, case: Case, runs: Sequence[Run]) -> None:
        if self._timer is None or self._floor is None:
            return
        cold, warm = self._timer.time(runs, cold=True), self._timer.time(runs, cold=False)
        if self._options.pass_per_dispatch:
            profiled = self._timer.time(runs, cold=False, pass_per_dispatch=True)
            result.pass_per_dispatch_us = profiled.median
        result.cold_us, result.warm_us = cold.median, warm.median
        result.cold_samples_us = [round(sample, 3) for sample in cold.samples]
        result.steady = cold.steady and warm.steady
        result.floor_us = self._floor.time_us(case.least_bytes)
        if cold.median:
            result.metrics = {kind: n / cold.median / 1e3 for kind, n in case.metrics.items()}


def _describe(result: CaseResult, execution: Execution, tuning: Tuning) -> None:
    plans = [plan for plan, _ in execution.runs]
    result.variant = execution.variant
    result.dispatches = sum(len(plan.dispatches) for plan in plans)
    result.scratch_bytes = max((sum(plan.scratch_bytes) for plan in plans), default=0)
    is_stored = any(problem in tuning.overrides for problem in tuning.consulted)
    result.tuned = is_stored or bool(_forced_and_offered(tuning))


def _forced_and_offered(tuning: Tuning) -> set[str]:
    forced = tuning.overrides.get(EVERY_PROBLEM, {})
    offers = map(choices, tuning.consulted.values())
    return {name for own in offers for name, value in forced.items() if value in own.get(name, ())}


def _is_done(verdict: _Verdict) -> bool:
    return verdict is None or verdict.done()


def _judged(result: CaseResult, verdict: _Verdict) -> CaseResult:
    if verdict is None:
        return result
    error = verdict.exception()
    problem = explain(error) if error else verdict.result()
    if problem:
        result.status, result.message = "error" if error else "wrong", problem
        result.cold_us = result.warm_us = result.pass_per_dispatch_us = None
        result.cold_samples_us, result.metrics = [], {}
    return result
