"""Plans a reduction: `strategy` decides how the work is divided, and this launches it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from onnx_wgpu.core.dtypes import DType
from onnx_wgpu.core.shapes import Shape, ceil_div, ceil_pow2
from onnx_wgpu.core.symbolic import smallest
from onnx_wgpu.kernels.call import Call, Context
from onnx_wgpu.kernels.kernel import Kernel
from onnx_wgpu.kernels.operands import Operand, Sink, Storage
from onnx_wgpu.kernels.reduce.geometry import SMALLEST_WORKGROUP, Geometry
from onnx_wgpu.kernels.reduce.mail import can_mail, connect_mail
from onnx_wgpu.kernels.reduce.reducer import Reducer
from onnx_wgpu.kernels.reduce.slices import Slices
from onnx_wgpu.kernels.reduce.strategy import Gathered, Short, Strategist
from onnx_wgpu.kernels.reduce.walk import Walk
from onnx_wgpu.kernels.scalar import is_long

#: What becomes of the splits' states. There are none, or they meet in the mailbox, or in scratch.
Splits = Literal["none", "mailed", "stored"]


@dataclass(frozen=True)
class Partials:
    """The states of the splits: `count` of them side by side for every slice."""

    storage: Storage
    count: int

    @staticmethod
    def of(slices: Slices, reducer: Reducer, count: int) -> "Partials":
        return Partials(Storage(count * slices.count * reducer.state_bytes), count)

    def bind(self, kernel: Kernel, name: str, reducer: Reducer, *, writable: bool) -> None:
        kernel.bind(name, self.storage, "State", reducer.state_bytes, writable=writable)


@dataclass(frozen=True)
class Reduce(Call):
    """Reduces `axes` of its one input, which is not empty."""

    shape: Shape
    axes: tuple[int, ...]
    reducer: Reducer

    fuses_store = True
    scratch_bindings = 1

    def plan(self, context: Context, inputs: Sequence[Operand], outputs: Sequence[Sink]) -> None:
        (x,), (y,), reducer = inputs, outputs, self.reducer
        slices = Slices.of(self.shape, self.axes, stored_type(x))
        strategy = Strategist(context, slices, reducer).decide()
        if isinstance(strategy, Short):
            _fold_blocks(context, slices, reducer, strategy, x, y)
        elif isinstance(strategy, Gathered):
            _fold_rows(context, slices, reducer, strategy, x, y)
        else:
            reduce(context, reducer, strategy, x, y)


def stored_type(x: Operand) -> DType:
    """The type in memory, which a fused cast may hide."""
    return max(x.loads, key=lambda load: load.storage.nbytes).dtype if x.loads else x.dtype


def _fold_blocks(
    context: Context, slices: Slices, reducer: Reducer, short: Short, x: Operand, y: Sink
) -> None:
    kernel = Kernel(context, "reduce/short", "short")
    kernel.read("x", x)
    kernel.write("y", y, whole_quads=True)
    threads, size = ceil_div(slices.count, 4 * short.block[1]), short.workgroup_size
    kernel.parameters(threads=threads, slices=slices.count)
    kernel.launch(ceil_div(threads, size), size, reducer=reducer, block=short.block)


def _fold_rows(
    context: Context, slices: Slices, reducer: Reducer, gathered: Gathered, x: Operand, y: Sink
) -> None:
    kernel = Kernel(context, "reduce/gathered", "gathered")
    kernel.read("x", x, quads=False)
    shares_words = y.dtype.bits in (8, 16)
    kernel.write("y", y, whole_quads=shares_words)
    kernel.index("slice_start", slices.starts)
    kernel.index("row_start", slices.rows)
    kernel.parameters(slices=slices.count)
    kernel.launch(
        ceil_div(slices.count, gathered.workgroup_size),
        gathered.workgroup_size,
        reducer=reducer,
        rows=gathered.rows,
        row_length=gathered.row_length,
        shares_words=shares_words,
    )


def reduce(context: Context, reducer: Reducer, walk: Walk, x: Operand, y: Sink | Partials) -> None:
    """From the elements to results, or to one state for each slice."""
    if walk.splits == 1:
        fold(context, reducer, walk, x, y, "none")
    elif can_mail(context, walk, reducer):
        fold(context, reducer, walk, x, y, "mailed")
    else:
        partials = Partials.of(walk.slices, reducer, walk.splits)
        fold(context, reducer, walk, x, partials, "stored")
        merge(context, walk.slices, reducer, partials, y)


def fold(
    context: Context, reducer: Reducer, walk: Walk, x: Operand, y: Sink | Partials, splits: Splits
) -> None:
    """The pass over the elements."""
    suffix = {"none": "", "mailed": "-mailed", "stored": "-split"}[splits]
    kernel = Kernel(context, "reduce/run", walk.name + suffix)
    kernel.read("x", x, quads=walk.loads_quads)
    if isinstance(y, Partials):
        y.bind(kernel, "states", reducer, writable=True)
    else:
        kernel.write("y", y, whole_quads=walk.team_slices == 4 and walk.slices.has_whole_results)
    kernel.parameters(splits=walk.splits)
    kernel.computes(x.size)
    is_brief = context.capabilities.compiles_slowly and x.copy is None
    tiles = walk.geometry.place(kernel, walk.teams, walk.tile_teams)
    options = walk.connect(kernel)
    if splits == "mailed":
        options |= connect_mail(kernel, context, walk)
    kernel.launch(
        tiles * walk.splits,
        walk.geometry.workgroup_size,
        subgroups=walk.merges_by_subgroups,
        walk=walk.template,
        reducer=reducer,
        unroll=1 if is_brief and is_long(x.expr) else walk.unroll,
        has_whole_loop=walk.has_whole_loop and not is_brief,
        finishes=isinstance(y, Sink),
        splits=splits,
        **options,
    )


def merge(
    context: Context, slices: Slices, reducer: Reducer, partials: Partials, y: Sink | Partials
) -> None:
    """The second pass: from the states of the splits to results, or to one state for a slice."""
    # A team of 32 needs no barrier on most GPUs, and takes up to 8 states a thread in one round.
    team_size = ceil_pow2(smallest(partials.count, 32 if partials.count <= 32 * 8 else 256))
    geometry = Geometry(max(team_size, SMALLEST_WORKGROUP), team_size, 1, 1)
    kernel = Kernel(context, "reduce/merge", "merge")
    partials.bind(kernel, "partials", reducer, writable=False)
    if isinstance(y, Partials):
        y.bind(kernel, "states", reducer, writable=True)
    else:
        kernel.write("y", y, whole_quads=False)
    kernel.parameters(splits=partials.count)
    kernel.launch(
        geometry.place(kernel, slices.count),
        geometry.workgroup_size,
        subgroups=True,
        reducer=reducer,
        finishes=isinstance(y, Sink),
        width=1,
        along_rows=True,
        unroll=next((n for n in (1, 4) if partials.count <= n * team_size), 8),
    )
