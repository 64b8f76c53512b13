"""MatMulNBits: floats times weights that are quantized in blocks."""

from functools import partial
from typing import NamedTuple

from onnx_wgpu.compiler.value import Value, full, invoke, reinterpreted
from onnx_wgpu.core.dtypes import FLOAT16, FLOAT32, RAW, UINT8
from onnx_wgpu.core.errors import InvalidArgumentError, UnsupportedError
from onnx_wgpu.core.layout import Axis
from onnx_wgpu.core.shapes import ceil_div
from onnx_wgpu.core.symbolic import pinned
from onnx_wgpu.kernels.matmul import BlockMatMul, Operands
from onnx_wgpu.kernels.matmul.blocks import BLOCK
from onnx_wgpu.kernels.matvec import Codes, MatVec
from onnx_wgpu.kernels.matvec.planner import MAX_VECTORS
from onnx_wgpu.operators.indexing.gather import gather
from onnx_wgpu.operators.linalg.matmul import Factors, accumulator, multiplied, swap_last
from onnx_wgpu.operators.linalg.precision import precision, rounded
from onnx_wgpu.operators.reductions.normalization import as_rms_normalization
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
    A's type, and 4 lets A be quantized to 8 bits where there are none.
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
        y = _times_matrix(A, _Weights(codes, B, scales, zero_points, g_idx), accuracy_level)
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


class _Weights(NamedTuple):
    """What they give is `[N, K]`."""

    codes: Codes
    packed: Value
    scales: Value
    zeros: Value | None
    g_idx: Value | None

    @property
    def are_whole_blocks(self) -> bool:
        """Whether each BLOCK codes are whole pieces, and share a scale."""
        codes = self.codes
        are_whole = codes.block_size % BLOCK == 0 and codes.depth % codes.block_size == 0
        return are_whole and codes.bits >= 4 and not self.g_idx

    @property
    def are_bytes(self) -> bool:
        """Whether each code less its zero point fits in int8."""
        return not self.zeros or (self.codes.has_whole_zeros and self.codes.bits < 8)

    def dequantized(self) -> Value:
        rows, depth, bits, block_size = self.codes[:4]
        shape = rows, self.codes.blocks * block_size
        levels = reinterpreted(self.packed, RAW[bits]).reshape(shape).astype(FLOAT32)
        levels = levels.narrow(1, 0, depth) if self.g_idx else levels
        centred = levels - (self._by_block(self.zeros) if self.zeros else 1 << bits - 1)
        return (centred * self._by_block(self.scales)).narrow(1, 0, depth)

    def parts(self) -> tuple[Value, Value, Value]:
        """The codes, and a scale and a zero point for each BLOCK of them."""
        scales = self._by_block(self.scales, BLOCK)
        middle = full(scales.shape, 1 << self.codes.bits - 1, FLOAT32)
        zeros = self._by_block(self.zeros, BLOCK) if self.zeros else middle
        return reinterpreted(self.packed, RAW[self.codes.bits]), scales, zeros

    def _by_block(self, values: Value, step: int = 1) -> Value:
        """The value for each `step` weights."""
        codes = self.codes
        row = Axis(codes.rows, values.size // codes.rows)
        if self.g_idx:
            table = values.view_axes([row, Axis(codes.blocks, 1)]).astype(FLOAT32)
            return gather(table, self.g_idx.narrow(0, 0, codes.depth), axis=1)
        each = codes.block_size // step
        return values.view_axes([row, Axis(codes.blocks * each, 1, each)]).astype(FLOAT32)


def _times_matrix(x: Value, weights: _Weights, accuracy_level: int) -> Value:
    """The weights are dequantized, and perhaps rounded, as the kernel loads them."""
    is_rounded = x.dtype is FLOAT32 and precision.get() is not None
    x = rounded(x)
    operands: Operands = "words"
    if x.dtype is FLOAT16:
        operands = "halves" if is_rounded or accuracy_level in FLOAT16_LEVELS else "mixed"
    factors = Factors.of(x, swap_last(weights.dequantized()))
    if weights.are_whole_blocks and factors.takes_tiles:
        permits_bytes = accuracy_level == INT8_LEVEL and weights.are_bytes
        kind = partial(BlockMatMul, code_bits=weights.codes.bits, permits_bytes=permits_bytes)
        return factors.tiled(accumulator(x), operands, *weights.parts(), kind=kind)
    return multiplied(factors, operands)
