"""Plans for large tensors, which need no device."""

from dataclasses import replace
from math import prod

import pytest
from guarded import shapes_and_axes
from hypothesis import given, settings
from hypothesis import strategies as st

from onnx_wgpu.compiler.choices import Target
from onnx_wgpu.compiler.tracer import fixed_plan
from onnx_wgpu.compiler.value import Input, Value, constant
from onnx_wgpu.core.capabilities import Capabilities
from onnx_wgpu.core.dtypes import FLOAT16, FLOAT32
from onnx_wgpu.core.errors import UnsupportedError
from onnx_wgpu.kernels.reduction import reducers
from onnx_wgpu.kernels.reduction.problem import Problem, Slices
from onnx_wgpu.kernels.reduction.schedule import Schedule
from onnx_wgpu.kernels.reduction.select import fits
from onnx_wgpu.operators.reductions.normalization import mean_variance_normalization
from onnx_wgpu.operators.reductions.reduce import reduce_l2

LARGE = Capabilities(64, 2**31 - 1, 2**36, 48 << 10, 1024)


def l2_plan(shape, axes, capabilities=LARGE, dtype=FLOAT32):
    y = reduce_l2(Value(shape, dtype, Input(0)), constant(axes))
    return fixed_plan([y], Target(capabilities))[0]


def mvn_plan(shape, axes, capabilities=LARGE, dtype=FLOAT32):
    y = mean_variance_normalization(Value(shape, dtype, Input(0)), axes=axes)
    return fixed_plan([y], Target(capabilities))[0]


def test_neighbouring_axes_merge_and_so_become_aligned():
    slices = Slices.of((8, 64, 128, 130), (0, 2, 3), FLOAT32)
    assert (slices.count, slices.row_length, slices.rows.size) == (64, 16640, 8)
    assert slices.is_aligned


def test_states_that_fill_workgroup_memory_leave_no_room_for_the_mailbox():
    """wgpu does not check that limit, and Dawn and browsers do."""
    slices, reducer = Slices.of((1 << 16, 8), [0], FLOAT32), reducers.norm(FLOAT32)
    schedule = Schedule("teams", 256, 4, 128, 2, splits=8, combine="last-workgroup")
    roomy = replace(Capabilities(), workgroup_bytes=(16 << 10) + 32)
    assert fits(Problem(slices, reducer, roomy), schedule)
    assert not fits(Problem(slices, reducer, Capabilities()), schedule)


def test_a_slow_compiler_is_not_given_the_fold_twice():
    slow = replace(LARGE, compiles_slowly=True)
    assert l2_plan((1, 1 << 24), [1], slow).variant == "rows-split+second-pass"


@pytest.mark.parametrize("shape", [(1 << 20, 23), (4096, 4096), (148, 511, 7), (64, 256, 1023)])
def test_slices_that_a_workgroup_can_keep_are_read_once(shape):
    assert len(mvn_plan(shape, [1], dtype=FLOAT16).dispatches) == 1


def test_row_lengths_share_few_shaders():
    plans = [l2_plan((1024, length), [1]) for length in (*range(1, 513), *range(513, 99_000, 193))]
    assert len({dispatch.shader.source for plan in plans for dispatch in plan.dispatches}) <= 24


@settings(max_examples=150)
@given(shapes_and_axes(max_elements=1 << 26), st.sampled_from([FLOAT32, FLOAT16]), st.data())
def test_plans_keep_to_webgpu_limits_and_need_little_scratch(problem, dtype, data):
    shape, axes = problem
    plan = data.draw(st.sampled_from([l2_plan, mvn_plan]))(shape, axes, Capabilities(), dtype)
    assert sum(plan.scratch_bytes) <= 0.05 * dtype.nbytes(prod(shape)) + (1 << 20)
    for dispatch in plan.dispatches:
        assert max(dispatch.grid) <= 65_535
        assert len(dispatch.bindings) <= 7
        assert any(f"WORKGROUP_SIZE = {size}u" in dispatch.shader.source for size in (64, 128, 256))


def test_many_small_slices_are_not_split_into_much_scratch():
    assert l2_plan((16, 51_776, 2), [0, 2]).scratch_bytes == ()


def test_a_tensor_above_the_binding_limit_is_bound_in_windows():
    (dispatch,) = l2_plan((64, 1024, 768), [1], Capabilities()).dispatches
    assert dispatch.bindings == ((0, 0), (0, 128 << 20), (1, 0))


def test_too_many_windows_are_refused():
    with pytest.raises(UnsupportedError, match="bindings"):
        l2_plan((1 << 14, 1 << 14), [1], Capabilities())
