"""MatMulNBits: floats times weights that are quantized in blocks."""

from onnx_wgpu.compiler.value import Value, full
from onnx_wgpu.core.dtypes import FLOAT16, FLOAT32, UINT8
from onnx_wgpu.core.errors import InvalidArgumentError, UnsupportedError
from onnx_wgpu.core.shapes import ceil_div
from onnx_wgpu.core.symbolic import pinned
from onnx_wgpu.kernels.matmul import Operands
from onnx_wgpu.kernels.matvec import MAX_VECTORS, Codes
from onnx_wgpu.operators.linalg.matmul import Factors, swap_last, times_vectors
from onnx_wgpu.operators.linalg.precision import precision, rounded
from onnx_wgpu.operators.quantization.weights import BlockWeights
from onnx_wgpu.operators.reductions.reduce import refuse_float64, widened
from onnx_wgpu.operators.registry import MICROSOFT, operator

#: The values of `accuracy_level` that permit float16, and int8.
FLOAT16_LEVELS, INT8_LEVEL = (2, 3, 4), 4


@operator("MatMulNBits", domain=MICROSOFT)
def matmul_nbits(
    A: Value,
    B: Value,
    scales: Value,
    zero_points: Value | None = None,
    g_idx: Value | None = None,
    bias: Value | None = None,
    *,
    K: int,
    N: int,
    block_size: int,
    bits: int = 4,
    accuracy_level: int = 0,
    weight_prepacked: int = 0,
) -> Value:
    """`A @ W.T + bias`, where B packs the `[N, K]` weights W in blocks along K, each with a scale.

    `g_idx` names the block of each position along K, if they are not in order. Sums are
    float32. With many rows, an `accuracy_level` of 2 or more lets matrix units round W to a float16
    A's type, and 4 lets A be quantized to 8 bits where there are none, or one row to 16.
    """
    refuse_float64(A)
    if bits not in (2, 4, 8):
        raise UnsupportedError("bits other than 2, 4 and 8 are not supported")
    if weight_prepacked:
        raise UnsupportedError("weights that are prepacked for CUDA are not supported")
    if not A.dtype.is_float or not scales.dtype.is_float or B.dtype is not UINT8:
        raise InvalidArgumentError("A and scales must be floats, and B must be uint8")
    if block_size < 1 or block_size * bits % 8 != 0 or min(K, N) < 1:
        raise InvalidArgumentError("K and N must be positive, and a block must be whole bytes")
    blocks = ceil_div(K, block_size)
    pinned(tuple(x.shape for x in (B, scales, zero_points) if x))  # K and N fix them anyway.
    if B.size == 0:  # The projection was left out.
        return _biased(full([*A.shape[:-1], N], 0, FLOAT32), bias).astype(A.dtype)
    if B.size * 8 != N * blocks * block_size * bits or scales.size != N * blocks:
        raise InvalidArgumentError(f"B and scales must hold {blocks} blocks for each of {N} rows")
    if g_idx and (g_idx.rank != 1 or g_idx.size < K or not g_idx.dtype.is_integer):
        raise InvalidArgumentError(f"g_idx must hold an integer for each of {K} positions")
    weights = BlockWeights.of(Codes(N, K, bits, block_size), B, scales, zero_points, g_idx)
    fits = not g_idx and weights.codes.is_supported and A.rank > 0 and A.shape[-1] == K
    if fits and 0 < A.size // K <= MAX_VECTORS:
        halves = A.dtype is FLOAT16 and accuracy_level in FLOAT16_LEVELS
        integers = accuracy_level == INT8_LEVEL
        y = times_vectors(A, weights.codes, weights.stored(), halves=halves, integers=integers)
        y = y.reshape([*A.shape[:-1], N])
    else:
        y = _times_matrix(A, weights, accuracy_level)
    return _biased(y, bias).astype(A.dtype)


def _biased(y: Value, bias: Value | None) -> Value:
    return y + widened(bias).broadcast_to(y.shape) if bias else y


def _times_matrix(x: Value, weights: BlockWeights, accuracy_level: int) -> Value:
    is_rounded = x.dtype is FLOAT32 and precision.get() is not None
    x = rounded(x)
    operands: Operands = "words"
    if x.dtype is FLOAT16:
        operands = "halves" if is_rounded or accuracy_level in FLOAT16_LEVELS else "mixed"
    factors = Factors.of(x, swap_last(weights.dequantized()))
    return weights.multiplied(factors, operands, permits_bytes=accuracy_level == INT8_LEVEL)
