"""`patch_onnxruntime` and `onnx-wgpu exec`."""

import pickle
import queue
import subprocess
import sys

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
    with pytest.raises(ow.UnsupportedError, match="lacks this part"):
        session.get_tuning_results()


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


APP = """
import signal, sys, onnxruntime, neighbour
session = onnxruntime.InferenceSession(sys.argv[1])
assert signal.getsignal(signal.SIGTERM) is signal.SIG_DFL
print(__name__, session.get_providers()[0], sys.argv[2:])
if "missing" in sys.argv:
    open("missing")
sys.exit(7)
"""


@pytest.fixture
def execute(tmp_path):
    (tmp_path / "app.py").write_text(APP)
    (tmp_path / "neighbour.py").touch()
    (tmp_path / "relu.onnx").write_bytes(RELU)
    (tmp_path / "classical.onnx").write_bytes(CLASSICAL)
    # The folder of this package comes first on the path, as that of an installed command does.
    start = (
        f"import sys; sys.path[0:1] = ['', {ow.__path__[0] + '/..'!r}]; import onnx_wgpu.__main__"
    )

    def run(line):
        command = [sys.executable, "-c", start, "exec", *line.split()]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=120)

    return run


@pytest.mark.parametrize("program", ["app.py", "-m app"])
def test_exec_passes_on_arguments_and_the_exit_code(execute, program):
    done = execute(f"{program} relu.onnx --help -m -- --fallback")
    assert done.stdout == "__main__ WebGpuExecutionProvider ['--help', '-m', '--', '--fallback']\n"
    assert done.returncode == 7


def test_exec_leaves_the_programs_errors_to_it(execute):
    done = execute("--fallback app.py classical.onnx missing")
    assert (done.returncode, done.stdout) == (1, "__main__ CPUExecutionProvider ['missing']\n")
    for words in ("Scaler", "Traceback", "FileNotFoundError"):
        assert words in done.stderr


@pytest.mark.parametrize("program", ["absent.py", "-m absent"])
def test_exec_names_a_missing_program(execute, program):
    done = execute(program)
    assert done.returncode == 2
    assert "there is no" in done.stderr


def test_exec_sets_the_precision(execute, tmp_path):
    square = parse("g(float[2] x) => (float y) { y = MatMul(x, x) }")
    onnx.save(square, tmp_path / "square.onnx")
    (tmp_path / "square.py").write_text(
        "import numpy, onnxruntime\n"
        "session = onnxruntime.InferenceSession('square.onnx')\n"
        "print(session.run(None, {'x': numpy.float32([2049, 0])})[0].item())"
    )
    assert float(execute("--precision float16 square.py").stdout) == 2048**2
