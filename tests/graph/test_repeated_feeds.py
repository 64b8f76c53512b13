"""Under the patch, a large feed that repeats stays on the GPU, and one that changed never does."""

import ctypes
import threading

import numpy as np
import onnxruntime as ort
import pytest
from small_models import noise, parse

import onnx_wgpu as ow
from onnx_wgpu.runtime import repeated_feeds

SIZE = repeated_feeds.LEAST_BYTES // 4
TEXT = """g(float[m, n] x, float[m, n] idle) => (float[m, n] y, float[m, n] same) {
    y = Neg(x) same = Identity(x) }"""


@pytest.fixture
def session(monkeypatch):
    monkeypatch.setattr(repeated_feeds, "JOB_BYTES", SIZE + 4)
    with ow.patch_onnxruntime():
        return ort.InferenceSession(parse(TEXT).SerializeToString())


@pytest.fixture
def uploads(device, monkeypatch):
    sizes, upload = [], device.executor.upload
    monkeypatch.setattr(device.executor, "upload", lambda x: sizes.append(x.size) or upload(x))
    return sizes


def check(session, x):
    """Bit for bit, so that -0 is not taken for 0."""
    y, same = session.run(None, {"x": x, "idle": x})
    assert same.shape == x.shape
    assert same.tobytes() == x.tobytes()
    assert (y == -x).all()


def test_it_is_uploaded_twice_and_an_unused_one_once(session, uploads):
    x = noise(2, SIZE // 2)
    for _ in range(6):
        check(session, x.copy())
    assert len(uploads) == 3


@pytest.mark.parametrize("position", [1, SIZE // 4, SIZE // 4 + 1, SIZE - 1])
def test_one_bit_is_noticed_however_it_is_written(session, position):
    """By its address, as PyTorch writes, while NumPy says that it cannot be written."""
    x = np.zeros((2, SIZE // 2), np.float32)
    x.flags.writeable = False
    for _ in range(3):
        check(session, x)
    ctypes.memset(x.ctypes.data + 4 * position + 3, 0x80, 1)
    check(session, x)
    assert np.signbit(x).sum() == 1


def test_the_same_bytes_in_another_shape_are_another_feed(session):
    x = noise(256, SIZE // 256)
    for each in (x, x, x, x.T, x, x, x.reshape(2, -1), x.reshape(2, -1), x):
        check(session, each)
    with pytest.raises(ow.InvalidArgumentError, match="expected float32"):
        session.run(None, {"x": x.view(np.int32), "idle": x})


def test_a_result_on_the_gpu_keeps_what_was_fed(session):
    x, results = noise(2, SIZE // 2), []
    for _ in range(3):
        results.append(session.run(["same"], {"x": x, "idle": x}, on_device=True)[0])
    x[0, 1] += 1
    assert all((each.numpy() == noise(2, SIZE // 2)).all() for each in results)


def test_a_cache_that_is_written_in_place_is_seldom_copied(session, monkeypatch):
    copies, copy = [], repeated_feeds._copy
    monkeypatch.setattr(repeated_feeds, "JOB_BYTES", 4 * SIZE)
    monkeypatch.setattr(repeated_feeds, "_copy", lambda *x: copies.append(1) or copy(*x))
    x = np.zeros((2, SIZE // 2), np.float32)
    for step in range(32):
        x[0, 1 + step] = 1
        check(session, x)
    assert 2 <= len(copies) <= 2 * 5


def test_threads_that_share_a_session_get_their_own(session):
    """Their feeds have the same sample."""
    right = []

    def work(number):
        x = np.zeros((2, SIZE // 2), np.float32)
        x[0, 1] = number
        for _ in range(8):
            check(session, x)
        right.append(number)

    threads = [threading.Thread(target=work, args=[number]) for number in range(3)]
    for method in (threading.Thread.start, threading.Thread.join):
        list(map(method, threads))
    assert sorted(right) == [0, 1, 2]
