"""Elementwise functions of one tensor. Floats are right to a few ULP over their whole range."""

from onnx_wgpu.compiler.value import Value, apply
from onnx_wgpu.core.dtypes import FLOAT32
from onnx_wgpu.operators.registry import operator


@operator("Abs")
def abs(x: Value) -> Value:
    """The absolute value."""
    return apply("abs", x)


@operator("Neg")
def neg(x: Value) -> Value:
    """`-x`."""
    return apply("neg", x)


@operator("Sign")
def sign(input: Value) -> Value:
    """-1, 0 or 1. NaN stays NaN."""
    return apply("sign", input)


@operator("Floor")
def floor(x: Value) -> Value:
    """Round down."""
    return apply("floor", x)


@operator("Ceil")
def ceil(x: Value) -> Value:
    """Round up."""
    return apply("ceil", x)


@operator("Round")
def round(x: Value) -> Value:
    """Round to the nearest whole number, ties to even."""
    return apply("round", x)


@operator("Sqrt")
def sqrt(x: Value) -> Value:
    """The square root. That of a perfect square is exact."""
    return apply("sqrt_exact" if x.dtype is FLOAT32 else "sqrt", x)


@operator("Exp")
def exp(input: Value) -> Value:
    """`e ** input`."""
    return apply("exp", input)


@operator("Expm1")
def expm1(input: Value) -> Value:
    """`e ** input - 1`, accurate near 0."""
    return apply("expm1", input)


@operator("Log")
def log(input: Value) -> Value:
    """The natural logarithm."""
    return apply("log", input)


@operator("Log1p")
def log1p(input: Value) -> Value:
    """`log(1 + input)`, accurate near 0."""
    return apply("log1p", input)


@operator("Erf")
def erf(input: Value) -> Value:
    """The error function."""
    return apply("erf", input)


@operator("Sin")
def sin(input: Value) -> Value:
    """The sine of an angle in radians."""
    return apply("sin", input)


@operator("Asin")
def asin(input: Value) -> Value:
    """The inverse sine, in radians."""
    return apply("asin", input)


@operator("Sinh")
def sinh(input: Value) -> Value:
    """The hyperbolic sine."""
    return apply("sinh", input)


@operator("Asinh")
def asinh(input: Value) -> Value:
    """The inverse hyperbolic sine."""
    return apply("asinh", input)


@operator("Cos")
def cos(input: Value) -> Value:
    """The cosine of an angle in radians."""
    return apply("cos", input)


@operator("Acos")
def acos(input: Value) -> Value:
    """The inverse cosine, in radians."""
    return apply("acos", input)


@operator("Cosh")
def cosh(input: Value) -> Value:
    """The hyperbolic cosine."""
    return apply("cosh", input)


@operator("Acosh")
def acosh(input: Value) -> Value:
    """The inverse hyperbolic cosine."""
    return apply("acosh", input)


@operator("Tan")
def tan(input: Value) -> Value:
    """The tangent of an angle in radians."""
    return apply("tan", input)


@operator("Atan")
def atan(input: Value) -> Value:
    """The inverse tangent, in radians."""
    return apply("atan", input)


@operator("Tanh")
def tanh(input: Value) -> Value:
    """The hyperbolic tangent."""
    return apply("tanh", input)


@operator("Atanh")
def atanh(input: Value) -> Value:
    """The inverse hyperbolic tangent."""
    return apply("atanh", input)


@operator("Reciprocal")
def reciprocal(x: Value) -> Value:
    """`1 / x`."""
    return 1.0 / x
