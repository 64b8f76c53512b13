"""A product in which each token takes the matrices of its own experts, and no others."""

from typing import NamedTuple

from onnx_wgpu.compiler.value import Value, full, invoke
from onnx_wgpu.core.dtypes import FLOAT16, FLOAT32, UINT32
from onnx_wgpu.core.errors import UnsupportedError
from onnx_wgpu.kernels.group import MAX_EXPERTS, MAX_ROWS, Group
from onnx_wgpu.kernels.matmul import Operands
from onnx_wgpu.kernels.matvec import Codes, Experts
from onnx_wgpu.operators.linalg.matmul import Factors, multiplied, times_vectors
from onnx_wgpu.operators.movement.positions import take
from onnx_wgpu.operators.quantization.weights import BlockWeights
from onnx_wgpu.operators.reductions.reduce import widened

#: An expert's tokens are padded to tiles of this many rows, the smallest that matrix units take.
TILE_ROWS = 64
#: Reading a matrix once for each of this many tokens takes about as long as a tile on matrix units.
FEW_FOR_EACH = 4
#: However few the experts are, grouping this many tokens costs more than it saves.
FEW_TOKENS = 8


class Matrices(NamedTuple):
    """One layer of all experts, as floats or as the rows of one quantized matrix."""

    weights: Value | BlockWeights
    #: Experts, rows and depth.
    shape: tuple[int, int, int]
    biases: Value | None

    @property
    def codes(self) -> Codes:
        """Of one expert."""
        _, rows, depth = self.shape
        if isinstance(self.weights, Value):
            return Codes.of_floats(rows, depth, self.weights.dtype)
        return self.weights.codes._replace(rows=rows)


class Routes:
    """Takes `[token, slot]` of experts. A *pair* is a token in one of its slots."""

    def __init__(self, experts: Value, layers: list[Matrices]) -> None:
        self._experts, (tokens, self._slots) = experts, experts.shape
        count = layers[0].shape[0]
        are_few = tokens <= max(FEW_TOKENS, FEW_FOR_EACH * count // self._slots)
        self._tiles = None
        if not are_few or not all(layer.codes.is_supported for layer in layers):
            if count > MAX_EXPERTS or experts.size > MAX_ROWS:
                raise UnsupportedError(
                    f"there may be {MAX_EXPERTS} experts, and {MAX_ROWS} tokens times k"
                )
            call = Group(experts.size, count, TILE_ROWS)
            shapes = experts.shape, (call.tiles, TILE_ROWS), (call.tiles,)
            self._tiles = invoke(call, [experts], *((shape, UINT32) for shape in shapes))

    def spread(self, x: Value) -> Value:
        """From `[token, size]` to what `product` takes."""
        if not self._tiles:
            return x
        return take(x, self._tiles[1] / self._slots, x.shape[1:])

    def product(self, x: Value, layer: Matrices) -> Value:
        """Float32, with a row for each pair, or for each place in the tiles."""
        weights, biases = layer.weights, layer.biases and widened(layer.biases)
        if not self._tiles:
            stored = [weights] if isinstance(weights, Value) else weights.stored()
            experts = Experts(self._experts.size // x.shape[0], bool(biases))
            inputs = [*stored, self._experts, *filter(None, [biases])]
            return times_vectors(x, layer.codes, inputs, experts, integers=x.dtype is FLOAT16)

        picks, rows = self._tiles[2], layer.shape[1]
        b = weights if isinstance(weights, Value) else weights.dequantized().reshape(layer.shape)
        factors = Factors(x, b, picks.shape, (*x.shape[:2], rows), picks)
        operands: Operands = "halves" if x.dtype is FLOAT16 else "words"
        if isinstance(weights, Value):
            y = multiplied(factors, operands)
        else:
            y = weights.multiplied(factors, operands, permits_bytes=False)
        if not biases:
            return y
        own = take(biases, picks, (rows,), fallback=full((), 0, FLOAT32))
        return y + own.reshape([*picks.shape, 1, rows])

    def collected(self, y: Value) -> Value:
        """From what `product` gives to `[token, slot, size]`."""
        if not self._tiles:
            return y.reshape([*self._experts.shape, y.shape[1]])
        return take(y, self._tiles[0], y.shape[2:])
