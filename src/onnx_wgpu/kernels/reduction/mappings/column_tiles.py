"""Keeps slices that lie side by side in registers, a word at a time, whatever their alignment.

A *line* is one row of all the neighbouring slices, and a *strip* is some of those slices, with all
their rows. Threads sit along a strip's rows, and step down so that each lane stays in its slice:

    |a b|c d|e .|     a run: three threads, with two 16-bit elements to a word
    |. a|b c|d e|     the next run, with three more threads
    |a b|c d|e .|     the first run's next step

Only the words at a strip's edges are shared with other workgroups. A strip that is the whole line
is *seamless*: its runs go on into the next row. A tile is the strips of one workgroup.
"""

from collections.abc import Iterator
from functools import cached_property
from math import inf

from onnx_wgpu.core.layout import Axis, Layout
from onnx_wgpu.core.shapes import ceil_div, ceil_pow2, floor_pow2, round_up
from onnx_wgpu.core.symbolic import always_multiple, largest, smallest
from onnx_wgpu.kernels.kernel import Kernel
from onnx_wgpu.kernels.reduction.combine.workgroup import Geometry
from onnx_wgpu.kernels.reduction.costs import Work, lines_of
from onnx_wgpu.kernels.reduction.mappings.mapping import Mapping, Options, workgroup_sizes
from onnx_wgpu.kernels.reduction.problem import LINE_BYTES, SECTOR_BYTES, Problem
from onnx_wgpu.kernels.reduction.schedule import Schedule

#: In elements. Column tiles gain up to 2 times, and with rows above 32 only 13%.
LONGEST_ROW = 64


class ColumnTiles(Mapping):
    @classmethod
    def schedules(cls, problem: Problem) -> Iterator[Schedule]:
        """Each with the widest strip that its workgroup can keep."""
        slices = problem.slices
        if (
            not slices.has_rows
            or slices.row_length > LONGEST_ROW
            or slices.dtype.bits not in (16, 32)
        ):
            return
        lanes = 32 // slices.dtype.bits
        for size in workgroup_sizes(problem, lanes * problem.reducer.state_bytes):
            for words in (8, 16, 32):
                if problem.capabilities.compiles_slowly and words * lanes > 16:
                    continue
                line = Schedule(
                    "column-tiles", size, words, across=slices.neighbours, keep="registers"
                )
                one = cls(problem, line._replace(across=1))
                has_overhang = lanes == 2 and slices.innermost % 2 == 1
                nbytes = slices.dtype.nbytes(
                    min(size // one.strip_runs * lanes - has_overhang, size)
                )
                if slices.is_aligned or (slices.is_narrow and not has_overhang):
                    unit = LINE_BYTES if nbytes > LINE_BYTES else SECTOR_BYTES
                    nbytes = nbytes // unit * unit or nbytes
                across = nbytes // slices.dtype.nbytes(slices.row_length)
                if cls(problem, line).fits:
                    yield line
                elif across > 0:
                    if not slices.is_aligned:  # So that a line's last strip is not nearly empty.
                        across = ceil_div(slices.neighbours, ceil_div(slices.neighbours, across))
                    yield line._replace(across=across)

    @property
    def fits(self) -> bool:
        return self.strip_threads <= self.schedule.workgroup_size

    @property
    def word_lanes(self) -> int:
        return 2 if self.slices.is_narrow else 1

    @cached_property
    def is_whole_line(self) -> bool:
        return self.slices.neighbours <= self.schedule.across

    @property
    def strip_slices(self) -> int:
        return self.slices.neighbours if self.is_whole_line else self.schedule.across

    @cached_property
    def width(self) -> int:
        return self.strip_slices * self.slices.row_length

    @cached_property
    def stepped(self) -> Axis:
        """The longest reduced axis outside the line. Each index of the others is a *sheet*."""
        return max(reversed(self.slices.rows.axes), key=lambda axis: axis.size)

    @cached_property
    def sheets(self) -> Layout:
        return Layout.of(axis for axis in self.slices.rows.axes if axis is not self.stepped)

    @cached_property
    def is_seamless(self) -> bool:
        return self.is_whole_line and self.stepped is self.slices.rows.axes[-1]

    @cached_property
    def overhang(self) -> int:
        """1 if a run may start in the middle of a word."""
        line = self.slices.neighbours * self.slices.row_length
        starts = (line * self.stepped.size,) if self.is_seamless else (line, self.width)
        return int(not all(always_multiple(start, self.word_lanes) for start in starts))

    @cached_property
    def period_rows(self) -> int:
        """The rows after which words start at the same place again."""
        return 1 if always_multiple(self.stepped.stride, self.word_lanes) else 2

    @property
    def run_rows(self) -> int:
        return self.period_rows if self.is_seamless else 1

    @cached_property
    def run_words(self) -> int:
        if self.is_seamless:
            return self.run_rows * self.width // self.word_lanes
        return ceil_div(self.width + self.overhang, self.word_lanes)

    @property
    def covered_rows(self) -> int:
        return self.stepped.size + self.overhang * self.is_seamless

    @cached_property
    def step_rows(self) -> int:
        rows = ceil_div(self.covered_rows, self.schedule.items)
        if self.is_seamless:
            # Neighbouring threads should fill two sectors, as long as each keeps four steps.
            filling = 2 * SECTOR_BYTES // self.slices.dtype.nbytes(self.width)
            rows = largest(rows, smallest(filling, ceil_div(self.covered_rows, 4)))
        return round_up(rows, self.period_rows)

    @property
    def lane_quads(self) -> int:
        """Only the last can reach beyond the rows."""
        counts = range(1, self.schedule.items // 4 + 1)
        return next(n for n in counts if 4 * n * self.step_rows >= self.covered_rows)

    @cached_property
    def strip_runs(self) -> int:
        return self.sheets.size * (self.step_rows // self.run_rows)

    @cached_property
    def strip_threads(self) -> int:
        """Each slice needs a thread for its team too."""
        return largest(self.strip_runs * self.run_words, self.strip_slices)

    @property
    def tile_strips(self) -> int:
        return self.schedule.workgroup_size // self.strip_threads

    @property
    def line_strips(self) -> int:
        return ceil_div(self.slices.neighbours, self.strip_slices)

    @property
    def strips(self) -> int:
        return self.slices.count // self.slices.neighbours * self.line_strips

    @property
    def slice_lanes(self) -> int:
        return self.strip_runs * self.run_rows * self.slices.row_length

    @cached_property
    def geometry(self) -> Geometry:
        """Of the teams that collect each slice's state from its lanes."""
        size, slices = self.schedule.workgroup_size, self.tile_strips * self.strip_slices
        team = ceil_pow2(smallest(ceil_div(self.slice_lanes, 2), floor_pow2(size // slices)))
        return Geometry(size, team, 1, 1, ceil_div(self.strips, self.tile_strips) * slices, slices)

    @property
    def work(self) -> Work:
        slices, geometry = self.slices, self.geometry
        merges, barriers = geometry.steps(self.problem.capabilities.subgroups)
        run_bytes, pitch = (
            4 * self.run_words,
            slices.dtype.nbytes(self.run_rows * self.stepped.stride),
        )
        edges = 2 * self.tile_strips * (self.sheets if self.is_seamless else slices.rows).size
        return Work(
            geometry.tiles,
            geometry.workgroup_size,
            2 * slices.nbytes,
            run_bytes=inf if self.is_seamless else run_bytes,
            is_ragged=run_bytes % SECTOR_BYTES != 0 or pitch % SECTOR_BYTES != 0,
            items=self.lane_quads * self.word_lanes,
            requests=4 // self.word_lanes,
            lines=lines_of(ceil_div(32, self.run_words), min(run_bytes, 128), pitch),
            stores=True,
            atomics=edges * self.overhang / geometry.workgroup_size,
            states=self.word_lanes,
            merges=merges + ceil_div(self.slice_lanes, geometry.team_size),
            barriers=barriers + 4,
            finishes=self.word_lanes,
            setup=24,
        )

    def connect(self, kernel: Kernel) -> Options:
        """Give `column_tiles.wgsl.jinja` its parameters, and return its options."""
        slices, stepped = self.slices, self.stepped
        depth = (stepped.size - 1) * stepped.stride
        pieces = self.sheets if self.is_seamless else slices.rows
        self.geometry.connect(kernel)
        kernel.index("line_start", Layout.of(slices.starts.axes[:-1]))
        kernel.index("sheet_start", self.sheets)
        kernel.index("piece_start", pieces)
        kernel.parameters(
            run_words=self.run_words,
            run_rows=self.run_rows,
            sheets=self.sheets.size,
            sheet_runs=self.step_rows // self.run_rows,
            strip_runs=self.strip_runs,
            strip_slices=self.strip_slices,
            strips=self.strips,
            tile_strips=self.tile_strips,
            line_strips=self.line_strips,
            line=slices.neighbours * slices.row_length,
            width=self.width,
            wrap=self.width if self.is_seamless else self.width + 2,
            rows=stepped.size,
            pitch=stepped.stride,
            reach=depth + self.width,
            step=self.step_rows * stepped.stride // self.word_lanes,
            step_rows=self.step_rows,
            row_length=slices.row_length,
            slice_lanes=self.slice_lanes,
            pieces=pieces.size,
            piece_depth=depth if self.is_seamless else 0,
            edges=2 * self.tile_strips * pieces.size * self.overhang,
        )
        # Runs are numbered as they lie in memory.
        sheets = "outside" if stepped is slices.rows.axes[-1] else "inside"
        return {
            "count": self.lane_quads,
            "word_lanes": self.word_lanes,
            "columns": slices.columns,
            "sheets": sheets if len(slices.rows.axes) > 1 else "none",
            "width": 1,
            "shared_width": self.word_lanes,
            "along_rows": False,
            "has_spares": True,
        }
