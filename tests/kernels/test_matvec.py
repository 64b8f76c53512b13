"""MatMulNBits with few rows, and what fuses into it."""

import re
from unittest import mock

import numpy as np
import onnx
import onnxruntime
import pytest
from guarded import check, guarded, random_array, run
from hypothesis import given, settings
from hypothesis import strategies as st

import onnx_wgpu as ow
from onnx_wgpu.core.capabilities import Capabilities
from onnx_wgpu.core.dtypes import FLOAT32
from onnx_wgpu.kernels.call import Context
from onnx_wgpu.kernels.matvec.planner import Codes, MatVec
from onnx_wgpu.kernels.operands import Operand, Storage
from onnx_wgpu.operators.registry import MICROSOFT

EXACT = {"exact": True}


def whole(shape, dtype, seed):
    """Small whole numbers make every order of summation exact."""
    return random_array(shape, "int8", seed, spread=3).astype(dtype)


def problem(m, k, n, bits=4, block_size=32, dtype="float32", zeros=None):
    blocks = -(-k // block_size)
    points = {
        None: None,
        "packed": random_array((n, -(-blocks * bits // 8)), "uint8", 3, 255),
        "floats": whole((n, blocks), dtype, 4) / 2 + 7,
    }
    packed = random_array((n, blocks, block_size * bits // 8), "uint8", 1, 255)
    inputs = [whole((m, k), dtype, 0), packed, whole((n * blocks,), dtype, 2) / 64, points[zeros]]
    return inputs, {"K": k, "N": n, "bits": bits, "block_size": block_size}


@settings(max_examples=12)
@given(
    st.sampled_from([1, 1, 2, 7, 19]),
    st.sampled_from([20, 96, 580, 4356]),
    st.sampled_from([1, 37, 68]),
    st.sampled_from([4, 8]),
    st.sampled_from([16, 32, 128]),
    st.sampled_from(["float32", "float16"]),
    st.sampled_from([None, "packed", "floats"]),
)
def test_any_sizes(any_device, m, k, n, bits, block_size, dtype, zeros):
    inputs, attributes = problem(m, k, n, bits, block_size, dtype, zeros)
    inputs += [None, whole((n,), dtype, 5)]
    ran = check(any_device, "MatMulNBits", inputs, attributes, domain=MICROSOFT, tolerance=EXACT)
    assert ran == ("matvec" if m == 1 else "matvec-skinny")


@pytest.mark.parametrize(("n", "threads"), [(71, 1), (2061, 49_152), (1031, 49_152), (3, 98_304)])
def test_long_rows_with_every_team(device, n, threads):
    inputs, attributes = problem(1, 4356, n, zeros="packed")
    options = {"domain": MICROSOFT, "tolerance": EXACT, "threads": threads}
    assert check(device, "MatMulNBits", inputs, attributes, **options) == "matvec"


@pytest.fixture
def dots_device(device):
    if not device.executor.capabilities.packed_dots:
        pytest.skip("needs dot4I8Packed")
    return device


@pytest.mark.parametrize(
    ("k", "n", "threads", "layout"),
    [
        (20, 3, 1, {}),
        (580, 71, 1, {"zeros": "packed", "dtype": "float16"}),
        (2880, 37, 1, {"zeros": "floats", "block_size": 128}),
        (4096, 19, 1, {}),
        (8292, 9, 1, {"zeros": "packed"}),
        (16_900, 5, 98_304, {}),
    ],
)
def test_packed_dots_keep_16_bits_of_each_piece(dots_device, k, n, threads, layout):
    inputs, attributes = problem(1, k, n, **layout)
    sizes = np.repeat(2.0 ** (np.arange(k) % 7 - 3), 32)[:k]
    inputs[0] = (random_array((1, k), "float32") * sizes).astype(inputs[0].dtype)
    wide = [x if x is None or x.dtype == np.uint8 else x.astype("f") for x in inputs]
    node = {"domain": MICROSOFT, "threads": threads}
    (y,), ran = run(dots_device, "MatMulNBits", inputs, attributes | {"accuracy_level": 4}, **node)
    (exact,), _ = run(dots_device, "MatMulNBits", wide, attributes, **node)
    assert ran == "matvec-dots"
    # Integers of 8 bits would be off by a hundredth.
    np.testing.assert_allclose(y, exact, np.finfo(y.dtype).eps, 1e-4 * np.sqrt(np.mean(exact**2)))


@pytest.mark.parametrize("odd", [np.inf, -np.inf, np.nan, 3e38, 1e-30, 0])
def test_packed_dots_have_the_range_of_float32(dots_device, odd):
    (x, packed, scales, _), attributes = problem(1, 96, 24)
    x[0] = np.sign(x) * (np.arange(96) // 32 == 1) * (odd if np.isfinite(odd) else 1)
    x[0, 40], inputs = odd, [x, packed, scales / 64]
    (y,), ran = run(
        dots_device, "MatMulNBits", inputs, attributes | {"accuracy_level": 4}, domain=MICROSOFT
    )
    codes = np.stack([packed & 15, packed >> 4], -1).reshape(24, 3, 32) - 8.0
    with np.errstate(invalid="ignore"):
        exact = ((codes * inputs[2].reshape(24, 3, 1)).reshape(24, 96) * x).sum(1)
    assert ran == "matvec-dots"
    np.testing.assert_allclose(y[0], exact, rtol=1e-5)


@pytest.mark.parametrize(
    ("m", "n", "threads"),
    [(8, 260, 1), (9, 131, 2000), (4, 131, 2000), (32, 12, 1500), (3, 9, 9000)],
)
def test_several_vectors_with_every_team(device, m, n, threads):
    inputs, attributes = problem(m, 2308, n, zeros="packed")
    options = {"domain": MICROSOFT, "tolerance": EXACT, "threads": threads}
    assert check(device, "MatMulNBits", inputs, attributes, **options) == "matvec-skinny"


@pytest.mark.parametrize("dtype", ["float32", "float16"])
@pytest.mark.parametrize(("m", "as_rows"), [(1, 1), (5, 1), (18, 1), (1, 0), (5, 0)])
def test_stored_floats_and_an_infinite_one(device, m, as_rows, dtype):
    x, weights = abs(whole((m, 328), dtype, 0)) + 1, whole((36, 328), dtype, 1)
    weights[7, -1] = np.inf
    text = f"""<ir_version: 10, opset_import: ["": 23]>
        g ({dtype.removesuffix("32")}[{m},328] x) => (y) {{ y = Gemm<transB={as_rows}>(x, w) }}"""
    model = onnx.parser.parse_model(text)
    model.graph.initializer.append(
        onnx.numpy_helper.from_array(weights if as_rows else weights.T, "w")
    )
    session, executor = ow.InferenceSession(model, device=device), device.executor
    with guarded(device), mock.patch.object(executor, "run", wraps=executor.run) as ran:
        (y,) = session.run(None, {"x": x})
    assert ran.call_args.args[0].variant.startswith("matvec")
    np.testing.assert_array_equal(y, (x.astype("d") @ weights.astype("d").T).astype(dtype))


def test_a_nan_stays_in_its_row_and_its_vector(device):
    (x, packed, scales, _), attributes = problem(3, 100, 9)
    x[1, 0] = scales[4 * 5] = np.nan
    (y,), _ = run(device, "MatMulNBits", [x, packed, scales], attributes, domain=MICROSOFT)
    np.testing.assert_array_equal(np.isnan(y), np.logical_or.outer([0, 1, 0], np.arange(9) == 5))


GATED = """<ir_version: 10, opset_import: ["": 23, "com.microsoft": 1]>
    g (float[{m},580] x, float[{gain}] gain, uint8[37,19,16] a, uint8[37,19,16] b, float[703] s,
       float[703] t, float[37] bias) => (float[{m},37] y{more}) {{
        unit = RMSNormalization<epsilon=0.5>(x, gain)
        gate = com.microsoft.MatMulNBits<K=580, N=37, block_size=32>(unit, a, s)
        up = com.microsoft.MatMulNBits<K=580, N=37, block_size=32>({other}, b, t, "", "", bias)
        opening = Sigmoid(gate)
        opened = Mul(gate, opening)
        y = Mul(opened, up) }}"""


@pytest.mark.parametrize(
    ("change", "dispatches"),
    [
        ({}, 1),
        ({"m": 3}, 2),
        ({"other": "x"}, 2),
        ({"more": ", float[1,37] gate"}, 2),
        ({"m": 3, "gain": "3,580"}, 2),
    ],
    ids=["one vector", "three", "two inputs", "the gate is wanted", "a gain for each vector"],
)
def test_a_norm_and_a_gate_fuse_where_they_may(device, change, dispatches):
    text = GATED.format_map({"m": 1, "gain": 580, "other": "unit", "more": ""} | change)
    model = onnx.parser.parse_model(text).SerializeToString()
    theirs, ours = onnxruntime.InferenceSession(model), ow.InferenceSession(model, device=device)
    feeds = {
        arg.name: random_array(arg.shape, "uint8" if "uint8" in arg.type else "float32", seed, 255)
        for seed, arg in enumerate(theirs.get_inputs())
    }
    feeds["s"], feeds["t"] = feeds["s"] / 100, feeds["t"] / 100
    with guarded(device):
        actual = ours.run(None, feeds)
    assert ours.stats()["dispatches"] == dispatches
    for got, want in zip(actual, theirs.run(None, feeds), strict=True):
        np.testing.assert_allclose(got, want, rtol=1e-4, atol=1e-5)


def test_a_team_stages_no_more_than_workgroup_memory_holds():
    """wgpu does not check that limit, and Dawn and browsers do."""

    def team_size(workgroup_bytes):
        codes = Codes(rows=3, depth=8192, bits=4, block_size=32)
        inputs = [Operand.stored(Storage(1 << 16), FLOAT32, 1 << 14) for _ in range(3)]
        context = Context(Capabilities(workgroup_bytes=workgroup_bytes))
        MatVec(1, codes).plan(context, inputs, [context.scratch(FLOAT32, 3)])
        return int(re.search(r"TEAM_SIZE = (\d+)", context.launches[0].shader.source)[1])

    assert (team_size(16 << 10), team_size(32 << 10)) == (64, 128)


@pytest.mark.parametrize("level", [0, 4])
@pytest.mark.parametrize("size", [1e20, 1e37, 1e-30])
def test_a_fused_norm_has_the_range_of_float32(device, size, level):
    text = GATED.format(m=1, gain=580, other="unit", more="").replace("epsilon=0.5", "epsilon=0.0")
    text = text.replace("K=580", f"K=580, accuracy_level={level}")
    session = ow.InferenceSession(onnx.parser.parse_model(text), device=device)
    feeds = {
        arg.name: random_array(arg.shape, "uint8" if "uint8" in arg.type else "float32", seed, 255)
        for seed, arg in enumerate(session.get_inputs())
    }
    feeds["s"], feeds["t"] = feeds["s"] / 100, feeds["t"] / 100
    (usual,), (scaled,) = (session.run(None, feeds | {"x": feeds["x"] * n}) for n in (1, size))
    # At level 4 only one of the two is rounded to integers.
    atol = 1e-4 * abs(usual).max() if level else 1e-5
    np.testing.assert_allclose(scaled, usual, rtol=1e-4, atol=atol)
    assert session.stats()["dispatches"] == 2
