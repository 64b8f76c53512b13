"""Decides where a normalization keeps a slice between finding its statistics and using them.

The slices are read once if they can be kept:

    short      in one thread
    staged     in workgroup memory, for small slices that share quads with their neighbours
    banded     in the registers of a workgroup that has a band of neighbouring slices
    resident   in the registers of a team
    met        as the last two, but in several workgroups, which exchange their states

and else twice:

    revisited  the same workgroups read it again, mostly from their caches, after they have met
    applied    the second pass reads it by teams, each of which merges the splits' states
    flat       the second pass reads the flat tensor, and looks up finished statistics
"""

from dataclasses import replace
from typing import NamedTuple

from onnx_wgpu.core.layout import Axis
from onnx_wgpu.kernels.call import Context
from onnx_wgpu.kernels.items import most_held
from onnx_wgpu.kernels.normalize import policy
from onnx_wgpu.kernels.normalize.banding import Bander
from onnx_wgpu.kernels.normalize.bands import Banded
from onnx_wgpu.kernels.normalize.holding import Held, Holder
from onnx_wgpu.kernels.normalize.revisiting import Revisited, Revisitor
from onnx_wgpu.kernels.normalize.stages import Staged
from onnx_wgpu.kernels.normalize.staging import Stager
from onnx_wgpu.kernels.reduce import strategy as reduction
from onnx_wgpu.kernels.reduce.geometry import SECTOR_BYTES
from onnx_wgpu.kernels.reduce.policy import affordable_states, thresholds
from onnx_wgpu.kernels.reduce.reducer import Reducer
from onnx_wgpu.kernels.reduce.slices import Slices
from onnx_wgpu.kernels.reduce.strategy import Short
from onnx_wgpu.kernels.reduce.walk import Walk
from onnx_wgpu.kernels.steps import Steps, runs_to_fill


class Flat(NamedTuple):
    statistics: Walk
    steps: Steps


Strategy = Short | Staged | Banded | Held | Revisited | Flat


class Strategist:
    def __init__(self, context: Context, slices: Slices, reducer: Reducer, *, fused: bool) -> None:
        """`fused` says that the store loads too, as it does a scale and a bias."""
        self.context, self.slices, self.reducer = context, slices, reducer
        self.thresholds = thresholds(context.hardware)
        problem = f"normalize/{reducer.name}/{slices.problem_class}"
        self.tunables = context.tuning.choose(problem, policy.NormalizeTunables())
        self.holder = Holder(context, slices, reducer, self.tunables, fused)
        self.stager = Stager(context, slices, reducer)
        self.bander = Bander(context, slices, reducer, self.tunables)

    def decide(self) -> Strategy:
        return self._forced() or self._held() or self._read_twice()

    def _forced(self) -> Strategy | None:
        """What the tunable asks for, if these slices allow it."""
        match self.tunables.variant:
            case "short":
                return self._short()
            case "staged":
                return self.stager.stage()
            case "resident":
                return self.holder.resident()
            case "banded":
                return self.bander.whole() if self.bander.is_possible else None
            case "met":
                return self._met()
            case "revisited":
                return Revisitor(self.context, self.slices, self.reducer, is_forced=True).decide()
            case "two-pass":
                return self._applied()
            case "flat":
                return self._flat()
        return None

    def _held(self) -> Strategy | None:
        """The quickest way with one read."""
        slices, holder, bander = self.slices, self.holder, self.bander
        if holder.wants_few_shaders:
            return self._short() or holder.resident()
        if self.stager.is_suitable and (staged := self.stager.stage()):
            return staged
        if bander.beats_quads and (banded := bander.best):
            return banded
        if slices.short_block and not self._has_long_rows():
            return (self.stager.stage() if self._scatters_stores() else None) or self._short()
        if self._is_worth_holding() and (resident := holder.resident()):
            return resident
        return (bander.best if self._meets_in_bands() else None) or self._met()

    def _met(self) -> Banded | Held | None:
        if self._meets_in_bands():
            return self.bander.met()
        return self.holder.met() if self._is_worth_holding() else None

    def _read_twice(self) -> Revisited | Held | Flat:
        revisitor = Revisitor(self.context, self.slices, self.reducer, is_forced=False)
        # Its few threads would wait for a scale and a bias, which costs 19%.
        revisited = None if self.holder.fused else revisitor.decide()
        return revisited or (self._applied() if self._stores_well() else self._flat())

    def _short(self) -> Short | None:
        block = self.slices.short_block
        return block and Short(block, min(self.tunables.workgroup_size, 256))

    def _applied(self) -> Held | Flat:
        return self.holder.applied(self._statistics(merges_anyway=True)) or self._flat()

    def _scatters_stores(self) -> bool:
        """Whether threads with whole blocks would store too far from their neighbours."""
        slices = self.slices
        nbytes = slices.dtype.nbytes(runs_to_fill(slices.block) * slices.block)
        if slices.nbytes > self.thresholds.small_bytes:
            return nbytes > policy.SHORT_THREAD_BYTES
        return nbytes > policy.SMALL_SHORT_THREAD_BYTES

    def _has_long_rows(self) -> bool:
        slices = self.slices
        return slices.is_aligned and slices.row_length >= self.thresholds.long_block_row

    def _meets_in_bands(self) -> bool:
        slices = self.slices
        has_sectors = slices.is_aligned and slices.dtype.nbytes(slices.row_length) >= SECTOR_BYTES
        return self.bander.is_suitable and not has_sectors

    def _is_worth_holding(self) -> bool:
        return not self._stores_badly() or affordable_states(self.slices, self.reducer) == 0

    def _stores_badly(self) -> bool:
        """Whether teams would store such short or ragged rows that a second read costs less."""
        slices, limits = self.slices, self.thresholds
        long_row = policy.LONG_ROW if slices.is_narrow else limits.ragged_row
        if slices.is_aligned or slices.nbytes <= limits.tiny_bytes:
            return False
        if slices.row_length >= long_row:
            is_scattered = slices.is_narrow and slices.rows.size > 1
            is_large = slices.nbytes > 2 * limits.small_bytes
            return is_scattered and is_large and slices.size > policy.SCATTERED_SLICE
        longest = policy.NARROW_RAGGED_SLICE if slices.is_narrow else policy.RAGGED_SLICE
        if slices.nbytes <= limits.slight_bytes:
            longest *= policy.SLIGHT_FACTOR
        # Several axes cost a held element a division each, for its load and again for its store.
        return slices.size * (len(slices.rows.axes) if slices.is_narrow else 1) > longest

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
