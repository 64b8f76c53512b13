"""The random operators: their distributions, and when they repeat."""

import math

import numpy as np
import onnx
import onnxruntime
import pytest
from guarded import check, random_array

import onnx_wgpu as ow
from onnx_wgpu.bench import nodes
from onnx_wgpu.bench.models import LoadedModel
from onnx_wgpu.bench.oracle.randomness import threefry
from onnx_wgpu.compiler.schedule import Schedule
from onnx_wgpu.core.tuning import Tuning
from onnx_wgpu.export.capture import capture_model

COUNT = 200_000
X = np.zeros(50, np.float32)
TWINS = """g (float[N] x) => (float[N] a, float[N] b, float[2] c) {
    a = RandomNormalLike SEED (x) b = RandomNormalLike SEED (x)
    c = RandomUniform<shape = [2]>() }"""
LOOP = """g (float[N] x) => (float[6, N] rows) { trips = Constant<value_int = 6>()
    rows = Loop(trips, "") <body = b (int64 i, bool going) => (bool again, float[N] row) {
        again = Identity(going) row = RandomUniformLike<seed = 2.0>(x) }> }"""


def session(text, **options):
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 18]> {text}')
    return ow.InferenceSession(model, **options)


def history(model, lengths=(50, 50, 77, 50)):
    return [model.run(None, {"x": np.zeros(n, np.float32)}) for n in lengths]


def test_the_oracle_has_the_published_generator():
    assert np.concatenate(threefry(np.zeros(1, np.uint32), 0)).tolist() == [0x6B200159, 0x99BA4EFE]


@pytest.mark.parametrize(
    "op", ["RandomUniformLike", "RandomNormalLike", "Bernoulli", "Multinomial"]
)
def test_a_seed_gives_the_same_values_on_every_device(any_device, op):
    check(any_device, op, [random_array((131, 257), "float32")], {"seed": 0.1})


@pytest.mark.parametrize(
    ("op", "inputs", "attributes"),
    [
        ("RandomNormal", [], {"shape": [COUNT], "mean": 3.0, "scale": 0.5}),
        ("RandomUniform", [], {"shape": [4, COUNT // 4], "low": -2.0, "high": 5.0}),
        ("RandomNormalLike", [np.zeros(COUNT, np.int32)], {"dtype": 11}),
        ("RandomUniformLike", [np.zeros(COUNT, np.float32)], {}),
        ("Multinomial", [3 * random_array((1, 100), "float32")], {"sample_size": COUNT}),
        ("Dropout", [np.ones(COUNT, np.float32), np.array(0.75, "f"), np.array(True)], {}),
    ],
)
def test_the_distribution_is_that_of_onnx_runtime(op, inputs, attributes):
    node = nodes.make_node(op, inputs, {**attributes, "seed": 3}, opset=18, domain="", outputs=1)
    model = nodes.make_model([node], inputs, 18)
    model.ir_version = 10
    ours, theirs = (
        engine.InferenceSession(model.SerializeToString()).run(None, nodes.feeds(inputs))[0]
        for engine in (ow, onnxruntime)
    )
    assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
    ours, theirs = ours.ravel(), theirs.ravel()
    # Kolmogorov and Smirnov's test, at a significance of one in a million.
    below = [np.searchsorted(np.sort(x), theirs, "right") / COUNT for x in (ours, theirs)]
    assert abs(below[0] - below[1]).max() < math.sqrt(math.log(2e6) / COUNT)
    assert abs(np.corrcoef(ours[1:], ours[:-1])[0, 1]) < 5 / math.sqrt(COUNT)


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
def test_a_uniform_draw_never_rounds_to_its_upper_end(dtype):
    y = ow.ops.random_uniform(shape=[COUNT], dtype=dtype, low=4096.0, high=4224.0).numpy()
    assert 4096 <= y.min() < y.max() < 4224


def test_certain_outcomes_are_certain():
    chances = np.tile(np.array([0, 1], np.float32), COUNT)
    np.testing.assert_array_equal(ow.ops.bernoulli(chances), chances)
    logits = np.array([[-np.inf, 0, -np.inf, 1, -3e38]], np.float32)
    assert set(ow.ops.multinomial(logits, sample_size=COUNT).numpy().flat) == {1, 3}


@pytest.mark.parametrize("fuse", [True, False])
@pytest.mark.parametrize("seed", ["", "<seed = 5.0>"])
def test_every_node_and_every_run_is_new_in_one_trace(seed, fuse):
    model = session(TWINS.replace("SEED", seed), fuse=fuse)
    firsts = [tuple(output[:2]) for outputs in history(model) for output in outputs]
    assert len(set(firsts)) == len(firsts)
    assert model.stats()["traces"] == 1


@pytest.mark.parametrize(("seed", "repeats"), [("", False), ("<seed = 5.0>", True)])
def test_only_a_seed_repeats_in_a_new_session(seed, repeats):
    first, second = (history(session(TWINS.replace("SEED", seed))) for _ in range(2))
    assert {np.array_equal(a[0], b[0]) for a, b in zip(first, second, strict=True)} == {repeats}


def test_a_replay_plans_nothing(monkeypatch):
    model = session(TWINS.replace("SEED", ""))
    history(model, [50])
    monkeypatch.delattr(Schedule, "plan")
    history(model, [50])


def test_every_trip_of_a_loop_is_new():
    first, second = (np.vstack([y for (y,) in history(session(LOOP), [50] * 2)]) for _ in range(2))
    assert len(np.unique(first, axis=0)) == 12
    np.testing.assert_array_equal(first, second)


def test_a_draw_is_the_same_before_and_after_a_readback():
    model = session("""g (float[N] x) => (float[N] y, int64[1, M] places) {
        r = RandomNormalLike(x) positive = Relu(r) places = NonZero(positive) y = Add(r, x) }""")
    for y, places in history(model):
        assert places[0].tolist() == np.flatnonzero(y > 0).tolist()


@pytest.mark.parametrize("seed", [None, 1.0])
def test_every_call_of_an_operator_is_new(seed):
    assert len({ow.ops.random_normal_like(X, seed=seed).numpy().tobytes() for _ in range(4)}) == 4


def test_tuning_compares_the_same_draws(device):
    loaded = LoadedModel(session(TWINS.replace("SEED", "")), {"x": X}, device)
    assert loaded.mismatch(loaded.execute(Tuning()).outputs) is None


def test_an_export_refuses_them_by_name():
    with pytest.raises(ow.UnsupportedError, match="RandomNormalLike draws random numbers"):
        capture_model("g", session(TWINS.replace("SEED", "")), {"x": X})


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ow.ops.random_normal(shape=[2, -1]), "negative"),
        (lambda: ow.ops.random_normal_like(np.zeros(3, np.int32)), "draws floats"),
        (lambda: ow.ops.random_uniform(shape=[2], low=2, high=1), "not a finite range"),
        (lambda: ow.ops.multinomial(X), "batch, class"),
        (lambda: ow.ops.dropout(X, 1.0, True), "below 1"),
    ],
)
def test_bad_arguments(call, message):
    with pytest.raises(ow.InvalidArgumentError, match=message):
        call()
