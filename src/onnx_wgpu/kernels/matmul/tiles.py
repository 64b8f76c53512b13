"""The tiles of a product, and which of them should finish first. Times are an H100's.

plain     A thread sums a block of results, one 32-bit product at a time.
units     The operands are packed into 16 or 8 bits, and subgroups multiply them on matrix units.
dots      They are packed into 8 bits, and a thread sums four products in one instruction.
unstaged  As plain, but each thread loads its own operands. It is for slow workgroup memory.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from math import prod
from typing import Literal, NamedTuple

from onnx_wgpu.core.capabilities import Capabilities, MatrixUnit
from onnx_wgpu.core.dtypes import DType
from onnx_wgpu.core.hardware import Hardware
from onnx_wgpu.core.shapes import ceil_div, clamp
from onnx_wgpu.core.symbolic import Symbolic, formula, largest, may_vary, real, smallest
from onnx_wgpu.core.tuning import size_class, tunable
from onnx_wgpu.kernels.call import Context
from onnx_wgpu.kernels.matmul.packed import SHAPES, PackedTile
from onnx_wgpu.kernels.units import unit_for_bytes, unit_for_halves

#: What a kernel may take the operands for.
#:   words   32 bits each
#:   halves  both may be rounded to float16
#:   mixed   a is float16, and b must keep about the precision of float32
#:   bytes   8-bit integers, less their zero points
#:   blocks  signed bytes, with a scale for each 32 of them
Operands = Literal["words", "halves", "mixed", "bytes", "blocks"]


class Product(NamedTuple):
    batches: int
    m: int
    n: int
    k: int
    #: Of the sums: float32, int32 or uint32.
    dtype: DType
    operands: Operands = "words"


class PlainTile(NamedTuple):
    """256 threads and 16 KiB: two panels of `side` by `depth`.

    A thread sums `each` by `each` outputs. Where that leaves threads over, they form slices, and
    each slice takes a part of the depth.
    """

    side: int
    depth: int
    each: int
    #: Nanoseconds for one step of `depth` with a multiprocessor to itself, and when it is busy.
    lone_ns: int
    busy_ns: int
    #: The time to store the tile, in steps of `depth`.
    store_steps: int
    #: Workgroups that share a multiprocessor. They end together, so a last wave is a whole one.
    resident: int

    @property
    def rows(self) -> int:
        return self.side

    @property
    def columns(self) -> int:
        return self.side

    @property
    def threads(self) -> int:
        return 256

    def run(self, along_k: tuple[bool, bool]) -> int:
        """How many threads load neighbouring quads along the depth.

        More than a pair must be swizzled in workgroup memory. Tile 32 then takes 74 us for 88 in
        a convolution, and tile 128 takes 585 for 658; but 480 for 462 if one panel has no runs.
        """
        return min(self.depth // 4, 8) if self.side < 128 or all(along_k) else 2


class UnstagedTile(NamedTuple):
    """A thread sums 4 by 4 outputs, and takes four depths in a step."""

    side: int = 32
    depth: int = 4

    @property
    def rows(self) -> int:
        return self.side

    @property
    def columns(self) -> int:
        return self.side

    @property
    def threads(self) -> int:
        return (self.side // 4) ** 2


StagedTile = PlainTile | PackedTile
Tile = StagedTile | UnstagedTile
PLAIN_TILES = {
    "128": PlainTile(128, 16, 8, 2060, 1690, 2, 2),
    "64": PlainTile(64, 32, 8, 1300, 1010, 2, 1),
    "32": PlainTile(32, 64, 4, 1200, 740, 1, 1),
}
#: The cost of adding up the parts of a split depth: nanoseconds beyond a bare dispatch, and for
#: each value, the bytes that the bus would move in its time.
MERGE_NS = 1000
MERGE_BYTES = 6.0
SPLITS = (1, 2, 3, 4, 6, 8, 16, 32, 64)
#: A thread makes no more steps than this, which keeps within llvmpipe's limit on loops.
MAX_STEPS = 4096
#: Repacking reads and writes each element once more, and is a dispatch of its own. These estimate
#: how many products an element, and how many the whole, must have to repay that.
LEAST_REUSE = 256
LEAST_PRODUCTS = 1 << 29


@dataclass(frozen=True)
class ProductTunables:
    tile: str = tunable("auto", *PLAIN_TILES)
    #: Workgroups that share the depth of one tile. 0 leaves it to the planner.
    splits: int = tunable(0, 1, 2, 4, 8, 16)


@dataclass(frozen=True)
class NarrowProductTunables(ProductTunables):
    #: One that the adapter or the operands rule out is taken for "auto".
    tile: str = tunable("auto", *SHAPES, *PLAIN_TILES)
    #: Whether an operand that a packed tile cannot move in pieces is first copied so that it can.
    repack: str = tunable("auto", "always", "never")


class Tiling(NamedTuple):
    name: str
    tile: Tile
    splits: int


def choose_tiling(
    context: Context, template: str, product: Product, *, copies: bool = False, oblong: bool = False
) -> Tiling:
    """With `copies`, both panels are moved as they are stored, which takes few registers.

    With `oblong`, tiles that have more rows than columns contend too, for float16.
    """
    tunables = _tunables(context, template, product)
    packed = dict(_packed_tiles(product, context.capabilities))
    tiles: dict[str, StagedTile] = {**PLAIN_TILES, **packed}
    if context.capabilities.slow_workgroup_memory and tunables.tile not in tiles:
        tile = UnstagedTile()
        return Tiling("unstaged", tile, clamp(tunables.splits, *_split_range(product.k, tile)))
    names = [tunables.tile] if tunables.tile in tiles else _contenders(tiles, copies)
    if oblong and tunables.tile not in tiles and product.operands == "halves":
        names += [name for name in _oblong(product) if name in tiles]
    number, splits = _quickest(product, [tiles[n] for n in names], tunables, context.hardware)
    return Tiling(names[number], tiles[names[number]], splits)


def repays_repacking(context: Context, template: str, product: Product, reuse: int) -> bool:
    """Whether to copy an operand into pieces first. Each of its elements is in `reuse` products."""
    tunables = _tunables(context, template, product)
    assert isinstance(tunables, NarrowProductTunables)
    if tunables.repack != "auto":
        return tunables.repack == "always"
    products = prod(map(real, product[:4]))
    return reuse >= LEAST_REUSE and products >= context.hardware.scaled(LEAST_PRODUCTS)


def _tunables(context: Context, template: str, product: Product) -> ProductTunables:
    is_narrow = product.operands != "words"
    sizes = "x".join(str(size_class(size)) for size in product[:4])
    problem = f"{template}/{product.operands if is_narrow else product.dtype}/{sizes}"
    return context.tuning.choose(
        problem, NarrowProductTunables() if is_narrow else ProductTunables()
    )


def unit_for(product: Product, capabilities: Capabilities) -> MatrixUnit | None:
    if product.operands in ("halves", "mixed"):
        return unit_for_halves(capabilities)
    return unit_for_bytes(capabilities) if product.operands == "bytes" else None


def _packed_tiles(product: Product, capabilities: Capabilities) -> Iterator[tuple[str, PackedTile]]:
    unit = unit_for(product, capabilities)
    has_dots = capabilities.packed_dots and product.operands in ("bytes", "blocks")
    for name, shape in SHAPES.items():
        if unit and name.startswith("units"):
            has_residues = product.operands == "mixed" and unit.operand == "f16"
            tile = PackedTile(*shape, unit, has_residues)
        elif has_dots and name.startswith("dots"):
            tile = PackedTile(*shape)
        else:
            continue
        if tile.fits(capabilities):
            yield name, tile


def _contenders(tiles: Mapping[str, StagedTile], copies: bool) -> list[str]:
    """Few, since each that some size picks is one more shader."""
    if "units-64" in tiles:
        large = ["units-128", "units-128-light"][0 if copies else 1 :]
        return [*[name for name in large if name in tiles][:1], "units-64"]
    if "dots-128" in tiles:
        return ["dots-128", "dots-64", "32"]
    return list(PLAIN_TILES)


def _oblong(product: Product) -> list[str]:
    """The narrowest contends only where a tile twice as wide would have more empty columns."""
    is_narrow = not may_vary(product.n) and product.n <= 96 and ceil_div(product.n, 32) % 2 == 1
    return ["units-128x64", *["units-256x32"] * is_narrow]


def _quickest(
    product: Product, tiles: Sequence[StagedTile], tunables: ProductTunables, hardware: Hardware
) -> tuple[int, int]:
    """The number of the tile, and of the parts of the depth, that should finish first.

    The choice is one formula: the least of estimates that carry their tile and their splits in
    their lowest digits. So only another tile, or the need for a merge, is another alternative.
    """
    radix = max(SPLITS) + 1
    digits = len(tiles) * radix
    merge = (round(hardware.dispatch_us * 1000) + MERGE_NS) * digits
    values_per_ns = max(1, int(hardware.bytes_per_us / MERGE_BYTES / 1000))
    merge_per_part = real(ceil_div(prod(product[:3]), values_per_ns)) * digits
    estimates = []
    for number, tile in enumerate(tiles):
        count = real(
            product.batches * ceil_div(product.m, tile.rows) * ceil_div(product.n, tile.columns)
        )
        for splits in [tunables.splits] if tunables.splits else _useful_splits(product.k, tile):
            step = _step_ns(tile, count * splits, hardware) * digits
            estimate = step * (ceil_div(real(product.k), tile.depth * splits) + tile.store_steps)
            if splits > 1:
                estimate = estimate + merge_per_part * splits
            estimates.append(estimate + ((splits > 1) * merge + number * radix + splits))
    best = formula("integer", reduce(smallest, estimates) % digits)
    number = int(best // radix)
    return number, clamp(best % radix, *_split_range(product.k, tiles[number]))


def _split_range(k: int, tile: Tile) -> tuple[int, int]:
    """The fewest and the most parts of the depth."""
    steps = ceil_div(k, tile.depth)
    return ceil_div(steps, MAX_STEPS), steps


def _step_ns(tile: StagedTile, groups: int, hardware: Hardware) -> int:
    """For all workgroups to make one step."""
    waves = ceil_div(groups, hardware.multiprocessors * tile.resident)
    together = waves * (tile.resident * tile.busy_ns)
    if tile.lone_ns >= tile.resident * tile.busy_ns:
        return largest(together, tile.lone_ns)
    return smallest(together, ceil_div(groups, hardware.multiprocessors) * tile.lone_ns)


def _useful_splits(k: int, tile: StagedTile) -> list[int]:
    """Leaving out those with mostly empty parts only shortens the formula: they never win."""
    return [n for n in SPLITS if isinstance(k, Symbolic) or n // 2 * tile.depth < k]
