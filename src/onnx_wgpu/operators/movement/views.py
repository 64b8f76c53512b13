"""Operators that reorder, repeat or select by strides. They fuse into whatever reads them."""

from collections.abc import Sequence
from itertools import accumulate

from onnx_wgpu.compiler.value import Value
from onnx_wgpu.core.errors import InvalidArgumentError
from onnx_wgpu.core.shapes import (
    broadcast_shapes,
    ceil_div,
    clamp,
    contiguous_strides,
    normalize_axes,
    normalize_axis,
)
from onnx_wgpu.core.symbolic import (
    always_at_most,
    largest,
)
from onnx_wgpu.operators.movement.reshape import read_shape
from onnx_wgpu.operators.registry import operator

#: Exporters write these for a slice with no end, also for one that runs backward.
_TO_THE_END = (2**31 - 1, 2**63 - 1)


@operator("Transpose")
def transpose(data: Value, *, perm: Sequence[int] | None = None) -> Value:
    """Axis `i` of the result is axis `perm[i]` of the data. By default the axes are reversed."""
    if perm is None:
        return data.permute(range(data.rank)[::-1])
    if len(perm) != data.rank:
        raise InvalidArgumentError(f"perm {list(perm)} must name each of the {data.rank} axes")
    return data.permute(normalize_axes(perm, data.rank))


@operator("Expand")
def expand(input: Value, shape: Value) -> Value:
    """Broadcast the input against `shape`."""
    return input.broadcast_to(broadcast_shapes(input.shape, read_shape(shape)))


@operator("Slice")
def slice(
    data: Value, starts: Value, ends: Value, axes: Value | None = None, steps: Value | None = None
) -> Value:
    """`data[start:end:step]` along each of the axes. Bounds out of range are clamped."""
    if any(given.size != starts.size for given in (ends, axes, steps) if given):
        raise InvalidArgumentError("starts, ends, axes and steps must have the same length")
    chosen = normalize_axes(axes.ints() if axes else range(starts.size), data.rank)
    paces = steps.ints() if steps else [1] * starts.size
    shape, strides, offset = list(data.shape), list(contiguous_strides(data.shape)), 0
    for axis, start, end, step in zip(chosen, starts.ints(), ends.ints(), paces, strict=True):
        first, shape[axis] = _span(shape[axis], start, end, step)
        offset += first * strides[axis]
        strides[axis] *= 1 if always_at_most(shape[axis], 1) else step
    return data.view(shape, strides, offset)


def _span(size: int, start: int, end: int, step: int) -> tuple[int, int]:
    """The first index of a slice, and its length."""
    if step == 0:
        raise InvalidArgumentError("a step must not be 0")
    if size == 0:
        return 0, 0
    step = 1 if step == 1 else -1 if step == -1 else step  # These have the best layouts.
    if step < 0 and end in _TO_THE_END:
        end = -size - 1
    start, end = (bound + size if bound < 0 else bound for bound in (start, end))
    if step > 0:
        start, end = clamp(start, 0, size), clamp(end, 0, size)
        return start, largest(ceil_div(end - start, step), 0)
    start, end = clamp(start, 0, size - 1), clamp(end, -1, size - 1)
    return start, largest(ceil_div(start - end, -step), 0)


@operator("Split")
def split(
    input: Value,
    split: Value | None = None,
    *,
    axis: int = 0,
    num_outputs: int | None = None,
    outputs: int | None = None,
) -> list[Value]:
    """Cut along `axis`, into the lengths `split` or into `num_outputs` parts (the last shorter)."""
    axis = normalize_axis(axis, input.rank)
    size = input.shape[axis]
    count = outputs if num_outputs is None else num_outputs
    if split and num_outputs is None:
        lengths = split.ints()
    elif not split and count is not None and count > 0:
        lengths = [ceil_div(size, count)] * (count - 1)
        lengths.append(size - sum(lengths))
    else:
        raise InvalidArgumentError("give either split or a positive num_outputs")
    if sum(lengths) != size or any(length < 0 for length in lengths):
        raise InvalidArgumentError(f"cannot split an axis of size {size} into {lengths}")
    if outputs is not None and outputs != len(lengths):
        raise InvalidArgumentError(f"{len(lengths)} parts do not match {outputs} outputs")
    starts = accumulate(lengths, initial=0)
    return [
        input.narrow(axis, start, length) for start, length in zip(starts, lengths, strict=False)
    ]


@operator("DepthToSpace")
def depth_to_space(input: Value, *, blocksize: int, mode: str = "DCR") -> Value:
    """Move channels into square blocks of pixels. `mode` is their order: "DCR" or "CRD"."""
    batch, channels, height, width = _image_shape(input, blocksize, mode)
    if channels % blocksize**2 != 0:
        raise InvalidArgumentError(f"{channels} channels do not fill blocks of {blocksize**2}")
    depth = channels // blocksize**2
    if mode == "DCR":
        parts, order = [blocksize, blocksize, depth], [0, 3, 4, 1, 5, 2]
    else:
        parts, order = [depth, blocksize, blocksize], [0, 1, 4, 2, 5, 3]
    moved = input.reshape([batch, *parts, height, width]).permute(order)
    return moved.reshape([batch, depth, height * blocksize, width * blocksize])


@operator("SpaceToDepth")
def space_to_depth(input: Value, *, blocksize: int, mode: str = "DCR") -> Value:
    """Move square blocks of pixels into channels: the inverse of `depth_to_space`."""
    batch, channels, height, width = _image_shape(input, blocksize, mode)
    if height % blocksize != 0 or width % blocksize != 0:
        raise InvalidArgumentError(f"the height and width must be multiples of {blocksize}")
    rows, columns = height // blocksize, width // blocksize
    order = [0, 3, 5, 1, 2, 4] if mode == "DCR" else [0, 1, 3, 5, 2, 4]
    moved = input.reshape([batch, channels, rows, blocksize, columns, blocksize]).permute(order)
    return moved.reshape([batch, channels * blocksize**2, rows, columns])


def _image_shape(image: Value, blocksize: int, mode: str) -> tuple[int, ...]:
    if image.rank != 4 or blocksize < 1:
        raise InvalidArgumentError("needs an input of shape [N, C, H, W] and a positive blocksize")
    if mode not in ("DCR", "CRD"):
        raise InvalidArgumentError(f"mode must be 'DCR' or 'CRD', not {mode!r}")
    return image.shape
