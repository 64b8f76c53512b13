"""Tracing and compiling steps before they are needed, so that no answer stalls for them."""

from collections.abc import Iterator
from contextlib import suppress

from onnx_wgpu.core.errors import Error
from onnx_wgpu.kernels.matvec import MAX_VECTORS
from onnx_wgpu.language.decoder import Decoder
from onnx_wgpu.language.drafts import WIDTHS
from onnx_wgpu.language.rows import padded_rows
from onnx_wgpu.language.sampling import Draw, Samplers


def prepare(
    decoder: Decoder, samplers: Samplers, draw: Draw, rows: int, count: int, *, every: bool
) -> None:
    """An error is left for the run that meets it."""
    with suppress(Error):
        logits = decoder.prepare(decoder.graph_for(len(draw.tokens)), rows, count, every=every)
        if logits is not None:
            samplers.prepare(logits, draw)


def prepare_all(
    decoder: Decoder, samplers: Samplers, draw: Draw, most_rows: int, piece: int
) -> Iterator[None]:
    """One at each turn, with the likeliest first. Pieces between these lengths take their shaders
    or, like any sizes, have them foreseen."""
    lengths = [min(piece >> halvings, decoder.longest[0]) for halvings in (3, 0, 1, 2, 4, 5, 6, 7)]
    batches = sorted({padded_rows(count) for count in range(1, most_rows + 1)})
    steps = [(1, lengths[0], False), (1, 1, False), *((1, n, False) for n in lengths[1:] if n)]
    steps += [
        (rows, width, True)
        for rows in batches
        for width in (1, *WIDTHS)
        if rows * width <= MAX_VECTORS and not (decoder.has_states and min(rows, width) > 1)
    ]
    for rows, count, every in steps:
        prepare(decoder, samplers, draw, rows, count, every=every)
        yield
