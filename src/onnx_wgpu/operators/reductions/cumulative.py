"""Running totals along an axis."""

from math import inf, prod

from onnx_wgpu.compiler.value import Value, invoke
from onnx_wgpu.core.errors import DeviceError
from onnx_wgpu.core.expr import Scalar
from onnx_wgpu.core.shapes import normalize_axis
from onnx_wgpu.kernels.scan import Scan
from onnx_wgpu.operators.reductions.reduce import refuse_float64
from onnx_wgpu.operators.registry import operator


def running(
    x: Value, axis: int, op: str, neutral: Scalar, exclusive: bool = False, reverse: bool = False
) -> Value:
    """`op` over each prefix. Narrow floats accumulate in float32."""
    axis = normalize_axis(axis, x.rank)
    inner = prod(x.shape[axis + 1 :])
    call = Scan(x.shape[axis], inner, op, neutral, bool(exclusive), bool(reverse))
    return invoke(call, [x], (x.shape, x.dtype))[0]


def last_count(counts: Value, most: int) -> int:
    """Reads the end of a running count. Its bound spares an export the sizes that cannot occur."""
    count: int = counts.narrow(0, counts.size - 1, 1).item()
    if count > most:
        raise DeviceError("the GPU counted more items than there are")
    return count


@operator("CumSum")
def cumsum(x: Value, axis: Value, *, exclusive: bool = False, reverse: bool = False) -> Value:
    """The running sum along `axis`. With `exclusive`, each element is left out of its own sum."""
    return running(x, axis.item(), "add", 0, exclusive, reverse)


@operator("CumProd")
def cumprod(x: Value, axis: Value, *, exclusive: bool = False, reverse: bool = False) -> Value:
    """The running product along `axis`. With `exclusive`, each element is left out of its own."""
    return running(x, axis.item(), "mul", 1, exclusive, reverse)


@operator("LogCumSumExp")
def log_cumsum_exp(X: Value, *, axis: int = 0) -> Value:
    """The logarithm of the running sum of exponentials along `axis`, without overflow."""
    refuse_float64(X)
    return running(X, axis, "log_add_exp", -inf)
