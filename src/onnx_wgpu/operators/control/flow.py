"""Operators that only a model can hold: Constant, If, Loop and Scan.

A condition that is computed on the GPU is read back, which ends one stage and starts the next.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from onnx_wgpu.compiler.loops import Body, repeated
from onnx_wgpu.compiler.program import Function
from onnx_wgpu.compiler.value import Value, constant, full
from onnx_wgpu.core.dtypes import BOOL, FLOAT32, INT64
from onnx_wgpu.core.errors import InvalidArgumentError, UnsupportedError
from onnx_wgpu.core.shapes import normalize_axis
from onnx_wgpu.operators.movement.concat_pad import concat
from onnx_wgpu.operators.registry import Subgraph, operator


@operator("Constant")
def _constant(
    *,
    value: Any = None,
    value_float: float | None = None,
    value_floats: Sequence[float] | None = None,
    value_int: int | None = None,
    value_ints: Sequence[int] | None = None,
    value_string: Any = None,
    value_strings: Any = None,
    sparse_value: Any = None,
) -> Value:
    """The one attribute that is given, as a tensor."""
    if value_string is not None or value_strings is not None:
        raise UnsupportedError("string constants are not supported")
    tensors = [(data, None) for data in (value, sparse_value)]
    floats = [(data, FLOAT32) for data in (value_float, value_floats)]
    integers = [(data, INT64) for data in (value_int, value_ints)]
    given = [pair for pair in [*tensors, *floats, *integers] if pair[0] is not None]
    if len(given) != 1:
        raise InvalidArgumentError("needs exactly one value attribute")
    return constant(*given[0])


@operator("If")
def _if(cond: Value, *, then_branch: Subgraph, else_branch: Subgraph) -> list[Value]:
    """The outputs of one branch. The other is not traced."""
    return then_branch() if cond.item() else else_branch()


@operator("Loop")
def _loop(
    M: Value | None = None, cond: Value | None = None, *v_initial: Value, body: Subgraph
) -> list[Value]:
    """Run the body up to `M` times, and while its first output is true: also without `cond`."""
    if body.outputs <= len(v_initial):
        raise InvalidArgumentError("the body must give a condition, and each value that it carries")
    trips = (M.item() if M else None) if cond is None or cond.item() else 0
    if trips is None and body.passes_on(1, 0):
        raise InvalidArgumentError("has no trip count, and a condition that would never end it")
    # The body may declare its counter, and its condition, as a scalar or as a vector of one.
    ranks = body.input_rank(0), body.input_rank(1)
    counter = [1] if ranks[0] else []
    going = np.ones([1] if (cond and cond.rank if ranks[1] is None else ranks[1]) else [], bool)
    detached, names, count = body.capturing({}), list(body.captured), len(v_initial)

    def trip(number: Value, *values: Value) -> list[Value]:
        inner = detached.capturing(dict(zip(names, values[count:], strict=True)))
        return inner(number.reshape(counter), constant(going), *values[:count])

    described = Body(trip, _joined, body.declared_outputs()[1 + count :], counts=body.reads(0))
    return repeated(described, trips, v_initial, list(body.captured.values()))


@operator("Scan")
def _scan(
    *inputs: Value,
    body: Subgraph,
    num_scan_inputs: int,
    scan_input_axes: Sequence[int] = (),
    scan_input_directions: Sequence[int] = (),
    scan_output_axes: Sequence[int] = (),
    scan_output_directions: Sequence[int] = (),
) -> list[Value]:
    """Run the body on each slice of the last `num_scan_inputs` inputs, carrying the others."""
    if not 0 < num_scan_inputs <= len(inputs):
        raise InvalidArgumentError(f"num_scan_inputs must be from 1 to {len(inputs)}")
    count, names, detached = len(inputs) - num_scan_inputs, list(body.captured), body.capturing({})
    walks = _walks(scan_input_axes, scan_input_directions, num_scan_inputs)
    scanned = [_axis_first(x, *walk) for x, walk in zip(inputs[count:], walks, strict=True)]
    if body.outputs < count:
        raise InvalidArgumentError("the body must give each value that it carries")

    def trip(*values: Value) -> list[Value]:
        outer = dict(zip(names, values[count + num_scan_inputs :], strict=True))
        return detached.capturing(outer)(*values[: count + num_scan_inputs])

    results = _over_rows(trip, inputs[:count], scanned, body, body.declared_outputs()[count:])
    walks = _walks(scan_output_axes, scan_output_directions, len(results) - count)
    stacks = zip(results[count:], walks, strict=True)
    return [*results[:count], *(_axis_from_first(x, *walk) for x, walk in stacks)]


@operator("Scan", until=8)
def _scan_in_batches(
    sequence_lens: Value | None = None,
    *inputs: Value,
    body: Subgraph,
    num_scan_inputs: int,
    directions: Sequence[int] = (),
) -> list[Value]:
    """At opset 8 every input and output has a batch axis first, and each row may have a length."""
    names, detached = list(body.captured), body.capturing({})
    count, states, has_lengths = len(inputs), len(inputs) - num_scan_inputs, bool(sequence_lens)

    def trip(*values: Value) -> list[Value]:
        inner = detached.capturing(dict(zip(names, values[count + has_lengths :], strict=True)))
        scan = partial(
            _scan, body=inner, num_scan_inputs=num_scan_inputs, scan_input_directions=directions
        )
        if not has_lengths:
            return scan(*values[:count])
        scanned, length = values[states:count], values[count].item()
        if not scanned or any(x.rank == 0 or not 0 <= length <= x.shape[0] for x in scanned):
            raise InvalidArgumentError(f"the scanned inputs have no room for a length of {length}")
        results = scan(*values[:states], *(x.narrow(0, 0, length) for x in scanned))
        return [*results[:states], *(_padded(y, scanned[0].shape[0]) for y in results[states:])]

    batches = [_axis_first(x, 0, False) for x in (*inputs, sequence_lens) if x]
    return _over_rows(trip, (), batches, body, [None] * body.outputs)


def _over_rows(
    function: Function,
    carried: Sequence[Value],
    scanned: Sequence[Value],
    body: Subgraph,
    rows: Sequence[Value | None],
) -> list[Value]:
    """Repeat `function(*carried, *a row of each scanned, *what the body captures)`."""
    if any(x.shape[0] != scanned[0].shape[0] for x in scanned):
        raise InvalidArgumentError("the scanned axes must have one length")
    first, end = len(carried), len(carried) + len(scanned)

    def trip(number: Value, *values: Value) -> list[Value]:
        own = [_row(x, number.item()) for x in values[first:end]]
        return [constant(True, BOOL), *function(*values[:first], *own, *values[end:])]

    captured = [*scanned, *body.captured.values()]
    return repeated(Body(trip, _joined, rows, counts=True), scanned[0].shape[0], carried, captured)


def _walks(axes: Sequence[int], directions: Sequence[int], count: int) -> list[tuple[int, bool]]:
    """For each of `count` tensors, its axis and whether that runs backwards."""
    axes, directions = axes or [0] * count, directions or [0] * count
    if len(axes) != count or len(directions) != count:
        raise InvalidArgumentError(f"needs {count} axes and directions, one for each tensor")
    return list(zip(axes, map(bool, directions), strict=True))


def _axis_first(x: Value, axis: int, backwards: bool) -> Value:
    axis = normalize_axis(axis, x.rank)
    x = x.permute([axis, *range(axis), *range(axis + 1, x.rank)])
    return _reversed(x) if backwards else x


def _axis_from_first(x: Value, axis: int, backwards: bool) -> Value:
    axis = normalize_axis(axis, x.rank)
    x = _reversed(x) if backwards else x
    return x.permute([*range(1, axis + 1), 0, *range(axis + 1, x.rank)])


def _reversed(x: Value) -> Value:
    return x.narrow(0, x.shape[0] - 1, x.shape[0], -1)


def _row(x: Value, index: int) -> Value:
    """Of a tensor with no rows, one that only has the right shape."""
    if x.shape[0] == 0:
        return full(x.shape[1:], 0, x.dtype)
    return x.narrow(0, index, 1).reshape(x.shape[1:])


def _padded(x: Value, rows: int) -> Value:
    return concat(x, full([rows - x.shape[0], *x.shape[1:]], 0, x.dtype), axis=0)


def _joined(*rows: Value) -> list[Value]:
    if any(row.shape[1:] != rows[0].shape[1:] for row in rows):
        raise InvalidArgumentError("a loop's scan output must have the same shape at every trip")
    return [concat(*rows, axis=0)]
