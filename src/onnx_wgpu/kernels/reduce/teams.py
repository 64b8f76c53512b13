"""The walk in which each team reads its own slices, and how many threads it gets for that.

    whole                      split
    a team has a slice         several teams have a slice, and their states are merged

    [a a a a a a a a]          [a a a a] [a a a a] [a a a a]
    [b b b b b b b b]          [b b b b] [b b b b] [b b b b]

Slices stay whole unless that leaves so much of the device idle that merging pays.
"""

from dataclasses import replace
from functools import cached_property

from onnx_wgpu.core.shapes import ceil_div, ceil_pow2, clamp, coarse
from onnx_wgpu.core.symbolic import largest, may_vary, smallest
from onnx_wgpu.kernels.call import Context
from onnx_wgpu.kernels.kernel import Kernel
from onnx_wgpu.kernels.reduce.geometry import (
    SECTOR_BYTES,
    SMALLEST_WORKGROUP,
    Geometry,
    arrange,
    largest_team,
    largest_workgroup,
    spread_out,
)
from onnx_wgpu.kernels.reduce.policy import (
    MAX_THREAD_QUADS,
    ReduceTunables,
    count_splits,
    thresholds,
)
from onnx_wgpu.kernels.reduce.reducer import Reducer
from onnx_wgpu.kernels.reduce.slices import Slices
from onnx_wgpu.kernels.reduce.walk import Options, Walk


class Teamwork(Walk):
    template = "reduce/fold"

    @staticmethod
    def of(slices: Slices, geometry: Geometry, unroll: int) -> "Teamwork":
        return Teamwork(
            name=slices.walk_name,
            slices=slices,
            geometry=geometry,
            teams=slices.teams,
            tile_teams=geometry.teams,
            team_slices=slices.team_slices,
            unroll=unroll,
        )

    def connect(self, kernel: Kernel) -> Options:
        return connect_teams(kernel, self.slices)


def connect_teams(kernel: Kernel, slices: Slices) -> Options:
    """Give `walk.wgsl.jinja` its parameters, and return its options."""
    kernel.index("slice_start", slices.starts)
    has_rows = slices.rows.size > 1
    if has_rows:
        kernel.index("row_start", slices.rows)
    kernel.parameters(slices=slices.count, innermost=slices.innermost, rows=slices.rows.size)
    kernel.parameters(row_length=slices.row_length, row_quads=slices.row_quads, quads=slices.quads)
    return {
        "columns": slices.columns,
        "width": slices.team_slices,
        "whole_results": slices.has_whole_results,
        "along_rows": not slices.columns,
        "access": slices.access,
        "has_rows": has_rows,
        "has_head": slices.access == "packed" and slices.stores,
        "rotates": slices.access == "packed" and not (has_rows or slices.stores),
    }


class TeamPlanner:
    def __init__(
        self,
        context: Context,
        slices: Slices,
        reducer: Reducer,
        tunables: ReduceTunables,
        merges_anyway: bool,
    ) -> None:
        self.slices, self.reducer, self.tunables = slices, reducer, tunables
        self.merges_anyway = merges_anyway
        self.hardware, self.thresholds = context.hardware, thresholds(context.hardware)
        self.largest_workgroup = largest_workgroup(context.capabilities, slices, reducer)
        self.usual_workgroup = min(tunables.workgroup_size, self.largest_workgroup)

    def walk(self) -> Teamwork:
        slices, whole = self.slices, self._whole()
        if self._stays_whole(whole):
            geometry, splits = spread_out(slices, whole, self.hardware), 1
        else:
            geometry, splits = self._split()
        # Where most threads meet a ragged end, a second loop is only more code to fetch.
        is_ragged = slices.is_strided or (slices.access == "packed" and slices.count > 1)
        has_fives = splits == 1 and self._has_rounds_of_five(geometry)
        is_brief = has_fives or self._rounds(geometry) <= self.thresholds.brief_rounds * splits
        return replace(
            Teamwork.of(slices, geometry, 5 if has_fives else self._unroll),
            splits=splits,
            has_whole_loop=not (is_ragged and is_brief),
            merges_by_subgroups=self.tunables.merging == "subgroups",
        )

    def _whole(self) -> Geometry:
        """The longest lines and smallest workgroup that fill the device, or else come nearest."""
        usual, line_bytes = self.usual_workgroup, self.tunables.line_bytes
        sizes = [size for size in (usual, 512, 1024) if usual <= size <= self.largest_workgroup]
        lines = [line_bytes, self.thresholds.short_line_bytes]
        if self._is_small:
            lines = [line_bytes // 4, line_bytes // (8 if self.slices.is_strided else 4)]
        options = [self._arranged(size, line) for line in lines for size in sizes]
        options = [option for option in options if not self._is_unwieldy(option)] or options
        filling = [option for option in options if self._fills_device(option)]
        return filling[0] if filling else max(options, key=lambda option: option.team_size)

    def _is_unwieldy(self, geometry: Geometry) -> bool:
        """A multiprocessor holds one strided workgroup of this size, so more mean a second wave."""
        if not self.slices.is_strided or geometry.workgroup_size < 1024:
            return False
        wave = self.hardware.multiprocessors * 33 // 32  # The record's count is rounded down.
        return self._is_small or ceil_div(self.slices.teams, geometry.teams) > wave

    def _split(self) -> tuple[Geometry, int]:
        """With as many splits as fill the device."""
        slices = self.slices
        line = self.tunables.line_bytes if slices.is_strided else self.thresholds.long_line_bytes
        geometry = self._arranged(self._split_workgroup(), line)
        workgroups = self.hardware.scaled(self.tunables.split_groups) * self._waves()
        wanted = workgroups // ceil_div(slices.teams, geometry.teams)
        rounds = self._rounds(geometry)
        return geometry, count_splits(slices, self.reducer, wanted, rounds, self._unroll)

    def _split_workgroup(self) -> int:
        slices, usual = self.slices, self.usual_workgroup
        if slices.columns or slices.is_strided:
            return usual
        size = usual // 2 if self._is_small else usual
        size *= 2 if self._wants_few_splits and not self._is_tiny else 1
        return clamp(size, SMALLEST_WORKGROUP, self.largest_workgroup)

    def _waves(self) -> int:
        """Narrow or scattered loads need more workgroups to keep as many bytes in flight."""
        slices = self.slices
        if slices.is_strided:
            return 4 if self._is_large else 2
        if not slices.columns:
            is_doubled = slices.dtype.bits < 16 or not self._wants_few_splits
            return 2 if is_doubled and not self._is_tiny else 1
        if not self._is_large:
            return 2 if slices.dtype.bits < 16 else 1
        if not slices.is_aligned:
            return 4
        # Moments take too many registers for more workgroups to run at once.
        return 2 if slices.is_narrow and self.reducer.name != "moments" else 1

    def _arranged(self, workgroup_size: int, line_bytes: int) -> Geometry:
        """Teams large enough to fill the device, if each thread keeps a full round of loads.

        A thread takes a little more than its share before the team doubles.
        """
        slices, share, unroll = self.slices, self.tunables.items, self._unroll
        filling = self.thresholds.busy_threads // slices.teams
        wanted = largest(ceil_div(slices.quads, share + share // 8), filling)
        wanted = smallest(wanted, ceil_div(slices.quads, unroll + unroll // 4))
        if slices.rows.size == 1 or (slices.columns and slices.is_strided):
            # Neighbours in memory are in one team, but for those in the same row of columns.
            neighbours = self.thresholds.row_threads // slices.period
            wanted = largest(wanted, smallest(neighbours, slices.quads // unroll))
        team_size = ceil_pow2(smallest(wanted, largest_team(slices, workgroup_size, line_bytes)))
        return arrange(slices, workgroup_size, team_size, line_bytes)

    def _stays_whole(self, whole: Geometry) -> bool:
        if self._rounds(whole) * self._unroll > MAX_THREAD_QUADS:
            return False
        if self.tunables.variant in ("whole", "split"):
            return self.tunables.variant == "whole"
        # Finding the rows of several axes takes divisions, which want every thread of the device.
        divides = self.slices.is_strided and len(self.slices.rows.axes) > 1 and not self._is_small
        needs_all = self.merges_anyway or divides
        if self._lacks_workgroups(whole) or (needs_all and not self._fills_device(whole)):
            return False
        merge_us = self.hardware.dispatch_us + self.thresholds.merge_us
        return self._whole_us(whole) <= self._bus_us + self.thresholds.load_latency_us + merge_us

    def _whole_us(self, whole: Geometry) -> float:
        """The slowest of the memory bus, a thread's rounds of loads and a workgroup's loads."""
        slices = self.slices
        loads = coarse(smallest(whole.teams, slices.teams) * slices.quads, 256)
        loads *= max(1, slices.dtype.bits // 32)
        # Ragged quads cost twice as much, and so do strided ones that use part of a sector.
        fills_sectors = slices.dtype.nbytes(whole.along * whole.across) >= SECTOR_BYTES
        if not slices.is_aligned:
            loads = loads * (3 if slices.is_strided and fills_sectors else 4) // 2
        thread_us = self._rounds(whole) * self.thresholds.load_latency_us
        workgroup_us = loads / self.thresholds.workgroup_quads_per_us
        effort = 2 if self.reducer.is_costly else 1
        return largest(self._bus_us, effort * largest(thread_us, workgroup_us))

    def _fills_device(self, geometry: Geometry) -> bool:
        # Four wide columns, eight deep, are twice the bytes that other threads have in flight.
        slices = self.slices
        is_deep = slices.team_slices == 4 and not slices.is_narrow and self._unroll == 8
        return geometry.team_size * slices.teams * (1 + is_deep) >= self.thresholds.busy_threads

    def _lacks_workgroups(self, geometry: Geometry) -> bool:
        """To draw the whole bandwidth. Coalesced loads do so from half of the device."""
        slices, enough = self.slices, geometry.teams * self.hardware.multiprocessors
        is_plain = slices.is_aligned and not self.reducer.is_costly
        enough //= 2 if is_plain or (slices.is_strided and not self._is_large) else 1
        return not self._is_small and slices.teams < enough

    def _has_rounds_of_five(self, geometry: Geometry) -> bool:
        """Ragged ends often give a thread just over one round of loads, or two."""
        slices = self.slices
        if slices.columns or slices.access != "packed" or self._is_tiny:
            return False
        is_free = not (self.tunables.unroll or may_vary(slices.size))
        return is_free and ceil_div(slices.quads, geometry.team_size) in (5, 9, 10)

    def _rounds(self, geometry: Geometry) -> int:
        """Of loads, for a thread on a whole slice."""
        return ceil_div(self.slices.quads, geometry.team_size * self._unroll)

    @property
    def _wants_few_splits(self) -> bool:
        """Of rows. Smaller workgroups end sooner, which counts for little in a large tensor."""
        return self.merges_anyway or self._is_large or self.slices.dtype.bits == 64

    @property
    def _is_tiny(self) -> bool:
        return self.slices.nbytes <= self.thresholds.tiny_bytes

    @cached_property
    def _is_small(self) -> bool:
        return self.slices.nbytes <= self.thresholds.small_bytes

    @property
    def _is_large(self) -> bool:
        return self.slices.nbytes > self.thresholds.large_bytes

    @cached_property
    def _bus_us(self) -> float:
        return coarse(self.slices.nbytes, 1 << 20) / self.hardware.bytes_per_us

    @cached_property
    def _unroll(self) -> int:
        slices = self.slices
        if self.tunables.unroll or slices.quads <= 4 or slices.dtype.bits == 64:
            return self.tunables.unroll or 4
        if slices.team_slices == 4:
            is_wide = slices.is_aligned and slices.dtype.bits == 32
            is_long = slices.quads >= self.thresholds.deep_rows
            is_brief = slices.dtype.bits == 16 and slices.quads <= self.thresholds.brief_rows
            is_cheap = slices.is_aligned or not (self._is_small or is_brief)
            return 8 if is_wide or (is_long and is_cheap) else 4
        # A small problem is one wave of latency, and longer code only adds to it.
        if not self._is_small:
            return 8 if slices.dtype.bits < 16 else 4
        is_mailed = slices.quads >= self.thresholds.tiny_split_quads and not self.merges_anyway
        return 2 if is_mailed and self._is_tiny else 4
