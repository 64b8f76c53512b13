"""Caches of `[batch, head, position, size]` that grow in place.

Only a buffer's owner may offer it as a `Cache`, or as `Paged`. A session never does, so Tensors
stay immutable.
"""

from collections.abc import Sequence

from onnx_wgpu.compiler.value import Value, coordinates, invoke
from onnx_wgpu.core.dtypes import UINT32
from onnx_wgpu.kernels.put import Put
from onnx_wgpu.operators.movement.positions import strided_positions, take

POSITIONS = 2


class Cache(Value):
    """The first positions of a buffer. One operator may write to those that are unused."""

    __slots__ = ("buffer", "grown", "written")

    def __init__(self, buffer: Value, length: int) -> None:
        held = buffer.narrow(POSITIONS, 0, length)
        super().__init__(held.shape, held.dtype, held.source)
        self.buffer = buffer
        #: After the write: the whole buffer, and the part that the operator gave as its result.
        self.written: Value | None = None
        self.grown: Value | None = None

    def can_hold(self, length: int) -> bool:
        return self.written is None and length <= self.buffer.shape[POSITIONS]

    def grow(self, written: Value, length: int) -> Value:
        self.written, self.grown = written, written.narrow(POSITIONS, 0, length)
        return self.grown


class Paged(Value):
    """A buffer of `[1, head, place, size]` that all sequences share. Only GroupQueryAttention
    takes it. Its `table` has the place of each position, the new ones too:

        | 2 | 5 | 7 8 9 | 7 8 3 4 |      two sequences, whose places begin at 2 and at 5
    """

    __slots__ = ("buffer", "table")

    def __init__(self, buffer: Value, table: Value) -> None:
        super().__init__(buffer.shape, buffer.dtype, buffer.reshape(buffer.shape).source)
        self.buffer, self.table = buffer, table

    def rows(self, start: Value, count: int) -> Value:
        """What `put` takes, for `count` positions from each of `[batch, 1, 1]` starts."""
        (batch, *_), (_, heads, capacity, _) = start.shape, self.shape
        first = self.table.narrow(0, 0, batch).reshape(start.shape) + start.astype(UINT32)
        own = take(self.table, first + coordinates([batch, heads, count], 2), ())
        return own + strided_positions(own.shape, [0, capacity, 0])

    def seen_as(self, batch: int, keys: int) -> Value:
        """What attention takes. It finds each key's row in the table."""
        _, heads, capacity, size = self.shape
        return self.buffer.view([batch, heads, keys, size], [0, capacity * size, size, 1])


def places(target: Value, new: Value, start: Value | int) -> Value:
    """The rows of the target, all its axes but the last, that `new` takes from `start` on."""
    shape, (_, heads, capacity, _) = new.shape[:3], target.shape
    first = start.astype(UINT32) if isinstance(start, Value) else start
    return strided_positions(shape, [heads * capacity, capacity, 1]) + first


def put(targets: Sequence[Value], news: Sequence[Value], rows: Value) -> list[Value]:
    """It takes the buffers of the targets, which are alike. Nothing may need what those rows held
    before."""
    results = [(target.shape, target.dtype) for target in targets]
    return invoke(Put(targets[0].shape[-1]), [*targets, *news, rows], *results)
