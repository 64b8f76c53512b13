"""Decides how a reduction's work is divided among threads. There are four cases:

    short               gathered            teams                  periodic
    a thread has four   a thread has one,   a team has a slice,    a workgroup has the few slices of
    whole slices        of short rows       or four columns        a narrow matrix, read as if flat

    [a a b b c c d d]   [a a a] b b b c c   [a a a a a a a a]      [a b c a b c a b]
    [e e f f g g h h]   [a a a] b b b c c   [b b b b b b b b]      [c a b c a b c a]

The last two may split their slices over several workgroups.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from onnx_wgpu.core.symbolic import always_at_most
from onnx_wgpu.kernels.call import Context
from onnx_wgpu.kernels.reduce.geometry import SECTOR_BYTES
from onnx_wgpu.kernels.reduce.mail import can_mail
from onnx_wgpu.kernels.reduce.periodic import periodic_walk
from onnx_wgpu.kernels.reduce.policy import ReduceTunables, thresholds
from onnx_wgpu.kernels.reduce.reducer import Reducer
from onnx_wgpu.kernels.reduce.slices import Slices
from onnx_wgpu.kernels.reduce.strides import reads_better_strided, with_loads
from onnx_wgpu.kernels.reduce.teams import TeamPlanner
from onnx_wgpu.kernels.reduce.walk import Walk


class Short(NamedTuple):
    #: See `Slices.short_block`.
    block: tuple[int, int]
    workgroup_size: int


class Gathered(NamedTuple):
    #: Both are baked into the shader.
    rows: int
    row_length: int
    workgroup_size: int


class Strategist:
    def __init__(self, context: Context, slices: Slices, reducer: Reducer) -> None:
        self.context, self.slices, self.reducer = context, slices, reducer
        problem = f"reduce/{reducer.name}/{slices.problem_class}"
        self.tunables = context.tuning.choose(problem, ReduceTunables())
        self.thresholds = thresholds(context.hardware)

    def decide(self) -> Short | Gathered | Walk:
        slices, variant = self.slices, self.tunables.variant
        block = slices.short_block
        is_light = variant == "auto" and not (self._has_heavy_blocks() or self._has_long_rows())
        if block and (variant == "short" or is_light):
            return Short(block, min(self.tunables.workgroup_size, 256))
        if always_at_most(slices.size, self.thresholds.gathered_size) and (
            variant == "gathered" or (variant == "auto" and self._prefers_gathers())
        ):
            size = min(self.tunables.workgroup_size, 256 if slices.size <= 16 else 128)
            return Gathered(int(slices.rows.size), int(slices.row_length), size)
        return self.walk(merges_anyway=False)

    def walk(self, *, merges_anyway: bool) -> Walk:
        """`merges_anyway` says that a later dispatch of the caller's can merge splits."""
        context, tunables = self.context, self.tunables
        if self._merges_slowly(merges_anyway):
            tunables = replace(tunables, split_groups=tunables.split_groups // 2)
        walk = self._walk(tunables, merges_anyway)
        if walk.splits == 1 or merges_anyway or can_mail(context, walk, self.reducer):
            return walk
        for fewer in self._with_fewer_states(walk):
            other = self._walk(fewer, merges_anyway=False)
            if other.splits > 1 and can_mail(context, other, self.reducer):
                return other
        return walk

    def _merges_slowly(self, merges_anyway: bool) -> bool:
        """Moments take long to merge, so up to a size they are 4 to 7% quicker in fewer splits."""
        slices, limits = self.slices, self.thresholds
        if self.reducer.name != "moments" or merges_anyway:
            return False
        most = limits.few_columns if slices.columns and slices.is_narrow else 1
        return slices.count <= most and slices.nbytes <= limits.brief_bytes

    def _with_fewer_states(self, walk: Walk) -> Iterator[ReduceTunables]:
        """Ways to give a collector few enough for the mail: larger workgroups, or smaller tiles."""
        tunables, limits, nbytes = self.tunables, self.thresholds, self.slices.nbytes
        size, workgroups = 2 * tunables.workgroup_size, tunables.split_groups // 2
        if walk.teams <= 2 * walk.tile_teams and nbytes <= limits.large_bytes:
            yield replace(tunables, workgroup_size=size, split_groups=workgroups)
        # Short lines cost nothing until about twice the loads that are in flight at once.
        if (
            walk.slices.is_strided
            and not self.slices.is_narrow
            and nbytes <= 2 * limits.small_bytes
        ):
            short = replace(tunables, line_bytes=SECTOR_BYTES, split_groups=workgroups)
            yield replace(short, variant="split")

    def _walk(self, tunables: ReduceTunables, merges_anyway: bool) -> Walk:
        context, slices, variant = self.context, self.slices, tunables.variant
        loaded = with_loads(slices, tunables.loads, reads_better_strided(slices, self.thresholds))
        teams = TeamPlanner(context, loaded, self.reducer, tunables, merges_anyway).walk()
        if variant == "periodic" or (variant == "auto" and self._prefers_periods(teams)):
            return periodic_walk(context, slices, self.reducer, tunables) or teams
        return teams

    def _prefers_gathers(self) -> bool:
        """A team would spend more on finding its rows, and on merging, than on its elements."""
        slices = self.slices
        is_worth_a_shader = slices.nbytes > self.thresholds.tiny_bytes
        has_short_rows = slices.rows.size > 1 and not slices.columns
        return self._has_heavy_blocks() or (is_worth_a_shader and has_short_rows)

    def _has_heavy_blocks(self) -> bool:
        """Short blocks of wide elements unroll to a shader that can take 18 x the floor."""
        slices = self.slices
        is_wide = slices.dtype.bits == 64 or (slices.columns and not slices.is_narrow)
        return is_wide and slices.short_block is not None

    def _has_long_rows(self) -> bool:
        slices = self.slices
        words = slices.size * max(1, slices.dtype.bits // 32)
        return slices.is_aligned and not slices.columns and words >= self.thresholds.long_block_row

    def _prefers_periods(self, teams: Walk) -> bool:
        """That walk has more to merge, and wins where narrow or ragged loads would be many."""
        slices, limits = self.slices, self.thresholds
        if slices.rows.size == 1 or slices.block < limits.periodic_block:
            return False
        if slices.nbytes > limits.large_bytes:
            return teams.splits > 1 or not slices.is_aligned
        if teams.slices.is_strided and not slices.is_narrow:
            # Strided loads of 64 bits are two words each.
            is_long = teams.splits > 1 or slices.size >= limits.periodic_rows
            return slices.dtype.bits == 64 and is_long and not self.reducer.is_costly
        return teams.splits > 1
