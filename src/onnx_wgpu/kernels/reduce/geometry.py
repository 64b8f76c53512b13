"""How a workgroup's threads share the cells and items of a reduction."""

from typing import NamedTuple

from onnx_wgpu.core.capabilities import Capabilities
from onnx_wgpu.core.shapes import ceil_div, clamp, floor_pow2
from onnx_wgpu.kernels.kernel import Kernel
from onnx_wgpu.kernels.reduce.groups import Groups
from onnx_wgpu.kernels.reduce.reducer import Reducer


class Geometry(NamedTuple):
    """Threads in the order of memory, fastest first. A cell's *members* are `along * down`."""

    workgroup_size: int
    #: Members along a run.
    along: int
    #: Cells side by side.
    across: int
    #: Members on different runs.
    down: int

    @property
    def members(self) -> int:
        return self.along * self.down

    @property
    def cells(self) -> int:
        """Spare threads repeat the arrangement on further cells."""
        return self.workgroup_size // (self.members * self.across) * self.across

    def place(self, kernel: Kernel, cells: int) -> int:
        """Give `geometry.wgsl.jinja` its parameters. Returns how many workgroups hold all cells."""
        tiles = ceil_div(cells, self.cells)
        kernel.parameters(along=self.along, across=self.across, down=self.down)
        kernel.parameters(members=self.members, tile_cells=self.cells, cells=cells, tiles=tiles)
        return tiles


def most_members(groups: Groups, workgroup_size: int, line_bytes: int) -> int:
    """The members that a cell can have while a workgroup still reads whole lines of memory."""
    return max(1, workgroup_size // _neighbours(groups, line_bytes))


def arrange(groups: Groups, workgroup_size: int, members: int, line_bytes: int) -> Geometry:
    """Threads with at least `members` to a cell, which must not be above `most_members`."""
    if groups.columns:
        across = clamp(_row_cells(groups), 1, workgroup_size // members)
        return Geometry(workgroup_size, 1, across, members)
    across, along = _neighbours(groups, line_bytes), groups.run_items
    down = ceil_div(members, along)
    if across == 1 or along * across * down > workgroup_size:
        return Geometry(workgroup_size, members, 1, 1)
    return Geometry(workgroup_size, along, across, down)


def largest_workgroup(capabilities: Capabilities, groups: Groups, reducer: Reducer) -> int:
    thread_bytes = reducer.state_bytes * (4 if groups.columns else 1)
    fits = floor_pow2(capabilities.workgroup_bytes // thread_bytes)
    return min(fits, floor_pow2(capabilities.workgroup_size), 1024)


def _row_cells(groups: Groups) -> int:
    """Cells that lie side by side in memory."""
    side_by_side = groups.starts.axes[-1].size
    if groups.columns and groups.cut != "quartered":
        return ceil_div(side_by_side, 4)
    return min(side_by_side, groups.cells)


def _neighbours(groups: Groups, line_bytes: int) -> int:
    """How many cells side by side fill a line."""
    if groups.columns:
        cell_bytes = groups.quad_bytes // (4 if groups.cut == "quartered" else 1)
    elif groups.runs.size == 1:
        return 1
    else:
        cell_bytes = groups.dtype.nbytes(groups.run)
    return clamp(line_bytes // cell_bytes, 1, min(_row_cells(groups), 32))
