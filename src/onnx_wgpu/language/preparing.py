"""Tracing and compiling steps before they are needed, so that no answer stalls for them."""

from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import NamedTuple

from onnx_wgpu.core.errors import Error
from onnx_wgpu.core.garbage import collect_now
from onnx_wgpu.kernels.matvec import MAX_VECTORS
from onnx_wgpu.language.decoder import Decoder
from onnx_wgpu.language.drafts import WIDTHS
from onnx_wgpu.language.rows import padded_rows
from onnx_wgpu.language.sampling import Draw, Samplers


class StepSize(NamedTuple):
    rows: int
    tokens: int
    #: Whether each position gets logits, as in a batch or a draft.
    every: bool = False


class Preparations(Iterator[None]):
    """Prepares one step at each turn, on any thread. It is false once none is left."""

    def __init__(
        self, decoder: Decoder, samplers: Samplers, draw: Draw, steps: Iterable[StepSize]
    ) -> None:
        self._decoder, self._samplers, self._draw = decoder, samplers, draw
        self._steps = deque(worthwhile(decoder, steps))

    def __bool__(self) -> bool:
        return bool(self._steps)

    def __next__(self) -> None:
        try:
            step = self._steps.popleft()
        except IndexError:
            raise StopIteration from None
        prepare(self._decoder, self._samplers, self._draw, step)
        if not self._steps:
            collect_now()


def worthwhile(decoder: Decoder, steps: Iterable[StepSize]) -> Iterable[StepSize]:
    """On the CPU, compiling what may not be needed would take the cores that the kernels run on."""
    return () if decoder.device.executor.adapter.is_software else steps


def prepare(decoder: Decoder, samplers: Samplers, draw: Draw, step: StepSize) -> None:
    """An error is left for the run that meets it."""
    with suppress(Error):
        graph = decoder.graph_for(len(draw.tokens))
        logits = decoder.prepare(graph, step.rows, step.tokens, every=step.every)
        if logits is not None:
            samplers.prepare(logits, draw)


def likely_steps(decoder: Decoder, most_rows: int, piece: int) -> list[StepSize]:
    """With the likeliest first, for prompts in pieces of up to `piece` tokens."""
    first, *halves = (piece >> halvings for halvings in (3, 0, 1, 2, 4, 5, 6, 7))
    # A power of two fills its tiles, so the lengths between two take other shaders. Foresight does
    # not find those: it varies the largest sizes, which are the cache's.
    octaves = (piece >> halvings for halvings in (4, 3, 2, 1))
    between = [length for n in octaves for length in (n * 3 // 2, n + 1, 2 * n - 1)]

    def pieces(lengths: Iterable[int]) -> list[StepSize]:
        return [StepSize(1, min(n, decoder.longest[0])) for n in lengths if n > 0]

    batches = [
        StepSize(rows, width, every=True)
        for rows in sorted({padded_rows(count) for count in range(1, most_rows + 1)})
        for width in (1, *WIDTHS)
        if rows * width <= MAX_VECTORS and not (decoder.has_states and min(rows, width) > 1)
    ]
    return list(dict.fromkeys([*pieces([first, 1, *halves]), *batches, *pieces(between)]))
