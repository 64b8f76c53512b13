"""Plans a scan of [outer, length, inner] along its middle axis.

Rows (inner is 1) are scanned as one flat array that starts afresh at each row, so loads and stores
are aligned quads whatever the length. Columns get a thread each. Where either would leave the
device idle, the axis is split: one dispatch totals the parts, and the last starts from those.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from onnx_wgpu.core.dtypes import FLOAT32, DType
from onnx_wgpu.core.expr import Expr, Scalar, arg, const, node
from onnx_wgpu.core.shapes import ceil_div, clamp, round_up
from onnx_wgpu.core.symbolic import (
    always_multiple,
    largest,
    smallest,
)
from onnx_wgpu.core.tuning import size_class, tunable
from onnx_wgpu.kernels.call import Call, Context
from onnx_wgpu.kernels.kernel import Kernel
from onnx_wgpu.kernels.operands import Operand, Sink
from onnx_wgpu.kernels.scalar import is_emulated, is_long

#: Splitting reads the input twice, so it must win more than that: it starts below these counts,
#: on the reference GPU.
ENOUGH_GROUPS = 192
ENOUGH_COLUMNS = 1 << 15
#: Up to this many tiles in turn are quicker than a second dispatch.
FEW_TILES = 4
#: Each part of a split row merges the totals before it, so they are few.
MAX_PARTS = 2048
#: Steps for a thread: at least enough to repay a split, and few enough for software adapters.
MIN_STEPS, MAX_STEPS = 32, 4096


@dataclass(frozen=True)
class ScanTunables:
    workgroup_size: int = tunable(256, 64, 128)
    #: Loads that a thread has in flight.
    items: int = tunable(4, 2)


@dataclass(frozen=True)
class Scan(Call):
    """`op` is any associative and commutative operation of the scalar library."""

    length: int
    inner: int
    op: str
    neutral: Scalar
    exclusive: bool = False
    reverse: bool = False

    fuses_store = True
    scratch_bindings = 1

    def plan(self, context: Context, inputs: Sequence[Operand], outputs: Sequence[Sink]) -> None:
        (x,), (y,) = inputs, outputs
        has_rows = self.inner == 1 and not is_emulated(self._combine(x.dtype))
        form = "rows" if has_rows else "columns"
        problem = f"scan-{form}/{x.dtype.bits}/{size_class(self.length)}/{size_class(x.size)}"
        tunables = context.tuning.choose(problem, ScanTunables())
        if context.capabilities.compiles_slowly and is_long(self._combine(x.dtype)):
            tunables = replace(tunables, workgroup_size=64, items=1)
        (self._rows if form == "rows" else self._columns)(context, x, y, tunables)

    def _rows(self, context: Context, x: Operand, y: Sink, tunables: ScanTunables) -> None:
        quads, tile = ceil_div(x.size, 4), tunables.workgroup_size * tunables.items
        # A workgroup's span of quads is whole rows: as many as fit a tile, or the fewest possible.
        rows = next((n for n in (1, 2) if always_multiple(n * self.length, 4)), 4)
        least = rows * self.length // 4
        span = smallest(largest(tile // least, 1) * least, quads)
        tiles = ceil_div(span, tile)
        enough = context.hardware.scaled(ENOUGH_GROUPS)
        split = tiles > MAX_STEPS or (tiles > FEW_TILES and quads < span * enough)
        if split:
            span = round_up(ceil_div(quads, MAX_PARTS), tile)
        groups = ceil_div(quads, span)

        def launch(pass_name: str, sink: Sink, totals: Sink | None = None) -> None:
            kernel = Kernel(context, "scan/rows", "scan-rows-split" if split else "scan-rows")
            kernel.read("x", x)
            if totals:
                kernel.read("totals", totals.read_back())
            kernel.write("y", sink, whole_quads=pass_name != "totals")
            kernel.parameters(quads=quads, span=span, length=self.length)
            self._launch(kernel, groups, tunables, x.dtype, pass_name)

        if split:
            totals = context.scratch(_accumulator(x.dtype), groups)
            launch("totals", totals)
            launch("parts", y, totals)
        else:
            launch("whole", y)

    def _columns(self, context: Context, x: Operand, y: Sink, tunables: ScanTunables) -> None:
        lanes = 4 if always_multiple(self.inner, 4) else 1
        columns = x.size // self.length // lanes
        enough = context.hardware.scaled(ENOUGH_COLUMNS)
        wanted = 1 if columns >= enough else ceil_div(4 * enough, columns)
        steps = smallest(clamp(ceil_div(self.length, wanted), MIN_STEPS, MAX_STEPS), self.length)
        parts = ceil_div(self.length, steps)
        variant = "scan-columns" if parts == 1 else "scan-columns-split"

        def launch(pass_name: str, sink: Sink, starts: Sink | None = None) -> None:
            kernel = Kernel(context, "scan/columns", variant)
            kernel.read("x", x)
            if starts:
                kernel.read("starts", starts.read_back())
            kernel.write("y", sink, whole_quads=lanes == 4)
            threads, across = columns * parts, self.inner // lanes
            kernel.parameters(
                threads=threads, across=across, parts=parts, steps=steps, length=self.length
            )
            groups = ceil_div(threads, tunables.workgroup_size)
            self._launch(kernel, groups, tunables, x.dtype, pass_name, quads=lanes == 4)

        if parts == 1:
            launch("whole", y)
            return
        dtype, size = _accumulator(x.dtype), columns * lanes * parts
        totals, starts = context.scratch(dtype, size), context.scratch(dtype, size)
        launch("totals", totals)
        replace(self, length=parts, exclusive=True).plan(context, [totals.read_back()], [starts])
        launch("parts", y, starts)

    def _combine(self, dtype: DType) -> Expr:
        dtype = _accumulator(dtype)
        return node(self.op, dtype, arg(0, dtype), arg(1, dtype))

    def _launch(
        self,
        kernel: Kernel,
        groups: int,
        tunables: ScanTunables,
        dtype: DType,
        pass_name: str,
        quads: bool = True,
    ) -> None:
        dtype = _accumulator(dtype)
        kernel.launch(
            groups,
            tunables.workgroup_size,
            items=tunables.items,
            combine=self._combine(dtype),
            neutral=const(self.neutral, dtype),
            exclusive=self.exclusive,
            reverse=self.reverse,
            pass_name=pass_name,
            quads=quads,
        )


def _accumulator(dtype: DType) -> DType:
    return FLOAT32 if dtype.is_float and dtype.bits < 32 else dtype
