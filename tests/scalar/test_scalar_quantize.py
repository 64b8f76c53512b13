"""Quantization is bit-exact even when the adapter divides as badly as WGSL allows."""

import ml_dtypes
import numpy as np
import pytest
from scalar_harness import assert_identical, evaluate, samples

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

PRECISIONS = [np.float32, np.float16, ml_dtypes.bfloat16]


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
def test_quotients_round_rightly_to_float8(precision, divider):
    target = ml_dtypes.float8_e4m3fn
    values = np.arange(127, dtype=np.uint8).view(target).astype(np.float64)
    x, scale = near_ties((values[1:] + values[:-1]) / 2, precision)
    quotient = evaluate("quantize_quotient", precision, x, scale, prelude=divider)
    assert_identical(quotient.astype(target), (x / scale).astype(target))


def test_a_tie_made_by_float16_rounding_stays_on_the_fast_path():
    poisoned = "fn div_exact_f32(a: f32, b: f32) -> f32 { return 0.0; }\n"
    x, scale, zero_point = np.float16([1.25]), np.float16([0.02]), np.int8([0])
    assert evaluate("quantize", "int8", x, scale, zero_point, prelude=poisoned) == 62
