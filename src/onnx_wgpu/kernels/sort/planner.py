"""Plans a bitonic sort. Blocks are sorted in workgroup memory, then merged in pairs."""

from collections.abc import Sequence
from dataclasses import dataclass

from onnx_wgpu.core.dtypes import UINT32, UINT64, DType
from onnx_wgpu.core.errors import UnsupportedError
from onnx_wgpu.core.shapes import ceil_div, ceil_pow2, clamp
from onnx_wgpu.kernels.call import Call, Context
from onnx_wgpu.kernels.kernel import Kernel
from onnx_wgpu.kernels.operands import Operand, Sink

WORKGROUP_SIZE = 256
#: The workgroup memory that every adapter has.
BLOCK_BYTES = 16 << 10


def rank_type(dtype: DType) -> DType:
    """Of the scalar library's `sort_rank`."""
    return UINT64 if dtype.bits == 64 else UINT32


def key_words(rank: DType) -> int:
    """The words of a key: the label, the rank from its low word up, and padding."""
    return rank.bits // 16


@dataclass(frozen=True)
class Sort(Call):
    """From uint32 or uint64 ranks and uint32 labels: each row's keys, by rank and then by label."""

    width: int

    def plan(self, context: Context, inputs: Sequence[Operand], outputs: Sequence[Sink]) -> None:
        (ranks, labels), (keys,) = inputs, outputs
        words, rows, padded = (
            key_words(ranks.dtype),
            ranks.size // self.width,
            ceil_pow2(self.width),
        )
        if rows * padded >= 1 << 32:
            raise UnsupportedError("the tensor is too large to sort")
        block = int(clamp(padded, 2 * WORKGROUP_SIZE, BLOCK_BYTES // (4 * words)))

        def launch(pass_name: str, span: int, **parameters: int) -> None:
            kernel = Kernel(context, "sort/sort", "sort" if padded <= block else "sort-merged")
            if pass_name == "blocks":
                kernel.read("ranks", ranks)
                kernel.read("labels", labels)
            kernel.bind("keys", keys.storage, f"vec{words}<u32>", 4 * words, writable=True)
            kernel.parameters(rows=rows, width=self.width, padded=padded, **parameters)
            pairs = span // (2 * WORKGROUP_SIZE)
            groups = ceil_div(rows * padded, span)
            kernel.launch(groups, WORKGROUP_SIZE, pass_name=pass_name, words=words, pairs=pairs)

        launch("blocks", block)
        sorted_length = block
        while sorted_length < self.width:
            gap = sorted_length
            while gap >= block:
                partner = 2 * gap - 1 if gap == sorted_length else gap
                launch("far", 2 * WORKGROUP_SIZE, gap=gap, partner=partner)
                gap //= 2
            launch("near", block)
            sorted_length *= 2
