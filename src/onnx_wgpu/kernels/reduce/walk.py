"""How workgroups go over the slices: what the planner needs to know of any way of doing so."""

from abc import ABC, abstractmethod
from collections.abc import Hashable
from dataclasses import dataclass, replace
from typing import ClassVar, Self

from onnx_wgpu.core.shapes import ceil_div
from onnx_wgpu.kernels.kernel import Kernel
from onnx_wgpu.kernels.reduce.geometry import Geometry
from onnx_wgpu.kernels.reduce.slices import Slices

Options = dict[str, Hashable]


@dataclass(frozen=True, kw_only=True)
class Walk(ABC):
    name: str
    slices: Slices
    geometry: Geometry
    teams: int
    #: The teams of one workgroup.
    tile_teams: int
    team_slices: int
    #: Loads that a thread has in flight.
    unroll: int
    #: Whether rounds of loads that are all valid get code of their own, without masks.
    has_whole_loop: bool = True
    merges_by_subgroups: bool = True
    #: Workgroups that share each tile's slices.
    splits: int = 1

    template: ClassVar[str]

    def in_splits(self, splits: int) -> Self:
        return replace(self, splits=splits)

    @property
    def tiles(self) -> int:
        return ceil_div(self.teams, self.tile_teams)

    @property
    def loads_quads(self) -> bool:
        return self.slices.loads_quads

    @property
    def shared_states(self) -> int:
        """In workgroup memory."""
        return self.geometry.workgroup_size * self.team_slices

    @abstractmethod
    def connect(self, kernel: Kernel) -> Options:
        """Give the template its parameters, and return its options."""
