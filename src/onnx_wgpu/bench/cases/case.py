"""A case after reading: one ONNX node, how to fill its inputs, and what to expect of it."""

import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from onnx_wgpu.bench.cases import fills
from onnx_wgpu.bench.cases.schema import Fill
from onnx_wgpu.core.dtypes import Array, DType
from onnx_wgpu.core.errors import Error, InvalidArgumentError
from onnx_wgpu.core.tuning import Setting
from onnx_wgpu.operators.registry import Plugin, find_plugin


@contextmanager
def located(where: str) -> Iterator[None]:
    """Puts the file, case or field in front of any error's message."""
    try:
        yield
    except Error as error:
        raise type(error)(f"{where}: {error}") from None


@dataclass(frozen=True)
class Operand:
    name: str
    dtype: DType
    shape: tuple[int, ...]
    fill: Fill
    #: As the file declares it; 0 for an input that came as an attribute.
    nbytes: int
    atol: float | None = None
    rtol: float | None = None
    allow_nan: bool = True

    @property
    def count(self) -> int:
        return math.prod(self.shape)


@dataclass(frozen=True)
class Case:
    op: str
    name: str
    source: str
    domain: str = ""
    opset: int | None = None
    preset: str | None = None
    primary: bool = False
    attrs: Mapping[str, Any] = field(default_factory=dict)
    #: In ONNX's order, with None where the case leaves one out.
    inputs: tuple[Operand | None, ...] = ()
    outputs: tuple[Operand | None, ...] = ()
    #: Whether the outputs are the tensors of the node's one output.
    gives_sequence: bool = False
    #: Bytes (`bandwidth`) or operations (`gflops`) of one run.
    metrics: Mapping[str, float] = field(default_factory=dict)
    #: The values that `tune` is to try, by the tunable's name in the file.
    tunable_space: Mapping[str, tuple[int, ...]] = field(default_factory=dict)
    #: Tunables to force on it.
    forced: Mapping[str, Setting] = field(default_factory=dict)
    #: Why the case cannot run, if that is known from reading it.
    unsupported: str | None = None

    @property
    def plugin(self) -> Plugin | None:
        return find_plugin(self.op, self.domain)

    @property
    def built_in_op(self) -> str:
        """Empty for a user's operator, which may have a name of ONNX's in a domain of its own."""
        return "" if self.plugin and not self.plugin.replaces else self.op

    @property
    def least_bytes(self) -> int:
        """Each input read once and each output written once."""
        return sum(operand.nbytes for operand in (*self.inputs, *self.outputs) if operand)

    def check_count(self, outputs: int) -> None:
        if outputs != len(self.outputs):
            raise InvalidArgumentError(
                f"outputs: {len(self.outputs)} are declared, but {self.op} gives {outputs}"
            )

    def values(self, operand: Operand) -> Array:
        label = f"{self.name}/{operand.name}"
        return fills.generate(operand.fill, operand.dtype, operand.shape, label)

    def make_inputs(self) -> list[Array | None]:
        return [None if operand is None else self.values(operand) for operand in self.inputs]
