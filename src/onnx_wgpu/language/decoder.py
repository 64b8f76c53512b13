"""Runs a decoder's steps."""

from collections.abc import Sequence
from typing import Any

from onnx_wgpu.core.dtypes import INT32
from onnx_wgpu.language.cache import Cache, Snapshot
from onnx_wgpu.language.keys import ContiguousKeys, Keys, PagedKeys
from onnx_wgpu.language.rows import Row, Stacker
from onnx_wgpu.language.wiring import Wiring
from onnx_wgpu.runtime.device import Device
from onnx_wgpu.runtime.tensor import Tensor


class Decoder:
    """For one thread at a time. A step changes nothing that a snapshot holds."""

    def __init__(self, wirings: Sequence[Wiring], device: Device) -> None:
        is_paged = all(wiring.takes_whole_buffers for wiring in wirings)
        kind: type[Keys[Any]] = PagedKeys if is_paged else ContiguousKeys
        keys = kind(wirings[0].slots, wirings[-1].longest, device)
        self.device, self.stacker = device, Stacker(device)
        self.cache = Cache(keys, self.stacker)
        self.batches = is_paged and all(wiring.batches for wiring in wirings)
        self.has_states = bool(keys.slots.states)
        #: For each graph, the longest sequence that it serves.
        self.longest = [wiring.longest for wiring in wirings]
        self._runners = [[keys.runner(x, every) for every in (False, True)] for x in wirings]

    def graph_for(self, length: int) -> int:
        return next(graph for graph, longest in enumerate(self.longest) if length <= longest)

    def run(
        self, snapshots: Sequence[Snapshot], ids: Tensor, *, every: bool = False
    ) -> tuple[Tensor, list[Snapshot]]:
        """Queues a step for ids of `[row, position]`, whose rows beyond the snapshots are padding.
        Returns the logits, of `every` position or the last of each row, and the new snapshots."""
        (rows, count), keys = ids.shape, self.cache.keys
        holdings = [keys.extended(x.holding, x.length, count) for x in snapshots]
        arguments = keys.arguments(holdings, [x.length for x in snapshots], count, rows)
        states = self.stacker.stack([x.states for x in snapshots], rows)
        runner = self._runners[snapshots[0].graph][every and count > 1]
        logits, *rest = runner([ids, *arguments, *states], (1,))
        states = rest[: len(states)]
        return logits, [
            Snapshot(x.tokens, x.length + count, x.graph, holding, Row(states, row, rows))
            for row, (x, holding) in enumerate(zip(snapshots, holdings, strict=True))
        ]

    def prepare(self, graph: int, rows: int, count: int, *, every: bool = False) -> Tensor | None:
        """Starts to compile such a step, from any thread. Its logits have no contents."""
        keys = self.cache.keys
        if not (arguments := keys.placeholders()):
            return None
        ids = Tensor((rows, count), INT32, self.device, None)
        states = [
            Tensor((x.shape[0] * rows, *x.shape[1:]), x.dtype, self.device, None)
            for x in keys.slots.states
        ]
        runner = self._runners[graph][every and count > 1]
        return next(iter(runner.prepare([ids, *arguments, *states], (1,))), None)
