"""A dispatch that is too long for one submit runs in parts, to the same result."""

from dataclasses import replace
from math import prod

import numpy as np
import pytest
from guarded import check, random_array
from hypothesis import given
from hypothesis import strategies as st

import onnx_wgpu as ow
from onnx_wgpu.core.hardware import Hardware
from onnx_wgpu.core.plan import Dispatch, Shader
from onnx_wgpu.gpu import native, recorder, splitting
from onnx_wgpu.gpu.queue import Queue
from onnx_wgpu.gpu.timer import Timer
from onnx_wgpu.operators.linalg.matmul import matmul
from onnx_wgpu.runtime.runner import run_once

SLOW = Hardware(2, 5.0, 1)
LIMIT = splitting.submit_work(SLOW)
FRAME = "struct Parameters {\n  n: u32,\n}\nfn main(@builtin(workgroup_id) id: vec3<u32>) {}"


def whole(*shape):
    return random_array(shape, "int8", sum(shape), spread=3).astype(np.float32)


def device_like(device, **changes):
    capabilities = replace(device.executor.capabilities, **changes)
    return ow.Device._with_capabilities(device.wgpu_device, capabilities)


@pytest.fixture
def parted(monkeypatch):
    """Every dispatch is cut in about three, whatever the planners take the GPU for."""
    cut = []

    def split(dispatches, _):
        long = [dispatch._replace(work=3 * LIMIT) for dispatch in dispatches]
        parts = splitting.split_long(long, Hardware(1, 5.0, 1))
        cut.append(len(parts) > len(dispatches))
        return parts

    monkeypatch.setattr(recorder, "split_long", split)
    yield
    assert any(cut)


@given(st.integers(1, 300), st.integers(1, 9), st.integers(0, 40 * LIMIT))
def test_the_parts_cover_the_grid_once(width, height, work):
    dispatch = Dispatch(Shader("", FRAME, ()), "", (), (7,), (width, height), work=work)
    parts, covered = splitting.parts_of(dispatch, SLOW), np.zeros((width, height))
    for part in parts:
        x, y = part.parameters[:-1] or (0, 0)
        assert x + part.grid[0] <= width
        assert y + part.grid[1] <= height
        assert part.work <= LIMIT or prod(part.grid) <= SLOW.multiprocessors
        covered[x : x + part.grid[0], y : y + part.grid[1]] += 1
    assert (covered == 1).all()
    assert work > LIMIT or parts == [dispatch]


def test_no_submit_of_a_long_product_is_too_long(device, monkeypatch):
    hardware = SLOW._replace(bytes_per_us=20)
    slow, encode, works = device_like(device, hardware=hardware), native.encode, []

    def noted(own, commands, copies):
        works.append(sum(command[-1] for command in commands))
        return encode(own, commands, copies)

    monkeypatch.setattr(native, "encode", noted)
    b = whole(70, 700)
    held = [(a := whole(700, 70) + n, ow.ops.matmul(ow.asarray(a, device=slow), b)) for n in (0, 1)]
    assert all(np.array_equal(y, a @ b) for a, y in held)
    assert max(works) <= splitting.submit_work(hardware) < sum(works) / 8


@pytest.mark.parametrize(
    ("op", "inputs", "attributes", "changes"),
    [
        ("Neg", [whole(301, 517)], {}, {"groups_per_dimension": 20}),
        ("Gather", [whole(40, 900), np.arange(40)], {}, {}),
        ("ReduceSum", [whole(3, 70_001), np.array([1])], {}, {}),
        ("Softmax", [whole(2, 70_001)], {}, {}),
        ("Attention", [whole(1, 4, n, 16) for n in (33, 70, 70)], {"is_causal": 1}, {}),
        ("Det", [whole(300, 3, 3)], {}, {}),
    ],
)
def test_kernels_are_right_in_parts(device, parted, op, inputs, attributes, changes):
    own = device_like(device, **changes)
    for _ in range(2):
        check(own, op, inputs, attributes)


def test_an_interrupt_between_parts_leaves_no_ticket_in_the_mailbox(device, parted, monkeypatch):
    own, add = device_like(device), Queue.add
    x = whole(1, 200_001)

    def interrupted(queue, commands):
        add(queue, commands[:1])
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(Queue, "add", interrupted)
        with pytest.raises(KeyboardInterrupt):
            check(own, "ReduceSum", [x + 1, np.array([1])], combine="last-workgroup")
    assert "combined" in check(own, "ReduceSum", [x, np.array([1])], combine="last-workgroup")


def test_a_profile_sums_the_parts(device, monkeypatch):
    slow = device_like(device, hardware=SLOW._replace(bytes_per_us=20))
    x = ow.asarray(whole(400, 400), device=slow)
    runs = run_once(lambda a: [matmul(a, a)], [x], slow).runs
    monkeypatch.setattr(Timer, "_between_canaries", lambda _, batch, __: ([1] * len(batch[1:]), 1))
    ((dispatch, us),) = Timer(slow.executor).profile(runs)
    assert us == len(splitting.parts_of(dispatch, slow.executor.capabilities.hardware)) > 1
