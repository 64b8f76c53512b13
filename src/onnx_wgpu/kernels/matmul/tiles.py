"""The tiled product of two *panels*: `y[batch, m, n] = sum(a[batch, m, k] * b[batch, n, k])`.

How a panel is loaded and where a result goes are up to the caller's template, which includes
`tiles.wgsl.jinja`.
"""

from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from onnx_wgpu.core.dtypes import DType
from onnx_wgpu.core.shapes import ceil_div, clamp, coarse, round_up
from onnx_wgpu.core.tuning import size_class, tunable
from onnx_wgpu.kernels.call import Context
from onnx_wgpu.kernels.kernel import Kernel
from onnx_wgpu.kernels.operands import Sink
from onnx_wgpu.kernels.reduce import Reduce, reducer
from onnx_wgpu.kernels.reduce.geometry import MULTIPROCESSORS


class Tile(NamedTuple):
    """256 threads and 16 KiB: two panels of `side` by `depth`.

    A thread sums `each` by `each` outputs. Where that leaves threads over, they form slices, and
    each slice takes a part of the depth.
    """

    side: int
    depth: int
    each: int
    #: Microseconds for one step of `depth` with a multiprocessor to itself, and when it is busy.
    lone_us: float
    busy_us: float


TILES = {
    "128": Tile(128, 16, 8, 2.2, 1.8),
    "64": Tile(64, 32, 8, 1.4, 1.05),
    "32": Tile(32, 64, 4, 1.0, 0.8),
}
#: What a second dispatch costs, to add up the parts of a split depth; and each megabyte of them.
MERGE_US = 3.0
MERGE_US_PER_MB = 0.6
#: A thread makes no more steps than this, which keeps within llvmpipe's limit on loops.
MAX_STEPS = 4096


@dataclass(frozen=True)
class ProductTunables:
    tile: str = tunable("auto", *TILES)
    #: Workgroups that share the depth of one tile. 0 leaves it to the planner.
    splits: int = tunable(0, 1, 2, 4, 8, 16)


class Product(NamedTuple):
    batches: int
    m: int
    n: int
    k: int
    #: float32, int32 or uint32.
    dtype: DType


def launch_product(
    context: Context,
    template: str,
    product: Product,
    y: Sink,
    prepare: Callable[[Kernel], Mapping[str, Hashable]],
    *,
    row: int,
) -> None:
    """`prepare` gives the kernel its panels and returns its options. `row` is how many results
    along n are neighbours in `y`."""
    sizes = "x".join(str(size_class(size)) for size in product[:4])
    tunables = context.tuning.choose(f"{template}/{product.dtype}/{sizes}", ProductTunables())
    tile, splits = _divide(product, tunables)
    span = round_up(ceil_div(product.k, splits), tile.depth)
    splits = ceil_div(product.k, span)
    target = y if splits == 1 else context.scratch(product.dtype, splits * y.size)

    variant = f"{template.partition('/')[0]}-{tile.side}" + ("-split" if splits > 1 else "")
    kernel = Kernel(context, template, variant)
    options = prepare(kernel)
    aligned = row % 4 == 0
    kernel.write("y", target, whole_quads=aligned)
    tiles_m, tiles_n = ceil_div(product.m, tile.side), ceil_div(product.n, tile.side)
    kernel.parameters(m=product.m, n=product.n, k=product.k, span=span, outputs=y.size)
    kernel.parameters(tiles_m=tiles_m, tiles_n=tiles_n, batches=product.batches)
    groups = tiles_m * tiles_n * product.batches * splits
    kernel.launch(
        groups, 256, subgroups=False, tile=tile, dtype=product.dtype, aligned=aligned, **options
    )
    if splits > 1:
        total = Reduce((splits, y.size), (0,), reducer.monoid("add", 0, product.dtype))
        total.plan(context, [target.read_back()], [y])


def _divide(product: Product, tunables: ProductTunables) -> tuple[Tile, int]:
    """The tile, and the number of parts of the depth, that should finish first."""

    def microseconds(choice: tuple[Tile, int]) -> float:
        tile, splits = choice
        tiles = batches * ceil_div(m, tile.side) * ceil_div(n, tile.side)
        waves = ceil_div(tiles * splits, MULTIPROCESSORS)
        # Storing a tile takes about as long as one more step.
        steps = ceil_div(k, tile.depth * splits) + 1
        merge = MERGE_US + MERGE_US_PER_MB * splits * batches * m * n * 4e-6 if splits > 1 else 0
        return steps * max(tile.lone_us, waves * tile.busy_us) + merge

    batches, m, n, k = coarse(product.batches), *(coarse(size, 32) for size in product[1:4])
    tiles = TILES.values() if tunables.tile == "auto" else [TILES[tunables.tile]]
    counts = [tunables.splits] if tunables.splits else [1, 2, 3, 4, 6, 8, 16, 32, 64]
    tile, splits = min(((tile, count) for tile in tiles for count in counts), key=microseconds)
    steps = ceil_div(product.k, tile.depth)
    return tile, clamp(splits, ceil_div(steps, MAX_STEPS), steps)
