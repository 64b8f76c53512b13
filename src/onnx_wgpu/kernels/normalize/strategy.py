"""Decides where a normalization keeps a slice between finding its statistics and using them.

short      in one thread
staged     in workgroup memory, for small slices that share quads with their neighbours
resident   in the registers of a team
applied    nowhere: a second pass reads it by teams, each of which merges the splits' states
flat       nowhere: a second pass reads the flat tensor, and looks up finished statistics
"""

from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

from onnx_wgpu.core.layout import Axis
from onnx_wgpu.core.shapes import ceil_div, ceil_pow2
from onnx_wgpu.core.symbolic import largest, smallest
from onnx_wgpu.kernels.call import Context
from onnx_wgpu.kernels.items import most_held
from onnx_wgpu.kernels.normalize import policy
from onnx_wgpu.kernels.reduce import strategy as reduction
from onnx_wgpu.kernels.reduce.geometry import (
    Geometry,
    arrange,
    largest_team,
    largest_workgroup,
    spread_out,
)
from onnx_wgpu.kernels.reduce.policy import affordable_states, thresholds
from onnx_wgpu.kernels.reduce.reducer import Reducer
from onnx_wgpu.kernels.reduce.slices import Slices
from onnx_wgpu.kernels.reduce.strategy import Short
from onnx_wgpu.kernels.reduce.walk import Walk
from onnx_wgpu.kernels.steps import Steps, runs_to_fill


class Staged(NamedTuple):
    geometry: Geometry
    #: For each workgroup. Together they are whole quads.
    blocks: int
    held: int


class Held(NamedTuple):
    """The case "applied" if a pass before it finds the statistics, and else "resident"."""

    slices: Slices
    geometry: Geometry
    held: int
    statistics: Walk | None = None


class Flat(NamedTuple):
    statistics: Walk
    steps: Steps


class Strategist:
    def __init__(self, context: Context, slices: Slices, reducer: Reducer, *, fused: bool) -> None:
        """`fused` says that the store loads too, as it does a scale and a bias."""
        self.context, self.slices, self.reducer, self.fused = context, slices, reducer, fused
        self.hardware, self.thresholds = context.hardware, thresholds(context.hardware)
        problem = f"normalize/{reducer.name}/{slices.problem_class}"
        self.tunables = context.tuning.choose(problem, policy.NormalizeTunables())
        self.holds_few = context.capabilities.compiles_slowly and (
            slices.columns or slices.access != "aligned"
        )

    def decide(self) -> Short | Staged | Held | Flat:
        slices, variant = self.slices, self.tunables.variant
        is_auto, block = variant == "auto", slices.short_block
        wants_stage = variant == "staged" or (is_auto and self._shares_quads())
        if wants_stage and (staged := self._staged()):
            return staged
        if block and (is_auto or variant == "short"):
            return Short(block, min(self.tunables.workgroup_size, 256))
        if variant == "flat":
            return self._flat()
        may_hold = variant != "two-pass" and not (is_auto and self._stores_badly())
        return (may_hold and self._resident()) or self._applied() or self._flat()

    @cached_property
    def _items(self) -> int:
        """Rows are 5 to 23% quicker with half as many, unless a few can each have a subgroup."""
        slices, items = self.slices, self.tunables.items
        is_plain = slices.access == "aligned" and not self.fused
        if not (slices.columns or (is_plain and slices.count < self.hardware.multiprocessors)):
            items = max(items // 2, 2)
        elif slices.columns and slices.dtype.bits < 32:
            # They take half the registers, but if they are ragged, twice the instructions.
            items = min(2 * items, 16) if slices.access == "aligned" else max(items // 2, 2)
        return min(items, 4) if self.holds_few else items

    def _prefers_strides(self) -> bool:
        slices, limits = self.slices, self.thresholds
        if slices.dtype.bits < 32:
            return reduction.has_ragged_quads(slices, limits)
        if not slices.columns:
            return reduction.has_ragged_quads(slices, limits) and slices.rows.size >= 16
        if slices.innermost < 4 and slices.nbytes > limits.small_bytes:
            return False  # Quartered teams hold such a block in one piece.
        return reduction.has_ragged_quads(slices, limits) or reduction.has_few_columns(
            slices, limits
        )

    def _shares_quads(self) -> bool:
        slices = self.slices
        if slices.access == "aligned" or slices.block < 5:
            return False
        if slices.rows.size == 1:
            return slices.row_length < policy.STAGED_ROW and slices.count > 1
        return slices.dtype.bits < 32 and slices.row_length < self.thresholds.ragged_row

    def _stores_badly(self) -> bool:
        """Whether teams would store such short or ragged rows that a second read costs less."""
        slices = self.slices
        is_narrow = slices.dtype.bits < 32
        if slices.access == "aligned" or slices.row_length >= (64 if is_narrow else 16):
            return False
        if slices.nbytes <= self.thresholds.tiny_bytes:
            return False
        longest = policy.NARROW_RAGGED_SLICE if is_narrow else policy.RAGGED_SLICE
        if slices.nbytes <= self.thresholds.small_bytes // 2:
            longest *= 6
        # Several axes cost a held element a division each, for its load and again for its store.
        is_long = slices.size * (len(slices.rows.axes) if is_narrow else 1) > longest
        return is_long and affordable_states(slices, self.reducer) > 0

    def _stores_well(self) -> bool:
        """Whether teams store about as quickly as the flat pass, which needs merged statistics."""
        slices, limits = self.slices, self.thresholds
        if not slices.columns and (slices.access == "aligned" or slices.count == 1):
            return True
        if slices.columns:
            is_plain = slices.count <= policy.APPLIED_COLUMNS and (
                slices.access == "aligned" or slices.dtype.bits >= 32
            )
        else:
            is_plain = slices.row_length >= 64
        return is_plain and slices.nbytes <= limits.small_bytes // 2

    def _staged(self) -> Staged | None:
        slices, capabilities = self.slices, self.context.capabilities
        together, fullest = runs_to_fill(slices.block), None
        for size, held in policy.STAGES:
            nbytes = size * (16 * held + self.reducer.state_bytes)
            blocks = smallest(4 * held * size // slices.block, size // slices.block_slices)
            blocks = blocks // together * together
            if nbytes <= capabilities.workgroup_bytes and blocks > 0:
                geometry = Geometry.side_by_side(size, blocks * slices.block_slices)
                fullest = Staged(geometry, blocks, held)
                # Rounding to whole quads may waste half of a stage that takes few blocks.
                if blocks >= 4 * together:
                    break
        return fullest

    def _resident(self) -> Held | None:
        """The smallest workgroup that holds whole slices, and the quads that each thread holds."""
        slices = reduction.with_loads(self.slices, self.tunables.loads, self._prefers_strides())
        items, limits = self._items, self.thresholds
        widest = largest_workgroup(self.context.capabilities, slices, self.reducer)
        usual = min(self.tunables.workgroup_size, widest)
        # Many quads to a thread save merging, but a small tensor needs threads more.
        plenty = (
            slices.team_slices == 4 or slices.teams * slices.quads >= items * limits.busy_threads
        )
        is_one_subgroup = not slices.is_strided and slices.quads <= policy.SUBGROUP_QUADS
        fewest = items if plenty or is_one_subgroup else min(2, items)
        counts = policy.FEW_HELD_QUADS if self.holds_few else policy.HELD_QUADS
        longest_line, lone_quads = self.tunables.line_bytes, policy.LONE_QUADS
        if slices.is_strided:
            longest_line //= 1 if slices.nbytes > limits.large_bytes else 2
            lone_quads //= 2
        # A workgroup grows to this before its threads take more than the fewest quads.
        roomy = min(512 if slices.teams < self.hardware.multiprocessors else 256, widest)
        for line_bytes in (longest_line, 64, 32):
            for size in (size for size in (64, 128, 256, 512, 1024) if usual <= size <= widest):
                wanted = ceil_div(slices.quads, min(fewest + fewest // 4, counts[-1]))
                if not slices.columns:
                    wanted = largest(wanted, smallest(limits.row_threads, slices.quads // 4))
                most = largest_team(slices, size, line_bytes)
                if wanted > most and size < roomy:
                    continue
                team_size = ceil_pow2(smallest(wanted, most))
                held = next((n for n in counts if n * team_size >= slices.quads), None)
                geometry = arrange(slices, size, team_size, line_bytes)
                tiles = ceil_div(slices.teams, geometry.teams)
                lone = tiles < self.hardware.scaled(policy.FEW_WORKGROUPS)
                lone = lone and self.tunables.variant != "resident"
                if held and size * held <= (lone_quads if lone else policy.REGISTER_QUADS):
                    return Held(slices, spread_out(slices, geometry, self.hardware), held)
        return None

    def _applied(self) -> Held | None:
        """None if it would store slowly, or its workgroups had too many splits to merge."""
        slices, limits = self.slices, self.thresholds
        if self.tunables.variant != "two-pass" and not self._stores_well():
            return None
        statistics = self._statistics(merges_anyway=True)
        slices = replace(slices, is_strided=statistics.slices.is_strided)
        widest = largest_workgroup(self.context.capabilities, slices, self.reducer)
        size = min(max(self.tunables.workgroup_size, policy.APPLYING_WORKGROUP), widest)
        wave, quads = policy.WAVE * self.hardware.multiprocessors, slices.teams * slices.quads
        held = next((n for n in (1, 2, 4) if quads <= n * size * wave), self._items)
        most = largest_team(slices, size, limits.long_line_bytes)
        team_size = ceil_pow2(smallest(ceil_div(slices.quads, held), most))
        affordable = team_size if quads <= held * size * 2 * wave else policy.FEW_SPLITS
        if statistics.splits > max(affordable, policy.FEW_SPLITS):
            return None
        geometry = arrange(slices, size, team_size, limits.long_line_bytes)
        return Held(slices, geometry, held, statistics)

    def _flat(self) -> Flat:
        """Steps go along the longest reduced axis, which gets the most use out of each lookup."""
        slices = self.slices
        axis = max(*slices.rows.axes, Axis(slices.row_length, 1), key=lambda axis: axis.size)
        run, busy = axis.size * axis.stride, self.hardware.threads(policy.FLAT_THREADS)
        held = most_held(slices.count * slices.size // 4, busy, policy.FLAT_QUADS)
        steps = Steps.of(run, run, axis.stride, 4, held)
        return Flat(self._statistics(merges_anyway=False), steps)

    def _statistics(self, *, merges_anyway: bool) -> Walk:
        strategist = reduction.Strategist(
            self.context, replace(self.slices, stores=False), self.reducer
        )
        return strategist.walk(merges_anyway=merges_anyway)
