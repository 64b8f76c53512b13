"""One trace serves all sizes, and what came before changes no bit of a result."""

import gc
import os
from random import Random

import numpy as np
import onnxruntime
import pytest
from random_graphs import RandomGraph
from small_models import noise, parse

import onnx_wgpu as ow
from onnx_wgpu.graph.session import trace_reasons

ENCODER = parse(
    """g(int64[b, n] ids, float[b, n] mask) => (float[b, n, 16] y) {
        s = Shape(ids) n = Slice(s, one, two) places = Slice(table, zero, n, zero)
        words = Gather(table, ids) x = Add(words, places) shape = Concat<axis = 0>(s, heads)
        split = Reshape(x, shape) q = Transpose<perm = [0, 2, 1, 3]>(split)
        k = Transpose<perm = [0, 2, 3, 1]>(split) bias = Unsqueeze(mask, middle)
        scores = MatMul(q, k) masked = Add(scores, bias) weights = Softmax(masked)
        mixed = MatMul(weights, q) back = Transpose<perm = [0, 2, 1, 3]>(mixed)
        whole = Shape(x) merged = Reshape(back, whole) h = MatMul(merged, w)
        y = LayerNormalization(h, gain) }""",
    table=noise(300, 16),
    w=noise(16, 16),
    gain=noise(16),
    heads=[2, -1],
    middle=[1, 2],
    **{"zero": [0], "one": [1], "two": [2]},
)
DETECTOR = parse(
    """g(float[b, 3, h, w] x) => (float[b, 8, h2, w2] y) {
        fine = Conv<strides = [2, 2], pads = [1, 1, 1, 1]>(x, first)
        coarse = MaxPool<kernel_shape = [2, 2], strides = [2, 2], ceil_mode = 1>(fine)
        mean = GlobalAveragePool(coarse) gated = Mul(coarse, mean) mixed = Conv(gated, second)
        sizes = Shape(fine) grown = Resize<mode = "linear">(mixed, "", "", sizes)
        y = Add(fine, grown) }""",
    first=noise(8, 3, 3, 3) / 5,
    second=noise(8, 8, 1, 1) / 3,
)
RECURRENT = parse(
    """g(float[n, b, 6] x) => (float[n, 2, b, 5] y) {
        y = LSTM<hidden_size = 5, direction = "bidirectional">(x, w, r) }""",
    w=noise(2, 20, 6),
    r=noise(2, 20, 5),
)
# As in speech synthesis, the data decides how long the output is.
STRETCHER = parse(
    """g(float[n] x) => (float[m] y) {
        loud = Relu(x) where = NonZero(loud) flat = Squeeze(where, zero) kept = Gather(x, flat)
        sum = ReduceSum<keepdims = 0>(kept) length = Ceil(sum) ramp = Range(start, length, step)
        y = Mul(ramp, length) }""",
    zero=[0],
    start=-2.0,
    step=1.0,
)
SHAPES = parse(
    """g(float[n] x) => (float[1] mean, int64[3] sizes, float[k] head, float[n] ramp) {
        s = Shape(x) real = Cast<to = 1>(s) sum = ReduceSum(x) mean = Div(sum, real)
        root = Pow(real, half) floor = Floor(root) side = Cast<to = 7>(floor)
        halved = Div(s, two) least = Min(halved, seven) sizes = Concat<axis = 0>(s, side, least)
        head = Slice(x, zero, side) count = Squeeze(real) end = Add(count, count)
        ramp = Range(count, end, step) }""",
    half=0.5,
    step=1.0,
    **{"zero": [0], "two": [2], "seven": [7]},
)
DECODER = parse(
    """g(float[b, n, 16] x, float[b, 2, p, 8] past, float[b, 1, 1, t] mask)
        => (float[b, 2, n, 8] y, float[b, 2, t, 8] present) {
        s = Shape<end = 2>(x) shape = Concat<axis = 0>(s, heads) ps = Shape(past)
        first = Gather(ps, two) new = Gather(s, one) end = Add(first, new)
        positions = Range(first, end, one) places = Gather(table, positions) h = Add(x, places)
        split = Reshape(h, shape) q = Transpose<perm = [0, 2, 1, 3]>(split)
        present = Concat<axis = 2>(past, q) k = Transpose<perm = [0, 1, 3, 2]>(present)
        scores = MatMul(q, k) masked = Add(scores, mask) weights = Softmax(masked)
        y = MatMul(weights, present) }""",
    table=noise(300, 16),
    heads=[-1, 8],
    one=1,
    two=2,
)


def whole_numbers(n):
    return np.concatenate([[1, 2], np.round(2 * noise(n))]).astype(np.float32)


KINDS = {
    "encoder": (
        ENCODER,
        lambda a, b: {"ids": np.arange(a * b).reshape(a, b) % 7, "mask": noise(a, b)},
    ),
    "detector": (DETECTOR, lambda a, b: {"x": noise(1, 3, 7 * a, b + 4)}),
    "recurrent": (RECURRENT, lambda a, b: {"x": noise(b, a, 6)}),
    "stretcher": (STRETCHER, lambda a, b: {"x": whole_numbers(a * b)}),
    "shapes": (SHAPES, lambda a, b: {"x": noise(a * b)}),
}


def assert_as_onnx_runtime(model, every_feeds, device=None):
    session = ow.InferenceSession(model, device=device)
    reference = onnxruntime.InferenceSession(model.SerializeToString())
    for feeds in every_feeds:
        for got, want in zip(session.run(None, feeds), reference.run(None, feeds), strict=True):
            np.testing.assert_allclose(got, want, 1e-4, 1e-4, strict=True)
    return session


@pytest.mark.parametrize("kind", KINDS)
def test_200_sizes_take_three_traces_at_most(kind):
    model, feeds = KINDS[kind]
    sizes = np.random.default_rng(0).integers((2, 2), (6, 120), (200, 2)).tolist()
    session = assert_as_onnx_runtime(model, (feeds(*size) for size in sizes))
    assert session.stats()["traces"] <= 3, trace_reasons(session)
    assert session.stats()["readbacks"] == (400 if kind == "stretcher" else 0)


def decoder_feeds(batch, new, past):
    shapes = {"x": (batch, new, 16), "past": (batch, 2, past, 8), "mask": (batch, 1, 1, past + new)}
    return {name: noise(*shape) for name, shape in shapes.items()}


def test_200_tokens_take_two_traces_and_no_more_shaders_than_the_first_few():
    session = assert_as_onnx_runtime(DECODER, (decoder_feeds(1, 1, past) for past in range(200)))
    assert session.stats()["traces"] == 2
    early = assert_as_onnx_runtime(DECODER, (decoder_feeds(1, 1, past) for past in range(3)))
    assert session.stats()["shaders"] == early.stats()["shaders"]


def test_sizes_beyond_a_binding_or_a_grid_are_planned_anew(cramped_device):
    sizes = [(2, 3, 5), (3, 9, 280), (9, 40, 250), (2, 2, 2)]
    assert_as_onnx_runtime(DECODER, (decoder_feeds(*size) for size in sizes), cramped_device)


CALLS = {
    "reduce_l2": (lambda x: ow.ops.reduce_l2(x, [1]), lambda x: np.linalg.norm(x, axis=1)[:, None]),
    "arg_min": (lambda x: ow.ops.arg_min(x, axis=1), lambda x: x.argmin(1)[:, None]),
    "tile": (
        lambda x: ow.ops.tile(x, [x.shape[1] % 5 + 1, 2]),
        lambda x: np.tile(x, [x.shape[1] % 5 + 1, 2]),
    ),
    "reshape": (lambda x: ow.ops.reshape(x, [x.shape[1], 3]), lambda x: x.reshape(-1, 3)),
    "slice": (lambda x: ow.ops.slice(x, [1], [x.shape[1]], [1]), lambda x: x[:, 1:]),
    "add": (lambda x: ow.ops.add(x, x[0]), lambda x: x + x[0]),
    "matmul": (lambda x: ow.ops.matmul(x.T, x), lambda x: x.T @ x),
}


@pytest.mark.parametrize("name", CALLS)
def test_200_lengths_through_ops_take_three_traces_at_most(name, device):
    device.programs.clear()
    ours, theirs = CALLS[name]
    for length in Random(0).sample(range(2, 300), 200):
        x = noise(3, length)
        np.testing.assert_allclose(ours(x), theirs(x), 1e-5, 1e-5)
    ((runner, _),) = device.programs._items.values()
    assert 1 <= runner.stats.traces <= 3, runner.stats.reasons


@pytest.mark.parametrize("seed", range(int(os.environ.get("RANDOM_GRAPHS", "12"))))
def test_a_result_has_the_bits_of_a_fresh_sessions(seed, device):
    random = Random(seed)
    others = [(0, 4), (1, 1), (4, 1), (2, 2), (8, 8), (8, 3), (33, 12), (1, 9), (7, 0)]
    graph = RandomGraph(seed, [(5, 5), (6, 6), (6, 5), *random.sample(others, 4)])
    model = graph.model()
    session, runs = ow.InferenceSession(model), list(range(len(graph.lengths)))
    for run in [*runs, *random.sample(runs, 3)]:
        # Whole numbers would sum exactly in any order, and so hide a plan that differs.
        feeds = {
            name: (x * x.dtype.type(1.1) if x.dtype.kind == "f" else x)
            for name, x in graph.feeds(run).items()
        }
        fresh = ow.InferenceSession(model).run(None, feeds)
        for got, want in zip(session.run(None, feeds), fresh, strict=True):
            assert (got.shape, got.tobytes()) == (want.shape, want.tobytes()), graph.lengths[run]


def test_counts_that_are_read_back_add_no_memory_and_no_stage_runs_twice(device, monkeypatch):
    # Few plans are kept, so that the first runs fill the cache.
    monkeypatch.setattr("onnx_wgpu.runtime.runner.KEPT_DISPATCHES", 64)
    nodes = " ".join(f"r{i} = Greater(x, t{i}) y{i} = NonZero(r{i})" for i in range(4))
    thresholds = {f"t{i}": i / 2 for i in range(4)}
    session = ow.InferenceSession(
        parse(f"g(float[n] x) => (y0, y1, y2, y3) {{ {nodes} }}", **thresholds)
    )
    random, run, ran = np.random.default_rng(0), device.executor.run, []
    monkeypatch.setattr(device.executor, "run", lambda *given: ran.append(None) or run(*given))

    def memory_after(runs):
        for _ in range(runs):
            x = random.standard_normal(random.integers(2, 60), np.float32)
            before = session.stats()["readbacks"]
            for found, threshold in zip(
                session.run(None, {"x": x}), thresholds.values(), strict=True
            ):
                assert found.tolist() == [np.flatnonzero(x > threshold).tolist()]
            assert (len(ran), session.stats()["readbacks"] - before) == (5, 4)
            ran.clear()
        gc.collect()
        return len(gc.get_objects())

    early, late = memory_after(150), memory_after(300)
    assert late - early < 750
    assert session.stats()["traces"] <= 5


def test_a_new_trace_names_its_node_and_its_reason():
    text = 'g(float[rows] a, float[others] b) => (y) { ["sum"] y = Add(a, b) }'
    session = ow.InferenceSession(parse(text))
    for a, b in [(3, 3), (4, 4), (4, 1)]:
        session.run(None, {"a": noise(a), "b": noise(b)})
    assert trace_reasons(session) == ["input b: it was traced for others being at least 2, not 1"]
    assert session.stats() == {
        "runs": 3,
        "traces": 2,
        "shaders": 2,
        "dispatches": 3,
        "readbacks": 0,
    }

    text = 'g(float[rows] x) => (y) { n = Size(x) big = Greater(n, ten) ["pick"] y = If(big) <'
    text += "then_branch = a() => (p) { p = Neg(x) }, else_branch = b() => (q) { q = Abs(x) }> }"
    session = ow.InferenceSession(parse(text, ten=10))
    for rows in (3, 9, 11, 12):
        x = noise(rows)
        assert session.run(None, {"x": x})[0].tolist() == (-x if rows > 10 else abs(x)).tolist()
    assert trace_reasons(session) == ["If 'pick': it was traced for (10 < rows) being 0, not 1"]


def test_a_small_feed_picks_a_branch_without_a_wait_for_the_gpu():
    text = """g(float[n] x, int64 rate, float gain) => (y) {
        fast = Equal(rate, usual) loud = Greater(gain, half) both = And(fast, loud) y = If(both) <
        then_branch = a() => (p) { p = Mul(x, gain) }, else_branch = b() => (q) { q = Neg(x) }> }"""
    session, x = ow.InferenceSession(parse(text, usual=16_000, half=0.5)), noise(5)
    for rate, gain in [(16_000, 2), (8000, 2), (16_000, 4), (16_000, 0.25), (44_100, float("nan"))]:
        (y,) = session.run(None, {"x": x, "rate": rate, "gain": gain})
        assert y.tolist() == (x * gain if rate == 16_000 and gain > 0.5 else -x).tolist()
    assert (session.stats()["traces"], session.stats()["readbacks"]) == (2, 0)


def test_errors_give_the_sizes_of_their_own_run():
    session = ow.InferenceSession(parse("g(float[n] x, int64[1] i) => (y) { y = Gather(x, i) }"))
    for n in (3, 4, 20):
        assert session.run(None, {"x": noise(n), "i": [-1]})[0] == noise(n)[-1]
        with pytest.raises(ow.InvalidArgumentError, match=f"Gather.*an axis of size {n}$"):
            session.run(None, {"x": noise(n), "i": [n]})
    assert session.stats()["traces"] == 1


def test_sizes_that_do_not_fit_are_refused_after_ones_that_did():
    session = ow.InferenceSession(parse("g(float[n] a, float[n] b) => (y) { y = Add(a, b) }"))
    session.run(None, {"a": noise(3), "b": noise(3)})
    with pytest.raises(ow.InvalidArgumentError, match=r"\[3\] and \[4\] do not broadcast"):
        session.run(None, {"a": noise(3), "b": noise(4)})


def test_shapes_that_depend_on_feeds():
    session = ow.InferenceSession(
        parse("g(float[n, 6] x, int64[1] axes) => (y) { y = ReduceSum(x, axes) }")
    )
    for n, axis in [(2, 0), (3, 0), (5, 1), (5, 0), (7, 1), (3, 1)]:
        (total,) = session.run(None, {"x": noise(n, 6), "axes": [axis]})
        np.testing.assert_allclose(total, noise(n, 6).sum(axis, keepdims=True), 1e-5, 1e-5)
    assert session.stats()["traces"] == 2


@pytest.mark.parametrize("mode", ["constant", "edge"])
def test_an_amount_that_pads_at_some_sizes_and_crops_at_others(mode):
    text = f"""g(float[n] x) => (float[2, m] y) {{ s = Shape(x) d = Sub(s, five)
        pads = Concat<axis = 0>(zero, d, zero, d) y = Pad<mode = "{mode}">(table, pads) }}"""
    model = parse(text, table=noise(2, 9), five=[5], zero=[0])
    session = assert_as_onnx_runtime(model, ({"x": noise(n)} for n in (9, 5, 2, 4, 6)))
    assert session.stats()["traces"] == 1


def test_a_new_size_records_only_the_steps_that_it_changes(device, monkeypatch):
    """The products keep their sizes, though their input and result move from buffer to buffer."""
    products = " ".join(f"h{i + 1} = MatMul(h{i}, w)" for i in range(8))
    text = f"""g(float[n, 8] past, float[9, 8] h0, int64[1] i)
        => (float[m, 8] y, float[9, 8] h8, float[1, 8] row) {{
        {products} y = Concat<axis = 0>(past, h8) row = Gather(past, i) }}"""
    model, recorder, made = parse(text, w=noise(8, 8) / 3), device.executor.recorder, []
    command = recorder.command
    monkeypatch.setattr(recorder, "command", lambda *x: made.append(x[0]) or command(*x))
    runs = [{"past": noise(n, 8), "h0": noise(9, 8) + n, "i": [n - 1]} for n in range(9, 29)]
    session = assert_as_onnx_runtime(model, runs)
    assert len(made) < session.stats()["dispatches"] * 0.7
    with pytest.raises(ow.InvalidArgumentError, match="an axis of size 29"):
        session.run(None, runs[0] | {"past": noise(29, 8), "i": [29]})


def test_a_quantized_size_needs_no_readback():
    """The sizes meet ties, and both ends of the range."""
    text = """g(float[n] x) => (float[m] y) { s = Shape(x) f = Cast<to = 1>(s) d = Sub(f, nine)
        q = QuantizeLinear(d, scale, point) r = DequantizeLinear(q, scale, point) e = Add(r, nine)
        i = Cast<to = 7>(e) pads = Concat<axis = 0>(zero, i) y = Pad(x, pads) }"""
    model = parse(text, nine=9.0, scale=2.0, point=np.uint8(2), zero=[0])
    sizes = 10, 12, 14, 8, 2, 600, 1
    session = assert_as_onnx_runtime(model, ({"x": noise(n)} for n in sizes))
    assert (session.stats()["traces"], session.stats()["readbacks"]) == (2, 0)


@pytest.mark.parametrize(("extra", "readbacks"), [(0, 0), (1, 4)])
def test_repeating_each_row_by_a_size_needs_no_readback(extra, readbacks):
    """As PyTorch exports repeat_interleave. With an extra column, the mask is not all true."""
    text = """g(float[b, n] x) => (int64[2, m] y) { s = Shape(x) b = Slice(s, first, second)
        n = Gather(s, one) z = ConstantOfShape<value = int64[1] {0}>(b) counts = Add(z, n)
        most = ReduceMax<keepdims = 0>(counts) end = Add(most, extra) r = Range(zero, end, one)
        column = Unsqueeze(counts, second) mask = Less(r, column) y = NonZero(mask) }"""
    model = parse(text, first=[0], second=[1], zero=0, one=1, extra=extra)
    shapes = (1, 1), (1, 3), (2, 5), (3, 2)
    session = assert_as_onnx_runtime(model, ({"x": noise(*shape)} for shape in shapes))
    assert session.stats()["readbacks"] == readbacks


def test_a_narrow_classifier_is_traced_once_for_all_batches():
    weights = noise(20, 2)
    session = ow.InferenceSession(parse("g(float[b, 20] x) => (y) { y = MatMul(x, w) }", w=weights))
    for batch in (6, 2, 3, 8, 9, 300):
        (y,) = session.run(None, {"x": noise(batch, 20)})
        np.testing.assert_allclose(y, noise(batch, 20) @ weights, 1e-5, 1e-5)
    assert session.stats()["traces"] == 1


def test_tiny_slices_of_a_size_that_varies_are_not_read_twice():
    """Their statistics would take more memory than they do."""
    text = """g(float[a, b, c] x) => (float[a, b, c] y) {
        y = MeanVarianceNormalization<axes = [0, 2]>(x) }"""
    session = ow.InferenceSession(parse(text))
    session.run(None, {"x": noise(2, 262_145, 2)})
    assert session.stats()["dispatches"] == 1


def test_a_few_rows_that_grow_keep_their_shader():
    session = ow.InferenceSession(parse("g(float[12, n] x) => (float[12, n] y) { y = Softmax(x) }"))
    for length in range(2, 300, 7):
        x = noise(12, length)
        (y,) = session.run(None, {"x": x})
        np.testing.assert_allclose(y, np.exp(x) / np.exp(x).sum(1, keepdims=True), rtol=1e-5)
    assert session.stats()["shaders"] == 1


@pytest.mark.parametrize(
    "shapes",
    [
        [(61, 701, 7), (62, 640, 8), (63, 703, 9), (64, 641, 7)],
        [(3, 7001, 7), (4, 6400, 6), (3, 7003, 9), (4, 6401, 7)],
    ],
    ids=["bands", "windows"],
)
def test_short_rows_follow_axes_that_change_their_size_and_parity(shapes):
    graph = "g(float16[a, b, c] x) => (y) { y = MeanVarianceNormalization<axes = [0, 2]>(x) }"
    session = ow.InferenceSession(parse(graph))
    for shape in shapes:
        x = noise(*shape).astype(np.float16)
        (y,) = session.run(None, {"x": x})
        centred = x - x.mean((0, 2), np.float64, keepdims=True)
        np.testing.assert_allclose(y, centred / centred.std((0, 2), keepdims=True), 1e-3, 1e-4)
    assert session.stats()["traces"] == 1
