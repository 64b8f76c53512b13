"""A product, a scale, a mask, Softmax, a guard against NaN and a product, as one kernel."""

from collections.abc import Sequence
from math import inf, prod
from typing import Any

from onnx_wgpu.compiler.value import Map, Value, View, full
from onnx_wgpu.core.dtypes import FLOAT32
from onnx_wgpu.core.plan import Constant
from onnx_wgpu.core.shapes import Shape
from onnx_wgpu.core.symbolic import always_equal, may_vary
from onnx_wgpu.graph.rewriting.matching import Match, Number, Op, Pattern
from onnx_wgpu.graph.rewriting.registry import FLOATS, Attributes, fuses
from onnx_wgpu.operators.attention.dot_product import Scoring, attend
from onnx_wgpu.operators.linalg.matmul import swap_last
from onnx_wgpu.operators.movement.reshape import reshape

#: Attention's factors move to after its product. A larger one may be what keeps that in range.
_MAX_FACTOR = 2.0**12


def _maybe_cast(pattern: Pattern, label: str) -> Pattern:
    return [Op("Cast", pattern, label=label), pattern]


_PRODUCT = Op("MatMul", "q", "transposed_k")
_SCORES: Pattern = [
    Op("Mul", _PRODUCT, "factor"),
    Op("Div", _PRODUCT, "divisor"),
    _PRODUCT,
    Op("com.microsoft.FusedMatMul", "q", "transposed_k", label="scaled product"),
]
_ONE_MASK = Op("Add", _maybe_cast(_SCORES, "scores"), "mask")
# Windows add their masks to scores of more axes: Swin splits the batch, and SAM the positions.
_SPLIT = Op("Add", Op("Reshape", [_ONE_MASK, _SCORES], "split", label="split"), "second")
_MASKED: Pattern = [
    _ONE_MASK,
    _SCORES,
    Op("Add", _ONE_MASK, "second"),
    Op("Reshape", [_SPLIT, Op("Add", _SPLIT, "third")], "joined", label="joined"),
]
_SOFTMAX = _maybe_cast(Op("Softmax", _maybe_cast(_MASKED, "masked"), label="softmax"), "weights")
# Two guards against a row whose keys are all masked: PyTorch's, and that of ONNX's function body.
_GUARDS = {"is nan": "zero", "row max": "zero if masked"}
_LOWEST: Pattern = [Op("CastLike", "lowest", "mask"), "lowest"]
_ALL_MASKED = Op("Equal", Op("ReduceMax", "mask", "axes", label="row max"), _LOWEST)
_WEIGHTS: Pattern = [
    Op("Where", Op("IsNaN", _SOFTMAX, label="is nan"), Number(0), _SOFTMAX),
    Op("Where", _ALL_MASKED, [Op("CastLike", "zero", _SOFTMAX), "zero"], _SOFTMAX),
    _SOFTMAX,
]


def _attributes(match: Match) -> Attributes | None:
    default_axis = -1 if match.graph.opsets[""] >= 13 else 1
    axis = match.labelled["softmax"].attributes.get("axis", default_axis)
    if "row max" in match.labelled and not match.labelled["row max"].attributes.get("keepdims", 1):
        return None
    if "second" in match.values and "row max" in match.labelled:
        return None
    if any(node.attributes.get("allowzero") for node in match.labelled.values()):
        return None
    casts = [node.attributes.get("to") for node in match.labelled.values() if node.op == "Cast"]
    undefined = next((kind for guard, kind in _GUARDS.items() if guard in match.labelled), "nan")
    attributes = {"axis": axis, "casts": casts, "undefined": undefined}
    if product := match.labelled.get("scaled product"):
        given = {name: value for name, value in product.attributes.items() if value}
        if given.keys() - {"alpha", "transB"} or product.attributes.get("alpha") == 0:
            return None
        attributes |= given
    return attributes


@fuses("Attention", Op("MatMul", _WEIGHTS, "v"), where=_attributes)
def attention(
    q: Value,
    transposed_k: Value,
    v: Value,
    mask: Value | None = None,
    factor: Value | None = None,
    divisor: Value | None = None,
    axes: Value | None = None,
    lowest: Value | None = None,
    zero: Value | None = None,
    second: Value | None = None,
    third: Value | None = None,
    split: Value | None = None,
    joined: Value | None = None,
    *,
    axis: int,
    casts: Sequence[int],
    undefined: Any,
    alpha: float = 1.0,
    transB: bool = False,
) -> Value | None:
    if transB and transposed_k.rank > 1:
        transposed_k = swap_last(transposed_k)
    given = [x for x in (q, transposed_k, v, mask, factor, divisor) if x]
    if (
        q.dtype not in FLOATS
        or q.rank < 3
        or axis not in (-1, q.rank - 1)
        or any(to not in (q.dtype.onnx, FLOAT32.onnx) for to in casts)
        or not all(map(_is_absent_or, (axes, lowest, zero), (-1, -inf, 0)))
        or any(x.dtype is not q.dtype or x.rank > q.rank or x.size == 0 for x in given)
        or transposed_k.shape[:-1] != (*q.shape[:-2], q.shape[-1])
        or v.shape[:-1] != (*q.shape[:-2], transposed_k.shape[-1])
    ):
        return None
    scores = (*q.shape[:-1], transposed_k.shape[-1])
    parts, further = scores, [x for x in (second, third) if x]
    if split and joined:
        parts = reshape(full(scores, 0, q.dtype), split).shape
        if reshape(full(parts, 0, q.dtype), joined).shape != scores:
            return None
    if any(x.dtype is not q.dtype or x.rank > len(parts) or _grows(x, parts) for x in further):
        return None
    times, over = (_number(x) if x else 1.0 for x in (factor, divisor))
    if (
        times is None
        or over is None
        or any(_grows(x, scores) for x in (mask, factor, divisor) if x)
    ):
        return None

    (q, q_scale), (transposed_k, k_scale) = _unscaled(q), _unscaled(transposed_k)
    heads = [_with_four_axes(x) for x in (q, swap_last(transposed_k), v)]
    bias = _sum_of_masks(mask, further, scores, parts)
    bias = bias and _with_four_axes(bias)
    scale = alpha * times / over * q_scale * k_scale
    scoring = Scoring(scale, bias=bias, undefined=undefined, rounds_weights=True)
    y = attend(heads[0], heads[1], heads[2], scoring).astype(q.dtype)
    return y if q.rank == 4 else y.reshape([*scores[:-1], v.shape[-1]])


def _with_four_axes(x: Value) -> Value:
    """A trace pins the number of heads. So a count of windows that varies joins the batch."""
    if x.rank == 4:
        return x
    first = -2 if x.rank > 4 and may_vary(x.shape[-3]) else -3
    return x.reshape([prod(x.shape[:first]), prod(x.shape[first:-2]), *x.shape[-2:]])


def _sum_of_masks(
    first: Value | None, further: Sequence[Value], scores: Shape, parts: Shape
) -> Value | None:
    """In float32 and the shape of the scores. The `further` ones broadcast against `parts`."""
    masks = [x.astype(FLOAT32) for x in further]
    if first:
        whole = first.astype(FLOAT32).broadcast_to(scores)
        if not further:
            return whole
        masks.insert(0, _unrepeated(whole.reshape(parts)))
    return sum(masks[1:], masks[0]).broadcast_to(parts).reshape(scores) if masks else None


def _unrepeated(x: Value) -> Value:
    """With size 1 for the axes that it only repeats."""
    base, strides, offset = x.strided()
    shape = [1 if always_equal(step, 0) else n for n, step in zip(x.shape, strides, strict=True)]
    return base.view(shape, strides, offset)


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
