"""Operators on sequences and optionals, which only a model can hold.

A trace knows how long each sequence is, so another length is another trace.
"""

from collections.abc import Sequence
from itertools import accumulate
from typing import Any

from onnx_wgpu.compiler.sequences import is_nothing, is_tensor, items, nothing, sequence
from onnx_wgpu.compiler.tracer import in_use
from onnx_wgpu.compiler.value import Value, constant
from onnx_wgpu.core.dtypes import BOOL, INT64
from onnx_wgpu.core.errors import InvalidArgumentError
from onnx_wgpu.core.shapes import normalize_axis
from onnx_wgpu.operators.movement.concat_pad import concat
from onnx_wgpu.operators.registry import Subgraph, operator


@operator("SequenceEmpty")
def _sequence_empty(*, dtype: int | None = None) -> Value:
    """A sequence of no tensors."""
    return sequence(())


@operator("SequenceConstruct")
def _sequence_construct(*inputs: Value) -> Value:
    """A sequence of the inputs."""
    return sequence(inputs)


@operator("SequenceLength")
def _sequence_length(input_sequence: Value) -> Value:
    """How many tensors it has."""
    return constant(len(items(input_sequence)), INT64)


@operator("SequenceAt")
def _sequence_at(input_sequence: Value, position: Value) -> Value:
    """One of its tensors. A negative position counts from the end."""
    own = items(input_sequence)
    return own[_position(position, own, len(own) - 1)]


@operator("SequenceInsert")
def _sequence_insert(input_sequence: Value, tensor: Value, position: Value | None = None) -> Value:
    """The sequence with one more tensor, by default at its end."""
    own = items(input_sequence)
    if own and own[0].dtype is not tensor.dtype:
        raise InvalidArgumentError(f"a sequence of {own[0].dtype} cannot take {tensor.dtype}")
    at = _position(position, own, len(own))
    return sequence([*own[:at], tensor, *own[at:]])


@operator("SequenceErase")
def _sequence_erase(input_sequence: Value, position: Value | None = None) -> Value:
    """The sequence without one tensor, by default its last."""
    own = items(input_sequence)
    at = _position(position, own, len(own) - 1)
    return sequence([*own[:at], *own[at + 1 :]])


@operator("SequenceMap")
def _sequence_map(input_sequence: Value, *additional_inputs: Value, body: Subgraph) -> list[Value]:
    """Apply the body to each tensor, with those at the same position in the other sequences."""
    length, inputs = len(items(input_sequence)), (input_sequence, *additional_inputs)
    columns = [(x,) * length if is_tensor(x) else items(x) for x in inputs]
    if any(len(column) != length for column in columns):
        raise InvalidArgumentError("the sequences must be equally long")
    results: list[Value] = []
    with in_use(results):
        for row in zip(*columns, strict=True):
            results += body(*row)
    return [sequence(results[output :: body.outputs]) for output in range(body.outputs)]


@operator("SplitToSequence")
def _split_to_sequence(
    input: Value, split: Value | None = None, *, axis: int = 0, keepdims: bool = True
) -> Value:
    """Pieces along `axis`: of the lengths that `split` lists, of its one length, or of 1."""
    axis = normalize_axis(axis, input.rank)
    size = input.shape[axis]
    if split and split.rank:
        lengths = split.ints()
        if any(length < 0 for length in lengths) or sum(lengths) != size:
            raise InvalidArgumentError(f"the lengths {lengths} do not add up to {size}")
    else:
        step = split.item() if split else 1
        if step <= 0:
            raise InvalidArgumentError(f"split must be positive, not {step}")
        lengths = [step] * int(size // step) + ([size % step] if size % step != 0 else [])
    starts = accumulate(lengths, initial=0)
    pieces = [input.narrow(axis, *span) for span in zip(starts, lengths, strict=False)]
    # The specification ignores keepdims wherever `split` is given; ONNX Runtime, only for a list.
    if keepdims or (split and (split.rank or split.item() != 1)):
        return sequence(pieces)
    return sequence(x.reshape([*x.shape[:axis], *x.shape[axis + 1 :]]) for x in pieces)


@operator("ConcatFromSequence")
def _concat_from_sequence(input_sequence: Value, *, axis: int, new_axis: bool = False) -> Value:
    """Join its tensors along `axis`, or stack them along a new one."""
    own: Sequence[Value] = items(input_sequence)
    if not own:
        raise InvalidArgumentError("the sequence is empty")
    if new_axis:
        axis = normalize_axis(axis, own[0].rank + 1)
        own = [x.reshape([*x.shape[:axis], 1, *x.shape[axis:]]) for x in own]
    return concat(*own, axis=axis)


@operator("Optional")
def _optional(input: Value | None = None, *, type: Any = None) -> Value:
    """An optional that holds the input, or nothing."""
    return input or nothing()


@operator("OptionalHasElement")
def _optional_has_element(input: Value | None = None) -> Value:
    """Whether it holds something."""
    return constant(input is not None and not is_nothing(input), BOOL)


@operator("OptionalGetElement")
def _optional_get_element(input: Value) -> Value:
    """What it holds."""
    if is_nothing(input):
        raise InvalidArgumentError("the optional is empty")
    return input


def _position(position: Value | None, values: Sequence[Value], last: int) -> int:
    at = int(position.item()) if position else last
    if not -len(values) <= at <= last or last < 0:
        raise InvalidArgumentError(f"a sequence of {len(values)} has no position {at}")
    return at + len(values) if at < 0 else at
