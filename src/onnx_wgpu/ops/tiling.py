"""Tile."""

from onnx_wgpu.core.errors import InvalidArgumentError
from onnx_wgpu.core.shapes import contiguous_strides
from onnx_wgpu.ops.registry import operator
from onnx_wgpu.runtime.value import Value


@operator("Tile")
def tile(input: Value, repeats: Value) -> Value:
    """Repeat the whole tensor `repeats[i]` times along each axis `i`."""
    counts = repeats.ints()
    if repeats.rank != 1 or len(counts) != input.rank or any(count < 0 for count in counts):
        raise InvalidArgumentError(f"repeats {counts} must hold one count, 0 or more, per axis")
    # Each axis becomes two: which copy, with stride 0, then where in the copy.
    pairs = list(zip(counts, input.shape, strict=True))
    strides = [s for stride in contiguous_strides(input.shape) for s in (0, stride)]
    copies = input.view([size for pair in pairs for size in pair], strides)
    return copies.reshape([count * size for count, size in pairs])
