"""MatMulBnb4: floats times weights in the two 4-bit formats of bitsandbytes."""

from onnx_wgpu.compiler.value import Value, apply, reinterpreted
from onnx_wgpu.core.dtypes import FLOAT32, UINT4, UINT8
from onnx_wgpu.core.errors import InvalidArgumentError
from onnx_wgpu.core.layout import Axis
from onnx_wgpu.core.shapes import ceil_div
from onnx_wgpu.core.symbolic import pinned
from onnx_wgpu.operators.linalg.matmul import product, swap_last
from onnx_wgpu.operators.reductions.reduce import widened
from onnx_wgpu.operators.registry import MICROSOFT, operator
from onnx_wgpu.operators.schema import require_floats

#: By `quant_type`, the function that gives a code's level.
_LEVELS = {0: "fp4_level", 1: "nf4_level"}


@operator("MatMulBnb4", domain=MICROSOFT)
def _matmul_bnb4(
    A: Value,
    B: Value,
    absmax: Value,
    *,
    K: int,
    N: int,
    block_size: int,
    quant_type: int,
    transB: bool = True,
    training_mode: bool = False,
) -> Value:
    """`A @ W.T`. The blocks of the `[N, K]` weights W run on from row to row."""
    require_floats(A, absmax)
    if quant_type not in _LEVELS or min(K, N, block_size) < 1:
        raise InvalidArgumentError("quant_type must be 0 or 1, and K, N and block_size positive")
    pairs, blocks = ceil_div(N * K, 2), ceil_div(N * K, block_size)
    if B.dtype is not UINT8 or pinned((B.size, absmax.size)) != (pairs, blocks):
        raise InvalidArgumentError(f"B must hold {pairs} of uint8, and absmax {blocks} scales")
    # The first code of a byte is in its high bits.
    codes = reinterpreted(B, UINT4).view([pairs, 2], [2, -1], 1).view([N * K], [1])
    scales = widened(absmax.view_axes([Axis(N * K, 1, block_size)]))
    weights = apply("mul", apply(_LEVELS[quant_type], codes, dtype=FLOAT32), scales, dtype=A.dtype)
    weights = weights.reshape([N, K])
    return product(A, swap_last(weights) if transB else weights).astype(A.dtype)
