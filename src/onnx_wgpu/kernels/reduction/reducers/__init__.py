"""Reducers: the arithmetic of a reduction, apart from how threads share the work.

Each names a file in `reducers/` that defines:

    alias State                                    a scalar or a vector
    fn identity() -> State
    fn fold(state, x: quad, at: vec4<u32>, valid: vec4<bool>) -> State
    fn merge(a: State, b: State) -> State
    fn finish(state: State) -> result

`at` is each element's position in its slice, and rises evenly along the quad.
"""

from typing import NamedTuple

from onnx_wgpu.core.dtypes import DType
from onnx_wgpu.core.expr import Expr, Scalar, arg, const, node
from onnx_wgpu.core.symbolic import always_at_most
from onnx_wgpu.kernels import scalar


class Reducer(NamedTuple):
    name: str
    #: The type of the elements.
    dtype: DType
    state_bytes: int
    #: For `monoid`: the operation and its identity.
    combine: Expr | None = None
    neutral: Expr | None = None
    #: For `extreme`.
    largest: bool = False
    last: bool = False
    wide_index: bool = False

    @property
    def position_bits(self) -> int:
        """What a narrow type leaves free of a word. Its floats come as float32."""
        if self.dtype.is_float:
            return 13 if self.dtype.name == "float16" else 16
        return 32 - self.dtype.bits

    @property
    def is_emulated(self) -> bool:
        return self.combine is not None and scalar.is_emulated(self.combine)

    @property
    def merges_subgroups(self) -> bool:
        """Whether it defines `merge_subgroup(state, size)`, which beats a loop of shuffles."""
        names = ("exponentials", "extreme", "half_norm", "moments", "norm", "tagged_extreme")
        return self.name in names


def monoid(op: str, neutral: Scalar, dtype: DType) -> Reducer:
    """Any associative operation of the scalar library, such as "add" or "max"."""
    combine = node(op, dtype, arg(0, dtype), arg(1, dtype))
    return Reducer("monoid", dtype, 8 if dtype.bits == 64 else 4, combine, const(neutral, dtype))


def extreme(dtype: DType, size: int, *, largest: bool, last: bool, wide_index: bool) -> Reducer:
    """The position of the least or the largest among `size` elements."""
    state_bytes = 16 if dtype.bits == 64 else 8
    own = Reducer("extreme", dtype, state_bytes, largest=largest, last=last, wide_index=wide_index)
    if dtype.bits < 32 and always_at_most(size, 1 << own.position_bits):
        return own._replace(name="tagged_extreme", state_bytes=4)
    return own


def norm(dtype: DType) -> Reducer:
    """The Euclidean norm."""
    if dtype.is_integer:
        return Reducer("integer_norm", dtype, 16)
    return Reducer("half_norm", dtype, 4) if dtype.name == "float16" else Reducer("norm", dtype, 16)


def moments(dtype: DType) -> Reducer:
    """The mean and the variance. `finish` gives the variance."""
    return Reducer("moments", dtype, 16)


def exponentials(dtype: DType) -> Reducer:
    """The maximum, and the sum of exp(x - maximum). `finish` gives log(sum(exp(x)))."""
    return Reducer("exponentials", dtype, 8)


def log_exponentials(dtype: DType) -> Reducer:
    """As `exponentials` with the sum less 1, so that a logarithm near 0 keeps its precision."""
    return Reducer("log_exponentials", dtype, 8)
