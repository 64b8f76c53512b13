"""Basic indexing, `T` and `reshape`. Indices and sizes are symbols, so new ones cost no trace."""

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from onnx_wgpu.compiler.value import Value, from_sizes
from onnx_wgpu.core.errors import InvalidArgumentError, UnsupportedError
from onnx_wgpu.core.shapes import MAX_ELEMENTS, ceil_div, clamp, contiguous_strides
from onnx_wgpu.core.symbolic import Size, largest, unguarded
from onnx_wgpu.operators.movement.reshape import reshape
from onnx_wgpu.operators.movement.views import transpose
from onnx_wgpu.runtime.compiled import of_values
from onnx_wgpu.runtime.tensor import Tensor


class BadIndexError(InvalidArgumentError, IndexError):
    """NumPy raises IndexError for these."""


transposed = of_values(transpose)


def reshaped(x: Tensor, sizes: Sequence[Any]) -> Any:
    if len(sizes) == 1 and isinstance(sizes[0], list | tuple | np.ndarray):
        (sizes,) = sizes
    return _reshaped(x, tuple(map(integer, sizes)))


@of_values
def _reshaped(x: Value, sizes: Sequence[int]) -> Value:
    return reshape(x, from_sizes(sizes), allowzero=True)


def indexed(x: Tensor, index: Any) -> Any:
    return _indexed(x, tuple(map(_basic, index if isinstance(index, tuple) else [index])))


def integer(number: Any) -> int:
    """A size stays symbolic."""
    return number if isinstance(number, Size) else operator.index(number)  # type: ignore[return-value]


def _basic(part: Any) -> Any:
    if part is None or part is Ellipsis:
        return part
    if isinstance(part, slice):
        bounds = part.start, part.stop, part.step
        return slice(*[None if bound is None else integer(bound) for bound in bounds])
    if isinstance(part, bool | np.bool_ | list | tuple | Tensor) or getattr(part, "shape", None):
        raise UnsupportedError(
            "a Tensor is indexed by integers, slices, `...` and None; for arrays of indices use "
            "`ow.ops.gather`, and for masks `ow.ops.compress` or `ow.ops.where`"
        )
    try:
        return integer(part)
    except TypeError:
        raise BadIndexError(f"{part!r} is not an integer, a slice, `...` or None") from None


@of_values
def _indexed(x: Value, index: Sequence[Any]) -> Value:
    ellipses = sum(part is Ellipsis for part in index)
    skipped = x.rank - sum(part is not None for part in index) + ellipses
    if skipped < 0 or ellipses > 1:
        problem = "more than one `...`" if ellipses > 1 else f"more than {x.rank} axes"
        raise BadIndexError(f"the index has {problem}")
    axes = iter(zip(x.shape, contiguous_strides(x.shape), strict=True))
    kept, offset = [], 0
    for part in index:
        if part is None:
            kept.append((1, 0))
        elif part is Ellipsis:
            kept += [next(axes) for _ in range(skipped)]
        else:
            size, stride = next(axes)
            if isinstance(part, slice):
                first, length, step = _span(part, size)
                kept.append((length, stride * step))
            elif -size <= part < size:
                first = part + size if part < 0 else part
            else:
                raise BadIndexError(
                    f"index {unguarded(part)} is out of bounds for an axis of {unguarded(size)}"
                )
            offset += first * stride
    kept += axes
    return x.view([size for size, _ in kept], [stride for _, stride in kept], offset)


def _span(part: slice, size: int) -> tuple[int, int, int]:
    """The first index, the length and the step. `slice.indices` would pin the size, and ONNX's
    Slice has other rules for what runs backward."""
    step = 1 if part.step is None else clamp(int(part.step), -MAX_ELEMENTS, MAX_ELEMENTS)
    if step == 0:
        raise InvalidArgumentError("a slice's step must not be 0")
    low, high = (0, size) if step > 0 else (-1, size - 1)
    start, stop = (
        default if bound is None else clamp(bound + size if bound < 0 else bound, low, high)
        for bound, default in zip(
            (part.start, part.stop), (low, high) if step > 0 else (high, low), strict=True
        )
    )
    return start, largest(ceil_div(stop - start if step > 0 else start - stop, abs(step)), 0), step
