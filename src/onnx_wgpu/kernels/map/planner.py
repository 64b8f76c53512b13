"""Plans a map. A thread owns whole words of the flat output, so no shape is unaligned."""

from dataclasses import dataclass
from math import prod

from onnx_wgpu.core.dtypes import RAW
from onnx_wgpu.core.layout import Axis, Layout
from onnx_wgpu.core.shapes import ceil_div
from onnx_wgpu.core.symbolic import always_multiple
from onnx_wgpu.core.tuning import size_class, tunable
from onnx_wgpu.kernels.access import spread
from onnx_wgpu.kernels.call import Context
from onnx_wgpu.kernels.items import CopyTunables, most_held
from onnx_wgpu.kernels.kernel import Kernel
from onnx_wgpu.kernels.map.ragged import Ragged, ragged_loads, steps_over_runs
from onnx_wgpu.kernels.operands import Load, Operand, Sink, Storage
from onnx_wgpu.kernels.scalar import is_emulated
from onnx_wgpu.kernels.transpose import plan_transpose

#: A repeated block this large may leave the cache before its next use.
FAR_REPEAT_BYTES = 1 << 20
#: Below this many threads for a multiprocessor, more threads beat more work for each.
BUSY_THREADS = 2048


@dataclass(frozen=True)
class MapTunables(CopyTunables):
    #: See `ragged`.
    variant: str = tunable("auto", "plain", "stepped")


@dataclass(frozen=True)
class RunTunables:
    variant: str = tunable("auto", "plain", "stepped")


def plan_map(context: Context, operand: Operand, storage: Storage) -> None:
    """Write every element of `operand` to `storage`."""
    if operand.expr.op == "bitcast":
        operand = operand._replace(expr=operand.expr.args[0])  # It changes no stored bit.
    if operand.copy:
        operand = _as_words(operand.copy)
    if not is_emulated(operand.expr) and plan_transpose(context, operand, storage):
        return
    if operand.copy and _has_ragged_runs(operand.copy):
        _plan_runs(context, operand.copy, storage)
        return
    dtype = operand.dtype
    unit = max(4, 32 // dtype.bits)  # The elements of a store: a quad, or a word if that is more.
    streamed = [load.dtype.bits for load in operand.loads if not load.layout.repeats]
    stores, store_bytes = ceil_div(operand.size, unit), max(dtype.bits, *streamed, 8) * unit // 8
    spreads = ",".join(sorted({spread(load.layout) for load in operand.loads}))
    problem = f"map/{dtype.bits}/{store_bytes}/{spreads}/{size_class(stores)}"
    tunables = context.tuning.choose(problem, MapTunables())
    ragged = ragged_loads(context, operand, unit, dtype.bits + sum(streamed), tunables.variant)

    name = "copy" if operand.copy else "map"
    kernel = Kernel(context, *(("map/stepped", f"{name}-stepped") if ragged else ("map/map", name)))
    kernel.read("x", operand, encoded=True)
    if unit == 4:
        kernel.write("y", Sink.plain(storage, dtype, operand.size), whole_quads=True)
    else:
        kernel.bind("y", storage, "u32", 4, writable=True)
    if ragged:
        _launch_stepped(kernel, operand, ragged)
    else:
        busy = context.hardware.threads(BUSY_THREADS) * (1 if operand.copy else 4)
        items = most_held(stores, busy, max(1, tunables.thread_bytes // store_bytes))
        _launch(kernel, operand, unit, tunables.workgroup_size, items)


def _launch_stepped(kernel: Kernel, operand: Operand, ragged: Ragged) -> None:
    if ragged.advance is not None:
        kernel.parameters(advance=ragged.advance)
    ragged.steps.launch(
        kernel,
        operand.size,
        dtype=operand.dtype,
        is_plain=operand.expr.op == "arg",
        ragged=ragged.leaves,
        moves=ragged.advance is not None,
    )


def _has_ragged_runs(load: Load) -> bool:
    """Whether a copy of bytes or halves moves runs that are long enough to shift as whole words."""
    *outer, inner = load.layout.axes
    return (
        load.dtype.bits in (8, 16)
        and inner[1:] == (1, 1)
        and load.dtype.nbytes(inner.size) >= 16
        and all(axis.block == 1 for axis in outer)
        and max(load.storage.nbytes, load.dtype.nbytes(load.layout.size)) < 1 << 31
    )


def _plan_runs(context: Context, load: Load, storage: Storage) -> None:
    width, layout = load.dtype.bits // 8, load.layout
    source = _in_parts(layout, width)
    sizes = f"{size_class(source.axes[-1].size)}/{size_class(source.size)}"
    tunables = context.tuning.choose(f"map/runs/{sizes}", RunTunables())
    stepped = steps_over_runs(context, source, tunables.variant)
    kernel = Kernel(context, "map/runs", "copy-runs-stepped" if stepped else "copy-runs")
    kernel.bind("x", load.storage, "vec4<u32>", 16, writable=False)
    kernel.bind("y", storage, "vec4<u32>", 16, writable=True)
    kernel.index("source", source)
    kernel.parameters(length=source.axes[-1].size)
    if stepped:
        kernel.parameters(advance=stepped.advance or 0)
        stepped.steps.launch(kernel, source.size, is_stepped=True)
    else:
        _launch(kernel, Operand.of(load, layout.size), 16 // width, 256, 1)


def _launch(kernel: Kernel, operand: Operand, per_store: int, size: int, items: int) -> None:
    """Threads take `items` stores of `per_store` elements each. See `tiling.wgsl.jinja`."""
    tile = size * items * per_store
    groups = ceil_div(operand.size, tile)
    kernel.parameters(stores=ceil_div(operand.size, per_store))
    if repeat := _far_repeat(operand):
        copies, block = repeat
        block_groups = ceil_div(block, tile)
        kernel.parameters(copies=copies, block_groups=block_groups)
        groups = ceil_div(groups, copies * block_groups) * copies * block_groups
    dtype, is_plain = operand.dtype, operand.expr.op == "arg"
    kernel.launch(
        groups,
        size,
        count=items,
        unit=per_store,
        repeats=bool(repeat),
        dtype=dtype,
        is_plain=is_plain,
        is_stepped=False,
    )


def _in_parts(layout: Layout, parts: int) -> Layout:
    """The layout of the parts of each element."""
    axes = [axis._replace(stride=axis.stride * parts) for axis in layout.axes]
    return Layout.of([*axes, Axis(parts, 1)], layout.offset * parts)


def _as_words(load: Load) -> Operand:
    """A copy, in elements as near to 32 bits as its layout allows, whatever its type."""
    bits, layout = load.dtype.bits, load.layout
    *outer, inner = layout.axes
    if bits == 64 and inner[1:] == (1, 1) and layout.size < 1 << 30:
        bits, layout = 32, _in_parts(layout, 2)
    while bits < 32 and inner[1:] == (1, 1):
        steps = inner.size, layout.offset, *(axis.stride for axis in outer)
        if not all(always_multiple(n, 2) for n in steps):
            break
        pairs = [axis._replace(stride=axis.stride // 2) for axis in outer]
        bits, layout = bits * 2, Layout.of([*pairs, Axis(inner.size // 2, 1)], layout.offset // 2)
        *outer, inner = layout.axes
    return Operand.of(Load(load.storage, RAW[bits], layout), layout.size)


def _far_repeat(operand: Operand) -> tuple[int, int] | None:
    """The count and the length of a large block of input that the output repeats."""
    for load in operand.loads:
        axes = load.layout.axes
        for i, axis in enumerate(axes):
            inside = axes[i + 1 :]
            distinct = prod(inner.size for inner in inside if inner.stride != 0)
            if axis.stride == 0 and load.dtype.nbytes(distinct) >= FAR_REPEAT_BYTES:
                return axis.size, prod(inner.size for inner in inside)
    return None
