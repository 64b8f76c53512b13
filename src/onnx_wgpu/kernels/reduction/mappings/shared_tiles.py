"""Keeps small slices that share quads with their neighbours in workgroup memory.

A tile is some steps along one kept axis, each of which is a *block*. Reduced axes outside that one
cut the tile into *pieces*:

    . . [a a a b b b c c c] . .     a piece of three blocks
    . . [a a a b b b c c c] . .     the next row of the same slices

A single piece is whole quads. Several start anywhere, and so have edges that share their words.
"""

from collections.abc import Iterator
from functools import cached_property
from itertools import product
from math import inf

from onnx_wgpu.core.layout import Axis, Layout
from onnx_wgpu.core.shapes import ceil_div, ceil_pow2
from onnx_wgpu.core.symbolic import always_equal, largest, may_vary, smallest
from onnx_wgpu.kernels.kernel import Kernel
from onnx_wgpu.kernels.reduction.combine.workgroup import Geometry
from onnx_wgpu.kernels.reduction.costs import Work
from onnx_wgpu.kernels.reduction.mappings.mapping import Mapping, Options
from onnx_wgpu.kernels.reduction.problem import Problem
from onnx_wgpu.kernels.reduction.schedule import Schedule
from onnx_wgpu.kernels.steps import runs_to_fill

#: The most elements of a slice: above 64, the gain is 4% at best. Of pieces: above 4, 16%.
LARGEST_SLICE, MOST_PIECES = 128, 9
#: Elements for a thread of a team, and the most for one that has a slice alone (up to 27% quicker).
SHARE, ALONE = 16, 40


class SharedTiles(Mapping):
    @classmethod
    def schedules(cls, problem: Problem) -> Iterator[Schedule]:
        slices = problem.slices
        if slices.size > LARGEST_SLICE:
            return
        teams = {ceil_pow2(ceil_div(slices.size, SHARE))}
        if slices.size <= ALONE and not problem.capabilities.compiles_slowly:
            teams.add(1)
        cuts = range(len(slices.rows.axes) * slices.has_rows + 1)
        for team, outer_axes, size in product(sorted(teams), cuts, (128, 256)):
            # Room for a slice for each team, and some to spare unless its share is full.
            each = ceil_div(slices.size, team)
            for quads in sorted({max(each // 4 + (each != SHARE), least) for least in (4, 6)}):
                yield Schedule(
                    "shared-tiles", size, quads, team, outer_axes=outer_axes, keep="shared"
                )

    @property
    def fits(self) -> bool:
        schedule, problem = self.schedule, self.problem
        thread_bytes = 16 * schedule.items * 33 // 32 + 1 + problem.reducer.state_bytes
        nbytes = schedule.workgroup_size * thread_bytes + 4 * LARGEST_SLICE
        has_room = (
            nbytes <= problem.capabilities.workgroup_bytes and self.pieces.size <= MOST_PIECES
        )
        return has_room and self.slices.size <= LARGEST_SLICE and self.most_blocks > 0

    @property
    def has_edges(self) -> bool:
        return self.schedule.outer_axes > 0

    @cached_property
    def pieces(self) -> Layout:
        return Layout.of(self.slices.rows.axes[: self.schedule.outer_axes])

    @cached_property
    def members(self) -> Layout:
        """Those of a slice within one piece."""
        slices = self.slices
        return Layout.of(
            [*slices.rows.axes[self.schedule.outer_axes :], Axis(slices.row_length, 1)]
        )

    @cached_property
    def _kept(self) -> tuple[Layout, Axis, Layout]:
        """The kept axes outside the tile's, that one, and those inside it."""
        slices, axes = self.slices, self.slices.starts.axes
        place = len(axes) - 1 - len(slices.rows.axes) * slices.has_rows + self.schedule.outer_axes
        if place < 0:
            return Layout.of([]), Axis(1, slices.block), slices.starts
        return Layout.of(axes[:place]), axes[place], Layout.of(axes[place + 1 :])

    @cached_property
    def block_slices(self) -> int:
        return self._kept[2].size

    @cached_property
    def block(self) -> int:
        return self.block_slices * self.members.size

    @property
    def piece_threads(self) -> int:
        return self.schedule.workgroup_size // self.pieces.size

    @cached_property
    def most_blocks(self) -> int:
        """0 if not even one fits. Each further round of slices should keep most teams busy."""
        room = 4 * self.schedule.items * self.piece_threads - 3 * self.has_edges
        teams = self.schedule.workgroup_size // self.schedule.team_size
        blocks = room // self.block
        rounds = largest((blocks * self.block_slices + teams // 4) // teams, 1)
        blocks = smallest(blocks, largest(rounds * teams // self.block_slices, 4))
        together = 1 if self.has_edges else runs_to_fill(self.block)
        return blocks // together * together

    @cached_property
    def line_tiles(self) -> int:
        return ceil_div(self._kept[1].size, self.most_blocks)

    @cached_property
    def tile_blocks(self) -> int:
        """So that a line's last tile is not nearly empty."""
        return ceil_div(self._kept[1].size, self.line_tiles) if self.has_edges else self.most_blocks

    @property
    def thread_quads(self) -> int:
        elements = self.tile_blocks * self.block + 3 * self.has_edges
        return (
            self.schedule.items
            if may_vary(elements)
            else ceil_div(elements, 4 * self.piece_threads)
        )

    @property
    def thread_elements(self) -> int:
        """Of one slice. With an odd count, the threads of a team meet different banks."""
        size, team = self.slices.size, self.schedule.team_size
        if may_vary(size):
            return next(
                n for n in (SHARE // 2, SHARE, 2 * SHARE, ALONE, LARGEST_SLICE) if size <= n * team
            )
        return int(ceil_div(size, team)) | (team > 1)

    @property
    def workgroups(self) -> int:
        return self._kept[0].size * self.line_tiles

    @property
    def work(self) -> Work:
        slices, size, team = self.slices, self.schedule.workgroup_size, self.schedule.team_size
        rounds = ceil_div(self.tile_blocks * self.block_slices, size // team)
        return Work(
            self.workgroups,
            size,
            2 * slices.nbytes,
            run_bytes=slices.dtype.nbytes(self.tile_blocks * self.block) if self.has_edges else inf,
            is_ragged=True,
            items=self.thread_quads,
            requests=1 + self.has_edges * slices.dtype.nbytes(1) // 2,
            lines=slices.dtype.nbytes(1),
            folds=False,
            stores=True,
            shared=rounds * ceil_div(self.thread_elements, 4) * (1 + slices.has_rows / 2),
            atomics=self.has_edges * slices.is_narrow * 2 * self.pieces.size / size,
            setup=16 + self.has_edges * 3 + slices.has_rows * 2 + rounds * (self.block_slices > 1),
            merges=rounds * (team.bit_length() - 1),
            barriers=1 + (rounds if team > 1 else 1),
            finishes=rounds,
            shared_bytes=16 * self.thread_quads * size,
        )

    def connect(self, kernel: Kernel) -> Options:
        """Give `shared_tiles.wgsl.jinja` its parameters, and return its options."""
        lines, axis, inner = self._kept
        slices, size, team = self.slices, self.schedule.workgroup_size, self.schedule.team_size
        Geometry(size, team, 1, 1, slices.count, size // team).connect(kernel)
        kernel.index("line_start", lines)
        kernel.index("piece_start", self.pieces)
        kernel.index("member", self.members)
        kernel.index("slice_start", Layout.of([Axis(axis.size, self.block), *inner.axes]))
        kernel.parameters(
            block=self.block,
            block_slices=self.block_slices,
            tile_blocks=self.tile_blocks,
            line_blocks=axis.size,
            line_tiles=self.line_tiles,
            pieces=self.pieces.size,
            piece_threads=self.piece_threads,
            piece_members=self.members.size,
        )
        return {
            "tile_quads": self.thread_quads,
            "held": self.thread_elements,
            "is_full": always_equal(self.thread_elements * team, slices.size),
            "merges": team > 1,
            "has_edges": self.has_edges,
            "has_offsets": slices.has_rows,
            "most_offsets": LARGEST_SLICE,
            "width": 1,
            "along_rows": True,
        }
