"""Image operators that are gathers and scatters: GridSample, Col2Im and MaxUnpool."""

from collections.abc import Sequence
from math import prod

from onnx_wgpu.compiler.value import Value, apply, coordinates, full
from onnx_wgpu.core.dtypes import FLOAT32, INT32, UINT32
from onnx_wgpu.core.errors import InvalidArgumentError
from onnx_wgpu.core.shapes import contiguous_strides
from onnx_wgpu.kernels.gather import NOWHERE
from onnx_wgpu.operators.convolution.windows import per_axis, window
from onnx_wgpu.operators.images.resize import RADII, rounded
from onnx_wgpu.operators.indexing.scatter import scatter_elements
from onnx_wgpu.operators.movement.positions import offset_by, strided_positions, take
from onnx_wgpu.operators.movement.reshape import read_shape
from onnx_wgpu.operators.reductions.reduce import refuse_float64, total, widened
from onnx_wgpu.operators.registry import MICROSOFT, declared, operator

_PADDING_MODES = ("zeros", "border", "reflection")
#: Coordinates are clamped to this, far outside any image, so that they fit int32.
_FAR = float(1 << 30)


@operator("GridSample")
def grid_sample(
    X: Value,
    grid: Value,
    *,
    mode: str = "linear",
    padding_mode: str = "zeros",
    align_corners: bool = False,
) -> Value:
    """Sample [N, C, ...] at the grid's points, whose coordinates run from -1 to 1, last axis first.

    `mode` is "linear", "nearest" or "cubic"; `padding_mode` is "zeros", "border" or "reflection".
    """
    mode, rank = mode.removeprefix("bi"), X.rank - 2
    if mode not in (*RADII, "nearest") or padding_mode not in _PADDING_MODES:
        raise InvalidArgumentError(f"mode {mode!r} or padding_mode {padding_mode!r} is unknown")
    if rank < 1 or grid.rank != X.rank or (grid.shape[0], grid.shape[-1]) != (X.shape[0], rank):
        raise InvalidArgumentError("the grid must be [N, ..., spatial axes], with the rank of X")
    shape = (*X.shape[:2], *grid.shape[1:-1])
    if X.size == 0 or grid.size == 0:
        return full(shape, 0, X.dtype)

    # Everything below broadcasts to [N, C, the taps of each spatial axis, points].
    strides, ones = contiguous_strides(X.shape), [1] * rank
    positions = strided_positions([*X.shape[:2], *ones, 1], [*strides[:2], *[0] * (rank + 1)])
    weights = full((), 1, FLOAT32)
    for axis, size in enumerate(X.shape[2:]):
        at = widened(grid).narrow(rank + 1, rank - 1 - axis, 1)
        at = at.reshape([shape[0], 1, *ones, prod(shape[2:])]) + 1
        at = at * 0.5 * (size - 1) if align_corners else (at * size - 1) * 0.5
        at = apply("min", apply("max", at, -_FAR), _FAR)
        if mode == "nearest":
            index = apply("round", at).astype(INT32)
        else:
            taps = coordinates([2 * RADII[mode], *ones[axis:]], 0).astype(INT32) + (1 - RADII[mode])
            floor = apply("floor", at)
            index = floor.astype(INT32) + taps
            offsets = taps.astype(FLOAT32) - (at - floor)
            coefficient = [-0.75] if mode == "cubic" else []
            weights = weights * apply(f"{mode}_filter", offsets, *coefficient)
        index = _inside(index, size, padding_mode, align_corners)
        positions = offset_by(positions, index, size, strides[2 + axis])
    samples = take(X, positions, (), fallback=full((), 0, X.dtype))
    if mode == "nearest":
        return samples.reshape(shape)
    refuse_float64(X)
    y = total(samples.astype(FLOAT32) * weights, range(2, 2 + rank))
    return rounded(y, X.dtype).reshape(shape)


@operator("GridSample", domain=MICROSOFT)
def _grid_sample_of_microsoft(
    X: Value,
    Grid: Value,
    *,
    mode: str = "bilinear",
    padding_mode: str = "zeros",
    align_corners: bool = False,
) -> list[Value]:
    """What PyTorch exported before opset 16."""
    attributes = {"mode": mode, "padding_mode": padding_mode, "align_corners": align_corners}
    return declared("GridSample").apply([X, Grid], attributes)


def _inside(index: Value, size: int, padding_mode: str, align_corners: bool) -> Value:
    """The uint32 index to read. One beyond the axis stands for a zero."""
    if padding_mode == "zeros":
        return apply("where", index < 0, NOWHERE, index.astype(UINT32))
    if padding_mode == "border" or size == 1:
        return apply("min", apply("max", index, 0), size - 1).astype(UINT32)
    period = 2 * size - 2 if align_corners else 2 * size
    phase = apply("mod", index, period)
    return apply("min", phase, (period if align_corners else period - 1) - phase).astype(UINT32)


@operator("Col2Im")
def col2im(
    input: Value,
    image_shape: Value,
    block_shape: Value,
    *,
    strides: Sequence[int] | None = None,
    dilations: Sequence[int] | None = None,
    pads: Sequence[int] | None = None,
) -> Value:
    """Add the blocks of [N, C * block size, blocks] into their places in [N, C, *image_shape]."""
    sizes = read_shape(image_shape)
    over = window(sizes, read_shape(block_shape), strides, dilations, pads, "NOTSET")
    taps, blocks = prod(over.kernel), prod(over.output)
    if input.rank != 3 or input.shape[1] % taps != 0 or input.shape[2] != blocks:
        raise InvalidArgumentError(f"the input must have the shape [N, C * {taps}, {blocks}]")
    outer = input.shape[0], input.shape[1] // taps
    padded = [sum(parts) for parts in zip(over.before, sizes, over.after, strict=True)]
    steps = contiguous_strides([*outer, *padded])
    paces = [a * b for a, b in zip(over.dilations + over.strides, steps[2:] * 2, strict=True)]
    targets = strided_positions([*outer, *over.kernel, *over.output], [*steps[:2], *paces])
    image = _scattered(input, targets, prod(outer) * prod(padded), "add")
    offset = sum(before * step for before, step in zip(over.before, steps[2:], strict=True))
    return image.view([*outer, *sizes], steps, offset)


@operator("MaxUnpool")
def max_unpool(
    X: Value,
    indices: Value,
    output_shape: Value | None = None,
    *,
    kernel_shape: Sequence[int],
    strides: Sequence[int] | None = None,
    pads: Sequence[int] | None = None,
) -> Value:
    """Put each element at its flat index, as `max_pool` gave it, among zeros."""
    rank = X.rank - 2
    if rank < 1 or indices.shape != X.shape:
        raise InvalidArgumentError("X and its indices must have one shape, [N, C, ...]")
    kernel = per_axis("kernel_shape", kernel_shape, rank, 1)
    strides, pads = per_axis("strides", strides, rank, 1), per_axis("pads", pads, 2 * rank, 0)
    sizes = [
        (size - 1) * strides[i] + kernel[i] - pads[i] - pads[rank + i]
        for i, size in enumerate(X.shape[2:])
    ]
    shape = read_shape(output_shape) if output_shape else (*X.shape[:2], *sizes)
    if len(shape) != X.rank or any(size < 0 for size in shape):
        raise InvalidArgumentError(f"the output cannot have the shape {list(shape)}")
    return _scattered(X, indices, prod(shape), "none").reshape(shape)


def _scattered(values: Value, targets: Value, size: int, reduction: str) -> Value:
    zeros, flat = full([size], 0, values.dtype), [values.size]
    return scatter_elements(zeros, targets.reshape(flat), values.reshape(flat), reduction=reduction)
