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
from onnx_wgpu.core.dtypes import BFLOAT16, FLOAT16, FLOAT32
from onnx_wgpu.core.errors import UnsupportedError
from onnx_wgpu.kernels.reduce.slices import Slices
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
    assert slices.access == "aligned"


@pytest.mark.parametrize(
    ("shape", "axes", "variant"),
    [
        ((4096, 4095), [1], "rows"),
        ((1, 1 << 24), [1], "rows-mailed"),
        ((1 << 20, 15), [0], "periodic-split+merge"),
        ((1 << 17, 3), [0], "strided-mailed"),
        ((1 << 16, 512), [0], "columns-split+merge"),
        ((257, 4095), [0], "strided"),
        ((64, 1024, 768), [1], "columns"),
        ((1 << 22, 1, 2), [2], "short"),
        ((3, 1 << 20, 7), [0, 2], "gathered"),
        ((1 << 17, 2, 3), [1], "gathered"),
    ],
)
def test_each_class_of_shape_gets_its_variant(shape, axes, variant):
    assert l2_plan(shape, axes).variant == variant


@pytest.mark.parametrize(
    ("shape", "axes", "dtype", "variant"),
    [
        ((32768, 31), [0], FLOAT32, "strided-mailed+flat"),
        ((148, 511, 7), [1], FLOAT16, "banded"),
        ((1 << 18, 23), [1], FLOAT16, "staged"),
        ((1 << 20, 3, 5), [1], FLOAT32, "staged"),
        ((127, 4095, 33), [0, 2], FLOAT16, "rows+flat"),
        ((65, 4, 43620, 3), [1, 3], BFLOAT16, "staged"),
        ((256, 65535), [0], FLOAT32, "banded"),
        ((1, 1 << 22), [1], FLOAT32, "rows-split+apply"),
    ],
)
def test_each_class_of_normalization_gets_its_variant(shape, axes, dtype, variant):
    assert mvn_plan(shape, axes, dtype=dtype).variant == variant


@pytest.mark.parametrize(
    ("shape", "axes", "dtype", "variant"),
    [
        ((1, 1 << 18), [1], FLOAT32, "rows-met"),
        ((32768, 31), [0], FLOAT32, "banded-met"),
        ((4, 1025, 16, 191), [0, 2], BFLOAT16, "banded"),
        ((1, 1 << 24), [1], FLOAT32, "rows-revisited"),
        ((1 << 17, 65), [0], FLOAT16, "periodic-relayed"),
    ],
)
def test_workgroups_meet_only_where_all_run_at_once(shape, axes, dtype, variant):
    capabilities = replace(LARGE, concurrent_workgroups=128)
    assert mvn_plan(shape, axes, capabilities, dtype).variant == variant
    few = replace(LARGE, concurrent_workgroups=8)
    assert not mvn_plan(shape, axes, few, dtype).variant.endswith(("met", "revisited", "relayed"))


def test_states_that_fill_workgroup_memory_leave_no_room_for_the_mail():
    """wgpu does not check that limit, and Dawn and browsers do."""
    roomy = replace(Capabilities(), workgroup_bytes=(16 << 10) + 32)
    assert l2_plan((1 << 16, 2), [0], roomy, BFLOAT16).variant == "periodic-mailed"
    assert l2_plan((1 << 16, 2), [0], Capabilities(), BFLOAT16).variant == "periodic-split+merge"


def test_a_slow_compiler_is_not_given_the_fold_twice():
    slow = replace(LARGE, compiles_slowly=True)
    assert l2_plan((1, 1 << 24), [1], slow).variant == "rows-split+merge"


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
