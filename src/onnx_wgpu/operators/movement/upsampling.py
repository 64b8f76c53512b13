"""Nearest upsampling by whole factors: a view, which a convolution can look through."""

from collections.abc import Sequence

from onnx_wgpu.compiler.value import Value, View
from onnx_wgpu.core.layout import Axis, Layout
from onnx_wgpu.core.shapes import Shape, contiguous_strides
from onnx_wgpu.core.symbolic import always_equal, any_symbolic, simplified


def _axes(x: Value, shape: Sequence[int]) -> list[Axis]:
    blocks = [count // size for count, size in zip(shape, x.shape, strict=True)]
    return list(map(Axis, shape, contiguous_strides(x.shape), blocks))


def upsampled(x: Value, shape: Sequence[int]) -> Value:
    """Each axis grows to a multiple of its size, by repeating its elements."""
    return x.view_axes(_axes(x, shape))


def as_upsampling(y: Value) -> tuple[Value, Shape] | None:
    """The images `[batch, channel, *spatial]` that `upsampled` made it of, and the factors."""
    if y.pinned or not isinstance(y.source, View) or not y.source.layout.repeats:
        return None
    x, layout = y.source
    if x.rank != y.rank or not always_equal(x.shape[:2], y.shape[:2]):
        return None
    axes = _axes(x, y.shape)
    factors = simplified(tuple(axis.block for axis in axes))
    if any_symbolic(factors):
        return None
    grown = tuple(size * factor for size, factor in zip(x.shape, factors, strict=True))
    is_same = always_equal(grown, y.shape) and always_equal(Layout.of(axes), layout)
    return (x, factors[2:]) if is_same else None
