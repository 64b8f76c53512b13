"""How each kernel runs on images that have their channels last.

A convolution reads and writes either order. Most others only see other axes: to a Concat of
channels, every pixel is a row.
"""

from collections.abc import Mapping
from dataclasses import replace
from math import prod
from typing import NamedTuple

import numpy as np

from onnx_wgpu.compiler.channels_last.planes import Planes
from onnx_wgpu.compiler.value import Invocation, Result, Value, View, repacked, unreshaped
from onnx_wgpu.core.capabilities import Capabilities
from onnx_wgpu.core.layout import Layout
from onnx_wgpu.core.shapes import Shape
from onnx_wgpu.core.symbolic import always_at_most, always_equal, always_multiple, simplified
from onnx_wgpu.kernels.call import Call
from onnx_wgpu.kernels.concat import Concat
from onnx_wgpu.kernels.conv import Convolution, Depthwise, FewFilters, Part, is_direct
from onnx_wgpu.kernels.matmul.packed import PIECE_BYTES
from onnx_wgpu.kernels.pool import Pool, PoolAxis
from onnx_wgpu.kernels.reduction import Normalize, NormalizeGroups, Reduce
from onnx_wgpu.kernels.resample import Multilinear, Resample

#: Of a Concat that a convolution reads in its place. Each is a branch in its loop.
MAX_PARTS = 6
#: Bindings that those must leave: for split sums, a bias and a residual.
SPARE_BINDINGS = 3

Pieces = tuple[tuple[Value, Planes], ...]


class Form(NamedTuple):
    """A call that takes an invocation's place."""

    call: Call
    #: Those that have planes are read with their channels last.
    args: tuple[tuple[Value, Planes | None], ...]
    #: If given, the result has its channels last.
    planes: Planes | None


class Forms:
    def __init__(self, able: Mapping[Value, Planes], capabilities: Capabilities) -> None:
        """`able` has the values that could come with their channels last."""
        self._able, self._capabilities = able, capabilities

    def of(self, invocation: Invocation, *, writes_last: bool) -> Form | None:
        """None if it cannot write that order, or is best left as it is."""
        call, args = invocation.call, invocation.args
        if len(invocation.results) != 1 or not args:
            return None
        ((shape, _),), planes = invocation.results, self._able.get(args[0])
        if isinstance(call, Convolution):
            return self._convolution(call, invocation, writes_last)
        if isinstance(call, Concat):
            pieces = _pieces(invocation) if writes_last else None
            result = Planes.of(shape) if any(x in self._able for x in args) else None
            if not (pieces and result):
                return None
            return Form(Concat(result.images * result.pixels), pieces, result)
        form = _passing(call, args, planes, shape) if planes else None
        return form if form and writes_last == bool(form.planes) else None

    def _convolution(
        self, call: Convolution, invocation: Invocation, writes_last: bool
    ) -> Form | None:
        (x, weights, *zeros), ((shape, _),) = invocation.args, invocation.results
        given, result = Planes.of(x.shape), Planes.of(shape) if writes_last else None
        planes = given if always_equal(self._able.get(x), given) else None
        if call.channels == call.filters == 1:
            if zeros or not (planes and result and Depthwise.suits(call.geometry)):
                return None
            depthwise = Depthwise(call.batch, planes.channels, call.geometry)
            return Form(depthwise, ((x, planes), (_by_tap(weights), None)), result)

        planes = planes if always_multiple(call.channels, 4) else None
        if is_direct(call.filters, call.depth):
            if writes_last or not planes or call.groups != 1:
                return None
            few = FewFilters(call.batch, call.channels, call.filters, call.geometry)
            return Form(few, ((x, planes), (weights, None)), None)
        if not (result if writes_last else planes):
            return None
        data: list[tuple[Value, Planes | None]] = [] if planes else [(x, None)]
        parts = []
        for piece, own in (self._joined(call, invocation) or [(x, planes)]) if planes else ():
            whole, around, first = self._sliced(piece, own)
            data.append((whole, around))
            parts.append(Part(own.channels, around.channels, first))
        moved = replace(call, parts=tuple(parts), writes_last=writes_last)
        return Form(moved, (*data, *((value, None) for value in (weights, *zeros))), result)

    def _joined(self, call: Convolution, invocation: Invocation) -> Pieces | None:
        """The pieces of a Concat of channels, if the convolution can read them where they are."""
        (x, weights, *zeros), ((shape, dtype),) = invocation.args, invocation.results
        joined = unreshaped(x)
        if zeros or call.groups != 1 or joined.pinned or not isinstance(joined.source, Result):
            return None
        pieces = _pieces(joined.source.invocation)
        if not pieces or len(pieces) > MAX_PARTS or not always_equal(joined.shape, x.shape):
            return None
        if any(x.dtype.nbytes(planes.channels) % PIECE_BYTES for _, planes in pieces):
            return None
        read = [*(self._sliced(*piece)[0] for piece in pieces), weights]
        sizes = [*(value.dtype.nbytes(value.size) for value in read), dtype.nbytes(prod(shape))]
        bindings = sum(map(self._capabilities.windows, sizes)) + SPARE_BINDINGS
        return pieces if bindings <= self._capabilities.data_bindings else None

    def _sliced(self, x: Value, planes: Planes) -> tuple[Value, Planes, int]:
        """The images that it is a range of the channels of, and the first one; or else itself."""
        source = x.source
        around = self._able.get(source.base) if isinstance(source, View) and not x.pinned else None
        if isinstance(source, View) and around and always_equal(around[::2], planes[::2]):
            strides = [around.channels * planes.pixels, planes.pixels, 1]
            piece = max(4, 8 * PIECE_BYTES // x.dtype.bits)
            for first in range(0, around.channels, piece) if around.channels % piece == 0 else ():
                if always_equal(source.layout.offset, first * planes.pixels):
                    moved = Layout.strided(planes, strides, source.layout.offset)
                    if always_equal(source.layout, moved):
                        return source.base, around, first
        return x, planes, 0


def _by_tap(weights: Value) -> Value:
    """From `[channel, tap, 1]` to `[tap, channel]`."""
    packed = repacked(weights, "by tap", lambda array: np.ascontiguousarray(array.T))
    return packed or weights.permute([2, 1, 0])


def _pieces(invocation: Invocation) -> Pieces | None:
    """Those of a Concat of channels."""
    call, (shape, _) = invocation.call, invocation.results[0]
    if not isinstance(call, Concat) or len(shape) < 3 or not always_equal(call.rows, shape[0]):
        return None
    pieces = []
    for x in invocation.args:
        planes = Planes.of((shape[0], x.shape[1], *shape[2:]))
        if not planes:
            return None
        pieces.append((x, planes))
    is_whole = always_equal(sum(planes.channels for _, planes in pieces), shape[1])
    return tuple(pieces) if is_whole else None


def _passing(call: Call, args: tuple[Value, ...], planes: Planes, shape: Shape) -> Form | None:
    """For a kernel whose result, if it is an image, has the order of its first argument."""
    read = ((args[0], planes), *((x, None) for x in args[1:]))
    channels, result = planes.channels, Planes.of(shape)
    is_same = always_equal(Planes.of(args[0].shape), planes)
    match call:
        case Normalize() if moved := _moved_axes(call.shape, call.axes, planes):
            kind = NormalizeGroups if len(moved[0]) == 4 else Normalize
            return Form(kind(*moved, call.transform, call.epsilon), read, planes)
        case Reduce() if moved := _moved_axes(call.shape, call.axes, planes):
            # Two axes would be visited in another order, which positions would show.
            if len(moved[1]) == 1 or not call.reducer.name.endswith("extreme"):
                return Form(Reduce(*moved, call.reducer), read, None)
        case Pool() if is_same and result and call.statistic != "argmax":
            axes = (*call.axes, PoolAxis(channels, 1, 1, 1, 0, 0, channels))
            return Form(replace(call, axes=axes), read, result)
        case Resample() if is_same and result:
            if always_at_most(call.line.size * call.inner, planes.pixels):
                return Form(replace(call, inner=call.inner * channels), read, result)
        case Multilinear() if is_same and result:
            if always_at_most(prod(n.size for n in call.lines) * call.inner, planes.pixels):
                return Form(replace(call, inner=call.inner * channels), read, result)
    return None


def _moved_axes(
    shape: Shape, axes: tuple[int, ...], planes: Planes
) -> tuple[Shape, tuple[int, ...]] | None:
    """The shape and the axes with channels last, for slices of pixels, planes or images."""
    first, end = min(axes, default=0), max(axes, default=0) + 1
    if len(axes) != end - first:
        return None
    images, channels, pixels = planes
    length, inner = simplified((prod(shape[first:end]), prod(shape[end:])))
    if always_equal((length, inner), (channels, pixels)):
        return (images * pixels, channels), (1,)
    if not always_equal(inner, 1):
        return None
    if always_equal(length, pixels):
        return (images, pixels, channels), (1,)
    if always_multiple(length, channels * pixels):
        return (prod(shape[:first]), length // channels, channels), (1, 2)
    for width in (n for n in range(2, channels + 1) if channels % n == 0):
        if always_equal(length, width * pixels):
            return (images, pixels, channels // width, width), (1, 3)
    return None
