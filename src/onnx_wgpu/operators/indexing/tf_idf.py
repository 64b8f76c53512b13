"""TfIdfVectorizer, on integer tokens."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from math import prod

import numpy as np

from onnx_wgpu.compiler.value import Value, apply, constant, coordinates, full
from onnx_wgpu.core.dtypes import FLOAT32, INT64, UINT32, Array
from onnx_wgpu.core.errors import InvalidArgumentError, UnsupportedError
from onnx_wgpu.core.shapes import MAX_ELEMENTS
from onnx_wgpu.core.symbolic import smallest
from onnx_wgpu.kernels.gather import NOWHERE
from onnx_wgpu.operators.custom.kernel import kernel
from onnx_wgpu.operators.indexing.scatter import scatter_elements
from onnx_wgpu.operators.movement.concat_pad import concat
from onnx_wgpu.operators.movement.positions import strided_positions, take
from onnx_wgpu.operators.registry import operator

_MODES = ("TF", "IDF", "TFIDF")
#: From a sorted table and queries, both int64 rows of `width`: each query's row, or `nowhere`.
_SEARCH = kernel(
    """
    fn less(a: vec2<u32>, b: vec2<u32>) -> bool {
      return select((i32(a.y) < i32(b.y)), (a.x < b.x), a.y == b.y);
    }

    // Negative if the query comes before the row, and 0 if they are equal.
    fn order(query: u32, row: u32) -> i32 {
      var sign = 0;
      for (var i = 0u; (i < p.width) & (sign == 0); i++) {
        let own = queries_at(query * p.width + i);
        let other = table_at(row * p.width + i);
        sign = i32(less(other, own)) - i32(less(own, other));
      }
      return sign;
    }

    fn run(query: u32) {
      var found = p.nowhere;
      var low = 0u;
      var high = p.table_size / p.width;
      while (low < high) & (found == p.nowhere) {
        let middle = (low + high) / 2u;
        let sign = order(query, middle);
        if sign == 0 { found = middle; }
        if sign < 0 { high = middle; } else { low = middle + 1u; }
      }
      y_store(query, found);
    }""",
    inputs=["table", "queries"],
    outputs=["y"],
)


@operator("TfIdfVectorizer")
def tf_idf_vectorizer(
    X: Value,
    *,
    max_gram_length: int,
    max_skip_count: int,
    min_gram_length: int,
    mode: str,
    ngram_counts: Sequence[int],
    ngram_indexes: Sequence[int],
    pool_int64s: Sequence[int] = (),
    pool_strings: Sequence[str] = (),
    weights: Sequence[float] = (),
) -> Value:
    """How often each n-gram of the pool occurs in each row of integer tokens.

    `mode` is "TF" for the counts, "TFIDF" to weight them, or "IDF" to weight their presence.
    """
    if pool_strings:
        raise UnsupportedError("string tensors are not supported")
    if X.rank not in (1, 2) or mode not in _MODES:
        raise InvalidArgumentError(f"needs 1 or 2 axes, and a mode of {list(_MODES)}")
    if not 1 <= min_gram_length <= max_gram_length <= len(ngram_counts) or max_skip_count < 0:
        raise InvalidArgumentError("the gram lengths must be in the pool, and no skip negative")
    if not ngram_indexes or not 0 <= min(ngram_indexes) <= max(ngram_indexes) < MAX_ELEMENTS:
        raise InvalidArgumentError("ngram_indexes must hold a column for each n-gram")
    size = max(ngram_indexes) + 1
    if weights and len(weights) != len(ngram_indexes):
        raise InvalidArgumentError(f"each of the {len(ngram_indexes)} n-grams needs a weight")
    tables = [
        (grams, columns)
        for grams, columns in _tables(pool_int64s, ngram_counts, ngram_indexes)
        if min_gram_length <= grams.shape[1] <= max_gram_length
    ]
    if X.size == 0 or not tables:
        return full([*X.shape[:-1], size], 0, FLOAT32)

    rows = X.reshape([prod(X.shape[:-1]), X.shape[-1]]).astype(INT64)
    hits = concat(*(_hits(rows, *table, max_skip_count, size) for table in tables), axis=1)
    zeros, ones = full([rows.shape[0], size + 1], 0, UINT32), full(hits.shape, 1, UINT32)
    counts = scatter_elements(zeros, hits, ones, axis=1, reduction="add").narrow(1, 0, size)
    y = (apply("min", counts, 1) if mode == "IDF" else counts).astype(FLOAT32)
    y = y * _by_column(weights, ngram_indexes) if weights and mode != "TF" else y
    return y.reshape([*X.shape[:-1], size])


def _by_column(weights: Sequence[float], columns: Sequence[int]) -> Value:
    """The weights come in the order of the pool."""
    given, table = np.array(weights, np.float32), np.zeros(max(columns) + 1, np.float32)
    table[list(columns)] = given
    if not np.array_equal(table[list(columns)], given, equal_nan=True):
        raise UnsupportedError("n-grams that share a column must have the same weight")
    return constant(table)


def _tables(
    pool: Sequence[int], starts: Sequence[int], columns: Sequence[int]
) -> Iterator[tuple[Array, Array]]:
    """For each length that the pool has: its n-grams, sorted, and the column of each."""
    spans = list(enumerate(pairwise([*starts, len(pool)]), 1))
    if any(not 0 <= start <= end or (end - start) % n for n, (start, end) in spans):
        raise InvalidArgumentError("ngram_counts does not cut the pool into whole n-grams")
    if sum((end - start) // n for n, (start, end) in spans) > len(columns):
        raise InvalidArgumentError("ngram_indexes must hold a column for each n-gram")
    first = 0
    for n, (start, end) in spans:
        listed = np.array(pool[start:end], np.int64).reshape(-1, n)
        grams, places = np.unique(listed, return_index=True, axis=0)
        if len(grams) < len(listed):
            raise InvalidArgumentError(f"the pool lists one of its {n}-grams twice")
        if len(grams):
            yield grams, np.array(columns, np.uint32)[first + places]
        first += len(grams)


def _hits(rows: Value, grams: Array, columns: Array, max_skip: int, missing: int) -> Value:
    """In each row, the column of the n-gram at every start and skip, or else `missing`."""
    (count, length), n = rows.shape, grams.shape[1]
    skips = 1 if n == 1 else smallest(max_skip + 1, length)
    shape = count, skips, length
    starts, steps = coordinates([skips, length], 1), coordinates([skips, length], 0) + 1
    places = strided_positions([*shape, 1], [length, 0, 1, 0])
    places = places + steps.reshape([skips, length, 1]) * coordinates([n], 0)
    windows = take(rows, apply("min", places, rows.size - 1), ())
    inputs, params = [constant(grams), windows], {"width": n, "nowhere": NOWHERE}
    (found,) = _SEARCH.apply(inputs, [(shape, UINT32)], prod(shape), params)
    found = apply("where", starts + steps * (n - 1) < length, found, NOWHERE)
    hits = take(constant(columns), found, (), fallback=full((), missing, UINT32))
    return hits.reshape([count, skips * length])
