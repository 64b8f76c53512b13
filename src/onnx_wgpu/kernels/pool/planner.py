"""Plans a pool. Neighbouring threads take neighbouring outputs, whose windows share cache lines."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import prod
from typing import Literal, NamedTuple

from onnx_wgpu.core.errors import UnsupportedError
from onnx_wgpu.core.shapes import ceil_div, contiguous_strides
from onnx_wgpu.core.tuning import size_class, tunable
from onnx_wgpu.kernels.call import Call, Context, Reads
from onnx_wgpu.kernels.items import BUSY_THREADS
from onnx_wgpu.kernels.kernel import Kernel
from onnx_wgpu.kernels.operands import Operand, Sink

#: "mean" divides by the taps on the input, and "padded_mean" by those on it or its padding.
#: "argmax" gives the flat uint32 index of the first maximum.
Statistic = Literal["max", "argmax", "sum", "mean", "padded_mean"]

#: A window of up to this many taps is unrolled, so that its loads are in flight together.
UNROLLED_TAPS = 27
#: Software adapters silently end a thread's loops after 65,535 iterations in all.
MAX_TAPS = 8192


class PoolAxis(NamedTuple):
    size: int
    kernel: int
    stride: int
    dilation: int
    before: int
    after: int
    output: int


@dataclass(frozen=True)
class PoolTunables:
    workgroup_size: int = tunable(256, 64, 128)
    #: Outputs for each thread of a large pool.
    items: int = tunable(2, 1, 4)


@dataclass(frozen=True)
class Pool(Call):
    """A statistic of each window over the last axes of the input."""

    axes: tuple[PoolAxis, ...]
    statistic: Statistic
    #: Whether "argmax" counts the first of the axes fastest.
    column_major: bool = False

    fuses_store = True

    def reads(self, index: int) -> Reads:
        return "often"

    def plan(self, context: Context, inputs: Sequence[Operand], outputs: Sequence[Sink]) -> None:
        (x,), (y,) = inputs, outputs
        taps = prod(axis.kernel for axis in self.axes)
        if taps > MAX_TAPS:
            raise UnsupportedError(f"a window of {taps} elements is above the {MAX_TAPS} allowed")
        unrolled = taps <= UNROLLED_TAPS
        variant = "pool-unrolled" if unrolled else "pool-looped"
        tunables = context.tuning.choose(f"{variant}/{size_class(y.size)}", PoolTunables())
        # Narrow outputs share words, so there a thread takes a whole quad.
        quads = y.dtype.bits < 32
        is_large = y.size > 4 * context.hardware.threads(BUSY_THREADS)
        items = 4 if quads else tunables.items if is_large else 1

        kernel = Kernel(context, "pool/pool", variant)
        kernel.read("x", x)
        kernel.write("y", y, whole_quads=quads)
        sizes = [axis.size for axis in self.axes]
        kernel.parameters(size=y.size, plane=prod(sizes), taps=taps)
        steps = contiguous_strides(sizes)
        for i, axis in enumerate(self.axes):
            values = {**axis._asdict(), "step": steps[i]}
            values["index_step"] = prod(sizes[:i]) if self.column_major else steps[i]
            kernel.parameters(**{f"{name}{i}": value for name, value in values.items()})
        kernel.computes(y.size * taps)
        kernel.launch(
            ceil_div(y.size, items * tunables.workgroup_size),
            tunables.workgroup_size,
            rank=len(self.axes),
            statistic=self.statistic,
            dtype=x.dtype,
            window=tuple(int(axis.kernel) for axis in self.axes) if unrolled else None,
            quads=quads,
            items=items,
        )
