"""The sum that fused operators begin with: an input, its bias and its residual."""

from onnx_wgpu.compiler.value import Value
from onnx_wgpu.operators.reductions.reduce import summable


def plus(x: Value, *terms: Value | None) -> Value:
    """In float32 at least. The terms broadcast to `x`."""
    return sum((summable(term.broadcast_to(x.shape)) for term in terms if term), summable(x))
