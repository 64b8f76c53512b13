"""Which slices are best held in bands, and how wide and deep those are. See bands.py."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property

from onnx_wgpu.core.shapes import ceil_div, floor_pow2
from onnx_wgpu.core.symbolic import largest, may_vary
from onnx_wgpu.kernels.call import Context
from onnx_wgpu.kernels.normalize import policy
from onnx_wgpu.kernels.normalize.bands import Banded, stepped_axis
from onnx_wgpu.kernels.reduce.geometry import SECTOR_BYTES
from onnx_wgpu.kernels.reduce.mail import FLAG_BYTES, can_meet
from onnx_wgpu.kernels.reduce.policy import affordable_states, thresholds
from onnx_wgpu.kernels.reduce.reducer import Reducer
from onnx_wgpu.kernels.reduce.slices import Slices


class Bander:
    def __init__(
        self, context: Context, slices: Slices, reducer: Reducer, tunables: policy.NormalizeTunables
    ) -> None:
        self.context, self.slices, self.reducer, self.tunables = context, slices, reducer, tunables
        self.thresholds = thresholds(context.hardware)

    @property
    def is_possible(self) -> bool:
        slices = self.slices
        is_short = slices.rows.size > 1 and slices.row_length <= policy.BANDED_ROW
        return is_short and slices.dtype.bits in (16, 32)

    @cached_property
    def is_suitable(self) -> bool:
        """A thread must hold enough words to pay for finding its seat."""
        if not self.is_possible or stepped_axis(self.slices).size < policy.BANDED_STEPS:
            return False
        return not self._is_scattered

    @property
    def _is_scattered(self) -> bool:
        """Whether short lines make pieces that a second, flat pass would move more quickly."""
        slices = self.slices
        line = Banded(slices, policy.MET_WORKGROUP, 4, slices.neighbours)
        if line.is_seamless or affordable_states(slices, self.reducer) == 0:
            return False
        is_large = slices.nbytes > self.thresholds.large_bytes
        line_bytes = slices.dtype.nbytes(line.width)
        if is_large and line.overhang and line_bytes < 2 * SECTOR_BYTES:
            return True
        # The lines of the innermost sheets follow one another.
        return slices.rows.axes[-1].size * line_bytes < SECTOR_BYTES

    @property
    def beats_quads(self) -> bool:
        slices = self.slices
        if not self.is_suitable or slices.short_block:
            return False
        if not (slices.is_aligned and slices.columns):
            return not slices.is_aligned
        if (
            slices.dtype.nbytes(slices.innermost) < SECTOR_BYTES
            or slices.size >= policy.DEEP_COLUMN
        ):
            return True
        return not slices.is_narrow and slices.nbytes <= self.thresholds.large_bytes

    def whole(self) -> Banded | None:
        """The smallest workgroup with a whole band that is wide enough, which then fills it."""
        for least in map(self._slices_in, self._least_bytes):
            for steps, size in self._shapes(meets=False):
                narrow = Banded(self.slices, size, steps, least)
                if narrow.is_whole and not self._is_unwieldy(narrow):
                    return self._widened(narrow)
        return None

    @cached_property
    def best(self) -> Banded | None:
        whole = self.whole()
        if whole and self._is_mostly_edges(whole):
            return None
        return (self.met() or whole) if whole and self._is_lonely(whole) else whole

    def met(self) -> Banded | None:
        """Wide bands, unless each workgroup then has too many states of the others to read."""
        slices, context = self.slices, self.context
        is_tidy = not slices.is_narrow and (slices.is_aligned or slices.innermost == 2)
        most = context.hardware.multiprocessors * policy.MET_BAND_SIZES[not is_tidy]
        if not context.capabilities.concurrent_workgroups or slices.count * slices.size > most:
            return None
        usual = (2, 1) if slices.is_narrow else (1,)
        is_ample = not slices.columns or slices.nbytes > self.thresholds.slight_bytes
        uncrowded = (
            each
            for each in self._meetings((4, 2, 1) if is_ample else (2, 1))
            if each.splits * each.tile_slices <= policy.MET_STATES
            and 3 * each.tiles * each.splits >= context.hardware.multiprocessors
        )
        return next(uncrowded, None) or next(self._meetings(usual), None)

    def _meetings(self, sectors: tuple[int, ...]) -> Iterator[Banded]:
        """Those that are possible with bands of so many sectors."""
        slices = self.slices
        for steps, size in self._shapes(meets=True):
            for count in sectors if size >= policy.MET_WORKGROUP else ():
                width = self._slices_in(count * SECTOR_BYTES)
                banded = self._evened(Banded(slices, size, steps, width))
                if 2 * banded.run_words > size or (slices.is_narrow and self._is_heavy(banded)):
                    continue
                meeting = banded.tiles, banded.splits, banded.geometry, banded.tile_slices
                if can_meet(self.context, self.reducer, *meeting):
                    yield banded

    def _shapes(self, *, meets: bool) -> list[tuple[int, int]]:
        """A thread's steps and a workgroup's size, in the order in which they are tried."""
        capabilities, slices, limits = self.context.capabilities, self.slices, self.thresholds
        word_lanes = 32 // slices.dtype.bits
        fits = (capabilities.workgroup_bytes - FLAG_BYTES) // word_lanes // self.reducer.state_bytes
        widest = floor_pow2(min(fits, capabilities.workgroup_size, policy.BANDED_WORKGROUP))
        is_ample = not slices.is_narrow and slices.nbytes > limits.small_bytes
        usual = min(self.tunables.workgroup_size * (2 if is_ample else 1), widest)
        sizes = [size for size in (64, 128, 256, 512) if usual <= size <= widest]

        most = 16 // word_lanes if capabilities.compiles_slowly else 4 * min(self.tunables.items, 8)
        # A small tensor needs threads more than it needs to save merging.
        busy = self.context.hardware.threads(policy.BANDED_THREADS)
        fewest = next((n for n in (8, 16) if slices.nbytes < 8 * n * busy), 32)
        if slices.nbytes <= 2 * limits.small_bytes and (slices.is_narrow or not meets):
            fewest = min(fewest, 16)
        counts = [n for n in (8, 16, 32) if min(fewest, most) <= n <= most]
        shapes = [(n, size) for n in counts for size in sizes]
        if slices.nbytes <= 2 * limits.tiny_bytes:
            return shapes
        return sorted(shapes, key=lambda shape: shape[1] > policy.MET_WORKGROUP)

    def _is_heavy(self, banded: Banded) -> bool:
        """Whether a workgroup has a multiprocessor to itself."""
        elements = 4 * banded.held_quads * banded.word_lanes
        return banded.workgroup_size >= policy.BANDED_WORKGROUP and elements > policy.LIGHT_THREAD

    def _is_unwieldy(self, banded: Banded) -> bool:
        """A heavy one beats a second read only with wide bands, and in several waves."""
        if self._is_small or not self._is_heavy(banded):
            return False
        waves = banded.tiles // self.context.hardware.multiprocessors
        is_narrow = banded.band_slices < self._slices_in(self.tunables.line_bytes)
        return is_narrow or waves < 3 * banded.word_lanes

    def _is_mostly_edges(self, banded: Banded) -> bool:
        """Two atomics for each short row of a large tensor take 1.6 x as long as a second read."""
        slices = self.slices
        if slices.nbytes <= self.thresholds.large_bytes or slices.columns or slices.is_aligned:
            return False
        is_affordable = affordable_states(slices, self.reducer) > 0
        return slices.is_narrow and banded.band_slices == 1 and is_affordable

    def _is_lonely(self, banded: Banded) -> bool:
        """Whether few workgroups have much to do."""
        is_few = 3 * banded.tiles < 2 * self.context.hardware.multiprocessors
        return is_few and banded.tile_slices * self.slices.size > policy.LONE_BAND

    @property
    def _is_small(self) -> bool:
        """One wave of heavy workgroups holds a little more than what is small for a reduction."""
        return self.slices.nbytes <= self.thresholds.small_bytes * 9 // 8

    @cached_property
    def _least_bytes(self) -> tuple[int, ...]:
        """Of a band. Its edges waste parts of sectors, and for a narrow type cost atomics."""
        line_bytes = self.tunables.line_bytes
        if self._is_small:
            has_edges = self.slices.is_narrow and not self.slices.is_aligned
            return (line_bytes // 2, line_bytes // 4) if has_edges else (line_bytes // 4,)
        return line_bytes, line_bytes // 2

    def _slices_in(self, nbytes: int) -> int:
        """Those of a band of about this size, or of a line that is no longer."""
        slices = self.slices
        count = largest(nbytes // slices.dtype.nbytes(slices.row_length), 1)
        return slices.neighbours if slices.neighbours <= count else count

    def _widened(self, narrow: Banded) -> Banded:
        size, slices = narrow.workgroup_size, self.slices
        if narrow.is_seamless:
            return narrow
        line = replace(narrow, band_slices=slices.neighbours)
        if line.is_whole:
            return line
        has_overhang = narrow.period_rows > 1 or narrow.overhang
        elements = min(size // narrow.band_runs * narrow.word_lanes - has_overhang, size)
        nbytes = slices.dtype.nbytes(elements)
        if slices.is_aligned or (slices.is_narrow and not has_overhang):
            nbytes = nbytes // SECTOR_BYTES * SECTOR_BYTES
        wide = replace(narrow, band_slices=largest(self._slices_in(nbytes), narrow.band_slices))
        wide = self._evened(wide)
        return wide if wide.is_whole else narrow

    def _evened(self, banded: Banded) -> Banded:
        """So that a line's last band is not nearly empty, unless bands start on sectors."""
        neighbours = self.slices.neighbours
        if may_vary(neighbours) or self.slices.is_aligned:
            return banded
        bands = ceil_div(neighbours, banded.band_slices)
        return replace(banded, band_slices=ceil_div(neighbours, bands))
