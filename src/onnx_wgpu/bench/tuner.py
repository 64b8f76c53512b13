"""Searches each case's tunables, one at a time, and stores the winners."""

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from onnx_wgpu.bench.cases.case import Case
from onnx_wgpu.bench.execution import Execution, Loaded
from onnx_wgpu.bench.models import LoadedModel
from onnx_wgpu.bench.preparation import explain, prepared_ahead, threads_beside
from onnx_wgpu.core.dtypes import Array
from onnx_wgpu.core.errors import Error
from onnx_wgpu.core.tuning import Setting, Tuning, choices, setting_of
from onnx_wgpu.gpu.timer import Run, Timer
from onnx_wgpu.runtime import tuning_store
from onnx_wgpu.runtime.device import Device

Overrides = dict[str, dict[str, Setting]]
#: A winner must take at most this share of the default's time when both are timed again.
MARGIN = 0.97
#: A step of the search needs less, since small gains add up and the rematch has the last word.
STEP_MARGIN = 0.99
#: Runs of a model in one timed pass.
MODEL_CALLS = 3


class Trial(BaseModel):
    overrides: Overrides
    variant: str = ""
    cold_us: float | None = None
    #: Why it was not timed.
    rejected: str | None = None


class Outcome(BaseModel):
    op: str
    name: str
    source: str
    failure: str | None = None
    default_us: float | None = None
    best_us: float | None = None
    #: Empty if the default stays.
    winner: Overrides = {}
    stored: bool = False
    trials: list[Trial] = []
    #: Sizes in the case's `tunableSpace` that none of its kernels can take.
    unusable_workgroup_sizes: list[int] = []
    #: The same for its other names, as NAME=VALUE.
    unusable_settings: list[str] = []


@dataclass(frozen=True)
class _Candidate:
    overrides: Overrides
    runs: list[Run]
    records: dict[str, Any]
    trial: Trial


@dataclass(frozen=True)
class _Subject:
    """What is tuned: a case or a model."""

    execute: Callable[[Tuning], Execution]
    mismatch: Callable[[list[Array]], str | None]
    tunable_space: Mapping[str, Sequence[int]] = field(default_factory=dict)
    #: A model's kernels find what the last one wrote in the cache.
    cold: bool = True


class _Search:
    def __init__(self, subject: _Subject, timer: Timer, outcome: Outcome) -> None:
        self._subject, self._timer, self._outcome = subject, timer, outcome
        self._tried: list[Overrides] = []
        self._programs: set[object] = set()

    def run(self, seconds: float) -> _Candidate:
        """Fills in the outcome, and returns the default."""
        deadline, outcome = time.monotonic() + seconds, self._outcome
        default = best = self._candidate({})
        if default is None or best is None:
            raise Error(outcome.trials[0].rejected)
        for name, wanted in self._subject.tunable_space.items():
            offers = [choices(record) for record in default.records.values()]
            offered = {n for own in offers for n in own.get(name) or own.get(name.lower(), ())}
            unusable = sorted({*wanted} - offered)
            if name == "WORKGROUP_SIZE":
                outcome.unusable_workgroup_sizes = unusable
            else:
                outcome.unusable_settings += [f"{name}={value}" for value in unusable]
        while time.monotonic() < deadline and (rivals := self._rivals(best, deadline)):
            times = self._race([best, *rivals])
            if min(times) < times[0] * STEP_MARGIN:
                best = [best, *rivals][times.index(min(times))]
        rematch = self._race([default] if best is default else [default, best])
        outcome.default_us = outcome.best_us = rematch[0]
        if rematch[-1] < rematch[0] * MARGIN:
            outcome.best_us = rematch[-1]
            outcome.winner = {p: s for p, s in best.overrides.items() if p in best.records}
        return default

    def _rivals(self, best: _Candidate, deadline: float) -> list[_Candidate]:
        """The untried values of the first tunable that has any, with all else as in `best`."""
        # A case narrows what a user's kernel offers. Its default stays, as the one to beat.
        space = self._subject.tunable_space
        tunables = [
            (problem, name, [x for x in values if x == values[0] or x in space.get(name, values)])
            for problem, record in best.records.items()
            for name, values in choices(record).items()
        ]
        # Tunables that were never varied come first, so a short budget still reaches them all.
        tunables.sort(key=lambda t: any(t[1] in tried.get(t[0], ()) for tried in self._tried))
        for problem, name, values in tunables:
            rivals = []
            for value in values:
                settings = {**best.overrides.get(problem, {}), name: value}
                if value == setting_of(best.records[problem], name):
                    del settings[name]
                overrides = {p: s for p, s in {**best.overrides, problem: settings}.items() if s}
                if overrides not in self._tried and time.monotonic() < deadline:
                    rivals.append(self._candidate(overrides))
            if any(rivals):
                return [rival for rival in rivals if rival]
        return []

    def _candidate(self, overrides: Overrides) -> _Candidate | None:
        """None if it fails, is wrong, or is a program that was tried under other settings."""
        self._tried.append(overrides)
        tuning, trial = Tuning(overrides), Trial(overrides=overrides)
        try:
            execution = self._subject.execute(tuning)
        except Error as error:
            trial.rejected = explain(error)
            self._outcome.trials.append(trial)
            return None
        dispatches = [dispatch for plan, _ in execution.runs for dispatch in plan.dispatches]
        program = tuple((d.shader.source, d.parameters, d.grid) for d in dispatches)
        if program in self._programs:
            return None
        self._programs.add(program)
        self._outcome.trials.append(trial)
        trial.variant = execution.variant
        if problem := self._subject.mismatch(execution.outputs):
            trial.rejected = f"wrong: {problem}"
            return None
        return _Candidate(overrides, execution.runs, tuning.consulted, trial)

    def _race(self, candidates: Sequence[_Candidate]) -> list[float]:
        calls = [candidate.runs for candidate in candidates]
        timings = self._timer.compare(calls, cold=self._subject.cold)
        for candidate, timing in zip(candidates, timings, strict=True):
            candidate.trial.cold_us = timing.median
        return [timing.median for timing in timings]


def tune(cases: Sequence[Case], device: Device, seconds: float) -> Iterator[Outcome]:
    """Searches for about `seconds` on each case. A winner is stored before it is yielded."""
    timer = Timer(device.executor)
    tuning_store.prune(device.identity)
    won: set[str] = set()
    for case, prepared in zip(cases, prepared_ahead(cases, threads_beside(device)), strict=True):
        outcome = Outcome(op=case.op, name=case.name, source=case.source)
        try:
            ready = prepared()
            subject = _Subject(Loaded(ready, device).execute, ready.mismatch, case.tunable_space)
            default = _Search(subject, timer, outcome).run(seconds)
        except Exception as error:
            outcome.failure = explain(error)
        else:
            _store(outcome, default.records.keys() - won, device)
            won.update(outcome.winner)
        yield outcome


def tune_model(model: LoadedModel, path: Path, device: Device, seconds: float) -> Outcome:
    """Times the whole model for each setting, which is kept only if the outputs stay the same."""
    timer = Timer(device.executor)
    timer.calls = min(timer.calls, MODEL_CALLS)
    tuning_store.prune(device.identity)
    outcome = Outcome(op="model", name=path.name, source=str(path))
    subject = _Subject(model.execute, model.mismatch, cold=False)
    _Search(subject, timer, outcome).run(seconds)
    _store(outcome, set(), device)
    return outcome


def _store(outcome: Outcome, retried: set[str], device: Device) -> None:
    """An earlier run's winner goes when its problem was `retried` and it no longer wins."""
    beaten: Overrides = {problem: {} for problem in retried if problem in device.tunings}
    entries = (beaten | outcome.winner).items()
    saved = [tuning_store.save(device.identity, *entry) for entry in entries]
    outcome.stored = bool(outcome.winner) and all(saved)
