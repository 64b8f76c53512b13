"""What the elements of a tensor of integers lie between, where that follows from sizes alone.

PyTorch exports `repeat_interleave` as a maximum and a mask of such tensors. Their own sizes vary,
so they cannot be folded, and each would cost a wait for the GPU.
"""

from typing import Any, NamedTuple

from onnx_wgpu.compiler.value import Fill, Iota, Map, Value, View
from onnx_wgpu.core.dtypes import BOOL
from onnx_wgpu.core.plan import Constant
from onnx_wgpu.core.symbolic import always_at_most, always_equal

#: It looks this many steps behind a value.
MAX_DEPTH = 10


class Bounds(NamedTuple):
    low: Any
    high: Any


def only_element(value: Value) -> Any | None:
    """The number that all of its elements are at every size, if that can be proved."""
    found = _bounds(value, MAX_DEPTH)
    return found.low if found and always_equal(*found) else None


def _bounds(value: Value, depth: int) -> Bounds | None:
    if not depth or not (value.dtype.is_integer or value.dtype is BOOL):
        return None
    found = None
    match value.source:
        case Fill(number):
            found = Bounds(number, number)
        case Constant() as data if data.size == 1:
            found = Bounds(data.array.item(), data.array.item())
        case Iota():
            found = Bounds(0, value.size - 1)
        case View(base, _):
            found = _bounds(base, depth - 1)
        case Map(expr, args) if expr.op in ("cast", "add", "mul", "less"):
            given = [each for x in args if (each := _bounds(x, depth - 1))]
            found = _mapped(expr.op, *given) if len(given) == len(args) else None
    low, high = value.dtype.limits
    fits = found and always_at_most(low, found.low) and always_at_most(found.high, high)
    return found if fits else None


def _mapped(op: str, a: Bounds, b: Bounds | None = None) -> Bounds | None:
    if b is None:
        return a
    if op == "add":
        return Bounds(a.low + b.low, a.high + b.high)
    if op == "less":
        return Bounds(int(always_at_most(a.high + 1, b.low)), 1)
    is_positive = always_at_most(0, a.low) and always_at_most(0, b.low)
    return Bounds(a.low * b.low, a.high * b.high) if is_positive else None
