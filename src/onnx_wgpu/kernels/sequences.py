"""Sequences whose tokens lie end to end, for the kernels that carry a state along them."""

from typing import NamedTuple

from onnx_wgpu.core.symbolic import Text
from onnx_wgpu.kernels.kernel import Kernel
from onnx_wgpu.kernels.operands import Operand


class Sequences(NamedTuple):
    batch: int
    #: Of all of them together.
    tokens: int
    #: Whether their lengths differ. A stored int32 input then says where each begins, and the end.
    is_ragged: bool = False

    @property
    def longest(self) -> int:
        return self.tokens if self.is_ragged else self.tokens // self.batch

    def bind(self, kernel: Kernel, offsets: Operand) -> None:
        """Give `sequences.wgsl.jinja` what it needs, but for the option `is_ragged`."""
        kernel.parameters(sequences=self.batch, tokens=self.tokens, length=self.longest)
        if self.is_ragged:
            kernel.bind("offsets", offsets.loads[0].storage, "u32", 4, writable=False)
            kernel.failure("bad_offsets", Text("the offsets must rise from 0 to {}", self.tokens))
