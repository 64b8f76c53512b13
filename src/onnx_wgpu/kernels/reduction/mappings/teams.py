"""Each team of threads reads its own slice, or among columns four slices, a quad at a time."""

from collections.abc import Iterator
from functools import cached_property
from math import inf
from typing import ClassVar

from onnx_wgpu.core.shapes import ceil_div, ceil_pow2, floor_pow2
from onnx_wgpu.core.symbolic import smallest
from onnx_wgpu.kernels.kernel import Kernel
from onnx_wgpu.kernels.reduction.combine.workgroup import SUBGROUP_SIZE, Geometry
from onnx_wgpu.kernels.reduction.costs import Work, lines_of
from onnx_wgpu.kernels.reduction.mappings.mapping import Mapping, Options, workgroup_sizes
from onnx_wgpu.kernels.reduction.problem import LINE_BYTES, SECTOR_BYTES, Access, Problem
from onnx_wgpu.kernels.reduction.schedule import Loads, Schedule

#: Rows shorter than this, in elements, are tried strided. It gains up to 2.9 times, 1.2 from 8 on.
SHORT_ROW = 16


class Teams(Mapping):
    """What reading and keeping have in common: where the quads lie."""

    stores: ClassVar[bool]

    @cached_property
    def access(self) -> Access:
        return "strided" if self.schedule.loads == "strided" else self.slices.access(self.stores)

    @property
    def is_gathered(self) -> bool:
        return self.access in ("quartered", "strided")

    @property
    def name(self) -> str:
        return (
            "strided" if self.access == "strided" else "columns" if self.slices.columns else "rows"
        )

    @property
    def loads_quads(self) -> bool:
        return self.access == "aligned" or (self.access == "packed" and not self.slices.columns)

    @property
    def width(self) -> int:
        return 4 if self.slices.columns and self.access != "strided" else 1

    @cached_property
    def teams(self) -> int:
        slices = self.slices
        if slices.columns and self.access == "packed":
            return slices.count // slices.innermost * ceil_div(slices.innermost, 4)
        return ceil_div(slices.count, self.width)

    @property
    def has_whole_results(self) -> bool:
        """Whether a team's four slices are one quad of the result."""
        is_one_row = len(self.slices.starts.axes) == 1 and self.access == "packed"
        return self.width == 4 and (self.access == "aligned" or is_one_row)

    @cached_property
    def row_quads(self) -> int:
        slices = self.slices
        if slices.columns or self.access == "strided":
            return slices.row_length
        # A packed row is covered by the aligned quads that it touches.
        overhang = 3 if self.access == "packed" and slices.count > 1 else 0
        return ceil_div(slices.row_length + overhang, 4)

    @cached_property
    def quads(self) -> int:
        """Of each team."""
        return (
            ceil_div(self.slices.row_count, 4 if self.access == "strided" else 1) * self.row_quads
        )

    @cached_property
    def geometry(self) -> Geometry:
        size, team, across = (
            self.schedule.workgroup_size,
            self.schedule.team_size,
            self.schedule.across,
        )
        along = team if across == 1 else floor_pow2(smallest(team, self.row_quads))
        along = 1 if self.slices.columns else along
        return Geometry(size, along, across, team // along, self.teams, size // team, self.width)

    def side_by_side(self, nbytes: int) -> int:
        """The teams whose rows together have about this many bytes, if there are enough."""
        slices = self.slices
        if not slices.has_rows:
            return 1
        columns = 4 if slices.columns and self.access in ("aligned", "packed") else 1
        teams = min(ceil_div(slices.neighbours, columns), self.teams)
        return min(
            floor_pow2(nbytes // slices.dtype.nbytes(columns * slices.row_length)), ceil_pow2(teams)
        )

    @classmethod
    def arrangements(cls, problem: Problem) -> Iterator[tuple[Schedule, int]]:
        """Each way to form teams that reads whole sectors, with the quads of a thread."""
        slices = problem.slices
        ways: list[Loads] = ["quads"]
        ways += ["strided"] * (slices.has_rows and slices.row_length < SHORT_ROW)
        for loads in ways:
            any_size = cls(problem, Schedule("teams", 0, loads=loads))
            fewest = min(any_size.side_by_side(SECTOR_BYTES), SUBGROUP_SIZE)
            most = any_size.side_by_side(1 << 20 if slices.columns else 2 * LINE_BYTES)
            for size in workgroup_sizes(problem, any_size.width * problem.reducer.state_bytes):
                team = min(size // fewest, ceil_pow2(any_size.quads))
                while team:
                    across = min(most, size // team)
                    yield (
                        Schedule("teams", size, 1, team, across, loads=loads),
                        ceil_div(any_size.quads, team),
                    )
                    team //= 2

    @property
    def lines(self) -> float:
        """The cache lines that a subgroup touches by one request: some teams, on some rows."""
        slices, geometry = self.slices, self.geometry
        request = slices.dtype.nbytes(1 if self.is_gathered else 4)
        pitch = request if slices.columns else slices.dtype.nbytes(slices.row_length)
        along = min(geometry.along, SUBGROUP_SIZE)
        if not slices.has_rows:
            return lines_of(SUBGROUP_SIZE // along, min(along * request, pitch), pitch)
        across = min(geometry.across, SUBGROUP_SIZE // along)
        side = lines_of(across, min(along * request, pitch), pitch) * LINE_BYTES
        down = slices.rows.axes[-1].stride * (4 if self.access == "strided" else 1)
        return lines_of(SUBGROUP_SIZE // (along * across), side, slices.dtype.nbytes(down))

    def reading(self, workgroups: int, rounds: int) -> Work:
        """The work of reading the elements, and of combining a team's states."""
        slices, geometry, access = self.slices, self.geometry, self.access
        run = 4 * geometry.team_size * self.schedule.items
        if slices.has_rows:
            run = geometry.across * slices.row_length * (1 if self.is_gathered else self.width)
        is_whole = run >= slices.row_length * (slices.neighbours if slices.has_rows else 1)
        is_masked = self.width == 1 and access != "aligned"
        merges, barriers = geometry.steps(self.problem.capabilities.subgroups)
        outer_rows = (len(slices.rows.axes) - 1) * (4 if access == "strided" else 1)
        return Work(
            workgroups,
            geometry.workgroup_size,
            slices.nbytes,
            run_bytes=inf if is_whole else slices.dtype.nbytes(run),
            is_ragged=slices.dtype.nbytes(slices.innermost) % SECTOR_BYTES != 0,
            rounds=rounds,
            items=self.schedule.items,
            requests=4 if self.is_gathered else 1 if self.loads_quads else 2,
            lines=self.lines,
            divisions=outer_rows + (slices.has_rows and not slices.columns),
            masks=is_masked and (slices.has_rows or self.stores or rounds <= 2),
            setup=(len(slices.starts.axes) - 1) * (self.width if self.is_gathered else 1),
            states=self.width,
            merges=merges * self.width,
            barriers=barriers,
            finishes=self.width,
        )

    def connect(self, kernel: Kernel) -> Options:
        """Give `teams_indices.wgsl.jinja` its parameters, and return its options."""
        slices, is_packed = self.slices, self.access == "packed"
        self.geometry.connect(kernel)
        kernel.index("slice_start", slices.starts)
        if slices.has_rows:
            kernel.index("row_start", slices.rows)
        kernel.parameters(slices=slices.count, innermost=slices.innermost, rows=slices.row_count)
        kernel.parameters(row_length=slices.row_length, row_quads=self.row_quads, quads=self.quads)
        return {
            "count": self.schedule.items,
            "columns": slices.columns,
            "width": self.width,
            "whole_results": self.has_whole_results,
            "along_rows": not slices.columns,
            "access": self.access,
            "has_rows": slices.has_rows,
            "has_head": is_packed and self.stores,
            "rotates": is_packed and not (slices.has_rows or self.stores),
        }
