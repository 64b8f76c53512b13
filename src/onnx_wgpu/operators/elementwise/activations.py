"""Activations. 16-bit floats are computed in float32 and rounded once."""

from onnx_wgpu.compiler.value import Value, apply, full
from onnx_wgpu.core.dtypes import FLOAT32, DType
from onnx_wgpu.core.errors import InvalidArgumentError, UnsupportedError
from onnx_wgpu.operators.registry import operator

_GELUS = {"none": "gelu", "tanh": "gelu_tanh"}


@operator("Relu")
def relu(x: Value) -> Value:
    """`max(x, 0)`."""
    return apply("relu", x)


@operator("LeakyRelu")
def leaky_relu(x: Value, *, alpha: float = 0.01) -> Value:
    """`x`, or `alpha * x` where it is negative."""
    return _activate("leaky_relu", x, alpha)


@operator("PRelu")
def prelu(x: Value, slope: Value) -> Value:
    """`x`, or `slope * x` where it is negative. The slope broadcasts to `x`."""
    slope = slope.broadcast_to(x.shape)
    return (
        apply("leaky_relu", x, slope) if x.dtype.is_float else apply("where", x < 0, x * slope, x)
    )


@operator("ThresholdedRelu")
def thresholded_relu(x: Value, *, alpha: float = 1.0) -> Value:
    """`x` where it exceeds `alpha`, and 0 elsewhere."""
    return _activate("thresholded_relu", x, alpha)


@operator("Elu")
def elu(x: Value, *, alpha: float = 1.0) -> Value:
    """`x`, or `alpha * (exp(x) - 1)` where it is negative."""
    return selu(x, alpha=alpha, gamma=1.0)


@operator("Selu")
def selu(
    x: Value, *, alpha: float = 1.6732631921768188, gamma: float = 1.0507010221481323
) -> Value:
    """`gamma * elu(x, alpha)`."""
    return _activate("selu", x, alpha, gamma)


@operator("Celu")
def celu(x: Value, *, alpha: float = 1.0) -> Value:
    """`x`, or `alpha * (exp(x / alpha) - 1)` where it is negative."""
    if alpha == 0:
        raise InvalidArgumentError("alpha must not be 0")
    return _activate("celu", x, alpha)


@operator("Sigmoid")
def sigmoid(x: Value) -> Value:
    """`1 / (1 + exp(-x))`."""
    return apply("sigmoid", x)


@operator("HardSigmoid")
def hard_sigmoid(x: Value, *, alpha: float = 0.2, beta: float = 0.5) -> Value:
    """`clip(alpha * x + beta, 0, 1)`."""
    return _activate("hard_sigmoid", x, alpha, beta)


@operator("Swish")
def swish(x: Value, *, alpha: float = 1.0) -> Value:
    """`x * sigmoid(alpha * x)`."""
    return _activate("swish", x, alpha)


@operator("HardSwish")
def hard_swish(x: Value) -> Value:
    """`x * clip(x / 6 + 0.5, 0, 1)`."""
    return apply("hard_swish", x)


@operator("Softplus")
def softplus(x: Value) -> Value:
    """`log(1 + exp(x))`, without overflow."""
    return apply("softplus", x)


@operator("Softsign")
def softsign(input: Value) -> Value:
    """`input / (1 + abs(input))`."""
    return apply("softsign", input)


@operator("Mish")
def mish(x: Value) -> Value:
    """`x * tanh(softplus(x))`."""
    return apply("mish", x)


@operator("Gelu")
def gelu(x: Value, *, approximate: str = "none") -> Value:
    """`x` times the normal distribution function of `x`, or its "tanh" approximation."""
    return apply(_gelu_form(approximate), x)


@operator("GeGLU")
def geglu(a: Value, b: Value, *, approximate: str = "none") -> Value:
    """`gelu(a) * b`, for tensors of one shape."""
    return _gate(_activate(_gelu_form(approximate), a, dtype=FLOAT32), b)


@operator("SwiGLU")
def swiglu(a: Value, b: Value, *, alpha: float = 1.0) -> Value:
    """`swish(a, alpha) * b`, for tensors of one shape."""
    return _gate(_activate("swish", a, alpha, dtype=FLOAT32), b)


@operator("Shrink")
def shrink(input: Value, *, bias: float = 0.0, lambd: float = 0.5) -> Value:
    """Move elements further than `lambd` from 0 towards it by `bias`, and zero the others."""
    if input.dtype.is_float:
        return _activate("shrink", input, bias, lambd)
    if input.dtype.bits > 16:
        raise UnsupportedError(f"shrink is not supported on {input.dtype} tensors")
    return _activate("shrink", input.astype(FLOAT32), bias, lambd).astype(input.dtype)


def _activate(op: str, x: Value, *attributes: float, dtype: DType | None = None) -> Value:
    """The attributes stay float32, whatever the type of `x`."""
    numbers = (full(x.shape, attribute, FLOAT32) for attribute in attributes)
    return apply(op, x, *numbers, dtype=dtype or x.dtype)


def _gelu_form(approximate: str) -> str:
    if approximate not in _GELUS:
        raise InvalidArgumentError(f"approximate must be 'none' or 'tanh', not {approximate!r}")
    return _GELUS[approximate]


def _gate(gate: Value, linear: Value) -> Value:
    if gate.shape != linear.shape:
        raise InvalidArgumentError("the inputs must have the same shape")
    return apply("mul", gate, linear)
