"""Plans a selection. A workgroup keeps the k best of a span, and passes repeat until one is left.

    row     [. . . . . . . .][. . . . . . . .][. . . . .]
    pass 1  [k k]            [k k]            [k k]
    pass 2  [k k]

Short rows share a workgroup.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from onnx_wgpu.core.expr import node
from onnx_wgpu.core.shapes import ceil_div, ceil_pow2
from onnx_wgpu.kernels.bits import as_bits
from onnx_wgpu.kernels.call import Call, Context, Reads
from onnx_wgpu.kernels.kernel import Kernel
from onnx_wgpu.kernels.operands import Operand, Sink, Storage
from onnx_wgpu.kernels.sort import key_words, rank_type

#: A thread compares its best key with every other thread's, so workgroups are as small as may be.
#: With two threads for each of the k, about 1.4 k keys of a random span survive the bound.
SMALLEST_WORKGROUP, LARGEST_WORKGROUP = 64, 256
MOST_SELECTED = LARGEST_WORKGROUP // 2
#: Up to this width, comparing all of a row's keys costs no more than that.
SHORT_ROW = SMALLEST_WORKGROUP
#: Keys that a thread holds, if the span is short and otherwise.
FEW_KEYS, MANY_KEYS = 4, 16
#: Up to this k, half the threads with twice the keys are about 20% quicker.
FEW_SELECTED = SMALLEST_WORKGROUP // 4
#: Workgroup memory for the survivors: half of what every adapter has.
SURVIVOR_BYTES = 8 << 10

#: What a pass writes: keys for the next, or the values and their columns.
Target = Storage | Sequence[Sink]


@dataclass(frozen=True)
class Select(Call):
    """From rows of `width`: the `k` best values of each, in order, and their columns.

    Ties take the lower column, and NaN counts as the largest value.
    """

    width: int
    k: int
    largest: bool

    def reads(self, index: int) -> Reads:
        return "stored"

    def plan(self, context: Context, inputs: Sequence[Operand], outputs: Sequence[Sink]) -> None:
        (x,) = inputs
        if self.width <= SHORT_ROW:
            self._short(context, x, outputs)
        else:
            self._spans(context, x, outputs)

    def _short(self, context: Context, x: Operand, outputs: Sequence[Sink]) -> None:
        size = LARGEST_WORKGROUP
        rows, group_rows = x.size // self.width, size // self.width
        kernel = Kernel(context, "select/short", "select-short")
        kernel.parameters(width=self.width, rows=rows, group_rows=group_rows)
        ends = self._connect(kernel, x, None, outputs)
        kernel.launch(ceil_div(rows, group_rows), size, capacity=size, **ends)

    def _spans(self, context: Context, x: Operand, outputs: Sequence[Sink]) -> None:
        shares = 2 if self.k <= FEW_SELECTED and not context.capabilities.compiles_slowly else 1
        size = max(SMALLEST_WORKGROUP // shares, ceil_pow2(2 * self.k))
        rows, key_bytes, most_k = x.size // self.width, 4 * key_words(rank_type(x.dtype)), size // 2
        few_held = FEW_KEYS * shares
        most_held = min(MANY_KEYS * shares, SURVIVOR_BYTES // (most_k * key_bytes))

        def launch(width: int, spans: int, source: Storage | None, target: Target) -> None:
            held = few_held if width <= few_held * size else most_held
            kernel = Kernel(context, "select/spans", "select-again" if source else "select")
            kernel.parameters(width=width, spans=spans)
            ends = self._connect(kernel, x, source, target)
            kernel.launch(rows * spans, size, held=held, capacity=most_k * held, **ends)

        width, candidates = self.width, None
        while width > most_held * size:
            spans = ceil_div(width, most_held * size)
            selected = Storage(rows * spans * self.k * key_bytes)
            launch(width, spans, candidates, selected)
            width, candidates = spans * self.k, selected
        launch(width, 1, candidates, outputs)

    def _connect(
        self, kernel: Kernel, x: Operand, source: Storage | None, target: Target
    ) -> dict[str, Any]:
        """Give `places.wgsl.jinja` its buffers, and return its options. The first pass reads x."""
        rank = rank_type(x.dtype)
        words = key_words(rank)
        key = f"vec{words}<u32>", 4 * words
        if source:
            kernel.bind("candidates", source, *key, writable=False)
        else:
            ranks = node("sort_rank", rank, x.expr)
            ranks = node("bitwise_not", rank, ranks) if self.largest else ranks
            kernel.read("ranks", x._replace(expr=ranks), quads=False)
        kernel.parameters(k=self.k, x_width=self.width)
        options = {"words": words, "is_first": not source}
        if isinstance(target, Storage):
            kernel.bind("selected", target, *key, writable=True)
            return {**options, "is_last": False}
        (bits,), values, _ = as_bits([x], target[0], [1])
        kernel.read("x", bits)
        kernel.write("values", values, whole_quads=False)
        kernel.write("indices", target[1], whole_quads=False)
        return {**options, "is_last": True, "wide_index": target[1].dtype.bits == 64}
