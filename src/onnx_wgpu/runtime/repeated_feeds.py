"""Keeps on the GPU the large arrays that are fed again and again, as an encoder's results are.

Nothing short of its bytes proves an array unchanged: other views, PyTorch and C write to it unseen,
whatever its flags say. So each run compares all of it with a private copy, on other threads, while
this one uploads the rest and plans. A sample only tells which arrays are worth that.
"""

import ctypes
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from onnx_wgpu.core.dtypes import Array, Bytes, as_dtype
from onnx_wgpu.core.shapes import Shape
from onnx_wgpu.gpu.memory import Buffer
from onnx_wgpu.gpu.workers import CORES, Job, Workers
from onnx_wgpu.runtime.device import Device
from onnx_wgpu.runtime.tensor import Tensor, from_host

#: Less is uploaded in about the time that it takes to wake a thread.
LEAST_BYTES = 256 << 10
SAMPLE_BYTES = 64
#: The most that one job compares or copies.
JOB_BYTES = 8 << 20

# The run's own thread and the driver's need cores too.
_workers = Workers(min(CORES * 3 // 4, 12))
_memcmp = (ctypes.cdll.msvcrt if sys.platform == "win32" else ctypes.CDLL(None)).memcmp
_memcmp.argtypes = ctypes.c_void_p, ctypes.c_void_p, ctypes.c_size_t


class _History(NamedTuple):
    """Of one input."""

    sample: object = None
    #: How many runs in a row have repeated the sample, and how many must before a copy is kept.
    repeats: int = 0
    patience: int = 1
    #: The private copy, and its Tensor.
    kept: tuple[Bytes, Tensor] | None = None


class RepeatedFeeds:
    """Threads may share it. It keeps at most the last array of each input."""

    def __init__(self, device: Device) -> None:
        self._device = device
        self._histories: dict[str, _History] = {}

    @contextmanager
    def recognized(self, feeds: Mapping[str, Any]) -> Iterator[dict[str, Any]]:
        """The feeds, with Tensors for those that seem repeated. Those last as long as the block."""
        found: dict[str, _Candidate] = {}
        try:
            for name, feed in feeds.items():
                if not _is_large(feed):
                    self._histories.pop(name, None)
                elif self._seems_repeated(name, feed):
                    found[name] = _Candidate(name, feed, self._device, self._histories)
                    for job in found[name].jobs:
                        _workers.offer(job)
            yield {**feeds, **found}
            for candidate in found.values():
                candidate.settled()
        finally:
            # A feed that was bound by its address may be freed once the run has returned.
            for job in (job for candidate in found.values() for job in candidate.jobs):
                job.cancel()

    def _seems_repeated(self, name: str, feed: Array) -> bool:
        data, last = _bytes_of(feed), self._histories.get(name, _History())
        # An odd stride visits every byte of an element.
        sample = feed.shape, feed.dtype, data[:: data.size // SAMPLE_BYTES | 1].tobytes()
        repeats, kept = (last.repeats + 1, last.kept) if sample == last.sample else (0, None)
        self._histories[name] = _History(sample, repeats, last.patience, kept)
        return repeats >= last.patience


class _Candidate(Tensor):
    """A feed that is being compared with its input's copy, or else copied. Using it waits."""

    def __init__(
        self, name: str, feed: Array, device: Device, histories: dict[str, _History]
    ) -> None:
        super().__init__(feed.shape, as_dtype(feed.dtype), device, None)
        self._name, self._feed, self._histories = name, feed, histories
        self._history = histories.get(name, _History())
        self._tensor: Tensor | None = None
        data, kept = _bytes_of(feed), self._history.kept
        # Another thread may have fed the input since.
        is_kept = kept and (kept[1].shape, kept[1].dtype) == (feed.shape, feed.dtype)
        self._kept = kept if kept and is_kept else self._holding(np.empty_like(data))
        work, copy = _are_equal if is_kept else _copy, self._kept[0]
        parts = (slice(start, start + JOB_BYTES) for start in range(0, data.size, JOB_BYTES))
        self.jobs = [Job(partial(work, copy[part], data[part])) for part in parts]

    def settled(self) -> Tensor:
        if self._tensor is None:
            history = self._history
            if all(job.result() for job in self.jobs):
                history, self._tensor = history._replace(kept=self._kept), self._kept[1]
            else:
                # It changes where the sample does not look, as a cache of fixed size does.
                history = _History(history.sample, 0, 2 * history.patience)
                self._tensor = from_host(self._feed, self.element_type, self.device)
            self._histories[self._name] = history
        return self._tensor

    def resident(self) -> Buffer:
        return self.settled().resident()

    def reshaped(self, shape: Shape) -> Tensor:
        """A result may outlast the block."""
        return Tensor(shape, self.element_type, self.device, self.resident())

    def _holding(self, copy: Bytes) -> tuple[Bytes, Tensor]:
        """The Tensor is uploaded from the copy, and only if a kernel needs it."""
        host = copy.view(self.dtype).reshape(self.shape)
        return copy, Tensor(self.shape, self.element_type, self.device, None, host=host)


def _is_large(feed: Any) -> bool:
    return (
        type(feed) is np.ndarray
        and feed.nbytes >= LEAST_BYTES
        and feed.flags.c_contiguous
        and feed.dtype.kind in "biuf"
        and feed.dtype.isnative
    )


def _bytes_of(array: Array) -> Bytes:
    return array.reshape(-1).view(np.uint8)


def _are_equal(copy: Bytes, data: Bytes) -> bool:
    """NumPy would take the GIL again between comparing and reducing."""
    return not _memcmp(copy.ctypes.data, data.ctypes.data, data.size)


def _copy(copy: Bytes, data: Bytes) -> bool:
    copy[:] = data
    return True
