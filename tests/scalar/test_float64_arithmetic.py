"""float64 in integer arithmetic, against NumPy's."""

import math

import numpy as np
import pytest
from scalar_harness import assert_identical, evaluate, samples

EDGES = np.float64(
    [
        0,
        5e-324,
        2.2250738585072014e-308,
        0.5,
        1,
        1.5,
        2.5,
        3,
        2**52 - 0.5,
        2**53,
        1.7976931348623157e308,
        np.inf,
        np.nan,
    ]
)
EDGES = np.concatenate([EDGES, -EDGES])
RANDOM = np.random.default_rng(0)
EXACT = {
    **{name: getattr(np, name) for name in ("abs", "ceil", "floor", "round", "sqrt")},
    "neg": np.negative,
    "sign": np.sign,
}
EXACT_OF_TWO = {
    **{name: getattr(np, name) for name in ("add", "equal", "fmod", "less", "less_equal", "mod")},
    "sub": np.subtract,
    "mul": np.multiply,
    "div": np.divide,
}
FUNCTIONS = {
    **{
        name: getattr(np, name)
        for name in ("cos", "exp", "expm1", "log", "log1p", "sin", "tan", "tanh")
    },
    **{name: getattr(np, name) for name in ("cosh", "sinh")},
    **{
        f"a{name}": getattr(np, f"arc{name}")
        for name in ("cos", "cosh", "sin", "sinh", "tan", "tanh")
    },
    "sigmoid": lambda x: np.where(x < 0, np.exp(x), 1) / (1 + np.exp(-abs(x))),
    "erf": np.vectorize(math.erf),
}
pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def pairs():
    """Every two edges, any two numbers, those that nearly cancel, and those of few digits."""
    a, b = samples("float64"), samples("float64", seed=1)
    near = -(a.view(np.int64) + RANDOM.integers(-4, 4, a.size)).view(np.float64)
    short = np.ldexp(RANDOM.integers(1, 2**28, (2, 4096)), RANDOM.integers(-560, -500, (2, 4096)))
    ties = np.spacing(a) * RANDOM.integers(-4, 4, a.size) / 4
    parts = np.meshgrid(EDGES, EDGES), (a, b), (a, near), short, (a, ties)
    return [np.concatenate([part[i].reshape(-1) for part in parts]) for i in (0, 1)]


def assert_near(actual, expected, ulps):
    is_finite = np.isfinite(expected) & (expected != 0)
    assert_identical(actual[~is_finite], expected[~is_finite])
    np.testing.assert_array_max_ulp(actual[is_finite], expected[is_finite], ulps)


@pytest.mark.parametrize("op", EXACT)
def test_exact_functions(op):
    x = np.concatenate([EDGES, samples("float64"), np.arange(-99, 99) / 2])
    assert_identical(evaluate(op, "float64", x), EXACT[op](x))


@pytest.mark.parametrize("op", EXACT_OF_TWO)
def test_arithmetic_is_that_of_ieee(op):
    a, b = pairs()
    expected = EXACT_OF_TWO[op](a, b)
    assert_identical(evaluate(op, expected.dtype, a, b), expected)


@pytest.mark.parametrize("op", FUNCTIONS)
def test_functions_are_as_near_as_numpys_own(op):
    turns = np.arange(1, 99) * np.pi / 2
    x = np.concatenate([EDGES, samples("float64"), turns, [709.7, -745, 1 + 1e-15]])
    # NumPy's own err by up to 4 in the last place, where they are vectorized.
    assert_near(evaluate(op, "float64", x), FUNCTIONS[op](x), 4)


def test_the_angle_that_is_nearest_to_a_multiple_of_half_pi():
    angle = np.float64([math.ldexp(6381956970095103, 797)])
    assert evaluate("cos", "float64", angle).tolist() == [-4.687165924254628e-19]


def test_powers():
    x, y = pairs()
    assert_near(evaluate("pow", "float64", x, y), np.power(x, y), 4)


def test_a_result_that_fits_is_exact():
    x, y = np.float64(
        [(10, n) for n in range(23)] + [(2, -1074), (-3, 33), (169, 0.5), (16, 0.75)]
    ).T
    assert evaluate("pow", "float64", x.copy(), y.copy()).tolist() == list(map(math.pow, x, y))
