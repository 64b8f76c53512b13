"""How a matrix of weights is stored."""

from typing import NamedTuple

from onnx_wgpu.core.dtypes import FLOAT32, DType
from onnx_wgpu.core.shapes import ceil_div

#: These keep within llvmpipe's limit on loops.
MAX_DEPTH, MAX_FLOAT_DEPTH = 1 << 17, 1 << 15


class Codes(NamedTuple):
    """A matrix of `[row, depth]`. Each row is padded to whole blocks, which each have a scale."""

    rows: int
    depth: int
    bits: int
    block_size: int
    scales: DType = FLOAT32
    #: Codes or floats, and how many of them a row stores. With none, they are the middle code.
    zeros: DType | None = None
    zeros_per_row: int = 0
    #: If given, the codes are the weights themselves, and have no scales.
    floats: DType | None = None

    @staticmethod
    def of_floats(rows: int, depth: int, dtype: DType) -> "Codes":
        return Codes(rows, depth, dtype.bits, 128 // dtype.bits, floats=dtype)

    @property
    def parts(self) -> tuple[str, ...]:
        """The tensors that hold it."""
        return ("codes", "scales", "zeros")[: 1 if self.floats else 3 if self.zeros else 2]

    @property
    def blocks(self) -> int:
        return ceil_div(self.depth, self.block_size)

    @property
    def piece_bytes(self) -> int:
        return 16 if self.block_size * self.bits % 128 == 0 else 8

    @property
    def piece_size(self) -> int:
        return self.piece_bytes * 8 // self.bits

    @property
    def pieces(self) -> int:
        return ceil_div(self.depth, self.piece_size)

    @property
    def is_supported(self) -> bool:
        if self.floats:
            return self.depth % self.block_size == 0 and self.depth <= MAX_FLOAT_DEPTH
        are_words = all(dtype.bits <= 32 for dtype in (self.scales, self.zeros) if dtype)
        is_aligned = self.block_size % self.piece_size == 0 and self.depth % 4 == 0
        return self.bits in (4, 8) and are_words and is_aligned and self.depth <= MAX_DEPTH
