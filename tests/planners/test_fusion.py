"""What fusion joins, and what it keeps apart. No device is needed."""

import pytest

from onnx_wgpu.compiler.choices import Target
from onnx_wgpu.compiler.fusion import Fusion
from onnx_wgpu.compiler.tracer import fixed_plan
from onnx_wgpu.compiler.value import Input, Value, apply
from onnx_wgpu.core.capabilities import Capabilities
from onnx_wgpu.core.dtypes import FLOAT16, FLOAT32, INT32, INT64, UINT8
from onnx_wgpu.core.plan import PARAMETER_BYTES
from onnx_wgpu.operators.linalg.matmul import matmul
from onnx_wgpu.operators.quantization.matmul_nbits import matmul_nbits

BASELINE = Capabilities()


def inputs(*shapes, dtype=FLOAT32):
    return [Value(shape, dtype, Input(i)) for i, shape in enumerate(shapes)]


def steps(*outputs):
    fusion = Fusion(outputs, BASELINE)
    return [type(step.call).__name__ if step.call else "map" for step in fusion.steps]


def plan(*outputs, capabilities=BASELINE):
    return fixed_plan(outputs, Target(capabilities))[0]


@pytest.fixture
def product():
    return matmul(*inputs((32, 16), (16, 32)))


@pytest.mark.parametrize("dtype", [FLOAT16, INT64, UINT8])
def test_the_only_reader_of_a_result_joins_its_store(product, dtype):
    assert steps((product * product + 1.0).astype(dtype).reshape([1024])) == ["MatMul"]


def test_a_result_that_others_need_is_stored_as_it_is(product):
    assert steps(product, -product) == ["MatMul", "map"]
    assert steps(product + 1.0, -product) == ["MatMul", "map", "map"]
    assert steps(product + product.permute([1, 0])) == ["MatMul", "map"]


def test_a_part_of_a_result_does_not_join_its_store(product):
    assert steps(-product.narrow(0, 0, 8)) == ["MatMul", "map"]


def test_a_result_read_as_another_type_does_not_join_its_store(product):
    assert steps(apply("bitcast", product, dtype=INT32) + 1) == ["MatMul", "map"]


def test_views_of_views_are_one_copy_and_a_reshape_is_none():
    (x,) = inputs((4, 6, 8))
    assert steps(x.permute([2, 0, 1]).narrow(0, 7, 4, -2).broadcast_to([3, 4, 4, 6])) == ["map"]
    assert steps(x.reshape([24, 8])) == []


def test_a_map_that_is_broadcast_is_computed_once():
    row, table = inputs((8,), (100, 8))
    assert steps(apply("exp", row) + table) == ["map", "map"]


def test_a_sum_of_many_is_cut_where_bindings_run_out():
    first, *rest = inputs(*[(10,)] * 16)
    assert [len(d.bindings) for d in plan(sum(rest, first)).dispatches] == [7, 7, 7]


def test_a_view_of_many_operands_keeps_within_the_parameters():
    rank = 18
    first, *rest = inputs(*([2] * (rank - ones) + [1] * ones for ones in range(12)))
    y = sum(rest, first).permute(range(rank)[::-1])
    dispatches = plan(y, capabilities=Capabilities(storage_buffers=32)).dispatches
    assert len(dispatches) == 2
    assert all(len(dispatch.parameters) * 4 <= PARAMETER_BYTES for dispatch in dispatches)


def test_weights_too_large_to_unpack_are_read_packed():
    n, k = 150_000, 1024
    x, scales = inputs((1, k), (n, k // 32))
    codes = Value((n, k // 32, 16), UINT8, Input(2))
    assert FLOAT32.nbytes(n * k) > BASELINE.buffer_bytes
    assert steps(matmul_nbits(x, codes, scales, K=k, N=n, block_size=32)) == ["MatVec"]
