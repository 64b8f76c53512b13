"""The contract between operators and planners."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import ClassVar, Literal, NamedTuple, Self

from onnx_wgpu.core.capabilities import Capabilities
from onnx_wgpu.core.dtypes import DType
from onnx_wgpu.core.expr import Expr
from onnx_wgpu.core.hardware import Hardware
from onnx_wgpu.core.plan import MAILBOX, Shader
from onnx_wgpu.core.symbolic import Text
from onnx_wgpu.core.tuning import Tuning
from onnx_wgpu.kernels.operands import Operand, Sink, Storage

#: How often a kernel reads an input's elements, which decides what is fused into the load.
#: "once": any expression. "often": only a short one that saves bytes, such as a dequantization.
#: "stored": nothing; the operand is one contiguous buffer.
Reads = Literal["once", "often", "stored"]


class Launch(NamedTuple):
    """A Dispatch whose buffers are not numbered yet, and whose numbers may be symbolic."""

    shader: Shader
    variant: str
    bindings: tuple[tuple[Storage, int], ...]
    parameters: tuple[int, ...]
    grid: tuple[int, int]
    work: int
    #: If given, how often it is dispatched. The count so far is then one more parameter, the first.
    times: int | None
    #: If given, what it may report. The code for that is then one more parameter, the last.
    failure: Text | None


@dataclass
class Context:
    """What planners are given, and where their launches collect."""

    capabilities: Capabilities = field(default_factory=Capabilities)
    tuning: Tuning = field(default_factory=Tuning)
    launches: list[Launch] = field(default_factory=list)
    status: Storage = field(default_factory=lambda: Storage(4))

    @cached_property
    def mailbox(self) -> Storage:
        return Storage(min(MAILBOX.nbytes, self.capabilities.window_bytes))

    @property
    def hardware(self) -> Hardware:
        return self.capabilities.hardware

    def scratch(self, dtype: DType, size: int) -> Sink:
        """An intermediate result. Read it with `read_back`."""
        return Sink.plain(Storage(dtype.nbytes(size)), dtype, size)


class Pair(NamedTuple):
    """Two calls as one. Its inputs are those of the first, those of the second that are not
    shared, and then the arguments of its `finish` after the two results."""

    call: "Call"
    #: The number of leading inputs that must be the same for both.
    shared_inputs: int


class Call(ABC):
    """A canonical problem: sizes and choices, but no buffers."""

    #: Whether elementwise work on the first output may be fused into its store. If so the planner
    #: writes each element of that output once, through `Kernel.write`, and never reads it.
    fuses_store: ClassVar[bool] = False
    #: Whether the steps that make its float32 result narrower go into its store, even where their
    #: reader could take them over. It halves the bytes of a result that is large.
    narrows_store: ClassVar[bool] = False
    #: Bindings that one of its dispatches needs beyond the inputs and outputs.
    scratch_bindings: ClassVar[int] = 0

    def overwrites(self, outputs: int) -> int:
        """How many of its last outputs are the buffers of its first arguments, of which it writes
        only a part. The planner's inputs are the other arguments."""
        return 0

    def reads(self, index: int) -> Reads:
        return "once"

    def paired(self, other: Self, finish: Expr) -> Pair | None:
        """A call that does the work of both, if there is one. It stores `finish` of the results."""
        return None

    @abstractmethod
    def plan(self, context: Context, inputs: Sequence[Operand], outputs: Sequence[Sink]) -> None:
        """Launch the kernels that fill `outputs`, of which at least one is not empty."""
