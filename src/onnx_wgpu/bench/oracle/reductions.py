"""Reductions and normalizations, in float64 or exact integers."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from onnx_wgpu.bench.blocks import Block, blocks, facing
from onnx_wgpu.bench.oracle.call import Call, checked_axes, checked_axis, rule, wide
from onnx_wgpu.core.dtypes import Array, as_dtype


def _sum(
    shape: tuple[int, ...], axes: tuple[int, ...], term: Callable[[Block], Array], dtype: Any
) -> Array:
    """Sums `term` of each block over `axes`, which stay with size 1."""
    total = np.zeros([1 if a in axes else size for a, size in enumerate(shape)], dtype)
    kept = [a for a in range(len(shape)) if a not in axes]
    for block in blocks(shape):
        part, terms = facing(total, block), term(block)
        if dtype is object:
            part += terms.sum(axes, keepdims=True)
        else:  # einsum is several times faster than sum when the last axis is short
            part += np.einsum(terms, range(len(shape)), kept).reshape(part.shape)
    return total


@rule("ReduceL2")
def _reduce_l2(call: Call) -> Array:
    data, given = call[0], call.optional(1)
    axes = checked_axes(call.attr("axes", ()) if given is None else given.reshape(-1), data.ndim)
    if not axes and not call.attr("noop_with_empty_axes", 0):
        axes = tuple(range(data.ndim))
    x = np.atleast_1d(data)
    if as_dtype(x.dtype).is_float:
        norm = np.sqrt(_sum(x.shape, axes, lambda b: np.square(wide(x[b])), np.float64))
    else:
        norm = _integer_norm(x, axes)
    keep = call.attr("keepdims", 1)
    shape = [1 if a in axes else n for a, n in enumerate(data.shape) if keep or a not in axes]
    return np.asarray(norm.astype(x.dtype).reshape(shape))


def _integer_norm(x: Array, axes: tuple[int, ...]) -> Array:
    largest = max(int(x.max(initial=0)), -int(x.min(initial=0)))
    ceiling = as_dtype(x.dtype).limits[1]
    if largest**2 * math.prod(x.shape[a] for a in axes) < 1 << 52:
        # Below 2^52 the sum is exact, and a rounded root never reaches the next whole number.
        squares = _sum(x.shape, axes, lambda b: np.square(wide(x[b])), np.float64)
        return np.asarray(np.minimum(np.floor(np.sqrt(squares)), float(ceiling)))
    squares = _sum(x.shape, axes, lambda b: x[b].astype(object) ** 2, object)
    return np.asarray(np.frompyfunc(lambda total: min(math.isqrt(total), ceiling), 1, 1)(squares))


@rule("MeanVarianceNormalization")
def _mean_variance_normalization(call: Call) -> Array:
    x = np.atleast_1d(call[0])
    axes = checked_axes(call.attr("axes", (0, 2, 3)), call[0].ndim) or tuple(range(x.ndim))
    count = math.prod(x.shape[a] for a in axes)
    mean = _sum(x.shape, axes, lambda b: wide(x[b]), np.float64)
    mean /= count

    def centred(block: Block) -> Array:
        return np.asarray(wide(x[block]) - facing(mean, block))

    spread = _sum(x.shape, axes, lambda b: np.square(centred(b)), np.float64)
    spread /= count
    np.sqrt(spread, out=spread)
    spread += float(np.float32(call.attr("epsilon", 1e-9)))
    y = np.empty(x.shape, x.dtype)
    for block in blocks(x.shape):
        y[block] = centred(block) / facing(spread, block)
    return y.reshape(call[0].shape)


@rule("ArgMin", "ArgMax")
def _arg_extreme(call: Call) -> Array:
    x = call[0]
    axis = checked_axis(call.attr("axis", 0), x.ndim)
    if x.shape[axis] == 0:
        raise ValueError("the reduced axis is empty")
    if as_dtype(x.dtype).is_float and x.itemsize < 4:
        x = x.astype(np.float32)
    last = call.attr("select_last_index", 0)
    find = np.argmin if call.op == "ArgMin" else np.argmax
    index = find(np.flip(x, axis) if last else x, axis, keepdims=bool(call.attr("keepdims", 1)))
    return np.asarray(x.shape[axis] - 1 - index if last else index, np.int64)


@rule("Softmax", "LogSoftmax", "Hardmax")
def _softmax(call: Call) -> Array:
    source, flattens = call[0], call.opset < 13
    axis = checked_axis(call.attr("axis", 1 if flattens else -1), source.ndim)
    if source.size == 0:
        return source
    x = wide(source.reshape(*source.shape[:axis], -1) if flattens else source)
    if call.op == "Hardmax":
        y = np.zeros_like(x)
        np.put_along_axis(y, np.argmax(x, axis, keepdims=True), 1, axis)
    else:
        x -= x.max(axis, keepdims=True)
        y = np.exp(x)
        total = y.sum(axis, keepdims=True)
        y = y / total if call.op == "Softmax" else x - np.log(total)
    return y.astype(source.dtype).reshape(source.shape)


@rule("LRN")
def _local_response_normalization(call: Call) -> Array:
    x, size = wide(call[0]), call.attr("size")
    squares = np.empty_like(x)
    for c in range(x.shape[1]):
        squares[:, c] = np.square(x[:, max(0, c - (size - 1) // 2) : c + size // 2 + 1]).sum(1)
    base = call.attr("bias", 1.0) + call.attr("alpha", 1e-4) / size * squares
    return np.asarray(x / base ** call.attr("beta", 0.75)).astype(call[0].dtype)
