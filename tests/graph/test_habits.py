"""What programs do with ONNX Runtime works the same under the patch."""

import gc
import inspect
import json
import pickle
import weakref
from contextlib import nullcontext
from pathlib import Path

import numpy as np
import onnxruntime as ort
import pytest
from onnxruntime import InferenceSession, OrtValue
from onnxruntime.capi import onnxruntime_pybind11_state as native
from small_models import parse

import onnx_wgpu as ow

X = np.float32([[1, -2, 3], [-4, 5, -6]])
NEGATION = "g(float[n, 3] x) => (float[n, 3] y) { y = Neg(x) }"


def model(text=NEGATION, **weights):
    return parse(text, **weights).SerializeToString()


@pytest.fixture(params=["theirs", "ours"])
def either(request):
    """ONNX Runtime shows that the test asks for nothing that it does not do."""
    with ow.patch_onnxruntime() if request.param == "ours" else nullcontext():
        yield request.param


@pytest.fixture
def patched():
    with ow.patch_onnxruntime():
        yield


def run_bound(session, **feeds):
    binding = session.io_binding()
    for name, feed in feeds.items():
        binding.bind_cpu_input(name, feed)
    binding.bind_output("y")
    session.run_with_iobinding(binding)
    return binding


def terminated():
    (options := ort.RunOptions()).terminate = True
    return options


GATHER = "g(float[n, 3] x, int64[1] i) => (float[1, 3] y) { y = Gather(x, i) }"
RESHAPE = "g(float[n, 3] x, int64[1] i) => (float[m] y) { y = Reshape(x, i) }"
MISTAKES = {
    "no file": lambda: InferenceSession("absent.onnx"),
    "a cut file": lambda: InferenceSession("cut.onnx"),
    "cut bytes": lambda: InferenceSession(model()[:20]),
    "no bytes": lambda: InferenceSession(b""),
    "no model": lambda: InferenceSession(3),
    "no such operator": lambda: InferenceSession(model(NEGATION.replace("Neg", "my.Neg"))),
    "no such value": lambda: InferenceSession(model(NEGATION.replace("(x)", "(z)"))),
    "rank": lambda: InferenceSession(model()).run(None, {"x": X[0]}),
    "type": lambda: InferenceSession(model()).run(None, {"x": X.astype(np.int32)}),
    "no feed": lambda: InferenceSession(model()).run(None, {}),
    "input name": lambda: InferenceSession(model()).run(None, {"x": X, "z": X}),
    "output name": lambda: InferenceSession(model()).run(["z"], {"x": X}),
    "index": lambda: InferenceSession(model(GATHER)).run(None, {"x": X, "i": [7]}),
    "sizes": lambda: InferenceSession(model(RESHAPE)).run(None, {"x": X, "i": [7]}),
    "terminated": lambda: InferenceSession(model()).run(None, {"x": X}, terminated()),
    "bound name": lambda: run_bound(InferenceSession(model()), z=X),
    "bound rank": lambda: run_bound(InferenceSession(model()), x=X[0]),
}


@pytest.mark.parametrize("mistake", MISTAKES)
def test_who_catches_their_error_catches_ours(mistake, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("cut.onnx").write_bytes(model()[:20])
    with pytest.raises(Exception, match=r".") as theirs:
        MISTAKES[mistake]()
    with ow.patch_onnxruntime(), pytest.raises(theirs.type) as ours:
        MISTAKES[mistake]()
    copy = pickle.loads(pickle.dumps(ours.value))
    assert isinstance(copy, ow.Error)
    assert (type(copy), str(copy)) == (ours.type, str(ours.value))


def test_a_missing_file_is_no_damaged_one(patched):
    with pytest.raises(native.NoSuchFile) as caught:
        InferenceSession("absent.onnx")
    assert not isinstance(caught.value, native.InvalidProtobuf)


def test_shapes_of_outputs_are_inferred(either):
    text = """g(float[n, 3] x) => (float[] a, float[n, made_up] b, float[] c, int64[2, count] d) {
        a = Relu(x) b = MatMul(x, w) c = Reshape(x, flat) d = NonZero(x) }"""
    session = InferenceSession(model(text, w=np.ones((3, 40), np.float32), flat=[-1, 1]))
    assert [y.shape for y in session.get_outputs()] == [
        ["n", 3],
        ["n", 40],
        [None, 1],
        [2, "count"],
    ]


@pytest.mark.parametrize(
    "arguments",
    [
        {"providers": "CPUExecutionProvider"},
        {"providers": {"CPUExecutionProvider"}},
        {"providers": ["CPUExecutionProvider"], "provider_options": [{}, {}]},
        {"provider_options": {}},
        {"sess_options": []},
    ],
)
@pytest.mark.filterwarnings("ignore:.* provider ")
def test_loose_arguments(either, arguments):
    session = InferenceSession(model(), **arguments)
    assert session.get_providers()[0] in ort.get_available_providers()
    assert isinstance(session.get_session_options(), ort.SessionOptions)


def test_loose_names_and_feeds(either):
    text = (
        "g(int64 rate, int64[2] k, int64[1] c) => (int64[2] y) { p = Mul(rate, k) y = Add(p, c) }"
    )
    session = InferenceSession(model(text, c=[1]))
    for k in ([1.5, -2.7], ["1", "-2"], OrtValue.ortvalue_from_numpy(np.int64([1, -2]))):
        for names in ({"y": 0}.keys(), np.array(["y"]), {"y"}, (n for n in "y"), [b"y"], [], ""):
            (y,) = session.run(names, {"rate": np.array([2]), "k": k, "c": None, "other": None})
            assert y.tolist() == [3, -3]


def test_ort_values_of_a_type_that_numpy_lacks(either):
    session = InferenceSession(model("g(bfloat16[2] x) => (bfloat16[2] y) { y = Identity(x) }"))
    x = OrtValue.ortvalue_from_numpy_with_onnx_type(np.uint16([0x3F80, 0xC000]), 16)
    (y,) = session.run_with_ort_values(None, {"x": x})
    widen = InferenceSession(model("g(bfloat16[2] x) => (float[2] y) { y = Cast<to = 1>(x) }"))
    assert widen.run(None, {"x": y})[0].tolist() == [1, -2]


def test_subclasses_have_any_fields_and_methods(either):
    names = "_model _device _graph _opened _theirs _reopen _owner _feeds _places _results stats"

    class Detector(InferenceSession):
        def __init__(self):
            super().__init__(model())
            vars(self).update(dict.fromkeys(names.split(), "mine"))

        def run(self, x):
            return InferenceSession.run(self, None, {"x": x})[0]

        def get_inputs(self):
            return "mine"

    class Binding(ort.IOBinding):
        def __init__(self, session):
            super().__init__(session)
            vars(self).update(dict.fromkeys(names.split(), "mine"))

    binding = Binding(session := Detector())
    binding.bind_cpu_input("x", X)
    binding.bind_output("y")
    session.run_with_iobinding(binding)
    assert session.run(X).tolist() == binding.copy_outputs_to_cpu()[0].tolist() == (-X).tolist()


def test_a_session_has_all_of_their_fields():
    theirs = InferenceSession(model())
    with ow.patch_onnxruntime():
        ours = InferenceSession(model())
    assert vars(ours).keys() - {"_onnx_wgpu"} == vars(theirs).keys()
    assert inspect.getmembers(ours)
    assert (ours._model_bytes, ours._providers) == (model(), ours.get_providers())
    assert ours._sess.run(["y"], {"x": X}, None)[0].tolist() == (-X).tolist()


def test_dropping_a_session_frees_its_weights_at_once(patched):
    session = InferenceSession(model())
    session.run(None, {"x": X})
    opened = weakref.ref(session._onnx_wgpu)
    gc.disable()
    try:
        del session
        assert opened() is None
    finally:
        gc.enable()


def test_a_profile_has_each_run(either, tmp_path):
    options = ort.SessionOptions()
    options.enable_profiling, options.profile_file_prefix = True, str(tmp_path / "profile")
    session = InferenceSession(model(), options)
    for _ in range(2):
        session.run(None, {"x": X})
    assert session.get_profiling_start_time_ns() > 0
    path = Path(session.end_profiling())
    assert list(tmp_path.iterdir()) == [path]
    assert [event["name"] for event in json.loads(path.read_text())].count("model_run") == 2


def test_vectors_of_ort_values(either):
    session, x = InferenceSession(model()), OrtValue.ortvalue_from_numpy(X)
    feeds, fetches = native.OrtValueVector(), native.OrtValueVector()
    feeds.push_back(x._ortvalue)
    host = ort.OrtDevice.make("cpu", 0)._get_c_device()
    session.run_with_ortvaluevector(ort.RunOptions(), ["x"], feeds, ["y"], fetches, [host])
    binding = run_bound(session, x=X)
    for vector in (fetches, binding.get_outputs_as_ortvaluevector()):
        assert vector[0].numpy().tolist() == (-X).tolist()


def test_the_members_that_only_answer(either):
    options = ort.SessionOptions()
    options.add_session_config_entry("session.record_ep_graph_assignment_info", "1")
    session = InferenceSession(model(), options)
    session.set_providers(["CPUExecutionProvider"])
    session.disable_fallback(), session.enable_fallback()
    session.set_ep_dynamic_options({"ep.dynamic.workload_type": "Efficient"})
    session.set_tuning_results(session.get_tuning_results())
    getattr(session, "release_captured_graph", int)()
    infos = *session.get_input_memory_infos(), *session.get_output_memory_infos()
    assert ([info.name for info in infos], len(session.get_input_epdevices())) == (["Cpu"] * 2, 1)
    assert (session.end_profiling(), session.get_profiling_start_time_ns()) == ("", 0)
    (part,) = session.get_provider_graph_assignment_info()
    assert (part.ep_name, part.get_nodes()[0].op_type) == (session.get_providers()[0], "Neg")


@pytest.fixture
def transfers(device, monkeypatch):
    made = []
    for name in ("upload", "download"):
        own = getattr(device.executor, name)
        monkeypatch.setattr(
            device.executor, name, lambda *x, f=own, n=name: made.append(n) or f(*x)
        )
    return made


@pytest.mark.parametrize("gpu", ["cuda", "webgpu"])
def test_outputs_stay_on_the_gpu_and_are_fed_back(patched, transfers, gpu):
    session, x = InferenceSession(model()), np.tile(X, (20, 1))
    value, binding = OrtValue.ortvalue_from_numpy(x, gpu, 0), session.io_binding()
    for step in range(4):
        if step % 2:
            binding.bind_ortvalue_input("x", value)
        else:
            binding.bind_input("x", value.device_name(), 0, np.float32, x.shape, value.data_ptr())
        binding.bind_output("y", gpu)
        session.run_with_iobinding(binding)
        (value,) = binding.get_outputs()
    assert isinstance(value, OrtValue)
    assert (value.device_name(), value.shape(), value.data_type()) == (
        gpu,
        [40, 3],
        "tensor(float)",
    )
    assert (value.element_type(), value.tensor_size_in_bytes()) == (1, x.nbytes)
    assert transfers == ["upload"]
    binding.synchronize_outputs()
    assert session.run(None, {"x": value})[0].tolist() == (-x).tolist()
    assert transfers == ["upload", "download"]
    assert binding.copy_outputs_to_cpu()[0].tolist() == np.asarray(value).tolist() == x.tolist()


def test_values_on_the_gpu_are_written_in_place(patched):
    text = """g(float[n, 3] x) => (float[n, 3] y, float z) {
        y = Add(x, x) z = ReduceMax<keepdims = 0>(x) }"""
    session = InferenceSession(model(text))
    state, binding = (
        OrtValue.ortvalue_from_shape_and_type([2, 3], np.float32, "cuda"),
        session.io_binding(),
    )
    state.update_inplace(X)
    binding.bind_ortvalue_input("x", state)
    binding.bind_output("y", "cuda", 0, np.float32, [2, 3], state.data_ptr())
    binding.bind_output("z")
    for _ in range(3):
        session.run_with_iobinding(binding)
    assert [y.device_name() for y in binding.get_outputs()] == ["cuda", "cpu"]
    assert [y.tolist() for y in binding.copy_outputs_to_cpu()] == [(8 * X).tolist(), 20]
    other = session.create_ortvalue_from_shape_and_type([2, 3], 1, "webgpu")
    host = OrtValue.ortvalue_from_numpy(np.zeros_like(X))
    ort.copy_tensors([state, other], [other, host])
    assert host.numpy().tolist() == (8 * X).tolist()
    with pytest.raises(ow.InvalidArgumentError, match="cannot take"):
        state.update_inplace(X[0])
    with pytest.raises(ow.InvalidArgumentError, match="cannot be bound as"):
        binding.bind_input("x", "cuda", 0, np.float32, [1, 3], state.data_ptr())
    with pytest.raises(ow.InvalidArgumentError, match="on the GPU"):
        binding.bind_input("x", "cpu", 0, np.float32, [2, 3], state.data_ptr())
    with pytest.raises(ow.UnsupportedError, match="take its numpy"):
        np.from_dlpack(state)


def test_each_member_of_their_api_has_been_looked_at():
    """If a release adds one, see what it does under the patch, and then list it."""
    listed = (Path(__file__).parents[1] / "data" / "onnxruntime-api.txt").read_text().splitlines()
    known = {line.split()[0] for line in listed if line and not line.startswith("#")}
    kinds = "InferenceSession IOBinding OrtValue SessionOptions RunOptions NodeArg ModelMetadata"
    found = {f"{kind}.{name}" for kind in kinds.split() for name in dir(getattr(ort, kind))}
    found |= {name for name, member in vars(ort).items() if not inspect.ismodule(member)}
    assert sorted(name for name in found - known if "._" not in f".{name}") == []


@pytest.mark.parametrize("kind", ["InferenceSession", "IOBinding", "OrtValue"])
def test_our_methods_name_their_parameters_as_theirs_do(patched, kind):
    session = InferenceSession(model())
    value = OrtValue.ortvalue_from_numpy(X, "webgpu")
    ours = {"InferenceSession": session, "IOBinding": session.io_binding(), "OrtValue": value}[kind]
    for name, theirs in inspect.getmembers(getattr(ort, kind), inspect.isfunction):
        if not name.startswith("_"):
            wanted, got = (
                list(inspect.signature(f).parameters) for f in (theirs, getattr(type(ours), name))
            )
            assert got[: len(wanted)] == wanted, name
