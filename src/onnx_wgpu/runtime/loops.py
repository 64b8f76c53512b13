"""Runs a loop: its body is a Program of its own, which every trip replays."""

from collections.abc import Callable, Sequence
from itertools import count

import numpy as np

from onnx_wgpu.compiler.program import Repeat
from onnx_wgpu.core.dtypes import INT64
from onnx_wgpu.runtime.device import Device
from onnx_wgpu.runtime.stats import Stats
from onnx_wgpu.runtime.tensor import Tensor

#: From tensors, and the positions of those that are numbers, to tensors.
Call = Callable[[Sequence[Tensor], Sequence[int]], list[Tensor]]

#: Rows that one dispatch joins. With the result, they take all of WebGPU's default bindings.
JOINED = 6


def repeat(
    loop: Repeat, operands: Sequence[Tensor], device: Device, body: Call, join: Call, stats: Stats
) -> list[Tensor]:
    """The carried tensors after the last trip, then the stack of each collected one."""
    trips = range(int(operands[0].numbers()[0])) if loop.has_limit else count()
    given = operands[loop.has_limit :][: len(loop.declared) - 1]
    carried, captured = given[: loop.carried], given[loop.carried :]
    stacks: list[_Stack] = []
    for trip in trips:
        number = np.array(trip if loop.counts else 0, np.int64)
        inputs = [Tensor((), INT64, device, None, host=number), *carried, *captured]
        numbers = [i for i, x in enumerate(inputs) if loop.declared[i].is_numbers or _is_count(x)]
        going, *results = body(inputs, numbers)
        carried, rows = results[: loop.carried], results[loop.carried :]
        stacks = stacks or [_Stack(join) for _ in rows]
        for stack, row in zip(stacks, rows, strict=True):
            stack.push(row)
        stats.readbacks += not going.is_on_host
        if not going.numbers()[0]:
            break
    return [*carried, *(stack.whole() for stack in stacks)]


def _is_count(tensor: Tensor) -> bool:
    """Counters stay on the host, so that a condition on them needs no wait for the GPU."""
    return tensor.is_on_host and tensor.shape in ((), (1,)) and not tensor.element_type.is_float


class _Stack:
    """Joins rows as a counter carries digits: few buffers are held, and few copies made."""

    def __init__(self, join: Call) -> None:
        self._join = join
        self._levels: list[list[Tensor]] = []

    def push(self, piece: Tensor) -> None:
        for level in self._levels:
            level.append(piece)
            if len(level) < JOINED:
                return
            (piece,) = self._join(level, ())
            level.clear()
        self._levels.append([piece])

    def whole(self) -> Tensor:
        rest: list[Tensor] = []
        for level in filter(None, self._levels):
            rest = self._join([*level, *rest], ())
        return rest[0]
