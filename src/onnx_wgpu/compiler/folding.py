"""Evaluates small traced values on the host, so that shape arithmetic needs no GPU.

An array of objects holds symbolic numbers. Arithmetic on those gives formulas and pins none.
"""

import operator
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial, reduce
from typing import Any

import numpy as np

from onnx_wgpu.compiler.value import Fill, Input, Iota, Map, Value, View, constant
from onnx_wgpu.core.dtypes import BOOL, FLOAT32, FLOAT64, Array, DType
from onnx_wgpu.core.layout import Layout
from onnx_wgpu.core.plan import Constant
from onnx_wgpu.core.shapes import Shape
from onnx_wgpu.core.symbolic import (
    Symbolic,
    any_symbolic,
    formula,
    largest,
    pinned,
    real,
    simplified,
    smallest,
)

#: Tensors of up to this many elements may be shapes, axes or pads. Larger ones are data.
SHAPE_ELEMENTS = 64


class NotFoldable(Exception):
    """The host does not compute this step, or not as exactly as the GPU."""


def evaluate(value: Value, feeds: Mapping[int, Array] = {}) -> Array:
    """The contents of a value that is computed from constants, and from these registers."""
    shape = pinned(value.shape)
    if 0 in shape:
        return np.empty(shape, value.dtype.numpy)
    match value.source:
        case Constant(array):
            return array.reshape(shape)
        case Input(register) if register in feeds:
            return feeds[register].reshape(shape)
        case Fill(number):
            return np.broadcast_to(typed(np.array(number, object), (), value.dtype), shape)
        case Iota():
            return np.arange(shape[0], dtype=np.uint32)
        case View(base, layout):
            return _viewed(evaluate(base, feeds), layout).reshape(shape)
        case Map(expr, args) if all(_is_native(x.dtype) for x in (value, *args)):
            arrays = [evaluate(argument, feeds).reshape(-1) for argument in args]
            with np.errstate(all="ignore"):
                return typed(
                    _mapped(expr.op, arrays, args[0].dtype, value.dtype), shape, value.dtype
                )
    raise NotFoldable


def folded(value: Value, *sources: Value) -> Value:
    """A few steps on these sources, as a constant if they are constants. That saves a dispatch."""
    if all(isinstance(x.source, Constant) for x in sources):
        with suppress(NotFoldable):
            return constant(evaluate(value), value.dtype)
    return value


def can_fold(value: Value) -> bool:
    """Whether `evaluate` knows the step that gives this value."""
    source = value.source
    if isinstance(source, Map):
        is_function = value.dtype is FLOAT64 and source.expr.op in _FUNCTIONS
        return source.expr.op == "cast" or source.expr.op in _MAPS or is_function
    return isinstance(source, Constant | Fill | Iota | View)


def typed(data: Any, shape: Shape, dtype: DType) -> Array:
    """The data as elements of this type. It stays an array of objects if any is symbolic."""
    array = np.asarray(data).reshape(shape)
    if array.dtype == object:
        numbers = [_element(simplified(number), dtype) for number in array.flat]
        array = np.array(numbers, object).reshape(shape)
        if any_symbolic(numbers):
            return array
    with np.errstate(all="ignore"):
        return np.asarray(array, dtype.numpy, order="C")


def _element(number: Any, dtype: DType) -> Any:
    if not dtype.is_float:
        low, high = dtype.limits
        if not low <= number <= high:
            raise NotFoldable
        return number
    if not isinstance(number, Symbolic):
        return float(number)
    if dtype not in (FLOAT32, FLOAT64):
        raise NotFoldable
    return formula("float32", number) if dtype is FLOAT32 else real(number) * 1.0


def _is_native(dtype: DType) -> bool:
    return dtype.numpy.isbuiltin == 1


def _viewed(base: Array, layout: Layout) -> Array:
    axes, offset = simplified(layout)
    numbers = [offset, *(number for axis in axes for number in axis)]
    if any_symbolic(numbers) or any(axis.block != 1 for axis in axes):
        raise NotFoldable
    flat = np.ascontiguousarray(base).reshape(-1)
    if flat.dtype.kind not in "biuf" or flat.size <= SHAPE_ELEMENTS:
        steps = [np.arange(axis.size) * axis.stride for axis in axes]
        return flat[reduce(np.add.outer, steps) + offset]
    sizes = [axis.size for axis in axes]
    strides = [axis.stride * flat.itemsize for axis in axes]
    return np.ndarray(sizes, flat.dtype, flat.data, offset * flat.itemsize, strides)


def _mapped(op: str, arrays: list[Array], given: DType, wanted: DType) -> Any:
    is_symbolic = any(array.dtype == object for array in arrays)
    if op == "cast" and not is_symbolic:
        return _cast(arrays[0], wanted)
    if op == "cast":
        return _each(partial(_cast_number, given=given, wanted=wanted), arrays)
    if op in _FUNCTIONS and given is FLOAT64 and not is_symbolic:
        return getattr(np, op)(*arrays)
    if op == "quantize" and given is FLOAT32 and arrays[0].size <= SHAPE_ELEMENTS:
        return _each(partial(_quantize, wanted=wanted), arrays)
    if op not in _MAPS:
        raise NotFoldable
    on_arrays, on_numbers = _MAPS[op]
    if given.is_integer and op in _ON_INTEGERS:
        on_numbers = _ON_INTEGERS[op]
    if not is_symbolic:
        return on_arrays(*arrays)
    if on_numbers is None:
        raise NotFoldable
    return _each(on_numbers, arrays)


def _each(function: Callable[..., Any], arrays: list[Array]) -> Array:
    return np.array(list(map(function, *(array.tolist() for array in arrays))), object)


def _cast(array: Array, dtype: DType) -> Array:
    if array.dtype.kind == "f" and dtype.is_integer:
        low, high = dtype.limits
        if not (low <= float(array.min()) and float(array.max()) < high):
            raise NotFoldable
    return array.astype(dtype.numpy)


def _cast_number(number: Any, given: DType, wanted: DType) -> Any:
    if wanted is BOOL:
        return 1 - formula("==", number, 0)
    if not given.is_float or wanted.is_float:
        return number
    low, high = wanted.limits
    if not float(low) < number < float(high):
        raise NotFoldable
    return formula("integer", number)


def _quantize(number: Any, scale: Any, zero: Any, wanted: DType) -> Any:
    """ONNX Runtime's quantizer takes in shape arithmetic too. NaN becomes the least value."""
    low, high = wanted.limits
    steps = formula("round", formula("float32", formula("/", number, scale)))
    return low + formula("integer", smallest(largest(steps + (zero - low), 0.0), float(high - low)))


def _remainder(a: Array, b: Array) -> Any:
    if a.dtype.kind == "f" or (b == 0).any():
        raise NotFoldable
    return a % b


def _divide(a: Array, b: Array) -> Any:
    """Integers round toward zero."""
    if a.dtype.kind == "f":
        return a / b
    return a // b + (((a < 0) != (b < 0)) & (_remainder(a, b) != 0))


def _divide_integers(a: Any, b: Any) -> Any:
    sign = 1 if (a < 0) == (b < 0) else -1
    return 0 if b == 0 else sign * (abs(a) // abs(b))


def _remainder_of_integers(a: Any, b: Any) -> Any:
    if b == 0:
        raise NotFoldable
    return a % b


def _power(a: Array, b: Array) -> Any:
    """Floats are rounded once, from float64. Integers wrap, as on the GPU."""
    if a.dtype.kind == "f":
        return np.power(a.astype(np.float64), b.astype(np.float64))
    if (b < 0).any():
        raise NotFoldable
    return np.power(a, b)


def _power_of_integers(a: Any, b: Any) -> Any:
    if isinstance(b, Symbolic) or not 0 <= b < 64:
        raise NotFoldable
    return reduce(operator.mul, [a] * b, 1)


def _at_most(a: Any, b: Any) -> Any:
    return formula("<", a, b) + formula("==", a, b)


#: By the scalar library's names: the function on plain arrays, and that on symbolic numbers.
_MAPS: dict[str, tuple[Callable[..., Any], Callable[..., Any] | None]] = {
    "add": (operator.add, operator.add),
    "sub": (operator.sub, operator.sub),
    "mul": (operator.mul, operator.mul),
    "div": (_divide, partial(formula, "/")),
    "div_exact": (_divide, partial(formula, "/")),
    "mod": (_remainder, None),
    "pow": (_power, partial(formula, "pow")),
    "neg": (operator.neg, operator.neg),
    "abs": (np.abs, abs),
    "min": (np.minimum, smallest),
    "max": (np.maximum, largest),
    "sqrt": (np.sqrt, partial(formula, "sqrt")),
    "sqrt_exact": (np.sqrt, partial(formula, "sqrt")),
    "floor": (np.floor, partial(formula, "floor")),
    "ceil": (np.ceil, partial(formula, "ceil")),
    "round": (np.rint, partial(formula, "round")),
    "equal": (operator.eq, partial(formula, "==")),
    "less": (operator.lt, partial(formula, "<")),
    "less_equal": (operator.le, _at_most),
    "greater": (operator.gt, lambda a, b: formula("<", b, a)),
    "greater_equal": (operator.ge, lambda a, b: _at_most(b, a)),
    "and": (operator.and_, smallest),
    "or": (operator.or_, largest),
    "xor": (operator.xor, lambda a, b: 1 - formula("==", a, b)),
    "not": (operator.invert, lambda a: 1 - a),
    "where": (np.where, lambda condition, a, b: a if condition else b),
}
#: NumPy has them under the same names. They are folded in float64 alone, where the GPU is slow.
_FUNCTIONS = ("cos", "exp", "expm1", "fmod", "log", "log1p", "sin", "tan", "tanh")
_ON_INTEGERS = {"div": _divide_integers, "mod": _remainder_of_integers, "pow": _power_of_integers}
