"""Plans the product of a few vectors with a matrix of weights, in a form of `forms.py`."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import NamedTuple, Self

from onnx_wgpu.core.dtypes import FLOAT32
from onnx_wgpu.core.expr import Expr
from onnx_wgpu.core.shapes import ceil_div
from onnx_wgpu.core.symbolic import always_equal
from onnx_wgpu.core.tuning import size_class
from onnx_wgpu.kernels.call import Call, Context, Pair, Reads
from onnx_wgpu.kernels.kernel import Kernel
from onnx_wgpu.kernels.matmul.matrices import bind_pieces, has_room_for_pieces, is_packed_for
from onnx_wgpu.kernels.matvec.codes import Codes
from onnx_wgpu.kernels.matvec.forms import (
    DotsTunables,
    Form,
    MatVecTunables,
    Problem,
    SkinnyTunables,
)
from onnx_wgpu.kernels.operands import Operand, Sink
from onnx_wgpu.kernels.units import unit_for_halves

#: More of them fill the tiles of the general product.
MAX_VECTORS = 32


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
    #: If given, each vector is taken alone, and divided by the root of its mean square plus this.
    epsilon: float | None = None
    #: If given, there are two matrices. See `Pair`.
    finish: Expr | None = None
    experts: Experts | None = None
    #: Whether the vectors are float16, and the weights may be rounded to it.
    halves: bool = False
    #: Whether the vectors may be rounded to 16 bits of each piece's largest element.
    integers: bool = False

    fuses_store = True

    @property
    def vector_inputs(self) -> int:
        return 1 if self.epsilon is None else 2

    def reads(self, index: int) -> Reads:
        if index < self.vector_inputs:
            return "stored" if self.halves else "often"
        matrix_inputs = (2 if self.finish else 1) * len(self.codes.parts)
        return "stored" if index < self.vector_inputs + matrix_inputs else "once"

    def paired(self, other: Self, finish: Expr) -> Pair | None:
        problems = (
            (call.vectors, call.codes, call.epsilon, call.halves, call.integers)
            for call in (self, other)
        )
        if other.finish or self.experts or other.experts or not always_equal(*problems):
            return None
        return Pair(replace(self, finish=finish), self.vector_inputs)

    def plan(self, context: Context, inputs: Sequence[Operand], outputs: Sequence[Sink]) -> None:
        codes, matrices = self.codes, 2 if self.finish else 1
        form = self._form(context, matrices, inputs, outputs[0])
        passes = ceil_div(self.vectors, form.vectors)
        words = "matvec", "experts" * bool(self.experts), form.name * (form.name != "matvec")
        kernel = Kernel(context, f"matvec/{form.name}", "-".join(filter(None, words)))
        if form.name == "units":
            bind_pieces(kernel, "x", inputs[0])
        else:
            kernel.read("x", inputs[0])
        if self.epsilon is not None:
            kernel.read("gain", inputs[1])
            kernel.parameters(epsilon=float(self.epsilon))
        rest, piece = iter(inputs[self.vector_inputs :]), f"vec{codes.piece_bytes // 4}<u32>"
        for i, part in product(range(matrices), codes.parts):
            element = (piece, codes.piece_bytes) if part == "codes" else ("u32", 4)
            kernel.bind(f"{part}{i}", next(rest).loads[0].storage, *element, writable=False)
        if self.experts:
            kernel.read("experts", next(rest), quads=False)
            kernel.parameters(repeats=self.experts.repeats)
            if self.experts.has_biases:
                kernel.read("biases", next(rest), quads=False)
        further = list(rest)
        for i, operand in enumerate(further):
            kernel.read(f"further{i}", operand)
        is_aligned = form.vectors > 1 and codes.rows % 4 == 0
        kernel.write("y", outputs[0], whole_quads=is_aligned)
        kernel.parameters(vectors=self.vectors, rows=codes.rows, quads=codes.depth // 4)
        kernel.parameters(pieces=codes.pieces, blocks=codes.blocks)
        kernel.parameters(zeros_per_row=codes.zeros_per_row, passes=passes)
        kernel.launch(
            ceil_div(codes.rows, form.rows) * passes,
            form.workgroup_size,
            subgroups=form.name in ("dots", "units"),
            **form.options,
            tile_rows=form.rows,
            tile_vectors=form.vectors,
            aligned=is_aligned,
            bits=codes.bits,
            floats=codes.floats,
            has_experts=bool(self.experts),
            has_biases=bool(self.experts and self.experts.has_biases),
            matrices=matrices,
            piece_quads=codes.piece_size // 4,
            piece_words=codes.piece_bytes // 4,
            block_pieces=codes.block_size // codes.piece_size,
            scales=codes.scales,
            zeros=codes.zeros,
            quantizes=form.name == "dots",
            normalizes=self.epsilon is not None,
            finish=self.finish,
            finish_types=(FLOAT32, FLOAT32, *(operand.dtype for operand in further)),
        )

    def _form(self, context: Context, matrices: int, inputs: Sequence[Operand], y: Sink) -> Form:
        codes, capabilities = self.codes, context.capabilities
        problem = Problem(self.vectors, codes, matrices, capabilities)
        key = f"{codes.bits}/{size_class(codes.rows)}x{size_class(codes.depth)}"
        if self.experts or self.epsilon is not None or self.vectors == 1:
            if self.integers and capabilities.packed_dots and codes.piece_size == 32:
                return problem.on_dots(context.tuning.choose(f"matvec/dots/{key}", DotsTunables()))
            return problem.one_at_a_time(context.tuning.choose(f"matvec/{key}", MatVecTunables()))
        unit = unit_for_halves(capabilities) if self.halves else None
        if not (is_packed_for(inputs[0], unit) and has_room_for_pieces(capabilities, inputs, y)):
            unit = None
        key = f"matvec/{'halves/' * self.halves}{size_class(self.vectors)}/{key}"
        return problem.together(context.tuning.choose(key, SkinnyTunables()), unit)
