"""The splits store their states in scratch, and a dispatch of its own merges them."""

from typing import NamedTuple

from onnx_wgpu.core.shapes import ceil_div, ceil_pow2
from onnx_wgpu.kernels.call import Context
from onnx_wgpu.kernels.kernel import Kernel
from onnx_wgpu.kernels.operands import Sink, Storage
from onnx_wgpu.kernels.reduction.combine.workgroup import SUBGROUP_SIZE, Geometry
from onnx_wgpu.kernels.reduction.costs import Work
from onnx_wgpu.kernels.reduction.problem import Problem

#: States that a thread has in flight.
ITEMS = 1, 4, 8


class States(NamedTuple):
    """In scratch: `splits` of them side by side for every slice."""

    problem: Problem
    splits: int
    storage: Storage

    @staticmethod
    def of(problem: Problem, splits: int) -> "States":
        return States(
            problem, splits, Storage(splits * problem.slices.count * problem.reducer.state_bytes)
        )

    def bind(self, kernel: Kernel, name: str, *, writable: bool) -> None:
        kernel.bind(
            name, self.storage, "State", self.problem.reducer.state_bytes, writable=writable
        )


def write(kernel: Kernel, y: Sink | States, *, whole_quads: bool = False) -> None:
    """Either the results, or states that are yet to be finished."""
    if isinstance(y, States):
        y.bind(kernel, "states", writable=True)
    else:
        kernel.write("y", y, whole_quads=whole_quads)


def _teams(problem: Problem, splits: int) -> tuple[Geometry, int]:
    """And a thread's states in flight. A team of one subgroup needs no barrier."""
    team = ceil_pow2(min(splits, SUBGROUP_SIZE if splits <= ITEMS[-1] * SUBGROUP_SIZE else 256))
    size, items = max(team, 64), next((n for n in ITEMS if n * team >= splits), ITEMS[-1])
    return Geometry(size, team, 1, 1, problem.slices.count, size // team), items


def work(problem: Problem, splits: int) -> Work:
    geometry, items = _teams(problem, splits)
    merges, barriers = geometry.steps(problem.capabilities.subgroups)
    rounds = ceil_div(splits, geometry.team_size * items)
    nbytes = splits * problem.slices.count * problem.reducer.state_bytes
    return Work(
        geometry.tiles,
        geometry.workgroup_size,
        nbytes,
        rounds=rounds,
        items=items,
        lines=4,
        folds=False,
        merges=merges + rounds * items,
        barriers=barriers,
    )


def merge(context: Context, states: States, y: Sink | States) -> None:
    geometry, items = _teams(states.problem, states.splits)
    kernel = Kernel(context, "reduction/combine/second_pass", "second-pass")
    states.bind(kernel, "partials", writable=False)
    write(kernel, y)
    geometry.connect(kernel)
    kernel.parameters(splits=states.splits)
    kernel.launch(
        geometry.tiles,
        geometry.workgroup_size,
        subgroups=True,
        reducer=states.problem.reducer,
        finishes=isinstance(y, Sink),
        width=1,
        along_rows=True,
        count=items,
    )
