"""Experimental operators that ONNX has since dropped. ONNX Runtime runs them, and old files do."""

from collections.abc import Sequence

from onnx_wgpu.compiler.value import Value, constant
from onnx_wgpu.core.dtypes import FLOAT32
from onnx_wgpu.core.errors import InvalidArgumentError
from onnx_wgpu.operators.movement.views import slice
from onnx_wgpu.operators.reductions.reduce import widened
from onnx_wgpu.operators.registry import operator
from onnx_wgpu.operators.schema import require_floats


@operator("Affine")
def _affine(X: Value, *, alpha: float = 1.0, beta: float = 0.0) -> Value:
    require_floats(X)
    return (widened(X) * alpha + beta).astype(X.dtype)


@operator("ImageScaler")
def _image_scaler(input: Value, *, bias: Sequence[float] = (), scale: float = 1.0) -> Value:
    """`input * scale + bias`, with a bias for each channel."""
    require_floats(input)
    if input.rank != 4 or (bias and len(bias) != input.shape[1]):
        raise InvalidArgumentError("needs images of 4 axes, and a bias for each channel")
    y = widened(input) * scale
    return (y + constant(bias, FLOAT32).reshape([len(bias), 1, 1]) if bias else y).astype(
        input.dtype
    )


@operator("Crop")
def _crop(input: Value, *, border: Sequence[int], scale: Sequence[int] = ()) -> Value:
    """`border` is left, top, right, bottom. A `scale` is the height and the width to keep."""
    if input.rank != 4 or len(border) != 4 or len(scale) not in (0, 2):
        raise InvalidArgumentError("needs images of 4 axes, 4 borders, and a scale of 2 or none")
    left, top, right, bottom = border
    rows, columns = input.shape[2:]
    height, width = scale or (rows - top - bottom, columns - left - right)
    if (
        any(n < 0 for n in (*border, height, width))
        or top + height > rows
        or left + width > columns
    ):
        raise InvalidArgumentError("the crop does not lie within the image")
    return input.narrow(2, top, height).narrow(3, left, width)


@operator("DynamicSlice")
def _dynamic_slice(data: Value, starts: Value, ends: Value, axes: Value | None = None) -> Value:
    return slice(data, starts, ends, axes)
