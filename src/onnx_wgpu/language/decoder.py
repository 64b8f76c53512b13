"""Runs a decoder on one sequence, with a cache that it owns and updates in place."""

import threading
from collections.abc import Sequence
from functools import partial
from itertools import takewhile
from operator import eq
from typing import NamedTuple

import numpy as np

from onnx_wgpu.compiler.program import Argument
from onnx_wgpu.compiler.value import Input, Value, constant, coordinates, from_sizes, full
from onnx_wgpu.core.dtypes import INT32, INT64
from onnx_wgpu.core.errors import UnsupportedError
from onnx_wgpu.core.shapes import ceil_pow2
from onnx_wgpu.graph.interpreter import Scope
from onnx_wgpu.language.wiring import LAST, TOTAL, Wiring
from onnx_wgpu.operators.movement.concat_pad import concat
from onnx_wgpu.operators.movement.kv_cache import POSITIONS, Cache, places, put
from onnx_wgpu.runtime.device import Device
from onnx_wgpu.runtime.runner import Runner
from onnx_wgpu.runtime.tensor import Tensor, from_host, to_numpy

#: A prompt runs in pieces of this many tokens, which bounds its scratch.
PIECE_TOKENS = 512
#: Tokens that the cache has room for at first. It doubles when it is full.
FIRST_CAPACITY = 1024


class _Step(NamedTuple):
    runner: Runner
    #: The positions of the arguments that the host must know.
    numbers: tuple[int, ...]
    longest: int


class Decoder:
    """Threads may share it, and Ctrl-C may strike anywhere: a run only writes beyond `_held`."""

    def __init__(self, wirings: Sequence[Wiring], device: Device) -> None:
        self._steps, self._device = [_planned(wiring, device) for wiring in wirings], device
        self._buffers = [
            from_host(np.empty((1, slot.heads, 0, slot.size)), slot.dtype, device)
            for slot in wirings[0].caches
        ]
        #: The tokens whose keys and values the buffers hold.
        self._held: list[int] = []
        #: What computed them. Another step has other angles, and cannot go on from them.
        self._step = self._steps[0]
        #: A token that follows those, and the logits of a step that was started before it was read.
        self._ahead: tuple[Tensor, Tensor] | None = None
        self._lock = threading.Lock()
        self._extender = Runner(_extended, device)

    def logits(self, tokens: list[int], last: Tensor | None = None) -> Tensor:
        """For the token after these, computing only those that the cache lacks.

        `last` is the last of them, if it is on the device already.
        """
        with self._lock:
            ahead, self._ahead = self._ahead, None
            if ahead and ahead[0] is last:
                self._held.append(tokens[-1])
                return ahead[1]
            fitting = next(each for each in self._steps if len(tokens) <= each.longest)
            if fitting is not self._step:
                self._held.clear()
                self._step = fitting
            kept = min(_common_length(self._held, tokens), len(tokens) - 1)
            del self._held[kept:]
            self._reserve(len(tokens))
            for start in range(kept, len(tokens), PIECE_TOKENS):
                piece = tokens[start : start + PIECE_TOKENS]
                is_last_alone = start == len(tokens) - 1
                ids = last if last is not None and is_last_alone else self._tensor([piece])
                logits = self._run(ids, start)
                self._held += piece
            return logits

    def read_and_go_on(self, token: Tensor, tokens: list[int]) -> int:
        """The token that was picked to follow these. Its own step is queued while the host would
        only wait, so the GPU never idles. If the token is not wanted, that step harms nothing."""

        def go_on() -> None:
            self._ahead = None
            self._ahead = token, self._run(token, len(tokens))

        with self._lock:
            has_room = len(tokens) < min(self._buffers[0].shape[POSITIONS], self._step.longest)
            (array,) = to_numpy([token], go_on if has_room and self._held == tokens else None)
        return int(array.item())

    def _run(self, ids: Tensor, start: int) -> Tensor:
        runner, numbers, _ = self._step
        return runner([ids, self._tensor(start), *self._buffers], numbers)[0]

    def _reserve(self, length: int) -> None:
        if length > self._buffers[0].shape[POSITIONS]:
            context = self._steps[-1].longest
            capacity = self._tensor(min(max(ceil_pow2(length), FIRST_CAPACITY), context))
            self._buffers = [self._extender([old, capacity], (1,))[0] for old in self._buffers]

    def _tensor(self, numbers: object) -> Tensor:
        return from_host(np.array(numbers), INT32, self._device)


def _planned(wiring: Wiring, device: Device) -> _Step:
    declared = [Argument("ids", (1, "tokens")), Argument("start", ())]
    declared += [Argument(s.past, (1, s.heads, "capacity", s.size)) for s in wiring.caches]
    # Otherwise the start is a size.
    numbers = () if wiring.takes_whole_buffers else (1,)
    return _Step(Runner(partial(step, wiring), device, declared), numbers, wiring.longest)


def _common_length(held: list[int], tokens: list[int]) -> int:
    if tokens[: len(held)] == held:
        return len(held)
    return sum(takewhile(bool, map(eq, held, tokens)))


def _extended(buffer: Value, capacity: Value) -> list[Value]:
    _, heads, held, size = buffer.shape
    room = full([1, heads, capacity.item() - held, size], 0, buffer.dtype)
    return [concat(buffer, room, axis=POSITIONS)]


def step(wiring: Wiring, ids: Value, start: Value, *buffers: Value) -> list[Value]:
    """The last position's logits, and then the writes to the cache."""
    count, is_whole = ids.shape[1], wiring.takes_whole_buffers
    held = buffers[0].shape[POSITIONS] if is_whole else start.item()
    total = held if is_whole else held + count
    by_role = {
        "input_ids": lambda: ids,
        "attention_mask": lambda: full([1, total], 1, INT64),
        "position_ids": lambda: coordinates(ids.shape, 1).astype(INT32) + start,
        "num_logits_to_keep": lambda: constant([1]),
        "use_cache_branch": lambda: constant([bool(held > 0)]),
    }
    feeds = {LAST: start.reshape([1]) + (count - 1), TOTAL: from_sizes([total])}
    for role, arg in wiring.roles.items():
        value = by_role[role]()
        value = value.reshape([]) if arg.rank == 0 else value
        feeds[arg.name] = value.astype(arg.element_type or value.dtype)
    caches = [Cache(buffer, held) for buffer in buffers]
    feeds.update(zip([slot.past for slot in wiring.caches], caches, strict=True))

    logits, *presents = Scope().run(wiring.graph, [feeds[name] for name in wiring.graph.inputs])
    if logits.rank != 3:
        raise UnsupportedError(f"the logits are {logits}, and not [batch, position, token]")
    last = logits.narrow(1, logits.shape[1] - 1, 1).reshape([1, logits.shape[2]])
    return [last, *_writes(caches, presents, total)]


def _writes(caches: Sequence[Cache], presents: Sequence[Value], total: int) -> Sequence[Value]:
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
