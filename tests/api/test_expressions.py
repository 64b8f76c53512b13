"""Tensors' operators, indexing and methods give NumPy's results, eager and compiled."""

import operator
from functools import reduce

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

import onnx_wgpu as ow

ARITHMETIC = ["add", "sub", "mul", "truediv", "floordiv", "mod", "and_", "or_", "xor", "rshift"]
COMPARISONS = ["lt", "le", "gt", "ge", "eq", "ne"]
TYPES = ["float32", "float16", "int32", "int64", "uint8", "int8", "bool"]
X = np.arange(-12, 12, dtype=np.float32).reshape(2, 3, 4)


def standing_in(result):
    result = np.asarray(result)
    return result.astype(np.float32) if result.dtype == np.float64 else result


def assert_same(tensor, want):
    assert type(tensor) is ow.Tensor
    got, want = tensor.numpy(), standing_in(want)
    assert (got.shape, got.dtype) == (want.shape, want.dtype)
    if want.dtype.kind == "f":
        np.testing.assert_allclose(got, want, rtol=8 * np.finfo(want.dtype).eps)
    else:
        np.testing.assert_array_equal(got, want)


def check(function, *inputs):
    with np.errstate(all="ignore"):
        want = function(*inputs)
    assert_same(function(*map(ow.asarray, inputs)), want)
    assert_same(ow.compile(function)(*inputs), want)


def small_numbers(shape):
    """No rounding of theirs turns a comparison, and their sums are exact."""

    def made(seed, dtype):
        return np.random.default_rng(seed).integers(-9, 10, shape).astype(dtype)

    return st.builds(made, st.integers(0, 99), st.sampled_from(TYPES))


@st.composite
def steps(draw, x, is_last):
    """A function that applies to `x`. Only the last may give what floats do not hold exactly."""
    kind = draw(st.sampled_from(["binary", "binary", "index", "reduce", "unary"]))
    if kind == "index":
        index = draw(arrays.basic_indices(x.shape, allow_newaxis=True))
        return lambda x: x[index]
    if kind == "unary":
        dtype = draw(st.sampled_from(["float32", "int32", "bool"]))
        others = [lambda x: x.T, lambda x: x.reshape(-1), lambda x: x.astype(dtype)]
        return draw(st.sampled_from([operator.neg, operator.invert, abs, *others]))
    if kind == "reduce":
        name = draw(st.sampled_from(["sum", "max", "min", "argmax", *["mean"] * is_last]))
        axis = draw(st.sampled_from([None, *range(-x.ndim, x.ndim)]))
        return operator.methodcaller(name, axis, keepdims=draw(st.booleans()))
    names = [name for name in ARITHMETIC + COMPARISONS if is_last or name != "truediv"]
    apply = getattr(operator, draw(st.sampled_from(names)))
    shapes = arrays.broadcastable_shapes(x.shape, max_dims=3, max_side=5)
    other = draw(st.sampled_from([3, 1, 0.5, True, np.int8(2)]) | shapes.flatmap(small_numbers))
    return (lambda x: apply(x, other)) if draw(st.booleans()) else (lambda x: apply(other, x))


@settings(max_examples=3 * settings().max_examples)
@given(st.data())
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_random_expressions(data):
    x = want = data.draw(arrays.array_shapes(min_dims=1, max_side=5).flatmap(small_numbers))
    chain = []
    for position in range(3):
        chain.append(data.draw(steps(want, is_last=position == 2)))
        try:
            want = standing_in(chain[-1](want))
        except (TypeError, ValueError):
            assume(False)

    def expression(x):
        return reduce(lambda x, step: step(x), chain, x)

    assert_same(expression(ow.asarray(x)), want)
    assert_same(ow.compile(expression)(x), want)


@settings(max_examples=3 * settings().max_examples)
@given(st.data())
def test_random_indices(data):
    shape = data.draw(arrays.array_shapes(min_side=0, max_side=7))
    x = np.arange(np.prod(shape), dtype=np.int32).reshape(shape)
    bound = st.none() | st.integers(-9, 9)
    beyond = st.builds(slice, bound, bound, st.sampled_from([None, 2, -1, -3, 2**40]))
    index = data.draw(arrays.basic_indices(shape, allow_newaxis=True) | beyond)
    check(lambda x: x[index], x)


@pytest.mark.parametrize("dtype", ["int8", "int64", "float32"])
def test_division_at_the_edges(dtype):
    edges = [np.inf, np.nan, 0.1] if dtype == "float32" else [np.iinfo(dtype).min]
    x = np.array([0, 1, -1, 3, -7, *edges], dtype)
    with np.errstate(all="ignore"):
        assert_same(ow.asarray(x[:, None]) // x, x[:, None] // x)
        assert_same(x[:, None] % ow.asarray(x), x[:, None] % x)


def test_the_sign_of_zero():
    check(lambda x: 1 / (x // -3), np.float32([-1, 0, -0.0]))
    check(lambda x: 1 / x.sum(1), np.float32([[-0.0], [0]]))


def test_products_and_powers():
    check(lambda x: (x[1:, ::2] * 2 - 1).T @ x[1:, :3], X[0])
    assert_same(
        X.astype(np.int8) @ ow.asarray([9] * 4, np.int8), X.astype(np.int8) @ np.int8([9] * 4)
    )
    check(lambda x: 2**x + abs(x) ** 0.5 + x**2 + x**3, X[0, 2])
    check(lambda x: x.mean((0, 2)), X.astype(np.uint8))


def test_comparisons_are_exact():
    assert (ow.asarray([2**24 + 1], np.int32) == float(2**24)).tolist() == [False]
    assert (ow.asarray(np.array([0.1])) == np.float32(0.1)).tolist() == [False]
    assert (ow.asarray(np.uint64([2**64 - 1, 0])) > np.int64(-1)).tolist() == [True, True]
    assert (ow.asarray([0, 255], np.uint8) < 300).tolist() == [True, True]
    assert (-1 == ow.asarray([0, 255], np.uint8)).tolist() == [False, False]  # noqa: SIM300


def test_float32_stands_in_for_float64_only_in_arithmetic():
    x = ow.asarray(np.array([0.1, 0.2]))
    assert [y.dtype for y in (x + x, -x, x.sum(), ow.asarray([1]) / 2)] == [np.float32] * 4
    assert [y.item() for y in (x[0], x.max(), x.reshape(2, 1).T[0, 1])] == [0.1, 0.2, 0.2]


def test_new_numbers_and_indices_cost_no_trace():
    from onnx_wgpu.operators.arrays import elementwise, views

    product = elementwise.compiled(np.multiply)
    x = ow.asarray(np.arange(80, dtype=np.float32).reshape(20, 4))
    for i in range(20):
        assert_same(x[i] * (i + 0.25), x.numpy()[i] * (i + 0.25))
        if i == 0:
            traces = product.stats.traces, views._indexed.stats.traces
    assert (product.stats.traces, views._indexed.stats.traces) == traces


def test_it_is_a_sequence_of_its_rows():
    x = ow.asarray(X)
    assert (len(x), [row.tolist() for row in x]) == (2, X.tolist())
    assert x.reshape((4, 6)).shape == x.reshape(4, -1).shape == (4, 6)
    with pytest.raises(TypeError, match="no length"):
        len(x.sum())


def test_numpys_own_functions_still_take_a_tensor():
    x, total = ow.asarray(X), np.zeros_like(X)
    alias = total
    total += x
    np.testing.assert_array_equal(alias, X)
    np.testing.assert_array_equal(np.sin(x), np.sin(X), strict=True)
    assert (float(np.sum(x)), float(np.mean(x)), int(np.argmax(x))) == (-12, -0.5, 23)
    assert np.allclose(x, X)
    assert np.reshape(x, (6, 4)).shape == (6, 4)


@pytest.mark.parametrize(
    ("mistake", "error", "words"),
    [
        (lambda x: x[2], IndexError, "index 2 is out of bounds for an axis of 2"),
        (lambda x: x[0, 0, 0, 0], IndexError, "more than 3 axes"),
        (lambda x: x[..., ...], IndexError, "more than one"),
        (lambda x: x[0.5], IndexError, "not an integer"),
        (lambda x: x[::0], ValueError, "must not be 0"),
        (lambda x: x[x > 0], ow.UnsupportedError, "ow.ops.compress"),
        (lambda x: x[[0, 1]], ow.UnsupportedError, "ow.ops.gather"),
        (lambda x: x[True], ow.UnsupportedError, "indexed by integers"),
        (lambda x: x + x.T, ValueError, "do not broadcast"),
        (lambda x: x.reshape(5), ValueError, "cannot reshape"),
        (lambda x: x.sum(3), ValueError, "axis 3 does not exist"),
        (lambda x: x.sum(dtype=np.int8), TypeError, "not `dtype`"),
        (lambda x: x[:0].max(), ValueError, "empty axis"),
        (lambda x: x.astype(np.uint8) + 256, ValueError, "256 is not a value of type uint8"),
        (lambda x: x.astype(np.int32) ** -1, ValueError, "negative powers"),
        (lambda x: x & x, TypeError, "bitwise_and"),
        (lambda x: x + "one", TypeError, "unsupported operand"),
    ],
)
def test_mistakes(mistake, error, words):
    for function in mistake, ow.compile(mistake):
        with pytest.raises(error, match=words):
            function(ow.asarray(X))
