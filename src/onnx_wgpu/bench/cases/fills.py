"""Makes a tensor's values from its fill."""

import math
import zlib
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from onnx_wgpu.bench.blocks import BLOCK_ELEMENTS
from onnx_wgpu.bench.cases.schema import Fill
from onnx_wgpu.core.dtypes import BOOL, Array, DType, unpack
from onnx_wgpu.core.errors import InvalidArgumentError

#: Integers with no range are drawn from 0 up to this.
USUAL_INTEGERS = 100
#: Gives the values at flat positions start to stop. Called in order, since it may draw numbers.
Source = Callable[[int, int], Any]


def generate(fill: Fill, dtype: DType, shape: Sequence[int], label: str) -> Array:
    """`label` names the case and tensor, and seeds a fill that has no seed."""
    count = math.prod(shape)
    source = _source(fill, dtype, count, label)
    flat = np.empty(count, dtype.numpy)
    with np.errstate(all="ignore"):
        for start in range(0, count, BLOCK_ELEMENTS):
            stop = min(count, start + BLOCK_ELEMENTS)
            flat[start:stop] = _fitted(np.asarray(source(start, stop)), dtype)
    return flat.reshape(shape)


def check(fill: Fill, dtype: DType, count: int) -> None:
    """Raises what `generate` would, without allocating the tensor."""
    _source(fill, dtype, count, "")


def exact_array(values: Sequence[Any], dtype: DType) -> Array:
    """Written-down values, refused rather than rounded or wrapped if an integer type lacks one."""
    if dtype.is_float:
        try:
            with np.errstate(all="ignore"):
                return np.array(values, np.float64).astype(dtype.numpy)
        except OverflowError:
            raise InvalidArgumentError(f"a value is too large for {dtype}") from None
    low, high = dtype.limits
    for value in values:
        if not low <= value <= high or value != int(value):
            raise InvalidArgumentError(f"{str(value)[:40]} is not a value of type {dtype}")
    return np.array([int(value) for value in values], dtype.numpy)


def _fitted(values: Array, dtype: DType) -> Array:
    if dtype.is_integer and values.dtype.kind == "f":
        low, high = map(float, dtype.limits)
        return np.asarray(np.clip(np.rint(values), low, high), np.int64)
    return values


def _needs(fill: Fill, *keys: str) -> list[Any]:
    for key in keys:
        if getattr(fill, key) is None:
            raise InvalidArgumentError(f"{fill.kind} needs {Fill.model_fields[key].alias!r}")
    return [getattr(fill, key) for key in keys]


def _source(fill: Fill, dtype: DType, count: int, label: str) -> Source:
    seed = zlib.crc32(label.encode(errors="replace")) if fill.seed is None else fill.seed
    rng = np.random.default_rng(seed)
    scale, offset = 1.0 if fill.scale is None else fill.scale, fill.offset or 0.0
    match fill.kind:
        case "values" | "cycle" | "constant":
            return _repeating(fill, dtype, count)
        case "empty":
            return lambda start, stop: 0
        case "linspace":
            first, last = _needs(fill, "start", "end")
            gaps = max(1, count - 1)
            return lambda start, stop: first + (last - first) * (np.arange(start, stop) / gaps)
        case "fillFloat32":
            sin_step, cos_step = _needs(fill, "sin_step", "cos_step")

            def waves(start: int, stop: int) -> Array:
                i = np.arange(start, stop, dtype=np.float64)
                wave = np.sin((i + 1) * sin_step) + 0.67 * np.cos((i + 3) * cos_step)
                return np.asarray(offset + scale * wave)

            return waves
        case "linearMod":
            (mod,) = _needs(fill, "mod")
            return lambda start, stop: np.arange(start, stop) * fill.step % mod
        case "normal":
            return lambda start, stop: (
                offset + scale * rng.standard_normal(stop - start, np.float32)
            )
        case "uniformBits" | "q4pair" if dtype is not BOOL:
            return lambda start, stop: unpack(
                np.frombuffer(rng.bytes(dtype.nbytes(stop - start)), np.uint8), dtype, stop - start
            )
    if dtype is BOOL:
        return lambda start, stop: rng.integers(0, 2, stop - start, np.bool_)
    if fill.kind == "randint" or dtype.is_integer:
        return _integers(fill, dtype, rng)
    if fill.min is not None or fill.max is not None:
        offset, top = exact_array(_needs(fill, "min", "max"), dtype).astype(float).tolist()
        scale = top - offset
    elif fill.kind is None and fill.scale is None and fill.offset is None:
        scale, offset = 2.0, -1.0
    elif fill.signed:
        scale, offset = 2 * scale, offset - scale
    return lambda start, stop: offset + scale * rng.random(stop - start, np.float32)


def _repeating(fill: Fill, dtype: DType, count: int) -> Source:
    values = _needs(fill, "value") if fill.kind == "constant" else _needs(fill, "values")[0]
    if len(values) != count if fill.kind == "values" else not values:
        raise InvalidArgumentError(f"{len(values)} values for a shape of {count} elements")
    period = exact_array(values, dtype)
    if len(period) == 1:
        return lambda start, stop: period
    return lambda start, stop: period[np.arange(start, stop) % len(period)]


def _integers(fill: Fill, dtype: DType, rng: np.random.Generator) -> Source:
    least, greatest = dtype.limits if dtype.is_integer else (-(2**63), 2**63 - 1)
    low = 0 if fill.min is None else fill.min
    high = min(USUAL_INTEGERS, greatest + 1) if fill.max is None else fill.max
    if not least <= low < high <= greatest + 1 or low != int(low) or high != int(high):
        raise InvalidArgumentError(f"min {low} to max {high} is not a range of {dtype} values")
    drawn = dtype.numpy if dtype.is_integer and dtype.bits >= 8 else np.int64
    return lambda start, stop: rng.integers(int(low), int(high), stop - start, drawn)
