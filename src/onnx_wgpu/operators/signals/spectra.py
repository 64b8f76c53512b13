"""Spectra: DFT, STFT and MelWeightMatrix. A last axis of 2 holds real and imaginary parts."""

from math import inf, prod

import numpy as np

from onnx_wgpu.compiler.value import Value, apply, constant, coordinates, full, invoke
from onnx_wgpu.core.dtypes import BOOL, FLOAT32, FLOAT64, as_dtype
from onnx_wgpu.core.errors import InvalidArgumentError
from onnx_wgpu.core.shapes import check_shape, normalize_axis
from onnx_wgpu.kernels.fourier import Fourier
from onnx_wgpu.operators.reductions.reduce import extremum, widened
from onnx_wgpu.operators.registry import operator

#: As a share of a frame's peak: far below the rounding error of any of its bins.
_NOISE_FLOOR = 2.0**-40


@operator("DFT")
def dft(
    input: Value,
    dft_length: Value | None = None,
    axis: Value | None = None,
    *,
    inverse: bool = False,
    onesided: bool = False,
) -> Value:
    """The Fourier transform along `axis` of a signal whose last axis is [real] or [real, imag].

    `onesided` gives the unique half of a real signal's spectrum, or with `inverse` takes it.
    """
    along = normalize_axis(axis.item() if axis else -2, input.rank)
    if along == input.rank - 1:
        raise InvalidArgumentError("the last axis holds the parts, and cannot be transformed")
    before, given, after = input.shape[:along], input.shape[along], input.shape[along + 1 : -1]
    usual = 2 * (given - 1) if inverse and onesided else given
    outer, inner, parts = prod(before), prod(after), input.shape[-1]
    rows = widened(input).reshape([outer, given, inner, parts]).permute([0, 2, 1, 3])
    y = _transform(rows, dft_length.item() if dft_length else usual, inverse, onesided)
    y = y.astype(input.dtype).permute([0, 2, 1, 3])
    return y.reshape([*before, y.shape[1], *after, y.shape[3]])


@operator("DFT", until=19)
def _dft_along_axis_1(
    input: Value,
    dft_length: Value | None = None,
    *,
    axis: int = 1,
    inverse: bool = False,
    onesided: bool = False,
) -> Value:
    """Before opset 20 the axis is an attribute, with another default."""
    return dft(input, dft_length, constant(axis), inverse=inverse, onesided=onesided)


@operator("STFT")
def stft(
    signal: Value,
    frame_step: Value,
    window: Value | None = None,
    frame_length: Value | None = None,
    *,
    onesided: bool = True,
) -> Value:
    """The spectra, as [batch, frame, bin, 2], of the frames of a [batch, sample, 1 or 2] signal."""
    if signal.rank not in (2, 3):
        raise InvalidArgumentError("the signal must be [batch, sample, 1 or 2]")
    batch, samples, parts = (*signal.shape, 1)[:3]
    step = frame_step.item()
    length = frame_length.item() if frame_length else window.size if window else samples
    if window and window.shape != (length,):
        raise InvalidArgumentError(f"the window must have one axis, of the frame's length {length}")
    if step < 1 or not 0 < length <= samples:
        raise InvalidArgumentError(
            f"frames of {length} samples, {step} apart, do not fit a signal of {samples}"
        )
    shape = [batch, (samples - length) // step + 1, length, parts]
    frames = widened(signal).view(shape, [samples * parts, step * parts, parts, 1])
    weighted = frames * widened(window).reshape([length, 1]) if window else frames
    y = _transform(weighted, length, False, onesided)
    # Speech models take a phase as Atan(imag / real), and count on rounding to avoid 0 / 0.
    # Exact sums would cancel in a constant frame, so only silence gets a real part of exactly 0.
    floor = extremum(apply("abs", frames), [2, 3], "max") * _NOISE_FLOOR
    floor = apply("where", coordinates([2], 0) < 1, floor.broadcast_to(y.shape), 0)
    return apply("where", apply("equal", y, 0, dtype=BOOL), floor, y).astype(signal.dtype)


def _transform(x: Value, length: int, inverse: bool, onesided: bool) -> Value:
    """Along the last axis but one, in float32."""
    *leading, given, parts = x.shape
    mirrored = bool(inverse and onesided)
    if parts != 1 and parts != 2:
        raise InvalidArgumentError("the last axis must be 1 for real data, or 2 for complex")
    if onesided and not inverse and parts == 2:
        raise InvalidArgumentError("only a real signal has a one-sided spectrum")
    if length < 1:
        raise InvalidArgumentError(f"the length of the transform must be above 0, not {length}")
    bins = length // 2 + 1 if onesided and not inverse else length
    shape = (*leading, bins, 1 if mirrored else 2)
    if x.size == 0:
        return full(shape, 0, FLOAT32)
    call = Fourier(prod(leading), given, int(parts), length, bins, bool(inverse), mirrored)
    return invoke(call, [x], (shape, FLOAT32))[0]


@operator("MelWeightMatrix")
def mel_weight_matrix(
    num_mel_bins: Value,
    dft_length: Value,
    sample_rate: Value,
    lower_edge_hertz: Value,
    upper_edge_hertz: Value,
    *,
    output_datatype: int = 1,
) -> Value:
    """Triangular filters as [bin of a one-sided spectrum, mel band], each with a peak of 1."""
    bands, length, rate = (int(x.item()) for x in (num_mel_bins, dft_length, sample_rate))
    low, high = float(lower_edge_hertz.item()), float(upper_edge_hertz.item())
    if min(bands, length, rate) < 1 or not 0 <= low <= high < inf:
        raise InvalidArgumentError("the counts must be above 0, and the edges in order from 0 up")
    shape = length // 2 + 1, bands
    check_shape(shape)
    if (length + 1) * high // rate >= shape[0]:
        raise InvalidArgumentError(f"{high} Hz is beyond the spectrum at a sample rate of {rate}")
    # Each corner is rounded down to a bin, which takes float64 to decide as other runtimes do.
    mels = np.linspace(np.log1p(low / 700), np.log1p(high / 700), bands + 2, endpoint=False)
    wide = FLOAT64 if output_datatype == FLOAT64.onnx else FLOAT32
    corners = constant((length + 1) * (700 * np.expm1(mels)) // rate, wide)
    left, peak, right = (corners.narrow(0, start, bands) for start in range(3))
    at = coordinates(shape, 0).astype(wide)
    rising = (at - left) / apply("max", peak - left, 1)
    falling = (right - at) / apply("max", right - peak, 1)
    slopes = apply("max", apply("where", at < peak, rising, falling), 0)
    is_peak = apply("equal", at, peak, dtype=BOOL)
    return apply("where", is_peak, 1, slopes).astype(as_dtype(output_datatype))
