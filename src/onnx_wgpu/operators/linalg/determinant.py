"""Det."""

from onnx_wgpu.compiler.value import Value, full, invoke
from onnx_wgpu.core.dtypes import FLOAT32
from onnx_wgpu.core.errors import InvalidArgumentError
from onnx_wgpu.kernels.eliminate import Determinant
from onnx_wgpu.operators.reductions.reduce import widened
from onnx_wgpu.operators.registry import operator


@operator("Det")
def det(X: Value) -> Value:
    """The determinant of each square matrix in the last two axes."""
    if X.rank < 2 or X.shape[-1] != X.shape[-2]:
        raise InvalidArgumentError("the last two axes must hold square matrices")
    if X.size == 0:
        return full(X.shape[:-2], 1, X.dtype)
    (y,) = invoke(Determinant(X.shape[-1]), [widened(X)], (X.shape[:-2], FLOAT32))
    return y.astype(X.dtype)
