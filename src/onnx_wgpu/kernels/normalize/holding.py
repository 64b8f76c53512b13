"""How the teams of a normalization hold their quads in registers, in its one pass or its second."""

from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

from onnx_wgpu.core.shapes import ceil_div, ceil_pow2
from onnx_wgpu.core.symbolic import largest, may_vary, smallest
from onnx_wgpu.kernels.call import Context
from onnx_wgpu.kernels.normalize import policy
from onnx_wgpu.kernels.reduce.geometry import (
    SECTOR_BYTES,
    Geometry,
    arrange,
    largest_team,
    largest_workgroup,
    spread_out,
)
from onnx_wgpu.kernels.reduce.mail import can_meet
from onnx_wgpu.kernels.reduce.policy import thresholds
from onnx_wgpu.kernels.reduce.reducer import Reducer
from onnx_wgpu.kernels.reduce.slices import Slices
from onnx_wgpu.kernels.reduce.strides import has_ragged_quads, lacks_teams, with_loads
from onnx_wgpu.kernels.reduce.walk import Walk


class Held(NamedTuple):
    """The case "applied" if a pass before it finds the statistics; else "resident", or "met" if a
    slice is more than a team holds."""

    slices: Slices
    geometry: Geometry
    held: int
    statistics: Walk | None = None


def sure_quads(slices: Slices, team_size: int, held: int) -> int:
    """How many of a thread's quads need no mask, at nearly every size that needs so many."""
    has_ragged_rows = slices.rows.size > 1 and not slices.is_aligned and slices.team_slices == 1
    if has_ragged_rows or may_vary(slices.size):
        return 0
    sure = max(n for n in (0, *policy.HELD_QUADS) if n < held)
    if slices.is_aligned or slices.columns:
        return sure if sure * team_size <= slices.quads else 0
    return sure - 1 if sure > 1 and (sure - 1) * team_size + 3 <= slices.quads else 0


class Holder:
    def __init__(
        self,
        context: Context,
        slices: Slices,
        reducer: Reducer,
        tunables: policy.NormalizeTunables,
        fused: bool,
    ) -> None:
        self.slices, self.reducer, self.tunables, self.fused = slices, reducer, tunables, fused
        self.context = context
        self.capabilities, self.hardware = context.capabilities, context.hardware
        self.thresholds = thresholds(context.hardware)
        is_plain = slices.is_aligned and not slices.columns
        self.holds_few = context.capabilities.compiles_slowly and not is_plain

    @cached_property
    def wants_few_shaders(self) -> bool:
        """A tiny tensor whose slices grow, as a decoder's scores do, never wins back a compile."""
        return may_vary(self.slices.size) and self.slices.nbytes <= self.thresholds.tiny_bytes

    def resident(self) -> Held | None:
        """The smallest workgroup that holds whole slices, and the quads that each thread holds."""
        slices = with_loads(self.slices, self.tunables.loads, self._prefers_strides())
        widest = largest_workgroup(self.capabilities, slices, self.reducer)
        usual = min(self.tunables.workgroup_size, widest)
        # A workgroup grows to this before its threads take more quads than they should.
        roomy = min(512 if slices.teams < self.hardware.multiprocessors else 256, widest)
        counts = policy.FEW_HELD_QUADS if self.holds_few else policy.HELD_QUADS
        if self.wants_few_shaders:
            counts = tuple(n for n in counts if n in policy.COARSE_HELD_QUADS)
        wanted = self._wanted_team(slices, counts[-1])
        is_halved = slices.is_strided and slices.nbytes <= self.thresholds.large_bytes
        lines = [self.tunables.line_bytes // (2 if is_halved else 1), 2 * SECTOR_BYTES]
        if self.tunables.variant == "resident" or slices.nbytes <= 2 * self.thresholds.small_bytes:
            lines.append(SECTOR_BYTES)
        for line_bytes in lines:
            for size in (size for size in (64, 128, 256, 512, 1024) if usual <= size <= widest):
                most = largest_team(slices, size, line_bytes)
                if wanted > most and size < roomy:
                    continue
                team_size = ceil_pow2(smallest(wanted, most))
                held = next((n for n in counts if n * team_size >= slices.quads), None)
                geometry = arrange(slices, size, team_size, line_bytes)
                if held and size * held <= self._workgroup_quads(slices, geometry):
                    return Held(slices, spread_out(slices, geometry, self.hardware), held)
        return None

    def met(self) -> Held | None:
        """Slices that several workgroups hold, in as many threads as run at once."""
        if not self.capabilities.concurrent_workgroups:
            return None
        slices, hardware = self.slices, self.hardware
        quads = slices.teams * slices.quads
        is_ragged = not slices.is_aligned and slices.count > 1
        if quads > hardware.multiprocessors * policy.MET_QUADS[is_ragged and slices.is_narrow]:
            return None
        busy = hardware.threads(policy.MET_THREADS)
        most = 4 if slices.count >= policy.MET_SLICES else 8
        fewest = next((n for n in (2, 4) if quads <= n * busy * (1 + self._has_ragged_rows)), most)
        is_heavy = self._has_ragged_rows and quads > 4 * busy
        for held in (n for n in (2, 4, 8, 12, 16) if n >= fewest):
            for size in (policy.MET_WORKGROUP // 2, policy.MET_WORKGROUP)[is_heavy:]:
                team_size = largest_team(slices, size, SECTOR_BYTES)
                geometry = arrange(slices, size, team_size, SECTOR_BYTES)
                tiles = ceil_div(slices.teams, geometry.teams)
                splits = ceil_div(slices.quads, team_size * held)
                tile_slices = geometry.teams * slices.team_slices
                if can_meet(self.context, self.reducer, tiles, splits, geometry, tile_slices):
                    return Held(slices, geometry, held)
        return None

    def applied(self, statistics: Walk) -> Held | None:
        """None if each of its workgroups would have too many splits to merge."""
        slices = replace(self.slices, is_strided=statistics.slices.is_strided)
        widest = largest_workgroup(self.capabilities, slices, self.reducer)
        size = min(max(self.tunables.workgroup_size, policy.APPLYING_WORKGROUP), widest)
        wave, quads = policy.WAVE * self.hardware.multiprocessors, slices.teams * slices.quads
        held = next((n for n in (1, 2, 4) if quads <= n * size * wave), self._items)
        line_bytes = self.thresholds.long_line_bytes
        most = largest_team(slices, size, line_bytes)
        team_size = ceil_pow2(smallest(ceil_div(slices.quads, held), most))
        affordable = team_size if quads <= held * size * 2 * wave else policy.FEW_SPLITS
        if statistics.splits > max(affordable, policy.FEW_SPLITS):
            return None
        return Held(slices, arrange(slices, size, team_size, line_bytes), held, statistics)

    def _prefers_strides(self) -> bool:
        slices, limits = self.slices, self.thresholds
        if slices.is_narrow:
            return False  # Each element would take atomics.
        if not slices.columns:
            return has_ragged_quads(slices, limits) and slices.rows.size >= policy.STRIDED_ROWS
        if slices.innermost < 4 and slices.nbytes > limits.small_bytes:
            return False  # Quartered teams hold such a block in one piece.
        return has_ragged_quads(slices, limits) or lacks_teams(slices, limits)

    def _wanted_team(self, slices: Slices, most_held: int) -> int:
        """Many quads to a thread save merging, but a small tensor needs threads more."""
        items, limits = self._items, self.thresholds
        is_plenty = slices.team_slices == 4 or (
            slices.teams * slices.quads >= items * limits.busy_threads
        )
        is_one_subgroup = not slices.is_strided and slices.quads <= policy.SUBGROUP_QUADS
        share = items if is_plenty or is_one_subgroup else min(2, items)
        wanted = ceil_div(slices.quads, min(share + share // 4, most_held))
        if slices.columns:
            return wanted
        if slices.access == "quartered" and slices.rows.size == 1:
            # Its threads load single elements, so a line takes four times as many.
            return largest(wanted, smallest(4 * limits.row_threads, slices.quads // 2))
        return largest(wanted, smallest(limits.row_threads, slices.quads // 4))

    def _workgroup_quads(self, slices: Slices, geometry: Geometry) -> int:
        """The most that it should hold."""
        tiles = ceil_div(slices.teams, geometry.teams)
        few = policy.FEW_TILES * (2 if self.capabilities.concurrent_workgroups else 1)
        is_busy = tiles >= self.hardware.scaled(few) and not self._has_ragged_rows
        if self.tunables.variant == "resident" or is_busy:
            return policy.REGISTER_QUADS
        return policy.LONE_QUADS // (2 if slices.is_strided else 1)

    @property
    def _has_ragged_rows(self) -> bool:
        """Finding a quad among them takes a division and registers, so threads should hold few."""
        slices = self.slices
        return slices.rows.size > 1 and not (slices.is_aligned or slices.columns)

    @cached_property
    def _items(self) -> int:
        slices, items = self.slices, self.tunables.items
        is_short = 4 < slices.row_length < self.thresholds.ragged_row
        if slices.columns and slices.is_narrow:
            # They take half the registers, but if they are ragged, twice the instructions.
            items = min(2 * items, 16) if slices.is_aligned else max(items // 2, 2)
        elif self._has_ragged_rows and is_short and not slices.is_narrow:
            items = max(items // 4, 2)
        elif not (slices.columns or self._has_full_rows):
            items = max(items // 2, 2)
        return min(items, 4) if self.holds_few else items

    @property
    def _has_full_rows(self) -> bool:
        """Rows are 5 to 23% quicker with half the items, unless a few can each have a subgroup, or
        a narrow type needs them to keep the bus busy."""
        slices = self.slices
        if self.fused:
            return False
        is_simple = slices.is_aligned or slices.rows.size == 1
        if slices.is_narrow and is_simple and slices.nbytes > 2 * self.thresholds.small_bytes:
            return slices.quads > policy.SUBGROUP_QUADS // 2
        return slices.is_aligned and slices.count < self.hardware.multiprocessors
