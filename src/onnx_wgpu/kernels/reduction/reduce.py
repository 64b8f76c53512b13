"""Launches a reduction by the schedule that `select` picks."""

from collections.abc import Sequence
from dataclasses import dataclass

from onnx_wgpu.core.dtypes import DType
from onnx_wgpu.core.shapes import Shape
from onnx_wgpu.kernels.call import Call, Context
from onnx_wgpu.kernels.kernel import Kernel
from onnx_wgpu.kernels.operands import Operand, Sink
from onnx_wgpu.kernels.reduction.combine import last_workgroup, second_pass
from onnx_wgpu.kernels.reduction.combine.second_pass import States
from onnx_wgpu.kernels.reduction.mappings.teams_stream import StreamingTeams
from onnx_wgpu.kernels.reduction.mappings.thread import GatheringThread
from onnx_wgpu.kernels.reduction.problem import Problem, Slices
from onnx_wgpu.kernels.reduction.reducers import Reducer
from onnx_wgpu.kernels.reduction.select import passes, select
from onnx_wgpu.kernels.scalar import is_long


@dataclass(frozen=True)
class Reduce(Call):
    """Reduces `axes` of its one input, which is not empty."""

    shape: Shape
    axes: tuple[int, ...]
    reducer: Reducer

    fuses_store = True
    scratch_bindings = 1

    def plan(self, context: Context, inputs: Sequence[Operand], outputs: Sequence[Sink]) -> None:
        (x,), (y,) = inputs, outputs
        slices = Slices.of(self.shape, self.axes, stored_type(x))
        problem = Problem(slices, self.reducer, context.capabilities)
        match passes(problem, select(context, problem)):
            case [GatheringThread() as mapping]:
                _by_threads(context, mapping, x, y)
            case [StreamingTeams() as mapping]:
                reduce(context, mapping, x, y)


def stored_type(x: Operand) -> DType:
    """The type in memory, which a fused cast may hide."""
    return max(x.loads, key=lambda load: load.storage.nbytes).dtype if x.loads else x.dtype


def _by_threads(context: Context, mapping: GatheringThread, x: Operand, y: Sink) -> None:
    kernel = Kernel(context, "reduction/mappings/thread", "thread")
    shares_words = y.dtype.bits in (8, 16)
    kernel.read("x", x, quads=False)
    kernel.write("y", y, whole_quads=shares_words)
    options = mapping.connect(kernel) | {"reducer": mapping.problem.reducer}
    size = mapping.schedule.workgroup_size
    kernel.launch(mapping.workgroups, size, subgroups=False, shares_words=shares_words, **options)


def reduce(context: Context, mapping: StreamingTeams, x: Operand, y: Sink | States) -> None:
    """From the elements to results, or to one state for each slice."""
    if mapping.schedule.combine == "second-pass":
        splits = States.of(mapping.problem, mapping.schedule.splits)
        fold(context, mapping, x, splits)
        second_pass.merge(context, splits, y)
    else:
        fold(context, mapping, x, y)


def fold(context: Context, mapping: StreamingTeams, x: Operand, y: Sink | States) -> None:
    """The pass over the elements."""
    schedule = mapping.schedule
    is_last = schedule.combine == "last-workgroup"
    suffix = "-combined" if is_last else "-split" * (schedule.splits > 1)
    kernel = Kernel(context, "reduction/mappings/teams_stream", mapping.name + suffix)
    kernel.read("x", x, quads=mapping.loads_quads)
    options = mapping.connect(kernel)
    second_pass.write(kernel, y, whole_quads=bool(options.get("whole_results")))
    if is_last:
        kernel.bind("mailbox", context.mailbox, "atomic<u32>", 4, writable=True)
    if mapping.problem.reducer.is_emulated:
        options |= {"has_whole_loop": False, "count": 1}
    elif context.capabilities.compiles_slowly and x.copy is None:
        options |= {"has_whole_loop": False, "count": 1 if is_long(x.expr) else schedule.items}
    kernel.parameters(splits=schedule.splits)
    kernel.computes(x.size)
    kernel.launch(
        mapping.geometry.tiles * schedule.splits,
        schedule.workgroup_size,
        subgroups=True,
        reducer=mapping.problem.reducer,
        finishes=isinstance(y, Sink),
        is_split=schedule.splits > 1,
        disguise=last_workgroup.DISGUISE if is_last else None,
        **options,
    )
