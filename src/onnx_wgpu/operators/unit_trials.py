"""The problems on which matrix units must match the plain kernels: one for each kernel on them.

Sizes are no multiples of a tile, so that the edges count too.
"""

from collections.abc import Callable
from functools import partial

import numpy as np
from numpy.typing import DTypeLike

from onnx_wgpu.compiler.value import Value
from onnx_wgpu.core.dtypes import Array
from onnx_wgpu.core.shapes import Shape
from onnx_wgpu.operators.registry import MICROSOFT, declared
from onnx_wgpu.runtime.unit_check import TRIALS, Trial

#: Apple's units take float16 operands as float32.
_FLOATS = "f16", "f32"


def _noise(shape: Shape, seed: int, most: int, dtype: DTypeLike = np.float16) -> Array:
    """Whole numbers up to `most` on both sides, which floats divide by it. The period is prime."""
    counts = np.arange(65_521, dtype=np.int64) + (seed << 16)
    numbers = counts**2 % 1_000_003 * counts % 1_000_003 % (2 * most + 1) - most
    return np.resize((numbers / most if dtype is np.float16 else numbers).astype(dtype), shape)


def _factors(dtype: DTypeLike, most: tuple[int, int], is_small: bool) -> list[Array]:
    """Every sum is exact in 32 bits, whatever its order, so the two results are alike."""
    rows, side = (136, 264) if is_small else (2040, 1008)
    return [_noise((rows, side), 1, most[0], dtype), _noise((side, side), 2, most[1], dtype)]


def _heads(_: bool) -> list[Array]:
    return [_noise((1, 2, 77, 64), seed, 64) * 2 for seed in range(3)]


def _images(_: bool) -> list[Array]:
    return [_noise((1, 32, 19, 21), 1, 1024), _noise((72, 32, 3, 3), 2, 4)]


def _codes(_: bool) -> list[Array]:
    codes = _noise((264, 16, 16), 2, 127, np.int8).view(np.uint8)
    return [_noise((13, 512), 1, 1024), codes, _noise((264, 16), 3, 4)]


def _operator(name: str, domain: str = "", **attributes: int) -> Callable[..., Value]:
    """Its first output. Its module is imported only for the trial."""
    return lambda *inputs: declared(name, domain).apply(inputs, attributes)[0]


_halves, _bytes = partial(_factors, np.float16, (1024, 4)), partial(_factors, np.int8, (127, 127))
_attention = _operator("Attention", is_causal=True)
_few_vectors = _operator("MatMulNBits", MICROSOFT, K=512, N=264, block_size=32, accuracy_level=2)
_PRODUCTS = "MatMul", "Gemm", "NBits"

TRIALS += [
    Trial("float16 product", "", _FLOATS, _operator("MatMul"), _halves, _PRODUCTS, is_timed=True),
    Trial("8-bit product", "", ("i8",), _operator("MatMulInteger"), _bytes, (), is_timed=True),
    Trial("convolution", "conv/", _FLOATS, _operator("Conv"), _images, ("Conv",)),
    Trial("attention", "attention/", _FLOATS, _attention, _heads, ("Attention",)),
    Trial("4-bit product", "matvec/", _FLOATS, _few_vectors, _codes, ("NBits",)),
]
