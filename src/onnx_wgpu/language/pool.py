"""Buffers of keys and values that all sequences share, and which of their places are free."""

import weakref
from collections.abc import Sequence

import numpy as np

from onnx_wgpu.compiler.value import Value, apply, full
from onnx_wgpu.core.dtypes import UINT32, Array
from onnx_wgpu.core.shapes import MAX_ELEMENTS, ceil_pow2
from onnx_wgpu.gpu.memory import OutOfMemory
from onnx_wgpu.kernels.gather.planner import NOWHERE
from onnx_wgpu.language.slots import CacheSlot
from onnx_wgpu.operators.movement.kv_cache import POSITIONS
from onnx_wgpu.operators.movement.positions import strided_positions, take
from onnx_wgpu.runtime.device import Device
from onnx_wgpu.runtime.runner import Runner
from onnx_wgpu.runtime.tensor import Tensor, from_host

#: Tokens that a buffer has room for at first. It doubles when it is full.
FIRST_CAPACITY = 1024
#: The place that a batch's padding writes to. No sequence gets it.
SPARE = 0
#: Before buffers grow by more than this, the driver is asked whether as much again would be left.
PROBED_BYTES = 256 << 20


class Buffers:
    """Makes the buffers of some caches, each of `[1, head, place, size]`."""

    def __init__(self, slots: Sequence[CacheSlot], device: Device) -> None:
        self.slots, self.device, self._runner = slots, device, Runner(_moved, device)
        #: For one token in all of them.
        self.token_bytes = sum(x.dtype.nbytes(x.heads * x.size) for x in slots)

    def empty(self) -> list[Tensor]:
        return [
            from_host(np.zeros((1, x.heads, 1, x.size)), x.dtype, self.device) for x in self.slots
        ]

    def most_within(self, nbytes: int) -> int:
        """The capacity at which the largest of them has `nbytes`."""
        each = (
            min(8 * nbytes // x.dtype.bits, MAX_ELEMENTS) // (x.heads * x.size) for x in self.slots
        )
        return min(each, default=MAX_ELEMENTS)

    def sources(self, places: Array, capacity: int) -> Tensor:
        """What `moved` takes, for a buffer that begins with these places of another."""
        sources = np.full(capacity, NOWHERE, np.uint32)
        sources[: len(places)] = places
        return from_host(sources, UINT32, self.device)

    def moved(self, buffer: Tensor, sources: Tensor) -> Tensor:
        return self._runner([buffer, sources])[0]


class Pool:
    """A place is in use for as long as an array that `extended` gave, or a view of one, is alive.
    So nothing is ever given back, and Ctrl-C may strike at any line."""

    def __init__(self, maker: Buffers, most: int, buffers: list[Tensor] | None = None) -> None:
        self.maker, self.most = maker, most
        self.buffers = buffers or maker.empty()
        self.capacity: int = self.buffers[0].shape[POSITIONS] if self.buffers else 1
        self._free = np.empty(0, np.uint32)
        self._arrays: list[weakref.ref[Array]] = []

    def extended(self, places: Array, count: int) -> Array:
        """With `count` free ones after them."""
        if len(self._free) < count:
            self._sweep(count)
        new, self._free = self._free[:count], self._free[count:]
        return self._held(np.concatenate([places, new]))

    def shrunk(self, arrays: Sequence[Array]) -> tuple["Pool", list[Array]]:
        """One with only these, and where they lie in it; unless that would save little."""
        used = np.flatnonzero(self._used(arrays))
        capacity = _capacity_for(len(used))
        if 4 * capacity > self.capacity:
            return self, list(arrays)
        sources = self.maker.sources(used, capacity)
        pool = Pool(self.maker, self.most, [self.maker.moved(x, sources) for x in self.buffers])
        pool.capacity = capacity
        return pool, [pool._held(np.searchsorted(used, x).astype(np.uint32)) for x in arrays]

    def _held(self, places: Array) -> Array:
        self._arrays.append(weakref.ref(places))
        return places

    def _used(self, arrays: Sequence[Array]) -> Array:
        used = np.zeros(self.capacity, bool)
        used[SPARE] = True
        for places in arrays:
            used[places] = True
        return used

    def _sweep(self, count: int) -> None:
        self._free = self._free[:0]
        alive = [places for each in self._arrays if (places := each()) is not None]
        self._arrays = list(map(weakref.ref, alive))
        needed = np.count_nonzero(self._used(alive)) + count
        self._grow(self._affordable(min(_capacity_for(int(needed)), self.most)))
        if needed > self.capacity:
            raise OutOfMemory(
                f"out of GPU memory: the cache has room for {self.capacity - 1} tokens"
            )
        self._free = np.flatnonzero(~self._used(alive)).astype(np.uint32)

    def _affordable(self, capacity: int) -> int:
        more = (capacity - self.capacity) * self.maker.token_bytes
        if more <= PROBED_BYTES:
            return max(capacity, self.capacity)
        room = self.maker.device.executor.room(more + PROBED_BYTES) - PROBED_BYTES
        return self.capacity + max(room, 0) // self.maker.token_bytes

    def _grow(self, capacity: int) -> None:
        """One buffer at a time, so that each may take the memory of the last. If that fails part of
        the way, the next sweep brings them to one size."""
        sources: list[Tensor] = []
        for i, buffer in enumerate(self.buffers):
            if buffer.shape[POSITIONS] != capacity:
                sources = sources or [self.maker.sources(np.arange(self.capacity), capacity)]
                self.buffers[i] = self.maker.moved(buffer, *sources)
        self.capacity = capacity
        if sources and capacity * self.maker.token_bytes > PROBED_BYTES:
            self.maker.device.executor.release_idle()  # Nothing will ask for the old sizes again.


def _capacity_for(places: int) -> int:
    """With an eighth to spare, so that sweeps are rare."""
    return max(ceil_pow2(places + places // 8), FIRST_CAPACITY)


def _moved(buffer: Value, sources: Value) -> list[Value]:
    _, heads, capacity, size = buffer.shape
    rows = strided_positions([1, heads, sources.size], [0, capacity, 0]) + sources
    rows = apply("where", sources < capacity, rows, NOWHERE)
    return [take(buffer, rows, (size,), fallback=full((), 0, buffer.dtype))]
