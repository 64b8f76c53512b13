"""Python floats beside integer tensors."""

import numpy as np
import pytest

import onnx_wgpu as ow


@pytest.mark.parametrize(
    ("op", "dtype", "number"),
    [
        ("div", "uint8", 255.0),
        ("div", "int64", np.float32(255)),
        ("div", "int32", [255.0]),
        ("mul", "uint8", 2.0),
        ("sub", "uint32", 255.0),
        ("add", "int16", 1.0),
    ],
)
def test_a_float_that_would_get_integer_arithmetic_is_refused(op, dtype, number):
    with pytest.raises(ow.InvalidArgumentError, match="cast the tensor to float32"):
        getattr(ow.ops, op)(np.array([200], dtype), number)


def test_a_whole_float_serves_where_it_changes_nothing():
    image = np.uint8([200, 7])
    assert ow.ops.greater(image, 100.0).numpy().tolist() == [True, False]
    assert ow.ops.clip(image, 10.0, 99.0).numpy().tolist() == [99, 10]
    assert ow.ops.add(np.int64([200]), 1.0).item() == 201
    assert ow.ops.div(image, 2).numpy().tolist() == [100, 3]
