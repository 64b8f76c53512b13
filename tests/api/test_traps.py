"""What a NumPy user would try first."""

import inspect
import operator
import pydoc

import numpy as np
import pytest

import onnx_wgpu as ow
from onnx_wgpu import ops

X = np.arange(100, dtype=np.float32).reshape(4, 25)


def test_a_tensor_of_one_element_is_its_value():
    total = ops.reduce_sum(X)
    assert (total.ndim, total.size, ow.asarray(X).size) == (2, 1, 100)
    assert (total.item(), int(total), float(total)) == (4950.0, 4950, 4950.0)
    assert ops.greater(total, 0).item() is True
    assert not ops.less(total, 0)
    assert int(ow.asarray([2**62 + 1])) == 2**62 + 1
    assert [type(ow.asarray(1, name).item()) for name in ("bfloat16", "int4")] == [float, int]


@pytest.mark.parametrize("size", [0, 2])
def test_any_other_tensor_is_neither_true_nor_false(size):
    tensor = ow.asarray(np.zeros(size, bool))
    with pytest.raises(ValueError, match="neither true nor false"):
        bool(tensor)
    for convert in (int, float, ow.Tensor.item):
        with pytest.raises(ow.InvalidArgumentError, match="not one number"):
            convert(tensor)


@pytest.mark.parametrize("compare", [operator.eq, operator.ne])
def test_comparing_a_tensor_compares_its_values(compare):
    one = ow.asarray(1)
    for other in (1, 1.0, True, np.int64(1), np.bool_(1), np.array(1), [1], (1,), one):
        assert compare(one, other).item() is compare(other, one).item() is compare(1, 1)
    assert compare(np.array([1, 2]), one).tolist() == [compare(1, 1), compare(2, 1)]


def test_a_tensor_is_a_key_and_is_unlike_what_holds_no_numbers():
    one, same = ow.asarray(1), ow.asarray(1)
    assert {one: "one", same: "same"}[same] == "same"
    assert one not in (None, "one")


def test_a_numpy_scalar_takes_the_type_of_the_tensor():
    np.testing.assert_array_equal(ops.mul(np.sqrt(4), X), 2 * X, strict=True)
    np.testing.assert_array_equal(ops.clip(X, np.int64(3), 5), X.clip(3, 5), strict=True)
    small = ow.asarray([1, 2], np.uint8)
    assert ops.add(small, np.int64(3)).numpy().tolist() == [4, 5]
    for number in (np.int64(256), np.int64(-1), np.float32(0.5)):
        with pytest.raises(ow.InvalidArgumentError, match="Add, input 1"):
            ops.add(small, number)


def test_a_numpy_scalar_with_no_tensor_to_match_keeps_its_type():
    assert ops.quantize_linear(X, np.float32(1), np.int8(0)).dtype == np.int8
    assert ops.add(2, np.float16(1)).dtype == np.float16


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: ops.softmax(X, 1), r"softmax\(input, axis=\.\.\.\)"),
        (lambda: ops.cast(X, np.int32), r"cast\(input, to="),
        (lambda: ops.concat(X, X, 0), r"concat\(\*inputs, axis="),
        (lambda: ops.einsum("ij->i", X), "equation="),
    ],
)
def test_an_attribute_by_position(call, words):
    with pytest.raises(ow.InvalidArgumentError, match=f"by name, and not by position: .*{words}"):
        call()


def test_help_shows_operators_only():
    assert dir(ops) == ops.__all__
    page = pydoc.render_doc(ops, renderer=pydoc.plaintext)
    assert "arg_min(data: TensorLike, *, axis: int = 0," in page
    for internal in ("PACKAGE CONTENTS", "SUBMODULES", "registry", "compiler."):
        assert internal not in page
    assert [n for n in dir(ops) if "Value" in str(inspect.signature(getattr(ops, n)))] == []
