"""Traced values: what operator functions take and return.

Nothing is computed while they are built. Elementwise steps and views fuse into their neighbours, so
an operator may be spelled out in as many small steps as reads best.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from math import prod
from typing import Any, NamedTuple

import numpy as np

from onnx_wgpu.core.dtypes import BOOL, FLOAT32, INT64, UINT32, Array, DType, as_dtype
from onnx_wgpu.core.errors import InvalidArgumentError
from onnx_wgpu.core.expr import Expr, Scalar, arg, node
from onnx_wgpu.core.layout import Axis, Layout
from onnx_wgpu.core.plan import Constant
from onnx_wgpu.core.shapes import (
    MAX_ELEMENTS,
    MAX_RANK,
    Shape,
    broadcast_shapes,
    check_shape,
    contiguous_strides,
)
from onnx_wgpu.core.symbolic import (
    Symbolic,
    always_equal,
    any_symbolic,
    formula,
    pinned,
    simplified,
)
from onnx_wgpu.core.symbolic.guards import origin
from onnx_wgpu.kernels import scalar
from onnx_wgpu.kernels.call import Call

#: How the running trace brings a value to the host.
reader: ContextVar[Callable[[Value], Array]] = ContextVar("reader")


class Input(NamedTuple):
    """A tensor that is on the device already."""

    register: int


class Key(NamedTuple):
    """The key of a generator: a uint64 input that the runner makes anew for every run."""

    #: Its place among those of the trace. Stages that share a key get the same one.
    number: int
    seed: float | None
    origin: str


class Fill(NamedTuple):
    value: Scalar


class Iota(NamedTuple):
    """Each element is its own flat index."""


class View(NamedTuple):
    base: Value
    layout: Layout


class Bits(NamedTuple):
    """The bytes of `base`, read as another type."""

    base: Value


class Map(NamedTuple):
    """`expr` of the arguments, which all have the result's size."""

    expr: Expr
    args: tuple[Value, ...]


@dataclass(eq=False)
class Invocation:
    call: Call
    args: tuple[Value, ...]
    results: Sequence[tuple[Shape, DType]]


class Result(NamedTuple):
    invocation: Invocation
    position: int


class Items(NamedTuple):
    """No tensor: a sequence of them, or with None an empty optional. See `sequences.py`."""

    values: tuple[Value, ...] | None


Source = Input | Key | Constant | Fill | Iota | View | Bits | Map | Result | Items


class Value:
    """A tensor in a trace: its shape and type are known, and its source says how to compute it."""

    __slots__ = ("dtype", "origin", "pinned", "shape", "size", "source")

    def __init__(self, shape: Sequence[int], dtype: DType, source: Source) -> None:
        self.shape: Shape = tuple(shape)
        self.size: int = prod(self.shape)
        self.dtype = dtype
        self.source = source
        self.origin = origin.get()
        #: Whether it must be written to memory rather than fused into what reads it.
        self.pinned = False
        if isinstance(self.size, Symbolic):
            # Asking about each axis, and not their product, teaches the trace that none is 0.
            is_usual = all(size > 0 for size in self.shape) and self.size <= MAX_ELEMENTS
        else:
            is_usual = 0 < self.size <= MAX_ELEMENTS
        if not is_usual or len(self.shape) > MAX_RANK:
            check_shape(self.shape)

    def __repr__(self) -> str:
        if isinstance(self.source, Items):
            values = self.source.values
            return "an empty optional" if values is None else f"a sequence of {len(values)}"
        return f"{self.dtype}{list(self.shape)}"

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def host(self) -> Array | None:
        """The contents, if they are a constant that is known without running anything."""
        if isinstance(self.source, Constant):
            return self.source.array.reshape(pinned(self.shape))
        return None

    def read(self) -> Array:
        """The contents, for an input that decides shapes. If they must be computed, that ends one
        stage and starts the next. Its elements may be symbolic."""
        host = self.host
        return reader.get()(self) if host is None else host

    def ints(self) -> list[int]:
        """`read` for a list of axes, sizes or counts."""
        if self.size != 0 and not self.dtype.is_integer:
            raise InvalidArgumentError(f"expected integers, got {self}")
        values: list[int] = self.read().reshape(-1).tolist()
        return values

    def item(self) -> Any:
        """`read` for a single number."""
        if self.size != 1:
            raise InvalidArgumentError(f"expected one element, got {self}")
        return self.read().item()

    def view(self, shape: Sequence[int], strides: Sequence[int], offset: int = 0) -> Value:
        """Element `[i, j, ...]` is flat element `offset + i * strides[0] + j * strides[1] ...`."""
        return self.view_axes(list(map(Axis, shape, strides)), offset)

    def view_axes(self, axes: Sequence[Axis], offset: int = 0) -> Value:
        """`view`, with axes that may hold each element for a block of coordinates."""
        shape = [axis.size for axis in axes]
        return Value(shape, self.dtype, View(self, Layout.of(axes, offset)))

    def reshape(self, shape: Sequence[int]) -> Value:
        if prod(shape) != self.size:
            raise InvalidArgumentError(f"cannot reshape {list(self.shape)} to {list(shape)}")
        if isinstance(self.source, Constant):
            return Value(shape, self.dtype, self.source)
        return Value(shape, self.dtype, View(self, Layout.contiguous(self.size)))

    def permute(self, order: Sequence[int]) -> Value:
        strides = contiguous_strides(self.shape)
        return self.view([self.shape[axis] for axis in order], [strides[axis] for axis in order])

    def narrow(self, axis: int, start: int, length: int, step: int = 1) -> Value:
        shape, strides = list(self.shape), list(contiguous_strides(self.shape))
        offset = start * strides[axis]
        shape[axis], strides[axis] = length, strides[axis] * step
        return self.view(shape, strides, offset)

    def broadcast_to(self, shape: Sequence[int]) -> Value:
        if always_equal(tuple(shape), self.shape):
            return self
        own = (1,) * (len(shape) - self.rank) + self.shape
        kept = [not always_equal(a, 1) and a == b for a, b in zip(own, shape, strict=False)]
        if len(own) != len(shape) or not all(k or a == 1 for k, a in zip(kept, own, strict=True)):
            raise InvalidArgumentError(f"cannot broadcast {list(self.shape)} to {list(shape)}")
        strides = zip(kept, contiguous_strides(own), strict=True)
        return self.view(shape, [stride if is_kept else 0 for is_kept, stride in strides])

    def strided(self) -> tuple[Value, Shape, int]:
        """A base, strides and an offset that give this value, looking through views."""
        found = self, contiguous_strides(self.shape), 0
        base, layout = self, Layout.contiguous(self.size)
        while self.size != 0 and isinstance(base.source, View) and not base.pinned:
            composed = layout.through(base.source.layout)
            strides = None if composed is None else composed.strides_for(self.shape)
            if composed is None or strides is None:
                break
            base, layout = base.source.base, composed
            found = base, strides, layout.offset
        return found

    def astype(self, dtype: DType) -> Value:
        return self if dtype is self.dtype else apply("cast", self, dtype=dtype)

    def __add__(self, other: Value | Scalar) -> Value:
        return apply("add", self, other)

    def __sub__(self, other: Value | Scalar) -> Value:
        return apply("sub", self, other)

    def __rsub__(self, other: Scalar) -> Value:
        return apply("sub", other, self)

    def __mul__(self, other: Value | Scalar) -> Value:
        return apply("mul", self, other)

    def __truediv__(self, other: Value | Scalar) -> Value:
        return apply("div", self, other)

    def __rtruediv__(self, other: Scalar) -> Value:
        return apply("div", other, self)

    def __neg__(self) -> Value:
        return apply("neg", self)

    def __lt__(self, other: Value | Scalar) -> Value:
        return _condition("less", self, other)

    def __le__(self, other: Value | Scalar) -> Value:
        return _condition("less_equal", self, other)

    def __gt__(self, other: Value | Scalar) -> Value:
        return _condition("greater", self, other)

    def __ge__(self, other: Value | Scalar) -> Value:
        return _condition("greater_equal", self, other)

    def __and__(self, other: Value) -> Value:
        return _condition("and", self, other)

    def __or__(self, other: Value) -> Value:
        return _condition("or", self, other)

    def __eq__(self, other: object) -> bool:
        if isinstance(other, int | float):
            raise TypeError('a Value has no contents to compare; use apply("equal", ...) or item()')
        return self is other

    __hash__ = object.__hash__
    __radd__ = __add__
    __rmul__ = __mul__


class Condition(Value):
    """The result of a comparison. Any other Value is true, so `if bias:` asks if one was given."""

    __slots__ = ()

    def __bool__(self) -> bool:
        raise TypeError(
            'a traced comparison is neither true nor false; use apply("where", ...) or item()'
        )


def _condition(op: str, a: Value, b: Value | Scalar) -> Condition:
    result = apply(op, a, b, dtype=BOOL)
    return Condition(result.shape, BOOL, result.source)


def as_tensor(value: Value) -> Value:
    """A Condition that an operator returns may be the next one's optional input."""
    if type(value) is not Condition:
        return value
    plain = Value(value.shape, BOOL, value.source)
    plain.origin = value.origin
    return plain


def unreshaped(value: Value) -> Value:
    """What it only reshapes, or else itself."""
    while isinstance(source := value.source, View) and source.layout.is_contiguous:
        if not always_equal(source.base.size, value.size):
            break
        value = source.base
    return value


def constant(data: object, dtype: DType | None = None) -> Value:
    """Host data as a value."""
    array = np.asarray(data, None if dtype is None else dtype.numpy)
    dtype = dtype or as_dtype(array.dtype)
    return Value(array.shape, dtype, Constant(array, dtype))


def from_sizes(sizes: Sequence[int]) -> Value:
    """Symbolic sizes stay so, in an array of objects."""
    sizes = simplified(tuple(sizes))
    array = np.array(sizes, object if any_symbolic(sizes) else np.int64)
    return Value(array.shape, INT64, Constant(array, INT64))


def repacked(value: Value, name: Hashable, repack: Callable[[Array], Array]) -> Value | None:
    """A constant rearranged on the host, once however often it is traced; None for other values."""
    source = value.source
    if not isinstance(source, Constant):
        return None
    key = pinned((name, value.shape))
    if key not in source.derived:
        array = repack(source.array.reshape(value.shape))
        source.derived[key] = Constant(array, as_dtype(array.dtype))
    derived = source.derived[key]
    return Value(derived.array.shape, derived.dtype, derived)


def reinterpreted(value: Value, dtype: DType) -> Value:
    """The same bytes as a flat tensor of a type of any width."""
    return Value([value.size * value.dtype.bits // dtype.bits], dtype, Bits(value))


def full(shape: Sequence[int], value: Scalar, dtype: DType) -> Value:
    if isinstance(value, Symbolic) and dtype is FLOAT32:
        value = formula("float32", value)
    elif dtype.is_float:
        with np.errstate(over="ignore"):
            value = float(np.asarray(float(value)).astype(dtype.numpy))
    elif isinstance(value, float):
        value = int(value)
    return Value(shape, dtype, Fill(value))


def coordinates(shape: Sequence[int], axis: int) -> Value:
    """Each element's own uint32 coordinate along `axis`. No memory is read."""
    strides = [int(i == axis) for i in range(len(shape))]
    return Value([shape[axis]], UINT32, Iota()).view(shape, strides)


def apply(op: str, *args: Value | Scalar, dtype: DType | None = None) -> Value:
    """A function of the scalar library, with broadcasting.

    Python numbers, and by default the result, take the type of the last Value.
    """
    traced = [value for value in args if isinstance(value, Value)]
    shape, own = broadcast_shapes(*(value.shape for value in traced)), traced[-1].dtype
    values = tuple(
        value.broadcast_to(shape) if isinstance(value, Value) else full(shape, value, own)
        for value in args
    )
    dtype = dtype or own
    scalar.check(op, dtype, [value.dtype for value in values])
    expr = node(op, dtype, *(arg(i, value.dtype) for i, value in enumerate(values)))
    result = Value(shape, dtype, Map(expr, values))
    result.pinned = scalar.must_be_stored(op, dtype)
    return result


def invoke(call: Call, args: Sequence[Value], *results: tuple[Shape, DType]) -> list[Value]:
    """The results, given by shape and type, of a kernel call."""
    invocation = Invocation(call, tuple(args), results)
    return [Value(shape, dtype, Result(invocation, i)) for i, (shape, dtype) in enumerate(results)]
