"""Gives a trace its symbols, in the order in which a run comes to know their values."""

from collections.abc import Sequence
from math import prod
from typing import Any

import numpy as np

from onnx_wgpu.compiler.program import Argument
from onnx_wgpu.core.dtypes import INT64, Array, DType
from onnx_wgpu.core.shapes import MAX_ELEMENTS, Shape
from onnx_wgpu.core.symbolic import Real, Size
from onnx_wgpu.core.symbolic.guards import Witness, origin


class Symbols:
    def __init__(self, witness: Witness) -> None:
        self._facts = witness.facts
        self.names: list[str] = []

    def number(self, name: str, dtype: DType = INT64) -> Any:
        if dtype.is_float:
            return Real(self._next(name, (0, 0)))
        return Size(self._next(name, dtype.limits))

    def elements(self, name: str, shape: Shape, dtype: DType) -> Array:
        count = prod(shape)
        numbers = [self.number(f"{name}[{i}]" if count > 1 else name, dtype) for i in range(count)]
        return np.array(numbers, object if numbers else dtype.numpy).reshape(shape)

    def axes(self, declared: Argument, shape: Shape) -> Shape:
        """The shape of an input. The caller has checked the sizes that are declared."""
        token = origin.set(f"input {declared.name}".strip())
        sizes = []
        for i, known in enumerate(declared.axes or [None] * len(shape)):
            name = known if isinstance(known, str) else f"axis {i} of {declared.name or 'an input'}"
            size = Size(self._next(name, (0, MAX_ELEMENTS)))
            least = 1 if declared.joined_axis in (i, i - len(shape)) else 2
            sizes.append(known if isinstance(known, int) else _varying_or_fixed(size, least))
        origin.reset(token)
        return tuple(sizes)

    def axes_like(self, name: str, rank: int, likely: Sequence[int]) -> Shape:
        """A shape that only a run can tell. Where it is the likely one, it is known as well."""
        sizes = [Size(self._next(f"axis {i} of {name}", (0, MAX_ELEMENTS))) for i in range(rank)]
        is_likely = len(likely) == rank and sizes == list(likely)
        return tuple(likely) if is_likely else tuple(map(_varying_or_fixed, sizes))

    def _next(self, name: str, bounds: tuple[int, int]) -> Any:
        self.names.append(name)
        return self._facts.atom("symbol", len(self.names) - 1, (), bounds)


def _varying_or_fixed(size: Any, least: int = 2) -> Any:
    """0 and 1 change what operators mean and which kernels suit them, so each has its own trace."""
    return size if size >= least else int(size)
