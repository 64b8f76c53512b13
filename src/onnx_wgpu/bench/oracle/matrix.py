"""Products, convolutions and pools, as float64 matrix products and whole-array steps."""

import math
from collections.abc import Iterator, Sequence
from functools import reduce

import numpy as np

from onnx_wgpu.bench.oracle.call import Call, rule, wide
from onnx_wgpu.core.dtypes import Array, as_dtype


def _padding(call: Call, kernel: Sequence[int]) -> list[tuple[int, int]]:
    rank, mode = len(kernel), call.attr("auto_pad", "NOTSET")
    if not mode.startswith("SAME"):
        pads = call.attr("pads", [0] * 2 * rank) if mode == "NOTSET" else [0] * 2 * rank
        return list(zip(pads[:rank], pads[rank:], strict=True))
    pairs = []
    for size, (reach, stride, _) in zip(call[0].shape[2:], _steps(call, kernel), strict=True):
        total = max(0, (-(-size // stride) - 1) * stride + reach - size)
        before = total // 2 if mode == "SAME_UPPER" else total - total // 2
        pairs.append((before, total - before))
    return pairs


def _steps(call: Call, kernel: Sequence[int]) -> list[tuple[int, int, int]]:
    """The window's reach, the stride and the dilation on each spatial axis."""
    ones = [1] * len(kernel)
    axes = zip(kernel, call.attr("strides", ones), call.attr("dilations", ones), strict=True)
    return [((size - 1) * dilation + 1, stride, dilation) for size, stride, dilation in axes]


def _overhang(call: Call, kernel: Sequence[int]) -> list[tuple[int, int]]:
    """How far `ceil_mode` lets the last window reach beyond the padding."""
    is_ceiled = call.attr("ceil_mode", 0) and not call.attr("auto_pad", "").startswith("SAME")
    pairs = []
    axes = zip(call[0].shape[2:], _padding(call, kernel), _steps(call, kernel), strict=True)
    for size, (before, after), (reach, stride, _) in axes:
        room = before + size + after - reach
        beyond = -room % stride
        # A window must start before the padding at the end.
        pairs.append((0, beyond if is_ceiled and room + beyond < before + size else 0))
    return pairs


def _taps(
    call: Call, x: Array, kernel: Sequence[int], fill: float, overhang: float = 0
) -> Iterator[Array]:
    """For each position in the window, the value that it sees at every output."""
    padded = np.pad(x, [(0, 0), (0, 0), *_padding(call, kernel)], constant_values=fill)
    if call.attr("ceil_mode", 0):
        widths = [(0, 0), (0, 0), *_overhang(call, kernel)]
        padded = np.pad(padded, widths, constant_values=overhang)
    axes = list(zip(padded.shape[2:], _steps(call, kernel), strict=True))
    if any(size < reach for size, (reach, _, _) in axes):
        raise ValueError("the window is larger than the padded input")
    for tap in np.ndindex(*kernel):
        spans = [
            slice(t * dilation, size - reach + t * dilation + 1, stride)
            for t, (size, (reach, stride, dilation)) in zip(tap, axes, strict=True)
        ]
        yield padded[(slice(None), slice(None), *spans)]


def _convolve(call: Call, x: Array, w: Array) -> Array:
    groups, kernel = call.attr("group", 1), w.shape[2:]
    if x.shape[1] != groups * w.shape[1]:
        raise ValueError(f"{x.shape[1]} channels do not fit weights of shape {w.shape}")
    filters = w.reshape(groups, w.shape[0] // groups, math.prod(w.shape[1:]))
    images = []
    for image in np.array_split(x, max(1, len(x))):  # one at a time bounds the patch matrix
        patches = np.stack(list(_taps(call, image, kernel, 0)), axis=2)
        spatial = patches.shape[3:]
        columns = patches.reshape(len(image), groups, filters.shape[2], math.prod(spatial))
        images.append((filters @ columns).reshape(len(image), w.shape[0], *spatial))
    return np.concatenate(images)


@rule("Conv")
def _conv(call: Call) -> Array:
    y, bias = _convolve(call, wide(call[0]), wide(call[1])), call.optional(2)
    if bias is not None:
        y += wide(bias).reshape(-1, *[1] * (y.ndim - 2))
    return y.astype(call[0].dtype)


def _centred(values: Array, zero: Array | None, trailing_axes: int) -> Array:
    if zero is None:
        return wide(values)
    if zero.ndim == 1 and zero.size > 1:
        zero = zero.reshape(-1, *[1] * trailing_axes)
    return np.asarray(wide(values) - wide(zero))


@rule("ConvInteger")
def _conv_integer(call: Call) -> Array:
    x = _centred(call[0], call.optional(2), 0)
    w = _centred(call[1], call.optional(3), call[1].ndim - 1)
    return _convolve(call, x, w).astype(np.int64).astype(np.int32)


@rule("MatMulInteger")
def _matmul_integer(call: Call) -> Array:
    product = _centred(call[0], call.optional(2), 1) @ _centred(call[1], call.optional(3), 0)
    return np.asarray(product).astype(np.int64).astype(np.int32)


def _unpack_rows(packed: Array, bits: int) -> Array:
    fields = packed[..., None] >> np.arange(0, 8, bits, dtype=np.uint8) & (1 << bits) - 1
    return np.asarray(fields).reshape(len(packed), -1)


def nbits_weights(call: Call) -> Array:
    """The K by N float64 matrix that MatMulNBits' packed inputs stand for."""
    k, n, bits, size = call.attr("K"), call.attr("N"), call.attr("bits", 4), call.attr("block_size")
    scales, zeros = wide(call[2]).reshape(n, -1), call.optional(3)
    if zeros is None:
        zeros = np.full(scales.shape, 1 << bits - 1)
    elif zeros.dtype == np.uint8:
        zeros = _unpack_rows(zeros.reshape(n, -1), bits)[:, : scales.shape[1]]
    groups = call.optional(4)
    owners = np.arange(k) // size if groups is None else groups[:k]
    weights = wide(_unpack_rows(call[1].reshape(n, -1), bits)[:, :k])
    weights -= wide(zeros).reshape(n, -1)[:, owners]
    weights *= scales[:, owners]
    return weights.T


def nbits_permitted_error(call: Call) -> Array:
    """For each element of A, how far `accuracy_level` lets its product with 1 move."""
    a, level = np.abs(wide(call[0])), call.attr("accuracy_level", 0)
    error = a * 2.0**-11 * (level in (2, 3, 4) and call[0].dtype == np.float16)
    if level == 4:  # Half a step of int8, whose scale is at most that of the whole row.
        error = error + a.max(axis=-1, keepdims=True, initial=0) / 254
    return np.asarray(error)


@rule("MatMulNBits")
def _matmul_nbits(call: Call) -> Array:
    y, bias = wide(call[0]) @ nbits_weights(call), call.optional(5)
    return np.asarray(y if bias is None else y + wide(bias)).astype(call[0].dtype)


@rule("MaxPool")
def _max_pool(call: Call) -> list[Array]:
    """Of equal values, the indices name the first."""
    x, kernel, dtype = call[0], call.attr("kernel_shape"), as_dtype(call[0].dtype)
    least = -np.inf if dtype.is_float else dtype.limits[0]
    largest = reduce(np.maximum, _taps(call, wide(x), kernel, least, least))
    if call.outputs == 1:
        return [largest.astype(x.dtype)]
    places = np.arange(x.size).reshape(x.shape)
    if call.attr("storage_order", 0):
        backward = 0, 1, *range(x.ndim - 1, 1, -1)
        places = places.reshape([x.shape[axis] for axis in backward]).transpose(backward)
    indices = np.full(largest.shape, -1, np.int64)
    taps = _taps(call, wide(x), kernel, least, least), _taps(call, places, kernel, -1, -1)
    for value, place in zip(*taps, strict=True):
        is_largest = (value == largest) | np.isnan(value)
        indices = np.where((indices < 0) & is_largest, place, indices)
    return [largest.astype(x.dtype), indices]


@rule("AveragePool")
def _average_pool(call: Call) -> Array:
    """The overhang never counts, and a window with nothing in it gives 0."""
    x, kernel = call[0], call.attr("kernel_shape")
    inside = np.ones((1, 1, *x.shape[2:]))
    counts = sum(_taps(call, inside, kernel, call.attr("count_include_pad", 0)))
    return np.asarray(sum(_taps(call, wide(x), kernel, 0)) / np.maximum(counts, 1)).astype(x.dtype)


@rule("LpPool")
def _lp_pool(call: Call) -> Array:
    p = call.attr("p", 2)
    powers = _taps(call, np.abs(wide(call[0])) ** p, call.attr("kernel_shape"), 0)
    return np.asarray(sum(powers) ** (1 / p)).astype(call[0].dtype)
