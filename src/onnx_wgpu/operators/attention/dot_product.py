"""What every operator that means attention shares. Tensors are `[batch, head, position, size]`."""

from collections.abc import Sequence
from math import inf, prod, sqrt
from typing import NamedTuple

from onnx_wgpu.compiler.tracer import computed_once, traced_capabilities
from onnx_wgpu.compiler.value import Value, apply, coordinates, full, invoke
from onnx_wgpu.core.dtypes import BOOL, FLOAT32, INT32
from onnx_wgpu.core.errors import InvalidArgumentError
from onnx_wgpu.core.layout import Layout
from onnx_wgpu.core.shapes import Shape
from onnx_wgpu.core.symbolic import pinned
from onnx_wgpu.kernels.attention import Attention, Rows, Sizes, Undefined
from onnx_wgpu.kernels.attention.forms import MAX_HEAD_SIZE, MAX_HELD_SIZE, MAX_KEYS
from onnx_wgpu.operators.linalg.matmul import product, swap_last
from onnx_wgpu.operators.linalg.precision import may_be_half
from onnx_wgpu.operators.movement.concat_pad import concat
from onnx_wgpu.operators.reductions.normalization import normalized
from onnx_wgpu.operators.reductions.reduce import extremum, widened

#: Beyond any key, and still an int32 when a position is added.
_ANY_DISTANCE = 1 << 30


class Window(NamedTuple):
    """The keys that a query sees. Those beyond a row's length may hold anything, NaN too.

        key      0 1 2 3 4 5 6 7
        query 0  . . # # # . . .      position 4, back 2, ahead 0, length 6
        query 1  . . . # # # . .
        query 2  . . . . # # . .

    `position` and `length` are numbers, or int32 with one element for each row of the batch.
    """

    #: Where the first query stands among the keys.
    position: Value | int
    length: Value | int
    #: How far a query sees from where it stands, or -1 for no limit.
    back: int = -1
    ahead: int = -1
    #: If given, the keys lie wherever this says. See `Paged`.
    table: Value | None = None

    @property
    def reach(self) -> tuple[int, int]:
        back, ahead = (n if 0 <= n < _ANY_DISTANCE else _ANY_DISTANCE for n in self[2:4])
        return back, ahead

    def bounds(self, shape: Shape) -> tuple[Value, Value]:
        """The position and the length, shaped to broadcast along the first axis of `shape`."""
        column = [shape[0], *[1] * (len(shape) - 1)]
        position, length = (
            x.reshape(column) if isinstance(x, Value) else full((), x, INT32) for x in self[:2]
        )
        return position, length


class Scoring(NamedTuple):
    """How a product of a query and a key becomes a weight, in the order of the steps."""

    #: By default, one over the root of the head's size.
    scale: float | None = None
    #: If positive, scores are squeezed within it by tanh.
    softcap: float = 0.0
    #: float32, in the shape of the scores.
    bias: Value | None = None
    window: Window | None = None
    #: For each head, the float32 score of one more key, whose value is 0.
    sinks: Value | None = None
    undefined: Undefined = "zero if masked"
    #: Whether weights that are written to memory may take the type of the values.
    rounds_weights: bool = False

    def scale_for(self, q: Value) -> float:
        return 1 / sqrt(q.shape[3]) if self.scale is None else self.scale


def split_heads(x: Value, heads: int | None) -> Value:
    if x.rank == 4:
        return x
    if not heads or heads < 0 or x.shape[2] % heads != 0:
        raise InvalidArgumentError("rank 3 needs a number of heads that divides axis 2")
    return x.reshape([*x.shape[:2], heads, x.shape[2] // heads]).permute([0, 2, 1, 3])


def merged_heads(y: Value) -> Value:
    batch, heads, queries, size = y.shape
    return y.permute([0, 2, 1, 3]).reshape([batch, queries, heads * size])


def scores_shape(q: Value, k: Value, v: Value) -> Shape:
    """`[batch, head, query, key]`."""
    # Heads are a model's own, and layouts over them only simplify if they are plain numbers.
    pinned((q.shape[1], k.shape[1]))
    batch, heads, queries, size = q.shape
    fits = k.shape[:3] == v.shape[:3] and (k.shape[0], k.shape[3]) == (batch, size)
    if not fits or k.shape[1] == 0 or heads % k.shape[1] != 0 or size == 0:
        raise InvalidArgumentError(f"the heads of Q, K and V do not fit together: {q}, {k}, {v}")
    return batch, heads, queries, k.shape[2]


def attend(q: Value, k: Value, v: Value, scoring: Scoring) -> Value:
    """The float32 result for each head."""
    # Two products are quicker for wide heads, but would visit all of a cache, used or not.
    has_cache = scoring.window and isinstance(scoring.window.length, Value)
    sizes = q.shape[3], v.shape[3]
    if q.shape[1] > 0 and fits_one_kernel(sizes, k.shape[2]):
        is_narrow = all(n <= MAX_HELD_SIZE for n in sizes)
        if is_narrow or has_cache or not _can_store(prod(q.shape[:3]) * k.shape[2]):
            return attend_in_one_kernel(q, k, v, scoring)[0]
    return attend_in_steps(q, k, v, scoring)[0]


def fits_one_kernel(head_sizes: Sequence[int], keys: int) -> bool:
    return all(0 < n <= MAX_HEAD_SIZE for n in head_sizes) and 0 < keys <= MAX_KEYS


def _can_store(scores: int) -> bool:
    """Whether the adapter has buffers for them."""
    return FLOAT32.nbytes(scores) <= traced_capabilities().buffer_bytes


def attend_in_one_kernel(
    q: Value, k: Value, v: Value, scoring: Scoring, news: Sequence[Value] = ()
) -> list[Value]:
    """The result; with `news`, also the buffers of `k` and `v`. See `Attention.appends`."""
    batch, heads, queries, size = q.shape
    sharing = heads // k.shape[1]
    inputs, rows = [], []
    for x in filter(None, (q, k, v, scoring.bias)):
        base, (batch_stride, head_stride, *strides), offset = x.strided()
        # Several query heads may share one head of keys and values.
        steps = [head_stride * sharing, head_stride] if x.shape[1] == heads else [head_stride, 0]
        starts = Layout.strided([batch, heads // sharing, sharing], [batch_stride, *steps], offset)
        inputs.append(base)
        rows.append(Rows(starts, *strides))
    if window := scoring.window:
        pairs = batch, 2
        bounds = apply("where", coordinates(pairs, 1) < 1, *window.bounds(pairs))
        is_stored = isinstance(window.position, Value)
        inputs.append(computed_once(window[:2], bounds) if is_stored else bounds)
        inputs += filter(None, [window.table])
    if scoring.sinks:
        inputs.append(scoring.sinks)
    call = Attention(
        Sizes(batch, heads, sharing, queries, k.shape[2], size, v.shape[3]),
        scale=scoring.scale_for(q),
        rows=tuple(rows),
        softcap=max(scoring.softcap, 0.0),
        reach=window.reach if window else None,
        is_paged=bool(window and window.table),
        has_sinks=bool(scoring.sinks),
        undefined=scoring.undefined,
        halves=all(map(may_be_half, (q, k, v))),
        appends=bool(news),
    )
    caches = inputs[1:3] if news else []
    inputs = [*caches, inputs[0], *(news or inputs[1:3]), *inputs[3:]]
    # Models merge the heads next, which in this order moves nothing.
    result = (batch, queries, heads, v.shape[3]), FLOAT32
    y, *written = invoke(call, inputs, result, *((x.shape, x.dtype) for x in caches))
    return [y.permute([0, 2, 1, 3]), *written]


def attend_in_steps(q: Value, k: Value, v: Value, scoring: Scoring) -> tuple[Value, list[Value]]:
    """The result, and the scores after each step."""
    assert not (scoring.window and scoring.window.table), "only the kernel follows a table"
    shape = scores_shape(q, k, v)
    (batch, heads, queries, keys), shared = shape, k.shape[1]
    softcap, bias, window = scoring.softcap, scoring.bias, scoring.window

    def per_head(x: Value, other: Value) -> Value:
        x = x.reshape([batch, shared, heads // shared, queries, x.shape[3]])
        y = product(x, other.reshape([batch, shared, 1, *other.shape[2:]]))
        return y.reshape([batch, heads, queries, other.shape[3]])

    scaled = per_head(q, swap_last(k)) * scoring.scale_for(q)
    capped = apply("tanh", scaled / softcap) * softcap if softcap > 0 else scaled
    masked, v = capped + bias if bias else capped, v if scoring.rounds_weights else widened(v)
    if window:
        seen = _seen(window, shape)
        masked = apply("where", seen, masked, -inf)
        bias = apply("where", seen, bias or full((), 0, FLOAT32), -inf).broadcast_to(shape)
    if window and isinstance(window.length, Value):  # A weight of 0 would not cancel a NaN.
        v = apply("where", coordinates([keys, 1], 0).astype(INT32) < window.bounds(shape)[1], v, 0)
    weights = _softmax(masked, scoring.sinks)
    if scoring.undefined == "zero":
        weights = apply("where", apply("is_nan", weights, dtype=BOOL), 0.0, weights)
    elif bias and scoring.undefined == "zero if masked":
        weights = apply("where", extremum(bias, [3], "max") <= -inf, 0.0, weights)
    return per_head(weights.astype(v.dtype), v), [scaled, capped, masked, weights]


def _seen(window: Window, shape: Shape) -> Value:
    (first, length), (back, ahead) = window.bounds(shape), window.reach
    key = coordinates([shape[3]], 0).astype(INT32)
    position = coordinates([shape[2], 1], 0).astype(INT32) + first
    return (key < length) & (key >= position - back) & (key <= position + ahead)


def _softmax(scores: Value, sinks: Value | None) -> Value:
    if not sinks:
        return normalized(scores, [3], "softmax")
    column = sinks.view([*scores.shape[:3], 1], [0, 1, 0, 0])
    return normalized(concat(scores, column, axis=3), [3], "softmax").narrow(3, 0, scores.shape[3])
