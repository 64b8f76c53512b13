"""MatMul and Gemm."""

from collections.abc import Callable, Sequence
from math import prod
from typing import NamedTuple

from onnx_wgpu.compiler.value import Map, Value, full, invoke, repacked
from onnx_wgpu.core.dtypes import BFLOAT16, FLOAT16, FLOAT32, DType
from onnx_wgpu.core.errors import InvalidArgumentError
from onnx_wgpu.core.layout import Layout
from onnx_wgpu.core.plan import Constant
from onnx_wgpu.core.shapes import MAX_ELEMENTS, Shape, broadcast_shapes
from onnx_wgpu.core.symbolic import always_at_most, always_equal, pinned
from onnx_wgpu.kernels.matmul import MatMul, Matrices, Operands, Product
from onnx_wgpu.kernels.matvec import MAX_VECTORS, Codes, Experts, MatVec
from onnx_wgpu.operators.linalg.precision import rounded
from onnx_wgpu.operators.reductions.normalization import as_rms_normalization
from onnx_wgpu.operators.reductions.reduce import refuse_float64, summable, total
from onnx_wgpu.operators.registry import operator

#: Matrices with no more results than this would leave most of a tile empty.
TINY_RESULTS = 16
#: A gate's or a router's weights are also kept transposed. As columns, so few would need a split of
#: their depth: 2560 by 32 takes 8.4 us on an H100.
FEW_COLUMNS = 128
MakesCall = Callable[..., MatMul]


def accumulator(x: Value) -> DType:
    return FLOAT32 if x.dtype.is_float and x.dtype.bits < 32 else x.dtype


def swap_last(x: Value) -> Value:
    return x.permute([*range(x.rank - 2), x.rank - 1, x.rank - 2])


def operands_of(a: Value, b: Value) -> Operands:
    return "halves" if a.dtype is b.dtype is FLOAT16 else "words"


class Factors(NamedTuple):
    """The two sides of NumPy's matmul, as `[..., m, k]` and `[..., n, k]`."""

    a: Value
    b: Value
    #: What their leading axes broadcast to.
    batch: Shape
    #: Of the result.
    shape: Shape
    #: If given, b is a stack, and these uint32 say which of its matrices each batch takes.
    picks: Value | None = None

    @staticmethod
    def of(a: Value, b: Value) -> "Factors":
        if a.rank == 0 or b.rank == 0:
            raise InvalidArgumentError("a matrix product takes no scalars")
        kept = (*a.shape[-2:-1], *b.shape[-1:][: b.rank - 1])
        a = a.reshape([1, *a.shape]) if a.rank == 1 else a
        b = b.reshape([1, *b.shape]) if b.rank == 1 else swap_last(b)
        k, (n, other_k) = a.shape[-1], b.shape[-2:]
        if k != other_k:
            raise InvalidArgumentError(f"the inner sizes differ: {k} and {other_k}")
        batch = broadcast_shapes(a.shape[:-2], b.shape[:-2])
        factors = Factors(a, b, batch, (*batch, *kept))
        if not factors.is_empty and prod(b.shape[:-2]) == 1:
            # With one right-hand matrix, the batch is just more rows.
            return Factors(a.reshape([a.size // k, k]), b.reshape([n, k]), (), factors.shape)
        return factors

    @property
    def is_empty(self) -> bool:
        return self.a.shape[-1] == 0 or prod(self.shape) == 0

    @property
    def takes_tiles(self) -> bool:
        if self.is_empty:
            return False
        (m, k), n = self.a.shape[-2:], self.b.shape[-2]
        is_thin = not self.picks and (m == 1 or n == 1 or always_at_most(m * n, TINY_RESULTS))
        return self.a.dtype.bits < 64 and not (is_thin and prod(self.shape) * k <= MAX_ELEMENTS)

    def tiled(
        self, dtype: DType, operands: Operands, *further: Value, kind: MakesCall = MatMul
    ) -> Value:
        """The sums, by a call of that kind, whose inputs go on with `further`."""
        (m, k), n = self.a.shape[-2:], self.b.shape[-2]
        stack = self.b.shape[:1] if self.picks else ()
        a, a_matrices = _matrices(self.a, self.batch)
        b, b_matrices = _matrices(self.b, stack or self.batch)
        problem = Product(prod(self.batch), m, n, k, dtype, operands)
        call = kind(problem, a_matrices, b_matrices, *stack)
        return invoke(call, [a, b, *further, *filter(None, [self.picks])], (self.shape, dtype))[0]


def product(a: Value, b: Value) -> Value:
    """NumPy's matmul. Narrow floats give float32, so a bias can follow before it is rounded."""
    # A depth of 1 would gain nothing, and is how rotary embeddings make angles of positions.
    if not always_equal(a.shape[-1:], (1,)):
        a, b = rounded(a), rounded(b)
    factors = Factors.of(a, b)
    is_few = factors.a.rank == 2 and always_at_most(factors.a.shape[0], MAX_VECTORS)
    if is_few and not factors.is_empty and (rows := _stored_rows(factors.b)):
        codes = Codes.of_floats(rows.shape[0], rows.shape[1], rows.dtype)
        if codes.is_supported:
            halves = operands_of(a, b) == "halves"
            return times_vectors(a, codes, [rows], halves=halves).reshape(factors.shape)
    return multiplied(factors, operands_of(a, b))


def _stored_rows(b: Value) -> Value | None:
    """The weights that `[n, k]` is, or only widens, if they lie in that order or are few."""
    base, strides, offset = b.strided()
    if base.dtype is FLOAT32 and isinstance(base.source, Map) and base.source.expr.op == "cast":
        base = base.source.args[0]
    is_weights = isinstance(base.source, Constant) and base.dtype in (FLOAT32, FLOAT16, BFLOAT16)
    if not is_weights or b.size == 0 or not always_equal((b.size, offset), (base.size, 0)):
        return None
    n, k = b.shape
    if always_equal(strides, (k, 1)):
        return base.reshape(pinned(b.shape))
    if always_equal(strides, (1, n)) and always_at_most(n, FEW_COLUMNS) and always_at_most(n, k):
        return repacked(base.reshape(pinned((k, n))), "rows", lambda array: array.T.copy())
    return None


def times_vectors(
    x: Value,
    codes: Codes,
    matrix: Sequence[Value],
    experts: Experts | None = None,
    *,
    halves: bool = False,
    integers: bool = False,
) -> Value:
    """Float32 `[vector, row]`. See `MatVec` for what a matrix is made of.

    Where the kernel takes one vector at a time, it takes over a normalization that made them.
    """
    refuse_float64(x)
    vectors, epsilon = [x], None
    count = x.size // codes.depth * (experts.repeats if experts else 1)
    is_alone = bool(experts) or always_equal(count, 1)
    if is_alone and (norm := as_rms_normalization(x)):
        vectors, epsilon = [norm.x, norm.gain], norm.epsilon
    halves = halves and not is_alone
    call = MatVec(count, codes, epsilon, experts=experts, halves=halves, integers=integers)
    return invoke(call, [*vectors, *matrix], ((count, codes.rows), FLOAT32))[0]


def multiplied(factors: Factors, operands: Operands) -> Value:
    dtype = accumulator(factors.a)
    if factors.is_empty:
        return full(factors.shape, 0, dtype)
    if factors.takes_tiles:
        return factors.tiled(dtype, operands)
    return _by_reduction(factors.a, factors.b, factors.batch).reshape(factors.shape)


def _strided(x: Value, batch: Shape) -> tuple[Value, Shape, int]:
    """`Value.strided`, with the batch axes broadcast."""
    base, strides, offset = x.strided()
    own = [
        0 if always_equal(size, 1) else stride
        for size, stride in zip(x.shape, strides, strict=True)
    ]
    return base, (*[0] * (len(batch) + 2 - x.rank), *own), offset


def _matrices(x: Value, batch: Shape) -> tuple[Value, Matrices]:
    base, strides, offset = _strided(x, batch)
    return base, Matrices(Layout.strided(batch, strides[:-2], offset), *strides[-2:])


def _by_reduction(a: Value, b: Value, batch: Shape) -> Value:
    """A matrix-vector product reads each element once, so it is a reduction with a fused multiply.

    It walks the matrix in the order of memory: as rows if k is innermost, and else as columns.
    """
    (m, k), n = a.shape[-2:], b.shape[-2]
    along_k = always_equal(_strided(b if always_at_most(m, n) else a, batch)[1][-1], 1)

    def factor(x: Value, is_left: bool) -> Value:
        base, (*outer, own, depth), offset = _strided(x, batch)
        pair = [own, 0] if is_left else [0, own]
        if along_k:
            return summable(base.view([*batch, m, n, k], [*outer, *pair, depth], offset))
        return summable(base.view([*batch, k, m, n], [*outer, depth, *pair], offset))

    return total(factor(a, True) * factor(b, False), [len(batch) + 2 * along_k])


@operator("MatMul")
def matmul(A: Value, B: Value) -> Value:
    """The matrix product, with broadcasting as in NumPy. Narrow floats accumulate in float32."""
    return product(A, B).astype(A.dtype)


@operator("Gemm")
def gemm(
    A: Value,
    B: Value,
    C: Value | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: bool = False,
    transB: bool = False,
) -> Value:
    """`alpha * A @ B + beta * C`, with A and B optionally transposed."""
    if A.rank < 1 or B.rank != 2:
        raise InvalidArgumentError("A needs at least one axis, and B must be a matrix")
    left, right = swap_last(A) if transA and A.rank > 1 else A, swap_last(B) if transB else B
    y = product(left.reshape([1, left.size]) if left.rank == 1 else left, right)
    y = y.reshape([*left.shape[:-1], right.shape[1]])
    terms = [(y, alpha)]
    if C:
        bias = summable(C.broadcast_to(y.shape))
        terms += [(bias, beta)] if beta != 0 else []
    if y.dtype.is_integer and not all(float(factor).is_integer() for _, factor in terms):
        terms = [(term.astype(FLOAT32), factor) for term, factor in terms]
    first, *rest = (term if factor == 1 else term * factor for term, factor in terms)
    return sum(rest, first).astype(A.dtype)
