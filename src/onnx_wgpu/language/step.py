"""One step of a decoder, as a function of traced Values."""

from collections.abc import Callable, Mapping, Sequence

from onnx_wgpu.compiler.program import Argument
from onnx_wgpu.compiler.value import Input, Value, constant, coordinates, from_sizes, full
from onnx_wgpu.core.dtypes import FLOAT32, INT32, INT64
from onnx_wgpu.core.errors import UnsupportedError
from onnx_wgpu.graph.interpreter import Scope
from onnx_wgpu.graph.signature import NodeArg
from onnx_wgpu.language.slots import Slots
from onnx_wgpu.language.wiring import FULL, ROTARY_POSITIONS, WINDOWED, Embedding, Wiring
from onnx_wgpu.operators.movement.kv_cache import POSITIONS, Cache, places, put


def arguments_of(slots: Slots) -> list[Argument]:
    """What `step` takes after the wiring."""
    return [
        Argument("ids", (1, "tokens")),
        Argument("start", ()),
        *(Argument(x.past, (1, x.heads, "capacity", x.size)) for x in slots.full),
        *(Argument(x.past, (1, x.heads, "window", x.size)) for x in slots.windowed),
        *(Argument(x.past, x.shape) for x in slots.states),
        *[Argument("first", ())] * bool(slots.windowed),
    ]


def step(wiring: Wiring, ids: Value, start: Value, *pasts: Value) -> list[Value]:
    """The last position's logits, the new states, and then the writes to the caches."""
    slots, count, is_whole = wiring.slots, ids.shape[1], wiring.takes_whole_buffers
    buffers, states = pasts[: len(slots.caches)], pasts[len(slots.caches) : len(slots.all)]
    caches = [Cache(x, x.shape[POSITIONS] if is_whole else start.item()) for x in buffers]
    totals = [cache.shape[POSITIONS] + (0 if is_whole else count) for cache in caches]
    total = totals[0] if totals else count if is_whole else start.item() + count
    last, positions = (
        start.reshape([1]) + (count - 1),
        coordinates(ids.shape, 1).astype(INT32) + start,
    )

    feeds = {FULL.last: last, FULL.total: from_sizes([total]), ROTARY_POSITIONS: positions}
    feeds |= {WINDOWED.last: last, WINDOWED.total: from_sizes(totals[-1:])}
    if slots.windowed:
        feeds[WINDOWED.last] = last - pasts[-1]
    by_role: dict[str, Callable[[], Value]] = {
        "input_ids": lambda: ids,
        "attention_mask": lambda: full([1, total], 1, INT64),
        "position_ids": lambda: positions,
        "num_logits_to_keep": lambda: constant([1]),
        "use_cache_branch": lambda: constant([bool(total > count)]),
    }
    embedded = _embedded(wiring.embedding, ids) if wiring.embedding else {}
    for role, arg in wiring.roles.items():
        feeds[arg.name] = _as_declared(embedded.get(role) or by_role[role](), arg)
    feeds.update(zip([slot.past for slot in slots.all], [*caches, *states], strict=True))

    logits, *presents = Scope().run(wiring.graph, [feeds[name] for name in wiring.graph.inputs])
    if logits.rank != 3:
        raise UnsupportedError(f"the logits are {logits}, and not [batch, position, token]")
    new_states = presents[len(caches) :]
    for old, new in zip(states, new_states, strict=True):
        if new.shape != old.shape or new.dtype is not old.dtype:
            raise UnsupportedError(f"a state of {old} became {new}")
    last_logits = logits.narrow(1, logits.shape[1] - 1, 1).reshape([1, logits.shape[2]])
    return [last_logits, *new_states, *_writes(caches, presents, totals)]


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


def _writes(
    caches: Sequence[Cache], presents: Sequence[Value], totals: Sequence[int]
) -> list[Value]:
    writes = []
    for cache, present, total in zip(caches, presents, totals, strict=False):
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
