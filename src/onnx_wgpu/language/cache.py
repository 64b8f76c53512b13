"""What sequences have left on the GPU, so that later ones need not compute it again.

Keys are never overwritten and each step makes new states, so a `Snapshot` costs no copy.
"""

from array import array
from collections.abc import Sequence
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np

from onnx_wgpu.language.keys import Keys
from onnx_wgpu.language.rows import Row, Stacker
from onnx_wgpu.runtime.tensor import Tensor, from_host

#: The snapshots that are kept take no more than this, unless the newest does.
KEPT_BYTES, KEPT_SNAPSHOTS = 2 << 30, 256
#: Of those that one sequence has passed through. Each may have states, and windows, of its own.
KEPT_ALONG = 4


class Snapshot(NamedTuple):
    """A sequence, as far as it has been computed."""

    #: At least those, once its step has been read. Others may be appended.
    tokens: "array[int]"
    length: int
    #: Which of the model's graphs computed it. Another has other angles, and cannot go on from it.
    graph: int
    holding: Any
    states: Row
    #: For the next token, at the end of a prompt. So a request that is repeated repeats exactly.
    logits: Tensor | None = None


class Resumed(NamedTuple):
    snapshot: Snapshot
    #: How many of its tokens an earlier sequence had too, which may be more than could be kept.
    shared: int


class _Contents(NamedTuple):
    """They change together, in one assignment."""

    keys: Keys[Any]
    #: From the newest to the oldest.
    kept: Sequence[Snapshot]


class Cache:
    """Ctrl-C may strike at any line."""

    def __init__(self, keys: Keys[Any], stacker: Stacker) -> None:
        self._contents, self._stacker = _Contents(keys, []), stacker
        states = keys.slots.states
        self._zeros = Row(
            [from_host(np.zeros(x.shape, x.dtype.numpy), x.dtype, keys.device) for x in states]
        )

    @property
    def keys(self) -> Keys[Any]:
        return self._contents.keys

    def resume(self, tokens: "array[int]", graph: int) -> Resumed:
        """The furthest that a sequence can start from. If that is its end, it has the logits."""
        keys, kept = self._contents
        best, shared, source = Snapshot(tokens, 0, graph, keys.empty, self._zeros), 0, None
        for each in (x for x in kept if x.graph == graph):
            common = _common_length(each, tokens)
            is_whole = each.logits is not None and common == each.length == len(tokens)
            common = min(common, len(tokens) - 1)
            shared = max(shared, common)
            if is_whole or common > best.length:
                found = each if is_whole else self.cut(each, common)
                best, source = (found, each) if found else (best, source)
        if source:
            self._contents = _Contents(keys, [source, *(x for x in kept if x is not source)])
            best = best._replace(tokens=tokens, holding=keys.forked(best.holding, best.length))
        return Resumed(best, shared)

    def cut(self, snapshot: Snapshot, length: int) -> Snapshot | None:
        """A state cannot be cut back, and a window only as far as it reaches."""
        if length == snapshot.length:
            return snapshot._replace(logits=None)
        holding = (
            None
            if snapshot.states.tensors
            else self.keys.cut(snapshot.holding, snapshot.length, length)
        )
        return (
            None
            if holding is None
            else snapshot._replace(length=length, holding=holding, logits=None)
        )

    def keep(self, snapshot: Snapshot) -> None:
        keys, earlier = self._contents
        kept, along = [self.apart(snapshot)], 1
        tokens = snapshot.tokens[: snapshot.length]
        for each in earlier:
            is_passed = (
                each.graph == snapshot.graph and each.tokens[: each.length] == tokens[: each.length]
            )
            is_same = is_passed and each.length == snapshot.length
            if is_same and snapshot.logits is None:
                kept[0] = each
            along += is_passed and not is_same
            if not is_same and (not is_passed or along <= KEPT_ALONG):
                kept.append(each)
        kept = kept[:KEPT_SNAPSHOTS]
        added = zip(keys.added_bytes([x.holding for x in kept]), map(_own_bytes, kept), strict=True)
        count = sum(total <= KEPT_BYTES for total in accumulate(map(sum, added)))
        self._contents = _Contents(keys, kept[: max(count, 1)])

    def apart(self, snapshot: Snapshot) -> Snapshot:
        """With states that do not keep those of its whole batch alive."""
        states = (
            self._stacker.apart(snapshot.states) if snapshot.states.tensors else snapshot.states
        )
        return snapshot if states is snapshot.states else snapshot._replace(states=states)

    def forget_older_half(self) -> bool:
        """Returns whether there were any."""
        keys, kept = self._contents
        self._contents = _Contents(keys, kept[: len(kept) // 2])
        return bool(kept)

    def shrink(self) -> None:
        """Only while there are no snapshots but the kept ones."""
        keys, kept = self._contents
        keys, holdings = keys.shrunk([each.holding for each in kept])
        moved = [each._replace(holding=x) for each, x in zip(kept, holdings, strict=True)]
        self._contents = _Contents(keys, moved)


def _own_bytes(snapshot: Snapshot) -> int:
    tensors = [*snapshot.states.tensors, snapshot.logits]
    return sum(x.element_type.nbytes(x.size) for x in tensors if x is not None)


def _common_length(snapshot: Snapshot, tokens: "array[int]") -> int:
    length = min(snapshot.length, len(tokens))
    differs = np.asarray(snapshot.tokens[:length]) != np.asarray(tokens[:length])
    return int(differs.argmax()) if differs.any() else length
