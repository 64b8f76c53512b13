"""Loading, feeding and sharing a session."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest
from small_models import noise, parse, plans

import onnx_wgpu as ow
from onnx_wgpu.graph.session import graph_of

W = noise(4, 40)


def linear(**options):
    text = "g(float[n, 4] x) => (float[n, 40] y, float[n, 40] z) { y = MatMul(x, w) z = Relu(y) }"
    return parse(text, w=W, **options)


def assert_linear(session, rows=3):
    x = noise(rows, 4)
    np.testing.assert_allclose(session.run(["y"], {"x": x})[0], x @ W, atol=1e-5)


def save_with_external_data(folder):
    folder.mkdir()
    path = folder / "model.onnx"
    onnx.save(linear(), path, save_as_external_data=True, location="data", size_threshold=0)
    return path


def test_takes_a_path_bytes_or_a_proto_and_pickles(tmp_path):
    path = save_with_external_data(tmp_path / "model")
    sessions = [ow.InferenceSession(m) for m in (path, str(path), linear().SerializeToString())]
    (path.parent / "data").unlink()
    for session in (*sessions, pickle.loads(pickle.dumps(sessions[0]))):
        assert_linear(session)


@pytest.mark.parametrize("opset", [7, 12, 29])
def test_describes_itself_at_any_opset(opset):
    session = ow.InferenceSession(linear(opset=opset))
    (x,) = session.get_inputs()
    assert (x.name, x.type, x.shape) == ("x", "tensor(float)", ["n", 4])
    assert [output.name for output in session.get_outputs()] == ["y", "z"]
    assert_linear(session)


def test_outputs_come_as_asked_and_may_stay_on_the_device():
    session, x = ow.InferenceSession(linear()), noise(2, 4)
    z, y = session.run(["z", "y"], {"x": ow.asarray(x)}, on_device=True)
    assert isinstance(z, ow.Tensor)
    np.testing.assert_array_equal(z.numpy(), np.maximum(y.numpy(), 0))
    np.testing.assert_allclose(session.run(["y"], {"x": [[1, 0, 0, 0]]})[0], W[:1])


@pytest.mark.parametrize(
    ("outputs", "feeds", "message"),
    [
        (None, {}, "no feed was given for 'x'"),
        (None, {"x": noise(1, 4), "extra": 1}, "no input 'extra'"),
        (None, {"x": np.zeros((1, 4))}, "'x': expected float32, got float64"),
        (None, {"x": noise(1, 5)}, r"'x': expected the shape \['n', 4\], got \[1, 5\]"),
        (None, {"x": noise(4)}, "'x': expected the shape"),
        (None, {"x": "text"}, "input 'x'"),
        (None, {"x": None}, "input 'x'"),
        (None, [noise(1, 4)], "must be a dict"),
        (["nope"], {"x": noise(1, 4)}, "no output 'nope'"),
        ("y", {"x": noise(1, 4)}, "list of names"),
    ],
)
def test_a_bad_call_is_named_and_does_no_harm(outputs, feeds, message):
    session = ow.InferenceSession(linear())
    with pytest.raises(ow.Error, match=message):
        session.run(outputs, feeds)
    assert_linear(session)


@pytest.mark.parametrize(
    ("entries", "message"),
    [
        ({"location": "../secret"}, "outside the model's folder"),
        ({"location": "link"}, "outside the model's folder"),
        ({"location": "gone"}, "is missing"),
        ({"location": "data", "offset": "8", "length": "640"}, "has no 640 bytes"),
        ({"location": "data", "offset": "x"}, "cannot be read"),
        ({"location": "data", "length": "8"}, "damaged"),
    ],
)
def test_bad_external_data_is_named(tmp_path, entries, message):
    path = save_with_external_data(tmp_path / "model")
    (tmp_path / "secret").write_bytes(W.tobytes())
    (path.parent / "link").symlink_to(tmp_path / "secret")
    model = onnx.load(path, load_external_data=False)
    stored = model.graph.initializer[0].external_data
    del stored[:]
    for key, value in entries.items():
        stored.add(key=key, value=value)
    path.write_bytes(model.SerializeToString())
    with pytest.raises(ow.InvalidArgumentError, match=f"model.onnx: .*'w'.*{message}"):
        ow.InferenceSession(path)


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (b"", "not an ONNX model"),
        (linear().SerializeToString()[:200], "damaged"),
        ("no-such-file.onnx", "no-such-file.onnx: cannot read"),
        (3, "not int"),
        (linear(opset=30), "opset 30"),
        (linear(opset=5), "opset 5"),
        (parse("g(float[1] x) => (float[1] y) { y = Relu(q) }"), "its input 'q'"),
        (parse("g(float[1] x) => (float[1] y) { y = Relu(z) z = Relu(y) }"), "depends on itself"),
        (parse("g(float[1] x) => (float[1] y) { y = my.Magic(x) }"), "my.Magic"),
        (parse("g(string[1] x) => (string[1] y) { y = Identity(x) }"), "'x': string"),
    ],
    ids=range(10),
)
def test_a_bad_model_is_refused_at_load(model, message):
    with pytest.raises(ow.Error, match=message):
        ow.InferenceSession(model)


def test_nodes_may_be_out_of_order_and_call_local_functions():
    text = """g(float[2] x) => (float[2] y) { y = my.Leak<slope = 0.5>(z) z = Neg(x) }
        <domain: "my", opset_import: ["": 18]>
        Leak<slope>(a) => (b) { b = LeakyRelu<alpha: float = @slope>(a) }"""
    assert ow.InferenceSession(parse(text)).run(None, {"x": [2, -2]})[0].tolist() == [-1, 2]


def test_a_recursive_function_is_refused():
    text = """g(float[2] x) => (float[2] y) { y = my.F(x) }
        <domain: "my", opset_import: ["my": 1]> F(a) => (b) { b = my.F(a) }"""
    with pytest.raises(ow.InvalidArgumentError, match="functions"):
        ow.InferenceSession(parse(text))


def test_a_feed_replaces_an_initializer_that_is_also_an_input():
    text = "g(float x, float k) => (float y) { n = Neg(k) y = Mul(x, n) }"
    session = ow.InferenceSession(parse(text, k=2.0))
    assert [argument.name for argument in session.get_inputs()] == ["x"]
    assert [session.run(None, {"x": 3, **more})[0] for more in ({}, {"k": 5}, {})] == [-6, -15, -6]


def test_shape_arithmetic_stays_on_the_host():
    text = """g(float[a, b, c] x) => (float[] y) {
        s = Shape(x) first = Gather(s, zero) half = Div(first, two) rest = Neg(one)
        shape = Concat<axis = 0>(half, rest) flat = Reshape(x, shape) y = Relu(flat) }"""
    session = ow.InferenceSession(parse(text, zero=[0], one=[1], two=[2]))
    assert session.run(None, {"x": noise(4, 3, 5)})[0].shape == (2, 30)
    assert [len(plan.dispatches) for plan in plans(session, {"x": noise(4, 3, 5)})] == [1]


@pytest.mark.parametrize("op", ["Add", "Sub", "Mul", "Div", "Mod", "Min", "Max", "Less", "Equal"])
@pytest.mark.parametrize("dtype", ["int64", "int8"])
def test_the_host_computes_what_the_gpu_would(op, dtype):
    operands = {"a": np.array([-7, 7, -7, 100, -128, 0], dtype)}
    operands["b"] = np.array([2, -2, -7, 100, -1, 3], dtype)
    model = parse(f"g({dtype}[6] a, {dtype}[6] b) => (y) {{ y = {op}(a, b) }}", **operands)
    session = ow.InferenceSession(model)
    assert not graph_of(session).nodes
    np.testing.assert_array_equal(session.run(None, {})[0], session.run(None, operands)[0])


def test_float_division_is_correctly_rounded_on_the_host_and_on_the_gpu():
    a, b = noise(2, 4096)
    model = parse("g(float[4096] a, float[4096] b) => (y) { y = Div(a, b) }", a=a, b=b)
    session = ow.InferenceSession(model)
    assert not graph_of(session).nodes
    for feeds in ({}, {"a": a, "b": b}):
        np.testing.assert_array_equal(session.run(None, feeds)[0], a / b)


def test_tied_and_quantized_weights_are_not_multiplied():
    text = """g(int64[3] i) => (float[] y) {
        e = Gather(w, i) t = Transpose(w) p = MatMul(e, t)
        d = DequantizeLinear(q, s) y = MatMul(p, d) }"""
    q = (noise(4, 64) * 20).astype(np.int8)
    session = ow.InferenceSession(parse(text, w=W, q=q, s=0.1))
    (plan,) = plans(session, {"i": [0, 3, 1]})
    assert sum(data.array.nbytes for data in plan.constants) == W.nbytes + q.nbytes


def test_threads_share_a_session():
    session = ow.InferenceSession(linear())
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda rows: assert_linear(session, rows), [*range(9)] * 3))
