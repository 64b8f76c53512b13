"""Mistakes in an operator's code that would otherwise give wrong results silently."""

import pytest

from onnx_wgpu.compiler.value import Input, Value
from onnx_wgpu.core.dtypes import FLOAT32
from onnx_wgpu.operators.elementwise.logic import is_inf
from onnx_wgpu.operators.registry import find_operator, operator

X = Value((3,), FLOAT32, Input(0))


@pytest.mark.parametrize(
    "test", [lambda: X < 0, lambda: X >= X, lambda: (X > 0) & (X <= 1), lambda: X == 0]
)
def test_a_comparison_of_values_picks_no_branch(test):
    with pytest.raises(TypeError, match="item"):
        bool(test())


def test_an_operators_comparison_may_be_an_optional_input():
    assert all(find_operator("IsInf").apply([X], {"detect_negative": 0}))


def test_an_operator_cannot_be_declared_twice():
    with pytest.raises(ValueError, match="IsInf is declared twice"):
        operator("IsInf")(lambda x: x)
    assert find_operator("IsInf").function is is_inf
