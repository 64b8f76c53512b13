"""Times a session from NumPy to NumPy, in one way for ours and for ONNX Runtime's."""

import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from statistics import mean, median
from typing import Any, NamedTuple

import numpy as np

from onnx_wgpu.bench.models import difference
from onnx_wgpu.core.dtypes import Array
from onnx_wgpu.core.errors import Error
from onnx_wgpu.graph.session import InferenceSession, trace_reasons

Feeds = Mapping[str, Array]
#: Feeds of sizes that the session has not seen, by a label. They are made one at a time.
Unseen = Mapping[str, Callable[[], Feeds]]
#: The outputs at all unseen sizes can take gigabytes, so this many values of each are kept.
SAMPLE_SIZE = 1 << 16


class Sample(NamedTuple):
    shape: tuple[int, ...]
    values: Array

    @staticmethod
    def of(array: Array) -> "Sample":
        if array.size <= SAMPLE_SIZE:
            return Sample(array.shape, array.reshape(-1))
        picked = np.random.default_rng(0).integers(0, array.size, SAMPLE_SIZE)
        return Sample(array.shape, array.reshape(-1)[picked])

    def difference(self, reference: "Sample") -> float:
        same_shape = self.shape == reference.shape
        return difference(self.values, reference.values) if same_shape else np.inf


class UnseenRun(NamedTuple):
    label: str
    milliseconds: float
    outputs: list[Sample]
    #: The node and reason behind each trace that this run caused.
    traces: list[str]


@dataclass(frozen=True)
class Timing:
    #: From the start of loading to the first result.
    first_seconds: float
    outputs: list[Array]
    #: The median with the first feeds again.
    milliseconds: float
    unseen: list[UnseenRun]

    @property
    def unseen_mean(self) -> float:
        return mean(run.milliseconds for run in self.unseen)

    @property
    def unseen_worst(self) -> UnseenRun:
        return max(self.unseen, key=lambda run: run.milliseconds)

    def difference(self, reference: "Timing") -> float:
        """The greatest at any size, as a share of that output's largest value."""
        gaps = list(map(difference, self.outputs, reference.outputs))
        for run, other in zip(self.unseen, reference.unseen, strict=True):
            pairs = zip(run.outputs, other.outputs, strict=True)
            gaps += (got.difference(want) for got, want in pairs)
        return max(gaps, default=0.0)


def first_result(load: Callable[[], Any], feeds: Feeds) -> tuple[Any, list[Array], float]:
    """The session, its outputs, and the seconds that both took."""
    began = time.perf_counter()
    session = load()
    outputs = session.run(None, feeds)
    return session, outputs, time.perf_counter() - began


def time_session(
    load: Callable[[], Any], feeds: Feeds, unseen: Unseen, seconds: float, least: int = 3
) -> Timing:
    """The first result, then the same feeds for about that many seconds, then each unseen size."""
    session, outputs, first_seconds = first_result(load, feeds)
    milliseconds = median_milliseconds(lambda: session.run(None, feeds), seconds, least)
    runs = [_time_once(session, label, make()) for label, make in unseen.items()]
    return Timing(first_seconds, outputs, milliseconds, runs)


def _time_once(session: Any, label: str, feeds: Feeds) -> UnseenRun:
    def reasons() -> list[str]:
        return trace_reasons(session) if isinstance(session, InferenceSession) else []

    known = len(reasons())
    began = time.perf_counter()
    try:
        outputs = session.run(None, feeds)
    except Error as error:
        raise type(error)(f"at {label}: {error}") from None
    milliseconds = (time.perf_counter() - began) * 1e3
    return UnseenRun(label, milliseconds, list(map(Sample.of, outputs)), reasons()[known:])


def median_milliseconds(call: Callable[[], object], seconds: float, least: int = 3) -> float:
    """Wall time, over at least that many calls and about that many seconds."""
    samples: list[float] = []
    until = time.perf_counter() + seconds
    while len(samples) < least or time.perf_counter() < until:
        began = time.perf_counter()
        call()
        samples.append(time.perf_counter() - began)
    return median(samples) * 1e3
