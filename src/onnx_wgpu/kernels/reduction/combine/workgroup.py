"""How a workgroup's threads form *teams*, each of which merges its threads' states into one.

Neighbouring threads must read neighbouring memory. Eight threads in two teams, a and b:

    long rows              columns               short rows, several to a slice
    along=4                across=2, down=4      along=2, across=2, down=2

    a0 a1 a2 a3 ...        a0 b0                 a0 a1 b0 b1
    b0 b1 b2 b3 ...        a1 b1                 a2 a3 b2 b3
                           a2 b2
                           a3 b3

States merge by shuffles within a subgroup, and through workgroup memory beyond it.
"""

from typing import NamedTuple

from onnx_wgpu.core.shapes import ceil_div
from onnx_wgpu.kernels.kernel import Kernel

#: What the estimates take a subgroup for.
SUBGROUP_SIZE = 32


class Geometry(NamedTuple):
    workgroup_size: int
    #: Powers of two, in the order of memory: a team's threads along a row, teams side by side, and
    #: a team's threads on different rows. Spare threads repeat the arrangement as further teams.
    along: int
    across: int
    down: int
    teams: int
    #: Those of one workgroup, its *tile*.
    tile_teams: int
    #: A team's slices.
    width: int = 1

    @property
    def team_size(self) -> int:
        return self.along * self.down

    @property
    def tiles(self) -> int:
        return ceil_div(self.teams, self.tile_teams)

    def steps(self, has_subgroups: bool) -> tuple[int, int]:
        """The merges of a state, and the barriers, by which a team combines its threads'."""
        merges = self.team_size.bit_length() - 1
        if not has_subgroups:
            return merges, merges
        down = min(self.down, max(SUBGROUP_SIZE // (self.along * self.across), 1))
        lanes = min(self.along, SUBGROUP_SIZE) * down
        if lanes == self.team_size:
            return merges, 0
        shuffles = lanes.bit_length() - 1
        collected = ceil_div(self.team_size, lanes * lanes)
        return shuffles + collected + min(shuffles, merges - shuffles), 1

    def connect(self, kernel: Kernel) -> None:
        """Give `workgroup.wgsl.jinja` its parameters."""
        row = self.along * self.across
        kernel.parameters(
            along_mask=self.along - 1,
            across_mask=row - self.along,
            down_mask=row * self.down - row,
            along_bits=self.along.bit_length() - 1,
            across_bits=self.across.bit_length() - 1,
            layer_shift=(row * self.down).bit_length() - 1,
            team_size=self.team_size,
            tile_teams=self.tile_teams,
            teams=self.teams,
            tiles=self.tiles,
        )
