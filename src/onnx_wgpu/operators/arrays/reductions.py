"""`sum`, `mean`, `max`, `min` and `argmax`."""

import operator
from collections.abc import Mapping, Sequence
from typing import Any

from onnx_wgpu.compiler.value import Value
from onnx_wgpu.core.dtypes import BOOL, FLOAT32, FLOAT64, INT64, UINT8, UINT64
from onnx_wgpu.core.errors import InvalidArgumentError
from onnx_wgpu.core.shapes import normalize_axes
from onnx_wgpu.operators.reductions.reduce import (
    arg_max,
    average,
    extremum,
    reduced_shape,
    total,
)
from onnx_wgpu.runtime.compiled import of_values
from onnx_wgpu.runtime.tensor import Tensor


def reduced(x: Tensor, how: str, axis: Any, keepdims: bool, unset: Mapping[str, object]) -> Any:
    """`np.sum(tensor)` and its like call the method, with `dtype=None` and `out=None`."""
    for name, value in unset.items():
        if value is not None or name not in ("dtype", "out"):
            raise TypeError(f"Tensor.{how} takes `axis` and `keepdims`, and not `{name}`")
    are_several = isinstance(axis, list | tuple) and how != "argmax"
    axes = None if axis is None else tuple(map(operator.index, axis if are_several else [axis]))
    return _reduced(x, how=how, named=axes, keepdims=bool(keepdims))


@of_values
def _reduced(x: Value, *, how: str, named: Sequence[int] | None, keepdims: bool) -> Value:
    axes = normalize_axes(range(x.rank) if named is None else named, x.rank)
    shape = reduced_shape(x.shape, axes, keepdims)
    if how in ("sum", "mean"):
        if how == "sum" and not x.dtype.is_float:
            x = x.astype(UINT64 if x.dtype.kind == "uint" else INT64)
        elif not x.dtype.is_float or x.dtype is FLOAT64:
            x = x.astype(FLOAT32)
        # NumPy's sums begin at 0, so none is -0.
        return ((total if how == "sum" else average)(x, axes) + 0).astype(x.dtype).reshape(shape)
    if any(x.shape[axis] == 0 for axis in axes):
        raise InvalidArgumentError(f"an empty axis has no {how}")
    if how != "argmax":
        return extremum(x, axes, how).reshape(shape)
    x = x.astype(UINT8) if x.dtype is BOOL else x
    found = arg_max(x.reshape([x.size])) if named is None else arg_max(x, axis=axes[0])
    return found.reshape(shape)
