"""Matrix units: which of an adapter's to take, and how a workgroup's subgroups share a product."""

from typing import NamedTuple

from onnx_wgpu.core.capabilities import Capabilities, MatrixUnit

#: Bytes of each row that a kernel stages at a time, and the side that its tiles are multiples of.
ROW_BYTES = 64
LEAST_SIDE = 32
LEAST_WORKGROUP_SIZE = 128


class Grid(NamedTuple):
    """Subgroups stand `down` by `across`, and each holds `rows` by `columns` of the unit's results:

    0 0 1 1      subgroups 0 to 3: down 2, across 2
    0 0 1 1
    2 2 3 3      rows 2, columns 2
    2 2 3 3
    """

    down: int
    across: int
    rows: int
    columns: int

    def subtile(self, unit: MatrixUnit) -> tuple[int, int]:
        """A subgroup's rows and columns, in elements."""
        return self.rows * unit.m, self.columns * unit.n


def unit_for_halves(capabilities: Capabilities) -> MatrixUnit | None:
    """Apple's have no float32 sums of float16, but their float32 operands hold every float16."""
    return _largest(capabilities, "f16") or _largest(capabilities, "f32")


def unit_for_bytes(capabilities: Capabilities) -> MatrixUnit | None:
    return _largest(capabilities, "i8")


def _largest(capabilities: Capabilities, operand: str) -> MatrixUnit | None:
    units = [unit for unit in capabilities.matrix_units if unit.operand == operand and _fits(unit)]
    return max(units, key=lambda unit: unit.m * unit.n * unit.k, default=None)


def _fits(unit: MatrixUnit) -> bool:
    """Whether it divides every tile, a staged row of sums and half a staged row of operands, and
    its loads start at multiples of 8 elements."""
    wholes = LEAST_SIDE, ROW_BYTES // 4, 8 * (ROW_BYTES // 2) // unit.bits
    if any(size < 8 or whole % size for size, whole in zip(unit[1:4], wholes, strict=True)):
        return False
    subgroups, rest = divmod(LEAST_WORKGROUP_SIZE, unit.subgroup_size)
    return rest == 0 and subgroups <= LEAST_SIDE**2 // (unit.m * unit.n)


def grid_for(unit: MatrixUnit, rows: int, columns: int, workgroup_size: int) -> Grid:
    """The one that loads the fewest operands for a result of `rows` by `columns`."""
    subgroups, tall, wide = workgroup_size // unit.subgroup_size, rows // unit.m, columns // unit.n
    grids = [
        Grid(down, subgroups // down, tall // down, wide * down // subgroups)
        for down in range(1, min(subgroups, tall) + 1)
        if subgroups % down == 0 and subgroups // down <= wide
    ]
    return min(grids, key=lambda grid: sum(grid.subtile(unit)))
