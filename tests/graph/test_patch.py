"""`patch_onnxruntime` and `onnx-wgpu exec`."""

import ctypes
import pickle
import queue

import numpy as np
import onnx
import onnxruntime as ort
import pytest
from onnxruntime import InferenceSession, IOBinding
from small_models import parse

import onnx_wgpu as ow

X = np.float32([-1, 2])
RELU = parse("g(float[n] x) => (float[n] y) { y = Relu(x) }").SerializeToString()
EXP64 = parse("g(double[n] x) => (double[n] y) { e = Exp(x) y = Shrink(e) }").SerializeToString()
CLASSICAL = onnx.parser.parse_model(
    """<ir_version: 10, opset_import: ["": 18, "ai.onnx.ml": 1]> g(float[n] x) => (float[n] y) {
        a = ai.onnx.ml.Scaler<offset = [0.0], scale = [2.0]>(x)
        y = ai.onnx.ml.Binarizer<threshold = 1.0>(a) }"""
).SerializeToString()


class Reloading(InferenceSession):
    """A subclass such as programs write."""

    def __init__(self, model):
        super().__init__(model, providers=["CPUExecutionProvider"])
        self.model = model

    def run(self, names, feeds):
        return [2 * y for y in super().run(names, feeds)]

    def __getstate__(self):
        return {"model": self.model}

    def __setstate__(self, state):
        self.__init__(state["model"])


def is_ours(session):
    assert isinstance(session, InferenceSession)
    return isinstance(session, ow.InferenceSession)


def test_it_holds_until_it_is_undone(device, capsys):
    before, constructor = InferenceSession(RELU), InferenceSession.__init__
    with ow.patch_onnxruntime():
        inner = ow.patch_onnxruntime()
        ours = InferenceSession(path_or_bytes=RELU, disabled_optimizers=["X"])
        inner.undo()
        inner.undo()
        assert is_ours(ort.InferenceSession(RELU, ort.SessionOptions(), ["CPUExecutionProvider"]))
        IOBinding(before).bind_output("y")
    assert InferenceSession.__init__ is constructor
    assert not is_ours(InferenceSession(RELU))
    for session in (before, ours, pickle.loads(pickle.dumps(ours))):
        assert session.run(None, {"x": X})[0].tolist() == [0, 2]
    assert (is_ours(before), ours.stats()["runs"]) == (False, 1)
    assert set(capsys.readouterr().err.splitlines()) == {
        f"onnx-wgpu: a model runs on {device.name}"
    }


def test_each_model_is_announced_once(tmp_path, capsys):
    (tmp_path / "relu.onnx").write_bytes(RELU)
    with ow.patch_onnxruntime():
        for _ in range(2):
            InferenceSession(tmp_path / "relu.onnx").run(None, {"x": X})
    assert capsys.readouterr().err.count("'relu.onnx' runs on") == 1


def test_a_subclass_keeps_its_methods():
    with ow.patch_onnxruntime():
        session = pickle.loads(pickle.dumps(Reloading(RELU)))
    assert isinstance(session, Reloading)
    assert session.run(None, {"x": X})[0].tolist() == [0, 4]
    assert session.stats()["runs"] == 1


def test_the_other_ways_to_run():
    with ow.patch_onnxruntime():
        session = InferenceSession(RELU)
        binding = IOBinding(session)
    assert isinstance(binding, IOBinding)
    binding.bind_cpu_input("x", X)
    binding.bind_output("y")
    session.run_with_iobinding(binding)
    assert binding.get_outputs()[0].numpy().tolist() == [0, 2]
    (y,) = session.run_with_ort_values(["y"], {"x": ort.OrtValue.ortvalue_from_numpy(X)})
    assert y.numpy().tolist() == [0, 2]
    answers = queue.Queue()
    session.run_async(None, {"x": X}, lambda *answer: answers.put(answer), "mine")
    (y,), mine, failure = answers.get(timeout=60)
    assert (y.tolist(), mine, failure, session.stats()["runs"]) == ([0, 2], "mine", "", 3)
    session.run_async(None, {}, lambda *answer: answers.put(answer), None)
    assert "no feed" in answers.get(timeout=60)[2]


def test_an_unsupported_model_raises():
    with ow.patch_onnxruntime():
        with pytest.raises(ow.UnsupportedError, match=r"ai\.onnx\.ml\.Scaler.*Binarizer"):
            InferenceSession(CLASSICAL)
        with pytest.raises(ow.UnsupportedError, match="float64"):
            InferenceSession(EXP64).run(None, {"x": np.zeros(2)})


def test_with_fallback_it_goes_to_onnx_runtime():
    with ow.patch_onnxruntime(fallback=True):
        assert is_ours(InferenceSession(RELU))
        with pytest.warns(UserWarning, match=r"to ONNX Runtime.*Scaler.*Binarizer"):
            session = InferenceSession(CLASSICAL)
        late = InferenceSession(EXP64)
        with pytest.raises(ow.InvalidArgumentError, match="not an ONNX model"):
            InferenceSession(b"nonsense")
    assert type(session) is InferenceSession
    assert session.run(None, {"x": X})[0].tolist() == [0, 1]
    with pytest.warns(UserWarning, match="to ONNX Runtime: Shrink.*float64") as warned:
        results = [late.run(None, {"x": np.zeros(2)})[0].tolist() for _ in range(2)]
    assert (results, len(warned)) == ([[1, 1]] * 2, 1)
    assert late.get_providers() == ["CPUExecutionProvider"]


@pytest.mark.filterwarnings("ignore:onnx-wgpu leaves")
def test_a_run_falls_back_to_the_file_that_was_opened(tmp_path, monkeypatch):
    (path := tmp_path / "m.onnx").write_bytes(EXP64)
    monkeypatch.chdir(tmp_path)
    with ow.patch_onnxruntime(fallback=True):
        moved_away, replaced = InferenceSession("m.onnx"), InferenceSession("m.onnx")
    monkeypatch.chdir(tmp_path.parent)
    assert moved_away.run(None, {"x": np.zeros(2)})[0].tolist() == [1, 1]
    path.write_bytes(RELU)
    with pytest.raises(ow.UnsupportedError, match="changed or gone"):
        replaced.run(None, {"x": np.zeros(2)})


def test_a_run_that_falls_back_leaves_the_next_on_the_gpu(device, monkeypatch):
    monkeypatch.setattr(device.executor.memory, "_largest", 4096)
    with ow.patch_onnxruntime(fallback=True):
        session = InferenceSession(RELU, providers=ort.get_available_providers())
    with pytest.warns(UserWarning, match="largest buffer") as warned:
        assert session.run(None, {"x": np.tile(X, 1000)})[0].sum() == 2000
    assert (len(warned), session.get_providers()[-1]) == (1, "CPUExecutionProvider")
    assert session.run(None, {"x": X})[0].tolist() == [0, 2]
    assert (session.stats()["runs"], session.get_providers()) == (1, ["WebGpuExecutionProvider"])


@pytest.mark.filterwarnings("ignore:onnx-wgpu leaves")
def test_a_refused_branch_is_traced_once_and_the_other_stays():
    text = """g(bool wide, double[n] d, float[n] x) => (double[n] y) { y = If(wide) <
        then_branch = a() => (double[n] t) { e = Exp(d) t = Shrink(e) },
        else_branch = b() => (double[n] u) { m = Neg(x) u = Cast<to = 11>(m) }> }"""
    with ow.patch_onnxruntime(fallback=True):
        session = InferenceSession(parse(text).SerializeToString())
    for wide in (True, False, True, False):
        (y,) = session.run(None, {"wide": np.array(wide), "d": np.zeros(2), "x": X})
        assert y.tolist() == ([1, 1] if wide else [1, -2])
    assert (session.stats()["runs"], session.stats()["traces"]) == (2, 2)


@pytest.mark.parametrize("to", [onnx.TensorProto.INT4, onnx.TensorProto.UINT4])
def test_an_ort_value_of_four_bits_is_packed(to):
    model = parse(f"g(float[n] x) => (y) {{ y = Cast<to = {to}>(x) }}", opset=21)
    with ow.patch_onnxruntime():
        session = InferenceSession(model.SerializeToString())
    x = np.float32([1, 2, 3, 7])
    binding = session.io_binding()
    binding.bind_cpu_input("x", x)
    binding.bind_output("y")
    session.run_with_iobinding(binding)
    (y,) = session.run_with_ort_values(None, {"x": ort.OrtValue.ortvalue_from_numpy(x)})
    vector = binding.get_outputs_as_ortvaluevector()
    for value in (y, *binding.get_outputs(), vector[0]):
        assert (value.shape(), ctypes.string_at(value.data_ptr(), 2)) == ([4], b"\x21\x73")


def test_a_sequence_is_refused_as_an_ort_value():
    model = parse("g(float[n] x) => (seq(float[n]) y) { y = SequenceConstruct(x, x) }")
    with ow.patch_onnxruntime():
        session = InferenceSession(model.SerializeToString())
    with pytest.raises(ow.UnsupportedError, match=r"a sequence.*use run"):
        session.run_with_ort_values(None, {"x": ort.OrtValue.ortvalue_from_numpy(X)})


def test_an_output_has_the_shape_in_which_its_address_was_bound():
    with ow.patch_onnxruntime():
        session = InferenceSession(RELU)
        place = ort.OrtValue.ortvalue_from_shape_and_type([2, 1], np.float32, "cuda")
    binding = session.io_binding()
    binding.bind_cpu_input("x", X)
    binding.bind_output("y", "cuda", 0, np.float32, [2], place.data_ptr())
    session.run_with_iobinding(binding)
    assert binding.get_outputs()[0].shape() == [2]
    assert binding.copy_outputs_to_cpu()[0].tolist() == [0, 2]
    assert place.numpy().tolist() == [[0], [2]]
