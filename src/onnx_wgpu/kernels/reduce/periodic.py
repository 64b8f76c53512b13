"""The walk for few slices down many rows. It reads a block as if it were flat, in aligned quads.

    a b c a | b c a b | c a b c     a step: here three threads, and four periods
    a b c a | b c a b | c a b c     the next, in which each lane meets the same slice again

At the end, a team for each slice collects the states of its lanes through workgroup memory.
"""

from dataclasses import dataclass, replace

from onnx_wgpu.core.shapes import ceil_div, ceil_pow2, clamp, floor_pow2
from onnx_wgpu.core.symbolic import largest
from onnx_wgpu.kernels.call import Context
from onnx_wgpu.kernels.kernel import Kernel
from onnx_wgpu.kernels.reduce.geometry import SMALLEST_WORKGROUP, Geometry
from onnx_wgpu.kernels.reduce.policy import ReduceTunables, count_splits, thresholds
from onnx_wgpu.kernels.reduce.reducer import Reducer
from onnx_wgpu.kernels.reduce.slices import Slices
from onnx_wgpu.kernels.reduce.walk import Options, Walk
from onnx_wgpu.kernels.steps import runs_to_fill


def period_quads(slices: Slices) -> int:
    """The fewest after which each lane meets the same slice again."""
    return slices.period * runs_to_fill(slices.period) // 4


@dataclass(frozen=True, kw_only=True)
class Periodic(Walk):
    #: Also the threads that load.
    step_quads: int

    template = "reduce/periodic"

    @staticmethod
    def of(slices: Slices, workgroup_size: int, unroll: int) -> "Periodic":
        return Periodic(
            name="periodic",
            slices=slices,
            geometry=Geometry.side_by_side(workgroup_size, slices.block_slices),
            teams=slices.count,
            tile_teams=slices.block_slices,
            team_slices=1,
            unroll=unroll,
            step_quads=workgroup_size // period_quads(slices) * period_quads(slices),
        )

    @property
    def loads_quads(self) -> bool:
        return True

    @property
    def shared_states(self) -> int:
        return 4 * self.geometry.workgroup_size

    def connect(self, kernel: Kernel) -> Options:
        slices, step = self.slices, 4 * self.step_quads
        kernel.index("slice_start", slices.starts)
        kernel.index("member", slices.members)
        kernel.parameters(block=slices.block, period=slices.period, rows=slices.rows.axes[0].size)
        kernel.parameters(step_quads=self.step_quads, step_rows=step // slices.period)
        kernel.parameters(step_members=step // slices.block_slices)
        return {"width": 1, "shared_width": 4, "along_rows": False, "has_spares": True}


def periodic_walk(
    context: Context, slices: Slices, reducer: Reducer, tunables: ReduceTunables
) -> Periodic | None:
    """None if a period does not fit in a workgroup."""
    capabilities, limits = context.capabilities, thresholds(context.hardware)
    fits = floor_pow2(capabilities.workgroup_bytes // (4 * reducer.state_bytes))
    widest = min(fits, floor_pow2(capabilities.workgroup_size), 2 * tunables.workgroup_size)
    quads = period_quads(slices)
    needed = largest(quads, slices.block_slices)
    if slices.rows.size == 1 or needed > min(widest, tunables.workgroup_size):
        return None

    # Collecting costs each thread the same, so many blocks get the smallest workgroups that serve.
    blocks, size = slices.count // slices.block_slices, min(tunables.workgroup_size, widest)
    workgroups = context.hardware.scaled(tunables.split_groups)
    is_large = slices.nbytes > limits.large_bytes
    if blocks >= context.hardware.multiprocessors:
        wanted = largest(limits.busy_threads // blocks, largest(2 * quads, needed))
        size = ceil_pow2(clamp(wanted, SMALLEST_WORKGROUP, widest))
    elif is_large and slices.is_narrow and reducer.name != "moments":
        # To keep as many bytes in flight. Moments take too many registers for more to run at once.
        workgroups = workgroups * 24 // max(slices.dtype.bits, 8)
    if size < widest and 4 * (size % quads) > size:
        size, workgroups = 2 * size, workgroups // 2  # Too many threads would have no period.
    is_deep = is_large and blocks < context.hardware.multiprocessors
    unroll = tunables.unroll or (8 if slices.dtype.bits < (64 if is_deep else 32) else 4)
    walk = Periodic.of(slices, size, unroll)
    overhang = 3 if runs_to_fill(slices.block) > 1 else 0
    rounds = ceil_div(ceil_div(slices.block + overhang, 4), walk.step_quads * unroll)
    return replace(
        walk,
        splits=count_splits(slices, reducer, workgroups // blocks, rounds, unroll),
        has_whole_loop=not capabilities.compiles_slowly,
        merges_by_subgroups=tunables.merging == "subgroups",
    )
