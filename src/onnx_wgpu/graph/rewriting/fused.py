"""The operators that rewrites write. A fused one falls back on the `steps` that it stands for.

`rank` is that of the pattern's constants: if it is above the data's, they change the shape.
"""

from collections.abc import Sequence
from math import inf
from typing import Any

from onnx_wgpu.compiler.value import Map, Value, View
from onnx_wgpu.core.dtypes import BFLOAT16, FLOAT16, FLOAT32
from onnx_wgpu.core.plan import Constant
from onnx_wgpu.core.shapes import Shape
from onnx_wgpu.operators.attention.dot_product import Scoring, attend, scores_shape
from onnx_wgpu.operators.elementwise.activations import gelu
from onnx_wgpu.operators.linalg.matmul import swap_last
from onnx_wgpu.operators.reductions.normalization import normalized
from onnx_wgpu.operators.registry import Subgraph, operator

DOMAIN = "onnx_wgpu.fused"
_FLOATS = (FLOAT32, FLOAT16, BFLOAT16)
#: Attention's factors move to after its product. A larger one may be what keeps that in range.
_MAX_FACTOR = 2.0**12


@operator("Normalization", domain=DOMAIN)
def _normalization(
    x: Value, *, axes: Sequence[int], kind: Any, epsilon: float, rank: int, steps: Subgraph
) -> Sequence[Value]:
    own = sorted({axis % x.rank for axis in axes if -x.rank <= axis < x.rank})
    if x.dtype not in _FLOATS or rank > x.rank or len(own) != len(axes):
        return steps()
    return [normalized(x, own, kind, epsilon).astype(x.dtype)]


@operator("Widen", domain=DOMAIN)
def _widen(x: Value) -> Value:
    return x.astype(FLOAT32) if x.dtype in _FLOATS else x


@operator("Gelu", domain=DOMAIN)
def _gelu(x: Value, *, form: str, rank: int, steps: Subgraph) -> Sequence[Value]:
    return [gelu(x, approximate=form)] if x.dtype in _FLOATS and rank <= x.rank else steps()


@operator("Attention", domain=DOMAIN)
def _attention(
    q: Value,
    transposed_k: Value,
    v: Value,
    mask: Value | None = None,
    factor: Value | None = None,
    divisor: Value | None = None,
    axes: Value | None = None,
    lowest: Value | None = None,
    zero: Value | None = None,
    *,
    axis: int,
    casts: Sequence[int],
    rank: int,
    steps: Subgraph,
    undefined: Any,
    alpha: float = 1.0,
    transB: bool = False,
) -> Sequence[Value]:
    if transB and transposed_k.rank > 1:
        transposed_k = swap_last(transposed_k)
    given = [x for x in (q, transposed_k, v, mask, factor, divisor) if x]
    if (
        q.dtype not in _FLOATS
        or q.rank not in (3, 4)
        or axis not in (-1, q.rank - 1)
        or rank > q.rank
        or any(to not in (q.dtype.onnx, FLOAT32.onnx) for to in casts)
        or not all(map(_is_absent_or, (axes, lowest, zero), (-1, -inf, 0)))
        or any(x.dtype is not q.dtype or x.rank > q.rank or x.size == 0 for x in given)
        or transposed_k.shape[:-1] != (*q.shape[:-2], q.shape[-1])
        or v.shape[:-1] != (*q.shape[:-2], transposed_k.shape[-1])
    ):
        return steps()
    scores = (*q.shape[:-1], transposed_k.shape[-1])
    times, over = (_number(x) if x else 1.0 for x in (factor, divisor))
    if (
        times is None
        or over is None
        or any(_grows(x, scores) for x in (mask, factor, divisor) if x)
    ):
        return steps()

    (q, q_scale), (transposed_k, k_scale) = _unscaled(q), _unscaled(transposed_k)
    heads = [
        x.reshape([1, *x.shape]) if x.rank == 3 else x for x in (q, swap_last(transposed_k), v)
    ]
    shape = scores_shape(*heads)
    bias = mask and mask.astype(FLOAT32).broadcast_to(shape)
    scoring = Scoring(alpha * times / over * q_scale * k_scale, bias=bias, undefined=undefined)
    y = attend(heads[0], heads[1], heads[2], scoring).astype(q.dtype)
    return [y.reshape([*scores[:-1], v.shape[-1]]) if q.rank == 3 else y]


def _grows(x: Value, shape: Shape) -> bool:
    """Whether broadcasting against `x` would change that shape."""
    return any(own not in (1, size) for own, size in zip(x.shape[::-1], shape[::-1], strict=False))


def _is_absent_or(x: Value | None, number: float) -> bool:
    if x is None:
        return True
    return _is_one_number(x) and x.rank <= 1 and x.item() == number


def _is_one_number(x: Value) -> bool:
    return isinstance(x.source, Constant) and x.size == 1


def _number(x: Value) -> float | None:
    """The one moderate factor that every element is, if the host knows it."""
    while isinstance(x.source, View):
        x = x.source.base
    if not _is_one_number(x):
        return None
    number = float(x.item())
    return number if 1 / _MAX_FACTOR <= number <= _MAX_FACTOR else None


def _unscaled(x: Value) -> tuple[Value, float]:
    """What was multiplied by a number to give `x`, and that number."""
    if isinstance(x.source, Map) and x.source.expr.op in ("mul", "div", "div_exact"):
        (a, b), divides = x.source.args, x.source.expr.op != "mul"
        for data, other in [(a, b)] if divides else [(a, b), (b, a)]:
            if data.dtype is x.dtype and (number := _number(other)):
                return data, 1 / number if divides else number
    return x, 1.0
