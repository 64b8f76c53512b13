"""Operators that select by value: TopK, NonZero and Compress."""

from math import prod

from numpy.typing import DTypeLike

from onnx_wgpu.compiler.bounds import only_element
from onnx_wgpu.compiler.tracer import in_use
from onnx_wgpu.compiler.value import Value, apply, coordinates, full, invoke
from onnx_wgpu.core.dtypes import BOOL, UINT32
from onnx_wgpu.core.errors import InvalidArgumentError
from onnx_wgpu.core.shapes import contiguous_strides, normalize_axis
from onnx_wgpu.core.symbolic import always_equal
from onnx_wgpu.kernels.scatter import LastUpdates
from onnx_wgpu.kernels.select import MOST_SELECTED, Select
from onnx_wgpu.kernels.sort import Sort, key_words, rank_type
from onnx_wgpu.operators.indexing.gather import gather
from onnx_wgpu.operators.movement.concat_pad import concat
from onnx_wgpu.operators.movement.positions import strided_positions, take
from onnx_wgpu.operators.reductions.cumulative import last_count, running
from onnx_wgpu.operators.reductions.reduce import extremum, index_type
from onnx_wgpu.operators.registry import operator

#: The bounds of a chunk of a long row.
_MIN_CHUNK, _MAX_CHUNK = 4, 128


@operator("TopK")
def topk(
    X: Value,
    K: Value,
    *,
    axis: int = -1,
    largest: bool = True,
    sorted: bool = True,
    index_dtype: DTypeLike = "int64",
) -> tuple[Value, Value]:
    """The K largest or least elements along `axis`, and their indices.

    They always come sorted. Ties take the lower index, and NaN counts as the largest value.
    """
    axis, k, dtype = normalize_axis(axis, X.rank), K.item(), index_type(index_dtype)
    before, width, after = X.shape[:axis], X.shape[axis], X.shape[axis + 1 :]
    if not 0 <= k <= width:
        raise InvalidArgumentError(f"K is {k}, and axis {axis} has {width} elements")
    shape, outer, inner = (*before, k, *after), prod(before), prod(after)
    if prod(shape) == 0:
        return full(shape, 0, X.dtype), full(shape, 0, dtype)
    rows = X.reshape([outer, width, inner]).permute([0, 2, 1]).reshape([outer * inner, width])
    if k <= MOST_SELECTED:
        results = [((outer * inner, k), own) for own in (X.dtype, dtype)]
        values, indices = invoke(Select(width, k, bool(largest)), [rows], *results)
    else:
        best = _best(rows, k, bool(largest))
        values = take(rows, strided_positions(best.shape, [width, 0]) + best, ())
        indices = best.astype(dtype)

    def restored(result: Value) -> Value:
        return result.reshape([outer, inner, k]).permute([0, 2, 1]).reshape(shape)

    return restored(values), restored(indices)


def _ranks(x: Value, largest: bool) -> Value:
    """Unsigned integers that are least for the best elements."""
    ranks = apply("sort_rank", x, dtype=rank_type(x.dtype))
    return apply("bitwise_not", ranks) if largest else ranks


def first_labels(ranks: Value, labels: Value, k: int) -> Value:
    """Each row's first `k` labels, when it is sorted by rank and then by label."""
    (rows, width), words = ranks.shape, key_words(ranks.dtype)
    (keys,) = invoke(Sort(width), [ranks, labels], ((rows, width, words), UINT32))
    return keys.view([rows, k], [width * words, words])


def _best(x: Value, k: int, largest: bool) -> Value:
    """The uint32 columns of each row's `k` best elements, in order, for a large `k`.

    They lie in the `k` chunks whose own best are best, or after the last whole chunk. So a long row
    is read once by a reduction, and only those chunks are sorted.
    """
    (rows, width), chunk = x.shape, _MAX_CHUNK
    while chunk >= _MIN_CHUNK and chunk * chunk * k > width:
        chunk //= 2
    if chunk < _MIN_CHUNK:
        return first_labels(_ranks(x, largest), coordinates(x.shape, 1), k)

    count = width // chunk
    chunks = x.view([rows, count, chunk], [width, chunk, 1])
    chosen = _best(extremum(_ranks(chunks, largest), [2], "min").reshape([rows, count]), k, False)
    if width % chunk != 0:
        chosen = concat(chosen, full([rows, 1], count, UINT32), axis=1)
    columns = chosen.reshape([*chosen.shape, 1]) * chunk + coordinates([chunk], 0)
    columns = columns.reshape([rows, chosen.shape[1] * chunk])
    positions = strided_positions(columns.shape, [width, 0]) + apply("min", columns, width - 1)
    ranks = _ranks(take(x, positions, ()), largest)
    return first_labels(apply("where", columns < width, ranks, ranks.dtype.limits[1]), columns, k)


def _true_positions(mask: Value) -> Value:
    """The flat uint32 positions where `mask` is true. Their count is read back."""
    if mask.size == 0:
        return full([0], 0, UINT32)
    if (only := only_element(mask)) is not None and always_equal(only, 1):
        return coordinates([mask.size], 0)
    mask = mask.reshape([mask.size])
    counts = running(mask.astype(UINT32), 0, "add", 0)
    with in_use([counts]):
        count = last_count(counts, mask.size)
    # The others aim just past the end, where nothing is written.
    targets = apply("where", mask, counts - 1, count)
    (numbers,) = invoke(LastUpdates(), [targets], ((count,), UINT32))
    return numbers - 1


@operator("NonZero")
def nonzero(X: Value, *, index_dtype: DTypeLike = "int64") -> Value:
    """The indices of the elements that are not zero, as [rank, count]. It waits for the count."""
    dtype = index_type(index_dtype)
    positions = _true_positions(X.astype(BOOL))
    if X.rank == 0 or positions.size == 0:
        return full([X.rank, positions.size], 0, dtype)
    axes = zip(X.shape, contiguous_strides(X.shape), strict=True)
    indices = [apply("mod", positions / stride, size).astype(dtype) for size, stride in axes]
    return concat(*indices, axis=0).reshape([X.rank, positions.size])


@operator("Compress")
def compress(input: Value, condition: Value, *, axis: int | None = None) -> Value:
    """The slices along `axis`, or the flat elements, where `condition` is true.

    The condition may be shorter than the axis, or longer. It waits for the count.
    """
    if condition.rank != 1:
        raise InvalidArgumentError("the condition must have one axis")
    if axis is None:
        input, axis = input.reshape([input.size]), 0
    axis = normalize_axis(axis, input.rank)
    if condition.size > input.shape[axis]:
        condition = condition.narrow(0, 0, input.shape[axis])
    return gather(input, _true_positions(condition), axis=axis)
