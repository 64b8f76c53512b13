"""The forms of the product, and which one a problem takes. Times are an H100's.

    matvec   One vector at a time.
    skinny   Four or eight at a time, which share the loading and the unpacking of each weight.
    units    16 or 32 of float16, on matrix units.

A *piece* is the codes of one load, all of one block. In the first two forms a *team* of threads
takes a few rows, and each thread the same piece of all of them, so that they share its part of the
vectors:

    thread    0     1     2     3  |  0     1   ...
    row 0   piece piece piece piece|piece piece
    row 1   piece piece piece piece|piece piece
            <------- a step ------>

No form splits the depth among workgroups, so that none needs a dispatch to merge.
"""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from onnx_wgpu.core.capabilities import Capabilities, MatrixUnit
from onnx_wgpu.core.shapes import ceil_div, ceil_pow2, clamp
from onnx_wgpu.core.tuning import tunable
from onnx_wgpu.kernels.matvec.codes import Codes
from onnx_wgpu.kernels.units import Grid

WORKGROUP_SIZE = 256
#: A team's threads and rows, from the most work for a thread to the least. In us:
#:
#:     rows by depth    32, 4    64, 4    64, 2    64, 1
#:     128256 by 2048    74.8     86.9    100.5    152.0
#:     4096 by 4096       9.8      9.0      8.3      9.5
#:     2048 by 2048       6.3      5.3      5.0      4.8
#:
#: Those teams added up through subgroups. That was no quicker than through workgroup memory.
TEAMS = (32, 4), (64, 4), (64, 2), (64, 1), (128, 1)
#: Workgroup memory for each thread's sums: at most four products, and the squares.
SUMS_BYTES = 5 * 4 * WORKGROUP_SIZE
#: The same for the skinny form, by the depth of a step. Each workgroup stages all the vectors, so
#: it takes as many rows as it can. For 8 vectors, 14336 by 4096 takes 55 us with either of the
#: first two; 4096 by 14336 takes 174 with the first, and 63 with the fourth.
SKINNY_TEAMS = (256, 4), (256, 2), (512, 2), (1024, 2), (1024, 1)
#: The vectors of a tile. It takes the first that holds them all, or else the last. At 14336 by
#: 4096 a tile of each takes 39 and 54 us, and on matrix units 48 and 64.
SKINNY_VECTORS, UNITS_VECTORS = (4, 8), (16, 32)
#: Subgroups that share the depth on matrix units.
SHEETS = 8


@dataclass(frozen=True)
class MatVecTunables:
    #: It takes the first team that gives this many threads, on the reference GPU. The skinny form
    #: has several times the work for each, and asks for half as many.
    threads: int = tunable(98_304, 1, 49_152, 196_608, 393_216)


@dataclass(frozen=True)
class SkinnyTunables(MatVecTunables):
    #: One that the adapter or the operands rule out is taken for "auto".
    variant: str = tunable("auto", "skinny", "units")


class Form(NamedTuple):
    name: str
    workgroup_size: int
    #: A workgroup's rows of each matrix, and its vectors.
    rows: int
    vectors: int
    options: dict[str, Hashable]


class Problem(NamedTuple):
    vectors: int
    codes: Codes
    matrices: int
    capabilities: Capabilities

    def one_at_a_time(self, tunables: MatVecTunables) -> Form:
        codes = self.codes
        staged = (self.capabilities.workgroup_bytes - SUMS_BYTES) // (4 * codes.piece_size)
        teams = [(size, rows) for size, rows in TEAMS if size <= staged]
        return self._in_teams("matvec", teams, 1, tunables.threads)

    def together(self, tunables: SkinnyTunables, unit: MatrixUnit | None) -> Form:
        """With a unit, the vectors are float16 and the weights may be rounded to it."""
        is_many = tunables.variant == "units" or self.vectors > SKINNY_VECTORS[0]
        form = self._on_units(unit) if unit and is_many and tunables.variant != "skinny" else None
        return form or self._skinny(tunables)

    def _skinny(self, tunables: MatVecTunables) -> Form:
        vectors, room = self._tile_vectors(SKINNY_VECTORS), self.capabilities.workgroup_bytes
        teams = [
            (size, max(rows, self.matrices))
            for depth, rows in SKINNY_TEAMS
            if (size := depth // self.codes.piece_size) <= WORKGROUP_SIZE // 4
            and 4 * vectors * (depth + WORKGROUP_SIZE // 2) <= room
        ]
        form = self._in_teams("skinny", teams, vectors, tunables.threads // 2)
        return form._replace(
            options=form.options | {"unrolls": not self.capabilities.compiles_slowly}
        )

    def _in_teams(
        self, name: str, teams: Sequence[tuple[int, int]], vectors: int, threads: int
    ) -> Form:
        """Few rows would leave the GPU idle, so more threads share each one's depth."""
        rows = self.matrices * self.codes.rows * ceil_div(self.vectors, vectors)
        threads, pieces = self.capabilities.hardware.scaled(threads), ceil_pow2(self.codes.pieces)
        teams = [(clamp(pieces, 8, size), each) for size, each in teams]
        size, each = next((x for x in teams if rows * x[0] >= threads * x[1]), teams[-1])
        each = ceil_div(each, self.matrices)
        options: dict[str, Hashable] = {"team_size": size, "team_rows": each}
        return Form(name, WORKGROUP_SIZE, WORKGROUP_SIZE // size * each, vectors, options)

    def _on_units(self, unit: MatrixUnit) -> Form | None:
        lines, capabilities = unit.subgroup_size, self.capabilities

        def sheet_length(vectors: int) -> int:
            """In elements of 16 bytes: for the operands, or else the sums."""
            return max((lines + vectors) * 5, vectors * (lines // 4 + 1)) | 1

        room = capabilities.workgroup_bytes // (16 * SHEETS)
        counts = [n for n in UNITS_VECTORS if sheet_length(n) <= room and n % unit.m == 0]
        fits = (
            lines % unit.n == 0
            and 8 <= lines <= 64
            and SHEETS * lines <= capabilities.workgroup_size
        )
        is_in_eights = self.codes.depth % 8 == 0 and self.codes.piece_size % 8 == 0
        if not (counts and fits and is_in_eights and unit.operand == "f16"):
            return None
        vectors = self._tile_vectors(counts)
        grid = Grid(1, 1, vectors // unit.m, lines // unit.n)
        options: dict[str, Hashable] = {
            "unit": unit,
            "grid": grid,
            "sheet_length": sheet_length(vectors),
        }
        return Form("units", SHEETS * lines, lines // self.matrices, vectors, options)

    def _tile_vectors(self, counts: Sequence[int]) -> int:
        return next((count for count in counts[:-1] if self.vectors <= count), counts[-1])
