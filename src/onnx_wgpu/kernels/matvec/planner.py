"""Plans the product of a few vectors with a matrix of weights.

A *piece* is the codes of one load, all of one block. A *team* of threads takes a few rows, and each
thread the same piece of all of them, so that they share its part of the vector:

    thread    0     1     2     3  |  0     1   ...
    row 0   piece piece piece piece|piece piece
    row 1   piece piece piece piece|piece piece
            <------- a step ------>
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

from onnx_wgpu.core.dtypes import FLOAT32, DType
from onnx_wgpu.core.expr import Expr
from onnx_wgpu.core.shapes import ceil_div, ceil_pow2, clamp
from onnx_wgpu.core.symbolic import always_equal
from onnx_wgpu.core.tuning import size_class, tunable
from onnx_wgpu.kernels.call import Call, Context, Pair, Reads
from onnx_wgpu.kernels.kernel import Kernel
from onnx_wgpu.kernels.operands import Operand, Sink

WORKGROUP_SIZE = 256
#: Each vector reads the matrix anew, so more of them take the tiled product. On an H100 with a
#: matrix of 4096 by 4096, eight take 40 us here, and nine 63 us there.
MAX_VECTORS = 8
#: These keep within llvmpipe's limit on loops.
MAX_DEPTH, MAX_FLOAT_DEPTH = 1 << 18, 1 << 15
#: A team's threads and rows, from the most work for a thread to the least. On an H100, in us:
#:
#:     rows by depth    32, 4    64, 4    64, 2    64, 1
#:     128256 by 2048    74.8     86.9    100.5    152.0
#:     4096 by 4096       9.8      9.0      8.3      9.5
#:     2048 by 2048       6.3      5.3      5.0      4.8
#:
#: Those teams added up through subgroups. That was no quicker than through workgroup memory.
TEAMS = (32, 4), (64, 4), (64, 2), (64, 1), (128, 1)
#: Workgroup memory for each thread's sums: at most four products, and the squares.
SUMS_BYTES = 5 * 4 * WORKGROUP_SIZE


@dataclass(frozen=True)
class MatVecTunables:
    #: It takes the first team that gives this many threads, on the reference GPU.
    threads: int = tunable(98_304, 1, 49_152, 196_608, 393_216)


class Codes(NamedTuple):
    """A matrix of `[row, depth]`. Each row is padded to whole blocks, which each have a scale."""

    rows: int
    depth: int
    bits: int
    block_size: int
    #: How many zero points a row stores. With none, they are the middle code.
    zeros_per_row: int = 0
    #: Whether the zero points are codes, and not floats.
    has_whole_zeros: bool = True
    #: If given, the codes are the weights themselves, and have no scales.
    floats: DType | None = None

    @staticmethod
    def of_floats(rows: int, depth: int, dtype: DType) -> "Codes":
        return Codes(rows, depth, dtype.bits, 128 // dtype.bits, floats=dtype)

    @property
    def blocks(self) -> int:
        return ceil_div(self.depth, self.block_size)

    @property
    def piece_bytes(self) -> int:
        return 16 if self.block_size * self.bits % 128 == 0 else 8

    @property
    def piece_size(self) -> int:
        return self.piece_bytes * 8 // self.bits

    @property
    def pieces(self) -> int:
        return ceil_div(self.depth, self.piece_size)

    @property
    def is_supported(self) -> bool:
        if self.floats:
            return self.depth % self.block_size == 0 and self.depth <= MAX_FLOAT_DEPTH
        is_aligned = self.block_size % self.piece_size == 0 and self.depth % 4 == 0
        return self.bits in (4, 8) and is_aligned and self.depth <= MAX_DEPTH


class Experts(NamedTuple):
    """The matrix is one of a stack, and each vector names its own."""

    #: How many neighbouring vectors are the same, and are given only once.
    repeats: int
    has_biases: bool


@dataclass(frozen=True)
class MatVec(Call):
    """The output is float32 `[vector, row]`.

    The inputs are the vectors; with an `epsilon`, a gain for each depth; and then the matrix: its
    codes, and its scales and zero points if it has any. With `experts`, each vector's expert
    follows, and then any biases.
    """

    vectors: int
    codes: Codes
    #: If given, each vector is divided by the root of its mean square plus this.
    epsilon: float | None = None
    #: If given, there are two matrices. See `Pair`.
    finish: Expr | None = None
    experts: Experts | None = None

    fuses_store = True

    @property
    def vector_inputs(self) -> int:
        return 1 if self.epsilon is None else 2

    def reads(self, index: int) -> Reads:
        if index < self.vector_inputs:
            return "often"
        return "stored" if index == self.vector_inputs else "once"

    def paired(self, other: Self, finish: Expr) -> Pair | None:
        problems = ((call.vectors, call.codes, call.epsilon) for call in (self, other))
        if other.finish or self.experts or other.experts or not always_equal(*problems):
            return None
        return Pair(replace(self, finish=finish), self.vector_inputs)

    def plan(self, context: Context, inputs: Sequence[Operand], outputs: Sequence[Sink]) -> None:
        codes = self.codes
        problem = f"matvec/{codes.bits}/{size_class(codes.rows)}x{size_class(codes.depth)}"
        tunables = context.tuning.choose(problem, MatVecTunables())
        matrices = 2 if self.finish else 1
        threads = context.hardware.scaled(tunables.threads)
        staged = (context.capabilities.workgroup_bytes - SUMS_BYTES) // (4 * codes.piece_size)
        rows = matrices * codes.rows * (self.vectors if self.experts else 1)
        team_size, team_rows = _team(rows, codes.pieces, threads, staged)
        team_rows = ceil_div(team_rows, matrices)
        tiles = ceil_div(codes.rows, WORKGROUP_SIZE // team_size * team_rows)

        kernel = Kernel(context, "matvec/matvec", "matvec-experts" if self.experts else "matvec")
        kernel.read("x", inputs[0])
        if self.epsilon is not None:
            kernel.read("gain", inputs[1])
            kernel.parameters(epsilon=float(self.epsilon))
        rest, element = iter(inputs[self.vector_inputs :]), f"vec{codes.piece_bytes // 4}<u32>"
        for i in range(matrices):
            storage = next(rest).loads[0].storage
            kernel.bind(f"codes{i}", storage, element, codes.piece_bytes, writable=False)
            if not codes.floats:
                kernel.read(f"scales{i}", next(rest))
            if codes.zeros_per_row:
                kernel.read(f"zeros{i}", next(rest))
        if self.experts:
            kernel.read("experts", next(rest), quads=False)
            kernel.parameters(repeats=self.experts.repeats)
            if self.experts.has_biases:
                kernel.read("biases", next(rest), quads=False)
        further = list(rest)
        for i, operand in enumerate(further):
            kernel.read(f"further{i}", operand)
        kernel.write("y", outputs[0], whole_quads=False)
        kernel.parameters(vectors=self.vectors, rows=codes.rows, quads=codes.depth // 4)
        kernel.parameters(pieces=codes.pieces, blocks=codes.blocks)
        kernel.parameters(zeros_per_row=codes.zeros_per_row)
        kernel.launch(
            tiles * self.vectors,
            WORKGROUP_SIZE,
            team_size=team_size,
            team_rows=team_rows,
            bits=codes.bits,
            floats=codes.floats,
            has_experts=bool(self.experts),
            has_biases=bool(self.experts and self.experts.has_biases),
            matrices=matrices,
            piece_quads=codes.piece_size // 4,
            piece_words=codes.piece_bytes // 4,
            block_pieces=codes.block_size // codes.piece_size,
            has_zeros=codes.zeros_per_row > 0,
            has_whole_zeros=codes.has_whole_zeros,
            normalizes=self.epsilon is not None,
            finish=self.finish,
            finish_types=(FLOAT32, FLOAT32, *(operand.dtype for operand in further)),
        )


def _team(rows: int, pieces: int, threads: int, staged: int) -> tuple[int, int]:
    """Few rows would leave the GPU idle, so more threads share each one's depth.

    Workgroup memory has room for the vector's part of `staged` pieces.
    """
    teams = [(clamp(ceil_pow2(pieces), 8, size), each) for size, each in TEAMS if size <= staged]
    return next(((size, each) for size, each in teams if rows * size >= threads * each), teams[-1])
