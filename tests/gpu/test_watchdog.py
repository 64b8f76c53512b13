"""Windows resets a GPU that is busy with one submit for 2 s, and macOS gives timestamps of 0."""

from dataclasses import replace

import numpy as np
import pytest
from test_replay import adding

import onnx_wgpu as ow
from onnx_wgpu.core.hardware import Hardware
from onnx_wgpu.gpu import native
from onnx_wgpu.gpu.queue import Queue
from onnx_wgpu.gpu.splitting import SUBMIT_US
from onnx_wgpu.gpu.timer import Timer
from onnx_wgpu.operators.linalg.matmul import matmul
from onnx_wgpu.runtime.runner import run_once


@pytest.fixture
def slow(device):
    """A submit holds SUBMIT_US units of work."""
    capabilities = replace(device.executor.capabilities, hardware=Hardware(4, 5.0, 1))
    return ow.Device._with_capabilities(device.wgpu_device, capabilities).executor


def heavy(shares):
    plan = adding(64, [1] * len(shares))
    pairs = zip(plan.dispatches, shares, strict=True)
    return replace(plan, dispatches=tuple(d._replace(work=int(s * SUBMIT_US)) for d, s in pairs))


def test_a_submit_is_bounded_by_its_work(slow, monkeypatch):
    encode, sizes = native.encode, []
    monkeypatch.setattr(native, "encode", lambda d, c, p: sizes.append(len(c)) or encode(d, c, p))
    plan = heavy([0.4, 0.4, 0.4, 3, 0.1, 0.1])
    for _ in range(2):
        result = slow.run(plan, [slow.upload(np.zeros(256, np.uint8))])[1]
        assert (slow.download([(result, 256)])[0].view(np.uint32) == 6).all()
    assert [size - 1 for size in sizes] == [2, 1, 1, 2] * 2  # One advances the counter.


def test_the_timer_keeps_to_the_same_bound(slow, monkeypatch):
    timer, timed, submits = Timer(slow), Timer._timestamps, []
    if not timer.uses_timestamps:
        pytest.skip("without timestamps every span has a submit of its own")

    def noted(self, passes):
        submits.append(sum(command[-1] for commands in passes for command in commands))
        return timed(self, passes)

    monkeypatch.setattr(Timer, "_timestamps", noted)
    monkeypatch.setattr(timer, "_software", True)  # So that it runs no canary.
    timer.calls = 5
    assert (
        timer.time([(heavy([0.4, 0.4]), [slow.upload(np.zeros(256, np.uint8))])], cold=False).median
        > 0
    )
    assert set(submits) == {0.8 * SUBMIT_US}


def test_a_products_work_grows_with_its_depth(device):
    def work(size):
        x = ow.asarray(np.zeros((size, size), np.float32))
        return sum(
            d.work for d in run_once(lambda a: [matmul(a, a)], [x], device).runs[0][0].dispatches
        )

    assert work(512) > 6 * work(256) > 256**3


def test_timestamps_of_zero_give_way_to_wall_time(device, monkeypatch):
    read = Queue.read

    def zeros(queue, pieces):
        read(queue, pieces)
        pieces[0][2][:] = 0

    monkeypatch.setattr(Queue, "read", zeros)
    timer, x = Timer(device.executor), device.executor.upload(np.zeros(256, np.uint8))
    assert timer.time([(adding(64, [1, 2]), [x])], cold=False).median > 0
    assert not timer.uses_timestamps
