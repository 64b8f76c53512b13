"""The parts of a session that ONNX Runtime's clients use, beside ONNX Runtime itself."""

import pickle

import numpy as np
import onnx
import onnxruntime as ort
import pytest
from onnx import helper
from small_models import noise, parse

import onnx_wgpu as ow

W, X = noise(4, 3), noise(2, 4)
TEXT = """g(float[n, 4] x, float[3] bias) => (float[n, 3] y, int64[n] best) {
    p = MatMul(x, w) y = Add(p, bias) best = ArgMax<axis = 1, keepdims = 0>(y) }"""


@pytest.fixture
def model():
    proto = parse(TEXT, w=W, bias=np.zeros(3, np.float32))
    proto.producer_name, proto.domain, proto.model_version = "tests", "org.example", 7
    proto.doc_string, proto.graph.doc_string = "A layer.", "Its graph."
    helper.set_model_props(proto, {"character": "a\nß\n字"})
    return proto.SerializeToString()


def assert_product(got, x=X, w=W):
    np.testing.assert_allclose(got, x @ w, rtol=1e-5, atol=1e-6)


def test_it_describes_a_model_as_onnx_runtime_does(model):
    ours, theirs = ow.InferenceSession(model), ort.InferenceSession(model)
    for session in (ours, pickle.loads(pickle.dumps(ours))):
        for name in (name for name in dir(ort.ModelMetadata) if not name.startswith("_")):
            assert getattr(session.get_modelmeta(), name) == getattr(theirs.get_modelmeta(), name)
        got, want = (s.get_overridable_initializers() for s in (session, theirs))
        assert [(a.name, a.type, a.shape) for a in got] == [(a.name, a.type, a.shape) for a in want]
    ours.get_modelmeta().custom_metadata_map.clear()
    assert ours.get_modelmeta().custom_metadata_map


def test_options_for_a_cpu_are_accepted(model, device):
    options, for_run = ort.SessionOptions(), ort.RunOptions()
    options.intra_op_num_threads, options.enable_cpu_mem_arena = 1, False
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    for_run.add_run_config_entry("memory.enable_memory_arena_shrinkage", "gpu:0")
    providers = [("CUDAExecutionProvider", {"device_id": 0}), "CPUExecutionProvider"]
    session = ow.InferenceSession(model, options, providers)
    session.set_providers(["CPUExecutionProvider"], [{}])
    assert_product(session.run(None, {"x": X}, for_run)[0])
    (provider,) = session.get_providers()
    assert session.get_provider_options()[provider]["adapter"] == device.name


def test_an_added_initializer_replaces_the_weight(model):
    options, other = ort.SessionOptions(), ort.OrtValue.ortvalue_from_numpy(2 * W)
    options.add_initializer("w", other)
    assert_product(ow.InferenceSession(model, options).run(["y"], {"x": X})[0], w=2 * W)
    options.add_initializer("bias", other)
    with pytest.raises(
        ow.InvalidArgumentError, match=r"float32\[4, 3\] for the initializer 'bias'"
    ):
        ow.InferenceSession(model, options)


def test_options_supply_external_initializers(model, tmp_path):
    options, other = ort.SessionOptions(), ort.OrtValue.ortvalue_from_numpy(2 * W)
    options.add_external_initializers(["w"], [other])
    onnx.save(
        onnx.load_from_string(model),
        path := tmp_path / "m.onnx",
        save_as_external_data=True,
        size_threshold=W.nbytes,
    )
    assert_product(ow.InferenceSession(path.read_bytes(), options).run(["y"], {"x": X})[0], w=2 * W)
    with pytest.raises(ow.UnsupportedError, match="external initializers"):
        ow.InferenceSession(path, options)


def test_run_options(model, tmp_path):
    stored, adapter, for_run = ort.AdapterFormat(), ort.LoraAdapter(), ort.RunOptions()
    stored.set_parameters({"bias": ort.OrtValue.ortvalue_from_numpy(np.ones(3, np.float32))})
    stored.export_adapter(str(tmp_path / "adapter"))
    adapter.Load(str(tmp_path / "adapter"))
    for_run.add_active_adapter(adapter)
    for_run.add_run_config_entry("memory.enable_memory_arena_shrinkage", "gpu:0")
    session = ow.InferenceSession(model)
    assert_product(session.run(None, {"x": X}, for_run)[0] - 1)
    assert for_run.get_run_config_entry("memory.enable_memory_arena_shrinkage") == "gpu:0"

    for_run.terminate = True
    with pytest.raises(ow.Error, match="terminate"):
        session.run(None, {"x": X}, for_run)


def test_the_optimized_file_is_written_for_any_machine(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text = "g(float[1, 16, 4, 4] x) => (float[1, 16, 4, 4] y) { a = Identity(x) y = Conv(a, w) }"
    options, feeds = ort.SessionOptions(), {"x": noise(1, 16, 4, 4)}
    options.optimized_model_filepath, options.enable_profiling = "optimized.onnx", True
    with pytest.warns(UserWarning, match="no profile"):
        session = ow.InferenceSession(parse(text, w=noise(16, 16, 1, 1)), options)
    assert [path.name for path in tmp_path.iterdir()] == ["optimized.onnx"]
    assert [(n.domain, n.op_type) for n in onnx.load("optimized.onnx").graph.node] == [("", "Conv")]
    got = ow.InferenceSession("optimized.onnx").run(None, feeds)
    np.testing.assert_array_equal(got, session.run(None, feeds))
    assert (options.optimized_model_filepath, options.enable_profiling) == ("optimized.onnx", True)
    assert options.graph_optimization_level == ort.GraphOptimizationLevel.ORT_ENABLE_ALL


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ((["CPUExecutionProvider"],), "sess_options must be"),
        ((None, 3), "providers must be a list"),
    ],
)
def test_bad_arguments(model, arguments, words):
    with pytest.raises(ow.InvalidArgumentError, match=words):
        ow.InferenceSession(model, *arguments)


def test_on_device_is_not_taken_for_run_options(model):
    with pytest.raises(ow.InvalidArgumentError, match="run_options must be"):
        ow.InferenceSession(model).run(None, {"x": X}, True)


def test_a_binding_reads_and_writes_the_callers_memory_at_each_run(model):
    session = ow.InferenceSession(model)
    x, y, binding = X.copy(), np.zeros((2, 3), np.float32), session.io_binding()
    binding.bind_input("x", "cpu", 0, np.float32, x.shape, x.ctypes.data)
    binding.bind_output("best")
    binding.bind_output("y", "cpu", 0, 1, y.shape, y.ctypes.data)
    for _ in range(2):
        x *= -2
        session.run_with_iobinding(binding)
        assert_product(y, x)
        best, copied = binding.copy_outputs_to_cpu()
        assert (best.tolist(), copied.tolist()) == (y.argmax(1).tolist(), y.tolist())
    assert binding.get_outputs()[0].shape() == [2]


def test_a_binding_takes_ort_values(model):
    session = ow.InferenceSession(model)
    x = ort.OrtValue.ortvalue_from_numpy(X.copy())
    y = ort.OrtValue.ortvalue_from_shape_and_type([2, 3], np.float32)
    binding = session.io_binding()
    binding.bind_ortvalue_input("x", x)
    binding.bind_ortvalue_output("y", y)
    x.update_inplace(3 * X)
    session.run_with_iobinding(binding)
    assert binding.get_outputs() == [y]
    assert_product(y.numpy(), 3 * X)


def test_a_bad_binding_writes_nothing(model):
    session = ow.InferenceSession(model)
    binding, y, best = session.io_binding(), np.zeros((2, 3), np.float32), np.zeros(5, np.int64)
    binding.bind_cpu_input("x", X)
    with pytest.raises(ow.InvalidArgumentError, match="no output is bound"):
        session.run_with_iobinding(binding)
    with pytest.raises(ow.InvalidArgumentError, match="no output 'z'"):
        binding.bind_output("z")
    with pytest.raises(ow.UnsupportedError, match="CUDA's memory"):
        binding.bind_output("y", "cuda", 0, np.float32, y.shape, y.ctypes.data)
    with pytest.raises(ow.InvalidArgumentError, match="no device 'tpu'"):
        binding.bind_output("y", "tpu")
    with pytest.raises(ow.InvalidArgumentError, match="null"):
        binding.bind_input("x", "cpu", 0, np.float32, [2, 4], 0)
    binding.bind_output("y", "cpu", 0, np.float32, y.shape, y.ctypes.data)
    binding.bind_output("best", "cpu", 0, np.int64, best.shape, best.ctypes.data)
    with pytest.raises(ow.InvalidArgumentError, match=r"'best' is int64\[2\].*int64\[5\]"):
        session.run_with_iobinding(binding)
    with pytest.raises(ow.InvalidArgumentError, match="an OrtValue or an array, not Tensor"):
        binding.bind_ortvalue_output("best", ow.asarray(best[:2]))
    binding.bind_ortvalue_output("best", np.broadcast_to(best[0], 2))
    with pytest.raises(ow.InvalidArgumentError, match="'best' is bound to a read-only array"):
        session.run_with_iobinding(binding)
    assert not y.any()
    with pytest.raises(ow.InvalidArgumentError, match="this session's"):
        ow.InferenceSession(model).run_with_iobinding(binding)


def test_free_dimensions_take_their_overrides():
    model = parse("g(float[batch, c, n] x) => (float[batch, 3, n] y) { y = Relu(x) }")
    model.graph.input[0].type.tensor_type.shape.dim[1].denotation = "DATA_CHANNEL"
    options = ort.SessionOptions()
    options.add_free_dimension_override_by_name("batch", 2)
    options.add_free_dimension_override_by_denotation("DATA_CHANNEL", 3)
    session = ow.InferenceSession(model, options)
    assert session.get_inputs()[0].shape == session.get_outputs()[0].shape == [2, 3, "n"]
    with pytest.raises(ow.InvalidArgumentError, match="expected the shape"):
        session.run(None, {"x": np.zeros((1, 3, 4), np.float32)})
