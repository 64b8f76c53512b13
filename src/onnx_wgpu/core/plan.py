"""Plans: everything needed to run a computation, as plain data."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from math import prod
from typing import NamedTuple, Protocol

import numpy as np

from onnx_wgpu.core.dtypes import UINT32, Array, Bytes, DType, pack, unpack
from onnx_wgpu.core.shapes import Shape, round_up

#: Kernels load and store four elements at a time, and four of the widest take this much.
PADDING = 32
#: The most that one dispatch's parameters may take.
PARAMETER_BYTES = 1024
#: Multiply-adds that our kernels do, roughly, while the memory bus moves one byte.
PRODUCTS_PER_BYTE = 4


def padded(nbytes: int) -> int:
    return round_up(max(nbytes, 1), PADDING)


class Store(Protocol):
    """A place other than host memory: a file or a device."""

    def read(self) -> Bytes:
        """The bytes, packed as in ONNX."""


class Constant:
    """Data that a plan reads. A device uploads it once, however many plans share it."""

    __match_args__ = ("array", "dtype")
    #: Whether the host has asked for `array`. If not, no trace depends on the contents.
    is_inspected = False

    def __init__(self, array: Array, dtype: DType) -> None:
        self.shape: Shape = array.shape
        self.dtype = dtype
        #: Where the data is, unless it is on the host.
        self.store: Store | None = None
        #: Repacked forms of this data, by a name for the repacking.
        self.derived: dict[object, Constant] = {}
        self._array = array

    @classmethod
    def stored(cls, shape: Shape, dtype: DType, store: Store) -> "Constant":
        self = cls(np.empty(0, dtype.numpy), dtype)
        self.shape, self.store = shape, store
        return self

    def __repr__(self) -> str:
        return f"Constant({self.dtype}{list(self.shape)})"

    @property
    def size(self) -> int:
        return prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.dtype.nbytes(self.size)

    @property
    def array(self) -> Array:
        """Stored data is read anew each time, so ask only for contents that are needed."""
        self.is_inspected = True
        return self._contents()

    def packed(self) -> Bytes:
        """Only to be moved: nothing may be decided from it."""
        return pack(self._contents(), self.dtype)

    def _contents(self) -> Array:
        if self.store is None:
            return self._array
        return unpack(self.store.read(), self.dtype, self.size).reshape(self.shape)

    def move_to_host(self) -> None:
        self._array, self.store = self._contents(), None

    @property
    def is_symbolic(self) -> bool:
        """Whether it is a shape, or the like, with formulas among its elements."""
        return self._array.dtype == object


#: Where a dispatch's workgroups hand results to one another. Each dispatch leaves it all zero
#: again, so one buffer serves a whole device.
MAILBOX = Constant(np.zeros(1 << 18, np.uint32), UINT32)


#: Of the global names in a user's WGSL, which keeps them apart from ours.
PREFIX = "ow_"


class Listing(NamedTuple):
    """A user's WGSL as it was written."""

    title: str
    lines: tuple[str, ...]

    def pointing_at(self, line: int, problem: str) -> str:
        """A message. Lines count from 1."""
        if not 1 <= line <= len(self.lines):
            return f"{self.title}: {problem}"
        return (
            f"{self.title}, line {line} of its WGSL: {problem}\n    {self.lines[line - 1].strip()}"
        )


@dataclass(frozen=True, eq=False)
class Shader:
    """WGSL with an entry point `main`, parameters at binding 0 and storage buffers from 1 on."""

    name: str
    source: str = field(repr=False)
    writable: tuple[bool, ...]
    #: Lines that say what it loads and stores, and what each binding is.
    legend: tuple[str, ...] = field(default=(), repr=False)
    #: What the last lines of the source were made from, line by line.
    listing: Listing | None = field(default=None, repr=False)

    @property
    def uses_subgroups(self) -> bool:
        return "@builtin(subgroup_" in self.source


class Binding(NamedTuple):
    """Up to `Plan.window_bytes` of a buffer, from `offset` on."""

    buffer: int
    offset: int


class Dispatch(NamedTuple):
    shader: Shader
    variant: str
    bindings: tuple[Binding, ...]
    parameters: tuple[int, ...]
    grid: tuple[int, int]
    #: The graph node, or the operator, that it computes.
    origin: str = ""
    #: An estimate of its time, as the bytes that the memory bus would move in it.
    work: int = 0


@dataclass(frozen=True, eq=False)
class Plan:
    """Dispatches over numbered buffers.

    The inputs come first, then the constants, then the results (which the caller keeps), then the
    scratch buffers from largest to smallest. An output may be any buffer but scratch.
    """

    dispatches: tuple[Dispatch, ...]
    input_bytes: tuple[int, ...]
    constants: tuple[Constant, ...]
    result_bytes: tuple[int, ...]
    scratch_bytes: tuple[int, ...]
    outputs: tuple[int, ...]
    window_bytes: int
    #: A result that must start as zero. A kernel that finds bad data writes a key of `failures`.
    status: int | None = None
    failures: Mapping[int, str] = field(default_factory=dict)

    @property
    def variant(self) -> str:
        return "+".join(dict.fromkeys(dispatch.variant for dispatch in self.dispatches)) or "none"
