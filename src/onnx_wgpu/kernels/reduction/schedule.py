"""A schedule: all the choices by which a reduction's work is divided."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

from onnx_wgpu.core.tuning import tunable

#: Each has a file in `mappings/`.
MappingName = Literal["thread", "teams", "column-tiles", "shared-tiles"]
#: A quad is four neighbours, or one place in four rows. The latter never meets a ragged end.
Loads = Literal["quads", "strided"]
#: Where the states of a slice's splits become one.
#:   workgroup        there is one split
#:   last-workgroup   in the workgroup that ends last, through the mailbox
#:   second-pass      in a dispatch of its own
#:   transform        in each workgroup of a normalization's second read
Combine = Literal["workgroup", "last-workgroup", "second-pass", "transform"]
#: Where a normalization's elements wait for their statistics. A reduction keeps "nothing".
Keep = Literal["nothing", "registers", "shared", "reread"]


class Schedule(NamedTuple):
    mapping: MappingName
    workgroup_size: int
    #: Quads that a thread has in flight, or keeps. In a column tile, words.
    items: int = 1
    #: Threads that share a slice, or four slices among columns.
    team_size: int = 1
    #: Teams side by side in memory. In a column tile, slices.
    across: int = 1
    #: Reduced axes that lie outside a shared tile's own axis, and so cut it into pieces.
    outer_axes: int = 0
    loads: Loads = "quads"
    #: Workgroups that share a slice.
    splits: int = 1
    combine: Combine = "workgroup"
    keep: Keep = "nothing"

    @property
    def variant(self) -> str:
        """Its kind, as the tunable names it."""
        if self.keep == "reread":
            return "two-pass" if self.combine == "transform" else "flat"
        return self.mapping


@dataclass(frozen=True)
class Tunables:
    """What `onnx-wgpu tune` may ask for. Each narrows the schedules, unless none would be left."""

    variant: str = tunable("auto", "thread", "teams")
    loads: str = tunable("auto", "quads", "strided")
    combine: str = tunable("auto", "workgroup", "last-workgroup", "second-pass")
    workgroup_size: int = tunable(0, 64, 128, 256, 512)
    items: int = tunable(0, 2, 4, 8, 16)


@dataclass(frozen=True)
class NormalizeTunables(Tunables):
    variant: str = tunable("auto", "teams", "column-tiles", "shared-tiles", "two-pass", "flat")
