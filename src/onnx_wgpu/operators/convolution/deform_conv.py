"""DeformConv: the patches are sampled, and then multiplied by the weights."""

from math import prod

from onnx_wgpu.compiler.value import Value, full, invoke
from onnx_wgpu.core.dtypes import FLOAT32
from onnx_wgpu.core.errors import InvalidArgumentError
from onnx_wgpu.kernels.interpolate import Interpolate
from onnx_wgpu.operators.convolution.conv import Sizes, kernel_of, per_filter
from onnx_wgpu.operators.convolution.windows import Window, window
from onnx_wgpu.operators.linalg.matmul import product
from onnx_wgpu.operators.movement.concat_pad import concat
from onnx_wgpu.operators.movement.positions import strided_positions
from onnx_wgpu.operators.reductions.reduce import widened
from onnx_wgpu.operators.registry import operator


@operator("DeformConv")
def deform_conv(
    X: Value,
    W: Value,
    offset: Value,
    B: Value | None = None,
    mask: Value | None = None,
    *,
    dilations: Sizes = None,
    group: int = 1,
    kernel_shape: Sizes = None,
    offset_group: int = 1,
    pads: Sizes = None,
    strides: Sizes = None,
) -> Value:
    """A convolution whose taps are each moved by `offset`, and scaled by `mask`, at every output.

    `offset` is `[batch, offset_group * tap * axis, *output]`, and `mask` lacks the factor `axis`.
    """
    kernel = kernel_of(X, W, kernel_shape, group)
    at = window(X.shape[2:], kernel, strides, dilations, pads, "NOTSET")
    (batch, channels), filters, taps = X.shape[:2], W.shape[0], prod(kernel)
    if channels != W.shape[1] * group or offset_group < 1 or channels % offset_group != 0:
        raise InvalidArgumentError(
            f"{channels} channels do not fit the weights, {group} groups and "
            f"{offset_group} offset groups"
        )
    for name, given, each in (("offset", offset, len(kernel)), ("mask", mask, 1)):
        wanted = (batch, offset_group * taps * each, *at.output)
        if given and given.shape != wanted:
            raise InvalidArgumentError(f"{name} must have shape {list(wanted)}")

    shape, depth = (batch, filters, *at.output), W.shape[1] * taps
    if X.size == 0:
        y = full(shape, 0, FLOAT32)
    else:
        patches = _patches(X, offset, mask, at, offset_group)
        patches = patches.reshape([batch, group, depth, prod(at.output)])
        y = product(widened(W).reshape([group, filters // group, depth]), patches).reshape(shape)
    return (y + widened(per_filter(B, y, "B")) if B else y).astype(X.dtype)


def _patches(x: Value, offset: Value, mask: Value | None, at: Window, groups: int) -> Value:
    """float32 `[batch * offset group, channel, tap * output]`."""
    images, channels = x.shape[0] * groups, x.shape[1] // groups
    rank, taps, outputs = len(at.kernel), prod(at.kernel), prod(at.output)
    moves = widened(offset).reshape([images, taps, rank, outputs]).permute([0, 2, 1, 3])
    unmoved = concat(*(_unmoved(at, axis) for axis in range(rank)), axis=0)
    points = taps * outputs
    call, shape = Interpolate(channels, x.shape[2:], points), (images, channels, points)
    (patches,) = invoke(call, [widened(x), unmoved + moves], (shape, FLOAT32))
    return patches * widened(mask).reshape([images, 1, points]) if mask else patches


def _unmoved(at: Window, axis: int) -> Value:
    """`[1, tap, output]`: where a plain convolution would read along the axis."""
    rank = len(at.kernel)
    steps = [0] * (2 * rank)
    steps[axis], steps[rank + axis] = at.dilations[axis], at.strides[axis]
    places = strided_positions([*at.kernel, *at.output], steps).astype(FLOAT32) - at.before[axis]
    return places.reshape([1, prod(at.kernel), prod(at.output)])
