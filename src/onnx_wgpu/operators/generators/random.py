"""Random operators. Each gives new values at every run; a `seed` fixes the sequence of runs."""

from collections.abc import Sequence
from math import isfinite

import numpy as np

from onnx_wgpu.compiler.tracer import fresh_key
from onnx_wgpu.compiler.value import Value, apply, full
from onnx_wgpu.core.dtypes import BOOL, FLOAT32, FLOAT64, INT32, INT64, DType, as_dtype
from onnx_wgpu.core.errors import InvalidArgumentError
from onnx_wgpu.core.shapes import Shape, check_shape, contiguous_strides
from onnx_wgpu.operators.movement.positions import strided_positions
from onnx_wgpu.operators.reductions.reduce import arg_max, refuse_float64, widened
from onnx_wgpu.operators.registry import operator


@operator("RandomNormal")
def random_normal(
    *,
    shape: Sequence[int],
    dtype: int = 1,
    mean: float = 0.0,
    scale: float = 1.0,
    seed: float | None = None,
) -> Value:
    """Draws from the normal distribution whose standard deviation is `scale`."""
    draws = _draws("normal", tuple(shape), seed)
    return _stored((draws * scale + mean).astype(_float_type(dtype)))


@operator("RandomNormalLike")
def random_normal_like(
    input: Value,
    *,
    dtype: int | None = None,
    mean: float = 0.0,
    scale: float = 1.0,
    seed: float | None = None,
) -> Value:
    """`random_normal` in the input's shape, and by default its type."""
    dtype = dtype or input.dtype.onnx
    return random_normal(shape=input.shape, dtype=dtype, mean=mean, scale=scale, seed=seed)


@operator("RandomUniform")
def random_uniform(
    *,
    shape: Sequence[int],
    dtype: int = 1,
    low: float = 0.0,
    high: float = 1.0,
    seed: float | None = None,
) -> Value:
    """Draws from `low` up to but not including `high`."""
    if not (isfinite(low) and isfinite(high) and low <= high):
        raise InvalidArgumentError(f"{low} to {high} is not a finite range")
    fractions, result = _draws("uniform", tuple(shape), seed), _float_type(dtype)
    # Rounding may reach `high`. This form does not overflow where `high - low` would.
    draws = fractions * high + (1 - fractions) * low
    rounded = (FLOAT32 if result is FLOAT64 else result).numpy.type
    with np.errstate(over="ignore"):
        last = float(np.nextafter(rounded(high), rounded(low)))
    return _stored(apply("min", apply("max", draws, low), last).astype(result))


@operator("RandomUniformLike")
def random_uniform_like(
    input: Value,
    *,
    dtype: int | None = None,
    low: float = 0.0,
    high: float = 1.0,
    seed: float | None = None,
) -> Value:
    """`random_uniform` in the input's shape, and by default its type."""
    dtype = dtype or input.dtype.onnx
    return random_uniform(shape=input.shape, dtype=dtype, low=low, high=high, seed=seed)


@operator("Bernoulli")
def bernoulli(input: Value, *, dtype: int | None = None, seed: float | None = None) -> Value:
    """1 with each element's probability, and else 0."""
    hits = _draws("uniform", input.shape, seed) < input.astype(FLOAT32)
    return _stored(hits.astype(as_dtype(dtype) if dtype else input.dtype))


@operator("Multinomial")
def multinomial(
    input: Value, *, dtype: int = 6, sample_size: int = 1, seed: float | None = None
) -> Value:
    """For each row of logits, `sample_size` classes, drawn with replacement."""
    refuse_float64(input)
    if input.rank != 2 or input.shape[1] == 0 or sample_size < 1:
        raise InvalidArgumentError("it needs logits of [batch, class], and a sample_size above 0")
    if as_dtype(dtype) not in (INT32, INT64):
        raise InvalidArgumentError(f"dtype must be int32 or int64, not {as_dtype(dtype)}")
    rows, classes = input.shape
    noise = gumbel_noise(_indices((rows, sample_size, classes)), fresh_key(seed))
    noisy = widened(input).reshape([rows, 1, classes]) + noise
    return arg_max(noisy, axis=2, keepdims=False, index_dtype=as_dtype(dtype).numpy)


@operator("Dropout")
def dropout(
    data: Value,
    ratio: Value | None = None,
    training_mode: Value | None = None,
    *,
    seed: int | None = None,
    outputs: int = 1,
) -> list[Value]:
    """The data as it is, or in training mode with a `ratio` of it zeroed and the rest scaled up.

    With `outputs=2`, also the mask of what is kept.
    """
    is_training = training_mode and training_mode.item()
    share = 0 if not is_training else ratio.item() if ratio else 0.5
    if share == 0:
        return [data, full(data.shape, True, BOOL)][:outputs]
    if not 0 < share < 1:
        raise InvalidArgumentError(f"ratio must be at least 0 and below 1, not {share}")
    refuse_float64(data)
    kept = _stored(_draws("uniform", data.shape, seed) >= share)
    scaled = data.astype(FLOAT32) * kept.astype(FLOAT32) * (1 / (1 - share))
    return [scaled.astype(data.dtype), kept][:outputs]


@operator("Dropout", until=9)
def _dropout_with_float_mask(data: Value, *, ratio: float = 0.5, outputs: int = 1) -> list[Value]:
    """Before opset 10 the mask has the data's type."""
    return [data, full(data.shape, 1, data.dtype)][:outputs]


def gumbel_noise(indices: Value, key: Value) -> Value:
    """A number for each uint32. The best logit under it is a draw. Unlike a running sum, that
    never picks a masked class."""
    return -apply("log", -apply("log", apply("random_uniform", indices, key, dtype=FLOAT32)))


def _draws(distribution: str, shape: Shape, seed: float | None) -> Value:
    """Standard float32 draws. Uniform ones are strictly between 0 and 1."""
    return apply(f"random_{distribution}", _indices(shape), fresh_key(seed), dtype=FLOAT32)


def _indices(shape: Shape) -> Value:
    if any(size < 0 for size in shape):
        check_shape(shape)
    return strided_positions(shape, contiguous_strides(shape))


def _stored(draws: Value) -> Value:
    """A generator is too long to inline at each load of an unrolled kernel."""
    draws.pinned = True
    return draws


def _float_type(code: int) -> DType:
    dtype = as_dtype(code)
    if not dtype.is_float or dtype.bits < 16:
        raise InvalidArgumentError(f"it draws floats of 16 bits or more, not {dtype}; set dtype")
    return dtype
