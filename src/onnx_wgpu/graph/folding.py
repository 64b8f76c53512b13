"""Replaces the results of a node whose inputs are constants by constants.

A node is traced first, as any other, which checks it and gives its shapes and types.
"""

import operator
from collections.abc import Callable, Mapping, Sequence
from functools import reduce
from typing import Any

import numpy as np

from onnx_wgpu.compiler.bounds import only_element
from onnx_wgpu.compiler.folding import SHAPE_ELEMENTS, NotFoldable, evaluate, typed
from onnx_wgpu.compiler.value import Value
from onnx_wgpu.core.dtypes import Array
from onnx_wgpu.core.plan import Constant
from onnx_wgpu.core.symbolic import (
    always_at_most,
    always_equal,
    any_symbolic,
    largest,
    simplified,
    smallest,
)

#: A result may outgrow its inputs up to this many elements: one for each axis of a shape.
GROWN_ELEMENTS = 8


def fold_shapes(
    op: str, inputs: Sequence[Value | None], attributes: Mapping[str, Any], results: list[Value]
) -> list[Value]:
    """A node's results, as constants if its inputs are small constants."""
    given = [value for value in inputs if value]
    is_extremum = op in ("ReduceMax", "ReduceMin") and always_at_most(1, given[0].size)
    if is_extremum and (number := only_element(given[0])) is not None:
        (result,) = results
        if always_equal(result.size, 1):
            array = typed(np.array(number, object), simplified(result.shape), result.dtype)
            return [Value(array.shape, result.dtype, Constant(array, result.dtype))]
    for value in given:
        if not (isinstance(value.source, Constant) and always_at_most(value.size, SHAPE_ELEMENTS)):
            return results
    sizes = simplified(tuple(value.size for value in (*given, *results)))
    if any_symbolic(sizes) or any(any_symbolic(simplified(x.shape)) for x in results):
        return results
    if max(sizes[len(given) :], default=0) > max(GROWN_ELEMENTS, sum(sizes[: len(given)])):
        return results
    return fold(op, given, attributes, results)


def fold(
    op: str, inputs: Sequence[Value], attributes: Mapping[str, Any], results: list[Value]
) -> list[Value]:
    """The results of a node whose inputs are constants, as constants if the host can do that."""
    if all(isinstance(result.source, Constant) for result in results):
        return results
    try:
        if op in _KERNELS:
            with np.errstate(all="ignore"):
                arrays = [_KERNELS[op](*map(evaluate, inputs), **attributes)]
        else:
            arrays = list(map(evaluate, results))
        pairs = zip(arrays, results, strict=True)
        arrays = [typed(array, simplified(like.shape), like.dtype) for array, like in pairs]
    except NotFoldable:
        return results
    return [
        Value(array.shape, result.dtype, Constant(array, result.dtype))
        for array, result in zip(arrays, results, strict=True)
    ]


def _concat(*arrays: Array, axis: int) -> Any:
    """As in the operator, one that is empty along the axis is passed over, whatever its shape."""
    return np.concatenate([x for x in arrays if x.shape[axis]] or arrays[:1], axis)


def _gather(data: Array, indices: Array, axis: int = 0) -> Any:
    # The kernel takes any index without pinning it, and reports a bad one in its usual words.
    if indices.dtype == object:
        raise NotFoldable
    try:
        return np.take(data, indices.astype(np.int64), axis)
    except IndexError:
        raise NotFoldable from None


def _reduction(combine: Callable[[Any, Any], Any]) -> Callable[..., Any]:
    def reduced(data: Array, *axes: Array, noop_with_empty_axes: int = 0, **_: object) -> Any:
        if data.ndim != 1 or data.size == 0 or data.dtype.kind not in "iO" or noop_with_empty_axes:
            raise NotFoldable
        return np.array(reduce(combine, data.tolist()), object)

    return reduced


#: Operators that have kernels of their own.
_KERNELS: dict[str, Callable[..., Any]] = {
    "Concat": _concat,
    "Gather": _gather,
    "ReduceProd": _reduction(operator.mul),
    "ReduceSum": _reduction(operator.add),
    "ReduceMin": _reduction(smallest),
    "ReduceMax": _reduction(largest),
}
