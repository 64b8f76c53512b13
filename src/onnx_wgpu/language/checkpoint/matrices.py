"""Brings a checkpoint's matrices to the GPU a piece at a time, and quantizes them there."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from onnx_wgpu.compiler.value import Value, apply, coordinates, reinterpreted
from onnx_wgpu.core.dtypes import BFLOAT16, FLOAT32, RAW, UINT8, UINT32, DType
from onnx_wgpu.core.plan import Constant
from onnx_wgpu.core.shapes import Shape
from onnx_wgpu.graph.loading.placement import PIECE_BYTES, OnDevice
from onnx_wgpu.language.checkpoint.settings import Settings
from onnx_wgpu.language.checkpoint.tensors import Stored
from onnx_wgpu.operators.movement.kv_cache import put
from onnx_wgpu.operators.reductions.reduce import extremum, widened
from onnx_wgpu.runtime.device import Device
from onnx_wgpu.runtime.runner import Runner
from onnx_wgpu.runtime.tensor import Tensor, from_host

#: Weights that share a scale. That is a bfloat16, which has the range of any checkpoint.
BLOCK_SIZE = 32
#: The embeddings and the product with the vocabulary lose the most in 4 bits, and cost little in 8.
VOCABULARY_BITS = 8


class Matrix(NamedTuple):
    """`[row, depth]` weights, or with `bits` their codes and scales as MatMulNBits takes them."""

    #: Its rows, from the top.
    parts: Sequence[Stored]
    bits: int | None
    constants: tuple[Constant, ...]

    @staticmethod
    def of(parts: Sequence[Stored], bits: int | None) -> "Matrix":
        """The constants have no data until it is loaded."""
        rows, depth = sum(part.shape[0] for part in parts), parts[0].shape[1]
        if not bits or depth % BLOCK_SIZE != 0:
            return Matrix(parts, None, (_unloaded((rows, depth), parts[0].dtype),))
        codes = _unloaded((rows, depth * bits // 8), UINT8)
        return Matrix(parts, bits, (codes, _unloaded((rows, depth // BLOCK_SIZE), BFLOAT16)))


def weight_bytes(settings: Settings, bits: int | None) -> int:
    def each(bits: int | None) -> float:
        return bits / 8 + 2 / BLOCK_SIZE if bits else 4 if settings.dtype == "float32" else 2

    heads = 2 * (settings.num_attention_heads + settings.key_heads) * settings.head_size
    layers = settings.num_hidden_layers * (heads + 3 * settings.intermediate_size)
    words = settings.vocab_size * (1 if settings.tie_word_embeddings else 2)
    return int(
        settings.hidden_size * (layers * each(bits) + words * each(bits and VOCABULARY_BITS))
    )


def load(matrices: Sequence[Matrix], device: Device) -> None:
    executor = device.executor
    quantizers = {n: Runner(partial(_quantized, n), device, is_exact=True) for n in (4, 8)}
    for parts, bits, constants in matrices:
        pieces = (piece for part in parts for piece in part.data.pieces(PIECE_BYTES))
        buffers = [executor.upload_constant(x, () if bits else pieces) for x in constants]
        targets = []
        for data, buffer in zip(constants, buffers, strict=True):
            data.store = OnDevice(executor, buffer, data.nbytes)
            targets.append(Tensor(data.shape, data.dtype, device, buffer))
        if bits:
            for rows, first in _in_pieces(parts, device):
                quantizers[bits]([*targets, rows, first])
                executor.flush()  # The next piece may then take this one's buffer.


def _unloaded(shape: Shape, dtype: DType) -> Constant:
    data = Constant(np.empty(0, dtype.numpy), dtype)
    data.shape = shape
    return data


def _in_pieces(parts: Sequence[Stored], device: Device) -> Iterator[tuple[Tensor, Tensor]]:
    """Whole rows, and the number of the first."""
    first = 0
    for (_, depth), dtype, data in parts:
        row_bytes = dtype.nbytes(depth)
        for piece in data.pieces(max(PIECE_BYTES // row_bytes, 1) * row_bytes):
            rows = Tensor(
                (piece.size // row_bytes, depth), dtype, device, device.executor.upload(piece)
            )
            yield rows, from_host(np.array(first), UINT32, device)
            first += rows.shape[0]


def _quantized(bits: int, codes: Value, scales: Value, rows: Value, first: Value) -> list[Value]:
    """Writes the rows' codes and scales in place."""
    count, middle = rows.shape[0], 1 << bits - 1
    blocks = widened(rows).reshape([rows.size // BLOCK_SIZE, BLOCK_SIZE])
    least, most = (extremum(blocks, [1], op) for op in ("min", "max"))
    # There is one more code below the middle than above, so the largest weight takes that one.
    scale = (apply("where", most < -least, least, most) / -middle).astype(BFLOAT16)
    step = scale.astype(FLOAT32)
    levels = apply("round", blocks / apply("where", apply("abs", step) > 0, step, 1)) + middle
    packed = reinterpreted(
        apply("min", apply("max", levels, 0), 2 * middle - 1).astype(RAW[bits]), UINT8
    )
    places = coordinates([count], 0) + first
    return [
        put([target], [new.reshape([count, target.shape[1]])], places)[0]
        for target, new in ((codes, packed), (scales, scale))
    ]
