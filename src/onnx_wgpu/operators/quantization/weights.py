"""A matrix of weights that are quantized in blocks, in the forms that kernels take."""

from functools import partial
from typing import NamedTuple

from onnx_wgpu.compiler.value import Value, full, reinterpreted
from onnx_wgpu.core.dtypes import FLOAT32, RAW, UINT8
from onnx_wgpu.core.errors import InvalidArgumentError
from onnx_wgpu.core.layout import Axis
from onnx_wgpu.core.symbolic import pinned
from onnx_wgpu.kernels.matmul import BlockMatMul, Operands
from onnx_wgpu.kernels.matmul.blocks import BLOCK
from onnx_wgpu.kernels.matvec import Codes
from onnx_wgpu.operators.indexing.gather import gather
from onnx_wgpu.operators.linalg.matmul import Factors, accumulator, multiplied


class BlockWeights(NamedTuple):
    """What they give is `[N, K]`."""

    codes: Codes
    packed: Value
    scales: Value
    zeros: Value | None
    g_idx: Value | None

    @staticmethod
    def of(
        codes: Codes, packed: Value, scales: Value, zeros: Value | None, g_idx: Value | None = None
    ) -> "BlockWeights":
        """Zero points of uint8 are packed codes, with each row padded to a byte."""
        if zeros and zeros.dtype is UINT8:
            zeros = reinterpreted(zeros, RAW[codes.bits])
        if zeros and (zeros.size % codes.rows != 0 or zeros.size // codes.rows < codes.blocks):
            raise InvalidArgumentError(f"zero_points must hold {codes.blocks} values for each row")
        if zeros:
            each = pinned(zeros.size) // codes.rows
            codes = codes._replace(zeros=zeros.dtype, zeros_per_row=each)
        return BlockWeights(codes._replace(scales=scales.dtype), packed, scales, zeros, g_idx)

    @property
    def are_whole_blocks(self) -> bool:
        """Whether each BLOCK codes are whole pieces, and share a scale."""
        codes = self.codes
        are_whole = codes.block_size % BLOCK == 0 and codes.depth % codes.block_size == 0
        return are_whole and codes.bits >= 4 and not self.g_idx

    @property
    def are_bytes(self) -> bool:
        """Whether each code less its zero point fits in int8."""
        return not self.zeros or (self.zeros.dtype is RAW[self.codes.bits] and self.codes.bits < 8)

    def stored(self) -> list[Value]:
        """As `MatVec` takes them."""
        return [self.packed, self.scales, *filter(None, [self.zeros])]

    def multiplied(self, factors: Factors, operands: Operands, *, permits_bytes: bool) -> Value:
        """The factors' b is these weights, which are dequantized as the kernel loads them."""
        if not self.are_whole_blocks or not factors.takes_tiles:
            return multiplied(factors, operands)
        permits_bytes = permits_bytes and self.are_bytes
        kind = partial(BlockMatMul, code_bits=self.codes.bits, permits_bytes=permits_bytes)
        return factors.tiled(accumulator(factors.a), operands, *self.parts(), kind=kind)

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
