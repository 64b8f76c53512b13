"""Plans a concatenation. Threads own quads of the flat output, and find the piece that holds them.

Pieces too many for one dispatch are shared among several, each of which fills a range of columns.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate

from onnx_wgpu.core.capabilities import Capabilities
from onnx_wgpu.core.shapes import ceil_div
from onnx_wgpu.core.symbolic import (
    always_multiple,
)
from onnx_wgpu.kernels.bits import as_bits
from onnx_wgpu.kernels.call import Call, Context
from onnx_wgpu.kernels.items import share_quads
from onnx_wgpu.kernels.kernel import Kernel
from onnx_wgpu.kernels.operands import Operand, Sink

#: Bounds on one dispatch, which keep its chain of branches short and its parameters few.
MAX_PIECES = 8
MAX_LEAVES = 16


@dataclass(frozen=True)
class Concat(Call):
    """No input is empty."""

    rows: int

    def plan(self, context: Context, inputs: Sequence[Operand], outputs: Sequence[Sink]) -> None:
        pieces, sink, _ = as_bits(inputs, outputs[0], [x.size // self.rows for x in inputs])
        left = 0
        for batch in _batches(pieces, sink, context.capabilities):
            edges = list(accumulate((piece.size // self.rows for piece in batch), initial=left))
            self._launch(context, batch, edges, sink, whole=len(batch) == len(pieces))
            left = edges[-1]

    def _launch(
        self, context: Context, batch: list[Operand], edges: list[int], sink: Sink, *, whole: bool
    ) -> None:
        width = sink.size // self.rows
        aligned = all(always_multiple(edge, 4) for edge in (*edges, width))
        variant = "concat" if aligned else "concat-unaligned"
        kernel = Kernel(context, "concat/concat", variant)
        for i, piece in enumerate(batch):
            kernel.read(f"x{i}", piece)
        kernel.write("y", sink, whole_quads=whole or aligned)
        # An unaligned batch may touch one more quad of each row than its length takes.
        row_quads = ceil_div(edges[-1] - edges[0], 4) + int(not aligned)
        quads = ceil_div(sink.size, 4) if whole else self.rows * row_quads
        kernel.parameters(quads=quads, row_quads=row_quads, width=width)
        kernel.parameters(**{f"edge{i}": edge for i, edge in enumerate(edges)})
        groups, threads, items = share_quads(context, variant, quads, sink.dtype.bits)
        kernel.launch(groups, threads, items=items, pieces=len(batch), whole=whole, aligned=aligned)


def _batches(
    pieces: Sequence[Operand], sink: Sink, capabilities: Capabilities
) -> Iterator[list[Operand]]:
    room = capabilities.data_bindings - capabilities.windows(sink.storage.nbytes)
    batch: list[Operand] = []
    for piece in pieces:
        grown = [*batch, piece]
        buffers = {(load.storage, load.dtype) for x in grown for load in x.loads}
        bindings = sum(capabilities.windows(storage.nbytes) for storage, _ in buffers)
        leaves = sum(len(x.leaves) for x in grown)
        if batch and (bindings > room or len(grown) > MAX_PIECES or leaves > MAX_LEAVES):
            yield batch
            batch = []
        batch.append(piece)
    yield batch
