"""Device buffers: a pool for tensors and an arena for scratch."""

from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import lru_cache
from operator import le
from typing import Any
from weakref import ref

from onnx_wgpu.core.errors import DeviceError
from onnx_wgpu.core.plan import PADDING, padded
from onnx_wgpu.gpu import native, webgpu
from onnx_wgpu.gpu.failures import survivable

USAGE = webgpu.BufferUsage.STORAGE | webgpu.BufferUsage.COPY_SRC | webgpu.BufferUsage.COPY_DST
#: Idle buffers are kept up to this many bytes, or as many as are in use if that is more.
IDLE_BYTES = 64 << 20
#: Sizes double up to this step, and then go by it until it is only an eighth of them.
CLASS_STEP_BYTES = 1 << 20
#: Scratch that has to grow takes twice what it needs, but no more than this to spare.
HEADROOM_BYTES = 32 << 20
PROBE_BYTES = 256 << 20


class OutOfMemory(DeviceError):
    """An allocation failed that might succeed once idle buffers are dropped."""


class Allocation:
    """A wgpu buffer. It is never destroyed, only dropped, so pending work keeps it alive."""

    __slots__ = ("batch", "handle", "shared", "size")

    def __init__(self, handle: Any, size: int, shared: Any = None) -> None:
        self.handle = handle
        self.size = size
        #: The wgpu-py object, if the user holds one. The allocation is then never reused.
        self.shared = shared
        #: The batch that was open when it came back to the pool, and so may still use it.
        self.batch: int | None = None


class Buffer:
    """The use of an allocation, which ends when this object is dropped."""

    __slots__ = ("__weakref__", "allocation")

    def __init__(self, allocation: Allocation) -> None:
        self.allocation = allocation


@lru_cache(maxsize=1024)
def size_class(nbytes: int) -> int:
    """Nearby sizes share a class, and so their buffers and bind groups."""
    doubling = 1 << (max(nbytes, 256) - 1).bit_length()
    step = max(min(doubling, CLASS_STEP_BYTES), doubling >> 4)
    return -(-max(nbytes, 1) // step) * step


def create_buffer(device: Any, size: int, usage: int) -> Any:
    with survivable(OutOfMemory, f"out of GPU memory: could not allocate {size} bytes"):
        return native.create_buffer(device, size, usage)


class Memory:
    """Call its methods under the device's lock."""

    def __init__(
        self,
        device: Any,
        largest: int,
        open_batch: Callable[[], int | None],
        on_drop: Callable[[Allocation], None],
    ) -> None:
        self._device = device
        self._largest = largest // PADDING * PADDING
        self._open_batch = open_batch
        self._on_drop = on_drop
        self._leased: dict[ref[Buffer], Allocation] = {}
        self._leased_bytes = 0
        #: A Buffer may die in any thread, at any time, so it only leaves a note here.
        self._returned: deque[ref[Buffer]] = deque()
        self._idle: dict[int, list[Allocation]] = {}
        self._idle_bytes = 0
        self._arena: list[Allocation] = []

    @property
    def allocated_bytes(self) -> int:
        self._collect()
        return self._leased_bytes + self._idle_bytes + sum(a.size for a in self._arena)

    def lease(self, nbytes: int, *, for_write: bool = False, exact: bool = False) -> Buffer:
        """A buffer with arbitrary contents.

        A write overtakes the open batch, so it gets no buffer that the batch may use.
        """
        if self._returned:
            self._collect()
        self.check_fits(nbytes)
        size = padded(nbytes) if exact else self._rounded(nbytes)
        avoided = self._open_batch() if for_write else None
        allocation = self._reuse(size, size if exact else 2 * size, avoided) or self._create(size)
        buffer = Buffer(allocation)
        self._leased[ref(buffer, self._returned.append)] = allocation
        self._leased_bytes += allocation.size
        return buffer

    def scratch(self, sizes: Sequence[int]) -> list[Allocation]:
        """Plans run one after another, so all share these. Their larger sizes should come first."""
        arena = self._arena
        if not all(map(le, sizes, [allocation.size for allocation in arena])):
            self._grow(sizes)
        for nbytes in sizes[len(arena) :]:
            self.check_fits(nbytes)
            arena.append(self._create(self._rounded(nbytes)))
        return arena[: len(sizes)]

    def release_idle(self) -> None:
        """Drop every buffer that no tensor holds."""
        self._collect()
        self._trim(0)
        while self._arena:
            self._on_drop(self._arena.pop())

    def recover(self) -> None:
        """After an interrupt, which may have left the counts wrong: keep only what is held."""
        self._idle, self._idle_bytes = {}, 0
        self._leased = {lease: held for lease, held in self._leased.items() if lease()}
        self._leased_bytes = sum(allocation.size for allocation in self._leased.values())

    def probe(self, wanted: int) -> int:
        """How much of it the driver gives, in buffers that are never touched."""
        step, held = min(PROBE_BYTES, self._largest), list[Allocation]()
        with suppress(OutOfMemory):
            while len(held) * step < wanted:
                held.append(self._create(step))
        return min(len(held) * step, wanted)

    def fits(self, nbytes: int) -> bool:
        return nbytes <= self._largest

    def check_fits(self, nbytes: int) -> None:
        """Needs no lock."""
        if nbytes > self._largest:
            raise DeviceError(
                f"a tensor of {nbytes} bytes is larger than this adapter's largest buffer, "
                f"{self._largest} bytes"
            )

    def _rounded(self, nbytes: int) -> int:
        return min(size_class(nbytes), self._largest)

    def _create(self, size: int) -> Allocation:
        return Allocation(create_buffer(self._device, size, USAGE), size)

    def _reuse(self, size: int, largest: int, avoided: int | None) -> Allocation | None:
        """The last one returned goes first, which keeps a loop on the same few bind groups."""
        while size <= largest:
            idle = self._idle.get(size, [])
            for position in range(len(idle) - 1, -1, -1):
                if avoided is None or idle[position].batch != avoided:
                    self._idle_bytes -= size
                    return idle.pop(position)
            size = size_class(size + 1)
        return None

    def _grow(self, sizes: Sequence[int]) -> None:
        """Each new buffer costs new bind groups, so all that are nearly full grow at once."""
        for slot, (old, nbytes) in enumerate(zip(self._arena, sizes, strict=False)):
            self.check_fits(nbytes)
            headroom = min(nbytes, HEADROOM_BYTES)
            if old.size < min(nbytes + headroom // 2, self._largest):
                self._arena[slot] = self._create(self._rounded(nbytes + headroom))
                self._on_drop(old)

    def _collect(self) -> None:
        while self._returned:
            allocation = self._leased.pop(self._returned.popleft(), None)
            if allocation is None:
                continue  # `recover` has dropped it.
            self._leased_bytes -= allocation.size
            if allocation.shared:
                continue
            allocation.batch = self._open_batch()
            # Reinserting keeps the sizes in order of last use.
            idle = self._idle[allocation.size] = self._idle.pop(allocation.size, [])
            idle.append(allocation)
            self._idle_bytes += allocation.size
        if self._idle_bytes > IDLE_BYTES:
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
