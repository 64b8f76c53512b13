"""On a real GPU, the shaders of nearby sizes are compiled before those sizes come."""

import math
import threading
import time
from dataclasses import replace
from unittest import mock

import pytest
from small_models import noise, parse

import onnx_wgpu as ow
from onnx_wgpu.compiler.program import Stage
from onnx_wgpu.gpu.spare_time import IDLE_SECONDS, SpareTime


def wait_until(is_done):
    deadline = time.monotonic() + 60
    while not is_done():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def test_nearby_sizes_need_no_shader_that_was_not_foreseen(device):
    own = ow.Device.from_wgpu(device.wgpu_device)
    own.executor.adapter = replace(own.executor.adapter, kind="DiscreteGPU")
    pipelines = own.executor.pipelines
    text = "g(float[n, 64] x) => (y) { h = MatMul(x, w) y = Softmax<axis = 0>(h) }"
    session = ow.InferenceSession(parse(text, w=noise(64, 256)), device=own)
    session.run(None, {"x": noise(400, 64)})
    first = session.stats()["shaders"]
    wait_until(lambda: not pipelines.spare_time.step())
    foreseen = {*pipelines._needed, *pipelines._foreseen}
    for rows in (120, 200, 700, 1100, 1500):
        session.run(None, {"x": noise(rows, 64)})
    assert session.stats()["shaders"] > first
    assert set(pipelines._needed) <= foreseen
    own.close()


def test_spare_work_rests_while_the_device_is_busy(monkeypatch):
    rests = []  # Other devices' spare work may rest meanwhile, on its own thread.
    monkeypatch.setattr(time, "sleep", lambda x: rests.append((x, threading.get_ident())))
    for last_use, rested in ((-math.inf, False), (math.inf, True)):
        spare = SpareTime()
        spare.last_use = last_use
        spare._take_turn()
        assert ((IDLE_SECONDS, threading.get_ident()) in rests) == rested


def test_a_long_step_of_a_run_is_not_idle_time(device, monkeypatch):
    spare, seen = device.executor.pipelines.spare_time, []

    def watch(owner, name):
        original = getattr(owner, name)

        def watched(*arguments):
            seen.append(spare.last_use > time.monotonic() + 3600)
            return original(*arguments)

        monkeypatch.setattr(owner, name, watched)

    watch(Stage, "bind")
    watch(device.executor.recorder, "replay")
    session = ow.InferenceSession(parse("g(float[n] x) => (y) { y = Relu(x) }"))
    for size in (5, 6):
        session.run(None, {"x": noise(size)})
    assert seen == [True] * 4
    assert spare.last_use <= time.monotonic()


@pytest.mark.parametrize(("uses", "is_done"), [(1, True), (9, False)])
def test_idle_work_outlasts_a_last_use_but_not_a_busy_device(monkeypatch, uses, is_done):
    spare, done, moments = SpareTime(), [], iter([True] * uses)

    def sleep(seconds):
        if threading.current_thread() is not threading.main_thread():  # Another device's work.
            return time.sleep(seconds)
        spare.last_use = time.monotonic() + (60 if next(moments, False) else -2 * IDLE_SECONDS)
        return None

    with monkeypatch.context() as patch:
        patch.setattr("onnx_wgpu.gpu.spare_time.time", mock.Mock(wraps=time, sleep=sleep))
        spare._idle_tasks[iter(lambda: done.append(1), None)] = None
        spare._take_idle_turn()
    assert bool(done) == is_done
