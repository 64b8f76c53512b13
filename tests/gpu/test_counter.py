"""Metal can drop a command buffer without a word. No read may then give an earlier result."""

from dataclasses import replace
from itertools import count

import numpy as np
import pytest

import onnx_wgpu as ow
from onnx_wgpu.gpu import executor, native, queue

X = np.arange(256, dtype=np.float32)
#: What is left of a submit's dispatches and copies.
LOSSES = {
    "all": lambda commands, copies: ((), ()),
    "pass": lambda commands, copies: ((), copies),
    "copies": lambda commands, copies: (commands, ()),
}


@pytest.fixture
def own(device):
    return ow.Device.from_wgpu(device.wgpu_device)


def drop(monkeypatch, loss, number=0):
    encode, numbers = native.encode, count()

    def lossy(device, *work):
        return encode(device, *(LOSSES[loss](*work) if next(numbers) == number else work))

    monkeypatch.setattr(native, "encode", lossy)


def negated(device, x):
    return ow.ops.neg(ow.asarray(x, device=device))


def assert_lost(device, read):
    with pytest.raises(ow.DeviceError, match=r"lost.*dropped work"):
        read()
    with pytest.raises(ow.DeviceError, match="lost"):
        negated(device, X)


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("read", [ow.Tensor.numpy, ow.Tensor.to_buffer])
def test_the_submit_of_a_read(own, monkeypatch, loss, read):
    assert np.array_equal(negated(own, X), -X)
    drop(monkeypatch, loss)
    assert_lost(own, lambda: read(negated(own, X + 1)))


@pytest.mark.parametrize(
    "read", [ow.Tensor.numpy, ow.Tensor.to_buffer, lambda y: y.device.synchronize()]
)
def test_an_earlier_submit(own, monkeypatch, read):
    assert np.array_equal(negated(own, X), -X)
    drop(monkeypatch, "pass")
    y = negated(own, X + 1)
    own.executor.flush()
    assert_lost(own, lambda: read(y))


@pytest.mark.parametrize("trip", range(4))
def test_each_trip_of_a_long_read(own, monkeypatch, trip):
    monkeypatch.setattr(executor, "TRANSFER_BYTES", X.nbytes // 4)
    y = negated(own, X)
    assert np.array_equal(y, -X)
    drop(monkeypatch, "copies", trip)
    assert_lost(own, y.numpy)


def test_a_staged_upload(device, monkeypatch):
    staged = native.engine(device.wgpu_device)._replace(stages_writes=True)
    monkeypatch.setattr(native, "engine", lambda _: staged)
    own = ow.Device.from_wgpu(device.wgpu_device)
    drop(monkeypatch, "all")
    assert_lost(own, ow.asarray(np.ones(queue.STAGED_BYTES, np.uint8), device=own).numpy)


def test_the_writes_before_a_submit_on_metal(device, monkeypatch):
    on_metal = replace(device.executor.adapter, backend="Metal")
    monkeypatch.setattr(executor, "describe", lambda _: on_metal)
    own = ow.Device.from_wgpu(device.wgpu_device)
    for step in range(3):
        assert np.array_equal(negated(own, X + step), -X - step)
        own.synchronize()
    monkeypatch.setattr(native, "write", lambda *_: None)
    assert_lost(own, negated(own, X).numpy)
