"""Values that fusion could change, and must not."""

import numpy as np
import pytest
from small_models import noise, parse

import onnx_wgpu as ow


def run(body, feeds, outputs="y", device=None, **weights):
    model = parse(f"g({', '.join(feeds)}) => ({outputs}) {{ {body} }}", opset=26, **weights)
    return ow.InferenceSession(model, device=device).run(None, feeds)


@pytest.mark.parametrize(
    ("dtype", "twin", "code"),
    [("float32", "int32", 6), ("int32", "float32", 1), ("float16", "uint16", 4)],
)
def test_a_kernels_result_is_read_as_bits(device, dtype, twin, code):
    x = np.array([[1, 2, 3], [4, 5, 7]], dtype)
    (y,) = run(
        f"m = ReduceMax(x, last) b = BitCast<to = {code}>(m) y = Max(b, b)", {"x": x}, last=[1]
    )
    assert y.tobytes() == x.max(1).view(twin).tobytes()


def test_special_values_pass_through_a_fused_load_and_store(any_device):
    x = np.array([np.nan, np.inf, -np.inf, -0.0, 0.0, 1.5], np.float32)
    body = "h = Cast<to = 10>(x) n = Neg(h) p = Gather(n, order) y = Cast<to = 1>(p)"
    (y,) = run(body, {"x": x}, device=any_device, order=np.arange(6)[::-1])
    np.testing.assert_array_equal(y, -x[::-1])
    np.testing.assert_array_equal(np.signbit(y[:5]), np.signbit(-x[:0:-1]))


def test_outputs_may_be_inputs_constants_and_one_another(any_device):
    x, w = noise(3, 5), noise(70)
    body = "a = Identity(x) b = Flatten<axis = 0>(x) c = Neg(x) d = Identity(c) e = Identity(w)"
    results = run(body, {"x": x}, "a, b, c, d, e, x, w", any_device, w=w)
    for got, want in zip(results, [x, x.reshape(1, 15), -x, -x, w, x, w], strict=True):
        np.testing.assert_array_equal(got, want, strict=True)


def test_a_long_chain(baseline_device):
    body = " ".join(f"t{i + 1} = Add(t{i}, {'one' if i % 3 else 't0'})" for i in range(300))
    x = np.arange(5, dtype=np.float32)
    (y,) = run(body, {"t0": x}, "t300", baseline_device, one=1.0)
    np.testing.assert_array_equal(y, 101 * x + 200)


def test_attention_keeps_the_type_of_dequantized_queries(device):
    x = np.rint(noise(1, 2, 4, 8)).astype(np.int8)
    k, v = noise(1, 2, 8, 4).astype(np.float16), noise(1, 2, 4, 8).astype(np.float16)
    body = """q = DequantizeLinear<output_dtype = 10>(x, half) p = MatMul(q, k) w = Softmax(p)
        y = MatMul(w, v)"""
    (y,) = run(body, {"x": x, "k": k, "v": v}, half=0.5)
    weights = np.exp(x * 0.5 @ k)
    assert y.dtype == np.float16
    np.testing.assert_allclose(y, weights / weights.sum(-1, keepdims=True) @ v, 1e-3, 1e-5)


@pytest.mark.parametrize(
    ("body", "formula"),
    [
        ("y = Sub(x, x)", lambda x, z: x - x),
        ("a = Add(x, big) y = Sub(a, big)", lambda x, z: (x + z) - z),
        ("a = Sub(x, z) y = Add(z, a)", lambda x, z: z + (x - z)),
        ("a = Add(x, z) y = Sub(x, a)", lambda x, z: x - (x + z)),
        ("a = Round(x) d = Sub(a, x) y = Add(x, d)", lambda x, z: x + (np.rint(x) - x)),
    ],
)
def test_terms_do_not_cancel_as_they_would_in_algebra(device, body, formula):
    x = np.array([np.nan, np.inf, -np.inf, 0, 1.3, 2.5, -7.6, 3e38], np.float32)
    z = np.full(8, 1.5 * 2**23, np.float32)
    (y,) = run(body, {"x": x, "z": z}, big=z[0])
    with np.errstate(invalid="ignore"):
        np.testing.assert_array_equal(y, formula(x, z))


def test_a_group_of_one_keeps_its_nan(device):
    x = np.array([[np.nan], [np.inf], [7]], np.float32)
    (y,) = run("y = MeanVarianceNormalization<axes = [1]>(x)", {"x": x})
    np.testing.assert_array_equal(y, [[np.nan], [np.nan], [0]])
