"""Products, convolutions and pools, as float64 matrix products and whole-array steps."""

import math
from collections.abc import Iterator, Sequence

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


def _taps(call: Call, x: Array, kernel: Sequence[int], fill: float) -> Iterator[Array]:
    """For each position in the window, the value that it sees at every output."""
    padded = np.pad(x, [(0, 0), (0, 0), *_padding(call, kernel)], constant_values=fill)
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


@rule("MaxPool", "AveragePool")
def _pool(call: Call) -> Array | None:
    x, kernel = call[0], call.attr("kernel_shape")
    if call.outputs > 1 or call.attr("ceil_mode", 0):
        return None
    if call.op == "MaxPool":
        dtype = as_dtype(x.dtype)
        taps = _taps(call, wide(x), kernel, -np.inf if dtype.is_float else dtype.limits[0])
        largest = next(taps).copy()
        for tap in taps:
            np.maximum(largest, tap, out=largest)
        return largest.astype(x.dtype)
    inside = np.ones((1, 1, *x.shape[2:]))
    counts = sum(_taps(call, inside, kernel, call.attr("count_include_pad", 0)))
    return np.asarray(sum(_taps(call, wide(x), kernel, 0)) / counts).astype(x.dtype)
