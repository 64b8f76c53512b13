"""Device buffers: a pool for tensors and an arena for scratch."""

from collections import deque
from collections.abc import Callable, Sequence
from typing import Any

import wgpu

from onnx_wgpu.core.errors import DeviceError
from onnx_wgpu.core.plan import padded
from onnx_wgpu.gpu.failures import survivable

USAGE = wgpu.BufferUsage.STORAGE | wgpu.BufferUsage.COPY_SRC | wgpu.BufferUsage.COPY_DST
#: Idle buffers are kept up to this many bytes, or as many as are in use if that is more.
IDLE_BYTES = 64 << 20


class Allocation:
    """A wgpu buffer. It is never destroyed, only dropped, so pending work keeps it alive."""

    __slots__ = ("batch", "bind_groups", "handle", "shared", "size")

    def __init__(self, handle: Any, *, shared: bool = False) -> None:
        self.handle = handle
        self.size: int = handle.size
        #: Whether the user holds the wgpu buffer too. It is then never reused.
        self.shared = shared
        #: The last batch that used it.
        self.batch = -1
        #: Keys of the cached bind groups that hold it.
        self.bind_groups: set[Any] = set()


class Buffer:
    """The use of an allocation, which ends when this object is dropped."""

    __slots__ = ("_returned", "allocation")

    def __init__(self, allocation: Allocation, returned: deque[Allocation] | None = None) -> None:
        self.allocation = allocation
        self._returned = returned

    def __del__(self) -> None:
        # This may run in any thread, at any time, so it only leaves a note.
        if self._returned is not None:
            self._returned.append(self.allocation)


def bucket(nbytes: int) -> int:
    """Eight sizes to each doubling, so that a tensor that grows slowly keeps its buffer."""
    step = max(256, 1 << max(0, nbytes.bit_length() - 4))
    return -(-max(nbytes, 1) // step) * step


class Memory:
    """Call its methods under the device's lock."""

    def __init__(self, device: Any, largest: int, on_drop: Callable[[Allocation], None]) -> None:
        self._device = device
        self._largest = largest
        self._on_drop = on_drop
        self._returned: deque[Allocation] = deque()
        self._idle: dict[int, list[Allocation]] = {}
        self._idle_bytes = 0
        # Were a dead reference cycle their only holder, the collector would release the wgpu
        # buffers just as they return to the pool.
        self._leased: set[Allocation] = set()
        self._leased_bytes = 0
        self._arena: list[Allocation] = []

    @property
    def allocated_bytes(self) -> int:
        self._collect()
        return self._leased_bytes + self._idle_bytes + sum(a.size for a in self._arena)

    def lease(self, nbytes: int, *, not_in_batch: int | None = None, exact: bool = False) -> Buffer:
        """A buffer with arbitrary contents. The last one returned is the first one reused, which
        keeps a loop on the same few buffers and so on cached bind groups."""
        if self._returned:
            self._collect()
        size = self._size(nbytes, exact)
        idle = self._idle.get(size, [])
        for position in range(len(idle) - 1, -1, -1):
            if idle[position].batch != not_in_batch:
                allocation = idle.pop(position)
                self._idle_bytes -= size
                break
        else:
            allocation = Allocation(self.create(size, USAGE))
        self._leased.add(allocation)
        self._leased_bytes += size
        return Buffer(allocation, self._returned)

    def scratch(self, sizes: Sequence[int]) -> list[Allocation]:
        """Buffers for sizes in falling order. Plans run one after another, so all share them."""
        arena = self._arena
        for slot, nbytes in enumerate(sizes):
            if slot == len(arena):
                arena.append(Allocation(self.create(self._size(nbytes), USAGE)))
            elif arena[slot].size < nbytes:
                grown = Allocation(self.create(self._size(nbytes), USAGE))
                self._on_drop(arena[slot])
                arena[slot] = grown
        return arena[: len(sizes)]

    def create(self, size: int, usage: int) -> Any:
        with survivable(OutOfMemory, f"out of GPU memory: could not allocate {size} bytes"):
            return self._device.create_buffer(size=size, usage=usage)

    def release_idle(self) -> None:
        """Drop every buffer that no tensor holds."""
        self._collect()
        self._trim(0)
        while self._arena:
            self._on_drop(self._arena.pop())

    def check_fits(self, nbytes: int) -> None:
        """Needs no lock."""
        if padded(nbytes) > self._largest:
            raise DeviceError(
                f"a tensor of {nbytes} bytes is larger than this adapter's largest buffer, "
                f"{self._largest} bytes"
            )

    def _size(self, nbytes: int, exact: bool = False) -> int:
        self.check_fits(nbytes)
        needed = padded(nbytes)
        return needed if exact else min(bucket(needed), self._largest // 32 * 32)

    def _collect(self) -> None:
        while self._returned:
            allocation = self._returned.popleft()
            self._leased.discard(allocation)
            self._leased_bytes -= allocation.size
            if allocation.shared:
                self._on_drop(allocation)
                continue
            # Reinserting keeps the sizes in order of last use.
            idle = self._idle[allocation.size] = self._idle.pop(allocation.size, [])
            idle.append(allocation)
            self._idle_bytes += allocation.size
        # The latest buffer stays whatever its size: a loop is about to ask for it again.
        limit = max(IDLE_BYTES, self._leased_bytes, next(reversed(self._idle), 0))
        if self._idle_bytes > limit:
            self._trim(limit)

    def _trim(self, limit: int) -> None:
        for size, idle in list(self._idle.items()):
            while idle and self._idle_bytes > limit:
                self._on_drop(idle.pop(0))
                self._idle_bytes -= size
            if not idle:
                del self._idle[size]


class OutOfMemory(DeviceError):
    """An allocation failed that might succeed once idle buffers are dropped."""
