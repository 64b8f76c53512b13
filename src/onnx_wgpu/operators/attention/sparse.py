"""SparseAttention: GroupQueryAttention under a mask of blocks. It visits the masked blocks too."""

from math import inf

from onnx_wgpu.compiler.tracer import computed_once
from onnx_wgpu.compiler.value import Value, apply, coordinates, full
from onnx_wgpu.core.dtypes import BOOL, FLOAT32, INT32
from onnx_wgpu.core.errors import InvalidArgumentError
from onnx_wgpu.core.layout import Axis
from onnx_wgpu.core.symbolic import pinned
from onnx_wgpu.operators.attention.rotary import counted_from
from onnx_wgpu.operators.indexing.gather import gather
from onnx_wgpu.operators.indexing.scatter import scatter_elements
from onnx_wgpu.operators.reductions.cumulative import running
from onnx_wgpu.operators.registry import MICROSOFT, declared, operator


@operator("SparseAttention", domain=MICROSOFT)
def _sparse_attention(
    query: Value,
    key: Value | None = None,
    value: Value | None = None,
    past_key: Value | None = None,
    past_value: Value | None = None,
    block_row_indices: Value | None = None,
    block_col_indices: Value | None = None,
    total_sequence_length: Value | None = None,
    key_total_sequence_lengths: Value | None = None,
    cos_cache: Value | None = None,
    sin_cache: Value | None = None,
    *,
    num_heads: int,
    kv_num_heads: int,
    sparse_block_size: int,
    scale: float = 0.0,
    do_rotary: bool = False,
    rotary_interleaved: bool = False,
) -> list[Value]:
    """Heads take the masks in turn. Each is compressed by rows, as in CSR."""
    starts, columns = block_row_indices, block_col_indices
    total, lengths = total_sequence_length, key_total_sequence_lengths
    if not (starts and columns and total and lengths and past_key):
        raise InvalidArgumentError("needs a past, both kinds of indices and both kinds of lengths")
    if query.rank != 3 or lengths.shape != query.shape[:1] or total.dtype is not INT32:
        raise InvalidArgumentError(
            "needs a query of 3 axes, a length for each row and an int32 total"
        )
    mask = _dense(starts, columns)
    (layouts, _, blocks), (batch, queries, _), keys = mask.shape, query.shape, total.item()
    if num_heads % layouts != 0 or not 0 <= keys <= blocks * sparse_block_size:
        raise InvalidArgumentError(f"the masks must divide the heads, and cover {keys} keys")

    first = apply("max", lengths.astype(INT32) - queries, 0).reshape([batch, 1])
    rows = gather(mask, counted_from(first, (batch, queries)) / sparse_block_size, axis=1)
    heads = Axis(num_heads // layouts, 0), Axis(layouts, batch * queries * blocks)
    tokens = Axis(queries, blocks), Axis(keys, 1, sparse_block_size)
    is_seen = rows.view_axes([Axis(batch, queries * blocks), *heads, *tokens])
    bias = apply("where", is_seen, full((), 0, FLOAT32), -inf).reshape(
        [batch, num_heads, queries, keys]
    )
    bias = computed_once((starts, columns, lengths, sparse_block_size), bias)  # For all layers.
    inputs = query, key, value, past_key, past_value, lengths - 1, total, cos_cache, sin_cache
    attributes = {
        "num_heads": num_heads,
        "kv_num_heads": kv_num_heads,
        "scale": scale,
        "do_rotary": do_rotary,
        "rotary_interleaved": rotary_interleaved,
    }
    return declared("GroupQueryAttention", MICROSOFT).apply([*inputs, None, bias], attributes)


def _dense(starts: Value, columns: Value) -> Value:
    """`[layout, row, column]`. The padding of the columns falls into one more row."""
    is_typed = starts.dtype is columns.dtype is INT32 and starts.rank == columns.rank == 2
    if not is_typed or starts.shape[0] != columns.shape[0] or starts.size == 0:
        raise InvalidArgumentError("the indices must be int32, with a row for each layout")
    (layouts, rows), entries = pinned(starts.shape), columns.shape[1]
    # Of several rows that start at one entry, all but the last are empty.
    numbers = coordinates(starts.shape, 1).astype(INT32)
    marks = scatter_elements(full([layouts, entries + 1], 0, INT32), starts, numbers, axis=1)
    row = running(marks, 1, "max", 0).narrow(1, 0, entries)
    cells = row * (rows - 1) + apply("max", columns, 0)
    nothing, seen = full([layouts, rows * (rows - 1)], 0, BOOL), full(cells.shape, 1, BOOL)
    return scatter_elements(nothing, cells, seen, axis=1).reshape([layouts, rows, rows - 1])
