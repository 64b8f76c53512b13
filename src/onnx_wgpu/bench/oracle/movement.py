"""Copies, gathers and scatters that the reference evaluator checks loosely or runs slowly."""

from dataclasses import replace
from typing import Any

import numpy as np

from onnx_wgpu.bench.oracle import reference
from onnx_wgpu.bench.oracle.call import Call, checked_axis, rule, wide
from onnx_wgpu.core.dtypes import Array, as_dtype

_COMBINE = {"add": np.add, "mul": np.multiply, "max": np.maximum, "min": np.minimum}


@rule("Tile")
def _tile(call: Call) -> Array:
    x, repeats = call[0], call[1]
    if call.opset < 6:
        counts = [1] * x.ndim
        counts[checked_axis(int(call[2].item()), x.ndim)] = int(repeats.item())
        repeats = np.array(counts)
    if repeats.shape != (x.ndim,) or (repeats < 0).any():
        raise ValueError("repeats needs one count, 0 or more, for each axis")
    return np.tile(x, repeats.tolist())


@rule("Slice")
def _slice_to_the_start(call: Call) -> list[Array] | None:
    """As in ONNX Runtime, the largest integer means no end, also for a step backward."""
    steps = call.optional(4)
    if steps is None:
        return None
    is_open = (steps < 0) & np.isin(call[2], [2**31 - 1, 2**63 - 1])
    ends = np.where(is_open, np.iinfo(call[2].dtype).min, call[2])
    return reference.evaluate(replace(call, inputs=[*call.inputs[:2], ends, *call.inputs[3:]]))


@rule("SequenceConstruct")
def _sequence_construct(call: Call) -> list[Array]:
    return [call[i] for i in range(len(call.inputs))]


@rule("SplitToSequence")
def _split_to_sequence(call: Call) -> list[Array]:
    """As in ONNX Runtime, only a list of lengths overrides `keepdims`."""
    x, split = call[0], np.array(1) if call.optional(1) is None else call[1]
    axis = checked_axis(call.attr("axis", 0), x.ndim)
    size = x.shape[axis]
    if split.ndim:
        if (split < 0).any() or split.sum() != size:
            raise ValueError(f"the lengths do not add up to {size}")
        return np.split(x, np.cumsum(split)[:-1], axis)
    if split < 1:
        raise ValueError("split must be positive")
    pieces = np.split(x, range(int(split), size, int(split)), axis) if size else []
    return pieces if call.attr("keepdims", 1) or split != 1 else [y.squeeze(axis) for y in pieces]


@rule("Pad")
def _pad(call: Call) -> Array:
    """Negative pads crop first. The reference of onnx 1.23 refuses them."""
    x, given = call[0], [*call.inputs, None, None, None]
    pads = np.asarray(call.attr("pads", given[1]))
    axes = range(x.ndim) if given[3] is None else [checked_axis(a, x.ndim) for a in given[3]]
    widths = np.zeros((x.ndim, 2), np.int64)
    widths[list(axes)] = pads.reshape(2, len(axes)).T
    cuts = np.maximum(-widths, 0)
    x = x[tuple(slice(a, size - b) for (a, b), size in zip(cuts, x.shape, strict=True))]
    mode = call.attr("mode", "constant")
    if x.ndim == 0 or mode != "constant":
        return np.pad(x, np.maximum(widths, 0), mode) if x.ndim else np.asarray(x)
    value = call.attr("value", 0) if given[2] is None else given[2].reshape(())
    return np.pad(x, np.maximum(widths, 0), constant_values=np.asarray(value).astype(x.dtype))


def _element_coordinates(call: Call) -> tuple[Any, ...]:
    coordinates: list[Array] = list(np.indices(call[1].shape, sparse=True))
    coordinates[checked_axis(call.attr("axis", 0), call[0].ndim)] = call[1]
    return tuple(coordinates)


@rule("GatherElements")
def _gather_elements(call: Call) -> Array:
    return np.asarray(call[0][_element_coordinates(call)])


@rule("ScatterElements")
def _scatter_elements(call: Call) -> Array:
    data, updates, reduction = call[0], call[2], call.attr("reduction", "none")
    if reduction == "none":
        result = data.copy()
        result[_element_coordinates(call)] = updates
        return result
    result = wide(data) if as_dtype(data.dtype).is_float else data.copy()
    _COMBINE[reduction].at(result, _element_coordinates(call), updates.astype(result.dtype))
    return result.astype(data.dtype)


@rule("BiasAdd")
def _bias_add(call: Call) -> Array:
    return np.asarray(wide(call[0]) + wide(call[1]) + wide(call[2])).astype(call[0].dtype)


@rule("TopK")
def _top_none(call: Call) -> list[Array] | None:
    """The reference refuses a k of 0."""
    k = call.optional(1)
    if (call.attr("k") if k is None else k.item()) != 0:
        return None
    values = call[0].take([], checked_axis(call.attr("axis", -1), call[0].ndim))
    return [values, np.empty(values.shape, np.int64)][: call.outputs]
