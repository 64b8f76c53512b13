"""One step of a decoder, as a function of traced Values.

It gives the logits as `[row, token]`, then the new states, and then the writes to the caches. With
`every`, each position has a row of logits, and otherwise each sequence's last.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from onnx_wgpu.compiler.sharing import in_order
from onnx_wgpu.compiler.value import Input, Value, constant, coordinates, from_sizes, full
from onnx_wgpu.core.dtypes import FLOAT32, INT32, INT64
from onnx_wgpu.core.errors import UnsupportedError
from onnx_wgpu.graph.interpreter import Scope
from onnx_wgpu.graph.signature import NodeArg
from onnx_wgpu.language.wiring import (
    FIRST_LOGITS,
    FULL,
    ROTARY_POSITIONS,
    WINDOWED,
    Embedding,
    Wiring,
)
from onnx_wgpu.operators.movement.kv_cache import POSITIONS, Cache, Paged, places, put


class _Extent(NamedTuple):
    """Of the full caches, or of the windowed ones."""

    #: How many keys each sequence has before the step, as int32 `[batch, 1]`.
    start: Value
    #: None has more after it.
    total: int


def contiguous_step(
    wiring: Wiring, every: bool, ids: Value, start: Value, *pasts: Value
) -> list[Value]:
    """For one sequence with buffers of its own, which keep all positions. The states follow."""
    count, is_whole, split = ids.shape[1], wiring.takes_whole_buffers, len(wiring.slots.caches)
    caches = [Cache(x, x.shape[POSITIONS] if is_whole else start.item()) for x in pasts[:split]]
    total = (
        start.item() + count if not is_whole else caches[0].shape[POSITIONS] if caches else count
    )
    extent = _Extent(start.reshape([1, 1]), total)
    results, presents = _step(wiring, every, ids, extent, extent, [*caches, *pasts[split:]])
    return [*results, *_writes(caches, presents, total)]


def paged_step(wiring: Wiring, every: bool, ids: Value, totals: Value, *rest: Value) -> list[Value]:
    """The tables of the full and of any windowed caches come first, then those caches, and then
    the states. Between a table's two parts stands each sequence's start."""
    slots, batch, limits = wiring.slots, ids.shape[0], totals.ints()
    tables, pasts = rest[: len(limits)], list(rest[len(limits) :])
    starts = (table.narrow(0, batch, batch).astype(INT32).reshape([batch, 1]) for table in tables)
    extents = list(map(_Extent, starts, limits))
    for i in range(len(slots.caches)):
        pasts[i] = Paged(pasts[i], tables[i >= len(slots.full)])
    results, presents = _step(wiring, every, ids, extents[0], extents[-1], pasts)
    written = [present.buffer for present in presents if isinstance(present, Paged)]
    assert len(written) == len(slots.caches)
    # A write is done anyway if the results need it, or if a stage has ended since.
    needed = set(in_order(results))
    return [*results, *(x for x in written if x not in needed and not isinstance(x.source, Input))]


def _step(
    wiring: Wiring, every: bool, ids: Value, whole: _Extent, window: _Extent, pasts: Sequence[Value]
) -> tuple[list[Value], list[Value]]:
    """The logits with the states, and the caches."""
    slots, (batch, count) = wiring.slots, ids.shape
    positions, kept = coordinates(ids.shape, 1).astype(INT32) + whole.start, count if every else 1
    feeds = {ROTARY_POSITIONS: positions, FIRST_LOGITS: from_sizes([-kept])}
    for names, extent in (FULL, whole), (WINDOWED, window):
        feeds[names.last] = extent.start.reshape([batch]) + (count - 1)
        feeds[names.total] = from_sizes([extent.total])
    by_role: dict[str, Callable[[], Value]] = {
        "input_ids": lambda: ids,
        "attention_mask": lambda: full([batch, whole.total], 1, INT64),
        "position_ids": lambda: positions,
        "num_logits_to_keep": lambda: from_sizes([kept]),
        "use_cache_branch": lambda: constant([bool(whole.total > count)]),
    }
    embedded = _embedded(wiring.embedding, ids) if wiring.embedding else {}
    for role, arg in wiring.roles.items():
        feeds[arg.name] = _as_declared(embedded.get(role) or by_role[role](), arg)
    feeds.update(zip([slot.past for slot in slots.all], pasts, strict=True))

    logits, *presents = Scope().run(wiring.graph, [feeds[name] for name in wiring.graph.inputs])
    if logits.rank != 3 or logits.shape[0] != batch or logits.shape[1] < kept:
        raise UnsupportedError(f"the logits are {logits}, and not [{batch}, {kept}, token]")
    split = len(slots.caches)
    for old, new in zip(pasts[split:], presents[split:], strict=True):
        if new.shape != old.shape or new.dtype is not old.dtype:
            raise UnsupportedError(f"a state of {old} became {new}")
    logits = logits.narrow(1, logits.shape[1] - kept, kept).reshape([batch * kept, logits.shape[2]])
    return [logits, *presents[split:]], presents[:split]


def _as_declared(value: Value, arg: NodeArg) -> Value:
    if arg.rank == 0:
        value = value.reshape([])
    elif (arg.rank, value.rank) == (3, 2):  # Time, height and width, which are equal in text.
        streams = arg.shape[0]
        value = value.broadcast_to([streams if isinstance(streams, int) else 3, *value.shape])
    return value.astype(arg.element_type or value.dtype)


def _embedded(embedding: Embedding, ids: Value) -> Mapping[str, Value]:
    """Its other inputs are the features of images and sounds, of which there are none."""

    def empty(arg: NodeArg) -> Value:
        shape = [size if isinstance(size, int) else 0 for size in arg.shape]
        return full(shape, 0, arg.element_type or FLOAT32)

    graph, inputs = embedding
    feeds = [_as_declared(ids, arg) if arg.name == "input_ids" else empty(arg) for arg in inputs]
    return dict(zip(graph.outputs, Scope().run(graph, feeds), strict=True))


def _writes(caches: Sequence[Cache], presents: Sequence[Value], total: int) -> list[Value]:
    writes = []
    for cache, present in zip(caches, presents, strict=True):
        if present is cache.grown and cache.written:
            # If a stage has ended since, the write is done.
            writes += [] if isinstance(present.source, Input) else [cache.written]
            continue
        _, heads, held, size = cache.shape
        if present.shape != (1, heads, total, size) or present.dtype is not cache.dtype:
            raise UnsupportedError(f"a cache of {cache} became {present}, and not just longer")
        new = present.narrow(POSITIONS, held, total - held)
        writes += put([cache.buffer], [new], places(cache.buffer, new, held))
    return writes
