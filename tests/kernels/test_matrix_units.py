"""Products and attention on matrix units: the adapter's own, and others' in emulation."""

from dataclasses import replace
from unittest import mock

import numpy as np
import onnx
import pytest
from emulated_units import ADAPTERS, emulating, like
from guarded import check, guarded, random_array, run
from hypothesis import given, settings
from hypothesis import strategies as st
from narrow_products import (
    EXACT,
    check_attention,
    check_gemm,
    check_integer_conv,
    check_integers,
    check_nbits,
    nbits_problem,
    whole,
)

import onnx_wgpu as ow
from onnx_wgpu.bench.cases.reader import Reading, Selection
from onnx_wgpu.bench.suites import add_suite
from onnx_wgpu.bench.variants import Computation
from onnx_wgpu.gpu import native
from onnx_wgpu.gpu.matrix_units import with_directives

ODD = st.sampled_from([5, 17, 33, 67, 131])


@pytest.fixture(autouse=True, scope="module")
def _needs_units(device):
    if not {"f16", "i8"} <= {unit.operand for unit in device.executor.capabilities.matrix_units}:
        pytest.skip("needs Dawn, and an adapter with matrix units for float16 and for bytes")


@given(ODD, ODD, ODD)
def test_halves_at_odd_sizes(cramped_device, m, k, n):
    assert check_gemm(cramped_device, m, k, n, splits=1) == "matmul-units-64-halves"


@pytest.mark.parametrize("transposed", [(0, 0), (1, 1)])
@settings(max_examples=10)
@given(ODD, ODD, ODD)
def test_aligned_halves_move_in_pieces(device, transposed, m, k, n):
    ran = check_gemm(
        device, 8 * (m // 4), 8 * k, 8 * (n // 4), transposed, tile="units-64", splits=1
    )
    assert ran == "matmul-units-64-halves"


@pytest.mark.parametrize(
    ("tile", "sizes", "splits"),
    [
        ("units-128", (136, 200, 264), 1),
        ("units-128-light", (131, 199, 133), 2),
        ("units-64x128", (130, 72, 264), 1),
    ],
)
def test_every_tile(device, tile, sizes, splits):
    ran = check_gemm(device, *sizes, tile=tile, splits=splits)
    assert ran == f"matmul-{tile}-halves" + "-split+merge" * (splits > 1)


@pytest.mark.parametrize("transposed", [(0, 0), (1, 1)])
@settings(max_examples=6)
@given(ODD, ODD, ODD)
def test_odd_halves_are_repacked(device, transposed, m, k, n):
    ran = check_gemm(device, m, k, n, transposed, tile="units-64", splits=1, repack="always")
    assert ran.startswith("copy")
    assert ran.endswith("+matmul-units-64-halves")


def test_repacked_batches_keep_their_broadcast(device):
    inputs = [whole((3, 1, 21, 35)), whole((2, 35, 19), 1)]
    assert "copy" in check(device, "MatMul", inputs, tolerance=EXACT, splits=1, repack="always")


def test_sums_are_float32(device):
    """float16 would stop counting at 2,048, and overflow on the way back down."""
    a = np.ones((8, 8192), np.float16)
    b = np.repeat(np.float16([63, -63, 1, 1]), 2048)[:, None].repeat(8, axis=1)
    (y,), ran = run(device, "MatMul", [a, b], splits=1)
    assert "units" in ran
    np.testing.assert_array_equal(y, np.full((8, 8), 4096))


def test_einsum_takes_them_and_rounds_only_its_result(device):
    a, b, c = whole((33, 40)) * 64, whole((17, 40), 1) * 64, whole((17, 5), 2) / 4096
    (y,), ran = run(device, "Einsum", [a, b, c], {"equation": "ij,kj,kl"}, splits=1)
    sums = a.astype(float) @ b.T
    assert "units" in ran
    assert np.abs(sums).max() > 65504
    np.testing.assert_array_equal(y, (sums @ c).astype(np.float16))


def test_batches_and_tensors_of_several_bindings(cramped_device):
    inputs = [whole((3, 1, 200, 72)), whole((2, 72, 72), 1)]
    assert "units" in check(cramped_device, "MatMul", inputs, tolerance=EXACT, splits=1)


@given(ODD, ODD, ODD)
def test_bytes_at_odd_sizes(device, m, k, n):
    assert check_integers(device, (m, k), (k, n), splits=1) == "matmul-units-64-bytes"


def test_bytes_in_batches_with_a_split_depth(device):
    shapes, types = ((2, 1, 130, 208), (3, 208, 132)), ("int8", "uint8")
    ran = check_integers(device, *shapes, types, tile="units-128-light", splits=2)
    assert ran == "matmul-units-128-light-bytes-split+merge"


def test_a_convolution_of_bytes_pads_with_the_zero_point(device):
    assert "conv-units-64-bytes" in check_integer_conv(device, 5, 13, 7, group=2, splits=1)


@pytest.mark.parametrize(
    ("channels", "side", "kernel", "attributes", "loader"),
    [
        (7, 7, 3, {}, ""),
        (12, 6, 1, {}, ""),
        (13, 12, 1, {"group": 2}, "-pieces"),
        (24, 7, 1, {}, "-taps"),
        (24, 11, 3, {"group": 2, "strides": [2, 1], "dilations": [1, 2]}, "-taps"),
    ],
)
def test_convolutions(device, channels, side, kernel, attributes, loader):
    x = whole((3, channels * attributes.get("group", 1), side, side))
    inputs = [x, whole((70, channels, kernel, kernel), 1), whole((70,), 2)]
    attributes = attributes | {"pads": [kernel // 2] * 4}
    ran = check(device, "Conv", inputs, attributes, tolerance=EXACT, splits=1, repack="always")
    assert ran.endswith(f"conv-units-64-halves{loader}")


def test_a_transposed_convolution_takes_taps_too(device):
    inputs, attributes = [whole((2, 16, 9)), whole((16, 11, 4), 1)], {"strides": [3]}
    ran = check(device, "ConvTranspose", inputs, attributes, tolerance=EXACT, repack="always")
    assert "conv-units-64-halves-taps" in ran


def test_quantized_weights_are_rounded_only_if_the_accuracy_level_permits(device):
    a = random_array((67, 96), "float16")
    problem = nbits_problem(a, 37, 0, has_zeros=True)
    assert check_nbits(device, *problem, splits=1) == "matmul-units-64-mixed-codes"
    problem = nbits_problem(a, 37, 4, has_zeros=True)
    assert check_nbits(device, *problem, held_to=2, splits=1) == "matmul-units-64-halves-codes"
    with pytest.raises(AssertionError, match="values differ"):
        check_nbits(device, *problem, held_to=0, splits=1)


@pytest.mark.parametrize(
    ("k", "layout", "loader"),
    [
        (384, {"bits": 8, "block_size": 128, "has_zeros": True}, "-codes"),
        (192, {"block_size": 64}, "-codes"),
        (80, {"block_size": 16}, ""),
        (96, {"bits": 2}, ""),
    ],
)
def test_layouts_of_quantized_weights(device, k, layout, loader):
    problem = nbits_problem(random_array((39, k), "float16"), 70, 0, **layout)
    assert check_nbits(device, *problem, splits=2) == f"matmul-units-64-mixed{loader}-split+merge"


@pytest.mark.parametrize(
    ("m", "k", "n", "layout"),
    [
        (5, 32, 3, {}),
        (16, 2344, 36, {"has_zeros": True}),
        (17, 1024, 69, {"bits": 8, "block_size": 128, "has_zeros": True}),
        (32, 1104, 40, {"block_size": 16}),
    ],
)
def test_a_few_vectors(cramped_device, device, m, k, n, layout):
    problem = nbits_problem(random_array((m, k), "float16"), n, 4, **layout)
    assert check_nbits(device, *problem, held_to=2) == "matvec-units"
    assert check_nbits(device, *problem, held_to=0, variant="skinny") == "matvec-skinny"
    assert check_nbits(cramped_device, *problem, held_to=2).startswith("matvec")


@pytest.mark.parametrize(("threads", "n"), [(1, 70), (98_304, 1000), (98_304, 9)])
def test_a_few_vectors_on_every_grid(device, threads, n):
    problem = nbits_problem(random_array((9, 608), "float16"), n, 4, has_zeros=True)
    assert check_nbits(device, *problem, held_to=2, threads=threads) == "matvec-units"


def test_a_few_vectors_through_a_gate(device):
    text = """<ir_version: 10, opset_import: ["": 23, "com.microsoft": 1]>
        g (float16[19,288] x, uint8[38,9,16] a, uint8[38,9,16] b, float16[342] s, float16[19,38] c)
        => (float16[19,38] y) {
            gate = com.microsoft.MatMulNBits<K=288, N=38, block_size=32, accuracy_level=4>(x, a, s)
            up = com.microsoft.MatMulNBits<K=288, N=38, block_size=32, accuracy_level=4>(x, b, s)
            opened = Max(gate, c)
            y = Sub(opened, up) }"""
    a, b = (random_array((38, 9, 16), "uint8", seed, 255) for seed in (1, 2))
    x, c = np.sign(random_array((19, 288), "float16")), random_array((19, 38), "float16").round()
    session = ow.InferenceSession(onnx.parser.parse_model(text), device=device)
    with (
        guarded(device),
        mock.patch.object(device.executor, "run", wraps=device.executor.run) as ran,
    ):
        (y,) = session.run(None, {"x": x, "a": a, "b": b, "s": np.ones(342, "e"), "c": c})
    assert ran.call_args.args[0].variant == "matvec-units"
    gate, up = (
        x.astype("f") @ (np.stack([w & 15, w >> 4], -1).reshape(38, -1) - 8.0).T for w in (a, b)
    )
    np.testing.assert_array_equal(y, np.maximum(gate, c) - up)


@settings(max_examples=8)
@given(ODD, st.sampled_from([1, 37, 64, 127]))
def test_attention_at_odd_lengths(device, queries, keys):
    assert check_attention(device, queries, keys, (32, 32)).startswith("attention-units")


@pytest.mark.parametrize(("sizes", "workgroups"), [((130, 70), 1), ((64, 64), 1024)])
def test_attention_with_masks_wide_heads_and_splits(device, sizes, workgroups):
    ran = check_attention(device, 45, 201, sizes, masked=True, workgroups=workgroups)
    assert "attention-units" in ran
    assert ("attention-merge" in ran) == (workgroups > 1)


def rising_scores(device, sizes, slope):
    """Half of the queries meet ever larger scores, so that their running sums must be scaled."""
    q, k = (whole((1, 2, n, sizes[0]), n) / 8 for n in (70, 150))  # float32 holds their scores.
    q[..., 0], k[..., 0] = np.resize([1, -1], 70), slope * np.arange(150)
    inputs = [q, k, random_array((1, 2, 150, sizes[1]), "float16")]
    return check(device, "Attention", inputs, {"scale": 1.0}, workgroups=1)


@pytest.mark.parametrize("slope", [0.1, 0.35, 4])
def test_attention_whose_scores_keep_rising(device, slope):
    assert "units" in rising_scores(device, (8, 40), slope)


def test_scores_beyond_the_range_of_float16(device):
    q, k, v = (random_array((2, 4, 33, 32), "float16", seed) for seed in range(3))
    assert "units" in check(device, "Attention", [q * 300, k[:, :2] * 300, v[:, :2]])


def test_wider_types_stay_off_them(device):
    for dtype in ("float32", "bfloat16"):
        x = random_array((1, 1, 40, 40), dtype)
        assert "units" not in check(device, "MatMul", [x, x], tolerance={"magnitude": 40})


def test_an_adapter_that_lists_none_takes_the_plain_kernel(device, baseline_device):
    assert baseline_device.executor.capabilities.matrix_units == ()
    without = replace(device.executor.capabilities, matrix_units=())
    own = ow.Device._with_capabilities(device.wgpu_device, without)
    assert check_gemm(own, 33, 17, 5, tile="units-64") == "matmul-32"


@pytest.mark.parametrize("adapter", ["nvidia", "apple"])
def test_the_units_of_other_adapters(device, adapter):
    own = emulating(adapter, device)
    assert check_gemm(own, 72, 88, 136, splits=1) == "matmul-units-64-halves"
    assert "attention-units" in check_attention(own, 37, 70, (64, 40))
    assert "attention-units" in rising_scores(own, (72, 40), 0.35)
    if adapter == "nvidia":
        problem = nbits_problem(random_array((9, 288), "float16"), 37, 4, has_zeros=True)
        assert check_nbits(own, *problem, held_to=2) == "matvec-units"
        assert check_integers(own, (67, 144), (144, 68), splits=1) == "matmul-units-64-bytes"


@pytest.mark.parametrize("adapter", ADAPTERS)
def test_dawn_accepts_the_shaders_for_other_adapters(device, adapter):
    """Only a pipeline is checked against the adapter's list, so a module may have any shape."""
    add_suite(reading := Reading(Selection(match="narrow")), "patterns")
    capabilities, own = like(adapter, device.executor.capabilities), device.wgpu_device
    sources = {
        dispatch.shader.source
        for case in reading.selected()
        for _, plan in Computation.of(case).plans(capabilities, lambda x: x == "units-64x128")
        for dispatch in plan.dispatches
        if "units" in dispatch.variant
    }
    assert len(sources) >= 6
    for source in sources:
        code = native.engine(own).subgroups_directive + with_directives(source, own.features)
        native.call(own, lambda code=code: own.create_shader_module(code=code))


def test_an_infinite_factor_of_two_halves_stays_infinite(device):
    q, k = (random_array((1, 1, 40, 32), "float16", seed) for seed in (0, 1))
    v = np.ones_like(k)
    v[0, 0, 3, 0] = np.inf
    (y,), ran = run(device, "Attention", [0 * q, k, v])
    assert "units" in ran
    assert np.isposinf(y[..., 0]).all()

    x = np.ones((40, 64), np.float16)
    x[:, 5] = np.inf
    weights = [np.full((40, 2, 16), 0xAA, np.uint8), np.full(80, 0.25, np.float16)]
    attributes = {"K": 64, "N": 40, "block_size": 32}
    (y,), ran = run(device, "MatMulNBits", [x, *weights], attributes, domain="com.microsoft")
    assert "units" in ran
    assert np.isposinf(y).all()
