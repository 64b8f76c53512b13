"""Decides where a normalization keeps a slice between finding its statistics and using them.

There are five cases:

    short      in one thread
    staged     in workgroup memory, for small slices that share quads with their neighbours
    resident   in the registers of a team
    applied    nowhere: a second pass reads it by teams, each of which merges the splits' states
    flat       nowhere: a second pass reads the flat tensor, and looks up finished statistics
"""

from dataclasses import replace
from typing import NamedTuple

from onnx_wgpu.core.layout import Axis
from onnx_wgpu.core.symbolic import smallest
from onnx_wgpu.kernels.call import Context
from onnx_wgpu.kernels.items import most_held
from onnx_wgpu.kernels.normalize import policy
from onnx_wgpu.kernels.normalize.holding import Held, Holder
from onnx_wgpu.kernels.reduce import strategy as reduction
from onnx_wgpu.kernels.reduce.geometry import Geometry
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


class Flat(NamedTuple):
    statistics: Walk
    steps: Steps


class Strategist:
    def __init__(self, context: Context, slices: Slices, reducer: Reducer, *, fused: bool) -> None:
        """`fused` says that the store loads too, as it does a scale and a bias."""
        self.context, self.slices, self.reducer = context, slices, reducer
        self.thresholds = thresholds(context.hardware)
        problem = f"normalize/{reducer.name}/{slices.problem_class}"
        self.tunables = context.tuning.choose(problem, policy.NormalizeTunables())
        self.holder = Holder(context, slices, reducer, self.tunables, fused)

    def decide(self) -> Short | Staged | Held | Flat:
        variant, block = self.tunables.variant, self.slices.short_block
        is_auto = variant == "auto"
        wants_stage = variant == "staged" or (is_auto and self._shares_quads())
        if wants_stage and (staged := self._staged()):
            return staged
        if block and (is_auto or variant == "short"):
            return Short(block, min(self.tunables.workgroup_size, 256))
        if variant == "flat":
            return self._flat()
        may_hold = variant != "two-pass" and not (is_auto and self._stores_badly())
        if may_hold and (resident := self.holder.resident()):
            return resident
        if variant == "two-pass" or self._stores_well():
            return self.holder.applied(self._statistics(merges_anyway=True)) or self._flat()
        return self._flat()

    def _shares_quads(self) -> bool:
        slices = self.slices
        if slices.is_aligned or self.holder.wants_few_shaders or slices.block < policy.STAGED_BLOCK:
            return False
        if slices.rows.size == 1:
            return slices.row_length < policy.STAGED_ROW and slices.count > 1
        return slices.is_narrow and slices.row_length < self.thresholds.ragged_row

    def _stores_badly(self) -> bool:
        """Whether teams would store such short or ragged rows that a second read costs less."""
        slices, limits = self.slices, self.thresholds
        long_row = policy.LONG_ROW if slices.is_narrow else limits.ragged_row
        if slices.is_aligned or slices.row_length >= long_row or slices.nbytes <= limits.tiny_bytes:
            return False
        longest = policy.NARROW_RAGGED_SLICE if slices.is_narrow else policy.RAGGED_SLICE
        if slices.nbytes <= limits.slight_bytes:
            longest *= policy.SLIGHT_FACTOR
        # Several axes cost a held element a division each, for its load and again for its store.
        is_long = slices.size * (len(slices.rows.axes) if slices.is_narrow else 1) > longest
        return is_long and affordable_states(slices, self.reducer) > 0

    def _stores_well(self) -> bool:
        """Whether teams store about as quickly as the flat pass, which needs merged statistics."""
        slices = self.slices
        if slices.columns:
            owns_words = slices.is_aligned or not slices.is_narrow
            is_fair = owns_words and slices.count <= policy.APPLIED_COLUMNS
        elif slices.is_aligned or slices.count == 1:
            return True
        else:
            is_fair = slices.row_length >= policy.LONG_ROW
        return is_fair and slices.nbytes <= self.thresholds.slight_bytes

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

    def _flat(self) -> Flat:
        """Steps go along the longest reduced axis, which gets the most use out of each lookup."""
        slices = self.slices
        axis = max(*slices.rows.axes, Axis(slices.row_length, 1), key=lambda axis: axis.size)
        run, busy = axis.size * axis.stride, self.context.hardware.threads(policy.FLAT_THREADS)
        held = most_held(slices.count * slices.size // 4, busy, policy.FLAT_QUADS)
        steps = Steps.of(run, run, axis.stride, 4, held)
        return Flat(self._statistics(merges_anyway=False), steps)

    def _statistics(self, *, merges_anyway: bool) -> Walk:
        read = replace(self.slices, stores=False)
        strategist = reduction.Strategist(self.context, read, self.reducer)
        return strategist.walk(merges_anyway=merges_anyway)
