"""A walk over a flat tensor in which a thread's items lie whole periods of some axis apart.

Its items then differ in that axis's coordinate alone, so what follows from the others, such as an
index or a scale, is found once. A *run* is the axis with all that is inside it. It is one *block*,
or is cut into several, and no thread leaves its block.

    block    [0 1 2 0 1 2 0 1 2|3 4 5 3 4 5 3 4 5|6]     threads: two spans of three steps

An item is a quad, or a word of narrower elements. The one that reaches into the next block has a
thread to itself.
"""

from typing import Any, NamedTuple

from onnx_wgpu.core.shapes import ceil_div, round_up
from onnx_wgpu.core.symbolic import always_equal, always_multiple, largest, may_vary
from onnx_wgpu.kernels.kernel import Kernel

WORKGROUP_SIZE = 256
#: With more spans than this, it does not matter that the last may be nearly empty.
EVEN_SPANS = 8
#: An unusual count of items is a shader of its own, and must bring the effort down to this.
ODD_EFFORT = 0.8
#: In items. Neighbouring threads must store neighbouring items, and 16 words fill two sectors.
SHORTEST_STEP = 16


def runs_to_fill(length: int, unit: int = 4) -> int:
    """The fewest runs of this length that make whole units, whose size is a power of two."""
    runs = 1
    while runs < unit and not always_multiple(runs * length, unit):
        runs *= 2
    return runs


class Steps(NamedTuple):
    #: In elements. A unit is an item.
    run: int
    block: int
    unit: int
    #: The items of one step, which is also the threads of a span.
    step: int
    spans: int
    #: Items for each thread.
    held: int

    @staticmethod
    def of(run: int, block: int, period: int, unit: int, most: int) -> "Steps":
        period_items = period * runs_to_fill(period, unit) // unit
        items, held = largest(block // unit, 1), most
        while held > 1 and items <= held // 2 * period_items:
            held //= 2

        def holding(held: int) -> Steps:
            step = round_up(WORKGROUP_SIZE, period_items)
            spans = ceil_div(items, held * step)
            if spans <= EVEN_SPANS:
                step = round_up(ceil_div(items, held * spans), period_items)
            return Steps(run, block, unit, step, spans, held)

        usual = holding(held)
        if held < 4 or may_vary(items) or may_vary(period):
            return usual
        # A block of few periods may fit a step more or less far better.
        other = min(holding(held + 1), holding(held - 1), key=lambda steps: steps.effort)
        is_better = other.effort < ODD_EFFORT * usual.effort and other.step >= SHORTEST_STEP
        return other if is_better else usual

    @property
    def effort(self) -> int:
        """For a block. A thread's indices cost about as much as two items."""
        return self.spans * self.step * (self.held + 2)

    def launch(self, kernel: Kernel, size: int, **options: Any) -> None:
        """Over `size` elements, with a template that includes `steps.wgsl.jinja`."""
        is_even = always_multiple(self.run, self.unit) and always_multiple(self.block, self.unit)
        block_threads, run_blocks = (
            self.spans * self.step + (not is_even),
            ceil_div(self.run, self.block),
        )
        threads = size // self.run * run_blocks * block_threads
        kernel.parameters(threads=threads, block_threads=block_threads, run_blocks=run_blocks)
        kernel.parameters(run=self.run, block=self.block, step=self.step, spans=self.spans)
        kernel.launch(
            ceil_div(threads, WORKGROUP_SIZE),
            WORKGROUP_SIZE,
            count=self.held,
            unit=self.unit,
            is_cut=not always_equal(self.run, self.block),
            **options,
        )
