"""Data as people have it gives the same result, and what is not data is refused."""

import numpy as np
import pytest

import onnx_wgpu as ow

FORMS = {
    "strided": lambda x: np.repeat(x, 2, axis=1)[:, ::2],
    "reversed": lambda x: x[::-1].copy()[::-1],
    "fortran": np.asfortranarray,
    "big-endian": lambda x: x.astype(">f4"),
    "read-only": lambda x: np.frombuffer(x.tobytes(), x.dtype).reshape(x.shape),
    "unaligned": lambda x: np.frombuffer(b"." + x.tobytes(), x.dtype, offset=1).reshape(x.shape),
    "list": lambda x: x.tolist(),
    "rows": tuple,
    "memoryview": memoryview,
    "torch": lambda x: pytest.importorskip("torch").tensor(x.T.copy(), requires_grad=True).T,
}


# Small tensors stay on the host until a kernel needs them.
@pytest.mark.parametrize("rows", [3, 50])
@pytest.mark.parametrize("form", FORMS)
def test_any_form_of_an_array(form, rows):
    x = np.arange(rows * 5, dtype=np.float32).reshape(rows, 5)
    result = ow.ops.sub(FORMS[form](x), 1)
    assert result.dtype == np.float32
    assert np.array_equal(result, x - 1)
    assert np.array_equal(ow.asarray(FORMS[form](x), np.int16), x)


@pytest.mark.parametrize("two", [2, 2.0, [2], np.float16(2), np.array(2, ">f2")])
def test_numbers_take_the_type_of_the_tensor(two):
    result = ow.ops.mul(two, np.arange(3, dtype=np.float16))
    assert (result.dtype, result.numpy().tolist()) == (np.float16, [0, 2, 4])


@pytest.mark.parametrize("axes", [[1], (-1,), 1, range(1, 2), [np.int64(1)], np.array([1], "i4")])
def test_any_form_of_axes(axes):
    result = ow.ops.reduce_sum(np.ones((2, 3), np.int32), axes=axes, keepdims=np.False_)
    assert result.numpy().tolist() == [3, 3]


@pytest.mark.parametrize("size", [3, 300])
def test_a_tensor_shares_no_memory_with_arrays(size):
    x = np.zeros(size, np.float32)
    tensor = ow.asarray(x)
    x += 1
    tensor.numpy()[:] = 2
    assert not tensor.numpy().any()


INTEGERS = np.arange(100, dtype=np.uint8)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ow.ops.add(INTEGERS, 0.5), "Add.*not a value of type uint8"),
        (lambda: ow.ops.add(INTEGERS, [0.5] * 100), "Add.*not a value of type uint8"),
        (lambda: ow.ops.add(INTEGERS, 300), "Add.*300"),
        (lambda: ow.ops.add(INTEGERS, INTEGERS[:7]), r"Add.*\[100\] and \[7\]"),
        (lambda: ow.ops.concat([INTEGERS, INTEGERS], axis=0), "one by one"),
        (lambda: ow.ops.arg_min(INTEGERS, axis=1), "ArgMin.*axis 1"),
        (lambda: ow.ops.arg_min(INTEGERS, dim=0), "no attribute 'dim'"),
        (lambda: ow.ops.mish(np.ones(3)), "float64"),
        (lambda: ow.asarray([[1], [2, 3]]), "cannot make a tensor"),
        (lambda: ow.asarray([1.0, None], np.float32), "object"),
        (lambda: ow.asarray(["1"], np.float32), "string"),
        (lambda: ow.asarray(INTEGERS, device="cuda"), "ow.Device"),
        (lambda: ow.Device(1.5), "part of a name"),
        (lambda: ow.Device("no such thing"), "there are"),
        (lambda: ow.Device.from_wgpu(None), "wgpu device"),
        (lambda: ow.Tensor.from_buffer(b"", [1], "uint8"), "wgpu buffer"),
        (lambda: ow.Tensor.from_buffer(ow.asarray(INTEGERS).to_buffer(), 4, "uint8"), "list"),
        (lambda: ow.Tensor.from_buffer(ow.asarray(INTEGERS).to_buffer(), [999], "f4"), "bytes"),
        (lambda: ow.Tensor.from_buffer(ow.asarray(INTEGERS).to_buffer(), [-1], "f4"), "negative"),
    ],
)
def test_a_mistake_is_named(call, message):
    with pytest.raises(ow.Error, match=message):
        call()
