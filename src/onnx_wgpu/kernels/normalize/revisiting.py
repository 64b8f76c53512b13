"""Normalizes in one dispatch what registers cannot hold, by reading it again from the caches.

A workgroup folds its split, meets the other splits, and then stores what it has just read. Most of
that is still in its multiprocessor's own cache, which a second dispatch would not find there.
Long rows are walked by teams; few columns or short rows by periods; many columns by teams again.
"""

from typing import Literal, NamedTuple

from onnx_wgpu.core.shapes import ceil_div, ceil_pow2, clamp
from onnx_wgpu.core.symbolic import always_multiple, smallest
from onnx_wgpu.kernels.call import Context
from onnx_wgpu.kernels.normalize import policy
from onnx_wgpu.kernels.reduce.geometry import (
    SECTOR_BYTES,
    Geometry,
    arrange,
    largest_team,
    largest_workgroup,
)
from onnx_wgpu.kernels.reduce.mail import FLAG_BYTES, can_meet, can_relay
from onnx_wgpu.kernels.reduce.periodic import Periodic, period_quads
from onnx_wgpu.kernels.reduce.policy import MAX_THREAD_QUADS, thresholds
from onnx_wgpu.kernels.reduce.reducer import Reducer
from onnx_wgpu.kernels.reduce.slices import Slices
from onnx_wgpu.kernels.reduce.teams import Teamwork
from onnx_wgpu.kernels.reduce.walk import Walk


class Revisited(NamedTuple):
    walk: Walk
    #: How the splits learn one another's states. See mail.py.
    splits: Literal["none", "met", "relayed"]


class Revisitor:
    def __init__(self, context: Context, slices: Slices, reducer: Reducer, is_forced: bool) -> None:
        self.context, self.slices, self.reducer = context, slices, reducer
        self.is_forced = is_forced
        known = max(context.capabilities.concurrent_workgroups, 1)
        self.multiprocessors = min(context.hardware.multiprocessors, known)
        self.thresholds = thresholds(context.hardware)
        self._most_bytes = policy.REVISITED_FACTOR * self.thresholds.large_bytes

    def decide(self) -> Revisited | None:
        slices, capabilities = self.slices, self.context.capabilities
        hardware = self.context.hardware
        # Two dispatches fill any GPU. This fills only as much of it as is known to run at once.
        is_known = 4 * capabilities.concurrent_workgroups >= 3 * hardware.multiprocessors
        if capabilities.compiles_slowly or not (is_known or self.is_forced):
            return None
        fills_sectors = always_multiple(slices.row_length * slices.dtype.bits, 8 * SECTOR_BYTES)
        if slices.rows.size == 1 or slices.row_length >= policy.LONG_ROW or fills_sectors:
            return self._rows()
        return self._periods() or self._columns()

    def _rows(self) -> Revisited | None:
        """Splits that the caches hold, in as many waves as that takes."""
        slices, limits = self.slices, self.thresholds
        is_ragged = not slices.is_aligned and slices.count > 1
        size, line_bytes = policy.REVISITING_WORKGROUP, 4 * SECTOR_BYTES
        tiles = ceil_div(slices.teams, size // largest_team(slices, size, line_bytes))
        wanted = ceil_div(slices.nbytes, tiles * policy.REVISITED_BYTES)
        wave = policy.REVISITING_WAVE * self.multiprocessors // tiles
        # Splits of up to twice the size beat a second wave.
        splits = smallest(wanted, wave) if wanted <= 2 * wave else wanted
        splits = smallest(splits, self.multiprocessors)
        if is_ragged and not self.is_forced:
            # Their stores take so many instructions that they need every thread of the device.
            is_cached = splits == wanted and slices.rows.size == 1
            most = limits.brief_bytes if slices.is_narrow else self._most_bytes
            if slices.nbytes > most and (slices.is_narrow or not is_cached):
                return None
        is_sparse = splits < wave and wanted > splits * (1 if slices.is_narrow else 2)
        geometry = self._arranged(size * (2 if is_sparse else 1), line_bytes)
        is_quartered = is_ragged and not slices.is_narrow  # Four loads make each of its quads.
        return self._by_teams(geometry, splits, policy.REVISITING_UNROLL // (1 + is_quartered))

    def _columns(self) -> Revisited | None:
        """One wave of tiles that are as wide as keeps every multiprocessor busy."""
        slices, limits = self.slices, self.thresholds
        is_fair = slices.is_narrow and slices.nbytes <= self._most_bytes
        if not (slices.columns and slices.is_aligned and (is_fair or self.is_forced)):
            return None
        size = policy.REVISITING_WORKGROUP * (2 if slices.nbytes > limits.brief_bytes else 1)
        for sectors in (8, 4) if slices.nbytes > limits.large_bytes else (4, 2):
            geometry = self._arranged(size, sectors * SECTOR_BYTES)
            tiles = ceil_div(slices.teams, geometry.teams)
            splits = self.multiprocessors // tiles
            if 8 * tiles * splits < 7 * self.multiprocessors:
                continue  # Too many would be idle.
            if revisited := self._by_teams(geometry, splits, policy.REVISITING_UNROLL):
                return revisited
        return None

    def _periods(self) -> Revisited | None:
        """A workgroup for each multiprocessor, or two small ones if there are several blocks."""
        slices, limits, context = self.slices, self.thresholds, self.context
        blocks, needed = slices.count // slices.block_slices, period_quads(slices)
        is_fair = (
            slices.nbytes <= self._most_bytes
            and slices.block_slices <= policy.RELAYED_SLICES[slices.is_narrow]
            and slices.block >= limits.periodic_block
        )
        size = policy.REVISITING_WORKGROUP
        is_light = slices.nbytes <= (limits.brief_bytes if slices.is_narrow else limits.large_bytes)
        if 2 * needed > size or slices.block_slices > size or not (is_light or blocks > 1):
            size *= 2
        room = context.capabilities.workgroup_bytes - FLAG_BYTES
        fits = 4 * size * self.reducer.state_bytes <= room
        fits = fits and size <= context.capabilities.workgroup_size
        if not (is_fair or self.is_forced) or not fits or max(needed, slices.block_slices) > size:
            return None
        is_doubled = blocks > 1 and size == policy.REVISITING_WORKGROUP
        is_doubled = is_doubled and slices.nbytes > limits.small_bytes * 5 // 4
        splits = self.multiprocessors * (1 + is_doubled) // blocks
        walk = Periodic.of(slices, size, policy.REVISITING_UNROLL)
        return self._split(walk, splits, ceil_div(slices.block, 4 * walk.step_quads))

    def _arranged(self, size: int, line_bytes: int) -> Geometry:
        slices, capabilities = self.slices, self.context.capabilities
        size = min(size, largest_workgroup(capabilities, slices, self.reducer))
        rounds = ceil_div(slices.quads, policy.REVISITING_UNROLL)
        team_size = smallest(largest_team(slices, size, line_bytes), rounds)
        return arrange(slices, size, ceil_pow2(team_size), line_bytes)

    def _by_teams(self, geometry: Geometry, splits: int, unroll: int) -> Revisited | None:
        walk = Teamwork.of(self.slices, geometry, unroll)
        return self._split(walk, splits, ceil_div(self.slices.quads, geometry.team_size))

    def _split(self, walk: Walk, wanted: int, thread_quads: int) -> Revisited | None:
        """`thread_quads` are those of a thread if there were no splits."""
        context, reducer = self.context, self.reducer
        most = smallest(ceil_div(thread_quads, walk.unroll), self.multiprocessors)
        walk = walk.in_splits(clamp(wanted, 1, most))
        is_idle = 3 * walk.tiles * walk.splits < self.multiprocessors and not self.is_forced
        if is_idle or thread_quads > walk.splits * MAX_THREAD_QUADS:
            return None
        if walk.splits == 1:
            return Revisited(walk, "none")
        tile_slices = walk.tile_teams * walk.team_slices
        meets = can_meet(context, reducer, walk.tiles, walk.splits, walk.geometry, tile_slices)
        is_crowded = walk.splits * tile_slices > policy.MET_STATES
        if isinstance(walk, Periodic) and (is_crowded or not meets):
            return Revisited(walk, "relayed") if can_relay(context, walk, reducer) else None
        return Revisited(walk, "met") if meets else None
