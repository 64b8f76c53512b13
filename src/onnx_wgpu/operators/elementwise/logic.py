"""Comparisons, logic and bit operations. All of them broadcast as NumPy does."""

from onnx_wgpu.compiler.value import Value, apply, full
from onnx_wgpu.core.dtypes import BOOL, FLOAT32
from onnx_wgpu.core.errors import InvalidArgumentError
from onnx_wgpu.operators.registry import operator


@operator("Equal")
def equal(a: Value, b: Value) -> Value:
    """`a == b`. NaN equals nothing, and -0 equals 0."""
    return apply("equal", a, b, dtype=BOOL)


@operator("Less")
def less(a: Value, b: Value) -> Value:
    """`a < b`."""
    return apply("less", a, b, dtype=BOOL)


@operator("LessOrEqual")
def less_or_equal(a: Value, b: Value) -> Value:
    """`a <= b`."""
    return apply("less_equal", a, b, dtype=BOOL)


@operator("Greater")
def greater(a: Value, b: Value) -> Value:
    """`a > b`."""
    return apply("greater", a, b, dtype=BOOL)


@operator("GreaterOrEqual")
def greater_or_equal(a: Value, b: Value) -> Value:
    """`a >= b`."""
    return apply("greater_equal", a, b, dtype=BOOL)


@operator("And")
def and_(a: Value, b: Value) -> Value:
    """Whether both are true."""
    return apply("and", a, b)


@operator("Or")
def or_(a: Value, b: Value) -> Value:
    """Whether either is true."""
    return apply("or", a, b)


@operator("Xor")
def xor(a: Value, b: Value) -> Value:
    """Whether just one is true."""
    return apply("xor", a, b)


@operator("BitwiseAnd")
def bitwise_and(a: Value, b: Value) -> Value:
    """`a & b`."""
    return apply("bitwise_and", a, b)


@operator("BitwiseOr")
def bitwise_or(a: Value, b: Value) -> Value:
    """`a | b`."""
    return apply("bitwise_or", a, b)


@operator("BitwiseXor")
def bitwise_xor(a: Value, b: Value) -> Value:
    """`a ^ b`."""
    return apply("bitwise_xor", a, b)


@operator("Not")
def not_(x: Value) -> Value:
    """Whether `x` is false."""
    return apply("not", x)


@operator("BitwiseNot")
def bitwise_not(x: Value) -> Value:
    """`~x`."""
    return apply("bitwise_not", x)


@operator("BitShift")
def bit_shift(x: Value, y: Value, *, direction: str) -> Value:
    """Shift `x` "LEFT" or "RIGHT" by `y` bits. A count out of range shifts every bit out."""
    if direction not in ("LEFT", "RIGHT"):
        raise InvalidArgumentError(f"direction must be 'LEFT' or 'RIGHT', not {direction!r}")
    return apply(f"shift_{direction.lower()}", x, y)


@operator("IsNaN")
def is_nan(x: Value) -> Value:
    """Whether each element is NaN."""
    return apply("is_nan", x, dtype=BOOL)


@operator("IsInf")
def is_inf(x: Value, *, detect_negative: bool = True, detect_positive: bool = True) -> Value:
    """Whether each element is an infinity of a sign that is asked for."""
    infinite = apply("is_inf", x, dtype=BOOL)
    if detect_negative and detect_positive:
        return infinite
    if detect_negative or detect_positive:
        return infinite & (x.astype(FLOAT32) > 0 if detect_positive else x.astype(FLOAT32) < 0)
    return full(x.shape, False, BOOL)


@operator("Where")
def where(condition: Value, x: Value, y: Value) -> Value:
    """`x` where the condition holds, and `y` elsewhere."""
    return apply("where", condition, x, y)
