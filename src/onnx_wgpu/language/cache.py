"""What one sequence has left on the GPU, and going back to an earlier length.

    full layers      | k k k k k k k k k k . . . . . |   Written in place, only beyond the length
    windowed layers            | k k k k k . . |         The same. Once full, its end is copied.
    states                             S                 Each step makes new ones.

So what a length needs is never overwritten, and a `Snapshot` costs no copy. A step counts only once
it is appended: one that was interrupted, ran ahead or checked a draft may just be dropped.
"""

from collections.abc import Sequence
from itertools import takewhile
from operator import eq
from typing import NamedTuple

import numpy as np

from onnx_wgpu.compiler.value import Value, full
from onnx_wgpu.core.dtypes import INT32
from onnx_wgpu.core.shapes import ceil_pow2
from onnx_wgpu.language.slots import CacheSlot, Slots
from onnx_wgpu.operators.movement.concat_pad import concat
from onnx_wgpu.operators.movement.kv_cache import POSITIONS
from onnx_wgpu.runtime.device import Device
from onnx_wgpu.runtime.runner import Runner
from onnx_wgpu.runtime.tensor import Tensor, from_host

#: Tokens that a buffer has room for at first. It doubles when it is full.
FIRST_CAPACITY = 1024
#: Earlier lengths that it can go back to. Each may hold states, and windows, of its own.
KEPT_SNAPSHOTS = 3


class Snapshot(NamedTuple):
    length: int
    states: Sequence[Tensor]
    windows: Sequence[Tensor]
    #: The position that the windows' buffers begin with.
    first: int
    #: Whether it is kept once the sequence has gone on.
    lasts: bool = False


class SequenceCache:
    """Ctrl-C may strike at any line. A step appends at most `piece` tokens."""

    def __init__(self, slots: Slots, context: int, piece: int, device: Device) -> None:
        self._slots, self._context, self._piece, self._device = slots, context, piece, device
        self._mover = Runner(_moved, device)
        self._full = list(map(self._empty, slots.full))
        zeros = [from_host(np.zeros(x.shape, x.dtype.numpy), x.dtype, device) for x in slots.states]
        self._start = Snapshot(0, zeros, list(map(self._empty, slots.windowed)), 0)
        #: By length. The last is the present.
        self._snapshots = [self._start]
        #: At least those of the present.
        self._tokens: list[int] = []

    @property
    def length(self) -> int:
        return self._snapshots[-1].length

    def holds(self, tokens: list[int]) -> bool:
        return self.length == len(tokens) and self._tokens == tokens

    def arguments(self) -> list[Tensor]:
        """As `step` takes them after the ids."""
        length, states, windows, first, _ = self._snapshots[-1]
        firsts = [self._numbers(first)] if windows else []
        return [self._numbers(length), *self._full, *windows, *states, *firsts]

    def append(self, tokens: Sequence[int], states: Sequence[Tensor], *, lasts: bool) -> None:
        """After the step that wrote their keys, and gave these states."""
        present = self._snapshots[-1]
        self._tokens[present.length :] = tokens
        kept = [each for each in self._snapshots if each.lasts][lasts - KEPT_SNAPSHOTS :]
        grown = present._replace(length=len(self._tokens), states=states, lasts=lasts)
        self._snapshots = [*kept, grown]

    def rewind(self, tokens: list[int]) -> int:
        """Go back until these begin with what it holds. Returns how many of them it has held, which
        may be more than it could keep."""
        shared = min(_common_length(self._tokens, tokens), self.length)
        cuts = (self._cut(each, shared) for each in self._snapshots)
        best = max(filter(None, cuts), key=lambda each: each.length, default=self._start)
        self._snapshots = [*(each for each in self._snapshots if each.length < best.length), best]
        del self._tokens[best.length :]
        return shared

    def has_room(self, count: int) -> bool:
        length, _, windows, first, _ = self._snapshots[-1]
        return _have_room(self._full, length + count) and _have_room(
            windows, length + count - first
        )

    def reserve(self, length: int) -> None:
        """For a sequence of this length. A window gets room for the next piece of it."""
        present, window = self._snapshots[-1], self._slots.window
        capacity = min(max(ceil_pow2(length), FIRST_CAPACITY), self._context)
        if not _have_room(self._full, length):
            self._full = self._move(self._full, 0, present.length, capacity)
        if not _have_room(
            present.windows, min(length, present.length + self._piece) - present.first
        ):
            first, most = max(present.length - window + 1, 0), window - 1 + self._piece
            kept = first - present.first, present.length - first
            windows = self._move(present.windows, *kept, min(capacity, most))
            moved = present._replace(windows=windows, first=first, lasts=False)
            self._snapshots = [*(each for each in self._snapshots if each.lasts), moved]

    def _cut(self, snapshot: Snapshot, length: int) -> Snapshot | None:
        """A state cannot be cut back, and a window only as far as its buffer reaches."""
        if snapshot.length <= length:
            return snapshot
        lacks_keys = snapshot.first > max(length - self._slots.window + 1, 0)
        return None if snapshot.states or lacks_keys else snapshot._replace(length=length)

    def _move(self, buffers: Sequence[Tensor], *skipped_kept_and_capacity: int) -> list[Tensor]:
        numbers = self._numbers(skipped_kept_and_capacity)
        return [self._mover([old, numbers], (1,))[0] for old in buffers]

    def _empty(self, slot: CacheSlot) -> Tensor:
        return from_host(np.empty((1, slot.heads, 0, slot.size)), slot.dtype, self._device)

    def _numbers(self, numbers: object) -> Tensor:
        return from_host(np.array(numbers), INT32, self._device)


def _have_room(buffers: Sequence[Tensor], length: int) -> bool:
    return not buffers or length <= buffers[0].shape[POSITIONS]


def _common_length(held: list[int], tokens: list[int]) -> int:
    if tokens[: len(held)] == held:
        return len(held)
    return sum(takewhile(bool, map(eq, held, tokens)))


def _moved(buffer: Value, numbers: Value) -> list[Value]:
    (_, heads, _, size), (skipped, kept, capacity) = buffer.shape, numbers.ints()
    room = full([1, heads, capacity - kept, size], 0, buffer.dtype)
    return [concat(buffer.narrow(POSITIONS, skipped, kept), room, axis=POSITIONS)]
