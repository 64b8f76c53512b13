"""DequantizePacked: GGUF's block formats, each as views and arithmetic on a block's bytes.

In all of them a byte's fields lie a *run* apart: the low fields of a run of bytes come first, then
the next fields of the same bytes.
"""

from collections.abc import Callable, Sequence
from math import prod
from typing import NamedTuple

import numpy as np

from onnx_wgpu.compiler.value import Value, apply, constant, coordinates, full
from onnx_wgpu.core.dtypes import (
    BFLOAT16,
    FLOAT16,
    FLOAT32,
    FLOAT64,
    INT8,
    UINT16,
    UINT32,
    as_dtype,
)
from onnx_wgpu.core.errors import InvalidArgumentError, UnsupportedError
from onnx_wgpu.operators.movement.concat_pad import concat
from onnx_wgpu.operators.movement.positions import take
from onnx_wgpu.operators.registry import operator

_UNEVEN_LEVELS = -127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113
#: Twice the values of a 4-bit float, so the scales that go with them are halved.
_FLOAT4_LEVELS = 0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12
#: These index codebooks of thousands of numbers.
_WITH_CODEBOOKS = "iq1_m", "iq1_s", "iq2_s", "iq2_xs", "iq2_xxs", "iq3_s", "iq3_xxs"


class _Blocks(NamedTuple):
    """`[block, byte]`. What is read from it is `[block, element]`."""

    data: Value

    def bytes(self, start: int, count: int = 1) -> Value:
        return self.data.narrow(1, start, count).astype(UINT32)

    def signed(self, start: int, count: int) -> Value:
        return self.data.narrow(1, start, count).astype(INT8)

    def half(self, start: int) -> Value:
        bits = (self.bytes(start) + self.bytes(start + 1) * 256).astype(UINT16)
        return apply("bitcast", bits, dtype=FLOAT16).astype(FLOAT32)

    def single(self, start: int) -> Value:
        bits = self.bytes(start)
        for i in range(1, 4):
            bits = bits + self.bytes(start + i) * (1 << 8 * i)
        return apply("bitcast", bits, dtype=FLOAT32)

    def fields(self, start: int, count: int, bits: int, run: int) -> Value:
        runs = self.bytes(start, count).reshape([self.data.shape[0], count // run, 1, run])
        shifted = apply("shift_right", runs, coordinates([8 // bits, 1], 0) * bits)
        return _flat(_low(shifted, bits))

    def trits(self, start: int, count: int, each: int) -> Value:
        """A byte is a fraction of 256, whose digits in base 3 are the fields."""
        powers = constant(3 ** np.arange(each)[:, None], UINT32)
        fractions = self.bytes(start, count).reshape([self.data.shape[0], 1, count]) * powers
        return _flat(_low(fractions, 8) * 3 / 256)


def _flat(x: Value) -> Value:
    return x.reshape([x.shape[0], prod(x.shape[1:])])


def _low(x: Value, bits: int) -> Value:
    return apply("bitwise_and", x, (1 << bits) - 1)


def _looked_up(table: object, codes: Value) -> Value:
    return take(constant(table, FLOAT32), codes, ())


def _scaled(scales: Value, codes: Value, zero: int = 0, offsets: Value | None = None) -> Value:
    """`scale * (code - zero) + offset`. Each scale serves an equal share of its block."""
    shares = (*scales.shape, codes.shape[1] // scales.shape[1])
    y = scales.reshape([*scales.shape, 1]) * (codes.astype(FLOAT32) - zero).reshape(shares)
    return _flat(y + offsets.reshape([*scales.shape, 1]) if offsets else y)


def _five_bits(b: _Blocks, start: int) -> Value:
    return b.fields(start + 4, 16, 4, 16) + b.fields(start, 4, 1, 1) * 16


def _q2_k(b: _Blocks) -> Value:
    pairs = b.bytes(0, 16)
    scales, offsets = _scaled(b.half(80), _low(pairs, 4)), _scaled(-b.half(82), pairs / 16)
    return _scaled(scales, b.fields(16, 64, 2, 32), offsets=offsets)


def _q3_k(b: _Blocks) -> Value:
    scales = _scaled(b.half(108), b.fields(96, 8, 4, 8) + b.fields(104, 4, 2, 4) * 16, 32)
    return _scaled(scales, b.fields(32, 64, 2, 32) + b.fields(0, 32, 1, 32) * 4, 4)


def _with_six_bit_scales(b: _Blocks, codes: Value) -> Value:
    """Of eight scales, and of eight offsets, the last four take the spare bits of the first."""

    def eight(start: int, nibbles: Value) -> Value:
        return concat(_low(b.bytes(start, 4), 6), b.bytes(start, 4) / 64 * 16 + nibbles, axis=1)

    scales = _scaled(b.half(0), eight(4, _low(b.bytes(12, 4), 4)))
    return _scaled(scales, codes, offsets=_scaled(-b.half(2), eight(8, b.bytes(12, 4) / 16)))


def _q6_k(b: _Blocks) -> Value:
    codes = b.fields(0, 128, 4, 64) + b.fields(128, 64, 2, 32) * 16
    return _scaled(_scaled(b.half(208), b.signed(192, 16)), codes, 32)


def _iq4_xs(b: _Blocks) -> Value:
    scales = _scaled(b.half(0), b.fields(4, 4, 4, 1) + b.fields(2, 2, 2, 1) * 16, 32)
    return _scaled(scales, _looked_up(_UNEVEN_LEVELS, b.fields(8, 128, 4, 16)))


def _tq1_0(b: _Blocks) -> Value:
    codes = concat(b.trits(0, 32, 5), b.trits(32, 16, 5), b.trits(48, 4, 4), axis=1)
    return _scaled(b.half(52), codes, 1)


def _mxfp4(b: _Blocks) -> Value:
    scales = _looked_up(np.ldexp(0.5, np.arange(256) - 127), b.bytes(0))
    return _scaled(scales, _looked_up(_FLOAT4_LEVELS, b.fields(1, 16, 4, 16)))


def _nvfp4(b: _Blocks) -> Value:
    """A scale is an 8-bit float whose sign is ignored, and whose positive NaN means 0."""
    exponents, mantissas = np.divmod(np.arange(256) % 128, 8)
    table = np.ldexp(mantissas + 8.0 * (exponents > 0), np.maximum(exponents, 1) - 11)
    table[127] = 0
    levels = _looked_up(_FLOAT4_LEVELS, b.fields(4, 32, 4, 8))
    return _scaled(_looked_up(table, b.bytes(0, 4)), levels)


#: A block's elements and bytes, and how to read it.
_FORMATS: dict[str, tuple[int, int, Callable[[_Blocks], Value]]] = {
    "q1_0": (128, 18, lambda b: _scaled(b.half(0), b.fields(2, 16, 1, 1) * 2, 1)),
    "q2_0": (64, 18, lambda b: _scaled(b.half(0), b.fields(2, 16, 2, 1), 1)),
    "q4_0": (32, 18, lambda b: _scaled(b.half(0), b.fields(2, 16, 4, 16), 8)),
    "q4_1": (32, 20, lambda b: _scaled(b.half(0), b.fields(4, 16, 4, 16), offsets=b.half(2))),
    "q5_0": (32, 22, lambda b: _scaled(b.half(0), _five_bits(b, 2), 16)),
    "q5_1": (32, 24, lambda b: _scaled(b.half(0), _five_bits(b, 4), offsets=b.half(2))),
    "q8_0": (32, 34, lambda b: _scaled(b.half(0), b.signed(2, 32))),
    "q8_1": (32, 36, lambda b: _scaled(b.half(0), b.signed(4, 32))),
    "q2_k": (256, 84, _q2_k),
    "q3_k": (256, 110, _q3_k),
    "q4_k": (256, 144, lambda b: _with_six_bit_scales(b, b.fields(16, 128, 4, 32))),
    "q5_k": (
        256,
        176,
        lambda b: _with_six_bit_scales(b, b.fields(48, 128, 4, 32) + b.fields(16, 32, 1, 32) * 16),
    ),
    "q6_k": (256, 210, _q6_k),
    "q8_k": (256, 292, lambda b: _scaled(b.single(0), b.signed(4, 256))),
    "iq4_nl": (32, 18, lambda b: b.half(0) * _looked_up(_UNEVEN_LEVELS, b.fields(2, 16, 4, 16))),
    "iq4_xs": (256, 136, _iq4_xs),
    "tq1_0": (256, 54, _tq1_0),
    "tq2_0": (256, 66, lambda b: _scaled(b.half(64), b.fields(0, 64, 2, 32), 1)),
    "mxfp4": (32, 17, _mxfp4),
    "nvfp4": (64, 36, _nvfp4),
}


@operator("DequantizePacked")
def dequantize_packed(
    x: Value, *, format: str, shape: Sequence[int], output_dtype: int = 1
) -> Value:
    """Floats of `shape`, from the bytes of a quantized tensor in a format such as "gguf:q4_0".

    The formats with large codebooks, from iq1 to iq3, are not supported.
    """
    (family, _, name), dtype = format.partition(":"), as_dtype(output_dtype)
    if family == "gguf" and name in _WITH_CODEBOOKS:
        raise UnsupportedError(f"the format {format} is not supported")
    if family != "gguf" or name not in _FORMATS:
        raise InvalidArgumentError(f"format {format!r} is not 'gguf:' and one of {list(_FORMATS)}")
    if dtype not in (FLOAT32, FLOAT16, BFLOAT16, FLOAT64):
        raise InvalidArgumentError(f"output_dtype must be a float of 16 bits or more, not {dtype}")
    elements, nbytes, read = _FORMATS[name]
    if not shape or min(shape) < 0 or shape[-1] % elements != 0:
        raise InvalidArgumentError(f"the shape {list(shape)} must end in blocks of {elements}")
    blocks = prod(shape) // elements
    if x.shape != (blocks * nbytes,):
        raise InvalidArgumentError(f"x must have one axis, of {blocks * nbytes} bytes")
    if blocks == 0:
        return full(shape, 0, dtype)
    return read(_Blocks(x.reshape([blocks, nbytes]))).astype(dtype).reshape(shape)
