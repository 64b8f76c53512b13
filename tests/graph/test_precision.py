"""`precision="float16"`: what it rounds, what it leaves, and everywhere that it must reach."""

import pickle

import numpy as np
import onnxruntime as ort
import pytest
from small_models import noise, parse, plans

import onnx_wgpu as ow

#: float16 takes 2049 for 2048, and has neither the sum nor the bias.
X = np.full((8, 8), 2049, np.float32)
AFFINE = parse(
    "g(float[n, 8] x) => (float[n, 8] y) { p = MatMul(x, w) y = Add(p, b) }", w=X / 256, b=0.25
)
EXACT, ROUNDED = 2049 * 2049 / 32 + 0.25, 2048 * 2048 / 32 + 0.25


def halved(x):
    return x.astype(np.float16).astype(np.float32)


def only_value(session, x=X):
    (y,) = session.run(None, {"x": x})
    assert y.dtype == np.float32
    (value,) = np.unique(y)
    return value


@pytest.mark.parametrize("rows", [1, 8])
def test_operands_are_rounded_only_when_asked_and_the_rest_is_float32(rows):
    assert only_value(ow.InferenceSession(AFFINE, precision="float16"), X[:rows]) == ROUNDED
    assert only_value(ow.InferenceSession(AFFINE), X[:rows]) == pytest.approx(EXACT, rel=1e-6)


def test_an_operand_beyond_float16_overflows():
    assert only_value(ow.InferenceSession(AFFINE, precision="float16"), X * 32) == np.inf


def test_weights_are_rounded_once_and_a_product_rounds_for_the_next():
    text = """g(float[n, 16] x) => (float[n, 16] y) {
        a = Gemm<transB = 1>(x, w) b = Relu(a) y = MatMul(b, w) }"""
    x, w = np.round(noise(24, 16) * 50), np.round(noise(16, 16) * 2) * np.float32(1 + 2**-13)
    session = ow.InferenceSession(parse(text, w=w), precision="float16")
    wanted = halved(np.maximum(x @ halved(w).T, 0)) @ halved(w)
    np.testing.assert_array_equal(session.run(None, {"x": x})[0], wanted)
    (plan,) = plans(session, {"x": x})
    assert len(plan.dispatches) == 3
    assert [data.dtype.name for data in plan.constants] == ["float16"]


def test_positions_times_frequencies_stay_float32():
    model = parse("g(float[n, 1] x) => (float[n, 8] y) { y = MatMul(x, w) }", w=X[:1] / 256)
    assert only_value(ow.InferenceSession(model, precision="float16"), X[:, :1]) == 2049**2 / 256


def test_a_convolution():
    text = "g(float[1, 8, 2, 4] x) => (float[1, 8, 2, 4] y) { y = Conv(x, w, b) }"
    model = parse(text, w=X.reshape(8, 8, 1, 1) / 256, b=np.full(8, 0.25, np.float32))
    session = ow.InferenceSession(model, precision="float16")
    assert only_value(session, X.reshape(1, 8, 2, 4)) == ROUNDED


def test_the_body_of_a_loop():
    text = """g(float[8, 8] x, int64 trips) => (float[8, 8] y) {
        y = Loop(trips, "", x) <body = step(int64 i, bool go, float[8, 8] last)
            => (bool on, float[8, 8] next) { on = Identity(go) next = MatMul(x, w) }> }"""
    session = ow.InferenceSession(parse(text, w=X / 256), precision="float16")
    (y,) = session.run(None, {"x": X, "trips": np.int64(40)})
    np.testing.assert_array_equal(y, np.full((8, 8), ROUNDED - 0.25))


def test_attention_takes_matrix_units_where_there_are_any(device):
    model = parse(
        "g(float[1, 2, n, 32] x) => (float[1, 2, n, 32] y) { y = Attention(x, x, x) }", 23
    )
    feeds = {"x": halved(noise(1, 2, 37, 32))}
    exact, narrow = ow.InferenceSession(model), ow.InferenceSession(model, precision="float16")
    np.testing.assert_allclose(narrow.run(None, feeds), exact.run(None, feeds), atol=1e-5)
    on_units = ["units" in plans(session, feeds)[0].variant for session in (exact, narrow)]
    assert on_units == [False, bool(device.executor.capabilities.matrix_units)]


def test_it_survives_pickling():
    session = pickle.loads(pickle.dumps(ow.InferenceSession(AFFINE, precision="float16")))
    assert only_value(session) == ROUNDED


def test_the_patch_gives_it_to_each_session():
    with ow.patch_onnxruntime(precision="float16"):
        assert only_value(ort.InferenceSession(AFFINE.SerializeToString())) == ROUNDED
        assert only_value(ow.InferenceSession(AFFINE)) != ROUNDED


@pytest.mark.parametrize("wrong", ["float32", "half", "", 16, np.float16])
def test_any_other_is_refused(wrong):
    with pytest.raises(ow.InvalidArgumentError, match="precision must be 'float16' or None"):
        ow.InferenceSession(AFFINE, precision=wrong)
    with pytest.raises(ow.InvalidArgumentError, match="precision must be"):
        ow.patch_onnxruntime(precision=wrong)
    assert not hasattr(ort.InferenceSession.__init__, "__wrapped__")
