"""How a workgroup's threads form teams, so that neighbouring threads read neighbouring memory.

Eight threads in two teams, a and b:

    long rows              columns               short rows, several to a slice
    along=4                across=2, down=4      along=2, across=2, down=2

    a0 a1 a2 a3 ...        a0 b0                 a0 a1 b0 b1
    b0 b1 b2 b3 ...        a1 b1                 a2 a3 b2 b3
                           a2 b2
                           a3 b3
"""

from typing import NamedTuple

from onnx_wgpu.core.capabilities import Capabilities
from onnx_wgpu.core.hardware import Hardware
from onnx_wgpu.core.shapes import ceil_div, ceil_pow2, floor_pow2
from onnx_wgpu.core.symbolic import smallest
from onnx_wgpu.kernels.kernel import Kernel
from onnx_wgpu.kernels.reduce.reducer import Reducer
from onnx_wgpu.kernels.reduce.slices import Slices

SMALLEST_WORKGROUP = 64
#: The least that the memory bus moves.
SECTOR_BYTES = 32


class Geometry(NamedTuple):
    """Threads in the order of memory, fastest first, in powers of two."""

    workgroup_size: int
    #: A team's threads along a row.
    along: int
    #: Teams side by side.
    across: int
    #: A team's threads on different rows.
    down: int

    @property
    def team_size(self) -> int:
        return self.along * self.down

    @property
    def teams(self) -> int:
        """A workgroup's *tile*. Spare threads repeat the arrangement as further teams."""
        return self.workgroup_size // self.team_size

    @staticmethod
    def side_by_side(workgroup_size: int, teams: int) -> "Geometry":
        """At least so many teams, as large as they can be. Neighbours are in different teams."""
        across = ceil_pow2(teams)
        return Geometry(workgroup_size, 1, across, workgroup_size // across)

    def place(self, kernel: Kernel, teams: int, tile_teams: int | None = None) -> int:
        """Give `geometry.wgsl.jinja` its parameters. Returns how many tiles hold all teams.

        With `tile_teams`, a tile has only so many, and the shader needs the option `has_spares`.
        """
        tile_teams = self.teams if tile_teams is None else tile_teams
        tiles = ceil_div(teams, tile_teams)
        row = self.along * self.across
        kernel.parameters(
            along_mask=self.along - 1,
            across_mask=row - self.along,
            down_mask=row * self.down - row,
            along_bits=self.along.bit_length() - 1,
            across_bits=self.across.bit_length() - 1,
            layer_shift=(row * self.down).bit_length() - 1,
            team_size=self.team_size,
            tile_teams=tile_teams,
            teams=teams,
            tiles=tiles,
        )
        return tiles


def largest_team(slices: Slices, workgroup_size: int, line_bytes: int) -> int:
    """The threads that a team can have while a workgroup still reads whole lines of memory."""
    return max(1, workgroup_size // _teams_in_a_line(slices, line_bytes))


def arrange(slices: Slices, workgroup_size: int, team_size: int, line_bytes: int) -> Geometry:
    """`team_size` is a power of two, and not above `largest_team`."""
    if slices.columns:
        across = ceil_pow2(smallest(_teams_side_by_side(slices), workgroup_size // team_size))
        return Geometry(workgroup_size, 1, across, team_size)
    across = _teams_in_a_line(slices, line_bytes)
    along = team_size if across == 1 else floor_pow2(smallest(team_size, slices.row_quads))
    return Geometry(workgroup_size, along, across, team_size // along)


def spread_out(slices: Slices, geometry: Geometry, hardware: Hardware) -> Geometry:
    """Smaller workgroups, if that puts more of the device's multiprocessors to work."""
    while (
        geometry.workgroup_size > SMALLEST_WORKGROUP
        and slices.teams < geometry.teams * hardware.multiprocessors
    ):
        size = geometry.workgroup_size // 2
        if geometry.team_size > largest_team(slices, size, SECTOR_BYTES):
            break
        geometry = arrange(slices, size, geometry.team_size, SECTOR_BYTES)
    return geometry


def largest_workgroup(capabilities: Capabilities, slices: Slices, reducer: Reducer) -> int:
    thread_bytes = reducer.state_bytes * slices.team_slices
    fits = floor_pow2(capabilities.workgroup_bytes // thread_bytes)
    return min(fits, floor_pow2(capabilities.workgroup_size), 1024)


def _teams_side_by_side(slices: Slices) -> int:
    if slices.columns and slices.access in ("aligned", "packed"):
        return ceil_div(slices.neighbours, 4)
    return smallest(slices.neighbours, slices.teams)


def _teams_in_a_line(slices: Slices, line_bytes: int) -> int:
    if slices.columns:
        team_bytes = slices.dtype.nbytes(4 if slices.access in ("aligned", "packed") else 1)
    elif slices.rows.size == 1:
        return 1
    else:
        team_bytes = slices.dtype.nbytes(slices.row_length)
    return min(
        floor_pow2(smallest(line_bytes // team_bytes, 32)),
        ceil_pow2(smallest(_teams_side_by_side(slices), 32)),
    )
