"""How workgroups go over the slices: what the planner needs to know of any way of doing so."""

from abc import ABC, abstractmethod
from collections.abc import Hashable
from dataclasses import dataclass
from typing import ClassVar

from onnx_wgpu.kernels.kernel import Kernel
from onnx_wgpu.kernels.reduce.geometry import Geometry
from onnx_wgpu.kernels.reduce.slices import Slices

Options = dict[str, Hashable]


@dataclass(frozen=True)
class Walk(ABC):
    name: str
    slices: Slices
    geometry: Geometry
    teams: int
    #: The teams of one workgroup.
    tile_teams: int
    team_slices: int
    #: Workgroups that share each tile's slices.
    splits: int
    #: Loads that a thread has in flight.
    unroll: int
    #: Whether rounds of loads that are all valid get code of their own, without masks.
    has_whole_loop: bool
    merges_by_subgroups: bool

    template: ClassVar[str]

    @property
    def shared_states(self) -> int:
        """In workgroup memory."""
        return self.geometry.workgroup_size * self.team_slices

    @abstractmethod
    def connect(self, kernel: Kernel) -> Options:
        """Give the template its parameters, and return its options."""
