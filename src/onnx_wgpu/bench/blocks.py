"""Walks large arrays in pieces, so that float64 temporaries stay small."""

import math
from collections.abc import Iterator

import numpy as np

from onnx_wgpu.core.dtypes import Array

Block = tuple[slice, ...]
BLOCK_ELEMENTS = 1 << 19


def blocks(shape: tuple[int, ...]) -> Iterator[Block]:
    """One slice per axis for each contiguous piece of an array of rank 1 or more."""
    if 0 in shape:
        return
    axis = next(a for a in range(len(shape)) if math.prod(shape[a + 1 :]) <= BLOCK_ELEMENTS)
    step = BLOCK_ELEMENTS // math.prod(shape[axis + 1 :])
    whole = tuple(slice(0, size) for size in shape[axis + 1 :])
    for outer in np.ndindex(shape[:axis]):
        for start in range(0, shape[axis], step):
            run = slice(start, min(start + step, shape[axis]))
            yield (*(slice(i, i + 1) for i in outer), run, *whole)


def facing(array: Array, block: Block) -> Array:
    """The view of `array` that broadcasts against that block of a larger array."""
    spans = zip(array.shape, block, strict=True)
    return array[tuple(slice(None) if size == 1 else span for size, span in spans)]
