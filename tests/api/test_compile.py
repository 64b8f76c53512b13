"""`ow.compile`: one trace for all sizes, and nothing frozen that came as an argument."""

import gc
import pickle
import weakref
from typing import NamedTuple

import numpy as np
import onnx
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import onnx_wgpu as ow
from onnx_wgpu.bench import oracle

HEADER = '<ir_version: 10, opset_import: ["": 18]>'
X = np.arange(-6, 6, dtype=np.float32).reshape(3, 4)


@ow.compile
def snake(x, *, alpha=1.0):
    """Its own words."""
    return x + ow.ops.sin(alpha * x) ** 2 / alpha


def test_it_is_traced_once_for_all_sizes_and_fused():
    for alpha in 1.0, 2.0:
        for x in X, np.tile(X, (5, 3)), X.T:
            assert_allclose(snake(x, alpha=alpha), x + np.sin(alpha * x) ** 2 / alpha, atol=1e-5)
    assert (snake.stats.traces, snake.stats.dispatches) == (2, 6)
    assert (snake.__doc__, pickle.loads(pickle.dumps(snake))) == ("Its own words.", snake)


def test_resizing_and_normalizing_images():
    mean, spread = np.float32([124, 116, 104]), np.float32([58, 57, 59])

    @ow.compile
    def prepared(image):
        small = ow.ops.resize(image.astype(np.float32), sizes=[24, 24], axes=[0, 1], mode="linear")
        return ow.ops.transpose((small - mean) / spread, perm=[2, 0, 1])[None]

    random = np.random.default_rng(0)
    for count in range(1, 201):
        image = random.integers(0, 256, (8 + count, 8 + count * 37 % 200, 3), np.uint8)
        before, result = prepared.stats.dispatches, prepared(image)
        assert prepared.stats.dispatches - before <= 2
        if count % 50 == 16:
            inputs = [image.astype(np.float32), None, None, np.array([24, 24, 3])]
            (small,) = oracle.expected("Resize", inputs, {"mode": "linear"})
            assert_allclose(result[0], ((small - mean) / spread).transpose(2, 0, 1), atol=1e-4)
    assert prepared.stats.traces <= 3


class Pair(NamedTuple):
    low: object
    high: object


def test_nested_arguments_and_results():
    @ow.compile
    def described(given, bias=None, *, scale):
        x = given["pair"].high * scale + given["rest"][0]
        extremes = Pair(x.min(), x.max())
        return {"extremes": extremes, "shape": x.shape, "rest": [bias, "text", x.size / 8, 0.5]}

    for x in X, X[:2]:
        result = described({"pair": Pair(None, x), "rest": [ow.asarray(1)]}, scale=np.full(4, 2))
        assert [y.item() for y in result["extremes"]] == [-11, 2 * x.max() + 1]
        assert (type(result["extremes"]), result["shape"]) == (Pair, x.shape)
        assert result["rest"] == [None, "text", x.size / 8, 0.5]
    assert described.stats.traces == 1


def test_numbers_by_position_vary_and_keywords_are_told_apart():
    shifted = ow.compile(lambda x, by, rows: ow.ops.mul(ow.ops.reshape(x, [rows, -1]), by) + by)
    for by, rows in (0.5, 2), (1.5, 3), (-2.0, 6):
        assert_array_equal(shifted(X, by, rows), X.reshape(rows, -1) * by + by, strict=True)
    assert shifted.stats.traces == 1
    times = ow.compile(lambda x, *, by: x * by)
    ones = np.ones(2, np.int32)
    assert [times(ones, by=by).dtype for by in (1, 1.0, np.int64(1))] == ["i4", "f4", "i8"]
    assert [np.signbit(times(X[2], by=by).numpy()[0]) for by in (0.0, -0.0)] == [False, True]


def test_sizes_serve_as_numbers():
    def scaled(x):
        rows, width = x.shape
        return (
            x * width**-0.5 / np.sqrt(rows) + len(x) + ow.asarray(x.shape).sum() + np.arange(width)
        )

    compiled = ow.compile(scaled)
    for x in X, X.T, X[:1]:
        assert_allclose(compiled(x), scaled(x), rtol=1e-6)


def test_it_nests_and_may_run_a_session():
    model = "g (float[n, 4] x) => (float[n, 4] y) <float[4] w = {1, 2, 3, 4}> { y = Mul(x, w) }"
    session = ow.InferenceSession(onnx.parser.parse_model(HEADER + model))
    prepare = ow.compile(lambda x: x.astype(np.float32) - 1)

    @ow.compile
    def whole(x):
        (y,) = session.run(None, {"x": prepare(x)})
        return y.argmax(1)

    for x in X.astype(np.int32), np.tile(X, (2, 1)).astype(np.int32):
        assert_array_equal(whole(x), ((x - 1) * [1, 2, 3, 4]).argmax(1))
    assert (whole.stats.traces, whole.stats.dispatches, session.stats()["runs"]) == (1, 2, 0)
    with pytest.raises(ow.InvalidArgumentError, match=r"input 'x': expected the shape \['n', 4\]"):
        whole(X.T)


def test_a_branch_on_contents_follows_them():
    def halved(x):
        trips = 0
        while x.max() > 1:
            x, trips = x / 2, trips + 1
        return (x, trips) if trips else x * x.min().item()

    compiled = ow.compile(halved)
    for x in X, X * 4, X / 8, X / 16, X:
        np.testing.assert_equal(np.asarray(compiled(x)[0]), halved(x)[0])
        assert type(compiled(x)) is (tuple if x.max() > 1 else ow.Tensor)
    head = ow.compile(lambda x, count: x[: int(count)])
    assert [head(X, ow.asarray(count)).shape for count in (1, 2)] == [(1, 4), (2, 4)]


def test_a_product_is_not_computed_again_after_a_branch(device, monkeypatch):
    @ow.compile
    def clipped(x):
        y = x @ x.T
        return -y if y.max() > 0 else y

    plans, run = [], device.executor.run
    monkeypatch.setattr(
        device.executor, "run", lambda *given: plans.append(given[0]) or run(*given)
    )
    assert_array_equal(clipped(X), -(X @ X.T))
    assert [each.shader.name for each in plans[-1].dispatches] == ["map/map"]


def test_random_numbers_are_drawn_at_every_call():
    noise = ow.compile(lambda: ow.ops.random_uniform(shape=[8]))
    assert noise().tolist() != noise().tolist()


def test_what_it_closes_over_is_copied_and_goes_with_it():
    class Layer:
        def __init__(self):
            self.weights, self.bias = ow.asarray(np.ones((4, 20), np.float32)), np.ones(20, "f4")
            self.compiled = ow.compile(self.forward)

        def forward(self, x):
            return x @ self.weights + self.bias

        @ow.compile
        def negated(self, x):
            return -x

    layer = Layer()
    assert_array_equal(layer.compiled(X), X.sum(1, keepdims=True) + layer.bias)
    gone = weakref.ref(layer)
    del layer
    gc.collect()
    assert gone() is None
    assert_array_equal(Layer().negated(X), -X)


def test_the_tensors_choose_the_device(baseline_device):
    there, add = ow.asarray(X, device=baseline_device), ow.compile(lambda a, b: a + b)
    assert add(X, there).device is (there + X).device is baseline_device
    with pytest.raises(ow.InvalidArgumentError, match="different devices"):
        add(ow.asarray(X), there)


def test_a_bad_index_in_it_raises_when_the_result_is_read():
    result = ow.compile(lambda x, i: ow.ops.gather(x, i) + 1)(X, np.array([0, 3]))
    with pytest.raises(ow.InvalidArgumentError, match="Gather"):
        (result * 2).numpy()


@pytest.mark.parametrize(
    ("mistake", "words"),
    [
        (lambda x: x.numpy(), "no contents for NumPy"),
        (lambda x: x.tolist(), "no contents for NumPy"),
        (lambda x: np.sin(x), "no contents for NumPy"),
        (lambda x: x.to_buffer(), "no contents for NumPy"),
        (lambda x: x if x > 0 else -x, r"shape \(3, 4\) is neither true nor false"),
        (lambda x: {x}, "returns Tensors and numbers, .* not a set"),
        (lambda x: ow.ops.add(x, x.astype(np.int32)), "Add.*cast one to the other"),
        (lambda x: ow.compile(lambda *, s: x)(s=set()), "a set cannot be an argument"),
    ],
)
def test_mistakes(mistake, words):
    with pytest.raises(ow.InvalidArgumentError, match=words):
        ow.compile(mistake)(X)


def test_a_tensor_that_escapes_is_refused():
    kept = []
    ow.compile(kept.append)(X)
    (escaped,) = kept
    assert "traced" in repr(escaped)
    for use in np.asarray, abs, ow.ops.neg, ow.asarray, lambda x: ow.compile(lambda: x + 1)():
        with pytest.raises(ow.InvalidArgumentError, match="return it from the function"):
            use(escaped)
