"""Plans a linear interpolation of neighbouring axes at once. Threads own quads of the flat output,
and compute where those fall on the input, so there are no tables."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from onnx_wgpu.core.shapes import ceil_div
from onnx_wgpu.core.symbolic import always_multiple
from onnx_wgpu.kernels.call import Call, Context, Reads
from onnx_wgpu.kernels.kernel import Kernel
from onnx_wgpu.kernels.operands import Operand, Sink

WORKGROUP_SIZE = 256
#: Each one doubles the loads.
MAX_LINES = 3
_WORD = 1 << 32


class Line(NamedTuple):
    """Output `j` of `outputs` lies at `(j * step + first) / unit` on an axis of `size` elements."""

    size: int
    outputs: int
    step: int
    first: int
    unit: int

    def connect(self, kernel: Kernel, suffix: str = "") -> None:
        """Each number becomes a parameter, with its upper word beside it."""
        for name, number in self._asdict().items():
            kernel.parameters(**{name + suffix: number, f"{name}{suffix}_high": number // _WORD})


@dataclass(frozen=True)
class Multilinear(Call):
    """From floats of `[outer, *sizes, inner]` to `[outer, *outputs, inner]`. The edges repeat."""

    lines: tuple[Line, ...]
    inner: int

    fuses_store = True
    narrows_store = True

    def reads(self, index: int) -> Reads:
        return "often"

    def plan(self, context: Context, inputs: Sequence[Operand], outputs: Sequence[Sink]) -> None:
        (x,), (y,) = inputs, outputs
        form = "quads" if always_multiple(self.inner, 4) else "elements"
        kernel = Kernel(context, "resample/linear", f"multilinear-{form}")
        kernel.read("x", x, quads=form == "quads")
        kernel.write("y", y, whole_quads=True)
        kernel.parameters(size=y.size, inner=self.inner)
        for i, line in enumerate(self.lines):
            line.connect(kernel, str(i))
        is_wide = any(n.outputs * n.step + abs(n.first) + n.unit >= _WORD // 2 for n in self.lines)
        kernel.computes(y.size * 2 ** len(self.lines))
        kernel.launch(
            ceil_div(y.size, 4 * WORKGROUP_SIZE),
            WORKGROUP_SIZE,
            form=form,
            lines=len(self.lines),
            is_wide=is_wide,
            last_axis=bool(self.inner == 1),
            one_row=self.inner == 1 and always_multiple(self.lines[-1].outputs, 4),
        )
