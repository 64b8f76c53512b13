"""The scalar library against NumPy, over the whole range of each type."""

import math

import numpy as np
import pytest
from onnx import numpy_helper
from scalar_harness import assert_identical, evaluate, samples

from onnx_wgpu.core import dtypes
from onnx_wgpu.core.errors import UnsupportedError
from onnx_wgpu.kernels import scalar

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

TINY = np.finfo(np.float32).smallest_normal
NARROW_FLOATS = [t for t in dtypes.ALL if t.is_float and t.bits < 32 and "e8m0" not in t.name]
FUNCTIONS = {
    **{name: getattr(np, name) for name in ["exp", "expm1", "log", "log1p", "sin", "cos", "tan"]},
    **{name: getattr(np, name) for name in ["sinh", "cosh", "tanh"]},
    **{f"a{f}": getattr(np, f"arc{f}") for f in ["sin", "cos", "tan", "sinh", "cosh", "tanh"]},
    "erf": np.vectorize(math.erf),
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "softplus": lambda x: np.logaddexp(x, 0),
}


def assert_accurate(actual, exact, rtol):
    np.testing.assert_allclose(actual, exact.astype(np.float32), rtol=rtol, atol=4 * TINY)


@pytest.mark.parametrize("op", FUNCTIONS)
def test_functions_keep_relative_accuracy(op):
    near_one = 1 + samples("float32", seed=1) * 1e-4
    near_poles = np.arange(4000) * (np.pi / 2)
    x = np.concatenate([samples("float32", 30000), near_one, near_poles, np.linspace(87, 90, 999)])
    x = x.astype(np.float32)
    assert_accurate(evaluate(op, "float32", x), FUNCTIONS[op](x.astype(np.float64)), 1.5e-6)


def test_tanh_keeps_the_sign_of_zero_and_reaches_one():
    x = np.float32([0, 9.02, 11, 1e30, np.inf, np.nan])
    x = np.append(x, -x)
    assert_identical(evaluate("tanh", "float32", x), np.copysign(np.sign(x), x))


def test_pow_is_accurate_up_to_overflow():
    x, y = samples("float32", 30000), samples("float32", 30000, seed=1)
    y[::3] = np.random.default_rng(0).uniform(-126, 127, y[::3].size) / np.log2(np.abs(x[::3]))
    y[::7] = np.round(y[::7])
    x, y = (np.where(np.isnan(v), np.float32("nan"), v) for v in (x, y))  # Quiet NaN only.
    assert_accurate(evaluate("pow", "float32", x, y), np.power(x.astype(np.float64), y), 1.5e-6)


@pytest.mark.parametrize("op", ["equal", "less", "greater", "less_equal", "greater_equal"])
@pytest.mark.parametrize("dtype", ["float32", "int8", "int64", "uint64"])
def test_comparisons_see_subnormals_and_nan(op, dtype):
    a, b = samples(dtype), samples(dtype, seed=1)
    if dtype == "float32":
        a[:200], b[:200] = np.arange(200) * 1e-44, 1e-42
    assert_identical(evaluate(op, "bool", a, b), getattr(np, op)(a, b))


def _truncating_div(a, b):
    return (a - np.fmod(a, b)) // b


def _integer_pow(a, b):
    powers = [
        pow(base, abs(n), 2**64) if n >= 0 or abs(base) == 1 else 0
        for base, n in zip(a.tolist(), b.tolist(), strict=True)
    ]
    return np.array(powers, np.uint64).astype(a.dtype)


INTEGER_OPS = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "div": _truncating_div,
    "mod": np.mod,
    "fmod": np.fmod,
    "pow": _integer_pow,
    "min": np.minimum,
    "shift_left": np.left_shift,
    "shift_right": np.right_shift,
}


@pytest.mark.parametrize("dtype", ["int8", "uint16", "int32", "uint32", "int64", "uint64"])
def test_integer_arithmetic_is_exact(dtype):
    a, b = samples(dtype), samples(dtype, seed=1)
    for op, reference in INTEGER_OPS.items():
        np.testing.assert_array_equal(evaluate(op, dtype, a, b), reference(a, b), err_msg=op)
    for op, reference in {"neg": np.negative, "abs": np.abs, "sign": np.sign}.items():
        np.testing.assert_array_equal(evaluate(op, dtype, a), reference(a), err_msg=op)


def test_leading_zeros_beside_each_power_of_two():
    a = ((1 << np.arange(33))[:, None] - np.arange(3)).clip(0, 2**32 - 1).astype(np.uint32).ravel()
    assert evaluate("leading_zeros", "uint32", a).tolist() == [32 - int(n).bit_length() for n in a]


def test_float_remainders_are_exact():
    a, b = samples("float32"), samples("float32", seed=1)
    assert_identical(evaluate("fmod", "float32", a, b), np.fmod(a, b))
    np.testing.assert_allclose(evaluate("mod", "float32", a, b), np.mod(a, b), 0, TINY)


@pytest.mark.parametrize("dtype", NARROW_FLOATS, ids=str)
def test_narrow_floats_round_to_nearest_even(dtype):
    every = np.arange(2**dtype.bits).astype(f"u{dtype.numpy.itemsize}").view(dtype.numpy)
    wide = every.astype(np.float32)
    assert_identical(evaluate("cast", "float32", every), wide)
    ordered = np.unique(wide[np.isfinite(wide)])
    ties = ordered[1:] / 2 + ordered[:-1] / 2
    beside = [np.nextafter(ties, np.float32(side)) for side in (-np.inf, np.inf)]
    x = np.concatenate([wide, ties, *beside, samples("float32")])
    assert_identical(evaluate("cast", dtype, x), x.astype(dtype.numpy))
    unrounded = f"fn round_{dtype}(x: f32) -> f32 {{ return x; }}"
    assert_identical(evaluate("cast", dtype, x, prelude=unrounded), x.astype(dtype.numpy))
    if dtype.bits == 8:
        saturated = numpy_helper.saturate_cast(x, dtype.numpy)
        assert_identical(evaluate("cast_saturate", dtype, x), saturated)


@pytest.mark.parametrize("direction", ["up", "down", "nearest"])
@pytest.mark.parametrize("saturate", [False, True])
def test_e8m0_rounds_as_asked(direction, saturate):
    x = np.abs(samples("float32"))
    op = f"cast{'_saturate' * saturate}_{direction}"
    # onnx 1.23 misreads subnormals, so it gets them 32 binades higher.
    lift = np.where(x < np.finfo(np.float32).tiny, 32, 0)
    lifted = numpy_helper.to_float8e8m0(np.ldexp(x, lift), saturate, direction)
    codes = np.maximum(lifted.view(np.uint8) - lift, 0)
    expected = codes.astype(np.uint8).view(lifted.dtype)
    assert_identical(evaluate(op, dtypes.FLOAT8_E8M0FNU, x), expected)


CAST_TYPES = ["bool", "int8", "uint32", "int64", "uint64", "float16", "float32", "float64"]


@pytest.mark.parametrize("source", CAST_TYPES)
def test_casts_match_numpy(source):
    for target in CAST_TYPES:
        x = samples(source)
        if x.dtype.kind == "f" and np.dtype(target).kind in "iu":
            wide = x.astype(np.float64)
            x = x[(wide >= np.iinfo(target).min) & (wide < np.iinfo(target).max)]
        assert_identical(evaluate("cast", target, x), x.astype(target))


def test_float64_meets_no_narrower_float():
    with pytest.raises(UnsupportedError, match=r"add.*float64"):
        scalar.check("add", dtypes.FLOAT32, [dtypes.FLOAT32, dtypes.FLOAT64])


def test_link_adds_only_what_is_missing():
    linked = scalar.link("fn from_bits(b: u32) -> f32 { return 0.0; } // exp_f32\n infinity()")
    assert linked.count("fn from_bits") == linked.count("fn infinity") == 1
    assert "const INFINITY_BITS" in linked
    assert "fn exp_f32" not in linked


def test_roots_and_whole_powers_that_fit_are_exact():
    roots = np.arange(1, 4097, dtype=np.float32) * np.float32([[1], [2**-20], [2**40]])
    squares = np.square(roots.ravel())
    assert_identical(evaluate("sqrt_exact", "float32", squares), roots.ravel())
    assert_identical(evaluate("pow", "float32", squares, 0 * squares + 0.5), roots.ravel())
    bases, powers = np.mgrid[-40:41, -20:31].reshape(2, -1).astype(np.float32)
    exact = np.power(np.where(bases == 0, 1, bases).astype(np.float64), powers)
    fits = (bases != 0) & (exact.astype(np.float32) == exact) & (abs(exact) > 2**-126)
    got = evaluate("pow", "float32", bases[fits], powers[fits])
    assert_identical(got, exact[fits].astype(np.float32))
