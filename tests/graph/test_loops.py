"""Loop and Scan: the body is traced once, however many trips there are."""

import pickle

import numpy as np
import onnxruntime
import pytest
from small_models import noise, parse

import onnx_wgpu as ow

ROWS = """g(float[n, 2] x) => (float[2] y) { s = Shape<end = 1>(x) M = Squeeze(s)
    y = Loop(M, "", zeros) <body = b(int64 i, bool c, float[2] a) => (bool more, float[2] b) {
        u = Unsqueeze(i, axis) e = Add(u, one) r = Slice(x, u, e, axis) q = Squeeze(r, axis)
        b = Add(a, q) more = Identity(c) }> }"""
SCAN = """g(float[3] start, float[3, n] x, float[n, 3] z)
    => (float[3] last, float[3, n] y, int8[n, 3] k) {
    last, y, k = Scan(start, x, z) <num_scan_inputs = 2, scan_input_axes = [1, 0],
        scan_input_directions = [0, 1], scan_output_axes = [-1, 0], scan_output_directions = [1, 0],
        body = b(float[3] a, float[3] p, float[3] q) => (float[3] b, float[3] c, int8[3] d) {
            m = MatMul(a, w) t = Tanh(m) b = Add(t, p) c = Mul(b, q) d = Cast<to = 3>(p) }> }"""


def assert_as_onnx_runtime(model, every_feeds):
    session = ow.InferenceSession(model)
    reference = onnxruntime.InferenceSession(model.SerializeToString())
    for feeds in every_feeds:
        for got, want in zip(session.run(None, feeds), reference.run(None, feeds), strict=True):
            np.testing.assert_allclose(got, want, 1e-4, 1e-4, strict=True)
    return session.stats()


def rows_model():
    return parse(ROWS, zeros=np.zeros(2, np.float32), one=[1], axis=[0])


def test_any_number_of_trips_takes_one_trace_of_the_body():
    stats = assert_as_onnx_runtime(rows_model(), ({"x": noise(n, 2)} for n in (2, 7, 300, 10_001)))
    assert (stats["traces"], stats["readbacks"], stats["dispatches"]) == (2, 0, 10_310)


def test_with_no_trips_the_body_is_not_run():
    """It would fail, since it squeezes a slice of nothing."""
    stats = assert_as_onnx_runtime(rows_model(), [{"x": noise(0, 2)}])
    assert (stats["traces"], stats["dispatches"]) == (1, 0)


def test_a_scan_in_every_direction():
    model = parse(SCAN, w=noise(3, 3) / 2)
    lengths = 2, 5, 6, 7, 36, 43, 250
    every = [{"start": noise(3), "x": noise(3, n), "z": noise(n, 3)} for n in lengths]
    assert assert_as_onnx_runtime(model, every)["traces"] == 2


def test_a_scan_of_nothing_gives_its_states_and_empty_stacks():
    session = ow.InferenceSession(parse(SCAN, w=noise(3, 3)))
    last, y, k = session.run(None, {"start": noise(3), "x": noise(3, 0), "z": noise(0, 3)})
    assert (last.tolist(), y.shape, k.shape, k.dtype) == (
        noise(3).tolist(),
        (3, 0),
        (0, 3),
        np.int8,
    )


def test_a_counter_needs_no_wait_and_a_carried_tensor_may_grow():
    text = """g(int64 n, float[1] x) => (int64 count, float[m] y) {
        count, all = Loop("", yes, zero, x) <
            body = b(int64 i, bool c, int64 j, float[k] a) => (bool more, int64 next, float[l] b) {
                next = Add(j, one) more = Less(next, n) half = Mul(a, factor)
                b = Concat<axis = 0>(half, x) }>
        y = Neg(all) }"""
    model = parse(text, yes=True, zero=0, one=1, factor=0.5)
    stats = assert_as_onnx_runtime(
        model, ({"n": np.array(n), "x": noise(1)} for n in (3, 40, 1, 9))
    )
    assert (stats["traces"], stats["readbacks"]) == (3, 0)


def test_loops_nest_and_see_outer_shapes():
    text = """g(float[n, m] x) => (float[n, m, 2] y) { s = Shape(x) n = Gather(s, zero)
        y = Loop(n, "") <body = b(int64 i, bool c) => (bool more, float[m, 2] rows) {
            more = Identity(c) row = Gather(x, i) m = Gather(s, one)
            rows = Loop(m, "") <body = d(int64 j, bool e) => (bool on, float[2] pair) {
                on = Identity(e) v = Gather(row, j) pair = Mul(v, signs) }> }> }"""
    model = parse(text, zero=0, one=1, signs=np.float32([1, -1]))
    stats = assert_as_onnx_runtime(model, ({"x": noise(*shape)} for shape in [(2, 3), (8, 7)]))
    assert stats["traces"] == 3


def test_a_bad_index_in_any_trip_is_reported():
    text = """g(int64 n, float[3] x) => (float y) {
        y = Loop(n, "", start) <body = b(int64 i, bool c, float a) => (bool more, float b) {
            more = Identity(c) k = Sub(n, i) ["pick"] v = Gather(x, k) b = Add(a, v) }> }"""
    session = ow.InferenceSession(parse(text, start=0.0))
    with pytest.raises(ow.InvalidArgumentError, match="Gather 'pick': an index is out of range"):
        session.run(None, {"n": 3, "x": [1, 2, 4]})
    assert session.run(None, {"n": 2, "x": [1, 2, 4]}) == [6]


@pytest.mark.parametrize(
    ("operands", "message"), [('n, ""', "same shape at every trip"), ('"", ""', "never end")]
)
def test_a_loop_without_a_meaning_is_refused(operands, message):
    text = f"""g(int64 n) => (y) {{ y = Loop({operands}) <body = b(int64 i, bool c) => (more, r) {{
        more = Identity(c) r = Range(zero, i, one) }}> }}"""
    with pytest.raises(ow.InvalidArgumentError, match=message):
        ow.InferenceSession(parse(text, zero=0, one=1)).run(None, {"n": 4})


@pytest.mark.parametrize("operands", ['ten, ""', '"", ""'])
def test_the_bodys_condition_counts_without_a_first_one(operands):
    text = f"""g(float x) => (float y) {{ y = Loop({operands}, x) <
        body = b(int64 i, bool c, float a) => (bool more, float b) {{
            b = Add(a, one) more = Less(b, five) }}> }}"""
    assert_as_onnx_runtime(parse(text, ten=10, one=1.0, five=5.0), [{"x": np.zeros((), "f")}])


def test_a_loop_over_an_empty_sequence_gives_the_declared_stack():
    text = """g(seq(float[n]) s) => (float[m, 1] y) { n = SequenceLength(s)
        y = Loop(n, yes) <body = b(int64 i, bool c) => (bool more, float[1] r) {
            more = Identity(c) x = SequenceAt(s, i) r = ReduceSum(x) }> }"""
    model = parse(text, yes=True)
    assert_as_onnx_runtime(model, [{"s": [noise(3)]}, {"s": []}])
    (y,) = pickle.loads(pickle.dumps(ow.InferenceSession(model))).run(None, {"s": []})
    assert (y.shape, y.dtype) == ((0, 1), np.float32)


@pytest.mark.parametrize("direction", [0, 1])
def test_each_row_of_a_scan_at_opset_8_has_its_length(direction):
    text = f"""g(int64[3] n, float[3, 2] start, float[3, 4, 2] x)
        => (float[3, 2] s, float[3, 4, 2] y) {{
        s, y = Scan(n, start, x) <num_scan_inputs = 1, directions = [{direction}],
            body = b(float[2] a, float[2] t) => (float[2] b, float[2] c) {{
                b = Add(a, t) c = Neg(b) }}> }}"""
    feeds = {"start": noise(3, 2), "x": noise(3, 4, 2)}
    every = [feeds | {"n": np.array(lengths)} for lengths in ([4, 1, 3], [2, 2, 4])]
    assert_as_onnx_runtime(parse(text, opset=8), every)
    with pytest.raises(ow.InvalidArgumentError, match="no room for a length of 5"):
        ow.InferenceSession(parse(text, opset=8)).run(None, feeds | {"n": [1, 5, 1]})
