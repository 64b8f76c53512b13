"""MatMulNBits: floats times weights that are quantized in blocks."""

from onnx_wgpu.compiler.value import Value, full, invoke, reinterpreted
from onnx_wgpu.core.dtypes import FLOAT32, RAW, UINT8
from onnx_wgpu.core.errors import InvalidArgumentError, UnsupportedError
from onnx_wgpu.core.layout import Axis
from onnx_wgpu.core.shapes import ceil_div
from onnx_wgpu.core.symbolic import pinned
from onnx_wgpu.kernels.matvec import Codes, MatVec
from onnx_wgpu.kernels.matvec.planner import MAX_VECTORS
from onnx_wgpu.ops.gathering import gather
from onnx_wgpu.ops.matrices import product, swap_last
from onnx_wgpu.ops.normalization import as_rms_normalization
from onnx_wgpu.ops.reductions import refuse_float64, widened
from onnx_wgpu.ops.registry import MICROSOFT, operator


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

    `g_idx` names the block of each position along K, if they are not in order. It computes in
    float32 whatever the `accuracy_level`.
    """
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
        y = full([*A.shape[:-1], N], 0, FLOAT32)
        return (y + widened(bias) if bias else y).astype(A.dtype)
    if B.size * 8 != N * blocks * block_size * bits or scales.size != N * blocks:
        raise InvalidArgumentError(f"B and scales must hold {blocks} blocks for each of {N} rows")
    if g_idx and (g_idx.rank != 1 or g_idx.size < K or not g_idx.dtype.is_integer):
        raise InvalidArgumentError(f"g_idx must hold an integer for each of {K} positions")
    if zero_points and zero_points.dtype is UINT8:
        zero_points = reinterpreted(zero_points, RAW[bits])
    if zero_points and (zero_points.size % N != 0 or zero_points.size // N < blocks):
        raise InvalidArgumentError(f"zero_points must hold {blocks} values for each row")

    codes = Codes(N, K, bits, block_size)
    if zero_points:
        each, are_whole = pinned(zero_points.size) // N, zero_points.dtype is RAW[bits]
        codes = codes._replace(zeros_per_row=each, has_whole_zeros=are_whole)
    fits = not g_idx and codes.is_supported and A.rank > 0 and A.shape[-1] == K
    if fits and 0 < A.size // K <= MAX_VECTORS:
        y = _times_vectors(A, codes, B, scales, zero_points)
    else:
        y = product(A, swap_last(_dequantized(codes, B, scales, zero_points, g_idx)))
    return (y + widened(bias) if bias else y).astype(A.dtype)


def _times_vectors(
    x: Value, codes: Codes, packed: Value, scales: Value, zeros: Value | None
) -> Value:
    """The kernel sees all of each vector, so it takes over a normalization that made them."""
    refuse_float64(x)
    vectors, epsilon = [x], None
    if norm := as_rms_normalization(x):
        vectors, epsilon = [norm.x, norm.gain], norm.epsilon
    if zeros and not codes.has_whole_zeros:
        zeros = zeros.astype(FLOAT32)
    inputs = [*vectors, packed, scales.astype(FLOAT32), *filter(None, [zeros])]
    call = MatVec(x.size // codes.depth, codes, epsilon)
    return invoke(call, inputs, ((*x.shape[:-1], codes.rows), FLOAT32))[0]


def _dequantized(
    codes: Codes, packed: Value, scales: Value, zeros: Value | None, g_idx: Value | None
) -> Value:
    rows, depth, bits, block_size = codes[:4]
    padded = codes.blocks * block_size

    def by_block(values: Value) -> Value:
        row = Axis(rows, values.size // rows)
        if g_idx:
            table = values.view_axes([row, Axis(codes.blocks, 1)]).astype(FLOAT32)
            return gather(table, g_idx.narrow(0, 0, depth), axis=1)
        return values.view_axes([row, Axis(padded, 1, block_size)]).astype(FLOAT32)

    levels = reinterpreted(packed, RAW[bits]).reshape([rows, padded]).astype(FLOAT32)
    levels = levels.narrow(1, 0, depth) if g_idx else levels
    weights = (levels - (by_block(zeros) if zeros else 1 << bits - 1)) * by_block(scales)
    return weights.narrow(1, 0, depth)
