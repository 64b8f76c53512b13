"""The tiled product of two *panels*: `y[batch, m, n] = sum(a[batch, m, k] * b[batch, n, k])`.

How a panel is loaded and where a result goes are up to the caller's template, which includes
`product.wgsl.jinja`.
"""

from collections.abc import Callable, Hashable, Mapping, Sequence

from onnx_wgpu.core.dtypes import INT32, UINT8
from onnx_wgpu.core.expr import node
from onnx_wgpu.core.shapes import ceil_div, round_up
from onnx_wgpu.core.symbolic import always_multiple, real
from onnx_wgpu.kernels.call import Context
from onnx_wgpu.kernels.kernel import Kernel
from onnx_wgpu.kernels.matmul.packed import PackedTile
from onnx_wgpu.kernels.matmul.tiles import Product, Tiling, UnstagedTile
from onnx_wgpu.kernels.operands import Operand, Sink

#: For the parts of a split depth.
SCRATCH_BINDINGS = 1
#: The parts that a thread of the merge has in flight.
MERGE_UNROLL = 8
#: A panel's depths that are unrolled in each trip of its loop, for a compiler that is slow.
BRIEF_UNROLL = 4
#: The quads that a thread of a packed tile stores at a time.
STORES_AT_ONCE = 4


def as_loaded(operand: Operand) -> Operand:
    """Panels give bytes as int32, whatever their sign."""
    is_byte = operand.dtype.is_integer and operand.dtype.bits == 8
    return operand._replace(expr=node("cast", INT32, operand.expr)) if is_byte else operand


def launch_product(
    context: Context,
    template: str,
    product: Product,
    tiling: Tiling,
    y: Sink,
    prepare: Callable[[Kernel], Mapping[str, Hashable]],
    *,
    row: int,
    zeros: Sequence[Operand] = (),
    loader: str = "",
) -> None:
    """`prepare` gives the kernel its panels and returns its options. `row` is how many results
    along n are neighbours in `y`. Bytes have `zeros` of their own types, `[batch, m]` for a and
    `[batch, n]` for b. `loader` names a panel that has code of its own."""
    tile = tiling.tile
    span = round_up(ceil_div(product.k, tiling.splits), tile.depth)
    splits = ceil_div(product.k, span)
    quads = ceil_div(y.size, 4)
    target = y if splits == 1 else context.scratch(product.dtype, splits * 4 * quads)

    packed = tile if isinstance(tile, PackedTile) else None
    words = template.partition("/")[0], tiling.name, packed and product.operands, loader
    variant = "-".join(filter(None, words)) + ("-split" if splits > 1 else "")
    kernel = Kernel(context, template, variant)
    options = prepare(kernel)
    for name, zero in zip("ab", zeros, strict=False):
        kernel.read(f"{name}_zero", as_loaded(zero), quads=False)
    aligned = always_multiple(row, 4)
    kernel.write("y", target, whole_quads=aligned)
    tiles_m, tiles_n = ceil_div(product.m, tile.rows), ceil_div(product.n, tile.columns)
    kernel.parameters(m=product.m, n=product.n, k=product.k, span=span, outputs=4 * quads)
    kernel.parameters(tiles_m=tiles_m, tiles_n=tiles_n, batches=product.batches)
    tiles = tiles_m * tiles_n * product.batches
    kernel.computes(real(tiles) * real(product.k) * (tile.rows * tile.columns))
    kernel.launch(
        tiles * splits,
        tile.threads,
        subgroups=bool(packed and packed.unit),
        tile=tile,
        is_packed=bool(packed),
        is_unstaged=isinstance(tile, UnstagedTile),
        dtype=product.dtype,
        operands=product.operands,
        unsigned=tuple(zero.dtype is UINT8 for zero in zeros),
        aligned=aligned,
        whole_steps=bool(packed) and always_multiple(product.k, tile.depth),
        unroll=BRIEF_UNROLL if context.capabilities.compiles_slowly else 0,
        stores_at_once=1 if context.capabilities.compiles_slowly else STORES_AT_ONCE,
        **options,
    )
    if splits > 1:
        kernel = Kernel(context, "matmul/merge", "merge")
        kernel.read("parts", target.read_back())
        kernel.write("y", y, whole_quads=True)
        kernel.parameters(quads=quads, splits=splits)
        kernel.launch(ceil_div(quads, 128), 128, unroll=MERGE_UNROLL)
