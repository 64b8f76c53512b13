"""Arithmetic on several tensors, which broadcast as in NumPy. Integers wrap on overflow."""

from collections.abc import Sequence
from functools import partial, reduce

from onnx_wgpu.compiler.value import Value, apply, full
from onnx_wgpu.core.dtypes import BOOL, FLOAT32, FLOAT64, INT64
from onnx_wgpu.core.errors import InvalidArgumentError
from onnx_wgpu.core.plan import Constant
from onnx_wgpu.core.shapes import broadcast_shapes
from onnx_wgpu.operators.registry import MICROSOFT, operator

_LARGEST = float.fromhex("0x1.fffffep127")


@operator("Add")
def add(a: Value, b: Value) -> Value:
    """`a + b`."""
    return apply("add", a, b)


@operator("Sub")
def sub(a: Value, b: Value) -> Value:
    """`a - b`."""
    return apply("sub", a, b)


@operator("Mul")
def mul(a: Value, b: Value) -> Value:
    """`a * b`."""
    return apply("mul", a, b)


@operator("Div")
def div(a: Value, b: Value) -> Value:
    """`a / b`. Integers truncate towards zero, and give 0 when divided by 0."""
    # WGSL's own division may be 2.5 ULP off, which a Round or a Floor after it would magnify.
    return apply("div_exact" if a.dtype.name == "float32" else "div", a, b)


@operator("Mod")
def mod(a: Value, b: Value, *, fmod: bool = False) -> Value:
    """The exact remainder, with the sign of `b`, or with `fmod` the sign of `a`."""
    if fmod not in (0, 1):
        raise InvalidArgumentError(f"fmod must be 0 or 1, not {fmod}")
    return apply("fmod" if fmod else "mod", a, b)


@operator("Pow")
def pow(x: Value, y: Value) -> Value:
    """`x ** y`, in the type of `x`. A negative base takes whole exponents; integers are exact."""
    if x.dtype.is_float and y.rank == 0 and _is_two(y):
        return x * x  # The same bits, from a far shorter shader.
    if x.dtype is y.dtype:
        return apply("pow", x, y)
    x, y = _broadcast([x, y])
    wide = FLOAT64 if FLOAT64 in (x.dtype, y.dtype) else FLOAT32
    real = apply("pow", x.astype(wide), y.astype(wide)).astype(x.dtype)
    if x.dtype.is_float:
        return real
    whole = apply("pow", x.astype(INT64), y.astype(INT64)).astype(x.dtype)
    if y.dtype.is_integer:
        return whole
    return apply("where", apply("equal", apply("floor", y), y, dtype=BOOL), whole, real)


def _is_two(y: Value) -> bool:
    return isinstance(y.source, Constant) and not y.source.is_symbolic and bool(y.host == 2)


@operator("Min")
def min(*data: Value) -> Value:
    """The least of any number of tensors. NaN wins."""
    return reduce(partial(apply, "min"), _broadcast(data))


@operator("Max")
def max(*data: Value) -> Value:
    """The greatest of any number of tensors. NaN wins."""
    return reduce(partial(apply, "max"), _broadcast(data))


@operator("Sum")
def sum(*data: Value) -> Value:
    """The sum of any number of tensors. 16-bit floats accumulate in float32."""
    return _total(data).astype(data[0].dtype)


@operator("Mean")
def mean(*data: Value) -> Value:
    """The mean of any number of tensors. 16-bit floats accumulate in float32."""
    return (_total(data) / len(data)).astype(data[0].dtype)


@operator("Clip")
def clip(input: Value, min: Value | None = None, max: Value | None = None) -> Value:
    """Limit each element to the range from `min` to `max`. If they cross, `max` wins."""
    for op, bound in (("max", min), ("min", max)):
        if bound:
            if bound.size != 1:
                raise InvalidArgumentError(f"a bound must be one number, not {bound}")
            input = apply(op, input, bound.reshape(()))
    return input


@operator("Clip", until=10)
def _clip_to_finite(input: Value, *, min: float = -_LARGEST, max: float = _LARGEST) -> Value:
    """Before opset 11 the bounds are attributes, and an absent one is the largest float32."""
    return clip(input, full((), min, input.dtype), full((), max, input.dtype))


@operator("BiasAdd", domain=MICROSOFT)
def bias_add(x: Value, bias: Value, skip: Value) -> Value:
    """`x + bias + skip`, where the bias runs along the last axis."""
    if not x.dtype.is_float or bias.dtype is not x.dtype or skip.dtype is not x.dtype:
        raise InvalidArgumentError("the inputs must be of one float type")
    if bias.shape != x.shape[-1:] or skip.shape != x.shape:
        raise InvalidArgumentError("bias must match the last axis of x, and skip all of x")
    return sum(x, bias, skip)


def _broadcast(values: Sequence[Value]) -> list[Value]:
    """Broadcasting before any other step keeps all the steps in one kernel."""
    if not values:
        raise InvalidArgumentError("needs at least one input")
    shape = broadcast_shapes(*(value.shape for value in values))
    return [value.broadcast_to(shape) for value in values]


def _total(values: Sequence[Value]) -> Value:
    terms = _broadcast(values)
    if terms[0].dtype.is_float and terms[0].dtype.bits < 32:
        terms = [term.astype(FLOAT32) for term in terms]
    return reduce(add, terms)
