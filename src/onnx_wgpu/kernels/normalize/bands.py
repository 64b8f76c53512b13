"""Holds slices that lie side by side in registers, a word at a time, whatever their alignment.

A *line* is one row of all the neighbouring slices, and a *band* is some of those slices. Threads
sit along a band's *runs*, which are its rows, and step down so that each lane stays in its slice:

    |a b|c d|e .|     a run: three threads, with two 16-bit elements to a word
    |. a|b c|d e|     the next run, with three more threads
    |a b|c d|e .|     the first run's next step

Only the words at a band's edges are shared with other workgroups. A band that is the whole line is
*seamless*: its runs go on into the next row.
"""

from dataclasses import dataclass
from functools import cached_property

from onnx_wgpu.core.layout import Axis, Layout
from onnx_wgpu.core.shapes import ceil_div, ceil_pow2, floor_pow2, round_up
from onnx_wgpu.core.symbolic import always_at_most, always_multiple, largest, smallest
from onnx_wgpu.kernels.kernel import Kernel
from onnx_wgpu.kernels.reduce.geometry import SECTOR_BYTES, Geometry
from onnx_wgpu.kernels.reduce.slices import Slices
from onnx_wgpu.kernels.reduce.walk import Options


def stepped_axis(slices: Slices) -> Axis:
    """The longest reduced axis outside the line. Each index of the others is a *sheet*."""
    return max(reversed(slices.rows.axes), key=lambda axis: axis.size)


@dataclass(frozen=True)
class Banded:
    slices: Slices
    workgroup_size: int
    #: A multiple of 4.
    most_steps: int
    band_slices: int

    @property
    def word_lanes(self) -> int:
        return 2 if self.slices.is_narrow else 1

    @property
    def width(self) -> int:
        return self.band_slices * self.slices.row_length

    @cached_property
    def stepped(self) -> Axis:
        return stepped_axis(self.slices)

    @cached_property
    def is_seamless(self) -> bool:
        is_whole_line = always_at_most(self.slices.neighbours, self.band_slices)
        return is_whole_line and self.stepped is self.slices.rows.axes[-1]

    @cached_property
    def overhang(self) -> int:
        """1 if a run may start in the middle of a word."""
        line = self.slices.neighbours * self.slices.row_length
        starts = (line * self.stepped.size,) if self.is_seamless else (line, self.width)
        return int(not all(always_multiple(start, self.word_lanes) for start in starts))

    @cached_property
    def period_rows(self) -> int:
        """After so many rows, words start at the same place again."""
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
        rows = ceil_div(self.covered_rows, self.most_steps)
        if self.is_seamless:
            # Neighbouring threads should fill two sectors, as long as each keeps four steps.
            filling = 2 * SECTOR_BYTES // self.slices.dtype.nbytes(self.width)
            rows = largest(rows, smallest(filling, ceil_div(self.covered_rows, 4)))
        return round_up(rows, self.period_rows)

    @property
    def held_quads(self) -> int:
        """For each lane. Only the last can reach beyond the rows."""
        counts = range(1, self.most_steps // 4 + 1)
        return next(n for n in counts if 4 * n * self.step_rows >= self.covered_rows)

    @cached_property
    def band_runs(self) -> int:
        sheets = Layout.of(self._sheet_axes).size
        return sheets * (self.step_rows // self.run_rows)

    @cached_property
    def splits(self) -> int:
        """Workgroups that share a band, and so must meet."""
        most = self.workgroup_size // self.run_words
        return 1 if self.band_runs <= most else ceil_div(self.band_runs, most)

    @cached_property
    def split_runs(self) -> int:
        return ceil_div(self.band_runs, self.splits)

    @cached_property
    def bands(self) -> int:
        lines = Layout.of(self.slices.starts.axes[:-1]).size
        return lines * ceil_div(self.slices.neighbours, self.band_slices)

    @cached_property
    def band_threads(self) -> int:
        """Each slice needs a thread for its team too."""
        return largest(self.band_runs * self.run_words, self.band_slices)

    @property
    def is_whole(self) -> bool:
        return self.band_threads <= self.workgroup_size

    @cached_property
    def tile_bands(self) -> int:
        return self.workgroup_size // self.band_threads if self.splits == 1 else 1

    @property
    def tiles(self) -> int:
        return ceil_div(self.bands, self.tile_bands)

    @property
    def tile_slices(self) -> int:
        return self.tile_bands * self.band_slices

    @property
    def slice_lanes(self) -> int:
        return self.split_runs * self.run_rows * self.slices.row_length

    @cached_property
    def geometry(self) -> Geometry:
        """Of the teams that collect each slice from its lanes, and then from its splits."""
        most = floor_pow2(self.workgroup_size // self.tile_slices)
        wanted = largest(ceil_div(self.slice_lanes, 2), self.splits)
        return Geometry(self.workgroup_size, ceil_pow2(smallest(wanted, most)), 1, 1)

    def connect(self, kernel: Kernel) -> Options:
        """Give `banded.wgsl.jinja` its parameters, and return its options."""
        slices, stepped, sheets = self.slices, self.stepped, Layout.of(self._sheet_axes)
        depth = (stepped.size - 1) * stepped.stride
        pieces = sheets if self.is_seamless else slices.rows
        kernel.index("line_start", Layout.of(slices.starts.axes[:-1]))
        kernel.index("sheet_start", sheets)
        kernel.index("piece_start", pieces)
        kernel.parameters(
            run_words=self.run_words,
            run_rows=self.run_rows,
            sheets=sheets.size,
            sheet_runs=self.step_rows // self.run_rows,
            split_runs=self.split_runs,
            band_runs=self.band_runs,
            band_slices=self.band_slices,
            bands=self.bands,
            tile_bands=self.tile_bands,
            line_bands=ceil_div(self.slices.neighbours, self.band_slices),
            line=self.slices.neighbours * slices.row_length,
            width=self.width,
            wrap=self.width if self.is_seamless else self.width + 2,
            rows=stepped.size,
            pitch=stepped.stride,
            reach=depth + self.width,
            step=self.step_rows * stepped.stride // self.word_lanes,
            step_rows=self.step_rows,
            row_length=slices.row_length,
            slice_lanes=self.slice_lanes,
            splits=self.splits,
            pieces=pieces.size,
            piece_depth=depth if self.is_seamless else 0,
            edges=2 * self.tile_bands * pieces.size * self.overhang,
        )
        self.geometry.place(kernel, self.tiles * self.tile_slices, self.tile_slices)
        return {
            "count": self.held_quads,
            "word_lanes": self.word_lanes,
            "columns": slices.columns,
            "sheets": self._sheet_order,
            "width": 1,
            "shared_width": self.word_lanes,
            "along_rows": False,
            "has_spares": True,
        }

    @property
    def _sheet_order(self) -> str:
        """Runs are numbered as they lie in memory."""
        if not self._sheet_axes:
            return "none"
        return "outside" if self.stepped is self.slices.rows.axes[-1] else "inside"

    @cached_property
    def _sheet_axes(self) -> list[Axis]:
        return [axis for axis in self.slices.rows.axes if axis is not self.stepped]
