"""Decides whether a result is right, and says where it is not."""

from collections.abc import Callable

import ml_dtypes
import numpy as np

from onnx_wgpu.bench.blocks import BLOCK_ELEMENTS
from onnx_wgpu.core.dtypes import Array, as_dtype

RTOL = 1e-5
ATOL = 1e-5
HALF_PRECISION_ULPS = 2


def mismatch(
    actual: Array,
    expected: Array,
    *,
    rtol: float | None = None,
    atol: float | None = None,
    magnitude: Array | None = None,
    exact: bool = False,
    allow_nan: bool = True,
) -> str | None:
    """One line on how `actual` differs from `expected`, or None when it is right.

    Integers and floats below 16 bits must be equal, as must everything when `exact`. float32 gets
    RTOL and ATOL; 16-bit floats get 2 ULP plus ATOL. ATOL is scaled by `magnitude`, each output's
    sum of |a*b|, or else by the largest output if that is below 1. Giving `rtol` or `atol` replaces
    all that; the other is then 0. NaN matches only NaN, and an infinity only itself. Integers that
    have a magnitude get the scaled ATOL alone.
    """
    actual, expected = np.asarray(actual), np.asarray(expected)
    if actual.shape != expected.shape:
        return f"shape is {list(actual.shape)}, expected {list(expected.shape)}"
    if actual.dtype != expected.dtype:
        return f"type is {actual.dtype}, expected {expected.dtype}"
    flat_actual, flat_expected = actual.reshape(-1), expected.reshape(-1)
    allowed = allowed_error(expected, rtol=rtol, atol=atol, magnitude=magnitude, exact=exact)
    count, first = 0, 0
    for start in range(0, expected.size, BLOCK_ELEMENTS):
        span = slice(start, start + BLOCK_ELEMENTS)
        got, want = flat_actual[span], flat_expected[span]
        if allow_nan and _same_bits(got, want):
            continue
        with np.errstate(all="ignore"):
            if allowed is None and not as_dtype(expected.dtype).is_float:
                right = got == want
            else:
                got, want = _widened(got), _widened(want)
                right = got == want
                if allowed is not None:
                    right |= (np.abs(got - want) <= allowed(span)) & np.isfinite(want)
                if allow_nan:
                    right |= np.isnan(got) & np.isnan(want)
        if not right.all():
            first = first if count else start + int(np.argmin(right))
            count += right.size - int(np.count_nonzero(right))
    if not count:
        return None
    where = [int(i) for i in np.unravel_index(first, expected.shape)]
    return (
        f"{count} of {expected.size} values differ; "
        f"at {where} got {flat_actual[first]}, expected {flat_expected[first]}"
    )


def allowed_error(
    expected: Array, *, rtol: float | None, atol: float | None, magnitude: Array | None, exact: bool
) -> Callable[[slice], Array] | None:
    """For any span of the flat elements, by the rules of `mismatch`. None if they must be equal."""
    dtype, flat = as_dtype(expected.dtype), expected.reshape(-1)
    if rtol or atol:
        return lambda span: (atol or 0.0) + (rtol or 0.0) * np.abs(_widened(flat[span]))
    may_err = dtype.bits >= 16 if dtype.is_float else magnitude is not None
    if exact or not may_err or 0 in (rtol, atol):
        return None
    magnitude = _largest_up_to_one(flat) if magnitude is None else magnitude
    scales = np.broadcast_to(magnitude, expected.shape).reshape(-1)
    return lambda span: _default_error(_widened(flat[span]), expected, scales[span])


def _widened(values: Array) -> Array:
    return values.astype(np.float64 if values.itemsize > 2 else np.float32)


def _same_bits(left: Array, right: Array) -> bool:
    raw = f"u{left.itemsize}"
    return bool(np.array_equal(left.view(raw), right.view(raw)))


def _largest_up_to_one(values: Array) -> Array:
    largest = 0.0
    for start in range(0, values.size, BLOCK_ELEMENTS):
        block = np.abs(values[start : start + BLOCK_ELEMENTS].astype(np.float32))
        largest = float(block.max(initial=largest, where=np.isfinite(block)))
        if largest >= 1:
            return np.asarray(1.0)
    return np.asarray(largest)


def _default_error(values: Array, expected: Array, magnitude: Array) -> Array:
    # Arithmetic may flush what is below the least normal float32.
    absolute = np.fmax(ATOL * magnitude, np.finfo(np.float32).smallest_normal)
    if expected.dtype.kind in "iu":
        return np.asarray(absolute)
    if expected.itemsize > 2:
        return np.asarray(absolute + RTOL * np.abs(values))
    kind = ml_dtypes.finfo(expected.dtype)  # type: ignore[no-untyped-call]
    power_of_two = (values.view(np.uint32) & np.uint32(0x7F800000)).view(np.float32)
    ulp = np.maximum(power_of_two, float(kind.smallest_normal)) * float(kind.eps)
    return np.asarray(absolute + HALF_PRECISION_ULPS * ulp)
