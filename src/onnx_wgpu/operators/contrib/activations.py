"""Microsoft's forms of Gelu."""

from onnx_wgpu.compiler.value import Value
from onnx_wgpu.core.errors import InvalidArgumentError
from onnx_wgpu.operators.contrib.sums import plus
from onnx_wgpu.operators.elementwise.activations import geglu, gelu, swish
from onnx_wgpu.operators.registry import MICROSOFT, operator
from onnx_wgpu.operators.schema import require_floats


@operator("Gelu", domain=MICROSOFT)
def _exact_gelu(X: Value) -> Value:
    require_floats(X)
    return gelu(X)


@operator("BiasGelu", domain=MICROSOFT)
def _bias_gelu(A: Value, B: Value) -> Value:
    require_floats(A, B)
    return gelu(plus(A, B)).astype(A.dtype)


@operator("FastGelu", domain=MICROSOFT)
def _fast_gelu(X: Value, bias: Value | None = None) -> Value:
    require_floats(X, bias)
    return gelu(plus(X, bias), approximate="tanh").astype(X.dtype)


@operator("QuickGelu", domain=MICROSOFT)
def _quick_gelu(X: Value, *, alpha: float = 1.702) -> Value:
    require_floats(X)
    return swish(X, alpha=alpha)


@operator("BiasSplitGelu", domain=MICROSOFT)
def _bias_split_gelu(X: Value, bias: Value) -> Value:
    """The first half of `X + bias` along the last axis, times the Gelu of the second."""
    require_floats(X, bias)
    if X.rank == 0 or X.shape[-1] % 2 != 0:
        raise InvalidArgumentError("the last axis must have an even size")
    x, half = plus(X, bias), X.shape[-1] // 2
    linear, gate = (x.narrow(X.rank - 1, start, half) for start in (0, half))
    return geglu(gate, linear).astype(X.dtype)
