"""Conv and ConvTranspose."""

from collections.abc import Sequence
from itertools import chain
from math import prod
from operator import mul

import numpy as np

from onnx_wgpu.compiler.value import Value, full, invoke, repacked
from onnx_wgpu.core.dtypes import INT32
from onnx_wgpu.core.errors import InvalidArgumentError
from onnx_wgpu.core.shapes import Shape, ceil_div, contiguous_strides
from onnx_wgpu.core.symbolic import always_at_most, always_equal, largest
from onnx_wgpu.kernels.conv import Convolution, Geometry, is_direct
from onnx_wgpu.operators.convolution.windows import AUTO_PADS, Window, per_axis, window
from onnx_wgpu.operators.linalg.matmul import accumulator, operands_of, product, swap_last
from onnx_wgpu.operators.linalg.precision import rounded
from onnx_wgpu.operators.movement.upsampling import as_upsampling
from onnx_wgpu.operators.reductions.reduce import refuse_float64, widened
from onnx_wgpu.operators.registry import operator

Sizes = Sequence[int] | None


def kernel_of(x: Value, weights: Value, kernel_shape: Sizes, group: int) -> Shape:
    if x.rank < 3 or weights.rank != x.rank:
        raise InvalidArgumentError("the data and the weights must have the same rank, 3 or more")
    if kernel_shape and tuple(kernel_shape) != weights.shape[2:]:
        raise InvalidArgumentError(f"kernel_shape {list(kernel_shape)} is not that of the weights")
    if group < 1 or weights.shape[0] % group != 0:
        raise InvalidArgumentError(f"the weights do not divide into {group} groups")
    return weights.shape[2:]


def _rearranged(weights: Value, shape: Sequence[int], order: Sequence[int]) -> Value:
    """A reshape and a transpose, done once on the host if the weights are constant."""
    moved = [axis for axis in order if shape[axis] > 1]
    if moved == sorted(moved):
        return weights.reshape([shape[axis] for axis in order])
    packed = repacked(
        weights,
        (tuple(shape), tuple(order)),
        lambda array: np.ascontiguousarray(array.reshape(shape).transpose(order)),
    )
    return packed or weights.reshape(shape).permute(order)


def channels_last(weights: Value) -> Value:
    """`[filter, channel, *kernel]` as the kernel takes it: `[filter, tap, channel]`."""
    return _rearranged(weights, [*weights.shape[:2], prod(weights.shape[2:])], [0, 2, 1])


def takes_tiles(weights: Value, group: int) -> bool:
    return not is_direct(weights.shape[0] // group, prod(weights.shape[1:]))


def convolve(
    x: Value,
    weights: Value,
    at: Window,
    group: int,
    transposed: bool = False,
    zeros: tuple[Value, Value] | None = None,
) -> Value:
    """With weights as `channels_last` gives them. Floats give float32.

    Bytes that take tiles come with their `zeros`: one for the data, and one for each filter.
    """
    refuse_float64(x)
    filters, _, channels = weights.shape
    if x.shape[1] != channels * group:
        raise InvalidArgumentError(
            f"the data has {x.shape[1]} channels, and the weights expect {channels * group}"
        )
    shape, dtype = (x.shape[0], filters, *at.output), INT32 if zeros else accumulator(x)
    if x.size == 0 or weights.size == 0:
        return full(shape, 0, dtype)
    x, repeats = (not transposed and as_upsampling(x)) or (x, (1,) * (x.rank - 2))
    if takes_tiles(weights, group):  # A direct sum would gain nothing.
        x, weights = rounded(x), rounded(weights)
    inputs = [x, weights]
    if zeros:
        inputs += zeros[1], zeros[0].broadcast_to([group, x.shape[0], *at.output])
    call = Convolution(
        x.shape[0],
        group,
        channels,
        filters // group,
        Geometry(
            x.shape[2:],
            repeats,
            at.output,
            at.kernel,
            at.strides,
            at.dilations,
            at.before,
            transposed,
        ),
        dtype,
        "bytes" if zeros else operands_of(weights, x),
    )
    return invoke(call, inputs, (shape, dtype))[0]


def _as_product(x: Value, weights: Value, at: Window) -> Value | None:
    """Patches that do not overlap are only the pixels rearranged. That pays for a single patch, as
    in squeeze-and-excitation, and for a stem, whose few channels would be gathered one by one."""
    (batch, channels, *sizes), (filters, depth, *kernel) = x.shape, weights.shape
    is_whole = always_equal(tuple(sizes), at.kernel)
    is_stem = prod(at.strides) > 1 and at.strides == at.kernel and channels % 4 != 0
    is_plain = max(at.dilations) == 1 and all(always_equal(n, 0) for n in (*at.before, *at.after))
    if not (is_plain and (is_whole or is_stem)) or channels != depth or 0 in (x.size, weights.size):
        return None
    image, plane, *steps = contiguous_strides(x.shape)
    jumps = [step * size for step, size in zip(steps, kernel, strict=True)]
    patches = x.view([batch, *at.output, channels, *kernel], [image, *jumps, plane, *steps])
    rows = weights.reshape([filters, weights.size // filters])
    y = product(patches.reshape([batch, *at.output, rows.shape[1]]), swap_last(rows))
    return y.permute([0, y.rank - 1, *range(1, y.rank - 1)])


def per_filter(values: Value, y: Value, name: str) -> Value:
    """One value for each output channel, shaped to broadcast against `y`."""
    if values.shape != y.shape[1:2]:
        raise InvalidArgumentError(f"{name} must have shape [{y.shape[1]}]")
    return values.reshape([values.size, *[1] * (y.rank - 2)])


def with_bias(y: Value, bias: Value | None) -> Value:
    return y + widened(per_filter(bias, y, "B")) if bias else y


@operator("Conv")
def conv(
    X: Value,
    W: Value,
    B: Value | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Sizes = None,
    group: int = 1,
    kernel_shape: Sizes = None,
    pads: Sizes = None,
    strides: Sizes = None,
) -> Value:
    """Convolve `[batch, channel, *spatial]` with filters `[filter, channel / group, *kernel]`."""
    kernel = kernel_of(X, W, kernel_shape, group)
    at = window(X.shape[2:], kernel, strides, dilations, pads, auto_pad)
    y = (group == 1 and _as_product(X, W, at)) or convolve(X, channels_last(W), at, group)
    return with_bias(y, B).astype(X.dtype)


@operator("ConvTranspose")
def conv_transpose(
    X: Value,
    W: Value,
    B: Value | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Sizes = None,
    group: int = 1,
    kernel_shape: Sizes = None,
    output_padding: Sizes = None,
    output_shape: Sizes = None,
    pads: Sizes = None,
    strides: Sizes = None,
) -> Value:
    """The transpose of Conv, with weights `[channel, filter / group, *kernel]`."""
    kernel = kernel_of(X, W, kernel_shape, group)
    at = _transposed_window(
        X.shape[2:], kernel, strides, dilations, pads, auto_pad, output_padding, output_shape
    )
    if group == 1 and (y := _by_phases(X, W, B, at)):
        return y
    channels, filters, taps = W.shape[0] // group, W.shape[1], prod(kernel)
    weights = _rearranged(W, [group, channels, filters, taps], [0, 2, 3, 1])
    y = convolve(X, weights.reshape([group * filters, taps, channels]), at, group, transposed=True)
    return with_bias(y, B).astype(X.dtype)


def _by_phases(x: Value, weights: Value, bias: Value | None, at: Window) -> Value | None:
    """With a stride, most taps of a transposed convolution meet no pixel. So each phase of the
    stride becomes filters of its own, and their results are interleaved, as in a pixel shuffle."""
    (channels, filters, *kernel), rank, phases = weights.shape, len(at.kernel), prod(at.strides)
    divides = all(size % stride == 0 for size, stride in zip(kernel, at.strides, strict=True))
    is_plain = max(at.dilations) == 1 and all(always_at_most(0, n) for n in at.before)
    is_plain = is_plain and (not bias or bias.shape == (filters,))
    if phases == 1 or not (divides and is_plain) or 0 in (x.size, weights.size):
        return None
    short = tuple(size // stride for size, stride in zip(kernel, at.strides, strict=True))
    shape = [channels, filters, *chain(*zip(short, at.strides, strict=True))]
    order = [*range(3, len(shape), 2), 1, *range(2, len(shape), 2), 0]
    weights = _rearranged(weights, shape, order).reshape([phases * filters, prod(short), channels])

    ends = [before + size for before, size in zip(at.before, at.output, strict=True)]
    coarse, ones, zeros = tuple(map(ceil_div, ends, at.strides)), (1,) * rank, (0,) * rank
    y = convolve(x, weights, Window(short, ones, ones, zeros, zeros, coarse), 1, transposed=True)
    if bias:
        tiled = repacked(bias, ("tiled", phases), lambda array: np.tile(array, phases))
        bias = tiled or bias.broadcast_to([phases, filters]).reshape([phases * filters])
    y = with_bias(y, bias).astype(x.dtype).reshape([x.shape[0], *at.strides, filters, *coarse])
    y = y.permute([0, rank + 1, *chain(*((rank + 2 + i, 1 + i) for i in range(rank)))])
    y = y.reshape([x.shape[0], filters, *map(mul, coarse, at.strides)])
    strides = contiguous_strides(y.shape)
    return y.view([*y.shape[:2], *at.output], strides, sum(map(mul, at.before, strides[2:])))


def _transposed_window(
    sizes: Shape,
    kernel: Shape,
    strides: Sizes,
    dilations: Sizes,
    pads: Sizes,
    auto_pad: str,
    output_padding: Sizes,
    output_shape: Sizes,
) -> Window:
    rank = len(sizes)
    if auto_pad not in AUTO_PADS:
        raise InvalidArgumentError(f"auto_pad {auto_pad!r} is not one of {list(AUTO_PADS)}")
    strides = per_axis("strides", strides, rank, 1)
    dilations = per_axis("dilations", dilations, rank, 1)
    pads = per_axis("pads", pads, 2 * rank, 0)
    if auto_pad != "NOTSET":
        pads = (0,) * len(pads)
    extra = per_axis("output_padding", output_padding, rank, 0)
    whole = [
        strides[i] * (sizes[i] - 1) + extra[i] + (kernel[i] - 1) * dilations[i] + 1
        for i in range(rank)
    ]
    before = pads[:rank]
    output = tuple(whole[i] - pads[i] - pads[rank + i] for i in range(rank))
    if output_shape or auto_pad.startswith("SAME"):
        same = [size * stride for size, stride in zip(sizes, strides, strict=True)]
        output = per_axis("output_shape", (output_shape or same)[-rank:], rank, 0)
        odd_first = int(auto_pad != "SAME_UPPER")
        before = tuple((largest(whole[i] - output[i], 0) + odd_first) // 2 for i in range(rank))
    if any(size < 0 for size in output):
        raise InvalidArgumentError(f"the pads leave an output of size {list(output)}")
    after = tuple(whole[i] - output[i] - before[i] for i in range(rank))
    return Window(kernel, strides, dilations, before, after, output)
