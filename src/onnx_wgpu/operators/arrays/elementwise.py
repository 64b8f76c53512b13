"""Python's operators. NumPy says which types they compute in, and float32 stands in for float64."""

import operator
from collections.abc import Callable
from functools import cache, partial
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from onnx_wgpu.compiler.value import Value, apply, full
from onnx_wgpu.core.dtypes import BOOL, FLOAT32, FLOAT64, INT32, INT64, UINT64, DType, as_dtype
from onnx_wgpu.core.errors import InvalidArgumentError
from onnx_wgpu.core.symbolic import Real, Size, unguarded
from onnx_wgpu.operators.elementwise import arithmetic, logic, unary
from onnx_wgpu.operators.elementwise.cast import cast
from onnx_wgpu.operators.linalg.matmul import matmul
from onnx_wgpu.operators.reductions.reduce import summable
from onnx_wgpu.runtime.compiled import Compiled, of_values
from onnx_wgpu.runtime.tensor import Tensor, host_array

#: A Python number takes its type from the other operand.
Operand = Value | int | float
_WEAK = {int: int, Size: int, float: float, Real: float}


def binary(ufunc: np.ufunc, a: Any, b: Any) -> Any:
    """A Tensor, or NotImplemented if an operand holds no numbers."""
    operands = [host_array(x)[0] if isinstance(x, list | tuple) else x for x in (a, b)]
    if not all(type(x) in (bool, *_WEAK) or hasattr(type(x), "__array__") for x in operands):
        return NotImplemented
    return compiled(ufunc)(*operands)


@cache
def compiled(ufunc: np.ufunc) -> Compiled:
    """One for each ufunc, since a call with nothing but Tensors is the quickest."""
    meaning = _unary if ufunc.nin == 1 else _compared if ufunc in _COMPARISONS else _computed
    return of_values(partial(meaning, ufunc=ufunc))


def _unary(x: Value, *, ufunc: np.ufunc) -> Value:
    x = x.astype(_stand_in(_loop(ufunc, x.dtype.numpy)[0]))
    if ufunc is np.invert:
        return logic.not_(x) if x.dtype is BOOL else logic.bitwise_not(x)
    if ufunc is np.negative:
        return -x
    return x if ufunc is np.positive or x.dtype is BOOL else apply("abs", x)


def converted(x: Tensor, dtype: DTypeLike) -> Tensor:
    result: Tensor = _cast(x, to=as_dtype(dtype).onnx)
    return result


_cast = of_values(cast)


def _computed(a: Operand, b: Operand, *, ufunc: np.ufunc) -> Value:
    left, right = map(_stand_in, _loop(ufunc, _kind(a), _kind(b))[:2])
    if ufunc is np.power and not isinstance(b, Value):
        if left.is_integer and b < 0:
            raise InvalidArgumentError("integers have no negative powers; cast them to float32")
        # As in NumPy, these two are exact, and far quicker than a power.
        if b == 2:
            return (x := _typed(a, left)) * x
        if left.is_float and b == 0.5:
            return unary.sqrt(_typed(a, left))
    meaning = _ON_BOOLS.get(ufunc) if left is BOOL else None
    return (meaning or _ARITHMETIC[ufunc])(_typed(a, left), _typed(b, right))


def _compared(a: Operand, b: Operand, *, ufunc: np.ufunc) -> Value:
    """Exactly, in float64 if need be: no stand-in may change a truth."""
    test, meaning = _COMPARISONS[ufunc]
    for x, number in (a, b), (b, a):
        if isinstance(x, Value) and not x.dtype.is_float and _kind(number) is int:
            low, high = x.dtype.limits
            if not low <= number <= high:
                return full(x.shape, test(low, b) if x is a else test(a, low), BOOL)
    dtype = _loop(np.maximum, _kind(a), _kind(b))[0]
    if isinstance(a, Value) and isinstance(b, Value):
        are_integers = a.dtype.is_integer and b.dtype.is_integer
        if are_integers and dtype is FLOAT64:  # No integer type holds a uint64 and a negative one.
            signed, if_negative = (b, test(0, -1)) if a.dtype is UINT64 else (a, test(-1, 0))
            otherwise = meaning(a.astype(UINT64), b.astype(UINT64))
            return apply("where", signed.astype(INT64) < 0, if_negative, otherwise)
    return meaning(_typed(a, dtype), _typed(b, dtype))


def _kind(operand: Operand) -> Any:
    if isinstance(operand, Value):
        return operand.dtype.numpy
    return _WEAK.get(type(operand), BOOL.numpy)


def _loop(ufunc: np.ufunc, *kinds: Any) -> tuple[DType, ...]:
    """The types to which NumPy would convert the operands."""
    return tuple(map(as_dtype, ufunc.resolve_dtypes((*kinds, None))))


def _stand_in(dtype: DType) -> DType:
    return FLOAT32 if dtype is FLOAT64 else dtype


def _typed(operand: Operand, dtype: DType) -> Value:
    if isinstance(operand, Value):
        return operand.astype(dtype)
    if dtype.is_integer and not dtype.limits[0] <= operand <= dtype.limits[1]:
        raise InvalidArgumentError(f"{unguarded(operand)} is not a value of type {dtype}")
    return full((), operand, dtype)


def _floor_divide(a: Value, b: Value) -> Value:
    """From the exact remainder, since the quotient may have rounded up to a whole number."""
    dtype, a, b = a.dtype, summable(a), summable(b)
    rest = arithmetic.mod(a, b, fmod=True)
    is_too_high = ((rest < 0) & (b > 0)) | ((rest > 0) & (b < 0))
    if dtype.is_integer:
        return arithmetic.div(a, b) - is_too_high.astype(dtype)
    whole = apply("round", arithmetic.div(a - rest, b)) - is_too_high.astype(FLOAT32)
    # A result of 0 has the quotient's sign.
    quotient = arithmetic.div(a, b)
    whole = apply("where", apply("equal", whole, 0, dtype=BOOL), quotient * 0, whole)
    return apply("where", apply("equal", b, 0, dtype=BOOL), quotient, whole).astype(dtype)


def _product(a: Value, b: Value) -> Value:
    """Narrow integers wrap just as they do in 32 bits."""
    wide = INT32 if a.dtype.bits < 32 and not a.dtype.is_float else a.dtype
    return matmul(a.astype(wide), b.astype(wide)).astype(a.dtype)


_Meaning = Callable[[Value, Value], Value]
_ARITHMETIC: dict[np.ufunc, _Meaning] = {
    np.add: arithmetic.add,
    np.subtract: arithmetic.sub,
    np.multiply: arithmetic.mul,
    np.divide: arithmetic.div,
    np.floor_divide: _floor_divide,
    np.remainder: arithmetic.mod,
    np.power: arithmetic.pow,
    np.matmul: _product,
    np.bitwise_and: logic.bitwise_and,
    np.bitwise_or: logic.bitwise_or,
    np.bitwise_xor: logic.bitwise_xor,
    np.left_shift: lambda a, b: logic.bit_shift(a, b, direction="LEFT"),
    np.right_shift: lambda a, b: logic.bit_shift(a, b, direction="RIGHT"),
}
_ON_BOOLS: dict[np.ufunc, _Meaning] = {
    np.add: logic.or_,
    np.multiply: logic.and_,
    np.bitwise_and: logic.and_,
    np.bitwise_or: logic.or_,
    np.bitwise_xor: logic.xor,
}
#: On numbers, and on Values.
_COMPARISONS: dict[np.ufunc, tuple[Callable[[Any, Any], bool], _Meaning]] = {
    np.less: (operator.lt, logic.less),
    np.less_equal: (operator.le, logic.less_or_equal),
    np.greater: (operator.gt, logic.greater),
    np.greater_equal: (operator.ge, logic.greater_or_equal),
    np.equal: (operator.eq, logic.equal),
    np.not_equal: (operator.ne, lambda a, b: logic.not_(logic.equal(a, b))),
}
