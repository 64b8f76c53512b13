"""Tensors that have a row for each sequence of a step, and putting rows of several together."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from onnx_wgpu.compiler.value import Value, full
from onnx_wgpu.core.dtypes import UINT32
from onnx_wgpu.kernels.gather.planner import NOWHERE
from onnx_wgpu.operators.movement.positions import take
from onnx_wgpu.runtime.device import Device
from onnx_wgpu.runtime.runner import Runner
from onnx_wgpu.runtime.tensor import Tensor, from_host

#: Rows up to here are padded to a power of two, and more to a multiple of it.
ROWS_STEP = 8


class Row(NamedTuple):
    """The same row of each tensor."""

    tensors: Sequence[Tensor]
    number: int = 0
    #: How many they have.
    among: int = 1


def padded_rows(count: int) -> int:
    """Each number of rows has plans of its own, so there are few."""
    return (
        1 << (count - 1).bit_length() if count < ROWS_STEP else -(-count // ROWS_STEP) * ROWS_STEP
    )


class Stacker:
    def __init__(self, device: Device) -> None:
        self._device, self._runner = device, Runner(_taken, device)

    def stack(self, rows: Sequence[Row | None], count: int) -> Sequence[Tensor]:
        """Tensors of `count` rows that begin with these. It copies nothing if they are in place,
        as they are from step to step while no sequence joins or leaves."""
        given = [(place, row) for place, row in enumerate(rows) if row]
        first = given[0][1].tensors
        if not first or all(x.tensors is first and x[1:] == (place, count) for place, x in given):
            return first
        sources = {id(row.tensors): row.tensors for _, row in given}
        stacked: list[list[Tensor]] = [[] for _ in first]
        for source in sources.values():
            numbers = np.full(count, NOWHERE, np.uint32)
            for place, row in given:
                if row.tensors is source:
                    numbers[place] = row.number
            taken = from_host(numbers, UINT32, self._device)
            stacked = [
                self._runner([x, taken, *rest]) for x, rest in zip(source, stacked, strict=True)
            ]
        return [tensor for (tensor,) in stacked]

    def apart(self, row: Row) -> Row:
        """So that it does not keep the others alive."""
        return row if row.among == 1 else Row(self.stack([row], 1))


def _taken(source: Value, numbers: Value, others: Value | None = None) -> list[Value]:
    return [take(source, numbers, source.shape[1:], fallback=others or full((), 0, source.dtype))]
