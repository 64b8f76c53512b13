"""Quantization is bit-exact even when the adapter divides as badly as WGSL allows."""

import ml_dtypes
import numpy as np
import pytest
from scalar_harness import assert_identical, evaluate, samples

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

PRECISIONS = [np.float32, np.float16, ml_dtypes.bfloat16]
SMALL_FLOATS = [f"float8_{kind}" for kind in ("e4m3fn", "e4m3fnuz", "e5m2", "e5m2fnuz")]
SMALL_FLOATS += ["float4_e2m1fn"]


@pytest.fixture(params=[-2, 0, 2])
def divider(request):
    """A reciprocal that is off by this many ULP more than the adapter's."""
    return f"""fn reciprocal_estimate(x: f32) -> f32 {{
      return bitcast<f32>(bitcast<i32>(1.0 / x) + ({request.param}));
    }}\n"""


def near_ties(ties, precision):
    """Operands whose quotients crowd around `ties`, then operands of every kind."""
    rng = np.random.default_rng(0)
    scale = rng.uniform(0.01, 1, 100_000).astype(precision)
    x = (rng.choice(ties, scale.size) * scale.astype(np.float64)).astype(precision)
    x = (x.view(f"i{x.itemsize}") + rng.integers(-1, 2, x.size, f"i{x.itemsize}")).view(precision)
    return np.append(x, samples(precision)), np.append(scale, samples(precision, seed=1))


def test_exact_division_is_ieee(divider):
    a, b = samples("float32", 50_000), samples("float32", 50_000, seed=1)
    assert_identical(evaluate("div_exact", "float32", a, b, prelude=divider), a / b)


@pytest.mark.parametrize("op", ["div_exact", "div_general"])
def test_division_near_ties_and_at_the_ends_of_the_normal_range(op, divider):
    rng = np.random.default_rng(0)
    b = rng.uniform(1, 2, 100_000).astype(np.float32)
    ties = (rng.integers(1 << 23, 1 << 24, b.size) + 0.5) * 2.0**-23
    a = (ties * b).astype(np.float32)
    mantissas = np.float32([1, 1 + 2**-23, 1.5, 2 - 2**-22, 2 - 2**-23])
    ends = np.ldexp(mantissas[:, None], np.r_[-149, -128:-123, -2:3, 125:128]).ravel()
    a, b = map(np.append, (a, b), np.meshgrid(ends, -ends))
    assert_identical(evaluate(op, "float32", a, b, prelude=divider), a / b)


@pytest.mark.parametrize("precision", PRECISIONS)
@pytest.mark.parametrize("target", [np.int8, np.uint16])
def test_integers(precision, target, divider):
    least, greatest = np.iinfo(target).min, np.iinfo(target).max
    x, scale = near_ties(np.arange(least - 9, greatest + 9) + 0.5, precision)
    zero_point = np.random.default_rng(1).integers(0, 9, x.size).astype(target)
    steps = np.rint((x / scale).astype(np.float64)) + zero_point
    expected = np.clip(np.nan_to_num(steps, nan=least), least, greatest).astype(target)
    assert_identical(evaluate("quantize", target, x, scale, zero_point, prelude=divider), expected)


@pytest.mark.parametrize("precision", PRECISIONS)
@pytest.mark.parametrize("target", SMALL_FLOATS)
def test_small_floats(precision, target, divider):
    """Over every tie of the type, and with zero points that are not 0."""
    bits = ml_dtypes.finfo(target).bits
    every = np.arange(1 << bits, dtype=np.uint8).view(target).astype(np.float64)
    values = np.unique(every[np.isfinite(every)])
    x, scale = near_ties((values[1:] + values[:-1]) / 2, precision)
    rng = np.random.default_rng(1)
    zero = rng.choice([0, 0, 0, 0, -0.0, 1.5], x.size).astype(target)
    saturates = rng.random(x.size) < 0.5
    quotient = (x / scale).astype(np.float32)
    total = np.where(zero == 0, quotient, quotient + zero.astype(np.float32))
    expected = np.where(saturates, total.clip(values[0], values[-1]), total).astype(target)
    raw = np.dtype(f"uint{bits}")
    operands = x, scale, zero.view(np.uint8).astype(raw), saturates
    codes = evaluate(f"quantize_{target}", raw, *operands, prelude=divider)
    is_defined = ~np.isnan(total) | (bits == 8)  # The 4-bit type has no NaN.
    assert_identical(codes.astype(np.uint8).view(target)[is_defined], expected[is_defined])


@pytest.mark.parametrize("precision", PRECISIONS[1:])
def test_every_pair_of_16_bit_mantissas(precision, divider):
    """Quotients above 2,048 show each of their bits in the integer."""
    steps = 1 << ml_dtypes.finfo(precision).nmant
    x, scale = np.meshgrid(*[1 + np.arange(steps) / steps] * 2)
    x, scale = (x.ravel() * 4096).astype(precision), scale.ravel().astype(precision)
    zero_point = np.zeros(x.size, np.uint16)
    actual = evaluate("quantize", "uint16", x, scale, zero_point, prelude=divider)
    assert_identical(actual, (x / scale).astype(np.uint16))


def test_a_tie_made_by_float16_rounding_stays_on_the_fast_path():
    poisoned = "fn div_exact_f32(a: f32, b: f32) -> f32 { return 0.0; }\n"
    x, scale, zero_point = np.float16([1.25]), np.float16([0.02]), np.int8([0])
    assert evaluate("quantize", "int8", x, scale, zero_point, prelude=poisoned) == 62
