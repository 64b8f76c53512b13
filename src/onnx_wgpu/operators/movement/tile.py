"""Tile."""

from onnx_wgpu.compiler.value import Value, View
from onnx_wgpu.core.errors import InvalidArgumentError
from onnx_wgpu.core.layout import Layout
from onnx_wgpu.core.shapes import contiguous_strides, normalize_axis
from onnx_wgpu.operators.registry import operator


@operator("Tile")
def tile(input: Value, repeats: Value) -> Value:
    """Repeat the whole tensor `repeats[i]` times along each axis `i`."""
    counts = repeats.ints()
    if repeats.rank != 1 or len(counts) != input.rank or any(count < 0 for count in counts):
        raise InvalidArgumentError(f"repeats {counts} must hold one count, 0 or more, per axis")
    return _repeated(input, counts)


@operator("Tile", until=5)
def _tile_one_axis(input: Value, tiles: Value, axis: Value) -> Value:
    """ONNX gives `tiles` and `axis` the float type of the data."""
    count, chosen = float(tiles.item()), float(axis.item())
    if not count.is_integer() or count < 0 or not chosen.is_integer():
        raise InvalidArgumentError(f"tiles {count} must be a count, and axis {chosen} an axis")
    counts = [1] * input.rank
    counts[normalize_axis(int(chosen), input.rank)] = int(count)
    return _repeated(input, counts)


def _repeated(input: Value, counts: list[int]) -> Value:
    # Each axis becomes two: which copy, with stride 0, then where in the copy.
    pairs = list(zip(counts, input.shape, strict=True))
    strides = [s for stride in contiguous_strides(input.shape) for s in (0, stride)]
    layout = Layout.strided([size for pair in pairs for size in pair], strides)
    return Value([count * size for count, size in pairs], input.dtype, View(input, layout))
