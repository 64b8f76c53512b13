"""Operators that make a tensor larger along its axes: Concat and Pad."""

from math import prod

from onnx_wgpu.compiler.value import Value, apply, coordinates, full, invoke
from onnx_wgpu.core.errors import InvalidArgumentError
from onnx_wgpu.core.shapes import MAX_ELEMENTS, contiguous_strides, normalize_axes, normalize_axis
from onnx_wgpu.core.symbolic import always_at_most, any_symbolic, largest, simplified
from onnx_wgpu.kernels.concat import Concat
from onnx_wgpu.operators.movement.kv_cache import POSITIONS, Cache, places, put
from onnx_wgpu.operators.movement.positions import strided_positions, take
from onnx_wgpu.operators.registry import operator

_PAD_MODES = ("constant", "reflect", "edge", "wrap")


@operator("Concat")
def concat(*inputs: Value, axis: int) -> Value:
    """Join any number of tensors along `axis`. One that is empty along it is passed over."""
    if not inputs:
        raise InvalidArgumentError("needs at least one input")
    axis = normalize_axis(axis, inputs[0].rank)
    if any(x.rank != inputs[0].rank for x in inputs):
        raise InvalidArgumentError("the inputs must have the same rank")
    first, *others = [x for x in inputs if x.shape[axis] != 0] or inputs[:1]
    before, after = first.shape[:axis], first.shape[axis + 1 :]
    if any(x.shape != (*before, x.shape[axis], *after) for x in others):
        raise InvalidArgumentError(f"the shapes may differ only along axis {axis}")
    shape = (*before, sum(x.shape[axis] for x in inputs), *after)
    past, new = inputs[0], inputs[-1]
    is_appending = len(inputs) == 2 and axis == POSITIONS
    if is_appending and isinstance(past, Cache) and past.can_hold(shape[axis]):
        rows = places(past.buffer, new, past.shape[axis])
        return past.grow(put([past.buffer], [new], rows)[0], shape[axis])
    pieces = [x for x in inputs if x.size != 0]
    if len(pieces) < 2:
        return (pieces or inputs)[0].reshape(shape)
    return invoke(Concat(prod(before)), pieces, (shape, first.dtype))[0]


@operator("Pad")
def pad(
    data: Value,
    pads: Value,
    constant_value: Value | None = None,
    axes: Value | None = None,
    *,
    mode: str = "constant",
) -> Value:
    """Add `pads`, which lists all the amounts before and then all those after, to the axes.

    `mode` is "constant", "reflect", "edge" or "wrap". A negative amount crops, before any padding.
    """
    if mode not in _PAD_MODES:
        raise InvalidArgumentError(f"mode {mode!r} is not one of {list(_PAD_MODES)}")
    if constant_value and constant_value.size > 1:
        raise InvalidArgumentError(f"constant_value must be one number, not {constant_value}")
    given = constant_value and constant_value.size == 1
    fill = constant_value.reshape(()) if constant_value and given else full((), 0, data.dtype)
    before, after = _amounts(data.rank, pads, axes)
    shape = [size + a + b for size, a, b in zip(data.shape, before, after, strict=True)]
    if any(size < 0 for size in shape):
        raise InvalidArgumentError(f"the pads would give the shape {shape}")

    may_grow = [any(map(_follows_a_size, pair)) for pair in zip(before, after, strict=True)]
    cuts = [list(map(_cut, side)) for side in (before, after)]
    kept = [size - a - b for size, a, b in zip(data.shape, *cuts, strict=True)]
    if any(size <= 0 for size in kept):
        if mode != "constant" and prod(shape) != 0:
            raise InvalidArgumentError(f"mode {mode!r} cannot pad an empty axis")
        return fill.broadcast_to(shape)
    strides = contiguous_strides(data.shape)
    offset = sum(cut * stride for cut, stride in zip(cuts[0], strides, strict=True))
    cropped = data.view(kept, strides, offset)
    grown = [axis for axis in range(data.rank) if may_grow[axis] or shape[axis] != kept[axis]]
    if not grown:
        return cropped

    # The axes after the last padded one move as whole rows.
    first, end = grown[0], grown[-1] + 1
    outer = [*contiguous_strides(shape[:first]), *[0] * (end - first)]
    positions = strided_positions(shape[:end], outer)
    for axis in range(first, end):
        along = coordinates(shape[:end], axis)
        positions = apply(f"pad_{mode}", positions, along, before[axis] + cuts[0][axis], kept[axis])
    return take(
        cropped, positions, tuple(shape[end:]), fallback=fill if mode == "constant" else None
    )


@operator("Pad", until=10)
def _pad_with_a_float_value(
    data: Value, pads: Value, *, mode: str = "constant", value: float = 0.0
) -> Value:
    """Before opset 11 the constant is the attribute `value`."""
    return pad(data, pads, full((), value, data.dtype), mode=mode)


def _follows_a_size(amount: int) -> bool:
    """Such as `length - 5`. It pads at some sizes and crops at others, all in one trace. An amount
    that is fed has no such bound, and is mostly 0, which is worth a guard."""
    return any_symbolic([simplified(amount)]) and always_at_most(-MAX_ELEMENTS, amount)


def _cut(amount: int) -> int:
    return largest(-amount, 0) if _follows_a_size(amount) else -amount if amount < 0 else 0


def _amounts(rank: int, pads: Value, axes: Value | None) -> tuple[list[int], list[int]]:
    chosen = normalize_axes(axes.ints() if axes else range(rank), rank)
    amounts = pads.ints()
    if len(amounts) != 2 * len(chosen):
        raise InvalidArgumentError(f"pads must hold {2 * len(chosen)} amounts, two for each axis")
    before, after = [0] * rank, [0] * rank
    for i, axis in enumerate(chosen):
        before[axis], after[axis] = amounts[i], amounts[len(chosen) + i]
    return before, after
