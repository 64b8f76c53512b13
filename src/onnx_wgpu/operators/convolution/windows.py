"""Sliding windows: what kernel_shape, strides, dilations, pads, auto_pad and ceil_mode mean."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from onnx_wgpu.compiler.value import Value
from onnx_wgpu.core.errors import InvalidArgumentError
from onnx_wgpu.core.shapes import Shape, ceil_div
from onnx_wgpu.core.symbolic import formula, largest, pinned

AUTO_PADS = ("NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER")


class Window(NamedTuple):
    """For each spatial axis. Tap `k` of output `o` is at `o * stride + k * dilation - before`."""

    kernel: Shape
    strides: Shape
    dilations: Shape
    before: Shape
    after: Shape
    output: Shape


def per_axis(name: str, given: Sequence[int] | None, count: int, least: int) -> Shape:
    """A list attribute of `count` integers, whose default is also its least value."""
    if given is None or len(given) == 0:
        return (least,) * count
    if len(given) != count or any(value < least for value in given):
        raise InvalidArgumentError(
            f"{name} must hold {count} integers of {least} or more, not {list(given)}"
        )
    return tuple(given)


def window(
    input_sizes: Sequence[int],
    kernel: Sequence[int],
    strides: Sequence[int] | None,
    dilations: Sequence[int] | None,
    pads: Sequence[int] | None,
    auto_pad: str,
    ceil_mode: bool = False,
) -> Window:
    """The window over these spatial sizes, with defaults filled in and explicit padding."""
    rank = len(input_sizes)
    if rank == 0:
        raise InvalidArgumentError("the input needs a batch, a channel and a spatial axis")
    if len(kernel) != rank or any(size < 1 for size in kernel):
        raise InvalidArgumentError(f"the kernel needs {rank} positive sizes, not {list(kernel)}")
    if auto_pad not in AUTO_PADS:
        raise InvalidArgumentError(f"auto_pad {auto_pad!r} is not one of {list(AUTO_PADS)}")
    strides = per_axis("strides", strides, rank, 1)
    dilations = per_axis("dilations", dilations, rank, 1)
    pads = per_axis("pads", pads, 2 * rank, 0)
    if auto_pad != "NOTSET":
        pads = (0,) * len(pads)  # Exporters write both, and ONNX Runtime goes by auto_pad.

    before, after, output = list(pads[:rank]), list(pads[rank:]), []
    for axis, (size, stride) in enumerate(zip(input_sizes, strides, strict=True)):
        extent = (kernel[axis] - 1) * dilations[axis] + 1
        if auto_pad.startswith("SAME"):
            count = ceil_div(size, stride)
            padding = largest((count - 1) * stride + extent - size, 0)
            before[axis] = (padding + int(auto_pad == "SAME_LOWER")) // 2
            after[axis] = padding - before[axis]
        else:
            room = size + before[axis] + after[axis] - extent
            count = room // stride + 1
            if ceil_mode:
                count = ceil_div(room, stride) + 1
                # A window may not start in the padding at the end.
                count = count - 1 + formula("<", (count - 1) * stride, size + before[axis])
            if count < 1 and size != 0:
                raise InvalidArgumentError(
                    f"a window of {extent} does not fit spatial axis {axis}, "
                    f"which has {room + extent} elements with its padding"
                )
        output.append(largest(count, 0))
    return Window(tuple(kernel), strides, dilations, tuple(before), tuple(after), tuple(output))


def channels_first(x: Value) -> Value:
    """A view of `[batch, *spatial, channel]` in ONNX's order."""
    if x.rank < 3:
        raise InvalidArgumentError(f"{x} lacks a batch, a spatial or a channel axis")
    return x.permute([0, x.rank - 1, *range(1, x.rank - 1)])


def on_channels(function: Callable[[Value], Value], x: Value, *, are_last: bool) -> Value:
    """A function of images in ONNX's order, for images that may have their channels last."""
    if not are_last:
        return function(x)
    # Only channels that are known can stay last.
    first = channels_first(x)
    y = function(first.reshape([x.shape[0], pinned(x.shape[-1]), *first.shape[2:]]))
    return y.permute([0, *range(2, y.rank), 1])
