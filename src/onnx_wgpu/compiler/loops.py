"""Traces a loop. Its body becomes a Program of its own, so the trips cost the trace nothing."""

from collections.abc import Sequence
from functools import partial
from itertools import count
from typing import NamedTuple

import numpy as np

from onnx_wgpu.compiler.program import Argument, Function, Repeat
from onnx_wgpu.compiler.sequences import is_tensor
from onnx_wgpu.compiler.tracer import in_use, rehearse, tracer
from onnx_wgpu.compiler.value import Value, constant, from_sizes, full
from onnx_wgpu.core.dtypes import INT64
from onnx_wgpu.core.errors import Error, UnsupportedError
from onnx_wgpu.core.plan import Constant
from onnx_wgpu.core.symbolic import any_symbolic, pinned, simplified

#: In an export, and over sequences, each trip adds its own dispatches to the one Plan.
MAX_UNROLLED_TRIPS = 10_000


class Body(NamedTuple):
    #: `(trip, *carried, *captured) -> (going, *carried, *collected)`. It holds no Value itself.
    function: Function
    #: Concatenates tensors along their first axis.
    join: Function
    #: For each value that it collects, a stand-in of the declared type and shape if there is one.
    rows: Sequence[Value | None]
    #: Whether it looks at the number of its trip.
    counts: bool

    @property
    def collected(self) -> int:
        return len(self.rows)


def repeated(
    body: Body, limit: int | None, carried: Sequence[Value], captured: Sequence[Value]
) -> list[Value]:
    """The carried values after the last trip, then the stack of each collected one."""
    if limit is not None and limit <= 0:
        return [*carried, *_empty_stacks(body, carried, captured)]
    running = tracer.get()
    are_tensors = all(map(is_tensor, [*carried, *captured]))
    if running is None or running.target.unrolls_loops or not are_tensors:
        return _unrolled(body, limit, carried, captured)
    # Weights stay constants in the body, where they fold and repack as anywhere else.
    fixed = {i: x for i, x in enumerate(captured) if _is_plain_constant(x)}
    fixed = {i: Value(pinned(x.shape), x.dtype, x.source) for i, x in fixed.items()}
    passed = [x for i, x in enumerate(captured) if i not in fixed]
    declared = [
        Argument("the trip", is_numbers=True),
        *[Argument("a carried value")] * len(carried),
    ]
    loop = Repeat(
        partial(_trip, body.function, len(carried), fixed),
        (*declared, *map(_declared, passed)),
        body.join,
        limit is not None,
        len(carried),
        body.counts,
    )
    return running.repeat(
        loop, [*([] if limit is None else [from_sizes([limit])]), *carried, *passed]
    )


def _is_plain_constant(value: Value) -> bool:
    return isinstance(value.source, Constant) and not value.source.is_symbolic


def _declared(value: Value) -> Argument:
    axes = [None if any_symbolic([size]) else size for size in simplified(value.shape)]
    return Argument("an outer value", axes, is_numbers=isinstance(value.source, Constant))


def _trip(function: Function, carried: int, fixed: dict[int, Value], *values: Value) -> list[Value]:
    captured = list(values[1 + carried :])
    for position, value in fixed.items():
        captured.insert(position, value)
    results = function(*values[: 1 + carried], *captured)
    return [*results[: 1 + carried], *map(_as_row, results[1 + carried :])]


def _as_row(value: Value) -> Value:
    return value.reshape([1, *value.shape])


def _empty_stacks(body: Body, carried: Sequence[Value], captured: Sequence[Value]) -> list[Value]:
    """The body knows their shapes better than it declares them, so it is rehearsed on zeros."""
    if not body.collected:
        return []
    trip = partial(body.function, constant(0, INT64), *carried, *captured)
    try:
        results = rehearse(trip, lambda value: np.zeros(pinned(value.shape), value.dtype.numpy))
        rows = results[1 + len(carried) :]
    except Error:  # A trip that is never made need not make sense, as over an empty sequence.
        rows = [row for row in body.rows if row]
        if len(rows) < body.collected:
            raise
    return [full([0, *row.shape], 0, row.dtype) for row in rows]


def _unrolled(
    body: Body, limit: int | None, carried: Sequence[Value], captured: Sequence[Value]
) -> list[Value]:
    collected: list[Value] = []
    for trip in count() if limit is None else range(limit):
        if trip == MAX_UNROLLED_TRIPS:
            raise UnsupportedError(f"a loop of over {MAX_UNROLLED_TRIPS} trips cannot be unrolled")
        with in_use(collected):
            going, *results = body.function(constant(trip, INT64), *carried, *captured)
        carried = results[: len(carried)]
        collected += map(_as_row, results[len(carried) :])
        with in_use(carried), in_use(collected):
            if not going.item():
                break
    stacks = (collected[output :: body.collected] for output in range(body.collected))
    return [*carried, *(body.join(*rows)[0] for rows in stacks)]
