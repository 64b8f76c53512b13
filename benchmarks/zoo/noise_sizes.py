"""The sizes of the decoders that are timed, and noise for their weights."""

from typing import NamedTuple

import numpy as np

CONTEXT, BLOCK_SIZE = 4096, 32
#: Noise repeats after so many values, which is quicker than drawing billions.
PERIOD = 1_000_003


class Sizes(NamedTuple):
    layers: int
    width: int
    heads: int
    key_heads: int
    head_size: int
    inner: int
    vocabulary: int
    #: As llama.cpp calls it.
    family: str = "llama"
    experts: int = 0
    #: Of linear attention's values. Its keys have half as many.
    linear_heads: int = 0


#: Those of SmolLM2-135M, Llama-3.2-1B, Mistral-7B and the two that are named.
SIZES = {
    "135m": Sizes(30, 576, 9, 3, 64, 1536, 49152),
    "1b": Sizes(16, 2048, 32, 8, 64, 8192, 128256),
    "7b": Sizes(32, 4096, 32, 8, 128, 14336, 32768),
    "gpt-oss-20b": Sizes(24, 2880, 64, 8, 64, 2880, 201088, "gpt-oss", experts=32),
    "qwen3.5-4b": Sizes(32, 2560, 16, 4, 256, 9216, 248320, "qwen35", linear_heads=32),
}
#: gpt-oss's window, in every other layer, and the experts of a token.
WINDOW, CHOSEN = 128, 4
#: Qwen3.5's linear heads and convolutions, how often a layer has full attention, and its rotation.
LINEAR_SIZE, TAPS, FULL_EVERY, SECTIONS = 128, 4, 4, (11, 11, 10)


def noise(random, *shape):
    return (random.standard_normal(shape, np.float32) / shape[-1] ** 0.5).astype(np.float16)


def quantized_noise(random, rows, depth):
    """Codes that centre on their zero point, and scales that keep a product's spread near 1."""
    low, high = random.integers(1, 16, (2, PERIOD), np.uint8)
    scales = (random.uniform(0.1, 0.2, PERIOD) / depth**0.5).astype(np.float16)
    blocks = rows, depth // BLOCK_SIZE
    return np.resize(low | high << 4, (*blocks, BLOCK_SIZE // 2)), np.resize(scales, blocks)
