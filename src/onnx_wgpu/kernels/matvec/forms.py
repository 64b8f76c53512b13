"""The forms of the product, and which one a problem takes. Times are an H100's.

    matvec   One vector at a time.
    dots     The same in integers, where the vector may be quantized.
    skinny   Four or eight at a time, which share the loading and the unpacking of each weight.
    units    16 or 32 of float16, on matrix units.

A *piece* is the codes of one load, all of one block. In the first three forms a *team* of threads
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
#: The same with packed dots. 28672 by 4096 takes 31 us, and 37 in floats; 18432 by 2560, 16 and 21.
DOTS_TEAMS = (16, 4), (32, 4), (64, 4), (64, 2), (128, 2)
#: The same for the skinny form, by the depth of a step. Each workgroup stages all the vectors, so
#: it takes as many rows as it can. For 8 vectors, 14336 by 4096 takes 55 us with either of the
#: first two; 4096 by 14336 takes 174 with the first, and 63 with the fourth.
SKINNY_TEAMS = (256, 4), (256, 2), (512, 2), (1024, 2), (1024, 1)
#: The vectors of a tile. It takes the first that holds them all, or else the last. At 14336 by
#: 4096 a tile of each takes 39 and 54 us, and on matrix units 45 and 60.
SKINNY_VECTORS, UNITS_VECTORS = (4, 8), (16, 32)
#: Subgroups down the rows and across the depth on matrix units, and how many workgroups each asks
#: for. A prototype took these us for 8 vectors:
#:
#:     rows by depth     4, 1    2, 4    1, 8
#:     16384 by 2048     20.2    22.8    28.3
#:     4096 by 4096      29.0    12.2    14.0
#:     2048 by 8192      53.0    19.7    13.5
UNITS_GRIDS = {(4, 1): 256, (2, 4): 96, (1, 8): 1}
#: Workgroup memory for each thread's sums: at most four products, and the squares.
SUMS_BYTES = 5 * 4
#: With packed dots a thread stages eight elements a round, in 18 bytes, for up to two rounds.
DOTS_ROUNDS, EIGHT_BYTES = 2, 18


@dataclass(frozen=True)
class MatVecTunables:
    #: It takes the first team that gives this many threads, on the reference GPU. The dots and
    #: the skinny form stage more for each team, and ask for half as many.
    threads: int = tunable(98_304, 1, 49_152, 196_608, 393_216)


@dataclass(frozen=True)
class DotsTunables(MatVecTunables):
    variant: str = tunable("dots", "matvec")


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
        room = self.capabilities.workgroup_bytes - SUMS_BYTES * WORKGROUP_SIZE
        staged = room // (4 * self.codes.piece_size)
        teams = [(size, rows) for size, rows in TEAMS if size <= staged]
        return self._in_teams("matvec", teams, 1, tunables.threads)

    def on_dots(self, tunables: DotsTunables) -> Form:
        if tunables.variant == "matvec":
            return self.one_at_a_time(tunables)
        capabilities, pieces = self.capabilities, self.codes.pieces
        # A long vector is staged for twice the rows, unless that loads the GPU less evenly.
        room = capabilities.workgroup_bytes // (SUMS_BYTES + DOTS_ROUNDS * EIGHT_BYTES)
        is_long = 4 * pieces > DOTS_ROUNDS * WORKGROUP_SIZE
        may_widen = is_long and min(room, capabilities.workgroup_size) >= 2 * WORKGROUP_SIZE
        sizes = [*[2 * WORKGROUP_SIZE] * may_widen, WORKGROUP_SIZE]
        forms = [
            self._in_teams("dots", DOTS_TEAMS, 1, tunables.threads // 2, size) for size in sizes
        ]
        form = min(forms, key=self._busiest)
        size = form.workgroup_size
        rounds = min(ceil_div(4 * pieces, size), DOTS_ROUNDS)
        options = {"rounds": rounds, "has_chunks": 4 * pieces > rounds * size}
        return form._replace(options=form.options | options)

    def together(self, tunables: SkinnyTunables, unit: MatrixUnit | None) -> Form:
        """With a unit, the vectors are float16 and the weights may be rounded to it."""
        is_many = tunables.variant == "units" or self.vectors > SKINNY_VECTORS[0]
        is_wanted = is_many and tunables.variant != "skinny"
        form = self._on_units(unit, tunables) if unit and is_wanted else None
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
        self,
        name: str,
        teams: Sequence[tuple[int, int]],
        vectors: int,
        threads: int,
        workgroup_size: int = WORKGROUP_SIZE,
    ) -> Form:
        """Few rows would leave the GPU idle, so more threads share each one's depth."""
        rows = self.matrices * self.codes.rows * ceil_div(self.vectors, vectors)
        threads, pieces = self.capabilities.hardware.scaled(threads), ceil_pow2(self.codes.pieces)
        teams = [(clamp(pieces, 8, size), each) for size, each in teams]
        size, each = next((x for x in teams if rows * x[0] >= threads * x[1]), teams[-1])
        each = ceil_div(each, self.matrices)
        options: dict[str, Hashable] = {"team_size": size, "team_rows": each}
        return Form(name, workgroup_size, workgroup_size // size * each, vectors, options)

    def _on_units(self, unit: MatrixUnit, tunables: MatVecTunables) -> Form | None:
        is_in_eights = self.codes.depth % 8 == 0 and self.codes.piece_size % 8 == 0
        lines = max(unit.subgroup_size // 2, unit.n)
        if not is_in_eights or unit.operand != "f16" or unit.subgroup_size % lines:
            return None
        vectors, capabilities = self._tile_vectors(UNITS_VECTORS), self.capabilities
        if vectors % unit.m:
            return None
        # In elements of 16 bytes. A sheet of weights holds the sums in the end.
        pitch = 4 * unit.subgroup_size // lines + 1
        lengths = max(lines * pitch, vectors * (lines // 4 + 1)) | 1, vectors * pitch | 1
        form = None
        for (down, across), wanted in UNITS_GRIDS.items():
            size, rows = down * across * unit.subgroup_size, down * lines // self.matrices
            nbytes = 16 * across * (down * lengths[0] + lengths[1])
            if size > capabilities.workgroup_size or nbytes > capabilities.workgroup_bytes:
                continue
            grid = Grid(down, across, vectors // unit.m, lines // unit.n)
            options: dict[str, Hashable] = {"unit": unit, "grid": grid, "sheet_lengths": lengths}
            form = Form("units", size, rows, vectors, options)
            wanted = wanted * tunables.threads // MatVecTunables.threads
            if ceil_div(self.codes.rows, rows) >= capabilities.hardware.scaled(wanted):
                break
        return form

    def _busiest(self, form: Form) -> int:
        """The rows of the multiprocessor that gets the most."""
        groups = ceil_div(self.codes.rows, form.rows) * self.vectors
        return ceil_div(groups, self.capabilities.hardware.multiprocessors) * form.rows

    def _tile_vectors(self, counts: Sequence[int]) -> int:
        return next((count for count in counts[:-1] if self.vectors <= count), counts[-1])
