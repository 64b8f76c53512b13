"""A case in a few kilobytes, for a page that has neither NumPy nor the oracle.

The page makes a large input from a table of the case's own values, and the oracle gets the same.
Of an output it is told a sample, and then the hash if it must be exact, or else sums of blocks.
export/web/source/pages/cases.js is the other half.
"""

import hashlib
import zlib
from typing import Any, NamedTuple

import numpy as np

from onnx_wgpu.bench import oracle
from onnx_wgpu.bench.blocks import BLOCK_ELEMENTS
from onnx_wgpu.bench.cases.case import Case, Operand
from onnx_wgpu.bench.preparation import WRITTEN_DOWN, prepare
from onnx_wgpu.bench.tolerance import allowed_error
from onnx_wgpu.core.dtypes import FLOAT32, Array, as_dtype, pack, unpack
from onnx_wgpu.core.errors import UnsupportedError
from onnx_wgpu.core.shapes import ceil_div

Json = dict[str, Any]

#: An input of up to this many bytes is sent as it is.
WHOLE_BYTES = 8192
#: A hash's high bits pick an entry of the table, and the others a place between it and the next.
FRACTION_BITS = 22
ENTRIES = 1 << (32 - FRACTION_BITS)
SAMPLES, BLOCKS = 1024, 256


class Data(bytearray):
    def add(self, array: Array) -> tuple[int, int]:
        """Its offset and its bytes."""
        self += array.tobytes()
        return len(self) - array.nbytes, array.nbytes


class Portable(NamedTuple):
    #: By name: each input, and how the page makes it.
    arrays: dict[str, Array]
    inputs: dict[str, Json]
    outputs: list[Json | None]


def portable(case: Case, data: Data) -> Portable:
    if case.unsupported:
        raise UnsupportedError(case.unsupported)
    made = {x.name: _input(case, x, data) for x in case.inputs if x}
    prepared = prepare(case, [made[x.name][0] if x else None for x in case.inputs])
    exact = oracle.is_exact(case.built_in_op)
    outputs = [
        None if y is None or want is None else _output(y, want, prepared.magnitude, exact, data)
        for y, want in zip(case.outputs, prepared.expected, strict=True)
    ]
    arrays = {name: array for name, (array, _) in made.items()}
    return Portable(arrays, {name: recipe for name, (_, recipe) in made.items()}, outputs)


def _units(array: Array) -> Array:
    """Its elements' bits, or its bytes if it packs several elements into each."""
    dtype = as_dtype(array.dtype)
    return pack(array, dtype).view(f"u{ceil_div(dtype.bits, 8)}")


def _period(case: Case, operand: Operand) -> int | None:
    """In elements. None if other values of the same distribution will do."""
    fill = operand.fill
    if fill.kind in ("constant", "empty"):
        return 1
    if fill.kind in ("cycle", "linearMod"):
        return len(fill.values or ()) if fill.kind == "cycle" else fill.mod
    is_answered = any(y and y.fill.kind in WRITTEN_DOWN for y in case.outputs)
    is_small = operand.dtype.nbytes(operand.count) <= WHOLE_BYTES
    # Integers that are not random may be indices, which must not repeat.
    is_ordered = fill.kind in ("linspace", "fillFloat32") and not operand.dtype.is_float
    return operand.count if is_answered or is_small or is_ordered or fill.kind == "values" else None


def _input(case: Case, operand: Operand, data: Data) -> tuple[Array, Json]:
    array, dtype = case.values(operand), operand.dtype
    units, described = _units(array), {"dtype": dtype.name, "shape": operand.shape}
    if (period := _period(case, operand)) is not None:
        # `period` units hold whole periods, even if each packs several elements.
        return array, described | {"method": "repeat", "table": data.add(units[:period]), "seed": 0}
    seed = zlib.crc32(f"{case.name}/{operand.name}".encode(errors="replace"))
    table = units[np.random.default_rng(seed).integers(0, units.size, ENTRIES + 1)]
    # A table alone would put every value into each row, and so each extreme near its start.
    interpolates = dtype is FLOAT32 and np.isfinite(table.view("f4")).all()
    if interpolates:
        table = np.sort(table.view("f4"))
    made = np.empty(units.size, table.dtype)
    for start in range(0, made.size, BLOCK_ELEMENTS):
        block = made[start : start + BLOCK_ELEMENTS]
        random = _hash(np.arange(start, start + block.size, dtype=np.uint32) + np.uint32(seed))
        block[:] = table[at := random >> FRACTION_BITS]
        if interpolates:
            fraction = random % (1 << FRACTION_BITS) / (1 << FRACTION_BITS)
            block[:] = block + fraction * (table[at + 1].astype(float) - block)
    array = unpack(made.view(np.uint8), dtype, operand.count).reshape(operand.shape)
    method = "interpolate" if interpolates else "draw"
    return array, described | {"method": method, "table": data.add(table), "seed": seed}


def _hash(numbers: Array) -> Array:
    """MurmurHash3's last step."""
    numbers = (numbers ^ (numbers >> 16)) * np.uint32(0x85EBCA6B)
    numbers = (numbers ^ (numbers >> 13)) * np.uint32(0xC2B2AE35)
    return np.asarray(numbers ^ (numbers >> 16))


def _output(y: Operand, want: Array, magnitude: Array | None, exact: bool, data: Data) -> Json:
    allowed = allowed_error(want, rtol=y.rtol, atol=y.atol, magnitude=magnitude, exact=exact)
    is_half = y.dtype.is_float and y.dtype.bits == 16
    # As a page holds them. It knows the narrowest types only as bytes.
    if y.dtype.bits < (16 if y.dtype.is_float else 8):
        values, allowed = _units(want).copy(), None
    else:
        values = want.reshape(-1).astype("f4" if is_half else want.dtype)
    with np.errstate(all="ignore"):
        is_finite = np.isfinite(values)
        errors = np.where(is_finite, allowed(slice(None)) if allowed else np.float32(0), 0)
    at = np.arange(min(values.size, SAMPLES))
    if values.size > SAMPLES:
        at = np.r_[0, np.random.default_rng(0).integers(0, values.size, SAMPLES), values.size - 1]
    special = values[~is_finite]
    described = {
        "name": y.name,
        "dtype": y.dtype.name,
        "shape": want.shape,
        "allowNaN": y.allow_nan,
        "samples": data.add(np.column_stack([at.astype(float), values[at], errors[at]])),
        "special": [int(x.sum()) for x in (np.isnan(special), special > 0, special < 0)],
    }
    values[~is_finite | (values == 0)] = 0
    if allowed is None or not values.size:
        return described | {"sha256": hashlib.sha256(values.tobytes()).hexdigest()}
    starts = np.arange(0, values.size, size := ceil_div(values.size, BLOCKS))
    sums = np.add.reduceat(np.abs(values, dtype=float), starts)
    # The page adds in another order.
    slack = np.add.reduceat(errors, starts, dtype=float) + sums * size * np.finfo(float).eps
    ends = np.minimum(starts + size, values.size)
    return described | {"sums": data.add(np.column_stack([starts, ends, sums, slack]))}
