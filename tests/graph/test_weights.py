"""Weights on their way from a file to the GPU."""

import pickle
import shutil
import tracemalloc

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import onnx_wgpu as ow
from onnx_wgpu.graph.loading import load_proto, placement
from onnx_wgpu.graph.session.opened import load_model

RNG = np.random.default_rng(0)
WEIGHTS = {
    "table": RNG.standard_normal((4096, 256), np.float32),
    "turned": RNG.standard_normal((256, 256), np.float32),
    "nibbles": RNG.integers(-8, 8, (4099, 33)).astype(ml_dtypes.int4),
    "filters": RNG.standard_normal((64, 64, 3, 3), np.float32),
    "unused": np.ones(1 << 20, np.float32),
    "scale": np.array(0.5, np.float32),
}
FEEDS = {"ids": np.array([0, 4095, 17]), "image": RNG.standard_normal((1, 64, 3, 3), np.float32)}


def model():
    proto = onnx.parser.parse_model("""
        <ir_version: 10, opset_import: ["": 21, "local": 1]>
        g (int64[n] ids, float[1, 64, 3, 3] image) => (float[n, 256] a, float[n, 33] b, float[] c) {
            rows = Gather(table, ids)
            matrix = Transpose(turned)
            a = local.Product(rows, matrix)
            floats = DequantizeLinear(nibbles, scale)
            b = Gather(floats, ids)
            c = Conv(image, filters)
        }
        <domain: "local", opset_import: ["": 21]> Product (x, w) => (y) { y = MatMul(x, w) }
    """)
    proto.graph.initializer.extend(numpy_helper.from_array(w, name) for name, w in WEIGHTS.items())
    for tensor in proto.graph.initializer:
        tensor.data_location = tensor.DEFAULT
    return proto


def assert_right(session):
    a, b, c = session.run(None, FEEDS)
    ids = FEEDS["ids"]
    np.testing.assert_allclose(a, WEIGHTS["table"][ids] @ WEIGHTS["turned"].T, atol=1e-4)
    np.testing.assert_array_equal(b, WEIGHTS["nibbles"][ids].astype(np.float32) / 2)
    sums = (WEIGHTS["filters"] * FEEDS["image"]).sum((1, 2, 3))
    np.testing.assert_allclose(c.ravel(), sums, atol=1e-4)


@pytest.fixture(params=["embedded", "external"])
def path(request, tmp_path):
    path = tmp_path / "model" / "model.onnx"
    path.parent.mkdir()
    onnx.save(model(), path, save_as_external_data=request.param == "external", location="data")
    return path


@pytest.fixture
def large(monkeypatch):
    monkeypatch.setattr(placement, "HOST_BYTES", 1 << 20)
    monkeypatch.setattr(placement, "PIECE_BYTES", 60_000)


@pytest.mark.parametrize("is_large", [False, True])
def test_a_session_needs_its_files_only_while_it_opens(path, is_large, request):
    if is_large:
        request.getfixturevalue("large")
    session = ow.InferenceSession(path)
    for file in path.parent.iterdir():
        with file.open("r+b") as opened:
            opened.write(bytes(file.stat().st_size))
    shutil.rmtree(path.parent)
    copy = pickle.loads(pickle.dumps(session))
    assert_right(session)
    assert_right(copy)


@pytest.mark.usefixtures("large")
def test_a_large_model_passes_through_the_host_in_pieces(path, device):
    ow.InferenceSession(path)  # Its imports are not to be counted.
    own = ow.Device.from_wgpu(device.wgpu_device)
    tracemalloc.start()
    try:
        session = ow.InferenceSession(path, device=own)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < WEIGHTS["table"].nbytes / 4
    assert load_proto(path).ByteSize() < 4096
    # Neither the filters, which are repacked first, nor what no output needs.
    uploaded = WEIGHTS["table"].nbytes + WEIGHTS["turned"].nbytes + WEIGHTS["nibbles"].size // 2
    assert 0 <= own.executor.memory.allocated_bytes - uploaded <= 32
    assert_right(session)


@pytest.mark.parametrize("shared", [["data"], ["model.onnx"], ["data", "model.onnx"]])
def test_the_hubs_cache_may_share_files_among_repositories(tmp_path, shared):
    blobs = tmp_path / "models--a--b/blobs"
    snapshot = blobs.parent / "snapshots/0/onnx"
    blobs.mkdir(parents=True)
    snapshot.mkdir(parents=True)
    onnx.save(model(), blobs / "model.onnx", save_as_external_data=True, location="data")
    for name in ("data", "model.onnx"):
        (snapshot / name).symlink_to(f"../../../blobs/{name}")
    for name in shared:
        (store := tmp_path / "blobs" / name[:2]).mkdir(parents=True)
        (blobs / name).symlink_to((blobs / name).rename(store / name))
    assert_right(ow.InferenceSession(snapshot / "model.onnx"))

    secret = (blobs / "data").resolve().rename(tmp_path / "secret")
    (blobs / "data").unlink(missing_ok=True)
    (blobs / "data").symlink_to(secret)
    with pytest.raises(ow.InvalidArgumentError, match="outside the model's folder"):
        ow.InferenceSession(snapshot / "model.onnx")


def test_every_weight_is_read_as_onnx_reads_it(path):
    constants = load_model(path).graph.constants
    for name, array in WEIGHTS.items():
        np.testing.assert_array_equal(constants[name].array, array, strict=True)


@pytest.mark.parametrize("kept", [70_000, 4_200_000, -1])
def test_a_file_that_is_cut_short_is_refused(tmp_path, kept):
    path = tmp_path / "model.onnx"
    path.write_bytes(model().SerializeToString()[:kept])
    with pytest.raises(ow.InvalidArgumentError, match=r"model\.onnx: .*damaged"):
        ow.InferenceSession(path)


def test_a_weight_of_the_wrong_length_is_refused(tmp_path):
    proto = model()
    proto.graph.initializer[0].dims[0] += 1
    onnx.save(proto, tmp_path / "model.onnx")
    with pytest.raises(ow.InvalidArgumentError, match="'table' is damaged"):
        ow.InferenceSession(tmp_path / "model.onnx")


@pytest.mark.usefixtures("large")
def test_a_feed_replaces_a_weight_that_is_on_the_gpu(tmp_path):
    proto = model()
    proto.graph.input.append(helper.make_tensor_value_info("turned", 1, [256, 256]))
    onnx.save(proto, tmp_path / "model.onnx")
    session = ow.InferenceSession(tmp_path / "model.onnx")
    (a,) = session.run(["a"], FEEDS | {"turned": np.eye(256, dtype=np.float32)})
    np.testing.assert_array_equal(a, WEIGHTS["table"][FEEDS["ids"]])
    assert_right(session)
