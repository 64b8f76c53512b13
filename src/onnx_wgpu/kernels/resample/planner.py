"""Plans a resampling of one axis: tables of what to read, and then threads that own quads of the
flat output."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from onnx_wgpu.core.dtypes import FLOAT32, UINT32
from onnx_wgpu.core.errors import UnsupportedError
from onnx_wgpu.core.shapes import ceil_div
from onnx_wgpu.core.symbolic import always_multiple
from onnx_wgpu.kernels.call import Call, Context, Reads
from onnx_wgpu.kernels.kernel import Kernel
from onnx_wgpu.kernels.operands import Operand, Sink
from onnx_wgpu.kernels.resample.linear import Line

WORKGROUP_SIZE = 256
#: Linear and cubic interpolation are unrolled; only antialiasing needs more taps.
UNROLLED_TAPS = 4
#: Software adapters silently end a thread's loops after 65,535 iterations in all.
MAX_TAPS = 32_768


class Filter(NamedTuple):
    is_cubic: bool
    #: Of the cubic.
    coefficient: float
    #: How many elements it takes on each side, and what antialiasing multiplies distances by.
    reach: int
    squeeze: float
    excludes_outside: bool
    #: Whether its weights are divided by their sum.
    normalizes: bool


@dataclass(frozen=True)
class Resample(Call):
    """From floats of `[outer, size, inner]` to `[outer, outputs, inner]`. The edges repeat."""

    line: Line
    inner: int
    filter: Filter

    fuses_store = True
    scratch_bindings = 2

    def reads(self, index: int) -> Reads:
        return "often"

    def plan(self, context: Context, inputs: Sequence[Operand], outputs: Sequence[Sink]) -> None:
        (x,), (y,), line, taps = inputs, outputs, self.line, 2 * self.filter.reach
        if taps > MAX_TAPS:
            raise UnsupportedError(f"a filter of {taps} elements is above the {MAX_TAPS} allowed")
        sources, weights = self._tables(context, taps)
        form = "quads" if always_multiple(self.inner, 4) else "elements"
        kernel = Kernel(context, "resample/resample", f"resample-{form}")
        kernel.read("x", x)
        kernel.read("sources", sources.read_back(), quads=False)
        kernel.read("weights", weights.read_back(), quads=False)
        kernel.write("y", y, whole_quads=True)
        kernel.parameters(
            size=y.size, length=line.size, output=line.outputs, inner=self.inner, taps=taps
        )
        kernel.computes(y.size * taps)
        kernel.launch(
            ceil_div(y.size, 4 * WORKGROUP_SIZE),
            WORKGROUP_SIZE,
            form=form,
            last_axis=bool(self.inner == 1),
            taps=int(taps) if taps <= UNROLLED_TAPS else None,
            normalizes=self.filter.normalizes,
        )

    def _tables(self, context: Context, taps: int) -> tuple[Sink, Sink]:
        """A position takes a division of 64 bits, which is too slow to repeat for every row."""
        own, entries = self.filter, taps * self.line.outputs
        sources, weights = context.scratch(UINT32, entries), context.scratch(FLOAT32, entries)
        kernel = Kernel(context, "resample/tables", "resample-tables")
        kernel.write("sources", sources, whole_quads=False)
        kernel.write("weights", weights, whole_quads=False)
        self.line.connect(kernel)
        kernel.parameters(taps=taps, squeeze=own.squeeze, coefficient=own.coefficient)
        kernel.launch(
            ceil_div(entries, WORKGROUP_SIZE),
            WORKGROUP_SIZE,
            is_cubic=own.is_cubic,
            excludes_outside=own.excludes_outside,
        )
        return sources, weights
