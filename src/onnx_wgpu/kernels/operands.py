"""What kernels read and write: buffers seen through layouts and scalar expressions."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

from onnx_wgpu.core.dtypes import UINT32, DType
from onnx_wgpu.core.expr import Expr, Scalar, arg
from onnx_wgpu.core.layout import Layout


@dataclass(eq=False)
class Storage:
    """A buffer that is yet to be given a place in a Plan."""

    nbytes: int


class Load(NamedTuple):
    """Elements of a buffer."""

    storage: Storage
    dtype: DType
    layout: Layout


class Position(NamedTuple):
    """The index that the layout gives, as a value: no memory is read."""

    layout: Layout
    dtype: DType = UINT32


class Uniform(NamedTuple):
    """One value for all elements. It travels as a parameter, so changing it compiles nothing."""

    value: Scalar
    dtype: DType


Leaf = Load | Position | Uniform


class Operand(NamedTuple):
    """A flat tensor whose element `i` is `expr` of element `i` of each leaf."""

    expr: Expr
    leaves: tuple[Leaf, ...]
    size: int

    @staticmethod
    def of(leaf: Leaf, size: int) -> Operand:
        return Operand(arg(0, leaf.dtype), (leaf,), size)

    @staticmethod
    def stored(storage: Storage, dtype: DType, size: int) -> Operand:
        return Operand.of(Load(storage, dtype, Layout.contiguous(size)), size)

    @property
    def dtype(self) -> DType:
        return self.expr.dtype

    @property
    def loads(self) -> list[Load]:
        return [leaf for leaf in self.leaves if isinstance(leaf, Load)]

    @property
    def copy(self) -> Load | None:
        """The only leaf, if this operand just moves its elements."""
        return self.loads[0] if self.expr.op == "arg" and self.loads else None


class Sink(NamedTuple):
    """A flat output. A kernel's result is argument 0 of `expr`, and the leaves are the others."""

    storage: Storage
    expr: Expr
    leaves: tuple[Leaf, ...]
    size: int
    #: The type of argument 0.
    takes: DType

    @staticmethod
    def plain(storage: Storage, dtype: DType, size: int) -> Sink:
        return Sink(storage, arg(0, dtype), (), size, dtype)

    @property
    def dtype(self) -> DType:
        return self.expr.dtype

    @property
    def loads(self) -> list[Load]:
        return [leaf for leaf in self.leaves if isinstance(leaf, Load)]

    def read_back(self) -> Operand:
        return Operand.stored(self.storage, self.dtype, self.size)
