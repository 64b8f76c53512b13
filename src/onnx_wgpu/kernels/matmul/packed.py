"""The tiles of `packed.wgsl.jinja`, whose panels hold narrow operands in *pieces* of 16 bytes."""

from typing import NamedTuple

from onnx_wgpu.core.capabilities import Capabilities, MatrixUnit
from onnx_wgpu.kernels.units import ROW_BYTES, Grid, grid_for

PIECE_BYTES = 16
#: Lines in a *sheet*. For matrix units, workgroup memory is an array of sheets.
SHEET_LINES = 32
#: Of the unit's, for one subgroup. Units as small as Apple's come with few registers.
MAX_RESULTS = 16
#: Rows in the grid of threads that sum by dots.
DOTS_DOWN = 16

#: Rows, columns, threads, and the costs that `PlainTile` explains. They are fitted to the float16
#: products and convolutions of eleven models, in place. Codes and bytes keep about that order.
#: Panels are not doubled to save a barrier: with twice the workgroup memory, it ran half as fast.
SHAPES = {
    "units-128": (128, 128, 128, 1000, 500, 8, 2),
    "units-128-light": (128, 128, 256, 780, 780, 7, 1),
    "units-64x128": (64, 128, 128, 1110, 370, 4, 3),
    "units-128x64": (128, 64, 128, 920, 305, 6, 3),
    "units-256x32": (256, 32, 256, 980, 490, 4, 2),
    "units-64": (64, 64, 128, 880, 220, 5, 4),
    "dots-128": (128, 128, 256, 3800, 3300, 2, 1),
    "dots-64": (64, 64, 128, 1700, 850, 2, 1),
}


class PackedTile(NamedTuple):
    rows: int
    columns: int
    threads: int
    lone_ns: int
    busy_ns: int
    store_steps: int
    resident: int
    #: Without one, it sums bytes by `dot4I8Packed`.
    unit: MatrixUnit | None = None
    #: Whether a third panel holds what rounding takes from b, which is multiplied too.
    has_residues: bool = False

    @property
    def bits(self) -> int:
        return self.unit.bits if self.unit else 8

    @property
    def depth(self) -> int:
        return 8 * ROW_BYTES // self.bits

    @property
    def pitch(self) -> int:
        """A line has one piece more than it needs, which puts its neighbours in other banks."""
        return ROW_BYTES // PIECE_BYTES + 1

    @property
    def grid(self) -> Grid:
        """Where dots are summed, it counts threads, and results of one row by four columns."""
        if self.unit:
            return grid_for(self.unit, self.rows, self.columns, self.threads)
        across = self.threads // DOTS_DOWN
        return Grid(DOTS_DOWN, across, self.rows // DOTS_DOWN, self.columns // 4 // across)

    @property
    def slab(self) -> int:
        """The rows of sums that leave through workgroup memory at a time."""
        return self.grid.down * (self.unit.m if self.unit else 1)

    @property
    def lines(self) -> int:
        """Enough for the panels, and in the end for a slab."""
        panels = self.rows + self.columns * (1 + self.has_residues)
        return max(panels, self.slab * self.columns * 4 // ROW_BYTES)

    @property
    def sheet_lines(self) -> int:
        return SHEET_LINES if self.unit else self.lines

    @property
    def sheets(self) -> int:
        return self.lines // self.sheet_lines

    @property
    def sheet_pieces(self) -> int:
        """With spare ones, which put its neighbours in other banks."""
        return self.sheet_lines * self.pitch + 4

    @property
    def parts(self) -> int:
        """A unit's loads count in the array's elements, so those are no longer than its rows."""
        return 2 if self.unit and self.unit.k * self.bits == 64 else 1

    @property
    def workgroup_bytes(self) -> int:
        """Each row and column of bytes also has a total and a zero point."""
        totals = (self.rows + self.columns) * 8 * (self.bits == 8)
        return self.sheets * self.sheet_pieces * PIECE_BYTES + totals

    def fits(self, capabilities: Capabilities) -> bool:
        return (
            self.threads <= capabilities.workgroup_size
            and self.workgroup_bytes <= capabilities.workgroup_bytes
            and self.grid.rows * self.grid.columns <= MAX_RESULTS
        )
