"""Where the keys and values of sequences lie. What one sequence has of them is its *holding*.

A step writes only beyond the length that it starts from. So a holding stays valid whatever
follows it, and a step that was interrupted, ran ahead or checked a draft may just be dropped.
"""

import os
import weakref
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from copy import copy
from dataclasses import dataclass
from functools import partial
from itertools import accumulate
from typing import Generic, Self, TypeVar

import numpy as np

from onnx_wgpu.compiler.program import Argument
from onnx_wgpu.core.dtypes import INT32, UINT32, Array
from onnx_wgpu.core.shapes import ceil_pow2
from onnx_wgpu.gpu.memory import OutOfMemory
from onnx_wgpu.language import pool
from onnx_wgpu.language.pool import SPARE, Buffers, Pool
from onnx_wgpu.language.slots import CacheSlot, Slots
from onnx_wgpu.language.step import contiguous_step, paged_step
from onnx_wgpu.language.wiring import Wiring
from onnx_wgpu.operators.registry import are_all_built_in
from onnx_wgpu.runtime.device import Device
from onnx_wgpu.runtime.runner import Runner
from onnx_wgpu.runtime.tensor import Tensor, from_host

#: All sequences together may take this much, or one whole context if that is more.
MOST_BYTES = 8 << 30
#: Places beyond a context: for the steps that are under way, and the spare one.
MARGIN = 64

Holding = TypeVar("Holding")


class Keys(ABC, Generic[Holding]):
    empty: Holding

    def __init__(self, slots: Slots, context: int, device: Device) -> None:
        self.slots, self.context, self.device = slots, context, device
        self.most_bytes = MOST_BYTES
        if device.executor.adapter.shares_memory and hasattr(os, "sysconf"):
            memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
            self.most_bytes = min(MOST_BYTES, memory // 4)

    @abstractmethod
    def runner(self, wiring: Wiring, every: bool) -> Runner:
        """For the ids, then the `arguments`, and then the states. The first of those is numbers."""

    @abstractmethod
    def arguments(
        self, holdings: Sequence[Holding], starts: Sequence[int], count: int, rows: int
    ) -> list[Tensor]:
        """For `count` tokens, by which these have been extended. Further rows are padding."""

    @abstractmethod
    def extended(self, holding: Holding, length: int, count: int) -> Holding:
        """With room for more tokens. It may raise OutOfMemory."""

    @abstractmethod
    def cut(self, holding: Holding, length: int, kept: int) -> Holding | None:
        """For its first `kept` tokens, if it still has all that the next would see."""

    @abstractmethod
    def forked(self, holding: Holding, length: int) -> Holding:
        """For another sequence to go on from."""

    @abstractmethod
    def added_bytes(self, holdings: Sequence[Holding]) -> Iterator[int]:
        """What each takes that those before it do not."""

    def placeholders(self) -> list[Tensor]:
        """Like any step's `arguments`, but without contents; or none if their sizes matter."""
        return []

    def shrunk(self, holdings: Sequence[Holding]) -> tuple[Self, Sequence[Holding]]:
        """With less memory, where there are no holdings but these."""
        return self, holdings

    def _declared(self, slots: Sequence[CacheSlot], capacity: str) -> list[Argument]:
        return [Argument(x.past, (1, x.heads, capacity, x.size)) for x in slots]

    def _numbers(self, numbers: object) -> Tensor:
        return from_host(np.array(numbers), INT32, self.device)


class PagedKeys(Keys[Sequence[Array]]):
    """A holding is each token's place in a pool. Sequences share those of a common beginning.

    full layers       7 8 9 3 4 12 13 14
    windowed layers           2  5  6  7     in a pool of their own; only those still in sight
    """

    def __init__(self, slots: Slots, context: int, device: Device) -> None:
        super().__init__(slots, context, device)
        kinds = [slots.full, *filter(None, [slots.windowed])]
        self._pools = [self._pool(Buffers(kind, device), len(kinds)) for kind in kinds]
        #: How many earlier tokens a step sees in each.
        self._reaches = [context, slots.window - 1][: len(kinds)]
        self.empty = [np.empty(0, np.uint32)] * len(kinds)

    def runner(self, wiring: Wiring, every: bool) -> Runner:
        slots, batch = self.slots, "batch" if wiring.batches else 1
        declared = [Argument("ids", (batch, "tokens")), Argument("totals")]
        declared += [Argument("table", (None,))] * len(self._pools)
        declared += self._declared(slots.full, "capacity")
        declared += self._declared(slots.windowed, "window")
        leading = [batch] * wiring.batches
        declared += [Argument(x.past, (*leading, *x.shape[len(leading) :])) for x in slots.states]
        step = partial(paged_step, wiring, every)
        return Runner(step, self.device, declared, is_stored=are_all_built_in())

    def arguments(
        self, holdings: Sequence[Sequence[Array]], starts: Sequence[int], count: int, rows: int
    ) -> list[Tensor]:
        padding = [np.full(count, SPARE, np.uint32)] * (rows - len(holdings))
        kinds = [[*own, *padding] for own in zip(*holdings, strict=True)]
        totals = [_rounded(max(map(len, kind)) + 1) for kind in kinds]
        tables = [from_host(_table(kind, count), UINT32, self.device) for kind in kinds]
        return [self._numbers(totals), *tables, *(x for own in self._pools for x in own.buffers)]

    def extended(self, holding: Sequence[Array], length: int, count: int) -> Sequence[Array]:
        own = zip(self._pools, holding, self._reaches, strict=True)
        return [each.extended(x[max(len(x) - reach, 0) :], count) for each, x, reach in own]

    def cut(self, holding: Sequence[Array], length: int, kept: int) -> Sequence[Array] | None:
        ends = [len(places) - (length - kept) for places in holding]
        if any(end < min(kept, reach) for end, reach in zip(ends, self._reaches, strict=True)):
            return None
        return [places[:end] for places, end in zip(holding, ends, strict=True)]

    def forked(self, holding: Sequence[Array], length: int) -> Sequence[Array]:
        return holding

    def added_bytes(self, holdings: Sequence[Sequence[Array]]) -> Iterator[int]:
        unseen = [np.ones(each.capacity, bool) for each in self._pools]
        for holding in holdings:
            added = 0
            for each, places, own in zip(self._pools, holding, unseen, strict=True):
                added += int(np.count_nonzero(own[places])) * each.maker.token_bytes
                own[places] = False
            yield added

    def placeholders(self) -> list[Tensor]:
        size, kinds = _rounded(1), len(self._pools)
        buffers = [
            Tensor((1, x.heads, size, x.size), x.dtype, self.device, None)
            for x in self.slots.caches
        ]
        return [
            self._numbers([size] * kinds),
            *[Tensor((size,), UINT32, self.device, None)] * kinds,
            *buffers,
        ]

    def shrunk(self, holdings: Sequence[Sequence[Array]]) -> tuple[Self, Sequence[Sequence[Array]]]:
        each = [own.shrunk([x[i] for x in holdings]) for i, own in enumerate(self._pools)]
        keys = copy(self)
        keys._pools = [own for own, _ in each]
        return keys, list(zip(*(arrays for _, arrays in each), strict=True))

    def _pool(self, maker: Buffers, kinds: int) -> Pool:
        """Only one long sequence makes a buffer outgrow a binding."""
        limits = self.device.executor.capabilities
        shared = self.most_bytes // kinds // max(maker.token_bytes, 1)
        alone = min(self.context + MARGIN, maker.most_within(limits.buffer_bytes))
        return Pool(maker, max(alone, min(shared, maker.most_within(limits.window_bytes))))


@dataclass(eq=False)
class _Own:
    buffers: list[Tensor]
    capacity: int


class ContiguousKeys(Keys[_Own]):
    """For a graph that takes its past as a plain tensor. Each sequence has buffers of its own."""

    def __init__(self, slots: Slots, context: int, device: Device) -> None:
        super().__init__(slots, context, device)
        self._maker = Buffers(slots.caches, device)
        self._alive: list[weakref.ref[_Own]] = []
        self.empty = _Own(self._maker.empty(), 0)

    def runner(self, wiring: Wiring, every: bool) -> Runner:
        declared = [Argument("ids", (1, "tokens")), Argument("start", ())]
        declared += self._declared(self.slots.caches, "capacity")
        declared += [Argument(x.past, x.shape) for x in self.slots.states]
        step = partial(contiguous_step, wiring, every)
        return Runner(step, self.device, declared, is_stored=are_all_built_in())

    def arguments(
        self, holdings: Sequence[_Own], starts: Sequence[int], count: int, rows: int
    ) -> list[Tensor]:
        (holding,), (start,) = holdings, starts
        return [self._numbers(start), *holding.buffers]

    def extended(self, holding: _Own, length: int, count: int) -> _Own:
        fits = length + count <= holding.capacity
        return holding if fits else self._copied(holding, length, length + count)

    def cut(self, holding: _Own, length: int, kept: int) -> _Own:
        return holding

    def forked(self, holding: _Own, length: int) -> _Own:
        """It has no room, so it is copied before anything is written."""
        return _Own(holding.buffers, 0)

    def added_bytes(self, holdings: Sequence[_Own]) -> Iterator[int]:
        for i, holding in enumerate(holdings):
            yield (holding not in holdings[:i]) * holding.capacity * self._maker.token_bytes

    def _copied(self, holding: _Own, length: int, needed: int) -> _Own:
        capacity, maker = min(_rounded(needed), self.context), self._maker
        alive = [own for each in self._alive if (own := each())]
        others = sum(own.capacity for own in alive if own.buffers is not holding.buffers)
        if others and (others + capacity) * maker.token_bytes > self.most_bytes:
            raise OutOfMemory("out of GPU memory: the cache is full")
        sources = maker.sources(np.arange(length), capacity)
        copied = _Own([maker.moved(buffer, sources) for buffer in holding.buffers], capacity)
        self._alive = list(map(weakref.ref, [*alive, copied]))
        return copied


def _rounded(count: int) -> int:
    """Each size has a plan of its own, so there are few."""
    return max(ceil_pow2(count), pool.FIRST_CAPACITY)


def _table(rows: Sequence[Array], count: int) -> Array:
    """As `paged_step` takes it."""
    *offsets, end = accumulate(map(len, rows), initial=2 * len(rows))
    head = np.array([*offsets, *(len(places) - count for places in rows)], np.uint32)
    return np.concatenate([head, *rows, np.zeros(_rounded(end) - end, np.uint32)])
