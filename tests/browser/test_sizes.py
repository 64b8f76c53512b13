"""Ranges, branches, and feeds that stay on the GPU."""

import json
from itertools import product
from pathlib import Path

import numpy as np
import pytest
from export_samples import BRANCHES, HOURGLASS, export, write_text_model
from in_a_page import assert_matches, load, run

import onnx_wgpu as ow
from benchmarks.web.chromium import Site
from onnx_wgpu.core.symbolic.formulas import OPERATIONS

PAIR = """g (float[n, 3] a, float[n] b, float[n, m] c) => (float[n, 3] y, int64[2] shape)
    <int64[1] one = {1}> { column = Unsqueeze(b, one)  y = Mul(a, column)  shape = Shape(c) }"""
OUTCOMES = """(source) => Promise.all(new Function(`return ${source}`)().map((feeds) =>
  model.run({ a: new Float32Array(6), b: new Float32Array(2), c: new Float32Array(8), ...feeds })
    .then(({ shape }) => Array.from(shape.data, Number), ({ message }) => message)))"""
random = np.random.default_rng(0)


def noise(*shape):
    return random.standard_normal(shape, np.float32)


@pytest.fixture
def opened(page, site, tmp_path):
    """Exports a model and loads it in the page. Returns its session."""

    def open_model(text, flags):
        export(path := write_text_model(tmp_path, text), "-o", tmp_path / "out", *flags.split())
        load(page, site)
        return ow.InferenceSession(path)

    return open_model


def test_sizes_in_any_order_give_what_python_gives(page, opened):
    session = opened(HOURGLASS, "--size batch=1..3 --size height=2..20 --size width=2..70")
    for shape in (1, 2, 2, 2), (3, 2, 20, 70), (2, 2, 6, 34), (1, 2, 18, 4), (3, 2, 20, 70):
        assert_matches(page, session, {"x": noise(*shape)})
    with pytest.raises(Exception, match="fails on such feeds, as in: Add"):
        run(page, {"x": noise(1, 2, 5, 4)})
    assert_matches(page, session, {"x": noise(2, 2, 4, 4)})


def test_branches_and_counts_that_depend_on_data(page, opened):
    session = opened(BRANCHES, "--size n=0..50")
    for x, mode in product([noise(50), noise(7), np.float32([-1, -2]), noise(1), noise(0)], (1, 5)):
        assert_matches(page, session, {"x": x, "mode": np.array(mode)})


def test_a_fixed_input_is_not_fed(page, opened):
    opened(BRANCHES, "--size n=4 --fix mode=1")
    assert page.evaluate("model.inputs") == [{"name": "x", "dtype": "float32", "shape": [4]}]
    assert run(page, {"x": np.float32([1, -2, 3, -4])})[0].tolist() == [2, 4]


def test_loops_and_recurrent_layers(page, opened):
    text = """g (float[steps, 1, 2] x, float limit) => (float[steps, 1, 1, 2] y, float total)
        <float[1, 2, 2] w = {1, -1, 0.5, 2}, int64 most = {3}, float one = {1}, bool go = {1}> {
        y = RNN<hidden_size = 2>(x, w, w)
        total = Loop(most, go, one) <body = b (int64 i, bool c, float s) => (bool d, float t) {
            t = Add(s, s)  d = Less(t, limit) }> }"""
    session = opened(text, "--size steps=2..30")
    for steps, limit in (2, 0), (30, 3), (11, 99):
        assert_matches(page, session, {"x": noise(steps, 1, 2), "limit": np.array(limit, "f")})


def test_shapes_are_inferred_or_refused_by_name(page, opened):
    opened(PAIR, "--size n=2..5 --size m=1..4")
    assert page.evaluate("[model.sizes, model.inputs[2].shape]") == [
        {"n": [2, 5], "m": [1, 4]},
        ["n", "m"],
    ]
    wanted = {
        "{}": [2, 4],
        "{c: {data: new Float32Array(2), dims: [2, 1]}}": [2, 1],
        "{c: {data: new Float32Array(6), shape: BigInt64Array.of(2n, 3n)}}": [2, 3],
        "{c: new Float32Array(10)}": 'input "c" has m = 5, and was exported for 1..4',
        "{c: new Float32Array(7)}": "its data does not tell the sizes",
        "{a: new Float32Array(3)}": 'input "a" has n = 1, and was exported for 2..5',
        "{c: {data: new Float32Array(8), dims: [2, 3]}}": "so it needs 6 values, not 8",
        "{c: {data: new Float32Array(8), dims: [8]}}": "with the shape [n,m], not [8]",
        "{c: {data: new Float32Array(5), dims: [2, 2.5]}}": "not [2,2.5]",
        "{c: {data: new Float32Array(8), dims: [4, 2], shape: [2, 4]}}": "but the dims [4,2]",
        "{a: {data: new Float32Array(9), dims: [3, 3]}, b: {data: Float32Array.of(1, 2),"
        " dims: [2]}}": 'input "b" has n = 2, and another has 3',
    }
    outcomes = page.evaluate(OUTCOMES, f"[{', '.join(wanted)}]")
    for outcome, part in zip(outcomes, wanted.values(), strict=True):
        assert outcome == part if isinstance(part, list) else part in outcome


ON_DEVICE = """async () => {
  const { COPY_SRC, COPY_DST, STORAGE } = GPUBufferUsage, { device } = model;
  const upload = (numbers, usage = COPY_SRC, owner = device) => {
    const buffer = owner.createBuffer({ size: 4 * numbers.length, usage: usage | COPY_DST });
    owner.queue.writeBuffer(buffer, 0, Float32Array.from(numbers));
    return buffer;
  };
  const feeds = { a: upload([1, 2, 3, 4, 5, 6]), b: Float32Array.of(2, 3), c: new Float32Array(2) };
  feeds.b = { data: upload(feeds.b, COPY_SRC | STORAGE), shape: [2] };
  const first = await model.run(feeds, { onDevice: true });
  const second = await model.run({ ...feeds, a: first.y }, { onDevice: ["y"] });
  const read = async (a) =>
    [...(await model.run({ ...feeds, a, b: Float32Array.of(1, 1) })).y.data];
  const failure = (a, options) => model.run({ ...feeds, a }, options).catch((e) => e.message);
  const foreign = await (await navigator.gpu.requestAdapter()).requestDevice();
  const destroyed = upload([1, 2, 3, 4, 5, 6]);
  destroyed.destroy();
  const failures = await Promise.all([
    failure(upload([1, 2])), failure(upload([1, 2, 3, 4, 5, 6], STORAGE)), failure(destroyed),
    failure(upload([1, 2, 3, 4, 5, 6], COPY_SRC, foreign)), failure(first.y, { onDevice: ["z"] }),
  ]);
  const kinds = [first.shape, second.y, second.shape].map(({ data }) => data.constructor.name);
  return [await read(first.y), await read(second.y), kinds, failures];
}"""


def test_feeds_and_outputs_stay_on_the_gpu(page, opened):
    opened(PAIR, "--size n=2..5 --size m=1..4")
    first, second, kinds, failures = page.evaluate(ON_DEVICE)
    assert (first, second) == ([2, 4, 6, 12, 15, 18], [4, 8, 12, 36, 45, 54])
    assert kinds == ["GPUBuffer", "GPUBuffer", "BigInt64Array"]
    parts = "needs 24 bytes, not 8", "COPY_SRC", "destroyed", "WebGPU failed", 'no output "z"'
    for message, part in zip(failures, parts, strict=True):
        assert part in message


def test_formulas_have_the_values_that_they_have_in_python(page):
    integers, floats = [-7, -2, 0, 3, 12, 1 << 40], [-2.5, -0.75, 0.5, 1.5, 0.1, 3e38, np.inf]
    on_integers = "//", "%"
    cases = [
        (op, a, b)
        for op in OPERATIONS
        for a, b in product(integers + floats * (op not in on_integers), repeat=2)
    ]
    evaluate = """async (cases) => {
      const { evaluate } = await import("/stages.js");
      return JSON.parse(cases)
        .map(([op, a, b]) => evaluate([["number", a], ["number", b], [op, 0, 1]], [])[2]);
    }"""
    with Site(Path(ow.__file__).parent / "export/web/source") as source:
        page.goto(str(source))
        got = page.evaluate(evaluate, json.dumps(cases).replace("Infinity", '"Infinity"'))
    for (op, a, b), value in zip(cases, got, strict=True):
        assert value == pytest.approx(OPERATIONS[op](a, b), 1e-15, 0, nan_ok=True), (op, a, b)
